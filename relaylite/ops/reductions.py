"""Operators that combine the elements along some axes.

`axis=None` or `[]` means every axis, and `exclude` means every axis but those given.
"""

import math
from collections.abc import Callable
from typing import Any, Protocol

import numpy as np

import relaylite.ops as ops
from relaylite.ir.attrs import Schema
from relaylite.ir.dims import Shape
from relaylite.ir.errors import OperandError
from relaylite.ir.expr import Call, Expr, const
from relaylite.ir.op import Op
from relaylite.ir.tensor import Array
from relaylite.ir.types import TensorType
from relaylite.ops import fields, shapes
from relaylite.ops.fields import Ints
from relaylite.ops.registry import Contributions, OpPattern, converted, defop, named_after, typed
from relaylite.ops.shapes import rank_of, scalar, type_of
from relaylite.ops.unary import as_real, is_chosen
from relaylite.ops.widening import is_known_float16

_FIELDS = {"axis": fields.integers(None), "keepdims": fields.flag(), "exclude": fields.flag()}
_REDUCE_ATTRS = Schema("relay.attrs.ReduceAttrs", **_FIELDS)
_ARG_REDUCE_ATTRS = Schema("relay.attrs.ArgReduceAttrs", **_FIELDS, select_last_index=fields.flag())
_VARIANCE_ATTRS = Schema("relay.attrs.VarianceAttrs", **_FIELDS, unbiased=fields.flag())

#: (dy, y, x, axes) -> dx, where dy and y are shaped so as to broadcast against x
_Derivative = Callable[[Expr, Expr, Expr, Ints], Expr]


class ReductionBuilder(Protocol):
    def __call__(
        self, data: Expr, axis: Any = None, keepdims: bool = False, exclude: bool = False
    ) -> Call: ...


def reduced_axes(rank: int, axis: Ints | None, exclude: bool) -> Ints:
    if not axis:
        return tuple(range(rank))
    named = shapes.axis_indices(axis, rank)
    return tuple(index for index in range(rank) if (index in named) != exclude)


def _reduced_shape(shape: Shape, axes: Ints, keepdims: bool) -> Shape:
    if keepdims:
        return tuple(1 if index in axes else dim for index, dim in enumerate(shape))
    return tuple(dim for index, dim in enumerate(shape) if index not in axes)


def _reduced_type(data: TensorType, axis: Ints | None, keepdims: bool, exclude: bool) -> TensorType:
    axes = reduced_axes(len(data.shape), axis, exclude)
    return TensorType(_reduced_shape(data.shape, axes, keepdims), data.dtype)


def _aligned(reduced: Expr, axes: Ints, keepdims: bool) -> Expr:
    """Put back the reduced axes, except the leading ones, which broadcasting supplies."""
    if keepdims:
        return reduced
    leading = len([axis for position, axis in enumerate(axes) if axis == position])
    for axis in axes[leading:]:
        reduced = ops.expand_dims(reduced, axis - leading)
    return reduced


def _reduction(
    name: str,
    description: str,
    function: Callable[..., Any],
    derivative: _Derivative | None,
    **facts: Any,
) -> ReductionBuilder:
    def reference(x: Array, axis: Ints | None, keepdims: bool, exclude: bool) -> Any:
        return function(x, axis=reduced_axes(x.ndim, axis, exclude), keepdims=keepdims)

    def gradient(
        dy: Expr, y: Expr, x: Expr, axis: Ints | None, keepdims: bool, exclude: bool
    ) -> Contributions:
        if derivative is None:
            return [None]
        axes = reduced_axes(rank_of(x), axis, exclude)
        if not axes:
            return [dy]
        return [derivative(_aligned(dy, axes, keepdims), _aligned(y, axes, keepdims), x, axes)]

    op = defop(
        name,
        description,
        operands="data",
        level=4,
        pattern=OpPattern.COMM_REDUCE,
        schema=_REDUCE_ATTRS,
        type_rule=_reduced_type,
        reference=reference,
        gradient=gradient if derivative else None,
        **facts,
    )

    def build(data: Expr, axis: Any = None, keepdims: bool = False, exclude: bool = False) -> Call:
        return op.call(data, axis=axis, keepdims=keepdims, exclude=exclude)

    return named_after(op, build)


def total(x: Array, axis: Any, keepdims: Any = False) -> Any:
    """A sum that adds floats in float64, so that a long axis loses no digits."""
    return x.sum(axis, np.float64 if x.dtype.kind == "f" else None, keepdims=keepdims)


