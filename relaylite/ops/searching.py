"""Operators that find where values are. NaN counts as the largest, and as equal to itself."""

import math
from typing import Any

import numpy as np

import relaylite.ops as ops
from relaylite.ir.attrs import Schema
from relaylite.ir.dims import ANY
from relaylite.ir.dtypes import is_float
from relaylite.ir.expr import Call, Expr, Tuple, TupleGetItem, TupleWrapper, const
from relaylite.ir.facts import Fails
from relaylite.ir.tensor import Array
from relaylite.ir.types import TensorType, TupleType
from relaylite.ops import fields, shapes
from relaylite.ops.composing import counting
from relaylite.ops.lookup import check_indices
from relaylite.ops.registry import Contributions, OpPattern, defop
from relaylite.ops.shapes import dims_of, scalar, type_of


def argwhere(condition: Expr) -> Call:
    """A row with the coordinates of each element that is true or non-zero, in row order."""
    return _ARGWHERE.call(condition)


def _marks(x: Expr) -> Expr:
    return ops.cast(ops.cast(x, "bool"), "int64")


def _count_marked(x: Expr) -> Expr:
    return ops.sum(_marks(x))


def _argwhere_type(condition: TensorType) -> TensorType:
    shapes.check_holds("int32", [dim - 1 for dim in condition.shape], "coordinate")
    return TensorType((ANY, len(condition.shape)), "int32")


def _argwhere_expansion(x: Expr, measured: Array) -> Expr:
    dims, count = dims_of(x), measured.item()
    if not count or not dims:
        return ops.zeros((count, len(dims)), "int32")
    # Each marked element goes to its own slot, and all the others to one past the end.
    marks = ops.reshape(_marks(x), -1)
    slots = ops.where(marks, ops.cumsum(marks, exclusive=True), const(count, "int64"))
    numbers = ops.arange(math.prod(dims), dtype="int64")
    found = ops.scatter(ops.zeros((count + 1,), "int64"), slots, numbers, 0)
    column = ops.expand_dims(ops.strided_slice(found, [0], [count]), 1)
    if len(dims) == 1:
        return ops.cast(column, "int32")
    strides = [math.prod(dims[axis + 1 :]) for axis in range(len(dims))]
    return ops.cast(ops.mod(column / const(strides, "int64"), const(dims, "int64")), "int32")


_ARGWHERE = defop(
    "argwhere",
    "The coordinates of the non-zero elements.",
    operands="condition",
    level=10,
    pattern=OpPattern.OPAQUE,
    type_rule=_argwhere_type,
    reference=np.argwhere,
    gradient=None,
    measure=_count_marked,
    expansion=_argwhere_expansion,
)


def searchsorted(
    sorted_sequence: Expr, values: Expr, right: bool = False, dtype: Any = "int32"
) -> Call:
    """How many elements of a sorted vector are below each value, or with `right` not above it.

    With more axes, each row of `values` is sought in its own row of `sorted_sequence`.
    """
    return _SEARCHSORTED.call(sorted_sequence, values, right=right, dtype=dtype)


def _searchsorted_type(rows: TensorType, values: TensorType, right: bool, dtype: str) -> TensorType:
    shapes.same_dtype(rows, values)
    shapes.check_rank(rows, 1, "sorted_sequence", or_more=True)
    if len(rows.shape) > 1:
        shapes.same_shape(rows.shape[:-1], values.shape[:-1], "the leading axes of values")
    found = TensorType(values.shape, dtype or "int32")
    shapes.check_integer(found, "dtype")
    shapes.check_holds(found.dtype, rows.shape[-1:], "position")
    return found


def _searchsorted(rows: Array, values: Array, right: bool, dtype: str) -> Array:
    found = np.zeros(values.shape, np.int64)
    for row in np.ndindex(rows.shape[:-1]):
        found[row] = np.searchsorted(rows[row], values[row], "right" if right else "left")
    return found


_SEARCHSORTED = defop(
    "searchsorted",
    "Where each value belongs in a sorted sequence.",
    operands="sorted_sequence values",
    level=6,
    pattern=OpPattern.OPAQUE,
    schema=Schema(
        "relay.attrs.SearchSortedAttrs", right=fields.flag(), dtype=fields.dtype("int32")
    ),
    type_rule=_searchsorted_type,
    reference=_searchsorted,
    gradient=None,
)


def unique(data: Expr, is_sorted: bool = True, return_counts: bool = False) -> TupleWrapper:
    """A vector's distinct values, their first positions, each element's place among them, how many
    they are, and if asked how often each occurs. They come sorted, or as first met.

    The results have the length of `data`, and are zero past the distinct values.
    """
    call = _UNIQUE.call(data, sorted=is_sorted, return_counts=return_counts)
    return TupleWrapper(call, 5 if return_counts else 4)


