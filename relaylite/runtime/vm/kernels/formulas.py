"""Emits the scalar formulas of `ops.terms`, on vectors or scalars. Each primitive agrees with NumPy
on NaN and infinity, and to a few units in the last place elsewhere."""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

from relaylite.ops import terms
from relaylite.ops.terms import Term
from relaylite.runtime.vm.kernels.simd import Value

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


_PRIMITIVES: dict[str, Callable[..., Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "neg": operator.neg,
    "&": operator.and_,
    "|": operator.or_,
    "^": operator.xor,
    "choose": Value.choose,
    "maximum": maximum,
    "minimum": minimum,
    "abs": lambda x: x.intrinsic("fabs") if x.is_float else (x < 0).choose(-x, x),
    "sign": lambda x: (x > 0).choose(x.like(1), (x < 0).choose(x.like(-1), x)),
    "exp": exp,
    "tanh": _tanh,
}
_INTRINSICS = ("sqrt", "floor", "ceil", "trunc")
_INLINE = {"operand", "constant", "astype", *terms.RELATIONS, *_PRIMITIVES, *_INTRINSICS}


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
        return first.intrinsic(name) if name in _INTRINSICS else first.libm(name, *others)

    return terms.interpret(root, operands, primitive)


def calls_library(root: Term) -> bool:
    """Whether the C library computes a part of the term, one element at a time."""
    return any(term.primitive not in _INLINE for term in terms.parts_of(root))


def can_emit(root: Term) -> bool:
    return all(map(_can_emit_primitive, terms.parts_of(root)))


def _can_emit_primitive(term: Term) -> bool:
    if term.dtype == "float16" or term.primitive in ("fmod", "floor_divide", "floor_mod"):
        return False
    if term.primitive == "astype":  # only the reference says what a float out of range becomes
        return "int" not in term.dtype or not term.operands[0].is_float
    return term.is_float or (term.primitive in _INLINE and term.primitive != "/")
