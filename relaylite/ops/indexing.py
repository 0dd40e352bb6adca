"""Operators that make indices, or read and add by them in the manner of NumPy and TensorFlow."""

from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np

import relaylite.ops as ops
from relaylite.ir.attrs import Schema
from relaylite.ir.dims import ANY, Dim
from relaylite.ir.errors import OperandError
from relaylite.ir.expr import Call, Expr, Tuple, TupleGetItem, TupleWrapper, const
from relaylite.ir.facts import Fails
from relaylite.ir.tensor import Array
from relaylite.ir.types import TensorType, TupleType
from relaylite.ops import fields, shapes
from relaylite.ops.composing import as_tuple, lined_up, members_of
from relaylite.ops.limiting import with_room
from relaylite.ops.lookup import check_indices, summing_dtype
from relaylite.ops.nn.linear import sum_per_channel
from relaylite.ops.registry import Contributions, OpPattern, defop
from relaylite.ops.shapes import dims_of, rank_of, type_of


def adv_index(inputs: Any) -> Call:
    """`data[i, j, ...]` for `inputs = [data, i, j, ...]`, whose indices are broadcast together."""
    return _ADV_INDEX.call(as_tuple(inputs))


def _adv_index_type(inputs: Sequence[TensorType]) -> TensorType:
    data, *indices = inputs
    if not indices:
        raise OperandError("inputs: expected the data and at least one tensor of indices")
    shapes.check_rank(data, len(indices), "data", or_more=True)
    for index in indices:
        shapes.check_integer(index, "indices")
    picked = reduce(shapes.broadcast_shapes, [index.shape for index in indices])
    return TensorType((*picked, *data.shape[len(indices) :]), data.dtype)


def _adv_index(inputs: Sequence[Array]) -> Any:
    data, *indices = inputs
    indices = list(np.broadcast_arrays(*indices))
    for index, size in zip(indices, data.shape, strict=False):
        check_indices(index, -size, size)
    return data[tuple(index.astype(np.intp) for index in indices)]


def _stacked(indices: Sequence[Expr]) -> Expr:
    """The indices as `gather_nd` takes them."""
    if len(indices) == 1:
        return ops.expand_dims(indices[0], 0)
    if len({type_of(index).dtype for index in indices}) > 1:
        indices = [ops.cast(index, "int64") for index in indices]
    common = reduce(ops.add, map(ops.zeros_like, indices))
    return ops.stack([index + common for index in indices], 0)


def _adv_index_gradient(dy: Expr, y: Expr, inputs: Expr) -> Contributions:
    data, *indices = members_of(inputs)
    ddata = ops.scatter_nd(ops.zeros_like(data), _stacked(indices), dy, "add")
    return [Tuple([ddata, *map(ops.zeros_like, indices)])]


def _adv_index_expansion(inputs: Expr) -> Expr:
    data, *indices = members_of(inputs)
    return ops.gather_nd(data, _stacked(indices))


_ADV_INDEX = defop(
    "adv_index",
    "Index the leading axes by tensors, as NumPy does.",
    operands="(inputs)",
    level=3,
    type_rule=_adv_index_type,
    reference=_adv_index,
    gradient=_adv_index_gradient,
    fails=Fails.ON_VALUES,
    expansion=_adv_index_expansion,
)


def segment_sum(data: Expr, segment_ids: Expr, num_segments: Any = None) -> Call:
    """Row `i` is the sum of the rows of `data` whose id is `i`. The ids may come in any order.

    By default, the result ends with the row of the largest id.
    """
    if num_segments is None:
        last = ops.maximum(ops.max(ops.cast(segment_ids, "int64")), const(-1, "int64"))
        num_segments = last + const(1, "int64")
    if fields.is_dynamic(num_segments):
        return _DYN_SEGMENT_SUM.call(data, segment_ids, num_segments)
    return _SEGMENT_SUM.call(data, segment_ids, num_segments=num_segments)


def _segments_type(data: TensorType, ids: TensorType, num_segments: Dim | None) -> TensorType:
    if num_segments is None:
        raise OperandError("attribute 'num_segments' is required")
    shapes.check_integer(ids, "segment_ids")
    shapes.check_rank(data, 1, "data", or_more=True)
    shapes.same_shape(data.shape[:1], ids.shape, "segment_ids")
    shapes.check_at_least(0, [num_segments], "num_segments")
    return TensorType((num_segments, *data.shape[1:]), data.dtype)


def _dyn_segments_type(data: TensorType, ids: TensorType, count: TensorType, **_: Any) -> Any:
    shapes.check_count(count, "num_segments")
    return _segments_type(data, ids, ANY)


def _segment_sum(x: Array, ids: Array, num_segments: int) -> Array:
    shapes.check_at_least(0, [num_segments], "num_segments")
    check_indices(ids, 0, num_segments)
    shape = with_room((num_segments, *x.shape[1:]), x.dtype)
    sums = np.zeros(shape, summing_dtype(x))
    np.add.at(sums, ids.astype(np.intp), x)
    return sums


def _segment_sum_gradient(dy: Expr, y: Expr, x: Expr, ids: Expr, *count: Expr, **_: Any) -> Any:
    return [ops.take(dy, ids, 0, mode="fast"), None, *[None] * len(count)]


