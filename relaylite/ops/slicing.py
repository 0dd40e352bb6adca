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
from relaylite.ir.facts import Fails, Movement
from relaylite.ir.op import Op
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
        backward = forward if slice_mode == "size" else backward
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


def slices_of(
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
    slices = slices_of(len(data.shape), **bounds)
    return TensorType(list(map(_sliced_dim, data.shape, slices)), data.dtype)


def _strided_slice_gradient(dy: Expr, y: Expr, x: Expr, **bounds: Any) -> Contributions:
    begin, end, strides = [], [], []
    parts = list(slices_of(shapes.rank_of(x), **bounds))
    while parts and parts[-1] == slice(None):
        parts.pop()
    for part in parts:
        strides.append(part.step or 1)
        first, last = (0, _LAST) if strides[-1] > 0 else (_LAST, _FIRST)
        begin.append(first if part.start is None else part.start)
        end.append(last if part.stop is None else part.stop)
    return [_SLICE_BACKWARD.call(dy, x, *map(_as_vector, (begin, end, strides)))]


def _check_bounds(bounds: Sequence[TensorType]) -> None:
    for name, bound in zip(("begin", "end", "strides"), bounds, strict=True):
        shapes.check_integer(bound, name)
        shapes.check_rank(bound, 1, name)


def _dyn_strided_slice_type(
    data: TensorType, *bounds: TensorType, axes: Ints | None = None, **_: Any
) -> TensorType:
    _check_bounds(bounds)
    rank, lengths = len(data.shape), [bound.shape[0] for bound in bounds]
    along = range(rank) if axes is None else shapes.axis_indices(axes, rank)
    cut = along[: max(length if isinstance(length, int) else rank for length in lengths)]
    return TensorType([ANY if n in cut else dim for n, dim in enumerate(data.shape)], data.dtype)


def _given_slices(
    x: Array, bounds: Sequence[Array], axes: Any = None, slice_mode: str = "end", **_: Any
) -> tuple[slice, ...]:
    begin, end, strides = map(integers_in, bounds)
    return slices_of(x.ndim, begin, end, strides, axes, slice_mode)


def _slice_shape_type(data: TensorType, *bounds: TensorType, **rest: Any) -> TensorType:
    return TensorType([len(_dyn_strided_slice_type(data, *bounds, **rest).shape)], "int64")


def _slice_shape(x: Array, *bounds: Array, **attributes: Any) -> Any:
    try:
        return x[_given_slices(x, bounds, **attributes)].shape
    except OperandError:
        return [-1] * x.ndim


def _slice_backward_type(
    dy: TensorType, data: TensorType, *bounds: TensorType, **rest: Any
) -> TensorType:
    shapes.same_shape(_dyn_strided_slice_type(data, *bounds, **rest).shape, dy.shape, "dy")
    return TensorType(data.shape, shapes.same_dtype(data, dy))


def _written(x: Array, part: Array, slices: tuple[slice, ...], name: str) -> Array:
    shapes.same_shape(x[slices].shape, part.shape, name)
    x[slices] = part
    return x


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
    reference=lambda x, **bounds: x[slices_of(x.ndim, **bounds)],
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
    reference=lambda x, *bounds, **rest: x[_given_slices(x, bounds, **rest)],
    gradient=lambda dy, y, x, *bounds, **rest: [
        _SLICE_BACKWARD.call(dy, x, *bounds, **rest),
        None,
        None,
        None,
    ],
    sizing="begin end strides",
    measure=lambda *operands, **rest: _SLICE_SHAPE.call(*operands, **rest),
    linear="data",
)
_SLICE_SHAPE: Op = defop(
    "slice_shape",
    "The shape of a slice with computed bounds, or -1s if they are not valid.",
    operands="data begin end strides",
    level=10,
    pattern=OpPattern.OPAQUE,
    schema=_SLICE_ATTRS,
    type_rule=_slice_shape_type,
    reference=_slice_shape,
    gradient=None,
    shape_only="data",
)
_SLICE_BACKWARD: Op = defop(
    "slice_backward",
    "Zeros, but for one slice: the gradient of slicing.",
    operands="dy data begin end strides",
    level=10,
    schema=_SLICE_ATTRS,
    type_rule=_slice_backward_type,
    reference=lambda dy, x, *bounds, **rest: _written(
        np.zeros(x.shape, x.dtype), dy, _given_slices(x, bounds, **rest), "dy"
    ),
    gradient=lambda dz, z, dy, x, *bounds, **rest: [
        ops.reshape_like(_DYN_STRIDED_SLICE.call(dz, *bounds, **rest), dy),
        *[None] * 4,
    ],
    shape_only="data",
    shaped_like="data",
    linear="dy",
    accumulates=True,
    fails=Fails.ON_VALUES,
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


def _strided_set_gradient(dy: Expr, y: Expr, x: Expr, v: Expr, *bounds: Expr) -> Contributions:
    dx = _STRIDED_SET.call(dy, ops.zeros_like(v), *bounds)
    return [dx, ops.reshape_like(_DYN_STRIDED_SLICE.call(dy, *bounds), v), None, None, None]


_STRIDED_SET = defop(
    "strided_set",
    "Replace a slice.",
    operands="data v begin end strides",
    level=4,
    type_rule=_strided_set_type,
    reference=lambda x, v, *bounds: _written(x.copy(), v, _given_slices(x, bounds), "v"),
    gradient=_strided_set_gradient,
    fails=Fails.ON_VALUES,
    linear="data+v",
    shaped_like="data",
    updates=True,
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


def in_corner(values: Expr, corner: Expr, whole: Expr) -> Call:
    """Zeros like `whole`, with `values` in a leading corner that has the shape of `corner`."""
    origin, steps = _as_vector([0] * shapes.rank_of(whole)), _as_vector([])
    return _SLICE_BACKWARD.call(values, whole, origin, ops.shape_of(corner, "int64"), steps)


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
    gradient=lambda dy, y, x, like, **_: [in_corner(dy, y, x), None],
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


def _trilu_expansion(x: Expr, k: Expr, upper: bool) -> Expr:
    rows, columns = (ops.arange(n, dtype="float64") for n in shapes.dims_of(x)[-2:])
    diagonals, limit = columns - ops.expand_dims(rows, 1), ops.reshape(ops.cast(k, "float64"), ())
    return ops.where(diagonals >= limit if upper else diagonals <= limit, x, shapes.scalar(0, x))


_TRILU = defop(
    "trilu",
    "The upper or lower triangle of each matrix.",
    operands="data k",
    level=3,
    pattern=OpPattern.ELEMWISE,
    schema=Schema("relay.attrs.TriluAttrs", upper=fields.flag(True)),
    type_rule=_trilu_type,
    reference=lambda x, k, upper: (np.triu if upper else np.tril)(
        x, min(max(k.item(), -x.shape[-2]), x.shape[-1])
    ),
    gradient=lambda dy, y, x, k, upper: [trilu(dy, k, upper), None],
    expansion=_trilu_expansion,
)


def strided_view(data: Expr, dims: Any, strides: Any, offset: int = 0) -> Call:
    """`result[i, j] = data.flat[offset + i * strides[0] + j * strides[1]]`, for any rank."""
    return _STRIDED_VIEW.call(data, dims=dims, strides=strides, offset=offset)


def _strided_view_type(data: TensorType, dims: Ints, strides: Ints, offset: int) -> TensorType:
    shapes.check_at_least(0, dims, "dims")
    if len(strides) != shapes.checked_rank(len(dims)):
        raise OperandError(f"expected {len(dims)} strides, got {len(strides)}")
    size = shapes.size_of(data.shape)
    reaches = [(dim - 1) * stride for dim, stride in zip(dims, strides, strict=True)]
    first, last = (offset + sum(end(reach, 0) for reach in reaches) for end in (min, max))
    if all(dims) and (first < 0 or (isinstance(size, int) and last >= size)):
        raise OperandError(f"elements {first} to {last} are not all in {shapes.show(data.shape)}")
    return TensorType(dims, data.dtype)


_STRIDED_VIEW = defop(
    "strided_view",
    "The elements at an offset and strides, which may overlap or be zero.",
    operands="data",
    level=10,
    schema=Schema(
        "relaylite.attrs.StridedViewAttrs",
        dims=fields.integers(),
        strides=fields.integers(),
        offset=fields.integer(0),
    ),
    type_rule=_strided_view_type,
    reference=lambda x, dims, strides, offset: np.lib.stride_tricks.as_strided(
        x.ravel()[offset:], dims, [stride * x.itemsize for stride in strides], writeable=False
    ),
    gradient=lambda dy, y, x, **view: [
        ops.take_backward(dy, x, strided_view(positions(x), **view))
    ],
    movement=Movement.STRIDED,
)
