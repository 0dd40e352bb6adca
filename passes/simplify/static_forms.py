"""The static form of each operator that reads a shape, a count or a bound from an operand."""

from collections.abc import Callable, Sequence

import numpy as np

from relaylite import ops
from relaylite.ir.expr import Call, Constant, Expr
from relaylite.ir.op import Op
from relaylite.ops.registry import attributes


def static_form(call: Call, value_of: Callable[[Expr], Expr]) -> Call | None:
    """A call that does the same with those operands as attributes, if `value_of` makes constants
    of them. Raises OperandError if they are not valid as such."""
    op = call.op
    if not isinstance(op, Op):
        return None
    if op.name in ("arange", "collapse_sum_to"):
        return _rebuilt(op.name, call, [value_of(arg) for arg in call.args])
    if not (op.facts.sizing and op.name.startswith("dyn.")):
        return None
    positions, given = op.facts.sizing, attributes(op, call.attrs)
    for position in positions:
        value = value_of(call.args[position])
        if not isinstance(value, Constant):
            return None
        numbers = np.asarray(value.data)
        given[op.arguments[position].name] = numbers.item() if numbers.size == 1 else numbers
    operands = [arg for position, arg in enumerate(call.args) if position not in positions]
    return Op.get(op.name.removeprefix("dyn.")).call(*operands, **given)


def _rebuilt(name: str, call: Call, values: Sequence[Expr]) -> Call | None:
    """These two keep their operands, and their builders choose the static form for constants."""
    if name == "collapse_sum_to":
        return ops.collapse_sum_to(call.args[0], values[1]) if _all_known(values[1:]) else None
    start, stop, step = values
    return ops.arange(start, stop, step, call.attrs.dtype) if _all_known(values) else None


def _all_known(values: Sequence[Expr]) -> bool:
    return all(isinstance(value, Constant) for value in values)
