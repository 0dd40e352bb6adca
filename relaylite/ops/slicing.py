"""Operators that read or replace a regular part of a tensor. Bounds work as in Python's slices."""

from collections.abc import Sequence
from itertools import zip_longest
from typing import Any

import numpy as np

import relaylite.ops as ops
from relaylite.ir.attrs import Schema
from relaylite.ir.dims import ANY, Dim, Shape
from relaylite.ir.errors import OperandError
from relaylite.ir.expr import Call, Expr, const
from relaylite.ir.facts import Movement
from relaylite.ir.tensor import Array
from relaylite.ir.types import TensorType
from relaylite.ops import fields, shapes
from relaylite.ops.fields import Ints
from relaylite.ops.lookup import positions
from relaylite.ops.registry import Contributions, OpPattern, defop
from relaylite.ops.shapes import integers_in

#: Bounds that lie past either end of any axis.
_LAST, _FIRST = 2**63 - 1, -(2**63)


def strided_slice(
    data: Expr,
    begin: Any,
    end: Any,
    strides: Any = None,
    axes: Any = None,
    slice_mode: str = "end",
) -> Call:
    """`data[begin:end:strides]` along the leading axes, or along `axes`.

    With `slice_mode="size"`, `end` holds sizes, -1 meaning the rest, and strides are ignored.
    """
    if isinstance(axes, str):  # the mode came fifth before there were axes
        axes, slice_mode = None, axes
    strides = [1] if strides is None else strides
    if any(map(fields.is_dynamic, (begin, end, strides))):
        bounds = map(_as_vector, (begin, end, strides))
        return _DYN_STRIDED_SLICE.call(data, *bounds, axes=axes, slice_mode=slice_mode)
    steps = [1 if step is None else step for step in _as_list(strides)]

    def closed(bounds: Any, forward: int, backward: int) -> list[Any]:
        pairs = zip(_as_list(bounds), steps + [1] * len(_as_list(bounds)), strict=False)
        return [(forward if s > 0 else backward) if b is None else b for b, s in pairs]

    return _STRIDED_SLICE.call(
        data,
        begin=closed(begin, 0, _LAST),
        end=closed(end, _LAST, _FIRST),
        strides=steps,
        axes=axes,
        slice_mode=slice_mode,
    )


def _as_list(values: Any) -> list[Any]:
    values = fields.literal(values)
    return [values] if isinstance(values, int) else list(values)


def _as_vector(values: Any) -> Expr:
    return values if isinstance(values, Expr) else const(np.array(values, np.int64), "int64")


def _slices(
    rank: int,
    begin: Ints | None,
    end: Ints | None,
    strides: Ints | None,
    axes: Ints | None = None,
    slice_mode: str = "end",
) -> tuple[slice, ...]:
    if begin is None or end is None:
        raise OperandError("attributes 'begin' and 'end' are required")
    along = range(rank) if axes is None else shapes.axis_indices(axes, rank)
    if max(len(begin), len(end)) > len(along):
        raise OperandError(f"expected {len(along)} bounds at most, got {max(len(begin), len(end))}")
    slices = [slice(None)] * rank
    for axis, (start, stop, step) in zip(along, zip_longest(begin, end, strides or ())):  # noqa: B905
        if slice_mode == "size":
            start, step = start or 0, None
            to_the_end = stop is None or stop < 0 or start < 0 <= start + stop
            stop = None if to_the_end else min(start + stop, _LAST)
        if step == 0:
            raise OperandError(f"the stride of axis {axis} is 0")
        slices[axis] = slice(start, stop, step)
    return tuple(slices)


def _sliced_dim(dim: Dim, part: slice) -> Dim:
    if isinstance(dim, int):
        return len(range(dim)[part])
    is_whole = not part.start and part.stop in (None, _LAST) and part.step in (None, 1)
    return dim if is_whole else ANY


def _strided_slice_type(data: TensorType, **bounds: Any) -> TensorType:
    slices = _slices(len(data.shape), **bounds)
    return TensorType(list(map(_sliced_dim, data.shape, slices)), data.dtype)


