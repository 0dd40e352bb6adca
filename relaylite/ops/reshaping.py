"""Operators that keep every element once, and change the shape or the order of the axes."""

from typing import Any

import numpy as np

from relaylite.ir.attrs import Schema
from relaylite.ir.dims import ANY, Dim, Shape, is_static
from relaylite.ir.errors import OperandError
from relaylite.ir.expr import Call, Expr
from relaylite.ir.facts import Fails, Movement
from relaylite.ir.tensor import Array
from relaylite.ir.types import TensorType
from relaylite.ops import fields, shapes
from relaylite.ops.fields import Ints
from relaylite.ops.registry import Contributions, defop
from relaylite.ops.shapes import show, size_of

_COPY, _INFER, _COPY_REST, _MERGE, _SPLIT = 0, -1, -2, -3, -4


def reshape(data: Expr, newshape: Any, allowzero: bool = False) -> Call:
    """Give the elements a new shape. Besides sizes, `newshape` may hold these codes:

    0 copies a dimension (unless `allowzero`), -1 is whatever size is left over, -2 copies all
    remaining dimensions, -3 merges two, and -4 splits one into the two sizes that follow.
    """
    if fields.is_dynamic(newshape):
        return _DYN_RESHAPE.call(data, newshape, allowzero=allowzero)
    return _RESHAPE.call(data, newshape=newshape, allowzero=allowzero)


def reverse_reshape(data: Expr, newshape: Any) -> Call:
    """Like `reshape`, but the codes are matched with dimensions from right to left."""
    return _REVERSE_RESHAPE.call(data, newshape=newshape)


def _reshaped(shape: Shape, newshape: Shape | None, allowzero: bool) -> Shape:
    if newshape is None:
        raise OperandError("attribute 'newshape' is required")
    refusal = OperandError(f"cannot reshape {show(shape)} to {show(newshape)}")
    codes, source = list(newshape), list(shape)
    result: list[Dim] = []
    # Dimensions that pass straight through stay out of these two, so that an unknown or zero
    # size among them does not hide the size that -1 stands for.
    consumed: list[Dim] = []
    produced: list[Dim] = []
    inferred_at = None

    def next_dim() -> Dim:
        if not source:
            raise refusal
        return source.pop(0)

    def quotient(whole: Dim, part: Dim) -> Dim:
        if part == 0:
            raise refusal
        return whole if part == 1 else whole // part

    while codes:
        code = codes.pop(0)
        if code == _COPY and not allowzero:
            result.append(next_dim())
        elif code == _COPY_REST:
            result += source
            source.clear()
        elif code == _MERGE:
            result.append(next_dim() * next_dim())
        elif code == _SPLIT and len(codes) >= 2:
            whole, first, second = next_dim(), codes.pop(0), codes.pop(0)
            if first == _INFER and second != _INFER:
                first = quotient(whole, second)
            elif second == _INFER and first != _INFER:
                second = quotient(whole, first)
            result += [first, second]
        else:
            consumed += source[:1]
            del source[:1]
            if code == _INFER and inferred_at is None:
                inferred_at = len(result)
            else:
                produced.append(code)
            result.append(code)
    if inferred_at is not None:
        result[inferred_at] = quotient(size_of(consumed + source), size_of(produced))
    negative = any(isinstance(dim, int) and dim < 0 for dim in result)
    if negative or shapes.differ(size_of(shape), size_of(result)):
        raise refusal
    return tuple(result)


def _reverse_reshaped(shape: Shape, newshape: Shape | None, allowzero: bool) -> Shape:
    try:
        return _reshaped(shape[::-1], newshape and newshape[::-1], allowzero)[::-1]
    except OperandError:
        raise OperandError(f"cannot reshape {show(shape)} to {show(newshape or ())}") from None


def reshape_gradient(dy: Expr, y: Expr, x: Expr, /, *others: Expr, **_: Any) -> Contributions:
    """The gradient of any operator that keeps its first operand's elements in order."""
    return [reshape_like(dy, x), *[None] * len(others)]


