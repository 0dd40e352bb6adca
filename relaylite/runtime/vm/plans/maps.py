"""Plans that compute each element from one element of each operand: arithmetic, casts and views."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from relaylite.ir.attrs import Attrs, DictAttrs
from relaylite.ir.facts import Facts
from relaylite.ir.op import Op
from relaylite.ops import terms
from relaylite.ops.shapes import limits_of
from relaylite.ops.terms import Term
from relaylite.runtime.vm import layout as at
from relaylite.runtime.vm.kernels import formulas, loops
from relaylite.runtime.vm.kernels.nests import dense_strides, lanes_for, levels_of, nest_of
from relaylite.runtime.vm.kernels.simd import item_bytes
from relaylite.runtime.vm.memory import Shape, address_of
from relaylite.runtime.vm.plans.builder import Request, Value, Values
from relaylite.runtime.vm.plans.plan import Guard, Plan, view

#: The work in each byte of a slow function.
_SLOW_WORK = 16
#: A part this many times smaller than a large tensor is copied out. A view would keep the whole
#: alive, and stop it from being updated in place.
_SMALL_PART = 64


def _broadcast_levels(operands: Sequence[Shape], dims: Sequence[int]) -> list[tuple[int, ...]]:
    strides = []
    for operand in operands:
        own = (1,) * (len(dims) - len(operand.dims)) + operand.dims
        dense = dense_strides(own, item_bytes(operand.dtype))
        strides.append([0 if dim == 1 else stride for dim, stride in zip(own, dense, strict=True)])
    return levels_of(dims, strides)


def _rows(outer: list[tuple[int, ...]], streams: int, *rest: int) -> tuple[loops.Rows, int]:
    return loops.Rows(nest_of(outer, streams), *rest), math.prod(level[0] for level in outer)


def _row_kernel(term: Term, marked: tuple[str, ...], length: int) -> int:
    lanes = lanes_for(term.dtype, *(kind.removesuffix(loops.REPEATED) for kind in marked))
    if length >= lanes:
        return loops.by_rows(term, marked)
    return loops.by_short_rows(term, marked, lanes)


def _broadcast(term: Term, facts: Facts, operands: Sequence[Shape], result: Shape) -> Plan:
    if not result.size:
        return Plan(kind=at.CONSTANT)
    (length, *steps), *outer = _broadcast_levels(operands, result.dims) or [
        (1, *[0] * len(operands))
    ]
    marked = tuple(
        x.dtype + ("" if step else loops.REPEATED) for x, step in zip(operands, steps, strict=True)
    )
    is_short = bool(outer) and length < lanes_for(term.dtype, *(x.dtype for x in operands))
    if outer:
        plan = Plan(_row_kernel(term, marked, length), *_rows(outer, len(operands), length))
    else:
        plan = Plan(loops.elementwise(term, marked), parts=length, flat=True, term=term)
    whole = [n for n, operand in enumerate(operands) if operand.elements == result.elements]
    plan.overwrites = [n for n in whole if operands[n].size == result.size and not is_short]
    plan.zero_if_any = (0,) if facts.converts else [g[0] for g in facts.linear if len(g) == 1]
    plan.zero_if_all = next((group for group in facts.linear if len(group) > 1), ())
    if facts.neutral and facts.neutral[0] == 0:
        plan.neutral = [n for n in facts.neutral[1] if 1 - n in whole]
        plan.neutral = plan.neutral if len(whole) == 2 else plan.neutral[:1]
    plan.work = max(x.size for x in (*operands, result))
    plan.work *= _SLOW_WORK if formulas.is_slow(term) else 1
    return plan


def refusing(fault: Term, operands: Sequence[Shape]) -> Guard:
    """A guard that fails if a term of the operands, broadcast together, holds anywhere."""
    reads = sorted(term.value for term in terms.parts_of(fault) if term.primitive == "operand")
    read = [operands[position] for position in reads]
    places = {position: terms.operand(n, read[n].dtype) for n, position in enumerate(reads)}
    fault = terms.substituted(fault, places)
    levels = _broadcast_levels(read, np.broadcast_shapes(*(operand.dims for operand in read)))
    kernel = loops.refuse_if(fault, tuple(operand.dtype for operand in read))
    return Guard(reads, kernel, *_rows(levels, len(read), 1))


@lru_cache(maxsize=1024)
def _formula(op: Op, dtypes: tuple[str, ...], dtype: str, attrs: Attrs) -> tuple[Term, Any]:
    term = terms.term_of(op, terms.operands_of(dtypes), dtype, dict(attrs.items()))
    return term, terms.fault_of(term)


def elementwise(call: Request) -> Plan:
    dtypes = tuple(operand.dtype for operand in call.operands)
    term, fault = _formula(call.op, dtypes, call.result.dtype, DictAttrs(call.attributes))
    plan = _broadcast(term, call.op.facts, call.operands, call.result)
    if fault is not None and call.result.size and not _is_ruled_out(fault, call.inputs):
        plan.guard = refusing(fault, call.operands)
    return plan


def _is_ruled_out(fault: Term, inputs: Sequence[Value]) -> bool:
    """Whether it is that of dividing by the last operand, or raising to it, which is positive."""
    if inputs[-1].known is None or not (inputs[-1].known > 0).all():
        return False
    given = terms.operands_of([x.dtype for x in inputs])
    return fault in (given[-1].equals(0), given[0].equals(0) & (given[-1] < 0))


def converted(call: Request) -> Plan:
    """One operand, cast and broadcast to the result."""
    source = call.operands[1 if 0 in call.op.facts.shape_only else 0]
    if (source.dtype, source.size) == (call.result.dtype, call.result.size):
        return view()
    term = terms.operand(0, source.dtype).astype(call.result.dtype)
    return _broadcast(term, call.op.facts, [source], call.result)


def bias_add(call: Request) -> Values:
    data, bias = call.inputs
    trailing = len(data.dims) - 1 - call.attributes["axis"] % len(data.dims)
    total: Value = call.builder.call("add", data, bias.reshaped((*bias.dims, *[1] * trailing)))
    return total


def rearranged(call: Request) -> Values:
    """An operator whose reference gives views: read the offset and strides off each."""
    assert call.op.reference is not None
    source = call.inputs[0]
    if not source.dims and not call.result.dims:
        return source
    whole, *others = (operand.outline for operand in call.operands)
    takes_tuple = call.op.arguments[-1].type_info == "Tuple"
    seen = call.op.reference(whole, *([others] if takes_tuple else others), **call.attributes)
    is_tuple = isinstance(seen, list)
    views = seen if is_tuple and call.field is None else [seen[call.field] if is_tuple else seen]
    made = [
        call.builder.apply(_copy_or_view(part, whole), result, source)
        for part, result in zip(views, call.results, strict=True)
    ]
    return tuple(made) if is_tuple and call.field is None else made[0]


def _copy_or_view(part: Any, whole: Any) -> Plan:
    if not part.size:
        return Plan(kind=at.CONSTANT)
    offset = address_of(part) - address_of(whole)
    is_small = whole.nbytes > at.SMALL_BYTES and part.size * _SMALL_PART <= whole.size
    if part.flags.c_contiguous and not is_small:
        return view(offset)
    (length, stride), *outer = levels_of(part.shape, [part.strides]) or [(1, part.itemsize)]
    bits = f"uint{8 * part.itemsize}"
    if stride == part.itemsize:
        kernel = _row_kernel(terms.operand(0, bits), (bits,), length)
    else:
        kernel = loops.strided_copy(part.itemsize)
    rows, count = _rows(outer, 1, length, offset, stride)
    is_matrix = len(outer) == 1 and part.size == whole.size
    swaps = is_matrix and (stride, outer[0][1]) == (outer[0][0] * part.itemsize, part.itemsize)
    swaps_rows = length if swaps else 0
    return Plan(kernel, rows, count, work=part.nbytes, zero_if_any=(0,), swaps_rows=swaps_rows)


def arange(call: Request) -> Values | None:
    length, dtype = float(call.attributes["measured"]), call.attributes["dtype"] or "float32"
    if not math.isfinite(length):
        return None
    builder, dtypes = call.builder, [operand.dtype for operand in call.operands]
    result = builder.shape((int(length),), dtype)
    wide = "float64" if any("float" in kind for kind in dtypes) else "int64"
    start, step = (builder.call("cast", call.inputs[n], dtype=wide) for n in (0, 2))
    can_overflow = dtype not in ("float32", "float64") and not np.can_cast(
        np.result_type(*dtypes), dtype
    )
    if result.size and can_overflow:
        _check_ends(call, start, step, result)
    made: Value = builder.apply(
        Plan(loops.arange(wide, dtype), parts=int(length)), result, start, step
    )
    return made


def _check_ends(call: Request, start: Value, step: Value, result: Shape) -> None:
    builder = call.builder
    steps = builder.constant(np.array([0, result.elements - 1], start.dtype))
    ends = builder.call("add", start, builder.call("multiply", steps, step))
    lowest, highest = limits_of(result.dtype)
    end = terms.apply("trunc", terms.operand(0, ends.dtype).astype("float64"))
    guard = refusing((end < lowest) | (end > highest), [ends.shape])
    builder.check(guard._replace(reads=(0, 1)), ends, call.inputs[1])  # the message needs the stop


def plain_product(call: Request) -> Plan | None:
    """The form that every product expands to, for a dtype that has no tuned kernel."""
    (left, right), dtype = call.operands, call.result.dtype
    is_plain = not any(call.attributes.get(f"transpose_{side}", True) for side in "ab")
    if not is_plain or {left.dtype, right.dtype} != {dtype} or dtype in ("bool", "float16"):
        return None
    if len(left.dims) != 3 or left.dims[:-2] != right.dims[:-2] or not call.result.size:
        return None
    (batch, m, k), n = left.dims, right.dims[-1]
    sizes = loops.Matrices(m, k, n)
    return Plan(loops.plain_product(dtype), sizes, batch * m, work=batch * m * k * n)
