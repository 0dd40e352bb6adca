"""Kernels that apply a table of taps (see `ops.taps`) to the middle axis of [outer, axis, inner].

A vector runs along `inner`, and a part is one index of `outer`. If the axis is the last, a vector
runs *across* as many rows instead, and these are a part.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

from relaylite.ir.tensor import Array
from relaylite.runtime.vm.kernels.nests import lanes_for
from relaylite.runtime.vm.kernels.shuffling import vector_of
from relaylite.runtime.vm.kernels.simd import (
    Kernel,
    Value,
    Variable,
    compiled,
    item_bytes,
)


class Table(NamedTuple):
    outer: int
    length: int
    places: int
    inner: int
    starts: Array
    sources: Array  # in bytes
    weights: Array  # float64
    empty: int  # the bits of the result for a place without taps


class _Lanes(NamedTuple):
    """Where a vector's elements lie from some address: at `offsets`, or from the only one on."""

    offsets: list[Value]
    dtype: str
    mask: Value | None = None

    def load(self, address: Value) -> Value:
        kernel = address.kernel
        if len(self.offsets) > 1:
            return vector_of([kernel.load(address + at, self.dtype) for at in self.offsets])
        return kernel.load(address + self.offsets[0], self.dtype, lanes_for(self.dtype), self.mask)

    def store(self, address: Value, vector: Value) -> None:
        if len(self.offsets) == 1:
            address.kernel.store(address + self.offsets[0], vector, self.mask)
            return
        for lane, offset in enumerate(self.offsets):
            address.kernel.store(address + offset, vector.lane(lane))


class _Place(NamedTuple):
    """One vector of one place. `old` is its lanes before pooling, and `new` after."""

    old: _Lanes
    new: _Lanes
    offset: Value
    first_tap: Value
    taps: Value
    table: Any

    def source(self, tap: Value) -> Value:
        return tap.kernel.load(self.table.sources + (self.first_tap + tap) * 8, "int64")


def _places(kernel: Kernel, dtype: str, across: bool) -> Iterator[_Place]:
    """The caller's loop body is emitted for whole vectors, and again for a tail."""
    table, size, lanes = kernel.parameters(Table), item_bytes(dtype), lanes_for(dtype)
    run = table.inner * size
    with kernel.parts() as part:
        # Past the last row, that one is computed again.
        rows = [(part * lanes + n).at_most(table.outer - 1) for n in range(lanes)]
        olds = [row * table.length * run for row in (rows if across else [part])]
        news = [row * table.places * run for row in (rows if across else [part])]
        with kernel.loop(table.places) as place:
            first, stop = (kernel.load(table.starts + (place + n) * 8, "int64") for n in (0, 1))
            rest = place * run, first, stop - first, table
            if across:
                yield _Place(_Lanes(olds, dtype), _Lanes(news, dtype), *rest)
                return
            for index, mask in kernel.strips(table.inner, lanes):
                old, new = (_Lanes([at[0] + index * size], dtype, mask) for at in (olds, news))
                yield _Place(old, new, *rest)


@compiled
def sums(kernel: Kernel, dtype: str, across: bool, weighted: bool) -> None:
    source = kernel.operand(0)
    for place in _places(kernel, dtype, across):
        total = Variable(kernel.constant(0, dtype, lanes_for(dtype)))
        with kernel.loop(place.taps) as tap:
            term = place.old.load(source + place.source(tap))
            if weighted:
                weight = kernel.load(place.table.weights + (place.first_tap + tap) * 8, "float64")
                term *= weight.astype(dtype).repeated(lanes_for(dtype))
            total.set(total.get() + term)
        place.new.store(kernel.out + place.offset, total.get())


def _winner(kernel: Kernel, place: _Place, source: Value, carried: Any) -> Value:
    """In each lane, `carried(tap, its value)` of the first NaN, or else of the first maximum."""
    value = place.old.load(source + place.source(kernel.constant(0)))
    best, prize = Variable(value), Variable(carried(kernel.constant(0), value))
    with kernel.loop(place.taps - 1) as earlier:
        value, held = place.old.load(source + place.source(earlier + 1)), best.get()
        keeps = (value <= held) | held.compare("!=", held)
        best.set(keeps.choose(held, value))
        prize.set(keeps.choose(prize.get(), carried(earlier + 1, value)))
    return prize.get()


@compiled
def maxima(kernel: Kernel, dtype: str, across: bool, carries: bool) -> None:
    """The largest tap of the first operand, or with `carries` the same tap of the second."""
    source, other = kernel.operand(0), kernel.operand(1 if carries else 0)
    for place in _places(kernel, dtype, across):

        def carried(tap: Value, value: Value, place: _Place = place) -> Value:
            return place.old.load(other + place.source(tap)) if carries else value

        bits = place.table.empty.astype(f"int{8 * item_bytes(dtype)}")
        result = Variable(bits.reinterpret(dtype).repeated(lanes_for(dtype)))
        with kernel.when(place.taps > 0):
            result.set(_winner(kernel, place, source, carried))
        place.new.store(kernel.out + place.offset, result.get())


@compiled
def add_at_maxima(kernel: Kernel, dtype: str, across: bool) -> None:
    """Add each place of the first operand to `out`, where the second has its largest tap."""
    gradient, source = kernel.operand(0), kernel.operand(1)

    def number(tap: Value, _: Any = None) -> Value:
        return tap.astype(f"int{8 * max(4, item_bytes(dtype))}").repeated(lanes_for(dtype))

    for place in _places(kernel, dtype, across):
        with kernel.when(place.taps > 0):
            chosen = _winner(kernel, place, source, number)
            share = place.new.load(gradient + place.offset)
            if across:
                # A repeated row adds the same to the same element, as every load comes first.
                taps = [chosen.lane(n).astype("int64") for n in range(lanes_for(dtype))]
                rows = zip(place.old.offsets, taps, strict=True)
                winners = _Lanes([row + place.source(tap) for row, tap in rows], dtype)
                winners.store(kernel.out, winners.load(kernel.out) + share)
                continue
            with kernel.loop(place.taps) as tap:
                target = kernel.out + place.source(tap)
                term = chosen.compare("==", number(tap)).choose(share, share.like(0))
                place.old.store(target, place.old.load(target) + term)