_RESHAPE_ATTRS = Schema("relay.attrs.ReshapeAttrs", newshape=fields.dims(), allowzero=fields.flag())
_RESHAPE = defop(
    "reshape",
    "Give the elements a new shape.",
    operands="data",
    level=3,
    schema=_RESHAPE_ATTRS,
    type_rule=lambda data, **rest: TensorType(_reshaped(data.shape, **rest), data.dtype),
    reference=lambda x, **rest: x.reshape(_reshaped(x.shape, **rest)),
    gradient=reshape_gradient,
    movement=Movement.RESHAPE,
)
_REVERSE_RESHAPE = defop(
    "contrib_reverse_reshape",
    "Give the elements a new shape, reading its codes from the right.",
    operands="data",
    level=10,
    schema=_RESHAPE_ATTRS,
    type_rule=lambda data, **rest: TensorType(_reverse_reshaped(data.shape, **rest), data.dtype),
    reference=lambda x, **rest: x.reshape(_reverse_reshaped(x.shape, **rest)),
    gradient=reshape_gradient,
    movement=Movement.RESHAPE,
)
_DYN_RESHAPE = defop(
    "dyn.reshape",
    "Give the elements a computed shape.",
    operands="data newshape",
    level=3,
    schema=_RESHAPE_ATTRS,
    type_rule=lambda data, sizes, **_: TensorType(shapes.dynamic_shape(sizes), data.dtype),
    reference=lambda x, sizes, newshape, allowzero: x.reshape(
        _reshaped(x.shape, shapes.integers_in(sizes), allowzero)
    ),
    gradient=reshape_gradient,
    sizing="newshape",
)


def reshape_like(
    data: Expr,
    shape_like: Expr,
    lhs_begin: int = 0,
    lhs_end: int | None = None,
    rhs_begin: int = 0,
    rhs_end: int | None = None,
) -> Call:
    """Replace a range of the dimensions of `data`, by default all, by those of `shape_like`."""
    return _RESHAPE_LIKE.call(
        data, shape_like, lhs_begin=lhs_begin, lhs_end=lhs_end, rhs_begin=rhs_begin, rhs_end=rhs_end
    )


def _reshaped_like(
    shape: Shape, like: Shape, lhs_begin: int, lhs_end: Any, rhs_begin: int, rhs_end: Any
) -> Shape:
    dims = list(shape)
    dims[lhs_begin:lhs_end] = like[rhs_begin:rhs_end]
    if shapes.differ(size_of(shape), size_of(dims)):
        raise OperandError(f"cannot reshape {show(shape)} to {show(dims)}")
    return tuple(dims)


_RESHAPE_LIKE = defop(
    "reshape_like",
    "Give the elements the shape of another tensor.",
    operands="data shape_like",
    level=3,
    schema=Schema(
        "relay.attrs.ReshapeLikeAttrs",
        lhs_begin=fields.integer(0),
        lhs_end=fields.boxed_integer(),
        rhs_begin=fields.integer(0),
        rhs_end=fields.boxed_integer(),
    ),
    type_rule=lambda data, like, **ranges: TensorType(
        _reshaped_like(data.shape, like.shape, **ranges), data.dtype
    ),
    reference=lambda x, like, **ranges: x.reshape(_reshaped_like(x.shape, like.shape, **ranges)),
    gradient=reshape_gradient,
    shape_only="shape_like",
    movement=Movement.RESHAPE,
    shaped_like="shape_like",
)


def expand_dims(data: Expr, axis: Any, num_newaxis: int = 1) -> Call:
    """Insert axes of size 1 at `axis`; -1 puts them last."""
    if fields.is_dynamic(axis):
        return _DYN_EXPAND_DIMS.call(data, axis, num_newaxis=num_newaxis)
    return _EXPAND_DIMS.call(data, axis=fields.literal(axis), num_newaxis=num_newaxis)


def _expanded(shape: Shape, axis: int, num_newaxis: int) -> Shape:
    shapes.check_at_least(0, [num_newaxis], "num_newaxis")
    shapes.checked_rank(len(shape) + num_newaxis)
    axis = shapes.axis_index(axis, len(shape) + 1)
    return (*shape[:axis], *[1] * num_newaxis, *shape[axis:])


_EXPAND_DIMS = defop(
    "expand_dims",
    "Insert axes of size 1.",
    operands="data",
    level=1,
    schema=Schema(
        "relay.attrs.ExpandDimsAttrs", axis=fields.integer(), num_newaxis=fields.integer(1)
    ),
    type_rule=lambda data, **rest: TensorType(_expanded(data.shape, **rest), data.dtype),
    reference=lambda x, **rest: x.reshape(_expanded(x.shape, **rest)),
    gradient=reshape_gradient,
    movement=Movement.RESHAPE,
)


