"""Operators that move elements: reshaping, joining, cutting and broadcasting."""

import math
from collections.abc import Iterable
from itertools import pairwise
from typing import Any

from relaylite import ops
from relaylite.ir import expr as core
from relaylite.ir.dims import is_static
from relaylite.ir.errors import OperandError
from relaylite.ops.shapes import axis_index, axis_indices, size_of
from relaylite.relax.errors import TypeMismatch
from relaylite.relax.expr import Call, Expr, ShapeExpr, as_expr
from relaylite.relax.op.registry import (
    Ints,
    Operator,
    as_shape,
    dims_of,
    integer,
    integers,
    optional_axes,
    optional_axis,
)
from relaylite.relax.sizes import as_size, provably_at_least, provably_differ

# Shapes


def _flattened(x: core.Expr) -> core.Expr:
    return ops.reshape(x, (-1,))


def _reshaped(x: core.Expr, shape: Any) -> core.Expr:
    if isinstance(shape, tuple) and provably_differ(size_of(dims_of(x)), size_of(shape)):
        raise OperandError("the numbers of elements differ")
    return ops.reshape(x, shape, allowzero=True)


def _expanded(x: core.Expr, axis: Ints) -> core.Expr:
    for position in sorted(axis_indices(axis, len(dims_of(x)) + len(axis))):
        x = ops.expand_dims(x, position)
    return x


def _squeezed(x: core.Expr, axis: Ints | None) -> core.Expr:
    return x if axis == () else ops.squeeze(x, axis)


def _collapsed(x: core.Expr, shape: Any) -> core.Expr:
    if isinstance(shape, tuple) and not is_static(shape):  # The core would make it a constant.
        return ops.collapse_sum_like(x, ops.zeros(shape, "bool"))
    return ops.collapse_sum_to(x, shape)


_RESHAPE = Operator("reshape", _reshaped, shape_operand=1)
_FLATTEN = Operator("flatten", _flattened)
_EXPAND_DIMS = Operator("expand_dims", _expanded)
_SQUEEZE = Operator("squeeze", _squeezed)
PERMUTE_DIMS = Operator("permute_dims", ops.transpose)
_BROADCAST_TO = Operator("broadcast_to", ops.broadcast_to, shape_operand=1)
_COLLAPSE_SUM_TO = Operator("collapse_sum_to", _collapsed, shape_operand=1)
_COLLAPSE_SUM_LIKE = Operator("collapse_sum_like", ops.collapse_sum_like)


def reshape(x: Expr, shape: Any) -> Call:
    """Give the elements a new shape, in which 0 copies a size and -1 is whatever is left."""
    if isinstance(shape, Expr):
        return _RESHAPE.apply(x, shape)
    sizes: list[Any] = [
        as_size(size) for size in (shape if isinstance(shape, Iterable) else [shape])
    ]
    if 0 in sizes or -1 in sizes:
        dims = getattr(as_expr(x).ty, "dims", None)
        if dims is None or sizes.count(-1) > 1 or 0 in sizes[len(dims) :]:
            raise TypeMismatch(f"cannot reshape {as_expr(x).ty} to {tuple(sizes)}")
        sizes = [dims[axis] if size == 0 else size for axis, size in enumerate(sizes)]
        if -1 in sizes:
            others = -math.prod(sizes)
            sizes[sizes.index(-1)] = math.prod(dims) // others if others != 0 else 0
    return _RESHAPE.apply(x, ShapeExpr(sizes))


def flatten(x: Expr) -> Call:
    """The elements as a vector."""
    return _FLATTEN.apply(x)


def expand_dims(x: Expr, axis: Any) -> Call:
    """Insert axes of size 1, at the given places of the result."""
    return _EXPAND_DIMS.apply(x, axis=integers(axis, "axis"))


def squeeze(x: Expr, axis: Any = None) -> Call:
    """Remove the given axes of size 1, or by default all of them."""
    return _SQUEEZE.apply(x, axis=optional_axes(axis))


def permute_dims(x: Expr, axes: Any = None) -> Call:
    """Reorder the axes, or by default reverse them."""
    return PERMUTE_DIMS.apply(x, axes=optional_axes(axes))


def broadcast_to(x: Expr, shape: Any) -> Call:
    """Repeat `x` to fill `shape`."""
    return _BROADCAST_TO.apply(x, as_shape(shape))


def collapse_sum_to(data: Expr, shape: Any) -> Call:
    """Sum `data` over the axes along which `shape` would be broadcast to match it."""
    return _COLLAPSE_SUM_TO.apply(data, as_shape(shape))


