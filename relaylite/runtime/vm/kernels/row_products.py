"""Kernels that multiply a few rows by a weight, where repacking it would take most of the time.

Both take (addresses, rows, weight, n, k, backwards). `addresses` lists each row's input and
output, so nothing is gathered or scattered. The weight is read once, from its end if `backwards`.
"""

from collections.abc import Iterator

from relaylite.runtime.vm.kernels.simd import (
    Kernel,
    Value,
    Variable,
    compiled,
    item_bytes,
    vector_bytes,
)

#: Weight rows that are read side by side
_STREAMS = 4
_NEAR_BYTES = 20 << 10


def most_rows(transposed: bool, k: int) -> int:
    """Beyond this many rows, copying the weight into panels pays."""
    if vector_bytes() < 64:
        return 9
    return (64 if k >= 256 else 18) if transposed else 24


def _row_tiles(kernel: Kernel, most: int) -> Iterator[list[tuple[Value, Value]]]:
    """Cover the rows by tiles. The caller's body is emitted for each tile height up to `most`,
    and is given the input and output address of each row."""
    addresses, rows = kernel.arguments[:2]
    with kernel.loop(rows, most) as first:
        height = (rows - first).at_most(most)
        for count in kernel.cases(height, range(1, most + 1)):
            pairs = [addresses + (first + row) * 16 for row in range(count)]
            yield [(kernel.load(pair, "int64"), kernel.load(pair + 8, "int64")) for pair in pairs]


