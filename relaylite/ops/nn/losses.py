"""Classification losses."""

from typing import Any

import numpy as np

import relaylite.ops as ops
from relaylite.ir.attrs import Schema
from relaylite.ir.expr import Call, Expr, const
from relaylite.ir.facts import Fails
from relaylite.ir.tensor import Array
from relaylite.ir.types import TensorType
from relaylite.ops import fields, shapes
from relaylite.ops.lookup import check_indices, positions
from relaylite.ops.reductions import share_of_each, total
from relaylite.ops.registry import Contributions, OpPattern, defop
from relaylite.ops.unary import as_real


def cross_entropy(predictions: Expr, targets: Expr) -> Call:
    """`-sum(targets * log(predictions))`, divided by the number of rows."""
    return _CROSS_ENTROPY.call(predictions, targets)


def cross_entropy_with_logits(predictions: Expr, targets: Expr) -> Call:
    """`-sum(targets * predictions)`, divided by the number of rows. It applies no softmax."""
    return _CROSS_ENTROPY_WITH_LOGITS.call(predictions, targets)


def _cross_entropy_type(predictions: TensorType, targets: TensorType) -> TensorType:
    shapes.check_rank(predictions, 2, "predictions")
    shapes.same_shape(predictions.shape, targets.shape, "targets")
    return TensorType((), shapes.same_dtype(predictions, targets))


def _mean_loss(logs: Array, targets: Array) -> Any:
    return -total(as_real(logs) * targets, None) / len(logs)


def _mean_loss_expansion(logs: Expr, targets: Expr) -> Expr:
    rows = shapes.type_of(targets).concrete_shape[0]
    return -ops.sum(logs * targets) / shapes.scalar(rows, targets)


def _cross_entropy_gradient(dy: Expr, y: Expr, x: Expr, targets: Expr) -> Contributions:
    scale = -dy * share_of_each(x, (0,))
    return [scale * targets / x, scale * ops.log(x)]


def _with_logits_gradient(dy: Expr, y: Expr, x: Expr, targets: Expr) -> Contributions:
    scale = -dy * share_of_each(x, (0,))
    return [scale * targets, scale * x]


_CROSS_ENTROPY = defop(
    "nn.cross_entropy",
    "The mean cross entropy of rows of probabilities.",
    operands="predictions targets",
    level=10,
    pattern=OpPattern.OPAQUE,
    type_rule=_cross_entropy_type,
    reference=lambda x, targets: _mean_loss(np.log(as_real(x)), targets),
    gradient=_cross_entropy_gradient,
    expansion=lambda x, targets: _mean_loss_expansion(ops.log(x), targets),
)
_CROSS_ENTROPY_WITH_LOGITS = defop(
    "nn.cross_entropy_with_logits",
    "The mean cross entropy of rows of log-probabilities.",
    operands="predictions targets",
    level=10,
    pattern=OpPattern.OPAQUE,
    type_rule=_cross_entropy_type,
    reference=_mean_loss,
    gradient=_with_logits_gradient,
    expansion=_mean_loss_expansion,
)


def nll_loss(
    predictions: Expr,
    targets: Expr,
    weights: Expr,
    reduction: str = "mean",
    ignore_index: int = -100,
) -> Call:
    """`-predictions[n, c] * weights[c]` for each target class `c` that is not `ignore_index`.

    `reduction` is "none", "sum", or "mean", which divides the sum by that of the weights used.
    """
    return _NLL_LOSS.call(
        predictions, targets, weights, reduction=reduction, ignore_index=ignore_index
    )


def _class_axis(rank: int) -> int:
    return 1 if rank > 1 else 0


def _nll_loss_type(
    predictions: TensorType, targets: TensorType, weights: TensorType, reduction: str, **_: Any
) -> TensorType:
    shapes.check_rank(predictions, 1, "predictions", or_more=True)
    shapes.check_integer(targets, "targets")
    axis = _class_axis(len(predictions.shape))
    shapes.same_shape(predictions.shape[axis : axis + 1], weights.shape, "weights")
    each = shapes.same_shape(shapes.with_dim(predictions.shape, axis), targets.shape, "targets")
    return TensorType(each if reduction == "none" else (), shapes.same_dtype(predictions, weights))


def _nll_loss(x: Array, targets: Array, weights: Array, reduction: str, ignore_index: int) -> Any:
    counted = targets.astype(np.int64) != ignore_index
    classes = targets[counted]
    check_indices(classes, 0, len(weights))
    rows = np.moveaxis(as_real(x), _class_axis(x.ndim), -1)[counted]
    losses = np.zeros(targets.shape, rows.dtype)
    losses[counted] = -rows[np.arange(len(rows)), classes] * weights[classes]
    if reduction == "none":
        return losses
    return total(losses, None) / (total(weights[classes], None) if reduction == "mean" else 1)


def _nll_loss_gradient(
    dy: Expr, y: Expr, x: Expr, targets: Expr, weights: Expr, reduction: str, ignore_index: int
) -> Contributions:
    axis = _class_axis(shapes.rank_of(x))
    targets = ops.cast(targets, "int64")
    counted = ops.not_equal(targets, const(ignore_index, "int64"))
    classes = ops.where(counted, targets, const(0, "int64"))
    places = ops.squeeze(ops.gather(positions(x), axis, ops.expand_dims(classes, axis)), axis)

    def if_counted(values: Expr) -> Expr:
        return ops.where(counted, values, shapes.scalar(0, x))

    picked: Expr = ops.take(x, places)
    weight = ops.take(weights, classes)
    if reduction == "mean":
        dy, picked = dy / ops.sum(if_counted(weight)), picked + y
    return [
        ops.take_backward(if_counted(-dy * weight), x, places),
        None,
        ops.take_backward(if_counted(-dy * picked), weights, classes),
    ]


_NLL_LOSS = defop(
    "nn.nll_loss",
    "The weighted negative log-likelihood of target classes.",
    operands="predictions targets weights",
    level=10,
    pattern=OpPattern.OUT_ELEMWISE_FUSABLE,
    schema=Schema(
        "relay.attrs.NLLLossAttrs",
        reduction=fields.choice("mean", "sum", "none"),
        ignore_index=fields.integer(-100),
    ),
    type_rule=_nll_loss_type,
    reference=_nll_loss,
    gradient=_nll_loss_gradient,
    fails=Fails.ON_VALUES,
)
