"""Upsampling: a resize to the data's size times some scales, rounded."""

import math
from collections.abc import Sequence
from typing import Any

import relaylite.ops as ops
from relaylite.ir.attrs import Schema
from relaylite.ir.dims import ANY, Dim, Shape
from relaylite.ir.errors import OperandError
from relaylite.ir.expr import Call, Expr, const
from relaylite.ir.op import Op
from relaylite.ir.tensor import Array
from relaylite.ir.types import TensorType
from relaylite.ops import fields, image, shapes
from relaylite.ops.nn.windows import channels_first, resized, spatial_axes
from relaylite.ops.registry import Contributions, defop

_METHODS = {
    "nearest_neighbor": "nearest_neighbor",
    **dict.fromkeys(("bilinear", "trilinear", "linear"), "linear"),
    **dict.fromkeys(("bicubic", "cubic"), "cubic"),
}


def upsampling(
    data: Expr,
    scale_h: Any = 1,
    scale_w: Any = 1,
    layout: str = "NCHW",
    method: str = "nearest_neighbor",
    align_corners: bool = False,
) -> Call:
    """Scale the height and the width. `method` may also be "bilinear" or "bicubic"."""
    scales = {"scale_h": scale_h, "scale_w": scale_w}
    return _call(
        "upsampling", data, scales, layout=layout, method=method, align_corners=align_corners
    )


def upsampling3d(
    data: Expr,
    scale_d: Any = 1,
    scale_h: Any = 1,
    scale_w: Any = 1,
    layout: str = "NCDHW",
    method: str = "nearest_neighbor",
    coordinate_transformation_mode: str = "half_pixel",
) -> Call:
    """Scale the depth, the height and the width. `method` may also be "trilinear"."""
    scales = {"scale_d": scale_d, "scale_h": scale_h, "scale_w": scale_w}
    mode = {"coordinate_transformation_mode": coordinate_transformation_mode}
    return _call("upsampling3d", data, scales, layout=layout, method=method, **mode)


def _call(name: str, data: Expr, scales: dict[str, Any], **attributes: Any) -> Call:
    if any(map(fields.is_dynamic, scales.values())):
        operands = map(image.as_operand, scales.values())
        return Op.get(f"dyn.nn.{name}").call(data, *operands, **attributes)
    numbers = {key: fields.literal(scale) for key, scale in scales.items()}
    return Op.get(f"nn.{name}").call(data, **numbers, **attributes)


def _scaled(dim: Dim, scale: float | None) -> Dim:
    if scale is not None and not 0 < scale < math.inf:
        raise OperandError(f"expected a positive, finite scale, got {scale}")
    if scale is not None and isinstance(dim, int):
        shapes.check_at_least(1, [dim], "the size of a resized axis")
        return math.floor(dim * scale + 0.5)
    return dim if scale == 1 else ANY


def _as_resize(
    layout: str,
    method: str,
    align_corners: bool = False,
    coordinate_transformation_mode: str = "asymmetric",
    **_: float,
) -> dict[str, Any]:
    return {
        "layout": layout,
        "method": _METHODS[method],
        "coordinate_transformation_mode": (
            "align_corners" if align_corners else coordinate_transformation_mode
        ),
        "rounding_method": "",
    }


def _define(name: str, type_key: str, letters: str, **more: Any) -> None:
    rank, names = len(letters), [f"scale_{letter}" for letter in letters]
    resize = Op.get(f"image.resize{rank}d")

    def sizes(shape: Shape, scales: Sequence[float | None], layout: str) -> dict[int, Dim]:
        axes = spatial_axes(rank, len(shape), layout)
        return {axis: _scaled(shape[axis], scale) for axis, scale in zip(axes, scales, strict=True)}

    def static_sizes(shape: Shape, **attributes: Any) -> dict[int, Dim]:
        return sizes(shape, [attributes[key] for key in names], attributes["layout"])

    def resize_attributes(shape: Shape, **attributes: Any) -> dict[str, Any]:
        size = list(static_sizes(shape, **attributes).values())
        return {"size": size, **_as_resize(**attributes)}

    def dyn_type(data: TensorType, *scales: TensorType, layout: str, **_: Any) -> TensorType:
        for key, scale in zip(names, scales, strict=True):
            shapes.check_single(scale, key)
        return resized(data, sizes(data.shape, [None] * rank, layout))

    def reference(x: Array, *scales: Array, **attributes: Any) -> Any:
        attributes |= {key: scale.item() for key, scale in zip(names, scales, strict=False)}
        attrs = resize.make_attrs(resize_attributes(x.shape, **attributes))
        return ops.evaluate(resize, [x], attrs)

    def gradient(dy: Expr, y: Expr, x: Expr, *scales: Expr, **attributes: Any) -> Contributions:
        region = const([0] * (2 * rank), "float64")
        dx = image.resize_gradient(dy, x, region, **_as_resize(**attributes))
        return [dx, *[None] * len(scales)]

    schema = Schema(
        type_key,
        **dict.fromkeys(names, fields.real(1.0)),
        layout=fields.text(channels_first(rank)),
        method=fields.choice(*_METHODS),
        **more,
    )
    shared: dict[str, Any] = {"level": 2, "schema": schema, "reference": reference}
    defop(
        f"nn.{name}",
        "Resample to a multiple of the size.",
        operands="data",
        type_rule=lambda data, **rest: resized(data, static_sizes(data.shape, **rest)),
        gradient=gradient,
        expansion=lambda x, **rest: resize.call(
            x, **resize_attributes(shapes.type_of(x).shape, **rest)
        ),
        **shared,
    )
    defop(
        f"dyn.nn.{name}",
        "Resample to a computed multiple of the size.",
        operands=" ".join(["data", *names]),
        type_rule=dyn_type,
        gradient=gradient,
        sizing=" ".join(names),
        **shared,
    )


_define("upsampling", "relay.attrs.UpSamplingAttrs", "hw", align_corners=fields.flag())
_define(
    "upsampling3d",
    "relay.attrs.UpSampling3DAttrs",
    "dhw",
    coordinate_transformation_mode=image.COORDINATE_MODE,
)
