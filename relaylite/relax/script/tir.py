"""The names that a script spells `T.name`: sizes, and just enough to hold a function of TIR."""

import ast
import sys
from typing import Any

from relaylite.relax.expr import PrimFunc
from relaylite.relax.script.source import Definition, definition_of
from relaylite.relax.sizes import as_size, size_var

__all__ = ["Buffer", "float32", "float64", "handle", "int32", "int64", "meta_var", "prim_func"]


def int64(expr: Any = None, *, is_size_var: bool = False) -> Any:
    """A size with the given value or, without one, a size variable."""
    return size_var() if expr is None else as_size(expr)


int32 = int64
float32 = float64 = float


def meta_var(value: Any) -> Any:
    """`value`. A script can name any Python value without this."""
    return value


def prim_func(func: Any = None, **options: Any) -> Any:
    """Keep the text of a function of TIR. It can sit in a module, but cannot run."""
    if func is None:
        return prim_func
    found = func if isinstance(func, Definition) else definition_of(func, sys._getframe(1))
    return PrimFunc(ast.unparse(found.node))


class Buffer:
    """Stands in the annotations of a `prim_func`, which Python evaluates."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        pass

    def __class_getitem__(cls, key: Any) -> type:
        return cls


handle = Buffer
