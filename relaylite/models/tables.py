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


def distinct(numbers: Array) -> Array:
    """As `np.unique`, whose hash table takes four times as long for a batch's row numbers."""
    ordered = np.sort(numbers)
    is_first = np.ones(len(ordered), bool)
    is_first[1:] = ordered[1:] != ordered[:-1]
    return ordered[is_first]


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
    from relaylite.runtime.vm.kernels.descent import nonzero_rows  # late, as it loads LLVM

    firsts, length = np.zeros(1, int), gradient.size
    if gradient.nbytes >= _PAGED_BYTES and _is_private(gradient) and _system_tells():
        touched = _touched_pages(gradient)
        if touched is not None:
            # Only these are read, and not whole rows: reading another page would map it.
            length = mmap.PAGESIZE // gradient.itemsize
            firsts = touched * length - gradient.ctypes.data % mmap.PAGESIZE // gradient.itemsize
    return nonzero_rows(gradient, firsts.clip(0), (firsts + length).clip(0, gradient.size))


def _touched_pages(array: Array) -> Array | None:
    """Those that are in memory or in swap, counted from the one on which `array` starts."""
    first, last = (np.add(array.ctypes.data, [0, array.nbytes - 1]) // mmap.PAGESIZE).tolist()
    entries = np.empty(last + 1 - first, np.uint64)
    try:
        with open("/proc/self/pagemap", "rb", buffering=0) as file:
            file.seek(first * entries.itemsize)
            is_whole = file.readinto(entries.data) == entries.nbytes
    except OSError:
        return None
    return np.flatnonzero(entries >= _PRESENT_OR_SWAPPED) if is_whole else None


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
    touched = _touched_pages(pages)
    return touched is not None and touched.tolist() == [1, 4, 6]