def _count(x: Array, axes: Ints) -> Any:
    return shapes.size_of(x.shape[axis] for axis in axes)


def _mean(x: Array, axis: Ints, keepdims: bool) -> Any:
    if x.dtype.kind == "f":
        return total(x, axis, keepdims) / _count(x, axis)
    sums, count = total(x, axis, keepdims), _count(x, axis)
    if count == 0 and sums.size:
        raise OperandError("integer division by zero: the mean of no elements")
    return (sums - np.fmod(sums, count)) // count


def share_of_each(x: Expr, axes: Ints, fewer: int = 0) -> Expr:
    """One over the number of elements along some axes of `x`, less `fewer`."""
    data = type_of(x)
    count = shapes.size_of(data.shape[axis] for axis in axes)
    if isinstance(count, int):
        return scalar(1 / (count - fewer) if count > fewer else np.nan, x)
    sizes = ops.take(ops.shape_of(x, "float64"), const(axes, "int32"))
    one, deducted = const(1, "float64"), const(fewer, "float64")
    return ops.cast(one / (ops.prod(sizes) - deducted), data.dtype)


def extreme_value(dtype: Any, lowest: bool) -> Any:
    """The lowest or the highest value of a dtype."""
    if dtype.kind == "b":
        return not lowest
    if dtype.kind == "f":
        return -np.inf if lowest else np.inf
    return np.iinfo(dtype).min if lowest else np.iinfo(dtype).max


def _extreme(function: np.ufunc, lowest: bool) -> Callable[..., Any]:
    return lambda x, **rest: function.reduce(x, initial=extreme_value(x.dtype, lowest), **rest)


def _extreme_derivative(dy: Expr, y: Expr, x: Expr, axes: Ints) -> Expr:
    chosen = is_chosen(x, y)
    ties = ops.sum(ops.cast(chosen, type_of(x).dtype), axes, keepdims=True)
    return ops.where(chosen, dy / ops.maximum(ties, scalar(1, x)), scalar(0, x))


def product_of_others(
    x: Expr, group_sum: Callable[[Expr], Expr], group_product: Callable[[Expr], Expr]
) -> Expr:
    """For each element of `x`, the product of the others in its group.

    Dividing the whole product by the element fails at a zero, so zeros are set apart. A lone
    other zero stays in as a factor, which keeps second derivatives right.
    """
    zero, one = scalar(0, x), scalar(1, x)
    is_zero = ops.equal(x, zero)
    marks, zeros = ops.cast(is_zero, "int32"), ops.where(is_zero, x, zero)
    non_zeros = ops.where(is_zero, one, x)
    other_zeros = group_sum(marks) - marks
    lone_zero = ops.where(ops.equal(other_zeros, const(1)), group_sum(zeros) - zeros, zero)
    return group_product(non_zeros) / non_zeros * ops.where(other_zeros, lone_zero, one)


def _prod_derivative(dy: Expr, y: Expr, x: Expr, axes: Ints) -> Expr:
    others = product_of_others(
        typed(ops.cast(x, "float64")),  # the whole product may underflow where the others' does not
        lambda values: ops.sum(values, axes, keepdims=True),
        lambda values: ops.prod(values, axes, keepdims=True),
    )
    return dy * ops.cast_like(others, x)


def peak(x: Array, axis: Any) -> Any:
    """What to subtract before `exp` so that it cannot overflow."""
    return np.maximum.reduce(x, axis, keepdims=True, initial=-np.inf)


def _logsumexp(x: Array, axis: Ints, keepdims: bool) -> Any:
    x = as_real(x)
    shift = np.nan_to_num(peak(x, axis), nan=0, posinf=0, neginf=0)
    result = np.log(total(np.exp(x - shift), axis, keepdims=True)) + shift
    return result if keepdims else result.squeeze(axis)


def _logsumexp_weights(x: Array, axis: Ints | None, keepdims: bool, exclude: bool) -> Any:
    x, axes = as_real(x), reduced_axes(x.ndim, axis, exclude)
    top = peak(x, axes)
    weights = np.exp(np.where((x == top) & (top > 0), 0, x - np.where(top == -np.inf, 0, top)))
    return weights / np.maximum(total(weights, axes, keepdims=True), 1)


def _logsumexp_weights_gradient(
    dy: Expr, y: Expr, x: Expr, axis: Ints | None, keepdims: bool, exclude: bool
) -> Contributions:
    return [(dy - ops.sum(dy * y, axis, True, exclude)) * y]


