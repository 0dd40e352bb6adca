"""Plans that compute each element from one element of each operand: arithmetic, casts and views."""

import math
from collections.abc import Sequence

import numpy as np

from relaylite.ir.tensor import Array
from relaylite.runtime.vm.kernels import formulas, loops
from relaylite.runtime.vm.kernels.simd import item_bytes
from relaylite.runtime.vm.memory import Shape, address_of
from relaylite.runtime.vm.plans.plan import Plan, Request, view

_FLOATS = ("float32", "float64")
_ZERO_IF_ANY = {"multiply": (0, 1), "negative": (0,), "cast": (0,)}
_NEUTRAL = {"add": (0, 1), "subtract": (1,)}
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


def _broadcast(name: str, operands: Sequence[Array], result: Shape) -> Plan | None:
    dtypes = [operand.dtype.name for operand in operands]
    if "float16" in (*dtypes, result.dtype) or not formulas.has_formula(name, dtypes[-1]):
        return None
    if name == "cast" and dtypes[0] in _FLOATS and result.dtype not in (*_FLOATS, "bool"):
        return None  # only the reference says what a float out of range becomes
    strides = [np.broadcast_to(operand, result.dims).strides for operand in operands]
    inner, *outer = _loop_nest(result.dims, strides) or [[1, *map(item_bytes, dtypes)]]
    marked = [
        dtype + ("" if step else loops.REPEATED)
        for dtype, step in zip(dtypes, inner[1:], strict=True)
    ]
    kernel = loops.elementwise(name, tuple(marked), result.dtype)
    whole = [n for n, operand in enumerate(operands) if operand.nbytes == result.size]
    if outer:
        plan = _by_rows(kernel, inner, outer, result)
    else:
        donors = [n for n in whole if operands[n].size == inner[0]]
        plan = Plan(kernel, parts=inner[0], overwrites=donors)
    plan.zero_if_any = _ZERO_IF_ANY.get(name, ())
    plan.neutral = _NEUTRAL.get(name, ()) if len(whole) == len(operands) else ()
    plan.work = _LIBM_WORK * result.size if name in formulas.FROM_LIBM else None
    return plan


def elementwise(call: Request) -> Plan | None:
    return _broadcast(call.op.name, [operand.zeros for operand in call.operands], call.result)


def converted(call: Request) -> Plan | None:
    """One operand, cast and broadcast to the result."""
    source = call.operands[call.op.name == "full_like"]
    if (source.dtype, source.size) == (call.result.dtype, call.result.size):
        return view()
    return _broadcast("cast", [source.zeros], call.result)


def bias_add(call: Request) -> Plan | None:
    data, bias = (operand.zeros for operand in call.operands)
    trailing = data.ndim - 1 - call.attributes["axis"] % data.ndim
    return _broadcast("add", [data, bias.reshape(-1, *[1] * trailing)], call.result)


def rearranged(call: Request) -> Plan | None:
    """An operator whose reference gives a view: read the offset and strides off that view."""
    assert call.op.reference is not None
    source = call.operands[0].zeros
    seen = call.op.reference(*(operand.zeros for operand in call.operands), **call.attributes)
    seen = seen if call.field is None else seen[call.field]
    if not isinstance(seen, np.ndarray) or not np.may_share_memory(seen, source):
        return None
    offset = address_of(seen) - address_of(source)
    if seen.flags.c_contiguous:
        return view(offset)
    inner, *outer = _loop_nest(seen.shape, [seen.strides])
    bits = f"uint{8 * seen.itemsize}"
    if inner[1] == seen.itemsize:
        kernel = loops.elementwise("cast", (bits,), bits)
    else:
        kernel = loops.strided_copy(seen.itemsize)
    plan = _by_rows(kernel, inner, outer, call.result, offset)
    plan.zero_if_any = (0,)
    return plan