def _in_direction(kernel: Kernel, start: Value, stop: Value, step: Value | int) -> Value:
    """The start of a loop's tile, counted from the last tile if the pass goes backwards."""
    backwards = kernel.arguments[5].astype("bool")
    return backwards.choose((stop - 1) // step * step - start, start)


def _skew(kernel: Kernel, length: Value, size: int) -> Value:
    """By how many elements each row of the weight misses the start of a vector, if all do alike.

    Starting that much early keeps loads from straddling cache lines. It only rotates the lanes,
    which `_sums` pairs by halves, so a result never depends on an address.
    """
    skew = (kernel.arguments[2] & (vector_bytes() - 1)) // size
    alike: Value = (length * size & (vector_bytes() - 1)).compare("==", 0)
    return alike.choose(skew, kernel.constant(0))


def _sums(vectors: list[Value]) -> Value:
    """One vector whose lanes are the sums of the given ones, which are a power of two."""
    lanes = span = vectors[0].lanes or 1
    while span > 1:
        span //= 2
        paired = len(vectors) > 1
        low = [lane for lane in range(lanes * (1 + paired)) if not lane & span]
        high = [lane + span for lane in low]
        pairs = zip(vectors[::2], vectors[paired::2], strict=True)
        vectors = [a.shuffled(low, b) + a.shuffled(high, b) for a, b in pairs]
        lanes = len(low)
    return vectors[0]


def _dot_products(
    kernel: Kernel,
    dtype: str,
    tile: list[tuple[Value, Value]],
    first: Value,
    count: int,
    ahead: Value | None = None,
) -> None:
    """Of each row of a tile with `count` rows of the weight, whose row `ahead` is prefetched."""
    _, _, weight, n, k, _ = kernel.arguments
    size = item_bytes(dtype)
    lanes = vector_bytes() // size
    # Past the end, the last row is read again and its result is not stored.
    streams = [weight + (first + j).at_most(n - 1) * k * size for j in range(count)]
    partials = [[Variable(kernel.constant(0, dtype, lanes)) for _ in streams] for _ in tile]
    for index, mask in kernel.strips(k, lanes, _skew(kernel, k, size)):
        if ahead is not None:
            kernel.prefetch(weight + (ahead * k + index) * size)
        xs = [kernel.load(source + index * size, dtype, lanes, mask) for source, _ in tile]
        for column, stream in enumerate(streams):
            w = kernel.load(stream + index * size, dtype, lanes, mask)
            for x, row_partials in zip(xs, partials, strict=True):
                row_partials[column].set(x.times_plus(w, row_partials[column].get()))
    stored = kernel.first_lanes(n - first, count)
    for (_, out), row_partials in zip(tile, partials, strict=True):
        kernel.store(out + first * size, _sums([p.get() for p in row_partials]), stored)


@compiled
def rows_by_transposed(kernel: Kernel, dtype: str) -> None:
    """For a weight stored as [n, k], as in `nn.dense`: tiles of dot products."""
    addresses, rows, _, n, k, backwards = kernel.arguments
    with kernel.when(rows.compare("==", 1)):
        # A recurrence's step. It has registers to spare for more of the weight at once.
        count = min(2 * _STREAMS, vector_bytes() // item_bytes(dtype))
        row = kernel.load(addresses, "int64"), kernel.load(addresses + 8, "int64")
        with kernel.loop(n, count) as step:
            _dot_products(kernel, dtype, [row], _in_direction(kernel, step, n, count), count)
    # What is read again should be in the nearest cache: all the rows if they fit, else one tile.
    rows_fit = rows * k * item_bytes(dtype) <= _NEAR_BYTES
    span = rows_fit.choose(kernel.constant(_STREAMS), kernel.constant(8 * _STREAMS))
    with kernel.when(rows > 1), kernel.loop(n, span) as step:
        start = _in_direction(kernel, step, n, span)
        tiles = Variable(kernel.constant(0))
        for tile in _row_tiles(kernel, 6 if vector_bytes() == 64 else 3):
            # Each tile fetches its share of the next span, which the first would have to wait for.
            share = backwards.astype("bool").choose(-span, span) + (tiles.get() & (_STREAMS - 1))
            tiles.set(tiles.get() + 1)
            with kernel.loop((n - start).at_most(span), _STREAMS) as offset:
                first = start + offset
                ahead = first + share if len(tile) > 2 else None
                _dot_products(kernel, dtype, tile, first, _STREAMS, ahead)


def _one_row_by_plain(kernel: Kernel, dtype: str) -> None:
    """Add multiples of the weight's rows to the output, so that the weight is read in order."""
    addresses, _, weight, n, k, _ = kernel.arguments
    size = item_bytes(dtype)
    lanes = vector_bytes() // size
    source, out = kernel.load(addresses, "int64"), kernel.load(addresses + 8, "int64")
    skew = _skew(kernel, n, size)
    for index, mask in kernel.strips(n, lanes):
        kernel.store(out + index * size, kernel.constant(0, dtype, lanes), mask)

    def add_rows(first: Value, count: int) -> None:
        rows = [first + offset for offset in range(count)]
        factors = [kernel.load(source + row * size, dtype).repeated(lanes) for row in rows]
        for index, mask in kernel.strips(n, lanes, skew):
            total = kernel.load(out + index * size, dtype, lanes, mask)
            for row, factor in zip(rows, factors, strict=True):
                values = kernel.load(weight + (row * n + index) * size, dtype, lanes, mask)
                total = values.times_plus(factor, total)
            kernel.store(out + index * size, total, mask)

    whole = k & -_STREAMS
    with kernel.loop(whole, _STREAMS) as step:
        add_rows(_in_direction(kernel, step, whole, _STREAMS), _STREAMS)
    with kernel.loop(k - whole) as step:
        add_rows(whole + step, 1)


@compiled
def rows_by_plain(kernel: Kernel, dtype: str) -> None:
    """For a weight stored as [k, n], as in a backward pass: strips of columns held in registers."""
    _, rows, weight, n, k, _ = kernel.arguments
    size = item_bytes(dtype)
    lanes = vector_bytes() // size
    offsets = range(0, lanes * (4 if vector_bytes() == 64 else 2), lanes)
    width = len(offsets) * lanes
    with kernel.when(rows.compare("==", 1)):
        _one_row_by_plain(kernel, dtype)
    with kernel.when(rows > 1), kernel.loop(n, width) as step:
        first = _in_direction(kernel, step, n, width)
        masks = [kernel.first_lanes(n - first - offset, lanes) for offset in offsets]
        for tile in _row_tiles(kernel, 6 if vector_bytes() == 64 else 4):
            partials = [[Variable(kernel.constant(0, dtype, lanes)) for _ in masks] for _ in tile]
            with kernel.loop(k) as index:
                strip = weight + (index * n + first) * size
                weights = [
                    kernel.load(strip + offset * size, dtype, lanes, mask)
                    for offset, mask in zip(offsets, masks, strict=True)
                ]
                for (source, _), row_partials in zip(tile, partials, strict=True):
                    x = kernel.load(source + index * size, dtype).repeated(lanes)
                    for w, partial in zip(weights, row_partials, strict=True):
                        partial.set(x.times_plus(w, partial.get()))
            for (_, out), row_partials in zip(tile, partials, strict=True):
                for offset, mask, partial in zip(offsets, masks, row_partials, strict=True):
                    kernel.store(out + (first + offset) * size, partial.get(), mask)
