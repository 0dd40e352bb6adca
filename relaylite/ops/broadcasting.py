"""Broadcasting a tensor to a larger shape, and its adjoint: summing back to a smaller one."""

from typing import Any

import numpy as np

from relaylite.ir.dims import Shape
from relaylite.ir.expr import Call, Expr, const
from relaylite.ir.tensor import Array
from relaylite.ir.types import TensorType
from relaylite.ops import fields, shapes
from relaylite.ops.creation import INIT_ATTRS, shaped_call
from relaylite.ops.limiting import with_room
from relaylite.ops.reductions import total
from relaylite.ops.registry import OpPattern, defop
from relaylite.ops.shapes import sizes_in


def broadcast_to(data: Expr, shape: Any) -> Call:
    """Repeat `data` to fill `shape`."""
    return shaped_call("broadcast_to", data, shape=shape)


def broadcast_to_like(data: Expr, broadcast_type: Expr) -> Call:
    """Repeat `data` to fill the shape of another tensor."""
    return Call(_BROADCAST_TO_LIKE, (data, broadcast_type))


def _broadcast_type(data: TensorType, shape: Shape) -> TensorType:
    shapes.check_broadcasts_to(data.shape, shape)
    return TensorType(shape, data.dtype)


def _broadcast(x: Array, shape: fields.Ints) -> Array:
    shapes.check_broadcasts_to(x.shape, shape)
    return x if x.shape == shape else np.broadcast_to(x, shape).copy()


defop(
    "broadcast_to",
    "Repeat a tensor to fill a shape.",
    operands="data",
    level=4,
    pattern=OpPattern.BROADCAST,
    schema=INIT_ATTRS,
    type_rule=lambda data, shape, dtype: _broadcast_type(data, shapes.given_shape(shape)),
    reference=lambda x, shape, dtype: _broadcast(x, shape),
    gradient=lambda dy, y, x, **_: [collapse_sum_like(dy, x)],
    converts=True,
    idle_on_same_type=True,
)
defop(
    "dyn.broadcast_to",
    "Repeat a tensor to fill a computed shape.",
    operands="data shape",
    level=4,
    pattern=OpPattern.BROADCAST,
    schema=INIT_ATTRS,
    type_rule=lambda data, sizes, **_: _broadcast_type(data, shapes.dynamic_shape(sizes)),
    reference=lambda x, sizes, **_: _broadcast(x, tuple(with_room(sizes_in(sizes), x.dtype))),
    gradient=lambda dy, y, x, sizes, **_: [collapse_sum_like(dy, x), None],
    sizing="shape",
)
_BROADCAST_TO_LIKE = defop(
    "broadcast_to_like",
    "Repeat a tensor to fill the shape of another.",
    operands="data broadcast_type",
    level=10,
    pattern=OpPattern.BROADCAST,
    type_rule=lambda data, like: _broadcast_type(data, like.shape),
    reference=lambda x, like: _broadcast(x, like.shape),
    gradient=lambda dy, y, x, like: [collapse_sum_like(dy, x), None],
    shape_only="broadcast_type",
    converts=True,
    idle_on_same_type=True,
    shaped_like="broadcast_type",
)


def collapse_sum_like(data: Expr, collapse_type: Expr) -> Call:
    """Sum `data` over the axes along which another tensor would be broadcast to match it."""
    return Call(_COLLAPSE_SUM_LIKE, (data, collapse_type))


def collapse_sum_to(data: Expr, shape: Any) -> Call:
    """Sum `data` over the axes along which `shape` would be broadcast to match it."""
    if fields.is_dynamic(shape):
        return _COLLAPSE_SUM_TO.call(data, shape)
    sizes = INIT_ATTRS.fields["shape"].convert(shape)
    return _COLLAPSE_SUM_TO.call(data, const(np.array(sizes, np.int32)), shape=sizes)


def _collapsed_type(data: TensorType, shape: Shape) -> TensorType:
    shapes.check_broadcasts_to(shape, data.shape)
    return TensorType(shape, data.dtype)


def _collapse(x: Array, shape: fields.Ints) -> Any:
    if x.shape == shape:
        return x
    shapes.check_broadcasts_to(shape, x.shape)
    aligned = (1,) * (x.ndim - len(shape)) + shape
    axes = tuple(axis for axis, size in enumerate(aligned) if size == 1)
    return total(x, axis=axes, keepdims=True).reshape(shape)


_COLLAPSE_SUM_LIKE = defop(
    "collapse_sum_like",
    "Sum a tensor down to the shape of another.",
    operands="data collapse_type",
    level=10,
    pattern=OpPattern.COMM_REDUCE,
    type_rule=lambda data, like: _collapsed_type(data, like.shape),
    reference=lambda x, like: _collapse(x, like.shape),
    gradient=lambda dy, y, x, like: [broadcast_to_like(dy, x), None],
    shape_only="collapse_type",
    linear="data",
    idle_on_same_type=True,
    shaped_like="collapse_type",
)
_COLLAPSE_SUM_TO = defop(
    "collapse_sum_to",
    "Sum a tensor down to a shape.",
    operands="data shape",
    level=10,
    pattern=OpPattern.COMM_REDUCE,
    schema=INIT_ATTRS,
    type_rule=lambda data, sizes, shape, dtype: _collapsed_type(
        data, shapes.dynamic_shape(sizes) if shape is None else shapes.given_shape(shape)
    ),
    reference=lambda x, sizes, **_: _collapse(x, sizes_in(sizes)),
    gradient=lambda dy, y, x, sizes, **_: [broadcast_to_like(dy, x), None],
    sizing="shape",
    linear="data",
    idle_on_same_type=True,
)
