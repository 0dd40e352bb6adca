"""Kernels for products of more than a few rows. Both take a job (see jobs.py).

A block of the right operand is copied into scratch, as one *panel* for each strip of its columns,
where it is read in order and stays in the second cache. Six rows of the left operand then stay in
the nearest cache while they meet every panel, and their tile of the result lives in registers.
"""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from relaylite.runtime.vm.kernels import shuffling
from relaylite.runtime.vm.kernels.jobs import Job, strip_bytes
from relaylite.runtime.vm.kernels.simd import (
    Kernel,
    Value,
    Variable,
    compiled,
    item_bytes,
    vector_bytes,
)

_TILE_ROWS, _TILE_LANES = 6, 8
_BLOCK_BYTES = 192 << 10
#: A left operand this small stays near in any case, so each panel is used as soon as it is made.
_NEAR_BYTES = 16 << 10

#: The address of an element of a row of the left operand, by its place in the block
_Row = Callable[[Value], Value]


def _depths(k: Any, lanes: int) -> tuple[Any, Any]:
    """Into how many blocks `k` rows are cut, and the rows in each. For a number or a Value."""
    most = 384 if vector_bytes() < 64 else 160
    blocks = (k + (most - 1)) // most
    return blocks, ((k + blocks - 1) // blocks + (lanes - 1)) & -lanes


def bytes_of_a_strip(k: int, dtype: str) -> int:
    """As panels."""
    return math.prod(_depths(k, vector_bytes() // item_bytes(dtype))) * strip_bytes()


class _Block:
    """Rows `start` to `start + depth` of the right operand, and columns `first` to `stop`."""

    def __init__(self, job: Job) -> None:
        self.job, self.kernel = job, job.kernel
        self.vectors = job.strip // job.lanes
        self.address = (job.kernel.scratch + 63) & -64
        self.start = self.depth = self.first = self.stop = self._step = job.kernel.constant(0)

    def positions(self, k: Value, is_narrow: Value | None = None) -> Iterator[None]:
        """Move over a right operand of `k` rows. The caller's loop body is emitted once."""
        job, (blocks, even) = self.job, _depths(k, self.job.lanes)
        room, is_kept, scratch = even * strip_bytes(), job.panels > 0, self.address
        self._step = is_kept.choose(blocks * room, room)
        strips = (job.n + (job.strip - 1)) // job.strip
        groups = (strips - 1) // (k.like(_BLOCK_BYTES) // room) + 1
        width = ((strips - 1) // groups + 1) * job.strip
        if is_narrow is not None:
            width = is_narrow.choose(k.like(job.strip), width)
        with self.kernel.loop(job.n, width) as self.first:
            self.stop = (self.first + width).at_most(job.n)
            kept = job.panels + (self.kernel.first + self.first // job.strip) * self._step
            with self.kernel.loop(k, even) as self.start:
                self.address = is_kept.choose(kept + self.start * strip_bytes(), scratch)
                self.depth = (k - self.start).at_most(even)
                yield

    def _panels(self) -> Iterator[tuple[Value, Value]]:
        """Each one's first column and address. The caller's loop body is emitted once."""
        panel = Variable(self.address)
        with self.kernel.loop(self.stop - self.first, self.job.strip) as offset:
            yield self.first + offset, panel.get()
            panel.set(panel.get() + self._step)

    def _mask(self, column: Value, vector: int) -> Value:
        return self.kernel.first_lanes(
            self.job.n - column - vector * self.job.lanes, self.job.lanes
        )

    def copy_rows(self, row_address: Callable[[Value], Value]) -> None:
        """A few rows at a time, so that both the rows and the panels are crossed in order."""
        kernel, job = self.kernel, self.job
        with kernel.loop(self.depth, 8) as top:
            for column, panel in self._panels():
                masks = [self._mask(column, vector) for vector in range(self.vectors)]
                with kernel.loop((self.depth - top).at_most(8)) as row:
                    source = row_address(self.start + top + row) + column * job.size
                    later = (top + row + 8).at_most(self.depth - 1)  # Rows may lie far apart.
                    kernel.prefetch(row_address(self.start + later) + column * job.size)
                    for vector, mask in enumerate(masks):
                        offset = vector * vector_bytes()
                        values = kernel.load(source + offset, job.dtype, job.lanes, mask)
                        kernel.store(panel + (top + row) * strip_bytes() + offset, values)

    def copy_columns(self) -> None:
        """From a matrix stored as [n, k], one square of vectors at a time."""
        kernel, job, lanes, size = self.kernel, self.job, self.job.lanes, self.job.size
        for column, panel in self._panels():
            with kernel.loop((job.n - column).at_most(job.strip), lanes) as first:
                # Past the end, the last column is read again, and its result is never stored.
                columns = [(column + first + lane).at_most(job.n - 1) for lane in range(lanes)]
                sources = [job.matrix + x * job.stride + self.start * size for x in columns]
                with kernel.loop(self.depth, lanes) as row:
                    ahead = sources[0] + lanes * (
                        job.stride + row * size
                    )  # in the next square's rows
                    for line in range(0, lanes * vector_bytes(), 64):
                        kernel.prefetch(ahead + line)
                    mask = kernel.first_lanes(self.depth - row, lanes)
                    square = [kernel.load(s + row * size, job.dtype, lanes, mask) for s in sources]
                    for offset, values in enumerate(shuffling.transposed(square)):
                        kernel.store(panel + (row + offset) * strip_bytes() + first * size, values)

    def multiply(
        self,
        rows: Value,
        left: Callable[[Value, int], list[_Row]],
        output: Callable[[Value], Value],
    ) -> None:
        """Add to, or set, the block's columns of each row of the result. `left(first, count)`
        gives rows of the left operand, and `output(row)` the address of a row of the result."""
        kernel, job = self.kernel, self.job
        for first, tile_rows in _even_tiles(rows):
            for height in kernel.cases(tile_rows, range(1, _TILE_ROWS + 1)):
                lefts, outputs = left(first, height), [output(first + n) for n in range(height)]
                for column, panel in self._panels():
                    for out in outputs:
                        kernel.prefetch(out + (column + job.strip - 1) * job.size)
                    needed = ((job.n - column + (job.lanes - 1)) // job.lanes).at_most(self.vectors)
                    for vectors in kernel.cases(needed, range(1, self.vectors + 1)):
                        sums = self._tile(lefts, panel, vectors)
                        self._store(outputs, column, sums)

    def _tile(self, lefts: list[_Row], panel: Value, vectors: int) -> list[list[Value]]:
        kernel, dtype, lanes = self.kernel, self.job.dtype, self.job.lanes
        sums = [[Variable(kernel.constant(0, dtype, lanes)) for _ in range(vectors)] for _ in lefts]
        is_whole = (len(lefts), vectors) == (_TILE_ROWS, self.vectors)
        for index in _unrolled(self.depth, 4 if is_whole else 1):
            strip = panel + index * strip_bytes()
            rights = [kernel.load(strip + n * vector_bytes(), dtype, lanes) for n in range(vectors)]
            for left, row_sums in zip(lefts, sums, strict=True):
                factor = kernel.load(left(index), dtype).repeated(lanes)
                for right, total in zip(rights, row_sums, strict=True):
                    total.set(factor.times_plus(right, total.get()))
        return [[total.get() for total in row_sums] for row_sums in sums]

    def _store(self, outputs: list[Value], column: Value, sums: list[list[Value]]) -> None:
        kernel, job, last = self.kernel, self.job, len(sums[0]) - 1
        for adding in kernel.branches((job.accumulates | self.start) > 0):
            # A masked store is many times slower on some processors.
            for whole in kernel.branches(job.n - column >= (last + 1) * job.lanes):
                masks = [*[None] * last, None if whole else self._mask(column, last)]
                for out, row_sums in zip(outputs, sums, strict=True):
                    for vector, (total, mask) in enumerate(zip(row_sums, masks, strict=True)):
                        place = out + column * job.size + vector * vector_bytes()
                        if adding:
                            total += kernel.load(place, job.dtype, job.lanes, mask)
                        kernel.store(place, total, mask)


def _unrolled(count: Value, times: int) -> Iterator[Value]:
    """Count from 0, with the caller's loop body emitted `times` times, and once for the rest."""
    whole = count & -times
    with count.kernel.loop(whole, times) as index:
        yield from (index + offset for offset in range(times))
    if times > 1:
        with count.kernel.loop(count - whole) as index:
            yield whole + index


def _even_tiles(rows: Value) -> Iterator[tuple[Value, Value]]:
    """Each tile's first row and height. The last few share what is left, as a tile of under four
    rows waits for its own sums. The caller's loop body is emitted once."""
    kernel, start = rows.kernel, Variable(rows.like(0))
    with kernel.while_(lambda: start.get() < rows):
        first = start.get()
        left = rows - first
        spare = (left + (_TILE_ROWS - 1)) // _TILE_ROWS * _TILE_ROWS - left
        evened = (left > _TILE_ROWS) & (left <= 3 * _TILE_ROWS) & (spare > 2)
        height = evened.choose(rows.like(4), left.at_most(_TILE_ROWS))
        yield first, height
        start.set(first + height)


def _element(start: Value, step: int, index: Value) -> Value:
    address: Value = start + index * step
    return address


@compiled
def many_rows(kernel: Kernel, transposed: bool, dtype: str) -> None:
    """Each pair is a row's input and output. The matrix is the weight, [k, n] or [n, k]."""
    job = Job(kernel, dtype, transposed=transposed)
    block = _Block(job)

    def left(first: Value, count: int) -> list[_Row]:
        starts = (job.left(first + row) + block.start * job.size for row in range(count))
        return [partial(_element, start, job.size) for start in starts]

    for _ in block.positions(
        job.k, job.count * job.k * job.size <= _NEAR_BYTES if transposed else None
    ):
        with kernel.when(job.has_panels ^ 1):
            if transposed:
                block.copy_columns()
            else:
                block.copy_rows(lambda row: job.matrix + row * job.stride)
        block.multiply(job.count, left, job.right)


@compiled
def outer_products(kernel: Kernel, dtype: str) -> None:
    """Sum the outer products of the pairs of rows in the matrix."""
    job = Job(kernel, dtype)
    block = _Block(job)
    gathered, step = block.address + _BLOCK_BYTES, _TILE_LANES * job.size

    def left(first: Value, count: int) -> list[_Row]:
        """The rows of a transposed operand are a few elements of each term, so gather those."""
        mask = kernel.first_lanes(job.k - first, _TILE_LANES)
        with kernel.loop(block.depth) as term:
            source = job.left(block.start + term) + first * job.size
            kernel.prefetch(source + 64)
            kernel.store(gathered + term * step, kernel.load(source, dtype, _TILE_LANES, mask))
        return [partial(_element, gathered + row * job.size, step) for row in range(count)]

    for _ in block.positions(job.count):
        block.copy_rows(job.right)
        block.multiply(job.k, left, lambda row: job.matrix + row * job.stride)
