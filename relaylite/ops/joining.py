"""Operators that join tensors along an axis, cut one into pieces, or repeat one."""

from collections.abc import Iterable, Sequence
from itertools import accumulate, pairwise
from typing import Any, cast

import numpy as np

import relaylite.ops as ops
from relaylite.ir.attrs import Schema
from relaylite.ir.dims import ANY, Dim, Shape, is_static
from relaylite.ir.errors import OperandError
from relaylite.ir.expr import (
    Call,
    Expr,
    Tuple,
    TupleGetItem,
    TupleWrapper,
    as_expr,
    const,
)
from relaylite.ir.facts import Movement
from relaylite.ir.tensor import Array
from relaylite.ir.types import TensorType, TupleType
from relaylite.ops import fields, shapes
from relaylite.ops.fields import Ints
from relaylite.ops.limiting import with_room
from relaylite.ops.registry import Contributions, defop
from relaylite.ops.shapes import with_dim

_Tensors = Expr | TupleWrapper | Iterable[Expr]


def _as_tuple(data: _Tensors) -> Expr:
    if isinstance(data, Expr | TupleWrapper):
        return as_expr(data)
    tensors = Tuple(data)
    if not tensors.fields:
        raise ValueError("expected at least one tensor to join, got none")
    return tensors


def _field_types(atom: Expr) -> Sequence[TensorType]:
    return cast(Sequence[TensorType], cast(TupleType, atom.checked_type).fields)


def concatenate(data: _Tensors, axis: int = 0) -> Call:
    """Join tensors end to end along an axis."""
    return _CONCATENATE.call(_as_tuple(data), axis=axis)


def _concatenate_type(parts: Sequence[TensorType], axis: int) -> TensorType:
    shape = with_dim(parts[0].shape, axis, ANY)
    length = parts[0].shape[axis]
    for index, part in enumerate(parts[1:], 1):
        shapes.check_rank(part, len(shape), f"tensor {index}")
        shape = shapes.same_shape(shape, part.shape, f"tensor {index}")
        shape = with_dim(shape, axis, ANY)
        length = length + part.shape[axis]
    return TensorType(with_dim(shape, axis, length), shapes.same_dtype(*parts))


def _concatenate_gradient(dy: Expr, y: Expr, parts: Expr, axis: int) -> Contributions:
    types = _field_types(parts)
    if not all(is_static(part.shape) for part in types):
        return [_SPLIT_LIKE.call(dy, parts, axis=axis)]
    ends = list(accumulate(part.concrete_shape[axis] for part in types))
    return [split(dy, ends[:-1] or 1, axis).astuple()]


_CONCATENATE_ATTRS = Schema("relay.attrs.ConcatenateAttrs", axis=fields.integer(0))
_CONCATENATE = defop(
    "concatenate",
    "Join tensors end to end.",
    operands="(data)",
    level=1,
    schema=_CONCATENATE_ATTRS,
    type_rule=_concatenate_type,
    reference=np.concatenate,
    gradient=_concatenate_gradient,
    movement=Movement.COPY,
)


def _split_like_type(data: TensorType, parts: Sequence[TensorType], axis: int) -> TupleType:
    shapes.same_shape(_concatenate_type(parts, axis).shape, data.shape, "data")
    return TupleType(TensorType(part.shape, data.dtype) for part in parts)


def _split_like(x: Array, parts: Sequence[Array], axis: int) -> Any:
    return np.split(x, list(accumulate(part.shape[axis] for part in parts[:-1])), axis)


_SPLIT_LIKE = defop(
    "split_like",
    "Cut a tensor into pieces shaped like others: the gradient of a dynamic `concatenate`.",
    operands="data (shapes_like)",
    level=10,
    schema=_CONCATENATE_ATTRS,
    type_rule=_split_like_type,
    reference=_split_like,
    gradient=lambda dy, y, x, parts, axis: [concatenate(dy, axis), None],
    shape_only="shapes_like",
    movement=Movement.STRIDED,
)


def split(data: Expr, indices_or_sections: Any, axis: int = 0) -> TupleWrapper:
    """Cut `data` along an axis: into a number of equal pieces, or at ascending indices."""
    call = _SPLIT.call(data, indices_or_sections=indices_or_sections, axis=axis)
    cuts = call.attrs.indices_or_sections
    return TupleWrapper(call, int(cuts) if isinstance(cuts, int) else len(cuts) + 1)


