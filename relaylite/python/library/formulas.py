"""Elementwise functions of NumPy, SciPy and `math` that are formulas in others."""

import math
from typing import Any

import numpy as np

from relaylite.python.table import means


@means("np.square")
def square(x: Any, /) -> Any:
    return np.multiply(x, x)


@means("np.reciprocal")
def reciprocal(x: Any, /) -> Any:
    return np.divide(1, x).astype(np.result_type(x))


@means("np.clip ndarray.clip")
def clip(a: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Any:
    low, high = min if a_min is None else a_min, max if a_max is None else a_max
    a = np.positive(a) if low is None else np.maximum(a, low)
    return a if high is None else np.minimum(a, high)


@means("np.round np.around ndarray.round")
def rounded(a: Any, decimals: Any = 0) -> Any:
    dtype, scale = np.result_type(a), 10.0 ** abs(decimals)
    if decimals < 0:
        return (np.rint(np.divide(a, scale)) * scale).astype(dtype)
    return np.rint(np.multiply(a, scale)) / scale if dtype.kind == "f" else np.multiply(a, 1)


def _halves(x: float) -> tuple[float, float]:
    """Two floats of 26 bits that add up to `x`, so that products of such are exact."""
    spread = x * (2.0**27 + 1)
    high = spread - (spread - x)
    return high, x - high


def round_number(x: Any, digits: int) -> Any:
    """Python's `round`, which unlike NumPy's goes by the exact value: 2.675 is below the tie."""
    if digits < 0:
        unit = 10 ** abs(digits)
        units, rest = divmod(x, unit)
        return (units + (2 * rest > unit or (2 * rest == unit and units % 2 == 1))) * unit
    if np.result_type(x).kind != "f":
        return +x
    scale = 10.0**digits
    scaled = x * scale
    if not abs(scaled) < 2.0**53:
        return x
    whole = float(np.rint(scaled))
    if abs(scaled - whole) == 0.5:
        (a, b), (c, d) = _halves(x), _halves(scale)
        lost = a * c - scaled + a * d + b * c + b * d
        whole = scaled + math.copysign(0.5, lost) if lost else whole
    return whole / scale


@means("np.deg2rad np.radians math.radians")
def radians(x: Any, /) -> Any:
    return x * (math.pi / 180)


@means("np.rad2deg np.degrees math.degrees")
def degrees(x: Any, /) -> Any:
    return x * (180 / math.pi)


@means("np.sinc")
def sinc(x: Any) -> Any:
    angle = math.pi * np.where(x == 0, 1e-20, x)
    return np.sin(angle) / angle


@means("np.heaviside")
def heaviside(x1: Any, x2: Any, /) -> Any:
    return np.where(x1 == 0, x2, np.maximum(np.sign(x1), 0.0))


@means("np.fmax")
def fmax(x1: Any, x2: Any, /) -> Any:
    return np.where(np.isnan(x2) | (x1 >= x2), x1, x2)[()]


@means("np.fmin")
def fmin(x1: Any, x2: Any, /) -> Any:
    return np.where(np.isnan(x2) | (x1 <= x2), x1, x2)[()]


@means("np.nan_to_num")
def nan_to_num(x: Any, *, nan: Any = 0.0, posinf: Any = None, neginf: Any = None) -> Any:
    x = np.array(x)
    if x.dtype.kind != "f":
        return x[()]
    most = np.finfo(x.dtype).max
    x = np.where(x == np.inf, most if posinf is None else posinf, x)
    return np.where(
        np.isnan(x), nan, np.where(x == -np.inf, -most if neginf is None else neginf, x)
    )


@means("np.isclose")
def is_close(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8) -> Any:
    return (np.abs(np.subtract(a, b)) <= atol + rtol * np.abs(b)) & np.isfinite(b) | np.equal(a, b)


@means("np.allclose")
def all_close(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8) -> bool:
    return bool(np.all(np.isclose(a, b, rtol, atol)))


@means("math.isclose", folds=True)
def is_near(a: Any, b: Any, *, rel_tol: Any = 1e-9, abs_tol: Any = 0.0) -> Any:
    return a == b or (
        math.isfinite(a - b) and abs(a - b) <= max(rel_tol * max(abs(a), abs(b)), abs_tol)
    )


@means("np.array_equal")
def array_equal(a1: Any, a2: Any) -> bool:
    return np.shape(a1) == np.shape(a2) and bool(np.all(np.equal(a1, a2)))


@means("np.select")
def select(condlist: Any, choicelist: Any, default: Any = 0) -> Any:
    for condition, choice in zip(condlist[::-1], choicelist[::-1], strict=True):
        default = np.where(condition, choice, default)
    return default


@means("np.polyval")
def polyval(p: Any, x: Any) -> Any:
    y = np.zeros_like(x) * p[0]
    for coefficient in p:
        y = y * x + coefficient
    return y


@means("np.interp")
def interp(x: Any, xp: Any, fp: Any) -> Any:
    xp, fp = np.asarray(xp, float), np.asarray(fp, float)
    at = np.clip(np.searchsorted(xp, x, "right") - 1, 0, len(xp) - 2)
    inside = (fp[at + 1] - fp[at]) / (xp[at + 1] - xp[at]) * (x - xp[at]) + fp[at]
    return np.where(x < xp[0], fp[0], np.where(x >= xp[-1], fp[-1], inside))[()]


@means("math.hypot", folds=True)
def length(*coordinates: Any) -> Any:
    found = 0.0
    for coordinate in coordinates:
        found = float(np.hypot(found, coordinate))
    return found


@means("math.dist")
def distance(p: Any, q: Any, /) -> Any:
    return math.sqrt(sum((a - b) ** 2 for a, b in zip(p, q, strict=True)))


@means("math.factorial", folds=True)
def factorial(n: Any, /) -> Any:
    if n < 0:
        raise ValueError("factorial() not defined for negative values")
    return math.prod(range(2, n + 1))


@means("math.comb", folds=True)
def comb(n: Any, k: Any, /) -> Any:
    found = 1 if 0 <= k <= n else 0
    for i in range(min(k, n - k)):
        found = found * (n - i) // (i + 1)
    return found


@means("math.gcd", folds=True)
def gcd(a: Any, b: Any, /) -> Any:
    while b:
        a, b = b, a % b
    return abs(a)


@means("math.isqrt", folds=True)
def isqrt(n: Any, /) -> Any:
    root = int(math.sqrt(n))
    return root - (root * root > n)


@means("special.logit")
def logit(x: Any, /) -> Any:
    return np.log(x / (1 - x))


@means("special.log_expit")
def log_expit(x: Any, /) -> Any:
    return -np.logaddexp(0, -x)


@means("special.softplus")
def softplus(x: Any, /) -> Any:
    return np.logaddexp(0, x)


@means("special.xlogy")
def xlogy(x: Any, y: Any, /) -> Any:
    return x * np.log(np.where((x == 0) & ((y <= 0) | (y == np.inf)), 1, y))


def _stirling(x: Any) -> Any:
    """The logarithm of the gamma function, for a positive `x`, from its series at `x + 10`."""
    z = x + 10
    r = 1 / (z * z)
    tail = 1 / 1260 - r * (1 / 1680 - r * (1 / 1188 - r * (691 / 360360 - r / 156)))
    series = (1 / 12 - r * (1 / 360 - r * tail)) / z
    steps = sum(np.log((x + n) * (x + n + 1)) for n in (0, 2, 4, 6, 8))
    return (z - 0.5) * np.log(z) - z + math.log(2 * math.pi) / 2 + series - steps


@means("special.gammaln")
def log_gamma(x: Any, /) -> Any:
    is_left = np.less_equal(x, 0)
    right = _stirling(np.where(is_left, 1 - x, x) * 1.0)
    sine = np.sin(math.pi * np.where(is_left, x % 1, 0.5))
    return np.where(is_left, np.log(math.pi / sine) - right, np.where(x == np.inf, np.inf, right))


@means("special.loggamma")
def real_log_gamma(x: Any, /) -> Any:
    return np.where(np.less(x, 0), np.nan, log_gamma(x))


@means("special.gamma")
def gamma(x: Any, /) -> Any:
    signed = np.exp(log_gamma(x)) * np.where((x < 0) & (x % 2 > 1), -1, 1)
    return np.where((x < 0) & (x % 1 == 0), np.nan, signed)


@means("special.betaln")
def log_beta(a: Any, b: Any, /) -> Any:
    return log_gamma(a) + log_gamma(b) - log_gamma(a + b)


@means("special.digamma")
def digamma(x: Any, /) -> Any:
    is_left = np.less_equal(x, 0)
    y = np.where(is_left, 1 - x, x) * 1.0
    z = y + 10
    r = 1 / (z * z)
    series = r * (
        1 / 12 - r * (1 / 120 - r * (1 / 252 - r * (1 / 240 - r * (1 / 132 - r * 691 / 32760))))
    )
    right = np.log(z) - 0.5 / z - series - sum(1 / (y + n) for n in tuple(range(10)))
    return np.where(is_left, right - math.pi / np.tan(math.pi * np.where(is_left, x, 0.25)), right)


def _off_the_poles(x: Any) -> Any:
    if x <= 0 and x % 1 == 0:
        raise ValueError("math domain error")
    return float(x)


@means("math.lgamma", folds=True)
def scalar_log_gamma(x: Any, /) -> Any:
    return float(log_gamma(_off_the_poles(x)))


@means("math.gamma", folds=True)
def scalar_gamma(x: Any, /) -> Any:
    return float(gamma(_off_the_poles(x)))


def error_function(x: Any) -> Any:
    """`scipy.special.erf`. The compiler answers this itself."""


def _log_tail(x: Any) -> Any:
    """The logarithm of `erfc` from 3 on, by Laplace's continued fraction."""
    fraction = x
    for n in tuple(range(24, 0, -1)):
        fraction = x + n / 2 / fraction
    return -x * x - np.log(fraction * math.sqrt(math.pi))


@means("special.erfc")
def erfc(x: Any, /) -> Any:
    return np.where(x > 3, np.exp(_log_tail(np.maximum(x, 3.0))), 1 - error_function(x))


@means("math.erfc", folds=True)
def scalar_erfc(x: Any, /) -> Any:
    return float(erfc(x))


@means("special.ndtr stats.norm.cdf")
def normal_cdf(x: Any, loc: Any = 0.0, scale: Any = 1.0) -> Any:
    return erfc((loc - x) / scale / math.sqrt(2)) / 2


@means("special.log_ndtr stats.norm.logcdf")
def normal_log_cdf(x: Any, loc: Any = 0.0, scale: Any = 1.0) -> Any:
    z = (loc - x) / scale / math.sqrt(2)
    near = np.log1p(-error_function(np.minimum(z, 4.0)))
    return np.where(z > 3, _log_tail(np.maximum(z, 3.0)), near) - math.log(2)


@means("stats.norm.logpdf")
def normal_log_pdf(x: Any, loc: Any = 0.0, scale: Any = 1.0) -> Any:
    return -np.square((x - loc) / scale) / 2 - np.log(scale * math.sqrt(2 * math.pi))


@means("stats.norm.pdf")
def normal_pdf(x: Any, loc: Any = 0.0, scale: Any = 1.0) -> Any:
    return np.exp(normal_log_pdf(x, loc, scale))
