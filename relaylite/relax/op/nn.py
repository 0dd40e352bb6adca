"""Operators for neural networks."""

import math
from collections.abc import Callable
from typing import Any

from relaylite import ops
from relaylite.ir import expr as core
from relaylite.ir.errors import OperandError
from relaylite.ops.nn.losses import possible_logs
from relaylite.ops.shapes import axis_indices, same_shape
from relaylite.ops.widening import narrowed, widened
from relaylite.relax.expr import Call, Expr
from relaylite.relax.op.registry import (
    Ints,
    Operator,
    builder_of,
    converted,
    dims_of,
    dtype_of,
    extent,
    integer,
    integers,
    scalar,
)
from relaylite.relax.op.windows import avg_pool2d, conv1d, conv2d, conv2d_transpose, max_pool2d

__all__ = [
    "avg_pool2d",
    "conv1d",
    "conv2d",
    "conv2d_transpose",
    "cross_entropy_with_logits",
    "gelu",
    "gelu_tanh",
    "layer_norm",
    "leakyrelu",
    "log_softmax",
    "max_pool2d",
    "nll_loss",
    "pad",
    "relu",
    "silu",
    "softmax",
]

# Activations


def _activation(name: str, lower: Callable[[core.Expr], core.Expr]) -> Callable[[Expr], Call]:
    op = Operator(f"nn.{name}", lower)
    return builder_of(op, lambda data: op.apply(data))


def _gated(x: core.Expr, gate: core.Expr) -> core.Expr:
    """`x` scaled by a gate that runs from -1 to 1."""
    return x * (scalar(0.5, x) * (scalar(1, x) + gate))


def _gelu_tanh(x: core.Expr) -> core.Expr:
    cubic = x + scalar(0.044715, x) * x * x * x
    return _gated(x, ops.tanh(scalar(math.sqrt(2 / math.pi), x) * cubic))


relu = _activation("relu", ops.nn.relu)
silu = _activation("silu", lambda x: x * ops.sigmoid(x))
gelu = _activation("gelu", lambda x: _gated(x, ops.erf(x * scalar(math.sqrt(0.5), x))))
gelu_tanh = _activation("gelu_tanh", _gelu_tanh)

_LEAKYRELU = Operator("nn.leakyrelu", ops.nn.leaky_relu)
_SOFTMAX = Operator("nn.softmax", ops.nn.softmax)
_LOG_SOFTMAX = Operator("nn.log_softmax", ops.nn.log_softmax)


def leakyrelu(data: Expr, alpha: float = 0.01) -> Call:
    """`data` where it is positive, and `alpha * data` elsewhere."""
    return _LEAKYRELU.apply(data, alpha=float(alpha))


def softmax(data: Expr, axis: int = -1) -> Call:
    """`exp(data)`, scaled to sum to 1 along an axis."""
    return _SOFTMAX.apply(data, axis=integer(axis, "axis"))


def log_softmax(data: Expr, axis: int = -1) -> Call:
    """The logarithm of `softmax`."""
    return _LOG_SOFTMAX.apply(data, axis=integer(axis, "axis"))


# Normalizing and padding


def _layer_norm(
    x: core.Expr,
    gamma: core.Expr,
    beta: core.Expr,
    axes: Ints,
    epsilon: float,
    center: bool,
    scale: bool,
) -> core.Expr:
    along = axis_indices(axes, len(dims_of(x)))

    def aligned(values: core.Expr, name: str) -> core.Expr:
        same_shape([dims_of(x)[axis] for axis in along], dims_of(values), name)
        values = ops.transpose(values, sorted(range(len(along)), key=along.__getitem__))
        for axis in sorted(set(range(len(dims_of(x)))).difference(along)):
            values = ops.expand_dims(values, axis)
        return values

    wide = widened(x)
    centered = wide - ops.mean(wide, along, keepdims=True)
    spread = ops.mean(centered * centered, along, keepdims=True) + scalar(epsilon, wide)
    result = narrowed(centered * ops.rsqrt(spread), x.checked_type)
    result = result * aligned(gamma, "gamma") if scale else result
    return result + aligned(beta, "beta") if center else result


def _padded(x: core.Expr, pad_width: Ints, pad_mode: str, pad_value: float) -> core.Expr:
    if len(pad_width) != 2 * len(dims_of(x)):
        raise OperandError("pad_width: expected two numbers for each axis")
    widths = list(zip(pad_width[::2], pad_width[1::2], strict=True))
    return ops.nn.pad(x, widths, pad_value, "edge" if pad_mode == "replicate" else pad_mode)


_LAYER_NORM = Operator("nn.layer_norm", _layer_norm)
_PAD = Operator("nn.pad", _padded)


def layer_norm(
    data: Expr,
    gamma: Expr,
    beta: Expr,
    axes: Any,
    epsilon: float = 1e-5,
    center: bool = True,
    scale: bool = True,
) -> Call:
    """Bring `data` to mean 0 and variance 1 over `axes`, then scale by `gamma` and add `beta`."""
    flags = {"center": bool(center), "scale": bool(scale)}
    return _LAYER_NORM.apply(
        data, gamma, beta, axes=integers(axes, "axes"), epsilon=float(epsilon), **flags
    )


def pad(data: Expr, pad_width: Any, pad_mode: str = "constant", pad_value: float = 0.0) -> Call:
    """Pad `data`. `pad_width` lists the widths before and after each axis in turn."""
    widths = integers(pad_width, "pad_width")
    return _PAD.apply(data, pad_width=widths, pad_mode=pad_mode, pad_value=float(pad_value))


# Losses


def _cross_entropy(x: core.Expr, labels: core.Expr) -> core.Expr:
    same_shape(dims_of(x), dims_of(labels), "labels")
    logs, weights = widened(x), widened(labels)
    total: core.Expr = -ops.sum(possible_logs(logs, weights) * weights)
    if len(dims_of(x)) >= 2:
        total = total / converted(ops.take(ops.shape_of(x), core.const(0)), dtype_of(logs))
    return narrowed(total, x.checked_type)


def lower_nll_loss(
    x: core.Expr, targets: core.Expr, weights: core.Expr | None = None, **options: Any
) -> core.Call:
    if not dims_of(x):
        raise OperandError("predictions: expected rank 1 or more")
    classes = extent(x, 1 if len(dims_of(x)) > 1 else 0)
    return ops.nn.nll_loss(x, targets, weights or ops.ones(classes, dtype_of(x)), **options)


_CROSS_ENTROPY = Operator("nn.cross_entropy_with_logits", _cross_entropy)
_NLL_LOSS = Operator("nn.nll_loss", lower_nll_loss)


def cross_entropy_with_logits(predictions: Expr, labels: Expr) -> Call:
    """`-sum(predictions * labels)`, divided by the number of rows. It applies no softmax."""
    return _CROSS_ENTROPY.apply(predictions, labels)


def nll_loss(
    predictions: Expr,
    targets: Expr,
    weights: Expr | None = None,
    reduction: str = "mean",
    ignore_index: int = -100,
) -> Call:
    """`-predictions[n, c] * weights[c]` for each target class `c` that is not `ignore_index`.

    `reduction` is "none", "sum", or "mean", which divides the sum by that of the weights used.
    """
    operands = [predictions, targets] if weights is None else [predictions, targets, weights]
    ignored = integer(ignore_index, "ignore_index")
    return _NLL_LOSS.apply(*operands, reduction=reduction, ignore_index=ignored)
