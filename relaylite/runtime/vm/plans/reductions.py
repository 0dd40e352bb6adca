"""Plans that run along some axes: sums, extremes and softmaxes."""

import math
from collections.abc import Sequence

from relaylite.ops.reductions import reduced_axes
from relaylite.runtime.vm.kernels import loops
from relaylite.runtime.vm.plans.builder import Request
from relaylite.runtime.vm.plans.plan import Plan, view

_FLOATS = ("float32", "float64")


def _around(dims: Sequence[int], axes: Sequence[int]) -> tuple[int, loops.Extents] | None:
    """`dims` as three extents with `axes` in the middle, if they are adjacent."""
    long = sorted(axis for axis in axes if dims[axis] != 1)
    first, stop = (long[0], long[-1] + 1) if long else (len(dims), len(dims))
    if any(dims[axis] != 1 and axis not in long for axis in range(first, stop)):
        return None
    return math.prod(dims[:first]), loops.Extents(
        math.prod(dims[first:stop]), math.prod(dims[stop:])
    )


def _axes_of(call: Request) -> Sequence[int]:
    dims = call.operands[0].dims
    if call.op.name.startswith("collapse_sum"):
        aligned = (1,) * (len(dims) - len(call.result.dims)) + call.result.dims
        return [axis for axis, size in enumerate(aligned) if size == 1]
    return reduced_axes(len(dims), call.attributes["axis"], call.attributes["exclude"])


def reduction(call: Request) -> Plan | None:
    name = "sum" if call.op.name.startswith("collapse_sum") else call.op.name
    source = call.operands[0]
    if (source.dtype, source.size) == (call.result.dtype, call.result.size) and name[:3] != "arg":
        return view()
    around = _around(source.dims, _axes_of(call))
    if around is None or source.dtype not in _FLOATS or not source.size:
        return None
    outer, extents = around
    if outer * extents.inner != math.prod(call.result.dims):
        return None
    if name in loops.REDUCTIONS:
        reduce = loops.reduce_rows if extents.inner == 1 else loops.reduce_columns
        return Plan(reduce(name, source.dtype), extents, outer, zero_if_any=(0,))
    if extents.inner != 1 or call.attributes["select_last_index"]:
        return None
    relation = "greater" if name == "argmax" else "less"
    return Plan(loops.arg_extreme(relation, source.dtype), extents, outer)


def softmax(call: Request) -> Plan | None:
    dims = call.result.dims
    around = _around(dims, [call.attributes["axis"] % len(dims)])
    if around is None or around[1].inner != 1 or call.result.dtype not in _FLOATS:
        return None
    outer, extents = around
    return Plan(loops.softmax(call.op.name == "nn.log_softmax", call.result.dtype), extents, outer)
