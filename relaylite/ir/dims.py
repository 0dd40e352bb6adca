"""Tensor dimensions: a known size, `Any`, or a named size.

A known size is an `int`. Arithmetic on any other dimension gives `Any`, so a shape rule is
written once, with ordinary operators, and tests `isinstance(dim, int)` only to check sizes.
"""

import operator
from collections.abc import Iterable
from typing import Any, Self, SupportsIndex

from relaylite.ir.errors import RelayError
from relaylite.ir.node import Items


class IntImm(int):
    """An integer inside a type or an attribute: an `int` that also has `value` and `dtype`."""

    dtype = "int32"

    @property
    def value(self) -> int:
        return int(self)

    def same_as(self, other: object) -> bool:
        return self is other


class SymbolicDim:
    """A dimension whose size is known only at run time."""

    __slots__ = ()
    dtype = "int32"

    def _combine(self, other: "Dim") -> "Dim":
        return ANY

    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = _combine
    __floordiv__ = __rfloordiv__ = __mod__ = __rmod__ = _combine

    def __neg__(self) -> "Dim":
        return ANY

    def same_as(self, other: object) -> bool:
        return self is other


class AnyDim(SymbolicDim):
    """The dimension written `?`, which any size fits. There is one instance, `ANY`."""

    __slots__ = ()

    def __new__(cls, span: object = None) -> Self:
        return ANY  # type: ignore[return-value]

    def __repr__(self) -> str:
        return "?"

    def __reduce__(self) -> tuple[Any, ...]:
        return AnyDim, ()


ANY = object.__new__(AnyDim)


class SizeVar(SymbolicDim):
    """A named size. It equals only itself."""

    __slots__ = ("name", "dtype")

    def __init__(self, name: str = "size", dtype: str = "int32", span: object = None) -> None:
        self.name = name
        self.dtype = dtype

    def __repr__(self) -> str:
        return self.name


Dim = int | SymbolicDim
Shape = tuple[Dim, ...]
ShapeLike = Iterable[SupportsIndex | SymbolicDim] | SupportsIndex | SymbolicDim


def as_shape(shape: ShapeLike) -> Shape:
    """A shape from a sequence of dimensions; a lone dimension stands for a vector."""
    dims = shape if isinstance(shape, Iterable) else (shape,)
    return Items(_as_dim(dim, shape) for dim in dims)


def _as_dim(dim: SupportsIndex | SymbolicDim, shape: ShapeLike) -> Dim:
    if isinstance(dim, SymbolicDim):
        return dim
    # Asking a protocol takes a hundred times as long as asking for its method.
    if not hasattr(dim, "__index__") or operator.index(dim) < 0:
        raise RelayError(f"shape {shape!r}: expected sizes of 0 or more or Any(), got {dim!r}")
    return IntImm(operator.index(dim))


def is_static(shape: Iterable[Dim]) -> bool:
    return all(isinstance(dim, int) for dim in shape)
