"""Activation functions, and dropout."""

from typing import Any

import numpy as np

import relaylite.ops as ops
from relaylite.ir.attrs import Schema
from relaylite.ir.errors import OperandError
from relaylite.ir.expr import Call, Expr, Tuple, TupleGetItem
from relaylite.ir.op import Op
from relaylite.ir.tensor import Array
from relaylite.ir.types import TensorType, TupleType
from relaylite.ops import fields, shapes
from relaylite.ops.composing import lined_up
from relaylite.ops.nn.linear import along_axis, channel_type, channel_vectors, sum_per_channel
from relaylite.ops.reductions import peak, total
from relaylite.ops.registry import Contributions, OpPattern, defop
from relaylite.ops.shapes import rank_of, scalar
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


def prelu(data: Expr, alpha: Expr, axis: int = 1) -> Call:
    """`leaky_relu` with a slope for each position along an axis."""
    return _PRELU.call(data, alpha, axis=axis)


def _prelu_type(data: TensorType, alpha: TensorType, axis: int) -> TensorType:
    shapes.same_dtype(data, alpha)
    shapes.same_shape(channel_type(data, axis).shape, alpha.shape, "alpha")
    return data


def _sloped(values: Expr, x: Expr, alpha: Expr, axis: int) -> Expr:
    return ops.where(x < scalar(0, x), values * lined_up(alpha, axis, rank_of(x)), values)


def _prelu_gradient(dy: Expr, y: Expr, x: Expr, alpha: Expr, axis: int) -> Contributions:
    below = ops.where(x < scalar(0, x), dy * x, scalar(0, x))
    return [_sloped(dy, x, alpha, axis), sum_per_channel(below, axis, rank_of(x))]


_PRELU = defop(
    "nn.prelu",
    "x where it is positive, and its channel's alpha times x elsewhere.",
    operands="data alpha",
    level=3,
    pattern=OpPattern.BROADCAST,
    schema=Schema("relay.attrs.PReluAttrs", axis=fields.integer(1)),
    type_rule=_prelu_type,
    operand_rule=channel_vectors,
    reference=lambda x, alpha, axis: np.where(x < 0, x * along_axis(alpha, axis, x.ndim), x),
    gradient=_prelu_gradient,
    expansion=lambda x, alpha, axis: _sloped(x, x, alpha, axis),
)


def softmax(data: Expr, axis: int = -1) -> Call:
    """`exp(x)`, scaled to sum to 1 along an axis."""
    return _SOFTMAX.call(data, axis=axis)


def fast_softmax(data: Expr, axis: int = -1) -> Call:
    """`softmax`, by the name of Relay's approximation to it."""
    return _FAST_SOFTMAX.call(data, axis=axis)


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


def _define_softmax(name: str, description: str, **facts: Any) -> Op:
    return defop(
        name,
        description,
        operands="data",
        level=1,
        pattern=OpPattern.OUT_ELEMWISE_FUSABLE,
        schema=_SOFTMAX_ATTRS,
        type_rule=shapes.same_type_along,
        reference=_softmax,
        gradient=lambda dy, y, x, axis: [(dy - ops.sum(dy * y, axis, keepdims=True)) * y],
        widens=True,
        **facts,
    )


_SOFTMAX_ATTRS = Schema("relay.attrs.SoftmaxAttrs", axis=fields.integer(-1))
_SOFTMAX = _define_softmax("nn.softmax", "exp(x), scaled to sum to 1 along an axis.")
_FAST_SOFTMAX = _define_softmax("nn.fast_softmax", "The same as `nn.softmax`.", expansion=softmax)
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
