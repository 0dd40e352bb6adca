"""Operators that gradients are made of, and markers that steer `Gradient`."""

from typing import Any

from relaylite import ops
from relaylite.ir import expr as core
from relaylite.relax.core_types import typed
from relaylite.relax.expr import NEEDS_VARIABLE, Call, Expr
from relaylite.relax.op.nn import lower_nll_loss
from relaylite.relax.op.registry import Operator, integer, optional_axis, second_type
from relaylite.relax.op.windows import avg_pool2d_backward, max_pool2d_backward

__all__ = [
    "avg_pool2d_backward",
    "end_checkpoint",
    "max_pool2d_backward",
    "nll_loss_backward",
    "no_grad",
    "start_checkpoint",
    "take_backward",
]


def _marker(name: str, *, needs_variable: bool) -> Operator:
    op = Operator(f"grad.{name}", lambda x: x, type_rule=lambda ty: ty)
    op.set_attr(NEEDS_VARIABLE, needs_variable)
    return op


def _nll_loss_backward(dy: core.Expr, *operands: core.Expr, **options: Any) -> Any:
    loss = lower_nll_loss(*operands, **options)
    typed(loss)
    return ops.differentiate(loss, dy)[0]


NO_GRAD = _marker("no_grad", needs_variable=False)
START_CHECKPOINT = _marker("start_checkpoint", needs_variable=True)
END_CHECKPOINT = _marker("end_checkpoint", needs_variable=True)
_NLL_LOSS_BACKWARD = Operator("grad.nll_loss_backward", _nll_loss_backward, type_rule=second_type)
_TAKE_BACKWARD = Operator("grad.take_backward", ops.take_backward, type_rule=second_type)


def no_grad(input: Expr) -> Call:
    """What a gradient rule returns for an operand to which nothing flows."""
    return NO_GRAD.apply(input)


def start_checkpoint(input: Expr) -> Call:
    """`input`. The gradient keeps it, and computes again what is made from this marker."""
    return START_CHECKPOINT.apply(input)


def end_checkpoint(input: Expr) -> Call:
    """`input`. The gradient keeps what is made from this marker."""
    return END_CHECKPOINT.apply(input)


def nll_loss_backward(
    output_grad: Expr,
    predictions: Expr,
    targets: Expr,
    weights: Expr | None = None,
    reduction: str = "mean",
    ignore_index: int = -100,
) -> Call:
    """The gradient of `nn.nll_loss` with respect to `predictions`."""
    operands = [output_grad, predictions, targets, *([] if weights is None else [weights])]
    ignored = integer(ignore_index, "ignore_index")
    return _NLL_LOSS_BACKWARD.apply(*operands, reduction=reduction, ignore_index=ignored)


def take_backward(
    output_grad: Expr, x: Expr, indices: Expr, axis: int | None = None, mode: str = "fast"
) -> Call:
    """The gradient of `take` with respect to `x`. Repeated indices add up."""
    return _TAKE_BACKWARD.apply(
        output_grad, x, indices, axis=optional_axis(axis), mode=mode or "fast"
    )
