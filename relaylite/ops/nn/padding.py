"""Operators that put filler around a tensor's elements, or between them."""

from collections.abc import Sequence
from typing import Any

import numpy as np

import relaylite.ops as ops
from relaylite.ir.attrs import Schema
from relaylite.ir.dims import ANY, Dim
from relaylite.ir.errors import OperandError
from relaylite.ir.expr import Call, Expr, const
from relaylite.ir.facts import Movement
from relaylite.ir.op import Op
from relaylite.ir.tensor import Array
from relaylite.ir.types import TensorType
from relaylite.ops import fields, shapes, taps
from relaylite.ops.creation import total_for
from relaylite.ops.fields import Ints
from relaylite.ops.limiting import with_room
from relaylite.ops.lookup import positions
from relaylite.ops.registry import Contributions, defop
from relaylite.ops.shapes import dims_of
from relaylite.ops.taps import Taps


def pad(data: Expr, pad_width: Any, pad_value: Any = 0, pad_mode: str = "constant") -> Call:
    """Extend each axis by a pair (before, after) of widths; a negative width crops.

    The new elements are `pad_value` ("constant"), the nearest ("edge") or a mirror ("reflect").
    """
    if not isinstance(pad_value, Expr):
        # Keep every digit, since the data's dtype may not be known yet.
        given = np.asarray(pad_value)
        with np.errstate(all="ignore"):
            narrow = const(given, "int32" if given.dtype == np.int64 else None)
        exact = np.asarray(narrow.data).item() == given.item()
        pad_value = narrow if exact else const(given, given.dtype)
    if fields.is_dynamic(pad_width):
        return _DYN_PAD.call(data, pad_width, pad_value, pad_mode=pad_mode)
    return _PAD.call(data, pad_value, pad_width=pad_width, pad_mode=pad_mode)


def padded_shape(shape: Sequence[Dim], pad_width: Sequence[Ints]) -> list[Dim]:
    if len(pad_width) != len(shape) or any(len(pair) != 2 for pair in pad_width):
        raise OperandError(f"pad_width: expected {len(shape)} pairs, got {pad_width}")
    dims: list[Dim] = []
    for dim, (before, after) in zip(shape, pad_width, strict=True):
        if isinstance(dim, int) and dim + min(before, 0) + min(after, 0) < 0:
            raise OperandError(f"widths ({before}, {after}) crop more than an axis of size {dim}")
        dims.append(dim + (before + after) if before + after else dim)
    return dims


def _kept(shape: Ints, pad_width: Sequence[Ints]) -> list[range]:
    """The indices along each axis that cropping leaves."""
    pairs = zip(shape, pad_width, strict=True)
    return [range(max(-before, 0), dim + min(after, 0)) for dim, (before, after) in pairs]


def cropped(x: Array, pad_width: Sequence[Ints]) -> Any:
    return x[tuple(slice(kept.start, kept.stop) for kept in _kept(x.shape, pad_width))]


def _extended_type(data: TensorType, pad_width: Sequence[Ints], pad_mode: str) -> TensorType:
    dims = padded_shape(data.shape, pad_width)
    for dim, (before, after) in zip(data.shape, pad_width, strict=True):
        is_empty = dim + min(before, 0) + min(after, 0) == 0
        if is_empty and max(before, after) > 0 and pad_mode != "constant":
            raise OperandError(f"an empty axis has no elements to pad with in mode {pad_mode!r}")
    return TensorType(dims, data.dtype)


def _pad_type(data: TensorType, fill: TensorType, **attributes: Any) -> TensorType:
    shapes.check_single(fill, "pad_value")
    return _extended_type(data, **attributes)


def _extended(x: Array, pad_width: Sequence[Ints], pad_mode: Any, **filler: Any) -> Any:
    if x.ndim == 0:
        return x
    return np.pad(cropped(x, pad_width), np.maximum(pad_width, 0), pad_mode, **filler)


def _pad(x: Array, fill: Array, pad_width: Sequence[Ints], pad_mode: Any) -> Any:
    if pad_mode != "constant":
        return _extended(x, pad_width, pad_mode)
    return _extended(x, pad_width, pad_mode, constant_values=fill.astype(x.dtype).reshape(()))


def copies(shape: Ints, pad_width: Sequence[Ints], pad_mode: str) -> dict[int, Taps]:
    """The element that each place repeats, along each padded axis: pad that axis's indices."""
    tables = {}
    for axis, (dim, pair) in enumerate(zip(shape, pad_width, strict=True)):
        if any(pair):
            sources = _extended(np.arange(dim), [pair], pad_mode)[:, None]
            tables[axis] = Taps.of(dim, sources, np.ones(sources.shape))
    return tables


