"""Chooses how to compute an operator call: by a kernel, or by the operator's expansion.

A planner gives a Plan, or the Values of steps that it has added to the call's builder, or None to
decline. What has no expansion either is left to its NumPy reference, which for a built-in operator
happens only when the call is an error. A new kind of kernel needs its code in kernels/ and its
planner here, and nothing in native/.
"""

from typing import Any

import numpy as np

from relaylite import ops
from relaylite.ir.facts import Movement
from relaylite.ir.op import Op
from relaylite.ops.expanding import without_measure
from relaylite.ops.registry import BUILT_IN
from relaylite.runtime.vm import layout as at
from relaylite.runtime.vm.kernels.reductions import REDUCTIONS, SOFTMAXES
from relaylite.runtime.vm.plans import (
    compositions,
    convolution,
    indexing,
    maps,
    products,
    random,
    reductions,
    searching,
    slices,
    taps,
)
from relaylite.runtime.vm.plans.builder import Planner, Request, Values
from relaylite.runtime.vm.plans.plan import Plan, view


def _product(call: Request) -> Plan | Values | None:
    return (products.product(call) if call.result.size else None) or maps.plain_product(call)


#: The primitives: operators with kernels of their own. The facts of any other choose its planner.
_PRIMITIVES: dict[str, Planner] = {
    **dict.fromkeys(REDUCTIONS, reductions.reduction),
    **dict.fromkeys(("collapse_sum_like", "collapse_sum_to"), reductions.collapsed),
    **dict.fromkeys(SOFTMAXES, reductions.softmax),
    **dict.fromkeys(("cumsum", "cumprod"), reductions.scan),
    **dict.fromkeys(("argsort", "topk"), reductions.ordered),
    **dict.fromkeys(("concatenate", "stack"), indexing.joined),
    **dict.fromkeys(("take", "gather", "gather_nd"), indexing.gathered),
    **dict.fromkeys(
        ("take_backward", "gather_backward", "gather_nd_backward"), indexing.added_back
    ),
    **dict.fromkeys(
        ("scatter", "scatter_add", "scatter_elements", "scatter_nd"), indexing.scattered
    ),
    **dict.fromkeys(("nn.dense", "nn.matmul", "nn.batch_matmul"), _product),
    **convolution.PLANNERS,
    **taps.PLANNERS,
    **random.PLANNERS,
    "searchsorted": searching.searchsorted,
    "slice_shape": slices.measured,
    "dyn.strided_slice": slices.read,
    "strided_set": slices.written,
    "slice_backward": slices.added_back,
    "arange": maps.arange,
    "nn.bias_add": maps.bias_add,
    "reinterpret": lambda call: view(),
}


def _planner_of(op: Op) -> Planner | None:
    facts = op.facts
    if BUILT_IN.get(op.name) is op and op.name in _PRIMITIVES:
        return _PRIMITIVES[op.name]
    if facts.movement >= Movement.RESHAPE:
        return lambda call: view()
    if facts.movement == Movement.STRIDED:
        return maps.rearranged
    if facts.converts:
        return maps.converted
    return maps.elementwise if facts.formula else None


def _folded(call: Request) -> Values | None:
    """A small result that is known already, as sizes are, kept for as long as its plan."""
    facts = call.op.facts
    if len(call.results) != 1 or call.result.size > at.SMALL_BYTES or call.field is not None:
        return None
    if call.op.name not in BUILT_IN or call.op.is_stateful:
        return None
    arrays: list[Any] = []
    for position, value in enumerate(call.inputs):
        if value.known is None and position not in facts.shape_only:
            return None
        blank = value.known is None
        arrays.append(
            np.broadcast_to(np.zeros((), value.dtype), value.dims) if blank else value.known
        )
    attrs = call.op.make_attrs(without_measure(call.attributes))
    result = ops.evaluate(call.op, compositions.regrouped(call.op, arrays, tuple), attrs)
    return (
        tuple(map(call.builder.constant, result))
        if isinstance(result, tuple)
        else call.builder.constant(result)
    )


def plan_call(call: Request) -> Plan | Values | None:
    facts = call.op.facts
    if facts.fill == 0:
        return call.builder.zeros(call.result)
    if (known := _folded(call)) is not None:
        return known
    if facts.measure and "measured" not in call.attributes:
        if (measured := compositions.measure(call)) is None:
            return None
        call = call._replace(attributes=call.attributes | {"measured": measured})
    planner = _planner_of(call.op)
    answer = planner(call) if planner else None
    return compositions.composed(call) if answer is None else answer
