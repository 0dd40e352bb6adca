"""Operators that combine the elements along some axes."""

from collections.abc import Callable
from typing import Any, Protocol

from relaylite import ops
from relaylite.relax.expr import Call, Expr
from relaylite.relax.op.registry import Operator, builder_of, optional_axes, optional_axis
from relaylite.relax.types import optional_dtype


class _Builder(Protocol):
    def __call__(self, x: Expr, axis: Any = None, keepdims: bool = False) -> Call: ...


def _reduction(
    name: str, lower: Callable[..., Any], stored: Callable[[Any], Any] = optional_axes
) -> _Builder:
    def lowered(x: Any, axis: Any, keepdims: bool) -> Any:
        if axis == ():  # which means no axis here, and every axis in the core
            return lower(ops.expand_dims(x, 0), axis=0, keepdims=False)
        return lower(x, axis=axis, keepdims=keepdims)

    op = Operator(name, lowered)

    def build(x: Expr, axis: Any = None, keepdims: bool = False) -> Call:
        """Reduce along `axis`, or by default along every axis."""
        return op.apply(x, axis=stored(axis), keepdims=bool(keepdims))

    return builder_of(op, build)


def _position(name: str) -> _Builder:
    find = getattr(ops, name)
    return _reduction(name, lambda x, **along: ops.cast(find(x, **along), "int64"), optional_axis)


sum = _reduction("sum", ops.sum)
prod = _reduction("prod", ops.prod)
max = _reduction("max", ops.max)
min = _reduction("min", ops.min)
mean = _reduction("mean", ops.mean)
variance = _reduction("variance", ops.variance)
std = _reduction("std", ops.std)
argmax = _position("argmax")
argmin = _position("argmin")

_CUMSUM = Operator("cumsum", ops.cumsum)


def cumsum(data: Expr, axis: int | None = None, dtype: Any = None, exclusive: bool = False) -> Call:
    """Running totals along an axis, or of all elements. `exclusive` leaves out each one's own."""
    return _CUMSUM.apply(
        data, axis=optional_axis(axis), dtype=optional_dtype(dtype), exclusive=bool(exclusive)
    )
