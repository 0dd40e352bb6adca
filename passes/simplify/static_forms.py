"""The static form of each operator that reads a shape, a count or a bound from an operand."""

from collections.abc import Callable, Sequence

from relaylite import ops
from relaylite.ir.expr import Call, Constant, Expr
from relaylite.ir.op import Op
from relaylite.ops.expanding import static_call
from relaylite.ops.registry import attributes


def static_form(call: Call, value_of: Callable[[Expr], Expr]) -> Call | None:
    """A call that does the same with those operands as attributes, if `value_of` makes constants
    of them. Raises OperandError if they are not valid as such."""
    op = call.op
    if not isinstance(op, Op):
        return None
    if op.name in ("arange", "collapse_sum_to"):
        return _rebuilt(op.name, call, [value_of(arg) for arg in call.args])
    operands = [value_of(x) if n in op.facts.sizing else x for n, x in enumerate(call.args)]
    return static_call(op, operands, attributes(op, call.attrs))


def _rebuilt(name: str, call: Call, values: Sequence[Expr]) -> Call | None:
    """These two keep their operands, and their builders choose the static form for constants."""
    if name == "collapse_sum_to":
        return ops.collapse_sum_to(call.args[0], values[1]) if _all_known(values[1:]) else None
    start, stop, step = values
    return ops.arange(start, stop, step, call.attrs.dtype) if _all_known(values) else None


def _all_known(values: Sequence[Expr]) -> bool:
    return all(isinstance(value, Constant) for value in values)
