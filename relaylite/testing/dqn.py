"""The deep Q-network of Mnih and others (2015)."""

from collections.abc import Sequence

from relaylite.ir.expr import Expr, Function, var
from relaylite.ops import nn
from relaylite.testing import layers
from relaylite.testing.workloads import Workload, create_workload

__all__ = ["get_net", "get_workload"]


def get_net(
    batch_size: int,
    num_actions: int = 18,
    image_shape: Sequence[int] = (4, 84, 84),
    dtype: str = "float32",
    layout: str = "NCHW",
) -> Function:
    """A function from `data`, a stack of frames, and the weights to the value of each action."""
    x: Expr = var("data", shape=(batch_size, *image_shape), dtype=dtype)
    for number, (channels, size, stride) in enumerate([(32, 8, 4), (64, 4, 2), (64, 3, 1)], 1):
        x = layers.conv(x, f"conv{number}", channels, size, layout, strides=stride)
        x = nn.relu(layers.biased(x, f"conv{number}", layout))
    x = nn.relu(layers.dense_add_bias(nn.batch_flatten(x), units=512, name="dense1"))
    return layers.network(layers.dense_add_bias(x, units=num_actions, name="dense2"))


def get_workload(
    batch_size: int,
    num_actions: int = 18,
    image_shape: Sequence[int] = (4, 84, 84),
    dtype: str = "float32",
    layout: str = "NCHW",
) -> Workload:
    """The network's module, and random weights for it."""
    return create_workload(get_net(batch_size, num_actions, image_shape, dtype, layout))
