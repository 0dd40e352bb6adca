"""Elementwise operators of one tensor.

On integers, a real function such as `exp` is computed in float64 and truncated.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, Protocol

import numpy as np

import relaylite.ops as ops
from relaylite.ir.attrs import REQUIRED, Schema
from relaylite.ir.dtypes import RUNNABLE_DTYPES, is_float
from relaylite.ir.errors import OperandError
from relaylite.ir.expr import Call, Expr
from relaylite.ir.facts import Movement
from relaylite.ir.op import Op
from relaylite.ir.tensor import Array
from relaylite.ir.types import TensorType
from relaylite.ops import fields
from relaylite.ops.registry import Contributions, OpPattern, defop, named_after
from relaylite.ops.shapes import same_type, scalar, type_of
from relaylite.ops.terms import Term, apply

#: (dy, y, x) -> dx
_Derivative = Callable[[Expr, Expr, Expr], Expr]


class UnaryBuilder(Protocol):
    def __call__(self, data: Expr) -> Call: ...


def unary(
    name: str,
    description: str,
    reference: Callable[[Array], Any],
    derivative: _Derivative | None,
    level: int = 3,
    type_rule: Callable[[TensorType], TensorType] = same_type,
    **facts: Any,
) -> UnaryBuilder:
    """Define an elementwise operator without attributes, and return its builder."""
    op = defop(
        name,
        description,
        operands="data",
        level=level,
        pattern=OpPattern.ELEMWISE,
        type_rule=type_rule,
        reference=reference,
        gradient=(lambda dy, y, x: [derivative(dy, y, x)]) if derivative else None,
        **facts,
    )
    return unary_builder(op)


def unary_builder(op: Op) -> UnaryBuilder:
    def build(data: Expr) -> Call:
        return Call(op, (data,))

    return named_after(op, build)


def as_real(x: Array) -> Array:
    """`x` in a dtype that is good for computing real functions and long sums."""
    if x.dtype.kind != "f":
        return x.astype(np.float64)
    return x.astype(np.float32) if x.dtype == np.float16 else x


def _real(
    name: str,
    description: str,
    function: Callable[[Array], Any],
    derivative: _Derivative,
    formula: Callable[[Term], Term] | None = None,
) -> UnaryBuilder:
    """Define a real function. Without a formula, it is the C library's of the same name."""
    on_reals = formula or partial(apply, name)
    return unary(
        name,
        description,
        lambda x: function(as_real(x)),
        derivative,
        level=1,
        formula=lambda x: on_reals(x.as_real()),
        widens=True,
    )


def _one(x: Expr) -> Expr:
    return scalar(1, x)


def _one_minus_square(x: Expr) -> Expr:
    return (_one(x) - x) * (_one(x) + x)  # factored, which keeps its digits near 1


def _erf(x: Array) -> Any:
    from scipy.special import erf  # slow to import, and seldom needed

    return erf(x)


