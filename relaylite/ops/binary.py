"""Elementwise operators of two or three tensors, which broadcast as in NumPy.

Integers wrap on overflow, and `divide` and `mod` truncate toward zero as in C.
"""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any, Protocol

import numpy as np

import relaylite.ops as ops
from relaylite.ir.errors import OperandError
from relaylite.ir.expr import Call, Expr
from relaylite.ir.op import NAMED_TYPE_RULES
from relaylite.ir.tensor import Array
from relaylite.ir.types import TensorType, Type
from relaylite.ops.registry import Contributions, OpPattern, defop, named_after
from relaylite.ops.shapes import broadcast_shapes, same_dtype, scalar
from relaylite.ops.unary import bits_type

_Function = Callable[[Array, Array], Any]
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
    derivatives: _Derivatives | None = None,
    level: int = 4,
    type_rule: Callable[[TensorType, TensorType], TensorType] = _broadcast_type,
) -> BinaryBuilder:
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


def _extremum_derivatives(dy: Expr, y: Expr, a: Expr, b: Expr) -> tuple[Expr, Expr]:
    share, zero = where(equal(a, b), dy * scalar(0.5, a), dy), scalar(0, a)
    return where(equal(a, y), share, zero), where(equal(b, y), share, zero)


add = _binary("add", "The sum.", np.add, lambda dy, y, a, b: (dy, dy), level=1)
subtract = _binary(
    "subtract", "The difference.", np.subtract, lambda dy, y, a, b: (dy, -dy), level=1
)
multiply = _binary(
    "multiply", "The product.", np.multiply, lambda dy, y, a, b: (dy * b, dy * a), level=1
)
divide = _binary(
    "divide",
    "The quotient; of integers, rounded toward zero.",
    _dividing(_divide),
    lambda dy, y, a, b: (dy / b, -(dy * y / b)),
    level=1,
)
mod = _binary(
    "mod",
    "The remainder, with the sign of the dividend.",
    _dividing(np.fmod),
    _remainder_derivatives,
    level=1,
)
floor_divide = _binary(
    "floor_divide", "The quotient, rounded down.", _dividing(np.floor_divide), level=1
)
floor_mod = _binary(
    "floor_mod",
    "The remainder, with the sign of the divisor.",
    _dividing(np.mod),
    _remainder_derivatives,
    level=1,
)
power = _binary("power", "The left to the power of the right.", _power, _power_derivatives)
maximum = _binary("maximum", "The larger.", np.maximum, _extremum_derivatives)
minimum = _binary("minimum", "The smaller.", np.minimum, _extremum_derivatives)


def _comparison(name: str, symbol: str, function: _Function) -> BinaryBuilder:
    return _binary(name, f"Whether lhs {symbol} rhs.", function, type_rule=_comparison_type)


equal = _comparison("equal", "==", np.equal)
not_equal = _comparison("not_equal", "!=", np.not_equal)
less = _comparison("less", "<", np.less)
less_equal = _comparison("less_equal", "<=", np.less_equal)
greater = _comparison("greater", ">", np.greater)
greater_equal = _comparison("greater_equal", ">=", np.greater_equal)

logical_and = _binary("logical_and", "Whether both are true.", np.logical_and)
logical_or = _binary("logical_or", "Whether either is true.", np.logical_or)
logical_xor = _binary("logical_xor", "Whether just one is true.", np.logical_xor)

bitwise_and = _binary("bitwise_and", "The bits set in both.", np.bitwise_and, type_rule=_bits_type)
bitwise_or = _binary("bitwise_or", "The bits set in either.", np.bitwise_or, type_rule=_bits_type)
bitwise_xor = _binary("bitwise_xor", "The bits that differ.", np.bitwise_xor, type_rule=_bits_type)
left_shift = _binary("left_shift", "Shift bits left.", np.left_shift, type_rule=_bits_type)
right_shift = _binary(
    "right_shift", "Shift bits right, keeping the sign.", np.right_shift, type_rule=_bits_type
)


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
)
