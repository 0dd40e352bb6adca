"""Plans for pooling, resizing and their kin: a pass of a taps kernel along each changed axis."""

import math
from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np

from relaylite.ir.dtypes import is_float
from relaylite.ops import image, taps
from relaylite.ops.nn import padding
from relaylite.ops.nn.pooling import WINDOWS, Windows
from relaylite.ops.nn.windows import RANKS
from relaylite.ops.taps import Taps, TapsByAxis
from relaylite.runtime.vm.kernels import taps as kernels
from relaylite.runtime.vm.kernels.nests import lanes_for
from relaylite.runtime.vm.kernels.simd import item_bytes
from relaylite.runtime.vm.plans.builder import Builder, Planner, Request, Value
from relaylite.runtime.vm.plans.plan import Plan

#: Sums of more taps than this are made in float64.
_FEW_TAPS = 256
_JOINED_TAPS = 1 << 15


def _cast(builder: Builder, x: Value, dtype: str) -> Value:
    converted: Value = builder.call("cast", x, dtype=dtype)
    return converted


def _held_in(dtype: str) -> str:
    """A dtype that kernels have, and that keeps every value of this one."""
    return {"float16": "float32", "bool": "uint8"}.get(dtype, dtype)


def _pass(x: Value, axis: int, table: Taps, kernel: Any, *options: Any, empty: Any = 0) -> Plan:
    """A kernel's pass along one axis of a tensor like `x`, whatever its size there."""
    outer, inner = math.prod(x.dims[:axis]), math.prod(x.dims[axis + 1 :])
    size, across = item_bytes(x.dtype), inner == 1
    bits = np.array(empty, x.dtype).view(f"int{8 * size}").item()
    sources = table.sources * (inner * size)
    parameters = kernels.Table(
        outer, table.length, table.places, inner, table.starts, sources, table.weights, bits
    )
    parts = -(-outer // lanes_for(x.dtype)) if across else outer
    work = outer * inner * (len(sources) + table.places) * (16 if across else size)
    return Plan(kernel(x.dtype, across, *options), parameters, parts, work=work)


def _along(builder: Builder, plan: Plan, axis: int, size: int, x: Value, *others: Value) -> Value:
    shape = builder.shape((*x.dims[:axis], size, *x.dims[axis + 1 :]), x.dtype)
    result: Value = builder.apply(plan, shape, x, *others)
    return result


def _changing(tables: TapsByAxis) -> dict[int, Taps]:
    return {axis: table for axis, table in tables.items() if not table.is_identity}


def weighted_sums(builder: Builder, x: Value, tables: TapsByAxis) -> Value:
    for axis in taps.cheapest_order(_changing(tables)):
        table = tables[axis]
        plan = _pass(x, axis, table, kernels.sums, bool((table.weights != 1).any()))
        plan.zero_if_any = (0,)
        x = _along(builder, plan, axis, table.places, x)
    return x


def _summed_in(dtype: str, tables: TapsByAxis) -> str:
    is_short = all(table.counts.max(initial=0) <= _FEW_TAPS for table in tables.values())
    return _held_in(dtype) if is_float(dtype) and is_short else "float64"


def _maxima(builder: Builder, axis: int, table: Taps, empty: Any, *operands: Value) -> Value:
    plan = _pass(operands[0], axis, table, kernels.maxima, len(operands) > 1, empty=empty)
    return _along(builder, plan, axis, table.places, *operands)


def _windows(call: Request) -> Windows:
    return WINDOWS[call.op.name](call.operands[-1].dims, **call.attributes)


def _max_pool(call: Request) -> Value:
    builder, dtype, tables = call.builder, call.result.dtype, _changing(_windows(call).taps)
    x = _cast(builder, call.inputs[0], _held_in(dtype))
    for axis in taps.cheapest_order(tables):
        x = _maxima(builder, axis, tables[axis], taps.empty_maximum(dtype), x)
    return _cast(builder, x, dtype)


def _stages(builder: Builder, x: Value, tables: TapsByAxis) -> Sequence[tuple[int, Value]]:
    """Each axis, with what is pooled along it. Starting from the last keeps ties in row order."""
    stages: list[tuple[int, Value]] = []
    for axis in sorted(tables, reverse=True):
        if stages:
            done = stages[-1][0]
            x = _maxima(builder, done, tables[done], taps.empty_maximum(x.dtype), x)
        stages.append((axis, x))
    return stages


def _are_joinable(tables: TapsByAxis) -> bool:
    """Whether the axes are adjacent, and one table for them all would be small."""
    if len(tables) < 2 or max(tables) - min(tables) >= len(tables):
        return False
    elements = math.prod(table.length for table in tables.values())
    return math.prod(len(t.sources) for t in tables.values()) <= min(3 * elements, _JOINED_TAPS)


def _max_pool_grad(call: Request) -> Value:
    builder, dtype, tables = call.builder, call.result.dtype, _changing(_windows(call).taps)
    held = "int32" if dtype == "bool" else _held_in(dtype)
    dy, x = (_cast(builder, operand, held) for operand in call.inputs)
    if _are_joinable(tables):  # which saves pooling again to find the maxima of each row
        first, last = min(tables), max(tables)
        tables = {first: reduce(Taps.joined, (tables[axis] for axis in sorted(tables)))}
        dy, x = (
            t.reshaped((*t.dims[:first], math.prod(t.dims[first : last + 1]), *t.dims[last + 1 :]))
            for t in (dy, x)
        )
    for axis, data in reversed(_stages(builder, x, tables)):
        plan = _pass(data, axis, tables[axis], kernels.add_at_maxima)
        plan.accumulates, plan.zero_if_any = True, (0,)
        dy = builder.apply(plan, data.shape, dy, data)
    return _cast(builder, dy.reshaped(call.result.dims), dtype)


def _max_pool_indices(call: Request) -> Value:
    builder, (x,), tables = call.builder, call.inputs, _changing(_windows(call).taps)
    # The positions ride along in a tensor of the data's dtype, whose bits the kernel only moves.
    wide = "float64" if is_float(x.dtype) else "uint64" if x.dtype == "uint64" else "int64"
    found = builder.constant(np.arange(x.shape.elements, dtype=np.int64).reshape(x.dims).view(wide))
    for axis, data in _stages(builder, _cast(builder, x, wide), tables):
        found = _maxima(builder, axis, tables[axis], np.int64(-1).view(wide), data, found)
    return found.seen_as(call.result)


def _avg_pool(call: Request) -> Value:
    builder, (tables, divisors) = call.builder, _windows(call)
    is_grad, dtype = call.op.name.endswith("_grad"), call.result.dtype
    if "adaptive" in call.op.name and not is_grad and divisors.size == 1:
        mean: Value = builder.call("mean", call.inputs[0], axis=list(tables), keepdims=True)
        return mean
    tables = taps.transposed(tables) if is_grad else tables
    x = _cast(builder, call.inputs[0], _summed_in(dtype, tables))
    is_even = (divisors == divisors.flat[0]).all()
    counts = builder.constant(np.array(divisors.flat[0] if is_even else divisors, x.dtype))
    if is_grad:
        return _cast(
            builder, weighted_sums(builder, builder.call("divide", x, counts), tables), dtype
        )
    return _cast(builder, builder.call("divide", weighted_sums(builder, x, tables), counts), dtype)


def _resize(call: Request) -> Value:
    builder, (x,), result = call.builder, call.inputs, call.result
    tables, outside = image.sampling(x.dims, result.dims, **call.attributes)
    dtype = image.working_dtype(x.dtype, result.dtype, call.attributes["method"])
    y = weighted_sums(builder, _cast(builder, x, _held_in(dtype)), tables)

    def number(value: float) -> Value:
        return builder.constant(np.array(value).astype(dtype).astype(y.dtype))

    if outside is not None:
        filler = number(call.attributes["extrapolation_value"])
        y = builder.call("where", builder.constant(outside), filler, y)
    if is_float(dtype) and not is_float(result.dtype):
        lowest, highest = image.integer_range(result.dtype)
        whole = builder.call("floor", builder.call("add", y, number(0.5)))
        y = builder.call("clip", whole, a_min=lowest, a_max=highest)
    return _cast(builder, y, result.dtype)


def _summed_back(builder: Builder, dy: Value, forward: TapsByAxis) -> Value:
    tables = taps.transposed(forward)
    wide = _cast(builder, dy, _summed_in(dy.dtype, tables))
    return _cast(builder, weighted_sums(builder, wide, tables), dy.dtype)


def _resize_grad(call: Request) -> Value | None:
    dy, x, region = call.inputs
    if region.known is None:
        return None
    sampling = image.sampling(x.dims, dy.dims, region.known.tolist(), **call.attributes)
    return _summed_back(call.builder, dy, sampling.taps)


def _pad_grad(call: Request) -> Value:
    dy, x = call.inputs
    return _summed_back(call.builder, dy, padding.copies(x.dims, **call.attributes))


def _pooling_planner(name: str) -> Planner:
    if "avg" in name:
        return _avg_pool
    if name.endswith("_indices"):
        return _max_pool_indices
    return _max_pool_grad if name.endswith("_grad") else _max_pool


PLANNERS: dict[str, Planner] = {
    **{name: _pooling_planner(name) for name in WINDOWS},
    **{f"image.resize{rank}d": _resize for rank in RANKS},
    "image.resize_grad": _resize_grad,
    "nn.pad_grad": _pad_grad,
}
