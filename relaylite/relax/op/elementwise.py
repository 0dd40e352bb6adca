"""Operators that work element by element, broadcasting their operands."""

from collections.abc import Callable
from typing import Any

from relaylite import ops
from relaylite.ir.dtypes import canonical_dtype
from relaylite.relax.expr import Call, Expr
from relaylite.relax.op.registry import Operator, builder_of


def _unary(name: str, lower: Callable[..., Any] | None = None) -> Callable[[Expr], Call]:
    """Define an operator, by default as the core's of that name, and give its builder."""
    op = Operator(name, lower or getattr(ops, name))
    return builder_of(op, lambda x: op.apply(x))


def _binary(name: str) -> Callable[[Expr, Expr], Call]:
    op = Operator(name, getattr(ops, name))
    return builder_of(op, lambda x1, x2: op.apply(x1, x2))


abs = _unary("abs")
acos = _unary("acos")
acosh = _unary("acosh")
asin = _unary("asin")
asinh = _unary("asinh")
atan = _unary("atan")
atanh = _unary("atanh")
bitwise_not = _unary("bitwise_not")
ceil = _unary("ceil")
cos = _unary("cos")
cosh = _unary("cosh")
erf = _unary("erf")
exp = _unary("exp")
floor = _unary("floor")
isfinite = _unary("isfinite")
isinf = _unary("isinf")
isnan = _unary("isnan")
log = _unary("log")
logical_not = _unary("logical_not")
negative = _unary("negative")
round = _unary("round")
rsqrt = _unary("rsqrt")
sigmoid = _unary("sigmoid")
sign = _unary("sign")
sin = _unary("sin")
sinh = _unary("sinh")
sqrt = _unary("sqrt")
tan = _unary("tan")
tanh = _unary("tanh")
trunc = _unary("trunc")
square = _unary("square", lambda x: x * x)

add = _binary("add")
bitwise_and = _binary("bitwise_and")
bitwise_or = _binary("bitwise_or")
bitwise_xor = _binary("bitwise_xor")
divide = _binary("divide")
equal = _binary("equal")
floor_divide = _binary("floor_divide")
floor_mod = _binary("floor_mod")
greater = _binary("greater")
greater_equal = _binary("greater_equal")
left_shift = _binary("left_shift")
less = _binary("less")
less_equal = _binary("less_equal")
logical_and = _binary("logical_and")
logical_or = _binary("logical_or")
logical_xor = _binary("logical_xor")
maximum = _binary("maximum")
minimum = _binary("minimum")
mod = _binary("mod")
multiply = _binary("multiply")
not_equal = _binary("not_equal")
power = _binary("power")
right_shift = _binary("right_shift")
subtract = _binary("subtract")

_ASTYPE = Operator("astype", ops.cast)
_CLIP = Operator("clip", lambda x, min, max: ops.clip(x, min, max))
_WHERE = Operator("where", ops.where)
_FMA = Operator("ewise_fma", lambda x1, x2, x3: x1 * x2 + x3)


def astype(x: Expr, dtype: Any) -> Call:
    """Convert each element to `dtype`."""
    return _ASTYPE.apply(x, dtype=canonical_dtype(dtype))


def clip(x: Expr, min: float, max: float) -> Call:
    """Move each element into the range from `min` to `max`."""
    return _CLIP.apply(x, min=min, max=max)


def where(condition: Expr, x1: Expr, x2: Expr) -> Call:
    """`x1` where the condition holds, and `x2` elsewhere."""
    return _WHERE.apply(condition, x1, x2)


def ewise_fma(x1: Expr, x2: Expr, x3: Expr) -> Call:
    """`x1 * x2 + x3`."""
    return _FMA.apply(x1, x2, x3)
