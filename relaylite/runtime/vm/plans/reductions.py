"""Plans that run along some axes: reductions, softmaxes, scans and sorts."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from relaylite.ops.reductions import reduced_axes
from relaylite.runtime.vm import layout as at
from relaylite.runtime.vm.kernels import reductions, sorting
from relaylite.runtime.vm.kernels.nests import lanes_for, nest_of
from relaylite.runtime.vm.plans.builder import Request, Value, Values
from relaylite.runtime.vm.plans.plan import Plan, is_short_float64, view

#: From this many vectors in a row on, several are worked on at once, to hide their latency.
_MANY_VECTORS, _AT_ONCE = 8, 4
#: A part covers between this many columns and twice as many.
_SECTION = 256
#: So many rows of up to so few elements are quicker as columns, even with the transposes.
_MANY_ROWS, _SHORT_ROW = 16, 20


class _Layout(NamedTuple):
    axes: reductions.Axes
    parts: int
    lanes: int
    by_columns: bool


def _within(columns: int, lanes: int) -> int:
    """The lanes of the widest vector that needs no mask."""
    return min(lanes, 1 << max(columns, 1).bit_length() - 1)


def _layout(source: Value, axes: Sequence[int]) -> _Layout:
    """How a kernel walks a tensor. Neighbouring axes that are both kept or both reduced merge."""
    runs: list[tuple[bool, int, int]] = []  # innermost first: is reduced, extent, stride
    stride = 1
    for axis, dim in reversed(list(enumerate(source.dims))):
        if dim != 1 and runs and runs[-1][0] == (axis in axes):
            runs[-1] = (runs[-1][0], runs[-1][1] * dim, runs[-1][2])
        elif dim != 1:
            runs.append((axis in axes, dim, stride))
        stride *= dim
    (by_rows, length, _), *outer = runs or [(True, 1, 1)]
    kept, reduced = (
        [tuple(run[1:]) for run in outer if run[0] == is_reduced] for is_reduced in (False, True)
    )
    lanes = lanes_for(source.dtype)
    lanes = _AT_ONCE * lanes if length >= _MANY_VECTORS * lanes else lanes
    lanes = lanes if by_rows else _within(length, lanes)
    sections = 1 if by_rows else max(1, length // _SECTION)
    kept = [(sections, 0), *kept] if sections > 1 else kept
    count = math.prod(extent for extent, _ in reduced)
    size = count * length if by_rows else count
    walked = reductions.Axes(
        nest_of(kept, 1), nest_of(reduced, 1), count, length, _SECTION, sections, size
    )
    return _Layout(walked, math.prod(extent for extent, _ in kept), lanes, not by_rows)


def _axes_of(call: Request) -> Sequence[int]:
    rank = len(call.operands[0].dims)
    if "exclude" not in call.attributes:
        return [call.attributes["axis"] % rank]
    return reduced_axes(rank, call.attributes["axis"], call.attributes["exclude"])


def _as_columns(call: Request, axes: Sequence[int]) -> Value | None:
    """The operand as the transpose of a matrix, if its groups are many short rows."""
    source = call.inputs[0]
    length = math.prod(source.dims[axis] for axis in axes)
    is_last = math.prod(source.dims[min(axes, default=0) :]) == length
    if not is_last or not 1 < length <= min(_SHORT_ROW, source.shape.elements // _MANY_ROWS):
        return None
    matrix = source.reshaped((source.shape.elements // length, length))
    columns: Value = call.builder.call("transpose", matrix)
    return columns


def reduction(call: Request) -> Values | None:
    name, source, result = call.op.name, call.inputs[0], call.result
    if source.shape.elements == result.elements and name in ("sum", "mean", "prod", "max", "min"):
        return source.seen_as(result)
    axes = _axes_of(call)
    finds_position, is_empty = (
        "select_last_index" in call.attributes,
        0 in (source.dims[n] for n in axes),
    )
    if is_empty and (
        finds_position or (name == "mean" and "float" not in source.dtype and result.size)
    ):
        return None  # which is an error
    options = [call.attributes["select_last_index"]] if finds_position else []
    return _reduced(call, name, axes, *options)


def _reduced(call: Request, name: str, axes: Sequence[int], *options: bool) -> Value:
    source, dtype, columns = call.inputs[0], call.result.dtype, _as_columns(call, axes)
    layout = _layout(columns, [0]) if columns else _layout(source, axes)
    if is_short_float64(source.shape):
        layout = layout._replace(lanes=1)
    kernel = reductions.reduce(name, source.dtype, dtype, layout.lanes, layout.by_columns, *options)
    keeps_zeros = name == "sum" or (name in ("mean", "max", "min") and source.shape.size > 0)
    plan = Plan(kernel, layout.axes, layout.parts, zero_if_any=(0,) if keeps_zeros else ())
    reduced: Value = call.builder.apply(plan, call.result, columns or source)
    return reduced


def collapsed(call: Request) -> Plan | Values | None:
    source = call.inputs[0]
    if call.op.facts.sizing:  # `collapse_sum_to`, whose second operand has the last word
        sizes = call.inputs[1].known
        if sizes is None or (sizes < 0).any():
            return None
        like = call.builder.zeros(call.builder.shape(sizes.reshape(-1).tolist(), source.dtype))
        if call.results and call.result is not like.shape:
            return None
        total: Value = call.builder.call("collapse_sum_like", source, like)
        return total
    if source.shape.elements == call.result.elements:
        return view()
    aligned = (1,) * (len(source.dims) - len(call.result.dims)) + call.result.dims
    return _reduced(call, "sum", [n for n, dim in enumerate(aligned) if dim == 1])


def softmax(call: Request) -> Plan | Values:
    if columns := _as_columns(call, _axes_of(call)):
        axis = {"axis": [0], "exclude": False} if "exclude" in call.attributes else {"axis": 0}
        turned: Value = call.builder.call("transpose", call.builder.call(call.op, columns, **axis))
        return turned.reshaped(call.result.dims)
    layout = _layout(call.inputs[0], _axes_of(call))
    kernel = reductions.softmax(call.op.name, call.result.dtype, layout.lanes, layout.by_columns)
    # The last vector of columns overlaps the one before, so it must find the operand unchanged.
    return Plan(kernel, layout.axes, layout.parts, overwrites=() if layout.by_columns else (0,))


def _around(dims: Sequence[int], axis: int | None) -> tuple[int, int, int]:
    """`dims` as three extents, with `axis` in the middle, or everything if there is none."""
    if axis is None:
        return 1, math.prod(dims), 1
    axis %= len(dims)
    return math.prod(dims[:axis]), dims[axis], math.prod(dims[axis + 1 :])


def scan(call: Request) -> Plan:
    (source,), multiplies = call.operands, call.op.name == "cumprod"
    outer, middle, inner = _around(source.dims, call.attributes["axis"])
    lanes = _within(inner, lanes_for(source.dtype))
    exclusive = bool(call.attributes["exclusive"])
    kernel = reductions.scan(multiplies, exclusive, source.dtype, call.result.dtype, lanes)
    extents = reductions.Extents(middle, inner)
    return Plan(kernel, extents, outer, zero_if_any=() if multiplies else (0,))


def ordered(call: Request) -> Values | None:
    """`argsort`, and the indices of `topk`."""
    if call.attributes.get("ret_type", "indices") != "indices":
        return None
    (source,), result, axis = call.inputs, call.result, call.attributes["axis"]
    (outer, length, inner), kept = _around(source.dims, axis), result.dims[axis]
    few = kept <= sorting.FEW and length > min(sorting.RUN, 8 * kept)
    room = (kept + 1 if few else 2 * length) * sorting.PAIR_BYTES
    in_scratch = room <= at.SCRATCH_BYTES // 2
    parts = outer * inner if in_scratch else 1
    plan = Plan(
        sorting.order(source.dtype, result.dtype, call.attributes["is_ascend"], few, in_scratch),
        sorting.Lines(length, inner, kept, 1 if in_scratch else outer * inner),
        parts,
        work=source.shape.size * 8 * length.bit_length(),
        scratch_bytes=room if in_scratch else 0,
    )
    results = [result] if in_scratch else [result, call.builder.shape((room,), "uint8")]
    positions: Value = call.builder.apply(plan, results, source)[0]
    return positions
