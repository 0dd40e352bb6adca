"""Operators that put filler around a tensor's elements, or between them."""

from collections.abc import Sequence
from typing import Any

import numpy as np

import relaylite.ops as ops
from relaylite.ir.attrs import Schema
from relaylite.ir.dims import ANY, Dim
from relaylite.ir.errors import OperandError
from relaylite.ir.expr import Call, Expr, const
from relaylite.ir.facts import Fails
from relaylite.ir.tensor import Array
from relaylite.ir.types import TensorType
from relaylite.ops import fields, shapes
from relaylite.ops.creation import total_for
from relaylite.ops.fields import Ints
from relaylite.ops.limiting import with_room
from relaylite.ops.lookup import positions
from relaylite.ops.registry import Contributions, defop


def pad(data: Expr, pad_width: Any, pad_value: Any = 0, pad_mode: str = "constant") -> Call:
    """Extend each axis by a pair (before, after) of widths; a negative width crops.

    The new elements are `pad_value` ("constant"), the nearest ("edge") or a mirror ("reflect").
    """
    if not isinstance(pad_value, Expr):
        # Keep every digit, since the data's dtype may not be known yet.
        narrow = const(pad_value)
        exact = np.asarray(narrow.data).item() == pad_value
        pad_value = narrow if exact else const(pad_value, np.asarray(pad_value).dtype)
    if fields.is_dynamic(pad_width):
        return _DYN_PAD.call(data, pad_width, pad_value, pad_mode=pad_mode)
    return _PAD.call(data, pad_value, pad_width=pad_width, pad_mode=pad_mode)


def _pad_type(
    data: TensorType, fill: TensorType, pad_width: Sequence[Ints], pad_mode: str
) -> TensorType:
    shapes.check_single(fill, "pad_value")
    if len(pad_width) != len(data.shape) or any(len(pair) != 2 for pair in pad_width):
        raise OperandError(f"pad_width: expected {len(data.shape)} pairs, got {pad_width}")
    dims: list[Dim] = []
    for dim, (before, after) in zip(data.shape, pad_width, strict=True):
        if isinstance(dim, int) and dim + min(before, 0) + min(after, 0) < 0:
            raise OperandError(f"widths ({before}, {after}) crop more than an axis of size {dim}")
        dims.append(dim + (before + after) if before + after else dim)
    return TensorType(dims, data.dtype)


def _pad(x: Array, fill: Array, pad_width: Sequence[Ints], pad_mode: Any) -> Any:
    if x.ndim == 0:
        return x
    pairs = zip(x.shape, pad_width, strict=True)
    kept = x[tuple(slice(max(-before, 0), dim + min(after, 0)) for dim, (before, after) in pairs)]
    widths = np.maximum(pad_width, 0)
    if pad_mode == "constant":
        return np.pad(kept, widths, constant_values=fill.astype(x.dtype).reshape(()))
    return np.pad(kept, widths, pad_mode)


def _pad_gradient(dy: Expr, x: Expr, fill: Expr, widths: Any, pad_mode: str) -> Contributions:
    if pad_mode != "constant":
        return [ops.take_backward(dy, x, pad(positions(x), widths, 0, pad_mode)), None]
    opposite = -ops.cast(widths, "int64") if isinstance(widths, Expr) else np.negative(widths)
    is_filler = pad(ops.cast(ops.zeros_like(x), "bool"), widths, True)
    dfill = total_for(ops.where(is_filler, dy, shapes.scalar(0, x)), fill)
    return [pad(dy, opposite), dfill]


def _dyn_pad_type(data: TensorType, widths: TensorType, fill: TensorType, **_: Any) -> TensorType:
    shapes.check_integer(widths, "pad_width")
    shapes.same_shape((len(data.shape), 2), widths.shape, "pad_width")
    shapes.check_single(fill, "pad_value")
    return TensorType([ANY for _ in data.shape], data.dtype)


def _dyn_pad(x: Array, widths: Array, fill: Array, pad_width: Any, pad_mode: str) -> Any:
    padded = _pad_type(TensorType(x.shape), TensorType(()), widths.tolist(), pad_mode)
    with_room(padded.concrete_shape, x.dtype)
    return _pad(x, fill, widths.tolist(), pad_mode)


def _dyn_pad_gradient(
    dy: Expr, y: Expr, x: Expr, widths: Expr, fill: Expr, pad_width: Any, pad_mode: str
) -> Contributions:
    dx, dfill = _pad_gradient(dy, x, fill, widths, pad_mode)
    return [dx, None, dfill]


_PAD_ATTRS = Schema(
    "relay.attrs.PadAttrs",
    pad_width=fields.integer_rows(),
    pad_mode=fields.choice("constant", "edge", "reflect"),
)
_PAD = defop(
    "nn.pad",
    "Extend or crop each axis at both ends.",
    operands="data pad_value",
    level=2,
    schema=_PAD_ATTRS,
    type_rule=_pad_type,
    reference=_pad,
    gradient=lambda dy, y, x, fill, pad_width, pad_mode: _pad_gradient(
        dy, x, fill, pad_width, pad_mode
    ),
    fails=Fails.ON_VALUES,
)
_DYN_PAD = defop(
    "dyn.nn.pad",
    "Extend or crop each axis by computed widths.",
    operands="data pad_width pad_value",
    level=2,
    schema=_PAD_ATTRS,
    type_rule=_dyn_pad_type,
    reference=_dyn_pad,
    gradient=_dyn_pad_gradient,
    sizing="pad_width",
)


def dilate(data: Expr, strides: Any, dilation_value: float = 0.0) -> Call:
    """Space the elements `strides` apart, with `dilation_value` between them."""
    return _DILATE.call(data, strides=strides, dilation_value=dilation_value)


def _dilated_dim(dim: Any, stride: int) -> Any:
    return dim if stride == 1 or dim == 0 else (dim - 1) * stride + 1


def _dilate_type(data: TensorType, strides: Ints, dilation_value: float) -> TensorType:
    shapes.check_rank(data, len(strides), "data, with one stride per axis")
    shapes.check_at_least(1, strides, "strides")
    return TensorType(list(map(_dilated_dim, data.shape, strides)), data.dtype)


def _dilate(x: Array, strides: Ints, dilation_value: float) -> Array:
    result = np.full(list(map(_dilated_dim, x.shape, strides)), dilation_value, x.dtype)
    result[tuple(slice(None, None, stride) for stride in strides)] = x
    return result


_DILATE = defop(
    "nn.dilate",
    "Put filler between the elements.",
    operands="data",
    level=10,
    schema=Schema(
        "relay.attrs.DilateAttrs", strides=fields.integers((1, 1)), dilation_value=fields.real(0.0)
    ),
    type_rule=_dilate_type,
    reference=_dilate,
    gradient=lambda dy, y, x, strides, dilation_value: [ops.strided_slice(dy, [], [], strides)],
)
