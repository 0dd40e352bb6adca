"""Checks what a caller passes to a program. Every executor admits values through these."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from relaylite.infer.diagnostics import counted, describe
from relaylite.ir.dims import Shape
from relaylite.ir.dtypes import RUNNABLE_DTYPES
from relaylite.ir.errors import ArgumentError
from relaylite.ir.expr import Constant, Constructor, Function
from relaylite.ir.tensor import Array, NDArray
from relaylite.ir.types import TensorType, Type, definition_of
from relaylite.runtime.values import ADT

_NUMPY_DTYPES = {name: np.dtype(name) for name in RUNNABLE_DTYPES}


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


def as_tensor(value: Any, tensor_type: TensorType, where: str) -> Array:
    """`value` as a C-contiguous, aligned array of `tensor_type`, copied only if it must be.

    Python numbers, and lists of them, take the type's dtype. Anything else must already have it.
    """
    if type(value) is NDArray:
        value = value._array
    dtype = _NUMPY_DTYPES.get(tensor_type.dtype)
    if type(value) is np.ndarray and value.dtype is dtype:
        array = value
    elif dtype is None:
        raise ArgumentError(f"{where}: programs cannot run on dtype {tensor_type.dtype}")
    elif isinstance(value, int | float | list) and not isinstance(value, np.generic):
        array = _from_python(value, tensor_type, where)
    else:
        array = as_array(value, describe(tensor_type), where)
        if array.dtype.name != tensor_type.dtype:
            raise _mismatch(array, tensor_type, where)
        array = array.astype(dtype, copy=False)
    if array.shape != tensor_type.shape and not shape_fits(array.shape, tensor_type.shape):
        raise _mismatch(array, tensor_type, where)
    flags = array.flags
    return array if flags.c_contiguous and flags.aligned else array.copy()


def as_array(value: Any, expected: str, where: str) -> Array:
    """A NumPy view of any kind of tensor that has a dtype of its own."""
    if isinstance(value, Constant):
        value = value.data
    if isinstance(value, NDArray | np.ndarray | np.generic):
        return np.asarray(value)
    if not hasattr(value, "__dlpack__"):
        raise ArgumentError(f"{where}: expected {expected}, got {describe_value(value)}")
    try:
        return np.from_dlpack(value)
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        raise ArgumentError(f"{where}: cannot read {describe_value(value)}: {error}") from None


def shape_fits(sizes: Sequence[int], shape: Shape) -> bool:
    return len(sizes) == len(shape) and all(
        size == dim or not isinstance(dim, int) for size, dim in zip(sizes, shape, strict=True)
    )


def _from_python(value: int | float | list[Any], tensor_type: TensorType, where: str) -> Array:
    """Floats may round, but an integer or a boolean must come out exact."""
    dtype = _NUMPY_DTYPES[tensor_type.dtype]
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
    raise ArgumentError(f"{where}: expected {describe(tensor_type)}, got {got}")


def _mismatch(array: Array, tensor_type: TensorType, where: str) -> ArgumentError:
    return ArgumentError(f"{where}: expected {describe(tensor_type)}, got {describe_value(array)}")


def constructor_of(value: Any, adt_type: Type, where: str) -> Constructor:
    """The constructor of `adt_type` that made `value`, which has the right number of fields."""
    constructors = definition_of(adt_type).constructors
    if isinstance(value, ADT) and constructors:
        named = value.constructor
        position = (value.tag if named is None else named.tag) - constructors[0].tag
        if 0 <= position < len(constructors):
            constructor = constructors[position]
            if named is None or named.name_hint == constructor.name_hint:
                if len(value.fields) == len(constructor.inputs):
                    return constructor
                expected = counted(len(constructor.inputs), "field")
                raise ArgumentError(
                    f"{where}: {constructor.name_hint} has {expected}, got {len(value.fields)}"
                )
    raise ArgumentError(f"{where}: expected {describe(adt_type)}, got {describe_value(value)}")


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
    if (fields := tuple_fields(value)) is not None:
        return f"a tuple of {counted(len(fields), 'field')}"
    if isinstance(value, ADT):
        named = value.constructor
        return f"a value with tag {value.tag}" if named is None else f"a {named.name_hint} value"
    return "None" if value is None else f"a value of type {type(value).__name__}"
