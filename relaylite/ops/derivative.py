"""`grad`, the one operator whose operand is a function. Executors expand it before they run."""

from collections.abc import Sequence
from typing import Any

from relaylite.ir.attrs import Schema
from relaylite.ir.errors import OperandError
from relaylite.ir.expr import Call, Expr
from relaylite.ir.op import Op
from relaylite.ir.type_traversal import type_post_order
from relaylite.ir.types import FuncType, RefType, TupleType, Type
from relaylite.ops import fields
from relaylite.ops.registry import OF_FUNCTIONS


def grad(function: Expr, wrt: Sequence[int] | None = None) -> Call:
    """A function of the same parameters that gives `(value, (gradient, ...))`, as `gradient` does.

    `wrt` lists positions, by default all. The free variables of `function` are constants to this
    derivative, and variables to any derivative around it.
    """
    return GRAD.call(function, wrt=wrt)


def chosen_positions(wrt: Sequence[int] | None, count: int) -> tuple[int, ...]:
    if wrt is None:
        return tuple(range(count))
    if not all(-count <= position < count for position in wrt):
        raise OperandError(f"wrt: expected positions below {count}, got {list(wrt)}")
    positions = tuple(position % count for position in wrt)
    if len(set(positions)) < len(positions):
        raise OperandError(f"wrt lists a parameter twice: {list(wrt)}")
    return positions


def _grad_type(operands: Sequence[Type], attrs: Any) -> Type:
    (function,) = operands
    if not isinstance(function, FuncType):
        raise OperandError(f"expected a function, got {function}")
    params = function.arg_types
    chosen = [params[n] for n in chosen_positions(attrs.wrt, len(params))]
    for param in chosen:
        if any(isinstance(part, FuncType | RefType) for part in type_post_order(param)):
            raise OperandError(
                f"a parameter of type {param} has no derivative: leave it out of wrt"
            )
    return FuncType(params, TupleType([function.ret_type, TupleType(chosen)]))


GRAD = OF_FUNCTIONS["grad"] = Op("grad", "The function that gives another's value and gradients.")
GRAD.add_argument("function", "Function", "")
GRAD.num_inputs = 1
GRAD.schema = Schema("relaylite.attrs.GradAttrs", wrt=fields.integers(None))
GRAD.attrs_type_key = GRAD.schema.type_key
GRAD.type_rule = _grad_type
