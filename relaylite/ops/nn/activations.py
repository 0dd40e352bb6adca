"""Activation functions, and dropout."""

from typing import Any

import numpy as np

import relaylite.ops as ops
from relaylite.ir.attrs import Schema
from relaylite.ir.errors import OperandError
from relaylite.ir.expr import Call, Expr, Tuple, TupleGetItem
from relaylite.ir.tensor import Array
from relaylite.ir.types import TensorType, TupleType
from relaylite.ops import fields, shapes
from relaylite.ops.reductions import peak, total
from relaylite.ops.registry import Contributions, OpPattern, defop
from relaylite.ops.shapes import scalar
from relaylite.ops.terms import Term, apply, choose
from relaylite.ops.unary import as_real, unary

relu = unary(
    "nn.relu",
    "max(x, 0).",
    lambda x: np.maximum(x, 0),
    lambda dy, y, x: ops.where(x < scalar(0, x), scalar(0, x), dy),
    level=1,
    formula=lambda x: apply("maximum", x, 0),
)


def leaky_relu(data: Expr, alpha: float = 0.01) -> Call:
    """`x` where it is positive, and `alpha * x` elsewhere."""
    return _LEAKY_RELU.call(data, alpha=alpha)


def _leaky_relu_formula(x: Term, alpha: float) -> Term:
    return choose(x > 0, x, (x.as_real() * alpha).astype(x.dtype))


_LEAKY_RELU = defop(
    "nn.leaky_relu",
    "x where it is positive, and alpha * x elsewhere.",
    operands="data",
    level=3,
    pattern=OpPattern.ELEMWISE,
    schema=Schema("relay.attrs.LeakyReluAttrs", alpha=fields.real(0.25)),
    type_rule=shapes.same_type,
    reference=lambda x, alpha: np.where(x < 0, x * alpha, x),
    gradient=lambda dy, y, x, alpha: [ops.where(x < scalar(0, x), dy * scalar(alpha, x), dy)],
    formula=_leaky_relu_formula,
)


def softmax(data: Expr, axis: int = -1) -> Call:
    """`exp(x)`, scaled to sum to 1 along an axis."""
    return _SOFTMAX.call(data, axis=axis)


def log_softmax(data: Expr, axis: int = -1) -> Call:
    """The logarithm of `softmax`, without underflow."""
    return _LOG_SOFTMAX.call(data, axis=axis)


def _shifted(x: Array, axis: int) -> Any:
    x = as_real(x)
    return x - peak(x, axis)


def _softmax(x: Array, axis: int) -> Any:
    weights = np.exp(_shifted(x, axis))
    return weights / total(weights, axis, keepdims=True)


def _log_softmax(x: Array, axis: int) -> Any:
    shifted = _shifted(x, axis)
    return shifted - np.log(total(np.exp(shifted), axis, keepdims=True))


_SOFTMAX_ATTRS = Schema("relay.attrs.SoftmaxAttrs", axis=fields.integer(-1))
_SOFTMAX = defop(
    "nn.softmax",
    "exp(x), scaled to sum to 1 along an axis.",
    operands="data",
    level=1,
    pattern=OpPattern.OUT_ELEMWISE_FUSABLE,
    schema=_SOFTMAX_ATTRS,
    type_rule=shapes.same_type_along,
    reference=_softmax,
    gradient=lambda dy, y, x, axis: [(dy - ops.sum(dy * y, axis, keepdims=True)) * y],
    widens=True,
)
_LOG_SOFTMAX = defop(
    "nn.log_softmax",
    "The logarithm of the softmax.",
    operands="data",
    level=1,
    pattern=OpPattern.OUT_ELEMWISE_FUSABLE,
    schema=_SOFTMAX_ATTRS,
    type_rule=shapes.same_type_along,
    reference=_log_softmax,
    gradient=lambda dy, y, x, axis: [dy - ops.sum(dy, axis, keepdims=True) * ops.exp(y)],
    widens=True,
)


def dropout(data: Expr, rate: float = 0.5) -> Expr:
    """Mark `data` for dropout. It runs as at inference time, where it keeps every element."""
    return TupleGetItem(dropout_raw(data, rate), 0)


def dropout_raw(data: Expr, rate: float = 0.5) -> Call:
    """The pair of `dropout`'s result and the mask by which the data was multiplied."""
    return _DROPOUT.call(data, rate=rate)


def _dropout_type(data: TensorType, rate: float) -> TupleType:
    if not 0 <= rate <= 1:
        raise OperandError(f"rate: expected a value from 0 to 1, got {rate}")
    return TupleType([data, data])


def _dropout_gradient(dy: Expr, y: Expr, x: Expr, rate: float) -> Contributions:
    return [TupleGetItem(dy, 0) * TupleGetItem(y, 1)]


_DROPOUT = defop(
    "nn.dropout",
    "Dropout as at inference time: the operand, and a mask of ones.",
    operands="data",
    level=1,
    pattern=OpPattern.OPAQUE,
    schema=Schema("relay.attrs.DropoutAttrs", rate=fields.real(0.5)),
    stateful=True,
    type_rule=_dropout_type,
    reference=lambda x, rate: (x, np.ones_like(x)),
    gradient=_dropout_gradient,
    expansion=lambda x, rate: Tuple([x, ops.ones_like(x)]),
)
