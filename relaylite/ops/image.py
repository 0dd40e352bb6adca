"""Resizing along the axes that a layout names W, H and W, or D, H and W, as ONNX defines it.

A *coordinate mode* says where each place of the result lies in the data, and a *method* which
elements near there it reads. Integer results are rounded, and kept within their dtype's range.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

import relaylite.ops as ops
from relaylite.ir.attrs import Field, Schema
from relaylite.ir.dims import ANY, Dim
from relaylite.ir.dtypes import is_float, is_integer
from relaylite.ir.errors import OperandError
from relaylite.ir.expr import Call, Expr, const
from relaylite.ir.op import Op
from relaylite.ir.tensor import Array
from relaylite.ir.types import TensorType
from relaylite.ops import fields, shapes, taps
from relaylite.ops.fields import Ints
from relaylite.ops.limiting import with_room
from relaylite.ops.nn.windows import RANKS, channels_first, resized, spatial_axes
from relaylite.ops.registry import Contributions, defop, named_after
from relaylite.ops.taps import Taps

__all__ = ["resize1d", "resize2d", "resize3d"]

_CROPPING = "tf_crop_and_resize"
#: (places of the result, the data's length, the result's) -> coordinates in the data
_COORDINATES: dict[str, Callable[[Array, int, int], Any]] = {
    "half_pixel": lambda at, old, new: (at + 0.5) * old / new - 0.5,
    "align_corners": lambda at, old, new: at * (old - 1) / max(new - 1, 1),
    "asymmetric": lambda at, old, new: at * old / new,
    "pytorch_half_pixel": lambda at, old, new: ((at + 0.5) * old / new - 0.5) * (new > 1),
    "tf_half_pixel_for_nn": lambda at, old, new: (at + 0.5) * old / new,
}
_ROUNDINGS: dict[str, Callable[[Array], Any]] = {
    "round": lambda at: np.floor(at + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
    "round_prefer_floor": lambda at: np.ceil(at - 0.5),
    "round_prefer_ceil": lambda at: np.floor(at + 0.5),
}


class Sampling(NamedTuple):
    """The taps for data of known shape, and which places lie outside it, if any do."""

    taps: dict[int, Taps]
    outside: Array | None


def _coordinates(old: int, new: int, mode: str, start: float, end: float) -> Any:
    at = np.arange(new)
    if mode != _CROPPING:
        return _COORDINATES[mode](at, old, max(new, 1))
    return (start + (end - start) * (at / (new - 1) if new > 1 else at + 0.5)) * (old - 1)


def _cubic_weights(distance: Array, alpha: float) -> Any:
    """Keys's kernel, for distances of 2 at most."""
    near = ((alpha + 2) * distance - (alpha + 3)) * distance * distance + 1
    return np.where(distance <= 1, near, alpha * (distance - 1) * (distance - 2) ** 2)


def _neighbours(
    at: Array,
    length: int,
    method: str,
    rounding_method: str,
    cubic_alpha: float,
    cubic_exclude: int,
    **_: Any,
) -> tuple[Array, Array]:
    """A row of sources for each coordinate, and their weights."""
    if method == "nearest_neighbor":
        return _ROUNDINGS[rounding_method](at)[:, None], np.ones((len(at), 1))
    if method == "linear":
        at = np.clip(at, 0, length - 1)
    sources = np.floor(at)[:, None] + (np.arange(2) if method == "linear" else np.arange(-1, 3))
    distance = abs(sources - at[:, None])
    if method == "linear":
        return sources, 1 - distance
    weights = _cubic_weights(distance, cubic_alpha)
    if cubic_exclude:
        weights *= (sources >= 0) & (sources < length)
        weights /= weights.sum(1, keepdims=True)
    return sources, weights


def sampling(shape: Ints, result: Ints, roi: Sequence[float], **attributes: Any) -> Sampling:
    """How to resize from one shape to another. `roi` has a start, then an end, for each axis."""
    rank, mode = len(roi) // 2, attributes["coordinate_transformation_mode"]
    if not attributes["rounding_method"]:
        attributes["rounding_method"] = "round" if mode == "align_corners" else "floor"
    tables, outside = {}, np.zeros((1,) * len(shape), bool)
    for index, axis in enumerate(spatial_axes(rank, len(shape), attributes["layout"])):
        length = shape[axis]
        at = _coordinates(length, result[axis], mode, roi[index], roi[rank + index])
        inside = (at >= 0) & (at <= length - 1) if mode == _CROPPING else np.ones(len(at), bool)
        sources, weights = _neighbours(np.where(inside, at, 0), length, **attributes)
        tables[axis] = Taps.of(length, sources.clip(0, length - 1), weights * inside[:, None])
        outside = outside | ~inside.reshape(-1, *[1] * (len(shape) - 1 - axis))
    return Sampling(tables, outside if outside.any() else None)


