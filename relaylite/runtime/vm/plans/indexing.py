"""Plans that move whole rows: `concatenate`, `take` and its gradient."""

import math

from relaylite.runtime.vm.kernels import indexing
from relaylite.runtime.vm.kernels.simd import item_bytes
from relaylite.runtime.vm.plans.builder import Request
from relaylite.runtime.vm.plans.plan import Guard, Plan


def joined(call: Request) -> Plan:
    dims = call.result.dims
    rows = math.prod(dims[: call.attributes["axis"] % len(dims)])
    sizes = [operand.size // rows for operand in call.operands]
    return Plan(indexing.concatenate(), indexing.Pieces(sum(sizes), len(sizes), sizes), rows)


def indexed(call: Request) -> Plan | None:
    *_, table, indices = call.operands
    axis = call.attributes["axis"]
    if call.attributes["mode"] == "index":
        return None
    if call.attributes["batch_dims"] or indices.dtype not in ("int32", "int64") or not table.size:
        return None
    dims = (math.prod(table.dims),) if axis is None else table.dims
    axis = (axis or 0) % len(dims)
    adds, mode = call.op.name == "take_backward", call.attributes["mode"]
    if adds and table.dtype not in ("float32", "float64"):
        return None
    row_bytes = math.prod(dims[axis + 1 :]) * item_bytes(table.dtype)
    sizes = indexing.Table(dims[axis], row_bytes, math.prod(indices.dims))
    kernel = indexing.move_rows(indices.dtype, mode == "wrap", table.dtype if adds else None)
    plan = Plan(kernel, sizes, math.prod(dims[:axis]), zero_if_any=(0,))
    plan.accumulates = plan.sparse = adds
    plan.work = (call.operands[0] if adds else call.result).size
    if mode == "fast":
        check = indexing.check_indices(indices.dtype)
        plan.guard = Guard([len(call.operands) - 1], check, sizes, sizes.indices)
    return plan
