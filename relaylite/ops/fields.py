"""The kinds of attribute that operators have. Each checks a value and stores it in one form."""

import operator
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from relaylite.ir.attrs import REQUIRED, Field, FieldKind
from relaylite.ir.dims import SymbolicDim
from relaylite.ir.errors import OperandError
from relaylite.ir.expr import Constant, Expr

#: A default that gives None but equals no value, so that the attribute always prints.
UNSET: Any = object()

Ints = tuple[int, ...]


@dataclass(frozen=True)
class _Checked(Field):
    normalize: Callable[[Any], Any] = lambda value: value
    expected: str = ""

    def convert(self, value: Any) -> Any:
        if (value is None or value is UNSET) and (self.default is None or self.default is UNSET):
            return None
        try:
            return self.normalize(literal(value))
        except (TypeError, ValueError):
            raise OperandError(f"expected {self.expected} as an attribute, got {value!r}") from None


def literal(value: Any) -> Any:
    """A constant or an array as Python numbers; anything else as it is."""
    if isinstance(value, Constant):
        value = np.asarray(value.data)
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else value


def is_dynamic(value: Any) -> bool:
    """Whether a builder's argument is known only at run time, which selects the `dyn.` form."""
    return isinstance(value, Expr) and not isinstance(value, Constant)


def _int(value: Any) -> int:
    value = literal(value)
    return int(value) if isinstance(value, float) and value.is_integer() else operator.index(value)


def _bool(value: Any) -> bool:
    if isinstance(value, Expr):  # which Python would take for true
        raise TypeError(value)
    return bool(value)


def _dim(value: Any) -> Any:
    return value if isinstance(value, SymbolicDim) else _int(value)


def _each(convert: Callable[[Any], Any]) -> Callable[[Any], tuple[Any, ...]]:
    return lambda value: tuple(map(convert, value if isinstance(value, Iterable) else (value,)))


def integer(default: Any = REQUIRED) -> Field:
    return Field(FieldKind.INT, default)


def real(default: Any = REQUIRED) -> Field:
    return Field(FieldKind.FLOAT, default)


def flag(default: bool = False) -> Field:
    return _Checked(FieldKind.BOOL, default, _bool, "a bool")


def dtype(default: Any = "") -> Field:
    return Field(FieldKind.DTYPE, default)


def text(default: str) -> Field:
    return Field(FieldKind.STRING, default)


def choice(*options: str) -> Field:
    """One of some strings. The first is the default."""
    expected = " or ".join(map(repr, options))
    return _Checked(FieldKind.STRING, options[0], lambda v: options[options.index(v)], expected)


def boxed(default: Any, normalize: Callable[[Any], Any], expected: str) -> Field:
    """A value that files store as a node. It may be None if that is its default."""
    return _Checked(FieldKind.OBJECT, default, normalize, expected)


def boxed_integer(default: Any = None) -> Field:
    return boxed(default, _int, "an integer")


def integers(default: Any = REQUIRED) -> Field:
    """A tuple of integers. A lone integer stands for a tuple of one."""
    return boxed(default, _each(_int), "a list of integers")


def integer_or_integers() -> Field:
    def normalize(value: Any) -> Any:
        return _each(_int)(value) if isinstance(value, Iterable) else _int(value)

    return boxed(REQUIRED, normalize, "an integer or a list of integers")


def integer_rows() -> Field:
    return boxed((), _each(_each(_int)), "a list of lists of integers")


def dims() -> Field:
    """A shape, or None in a `dyn.` operator, which takes it as an operand."""
    return boxed(UNSET, _each(_dim), "a shape")
