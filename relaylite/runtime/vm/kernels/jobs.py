"""What the product kernels share: the job that they are given, and one that gives them jobs.

A *job* lists pairs of rows by address, so the rows of many tensors make one product with nothing
gathered or scattered. Its parts are strips of the result's columns.
"""

from typing import NamedTuple

from relaylite.runtime.vm import layout as at
from relaylite.runtime.vm.kernels.simd import Kernel, Value, compiled, item_bytes, vector_bytes

LIST_BYTES = 2 * at.BATCH_ROWS * at.WORD


def strip_bytes() -> int:
    """Of a row: what the registers can hold six of."""
    return (4 if vector_bytes() == 64 else 2) * vector_bytes()


class Job:
    """The kernel's columns of its job, as if they were all. layout.py explains the fields."""

    def __init__(self, kernel: Kernel, dtype: str, *, transposed: bool = False) -> None:
        def field(offset: int) -> Value:
            return kernel.load(kernel.arguments[2] + offset * at.WORD, "int64")

        self.kernel, self.dtype, self.size = kernel, dtype, item_bytes(dtype)
        self.lanes, self.strip = vector_bytes() // self.size, strip_bytes() // self.size
        self.count, self.k, self.stride = field(at.JOB_COUNT), field(at.JOB_K), field(at.JOB_STRIDE)
        self.accumulates, self.backwards = field(at.JOB_ACCUMULATES), field(at.JOB_BACKWARDS) > 0
        self.panels, self.has_panels = field(at.JOB_PANELS), field(at.JOB_HAS_PANELS) > 0
        first = kernel.first * self.strip
        self.n = (kernel.stop * self.strip).at_most(field(at.JOB_N)) - first
        self.matrix = field(at.JOB_MATRIX) + first * (self.stride if transposed else self.size)
        self._pairs, self._shift = field(at.JOB_PAIRS), first * self.size

    def left(self, index: Value) -> Value:
        return self.kernel.load(self._pairs + index * 16, "int64")

    def right(self, index: Value) -> Value:
        address: Value = self.kernel.load(self._pairs + index * 16 + 8, "int64") + self._shift
        return address

    def store(self, address: Value, values: Value, count: Value) -> None:
        """The first `count` lanes. A masked store is many times slower on some processors."""
        assert values.lanes is not None
        for whole in self.kernel.branches(count >= values.lanes):
            mask = None if whole else self.kernel.first_lanes(count, values.lanes)
            self.kernel.store(address, values, mask)


class Tiling(NamedTuple):
    """Products of [m, k] by [k, n]. A part is one tile of one result."""

    kernel: int
    m: int
    n: int
    k: int
    rows: int
    columns: int
    row_tiles: int
    column_tiles: int
    span: int  # how much of k one job takes


@compiled
def by_tiles(kernel: Kernel, form: str, dtype: str, widens: bool) -> None:
    """Products that the scheduler does not batch: a stack of them, or a very long one.

    `form` is "plain", "transposed" for a right operand stored as [n, k], or "outer" for a left one
    stored as [k, m]. With `widens`, the spans are added up in float64, so that none loses digits.
    """
    tiling, size, job = (
        kernel.parameters(Tiling),
        item_bytes(dtype),
        kernel.local_words(at.JOB.words),
    )
    (m, n, k), pairs = tiling[1:4], kernel.scratch
    partial, room = pairs + LIST_BYTES, tiling.rows * tiling.columns * widens
    totals = partial + room * size
    with kernel.parts() as part:
        line = part // tiling.column_tiles
        matrix = line // tiling.row_tiles
        row = (line - matrix * tiling.row_tiles) * tiling.rows
        column = (part - line * tiling.column_tiles) * tiling.columns
        rows, columns = (m - row).at_most(tiling.rows), (n - column).at_most(tiling.columns)
        left, right = (
            kernel.operand(0) + matrix * m * k * size,
            kernel.operand(1) + matrix * k * n * size,
        )
        out = kernel.out + ((matrix * m + row) * n + column) * size
        target, stride = (partial, columns * size) if widens else (out, n * size)
        with kernel.loop(k, tiling.span) as start:
            depth = (k - start).at_most(tiling.span)
            with kernel.loop(depth if form == "outer" else rows) as index:
                if form == "outer":
                    first = left + ((start + index) * m + row) * size
                    second = right + ((start + index) * n + column) * size
                else:
                    first, second = (
                        left + ((row + index) * k + start) * size,
                        target + index * stride,
                    )
                kernel.store(pairs + index * 16, first)
                kernel.store(pairs + index * 16 + 8, second)
            given = {
                "outer": (depth, rows, target, stride),
                "plain": (rows, depth, right + (start * n + column) * size, n * size),
                "transposed": (rows, depth, right + (column * k + start) * size, k * size),
            }[form]
            fields = dict(
                zip((at.JOB_COUNT, at.JOB_K, at.JOB_MATRIX, at.JOB_STRIDE), given, strict=True)
            )
            fields |= {at.JOB_PAIRS: pairs, at.JOB_N: columns, at.JOB_BACKWARDS: 0}
            fields |= {at.JOB_PANELS: 0, at.JOB_HAS_PANELS: 0}
            for offset, word in (fields | {at.JOB_ACCUMULATES: 0 if widens else start}).items():
                kernel.store(job + offset * at.WORD, start.like(word))
            kernel.call_kernel(tiling.kernel, 0, 0, job, 0, columns, totals + room * 8)
            if widens:
                _add_span(kernel, partial, totals, rows * columns, start)
        if widens:
            with kernel.loop(rows) as index, kernel.loop(columns) as place:
                total = kernel.load(totals + (index * columns + place) * 8, "float64")
                kernel.store(out + (index * n + place) * size, total.astype(dtype))


def _add_span(kernel: Kernel, partial: Value, totals: Value, count: Value, start: Value) -> None:
    lanes = vector_bytes() // 8
    for index, mask in kernel.strips(count, lanes):
        term = kernel.load(partial + index * 4, "float32", lanes, mask).astype("float64")
        total = kernel.load(totals + index * 8, "float64", lanes, mask) + term
        kernel.store(totals + index * 8, (start > 0).choose(total, term), mask)
