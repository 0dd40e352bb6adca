"""Losses. Calling one on the types, or the variables, of its arguments gives a function."""

from collections.abc import Callable
from typing import Any

from relaylite.relax import op
from relaylite.relax.block_builder import BlockBuilder, emit
from relaylite.relax.errors import InvalidArgument
from relaylite.relax.expr import Expr, Function, Var
from relaylite.relax.modules import relax_function
from relaylite.relax.types import Type

__all__ = ["CategoricalCrossEntropyLoss", "CrossEntropyLoss", "L1Loss", "Loss", "MSELoss"]

_REDUCTIONS: dict[str, Callable[[Expr], Expr]] = {
    "mean": op.mean,
    "sum": op.sum,
    "none": lambda losses: losses,
}


class Loss:
    """The base of the losses. The first `num_backbone_outputs` parameters are a model's results."""

    def __init__(self, loss_name: str, num_backbone_outputs: int, reduction: str = "mean") -> None:
        if reduction not in _REDUCTIONS:
            raise InvalidArgument(f'reduction: expected "mean", "sum" or "none", got {reduction!r}')
        self.name = loss_name
        self.num_backbone_outputs = num_backbone_outputs
        self.reduction = reduction

    def __call__(self, *args: Any) -> Function:
        raise NotImplementedError

    def _reduced(self, losses: Expr) -> Expr:
        return _REDUCTIONS[self.reduction](losses)

    def _function(self, formula: Callable[..., Expr], **given: Var | Type | None) -> Function:
        params = [_parameter(name, value) for name, value in given.items() if value is not None]
        builder = BlockBuilder()
        with builder.function(self.name, params):
            with builder.dataflow():
                result = builder.emit_output(formula(*params))
            builder.emit_func_output(result)
        return relax_function(builder.get(), self.name)


def _parameter(name: str, value: Var | Type) -> Var:
    return Var(value.name, value.ty) if isinstance(value, Var) else Var(name, value)


class L1Loss(Loss):
    """`abs(predictions - targets)`, reduced."""

    def __init__(self, reduction: str = "mean") -> None:
        super().__init__("l1_loss", 1, reduction)

    def __call__(self, predictions: Var | Type, targets: Var | Type) -> Function:
        return self._function(self._formula, predictions=predictions, targets=targets)

    def _formula(self, predictions: Var, targets: Var) -> Expr:
        return self._reduced(op.abs(predictions - targets))


class MSELoss(Loss):
    """`(predictions - targets) ** 2`, reduced."""

    def __init__(self, reduction: str = "mean") -> None:
        super().__init__("mse_loss", 1, reduction)

    def __call__(self, predictions: Var | Type, targets: Var | Type) -> Function:
        return self._function(self._formula, predictions=predictions, targets=targets)

    def _formula(self, predictions: Var, targets: Var) -> Expr:
        difference = predictions - targets
        return self._reduced(difference * difference)


class _ClassLoss(Loss):
    """A loss on logits, with an optional weight for each class."""

    def __init__(self, loss_name: str, reduction: str, ignore_index: int) -> None:
        super().__init__(loss_name, 1, reduction)
        self.ignore_index = ignore_index

    def __call__(
        self, predictions: Var | Type, targets: Var | Type, weights: Var | Type | None = None
    ) -> Function:
        return self._function(
            self._formula, predictions=predictions, targets=targets, weights=weights
        )

    def _formula(self, predictions: Var, targets: Expr, weights: Var | None = None) -> Expr:
        logs = op.nn.log_softmax(predictions)
        return op.nn.nll_loss(logs, targets, weights, self.reduction, self.ignore_index)


class CrossEntropyLoss(_ClassLoss):
    """The cross entropy of logits against the indices of classes."""

    def __init__(self, reduction: str = "mean", ignore_index: int = -100) -> None:
        super().__init__("cross_entropy_loss", reduction, ignore_index)


class CategoricalCrossEntropyLoss(_ClassLoss):
    """The cross entropy of logits against one-hot rows."""

    def __init__(self, reduction: str = "mean", ignore_index: int = -100) -> None:
        super().__init__("categorical_cross_entropy_loss", reduction, ignore_index)

    def _formula(self, predictions: Var, targets: Expr, weights: Var | None = None) -> Expr:
        if self.ignore_index >= 0:
            classes = op.reshape(op.argmax(targets, 1), (-1,))
            return super()._formula(predictions, classes, weights)
        dtype = getattr(predictions.ty, "dtype", None) or "float32"
        losses = emit(-op.nn.log_softmax(predictions) * targets.astype(dtype))
        return self._reduced(losses if weights is None else losses * weights)