def collapse_sum_like(data: Expr, collapse_target: Expr) -> Call:
    """`collapse_sum_to` the shape of another tensor."""
    return _COLLAPSE_SUM_LIKE.apply(data, collapse_target)


# Joining and cutting


def _joined(tensors: core.Expr, axis: int | None) -> core.Expr:
    joined = ops.concatenate(tensors, axis or 0)
    if axis is None and len(dims_of(joined)) != 1:
        raise OperandError("without an axis, expected tensors of rank 1")
    return joined


def _pieces(x: core.Expr, indices_or_sections: int | Ints, axis: int) -> Any:
    """Unlike the core, Relax lets the last pieces run short, and gives a lone piece bare."""
    length, cuts = dims_of(x)[axis_index(axis, len(dims_of(x)))], indices_or_sections
    if cuts in (1, ()):
        return x
    if isinstance(length, int):
        if isinstance(cuts, int) and cuts > 0:
            cuts = tuple(-(-length // cuts) * count for count in range(1, cuts))
        if not isinstance(cuts, int) and all(a <= b for a, b in pairwise(cuts)):
            cuts = tuple(min(cut, length) for cut in cuts)
    elif not isinstance(cuts, int) and not provably_at_least(length, cuts[-1]):
        bounds = list(pairwise((0, *cuts, 2**63 - 1)))
        if all(a <= b for a, b in bounds):
            return core.Tuple(ops.strided_slice(x, [a], [b], axes=[axis]) for a, b in bounds)
    return ops.split(x, cuts, axis)


def _sliced(x: core.Expr, axes: Ints, begin: Ints, end: Ints, strides: Ints) -> core.Expr:
    if not len(axes) == len(begin) == len(end) == len(strides):
        raise OperandError("expected as many bounds and strides as axes")
    return ops.strided_slice(x, begin, end, strides, axes)


_CONCAT = Operator("concat", _joined)
_STACK = Operator("stack", ops.stack)
_SPLIT = Operator("split", _pieces)
_STRIDED_SLICE = Operator("strided_slice", _sliced)
_TAKE = Operator("take", ops.take)
_FLIP = Operator("flip", ops.reverse)
_TILE = Operator("tile", lambda x, repeats: ops.tile(x, repeats))
_REPEAT = Operator(
    "repeat",
    lambda x, repeats, axis: ops.repeat(_flattened(x) if axis is None else x, repeats, axis or 0),
)


def concat(tensors: Any, axis: int | None = 0) -> Call:
    """Join a tuple of tensors along an axis."""
    return _CONCAT.apply(tensors, axis=optional_axis(axis))


def stack(tensors: Any, axis: int = 0) -> Call:
    """Join a tuple of tensors along a new axis."""
    return _STACK.apply(tensors, axis=integer(axis, "axis"))


def split(x: Expr, indices_or_sections: Any, axis: int = 0) -> Call:
    """Cut `x` at the given indices, or into that many sections."""
    convert = integers if isinstance(indices_or_sections, Iterable) else integer
    cuts = convert(indices_or_sections, "indices_or_sections")
    return _SPLIT.apply(x, indices_or_sections=cuts, axis=integer(axis, "axis"))


def strided_slice(
    x: Expr, axes: Any, begin: Any, end: Any, strides: Any = None, assume_inbound: bool = False
) -> Call:
    """`x[begin:end:strides]` along `axes`. Bounds out of range are always clipped."""
    along = integers(axes, "axes")
    return _STRIDED_SLICE.apply(
        x,
        axes=along,
        begin=integers(begin, "begin"),
        end=integers(end, "end"),
        strides=(1,) * len(along) if strides is None else integers(strides, "strides"),
    )


def take(x: Expr, indices: Expr, axis: int | None = None, mode: str = "fast") -> Call:
    """The slices at `indices`. One out of range is an error, unless `mode` is "clip" or "wrap"."""
    return _TAKE.apply(x, indices, axis=optional_axis(axis), mode=mode)


def flip(data: Expr, axis: int) -> Call:
    """Reverse an axis."""
    return _FLIP.apply(data, axis=integer(axis, "axis"))


def tile(data: Expr, repeats: Any) -> Call:
    """Repeat the whole tensor along each axis."""
    return _TILE.apply(data, repeats=integers(repeats, "repeats"))


def repeat(data: Expr, repeats: int, axis: int | None = None) -> Call:
    """Repeat each slice along an axis or, without one, each element."""
    return _REPEAT.apply(data, repeats=integer(repeats, "repeats"), axis=optional_axis(axis))
