"""Plans that move whole rows: `concatenate`, and everything that reads or writes by index.

Note [Weights chosen by an index]
In `dense(x, take(experts, k, axis=0))` the weight is one of a few. Copying it out would cost more
than the product, and give each product a weight of its own. So a *pick* from an argument is a view,
and the products that pick alike are batched. In the gradient, an outer product that is to be added
back takes the slice's number as an operand, and a sum of those is one product for each slice.
"""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from relaylite.ir.op import Op
from relaylite.ops import terms
from relaylite.ops.lookup import batch_rank
from relaylite.ops.scattering import COMBINERS, scatter_mode
from relaylite.runtime.vm import layout as at
from relaylite.runtime.vm.kernels import indexing
from relaylite.runtime.vm.kernels.indexing import Axis, Indices, Places
from relaylite.runtime.vm.kernels.nests import dense_strides, levels_of, nest_of
from relaylite.runtime.vm.kernels.simd import item_bytes
from relaylite.runtime.vm.memory import Shape
from relaylite.runtime.vm.plans.builder import Request, Value, Values
from relaylite.runtime.vm.plans.plan import SHORT, Guard, Plan, view

#: dtype -> how many terms can be added in one place before the sum may lose its digits
_PLAIN_TERMS = {"float16": 2, "float32": 4096}
#: Zeros of this size come straight from the system, as pages that nothing has touched.
_MAPPED_BYTES = 16 << 20
#: A smaller slice is cheap to copy. Sorting products by slice takes a pass for each.
_LEAST_PICKED_BYTES, _MOST_SLICES = 1 << 10, 128


