"""Classification losses. A class at -inf adds nothing if its target or its weight is zero."""

from typing import Any

import numpy as np

import relaylite.ops as ops
from relaylite.ir.attrs import Schema
from relaylite.ir.dtypes import is_float
from relaylite.ir.expr import Call, Expr, const
from relaylite.ir.facts import Fails
from relaylite.ir.tensor import Array
from relaylite.ir.types import TensorType
from relaylite.ops import fields, shapes
from relaylite.ops.lookup import check_indices
from relaylite.ops.reductions import share_of_each, total
from relaylite.ops.registry import Contributions, OpPattern, defop, typed
from relaylite.ops.scattering import gather_backward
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


def _weighted(logs: Array, weights: Array) -> Any:
    return np.where((weights == 0) & (logs == -np.inf), 0, logs) * weights


def _mean_loss(logs: Array, targets: Array) -> Any:
    return -total(_weighted(as_real(logs), targets), None) / len(logs)


def _masked(x: Expr, weights: Expr, impossible: float, harmless: float) -> Expr:
    """`x`, with a harmless number for each impossible class that has no weight."""
    zero, wrong, right = (shapes.scalar(n, weights) for n in (0, impossible, harmless))
    return ops.where(ops.logical_and(ops.equal(weights, zero), ops.equal(x, wrong)), right, x)


def possible_logs(logs: Expr, weights: Expr) -> Expr:
    """`logs`, such that a product with the typed `weights` is not -inf times zero."""
    return _masked(logs, weights, -np.inf, 0) if is_float(shapes.type_of(weights).dtype) else logs


def _as_real(x: Expr) -> Expr:
    return typed(ops.cast(x, shapes.real_dtype(shapes.type_of(x).dtype)))


def _mean_loss_expansion(logs: Expr, targets: Expr) -> Expr:
    weights = _as_real(targets)
    rows = shapes.scalar(shapes.dims_of(targets)[0], weights)
    loss = -ops.sum(possible_logs(logs, weights) * weights) / rows
    return ops.cast_like(loss, targets)


def _cross_entropy_gradient(dy: Expr, y: Expr, x: Expr, targets: Expr) -> Contributions:
    scale, chances = -dy * share_of_each(x, (0,)), _masked(x, targets, 0, 1)
    return [scale * targets / chances, scale * ops.log(chances)]


def _with_logits_gradient(dy: Expr, y: Expr, x: Expr, targets: Expr) -> Contributions:
    scale = -dy * share_of_each(x, (0,))
    return [scale * targets, scale * possible_logs(x, targets)]


_CROSS_ENTROPY = defop(
    "nn.cross_entropy",
    "The mean cross entropy of rows of probabilities.",
    operands="predictions targets",
    level=10,
    pattern=OpPattern.OPAQUE,
    type_rule=_cross_entropy_type,
    reference=lambda x, targets: _mean_loss(np.log(as_real(x)), targets),
    gradient=_cross_entropy_gradient,
    expansion=lambda x, targets: _mean_loss_expansion(ops.log(_as_real(x)), targets),
    widens=True,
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
    expansion=lambda x, targets: _mean_loss_expansion(_as_real(x), targets),
    widens=True,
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
    losses[counted] = -_weighted(rows[np.arange(len(rows)), classes], weights[classes])
    if reduction == "none":
        return losses
    return total(losses, None) / (total(weights[classes], None) if reduction == "mean" else 1)


class _Targets:
    """What the targets of `nll_loss` pick. An ignored one picks class 0, with a weight of zero."""

    def __init__(self, x: Expr, targets: Expr, weights: Expr, ignore_index: int) -> None:
        self.zero, self.axis = shapes.scalar(0, x), _class_axis(shapes.rank_of(x))
        wide = typed(ops.cast(targets, "int64"))
        self.counted = typed(ops.not_equal(wide, const(ignore_index, "int64")))
        self.classes = typed(ops.where(self.counted, wide, const(0, "int64")))
        self.places = ops.expand_dims(self.classes, self.axis)
        taken = typed(ops.take(weights, self.classes, mode="fast"))
        self.weight = typed(self.if_counted(taken))
        logs = ops.squeeze(ops.gather(x, self.axis, self.places), self.axis)
        self.logs = possible_logs(self.if_counted(logs), self.weight)

    def if_counted(self, values: Expr) -> Call:
        return ops.where(self.counted, values, self.zero)


def _nll_loss_expansion(
    x: Expr, targets: Expr, weights: Expr, reduction: str, ignore_index: int
) -> Expr:
    picked = _Targets(_as_real(x), targets, _as_real(weights), ignore_index)
    losses = picked.if_counted(-picked.logs * picked.weight)
    loss: Expr = losses if reduction == "none" else ops.sum(losses)
    return ops.cast_like(loss / ops.sum(picked.weight) if reduction == "mean" else loss, x)


def _nll_loss_gradient(
    dy: Expr, y: Expr, x: Expr, targets: Expr, weights: Expr, reduction: str, ignore_index: int
) -> Contributions:
    picked = _Targets(x, targets, weights, ignore_index)
    logs = picked.logs
    if reduction == "mean":
        dy, logs = dy / ops.sum(picked.weight), logs + y
    dlogs = ops.expand_dims(picked.if_counted(-dy * picked.weight), picked.axis)
    return [
        gather_backward(dlogs, x, picked.axis, picked.places),
        None,
        ops.take_backward(picked.if_counted(-dy * logs), weights, picked.classes),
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
    expansion=_nll_loss_expansion,
    widens=True,
)
