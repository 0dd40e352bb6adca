"""What each elementwise operator computes on a vector. Each agrees with its NumPy reference on
NaN and infinity, and to a few units in the last place elsewhere."""

import math
import operator
from collections.abc import Callable
from functools import partial

from relaylite.runtime.vm.kernels.simd import Value

Formula = Callable[..., Value]

# dtype -> integer of the same width, mantissa bits, exponent bias, polynomial degree
_FORMATS = {"float32": ("int32", 23, 127, 7), "float64": ("int64", 52, 1023, 13)}
# log(2) in two parts. The first has few bits, so that its multiples are exact.
_LOG2_HIGH, _LOG2_LOW = 0.693145751953125, 1.42860682030941723212e-6


def _reduced(x: Value) -> tuple[Value, Value]:
    """(n, p) with exp(x) = 2**n * (1 + p)."""
    integer, mantissa, _, degree = _FORMATS[x.dtype]
    # Adding this constant rounds to a whole number and leaves it in the low bits.
    rounder = x.like(1.5 * 2**mantissa)
    shifted = x.times_plus(1 / math.log(2), rounder)
    whole = shifted - rounder
    rest = whole.times_plus(-_LOG2_LOW, whole.times_plus(-_LOG2_HIGH, x))
    series = x.like(1 / math.factorial(degree))
    for power in range(degree - 1, 1, -1):
        series = series.times_plus(rest, 1 / math.factorial(power))
    exponent = shifted.reinterpret(integer) - rounder.reinterpret(integer)
    return exponent, series.times_plus(rest * rest, rest)


def _two_to_the(exponent: Value, dtype: str) -> Value:
    _, mantissa, bias, _ = _FORMATS[dtype]
    power: Value = (exponent + bias) << mantissa
    return power.reinterpret(dtype)


def exp(x: Value) -> Value:
    _, mantissa, bias, _ = _FORMATS[x.dtype]
    # Beyond these bounds the result is 0 or infinity anyway.
    bounded = x.at_least(-(bias + mantissa + 2) * math.log(2)).at_most((bias + 2) * math.log(2))
    exponent, series = _reduced(bounded)
    half = exponent >> 1  # two factors, because one alone could leave the range of the dtype
    result: Value = (
        (series + 1) * _two_to_the(half, x.dtype) * _two_to_the(exponent - half, x.dtype)
    )
    return result


def _tanh(x: Value) -> Value:
    exponent, series = _reduced(2 * x.intrinsic("fabs").at_most(20))
    scale = _two_to_the(exponent, x.dtype)
    growth = scale.times_plus(series, scale - 1)  # exp(2|x|) - 1, without cancellation near zero
    magnitude: Value = growth / (growth + 2)
    return magnitude.intrinsic("copysign", x)


def maximum(a: Value, b: Value) -> Value:
    return b.compare("!=", b).choose(b, a.at_least(b))


def minimum(a: Value, b: Value) -> Value:
    return b.compare("!=", b).choose(b, a.at_most(b))


def _relation(symbol: str) -> Formula:
    return lambda a, b: a.compare(symbol, b)


def _logical(combine: Formula) -> Formula:
    return lambda a, b: combine(a.astype("bool"), b.astype("bool"))


def _from_libm(name: str, x: Value, *others: Value) -> Value:
    return x.libm(name, *others)


_LIBM = "log log2 log10 sin cos tan asin acos atan sinh cosh asinh acosh atanh erf round"
#: operator -> its name in the C library
FROM_LIBM = {name: name for name in _LIBM.split()} | {"power": "pow"}

ON_FLOATS: dict[str, Formula] = {
    "divide": operator.truediv,
    "exp": exp,
    "tanh": _tanh,
    "sigmoid": lambda x: 1 / (1 + exp(-x)),
    "isnan": lambda x: x.compare("!=", x),
    "isinf": lambda x: x.intrinsic("fabs").compare("==", math.inf),
    "isfinite": lambda x: x.intrinsic("fabs") < math.inf,
    "sqrt": lambda x: x.intrinsic("sqrt"),
    "rsqrt": lambda x: 1 / x.intrinsic("sqrt"),
    "floor": lambda x: x.intrinsic("floor"),
    "ceil": lambda x: x.intrinsic("ceil"),
    "trunc": lambda x: x.intrinsic("trunc"),
    **{name: partial(_from_libm, symbol) for name, symbol in FROM_LIBM.items()},
}
ON_NUMBERS: dict[str, Formula] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "negative": operator.neg,
    "maximum": maximum,
    "minimum": minimum,
    "abs": lambda x: x.intrinsic("fabs") if x.is_float else (x < 0).choose(-x, x),
    "sign": lambda x: (x > 0).choose(x.like(1), (x < 0).choose(x.like(-1), x)),
    "nn.relu": lambda x: x.at_least(0),
}
ON_INTEGERS: dict[str, Formula] = {
    "bitwise_and": operator.and_,
    "bitwise_or": operator.or_,
    "bitwise_xor": operator.xor,
}
ON_ANYTHING: dict[str, Formula] = {
    "cast": lambda x: x,
    "where": lambda condition, a, b: condition.astype("bool").choose(a, b),
    "less": _relation("<"),
    "less_equal": _relation("<="),
    "greater": _relation(">"),
    "greater_equal": _relation(">="),
    "equal": _relation("=="),
    "not_equal": _relation("!="),
    "logical_and": _logical(operator.and_),
    "logical_or": _logical(operator.or_),
    "logical_xor": _logical(operator.xor),
    "logical_not": lambda x: x.compare("==", 0),
}
FORMULAS = ON_FLOATS | ON_INTEGERS | ON_NUMBERS | ON_ANYTHING


def has_formula(name: str, dtype: str) -> bool:
    """Whether operator `name` has a formula for operands of `dtype`."""
    if name in ON_FLOATS:
        return dtype.startswith("float")
    if name in ON_INTEGERS:
        return "int" in dtype
    return name in ON_ANYTHING or (name in ON_NUMBERS and dtype != "bool")
