"""Raw memory as Python sees it: words by address, interned shapes, and immortal values."""

import ctypes
import math
import os
import struct
import threading
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from relaylite.ir.errors import OperandError
from relaylite.ir.tensor import Array
from relaylite.runtime.vm import layout as at

#: All of memory, indexed by address divided by 8.
WORDS: Any = (ctypes.c_int64 * (1 << 56)).from_address(0)
#: The same as read-only bytes, from the second word, because NumPy refuses a null buffer.
_BYTES = memoryview((ctypes.c_char * (1 << 59)).from_address(at.WORD)).toreadonly()

_DTYPE_OF_MARK = {mark: dtype for dtype, mark in at.MARKS.items()}
_DTYPE_OF_MARK[at.SHORT_FLOAT64_MARK & at.MARK_MASK] = "float64"
#: The low bits of an immediate -> its dtype
DTYPE_OF_LOW_BITS = _DTYPE_OF_MARK | {
    low: "float64" if low & at.FLOAT64_MARK == at.FLOAT64_MARK else "int64"
    for low in range(1, at.MARK_MASK + 1, 2)
    if low & 0b110
}
_INT32, _FLOAT32, _UINT64, _FLOAT64 = map(struct.Struct, ("<i", "<f", "<Q", "<d"))
_SIGN, _ALL_BITS = 1 << 63, (1 << 64) - 1


def load(address: int, index: int = 0) -> int:
    word: int = WORDS[(address >> 3) + index]
    return word


def store(address: int, index: int, word: int) -> None:
    WORDS[(address >> 3) + index] = word


def load_all(address: int, index: int, count: int) -> list[int]:
    first = (address >> 3) + index
    words: list[int] = WORDS[first : first + count]
    return words


def store_all(address: int, index: int, words: Sequence[int]) -> None:
    first = (address >> 3) + index
    WORDS[first : first + len(words)] = words


def address_of(array: Array) -> int:
    # The first field of NumPy's array struct. `array.ctypes.data` takes twenty times as long.
    address: int = WORDS[(id(array) + object.__basicsize__) >> 3]
    return address


class Block:
    """Words that stay at one address, with the Python objects that own what they point to."""

    __slots__ = ("words", "address", "owners")

    def __init__(
        self, words: Sequence[int], relative: Sequence[int] = (), owners: Any = ()
    ) -> None:
        """`relative` lists the words that hold a byte offset into the block itself."""
        self.words = np.array(words, np.int64)
        self.address = address_of(self.words)
        self.owners = owners
        if relative:
            self.words[relative] += self.address


def in_order(fields: Mapping[int, Any]) -> list[Any]:
    """A record's words, given by their offsets. Those not given are zero."""
    return [fields.get(offset, 0) for offset in range(max(fields) + 1)]


def packed(record: Sequence[Any]) -> Block:
    """A record with all that it points to. An int is a word, and a float is a float64. A list,
    tuple, array or Block becomes its address. The tuples in a list lie side by side in it."""
    words: list[int] = []
    relative, owners, waiting = [], [], [(-1, record)]
    for pointer, fields in waiting:  # grows as it is read
        if pointer >= 0:
            words[pointer] = len(words) * at.WORD
            relative.append(pointer)
        if type(fields) is list and pointer >= 0 and fields and isinstance(fields[0], tuple):
            fields = [field for item in fields for field in item]
        for field in fields:
            if type(field) is int:
                words.append(field)
            elif isinstance(field, list | tuple):
                waiting.append((len(words), field))
                words.append(0)
            elif isinstance(field, Block | np.ndarray):
                owners.append(field)
                words.append(field.address if isinstance(field, Block) else address_of(field))
            elif isinstance(field, float | np.floating):
                words += struct.unpack("q", struct.pack("d", field))
            else:
                words.append(int(field))
    return Block(words, relative, owners)