def working_dtype(data: str, result: str, method: str) -> str:
    """The dtype in which the taps are summed."""
    if method == "nearest_neighbor" and data == result:
        return "float32" if data == "float16" else data
    return "float32" if {data, result} <= {"float16", "float32"} else "float64"


def integer_range(dtype: str) -> tuple[float, float]:
    """The lowest and the highest float64 that an integer dtype can hold."""
    if not is_integer(dtype):
        return 0, 1
    limits = np.iinfo(dtype)
    return float(limits.min), float(np.floor(np.nextafter(limits.max + 1.0, 0)))


def _resize_type(
    rank: int, data: TensorType, size: Sequence[Dim] | None, roi: Any, **attributes: Any
) -> TensorType:
    if size is None or len(size) != rank or len(roi) != 2 * rank:
        raise OperandError(f"expected {rank} sizes and a roi of {2 * rank}, got {size} and {roi}")
    axes = spatial_axes(rank, len(data.shape), attributes["layout"])
    shapes.check_at_least(0, size, "size")
    shapes.check_at_least(1, [data.shape[axis] for axis in axes], "the size of a resized axis")
    shape = resized(data, dict(zip(axes, size, strict=True))).shape
    return TensorType(shape, attributes["out_dtype"] or data.dtype)


def _dyn_resize_type(
    rank: int, data: TensorType, sizes: TensorType, region: TensorType, **attributes: Any
) -> TensorType:
    shapes.same_shape((rank,), sizes.shape, "size")
    shapes.same_shape((2 * rank,), region.shape, "roi")
    attributes.update(size=(ANY,) * rank, roi=(0, 0) * rank)
    return _resize_type(rank, data, **attributes)


def _resize(rank: int, x: Array, **attributes: Any) -> Any:
    result = _resize_type(rank, TensorType(x.shape, x.dtype), **attributes)
    shape = tuple(with_room(result.concrete_shape, result.dtype))
    tables, outside = sampling(x.shape, shape, **attributes)
    dtype = working_dtype(x.dtype.name, result.dtype, attributes["method"])
    y = taps.weighted_sums(x.astype(dtype), tables)
    if outside is not None:
        y = np.where(outside, np.array(attributes["extrapolation_value"]).astype(dtype), y)
    if is_float(dtype) and not is_float(result.dtype):
        return np.clip(np.floor(y + 0.5), *integer_range(result.dtype))
    return y


def _dyn_resize(rank: int, x: Array, sizes: Array, region: Array, **attributes: Any) -> Any:
    given = {"size": shapes.sizes_in(sizes), "roi": region.tolist()}
    return _resize(rank, x, **attributes | given)


def resize_gradient(dy: Expr, x: Expr, region: Expr, **attributes: Any) -> Expr:
    """The gradient of any resize of `x`. Its attributes may leave out those with defaults."""
    kept = {name: value for name, value in attributes.items() if name in _SAMPLING_FIELDS}
    return _RESIZE_GRAD.call(ops.cast_like(dy, x), x, region, **kept)


def _rank_of_region(region: TensorType) -> int:
    if region.shape not in [(2 * rank,) for rank in RANKS]:
        raise OperandError(f"roi: expected 2, 4 or 6 numbers, got {shapes.show(region.shape)}")
    return region.concrete_shape[0] // 2


def _grad_type(dy: TensorType, data: TensorType, region: TensorType, **attributes: Any) -> Any:
    axes = spatial_axes(_rank_of_region(region), len(data.shape), attributes["layout"])
    shapes.check_at_least(1, [data.shape[axis] for axis in axes], "the size of a resized axis")
    shapes.same_shape(resized(data, dict.fromkeys(axes, ANY)).shape, dy.shape, "out_grad")
    return TensorType(data.shape, shapes.same_dtype(data, dy))


def _resize_grad(dy: Array, x: Array, region: Array, **attributes: Any) -> Any:
    tables = sampling(x.shape, dy.shape, region.tolist(), **attributes).taps
    return taps.weighted_sums(dy.astype(np.float64), taps.transposed(tables))


