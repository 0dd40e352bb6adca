"""Values and helpers that legacy programs make in passing. None affects how a program runs."""

import numbers
import os
import shutil
import tempfile
import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np

from relaylite.compat.stand_ins import StandIn
from relaylite.ir import dims
from relaylite.ir.attrs import DictAttrs
from relaylite.ir.dtypes import canonical_dtype, is_float
from relaylite.ir.errors import ArgumentError

string_types = (str,)
integer_types = (int, np.int32)
numeric_types = (*integer_types, float, np.float32)

# Scalars and dimensions


class PrimExpr(StandIn):
    @staticmethod
    def _accepts(value: Any) -> bool:
        return isinstance(value, dims.IntImm | dims.SymbolicDim | FloatImm)


class IntImm(StandIn):
    def __new__(cls, dtype: Any, value: int, span: object = None) -> Any:
        number = dims.IntImm(value)
        number.dtype = canonical_dtype(dtype)
        return number

    @staticmethod
    def _accepts(value: Any) -> bool:
        return isinstance(value, dims.IntImm)


class FloatImm(float):
    dtype: str

    def __new__(cls, dtype: Any, value: float, span: object = None) -> Self:
        number = super().__new__(cls, value)
        number.dtype = canonical_dtype(dtype)
        return number

    @property
    def value(self) -> float:
        return float(self)


class String(str, StandIn):
    @property
    def value(self) -> str:
        return str(self)

    @staticmethod
    def _accepts(value: Any) -> bool:
        return isinstance(value, str)


def const(value: Any, dtype: Any = None, span: object = None) -> Any:
    dtype = canonical_dtype(
        dtype or ("int32" if isinstance(value, numbers.Integral) else "float32")
    )
    return FloatImm(dtype, value) if is_float(dtype) else IntImm(dtype, value)


def size_var(name: str = "size", dtype: str = "int32", span: object = None) -> dims.SizeVar:
    return dims.SizeVar(name, dtype)


def int32(expr: int | None = None, *, is_size_var: bool = False) -> Any:
    return size_var(dtype="int32") if expr is None else IntImm("int32", expr)


def int64(expr: int | None = None, *, is_size_var: bool = False) -> Any:
    return size_var(dtype="int64") if expr is None else IntImm("int64", expr)


def get_const_int(expr: Any) -> int:
    if not isinstance(expr, numbers.Integral):
        raise ArgumentError(f"expected a constant integer, got {expr!r}")
    return int(expr)


def get_const_tuple(in_tuple: Iterable[Any]) -> tuple[Any, ...]:
    return tuple(dim if isinstance(dim, dims.SymbolicDim) else int(dim) for dim in in_tuple)


def rounded(size: Any) -> Any:
    return size if isinstance(size, dims.SymbolicDim) else FloatImm("float64", round(size))


def Cast(dtype: Any, value: Any, span: object = None) -> Any:
    return value if isinstance(value, dims.SymbolicDim) else const(value, dtype)


def pad_sides(padding: Any, kernel: Sequence[int]) -> tuple[int, ...]:
    """The padding before each axis of a kernel, then after each.

    It is given as that, as a number for each axis or for all, or as "VALID" or "SAME".
    """
    rank = len(kernel)
    match padding:
        case "VALID":
            return (0, 0) * rank
        case "SAME":
            return *(size // 2 for size in kernel), *((size - 1) // 2 for size in kernel)
        case numbers.Integral():
            return (int(padding),) * (2 * rank)
        case [*sides] if len(sides) in (rank, 2 * rank):
            return tuple(sides) * (2 * rank // len(sides))
    raise ArgumentError(
        f"expected 1, {rank} or {2 * rank} numbers, 'VALID' or 'SAME', got {padding!r}"
    )


def get_pad_tuple1d(padding: Any, kernel: Sequence[int] = (1,)) -> tuple[int, ...]:
    return pad_sides(padding, kernel)


def get_pad_tuple(padding: Any, kernel: Sequence[int] = (1, 1)) -> tuple[int, ...]:
    return pad_sides(padding, kernel)


def get_pad_tuple3d(padding: Any, kernel: Sequence[int] = (1, 1, 1)) -> tuple[int, ...]:
    return pad_sides(padding, kernel)


# Build options and the environment


class Executor(DictAttrs):
    """A choice of executor or of runtime. Every choice means the VM.

    It is a record, so that a module that has one as an attribute can be printed and saved.
    """

    def __init__(self, name: str, options: Mapping[str, Any] | None = None) -> None:
        super().__init__({**(options or {}), "name": name})


Runtime = Executor

_global_functions: dict[str, Callable[..., Any]] = {}


def register_func(func_name: Any, f: Any = None, override: bool = False) -> Any:
    """Store a function for `get_global_func`. Also a decorator, bare or with the name."""
    if callable(func_name):
        func_name, f = func_name.__name__, func_name
    if f is None:
        return lambda function: register_func(func_name, function, override)
    if func_name in _global_functions and not override:
        raise ArgumentError(f"function {func_name!r} is already registered: pass override=True")
    _global_functions[func_name] = f
    return f


def get_global_func(name: str, allow_missing: bool = False) -> Callable[..., Any] | None:
    if name not in _global_functions and not allow_missing:
        raise ArgumentError(f"function {name!r} is not registered: relaylite has none of TVM's")
    return _global_functions.get(name)


def py_str(text: bytes) -> str:
    return text.decode()


def never() -> bool:
    return False


class TempDirectory:
    """A folder that is removed with this object, or at exit."""

    def __init__(self, custom_path: str | None = None, keep_for_debug: bool | None = None) -> None:
        if custom_path:
            os.mkdir(custom_path)
        self.temp_dir = os.fspath(custom_path or tempfile.mkdtemp())
        self.path = Path(self.temp_dir)
        self.remove = weakref.finalize(self, shutil.rmtree, self.temp_dir, ignore_errors=True)
        if keep_for_debug:
            self.remove.detach()

    def relpath(self, name: str) -> str:
        return str(self.path / name)

    def listdir(self) -> list[str]:
        return os.listdir(self.temp_dir)

    def __truediv__(self, name: str) -> Path:
        return self.path / name
