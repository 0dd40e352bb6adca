"""Convolution, pooling and resizing, tap by tap or window by window."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from relaylite.compat.inert import get_pad_tuple, pad_sides
from relaylite.ir.errors import ArgumentError
from relaylite.ir.tensor import Array

__all__ = [
    "adaptive_pool",
    "conv1d_ncw_python",
    "conv1d_transpose_ncw_python",
    "conv2d_backward_weight_python",
    "conv2d_hwcn_python",
    "conv2d_nchw_python",
    "conv2d_nhwc_python",
    "conv2d_transpose_nchw_python",
    "conv2d_transpose_nhwc_python",
    "conv3d_ncdhw_python",
    "conv3d_ndhwc_python",
    "conv3d_transpose_ncdhw_python",
    "depthwise_conv2d_python_nchw",
    "depthwise_conv2d_python_nhwc",
    "group_conv1d_ncw_python",
    "group_conv1d_transpose_ncw_python",
    "pool_grad_nchw",
    "poolnd_python",
    "resize1d_python",
    "resize2d_python",
    "resize3d_python",
]


def _each(value: Any, rank: int) -> list[int]:
    return [int(n) for n in np.broadcast_to(value, rank)]


def _laid_out(x: Array, layout: str, wanted: str) -> Array:
    return np.transpose(x, [layout.index(letter) for letter in wanted])


def _taps(size: Any, counts: Any, strides: Any, dilation: Any) -> Iterator[tuple[Any, Any]]:
    """An index to each tap of a window, and one to the elements that it meets in a padded image."""
    for tap in np.ndindex(*size):
        axes = zip(tap, dilation, counts, strides, strict=True)
        yield (..., *tap), (..., *(slice(t * d, t * d + n * s, s) for t, d, n, s in axes))


def _wide(x: Array) -> Array:
    return x.astype("float64" if x.dtype.kind == "f" else "int64")


def _conv(x: Array, w: Array, stride: Any, padding: Any, dilation: Any, groups: int) -> Array:
    rank, size = x.ndim - 2, w.shape[2:]
    strides, gaps = _each(stride, rank), _each(dilation, rank)
    extents = [(n - 1) * gap + 1 for n, gap in zip(size, gaps, strict=True)]
    sides = pad_sides(padding, extents)
    padded = np.pad(_wide(x), [(0, 0), (0, 0), *zip(sides[:rank], sides[rank:], strict=True)])
    counts = [(padded.shape[2 + i] - extents[i]) // strides[i] + 1 for i in range(rank)]
    filters = _wide(w).reshape(groups, -1, *w.shape[1:])
    y: Any = 0
    for tap, met in _taps(size, counts, strides, gaps):
        y = y + filters[tap] @ padded[met].reshape(len(x), groups, w.shape[1], -1)
    return np.reshape(y, (len(x), -1, *counts)).astype(x.dtype)


def _conv_transpose(
    x: Array, w: Array, stride: Any, padding: Any, output_padding: Any, groups: int
) -> Array:
    rank, size, counts = x.ndim - 2, w.shape[2:], x.shape[2:]
    strides, extra, sides = (
        _each(stride, rank),
        _each(output_padding, rank),
        pad_sides(padding, size),
    )
    dims = [(counts[i] - 1) * strides[i] + size[i] + extra[i] for i in range(rank)]
    y = _wide(np.zeros((len(x), groups * w.shape[1], *dims), x.dtype))
    filters = _wide(w).reshape(groups, -1, *w.shape[1:]).swapaxes(1, 2)
    features = _wide(x).reshape(len(x), groups, -1, math.prod(counts))
    for tap, met in _taps(size, counts, strides, [1] * rank):
        y[met] += (filters[tap] @ features).reshape(len(x), -1, *counts)
    kept: Any = (..., *(slice(sides[i], dims[i] - sides[rank + i]) for i in range(rank)))
    cropped: Array = y[kept]
    return cropped.astype(x.dtype)


def group_conv1d_ncw_python(
    a_np: Array, w_np: Array, stride: Any, padding: Any, dilation: Any, groups: int = 1
) -> Array:
    return _conv(a_np, w_np, stride, padding, dilation, groups)


def conv2d_nchw_python(
    a_np: Array, w_np: Array, stride: Any, padding: Any, groups: int = 1
) -> Array:
    return _conv(a_np, w_np, stride, padding, 1, groups)


def conv2d_nhwc_python(
    a_np: Array, w_np: Array, stride: Any, padding: Any, groups: int = 1
) -> Array:
    """The weight has the spatial axes, then the inputs and the outputs."""
    weight = np.moveaxis(w_np, (-1, -2), (0, 1))
    return np.moveaxis(_conv(np.moveaxis(a_np, -1, 1), weight, stride, padding, 1, groups), 1, -1)


def conv2d_hwcn_python(a_np: Array, w_np: Array, stride: Any, padding: Any) -> Array:
    return np.moveaxis(conv2d_nhwc_python(np.moveaxis(a_np, -1, 0), w_np, stride, padding), 0, -1)


def depthwise_conv2d_python_nchw(
    input_np: Array, filter_np: Array, stride: Any, padding: Any
) -> Array:
    """The weight is (channels, filters for each, height, width)."""
    weight = filter_np.reshape(-1, 1, *filter_np.shape[2:])
    return _conv(input_np, weight, stride, padding, 1, len(filter_np))


def depthwise_conv2d_python_nhwc(
    input_np: Array, filter_np: Array, stride: Any, padding: Any
) -> Array:
    """The weight is (height, width, channels, filters for each)."""
    weight = filter_np.reshape(*filter_np.shape[:2], 1, -1)
    return conv2d_nhwc_python(input_np, weight, stride, padding, filter_np.shape[2])


def conv2d_transpose_nchw_python(
    a_np: Array, w_np: Array, stride: Any, padding: Any, output_padding: Any, groups: int = 1
) -> Array:
    return _conv_transpose(a_np, w_np, stride, padding, output_padding, groups)


def conv2d_transpose_nhwc_python(
    a_nhwc: Array,
    weight: Array,
    weight_format: str,
    stride: Any,
    padding: Any,
    output_padding: Any = (0, 0),
    groups: int = 1,
) -> Array:
    x, w = np.moveaxis(a_nhwc, -1, 1), _laid_out(weight, weight_format, "IOHW")
    return np.moveaxis(_conv_transpose(x, w, stride, padding, output_padding, groups), 1, -1)


conv1d_ncw_python = group_conv1d_ncw_python
conv3d_ncdhw_python, conv3d_ndhwc_python = conv2d_nchw_python, conv2d_nhwc_python
conv1d_transpose_ncw_python = group_conv1d_transpose_ncw_python = conv2d_transpose_nchw_python
conv3d_transpose_ncdhw_python = conv2d_transpose_nchw_python


def _check_pool_type(pool_type: str) -> None:
    if pool_type not in ("max", "avg"):
        raise ArgumentError(f"pool_type: expected 'max' or 'avg', got {pool_type!r}")


def _spatial(layout: str, rank: int) -> list[int]:
    """Without a layout that fits, the axes after the first two."""
    axes = [layout.index(letter) for letter in "DHW" if letter in layout]
    return axes if len(layout) == rank else list(range(2, rank))


def poolnd_python(
    np_data: Array,
    kernel: Sequence[int],
    strides: Sequence[int],
    dilation: Sequence[int],
    padding_before: Sequence[int],
    padding_after: Sequence[int],
    pool_type: str,
    count_include_pad: bool = True,
    ceil_mode: bool = False,
    dtype: str = "float32",
    layout: str = "NCDHW",
) -> Any:
    _check_pool_type(pool_type)
    axes, last = _spatial(layout, np_data.ndim), range(-len(kernel), 0)
    x, sides = np.moveaxis(np_data, axes, last), [*zip(padding_before, padding_after, strict=True)]
    rounded = math.ceil if ceil_mode else math.floor
    counts = [
        rounded((x.shape[i] + sum(sides[i]) - (kernel[i] - 1) * dilation[i] - 1) / strides[i]) + 1
        for i in last
    ]

    def framed(values: Array, padding: Any, beyond: Any) -> Array:
        lead = [(0, 0)] * (values.ndim - len(kernel))
        padded = np.pad(values, lead + sides, constant_values=padding)
        return np.pad(padded, lead + [(0, stride) for stride in strides], constant_values=beyond)

    met = [index for _, index in _taps(kernel, counts, strides, dilation)]
    if pool_type == "max":
        limits: Any = np.finfo(x.dtype) if x.dtype.kind == "f" else np.iinfo(x.dtype)
        frame = framed(x, limits.min, limits.min)
        y = np.max([frame[index] for index in met], 0)
    else:
        frame = framed(_wide(x), 0, 0)
        members = framed(np.ones(x.shape[-len(kernel) :]), count_include_pad, 0)
        y = sum(frame[index] for index in met) / np.maximum(sum(members[index] for index in met), 1)
    return np.moveaxis(y, last, axes).astype(dtype)


def adaptive_pool(np_data: Array, out_size: Any, pool_type: str, layout: str) -> Array:
    _check_pool_type(pool_type)
    axes = _spatial(layout, np_data.ndim)
    x, sizes = np.moveaxis(np_data, axes, range(len(axes))), _each(out_size, len(axes))
    y = np.zeros((*sizes, *x.shape[len(axes) :]), x.dtype)
    for place in np.ndindex(*sizes):
        spans = zip(place, x.shape, sizes, strict=False)
        window = x[
            *(slice(i * old // new, math.ceil((i + 1) * old / new)) for i, old, new in spans)
        ]
        pool: Any = np.max if pool_type == "max" else np.mean
        y[place] = pool(_wide(window), tuple(range(len(axes))))
    return np.moveaxis(y, range(len(axes)), axes)


def _resampling(old: int, new: int, method: str, mode: str) -> Array:
    """The matrix that takes `old` elements to `new`."""
    matrix = np.zeros((new, old))
    for place in range(new):
        at = {
            "asymmetric": place * old / new,
            "half_pixel": (place + 0.5) * old / new - 0.5,
            "align_corners": place * (old - 1) / max(new - 1, 1),
        }[mode]
        t = at % 1
        weights = {
            "nearest_neighbor": (0, 0, 1) if mode == "align_corners" and t >= 0.5 else (0, 1),
            "linear": (0, 1 - t, t),
            "cubic": (  # the spline of Catmull and Rom
                -t * (1 - t) ** 2 / 2,
                1 + t * t * (3 * t - 5) / 2,
                t * (1 + 4 * t - 3 * t * t) / 2,
                t * t * (t - 1) / 2,
            ),
        }[method.removeprefix("bi").removeprefix("tri")]
        for source, weight in enumerate(weights, math.floor(at) - 1):
            matrix[place, min(max(source, 0), old - 1)] += weight
    return matrix


def resize2d_python(
    data: Array,
    scale: Sequence[float],
    layout: str = "NCHW",
    method: str = "nearest_neighbor",
    coordinate_transformation_mode: str = "align_corners",
) -> Array:
    y = data
    for axis, factor in zip(_spatial(layout, data.ndim), scale, strict=True):
        old = data.shape[axis]
        matrix = _resampling(old, int(old * factor + 0.5), method, coordinate_transformation_mode)
        y = np.moveaxis(np.tensordot(matrix, y, (1, axis)), 0, axis)
    return y.astype(data.dtype) if data.dtype.kind == "f" else y


resize1d_python = resize3d_python = resize2d_python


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
    _check_pool_type(pool_type)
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
