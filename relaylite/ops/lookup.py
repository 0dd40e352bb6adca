"""`take`, which looks up slices by index, and `take_backward`, which adds them back.

Note [Gradients by position]
An operator that only moves elements can be applied to `positions(x)` in place of `x`. The result
says where each element came from, so `take_backward` of it is the operator's gradient, and is
right for repeated elements and for shapes that are known only at run time.
"""

import math
from typing import Any

import numpy as np

import relaylite.ops as ops
from relaylite.ir.attrs import Schema
from relaylite.ir.errors import OperandError
from relaylite.ir.expr import Call, Expr
from relaylite.ir.facts import Fails
from relaylite.ir.tensor import Array
from relaylite.ir.types import TensorType
from relaylite.ops import fields, shapes
from relaylite.ops.registry import OpPattern, defop


def take(
    data: Expr, indices: Expr, axis: int | None = None, batch_dims: Any = 0, mode: str = "clip"
) -> Call:
    """The slices of `data` at `indices` along an axis, or its elements if there is no axis.

    An index out of range is moved to the nearer end ("clip"), taken modulo the size ("wrap"), or
    an error ("fast"). With "index" it is an error too, but a negative one counts from the end, as
    in Python. The first `batch_dims` axes of `data` and `indices` are paired up.
    """
    if isinstance(batch_dims, str):  # the mode came fourth before there were batch dimensions
        batch_dims, mode = 0, batch_dims
    return _TAKE.call(data, indices, batch_dims=batch_dims, axis=axis, mode=mode)


def take_backward(
    dy: Expr,
    data: Expr,
    indices: Expr,
    axis: int | None = None,
    batch_dims: int = 0,
    mode: str = "clip",
) -> Call:
    """Zeros shaped like `data`, plus each slice of `dy` at the place that `take` reads."""
    return _TAKE_BACKWARD.call(dy, data, indices, batch_dims=batch_dims, axis=axis, mode=mode)


def positions(x: Expr) -> Call:
    """A tensor shaped like `x` that numbers its elements. See Note [Gradients by position]."""
    return ops.reshape_like(ops.arange(ops.ndarray_size(x, "int64"), dtype="int64"), x)


def batch_rank(batch_dims: int, index_rank: int) -> int:
    return batch_dims + index_rank if batch_dims < 0 else batch_dims


def _take_type(
    data: TensorType, indices: TensorType, batch_dims: int, axis: int | None, mode: str
) -> TensorType:
    shapes.check_integer(indices, "indices")
    if axis is None:
        return TensorType(indices.shape, data.dtype)
    axis = shapes.axis_index(axis, len(data.shape))
    batch = batch_rank(batch_dims, len(indices.shape))
    if not 0 <= batch <= min(axis, len(indices.shape)):
        raise OperandError(f"batch_dims {batch_dims} exceeds the axis or the rank of the indices")
    shapes.same_shape(data.shape[:batch], indices.shape[:batch], "the batch axes of indices")
    return TensorType(shapes.with_dim(data.shape, axis, *indices.shape[batch:]), data.dtype)


def check_indices(indices: Array, lowest: int, size: int) -> None:
    """Refuse an index that is below `lowest` or not below `size`."""
    if indices.size:
        for index in (int(indices.min()), int(indices.max())):
            if not lowest <= index < size:
                raise OperandError(f"index {index} is out of range for an axis of size {size}")


def _resolved(indices: Array, size: int, mode: str) -> Array:
    wide = indices.astype(np.uint64 if indices.dtype.kind == "u" else np.int64)
    if mode in ("fast", "index") or size == 0:
        check_indices(wide, -size if mode == "index" else 0, size)
    elif mode == "wrap":
        wide = wide % size
    else:
        wide = np.minimum(np.maximum(wide, 0), size - 1)
    return wide.astype(np.intp)


def _plan(
    shape: fields.Ints, indices: Array, batch_dims: int, axis: int | None, mode: str
) -> tuple[fields.Ints, Any, fields.Ints]:
    """View the data as (batch, before, axis, after): that shape, an index, the result's shape.

    The index picks an array of shape (batch, indices, before, after).
    """
    if axis is None:
        shape, axis, batch_dims = (math.prod(shape),), 0, 0
    axis %= len(shape)
    batch = batch_rank(batch_dims, indices.ndim)
    groups = (shape[:batch], shape[batch:axis], shape[axis : axis + 1], shape[axis + 1 :])
    view = tuple(map(math.prod, groups))
    rows = _resolved(indices.reshape(view[0], math.prod(indices.shape[batch:])), view[2], mode)
    index = (np.arange(view[0])[:, None], slice(None), rows)
    return view, index, (*shape[:axis], *indices.shape[batch:], *shape[axis + 1 :])


def _take(x: Array, indices: Array, **attributes: Any) -> Any:
    view, index, shape = _plan(x.shape, indices, **attributes)
    return x.reshape(view)[index].swapaxes(1, 2).reshape(shape)


def summing_dtype(terms: Array) -> Any:
    """The dtype in which many terms can meet in one place, and keep their digits."""
    return np.float64 if terms.dtype.kind == "f" else terms.dtype


def _take_backward_type(
    dy: TensorType, data: TensorType, indices: TensorType, **attributes: Any
) -> TensorType:
    shapes.same_shape(_take_type(data, indices, **attributes).shape, dy.shape, "dy")
    return TensorType(data.shape, shapes.same_dtype(data, dy))


def _take_backward(dy: Array, x: Array, indices: Array, **attributes: Any) -> Any:
    view, index, _ = _plan(x.shape, indices, **attributes)
    sums = np.zeros(view, summing_dtype(dy))
    rows = dy.astype(sums.dtype).reshape(*view[:2], index[2].shape[1], view[3])
    np.add.at(sums, index, rows.swapaxes(1, 2))
    return sums.reshape(x.shape)


_TAKE_ATTRS = Schema(
    "relay.attrs.TakeAttrs",
    batch_dims=fields.boxed_integer(0),
    axis=fields.boxed_integer(),
    mode=fields.choice("clip", "wrap", "fast", "index"),
)
_TAKE = defop(
    "take",
    "Look up slices by index.",
    operands="data indices",
    level=3,
    schema=_TAKE_ATTRS,
    type_rule=_take_type,
    reference=_take,
    gradient=lambda dy, y, x, indices, **rest: [take_backward(dy, x, indices, **rest), None],
    fails=Fails.ON_VALUES,
    linear="data",
)
_TAKE_BACKWARD = defop(
    "take_backward",
    "Add slices into zeros by index: the gradient of `take`.",
    operands="dy data indices",
    level=10,
    pattern=OpPattern.OPAQUE,
    schema=_TAKE_ATTRS,
    type_rule=_take_backward_type,
    reference=_take_backward,
    gradient=lambda dz, z, dy, x, indices, **rest: [take(dz, indices, **rest), None, None],
    shape_only="data",
    fails=Fails.ON_VALUES,
    linear="dy",
    accumulates=True,
    shaped_like="data",
)