def _strided_slice_gradient(dy: Expr, y: Expr, x: Expr, **bounds: Any) -> Contributions:
    begin, end, strides = [], [], []
    for part in _slices(shapes.rank_of(x), **bounds):
        strides.append(part.step or 1)
        first, last = (0, _LAST) if strides[-1] > 0 else (_LAST, _FIRST)
        begin.append(first if part.start is None else part.start)
        end.append(last if part.stop is None else part.stop)
    return [strided_set(ops.zeros_like(x), dy, begin, end, strides)]


def _check_bounds(bounds: Sequence[TensorType]) -> None:
    for name, bound in zip(("begin", "end", "strides"), bounds, strict=True):
        shapes.check_integer(bound, name)
        shapes.check_rank(bound, 1, name)


def _dyn_strided_slice_type(data: TensorType, *bounds: TensorType, **_: Any) -> TensorType:
    _check_bounds(bounds)
    return TensorType([ANY for _ in data.shape], data.dtype)


def _dyn_strided_slice(x: Array, *bounds: Array, axes: Any, slice_mode: str, **_: Any) -> Any:
    begin, end, strides = map(integers_in, bounds)
    return x[_slices(x.ndim, begin, end, strides, axes, slice_mode)]


def _dyn_strided_slice_gradient(
    dy: Expr, y: Expr, x: Expr, *bounds: Expr, **attributes: Any
) -> Contributions:
    sources = _DYN_STRIDED_SLICE.call(positions(x), *bounds, **attributes)
    return [ops.take_backward(dy, x, sources), None, None, None]


_SLICE_ATTRS = Schema(
    "relay.attrs.StridedSliceAttrs",
    begin=fields.integers(fields.UNSET),
    end=fields.integers(fields.UNSET),
    strides=fields.integers(fields.UNSET),
    slice_mode=fields.choice("end", "size"),
    axes=fields.integers(fields.UNSET),
)
_STRIDED_SLICE = defop(
    "strided_slice",
    "A slice along each axis.",
    operands="data",
    level=4,
    schema=_SLICE_ATTRS,
    type_rule=_strided_slice_type,
    reference=lambda x, **bounds: x[_slices(x.ndim, **bounds)],
    gradient=_strided_slice_gradient,
    movement=Movement.STRIDED,
)
_DYN_STRIDED_SLICE = defop(
    "dyn.strided_slice",
    "A slice with computed bounds.",
    operands="data begin end strides",
    level=4,
    schema=_SLICE_ATTRS,
    type_rule=_dyn_strided_slice_type,
    reference=_dyn_strided_slice,
    gradient=_dyn_strided_slice_gradient,
    sizing="begin end strides",
)


def strided_set(data: Expr, v: Expr, begin: Any, end: Any, strides: Any = None) -> Call:
    """A copy of `data` with `v` in place of `data[begin:end:strides]`."""
    bounds = map(_as_vector, (begin, end, [1] if strides is None else strides))
    return _STRIDED_SET.call(data, v, *bounds)


def _strided_set_type(data: TensorType, v: TensorType, *bounds: TensorType) -> TensorType:
    shapes.same_dtype(data, v)
    shapes.check_rank(v, len(data.shape), "v")
    _check_bounds(bounds)
    return data


def _strided_set(x: Array, v: Array, begin: Array, end: Array, strides: Array) -> Array:
    slices = _slices(x.ndim, integers_in(begin), integers_in(end), integers_in(strides))
    shapes.same_shape(x[slices].shape, v.shape, "v")
    result = x.copy()
    result[slices] = v
    return result


def _strided_set_expansion(x: Expr, part: Expr, *bounds: Any) -> Expr | None:
    """A part that is one stretch of one axis, as in the gradient of most slices."""
    dims, sizes = shapes.type_of(x).concrete_shape, shapes.type_of(part).concrete_shape
    if any(len(bound) != len(dims) for bound in bounds) or set(bounds[2]) != {1}:
        return None
    spans = [range(dim)[start:stop] for dim, start, stop, _ in zip(dims, *bounds, strict=True)]
    cut = [axis for axis, dim in enumerate(dims) if len(spans[axis]) != dim]
    if len(cut) != 1 or tuple(map(len, spans)) != sizes:
        return None
    (axis,), pieces = cut, [part]
    if spans[axis].start > 0:
        pieces.insert(0, strided_slice(x, [0], [spans[axis].start], axes=cut))
    if spans[axis].stop < dims[axis]:
        pieces.append(strided_slice(x, [spans[axis].stop], [dims[axis]], axes=cut))
    return ops.concatenate(pieces, axis)


