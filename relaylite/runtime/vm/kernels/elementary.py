"""Elementary functions of floats, inline, for vectors and scalars alike.

Each is within 4 units in the last place, and agrees with the C library on NaN and infinity.
"""

import math
import operator
from collections.abc import Callable, Sequence
from fractions import Fraction
from functools import cache

import numpy as np

from relaylite.runtime.vm.kernels.simd import FLOAT_FORMATS, Value, Variable

# dtype -> the degrees of the series for exp and for log
_DEGREES = {"float32": (7, 4), "float64": (13, 10)}
# log(2) in two parts. The first has few bits, so that its multiples are exact.
_LOG2_HIGH, _LOG2_LOW = 0.693145751953125, 1.42860682030941723212e-6


def _reduced(x: Value) -> tuple[Value, Value]:
    """(n, p) with exp(x) = 2**n * (1 + p)."""
    (integer, mantissa, _), degree = FLOAT_FORMATS[x.dtype], _DEGREES[x.dtype][0]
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
    _, mantissa, bias = FLOAT_FORMATS[dtype]
    power: Value = (exponent + bias) << mantissa
    return power.reinterpret(dtype)


def exp(x: Value) -> Value:
    _, mantissa, bias = FLOAT_FORMATS[x.dtype]
    # Beyond these bounds the result is 0 or infinity anyway.
    bounded = x.at_least(-(bias + mantissa + 2) * math.log(2)).at_most((bias + 2) * math.log(2))
    exponent, series = _reduced(bounded)
    half = exponent >> 1  # two factors, because one alone could leave the range of the dtype
    result: Value = (
        (series + 1) * _two_to_the(half, x.dtype) * _two_to_the(exponent - half, x.dtype)
    )
    return result


def _small_expm1(x: Value) -> Value:
    """exp(x) - 1 for |x| up to 40, without cancellation near zero."""
    exponent, series = _reduced(x)
    scale = _two_to_the(exponent, x.dtype)
    return scale.times_plus(series, scale - 1)


def expm1(x: Value) -> Value:
    small = _small_expm1(x.at_least(-40).at_most(40))
    return x.compare(">", 40).choose(exp(x), small).intrinsic("copysign", x)


def tanh(x: Value) -> Value:
    growth = _small_expm1(2 * x.intrinsic("fabs").at_most(20))
    magnitude: Value = growth / (growth + 2)
    return magnitude.intrinsic("copysign", x)


def log(x: Value) -> Value:
    """With x = 2**n * (1 + f) and s = f / (2 + f), this is n * log(2) + 2 * atanh(s)."""
    (integer, mantissa, bias), degree = FLOAT_FORMATS[x.dtype], _DEGREES[x.dtype][1]
    is_subnormal = x < 2.0 ** (1 - bias)
    lowest = x.like(math.sqrt(0.5)).reinterpret(integer)
    above = is_subnormal.choose(x * 2.0**mantissa, x).reinterpret(integer) - lowest
    whole = (above >> mantissa).astype("int32").astype(x.dtype)
    whole = is_subnormal.choose(whole - mantissa, whole)
    f = ((above & (1 << mantissa) - 1) + lowest).reinterpret(x.dtype) - 1
    s = f / (2 + f)
    series = x.like(2 / (2 * degree + 1))
    for power in range(degree - 1, 0, -1):
        series = series.times_plus(s * s, 2 / (2 * power + 1))
    half_square = 0.5 * f * f
    small = s.times_plus(series.times_plus(s * s, half_square), whole * _LOG2_LOW)
    result = whole.times_plus(_LOG2_HIGH, small - half_square + f)
    special = (x < 0).choose(math.nan, x.compare("==", 0).choose(-math.inf, x))
    is_ordinary: Value = (x > 0) & (x < math.inf)
    return is_ordinary.choose(result, special)


def log1p(x: Value) -> Value:
    rounded = 1 + x
    correction = ((rounded > 0) & (x < 2.0**60)).choose((x - (rounded - 1)) / rounded, 0)
    result: Value = rounded.compare("==", 1).choose(x, log(rounded) + correction)
    return result


def polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    """The constant coefficient comes first."""
    total = x.like(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = total.times_plus(x, coefficient)
    return total


def or_else(is_easy: Value, easy: Value, hard: Callable[[], Value]) -> Value:
    """`easy` in the lanes where it is right. `hard` is computed only if there are others."""
    result = Variable(easy)
    with easy.kernel.when(is_easy.folded(operator.and_) ^ 1):
        result.set(is_easy.choose(easy, hard()))
    return result.get()


_HALF_PI = Fraction("1.57079632679489661923132169163975144209858469968755")


def _half_pi_parts() -> list[float]:
    """The first two have 33 bits, so that their multiples up to 2**20 are exact."""
    first = Fraction(int(_HALF_PI * 2**32), 2**32)
    second = Fraction(int((_HALF_PI - first) * 2**65), 2**65)
    return [float(first), float(second), float(_HALF_PI - first - second)]


def _wave(name: str, quarter_turns: int, x: Value) -> Value:
    """sin(x + quarter_turns * pi / 2), by the series of the sine or the cosine near zero."""
    wide, terms = x.astype("float64"), 5 if x.dtype == "float32" else 8
    rounder = wide.like(1.5 * 2**52)
    shifted = wide.times_plus(2 / math.pi, rounder)
    whole, rest = shifted - rounder, wide
    for part in _half_pi_parts():
        rest = whole.times_plus(-part, rest)
    square = rest * rest
    odd, even = (
        polynomial(square, [(-1) ** n / math.factorial(2 * n + odd) for n in range(1, terms + 1)])
        for odd in (1, 0)
    )
    sine = (rest * square).times_plus(odd, rest).intrinsic("copysign", rest)
    quadrant = shifted.reinterpret("int64") + quarter_turns
    value = (quadrant & 1).compare("==", 0).choose(sine, square.times_plus(even, 1))
    value = (value.reinterpret("int64") ^ (quadrant & 2) << 62).reinterpret("float64")
    easy = value.astype(x.dtype)
    easy = easy if quarter_turns else x.compare("==", 0).choose(x, easy)
    return or_else(x.intrinsic("fabs") < 1e5, easy, lambda: x.libm(name))


def sin(x: Value) -> Value:
    return _wave("sin", 0, x)


def cos(x: Value) -> Value:
    return _wave("cos", 1, x)


def _fitted(function: Callable[[float], float], reach: float, degree: int) -> list[float]:
    """The polynomial that meets a function at Chebyshev's points within `reach` of zero."""
    series = np.polynomial.Chebyshev.interpolate(np.vectorize(function), degree, [-reach, reach])
    return list(series.convert(kind=np.polynomial.Polynomial).coef)


@cache
def _erf_polynomials() -> tuple[list[float], list[float]]:
    """erf(x) / x by x * x - 1/2 below 1, and log(erfc(x)) by x - 5/2 from there up to 4."""
    near = _fitted(lambda u: math.erf(math.sqrt(u + 0.5)) / math.sqrt(u + 0.5), 0.5, 6)
    return near, _fitted(lambda u: math.log(math.erfc(u + 2.5)), 1.5, 9)


def erf(x: Value) -> Value:
    if x.dtype != "float32":
        return x.libm("erf")
    (near, far), size = _erf_polynomials(), x.intrinsic("fabs")
    small = size * polynomial(size.times_plus(size, -0.5), near)
    large = 1 - exp(polynomial(size.at_most(4) - 2.5, far))
    return size.compare("<", 1).choose(small, large).intrinsic("copysign", x)
