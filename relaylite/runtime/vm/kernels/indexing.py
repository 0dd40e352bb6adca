"""Kernels that move whole rows: joining tensors, and reading or writing rows by index.

One pair of kernels serves `take`, the gathers, the scatters and their gradients. Each has a dense
tensor of *rows*, and a *table* in which one or more indices give each row its place.
"""

import operator
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from relaylite.ops.terms import Term
from relaylite.runtime.vm.kernels.nests import Nest, combine_row, fill_row, lanes_for, walk
from relaylite.runtime.vm.kernels.simd import Kernel, Value, Variable, compiled, item_bytes

_PAGE_BYTES = 4096
#: 2**64 over the square of the golden ratio: the top bits of its multiples are spread evenly.
_GOLDEN = 0x61C8864680B583EB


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
            piece = kernel.operand(position) + row * size
            for is_short in kernel.branches(size.compare("==", 4) | size.compare("==", 8)):
                if is_short:  # as in a stack along the last axis, where a call costs too much
                    for offset in (0, size - 4):
                        kernel.store(out.get() + offset, kernel.load(piece + offset, "uint32"))
                else:
                    kernel.copy_bytes(out.get(), piece, size)
            out.set(out.get() + size)


class Axis(NamedTuple):
    """An axis of the table that is indexed. Strides and offsets count bytes."""

    extent: int
    stride: int
    indices_offset: int


class Places(NamedTuple):
    nest: Nest  # from one row to the next, in the table and in the indices
    rows: int
    length: int  # of a row
    axes: list[Axis]
    indices_per_axis: int
    capacity: int = 0  # for `add_rows_precisely`: how many rows of sums fit in scratch


class Indices(NamedTuple):
    """`mode` is that of `take`, and `axes` the number of those that are indexed."""

    dtype: str
    mode: str
    axes: int


def _wrapped(index: Value, extent: Value, mode: str) -> Value:
    """An index, wrapped as the mode asks. It may still be out of range."""
    if not index.is_signed:
        index = index.astype("uint64")
        index = index % extent.astype("uint64") if mode == "wrap" else index
        return index.at_most(2**62).astype("int64")
    index = index.astype("int64") % extent if mode == "wrap" else index.astype("int64")
    return (index < 0).choose(index + extent, index) if mode in ("wrap", "index") else index


@compiled
def check_indices(kernel: Kernel, indices: Indices) -> None:
    """A guard."""
    places, size, lanes = kernel.parameters(Places), item_bytes(indices.dtype), lanes_for("int64")
    for number in range(indices.axes):
        axis = kernel.record(Axis, places.axes, number)
        start = kernel.operand(0) + axis.indices_offset
        is_wrong = Variable(kernel.constant(0, "bool", lanes))
        for position, mask in kernel.strips(places.indices_per_axis, lanes):
            found = kernel.load(start + position * size, indices.dtype, lanes, mask)
            extent = axis.extent.repeated(lanes)
            index = _wrapped(found, extent, indices.mode)
            is_wrong.set(is_wrong.get() | (index < 0) | (index >= extent))
        with kernel.when(is_wrong.get().folded(operator.or_)):
            kernel.fail()


@contextmanager
def _each_row(
    kernel: Kernel, places: Any, indices: Indices, dtype: str, first: Value | int, stop: Value
) -> Iterator[tuple[Value, Value]]:
    """Loop over the offsets of some rows, and of their places. The indices are operand 1."""
    axes = [kernel.record(Axis, places.axes, number) for number in range(indices.axes)]
    start = kernel.operand(1)
    with walk(kernel, places.nest, 2, first, stop) as (row, (place, offset)):
        for axis in axes:
            index = _wrapped(
                kernel.load(start + offset + axis.indices_offset, indices.dtype),
                axis.extent,
                indices.mode,
            )
            place += index.at_least(0).at_most(axis.extent - 1) * axis.stride
        yield row * places.length * item_bytes(dtype), place