def _segment_sum_expansion(x: Expr, ids: Expr, num_segments: int) -> Expr:
    sums = ops.zeros((num_segments, *dims_of(x)[1:]), type_of(x).dtype)
    return ops.take_backward(x, sums, ids, 0, mode="fast")


_SEGMENT_ATTRS = Schema("relay.attrs.SegmentSumAttrs", num_segments=fields.boxed_integer())
_SEGMENT_SUM = defop(
    "segment_sum",
    "Add up the rows that have the same id.",
    operands="data segment_ids",
    level=3,
    pattern=OpPattern.OPAQUE,
    schema=_SEGMENT_ATTRS,
    type_rule=_segments_type,
    reference=_segment_sum,
    gradient=_segment_sum_gradient,
    fails=Fails.ON_VALUES,
    linear="data",
    expansion=_segment_sum_expansion,
)
_DYN_SEGMENT_SUM = defop(
    "dyn.segment_sum",
    "Add up the rows that have the same id, into a computed number of rows.",
    operands="data segment_ids num_segments",
    level=3,
    pattern=OpPattern.OPAQUE,
    schema=_SEGMENT_ATTRS,
    type_rule=_dyn_segments_type,
    reference=lambda x, ids, count, **_: _segment_sum(x, ids, count.item()),
    gradient=_segment_sum_gradient,
    linear="data",
    sizing="num_segments",
)


def unravel_index(indices: Expr, shape: Expr) -> Call:
    """The coordinates in `shape`, along a new first axis, of positions counted in row order.

    A position out of range wraps around.
    """
    return _UNRAVEL_INDEX.call(indices, shape)


def _unravel_type(indices: TensorType, shape: TensorType) -> TensorType:
    shapes.check_integer(indices, "indices")
    shapes.check_integer(shape, "shape")
    shapes.check_rank(shape, 1, "shape")
    return TensorType((*shape.shape, *indices.shape), indices.dtype)


def _unravel_index(indices: Array, shape: Array) -> Array:
    if indices.size and not shape.all():
        raise OperandError(f"integer division by zero: shape {shapes.show(shape)} is empty")
    coordinates, rest = np.zeros((len(shape), *indices.shape), np.int64), indices.astype(np.int64)
    for axis, size in reversed(list(enumerate(shape.astype(np.int64)))):
        rest, coordinates[axis] = np.divmod(rest, size)
    return coordinates


def _unravel_expansion(indices: Expr, shape: Expr) -> Expr:
    sizes, rank = ops.cast(shape, "int64"), 1 + rank_of(indices)
    strides = ops.reverse(ops.cumprod(ops.reverse(sizes, 0), exclusive=True), 0)
    whole = ops.floor_divide(ops.cast(indices, "int64"), lined_up(strides, 0, rank))
    return ops.cast_like(ops.floor_mod(whole, lined_up(sizes, 0, rank)), indices)


_UNRAVEL_INDEX = defop(
    "unravel_index",
    "Turn positions in row order into coordinates.",
    operands="indices shape",
    level=3,
    type_rule=_unravel_type,
    reference=_unravel_index,
    gradient=None,
    fails=Fails.ON_INTEGERS,
    expansion=_unravel_expansion,
)


def meshgrid(data: Any, indexing: str = "ij") -> TupleWrapper:
    """Each vector or scalar in `data`, repeated over a grid that has an axis for each.

    With `indexing="xy"` the first two axes are exchanged.
    """
    vectors = list(data)
    return TupleWrapper(_MESHGRID.call(Tuple(vectors), indexing=indexing), len(vectors))


def _grid_axes(count: int, indexing: str) -> list[int]:
    """The axis of each vector, and equally the vector of each axis."""
    return [1, 0, *range(2, count)] if indexing == "xy" and count > 1 else list(range(count))


def _meshgrid_type(vectors: Sequence[TensorType], indexing: str) -> TupleType:
    for vector in vectors:
        if vector.shape:
            shapes.check_rank(vector, 1, "data")
    dims = [shapes.size_of(vectors[at].shape) for at in _grid_axes(len(vectors), indexing)]
    return TupleType([TensorType(dims, shapes.same_dtype(*vectors))] * len(vectors))


def _meshgrid_gradient(dy: Expr, y: Expr, data: Expr, indexing: str) -> Contributions:
    vectors = members_of(data)
    axes = _grid_axes(len(vectors), indexing)
    sums = [sum_per_channel(TupleGetItem(dy, at), axis, len(axes)) for at, axis in enumerate(axes)]
    return [Tuple(map(ops.reshape_like, sums, vectors))]


def _meshgrid_expansion(data: Expr, indexing: str) -> Expr:
    vectors = members_of(data)
    axes = _grid_axes(len(vectors), indexing)
    dims = [shapes.size_of(dims_of(vectors[at])) for at in axes]
    return Tuple(
        ops.broadcast_to(lined_up(x, axis, len(axes)) if rank_of(x) else x, dims)
        for x, axis in zip(vectors, axes, strict=True)
    )


_MESHGRID = defop(
    "meshgrid",
    "Repeat each vector over a grid that has an axis for each.",
    operands="(data)",
    level=3,
    schema=Schema("relay.attrs.MeshgridAttrs", indexing=fields.choice("ij", "xy")),
    type_rule=_meshgrid_type,
    reference=lambda vectors, indexing: np.meshgrid(*vectors, indexing=indexing),
    gradient=_meshgrid_gradient,
    expansion=_meshgrid_expansion,
)