def _extended_expansion(x: Expr, pad_width: Sequence[Ints], pad_mode: str) -> Expr:
    for axis, table in reversed(copies(dims_of(x), pad_width, pad_mode).items()):
        x = ops.take(x, const(table.sources, "int64"), axis)
    return x


def _pad_grad_type(dy: TensorType, data: TensorType, **attributes: Any) -> TensorType:
    shapes.same_shape(_extended_type(data, **attributes).shape, dy.shape, "out_grad")
    return TensorType(data.shape, shapes.same_dtype(data, dy))


def _pad_grad_gradient(
    dz: Expr, z: Expr, dy: Expr, x: Expr, pad_width: Sequence[Ints], pad_mode: str
) -> Contributions:
    is_mirror = pad_mode == "symmetric"
    return [mirror_pad(dz, pad_width) if is_mirror else pad(dz, pad_width, 0, pad_mode), None]


_PAD_GRAD: Op = defop(
    "nn.pad_grad",
    "The gradient of padding that repeats elements.",
    operands="out_grad data",
    level=10,
    schema=Schema(
        "relay.attrs.PadGradAttrs",
        pad_width=fields.integer_rows(),
        pad_mode=fields.choice("edge", "reflect", "symmetric"),
    ),
    type_rule=_pad_grad_type,
    reference=lambda dy, x, **rest: taps.weighted_sums(
        dy.astype(np.float64), taps.transposed(copies(x.shape, **rest))
    ),
    gradient=_pad_grad_gradient,
    linear="out_grad",
    shape_only="data",
)


def _pad_expansion(x: Expr, fill: Expr, pad_width: Sequence[Ints], pad_mode: str) -> Expr:
    if pad_mode != "constant":
        return _extended_expansion(x, pad_width, pad_mode)
    dims, dtype = dims_of(x), shapes.type_of(x).dtype
    kept, starts = _kept(dims, pad_width), [max(before, 0) for before, _ in pad_width]
    if tuple(map(len, kept)) != dims:
        x = ops.strided_slice(x, [span.start for span in kept], [span.stop for span in kept])
    if np.max(pad_width, initial=0) == 0:
        return x
    frame = ops.full(ops.reshape(fill, ()), padded_shape(dims, pad_width), dtype)
    stops = [start + len(span) for start, span in zip(starts, kept, strict=True)]
    return ops.strided_set(frame, x, starts, stops)


def _pad_gradient(dy: Expr, x: Expr, fill: Expr, widths: Any, pad_mode: str) -> Contributions:
    if pad_mode != "constant" and not isinstance(widths, Expr):
        return [_PAD_GRAD.call(dy, x, pad_width=widths, pad_mode=pad_mode), None]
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
    padded = _extended_type(TensorType(x.shape), widths.tolist(), pad_mode)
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
    expansion=_pad_expansion,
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


def mirror_pad(data: Expr, pad_width: Any, mode: str = "SYMMETRIC") -> Call:
    """Extend each axis by its mirror image, which repeats the edge, or in "REFLECT" does not."""
    return _MIRROR_PAD.call(data, mode=mode, pad_width=pad_width)


_MIRROR_PAD = defop(
    "nn.mirror_pad",
    "Extend each axis by its mirror image.",
    operands="data",
    level=2,
    schema=Schema(
        "relay.attrs.MirrorPadAttrs",
        mode=fields.choice("SYMMETRIC", "REFLECT"),
        pad_width=fields.integer_rows(),
    ),
    type_rule=lambda data, mode, pad_width: _extended_type(data, pad_width, mode),
    reference=lambda x, mode, pad_width: _extended(x, pad_width, mode.lower()),
    gradient=lambda dy, y, x, mode, pad_width: [
        _PAD_GRAD.call(dy, x, pad_width=pad_width, pad_mode=mode.lower())
    ],
    movement=Movement.COPY,
    expansion=lambda x, mode, pad_width: _extended_expansion(x, pad_width, mode.lower()),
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


def _dilate_expansion(x: Expr, strides: Ints, dilation_value: float) -> Expr:
    dims, dtype = list(map(_dilated_dim, dims_of(x), strides)), shapes.type_of(x).dtype
    frame = ops.full(const(np.full((), dilation_value, dtype), dtype), dims)
    return ops.strided_set(frame, x, [0] * len(dims), dims, strides)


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
    expansion=_dilate_expansion,
)
