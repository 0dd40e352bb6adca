"""Finds the rows of a table's gradient that are not zero, without reading the others.

Note [Untouched pages]
The gradient of a few lookups in a large table is an ordinary array, which its owner may read,
change or give to another library. A list of rows kept beside it could not know of such changes.
So there is no list. The VM builds the gradient in fresh memory, which the system maps page by page
as it is touched, and Linux tells which pages those are. Any other page of private memory is zero,
whatever has happened to the array, and the rows on the touched pages are then read like any
others. The answer depends on the values alone. Where the system does not tell, every row is read.
"""

import mmap
import os
import sys
from contextlib import suppress
from functools import cache
from typing import Any

import numpy as np

from relaylite.ir.tensor import Array

#: A weight with two or more axes and at least this many rows is a table.
TABLE_ROWS = 5000

#: Below this size, reading every row is cheaper than asking about pages.
_PAGED_BYTES = 4 << 20
_PRESENT_OR_SWAPPED = np.uint64(1 << 62)  # the top two bits of a page's entry


class _PrivatePages(mmap.mmap):
    """Memory that is zero until it is touched, and that no file or other process shares."""


def is_table(weight: Any, least_rows: int | None = TABLE_ROWS) -> bool:
    if least_rows is None or not isinstance(weight, np.ndarray):
        return False
    return weight.ndim >= 2 and weight.size > 0 and len(weight) >= least_rows


def untouched_zeros(shape: tuple[int, ...], dtype: Any) -> Array:
    """As `np.zeros`, but in small pages, so that writing a row touches little else."""
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    if sys.platform != "linux" or size < _PAGED_BYTES:
        return np.zeros(shape, dtype)
    pages = _PrivatePages(-1, size, mmap.MAP_PRIVATE)
    with suppress(OSError):  # a kernel without huge pages does not know the advice
        pages.madvise(mmap.MADV_NOHUGEPAGE)
    return np.ndarray(shape, dtype, pages)


def used_rows(gradient: Array) -> Array:
    """The numbers of the rows that are not all zero, in order."""
    if gradient.nbytes >= _PAGED_BYTES and _is_private(gradient) and _system_tells():
        rows = _used_rows_by_page(gradient)
        if rows is not None:
            return rows
    if gradient.T[(0,) * (gradient.ndim - 1)].all():  # each row's first element
        return np.arange(len(gradient))
    return np.flatnonzero((gradient != 0).any(axis=tuple(range(1, gradient.ndim))))


def _used_rows_by_page(gradient: Array) -> Array | None:
    """None if so many pages are touched that knowing them is no help."""
    flat, width = gradient.reshape(-1), gradient[0].size
    per_page = mmap.PAGESIZE // flat.itemsize
    head = -flat.ctypes.data % mmap.PAGESIZE // flat.itemsize
    tail = len(flat) - (len(flat) - head) % per_page
    pages = flat[head:tail].reshape(-1, per_page)
    touched = _touched(pages)
    if touched is None or 2 * len(touched) > len(pages):
        return None
    # A row can reach into an untouched page, and reading that would map it. So cut each touched
    # page where its rows meet, and look at the pieces.
    starts = head + per_page * touched[:, None]
    rows = starts // width + np.arange(per_page // width + 2)
    offsets = rows * width - starts
    is_on_page = offsets < per_page
    cuts = (offsets.clip(0) + per_page * np.arange(len(touched))[:, None])[is_on_page]
    is_piece_used = np.logical_or.reduceat((pages.take(touched, axis=0) != 0).reshape(-1), cuts)
    is_used = np.zeros(len(gradient), bool)
    is_used[rows[is_on_page][is_piece_used]] = True
    is_used[np.flatnonzero(flat[:head]) // width] = True
    is_used[(tail + np.flatnonzero(flat[tail:])) // width] = True
    return np.flatnonzero(is_used)


def _touched(pages: Array) -> Array | None:
    """The positions of those that are in memory or in swap. Each row of `pages` is one page."""
    try:
        with open("/proc/self/pagemap", "rb", buffering=0) as file:
            entries = os.pread(
                file.fileno(), 8 * len(pages), 8 * (pages.ctypes.data // mmap.PAGESIZE)
            )
    except OSError:
        return None
    if len(entries) != 8 * len(pages):
        return None
    return np.flatnonzero(np.frombuffer(entries, np.uint64) >= _PRESENT_OR_SWAPPED)


def _is_private(array: Array) -> bool:
    """Whether it is one run of private memory. A file's page has content without being touched."""
    from relaylite.runtime.vm.machine import _TakenBlock  # late, as it loads the VM

    owner: Any = array
    while isinstance(owner, np.ndarray) and owner.base is not None:
        owner = owner.base
    is_one_run = array.flags.c_contiguous and array.flags.aligned
    return is_one_run and isinstance(owner, _PrivatePages | _TakenBlock)


@cache
def _system_tells() -> bool:
    """Tried once, because an emulator or a sandbox may answer for other pages, or not at all."""
    if sys.platform != "linux":
        return False
    pages = untouched_zeros((_PAGED_BYTES // mmap.PAGESIZE, mmap.PAGESIZE), np.uint8)
    pages[[1, 4, 6], 0] = 1
    touched = _touched(pages)
    return touched is not None and touched.tolist() == [1, 4, 6]