def _logsumexp_weights_type(data: TensorType, **along: Any) -> TensorType:
    _reduced_type(data, **along)
    return data


_LOGSUMEXP_WEIGHTS = defop(
    "logsumexp_weights",
    "The gradient of `logsumexp`: a softmax in which -inf has no weight, even alone.",
    operands="data",
    level=10,
    pattern=OpPattern.OPAQUE,
    schema=_REDUCE_ATTRS,
    type_rule=_logsumexp_weights_type,
    reference=_logsumexp_weights,
    gradient=_logsumexp_weights_gradient,
)


def _product(x: Array, **along: Any) -> Any:
    return np.prod(x, dtype=np.float64 if x.dtype.kind == "f" else None, **along)


sum = _reduction(
    "sum", "The sum.", total, lambda dy, y, x, axes: ops.broadcast_to_like(dy, x), linear="data"
)
mean = _reduction(
    "mean",
    "The mean.",
    _mean,
    lambda dy, y, x, axes: ops.broadcast_to_like(dy * share_of_each(x, axes), x),
    widens=True,
)
prod = _reduction("prod", "The product.", _product, _prod_derivative)
max = _reduction(
    "max", "The largest element.", _extreme(np.maximum, True), _extreme_derivative, widens=True
)
min = _reduction(
    "min", "The smallest element.", _extreme(np.minimum, False), _extreme_derivative, widens=True
)
all = _reduction("all", "Whether every element is true.", np.all, None)
any = _reduction("any", "Whether some element is true.", np.any, None)
logsumexp = _reduction(
    "logsumexp",
    "log(sum(exp(x))), without overflow.",
    _logsumexp,
    lambda dy, y, x, axes: dy * _LOGSUMEXP_WEIGHTS.call(x, axis=axes),
)


def argmax(
    data: Expr,
    axis: Any = None,
    keepdims: bool = False,
    exclude: bool = False,
    select_last_index: bool = False,
) -> Call:
    """The position of the largest element, counted through the reduced axes in row order."""
    return _ARGMAX.call(
        data, axis=axis, keepdims=keepdims, exclude=exclude, select_last_index=select_last_index
    )


def argmin(
    data: Expr,
    axis: Any = None,
    keepdims: bool = False,
    exclude: bool = False,
    select_last_index: bool = False,
) -> Call:
    """The position of the smallest element, counted through the reduced axes in row order."""
    return _ARGMIN.call(
        data, axis=axis, keepdims=keepdims, exclude=exclude, select_last_index=select_last_index
    )


def _arg_reduction(name: str, description: str, function: Callable[..., Any]) -> Op:
    def type_rule(data: TensorType, select_last_index: bool, **rest: Any) -> TensorType:
        axes = reduced_axes(len(data.shape), rest["axis"], rest["exclude"])
        shapes.check_holds("int32", [shapes.size_of(data.shape[n] for n in axes) - 1], "position")
        return TensorType(_reduced_type(data, **rest).shape, "int32")

    def reference(
        x: Array, axis: Ints | None, keepdims: bool, exclude: bool, select_last_index: bool
    ) -> Any:
        axes = reduced_axes(x.ndim, axis, exclude)
        count = _count(x, axes)
        if count == 0:
            raise OperandError(f"shape {shapes.show(x.shape)} has no element to choose")
        rows = np.moveaxis(x, axes, range(-len(axes), 0)).reshape(-1, count)
        found = count - 1 - function(rows[:, ::-1], 1) if select_last_index else function(rows, 1)
        return found.reshape(_reduced_shape(x.shape, axes, keepdims))

    return defop(
        name,
        description,
        operands="data",
        level=4,
        pattern=OpPattern.COMM_REDUCE,
        schema=_ARG_REDUCE_ATTRS,
        type_rule=type_rule,
        reference=reference,
        gradient=None,
    )


_ARGMAX = _arg_reduction("argmax", "The position of the largest element.", np.argmax)
_ARGMIN = _arg_reduction("argmin", "The position of the smallest element.", np.argmin)


def variance(
    data: Expr,
    axis: Any = None,
    keepdims: bool = False,
    exclude: bool = False,
    unbiased: bool = False,
    with_mean: Expr | None = None,
) -> Call:
    """The mean squared distance from the mean, or from `with_mean`, which keeps its axes."""
    centre = mean(data, axis, True, exclude) if with_mean is None else with_mean
    return _VARIANCE.call(
        data, centre, axis=axis, keepdims=keepdims, exclude=exclude, unbiased=unbiased
    )


