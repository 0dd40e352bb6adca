"""A perceptron with hidden layers of 128 and 64 units."""

from collections.abc import Sequence

from relaylite.ir.expr import Expr, Function, var
from relaylite.ops import nn
from relaylite.testing import layers
from relaylite.testing.workloads import Workload, create_workload

__all__ = ["get_net", "get_workload"]


def get_net(
    batch_size: int,
    num_classes: int = 10,
    image_shape: Sequence[int] = (1, 28, 28),
    dtype: str = "float32",
) -> Function:
    """A function from `data` and the weights to class probabilities."""
    x: Expr = nn.batch_flatten(var("data", shape=(batch_size, *image_shape), dtype=dtype))
    for layer, units in enumerate((128, 64, num_classes), 1):
        x = layers.dense_add_bias(x if layer == 1 else nn.relu(x), units=units, name=f"fc{layer}")
    return layers.network(nn.softmax(x))


def get_workload(
    batch_size: int,
    num_classes: int = 10,
    image_shape: Sequence[int] = (1, 28, 28),
    dtype: str = "float32",
) -> Workload:
    """The network's module, and random weights for it."""
    return create_workload(get_net(batch_size, num_classes, image_shape, dtype))
