"""Tensors as bytes, and `.params` files, which map names to tensors. All little-endian.

A reader checks every length against the bytes that it has before it allocates.
"""

import math
import struct
from collections.abc import Mapping
from typing import Any

import numpy as np

from relaylite.formats.limiting import check_size
from relaylite.ir.dtypes import RUNNABLE_DTYPES
from relaylite.ir.errors import RelayError
from relaylite.ir.module import ListingDict
from relaylite.ir.tensor import NDArray

_TENSOR_MAGIC = 0xDD5E40F096B4A13F
_PARAMS_MAGIC = 0xF7E58D4F05049CB7
_CPU = 1

#: dtype -> (code, bits)
_CODES = {
    name: (1, 1) if name == "bool" else ("iuf".index(name[0]), 8 * np.dtype(name).itemsize)
    for name in RUNNABLE_DTYPES
}
_DTYPES = {code: name for name, code in _CODES.items()}


class _Cursor:
    def __init__(self, data: bytes | bytearray | memoryview) -> None:
        self.data = memoryview(data).cast("B")
        self.offset = self.last_offset = 0

    def take(self, size: int, what: str) -> memoryview:
        self.last_offset, left = self.offset, len(self.data) - self.offset
        if size > left:
            raise self.error(f"expected {size} bytes of {what}, but only {left} are left")
        self.offset += size
        return self.data[self.last_offset : self.offset]

    def unpack(self, layout: str, what: str) -> tuple[int, ...]:
        return struct.unpack("<" + layout, self.take(struct.calcsize("<" + layout), what))

    def header(self, magic: int, what: str) -> None:
        (found,) = self.unpack("Q", f"the header of {what}")
        if found != magic:
            raise self.error(f"expected {what}, which starts {magic:#x}, got {found:#x}")
        (version,) = self.unpack("Q", f"the header of {what}")
        if version != 0:
            raise self.error(f"{what} of unknown version {version}: this release reads version 0")

    def finish(self) -> None:
        if extra := len(self.data) - self.offset:
            raise RelayError(f"byte {self.offset}: expected the end, got {extra} more bytes")

    def error(self, problem: str) -> RelayError:
        return RelayError(f"byte {self.last_offset}: {problem}")


def tensor_to_bytes(tensor: NDArray) -> bytes:
    values = np.asarray(tensor)
    header = struct.pack(
        f"<QQiiiBBH{values.ndim}qq",
        *(_TENSOR_MAGIC, 0, _CPU, 0, values.ndim),
        *(*_CODES[tensor.dtype], 1),
        *(*values.shape, values.nbytes),
    )
    return header + values.astype(values.dtype.newbyteorder("<"), copy=False).tobytes()


def tensor_from_bytes(data: bytes) -> NDArray:
    cursor = _Cursor(data)
    tensor = _read_tensor(cursor)
    cursor.finish()
    return tensor


def _read_tensor(cursor: _Cursor) -> NDArray:
    cursor.header(_TENSOR_MAGIC, "a tensor")
    _, _, rank = cursor.unpack("iiI", "a tensor's rank")
    code, bits, lanes = cursor.unpack("BBH", "a tensor's dtype")
    if lanes != 1 or (code, bits) not in _DTYPES:
        raise cursor.error(f"unknown dtype: code {code}, {bits} bits, {lanes} lanes")
    dtype = np.dtype(_DTYPES[code, bits])
    shape = cursor.unpack(f"{rank}q", "a tensor's shape")
    try:
        np.broadcast_to(np.zeros((), dtype), shape)  # checks the shape without allocating
    except ValueError:
        raise cursor.error(f"impossible shape of rank {rank}: {shape[:8]}") from None
    (size,) = cursor.unpack("q", "a tensor's size")
    if size != (expected := math.prod(shape) * dtype.itemsize):
        raise cursor.error(f"expected {expected} bytes for {dtype}{list(shape)}, got {size}")
    stored = np.dtype("u1") if dtype.kind == "b" else dtype.newbyteorder("<")
    values = np.frombuffer(cursor.take(size, "a tensor's data"), stored)
    return NDArray(values.astype(dtype).reshape(shape))


def save_param_dict(params: Mapping[str, Any]) -> bytearray:
    """The content of a `.params` file for a mapping from names to arrays or NDArrays."""
    out = bytearray(struct.pack("<QQQ", _PARAMS_MAGIC, 0, len(params)))
    for name in params:
        if not isinstance(name, str):
            raise TypeError(f"save_param_dict: expected a string as a name, got {name!r}")
        encoded = name.encode()
        out += struct.pack("<Q", len(encoded)) + encoded
    out += struct.pack("<Q", len(params))
    for value in params.values():
        out += tensor_to_bytes(NDArray(value))
    return out


def load_param_dict(param_bytes: bytes | bytearray | memoryview) -> dict[str, NDArray]:
    """The tensors in the content of a `.params` file, by name."""
    if not isinstance(param_bytes, bytes | bytearray | memoryview):
        raise TypeError(f"load_param_dict: expected bytes, got {type(param_bytes).__name__}")
    check_size(len(param_bytes), "the parameters")
    cursor = _Cursor(param_bytes)
    cursor.header(_PARAMS_MAGIC, "a parameter file")
    names: dict[str, None] = {}
    for _ in range(*cursor.unpack("Q", "the number of names")):
        (length,) = cursor.unpack("Q", "a name's length")
        try:
            name = str(cursor.take(length, "a name"), "utf-8")
        except UnicodeDecodeError:
            raise cursor.error("a name is not UTF-8") from None
        if name in names:
            raise cursor.error(f"the name {name!r} appears twice")
        names[name] = None
    (count,) = cursor.unpack("Q", "the number of tensors")
    if count != len(names):
        raise cursor.error(f"expected {len(names)} tensors, one for each name, got {count}")
    params = ListingDict({name: _read_tensor(cursor) for name in names})
    cursor.finish()
    return params
