"""The kernel that orders the positions along an axis: a stable sort of (key, position) pairs."""

from typing import NamedTuple

from relaylite.runtime.vm.kernels.simd import Kernel, Value, Variable, compiled, item_bytes

PAIR_BYTES = 16
#: To keep up to this many of the first elements, inserting each beats merging them all.
FEW = 24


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


def _merged(kernel: Kernel, pairs: Value, total: Value) -> Value:
    """Sort `total` bytes of pairs, with as many after them to work in. Gives their address."""
    source, target = Variable(pairs), Variable(pairs + total)
    width = Variable(kernel.constant(PAIR_BYTES))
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
        with kernel.loop(lines.length) as position:
            place = (outer * lines.length + position) * lines.inner + column
            key = _key(kernel.load(source + place * item_bytes(dtype), dtype), ascending)
            if few:
                _insert(kernel, pairs, lines.kept, key, position)
            else:
                _store_pair(kernel, pairs + position * PAIR_BYTES, key, position)
        ordered = pairs if few else _merged(kernel, pairs, lines.length * PAIR_BYTES)
        with kernel.loop(lines.kept) as rank:
            position = kernel.load(ordered + rank * PAIR_BYTES + 8, "int64")
            place = (outer * lines.kept + rank) * lines.inner + column
            kernel.store(kernel.out + place * item_bytes(result), position.astype(result))
