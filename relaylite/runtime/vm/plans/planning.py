"""Chooses the family of plans for an operator call.

A planner gives a Plan, or None to leave the call to the NumPy reference. A new kind of kernel needs
its code in kernels/ and its planner here, and nothing in native/.
"""

from collections.abc import Callable, Sequence

import numpy as np

from relaylite.runtime.vm import layout as at
from relaylite.runtime.vm.kernels import formulas, loops
from relaylite.runtime.vm.memory import immortal_tensor
from relaylite.runtime.vm.plans import indexing, maps, products, reductions
from relaylite.runtime.vm.plans.plan import Plan, Request, view

#: operator -> the operand of which it reads only the shape and dtype
SHAPE_OPERAND = {
    **dict.fromkeys(("zeros_like", "ones_like", "full_like", "shape_of", "ndarray_size"), 0),
    **dict.fromkeys(("collapse_sum_like", "broadcast_to_like", "reshape_like", "cast_like"), 1),
    **dict.fromkeys(("slice_like", "take_backward"), 1),
}
IDENTITIES = ("stop_gradient", "annotation.checkpoint", "annotation.stop_fusion")
#: Operators that change nothing when the result has the type of the first operand.
UNCHANGED_BY_TYPE = {
    *("collapse_sum_like", "collapse_sum_to", "broadcast_to_like", "broadcast_to"),
    *("reshape", "reshape_like", "contrib_reverse_reshape", "expand_dims", "squeeze"),
    *("nn.batch_flatten", "copy", "cast", "cast_like"),
}

#: Operators that can add their result to an existing tensor.
ACCUMULATING = ("nn.dense", "nn.matmul", "nn.batch_matmul", "take_backward")


def has_flat_kernel(name: str, dtypes: Sequence[str]) -> bool:
    """Whether an operator is elementwise, and has a kernel for operands of these dtypes."""
    return name != "cast" and "float16" not in dtypes and formulas.has_formula(name, dtypes[-1])


_CASTS = ("cast", "cast_like", "broadcast_to", "broadcast_to_like", "full", "full_like")
_REDUCTIONS = (*loops.REDUCTIONS, "argmax", "argmin", "collapse_sum_like", "collapse_sum_to")

PLANNERS: dict[str, Callable[[Request], Plan | None]] = {
    **dict.fromkeys(formulas.FORMULAS, maps.elementwise),
    **dict.fromkeys(UNCHANGED_BY_TYPE, lambda call: view()),
    **dict.fromkeys(_CASTS, maps.converted),
    **dict.fromkeys(_REDUCTIONS, reductions.reduction),
    **dict.fromkeys(
        ("transpose", "split", "strided_slice", "slice_like", "reverse"), maps.rearranged
    ),
    **dict.fromkeys(("nn.softmax", "nn.log_softmax"), reductions.softmax),
    **dict.fromkeys(("concatenate", "stack"), indexing.joined),
    **dict.fromkeys(("take", "take_backward"), indexing.indexed),
    **dict.fromkeys(("nn.dense", "nn.matmul", "nn.batch_matmul"), products.product),
    "nn.bias_add": maps.bias_add,
}


def _constant(call: Request, most_bytes: int) -> Plan | None:
    """A result that the operands' shapes decide. It is kept for as long as its plan."""
    if call.op.name in ("zeros", "zeros_like"):
        return Plan(kind=at.CONSTANT)
    if call.result.size > most_bytes:
        return None
    assert call.op.reference is not None
    value = call.op.reference(*(operand.zeros for operand in call.operands), **call.attributes)
    array = np.array(value, call.result.dtype, order="C")
    return Plan(kind=at.CONSTANT, value=immortal_tensor(array))


def plan_call(call: Request, site_has_plans: bool) -> Plan | None:
    name = call.op.name
    if name in ("zeros", "zeros_like", "ones", "ones_like", "shape_of", "ndarray_size"):
        plan = _constant(call, at.SMALL_BYTES if site_has_plans else at.MAX_PENDING_BYTES)
    else:
        plan = PLANNERS[name](call) if name in PLANNERS and call.result.size else None
    if plan is None:
        return None
    plan.result = call.result
    if plan.reads is None:
        plan.reads = [n for n in range(len(call.operands)) if n != SHAPE_OPERAND.get(name)]
    if plan.work is None:
        plan.work = max(shape.size for shape in (*call.operands, call.result))
    return plan