def std(
    data: Expr,
    axis: Any = None,
    keepdims: bool = False,
    exclude: bool = False,
    unbiased: bool = False,
) -> Call:
    """The standard deviation: the square root of `variance`."""
    if is_known_float16(data):  # whose variance overflows from a deviation of 256
        wide = variance(ops.cast(data, "float32"), axis, keepdims, exclude, unbiased)
        return ops.cast(ops.sqrt(wide), "float16")
    return ops.sqrt(variance(data, axis, keepdims, exclude, unbiased))


def _variance_type(data: TensorType, centre: TensorType, unbiased: bool, **rest: Any) -> TensorType:
    shapes.same_dtype(data, centre)
    shapes.check_broadcasts_to(centre.shape, data.shape)
    return _reduced_type(data, **rest)


def _variance(
    x: Array, centre: Array, axis: Ints | None, keepdims: bool, exclude: bool, unbiased: bool
) -> Any:
    axes = reduced_axes(x.ndim, axis, exclude)
    return total(np.square(as_real(x) - centre), axes, keepdims) / (_count(x, axes) - unbiased)


def _variance_expansion(
    x: Expr, centre: Expr, axis: Ints | None, keepdims: bool, exclude: bool, unbiased: bool
) -> Expr:
    dims, dtype = shapes.dims_of(x), type_of(x).dtype
    real = shapes.real_dtype(dtype)
    count = math.prod(dims[n] for n in reduced_axes(len(dims), axis, exclude))
    offsets = ops.cast(x, real) - ops.cast(centre, real)
    squares = ops.sum(offsets * offsets, axis, keepdims, exclude)
    return ops.cast(squares / const(count - unbiased, real), dtype)


def _variance_gradient(
    dy: Expr,
    y: Expr,
    x: Expr,
    centre: Expr,
    axis: Ints | None,
    keepdims: bool,
    exclude: bool,
    unbiased: bool,
) -> Contributions:
    axes = reduced_axes(rank_of(x), axis, exclude)
    weight = scalar(2, x) * share_of_each(x, axes, fewer=unbiased)
    dx = _aligned(dy, axes, keepdims) * weight * (x - centre)
    return [dx, -ops.collapse_sum_like(dx, centre)]


_VARIANCE = defop(
    "variance",
    "The mean squared distance from a given mean.",
    operands="data mean",
    level=4,
    pattern=OpPattern.COMM_REDUCE,
    schema=_VARIANCE_ATTRS,
    type_rule=_variance_type,
    reference=_variance,
    gradient=_variance_gradient,
    expansion=_variance_expansion,
    widens=True,
)


def cumsum(data: Expr, axis: int | None = None, dtype: Any = None, exclusive: Any = None) -> Call:
    """Running totals along an axis, or through all elements; `exclusive` ones start at zero."""
    return _CUMSUM.call(data, axis=axis, dtype=dtype, exclusive=exclusive)


def scan_type(data: TensorType, axis: int | None, dtype: str, exclusive: Any) -> TensorType:
    if axis is None:
        return TensorType((shapes.size_of(data.shape),), dtype or data.dtype)
    shapes.axis_index(axis, len(data.shape))
    return TensorType(data.shape, dtype or data.dtype)


def _cumsum(x: Array, axis: int | None, dtype: str, exclusive: Any) -> Any:
    x = converted(x, dtype or x.dtype.name)
    rows = x.reshape(-1) if axis is None else np.moveaxis(x, axis, 0)
    if exclusive:
        rows = np.concatenate([np.zeros_like(rows[:1]), rows[:-1]])
    sums = np.cumsum(rows, 0, np.float64 if x.dtype.kind == "f" else None)
    return np.moveaxis(sums, 0, axis or 0)


def _cumsum_gradient(
    dy: Expr, y: Expr, x: Expr, axis: int | None, dtype: str, exclusive: Any
) -> Contributions:
    along = axis or 0
    dx = ops.reverse(cumsum(ops.reverse(dy, along), along, exclusive=exclusive), along)
    return [ops.reshape_like(ops.cast_like(dx, x), x)]


_CUMSUM = defop(
    "cumsum",
    "Running totals.",
    operands="data",
    level=3,
    pattern=OpPattern.OPAQUE,
    schema=Schema(
        "relay.attrs.ScanopAttrs",
        axis=fields.boxed_integer(),
        dtype=fields.dtype(),
        exclusive=fields.boxed(None, bool, "a bool"),
    ),
    type_rule=scan_type,
    reference=_cumsum,
    gradient=_cumsum_gradient,
    linear="data",
)