def _grad_gradient(dz: Expr, z: Expr, dy: Expr, x: Expr, region: Expr, **rest: Any) -> Any:
    rank = _rank_of_region(shapes.type_of(region))
    axes = spatial_axes(rank, shapes.rank_of(x), rest["layout"])
    sizes = ops.take(ops.shape_of(dy, "int64"), const(axes, "int32"))
    return [Op.get(f"dyn.image.resize{rank}d").call(dz, sizes, region, **rest), None, None]


COORDINATE_MODE: Field = fields.choice(*_COORDINATES, _CROPPING)
_SAMPLING_FIELDS = {
    "layout": fields.text("NCHW"),
    "method": fields.choice("linear", "nearest_neighbor", "cubic"),
    "coordinate_transformation_mode": COORDINATE_MODE,
    "rounding_method": fields.choice(*_ROUNDINGS, ""),
    "cubic_alpha": fields.real(-0.5),
    "cubic_exclude": fields.integer(0),
}
_RESIZE_GRAD = defop(
    "image.resize_grad",
    "The gradient of a resize to the shape of `out_grad`.",
    operands="out_grad data roi",
    level=5,
    schema=Schema("relay.attrs.ResizeGradAttrs", **_SAMPLING_FIELDS),
    type_rule=_grad_type,
    reference=_resize_grad,
    gradient=_grad_gradient,
    linear="out_grad",
    shape_only="data",
    sizing="roi",
)


def _define(rank: int) -> Callable[..., Call]:
    """Define the operator and its `dyn.` form, and return their builder."""
    standard, whole = channels_first(rank), (0.0,) * (2 * rank)
    schema = Schema(
        f"relay.attrs.Resize{rank}DAttrs",
        size=fields.dims(),
        roi=fields.boxed(whole, lambda roi: tuple(map(float, roi)), "a list of numbers"),
        **_SAMPLING_FIELDS | {"layout": fields.text(standard)},
        extrapolation_value=fields.real(0.0),
        out_dtype=fields.dtype(),
    )

    def gradient(dy: Expr, y: Expr, x: Expr, *sizing: Expr, **rest: Any) -> Contributions:
        region = sizing[1] if sizing else const(rest["roi"], "float64")
        return [resize_gradient(dy, x, region, **rest), *[None] * len(sizing)]

    static = defop(
        f"image.resize{rank}d",
        "Resample to another size.",
        operands="data",
        level=5,
        schema=schema,
        type_rule=lambda data, **rest: _resize_type(rank, data, **rest),
        reference=lambda x, **rest: _resize(rank, x, **rest),
        gradient=gradient,
    )
    dynamic = defop(
        f"dyn.image.resize{rank}d",
        "Resample to a computed size.",
        operands="data size roi",
        level=5,
        schema=schema,
        type_rule=lambda *types, **rest: _dyn_resize_type(rank, *types, **rest),
        reference=lambda *arrays, **rest: _dyn_resize(rank, *arrays, **rest),
        gradient=gradient,
        sizing="size roi",
    )

    def build(
        data: Expr,
        size: Any,
        roi: Any = None,
        layout: str = standard,
        method: str = "linear",
        coordinate_transformation_mode: str = "half_pixel",
        rounding_method: str = "",
        cubic_alpha: float = -0.5,
        cubic_exclude: int = 0,
        extrapolation_value: float = 0.0,
        out_dtype: Any = None,
    ) -> Call:
        attributes = {
            "layout": layout,
            "method": method,
            "coordinate_transformation_mode": coordinate_transformation_mode,
            "rounding_method": rounding_method,
            "cubic_alpha": cubic_alpha,
            "cubic_exclude": cubic_exclude,
            "extrapolation_value": extrapolation_value,
            "out_dtype": out_dtype,
        }
        roi = whole if roi is None else roi
        if not fields.is_dynamic(size) and not fields.is_dynamic(roi):
            return static.call(data, size=size, roi=roi, **attributes)
        return dynamic.call(data, as_operand(size, "int64"), as_operand(roi), **attributes)

    named_after(static, build).__doc__ = f"""Resample to `size`.

    `method` is "nearest_neighbor", "linear" or "cubic". The coordinate modes are
    {", ".join(_COORDINATES)} and
    {_CROPPING}, which alone reads `roi` and `extrapolation_value`. By default, the nearest
    neighbour is found by rounding for align_corners, and otherwise by rounding down.
    """
    return build


def as_operand(value: Any, dtype: str = "float64") -> Expr:
    return value if isinstance(value, Expr) else const(value, dtype)


resize1d, resize2d, resize3d = map(_define, RANKS)
