"""Reductions, scans, sorting and products."""

import string
from typing import Any

import numpy as np

from relaylite.python import arithmetic, indexing
from relaylite.python.constants import constant
from relaylite.python.context import Context
from relaylite.python.errors import Refusal
from relaylite.python.iteration import Generator
from relaylite.python.library import statistics
from relaylite.python.table import means
from relaylite.python.tensors import (
    as_bool,
    axes_given,
    axis_given,
    broadcast,
    cast,
    checked_dtype,
    int64,
    is_float,
    possible_view,
    promoted,
    reshaped,
    size_at,
    sizes_of,
    strong,
    tensor,
)
from relaylite.python.values import Tensor, Value, is_none

#: The operators that have no value for an empty axis.
_NEED_ELEMENTS = ("max", "min", "argmax", "argmin")


def _operand(cx: Context, name: str, a: Value, dtype: Any = None) -> Tensor:
    """`a` in the dtype in which NumPy reduces it."""
    x = strong(tensor(cx, a))
    if not is_none(dtype):
        return cast(cx, x, checked_dtype(constant(cx, dtype, "the dtype")))
    if name in ("all", "any"):
        return as_bool(cx, x)
    if is_float(x) or (name in _NEED_ELEMENTS and x.dtype != "bool"):
        return x
    if name in ("mean", "logsumexp", "nn.softmax", "nn.log_softmax"):
        return cast(cx, x, "float64")
    return cast(cx, x, "uint64" if x.dtype.startswith("u") else "int64")


def _axes(cx: Context, x: Tensor, axis: Any) -> list[int]:
    return list(range(x.rank) if is_none(cx.decided(axis)) else axes_given(cx, axis, x.rank))


def _never_empty(cx: Context, x: Tensor, axis: Any, fill: Tensor) -> Tensor:
    """`x`, with `fill` at the end of each of these axes that may be empty."""
    for n in _axes(cx, x, axis):
        if not isinstance(x.shape[n], int) or x.shape[n] == 0:
            sizes = [1 if m == n else size for m, size in enumerate(sizes_of(cx, x))]
            x = cx.op("concatenate", [x, broadcast(cx, cast(cx, fill, x.dtype), sizes)], axis=n)
    return x


def _reduced(cx: Context, name: str, x: Tensor, axis: Any, keepdims: Any) -> Tensor:
    axes = _axes(cx, x, axis)
    for n in axes if name in _NEED_ELEMENTS else ():
        has_some = cx.op("greater", int64(size_at(cx, x, n)), int64(0))
        if not has_some.data:
            cx.check(has_some, ValueError, f"an empty array has no {name}")
    keeps = bool(constant(cx, keepdims, "keepdims"))
    return cx.op(name, x, axis=axes, keepdims=keeps) if axes else x


def _define_reduction(names: str, name: str, default_axis: int | None = None) -> None:
    @means(names)
    def reduction(
        cx: Context,
        a: Value,
        axis: Any = default_axis,
        dtype: Any = None,
        *,
        keepdims: Any = False,
        initial: Any = None,
    ) -> Any:
        if isinstance(cx.decided(a), Generator) and name == "sum":
            return cx.call(sum, a)
        x = _operand(cx, name, a, dtype)
        if name in _NEED_ELEMENTS and not is_none(initial):
            x = _never_empty(cx, x, axis, tensor(cx, initial))
        found = _reduced(cx, name, x, axis, keepdims)
        if name in ("max", "min") and x.dtype == "int64" and tensor(cx, a).dtype == "bool":
            found = cast(cx, found, "bool")
        if is_none(initial):
            return found
        combine = {"sum": np.add, "prod": np.multiply, "max": np.maximum, "min": np.minimum}
        return cx.call(combine[name], found, initial)


for _name in ("sum", "mean", "prod", "max", "min", "all", "any"):
    _define_reduction(f"np.{_name} ndarray.{_name}", _name)
_define_reduction("np.amax", "max")
_define_reduction("np.amin", "min")
for _ufunc, _name in {
    "add": "sum",
    "multiply": "prod",
    "maximum": "max",
    "minimum": "min",
    "logaddexp": "logsumexp",
    "logical_and": "all",
    "logical_or": "any",
}.items():
    _define_reduction(f"np.{_ufunc}.reduce", _name, 0)


@means("special.logsumexp")
def _logsumexp(
    cx: Context, a: Value, axis: Any = None, b: Any = None, keepdims: Any = False
) -> Any:
    if not is_none(b):
        return cx.call(statistics.weighted_logsumexp, a, axis, b, keepdims)
    return _reduced(cx, "logsumexp", _operand(cx, "logsumexp", a), axis, keepdims)


