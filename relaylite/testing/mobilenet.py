"""The first MobileNet (Howard and others, 2017), of depthwise separable convolutions."""

from collections.abc import Sequence
from typing import Any

from relaylite.ir.expr import Expr, Function, var
from relaylite.ops import nn
from relaylite.testing import layers
from relaylite.testing.workloads import Workload, create_workload

__all__ = ["get_net", "get_workload"]

_WIDTHS = (64, 128, 128, 256, 256, *[512] * 6, 1024, 1024)


def get_net(
    batch_size: int = 1,
    num_classes: int = 1000,
    image_shape: Sequence[int] = (3, 224, 224),
    dtype: str = "float32",
    layout: str = "NCHW",
) -> Function:
    """A function from `data` and the weights to class probabilities."""

    def step(x: Expr, name: str, channels: int, size: int, **geometry: Any) -> Expr:
        x = layers.conv(x, f"{name}_conv", channels, size, layout, padding=size // 2, **geometry)
        return layers.normalized_relu(x, f"{name}_bn", layout)

    data, width = var("data", shape=(batch_size, *image_shape), dtype=dtype), 32
    x = step(data, "stem", width, 3, strides=2)
    for number, wider in enumerate(_WIDTHS, 1):
        stride = 2 if number > 1 and wider > width else 1
        x = step(x, f"block{number}_depthwise", width, 3, strides=stride, groups=width)
        x, width = step(x, f"block{number}_pointwise", wider, 1), wider
    return layers.classifier(nn.global_avg_pool2d(x, layout), "fc", num_classes)


def get_workload(
    batch_size: int = 1,
    num_classes: int = 1000,
    image_shape: Sequence[int] = (3, 224, 224),
    dtype: str = "float32",
    layout: str = "NCHW",
) -> Workload:
    """The network's module, and random weights for it."""
    return create_workload(get_net(batch_size, num_classes, image_shape, dtype, layout))
