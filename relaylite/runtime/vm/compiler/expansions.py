"""Spells some operators that have no kernel in operators that do, so that they stay native.

An expansion takes the call's typed operands and its attributes. It applies only where every size
is static, so its steps cannot fail, and it gives None for a case that it leaves to the reference.
"""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np

from relaylite import ops
from relaylite.infer import infer_expr
from relaylite.ir.anf import normalize_function
from relaylite.ir.attrs import Attrs
from relaylite.ir.dims import is_static
from relaylite.ir.expr import Call, Constant, Expr, Function, Tuple, Var, const
from relaylite.ir.op import Op
from relaylite.ir.types import TensorType
from relaylite.ops.registry import attributes
from relaylite.ops.shapes import scalar


def _dims(x: Expr) -> tuple[int, ...]:
    assert isinstance(x.checked_type, TensorType)
    return x.checked_type.concrete_shape


def _cross_entropy(logs: Expr, targets: Expr) -> Expr:
    return -ops.sum(logs * targets) / scalar(_dims(targets)[0], targets)


def _one_hot(
    indices: Expr, on: Expr, off: Expr, *, depth: int, axis: int, dtype: str
) -> Expr | None:
    if axis not in (-1, len(_dims(indices))):
        return None
    classes = const(np.arange(depth), "int64")
    hot = ops.equal(ops.expand_dims(ops.cast(indices, "int64"), -1), classes)
    return ops.where(hot, *(ops.cast(x, dtype) if dtype else x for x in (on, off)))


def _layer_norm(
    x: Expr, gamma: Expr, beta: Expr, *, axis: int, epsilon: float, center: bool, scale: bool
) -> Expr | None:
    if axis not in (-1, len(_dims(x)) - 1):
        return None
    centred = x - ops.mean(x, axis, keepdims=True)
    y: Expr = centred / ops.sqrt(ops.mean(centred * centred, axis, True) + scalar(epsilon, x))
    y = y * gamma if scale else y
    return y + beta if center else y


def _strided_set(x: Expr, part: Expr, *bounds: Any) -> Expr | None:
    """A part that is one stretch of one axis, as in the gradient of most slices."""
    dims, sizes = _dims(x), _dims(part)
    if not all(isinstance(bound, tuple) and len(bound) == len(dims) for bound in bounds):
        return None
    if set(bounds[2]) != {1}:
        return None
    spans = [range(dim)[start:stop] for dim, start, stop, _ in zip(dims, *bounds, strict=True)]
    cut = [axis for axis, dim in enumerate(dims) if len(spans[axis]) != dim]
    if len(cut) != 1 or tuple(map(len, spans)) != sizes:
        return None
    (axis,), pieces = cut, [part]
    if spans[axis].start > 0:
        pieces.insert(0, ops.strided_slice(x, [0], [spans[axis].start], axes=cut))
    if spans[axis].stop < dims[axis]:
        pieces.append(ops.strided_slice(x, [spans[axis].stop], [dims[axis]], axes=cut))
    return ops.concatenate(pieces, axis)


_EXPANSIONS: dict[str, Callable[..., Expr | None]] = {
    "clip": lambda x, a_min, a_max: ops.minimum(ops.maximum(x, scalar(a_min, x)), scalar(a_max, x)),
    "nn.cross_entropy": lambda x, targets: _cross_entropy(ops.log(x), targets),
    "nn.cross_entropy_with_logits": _cross_entropy,
    "nn.dropout": lambda x, rate: Tuple([x, ops.ones_like(x)]),
    "nn.layer_norm": _layer_norm,
    "nn.leaky_relu": lambda x, alpha: ops.where(x < scalar(0, x), x * scalar(alpha, x), x),
    "one_hot": _one_hot,
    "strided_set": _strided_set,
}


def expansion_of(call: Call) -> Function | None:
    """A typed function in A-normal form that does what the typed operator call does."""
    if not isinstance(call.op, Op) or call.op.name not in _EXPANSIONS:
        return None
    types: list[Any] = [operand.checked_type for operand in call.args]
    if not all(is_static(t.shape) and all(t.shape) for t in types):
        return None
    if call.op.name != "one_hot" and types[0].dtype not in ("float32", "float64"):
        return None
    listed = tuple(_listed(x) if call.op.name == "strided_set" else None for x in call.args)
    return _expanded(call.op, call.attrs, tuple(types), listed)


def _listed(operand: Expr) -> tuple[int, ...] | None:
    """A constant vector of integers, such as a slice's bounds, as a tuple."""
    values = np.asarray(operand.data) if isinstance(operand, Constant) else None
    if values is None or values.dtype.kind != "i" or values.ndim != 1:
        return None
    return tuple(values.tolist())


@lru_cache(maxsize=1024)
def _expanded(
    op: Op, attrs: Attrs | None, types: tuple[TensorType, ...], listed: tuple[Any, ...]
) -> Function | None:
    params = [Var("operand", t) for t in types]
    operands = [known or param for known, param in zip(listed, params, strict=True)]
    body = _EXPANSIONS[op.name](*operands, **attributes(op, attrs))
    return None if body is None else normalize_function(infer_expr(Function(params, body)))