class Shape:
    """A dtype and dimensions. `address` is that of its all-zero tensor, which stands for it.

    Equal shapes are one object. It is freed like any other, so whoever keeps the address must keep
    the object too. A large one has no data until `zero_value` is asked for.
    """

    __slots__ = ("dims", "dtype", "elements", "size", "address", "_block", "__weakref__")

    def __init__(self, dims: tuple[int, ...], dtype: str) -> None:
        self.dims, self.dtype, self.elements = dims, dtype, math.prod(dims)
        self.size = self.elements * np.dtype(dtype).itemsize
        if max(self.size, *dims, 0) >= 1 << 59:
            raise self._too_large()
        data = address_of(_FEW_ZEROS) if self.size <= _FEW_ZEROS.size else 0
        words = dict(enumerate(at.tensor_words(0, data)))
        words |= {
            at.BYTES: self.size,
            at.ELEMENTS: self.elements,
            at.MARK: at.MARKS[dtype] if self.is_immediate else 0,
            **dict(enumerate(dims, at.DIMS)),
        }
        self._block = Block(in_order(words))
        self.address = self._block.words[at.SHAPE] = self._block.address

    def __repr__(self) -> str:
        return f"{self.dtype}{list(self.dims)}"

    @property
    def is_immediate(self) -> bool:
        return not self.dims and self.dtype in at.MARKS

    @property
    def zeros(self) -> Array:
        """A read-only array of zeros. A large one takes address space for as long as it is kept."""
        return np.ndarray(self.dims, self.dtype, self._zero_bytes())

    @property
    def outline(self) -> Array:
        """An array with the right strides over no memory at all. Its elements must not be read."""
        return np.ndarray(self.dims, self.dtype, _BYTES, 64 - at.WORD)

    def zero_value(self) -> int:
        """The all-zero tensor, fit to be read."""
        with _lock:
            if not load(self.address, at.DATA):
                self._block.owners = self._zero_bytes()
                store(self.address, at.DATA, address_of(self._block.owners))
        return self.address

    def _zero_bytes(self) -> Array:
        if self.size <= _FEW_ZEROS.size:
            return _FEW_ZEROS
        room = 1 << (self.size - 1).bit_length()
        try:
            shared = _many_zeros.get(room)
            return _many_zeros.setdefault(room, _new_zeros(room)) if shared is None else shared
        except (MemoryError, ValueError):
            raise self._too_large() from None

    def _too_large(self) -> OperandError:
        return OperandError(f"no memory for a {self.dtype} tensor of shape {self.dims}")


def _new_zeros(size: int) -> Array:
    """Never written, so the system need not back them with memory."""
    zeros = np.zeros(size, np.uint8)
    zeros.flags.writeable = False
    return zeros


_FEW_ZEROS = _new_zeros(1 << 20)
_lock = threading.RLock()
_many_zeros: WeakValueDictionary[int, Array] = WeakValueDictionary()
_by_dims: WeakValueDictionary[tuple[tuple[int, ...], str], Shape] = WeakValueDictionary()
_by_address: WeakValueDictionary[int, Shape] = WeakValueDictionary()


@lru_cache(maxsize=1024)
def intern_shape(dims: tuple[int, ...], dtype: str) -> Shape:
    with _lock:
        shape = _by_dims.get((dims, dtype))
        if shape is None:
            shape = Shape(tuple(map(int, dims)), dtype)
            _by_address[shape.address] = shape
            _by_dims[shape.dims, dtype] = shape
    return shape


#: The shape of an immediate, by its low bits
SCALAR_SHAPES = {bits: intern_shape((), dtype) for bits, dtype in DTYPE_OF_LOW_BITS.items()}


def _renew_lock() -> None:
    global _lock
    _lock = threading.RLock()


if hasattr(os, "register_at_fork"):  # another thread may have been holding it
    os.register_at_fork(after_in_child=_renew_lock)


