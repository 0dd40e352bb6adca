"""Running products, and a mean together with the spread about it."""

from typing import Any

import numpy as np

import relaylite.ops as ops
from relaylite.ir.expr import Call, Expr, Tuple, TupleWrapper, const
from relaylite.ir.op import Op
from relaylite.ir.tensor import Array
from relaylite.ops.reductions import scan_type
from relaylite.ops.registry import Contributions, OpPattern, converted, defop
from relaylite.ops.widening import is_known_float16


def cumprod(data: Expr, axis: int | None = None, dtype: Any = None, exclusive: Any = None) -> Call:
    """Running products along an axis, or through all elements; `exclusive` ones start at one."""
    return _CUMPROD.call(data, axis=axis, dtype=dtype, exclusive=exclusive)


def _cumprod(x: Array, axis: int | None, dtype: str, exclusive: Any) -> Any:
    x = converted(x, dtype or x.dtype.name)
    rows = x.reshape(-1) if axis is None else np.moveaxis(x, axis, 0)
    if exclusive:
        rows = np.concatenate([np.ones_like(rows[:1]), rows[:-1]])
    products = np.cumprod(rows, 0, np.float64 if x.dtype.kind == "f" else None)
    return np.moveaxis(products, 0, axis or 0)


def _cumprod_gradient(
    dy: Expr, y: Expr, data: Expr, axis: int | None, dtype: str, exclusive: Any
) -> Contributions:
    """Dividing the later products by an element fails at a zero, so zeros are set apart. One other
    zero stays in as a factor, which keeps second derivatives right."""
    along, zero, one = axis or 0, const(0, "float64"), const(1, "float64")
    x = ops.cast(ops.reshape(data, -1) if axis is None else data, "float64")

    def so_far(values: Expr) -> Expr:
        return ops.cumsum(values, along, exclusive=exclusive)

    def from_here_on(values: Expr) -> Expr:
        return ops.reverse(so_far(ops.reverse(values, along)), along)

    is_zero = ops.equal(x, zero)
    non_zeros, zeros = ops.where(is_zero, one, x), so_far(ops.where(is_zero, x, zero))
    weighted = ops.cast(dy, "float64") * cumprod(non_zeros, along, exclusive=exclusive)
    met = so_far(ops.cast(is_zero, "int32"))
    past_none, past_one, past_two = (
        ops.where(ops.equal(met, const(count)), weighted, zero) for count in range(3)
    )
    at_zeros = from_here_on(past_one + past_two * zeros) - x * from_here_on(past_two)
    elsewhere = from_here_on(past_none + past_one * zeros) / non_zeros
    return [ops.reshape_like(ops.cast_like(ops.where(is_zero, at_zeros, elsewhere), data), data)]


_CUMPROD = defop(
    "cumprod",
    "Running products.",
    operands="data",
    level=3,
    pattern=OpPattern.OPAQUE,
    schema=Op.get("cumsum").schema,
    type_rule=scan_type,
    reference=_cumprod,
    gradient=_cumprod_gradient,
)


def mean_variance(
    data: Expr,
    axis: Any = None,
    keepdims: bool = False,
    exclude: bool = False,
    unbiased: bool = False,
) -> TupleWrapper:
    """The pair of `mean` and `variance`."""
    centre = ops.mean(data, axis, True, exclude)
    spread = ops.variance(data, axis, keepdims, exclude, unbiased, centre)
    return TupleWrapper(
        Tuple([centre if keepdims else ops.reshape_like(centre, spread), spread]), 2
    )


def mean_std(
    data: Expr, axis: Any = None, keepdims: bool = False, exclude: bool = False
) -> TupleWrapper:
    """The pair of `mean` and `std`."""
    both = mean_variance(data, axis, keepdims, exclude)
    spread = ops.std(data, axis, keepdims, exclude) if is_known_float16(data) else ops.sqrt(both[1])
    return TupleWrapper(Tuple([both[0], spread]), 2)
