"""SqueezeNet (Iandola and others, 2016), in versions 1.0 and 1.1."""

from collections.abc import Sequence

from relaylite import ops
from relaylite.ir.errors import ArgumentError
from relaylite.ir.expr import Expr, Function, var
from relaylite.ops import nn
from relaylite.testing import layers
from relaylite.testing.workloads import Workload, create_workload

__all__ = ["get_net", "get_workload"]

#: version -> the first convolution's channels and size, and the fire modules that follow a pool
_VERSIONS = {"1.0": (96, 7, (2, 5, 9)), "1.1": (64, 3, (2, 4, 6))}


def _conv(x: Expr, name: str, channels: int, size: int, strides: int = 1) -> Expr:
    x = layers.conv(x, name, channels, size, strides=strides, padding=size // 2)
    return nn.relu(layers.biased(x, name))


def get_net(
    batch_size: int, image_shape: Sequence[int], num_classes: int, version: str, dtype: str
) -> Function:
    """A function from `data` and the weights to class probabilities."""
    if version not in _VERSIONS:
        raise ArgumentError(f"version: expected '1.0' or '1.1', got {version!r}")
    channels, size, after_pools = _VERSIONS[version]
    data = var("data", shape=(batch_size, *image_shape), dtype=dtype)
    x = _conv(data, "conv1", channels, size, strides=2)
    for fire in range(2, 10):
        width, x = 16 * (fire // 2), nn.max_pool2d(x, 3, 2) if fire in after_pools else x
        squeezed = _conv(x, f"fire{fire}_squeeze", width, 1)
        expanded = [_conv(squeezed, f"fire{fire}_expand{n}x{n}", 4 * width, n) for n in (1, 3)]
        x = ops.concatenate(expanded, 1)
    scores = nn.global_avg_pool2d(_conv(nn.dropout(x), "conv10", num_classes, 1))
    return layers.network(nn.softmax(nn.batch_flatten(scores)))


def get_workload(
    batch_size: int = 1,
    num_classes: int = 1000,
    version: str = "1.0",
    image_shape: Sequence[int] = (3, 224, 224),
    dtype: str = "float32",
) -> Workload:
    """The network's module, and random weights for it."""
    return create_workload(get_net(batch_size, image_shape, num_classes, version, dtype))