def shape_of(value: int) -> Shape:
    """The shape of a tensor or an immediate."""
    if value & 1:
        return SCALAR_SHAPES[value & at.MARK_MASK]
    return _by_address[WORDS[(value >> 3) + at.SHAPE]]


def immortal_tensor(array: Array) -> Block:
    shape = intern_shape(array.shape, array.dtype.name)
    return Block(at.tensor_words(shape.address, address_of(array)), owners=(array, shape))


def _float32_word(number: float) -> int:
    if abs(number) > 3.4e38 and math.isfinite(number):
        return 0  # it may overflow, which is for NumPy to judge
    bits: int = _INT32.unpack(_FLOAT32.pack(number))[0]
    return bits << 32 | at.FLOAT32_MARK


def _float64_word(number: float) -> int:
    bits: int = _UINT64.unpack(_FLOAT64.pack(number))[0]
    biased = bits + at.FLOAT64_BIAS & _ALL_BITS
    word = (biased << at.FLOAT64_ROTATION | biased >> 64 - at.FLOAT64_ROTATION) & _ALL_BITS
    if word & at.FLOAT64_MARK != at.FLOAT64_MARK:
        word = 0 if bits & 0xFFFFFFFF else bits | at.SHORT_FLOAT64_MARK
    return (word ^ _SIGN) - _SIGN


#: dtype -> the immediate for a Python number of its kind, or 0 if that does not plainly fit
NUMBER_WORDS: dict[str, Callable[[Any], int]] = {
    "bool": lambda truth: truth << 32 | at.BOOL_MARK,
    "int32": lambda n: n << 32 | at.INT32_MARK if -(1 << 31) <= n < 1 << 31 else 0,
    "int64": lambda n: n << at.INT64_SHIFT | at.INT64_MARK if -(1 << 60) <= n < 1 << 60 else 0,
    "float32": _float32_word,
    "float64": _float64_word,
}


def as_immediate(array: Array, dtype: str) -> int:
    """0 if it cannot be one. See Note [Immediates] in layout.py."""
    if array.shape or dtype not in at.MARKS:
        return 0
    if dtype == "float32":
        return int.from_bytes(array.tobytes(), "little", signed=True) << 32 | at.FLOAT32_MARK
    return NUMBER_WORDS[dtype](array.item())


def _payload(immediate: int, dtype: str) -> bytes:
    if dtype == "float64" and immediate & at.FLOAT64_MARK != at.FLOAT64_MARK:
        return _UINT64.pack(immediate - at.SHORT_FLOAT64_MARK & _ALL_BITS)
    if dtype == "float64":
        word = immediate & _ALL_BITS
        bits = word >> at.FLOAT64_ROTATION | word << 64 - at.FLOAT64_ROTATION
        return _UINT64.pack(bits - at.FLOAT64_BIAS & _ALL_BITS)
    return _UINT64.pack(immediate >> (at.INT64_SHIFT if dtype == "int64" else 32) & _ALL_BITS)


def view_of(value: int, shape: Shape) -> Array:
    """A read-only array over a ready tensor or an immediate, valid while the value lives."""
    if value & 1:
        return np.ndarray((), shape.dtype, _payload(value, shape.dtype))
    if value == shape.address:
        return shape.zeros
    return np.ndarray(shape.dims, shape.dtype, _BYTES, load(value, at.DATA) - at.WORD)


def mentioned(addresses: Collection[int], spans: Iterable[tuple[int, int]]) -> set[int]:
    """Those of the addresses that some word holds, in stretches given by start and bytes."""
    wanted = np.array(sorted(addresses), np.int64)
    found: set[int] = set()
    for start, size in spans if addresses else ():
        words = np.ndarray(size // at.WORD, np.int64, _BYTES, start - at.WORD)
        for first in range(0, len(words), 1 << 18):
            near = words[first : first + (1 << 18)]
            near = near[(near >= wanted[0]) & (near <= wanted[-1])]
            found.update(np.unique(near[wanted[np.searchsorted(wanted, near)] == near]).tolist())
    return found