def joined(call: Request) -> Plan:
    dims = call.result.dims
    if len(call.operands) == 1 or not call.result.size:
        return view() if call.result.size else Plan(kind=at.CONSTANT)
    rows = math.prod(dims[: call.attributes["axis"] % len(dims)])
    sizes = [operand.size // rows for operand in call.operands]
    pieces = indexing.Pieces(sum(sizes), len(sizes), sizes)
    return Plan(indexing.concatenate(), pieces, rows, zero_if_all=range(len(sizes)))


class _Lookup(NamedTuple):
    """Where the rows of a call lie in its table."""

    places: Places
    indices: Indices
    #: The most rows that can fall on one place
    most_repeats: int

    def guard(self, position: int) -> Guard | None:
        if self.indices.mode in ("clip", "wrap"):
            return None
        return Guard((position,), indexing.check_indices(self.indices), self.places)


def _lookup(call: Request, table: Shape, indices: Shape) -> _Lookup | None:
    """The rows form a tensor of `dims`, and each of those axes has a stride in both operands."""
    given, dims, mode = call.attributes, table.dims, "index"
    in_table = dense_strides(dims, item_bytes(table.dtype))
    outer: Sequence[int]
    indexed: Sequence[int]
    picked: Sequence[int]
    if call.op.name.startswith("take"):
        axis, batch, mode = (
            given["axis"],
            batch_rank(given["batch_dims"], len(indices.dims)),
            given["mode"],
        )
        if axis is None:
            dims, in_table, axis, batch = (table.elements,), [item_bytes(table.dtype)], 0, 0
        axis, each = axis % len(dims), dense_strides(indices.dims, item_bytes(indices.dtype))
        picked, indexed, after = indices.dims[batch:], [axis], dims[axis + 1 :]
        outer = (*dims[:axis], *picked)
        streams = (
            [*in_table[:axis], *[0] * len(picked)],
            [*each[:batch], *[0] * (axis - batch), *each[batch:]],
        )
    elif "axis" in given:
        axis, outer, after = given["axis"] % len(dims), indices.dims, ()
        picked, indexed = outer[axis : axis + 1], [axis]
        across = [0 if n == axis else stride for n, stride in enumerate(in_table)]
        streams = across, dense_strides(outer, item_bytes(indices.dtype))
    else:
        batch, (count, *outer) = given.get("batch_dims", 0), indices.dims
        picked, indexed, after = outer[batch:], range(batch, batch + count), dims[batch + count :]
        streams = (
            [*in_table[:batch], *[0] * len(picked)],
            dense_strides(outer, item_bytes(indices.dtype)),
        )
    if indices.size and any(dims[axis] == 0 for axis in indexed):
        return None  # which is an error
    apart = indices.size // len(indexed)
    axes = [Axis(dims[axis], in_table[axis], n * apart) for n, axis in enumerate(indexed)]
    nest = nest_of(levels_of(outer, streams), 2)
    places = Places(
        nest, math.prod(outer), math.prod(after), axes, indices.elements // len(indexed)
    )
    return _Lookup(places, Indices(indices.dtype, mode, len(axes)), math.prod(picked))


def _picked(call: Request, table: Shape, index: Value) -> Value | None:
    """The number of the slice, if the call takes one of a few matrices or is its gradient."""
    given, dims = call.attributes, table.dims
    if call.op.name.startswith("take"):
        axes = 1 if not index.dims and given["axis"] in (0, -len(dims)) else 0
        look_up = partial(call.builder.call, "take", axis=0, mode=given["mode"])
    else:
        is_one = "axis" not in given and not given.get("batch_dims") and len(index.dims) == 1
        axes, look_up = index.dims[0] if is_one else 0, partial(call.builder.call, "gather_nd")
    count = math.prod(dims[:axes])
    if not 0 < axes <= len(dims) - 2 or "float" not in table.dtype:
        return None
    if not 0 < count <= min(_MOST_SLICES, table.size // _LEAST_PICKED_BYTES):
        return None
    numbers = call.builder.constant(np.arange(count, dtype="int64").reshape(dims[:axes]))
    number: Value = look_up(numbers, index)
    return number


def _slices(table: Shape, one: Shape) -> _Lookup:
    """Where a slice lies in its table, given its number."""
    axis = Axis(table.size // one.size, one.size, 0)
    places = Places(nest_of([], 2), 1, one.elements, [axis], 1)
    return _Lookup(places, Indices("int64", "clip", 1), 1)


def gathered(call: Request) -> Plan | Values | None:
    table, indices = call.operands
    if number := _picked(call, table, call.inputs[1]):
        pick = Plan(kind=at.PICK, work=0, zero_if_any=(0,))
        picked: Value = call.builder.apply(pick, call.result, call.inputs[0], number)
        return picked
    if (lookup := _lookup(call, table, indices)) is None:
        return None
    places = lookup.places
    kernel = indexing.read_rows(lookup.indices, table.dtype, places.length == 1)
    work = call.result.size
    return Plan(kernel, places, places.rows, work=work, zero_if_any=(0,), guard=lookup.guard(1))


def combination(name: str, dtype: str) -> terms.Term:
    """An elementwise operator of two operands, as a term."""
    return terms.term_of(Op.get(name), terms.operands_of([dtype, dtype]), dtype, {})


def _written(lookup: _Lookup, rows: Shape, table: Shape, combiner: str | None, **rest: Any) -> Plan:
    places, dtype = lookup.places, rows.dtype
    fitting = at.SCRATCH_BYTES // 2 // indexing.precise_bytes(places.length)
    if combiner == "add" and fitting and lookup.most_repeats > _PLAIN_TERMS.get(dtype, math.inf):
        places = places._replace(capacity=1 << min(fitting, 2 * places.rows).bit_length() - 1)
        rest["scratch_bytes"] = places.capacity * indexing.precise_bytes(places.length)
        kernel = indexing.add_rows_precisely(lookup.indices, dtype, places.length == 1)
    else:
        term = combination(combiner, dtype) if combiner else None
        is_huge = term is not None and table.size >= _MAPPED_BYTES
        kernel = indexing.write_rows(lookup.indices, dtype, places.length == 1, term, is_huge)
    return Plan(kernel, places, work=rows.size, **rest)


def added_back(call: Request) -> Values | None:
    """The gradient of `take` or of a gather."""
    (rows, _, indices), table = call.inputs, call.operands[1]
    number = _picked(call, table, indices)
    lookup = _slices(table, rows.shape) if number else _lookup(call, table, indices.shape)
    if lookup is None:
        return None
    guard = None if number else lookup.guard(1)
    plan = _written(lookup, rows.shape, table, "add", guard=guard, zero_if_any=(0,))
    operands = [rows, number or indices]
    if table.elements <= SHORT < rows.shape.elements:
        # Machine code adds few terms to a sum one by one, but many as their finished result.
        plan.starts_from = len(operands)
        operands.append(call.builder.zeros(call.result))
    else:
        plan.accumulates, plan.sparse, plan.unpicks = True, True, number is not None
    total: Value = call.builder.apply(plan, call.result, *operands)
    return total


def scattered(call: Request) -> Plan | Values | None:
    (table, indices, rows), mode = call.operands, scatter_mode(call.op, call.attributes)
    if mode == "mean" or (lookup := _lookup(call, table, indices)) is None:
        return None
    guard = lookup.guard(1)
    assert guard is not None
    if not rows.size or (mode == "add" and call.inputs[2].is_zero):
        call.builder.check(guard, *call.inputs)
        return call.inputs[0]
    combiner = COMBINERS.get(mode)
    return _written(
        lookup,
        rows,
        table,
        combiner,
        guard=guard,
        reads=(2, 1, 0),
        starts_from=2,
        zero_if_all=(0, 2),
    )
