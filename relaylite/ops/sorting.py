"""Sorting along an axis. Equal elements keep their order, and NaN counts as the largest."""

from typing import Any

import numpy as np

import relaylite.ops as ops
from relaylite.ir.attrs import Schema
from relaylite.ir.dims import ANY, Dim
from relaylite.ir.expr import Call, Expr, Tuple, TupleGetItem, TupleWrapper
from relaylite.ir.tensor import Array
from relaylite.ir.types import TensorType, TupleType, Type
from relaylite.ops import fields, shapes
from relaylite.ops.registry import Contributions, OpPattern, defop
from relaylite.ops.scattering import gather_backward


def sort(data: Expr, axis: int = -1, is_ascend: Any = 1) -> Call:
    """The elements in order along an axis."""
    return _SORT.call(data, axis=axis, is_ascend=is_ascend)


def argsort(data: Expr, axis: int = -1, is_ascend: Any = 1, dtype: Any = "int32") -> Call:
    """The indices that put the elements in order along an axis."""
    return _ARGSORT.call(data, axis=axis, is_ascend=is_ascend, dtype=dtype)


def _order(x: Array, axis: int, is_ascend: bool, **_: Any) -> Any:
    if is_ascend:
        return np.argsort(x, axis, kind="stable")
    return x.shape[axis] - 1 - np.flip(np.argsort(np.flip(x, axis), axis, kind="stable"), axis)


def _indices_type(data: TensorType, axis: int, length: Dim, dtype: str) -> TensorType:
    shapes.check_holds(
        dtype or "int32", [data.shape[axis] - 1] if data.shape[axis] != 0 else [], "position"
    )
    return TensorType(shapes.with_dim(data.shape, axis, length), dtype or "int32")


def _argsort_type(data: TensorType, axis: int, is_ascend: bool, dtype: str) -> TensorType:
    return _indices_type(data, axis, data.shape[shapes.axis_index(axis, len(data.shape))], dtype)


_SORT_ATTRS = Schema(
    "relay.attrs.ArgsortAttrs",
    axis=fields.integer(-1),
    is_ascend=fields.flag(True),
    dtype=fields.dtype(),
)
_SORT = defop(
    "sort",
    "The elements in order.",
    operands="data",
    level=6,
    pattern=OpPattern.OPAQUE,
    schema=_SORT_ATTRS,
    type_rule=shapes.same_type_along,
    reference=lambda x, axis, **rest: np.take_along_axis(x, _order(x, axis, **rest), axis),
    gradient=lambda dy, y, x, axis, is_ascend, dtype: [
        gather_backward(dy, x, axis, argsort(x, axis, is_ascend, "int64"))
    ],
    expansion=lambda x, axis, is_ascend, dtype: ops.gather(
        x, axis, argsort(x, axis, is_ascend, "int64")
    ),
)
_ARGSORT = defop(
    "argsort",
    "The indices that put the elements in order.",
    operands="data",
    level=6,
    pattern=OpPattern.OPAQUE,
    schema=_SORT_ATTRS,
    type_rule=_argsort_type,
    reference=_order,
    gradient=None,
)


def topk(
    data: Expr,
    k: Any = 1,
    axis: int = -1,
    ret_type: str = "both",
    is_ascend: bool = False,
    dtype: Any = "int32",
) -> Call | TupleWrapper:
    """The `k` largest elements along an axis, or all if `k` is below 1.

    `ret_type` asks for their "values", their "indices" or "both".
    """
    attributes = {"axis": axis, "ret_type": ret_type, "is_ascend": is_ascend, "dtype": dtype}
    if fields.is_dynamic(k):
        call = _DYN_TOPK.call(data, k, **attributes)
    else:
        call = _TOPK.call(data, k=np.asarray(fields.literal(k)).item(), **attributes)
    return TupleWrapper(call, 2) if ret_type == "both" else call


def _topk_type(
    data: TensorType, k: Dim | None, axis: int, ret_type: str, is_ascend: bool, dtype: str
) -> Type:
    length = data.shape[shapes.axis_index(axis, len(data.shape))]
    if k is not None and not (isinstance(k, int) and k < 1):
        length = min(k, length) if isinstance(k, int) and isinstance(length, int) else ANY
    values = TensorType(shapes.with_dim(data.shape, axis, length), data.dtype)
    if ret_type == "values":
        return values
    indices = _indices_type(data, axis, length, dtype)
    return indices if ret_type == "indices" else TupleType([values, indices])


def _dyn_topk_type(data: TensorType, count: TensorType, k: None, **rest: Any) -> Type:
    shapes.check_single(count, "k")
    return _topk_type(data, ANY, **rest)


def _topk(x: Array, k: int | None, axis: int, ret_type: str, **rest: Any) -> Any:
    indices = _order(x, axis, **rest)
    if k is not None and k >= 1:
        indices = indices.take(range(min(k, x.shape[axis])), axis)
    values = np.take_along_axis(x, indices, axis)
    return {"values": values, "indices": indices, "both": (values, indices)}[ret_type]


def _topk_indices(x: Expr, *count: Expr, **attributes: Any) -> Expr:
    wanted = attributes | {"ret_type": "indices", "dtype": "int64"}
    return (_DYN_TOPK if count else _TOPK).call(x, *count, **wanted)


def _topk_expansion(x: Expr, **attributes: Any) -> Expr | None:
    if attributes["ret_type"] == "indices":
        return None
    indices = _topk_indices(x, **attributes)
    values = ops.gather(x, attributes["axis"], indices)
    if attributes["ret_type"] == "values":
        return values
    return Tuple([values, ops.cast(indices, attributes["dtype"] or "int32")])


def _topk_gradient(dy: Expr, y: Expr, x: Expr, *count: Expr, **attributes: Any) -> Contributions:
    dx, wanted = None, attributes["ret_type"]
    if wanted != "indices":
        dvalues = TupleGetItem(dy, 0) if wanted == "both" else dy
        dx = gather_backward(dvalues, x, attributes["axis"], _topk_indices(x, *count, **attributes))
    return [dx, *[None] * len(count)]


_TOPK_ATTRS = Schema(
    "relay.attrs.TopkAttrs",
    k=fields.boxed_integer(fields.UNSET),
    axis=fields.integer(-1),
    ret_type=fields.choice("both", "values", "indices"),
    is_ascend=fields.flag(),
    dtype=fields.dtype(),
)
_TOPK = defop(
    "topk",
    "The largest elements and their indices.",
    operands="data",
    level=6,
    pattern=OpPattern.OPAQUE,
    schema=_TOPK_ATTRS,
    type_rule=_topk_type,
    reference=_topk,
    gradient=_topk_gradient,
    expansion=_topk_expansion,
)
_DYN_TOPK = defop(
    "dyn.topk",
    "A computed number of the largest elements, and their indices.",
    operands="data k",
    level=6,
    pattern=OpPattern.OPAQUE,
    schema=_TOPK_ATTRS,
    type_rule=_dyn_topk_type,
    reference=lambda x, count, k, **rest: _topk(x, shapes.integers_in(count)[0], **rest),
    gradient=_topk_gradient,
    sizing="k",
)