def _define_softmax(name: str) -> None:
    @means(f"special.{name}")
    def softmax(cx: Context, x: Value, axis: Any = None) -> Tensor:
        a = _operand(cx, f"nn.{name}", x)
        axes = range(a.rank) if is_none(axis) else axes_given(cx, axis, a.rank)
        if len(axes) == 1:
            return cx.op(f"nn.{name}", a, axis=axes[0])
        logs = cx.op("subtract", a, _reduced(cx, "logsumexp", a, axis, True))
        return cx.op("exp", logs) if name == "softmax" else logs


_define_softmax("softmax")
_define_softmax("log_softmax")


def _along(cx: Context, x: Tensor, axis: Any) -> tuple[Tensor, int]:
    """With no axis, NumPy works along the flattened array."""
    if is_none(axis) or not x.rank:
        return reshaped(cx, x, [-1]), 0
    return x, axis_given(cx, axis, x.rank)


def _define_position(name: str) -> None:
    @means(f"np.{name} ndarray.{name}")
    def position(cx: Context, a: Value, axis: Any = None, *, keepdims: Any = False) -> Tensor:
        x = _operand(cx, name, a)
        return (
            cast(cx, _reduced(cx, name, x, axis, keepdims), "int64") if x.rank else strong(int64(0))
        )


def _define_scan(names: str, name: str, default_axis: int | None = None) -> None:
    @means(names)
    def scan(cx: Context, a: Value, axis: Any = default_axis, dtype: Any = None) -> Tensor:
        x, along = _along(cx, _operand(cx, name, a, dtype), axis)
        return cx.op(name, x, axis=along)


_define_position("argmax")
_define_position("argmin")
for _name, _ufunc in (("cumsum", "add"), ("cumprod", "multiply")):
    _define_scan(f"np.{_name} ndarray.{_name}", _name)
    _define_scan(f"np.{_ufunc}.accumulate", _name, 0)


@means("np.sort")
def _sort(cx: Context, a: Value, axis: Any = -1, kind: Any = None) -> Tensor:
    x, along = _along(cx, tensor(cx, a), axis)
    return cx.op("sort", x, axis=along)


@means("np.argsort ndarray.argsort")
def _argsort(cx: Context, a: Value, axis: Any = -1, kind: Any = None) -> Tensor:
    x, along = _along(cx, tensor(cx, a), axis)
    return cx.op("argsort", x, axis=along, dtype="int64")


@means("np.searchsorted ndarray.searchsorted")
def _searchsorted(cx: Context, a: Value, v: Value, side: Any = "left") -> Tensor:
    table, values = promoted(cx, [tensor(cx, a), strong(tensor(cx, v))])
    is_right = constant(cx, side, "side") == "right"
    found = cx.op("searchsorted", table, reshaped(cx, values, [-1]), right=is_right, dtype="int64")
    return found if values.rank == 1 else reshaped(cx, found, sizes_of(cx, values))


@means("np.nonzero ndarray.nonzero")
def _nonzero(cx: Context, a: Value) -> Any:
    return tuple(indexing.nonzero(cx, as_bool(cx, tensor(cx, a))))


@means("np.argwhere")
def _argwhere(cx: Context, a: Value) -> Tensor:
    return cast(cx, cx.op("argwhere", as_bool(cx, tensor(cx, a))), "int64")


# Products


@means("np.dot ndarray.dot")
def _dot(cx: Context, a: Value, b: Value) -> Any:
    x, y = tensor(cx, a), tensor(cx, b)
    if not x.rank or not y.rank:
        return arithmetic.arithmetic(cx, "mul", strong(x), strong(y))
    return arithmetic.matmul(cx, x, y) if y.rank <= 2 else _tensordot(cx, a, b, ((-1,), (-2,)))


@means("np.tensordot")
def _tensordot(cx: Context, a: Value, b: Value, axes: Any = 2) -> Tensor:
    x, y = promoted(cx, [tensor(cx, a), tensor(cx, b)])
    given = constant(cx, axes, "the axes")
    ours, theirs = (
        (tuple(range(-given, 0)), tuple(range(given))) if isinstance(given, int) else given
    )
    left, right = list(string.ascii_lowercase[: x.rank]), list(string.ascii_uppercase[: y.rank])
    for i, j in zip(axes_given(cx, ours, x.rank), axes_given(cx, theirs, y.rank), strict=True):
        right[j] = left[i]
    kept = [label for label in (*left, *right) if (label in left) != (label in right)]
    return cx.op("einsum", [x, y], equation=f"{''.join(left)},{''.join(right)}->{''.join(kept)}")


@means("np.einsum")
def _einsum(cx: Context, subscripts: Value, /, *operands: Value, optimize: Any = False) -> Any:
    equation = constant(cx, subscripts, "the subscripts")
    if not isinstance(equation, str):
        raise Refusal("np.einsum takes its subscripts only as a string", "write them as one")
    found = cx.op(
        "einsum",
        promoted(cx, [tensor(cx, x) for x in operands]),
        equation=equation.replace(" ", ""),
    )
    return possible_view(cx, operands[0], found) if len(operands) == 1 and found.rank else found