def _strided_set_gradient(dy: Expr, y: Expr, x: Expr, v: Expr, *bounds: Expr) -> Contributions:
    dx = _STRIDED_SET.call(dy, ops.zeros_like(v), *bounds)
    return [dx, ops.reshape_like(_DYN_STRIDED_SLICE.call(dy, *bounds), v), None, None, None]


_STRIDED_SET = defop(
    "strided_set",
    "Replace a slice.",
    operands="data v begin end strides",
    level=4,
    type_rule=_strided_set_type,
    reference=_strided_set,
    gradient=_strided_set_gradient,
    sizing="begin end strides",
    linear="data+v",
    expansion=_strided_set_expansion,
)


def slice_like(data: Expr, shape_like: Expr, axes: Any = None) -> Call:
    """The leading corner of `data`, as large as `shape_like` along `axes`, by default all."""
    return _SLICE_LIKE.call(data, shape_like, axes=axes)


def _corner(shape: Shape, like: Shape, axes: Ints | None) -> Shape:
    dims = list(shape)
    common = min(len(shape), len(like))
    for axis in range(common) if axes is None else shapes.axis_indices(axes, len(shape)):
        have, want = shape[axis], like[shapes.axis_index(axis, len(like))]
        if isinstance(have, int) and isinstance(want, int) and want > have:
            raise OperandError(f"cannot take {want} elements from axis {axis}, of size {have}")
        dims[axis] = want
    return tuple(dims)


def _slice_like_gradient(dy: Expr, y: Expr, x: Expr, like: Expr, **_: Any) -> Contributions:
    origin = [0] * shapes.rank_of(x)
    return [strided_set(ops.zeros_like(x), dy, origin, ops.shape_of(y, "int64")), None]


_SLICE_LIKE = defop(
    "slice_like",
    "The leading corner of a tensor, as large as another.",
    operands="data shape_like",
    level=10,
    schema=Schema("relay.attrs.SliceLikeAttrs", axes=fields.integers(fields.UNSET)),
    type_rule=lambda data, like, axes: TensorType(
        _corner(data.shape, like.shape, axes), data.dtype
    ),
    reference=lambda x, like, axes: x[tuple(map(slice, _corner(x.shape, like.shape, axes)))],
    gradient=_slice_like_gradient,
    shape_only="shape_like",
    movement=Movement.STRIDED,
)


def reverse(data: Expr, axis: int) -> Call:
    """Reverse the order of the elements along an axis."""
    return _REVERSE.call(data, axis=axis)


_REVERSE = defop(
    "reverse",
    "Reverse the order along an axis.",
    operands="data",
    level=3,
    schema=Schema("relay.attrs.ReverseAttrs", axis=fields.boxed_integer(0)),
    type_rule=shapes.same_type_along,
    reference=np.flip,
    gradient=lambda dy, y, x, axis: [reverse(dy, axis)],
    movement=Movement.STRIDED,
)


def trilu(data: Expr, k: Any, upper: bool = True) -> Call:
    """Keep the triangle on and above diagonal `k`, or on and below it, and zero the rest."""
    return _TRILU.call(data, k if isinstance(k, Expr) else const(k, "int32"), upper=upper)


def _trilu_type(data: TensorType, k: TensorType, upper: bool) -> TensorType:
    shapes.check_rank(data, 2, "data", or_more=True)
    shapes.check_count(k, "k")
    return data


_TRILU = defop(
    "trilu",
    "The upper or lower triangle of each matrix.",
    operands="data k",
    level=3,
    pattern=OpPattern.ELEMWISE,
    schema=Schema("relay.attrs.TriluAttrs", upper=fields.flag(True)),
    type_rule=_trilu_type,
    reference=lambda x, k, upper: (np.triu if upper else np.tril)(x, k.item()),
    gradient=lambda dy, y, x, k, upper: [trilu(dy, k, upper), None],
)