def _dyn_expanded_type(data: TensorType, axis: TensorType, num_newaxis: int) -> TensorType:
    shapes.check_count(axis, "axis")
    return TensorType([ANY for _ in _expanded(data.shape, 0, num_newaxis)], data.dtype)


_DYN_EXPAND_DIMS = defop(
    "dyn.expand_dims",
    "Insert axes of size 1 at a computed place.",
    operands="data axis",
    level=3,
    schema=Schema("relay.attrs.DynExpandDimsAttrs", num_newaxis=fields.integer(1)),
    type_rule=_dyn_expanded_type,
    reference=lambda x, axis, num_newaxis: x.reshape(_expanded(x.shape, axis.item(), num_newaxis)),
    gradient=reshape_gradient,
    sizing="axis",
)


def squeeze(data: Expr, axis: Any = None) -> Call:
    """Remove the given axes, which must have size 1, or by default all such axes."""
    if fields.is_dynamic(axis):
        return _DYN_SQUEEZE.call(data, axis)
    return _SQUEEZE.call(data, axis=axis)


def _squeezed(shape: Shape, axis: Ints | None) -> Shape:
    if axis is None:
        if not is_static(shape):
            raise OperandError(f"needs an axis, since shape {show(shape)} is not static")
        return tuple(dim for dim in shape if dim != 1)
    axes = shapes.axis_indices(axis, len(shape))
    for index in axes:
        if shapes.differ(shape[index], 1):
            raise OperandError(f"axis {index} of shape {show(shape)}: expected size 1")
    return tuple(dim for index, dim in enumerate(shape) if index not in axes)


_SQUEEZE = defop(
    "squeeze",
    "Remove axes of size 1.",
    operands="data",
    level=3,
    schema=Schema("relay.attrs.SqueezeAttrs", axis=fields.integers(None)),
    type_rule=lambda data, axis: TensorType(_squeezed(data.shape, axis), data.dtype),
    reference=lambda x, axis: x.reshape(_squeezed(x.shape, axis)),
    gradient=reshape_gradient,
    movement=Movement.RESHAPE,
)


def _dyn_squeezed_type(data: TensorType, axes: TensorType) -> TensorType:
    count = len(shapes.dynamic_shape(axes, "axis"))
    shapes.check_rank(data, count, "data", or_more=True)
    return TensorType([ANY for _ in data.shape[count:]], data.dtype)


_DYN_SQUEEZE = defop(
    "dyn.squeeze",
    "Remove computed axes of size 1.",
    operands="data axis",
    level=3,
    type_rule=_dyn_squeezed_type,
    reference=lambda x, axes: x.reshape(_squeezed(x.shape, shapes.integers_in(axes))),
    gradient=reshape_gradient,
    sizing="axis",
)


def transpose(data: Expr, axes: Any = None) -> Call:
    """Put the axes in the given order, or by default in reverse."""
    return _TRANSPOSE.call(data, axes=axes)


def _permutation(axes: Ints | None, rank: int) -> Ints:
    if not axes:
        return tuple(reversed(range(rank)))
    if len(axes) != rank:
        raise OperandError(f"axes {show(axes)}: expected one for each of {rank} dimensions")
    return shapes.axis_indices(axes, rank)


def _transpose_type(data: TensorType, axes: Ints | None) -> TensorType:
    order = _permutation(axes, len(data.shape))
    return TensorType([data.shape[axis] for axis in order], data.dtype)


def _transpose(x: Array, axes: Ints | None) -> Array:
    return x.transpose(_permutation(axes, x.ndim))


def _transpose_gradient(dy: Expr, y: Expr, x: Expr, axes: Ints | None) -> Contributions:
    return [transpose(dy, np.argsort(_permutation(axes, len(axes))) if axes else None)]


_TRANSPOSE = defop(
    "transpose",
    "Reorder the axes.",
    operands="data",
    level=3,
    schema=Schema("relay.attrs.TransposeAttrs", axes=fields.integers(fields.UNSET)),
    type_rule=_transpose_type,
    reference=_transpose,
    gradient=_transpose_gradient,
    movement=Movement.STRIDED,
    fails=Fails.NEVER,
)
