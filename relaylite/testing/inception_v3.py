"""Inception-v3 (Szegedy, Vanhoucke, Ioffe, Shlens and Wojna, 2016), less its side classifier.

The design is a table. A *path* is a list of steps, and a tuple of paths runs them side by side
and joins their channels.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

from relaylite import ops
from relaylite.ir.expr import Expr, Function, var
from relaylite.ops import nn
from relaylite.testing import layers
from relaylite.testing.workloads import Workload, create_workload

__all__ = ["get_net", "get_workload"]


class _Conv(NamedTuple):
    channels: int
    height: int = 1
    width: int = 1
    stride: int = 1
    padded: bool = True


def _halving(channels: int) -> _Conv:
    return _Conv(channels, 3, 3, 2, padded=False)


def _at_35(pooled: int) -> Any:
    twice = [_Conv(64), _Conv(96, 3, 3), _Conv(96, 3, 3)]
    return [_Conv(64)], [_Conv(48), _Conv(64, 5, 5)], twice, ["avg", _Conv(pooled)]


def _at_17(width: int) -> Any:
    across, down = _Conv(width, 1, 7), _Conv(width, 7, 1)
    once = [_Conv(width), across, _Conv(192, 7, 1)]
    twice = [_Conv(width), down, across, down, _Conv(192, 1, 7)]
    return [_Conv(192)], once, twice, ["avg", _Conv(192)]


_FORK = [_Conv(384, 1, 3)], [_Conv(384, 3, 1)]
_AT_8 = (
    [_Conv(320)],
    [_Conv(384), _FORK],
    [_Conv(448), _Conv(384, 3, 3), _FORK],
    ["avg", _Conv(192)],
)
_DESIGN = [
    *(_halving(32), _Conv(32, 3, 3, padded=False), _Conv(64, 3, 3), "max"),
    *(_Conv(80), _Conv(192, 3, 3, padded=False), "max"),
    *map(_at_35, (32, 64, 64)),
    ([_halving(384)], [_Conv(64), _Conv(96, 3, 3), _halving(96)], ["max"]),
    *map(_at_17, (128, 160, 160, 192)),
    (
        [_Conv(192), _halving(320)],
        [_Conv(192), _Conv(192, 1, 7), _Conv(192, 7, 1), _halving(192)],
        ["max"],
    ),
    *(_AT_8, _AT_8),
]


def _along(x: Expr, path: Sequence[Any], prefix: str) -> Expr:
    for number, step in enumerate(path, 1):
        name = f"{prefix}{number}"
        match step:
            case "max":
                x = nn.max_pool2d(x, 3, 2)
            case "avg":
                x = nn.avg_pool2d(x, 3, padding=1, count_include_pad=True)
            case _Conv(channels, height, width, stride, padded):
                size, padding = (height, width), (height // 2, width // 2) if padded else 0
                x = layers.conv(x, f"{name}_conv", channels, size, strides=stride, padding=padding)
                x = layers.normalized_relu(x, f"{name}_bn", epsilon=1e-3)
            case _:
                ends = [_along(x, side, f"{name}_{'abcd'[n]}") for n, side in enumerate(step)]
                x = ops.concatenate(ends, 1)
    return x


def get_net(batch_size: int, num_classes: int, image_shape: Sequence[int], dtype: str) -> Function:
    """A function from `data` and the weights to class probabilities."""
    data = var("data", shape=(batch_size, *image_shape), dtype=dtype)
    return layers.classifier(
        nn.global_avg_pool2d(_along(data, _DESIGN, "step")), "fc1", num_classes
    )


def get_workload(
    batch_size: int = 1,
    num_classes: int = 1000,
    image_shape: Sequence[int] = (3, 299, 299),
    dtype: str = "float32",
) -> Workload:
    """The network's module, and random weights for it."""
    return create_workload(get_net(batch_size, num_classes, image_shape, dtype))
