"""Operators on padded batches of sequences, and on the windows and diagonals of a tensor."""

from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

import relaylite.ops as ops
from relaylite.ir.attrs import Schema
from relaylite.ir.dims import is_static
from relaylite.ir.errors import OperandError
from relaylite.ir.expr import Call, Expr, const
from relaylite.ir.facts import Movement
from relaylite.ir.tensor import Array
from relaylite.ir.types import TensorType
from relaylite.ops import fields, shapes
from relaylite.ops.composing import counting, lined_up
from relaylite.ops.fields import Ints
from relaylite.ops.lookup import positions
from relaylite.ops.nn.linear import along_axis
from relaylite.ops.nn.windows import Window
from relaylite.ops.registry import Contributions, defop
from relaylite.ops.shapes import dims_of, rank_of, scalar, type_of


def _sequences_type(data: TensorType, lengths: TensorType, time: int, batch: int) -> TensorType:
    _, batch = shapes.axis_indices((time, batch), len(data.shape))
    shapes.same_shape((data.shape[batch],), lengths.shape, "the lengths, one for each sequence")
    return data


def sequence_mask(data: Expr, valid_length: Expr, mask_value: float = 0, axis: int = 0) -> Call:
    """`data` with `mask_value` past the end of each sequence.

    Time is on `axis`, 0 or 1, and the batch on the other of the two.
    """
    return _SEQUENCE_MASK.call(data, valid_length, mask_value=mask_value, axis=axis)


def _mask_type(data: TensorType, lengths: TensorType, mask_value: float, axis: int) -> TensorType:
    if axis not in (0, 1):
        raise OperandError(f"axis: expected 0 or 1, got {axis}")
    return _sequences_type(data, lengths, axis, 1 - axis)


def _sequence_mask(x: Array, lengths: Array, mask_value: float, axis: int) -> Any:
    steps = along_axis(np.arange(x.shape[axis]), axis, x.ndim)
    filler = np.array(mask_value).astype(x.dtype)
    return np.where(steps < along_axis(lengths, 1 - axis, x.ndim), x, filler)


def _mask_expansion(x: Expr, lengths: Expr, mask_value: float, axis: int) -> Expr:
    ends = lined_up(ops.cast(lengths, "float64"), 1 - axis, rank_of(x))
    filler = const(np.array(mask_value).astype(type_of(x).dtype), type_of(x).dtype)
    return ops.where(ops.cast(counting(x, axis), "float64") < ends, x, filler)


_SEQUENCE_MASK = defop(
    "sequence_mask",
    "Overwrite each sequence of a batch past its end.",
    operands="data valid_length",
    level=10,
    schema=Schema(
        "relay.attrs.SequenceMaskAttrs", mask_value=fields.real(0.0), axis=fields.integer(0)
    ),
    type_rule=_mask_type,
    reference=_sequence_mask,
    gradient=lambda dy, y, x, lengths, axis, **_: [sequence_mask(dy, lengths, 0, axis), None],
    expansion=_mask_expansion,
)


def reverse_sequence(data: Expr, seq_lengths: Expr, seq_axis: int = 1, batch_axis: int = 0) -> Call:
    """Reverse each sequence of a batch up to its length, and leave its padding in place."""
    return _REVERSE_SEQUENCE.call(data, seq_lengths, seq_axis=seq_axis, batch_axis=batch_axis)


def _reverse_sequence(x: Array, lengths: Array, seq_axis: int, batch_axis: int) -> Array:
    result = x.copy()
    sequences = np.moveaxis(result, (batch_axis, seq_axis), (0, 1))
    for sequence, length in zip(sequences, np.maximum(lengths.astype(np.int64), 0), strict=True):
        sequence[:length] = sequence[:length][::-1].copy()
    return result


def _reverse_expansion(x: Expr, lengths: Expr, seq_axis: int, batch_axis: int) -> Expr:
    steps, longest = counting(x, seq_axis), const(dims_of(x)[seq_axis], "int64")
    ends = lined_up(ops.minimum(ops.cast(lengths, "int64"), longest), batch_axis, rank_of(x))
    sources = ops.where(steps < ends, ends - const(1, "int64") - steps, steps)
    return ops.gather(x, seq_axis, ops.broadcast_to_like(sources, x))


_REVERSE_SEQUENCE = defop(
    "reverse_sequence",
    "Reverse each sequence of a batch up to its length.",
    operands="data seq_lengths",
    level=3,
    schema=Schema(
        "relay.attrs.ReverseSequenceAttrs",
        seq_axis=fields.boxed_integer(1),
        batch_axis=fields.boxed_integer(0),
    ),
    type_rule=lambda data, lengths, seq_axis, batch_axis: _sequences_type(
        data, lengths, seq_axis, batch_axis
    ),
    reference=_reverse_sequence,
    gradient=lambda dy, y, x, lengths, **axes: [reverse_sequence(dy, lengths, **axes), None],
    linear="data",
    expansion=_reverse_expansion,
)


def sliding_window(data: Expr, axis: int, window_shape: Any, strides: Any) -> Call:
    """What a window sees as it slides over the axes from `axis` on.

    The result has the leading axes, then the window's places, then the window's own axes.
    """
    return _SLIDING_WINDOW.call(data, axis=axis, window_shape=window_shape, strides=strides)


def _sliding_type(data: TensorType, axis: int, window_shape: Ints, strides: Ints) -> TensorType:
    axis = shapes.axis_index(axis, len(data.shape))
    if axis + len(window_shape) != len(data.shape):
        expected = len(data.shape) - axis
        raise OperandError(f"window_shape: expected {expected} sizes, got {len(window_shape)}")
    shapes.checked_rank(len(data.shape) + len(window_shape))
    counts = Window.of(window_shape, strides=strides, dilation=1, padding=0).counts(
        data.shape[axis:]
    )
    return TensorType((*data.shape[:axis], *counts, *window_shape), data.dtype)


