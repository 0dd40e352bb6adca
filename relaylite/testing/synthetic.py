"""A tiny network with the common kinds of layer, for trying passes. It keeps its input shape."""

from collections.abc import Sequence

from relaylite import ops
from relaylite.ir.expr import Function, var
from relaylite.ops import nn
from relaylite.testing import layers
from relaylite.testing.workloads import Workload, create_workload

__all__ = ["get_net", "get_workload"]


def get_net(
    input_shape: Sequence[int] = (1, 3, 24, 12), dtype: str = "float32", wtype: str | None = None
) -> Function:
    """A function from `data` and the weights. `wtype` is the dense weight's dtype."""
    data = var("data", shape=input_shape, dtype=dtype)
    _, channels, _, width = input_shape
    x = layers.biased(layers.conv(data, "conv0", channels, 3, padding=1), "conv0")
    x = layers.normalized_relu(x, "bn0")
    weight = var("dense_weight", shape=(width, width), dtype=wtype or dtype)
    rows = nn.relu(nn.dense(ops.reshape(x, (-1, width)), weight, out_dtype=dtype))
    x = layers.conv(ops.reshape_like(rows, data) + x, "conv1", channels, 3, padding=1)
    return layers.network(nn.softmax(x))


def get_workload(
    input_shape: Sequence[int] = (1, 3, 24, 12), dtype: str = "float32", wtype: str | None = None
) -> Workload:
    """The network's module, and random weights for it."""
    return create_workload(get_net(input_shape, dtype, wtype))
