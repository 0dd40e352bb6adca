"""A matrix product whose three matrices are scattered through memory, which is what convolves.

An element's address is the sum of an offset for its row and one for its column, read from tables:

    out[rows[i] + j * out_step] = sum over k of
        left[rows[i] + depth[k]] * right[depth[k] + j * right_step]

For a convolution, a row is a place of the window, a column is a filter, and the depth runs over
the channels and the window. So `left` is the matrix of patches, read where it lies in the image
and never copied. A strip of `right` is copied into a panel, as in `panels`, and its results gather
in scratch memory until they are moved to `out`.

If `left` also moves by one element with each column, the product is *lanewise*. That serves
a convolution with too few filters to fill a vector: its columns are groups, or adjacent places.
"""

from functools import reduce
from operator import and_
from typing import Any, NamedTuple

from relaylite.ir.tensor import Array
from relaylite.runtime.vm.kernels.jobs import strip_bytes
from relaylite.runtime.vm.kernels.shuffling import transposed
from relaylite.runtime.vm.kernels.simd import (
    Kernel,
    Value,
    Variable,
    compiled,
    item_bytes,
    vector_bytes,
)

#: The most rows in a piece, and how far past the end of a table the kernel may read.
PIECE_ROWS, TABLE_SLACK = 384, 16
ENTRY_BYTES = 16
_PANEL_BYTES = 20 << 10


class Contraction(NamedTuple):
    """A part is one strip of columns of one piece. Steps and offsets are in bytes."""

    pieces: Array
    tables: Array
    strips: int
    out_step: int
    right_step: int


class Piece(NamedTuple):
    """Some rows of one product: where its matrices start, and the place and length of each table.

    An entry is an offset in `left`, then one in `out` for a row, or else in `right`. The depth is
    walked once for each of the `rounds`, whose offsets are added to it.
    """

    out: int
    left: int
    right: int
    columns: int
    rows_at: int
    rows: int
    rounds_at: int
    rounds: int
    depth_at: int
    depth: int


def strip_columns(dtype: str) -> int:
    return strip_bytes() // item_bytes(dtype)


def scratch_bytes(rows: int, dtype: str, sum_dtype: str) -> int:
    return _PANEL_BYTES + (rows + TABLE_SLACK) * strip_columns(dtype) * item_bytes(sum_dtype)


class _Table(NamedTuple):
    address: Value
    length: Value

    def entry(self, index: Value, side: int) -> Value:
        return index.kernel.load(self.address + index * ENTRY_BYTES + side * 8, "int64")


