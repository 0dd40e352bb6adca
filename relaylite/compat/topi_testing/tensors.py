"""Layers, lookups and rearrangements, element by element where NumPy has no function."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from relaylite.ir.tensor import Array

__all__ = [
    "batch_matmul",
    "batch_to_space_nd_python",
    "dense",
    "depth_to_space_python",
    "dilate_python",
    "gather_nd_python",
    "gather_python",
    "l2_normalize_python",
    "log_softmax_python",
    "lrn_python",
    "matrix_set_diag",
    "nll_loss",
    "one_hot",
    "searchsorted_ref",
    "sequence_mask",
    "slice_axis_python",
    "softmax_python",
    "space_to_batch_nd_python",
    "space_to_depth_python",
    "strided_set_python",
    "strided_slice_python",
]


def log_softmax_python(a_np: Array, axis: int = 1) -> Any:
    shifted = a_np - a_np.max(axis, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis, keepdims=True))


def softmax_python(a_np: Array, axis: int = 1) -> Any:
    weights = np.exp(a_np - a_np.max(axis, keepdims=True))
    return weights / weights.sum(axis, keepdims=True)


def lrn_python(a_np: Array, size: int, axis: int, bias: float, alpha: float, beta: float) -> Any:
    squares = np.moveaxis(a_np.astype("float64") ** 2, axis, 0)
    starts = range(-(size // 2), len(squares) - size // 2)
    sums = np.stack([squares[max(start, 0) : start + size].sum(0) for start in starts], axis)
    return (a_np / (bias + alpha * sums / size) ** beta).astype(a_np.dtype)


def l2_normalize_python(a_np: Array, eps: float, axis: Any = None) -> Any:
    axes = None if axis is None else tuple(np.atleast_1d(axis))
    return a_np / np.sqrt(np.maximum((a_np * a_np).sum(axes, keepdims=True), eps))


def batch_matmul(
    x: Array, y: Array, out_dtype: Any = None, trans_x: bool = False, trans_y: bool = True
) -> Any:
    x, y = x.astype(out_dtype or x.dtype), y.astype(out_dtype or x.dtype)
    return (x.swapaxes(1, 2) if trans_x else x) @ (y.swapaxes(1, 2) if trans_y else y)


def dense(
    x: Array,
    y: Array,
    bias: Any,
    use_bias: bool = False,
    use_relu: bool = False,
    out_dtype: Any = None,
) -> Any:
    result = x.astype(out_dtype or x.dtype) @ y.T.astype(out_dtype or x.dtype)
    result = result + bias if use_bias else result
    return np.maximum(result, 0) if use_relu else result


def nll_loss(
    predictions: Array,
    targets: Array,
    weights: Array,
    reduction: str = "mean",
    ignore_index: int = -100,
) -> Any:
    losses, used = np.zeros(targets.shape), 0.0
    for place, target in np.ndenumerate(targets):
        if target != ignore_index:
            losses[place] = -predictions[*place[:1], target, *place[1:]] * weights[target]
            used += weights[target]
    if reduction == "none":
        return losses
    return losses.sum() / used if reduction == "mean" else losses.sum()


def dilate_python(
    input_np: Array, strides: Sequence[int], dilation_value: float = 0.0, out_dtype: Any = None
) -> Array:
    dims = [(dim - 1) * stride + 1 for dim, stride in zip(input_np.shape, strides, strict=True)]
    result = np.full(dims, dilation_value, out_dtype or input_np.dtype)
    result[*(slice(None, None, stride) for stride in strides)] = input_np
    return result


def _slices(rank: int, begin: Any, end: Any, strides: Any, slice_mode: str, axes: Any) -> Any:
    slices = [slice(None)] * rank
    for n, axis in enumerate(range(rank) if axes is None else axes):
        start, stop, step = (
            bounds[n] if bounds is not None and n < len(bounds) else None
            for bounds in (begin, end, strides)
        )
        if slice_mode == "size":
            stop, step = None if stop is None or stop < 0 else (start or 0) + stop, None
        slices[axis] = slice(start, stop, step)
    return tuple(slices)


def strided_slice_python(
    data: Array, begin: Any, end: Any, strides: Any, slice_mode: str = "end", axes: Any = None
) -> Any:
    return data[_slices(data.ndim, begin, end, strides, slice_mode, axes)]


def strided_set_python(data: Array, v: Array, begin: Any, end: Any, strides: Any) -> Array:
    result = data.copy()
    result[_slices(data.ndim, begin, end, strides, "end", None)] = v
    return result


def slice_axis_python(data: Array, axis: int, begin: int, end: int | None = None) -> Any:
    return strided_slice_python(data, [begin], [end or None], None, axes=[axis])


def gather_python(data: Array, axis: int, indices: Array) -> Array:
    result = np.zeros(indices.shape, data.dtype)
    for place, index in np.ndenumerate(indices):
        source = list(place)
        source[axis] = int(index)
        result[place] = data[*source]
    return result


def gather_nd_python(a_np: Array, indices_np: Array) -> Any:
    return a_np[*indices_np.astype("int64")]


def one_hot(
    indices: Array, on_value: Any, off_value: Any, depth: int, axis: int, dtype: Any
) -> Any:
    layers = [np.where(indices == n, on_value, off_value) for n in range(depth)]
    return np.stack(layers, axis).astype(dtype)


def searchsorted_ref(sorted_sequence: Array, values: Array, right: bool, out_dtype: Any) -> Any:
    rows = sorted_sequence if sorted_sequence.ndim == 1 else sorted_sequence[..., None, :]
    before = np.less_equal if right else np.less
    return before(rows, values[..., None]).sum(-1).astype(out_dtype)


def sequence_mask(data: Array, valid_length: Array, mask_value: float, axis: int) -> Array:
    result = data.copy()
    for sequence, length in zip(np.moveaxis(result, 1 - axis, 0), valid_length, strict=True):
        sequence[np.arange(len(sequence)) >= length] = mask_value
    return result


def matrix_set_diag(
    input_np: Array, diagonal: Array, k: Any = 0, align: str = "RIGHT_LEFT"
) -> Array:
    result, band = input_np.copy(), np.atleast_1d(k)
    given = diagonal.reshape(*result.shape[:-2], -1, diagonal.shape[-1])
    for number, offset in enumerate(range(band[-1], band[0] - 1, -1)):
        rows, columns = np.nonzero(np.eye(result.shape[-2], result.shape[-1], offset))
        at_right = align.split("_")[0 if offset >= 0 else 1] == "RIGHT"
        part = slice(-len(rows), None) if at_right else slice(len(rows))
        result[..., rows, columns] = given[..., number, part]
    return result


def depth_to_space_python(data: Array, block_size: int, mode: str = "DCR") -> Array:
    batch, depth, height, width = data.shape
    area = block_size**2
    channels = depth // area
    result = np.zeros((batch, channels, height * block_size, width * block_size), data.dtype)
    for n, (row, column) in enumerate(np.ndindex(block_size, block_size)):
        part = slice(n * channels, (n + 1) * channels) if mode == "DCR" else slice(n, None, area)
        result[..., row::block_size, column::block_size] = data[:, part]
    return result


def space_to_depth_python(data: Array, block_size: int) -> Array:
    places = np.ndindex(block_size, block_size)
    return np.concatenate([data[..., i::block_size, j::block_size] for i, j in places], 1)


def _block_places(block_shape: Sequence[int]) -> list[Any]:
    return [
        (slice(None), *(slice(at, None, n) for at, n in zip(place, block_shape, strict=True)))
        for place in np.ndindex(*block_shape)
    ]


def space_to_batch_nd_python(
    data: Array,
    block_shape: Sequence[int],
    pad_before: Sequence[int],
    pad_after: Sequence[int],
    pad_value: float = 0,
) -> Array:
    widths = [(0, 0), *zip(pad_before, pad_after, strict=True)]
    padded = np.pad(data, widths + [(0, 0)] * (data.ndim - len(widths)), constant_values=pad_value)
    return np.concatenate([padded[place] for place in _block_places(block_shape)])


def batch_to_space_nd_python(
    data: Array,
    block_shape: Sequence[int],
    crop_begin_list: Sequence[int],
    crop_end_list: Sequence[int],
) -> Array:
    places, dims = _block_places(block_shape), list(data.shape)
    dims[0] //= len(places)
    for axis, size in enumerate(block_shape, 1):
        dims[axis] *= size
    result = np.zeros(dims, data.dtype)
    for place, part in zip(places, np.split(data, len(places)), strict=True):
        result[place] = part
    crops = zip(crop_begin_list, crop_end_list, dims[1:], strict=False)
    return result[:, *(slice(begin, dim - end) for begin, end, dim in crops)]
