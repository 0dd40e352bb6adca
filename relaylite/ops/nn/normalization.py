"""Operators that standardise their data, then scale it by `gamma` and shift it by `beta`.

Every operand but the data is a vector along `axis`.
"""

from typing import Any

import numpy as np

import relaylite.ops as ops
from relaylite.ir.attrs import Schema
from relaylite.ir.expr import Call, Expr, TupleGetItem, TupleWrapper
from relaylite.ir.tensor import Array
from relaylite.ir.types import TensorType, TupleType
from relaylite.ops import fields, shapes
from relaylite.ops.nn.linear import along_axis, channel_type, channel_vectors, sum_per_channel
from relaylite.ops.reductions import total
from relaylite.ops.registry import Contributions, OpPattern, defop, typed
from relaylite.ops.unary import as_real


def _schema(type_key: str, axis: int) -> Schema:
    return Schema(
        type_key,
        axis=fields.integer(axis),
        epsilon=fields.real(1e-5),
        center=fields.flag(True),
        scale=fields.flag(True),
    )


def _normalized_type(data: TensorType, *vectors: TensorType, axis: int, **_: Any) -> TensorType:
    shapes.same_dtype(data, *vectors)
    for name, vector in zip(("gamma", "beta", "moving_mean", "moving_var"), vectors, strict=False):
        shapes.same_shape(channel_type(data, axis).shape, vector.shape, name)
    return data


def _rescaled(x: Array, gamma: Array, beta: Array, axis: int, center: bool, scale: bool) -> Any:
    x = x * along_axis(gamma, axis, x.ndim) if scale else x
    return x + along_axis(beta, axis, x.ndim) if center else x


def _spread(vector: Expr, axis: int, rank: int) -> Expr:
    """`vector`, shaped to broadcast along an axis."""
    following = rank - 1 - axis % rank
    return ops.expand_dims(vector, 1, following) if following else vector


def _rescaled_gradient(
    dy: Expr, standard: Expr, gamma: Expr, rank: int, axis: int, center: bool, scale: bool
) -> tuple[Expr, Expr | None, Expr | None]:
    return (
        dy * _spread(gamma, axis, rank) if scale else dy,
        sum_per_channel(dy * standard, axis, rank) if scale else None,
        sum_per_channel(dy, axis, rank) if center else None,
    )


def batch_norm(
    data: Expr,
    gamma: Expr,
    beta: Expr,
    moving_mean: Expr,
    moving_var: Expr,
    axis: int = 1,
    epsilon: float = 1e-5,
    center: bool = True,
    scale: bool = True,
) -> TupleWrapper:
    """Standardise by the given statistics. Gives the result and those two statistics."""
    operands = (data, gamma, beta, moving_mean, moving_var)
    call = _BATCH_NORM.call(*operands, axis=axis, epsilon=epsilon, center=center, scale=scale)
    return TupleWrapper(call, 3)


def _batch_norm(
    x: Array,
    gamma: Array,
    beta: Array,
    mean: Array,
    var: Array,
    axis: int,
    epsilon: float,
    **flags: bool,
) -> Any:
    deviation = along_axis(np.sqrt(as_real(var) + epsilon), axis, x.ndim)
    standard = (as_real(x) - along_axis(mean, axis, x.ndim)) / deviation
    return _rescaled(standard, gamma, beta, axis, **flags), mean, var


def _batch_norm_gradient(
    dy: Expr, y: Expr, *operands: Expr, axis: int, epsilon: float, **flags: bool
) -> Contributions:
    x, gamma, _, mean, var = operands
    rank = shapes.rank_of(x)
    inverse = _spread(ops.rsqrt(var + shapes.scalar(epsilon, x)), axis, rank)
    standard = (x - _spread(mean, axis, rank)) * inverse
    dstandard, dgamma, dbeta = _rescaled_gradient(
        TupleGetItem(dy, 0), standard, gamma, rank, axis, **flags
    )
    dx = dstandard * inverse
    dmean = TupleGetItem(dy, 1) - sum_per_channel(dx, axis, rank)
    stretch = sum_per_channel(dx * standard * inverse, axis, rank)
    return [dx, dgamma, dbeta, dmean, TupleGetItem(dy, 2) - shapes.scalar(0.5, x) * stretch]


_BATCH_NORM = defop(
    "nn.batch_norm",
    "Standardise each channel by given statistics.",
    operands="data gamma beta moving_mean moving_var",
    level=1,
    pattern=OpPattern.OUT_ELEMWISE_FUSABLE,
    schema=_schema("relay.attrs.BatchNormAttrs", axis=1),
    type_rule=lambda *types, **rest: TupleType([_normalized_type(*types, **rest), *types[3:]]),
    operand_rule=channel_vectors,
    reference=_batch_norm,
    gradient=_batch_norm_gradient,
)


def layer_norm(
    data: Expr,
    gamma: Expr,
    beta: Expr,
    axis: int = -1,
    epsilon: float = 1e-5,
    center: bool = True,
    scale: bool = True,
) -> Call:
    """Standardise by the mean and variance along an axis."""
    return _LAYER_NORM.call(
        data, gamma, beta, axis=axis, epsilon=epsilon, center=center, scale=scale
    )


def _layer_norm(
    x: Array, gamma: Array, beta: Array, axis: int, epsilon: float, **flags: bool
) -> Any:
    centred = x - total(x, axis, keepdims=True) / x.shape[axis]
    variance = total(centred * centred, axis, keepdims=True) / x.shape[axis]
    return _rescaled(centred / np.sqrt(variance + epsilon), gamma, beta, axis, **flags)


def _layer_norm_expansion(
    x: Expr, gamma: Expr, beta: Expr, *, axis: int, epsilon: float, center: bool, scale: bool
) -> Expr:
    dtype, rank = shapes.type_of(x).dtype, shapes.rank_of(x)
    x, gamma, beta = (typed(ops.cast(part, shapes.real_dtype(dtype))) for part in (x, gamma, beta))
    centred = x - ops.mean(x, axis, keepdims=True)
    variance = ops.mean(centred * centred, axis, keepdims=True)
    y: Expr = centred / ops.sqrt(variance + shapes.scalar(epsilon, x))
    y = y * _spread(gamma, axis, rank) if scale else y
    return ops.cast(y + _spread(beta, axis, rank) if center else y, dtype)


def _layer_norm_gradient(
    dy: Expr, y: Expr, x: Expr, gamma: Expr, beta: Expr, axis: int, epsilon: float, **flags: bool
) -> Contributions:
    def mean(values: Expr) -> Expr:
        return ops.mean(values, axis, keepdims=True)

    centred = x - mean(x)
    inverse = ops.rsqrt(mean(centred * centred) + shapes.scalar(epsilon, x))
    standard = centred * inverse
    dstandard, dgamma, dbeta = _rescaled_gradient(
        dy, standard, gamma, shapes.rank_of(x), axis, **flags
    )
    dx = inverse * (dstandard - mean(dstandard) - standard * mean(dstandard * standard))
    return [dx, dgamma, dbeta]


_LAYER_NORM = defop(
    "nn.layer_norm",
    "Standardise along an axis.",
    operands="data gamma beta",
    level=1,
    pattern=OpPattern.OUT_ELEMWISE_FUSABLE,
    schema=_schema("relay.attrs.LayerNormAttrs", axis=-1),
    type_rule=_normalized_type,
    operand_rule=channel_vectors,
    reference=_layer_norm,
    gradient=_layer_norm_gradient,
    expansion=_layer_norm_expansion,
    widens=True,
)
