"""Chooses the family of plans for an operator call.

A planner gives a Plan, or None to leave the call to the NumPy reference. A new kind of kernel needs
its code in kernels/ and its planner here, and nothing in native/.
"""

from collections.abc import Callable

import numpy as np

from relaylite.ir.facts import Movement
from relaylite.ops.registry import BUILT_IN
from relaylite.runtime.vm import layout as at
from relaylite.runtime.vm.kernels import loops
from relaylite.runtime.vm.memory import immortal_tensor
from relaylite.runtime.vm.plans import indexing, maps, products, reductions
from relaylite.runtime.vm.plans.builder import Request, Values
from relaylite.runtime.vm.plans.plan import Plan, view

_Planner = Callable[[Request], Plan | None]
_REDUCTIONS = (*loops.REDUCTIONS, "argmax", "argmin", "collapse_sum_like", "collapse_sum_to")

#: The operators with kernels of their own. The facts of the others choose their planner.
_PRIMITIVES: dict[str, _Planner] = {
    **dict.fromkeys(_REDUCTIONS, reductions.reduction),
    **dict.fromkeys(("nn.softmax", "nn.log_softmax"), reductions.softmax),
    **dict.fromkeys(("concatenate", "stack"), indexing.joined),
    **dict.fromkeys(("take", "take_backward"), indexing.indexed),
    **dict.fromkeys(("nn.dense", "nn.matmul", "nn.batch_matmul"), products.product),
    "nn.bias_add": maps.bias_add,
}


def _by_facts(call: Request) -> Plan | None:
    facts = call.op.facts
    if facts.movement >= Movement.RESHAPE:
        return view()
    if facts.movement == Movement.STRIDED:
        return maps.rearranged(call)
    if facts.converts:
        return maps.converted(call)
    return maps.elementwise(call) if facts.formula else None


def _constant(call: Request) -> Plan | None:
    """A result that the operands' shapes decide. It is kept for as long as its plan."""
    if call.op.facts.fill == 0:
        return Plan(kind=at.CONSTANT)
    if call.result.size > at.MAX_PENDING_BYTES:
        return None
    assert call.op.reference is not None
    blanks = (np.broadcast_to(np.zeros((), x.dtype), x.dims) for x in call.operands)
    value = call.op.reference(*blanks, **call.attributes)
    array = np.array(value, call.result.dtype, order="C")
    return Plan(kind=at.CONSTANT, value=immortal_tensor(array))


def plan_call(call: Request) -> Plan | Values | None:
    if len(call.results) != 1 or (call.field is None and call.op.name == "split"):
        return None
    if call.op.name in BUILT_IN and len(call.op.facts.shape_only) == len(call.operands):
        return _constant(call)
    return _PRIMITIVES.get(call.op.name, _by_facts)(call) if call.result.size else None
