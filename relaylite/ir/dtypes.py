"""Element types. A dtype is a string in its canonical spelling, such as "float32"."""

import re
from functools import cache
from typing import Any

import numpy as np

from relaylite.ir.errors import RelayError, UnsupportedError

FLOAT_DTYPES = ("float16", "float32", "float64")
INT_DTYPES = ("int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64")
#: The dtypes that programs can compute with. Others, such as "float32x4", only parse and print.
RUNNABLE_DTYPES = (*FLOAT_DTYPES, *INT_DTYPES, "bool")

_ALIASES = {"int": "int32", "uint": "uint32", "float": "float32", "uint1": "bool"}
_SPELLING = re.compile(r"((u?int|b?float)[1-9][0-9]{0,2}|bool)(x[1-9][0-9]{0,4})?")


def is_dtype_name(name: str) -> bool:
    return name in _ALIASES or _SPELLING.fullmatch(name) is not None


@cache
def canonical_dtype(dtype: Any) -> str:
    """The canonical name of a dtype: a string, a NumPy dtype or scalar class, or a tensor type."""
    if isinstance(getattr(dtype, "dtype", None), str):
        dtype = dtype.dtype
    name = str(dtype) if isinstance(dtype, str) or dtype is None else np.dtype(dtype).name
    if not is_dtype_name(name):
        raise RelayError(f"unknown dtype {name!r}: expected one of {', '.join(RUNNABLE_DTYPES)}")
    return _ALIASES.get(name, name)


def numpy_dtype(dtype: Any) -> np.dtype[Any]:
    """NumPy's dtype of this name. One that nothing runs is refused, whatever NumPy has learned."""
    name = canonical_dtype(dtype)
    if name not in RUNNABLE_DTYPES:
        raise unrunnable(name)
    return np.dtype(name)


def unrunnable(name: str, place: object = None) -> UnsupportedError:
    problem = f"programs cannot run on dtype {name}: expected one of {', '.join(RUNNABLE_DTYPES)}"
    return UnsupportedError(f"{place}: {problem}" if place else problem)


def is_float(dtype: str) -> bool:
    return dtype.startswith(("float", "bfloat"))


def is_integer(dtype: str) -> bool:
    return dtype.startswith(("int", "uint"))