exp = _real("exp", "The exponential.", np.exp, lambda dy, y, x: dy * y)
log = _real("log", "The natural logarithm.", np.log, lambda dy, y, x: dy / x)
expm1 = _real(
    "expm1", "exp(x) - 1, with its digits near 0.", np.expm1, lambda dy, y, x: dy * exp(x)
)
exp2 = _real(
    "exp2", "2 to the power of x.", np.exp2, lambda dy, y, x: dy * y * scalar(math.log(2), x)
)
log1p = _real(
    "log1p", "log(1 + x), with its digits near 0.", np.log1p, lambda dy, y, x: dy / (_one(x) + x)
)
cbrt = _real("cbrt", "The cube root.", np.cbrt, lambda dy, y, x: dy / (scalar(3, x) * y * y))
log2 = _real(
    "log2", "The logarithm to base 2.", np.log2, lambda dy, y, x: dy / (x * scalar(math.log(2), x))
)
log10 = _real(
    "log10",
    "The logarithm to base 10.",
    np.log10,
    lambda dy, y, x: dy / (x * scalar(math.log(10), x)),
)
sqrt = _real("sqrt", "The square root.", np.sqrt, lambda dy, y, x: dy * scalar(0.5, x) / y)
rsqrt = _real(
    "rsqrt",
    "One over the square root.",
    lambda x: 1 / np.sqrt(x),
    lambda dy, y, x: dy * scalar(-0.5, x) * y / x,
    lambda x: 1 / apply("sqrt", x),
)
sigmoid = _real(
    "sigmoid",
    "The logistic function, 1 / (1 + exp(-x)).",
    lambda x: 1 / (1 + np.exp(-x)),
    lambda dy, y, x: dy * (y * (_one(x) - y)),
    lambda x: 1 / (1 + apply("exp", -x)),
)
erf = _real(
    "erf",
    "The error function.",
    _erf,
    lambda dy, y, x: dy * scalar(2 / math.sqrt(math.pi), x) * exp(-(x * x)),
)
sin = _real("sin", "The sine.", np.sin, lambda dy, y, x: dy * ops.cos(x))
cos: UnaryBuilder = _real("cos", "The cosine.", np.cos, lambda dy, y, x: dy * -sin(x))
tan = _real("tan", "The tangent.", np.tan, lambda dy, y, x: dy * (_one(x) + y * y))
asin = _real(
    "asin", "The inverse sine.", np.arcsin, lambda dy, y, x: dy / sqrt(_one_minus_square(x))
)
acos = _real(
    "acos", "The inverse cosine.", np.arccos, lambda dy, y, x: -dy / sqrt(_one_minus_square(x))
)
atan = _real("atan", "The inverse tangent.", np.arctan, lambda dy, y, x: dy / (_one(x) + x * x))
sinh = _real("sinh", "The hyperbolic sine.", np.sinh, lambda dy, y, x: dy * ops.cosh(x))
cosh: UnaryBuilder = _real("cosh", "The hyperbolic cosine.", np.cosh, lambda dy, y, x: dy * sinh(x))
tanh = _real("tanh", "The hyperbolic tangent.", np.tanh, lambda dy, y, x: dy * (_one(x) - y * y))
asinh = _real("asinh", "The inverse hyperbolic sine.", np.arcsinh, lambda dy, y, x: dy / cosh(y))
acosh = _real(
    "acosh",
    "The inverse hyperbolic cosine.",
    np.arccosh,
    lambda dy, y, x: dy / (sqrt(x - _one(x)) * sqrt(x + _one(x))),
)
atanh = _real(
    "atanh",
    "The inverse hyperbolic tangent.",
    np.arctanh,
    lambda dy, y, x: dy / _one_minus_square(x),
)


def _rounding(name: str, description: str, function: Callable[[Array], Any]) -> UnaryBuilder:
    return unary(
        name,
        description,
        lambda x: function(x) if x.dtype.kind == "f" else x,
        None,
        formula=lambda x: apply(name, x) if x.is_float else x,
    )


def _round_half_away(x: Array) -> Any:
    whole = np.trunc(x)
    return np.where(np.abs(x - whole) >= 0.5, whole + np.sign(x), whole)


floor = _rounding("floor", "Round down.", np.floor)
ceil = _rounding("ceil", "Round up.", np.ceil)
trunc = _rounding("trunc", "Round toward zero.", np.trunc)
round = _rounding("round", "Round, with halves away from zero.", _round_half_away)
rint = _rounding("rint", "Round, with halves to the even neighbour.", np.rint)
sign = unary(
    "sign",
    "-1, 0 or 1.",
    lambda x: x if x.dtype == bool else np.sign(x),
    None,
    formula=partial(apply, "sign"),
)
negative = unary(
    "negative",
    "Minus the operand.",
    lambda x: x if x.dtype == bool else -x,
    lambda dy, y, x: -dy,
    formula=lambda x: -x,
    linear="data",
)
abs = unary(
    "abs",
    "The absolute value.",
    np.abs,
    lambda dy, y, x: ops.where(x < scalar(0, x), -dy, dy),
    formula=partial(apply, "abs"),
)
copy = unary("copy", "The operand itself.", np.copy, lambda dy, y, x: dy, movement=Movement.RESHAPE)


def bits_type(data: TensorType) -> TensorType:
    if is_float(data.dtype):
        raise OperandError(f"expected an integer or bool dtype, got {data.dtype}")
    return data


def _test(name: str, what: str, formula: Callable[[Term], Term]) -> UnaryBuilder:
    return unary(
        name,
        f"Whether it is {what}.",
        getattr(np, name),
        None,
        type_rule=lambda data: TensorType(data.shape, "bool"),
        formula=lambda x: formula(x.as_real()),
    )


isnan = _test("isnan", "NaN", lambda x: x.differs(x))
isinf = _test("isinf", "infinite", lambda x: apply("abs", x).equals(math.inf))
isfinite = _test("isfinite", "finite", lambda x: apply("abs", x) < math.inf)
logical_not = unary(
    "logical_not",
    "Whether it is zero or false.",
    np.logical_not,
    None,
    level=4,
    formula=lambda x: x.astype("bool") ^ True,
)
bitwise_not = unary(
    "bitwise_not",
    "Flip every bit.",
    np.invert,
    None,
    4,
    bits_type,
    formula=lambda x: x ^ (True if x.dtype == "bool" else -1),
)


