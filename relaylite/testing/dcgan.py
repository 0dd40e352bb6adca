"""The generator of DCGAN (Radford, Metz and Chintala, 2016)."""

from collections.abc import Sequence
from typing import Any

from relaylite import ops
from relaylite.ir.errors import ArgumentError
from relaylite.ir.expr import Expr, Function, var
from relaylite.ops import nn
from relaylite.testing import layers
from relaylite.testing.workloads import Workload, create_workload

__all__ = ["get_net", "get_workload"]


def get_net(
    batch_size: int,
    random_len: int = 100,
    oshape: Sequence[int] = (3, 64, 64),
    ngf: int = 128,
    code: Expr | None = None,
    layout: str = "NCHW",
    kernel_layout: str = "IOHW",
    dtype: str = "float32",
) -> Function:
    """A function from `data`, which is noise, and the weights to images.

    `oshape` is their channels, height and width, whatever the layout. `code` replaces `data`.
    """
    colours, height, width = oshape
    if height % 16 or width % 16:
        raise ArgumentError(f"oshape: expected sides that are multiples of 16, got {oshape}")
    noise = var("data", shape=(batch_size, random_len), dtype=dtype) if code is None else code
    sizes = {"N": -1, "C": 8 * ngf, "H": height // 16, "W": width // 16}
    x: Expr = nn.dense(noise, var("dense_weight"), units=8 * ngf * sizes["H"] * sizes["W"])
    x = ops.reshape(nn.relu(x), [sizes[letter] for letter in layout])
    doubling: dict[str, Any] = {"kernel_size": 4, "strides": 2, "padding": 1}
    doubling |= {"data_layout": layout, "kernel_layout": kernel_layout}
    for number, channels in enumerate((4 * ngf, 2 * ngf, ngf), 2):
        x = layers.conv2d_transpose(x, name=f"g{number}_deconv", channels=channels, **doubling)
        x = layers.normalized_relu(x, f"g{number}_batch_norm", layout)
    x = layers.conv2d_transpose(x, name="g5_deconv", channels=colours, **doubling)
    return layers.network(ops.tanh(x))


def get_workload(
    batch_size: int,
    oshape: Sequence[int] = (3, 64, 64),
    ngf: int = 128,
    random_len: int = 100,
    layout: str = "NCHW",
    dtype: str = "float32",
) -> Workload:
    """The network's module, and random weights for it."""
    return create_workload(get_net(batch_size, random_len, oshape, ngf, layout=layout, dtype=dtype))
