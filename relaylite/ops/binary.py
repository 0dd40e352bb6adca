"""Elementwise operators of two or three tensors, which broadcast as in NumPy.

Integers wrap on overflow, and `divide` and `mod` truncate toward zero as in C.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any, Protocol

import numpy as np

import relaylite.ops as ops
from relaylite.ir.errors import OperandError
from relaylite.ir.expr import Call, Expr
from relaylite.ir.facts import Fails
from relaylite.ir.op import NAMED_TYPE_RULES
from relaylite.ir.tensor import Array
from relaylite.ir.types import TensorType, Type
from relaylite.ops.registry import Contributions, OpPattern, defop, named_after
from relaylite.ops.shapes import broadcast_shapes, same_dtype, scalar
from relaylite.ops.terms import Term, apply, choose
from relaylite.ops.unary import as_real, bits_type

_Function = Callable[[Array, Array], Any]
_Formula = Callable[[Term, Term], Term]
#: (dy, y, a, b) -> (da, db), each still of the result's shape
_Derivatives = Callable[[Expr, Expr, Expr, Expr], tuple[Expr, Expr]]


class BinaryBuilder(Protocol):
    def __call__(self, lhs: Expr, rhs: Expr) -> Call: ...


def _broadcast_type(lhs: TensorType, rhs: TensorType) -> TensorType:
    if lhs is rhs:
        return lhs
    return TensorType(broadcast_shapes(lhs.shape, rhs.shape), same_dtype(lhs, rhs))


def _comparison_type(lhs: TensorType, rhs: TensorType) -> TensorType:
    return TensorType(_broadcast_type(lhs, rhs).shape, "bool")


def _bits_type(lhs: TensorType, rhs: TensorType) -> TensorType:
    return bits_type(_broadcast_type(lhs, rhs))


def _identity_relation(types: Sequence[Type], attrs: Any) -> Type:
    if not types or any(other != types[0] for other in types):
        raise OperandError(f"expected operands of one type, got ({', '.join(map(str, types))})")
    return types[0]


def _broadcast_relation(types: Sequence[Type], attrs: Any) -> TensorType:
    tensors = [operand for operand in types if isinstance(operand, TensorType)]
    if not types or len(tensors) != len(types):
        raise OperandError(f"expected tensors, got ({', '.join(map(str, types))})")
    return reduce(_broadcast_type, tensors)


NAMED_TYPE_RULES.update(Identity=_identity_relation, Broadcast=_broadcast_relation)


def _binary(
    name: str,
    description: str,
    function: _Function,
    formula: _Formula | str,
    derivatives: _Derivatives | None = None,
    level: int = 4,
    type_rule: Callable[[TensorType, TensorType], TensorType] = _broadcast_type,
    **facts: Any,
) -> BinaryBuilder:
    """Define an operator of two operands. `formula` may be the name of a primitive."""

    def reference(a: Array, b: Array) -> Any:
        if a.dtype == bool:  # NumPy refuses some arithmetic on bools
            return function(a.astype(np.int8), b.astype(np.int8))
        return function(a, b)

    def gradient(dy: Expr, y: Expr, a: Expr, b: Expr) -> Contributions:
        if derivatives is None:
            return [None, None]
        da, db = derivatives(dy, y, a, b)
        return [ops.collapse_sum_like(da, a), ops.collapse_sum_like(db, b)]

    op = defop(
        name,
        description,
        operands="lhs rhs",
        level=level,
        pattern=OpPattern.BROADCAST,
        type_rule=type_rule,
        reference=reference,
        gradient=gradient if derivatives else None,
        formula=partial(apply, formula) if isinstance(formula, str) else formula,
        **facts,
    )

    def build(lhs: Expr, rhs: Expr) -> Call:
        return Call(op, (lhs, rhs))

    return named_after(op, build)


def _dividing(function: _Function) -> _Function:
    def checked(a: Array, b: Array) -> Any:
        if b.dtype.kind != "f" and a.size and not b.all():
            raise OperandError("integer division by zero")
        return function(a, b)

    return checked


def _divide(a: Array, b: Array) -> Any:
    return a / b if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b


def _remainder_derivatives(dy: Expr, y: Expr, a: Expr, b: Expr) -> tuple[Expr, Expr]:
    # Taking the quotient from the remainder keeps the two consistent where a / b rounds up.
    return dy, dy * ops.round((y - a) / b)


def _power(a: Array, b: Array) -> Any:
    if a.dtype.kind != "i":
        return np.power(a, b)
    if ((a == 0) & (b < 0)).any():
        raise OperandError("integer division by zero: 0 to a negative power")
    reciprocal = np.where((a == 1) | (a == -1), np.power(a, b & 1), 0)
    return np.where(b < 0, reciprocal, np.power(a, np.maximum(b, 0)))


def _power_derivatives(dy: Expr, y: Expr, a: Expr, b: Expr) -> tuple[Expr, Expr]:
    # a ** 0 is flat in a, and 0 ** b is flat in b. The plain formulas give 0 * inf there.
    zero, one = scalar(0, a), scalar(1, a)
    at_zero = equal(a, zero)
    base = where(logical_and(at_zero, equal(b, zero)), one, a)
    return dy * (b * ops.power(base, b - one)), dy * (y * ops.log(where(at_zero, one, a)))


def _extremum(name: str, description: str, loses: Callable[[Expr, Expr], Expr]) -> BinaryBuilder:
    def derivatives(dy: Expr, y: Expr, a: Expr, b: Expr) -> tuple[Expr, Expr]:
        # Beside a NaN neither side loses, so the gradient does not vanish.
        share, zero = where(equal(a, b), dy * scalar(0.5, a), dy), scalar(0, a)
        return where(loses(a, b), zero, share), where(loses(b, a), zero, share)

    return _binary(name, description, getattr(np, name), name, derivatives, commutative=True)


def _floor_divide(a: Array, b: Array) -> Any:
    return np.floor(as_real(a) / as_real(b)) if a.dtype.kind == "f" else np.floor_divide(a, b)


def _floor_divide_formula(a: Term, b: Term) -> Term:
    return apply("floor", a / b) if a.is_float else apply("floor_divide", a, b)


add = _binary(
    "add",
    "The sum.",
    np.add,
    "+",
    lambda dy, y, a, b: (dy, dy),
    level=1,
    linear="lhs+rhs",
    neutral=(0, (0, 1)),
    commutative=True,
)
subtract = _binary(
    "subtract",
    "The difference.",
    np.subtract,
    "-",
    lambda dy, y, a, b: (dy, -dy),
    level=1,
    linear="lhs+rhs",
    neutral=(0, (1,)),
)
multiply = _binary(
    "multiply",
    "The product.",
    np.multiply,
    "*",
    lambda dy, y, a, b: (dy * b, dy * a),
    level=1,
    linear="lhs rhs",
    neutral=(1, (0, 1)),
    commutative=True,
)

_division = partial(_binary, level=1, fails=Fails.ON_INTEGERS)
divide = _division(
    "divide",
    "The quotient; of integers, rounded toward zero.",
    _dividing(_divide),
    "/",
    lambda dy, y, a, b: (dy / b, -(dy * y / b)),
    neutral=(1, (1,)),
)
mod = _division(
    "mod",
    "The remainder, with the sign of the dividend.",
    _dividing(np.fmod),
    "fmod",
    _remainder_derivatives,
)
trunc_divide = _division(
    "trunc_divide",
    "The quotient, rounded toward zero.",
    _dividing(lambda a, b: np.trunc(as_real(a) / b) if a.dtype.kind == "f" else _divide(a, b)),
    lambda a, b: apply("trunc", a / b) if a.is_float else a / b,
)
trunc_mod = _division(
    "trunc_mod", "The same as `mod`.", _dividing(np.fmod), "fmod", _remainder_derivatives
)
floor_divide = _division(
    "floor_divide",
    "The quotient, rounded down; of floats, floor(lhs / rhs).",
    _dividing(_floor_divide),
    _floor_divide_formula,
)
floor_mod = _division(
    "floor_mod",
    "What `floor_divide` leaves: lhs - floor(lhs / rhs) * rhs.",
    _dividing(lambda a, b: a - _floor_divide(a, b) * b),
    lambda a, b: a - _floor_divide_formula(a, b) * b if a.is_float else apply("floor_mod", a, b),
    _remainder_derivatives,
)
exact_floor_divide = _division(
    "exact_floor_divide",
    "Python's lhs // rhs: the exact quotient, rounded down. 1.0 // 0.1 is 9.",
    _dividing(np.floor_divide),
    "floor_divide",
)
exact_floor_mod = _division(
    "exact_floor_mod",
    "Python's lhs % rhs: the exact remainder, with the sign of the divisor.",
    _dividing(np.mod),
    "floor_mod",
    _remainder_derivatives,
)
power = _division(
    "power", "The left to the power of the right.", _power, "pow", _power_derivatives, level=4
)

maximum: BinaryBuilder = _extremum("maximum", "The larger.", lambda a, b: a < b)
minimum: BinaryBuilder = _extremum("minimum", "The smaller.", lambda a, b: a > b)


def _real(
    name: str, description: str, function: _Function, formula: _Formula, derivatives: _Derivatives
) -> BinaryBuilder:
    """Define a real function. On integers it is computed in float64 and truncated."""
    return _binary(
        name,
        description,
        lambda a, b: function(as_real(a), as_real(b)),
        lambda a, b: formula(a.as_real(), b.as_real()),
        derivatives,
        widens=True,
    )


def _logaddexp_formula(a: Term, b: Term) -> Term:
    excess = apply("log1p", apply("exp", -abs(a - b)))
    return apply("maximum", a, b) + choose(a.equals(b), math.log(2), excess)


def _logaddexp_derivatives(dy: Expr, y: Expr, a: Expr, b: Expr) -> tuple[Expr, Expr]:
    # Two infinities of one sign have no difference, and terms at -inf contribute nothing.
    zero = scalar(0, a)
    lead = where(logical_and(equal(a, b), ops.isinf(a)), zero, a - b)
    dy = where(equal(y, scalar(-math.inf, a)), zero, dy)
    return dy * ops.sigmoid(lead), dy * ops.sigmoid(-lead)


def _hypot_derivatives(dy: Expr, y: Expr, a: Expr, b: Expr) -> tuple[Expr, Expr]:
    length = where(equal(y, scalar(0, a)), scalar(1, a), y)
    return dy * (a / length), dy * (b / length)


def _atan2_derivatives(dy: Expr, y: Expr, a: Expr, b: Expr) -> tuple[Expr, Expr]:
    # The angle is taken to be flat at the origin, and is flat at infinity.
    zero, length = scalar(0, a), hypot(a, b)
    is_flat = logical_or(equal(length, zero), ops.isinf(length))
    length = where(is_flat, scalar(1, a), length)
    da, db = (dy * (where(is_flat, zero, side) / length) / length for side in (b, -a))
    return da, db


logaddexp = _real(
    "logaddexp",
    "log(exp(lhs) + exp(rhs)), without overflow.",
    np.logaddexp,
    _logaddexp_formula,
    _logaddexp_derivatives,
)
hypot: BinaryBuilder = _real(
    "hypot",
    "sqrt(lhs * lhs + rhs * rhs), without overflow.",
    np.hypot,
    partial(apply, "hypot"),
    _hypot_derivatives,
)
atan2 = _real(
    "atan2",
    "The angle of the point with y = lhs and x = rhs.",
    np.arctan2,
    partial(apply, "atan2"),
    _atan2_derivatives,
)
copysign = _real(
    "copysign",
    "The left, with the sign of the right.",
    np.copysign,
    partial(apply, "copysign"),
    lambda dy, y, a, b: (where(equal(a, y), dy, -dy), ops.zeros_like(y)),
)


def _comparison(name: str, symbol: str, **facts: Any) -> BinaryBuilder:
    description = f"Whether lhs {symbol} rhs."
    return _binary(name, description, getattr(np, name), symbol, None, 4, _comparison_type, **facts)


equal: BinaryBuilder = _comparison("equal", "==", commutative=True)
not_equal = _comparison("not_equal", "!=", commutative=True)
less = _comparison("less", "<")
less_equal = _comparison("less_equal", "<=")
greater = _comparison("greater", ">")
greater_equal = _comparison("greater_equal", ">=")


def _logical(name: str, description: str, symbol: str) -> BinaryBuilder:
    def formula(a: Term, b: Term) -> Term:
        return apply(symbol, a.astype("bool"), b.astype("bool"))

    return _binary(name, description, getattr(np, name), formula)


logical_and = _logical("logical_and", "Whether both are true.", "&")
logical_or = _logical("logical_or", "Whether either is true.", "|")
logical_xor = _logical("logical_xor", "Whether just one is true.", "^")

_on_bits = partial(_binary, type_rule=_bits_type)
bitwise_and = _on_bits("bitwise_and", "The bits set in both.", np.bitwise_and, "&")
bitwise_or = _on_bits("bitwise_or", "The bits set in either.", np.bitwise_or, "|")
bitwise_xor = _on_bits("bitwise_xor", "The bits that differ.", np.bitwise_xor, "^")
left_shift = _on_bits("left_shift", "Shift bits left.", np.left_shift, "<<")
right_shift = _on_bits("right_shift", "Shift bits right, keeping the sign.", np.right_shift, ">>")


def where(condition: Expr, x: Expr, y: Expr) -> Call:
    """Elements of `x` where `condition` is true or non-zero, and of `y` elsewhere."""
    return Call(_WHERE, (condition, x, y))


def _where_type(condition: TensorType, x: TensorType, y: TensorType) -> TensorType:
    return TensorType(broadcast_shapes(condition.shape, _broadcast_type(x, y).shape), x.dtype)


def _where_gradient(dy: Expr, y: Expr, condition: Expr, a: Expr, b: Expr) -> Contributions:
    zero = scalar(0, y)
    return [
        None,
        ops.collapse_sum_like(where(condition, dy, zero), a),
        ops.collapse_sum_like(where(condition, zero, dy), b),
    ]


_WHERE = defop(
    "where",
    "Choose each element from one of two tensors.",
    operands="condition x y",
    level=4,
    pattern=OpPattern.BROADCAST,
    type_rule=_where_type,
    reference=np.where,
    gradient=_where_gradient,
    formula=choose,
)
