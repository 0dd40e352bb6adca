"""Kernels that multiply a few rows by a weight, where repacking it would take most of the time.

Both take a job of inputs and outputs (see jobs.py), and read the weight once.
"""

from collections.abc import Iterator

from relaylite.runtime.vm.kernels.jobs import Job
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
#: Adding more terms than this one after another loses digits. Panels add them in blocks.
_LONGEST_RUN = 4096


def most_rows(transposed: bool, k: int) -> int:
    """Beyond this many rows, copying the weight into panels pays."""
    if not transposed and k > _LONGEST_RUN:
        return 0
    if vector_bytes() < 64:
        return 9
    return (64 if k >= 256 else 18) if transposed else 24


def _row_tiles(job: Job, most: int) -> Iterator[list[tuple[Value, Value]]]:
    """Cover the rows by tiles. The caller's body is emitted for each tile height up to `most`,
    and is given the input and output address of each row."""
    with job.kernel.loop(job.count, most) as first:
        height = (job.count - first).at_most(most)
        for count in job.kernel.cases(height, range(1, most + 1)):
            yield [(job.left(first + row), job.right(first + row)) for row in range(count)]


def _in_direction(job: Job, start: Value, stop: Value, step: Value | int) -> Value:
    """The start of a loop's tile, counted from the last tile if the pass goes backwards."""
    chosen: Value = job.backwards.choose((stop - 1) // step * step - start, start)
    return chosen


def _skew(job: Job, length: Value) -> Value:
    """By how many elements each row of the weight misses the start of a vector, if all do alike.

    Starting that much early keeps loads from straddling cache lines. It only rotates the lanes,
    which `_sums` pairs by halves, so a result never depends on an address.
    """
    skew = (job.matrix & (vector_bytes() - 1)) // job.size
    alike: Value = ((length * job.size | job.stride) & (vector_bytes() - 1)).compare("==", 0)
    return alike.choose(skew, job.kernel.constant(0))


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
    job: Job,
    tile: list[tuple[Value, Value]],
    first: Value,
    count: int,
    ahead: Value | None = None,
) -> None:
    """Of each row of a tile with `count` rows of the weight, whose row `ahead` is prefetched."""
    kernel, dtype, size, lanes, weight, n = (
        job.kernel,
        job.dtype,
        job.size,
        job.lanes,
        job.matrix,
        job.n,
    )
    # Past the end, the last row is read again and its result is not stored.
    streams = [weight + (first + j).at_most(n - 1) * job.stride for j in range(count)]
    partials = [[Variable(kernel.constant(0, dtype, lanes)) for _ in streams] for _ in tile]
    for index, mask in kernel.strips(job.k, lanes, _skew(job, job.k)):
        if ahead is not None:
            kernel.prefetch(weight + ahead * job.stride + index * size)
        xs = [kernel.load(source + index * size, dtype, lanes, mask) for source, _ in tile]
        for column, stream in enumerate(streams):
            w = kernel.load(stream + index * size, dtype, lanes, mask)
            for x, row_partials in zip(xs, partials, strict=True):
                row_partials[column].set(x.times_plus(w, row_partials[column].get()))
    for (_, out), row_partials in zip(tile, partials, strict=True):
        job.store(out + first * size, _sums([p.get() for p in row_partials]), n - first)


