"""Kernels that move whole rows: joining tensors, and reading or adding rows by index."""

from typing import NamedTuple

from relaylite.runtime.vm.kernels.simd import (
    Kernel,
    Value,
    Variable,
    compiled,
    item_bytes,
    vector_bytes,
)


class Pieces(NamedTuple):
    row_bytes: int
    operand_count: int
    piece_bytes: list[int]  # what each operand gives to a row


@compiled
def concatenate(kernel: Kernel) -> None:
    """A part is a row of the result."""
    pieces = kernel.parameters(Pieces)
    with kernel.parts() as row:
        out = Variable(kernel.out + row * pieces.row_bytes)
        with kernel.loop(pieces.operand_count) as position:
            size = kernel.load(pieces.piece_bytes + position * 8, "int64")
            kernel.copy_bytes(out.get(), kernel.operand(position) + row * size, size)
            out.set(out.get() + size)


class Table(NamedTuple):
    """A tensor as [outer, extent, row], with the number of indices into `extent`."""

    extent: int
    row_bytes: int
    indices: int


def _index(kernel: Kernel, place: Value, dtype: str) -> Value:
    return kernel.load(place, dtype).astype("int64")


@compiled
def check_indices(kernel: Kernel, dtype: str) -> None:
    """A guard. A part is an index."""
    extent = kernel.parameters(Table).extent
    with kernel.parts() as position:
        index = _index(kernel, kernel.operand(0) + position * item_bytes(dtype), dtype)
        with kernel.when((index < 0) | (index >= extent)):
            kernel.fail()


@compiled
def move_rows(kernel: Kernel, index_dtype: str, wraps: bool, added_dtype: str | None) -> None:
    """Copy the indexed rows out of a table, or with `added_dtype` add rows into one. The indices
    are the second operand, and a part is one index of `outer`."""
    table, source, indices = kernel.parameters(Table), kernel.operand(0), kernel.operand(1)
    with kernel.parts() as outer, kernel.loop(table.indices) as position:
        index = _index(kernel, indices + position * item_bytes(index_dtype), index_dtype)
        if wraps:
            index -= index // table.extent * table.extent
            index = (index < 0).choose(index + table.extent, index)
        index = index.at_least(0).at_most(table.extent - 1)
        in_table = (outer * table.extent + index) * table.row_bytes
        in_rows = (outer * table.indices + position) * table.row_bytes
        if added_dtype is None:
            kernel.copy_bytes(kernel.out + in_rows, source + in_table, table.row_bytes)
            return
        size = item_bytes(added_dtype)
        lanes = vector_bytes() // size
        for column, mask in kernel.strips(table.row_bytes // size, lanes):
            places = kernel.out + in_table + column * size, source + in_rows + column * size
            total, row = (kernel.load(place, added_dtype, lanes, mask) for place in places)
            kernel.store(places[0], total + row, mask)
