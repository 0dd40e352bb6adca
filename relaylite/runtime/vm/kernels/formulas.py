"""Emits the scalar formulas of `ops.terms`, on vectors or scalars. Each primitive agrees with NumPy
on NaN and infinity, and to a few units in the last place elsewhere."""

import math
import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from relaylite.ir.dtypes import RUNNABLE_DTYPES
from relaylite.ops import terms
from relaylite.ops.terms import Term
from relaylite.runtime.vm.kernels.simd import FLOAT_FORMATS, Value, Variable, item_bytes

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


def _expm1(x: Value) -> Value:
    small = _small_expm1(x.at_least(-40).at_most(40))
    return x.compare(">", 40).choose(exp(x), small).intrinsic("copysign", x)


def _tanh(x: Value) -> Value:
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


def _log1p(x: Value) -> Value:
    rounded = 1 + x
    correction = ((rounded > 0) & (x < 2.0**60)).choose((x - (rounded - 1)) / rounded, 0)
    result: Value = rounded.compare("==", 1).choose(x, log(rounded) + correction)
    return result


def maximum(a: Value, b: Value) -> Value:
    return b.compare("!=", b).choose(b, a.at_least(b))


def minimum(a: Value, b: Value) -> Value:
    return b.compare("!=", b).choose(b, a.at_most(b))


def _divided(a: Value, b: Value) -> tuple[Value, Value]:
    """The truncated quotient and its remainder, with no trap: `terms.fault_of` finds the zeros."""
    is_special = b.compare("==", 0) | b.compare("==", -1) if b.is_signed else b.compare("==", 0)
    quotient = is_special.choose(-a, a // is_special.choose(1, b))
    return quotient, a - quotient * b


def _floor_divided(a: Value, b: Value) -> tuple[Value, Value]:
    """Python's divmod."""
    if a.is_float:
        rest = a.libm("fmod", b)
        quotient = (a - rest) / b
    else:
        quotient, rest = _divided(a, b)
    is_short = rest.compare("!=", 0) & ((rest < 0) ^ (b < 0))
    quotient, rest = is_short.choose(quotient - 1, quotient), is_short.choose(rest + b, rest)
    if not a.is_float:
        return quotient, rest
    whole = quotient.intrinsic("floor")  # the quotient is whole but for rounding
    whole = (quotient - whole > 0.5).choose(whole + 1, whole)
    whole = b.compare("==", 0).choose(a / b, whole.intrinsic("copysign", a / b))
    return whole, rest.intrinsic("copysign", b)


def _power(a: Value, b: Value) -> Value:
    if a.is_float:
        is_easy = b.compare("==", 1) | b.compare("==", 2)
        result = Variable(b.compare("==", 1).choose(a, a * a))
        with a.kernel.when(is_easy.folded(operator.and_) ^ 1):
            result.set(is_easy.choose(result.get(), a.libm("pow", b)))
        return result.get()
    product, square = Variable(a.like(1)), Variable(a)
    rest = Variable((b < 0).choose(b & 1, b))
    with a.kernel.while_(lambda: (rest.get() > 0).folded(operator.or_)):
        product.set(
            (rest.get() & 1).astype("bool").choose(product.get() * square.get(), product.get())
        )
        square.set(square.get() * square.get())
        rest.set(rest.get() >> 1)
    is_fraction: Value = (b < 0) & a.compare("!=", 1) & a.compare("!=", -1)
    return is_fraction.choose(0, product.get())


def _shifted(shift: Callable[[Value, Value], Value], a: Value, b: Value) -> Value:
    """A count beyond the width, or below zero, shifts every bit out."""
    last = 8 * item_bytes(a.dtype) - 1
    fits: Value = (b >= 0) & (b <= last)
    return fits.choose(shift(a, b & last), shift(shift(a, a.like(last)), a.like(1)))


_PRIMITIVES: dict[str, Callable[..., Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": lambda a, b: a / b if a.is_float else _divided(a, b)[0],
    "neg": operator.neg,
    "&": operator.and_,
    "|": operator.or_,
    "^": operator.xor,
    "<<": partial(_shifted, operator.lshift),
    ">>": partial(_shifted, operator.rshift),
    "choose": Value.choose,
    "maximum": maximum,
    "minimum": minimum,
    "abs": lambda x: x.intrinsic("fabs") if x.is_float else (x < 0).choose(-x, x),
    "sign": lambda x: (x > 0).choose(1, (x < 0).choose(-1, x)),
    "floor_divide": lambda a, b: _floor_divided(a, b)[0],
    "floor_mod": lambda a, b: _floor_divided(a, b)[1],
    "fmod": lambda a, b: a.libm("fmod", b) if a.is_float else _divided(a, b)[1],
    "pow": _power,
    "exp": exp,
    "expm1": _expm1,
    "log": log,
    "log1p": _log1p,
    "tanh": _tanh,
}
_INTRINSICS = ("sqrt", "floor", "ceil", "trunc", "round", "rint", "copysign")
_INLINE = {"operand", "constant", "astype", *terms.RELATIONS, *_PRIMITIVES, *_INTRINSICS}
_INLINE -= {"floor_divide", "floor_mod", "fmod", "pow"}


def emit(root: Term, operands: Sequence[Value]) -> Value:
    """The value of a term. A scalar gets the same bits as each lane of a vector."""
    kernel, lanes = operands[0].kernel, operands[0].lanes

    def primitive(term: Term, values: list[Value]) -> Any:
        name = term.primitive
        if name == "constant":
            return kernel.constant(term.value, term.dtype, lanes)
        first, *others = values
        if name == "astype":
            return first.astype(term.dtype)
        if name in terms.RELATIONS:
            return first.compare(name, *others)
        if name in _PRIMITIVES:
            return _PRIMITIVES[name](*values)
        return first.intrinsic(name, *others) if name in _INTRINSICS else first.libm(name, *others)

    return terms.interpret(root, operands, primitive)


def calls_library(root: Term) -> bool:
    """Whether a part of the term is computed one element at a time, as by the C library."""
    return any(term.primitive not in _INLINE for term in terms.parts_of(root))


def can_emit(root: Term) -> bool:
    return all(term.dtype in RUNNABLE_DTYPES for term in terms.parts_of(root))
