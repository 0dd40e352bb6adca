"""Turns nests of loops over two operands into the tables of `kernels.contraction`.

`out[n, o] = sum of left[n, i] * right[o, i]`, for 2, 3 and 5 values of n, o and i in bytes, is

    Loop(2, out=3, left=5), Loop(3, out=1, right=5), Loop(5, left=1, right=1)

The caller picks the loop that becomes the columns. Of the others, those that leave `out` in place
are the depth, those that leave `right` in place are the rows, and the rest repeat the product.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from relaylite.ir.tensor import Array
from relaylite.runtime.vm.kernels import contraction
from relaylite.runtime.vm.kernels.simd import item_bytes
from relaylite.runtime.vm.plans.plan import Plan

#: A table this long pays for its overheads, so further loops stay outside it and keep it small.
_LONG_TABLE = 192
#: In a deeper float32 product, the panels' sums are added in float64.
_DEEP = 1 << 13
#: Columns as many as this waste little in their last vector.
_LONG_RUN = 128
#: Tiles and squares of vectors both divide this many rows.
_ROW_MULTIPLE = 48


class Loop(NamedTuple):
    """An extent, and the bytes by which a step moves in each tensor."""

    extent: int
    out: int = 0
    left: int = 0
    right: int = 0


class Nest(NamedTuple):
    """Loops around that of the columns, starting from some offsets in out, left and right."""

    loops: Sequence[Loop]
    columns: Loop
    start: Sequence[int] = (0, 0, 0)


def _offsets(loops: Sequence[Loop]) -> Array:
    """A row of three for each turn of the nest."""
    offsets = np.zeros((1, 3), np.int64)
    for extent, *steps in loops:
        offsets = (offsets[:, None] + np.arange(extent)[:, None] * steps).reshape(-1, 3)
    return offsets


def _outer_and_inner(loops: list[Loop]) -> tuple[list[Loop], list[Loop]]:
    cut = 0
    while math.prod(loop.extent for loop in loops[cut + 1 :]) >= _LONG_TABLE and loops[cut].extent:
        cut += 1
    return loops[:cut], loops[cut:]


class _Tables:
    def __init__(self) -> None:
        self.parts: list[Array] = []
        self.bytes = 0

    def add(self, loops: Sequence[Loop], second: int) -> tuple[int, int]:
        """The place and the length of a table of offsets in `left`, and in `out` or `right`."""
        entries = _offsets(loops)[:, [1, second]]
        last = entries[-1:] if len(entries) else np.zeros((1, 2), np.int64)
        self.parts += [entries, last.repeat(contraction.TABLE_SLACK, 0)]
        start = self.bytes
        self.bytes += entries.nbytes + self.parts[-1].nbytes
        return start, len(entries)


def _pieces(nest: Nest, tables: _Tables) -> Array:
    """A row of the fields of `Piece` for each."""
    loops = [loop for loop in nest.loops if loop.extent != 1]
    # Each table follows the order of the matrix that is copied through it.
    outer, rows = _outer_and_inner(
        sorted((x for x in loops if x.out and not x.right), key=lambda x: -x.out)
    )
    rounds, depth = _outer_and_inner(
        sorted((x for x in loops if not x.out), key=lambda x: -x.right)
    )
    starts = _offsets([*(x for x in loops if x.out and x.right), *outer]) + nest.start
    rows_at, count = tables.add(rows, 0)
    even = math.ceil(count / math.ceil(count / contraction.PIECE_ROWS) / _ROW_MULTIPLE)
    firsts = np.arange(0, count, even * _ROW_MULTIPLE)
    pieces = np.empty((len(starts), len(firsts), len(contraction.Piece._fields)), np.int64)
    pieces[..., :3] = starts[:, None]
    pieces[..., 3] = nest.columns.extent
    pieces[..., 4] = rows_at + firsts * contraction.ENTRY_BYTES
    pieces[..., 5] = np.diff(firsts, append=count)
    pieces[..., 6:] = (*tables.add(rounds, 2), *tables.add(depth, 2))
    return pieces.reshape(-1, pieces.shape[-1])


def contracted(nests: Sequence[Nest], dtype: str) -> Plan:
    """The plan that runs some nests, whose columns have the same steps. They write all of `out`."""
    tables, columns = _Tables(), nests[0].columns
    pieces = np.concatenate([_pieces(nest, tables) for nest in nests])
    each = contraction.Piece(*pieces.T)
    depths = np.multiply(each.rounds, each.depth)
    sum_dtype = "float64" if dtype == "float32" and depths.max() > _DEEP else dtype
    strips = math.ceil(np.max(each.columns) / contraction.strip_columns(dtype))
    entries = np.ascontiguousarray(np.concatenate(tables.parts))
    return Plan(
        contraction.contract(dtype, sum_dtype, bool(columns.left)),
        contraction.Contraction(pieces, entries, strips, columns.out, columns.right),
        len(pieces) * strips,
        work=int((depths * each.rows) @ each.columns),
        zero_if_any=(0, 1),
        scratch_bytes=contraction.scratch_bytes(int(np.max(each.rows)), dtype, sum_dtype),
    )


def by_adjacent_rows(nest: Nest, dtype: str) -> Nest | None:
    """The same product with its operands exchanged, if many of its rows lie side by side in both
    `left` and `out`. Those become the columns, and nothing is transposed."""
    size, run, others = item_bytes(dtype), 1, []
    for loop in sorted(nest.loops, key=lambda x: x.out):
        if loop[1:] == (run * size, run * size, 0):
            run *= loop.extent
        else:
            others.append(loop)
    if run < _LONG_RUN or nest.columns.left:
        return None
    loops = [Loop(x.extent, x.out, x.right, x.left) for x in (*others, nest.columns)]
    out, left, right = nest.start
    return Nest(loops, Loop(run, size, 0, size), (out, right, left))