def clip(a: Expr, a_min: float, a_max: float) -> Call:
    """Limit each element to the range from `a_min` to `a_max`."""
    return _CLIP.call(a, a_min=fields.literal(a_min), a_max=fields.literal(a_max))


def is_chosen(x: Expr, y: Expr) -> Expr:
    """Where `y`, a maximum or a minimum, came from `x`. A NaN beats every number."""
    return ops.logical_or(ops.equal(x, y), isnan(x))


def _representable(bound: float, dtype: Any) -> float:
    if np.dtype(dtype).kind not in "iu":
        return bound > 0 if dtype == "bool" else bound
    return int(min(max(bound, np.iinfo(dtype).min), np.iinfo(dtype).max))


def _clip(x: Array, *, a_min: float, a_max: float) -> Any:
    low, high = (x.dtype.type(_representable(bound, x.dtype)) for bound in (a_min, a_max))
    return np.minimum(np.maximum(x, low), high)


def _clip_formula(x: Term, *, a_min: float, a_max: float) -> Term:
    low, high = (_representable(bound, x.dtype) for bound in (a_min, a_max))
    return apply("minimum", apply("maximum", x, low), high)


def _clip_gradient(dy: Expr, y: Expr, x: Expr, **_: float) -> Contributions:
    return [ops.where(is_chosen(x, y), dy, scalar(0, x))]


_CLIP = defop(
    "clip",
    "Limit each element to a range.",
    operands="data",
    level=3,
    pattern=OpPattern.ELEMWISE,
    schema=Schema("relay.attrs.ClipAttrs", a_min=fields.real(), a_max=fields.real()),
    type_rule=same_type,
    reference=_clip,
    gradient=_clip_gradient,
    formula=_clip_formula,
)


def cast(data: Expr, dtype: Any) -> Call:
    """Convert to another dtype. Floats become integers by truncation."""
    return _CAST.call(data, dtype=dtype)


def _cast_type(data: TensorType, *, dtype: str) -> TensorType:
    if not dtype:
        raise OperandError("attribute 'dtype' is required")
    return TensorType(data.shape, dtype)


_CAST = defop(
    "cast",
    "Convert to another dtype.",
    operands="data",
    level=3,
    pattern=OpPattern.ELEMWISE,
    schema=Schema("relay.attrs.CastAttrs", dtype=fields.dtype(REQUIRED)),
    type_rule=_cast_type,
    reference=lambda x, dtype: x,  # evaluate converts every result to its typed dtype
    gradient=lambda dy, y, x, dtype: [cast(dy, type_of(x).dtype)],
    converts=True,
    idle_on_same_type=True,
)


def cast_like(data: Expr, dtype_like: Expr) -> Call:
    """Convert to the dtype of another tensor."""
    return _CAST_LIKE.call(data, dtype_like)


_CAST_LIKE = defop(
    "cast_like",
    "Convert to the dtype of another tensor.",
    operands="data dtype_like",
    level=3,
    pattern=OpPattern.ELEMWISE,
    type_rule=lambda data, like: TensorType(data.shape, like.dtype),
    reference=lambda x, like: x,
    gradient=lambda dy, y, x, like: [cast(dy, type_of(x).dtype), None],
    shape_only="dtype_like",
    converts=True,
    idle_on_same_type=True,
)


def reinterpret(data: Expr, dtype: Any) -> Call:
    """The same bits, read as another dtype of the same width."""
    return _REINTERPRET.call(data, dtype=dtype)


def _reinterpret_type(data: TensorType, *, dtype: str) -> TensorType:
    result = _cast_type(data, dtype=dtype)
    if len({np.dtype(x).itemsize for x in (data.dtype, dtype) if x in RUNNABLE_DTYPES}) > 1:
        raise OperandError(f"dtypes must have one width, got {data.dtype} and {dtype}")
    return result


_REINTERPRET = defop(
    "reinterpret",
    "The same bits, as another dtype.",
    operands="data",
    level=3,
    pattern=OpPattern.ELEMWISE,
    schema=_CAST.schema,
    type_rule=_reinterpret_type,
    reference=lambda x, dtype: x.view(np.uint8) != 0 if dtype == "bool" else x.view(dtype),
    gradient=None,
)
