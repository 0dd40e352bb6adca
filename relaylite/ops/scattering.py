"""Gathering elements by index, and scattering them.

A negative index counts from the end, and one out of range is an error. A scatter combines each
update with the element that the matching gather would read, in row order, so the last wins.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

import relaylite.ops as ops
from relaylite.ir.attrs import Schema
from relaylite.ir.errors import OperandError
from relaylite.ir.expr import Call, Expr
from relaylite.ir.facts import Fails
from relaylite.ir.op import Op
from relaylite.ir.tensor import Array
from relaylite.ir.types import TensorType
from relaylite.ops import fields, shapes
from relaylite.ops.lookup import check_indices, positions
from relaylite.ops.reductions import product_of_others
from relaylite.ops.registry import Contributions, OpPattern, defop

_COMBINE = {"add": np.add, "mean": np.add, "mul": np.multiply, "min": np.minimum, "max": np.maximum}


def _checked(indices: Array, size: int) -> Array:
    check_indices(indices, -size, size)
    return indices.astype(np.intp)


def gather(data: Expr, axis: int, indices: Expr) -> Call:
    """For axis 0, `result[i, j] = data[indices[i, j], j]`; likewise for the others."""
    return _GATHER.call(data, indices, axis=axis)


def _gather_type(data: TensorType, indices: TensorType, axis: int) -> TensorType:
    shapes.check_integer(indices, "indices")
    shapes.check_rank(indices, len(data.shape), "indices")
    axis = shapes.axis_index(axis, len(data.shape))
    for other, (have, want) in enumerate(zip(data.shape, indices.shape, strict=True)):
        if other != axis and isinstance(have, int) and isinstance(want, int) and want > have:
            raise OperandError(f"axis {other} of indices: expected size {have} at most, got {want}")
    return TensorType(indices.shape, data.dtype)


def _gather(x: Array, indices: Array, axis: int) -> Any:
    index: list[Array] = list(np.indices(indices.shape, sparse=True))
    index[axis] = _checked(indices, x.shape[axis])
    return x[tuple(index)]


_GATHER = defop(
    "gather",
    "Pick elements by their index along one axis.",
    operands="data indices",
    level=3,
    schema=Schema("relay.attrs.GatherAttrs", axis=fields.boxed_integer(0)),
    type_rule=_gather_type,
    reference=_gather,
    gradient=lambda dy, y, x, indices, axis: [
        ops.take_backward(dy, x, gather(positions(x), axis, indices)),
        None,
    ],
    fails=Fails.ON_VALUES,
    linear="data",
)


def gather_nd(
    data: Expr, indices: Expr, batch_dims: int = 0, index_rank: int | None = None
) -> Call:
    """`data[indices[0], indices[1], ...]`, after `batch_dims` axes that the two share."""
    return _GATHER_ND.call(data, indices, batch_dims=batch_dims, index_rank=index_rank)


def _gather_nd_type(
    data: TensorType, indices: TensorType, batch_dims: int = 0, index_rank: int | None = None
) -> TensorType:
    shapes.check_integer(indices, "indices")
    shapes.check_at_least(0, [batch_dims], "batch_dims")
    shapes.check_rank(indices, 1 + batch_dims, "indices", or_more=True)
    count, *picked = indices.shape
    if index_rank is not None and index_rank >= 0:
        count = shapes.same_dim(count, index_rank, "index_rank and the first axis of indices")
    if not isinstance(count, int) or count == 0:
        raise OperandError(f"indices: expected a first axis of known, positive size, got {count}")
    shapes.check_rank(data, batch_dims + count, "data", or_more=True)
    shapes.same_shape(data.shape[:batch_dims], picked[:batch_dims], "the batch axes of indices")
    return TensorType((*picked, *data.shape[batch_dims + count :]), data.dtype)


def _gather_nd(x: Array, indices: Array, batch_dims: int = 0, index_rank: Any = None) -> Any:
    batch = np.indices(indices.shape[1:], sparse=True)[:batch_dims]
    return x[(*batch, *map(_checked, indices, x.shape[batch_dims:]))]


_GATHER_ND = defop(
    "gather_nd",
    "Pick slices by their indices along the leading axes.",
    operands="data indices",
    level=3,
    schema=Schema(
        "relay.attrs.GatherNDAttrs",
        batch_dims=fields.boxed_integer(0),
        index_rank=fields.boxed_integer(),
    ),
    type_rule=_gather_nd_type,
    reference=_gather_nd,
    gradient=lambda dy, y, x, indices, **rest: [
        ops.take_backward(dy, x, gather_nd(positions(x), indices, **rest)),
        None,
    ],
    fails=Fails.ON_VALUES,
    linear="data",
)


def scatter_elements(
    data: Expr, indices: Expr, updates: Expr, axis: int = 0, reduction: str = "update"
) -> Call:
    """Write `updates` where `gather` would read, or combine them: add, mul, mean, min or max."""
    return _SCATTER_ELEMENTS.call(data, indices, updates, axis=axis, reduction=reduction)


def scatter(data: Expr, indices: Expr, updates: Expr, axis: int) -> Call:
    """Write `updates` where `gather` would read."""
    return _SCATTER.call(data, indices, updates, axis=axis)


def scatter_add(data: Expr, indices: Expr, updates: Expr, axis: int) -> Call:
    """Add `updates` where `gather` would read."""
    return _SCATTER_ADD.call(data, indices, updates, axis=axis)


def scatter_nd(data: Expr, indices: Expr, updates: Expr, mode: str = "update") -> Call:
    """Write `updates` where `gather_nd` would read, or combine them: add, mul, min or max."""
    return _SCATTER_ND.call(data, indices, updates, mode=mode)


def _scattered(x: Array, targets: Array, updates: Array, mode: str) -> Any:
    result, targets = x.flatten(), targets.reshape(-1)
    if mode == "update":
        result[targets] = updates.reshape(-1)
    else:
        _COMBINE[mode].at(result, targets, updates.reshape(-1))
    if mode == "mean":
        result = result / (1 + np.bincount(targets, minlength=x.size))
    return result.reshape(x.shape)


def _scatter_gradient(
    dy: Expr, y: Expr, x: Expr, targets: Expr, updates: Expr, mode: str
) -> tuple[Expr, Expr]:
    """`targets` holds, for each update, the position in `x` that it goes to."""
    zero = shapes.scalar(0, x)

    def read(values: Expr) -> Expr:
        return ops.take(values, targets)

    def write(base: Expr, values: Expr, how: str) -> Expr:
        flat = [ops.reshape(part, -1) for part in (base, targets, values)]
        return ops.reshape_like(scatter_elements(flat[0], flat[1], flat[2], 0, how), x)

    def sums(values: Expr) -> Expr:
        return ops.take_backward(values, ops.cast_like(x, values), targets)

    def products(values: Expr) -> Expr:
        return write(ops.ones_like(x), values, "mul")

    if mode == "update":
        order = positions(updates)
        is_last = ops.equal(read(write(positions(x), order, mode)), order)
        return write(dy, ops.zeros_like(updates), mode), ops.where(is_last, read(dy), zero)
    if mode == "mul":
        others = product_of_others(updates, lambda v: read(sums(v)), lambda v: read(products(v)))
        return dy * products(updates), read(dy * x) * others
    if mode in ("min", "max"):
        kept, chosen = ops.equal(x, y), ops.equal(updates, read(y))
        share = dy / (ops.cast_like(kept, x) + sums(ops.cast_like(chosen, x)))
        return ops.where(kept, share, zero), ops.where(chosen, read(share), zero)
    if mode == "mean":
        dy = dy / (shapes.scalar(1, x) + sums(ops.ones_like(updates)))
    return dy, read(dy)


def _define_scatter(
    name: str, description: str, schema: Schema, reader: Op, mode_of: Callable[[Any], str]
) -> Op:
    """Define the scatter that writes where `reader` reads, in the mode that `mode_of` finds."""
    gather_type: Callable[..., TensorType] = _gather_type if reader is _GATHER else _gather_nd_type
    gather_values: Callable[..., Any] = _gather if reader is _GATHER else _gather_nd

    def place(attributes: dict[str, Any]) -> dict[str, Any]:
        return {key: value for key, value in attributes.items() if key == "axis"}

    def type_rule(data: TensorType, indices: TensorType, updates: TensorType, **rest: Any) -> Any:
        shapes.same_dtype(data, updates)
        shapes.same_shape(gather_type(data, indices, **place(rest)).shape, updates.shape, "updates")
        return data

    def reference(x: Array, indices: Array, updates: Array, **rest: Any) -> Any:
        targets = gather_values(np.arange(x.size).reshape(x.shape), indices, **place(rest))
        return _scattered(x, targets, updates, mode_of(rest))

    def gradient(
        dy: Expr, y: Expr, x: Expr, indices: Expr, updates: Expr, **rest: Any
    ) -> Contributions:
        targets = reader.call(positions(x), indices, **place(rest))
        dx, dupdates = _scatter_gradient(dy, y, x, targets, updates, mode_of(rest))
        return [dx, None, dupdates]

    return defop(
        name,
        description,
        operands="data indices updates",
        level=10,
        pattern=OpPattern.OPAQUE,
        schema=schema,
        type_rule=type_rule,
        reference=reference,
        gradient=gradient,
        fails=Fails.ON_VALUES,
    )


_SCATTER_ELEMENTS = _define_scatter(
    "scatter_elements",
    "Write or combine elements by their index along one axis.",
    Schema(
        "relay.attrs.ScatterElementsAttrs",
        axis=fields.boxed_integer(0),
        reduction=fields.choice("update", *_COMBINE),
    ),
    _GATHER,
    lambda attributes: str(attributes["reduction"]),
)
_SCATTER = _define_scatter(
    "scatter",
    "Write elements by their index along one axis.",
    Schema("relay.attrs.ScatterAttrs", axis=fields.boxed_integer(0)),
    _GATHER,
    lambda attributes: "update",
)
_SCATTER_ADD = _define_scatter(
    "scatter_add",
    "Add elements by their index along one axis.",
    Schema("relay.attrs.ScatterAddAttrs", axis=fields.boxed_integer(0)),
    _GATHER,
    lambda attributes: "add",
)
_SCATTER_ND = _define_scatter(
    "scatter_nd",
    "Write or combine slices by their indices along the leading axes.",
    Schema("relay.attrs.ScatterNDAttrs", mode=fields.choice("update", "add", "mul", "min", "max")),
    _GATHER_ND,
    lambda attributes: str(attributes["mode"]),
)
