"""Gathering elements by index, and scattering them.

A negative index counts from the end, and one out of range is an error. A scatter combines each
update with the element that the matching gather would read, in row order, so the last wins.

The gradients of gathers, and of scatters that write or add, touch only the elements that the call
does, and read only the shape of the data. So a loop of updates can work in place both ways.
"""

from typing import Any, cast

import numpy as np

import relaylite.ops as ops
from relaylite.ir.attrs import Schema
from relaylite.ir.errors import OperandError
from relaylite.ir.expr import Call, Expr, const
from relaylite.ir.facts import Fails
from relaylite.ir.op import Op
from relaylite.ir.tensor import Array
from relaylite.ir.types import TensorType
from relaylite.ops import fields, shapes
from relaylite.ops.lookup import check_indices, summing_dtype
from relaylite.ops.reductions import product_of_others
from relaylite.ops.registry import Contributions, OpPattern, defop
from relaylite.ops.unary import is_chosen
from relaylite.ops.widening import narrowed, widened

#: mode -> the operator that combines an element with an update
COMBINERS = {"add": "add", "mean": "add", "mul": "multiply", "min": "minimum", "max": "maximum"}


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
    gradient=lambda dy, y, x, indices, axis: [gather_backward(dy, x, axis, indices), None],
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


_GATHER_ND: Op = defop(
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
        _ADJOINTS[_GATHER_ND].call(dy, x, indices, **rest),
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


def _scattered(x: Array, reader: Op, indices: Array, place: Any, updates: Array, mode: str) -> Any:
    assert reader.reference is not None
    targets = np.ravel(reader.reference(np.arange(x.size).reshape(x.shape), indices, **place))
    result = x.astype(summing_dtype(x) if mode in ("add", "mean") else x.dtype, order="C").ravel()
    if mode == "update":
        result[targets] = updates.reshape(-1)
    else:
        getattr(np, COMBINERS[mode]).at(result, targets, updates.astype(result.dtype).reshape(-1))
    if mode == "mean":
        result = result / (1 + np.bincount(targets, minlength=x.size))
    return result.reshape(x.shape)


def _check_part(
    reader: Op, data: TensorType, indices: TensorType, place: Any, part: TensorType, name: str
) -> None:
    """Check that `part` is like what `reader` reads."""
    shapes.same_dtype(data, part)
    read = _gather_type if reader is _GATHER else _gather_nd_type
    shapes.same_shape(read(data, indices, **place).shape, part.shape, name)


def _define_adjoint(reader: Op) -> Op:
    def type_rule(dy: TensorType, data: TensorType, indices: TensorType, **place: Any) -> Any:
        _check_part(reader, data, indices, place, dy, "dy")
        return data

    return defop(
        f"{reader.name}_backward",
        f"Add into zeros by index: the gradient of `{reader.name}`.",
        operands="dy data indices",
        level=10,
        pattern=OpPattern.OPAQUE,
        schema=reader.schema,
        type_rule=type_rule,
        reference=lambda dy, x, indices, **place: _scattered(
            np.zeros(x.shape, x.dtype), reader, indices, place, dy, "add"
        ),
        gradient=lambda dz, z, dy, x, indices, **place: [
            reader.call(dz, indices, **place),
            None,
            None,
        ],
        fails=Fails.ON_VALUES,
        shape_only="data",
        shaped_like="data",
        linear="dy",
        accumulates=True,
    )


_ADJOINTS: dict[Op, Op] = {reader: _define_adjoint(reader) for reader in (_GATHER, _GATHER_ND)}


def gather_backward(dy: Expr, data: Expr, axis: int, indices: Expr) -> Call:
    """Zeros shaped like `data`, plus each element of `dy` at the place that `gather` reads."""
    return _ADJOINTS[_GATHER].call(dy, data, indices, axis=axis)


def _is_last(keys: Array, axis: int) -> Any:
    order = np.argsort(keys, axis, kind="stable")
    ranked, marks = (
        np.moveaxis(np.take_along_axis(keys, order, axis), axis, 0),
        np.ones(keys.shape, bool),
    )
    ends = np.ones(ranked.shape, bool)
    ends[:-1] = ranked[:-1] != ranked[1:]
    np.put_along_axis(marks, order, np.moveaxis(ends, 0, axis), axis)
    return marks


def _is_last_expansion(keys: Expr, axis: int) -> Expr:
    dims = shapes.dims_of(keys)
    marks = ops.ones(dims, "bool")
    if dims[axis] <= 1:
        return marks
    order = ops.argsort(keys, axis, dtype="int64")
    ranked = gather(keys, axis, order)
    earlier, later, places = (
        ops.strided_slice(x, [start], [start + dims[axis] - 1], axes=[axis])
        for x, start in ((ranked, 0), (ranked, 1), (order, 0))
    )
    return scatter(marks, places, ops.not_equal(earlier, later), axis)


def _is_last_type(keys: TensorType, axis: int) -> TensorType:
    shapes.check_integer(keys, "keys")
    return TensorType(shapes.same_type_along(keys, axis).shape, "bool")


_IS_LAST = defop(
    "is_last",
    "Whether no later element along an axis is equal: which writes of a scatter remain.",
    operands="keys",
    level=10,
    pattern=OpPattern.OPAQUE,
    schema=_GATHER.schema,
    type_rule=_is_last_type,
    reference=_is_last,
    gradient=None,
    expansion=_is_last_expansion,
)


def _remaining(x: Expr, indices: Expr, axis: int | None) -> Expr | None:
    """Which updates no later one overwrites, or None if the types say that all remain."""
    dims = shapes.type_of(indices).shape
    if (shapes.size_of(dims[1:]) if axis is None else dims[axis]) == 1:
        return None
    sizes, wide = ops.shape_of(x, "int64"), ops.cast(indices, "int64")

    def size(along: int) -> Expr:
        return ops.maximum(ops.take(sizes, const(along), mode="wrap"), const(1, "int64"))

    if axis is not None:
        return _IS_LAST.call(ops.floor_mod(wide, size(axis)), axis=axis)
    keys: Expr = const(0, "int64")
    count = cast(int, dims[0])
    for along in range(count):
        keys = keys * size(along) + ops.floor_mod(ops.take(wide, const(along), 0), size(along))
    marks = ops.reshape_like(_IS_LAST.call(ops.reshape(keys, -1)), keys)
    return ops.expand_dims(marks, -1, shapes.rank_of(x) - count)


def _scatter_gradient(
    dy: Expr, y: Expr, x: Expr, indices: Expr, updates: Expr, axis: int | None, mode: str
) -> tuple[Expr, Expr]:
    """`axis` is None for `scatter_nd`."""
    zero = shapes.scalar(0, x)
    reader, place = (_GATHER_ND, {}) if axis is None else (_GATHER, {"axis": axis})

    def read(values: Expr) -> Expr:
        return reader.call(values, indices, **place)

    def write(base: Expr, values: Expr, how: str) -> Expr:
        if axis is None:
            return scatter_nd(base, indices, values, how)
        return scatter_elements(base, indices, values, axis, how)

    def sums(values: Expr) -> Expr:
        return _ADJOINTS[reader].call(
            values, ops.cast_like(ops.zeros_like(x), values), indices, **place
        )

    def products(values: Expr) -> Expr:
        return write(ops.ones_like(x), values, "mul")

    if mode == "update":
        remaining = _remaining(x, indices, axis)
        dupdates = read(dy) if remaining is None else ops.where(remaining, read(dy), zero)
        return write(dy, ops.zeros_like(updates), mode), dupdates
    if mode == "mul":
        others = product_of_others(updates, lambda v: read(sums(v)), lambda v: read(products(v)))
        return dy * products(updates), read(dy * x) * others
    if mode in ("min", "max"):
        kept, chosen = is_chosen(x, y), is_chosen(updates, read(y))
        share = dy / (ops.cast_like(kept, x) + sums(ops.cast_like(chosen, x)))
        return ops.where(kept, share, zero), ops.where(chosen, read(share), zero)
    if mode == "mean":
        dy = dy / (shapes.scalar(1, x) + sums(ops.ones_like(updates)))
    return dy, read(dy)


def scatter_mode(op: Op, attributes: dict[str, Any]) -> str:
    """How a call of one of the scatters combines: "update", or a key of `COMBINERS`."""
    fixed = "add" if op is _SCATTER_ADD else "update"
    return str(attributes.get("reduction") or attributes.get("mode") or fixed)


def _mean_expansion(x: Expr, indices: Expr, updates: Expr, axis: int, reduction: str) -> Any:
    if reduction != "mean":
        return None
    real = shapes.real_dtype(shapes.type_of(x).dtype)
    ones = [ops.ones(shapes.dims_of(part), real) for part in (x, updates)]
    sums = ops.cast(scatter_add(widened(x), indices, widened(updates), axis), real)
    return ops.cast_like(sums / scatter_add(ones[0], indices, ones[1], axis), x)


def _define_scatter(name: str, description: str, schema: Schema, reader: Op, **facts: Any) -> Op:
    """Define the scatter that writes where `reader` reads."""

    def place(attributes: dict[str, Any]) -> dict[str, Any]:
        return {key: value for key, value in attributes.items() if key == "axis"}

    def type_rule(data: TensorType, indices: TensorType, updates: TensorType, **rest: Any) -> Any:
        _check_part(reader, data, indices, place(rest), updates, "updates")
        return data

    def reference(x: Array, indices: Array, updates: Array, **rest: Any) -> Any:
        return _scattered(x, reader, indices, place(rest), updates, scatter_mode(op, rest))

    def gradient(
        dy: Expr, y: Expr, x: Expr, indices: Expr, updates: Expr, **rest: Any
    ) -> Contributions:
        mode = scatter_mode(op, rest)
        if mode in ("update", "add"):
            dx, dupdates = _scatter_gradient(dy, y, x, indices, updates, rest.get("axis"), mode)
            return [dx, None, dupdates]
        dz, z, wide = (widened(part, x.checked_type) for part in (dy, y, x))  # to count in float32
        dx, dupdates = _scatter_gradient(
            dz, z, wide, indices, widened(updates), rest.get("axis"), mode
        )
        return [narrowed(dx, x.checked_type), None, narrowed(dupdates, updates.checked_type)]

    op: Op = defop(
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
        shaped_like="data",
        updates=True,
        **facts,
    )
    return op


_SCATTER_ELEMENTS = _define_scatter(
    "scatter_elements",
    "Write or combine elements by their index along one axis.",
    Schema(
        "relay.attrs.ScatterElementsAttrs",
        axis=fields.boxed_integer(0),
        reduction=fields.choice("update", *COMBINERS),
    ),
    _GATHER,
    expansion=_mean_expansion,
)
_SCATTER = _define_scatter(
    "scatter",
    "Write elements by their index along one axis.",
    Schema("relay.attrs.ScatterAttrs", axis=fields.boxed_integer(0)),
    _GATHER,
)
_SCATTER_ADD = _define_scatter(
    "scatter_add",
    "Add elements by their index along one axis.",
    Schema("relay.attrs.ScatterAddAttrs", axis=fields.boxed_integer(0)),
    _GATHER,
)
_SCATTER_ND = _define_scatter(
    "scatter_nd",
    "Write or combine slices by their indices along the leading axes.",
    Schema("relay.attrs.ScatterNDAttrs", mode=fields.choice("update", "add", "mul", "min", "max")),
    _GATHER_ND,
)
