"""`resnet` on videos, with convolutions over time as well (Tran and others, 2018)."""

from collections.abc import Sequence

from relaylite.ir.expr import Function
from relaylite.testing import resnet
from relaylite.testing.workloads import Workload, create_workload

__all__ = ["get_net", "get_workload"]


def get_net(
    batch_size: int,
    num_classes: int,
    num_layers: int = 50,
    image_shape: Sequence[int] = (3, 16, 112, 112),
    layout: str = "NCDHW",
    dtype: str = "float32",
) -> Function:
    """A function from `data` and the weights to class probabilities."""
    return resnet.get_net(batch_size, num_classes, num_layers, image_shape, layout, dtype)


def get_workload(
    batch_size: int = 1,
    num_classes: int = 1000,
    num_layers: int = 18,
    image_shape: Sequence[int] = (3, 16, 112, 112),
    layout: str = "NCDHW",
    dtype: str = "float32",
) -> Workload:
    """The network's module, and random weights for it."""
    return create_workload(get_net(batch_size, num_classes, num_layers, image_shape, layout, dtype))
