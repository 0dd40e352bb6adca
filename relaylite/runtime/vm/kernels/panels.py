"""Kernels for products of middling size, which BLAS could only take after gathering their rows.

Both take (addresses, count, matrix, n, k, accumulate), where `addresses` lists `count` pairs. The
right operand is copied, one strip of columns at a time, into the *panel* that follows that list,
where it is aligned and stays in the nearest cache. A tile of the result then lives in registers
while the panel is read once.
"""

from collections.abc import Callable, Iterator

from relaylite.runtime.vm.kernels.simd import (
    Kernel,
    Value,
    Variable,
    compiled,
    item_bytes,
    vector_bytes,
)
from relaylite.runtime.vm.layout import PANEL_BYTES, PANEL_OFFSET

_TILE_ROWS = 6


class _Panel:
    """Rows `start` to `start + depth` of the right operand, from column `column` on."""

    def __init__(self, kernel: Kernel, dtype: str) -> None:
        self.kernel, self.dtype, self.size = kernel, dtype, item_bytes(dtype)
        self.lanes = vector_bytes() // self.size
        self.vectors = 4 if vector_bytes() == 64 else 2  # what the registers can hold
        self.row_bytes = self.vectors * vector_bytes()
        self.n, self.address = kernel.arguments[3], kernel.arguments[0] + PANEL_OFFSET
        self.start = self.depth = self.column = kernel.constant(0)

    def positions(self, k: Value) -> Iterator[None]:
        """Move over a right operand of `k` rows. The caller's loop body is emitted once."""
        most = PANEL_BYTES // self.row_bytes
        blocks = (k + (most - 1)) // most
        even = ((k + blocks - 1) // blocks + (self.lanes - 1)) & -self.lanes
        with self.kernel.loop(k, even) as self.start:
            self.depth = (k - self.start).at_most(even)
            with self.kernel.loop(self.n, self.vectors * self.lanes) as self.column:
                yield

    def _mask(self, vector: int) -> Value:
        return self.kernel.first_lanes(self.n - self.column - vector * self.lanes, self.lanes)

    def copy_rows(self, row_address: Callable[[Value], Value]) -> None:
        masks = [self._mask(vector) for vector in range(self.vectors)]
        with self.kernel.loop(self.depth) as row:
            source = row_address(self.start + row) + self.column * self.size
            for vector, mask in enumerate(masks):
                offset = vector * vector_bytes()
                values = self.kernel.load(source + offset, self.dtype, self.lanes, mask)
                self.kernel.store(self.address + row * self.row_bytes + offset, values)

    def copy_columns(self, matrix: Value, k: Value) -> None:
        """From a matrix stored as [n, k], one square of vectors at a time."""
        kernel, lanes, size = self.kernel, self.lanes, self.size
        with kernel.loop((self.n - self.column).at_most(self.vectors * lanes), lanes) as first:
            # Past the end, the last column is read again, and its result is never stored.
            columns = [(self.column + first + lane).at_most(self.n - 1) for lane in range(lanes)]
            sources = [matrix + (column * k + self.start) * size for column in columns]
            with kernel.loop(self.depth, lanes) as row:
                mask = kernel.first_lanes(self.depth - row, lanes)
                square = [kernel.load(s + row * size, self.dtype, lanes, mask) for s in sources]
                for offset, values in enumerate(_transposed(square)):
                    place = self.address + (row + offset) * self.row_bytes + first * size
                    kernel.store(place, values)

    def multiply(
        self,
        rows: Value,
        left: Callable[[Value], Callable[[Value], Value]],
        output: Callable[[Value], Value],
    ) -> None:
        """Add to, or set, the panel's columns of each row of the result. `left(row)(index)` is
        the address of an element of the left operand, and `output(row)` that of a result's row."""
        kernel = self.kernel
        needed = ((self.n - self.column + (self.lanes - 1)) // self.lanes).at_most(self.vectors)
        for vectors in kernel.cases(needed, range(1, self.vectors + 1)):
            with kernel.loop(rows, _TILE_ROWS) as first:
                remaining = (rows - first).at_most(_TILE_ROWS)
                for height in kernel.cases(remaining, range(1, _TILE_ROWS + 1)):
                    tile = [first + row for row in range(height)]
                    sums = self._tile([left(row) for row in tile], vectors)
                    self._store([output(row) for row in tile], sums)

    def _tile(self, lefts: list[Callable[[Value], Value]], vectors: int) -> list[list[Value]]:
        kernel, dtype, lanes = self.kernel, self.dtype, self.lanes
        sums = [[Variable(kernel.constant(0, dtype, lanes)) for _ in range(vectors)] for _ in lefts]
        with kernel.loop(self.depth) as index:
            strip = self.address + index * self.row_bytes
            rights = [kernel.load(strip + n * vector_bytes(), dtype, lanes) for n in range(vectors)]
            for left, row_sums in zip(lefts, sums, strict=True):
                factor = kernel.load(left(self.start + index), dtype).repeated(lanes)
                for right, total in zip(rights, row_sums, strict=True):
                    total.set(factor.times_plus(right, total.get()))
        return [[total.get() for total in row_sums] for row_sums in sums]

    def _store(self, outputs: list[Value], sums: list[list[Value]]) -> None:
        masks = [*[None] * (len(sums[0]) - 1), self._mask(len(sums[0]) - 1)]
        accumulate = (self.kernel.arguments[5] | self.start) > 0
        for adding in self.kernel.cases(accumulate, (False, True)):
            for out, row_sums in zip(outputs, sums, strict=True):
                for vector, (total, mask) in enumerate(zip(row_sums, masks, strict=True)):
                    place = out + self.column * self.size + vector * vector_bytes()
                    if adding:
                        total += self.kernel.load(place, self.dtype, self.lanes, mask)
                    self.kernel.store(place, total, mask)


def _transposed(square: list[Value]) -> list[Value]:
    """Each round swaps the off-diagonal blocks of one size."""
    lanes = span = len(square)
    while span := span // 2:
        low = [lane + (lanes - span) * bool(lane & span) for lane in range(lanes)]
        high = [pick + span for pick in low]
        square = [
            square[row & ~span].shuffled(high if row & span else low, square[row | span])
            for row in range(lanes)
        ]
    return square


def _listed(kernel: Kernel, index: Value, side: int) -> Value:
    return kernel.load(kernel.arguments[0] + index * 16 + side * 8, "int64")


@compiled
def many_rows(kernel: Kernel, transposed: bool, dtype: str) -> None:
    """Each listed pair is a row's input and output. `matrix` is the weight, [k, n] or [n, k]."""
    _, rows, weight, n, k, _ = kernel.arguments
    panel = _Panel(kernel, dtype)

    def left(row: Value) -> Callable[[Value], Value]:
        source = _listed(kernel, row, 0)
        return lambda index: source + index * panel.size

    for _ in panel.positions(k):
        if transposed:
            panel.copy_columns(weight, k)
        else:
            panel.copy_rows(lambda row: weight + row * n * panel.size)
        panel.multiply(rows, left, lambda row: _listed(kernel, row, 1))


@compiled
def outer_products(kernel: Kernel, dtype: str) -> None:
    """Sum the outer products of the listed pairs of rows, of k and n elements, in `matrix`."""
    _, terms, out, n, k, _ = kernel.arguments
    panel = _Panel(kernel, dtype)
    for _ in panel.positions(terms):
        panel.copy_rows(lambda term: _listed(kernel, term, 1))
        panel.multiply(
            k,
            lambda row: lambda term: _listed(kernel, term, 0) + row * panel.size,
            lambda row: out + row * n * panel.size,
        )
