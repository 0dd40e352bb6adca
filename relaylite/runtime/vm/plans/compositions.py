"""Plans a call as the steps of its operator's expansion. See `ops.expanding`."""

from collections.abc import Callable
from typing import Any

import numpy as np

from relaylite.ir.expr import Call, Constant, Expr, Tuple, TupleGetItem, typed_var
from relaylite.ir.op import Op
from relaylite.ir.tensor import Array, NDArray
from relaylite.ir.traversal import post_order
from relaylite.ir.types import TensorType, TupleType
from relaylite.ops.expanding import expanded
from relaylite.runtime.vm.plans.builder import Request, Values


def composed(call: Request) -> Values | None:
    result = _built(call, lambda operands: expanded(call.op, operands, call.attributes))
    chosen: Values | None = result if result is None or call.field is None else result[call.field]
    return chosen


def measure(call: Request) -> Array | None:
    """The operator's measure, if what is known of the operands settles it."""
    rule = call.op.facts.measure
    assert rule is not None
    if not call.op.facts.sizing or any(call.inputs[n].known is None for n in call.op.facts.sizing):
        return None
    known: Array | None = _built(call, lambda operands: rule(*operands, **call.attributes)).known
    return known


def regrouped(op: Op, flat: list[Any], group: Callable[[list[Any]], Any]) -> list[Any]:
    """An operator's operands, from the tensors in them. At most one is a tuple."""
    for position, argument in enumerate(op.arguments):
        if argument.type_info == "Tuple":
            end = position + 1 + len(flat) - op.num_inputs
            return [*flat[:position], group(flat[position:end]), *flat[end:]]
    return flat


def _built(call: Request, spell: Callable[[list[Expr]], Expr | None]) -> Any:
    values: dict[Expr, Any] = {}
    for position, value in enumerate(call.inputs):
        if position in call.op.facts.sizing and value.known is not None:
            values[Constant(NDArray(value.known))] = value
        else:
            values[typed_var("x", TensorType(value.dims, value.dtype))] = value
    body = spell(regrouped(call.op, list(values), _typed_tuple))
    if body is None:
        return None
    for node in post_order(body):
        if isinstance(node, Call):
            assert isinstance(node.op, Op)
            values[node] = call.builder.call_with(
                node.op, node.attrs, [values[x] for x in node.args]
            )
        elif isinstance(node, Tuple):
            values[node] = tuple(values[field] for field in node.fields)
        elif isinstance(node, TupleGetItem):
            values[node] = values[node.tuple_value][node.index]
        elif isinstance(node, Constant) and node not in values:
            values[node] = call.builder.constant(np.asarray(node.data))
    return values[body]


def _typed_tuple(fields: list[Expr]) -> Expr:
    return Tuple(fields).known_as(TupleType([field.checked_type for field in fields]))