@compiled
def read_rows(kernel: Kernel, indices: Indices, dtype: str, single: bool) -> None:
    """Copy rows out of the table, which is operand 0. A part is a row, maybe a `single` element."""
    places, table = kernel.parameters(Places), kernel.operand(0)
    with _each_row(kernel, places, indices, dtype, kernel.first, kernel.stop) as (row, place):
        length = None if single else places.length
        combine_row(kernel, kernel.out + row, table + place, length, dtype, None)


@compiled
def write_rows(
    kernel: Kernel, indices: Indices, dtype: str, single: bool, term: Term | None, is_huge: bool
) -> None:
    """Combine the rows, which are operand 0, into the table, which is the result."""
    places, rows = kernel.parameters(Places), kernel.operand(0)
    with _each_row(kernel, places, indices, dtype, 0, places.rows) as (row, place):
        length = None if single else places.length
        if is_huge:  # reading an untouched page and then writing it would fault twice
            last = places.length * item_bytes(dtype) - 1
            with kernel.loop(last + _PAGE_BYTES, _PAGE_BYTES) as offset:
                kernel.touch(kernel.out + place + offset.at_most(last))
        combine_row(kernel, kernel.out + place, rows + row, length, dtype, term)


def precise_bytes(length: int) -> int:
    """The scratch that `add_rows_precisely` takes for each row of sums."""
    return 8 * (length + 3)


@compiled
def add_rows_precisely(kernel: Kernel, indices: Indices, dtype: str, single: bool) -> None:
    """Add so many rows that one place could lose its digits.

    Those for each place are first summed in float64, in a hash table in scratch, which is emptied
    into the result whenever it is full. It has twice `capacity` slots, a power of two, that point
    to entries: a place and then its sums.
    """
    places, rows, lanes = kernel.parameters(Places), kernel.operand(0), lanes_for("float64")
    slots, entries = kernel.scratch, kernel.scratch + 16 * places.capacity
    entry_bytes, end = 8 * (places.length + 1), Variable(entries)

    def empty() -> None:
        with kernel.loop(end.get() - entries, entry_bytes) as offset:
            entry = entries + offset
            out = kernel.out + kernel.load(entry, "int64")
            add(out, dtype, entry + 8, "float64")
        kernel.clear_bytes(slots, entries - slots)
        end.set(entries)

    def add(out: Value, out_dtype: str, row: Value, row_dtype: str) -> None:
        def total(load: Any) -> Any:
            wide = load(out, out_dtype).astype("float64") + load(row, row_dtype).astype("float64")
            return wide.astype(out_dtype)

        if single:
            kernel.store(out, total(kernel.load))
        else:
            fill_row(kernel, out, places.length, lanes, total)

    kernel.clear_bytes(slots, entries - slots)
    with _each_row(kernel, places, indices, dtype, 0, places.rows) as (row, place):
        probe, entry = Variable(place * _GOLDEN >> 50), Variable(kernel.constant(0))
        with kernel.while_(lambda: entry.get().compare("==", 0)):
            slot = slots + 8 * (probe.get() & 2 * places.capacity - 1)
            with kernel.when(kernel.load(slot, "int64").compare("==", 0)):
                kernel.store(slot, end.get())
                kernel.clear_bytes(end.get(), entry_bytes)
                kernel.store(end.get(), place)
                end.set(end.get() + entry_bytes)
            found = kernel.load(slot, "int64")
            entry.set(kernel.load(found, "int64").compare("==", place).choose(found, 0))
            probe.set(probe.get() + 1)
        add(entry.get() + 8, "float64", rows + row, dtype)
        is_full = (end.get() - entries).compare("==", places.capacity * entry_bytes)
        is_last = row.compare("==", (places.rows - 1) * places.length * item_bytes(dtype))
        with kernel.when(is_full | is_last):
            empty()