class _Strip:
    """Emits the work on `columns` adjacent columns."""

    def __init__(self, kernel: Kernel, columns: Value, dtype: str, sum_dtype: str) -> None:
        self.kernel, self.columns, self.dtype, self.sum_dtype = kernel, columns, dtype, sum_dtype
        self.size = item_bytes(dtype)
        self.lanes, self.width = vector_bytes() // self.size, strip_columns(dtype)

    def in_panel(self, line: Value, column: Any) -> Value:
        place: Value = self.kernel.scratch + (line * self.width + column) * self.size
        return place

    def in_sums(self, line: Value, column: Any) -> Value:
        offset = (line * self.width + column) * item_bytes(self.sum_dtype)
        place: Value = self.kernel.scratch + _PANEL_BYTES + offset
        return place

    def move(self, lines: _Table, matrix: Value, step: Value, *, outward: bool) -> None:
        """Copy the lines of a matrix into the panel, or the sums out into them.

        Past the last column, that one is read again, and it is written last.
        """
        kernel, lanes, size = self.kernel, self.lanes, self.size
        held = self.in_sums if outward else self.in_panel

        def copy(inside: list[Value], outside: list[Value], count: int | None, turn: Any) -> None:
            sources, targets = (inside, outside) if outward else (outside, inside)
            dtype = self.sum_dtype if outward else self.dtype
            values = turn([kernel.load(at, dtype, count).astype(self.dtype) for at in sources])
            for target, value in reversed(list(zip(targets, values, strict=True))):
                kernel.store(target, value)

        with kernel.loop(self.columns, lanes) as column:
            start, last = matrix + column * step, self.columns - column - 1
            by_lines = step.compare("==", size) & (last >= lanes - 1)
            with kernel.when(by_lines), kernel.loop(lines.length) as line:
                place = start + lines.entry(line, 1)
                kernel.prefetch(place + self.width * size)  # for the next strip
                copy([held(line, column)], [place], lanes, list)
            across = [start + last.at_most(lane) * step for lane in range(lanes)]
            with kernel.when(by_lines ^ 1), kernel.loop(lines.length, lanes) as first:
                offset, remaining = lines.entry(first, 1), lines.length - first
                follows = [
                    lines.entry(first + n, 1).compare("==", offset + n * size)
                    for n in range(1, lanes)
                ]
                by_squares = reduce(and_, follows, remaining >= lanes)
                with kernel.when(by_squares):
                    square = [held(first + n, column) for n in range(lanes)]
                    copy(square, [at + offset for at in across], lanes, transposed)
                with kernel.when(by_squares ^ 1), kernel.loop(remaining.at_most(lanes)) as n:
                    row = [held(first + n, column + lane) for lane in range(lanes)]
                    offset = lines.entry(first + n, 1)
                    kernel.prefetch(start + offset + self.width * step + (n & 7) * step)
                    copy(row, [at + offset for at in across], None, list)

    def multiply(
        self, rows: _Table, depth: _Table, left: Value, adds: Value, lanewise: bool
    ) -> None:
        """Set the sums to the rows times the panel, or add that to them."""
        kernel, lanes = self.kernel, self.lanes
        tallest = 4 if lanewise else 6
        for vectors in kernel.cases(
            (self.columns - 1) // lanes + 1, range(1, self.width // lanes + 1)
        ):
            with kernel.loop(rows.length, tallest) as first:
                even = (rows.length - first + 1).at_most(tallest) & -2
                for height in kernel.cases(even, range(2, tallest + 1, 2)):
                    starts = [left + rows.entry(first + row, 0) for row in range(height)]
                    tile = self._tile(starts, depth, vectors, lanewise)
                    for adding in kernel.cases(adds, (False, True)):
                        for (row, vector), total in tile.items():
                            place = self.in_sums(first + row, vector * lanes)
                            total = total.astype(self.sum_dtype)
                            if adding:
                                total += kernel.load(place, self.sum_dtype, lanes)
                            kernel.store(place, total)

    def _tile(
        self, starts: list[Value], depth: _Table, vectors: int, lanewise: bool
    ) -> dict[tuple[int, int], Value]:
        kernel, dtype, lanes = self.kernel, self.dtype, self.lanes
        zero = kernel.constant(0, dtype, lanes)
        sums = {(row, n): Variable(zero) for row in range(len(starts)) for n in range(vectors)}
        masks = {vectors - 1: kernel.first_lanes(self.columns - (vectors - 1) * lanes, lanes)}
        with kernel.loop(depth.length) as index:
            offset = depth.entry(index, 0)
            rights = [
                kernel.load(self.in_panel(index, n * lanes), dtype, lanes) for n in range(vectors)
            ]
            for (row, n), total in sums.items():
                place = starts[row] + offset
                if lanewise:
                    factor = kernel.load(place + n * vector_bytes(), dtype, lanes, masks.get(n))
                else:
                    factor = kernel.load(place, dtype).repeated(lanes)
                if factor.is_float:
                    total.set(factor.times_plus(rights[n], total.get()))
                else:
                    total.set(factor * rights[n] + total.get())
        return {place: total.get() for place, total in sums.items()}


@compiled
def contract(kernel: Kernel, dtype: str, sum_dtype: str, lanewise: bool) -> None:
    """The operands are `left` and `right`. The sums of one panel are added up in `sum_dtype`."""
    whole, width = kernel.parameters(Contraction), strip_columns(dtype)
    deepest = _PANEL_BYTES // (width * item_bytes(dtype))
    with kernel.parts() as part:
        number = part // whole.strips
        piece, column = kernel.record(Piece, whole.pieces, number), part - number * whole.strips
        column *= width
        strip = _Strip(kernel, (piece.columns - column).at_most(width), dtype, sum_dtype)
        left = kernel.operand(0) + piece.left + column * (strip.size if lanewise else 0)
        right = kernel.operand(1) + piece.right + column * whole.right_step
        # A piece with fewer columns than the widest may have none in this strip.
        rows = _Table(whole.tables + piece.rows_at, (strip.columns > 0).choose(piece.rows, 0))
        rounds = _Table(whole.tables + piece.rounds_at, piece.rounds)
        # A product of no depth still takes one panel, to set its sums to zero.
        stop = piece.depth.at_least(1)
        panels = (stop - 1) // deepest + 1
        even = ((stop - 1) // panels + strip.lanes) & -strip.lanes
        with kernel.loop(rounds.length) as turn, kernel.loop(stop, even) as start:
            address = whole.tables + piece.depth_at + start * ENTRY_BYTES
            depth = _Table(address, (piece.depth - start).at_most(even))
            strip.move(depth, right + rounds.entry(turn, 1), whole.right_step, outward=False)
            strip.multiply(rows, depth, left + rounds.entry(turn, 0), (turn | start) > 0, lanewise)
        out = kernel.out + piece.out + column * whole.out_step
        strip.move(rows, out, whole.out_step, outward=True)
