"""Further functions of float32, inline, for vectors and scalars alike.

Each is its textbook formula in float64, which has the digits and the range to spare. So it is
within one unit in the last place, and agrees with the C library on NaN, infinity and signed zeros.
"""

import math
from collections.abc import Callable
from typing import Any

from relaylite.runtime.vm.kernels.elementary import (
    cos,
    exp,
    expm1,
    log,
    log1p,
    or_else,
    polynomial,
    sin,
)
from relaylite.runtime.vm.kernels.simd import Value

#: The exponential of anything larger overflows float32, even when halved.
_LARGEST_EXPONENT = 100


def _size(x: Value) -> Value:
    return x.intrinsic("fabs")


def _root(x: Value) -> Value:
    return x.intrinsic("sqrt")


def _odd(of_size: Callable[[Value], Any]) -> Callable[[Value], Any]:
    return lambda x: of_size(_size(x)).intrinsic("copysign", x)


def _sinh(x: Value) -> Any:
    growth = expm1(x.at_most(_LARGEST_EXPONENT))
    return 0.5 * (growth + growth / (growth + 1))


def _cosh(x: Value) -> Any:
    growth = exp(_size(x))
    return 0.5 * (growth + 1 / growth)


def _asinh(x: Value) -> Value:
    square = (x * x).at_most(1e100)  # so that infinity is not divided by itself
    return log1p(x + square / (1 + _root(1 + square)))


def _atan2(y: Value, x: Value) -> Value:
    """The plane is folded to an angle of at most pi / 8, where the series is short."""
    across, up = _size(x), _size(y)
    is_steep = up > across
    slope = is_steep.choose(across, up) / is_steep.choose(up, across)
    slope = up.compare("==", across).choose((up > 0).astype(x.dtype), slope)
    is_far = slope > math.tan(math.pi / 8)
    slope = is_far.choose((slope - 1) / (slope + 1), slope)
    angle = slope * polynomial(slope * slope, [(-1) ** n / (2 * n + 1) for n in range(12)])
    angle = is_far.choose(math.pi / 4 + angle, angle)
    angle = is_steep.choose(math.pi / 2 - angle, angle)
    is_left: Value = x.reinterpret("int64") < 0
    return is_left.choose(math.pi - angle, angle).intrinsic("copysign", y)


def _hypot(a: Value, b: Value) -> Value:
    is_infinite: Value = _size(a).compare("==", math.inf) | _size(b).compare("==", math.inf)
    return is_infinite.choose(math.inf, _root(a * a + b * b))


def _is_whole(x: Value) -> Value:
    return x.compare("==", x.intrinsic("trunc"))


def _power(a: Value, b: Value) -> Value:
    """Roots, reciprocals and the powers in their derivatives need no logarithm."""
    size = _size(b)
    is_easy = (size > 0) & (size <= 2) & (_is_whole(b) | (_is_whole(2 * b) & (a > 0)))
    easy = _is_whole(b).choose(a, _root(a)) * (size > 1).choose(a, 1)
    return or_else(is_easy, (b < 0).choose(1 / easy, easy), lambda: _any_power(a, b))


def _any_power(a: Value, b: Value) -> Value:
    is_one = b.compare("==", 0) | a.compare("==", 1) | (a.compare("==", -1) & _is_whole(b))
    size = is_one.choose(1, exp(b * log(_size(a))))
    is_odd = _is_whole(b) ^ _is_whole(0.5 * b)
    is_complex: Value = (a < 0) & (a > -math.inf) & (_is_whole(b) ^ 1)
    return is_complex.choose(math.nan, is_odd.choose(size.intrinsic("copysign", a), size))


#: By their names in the C library
FORMULAS: dict[str, Callable[..., Any]] = {
    "exp2": lambda x: exp(x * math.log(2)),
    "log2": lambda x: log(x) * (1 / math.log(2)),
    "log10": lambda x: log(x) * (1 / math.log(10)),
    "cbrt": _odd(lambda x: exp(log(x) * (1 / 3))),
    "pow": _power,
    "hypot": _hypot,
    "tan": lambda x: sin(x) / cos(x),
    "atan2": _atan2,
    "atan": lambda x: _atan2(x, x.like(1)),
    "asin": lambda x: _atan2(x, _root(1 - x * x)),
    "acos": lambda x: _atan2(_root(1 - x * x), x),
    "sinh": _odd(_sinh),
    "cosh": _cosh,
    "asinh": _odd(_asinh),
    "acosh": lambda x: log1p(x - 1 + _root(x - 1) * _root(x + 1)),
    "atanh": _odd(lambda x: 0.5 * log1p(2 * x / (1 - x))),
}


def function(name: str, *operands: Value) -> Value:
    """A function of the C library: inline where there is a formula, or else lane by lane."""
    if name not in FORMULAS or operands[0].dtype != "float32":
        return operands[0].libm(name, *operands[1:])
    result: Value = FORMULAS[name](*(x.astype("float64") for x in operands))
    return result.astype("float32")