#: Each section is a field of the result's type, so a short text could ask for any amount of memory.
_MAX_SECTIONS = 1_000_000


def _split_type(data: TensorType, indices_or_sections: int | Ints, axis: int) -> TupleType:
    length = data.shape[shapes.axis_index(axis, len(data.shape))]
    cuts = indices_or_sections
    sizes: list[Dim]
    if isinstance(cuts, int):
        shapes.check_at_least(1, [cuts], "the number of sections")
        if cuts > _MAX_SECTIONS:
            raise OperandError(f"expected at most {_MAX_SECTIONS} sections, got {cuts}")
        if shapes.differ(length % cuts, 0):
            raise OperandError(f"cannot cut an axis of size {length} into {cuts} equal sections")
        sizes = [length // cuts] * cuts
    else:
        if any(left > right for left, right in pairwise((0, *cuts))):
            raise OperandError(f"expected indices that ascend from 0, got {shapes.show(cuts)}")
        if cuts and isinstance(length, int) and cuts[-1] > length:
            raise OperandError(f"cannot cut an axis of size {length} at index {cuts[-1]}")
        edges: list[Dim] = [0, *cuts, length]
        sizes = [end - start for start, end in pairwise(edges)]
    return TupleType(TensorType(with_dim(data.shape, axis, size), data.dtype) for size in sizes)


_SPLIT = defop(
    "split",
    "Cut a tensor into pieces.",
    operands="data",
    level=3,
    schema=Schema(
        "relay.attrs.SplitAttrs",
        indices_or_sections=fields.integer_or_integers(),
        axis=fields.integer(0),
    ),
    type_rule=_split_type,
    reference=np.split,
    gradient=lambda dy, y, x, indices_or_sections, axis: [concatenate(dy, axis)],
    movement=Movement.STRIDED,
)


def stack(data: _Tensors, axis: int = 0) -> Call:
    """Join tensors of one shape along a new axis."""
    return _STACK.call(_as_tuple(data), axis=axis)


def _stack_type(parts: Sequence[TensorType], axis: int) -> TensorType:
    shape = parts[0].shape
    for index, part in enumerate(parts):
        shape = shapes.same_shape(shape, part.shape, f"tensor {index}")
    axis = shapes.axis_index(axis, len(shape) + 1)
    return TensorType((*shape[:axis], len(parts), *shape[axis:]), shapes.same_dtype(*parts))


def _stack_gradient(dy: Expr, y: Expr, parts: Expr, axis: int) -> Contributions:
    pieces = split(dy, len(_field_types(parts)), axis)
    return [
        Tuple(ops.reshape_like(piece, TupleGetItem(parts, i)) for i, piece in enumerate(pieces))
    ]


_STACK = defop(
    "stack",
    "Join tensors along a new axis.",
    operands="(data)",
    level=3,
    schema=Schema("relay.attrs.StackAttrs", axis=fields.boxed_integer(0)),
    type_rule=_stack_type,
    reference=np.stack,
    gradient=_stack_gradient,
    movement=Movement.COPY,
)


def repeat(data: Expr, repeats: int, axis: int) -> Call:
    """Repeat each element along an axis."""
    return _REPEAT.call(data, repeats=repeats, axis=axis)


def _repeat_type(data: TensorType, repeats: int, axis: int) -> TensorType:
    shapes.check_at_least(1, [repeats], "repeats")
    length = data.shape[shapes.axis_index(axis, len(data.shape))]
    return TensorType(with_dim(data.shape, axis, length * repeats), data.dtype)


def _repeat_gradient(dy: Expr, y: Expr, x: Expr, repeats: int, axis: int) -> Contributions:
    axis %= shapes.rank_of(x)
    return [ops.sum(ops.reshape(dy, (*[0] * axis, -4, -1, repeats, -2)), axis + 1)]


def _repeat_expansion(x: Expr, repeats: int, axis: int) -> Expr:
    dims = shapes.dims_of(x)
    after = axis % len(dims) + 1
    copies = ops.broadcast_to(ops.expand_dims(x, after), (*dims[:after], repeats, *dims[after:]))
    return ops.reshape(copies, with_dim(dims, axis, dims[axis] * repeats), allowzero=True)


_REPEAT = defop(
    "repeat",
    "Repeat each element along an axis.",
    operands="data",
    level=3,
    schema=Schema(
        "relay.attrs.RepeatAttrs",
        repeats=fields.boxed_integer(1),
        axis=fields.boxed_integer(0),
    ),
    type_rule=_repeat_type,
    reference=np.repeat,
    gradient=_repeat_gradient,
    movement=Movement.COPY,
    expansion=_repeat_expansion,
)


def tile(data: Expr, reps: Any) -> Call:
    """Repeat the whole tensor `reps` times along each of its last axes."""
    if fields.is_dynamic(reps):
        return _DYN_TILE.call(data, reps)
    return _TILE.call(data, reps=reps)


def _padded(dims: Shape, rank: int) -> Shape:
    return (1,) * (rank - len(dims)) + dims


def _tile_type(data: TensorType, reps: Shape | None) -> TensorType:
    if reps is None:
        raise OperandError("attribute 'reps' is required")
    shapes.check_at_least(1, reps, "reps")
    pairs = zip(_padded(data.shape, len(reps)), _padded(reps, len(data.shape)), strict=True)
    return TensorType([dim if count == 1 else dim * count for dim, count in pairs], data.dtype)


def _tile_expansion(x: Expr, reps: Ints) -> Expr:
    dims = shapes.dims_of(x)
    pairs = list(zip(_padded(reps, len(dims)), _padded(dims, len(reps)), strict=True))
    single = ops.reshape(x, [n for _, dim in pairs for n in (1, dim)], allowzero=True)
    copies = ops.broadcast_to(single, [n for pair in pairs for n in pair])
    return ops.reshape(copies, [count * dim for count, dim in pairs], allowzero=True)


def _tile_gradient(dy: Expr, y: Expr, x: Expr, reps: Ints) -> Contributions:
    rank = shapes.rank_of(y)
    copies = ops.reshape(dy, [code for count in _padded(reps, rank) for code in (-4, count, -1)])
    return [ops.reshape_like(ops.sum(copies, range(0, 2 * rank, 2)), x)]


def _dyn_tile(x: Array, counts: Array, **_: Any) -> Any:
    reps = shapes.integers_in(counts)
    with_room((*reps, *x.shape), x.dtype)
    return np.tile(x, reps)


def _dyn_tile_gradient(dy: Expr, y: Expr, x: Expr, counts: Expr, **_: Any) -> Contributions:
    rank, given = shapes.rank_of(y), shapes.size_of(shapes.type_of(counts).shape)

    def padded(sizes: Expr, length: Any) -> Expr:
        return concatenate([const(np.ones(rank - length), "int64"), sizes])

    reps = padded(ops.reshape(ops.cast(counts, "int64"), [given], allowzero=True), given)
    pairs = stack([reps, padded(ops.shape_of(x, "int64"), shapes.rank_of(x))], 1)
    copies = ops.reshape(dy, ops.reshape(pairs, [2 * rank], allowzero=True), allowzero=True)
    return [ops.reshape_like(ops.sum(copies, range(0, 2 * rank, 2)), x), None]


_TILE_ATTRS = Schema("relay.attrs.TileAttrs", reps=fields.integers(fields.UNSET))
_TILE = defop(
    "tile",
    "Repeat a whole tensor.",
    operands="data",
    level=3,
    schema=_TILE_ATTRS,
    type_rule=_tile_type,
    reference=np.tile,
    gradient=_tile_gradient,
    movement=Movement.COPY,
    expansion=_tile_expansion,
)
_DYN_TILE = defop(
    "dyn.tile",
    "Repeat a whole tensor a computed number of times.",
    operands="data reps",
    level=3,
    schema=_TILE_ATTRS,
    type_rule=lambda data, counts, reps: _tile_type(
        data, shapes.dynamic_shape(counts, floats=True)
    ),
    reference=_dyn_tile,
    gradient=_dyn_tile_gradient,
    sizing="reps",
    expansion=lambda x, counts, reps: _tile_expansion(x, shapes.sizes_in(np.asarray(counts.data))),
)