def _unique_type(data: TensorType, sorted: bool, return_counts: bool) -> TupleType:
    shapes.check_rank(data, 1, "data")
    shapes.check_holds("int32", data.shape, "length")
    numbers, count = TensorType(data.shape, "int32"), TensorType((1,), "int32")
    return TupleType([data, numbers, numbers, count, *([numbers] if return_counts else [])])


def _unique(x: Array, sorted: bool, return_counts: bool) -> Any:
    _, firsts, inverse, counts = np.unique(x, True, True, True)
    if not sorted:
        order = np.argsort(firsts)
        firsts, inverse, counts = firsts[order], np.argsort(order)[inverse], counts[order]

    def padded(vector: Array) -> Array:
        return np.concatenate([vector, np.zeros(len(x) - len(vector), vector.dtype)])

    results = padded(x[firsts]), padded(firsts), inverse, [len(firsts)], padded(counts)
    return results if return_counts else results[:4]


def _unique_expansion(x: Expr, sorted: bool, return_counts: bool) -> Expr:
    (length,) = dims_of(x)
    none, number = ops.zeros((length,), "int32"), ops.arange(length, dtype="int32")
    if not length:
        return Tuple([x, none, none, ops.zeros((1,), "int32"), none][: 5 if return_counts else 4])
    order = ops.argsort(x)
    ranked = ops.take(x, order)
    previous = ops.take(ranked, number - const(1))  # the first is compared with itself
    is_new = ops.not_equal(ranked, previous)
    if is_float(type_of(x).dtype):
        is_new = ops.logical_and(is_new, ops.logical_not(ops.isnan(previous)))
    group = ops.cumsum(is_new, dtype="int32")
    count = ops.take(group, const([length - 1])) + const(1)
    firsts = ops.scatter_elements(ops.full(const(length), (length,)), group, order, 0, "min")
    counts = ops.scatter_add(none, group, ops.ones((length,), "int32"), 0)
    inverse = ops.scatter(none, order, group, 0)
    if not sorted:
        as_met = ops.argsort(firsts)
        firsts, counts = ops.take(firsts, as_met), ops.take(counts, as_met)
        inverse = ops.take(invert_permutation(as_met), inverse)
    values = ops.where(number < count, ops.take(x, firsts), scalar(0, x))
    results = [values, ops.where(number < count, firsts, const(0)), inverse, count, counts]
    return Tuple(results if return_counts else results[:4])


def _unique_gradient(dy: Expr, y: Expr, x: Expr, **_: bool) -> Contributions:
    is_valid = counting(x, 0) < ops.cast(TupleGetItem(y, 3), "int64")
    dvalues = ops.where(is_valid, TupleGetItem(dy, 0), scalar(0, x))
    return [ops.take_backward(dvalues, x, TupleGetItem(y, 1))]


_UNIQUE = defop(
    "unique",
    "The distinct values of a vector, and where they are.",
    operands="data",
    level=3,
    pattern=OpPattern.OPAQUE,
    schema=Schema("relay.attrs.UniqueAttrs", sorted=fields.flag(True), return_counts=fields.flag()),
    type_rule=_unique_type,
    reference=_unique,
    gradient=_unique_gradient,
    expansion=_unique_expansion,
)


def invert_permutation(data: Expr) -> Call:
    """The vector `y` with `y[data[i]] = i`."""
    return _INVERT_PERMUTATION.call(data)


def _permutation_type(data: TensorType) -> TensorType:
    shapes.check_integer(data, "data")
    shapes.check_rank(data, 1, "data")
    shapes.check_holds(
        data.dtype, [max(dim, 1) - 1 for dim in data.shape if isinstance(dim, int)], "position"
    )
    return data


def _inverted(x: Array) -> Array:
    check_indices(x, -len(x), len(x))
    inverse = np.zeros_like(x)
    inverse[x] = np.arange(len(x))
    return inverse


def _inversion(x: Expr) -> Expr:
    return ops.scatter(ops.zeros_like(x), x, ops.cast_like(counting(x, 0), x), 0)


_INVERT_PERMUTATION = defop(
    "invert_permutation",
    "Where each index is in a permutation.",
    operands="data",
    level=1,
    pattern=OpPattern.OPAQUE,
    type_rule=_permutation_type,
    reference=_inverted,
    gradient=None,
    fails=Fails.ON_VALUES,
    expansion=_inversion,
)
