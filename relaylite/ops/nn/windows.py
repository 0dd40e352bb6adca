"""The spatial axes of a tensor, and a window sliding over them, as in convolution and pooling."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any, Self

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from relaylite.ir.dims import Dim
from relaylite.ir.errors import OperandError
from relaylite.ir.tensor import Array
from relaylite.ir.types import TensorType
from relaylite.ops import fields, shapes
from relaylite.ops.fields import Ints

#: The numbers of spatial axes for which there are operators.
RANKS = (1, 2, 3)


def spatial_letters(rank: int) -> str:
    return "DHW"[-rank:]


def channels_first(rank: int) -> str:
    return "NC" + spatial_letters(rank)


def spatial_axes(rank: int, data_rank: int, layout: str) -> Ints:
    """Where a layout has W, H and W, or D, H and W. Its other axes may have any names."""
    letters, wanted = re.sub(r"\d", "", layout), spatial_letters(rank)
    found = sorted(letter for letter in letters if letter.upper() in wanted)
    if len(letters) != data_rank or found != sorted(wanted):
        among = " and ".join(wanted)
        raise OperandError(
            f"layout: expected {data_rank} axes with {among} among them, got {layout!r}"
        )
    return tuple(map(letters.index, wanted))


def resized(data: TensorType, sizes: Mapping[int, Dim]) -> TensorType:
    """`data` with other sizes along some axes."""
    return TensorType([sizes.get(axis, dim) for axis, dim in enumerate(data.shape)], data.dtype)


def per_axis(value: Any, rank: int, name: str) -> Ints:
    """One integer for each spatial axis, from that many or from one for all."""
    values: Ints = fields.integers().convert(value)
    if len(values) not in (1, rank):
        raise OperandError(f"{name}: expected 1 or {rank} integers, got {shapes.show(values)}")
    return values * (rank // len(values))


def per_side(padding: Any, rank: int) -> Ints:
    """The padding before each spatial axis, then after each: (top, left, bottom, right)."""
    values: Ints = fields.integers().convert(padding)
    return values if len(values) == 2 * rank else per_axis(values, rank, "padding") * 2


def _trailing(*index: int | slice) -> Any:
    """An index into the last axes."""
    return (..., *index)


@dataclass(frozen=True)
class Window:
    """Each field has one entry per spatial axis. Sizes may be symbolic, in a type rule."""

    size: tuple[Any, ...]
    strides: Ints
    dilation: Ints
    before: Ints
    after: Ints

    @classmethod
    def of(
        cls, size: Sequence[Any], *, strides: Any, dilation: Any, padding: Any, **_: Any
    ) -> Self:
        rank = len(size)
        sides = per_side(padding, rank)
        steps, gaps = per_axis(strides, rank, "strides"), per_axis(dilation, rank, "dilation")
        shapes.check_at_least(1, size, "the window's size")
        shapes.check_at_least(1, steps, "strides")
        shapes.check_at_least(1, gaps, "dilation")
        shapes.check_at_least(0, sides, "padding")
        return cls(tuple(size), steps, gaps, sides[:rank], sides[rank:])

    def extent(self, axis: int) -> Any:
        """The distance from the window's first element to just past its last."""
        return (self.size[axis] - 1) * self.dilation[axis] + 1

    def span(self, axis: int, count: Any) -> Any:
        """The length that `count` consecutive windows cover."""
        return (count - 1) * self.strides[axis] + self.extent(axis)

    def padding(self, axis: int) -> int:
        return self.before[axis] + self.after[axis]

    def counts(self, dims: Sequence[Any], ceil_mode: bool = False) -> tuple[Any, ...]:
        """How many places the window takes along each axis; `ceil_mode` lets the last overhang."""
        counts = []
        for axis, (dim, stride) in enumerate(zip(dims, self.strides, strict=True)):
            slack = dim + self.padding(axis) - self.extent(axis)
            count = (slack + (stride - 1 if ceil_mode else 0)) // stride + 1
            if isinstance(count, int) and count < 1:
                raise OperandError(
                    f"a window {self.extent(axis)} wide does not fit"
                    f" an axis of size {dim} with padding {self.padding(axis)}"
                )
            counts.append(count)
        return tuple(counts)

    def sources(self, axis: int, count: int) -> Array:
        """A row for each place, of the indices that the window covers. Padding is out of range."""
        firsts = np.arange(count) * self.strides[axis] - self.before[axis]
        covered: Array = firsts[:, None] + np.arange(self.size[axis]) * self.dilation[axis]
        return covered

    def _frame(self, lead: Ints, dims: Ints, counts: Ints, dtype: Any) -> tuple[Array, Array]:
        """A buffer that holds the padded data and every window, and the data's place in it."""
        ends = [start + dim for start, dim in zip(self.before, dims, strict=True)]
        lengths = [max(end, self.span(i, max(counts[i], 1))) for i, end in enumerate(ends)]
        frame = np.zeros((*lead, *lengths), dtype)
        return frame, frame[_trailing(*map(slice, self.before, ends))]

    def patches(self, x: Array, counts: Ints) -> Array:
        """What the window sees at each place: shape (*leading axes, *counts, *size)."""
        rank = len(self.size)
        frame, inner = self._frame(x.shape[:-rank], x.shape[-rank:], counts, x.dtype)
        inner[...] = x
        extents = tuple(map(self.extent, range(rank)))
        axes: Any = tuple(range(-rank, 0))
        places = [slice(0, n * s, s) for n, s in zip(counts, self.strides, strict=True)]
        taps = [slice(None, None, gap) for gap in self.dilation]
        seen: Array = sliding_window_view(frame, extents, axes)[_trailing(*places, *taps)]
        return seen

    def overlap_add(self, patches: Array, dims: Ints) -> Array:
        """The adjoint of `patches`: add each element to the place from which it was read."""
        rank = len(self.size)
        lead, counts = patches.shape[: -2 * rank], patches.shape[-2 * rank : -rank]
        frame, inner = self._frame(lead, dims, counts, patches.dtype)
        for tap in product(*map(range, self.size)):
            axes = zip(tap, self.dilation, counts, self.strides, strict=True)
            places = [slice(i * gap, i * gap + n * s, s) for i, gap, n, s in axes]
            frame[_trailing(*places)] += patches[_trailing(*tap)]
        return inner
