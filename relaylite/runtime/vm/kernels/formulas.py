"""Emits the scalar formulas of `ops.terms`, on vectors or scalars. Each primitive agrees with NumPy
on NaN and infinity, and to a few units in the last place elsewhere."""

import operator
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import Any

from relaylite.ir.dtypes import RUNNABLE_DTYPES
from relaylite.ops import terms
from relaylite.ops.terms import Term
from relaylite.runtime.vm.kernels import elementary, widened
from relaylite.runtime.vm.kernels.simd import Value, Variable, item_bytes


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


def _float_power(a: Value, b: Value) -> Value:
    square = a * a
    is_one, is_two, is_three = (b.compare("==", n) for n in (1, 2, 3))
    easy = is_one.choose(a, is_two.choose(square, square * a))
    in_general = partial(widened.function, "pow", a, b)
    return elementary.or_else(is_one | is_two | is_three, easy, in_general)


def _power(a: Value, b: Value) -> Value:
    if a.is_float:
        return _float_power(a, b)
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


_ELEMENTARY = ("exp", "expm1", "log", "log1p", "tanh", "sin", "cos", "erf")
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
    **{name: getattr(elementary, name) for name in _ELEMENTARY},
}
_INTRINSICS = ("sqrt", "floor", "ceil", "trunc", "round", "rint", "copysign")
_QUICK = {"operand", "constant", "astype", *terms.RELATIONS, *_PRIMITIVES, *_INTRINSICS}
_QUICK -= {"floor_divide", "floor_mod", "fmod", "pow"}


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
        if name in _INTRINSICS:
            return first.intrinsic(name, *others)
        return widened.function(name, *values)

    return terms.interpret(root, operands, primitive)


@lru_cache(maxsize=1024)
def is_slow(root: Term) -> bool:
    """Whether a part of the term needs the C library, or a long formula in its place."""
    return any(term.primitive not in _QUICK for term in terms.parts_of(root))


def can_emit(root: Term) -> bool:
    return all(term.dtype in RUNNABLE_DTYPES for term in terms.parts_of(root))
