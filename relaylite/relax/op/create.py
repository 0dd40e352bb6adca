"""Operators that make a tensor or a shape."""

from numbers import Integral
from typing import Any

from relaylite import ops
from relaylite.ir import expr as core
from relaylite.ir.dtypes import canonical_dtype
from relaylite.ir.errors import OperandError
from relaylite.relax.expr import Call, Expr, const
from relaylite.relax.op.registry import Operator, as_shape, converted, dtype_of, integer
from relaylite.relax.types import UNKNOWN_RANK, ShapeType, TensorType, Type, optional_dtype


def _shape_type(x: Type) -> Type:
    if not isinstance(x, TensorType):
        raise OperandError("expected a tensor")
    return ShapeType(x.dims, x.ndim)


def _vector_type(shape: Type) -> Type:
    if not isinstance(shape, ShapeType):
        raise OperandError("expected a shape")
    return TensorType(None if shape.ndim == UNKNOWN_RANK else (shape.ndim,), "int64", ndim=1)


def _triangle(name: str, upper: bool) -> Operator:
    return Operator(name, lambda x, k: ops.trilu(x, core.const(k), upper))


_ZEROS = Operator("zeros", ops.zeros, shape_operand=0)
_ONES = Operator("ones", ops.ones, shape_operand=0)
_FULL = Operator("full", lambda shape, x, dtype: ops.full(x, shape, dtype), shape_operand=0)
_ZEROS_LIKE = Operator("zeros_like", lambda x, dtype: converted(ops.zeros_like(x), dtype))
_ONES_LIKE = Operator("ones_like", lambda x, dtype: converted(ops.ones_like(x), dtype))
_FULL_LIKE = Operator("full_like", lambda x, fill, dtype: ops.full_like(converted(x, dtype), fill))
_ARANGE = Operator("arange", lambda start, end, step, dtype: ops.arange(start, end, step, dtype))
_ONE_HOT = Operator(
    "one_hot", lambda x, on, off, depth, axis: ops.one_hot(x, on, off, depth, axis, dtype_of(on))
)
_TRIL, _TRIU = _triangle("tril", upper=False), _triangle("triu", upper=True)
_SHAPE_OF = Operator("shape_of", lambda x: ops.shape_of(x, "int64"), type_rule=_shape_type)
_SHAPE_TO_TENSOR = Operator("shape_to_tensor", lambda shape: shape, type_rule=_vector_type)


def zeros(shape: Any, dtype: Any) -> Call:
    """A tensor of zeros."""
    return _ZEROS.apply(as_shape(shape), dtype=canonical_dtype(dtype))


def ones(shape: Any, dtype: Any) -> Call:
    """A tensor of ones."""
    return _ONES.apply(as_shape(shape), dtype=canonical_dtype(dtype))


def full(shape: Any, fill_value: Expr, dtype: Any = None) -> Call:
    """A tensor filled with a scalar, whose dtype it has unless another is given."""
    return _FULL.apply(as_shape(shape), fill_value, dtype=optional_dtype(dtype))


def zeros_like(x: Expr, dtype: Any = None) -> Call:
    """Zeros in the shape of `x`."""
    return _ZEROS_LIKE.apply(x, dtype=optional_dtype(dtype))


def ones_like(x: Expr, dtype: Any = None) -> Call:
    """Ones in the shape of `x`."""
    return _ONES_LIKE.apply(x, dtype=optional_dtype(dtype))


def full_like(x: Expr, fill_value: Expr, dtype: Any = None) -> Call:
    """A scalar, repeated in the shape of `x`."""
    return _FULL_LIKE.apply(x, fill_value, dtype=optional_dtype(dtype))


def arange(start: float, end: float | None = None, step: float = 1, dtype: Any = None) -> Call:
    """Evenly spaced numbers from `start` up to `end`. One bound alone is the end."""
    if end is None:
        start, end = 0, start
    are_integers = all(isinstance(bound, Integral) for bound in (start, end, step))
    chosen = optional_dtype(dtype) or ("int64" if are_integers else "float32")
    return _ARANGE.apply(start=start, end=end, step=step, dtype=chosen)


def one_hot(indices: Expr, on_value: Any, off_value: Any, depth: int, axis: int = -1) -> Call:
    """Add an axis of size `depth`, holding `on_value` at each index and `off_value` elsewhere."""
    on, off = (x if isinstance(x, Expr) else const(x) for x in (on_value, off_value))
    return _ONE_HOT.apply(
        indices, on, off, depth=integer(depth, "depth"), axis=integer(axis, "axis")
    )


def tril(x: Expr, k: int = 0) -> Call:
    """`x` with zeros above its `k`-th diagonal."""
    return _TRIL.apply(x, k=integer(k, "k"))


def triu(x: Expr, k: int = 0) -> Call:
    """`x` with zeros below its `k`-th diagonal."""
    return _TRIU.apply(x, k=integer(k, "k"))


def shape_of(expr: Expr) -> Call:
    """The shape of a tensor."""
    return _SHAPE_OF.apply(expr)


def shape_to_tensor(expr: Expr) -> Call:
    """A shape as a vector of int64."""
    return _SHAPE_TO_TENSOR.apply(expr)
