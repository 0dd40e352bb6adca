"""`NDArray`, the tensor that constants hold and executors return.

It wraps one C-ordered NumPy array of a runnable dtype, and never changes its shape or address.
"""

import re
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray as NumpyArray

from relaylite.ir.dtypes import RUNNABLE_DTYPES, numpy_dtype
from relaylite.ir.errors import ArgumentError, UnsupportedError

Array = NumpyArray[Any]

_DTYPE_NAMES = {np.dtype(name): name for name in RUNNABLE_DTYPES}
#: The names of devices and targets that mean the CPU.
CPU_NAMES = ("cpu", "llvm", "c", "stackvm")


@dataclass(frozen=True)
class Device:
    """Where a tensor lives. Only the CPU, type 1, exists."""

    device_type: int = 1
    device_id: int = 0

    @property
    def exist(self) -> bool:
        return self.device_type == 1

    def sync(self) -> None:
        """Return at once: a call has finished by the time it returns."""

    def __repr__(self) -> str:
        return f"cpu({self.device_id})" if self.exist else f"device({self.device_type})"


def require_cpu(*places: object) -> None:
    """Refuse any device or target that is not the CPU. None stands for the CPU."""
    for place in places:
        if isinstance(place, dict):
            require_cpu(*([place["kind"]] if "kind" in place else place.values()))
        elif isinstance(place, list | tuple):
            require_cpu(*place)
        elif place is not None and re.split("[ (:]", str(place).strip())[0] not in CPU_NAMES:
            raise UnsupportedError(
                f"{place} is not available: relaylite leaves out devices other than the CPU"
            )


class NDArray:
    """A tensor. `NDArray(array)` shares the array's memory if its layout allows; `array` copies."""

    __slots__ = ("_array", "dtype", "__weakref__")
    device = ctx = context = Device()

    def __init__(self, source: Any) -> None:
        values = np.asarray(source, order="C")
        if not values.dtype.isnative or not values.flags.aligned:
            values = values.astype(values.dtype.newbyteorder("="))
        if values.dtype not in _DTYPE_NAMES:
            raise ArgumentError(f"expected a tensor of numbers or booleans, got {values.dtype}")
        self._array: Array = values
        self.dtype: str = _DTYPE_NAMES[values.dtype]

    @classmethod
    def _unchecked(cls, values: Array, dtype: str) -> Self:
        """For the VM, which knows that its arrays have the right layout."""
        tensor = object.__new__(cls)
        tensor._array, tensor.dtype = values, dtype
        return tensor

    @property
    def shape(self) -> tuple[int, ...]:
        return self._array.shape

    @property
    def data(self) -> Self:
        return self

    def numpy(self) -> Array:
        """A copy as a NumPy array. `np.asarray(tensor)` gives a view instead."""
        return self._array.copy()

    asnumpy = numpy

    def copyfrom(self, source_array: Any) -> Self:
        values = np.asarray(source_array)
        if values.shape != self.shape:
            raise ValueError(f"copyfrom: expected shape {self.shape}, got {values.shape}")
        self._array[...] = values
        return self

    def __setitem__(self, index: Any, value: Any) -> None:
        self._array[index] = np.asarray(value)

    def copyto(self, target: "NDArray | Device", mem_scope: object = None) -> "NDArray":
        return target.copyfrom(self) if isinstance(target, NDArray) else array(self, target)

    def same_as(self, other: object) -> bool:
        return self is other

    def to_dlpack(self) -> Any:
        return self.__dlpack__()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self._array, dtype) if copy else np.asarray(self._array, dtype)

    def __dlpack__(self, **options: Any) -> Any:
        # Only a versioned capsule can say that its memory must not be written.
        is_safe = self._array.flags.writeable or options.get("max_version")
        return (self._array if is_safe else self._array.copy()).__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._array.__dlpack_device__()

    def __bool__(self) -> bool:
        """A lone boolean is its value. Any other tensor is true, as `if tensor:` in legacy
        programs asks only whether there is one."""
        return self.dtype != "bool" or self._array.size != 1 or bool(self._array.item())

    def __float__(self) -> float:
        return float(self._array.item())

    def __int__(self) -> int:
        return int(self._array.item())

    def __reduce__(self) -> tuple[Any, ...]:
        return NDArray, (self._array,)

    def __str__(self) -> str:
        return str(self._array)

    def __repr__(self) -> str:
        return f"<NDArray shape={self.shape}, {self.device}>\n{self._array!r}"


def array(
    arr: Any, device: object = None, mem_scope: object = None, *, ctx: object = None
) -> NDArray:
    """A tensor holding a copy of `arr`."""
    require_cpu(device, ctx)
    return NDArray(np.array(np.asarray(arr), order="C"))


def from_dlpack(dltensor: Any) -> NDArray:
    """A tensor that shares the memory of another library's, or of a DLPack capsule."""
    if isinstance(dltensor, NDArray | np.ndarray):
        return NDArray(dltensor)
    if hasattr(dltensor, "resolve_neg"):  # PyTorch negates lazily, and DLPack cannot say so.
        dltensor = dltensor.resolve_neg()
    elif hasattr(dltensor, "__dlpack__"):
        return NDArray(np.from_dlpack(dltensor))
    # NumPy makes whatever comes in a plain capsule read-only, though only writable memory may.
    capsule = dltensor.__dlpack__() if hasattr(dltensor, "__dlpack__") else dltensor
    source = SimpleNamespace(__dlpack__=lambda **_: capsule, __dlpack_device__=lambda: (1, 0))
    values = np.from_dlpack(source)
    if "versioned" in repr(capsule):
        return NDArray(values)
    layout = values.__array_interface__
    layout["data"] = layout["data"][0], False
    return NDArray(SimpleNamespace(__array_interface__=layout, owner=values))


def empty(
    shape: Any,
    dtype: Any = "float32",
    device: object = None,
    mem_scope: object = None,
    *,
    ctx: object = None,
) -> NDArray:
    """A tensor to be filled later; it starts as zeros."""
    require_cpu(device, ctx)
    return NDArray(np.zeros(shape, numpy_dtype(dtype)))