@compiled
def rows_by_transposed(kernel: Kernel, dtype: str) -> None:
    """For a weight stored as [n, k], as in `nn.dense`: tiles of dot products."""
    job = Job(kernel, dtype, transposed=True)
    rows, n, k = job.count, job.n, job.k
    with kernel.when(rows.compare("==", 1)):
        # A recurrence's step. It has registers to spare for more of the weight at once.
        count = min(2 * _STREAMS, vector_bytes() // item_bytes(dtype))
        row = job.left(kernel.constant(0)), job.right(kernel.constant(0))
        with kernel.loop(n, count) as step:
            _dot_products(job, [row], _in_direction(job, step, n, count), count)
    # What is read again should be in the nearest cache: all the rows if they fit, else one tile.
    rows_fit = rows * k * item_bytes(dtype) <= _NEAR_BYTES
    span = rows_fit.choose(kernel.constant(_STREAMS), kernel.constant(8 * _STREAMS))
    with kernel.when(rows > 1), kernel.loop(n, span) as step:
        start = _in_direction(job, step, n, span)
        tiles = Variable(kernel.constant(0))
        for tile in _row_tiles(job, 6 if vector_bytes() == 64 else 3):
            # Each tile fetches its share of the next span, which the first would have to wait for.
            share = job.backwards.choose(-span, span) + (tiles.get() & (_STREAMS - 1))
            tiles.set(tiles.get() + 1)
            with kernel.loop((n - start).at_most(span), _STREAMS) as offset:
                first = start + offset
                ahead = first + share if len(tile) > 2 else None
                _dot_products(job, tile, first, _STREAMS, ahead)


def _one_row_by_plain(job: Job) -> None:
    """Add multiples of the weight's rows to the output, so that the weight is read in order."""
    kernel, dtype, size, lanes, n, k = job.kernel, job.dtype, job.size, job.lanes, job.n, job.k
    source, out = job.left(kernel.constant(0)), job.right(kernel.constant(0))
    skew = _skew(job, n)
    for index, mask in kernel.strips(n, lanes):
        kernel.store(out + index * size, kernel.constant(0, dtype, lanes), mask)

    def add_rows(first: Value, count: int) -> None:
        rows = [first + offset for offset in range(count)]
        factors = [kernel.load(source + row * size, dtype).repeated(lanes) for row in rows]
        for index, mask in kernel.strips(n, lanes, skew):
            total = kernel.load(out + index * size, dtype, lanes, mask)
            for row, factor in zip(rows, factors, strict=True):
                values = kernel.load(
                    job.matrix + row * job.stride + index * size, dtype, lanes, mask
                )
                total = values.times_plus(factor, total)
            kernel.store(out + index * size, total, mask)

    whole = k & -_STREAMS
    with kernel.loop(whole, _STREAMS) as step:
        add_rows(_in_direction(job, step, whole, _STREAMS), _STREAMS)
    with kernel.loop(k - whole) as step:
        add_rows(whole + step, 1)


@compiled
def rows_by_plain(kernel: Kernel, dtype: str) -> None:
    """For a weight stored as [k, n], as in a backward pass: strips of columns held in registers."""
    job = Job(kernel, dtype)
    # A strip of a wide weight is a few bytes of each row, which nothing fetches ahead.
    streams = job.count.compare("==", 1) & (job.stride * job.k > _NEAR_BYTES * 4)
    with kernel.when(streams):
        _one_row_by_plain(job)
    with kernel.when(streams ^ 1):
        for rows in kernel.cases(job.count.at_most(3), (1, 2, 3)):
            _strips(job, {1: 1, 2: 2, 3: 6 if vector_bytes() == 64 else 4}[rows])


def _strips(job: Job, height: int) -> None:
    kernel, dtype, size, lanes = job.kernel, job.dtype, job.size, job.lanes
    # With few rows, wider strips give the multipliers enough independent sums.
    width = {1: 8 * lanes, 2: 4 * lanes}.get(height, job.strip)
    offsets = range(0, width, lanes)
    with kernel.loop(job.n, width) as step:
        first = _in_direction(job, step, job.n, width)
        for whole in kernel.branches(job.n - first >= width):
            masks = [
                None if whole else kernel.first_lanes(job.n - first - x, lanes) for x in offsets
            ]
            for tile in _row_tiles(job, height):
                partials = [
                    [Variable(kernel.constant(0, dtype, lanes)) for _ in masks] for _ in tile
                ]
                with kernel.loop(job.k) as index:
                    strip = job.matrix + index * job.stride + first * size
                    xs = [
                        kernel.load(source + index * size, dtype).repeated(lanes)
                        for source, _ in tile
                    ]
                    for column, (offset, mask) in enumerate(zip(offsets, masks, strict=True)):
                        w = kernel.load(strip + offset * size, dtype, lanes, mask)
                        for x, row_partials in zip(xs, partials, strict=True):
                            row_partials[column].set(x.times_plus(w, row_partials[column].get()))
                for (_, out), row_partials in zip(tile, partials, strict=True):
                    for offset, partial in zip(offsets, row_partials, strict=True):
                        place, left = out + (first + offset) * size, job.n - first - offset
                        with kernel.when(left > 0):
                            job.store(place, partial.get(), left)