def _sliding_window(x: Array, axis: int, window_shape: Ints, strides: Ints) -> Any:
    axis %= x.ndim
    axes: Any = tuple(range(axis, x.ndim))
    steps = Window.of(window_shape, strides=strides, dilation=1, padding=0).strides
    places = [slice(None, None, step) for step in (*[1] * axis, *steps)]
    return sliding_window_view(x, window_shape, axes)[tuple(places)]


_SLIDING_WINDOW = defop(
    "sliding_window",
    "What a window sees at each of its places.",
    operands="data",
    level=3,
    schema=Schema(
        "relay.attrs.SlidingWindowAttrs",
        axis=fields.integer(),
        window_shape=fields.integers(),
        strides=fields.integers(),
    ),
    type_rule=_sliding_type,
    reference=_sliding_window,
    gradient=lambda dy, y, x, **rest: [
        ops.take_backward(dy, x, sliding_window(positions(x), **rest))
    ],
    movement=Movement.STRIDED,
)


def matrix_set_diag(data: Expr, diagonal: Expr, k: Any = 0, align: str = "RIGHT_LEFT") -> Call:
    """Each matrix of `data` with diagonal `k` replaced, or the diagonals from `k[0]` to `k[1]`.

    Several are given as rows, the highest first. `align` says at which end of its row a shorter
    one lies: first for those above the main diagonal, then for those below.
    """
    band = fields.integers().convert(k)
    above, _, below = align.partition("_")
    if not {above, below} <= {"LEFT", "RIGHT"} or len(band) not in (1, 2):
        raise OperandError(
            "matrix_set_diag: expected one or two diagonals and an alignment such as "
            f"'RIGHT_LEFT', got {k!r} and {align!r}"
        )
    return _MATRIX_SET_DIAG.call(
        data,
        diagonal,
        k1=band[0],
        k2=band[-1],
        super_diag_right_align=above == "RIGHT",
        sub_diag_right_align=below == "RIGHT",
    )


def _longest_diagonal(rows: Any, columns: Any, k1: Any, k2: Any) -> Any:
    return np.minimum(rows + np.minimum(k2, 0), columns - np.maximum(k1, 0))


def _set_diag_type(data: TensorType, band: TensorType, k1: int, k2: int, **_: bool) -> TensorType:
    shapes.same_dtype(data, band)
    shapes.check_rank(data, 2, "data", or_more=True)
    *batch, rows, columns = data.shape
    is_outside = [
        isinstance(size, int) and k > 0 and k >= size for k, size in ((-k1, rows), (k2, columns))
    ]
    if k1 > k2 or any(is_outside):
        raise OperandError(f"a matrix of {rows} by {columns} has no diagonals {k1} to {k2}")
    length: Any = rows + columns
    if is_static((rows, columns)):
        length = int(_longest_diagonal(rows, columns, k1, k2))
    expected = (*batch, *([k2 - k1 + 1] if k1 < k2 else []), length)
    shapes.same_shape(expected, band.shape, "diagonal")
    return data


def _band(
    shape: Ints, k1: int, k2: int, super_diag_right_align: bool, sub_diag_right_align: bool
) -> tuple[Array, Array]:
    """Which elements of a matrix are replaced, and by which of the diagonals' elements."""
    *_, rows, columns = shape
    row, column = np.indices((rows, columns))
    k, longest = column - row, _longest_diagonal(rows, columns, k1, k2)
    at_right = np.where(k >= 0, super_diag_right_align, sub_diag_right_align)
    skipped = at_right * (longest - _longest_diagonal(rows, columns, k, k))
    is_replaced = (k1 <= k) & (k <= k2)
    return is_replaced, is_replaced * ((k2 - k) * longest + skipped + np.minimum(row, column))


def _matrix_set_diag(x: Array, band: Array, **attributes: Any) -> Any:
    is_replaced, sources = _band(x.shape, **attributes)
    return np.where(is_replaced, band.reshape(*x.shape[:-2], -1)[..., sources], x) if x.size else x


def _set_diag_expansion(x: Expr, band: Expr, **attributes: Any) -> Expr:
    is_replaced, sources = _band(dims_of(x), **attributes)
    rows = ops.reshape(band, (*dims_of(x)[:-2], -1))
    return ops.where(const(is_replaced), ops.take(rows, const(sources, "int64"), -1), x)


def _set_diag_gradient(dy: Expr, y: Expr, x: Expr, band: Expr, **attributes: Any) -> Contributions:
    nowhere = ops.full_like(ops.cast(x, "int64"), const(-1, "int64"))
    sources = _MATRIX_SET_DIAG.call(nowhere, positions(band), **attributes)
    is_kept, zero = ops.equal(sources, nowhere), scalar(0, x)
    dband = ops.take_backward(ops.where(is_kept, zero, dy), band, sources)
    return [ops.where(is_kept, dy, zero), dband]


_MATRIX_SET_DIAG = defop(
    "matrix_set_diag",
    "Replace some diagonals of each matrix.",
    operands="data diagonal",
    level=10,
    schema=Schema(
        "relay.attrs.MatrixSetDiagAttrs",
        k1=fields.integer(0),
        k2=fields.integer(0),
        super_diag_right_align=fields.flag(True),
        sub_diag_right_align=fields.flag(),
    ),
    type_rule=_set_diag_type,
    reference=_matrix_set_diag,
    gradient=_set_diag_gradient,
    linear="data+diagonal",
    expansion=_set_diag_expansion,
)
