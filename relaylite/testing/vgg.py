"""The VGG networks of Simonyan and Zisserman (2015)."""

from collections.abc import Sequence

from relaylite.ir.errors import ArgumentError
from relaylite.ir.expr import Expr, Function, var
from relaylite.ops import nn
from relaylite.testing import layers
from relaylite.testing.workloads import Workload, create_workload

__all__ = ["get_net", "get_workload"]

#: layers -> the convolutions in each stage
_STAGES = {11: (1, 1, 2, 2, 2), 13: (2, 2, 2, 2, 2), 16: (2, 2, 3, 3, 3), 19: (2, 2, 4, 4, 4)}


def get_net(
    batch_size: int,
    image_shape: Sequence[int],
    num_classes: int,
    dtype: str,
    num_layers: int = 11,
    batch_norm: bool = False,
) -> Function:
    """A function from `data` and the weights to class probabilities."""
    if num_layers not in _STAGES:
        raise ArgumentError(f"num_layers: expected 11, 13, 16 or 19, got {num_layers}")
    x: Expr = var("data", shape=(batch_size, *image_shape), dtype=dtype)
    for stage, count in enumerate(_STAGES[num_layers], 1):
        for place in (f"{stage}_{number}" for number in range(1, count + 1)):
            x = layers.conv(x, f"conv{place}", min(32 << stage, 512), 3, padding=1)
            x = layers.biased(x, f"conv{place}")
            x = layers.normalized_relu(x, f"bn{place}") if batch_norm else nn.relu(x)
        x = nn.max_pool2d(x, 2, 2)
    x = nn.batch_flatten(x)
    for name in "fc6", "fc7":
        x = nn.dropout(nn.relu(layers.dense_add_bias(x, units=4096, name=name)))
    return layers.classifier(x, "fc8", num_classes)


def get_workload(
    batch_size: int,
    num_classes: int = 1000,
    image_shape: Sequence[int] = (3, 224, 224),
    dtype: str = "float32",
    num_layers: int = 11,
    batch_norm: bool = False,
) -> Workload:
    """The network's module, and random weights for it."""
    net = get_net(batch_size, image_shape, num_classes, dtype, num_layers, batch_norm)
    return create_workload(net)
