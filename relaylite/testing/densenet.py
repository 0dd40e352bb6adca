"""DenseNet-BC (Huang, Liu, van der Maaten and Weinberger, 2017)."""

from collections.abc import Sequence

from relaylite import ops
from relaylite.ir.errors import ArgumentError
from relaylite.ir.expr import Expr, Function, var
from relaylite.ops import nn
from relaylite.testing import layers
from relaylite.testing.workloads import Workload, create_workload

__all__ = ["get_net", "get_workload"]

#: layers -> the channels that each adds, and the layers in each block
_SIZES = {
    121: (32, (6, 12, 24, 16)),
    161: (48, (6, 12, 36, 24)),
    169: (32, (6, 12, 32, 32)),
    201: (32, (6, 12, 48, 32)),
}


def _conv(x: Expr, name: str, channels: int, size: int) -> Expr:
    x = layers.normalized_relu(x, f"{name}_bn")
    return layers.conv(x, f"{name}_conv", channels, size, padding=size // 2)


def get_net(
    densenet_size: int = 121,
    classes: int = 1000,
    batch_size: int = 4,
    image_shape: Sequence[int] = (3, 224, 224),
    dtype: str = "float32",
) -> Function:
    """A function from `data` and the weights to class scores."""
    if densenet_size not in _SIZES:
        raise ArgumentError(f"densenet_size: expected 121, 161, 169 or 201, got {densenet_size}")
    growth, blocks = _SIZES[densenet_size]
    data, width = var("data", shape=(batch_size, *image_shape), dtype=dtype), 2 * growth
    x = layers.conv(data, "conv0", width, 7, strides=2, padding=3)
    x = nn.max_pool2d(layers.normalized_relu(x, "bn0"), 3, 2, padding=1)
    for block, count in enumerate(blocks, 1):
        if block > 1:
            width //= 2
            x = nn.avg_pool2d(_conv(x, f"transition{block - 1}", width, 1), 2, 2)
        for name in (f"block{block}_layer{number}" for number in range(1, count + 1)):
            grown = _conv(_conv(x, f"{name}_1", 4 * growth, 1), f"{name}_2", growth, 3)
            x, width = ops.concatenate([x, grown], 1), width + growth
    features = nn.batch_flatten(nn.global_avg_pool2d(layers.normalized_relu(x, "bn1")))
    return layers.network(layers.dense_add_bias(features, units=classes, name="dense"))


def get_workload(
    densenet_size: int = 121,
    classes: int = 1000,
    batch_size: int = 4,
    image_shape: Sequence[int] = (3, 224, 224),
    dtype: str = "float32",
) -> Workload:
    """The network's module, and random weights for it."""
    return create_workload(get_net(densenet_size, classes, batch_size, image_shape, dtype))
