"""Raw memory as Python sees it: words by address, interned shapes, and immortal values."""

import ctypes
import math
import struct
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from relaylite.ir.errors import OperandError
from relaylite.ir.tensor import Array
from relaylite.runtime.vm import layout as at

#: All of memory, indexed by address divided by 8.
WORDS: Any = (ctypes.c_int64 * (1 << 56)).from_address(0)
#: The same as read-only bytes, from the second word, because NumPy refuses a null buffer.
_BYTES = memoryview((ctypes.c_char * (1 << 59)).from_address(at.WORD)).toreadonly()

_DTYPE_OF_MARK = {mark: dtype for dtype, mark in at.MARKS.items()}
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


class Shape(NamedTuple):
    """A dtype and dimensions. `address` is that of its all-zero tensor, which stands for it."""

    dims: tuple[int, ...]
    dtype: str
    size: int
    address: int
    zeros: Array


_lock = threading.Lock()
_by_dims: dict[tuple[tuple[int, ...], str], Shape] = {}
_by_address: dict[int, Shape] = {}
_shape_blocks: list[Block] = []
# Never written, so the system need not back it with memory.
_zero_bytes = np.zeros(1 << 20, np.uint8)


def intern_shape(dims: tuple[int, ...], dtype: str) -> Shape:
    return _by_dims.get((dims, dtype)) or _new_shape(tuple(map(int, dims)), dtype)


def _new_shape(dims: tuple[int, ...], dtype: str) -> Shape:
    global _zero_bytes
    elements = math.prod(dims)
    size = elements * np.dtype(dtype).itemsize
    with _lock:
        try:
            if size > _zero_bytes.size:
                _zero_bytes = np.zeros(size + size // 2, np.uint8)
            zeros = _zero_bytes[:size].view(dtype).reshape(dims)
        except (MemoryError, ValueError):
            raise OperandError(f"no memory for a {dtype} tensor of shape {dims}") from None
        zeros.flags.writeable = False
        words = dict(enumerate(tensor_words(0, address_of(zeros))))
        words |= {
            at.BYTES: size,
            at.ELEMENTS: elements,
            at.MARK: 0 if dims else at.MARKS.get(dtype, 0),
            **dict(enumerate(dims, at.DIMS)),
        }
        block = Block(in_order(words), [at.SHAPE])
        _shape_blocks.append(block)
        shape = _by_address[block.address] = Shape(dims, dtype, size, block.address, zeros)
        return _by_dims.setdefault((dims, dtype), shape)


def shape_of(value: int) -> Shape:
    """The shape of a tensor or an immediate."""
    if value & 1:
        return intern_shape((), DTYPE_OF_LOW_BITS[value & at.MARK_MASK])
    return _by_address[WORDS[(value >> 3) + at.SHAPE]]


def tensor_words(shape_address: int, data: int) -> list[int]:
    """An immortal tensor over someone else's data."""
    return [at.IMMORTAL, 1, at.TENSOR_TAG, shape_address, data, 0, 0, at.NOTHING]


def immortal_tensor(array: Array) -> Block:
    shape = intern_shape(array.shape, array.dtype.name)
    return Block(tensor_words(shape.address, address_of(array)), owners=array)


def _float32_word(number: float) -> int:
    if abs(number) > 3.4e38 and math.isfinite(number):
        return 0  # it may overflow, which is for NumPy to judge
    bits: int = _INT32.unpack(_FLOAT32.pack(number))[0]
    return bits << 32 | at.FLOAT32_MARK


def _float64_word(number: float) -> int:
    bits: int = _UINT64.unpack(_FLOAT64.pack(number))[0] + at.FLOAT64_BIAS & _ALL_BITS
    word = (bits << at.FLOAT64_ROTATION | bits >> 64 - at.FLOAT64_ROTATION) & _ALL_BITS
    return (word ^ _SIGN) - _SIGN if word & at.FLOAT64_MARK == at.FLOAT64_MARK else 0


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
    if dtype == "float64":
        word = immediate & _ALL_BITS
        bits = word >> at.FLOAT64_ROTATION | word << 64 - at.FLOAT64_ROTATION
        return _UINT64.pack(bits - at.FLOAT64_BIAS & _ALL_BITS)
    return _UINT64.pack(immediate >> (at.INT64_SHIFT if dtype == "int64" else 32) & _ALL_BITS)


def view_of(value: int, shape: Shape) -> Array:
    """A read-only array over a ready tensor or an immediate, valid while the value lives."""
    if value & 1:
        return np.ndarray((), shape.dtype, _payload(value, shape.dtype))
    return np.ndarray(shape.dims, shape.zeros.dtype, _BYTES, load(value, at.DATA) - at.WORD)
