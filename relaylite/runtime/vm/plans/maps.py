"""Plans that compute each element from one element of each operand: arithmetic, casts and views."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from relaylite.ir.facts import Facts
from relaylite.ir.op import Op
from relaylite.ir.tensor import Array
from relaylite.ops import terms
from relaylite.ops.terms import Term
from relaylite.runtime.vm.kernels import formulas, loops
from relaylite.runtime.vm.kernels.simd import item_bytes
from relaylite.runtime.vm.memory import Shape, address_of
from relaylite.runtime.vm.plans.builder import Request
from relaylite.runtime.vm.plans.plan import Plan, view

#: The work in each byte that the C library computes, one element at a time.
_LIBM_WORK = 16


def _loop_nest(dims: Sequence[int], strides: Sequence[Sequence[int]]) -> list[list[int]]:
    """The loops over `dims`, innermost first, each an extent and a stride per operand. Axes that
    every operand crosses evenly are merged."""
    nest: list[list[int]] = []
    for axis in reversed(range(len(dims))):
        steps = [operand[axis] for operand in strides]
        if nest and steps == [step * nest[-1][0] for step in nest[-1][1:]]:
            nest[-1][0] *= dims[axis]
        elif dims[axis] != 1:
            nest.append([dims[axis], *steps])
    return nest


def _by_rows(
    kernel: int, inner: list[int], outer: list[list[int]], result: Shape, offset: int = 0
) -> Plan:
    row_bytes, levels = inner[0] * item_bytes(result.dtype), list(map(tuple, outer))
    nest = loops.Nest(
        kernel, loops.Stride(inner[1]), inner[0], row_bytes, offset, len(outer), levels
    )
    return Plan(loops.by_rows(len(inner) - 1), nest, math.prod(loop[0] for loop in outer))


def _broadcast(term: Term, facts: Facts, operands: Sequence[Array], result: Shape) -> Plan | None:
    if not formulas.can_emit(term):
        return None
    dtypes = [operand.dtype.name for operand in operands]
    strides = [np.broadcast_to(operand, result.dims).strides for operand in operands]
    inner, *outer = _loop_nest(result.dims, strides) or [[1, *map(item_bytes, dtypes)]]
    marked = [
        dtype + ("" if step else loops.REPEATED)
        for dtype, step in zip(dtypes, inner[1:], strict=True)
    ]
    kernel = loops.elementwise(term, tuple(marked))
    whole = [n for n, operand in enumerate(operands) if operand.nbytes == result.size]
    if outer:
        plan = _by_rows(kernel, inner, outer, result)
    else:
        donors = [n for n in whole if operands[n].size == inner[0]]
        plan = Plan(kernel, parts=inner[0], overwrites=donors, flat=True, term=term)
    plan.zero_if_any = (0,) if facts.converts else [g[0] for g in facts.linear if len(g) == 1]
    if facts.neutral and facts.neutral[0] == 0 and len(whole) == len(operands):
        plan.neutral = facts.neutral[1]
    plan.work = _LIBM_WORK * result.size if formulas.calls_library(term) else None
    return plan


def elementwise(call: Request) -> Plan | None:
    dtypes = tuple(operand.dtype for operand in call.operands)
    term = terms.term_of(call.op, terms.operands_of(dtypes), call.result.dtype, call.attributes)
    return _broadcast(term, call.op.facts, [x.outline for x in call.operands], call.result)


def converted(call: Request) -> Plan | None:
    """One operand, cast and broadcast to the result."""
    source = call.operands[0 in call.op.facts.shape_only]
    if (source.dtype, source.size) == (call.result.dtype, call.result.size):
        return view()
    term = terms.operand(0, source.dtype).astype(call.result.dtype)
    return _broadcast(term, call.op.facts, [source.outline], call.result)


def bias_add(call: Request) -> Plan | None:
    data, bias = (operand.outline for operand in call.operands)
    trailing = data.ndim - 1 - call.attributes["axis"] % data.ndim
    add, dtype = Op.get("add"), call.result.dtype
    term = terms.term_of(add, terms.operands_of([dtype] * 2), dtype, {})
    return _broadcast(term, add.facts, [data, bias.reshape(-1, *[1] * trailing)], call.result)


def rearranged(call: Request) -> Plan | None:
    """An operator whose reference gives a view: read the offset and strides off that view."""
    assert call.op.reference is not None
    source = call.operands[0].zeros
    others = [operand.zeros for operand in call.operands[1:]]
    takes_tuple = call.op.arguments[-1].type_info == "Tuple"
    seen = call.op.reference(source, *([others] if takes_tuple else others), **call.attributes)
    seen = seen if call.field is None else seen[call.field]
    if not isinstance(seen, np.ndarray) or not np.may_share_memory(seen, source):
        return None
    offset = address_of(seen) - address_of(source)
    if seen.flags.c_contiguous:
        return replace(view(offset), reads=[0])
    inner, *outer = _loop_nest(seen.shape, [seen.strides])
    bits = f"uint{8 * seen.itemsize}"
    if inner[1] == seen.itemsize:
        kernel = loops.elementwise(terms.operand(0, bits), (bits,))
    else:
        kernel = loops.strided_copy(seen.itemsize)
    plan = _by_rows(kernel, inner, outer, call.result, offset)
    return replace(plan, zero_if_any=(0,), reads=[0])
