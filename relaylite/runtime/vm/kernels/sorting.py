"""The kernel that orders the positions along an axis: a stable sort of (key, position) pairs."""

import operator
from typing import NamedTuple

from relaylite.runtime.vm.kernels.nests import lanes_for
from relaylite.runtime.vm.kernels.simd import Kernel, Value, Variable, compiled, item_bytes

PAIR_BYTES = 16
#: To keep up to this many of the first elements, inserting each beats merging them all.
FEW = 24
#: Merging starts from runs of this length.
RUN = 32


class Lines(NamedTuple):
    """A tensor as [outer, length, inner], whose lines run along the middle axis."""

    length: int
    inner: int
    kept: int  # how many positions of each line the result has
    lines_per_part: int


def _key(x: Value, ascending: bool) -> Value:
    """An int64 that orders as `x` does, with NaN highest and the two zeros equal."""
    if x.is_float:
        x = x.astype("float64") + 0.0
        bits = x.reinterpret("int64")
        key = x.compare("!=", x).choose(2**63 - 1, bits ^ (bits >> 63 & 2**63 - 1))
    else:
        key = x.astype("int64") ^ (-(2**63) if x.dtype == "uint64" else 0)
    ordered: Value = key if ascending else key ^ -1
    return ordered


class _Line(NamedTuple):
    start: Value
    length: Value
    step: Value  # in elements
    dtype: str
    ascending: bool

    def key(self, position: Value, lanes: int | None = None, mask: Value | None = None) -> Value:
        """Further lanes have the next positions only if the step is 1."""
        address = self.start + position * self.step * item_bytes(self.dtype)
        return _key(self.start.kernel.load(address, self.dtype, lanes, mask), self.ascending)


def _store_pair(kernel: Kernel, address: Value, key: Value, position: Value) -> None:
    kernel.store(address, key)
    kernel.store(address + 8, position)


def _insert(kernel: Kernel, pairs: Value, kept: Value, key: Value, position: Value) -> None:
    """Put a pair among the first `kept`, which are in order. One more is room to push into."""
    place = Variable(pairs + position.at_most(kept) * PAIR_BYTES)

    def goes_earlier() -> Value:
        before = (place.get() - PAIR_BYTES).at_least(pairs)
        earlier: Value = (place.get() > pairs) & (kernel.load(before, "int64") > key)
        return earlier

    with kernel.while_(goes_earlier):
        kernel.store(place.get(), kernel.load(place.get() - PAIR_BYTES, "int64", 2))
        place.set(place.get() - PAIR_BYTES)
    _store_pair(kernel, place.get(), key, position)


def _insert_all(kernel: Kernel, pairs: Value, kept: Value, line: _Line) -> None:
    """Few elements of a long line beat the last one kept, so whole vectors are passed over."""
    last, lanes = pairs + (kept - 1) * PAIR_BYTES, lanes_for("int64")
    with kernel.loop(line.length, lanes) as first:
        count = (line.length - first).at_most(lanes)
        keys = line.key(first, lanes, kernel.first_lanes(count, lanes))
        beats_last = (keys < kernel.load(last, "int64").repeated(lanes)).folded(operator.or_)
        with kernel.when((first < kept) | (line.step > 1) | beats_last), kernel.loop(count) as n:
            position = first + n
            key = line.key(position)
            with kernel.when((position < kept) | (key < kernel.load(last, "int64"))):
                _insert(kernel, pairs, kept, key, position)


def _store_runs(kernel: Kernel, pairs: Value, line: _Line) -> None:
    """Put each pair after as many as come before it in its run. Counting needs no branches."""
    keys, ranks, lanes = kernel.local_words(RUN), kernel.local_words(RUN), lanes_for("int64")
    with kernel.loop(line.length, RUN) as start:
        count = (line.length - start).at_most(RUN)
        with kernel.loop(count) as n:
            kernel.store(keys + 8 * n, line.key(start + n))
        with kernel.loop(count, lanes) as first:
            mask = kernel.first_lanes(count - first, lanes)
            own = kernel.load(keys + 8 * first, "int64", lanes, mask)
            places = first.repeated(lanes) + kernel.lane_numbers(lanes).astype("int64")
            rank = Variable(kernel.constant(0, "int64", lanes))
            with kernel.loop(count) as n:
                other = kernel.load(keys + 8 * n, "int64").repeated(lanes)
                wins_tie = other.compare("==", own) & (n.repeated(lanes) < places)
                rank.set(rank.get() + ((other < own) | wins_tie).astype("int64"))
            kernel.store(ranks + 8 * first, rank.get())
        with kernel.loop(count) as n:
            place = pairs + (start + kernel.load(ranks + 8 * n, "int64")) * PAIR_BYTES
            _store_pair(kernel, place, kernel.load(keys + 8 * n, "int64"), start + n)


def _merged(kernel: Kernel, pairs: Value, total: Value) -> Value:
    """Merge `total` bytes of runs, with as many after them to work in. Gives their address."""
    source, target = Variable(pairs), Variable(pairs + total)
    width = Variable(kernel.constant(RUN * PAIR_BYTES))
    with kernel.while_(lambda: width.get() < total):
        with kernel.loop(total, 2 * width.get()) as start:
            middle, end = (source.get() + (start + n * width.get()).at_most(total) for n in (1, 2))
            left, right = Variable(source.get() + start), Variable(middle)
            with kernel.loop(end - left.get(), PAIR_BYTES) as done:
                a, b = left.get(), right.get()
                keys = [kernel.load(x.at_most(end - PAIR_BYTES), "int64") for x in (a, b)]
                from_left = (b >= end) | ((a < middle) & (keys[0] <= keys[1]))
                pair = kernel.load(from_left.choose(a, b), "int64", 2)
                kernel.store(target.get() + start + done, pair)
                left.set(from_left.choose(a + PAIR_BYTES, a))
                right.set(from_left.choose(b, b + PAIR_BYTES))
        merged = target.get()
        target.set(source.get())
        source.set(merged)
        width.set(2 * width.get())
    return source.get()


@compiled
def order(
    kernel: Kernel, dtype: str, result: str, ascending: bool, few: bool, in_scratch: bool
) -> None:
    """The pairs are kept in scratch, or else in a second result."""
    lines, source = kernel.parameters(Lines), kernel.operand(0)
    pairs = kernel.scratch if in_scratch else kernel.operand(1)
    with kernel.parts() as part, kernel.loop(lines.lines_per_part) as number:
        line = part * lines.lines_per_part + number
        outer, column = line // lines.inner, line % lines.inner
        start = source + (outer * lines.length * lines.inner + column) * item_bytes(dtype)
        keys = _Line(start, lines.length, lines.inner, dtype, ascending)
        if few:
            _insert_all(kernel, pairs, lines.kept, keys)
        else:
            _store_runs(kernel, pairs, keys)
        ordered = pairs if few else _merged(kernel, pairs, lines.length * PAIR_BYTES)
        with kernel.loop(lines.kept) as rank:
            position = kernel.load(ordered + rank * PAIR_BYTES + 8, "int64")
            place = (outer * lines.kept + rank) * lines.inner + column
            kernel.store(kernel.out + place * item_bytes(result), position.astype(result))
