"""Taps: which elements along one axis each element of a result reads, and with what weights.

Pooling and resizing treat their axes one after another, so whatever their rank they are a table of
taps for each axis. Doubling a length of 2 by linear interpolation has four *places*:

    place 0: 1 * x[0]    place 1: 0.75 * x[0] + 0.25 * x[1]    ...    place 3: 1 * x[1]

Padding is a tap left out. The gradient of a weighted sum is another, with the table transposed.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from relaylite.ir.tensor import Array
from relaylite.ops.reductions import extreme_value


@dataclass(frozen=True)
class Taps:
    """Place `i` has the taps from `starts[i]` up to `starts[i + 1]`, of `length` elements."""

    length: int
    starts: Array
    sources: Array
    weights: Array

    @classmethod
    def of(cls, length: int, sources: Array, weights: Array) -> Self:
        """From a row of taps for each place. Those of no weight go, lest they multiply infinity."""
        kept = weights != 0
        starts = np.concatenate([[0], np.cumsum(kept.sum(1))]).astype(np.int64)
        return cls(length, starts, sources[kept].astype(np.int64), weights[kept].astype(np.float64))

    @property
    def counts(self) -> Array:
        return np.diff(self.starts)

    @property
    def places(self) -> int:
        return len(self.starts) - 1

    @property
    def is_identity(self) -> bool:
        in_order = np.array_equal(self.sources, np.arange(self.length))
        return in_order and bool((self.counts == 1).all() and (self.weights == 1).all())

    def transposed(self) -> Self:
        order = np.argsort(self.sources, kind="stable")
        starts = np.searchsorted(self.sources[order], np.arange(self.length + 1)).astype(np.int64)
        return type(self)(self.places, starts, self._owners()[order], self.weights[order])

    def joined(self, later: "Taps") -> Self:
        """The taps of this axis and the next, as those of one axis. They stay in row order."""
        places = np.add.outer(self._owners() * later.places, later._owners()).ravel()
        order = np.argsort(places, kind="stable")
        starts = np.searchsorted(places[order], np.arange(self.places * later.places + 1))
        sources = np.add.outer(self.sources * later.length, later.sources).ravel()[order]
        weights = np.multiply.outer(self.weights, later.weights).ravel()[order]
        return type(self)(self.length * later.length, starts.astype(np.int64), sources, weights)

    def _owners(self) -> Array:
        """The place of each tap."""
        return np.repeat(np.arange(self.places, dtype=np.int64), self.counts)

    def rows(self) -> tuple[Array, Array]:
        """A row of taps for each place, and which are its own. A short row repeats its last."""
        numbers, counts = np.arange(self.counts.max()), self.counts[:, None]
        return self.starts[:-1, None] + np.minimum(numbers, counts - 1), numbers < counts


#: The taps of each axis that changes.
TapsByAxis = Mapping[int, Taps]


def transposed(taps: TapsByAxis) -> dict[int, Taps]:
    return {axis: table.transposed() for axis, table in taps.items()}


def cheapest_order(taps: TapsByAxis) -> list[int]:
    """The axes that grow, last first, then the others. A late axis has short runs of elements to
    work on together, so it comes when the tensor is small."""
    growing = [axis for axis in sorted(taps) if taps[axis].places > taps[axis].length]
    return [*reversed(growing), *(axis for axis in sorted(taps) if axis not in growing)]


def weighted_sums(x: Array, taps: TapsByAxis) -> Array:
    """The sum of each place's taps, in the dtype of `x`."""
    for axis in cheapest_order(taps):
        table, rows = taps[axis], np.moveaxis(x, axis, -1)
        sums = np.zeros((*rows.shape[:-1], table.places), x.dtype)
        if len(table.sources):
            tap, is_own = table.rows()
            terms = rows[..., table.sources[tap]] * table.weights[tap].astype(x.dtype)
            sums += np.where(is_own, terms, x.dtype.type(0)).sum(-1, x.dtype)
        x = np.moveaxis(sums, -1, axis)
    return x


def empty_maximum(dtype: Any) -> Any:
    """The largest of no taps: the lowest finite value."""
    dtype = np.dtype(dtype)
    return np.finfo(dtype).min if dtype.kind == "f" else extreme_value(dtype, lowest=True)


def largest(x: Array, taps: TapsByAxis) -> tuple[Array, Array]:
    """Each place's first NaN, or else its first maximum; and its position in `x`, or -1."""
    found: Array = np.arange(x.size).reshape(x.shape)
    for axis in sorted(taps, reverse=True):  # which makes "first" mean first in row order
        table, rows, numbers = taps[axis], np.moveaxis(x, axis, -1), np.moveaxis(found, axis, -1)
        best = np.full((*rows.shape[:-1], table.places), empty_maximum(x.dtype), x.dtype)
        chosen = np.full(best.shape, -1, np.int64)
        if len(table.sources):
            has_taps = table.counts > 0
            sources = table.sources[table.rows()[0][has_taps]]
            winners = sources[np.arange(len(sources)), rows[..., sources].argmax(-1)]
            best[..., has_taps] = np.take_along_axis(rows, winners, -1)
            chosen[..., has_taps] = np.take_along_axis(numbers, winners, -1)
        x, found = np.moveaxis(best, -1, axis), np.moveaxis(chosen, -1, axis)
    return x, found
