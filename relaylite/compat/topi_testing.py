"""The NumPy references of `topi.testing` that gradient tests compare against.

They are written window by window, apart from the operators that they are used to check.
"""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from relaylite.compat.inert import get_pad_tuple
from relaylite.ir.errors import ArgumentError
from relaylite.ir.tensor import Array

__all__ = ["conv2d_backward_weight_python", "pool_grad_nchw"]


def pool_grad_nchw(
    a_np: Array,
    out_grad_np: Array,
    pool_size: Sequence[int],
    strides: Sequence[int],
    padding: Sequence[int],
    pool_type: str,
    ceil_mode: bool,
    count_include_pad: bool = True,
) -> Array:
    """The gradient of 2-D pooling for its input. Padding is (top, left, bottom, right)."""
    if pool_type not in ("max", "avg"):
        raise ArgumentError(f"pool_type: expected 'max' or 'avg', got {pool_type!r}")
    top, left, _, _ = get_pad_tuple(padding, pool_size)
    result = np.zeros(a_np.shape, a_np.dtype)
    for row, column in itertools.product(*map(range, out_grad_np.shape[2:])):
        starts = row * strides[0] - top, column * strides[1] - left
        spans = [slice(max(at, 0), max(at + n, 0)) for at, n in zip(starts, pool_size, strict=True)]
        window, share = a_np[:, :, *spans], out_grad_np[:, :, row, column, None, None]
        size = window.shape[2] * window.shape[3]
        if size == 0:
            continue
        if pool_type == "max":
            winner = window.reshape(*window.shape[:2], size).argmax(axis=2)[..., None, None]
            result[:, :, *spans] += share * (np.arange(size).reshape(window.shape[2:]) == winner)
        else:
            divisor = pool_size[0] * pool_size[1] if count_include_pad else size
            result[:, :, *spans] += share / divisor
    return result


def conv2d_backward_weight_python(
    dy_np: Array,
    x_np: Array,
    kernel_size: Sequence[int],
    stride: Sequence[int],
    padding: Any,
    layout: str = "NCHW",
    groups: int = 1,
    channels: int | None = None,
) -> Array:
    """The gradient of 2-D convolution for its weight: OIHW for NCHW data, OHWI for NHWC."""
    if layout not in ("NCHW", "NHWC"):
        raise ArgumentError(f"layout: expected 'NCHW' or 'NHWC', got {layout!r}")
    if layout == "NHWC":
        dy_np, x_np = np.moveaxis(dy_np, 3, 1), np.moveaxis(x_np, 3, 1)
    top, left, bottom, right = get_pad_tuple(padding, kernel_size)
    padded = np.pad(x_np, ((0, 0), (0, 0), (top, bottom), (left, right)))
    batch, outputs, height, width = dy_np.shape
    dy = dy_np.reshape(batch, groups, -1, height, width)
    result = np.zeros((outputs, x_np.shape[1] // groups, *kernel_size), dy_np.dtype)
    for row, column in itertools.product(*map(range, kernel_size)):
        taps = padded[:, :, row :: stride[0], column :: stride[1]][:, :, :height, :width]
        taps = taps.reshape(batch, groups, -1, height, width)
        products = np.einsum("ngohw,ngihw->goi", dy, taps, dtype="float64")
        result[:, :, row, column] = products.reshape(outputs, -1)
    return np.moveaxis(result, 1, 3) if layout == "NHWC" else result
