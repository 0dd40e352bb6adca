"""Operators that work element by element, broadcasting their operands."""

from collections.abc import Callable
from typing import Any

from relaylite import ops
from relaylite.ir.dtypes import canonical_dtype
from relaylite.relax.expr import Call, Expr
from relaylite.relax.op.registry import Operator


def unary(name: str, lower: Callable[..., Any] | None = None) -> Callable[[Expr], Call]:
    """Define an operator of one tensor, by default as the core's of that name; give its builder."""
    op = Operator(name, lower or getattr(ops, name))

    def build(x: Expr) -> Call:
        return op.apply(x)

    build.__name__ = build.__qualname__ = name.rpartition(".")[2]
    return build


def _binary(name: str) -> Callable[[Expr, Expr], Call]:
    op = Operator(name, getattr(ops, name))

    def build(x1: Expr, x2: Expr) -> Call:
        return op.apply(x1, x2)

    build.__name__ = build.__qualname__ = name
    return build


abs = unary("abs")
acos = unary("acos")
acosh = unary("acosh")
asin = unary("asin")
asinh = unary("asinh")
atan = unary("atan")
atanh = unary("atanh")
bitwise_not = unary("bitwise_not")
ceil = unary("ceil")
cos = unary("cos")
cosh = unary("cosh")
erf = unary("erf")
exp = unary("exp")
floor = unary("floor")
isfinite = unary("isfinite")
isinf = unary("isinf")
isnan = unary("isnan")
log = unary("log")
logical_not = unary("logical_not")
negative = unary("negative")
round = unary("round")
rsqrt = unary("rsqrt")
sigmoid = unary("sigmoid")
sign = unary("sign")
sin = unary("sin")
sinh = unary("sinh")
sqrt = unary("sqrt")
tan = unary("tan")
tanh = unary("tanh")
trunc = unary("trunc")
square = unary("square", lambda x: x * x)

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
