"""Checks a call's keywords and its tensors, and words what is wrong with a value."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from relaylite.infer.diagnostics import counted, describe
from relaylite.ir.dims import Shape
from relaylite.ir.dtypes import RUNNABLE_DTYPES
from relaylite.ir.errors import ArgumentError
from relaylite.ir.expr import Constant, Function
from relaylite.ir.tensor import Array, NDArray, from_dlpack
from relaylite.ir.types import TensorType, Type
from relaylite.runtime.values import ADT, Named, Snapshot

_NUMPY_DTYPES = {name: np.dtype(name) for name in RUNNABLE_DTYPES}
_DEFAULT_DTYPES = {bool: "bool", int: "int32", float: "float32"}
#: The type of a Python number that nothing else gives one.
SCALAR_TYPES = {kind: TensorType((), dtype) for kind, dtype in _DEFAULT_DTYPES.items()}


def bind_arguments(function: Function, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
    """One value per parameter. A keyword fills each remaining parameter of its name."""
    if not kwargs and len(args) == len(function.params):
        return list(args)
    names = [param.name_hint for param in function.params]
    remaining = names[len(args) :]
    expected = f"expected {counted(len(names), 'argument')} ({', '.join(names)})"
    if len(args) > len(names):
        raise ArgumentError(f"{expected}, got {len(args)}")
    for name in kwargs.keys() - remaining:
        fault = "two values for" if name in names else "the unknown keyword"
        raise ArgumentError(f"{expected}, got {fault} {name!r}")
    if missing := [name for name in remaining if name not in kwargs]:
        raise ArgumentError(f"{expected}, got no value for {', '.join(missing)}")
    return [*args, *(kwargs[name] for name in remaining)]


def as_tensor(value: Any, declared: TensorType) -> Array:
    """`value` as a C-contiguous, aligned array of that type, copied only if it must be.

    Python numbers, and lists of them, take the type's dtype. Anything else must already have it.
    """
    if type(value) is NDArray:
        value = value._array
    dtype = _NUMPY_DTYPES.get(declared.dtype)
    if dtype is None:
        raise ArgumentError(f"programs cannot run on dtype {declared.dtype}")
    if type(value) is np.ndarray and value.dtype == dtype:
        array = value
    elif isinstance(value, Snapshot):
        return as_tensor(value._value, declared)
    elif isinstance(value, int | float | list) and not isinstance(value, np.generic):
        array = _from_python(value, declared)
    else:
        array = as_array(value, declared)
        if array.dtype.newbyteorder("=") != dtype:
            raise mismatch(declared, array)
        array = array.astype(dtype, copy=False)
    if array.shape != declared.shape and not shape_fits(array.shape, declared.shape):
        raise mismatch(declared, array)
    if declared.dtype == "bool":
        array = with_plain_bools(array)
    flags = array.flags
    return array if flags.c_contiguous and flags.aligned else array.copy()


def with_plain_bools(array: Array) -> Array:
    """NumPy reads any byte but 0 as True, as in a mask of 255s viewed as bool. Kernels need 1."""
    if array.dtype.kind == "b" and array.view(np.uint8).max(initial=0) > 1:
        return np.asarray(array.view(np.uint8) != 0)
    return array


def as_array(value: Any, expected: Type | str) -> Array:
    """A NumPy view of any kind of tensor that has a dtype of its own."""
    if isinstance(value, Constant):
        value = value.data
    if isinstance(value, np.ndarray) and np.any(getattr(value, "mask", False)):
        raise ArgumentError("got a masked array, whose mask would be ignored: fill it first")
    if isinstance(value, NDArray | np.ndarray | np.generic):
        return np.asarray(value)
    if not hasattr(value, "__dlpack__"):
        raise mismatch(expected, value)
    if getattr(value, "requires_grad", False):
        advice = "detach it, or call through relaylite.to_torch so that its gradient flows"
        raise ArgumentError(f"got a tensor that requires a gradient: {advice}")
    try:
        return np.asarray(from_dlpack(value))
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        raise ArgumentError(f"cannot read {describe_value(value)}: {error}") from None


def tensor_type_of(value: Any) -> TensorType:
    """The type of a number or a tensor that has only itself to go by."""
    if type(value) in SCALAR_TYPES:
        return SCALAR_TYPES[type(value)]
    array = as_array(value, "a value that a program can take")
    return TensorType(array.shape, NDArray(array.flat[:0]).dtype)


def shape_fits(sizes: Sequence[int], shape: Shape) -> bool:
    return len(sizes) == len(shape) and all(
        size == dim or not isinstance(dim, int) for size, dim in zip(sizes, shape, strict=True)
    )


def _from_python(value: int | float | list[Any], declared: TensorType) -> Array:
    """Floats may round, but an integer or a boolean must come out exact."""
    dtype = _NUMPY_DTYPES[declared.dtype]
    if type(value) is int and dtype.kind == "i" and -128 <= value < 128:
        return np.array(value, dtype)
    try:
        with np.errstate(all="ignore"):
            array = np.array(value, dtype)
        if dtype.kind == "f":
            if not isinstance(value, list) or np.array(value).dtype.kind in "biuf":
                return array
        elif array.tolist() == value:
            return array
    except (OverflowError, TypeError, ValueError):
        pass
    got = "a list that is no such tensor" if isinstance(value, list) else repr(value)
    raise ArgumentError(f"expected {describe(declared)}, got {got}")


def mismatch(expected: Type | str, value: Any, advice: str = "") -> ArgumentError:
    wanted = expected if isinstance(expected, str) else describe(expected)
    return ArgumentError(f"expected {wanted}, got {describe_value(value)}{advice and ': '}{advice}")


def tuple_fields(value: Any) -> Sequence[Any] | None:
    """The fields of anything that can stand for a tuple, else None."""
    if isinstance(value, ADT):
        return value.fields if value.tag == 0 and value.constructor is None else None
    return value if isinstance(value, tuple | list) else None


def describe_value(value: Any) -> str:
    """What a message says came."""
    if isinstance(value, np.ndarray | NDArray):
        sizes = ", ".join(map(str, value.shape))
        return f"Tensor[({sizes}), {value.dtype}]" if sizes else str(value.dtype)
    if isinstance(value, list):
        return f"a list of {counted(len(value), 'item')}"
    if isinstance(value, Named):
        return f"the value {value.name}(...)"
    if isinstance(value, type) and issubclass(value, Named):
        return f"the constructor {value.__name__}: write {value.__name__}()"
    if (fields := tuple_fields(value)) is not None:
        return f"a tuple of {counted(len(fields), 'field')}"
    if isinstance(value, ADT):
        named = value.constructor
        return f"a value with tag {value.tag}" if named is None else f"a {named.name_hint} value"
    return "None" if value is None else f"a value of type {type(value).__name__}"
