"""Operators that a user defines from a NumPy function and a gradient rule.

Neither is trusted: the function sees read-only arrays, and its result must have the very type
that the type rule promised, since a silent conversion would hide the mistake.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from relaylite.ir.dims import ANY
from relaylite.ir.dtypes import RUNNABLE_DTYPES
from relaylite.ir.errors import OperandError, RelayError
from relaylite.ir.expr import Call, Expr, as_expr
from relaylite.ir.op import GRADIENT, NAMED_TYPE_RULES, Op, TypeRule
from relaylite.ir.types import TensorType, TupleType, Type
from relaylite.ops.broadcasting import collapse_sum_like
from relaylite.ops.registry import (
    BUILT_IN,
    Contributions,
    attributes,
    free_name,
    named_after,
    type_of_arrays,
)


def custom_op(
    name: str,
    function: Callable[..., Any],
    gradient: Callable[..., Contributions | Expr] | None = None,
    *,
    type_rule: Callable[..., Type] | None = None,
) -> Callable[..., Call]:
    """Define an operator, and return its builder: `builder(*operands, **attributes)`.

    `function(*arrays, **attributes)` computes it, and must have no effect.

    `gradient(dy, y, *operands, **attributes)` builds what the result's gradient `dy` adds to that
    of each operand: a list with an expression, or None, for each. It serves forward mode too.

    `type_rule(*operand_types, **attributes)` gives the result's type. Without one the operator is
    elementwise: its operands broadcast, and gradients are summed back to their shapes.

    Defining a name again replaces the operator.
    """
    if not isinstance(name, str) or not name:
        raise RelayError(f"custom_op: expected a name such as 'my.softplus', got {name!r}")
    free_name(name)
    if name in BUILT_IN:
        raise RelayError(f"custom_op: {name} is a built-in operator: choose another name")
    for role, given in (("function", function), ("gradient", gradient), ("type_rule", type_rule)):
        if not callable(given) and (given is not None or role == "function"):
            raise RelayError(f"custom_op: {name}: {role}: expected a callable, got {given!r}")
    op = Op.find(name) or Op(name)
    op.description = f"The custom operator {name}."
    op.attrs_type_key = "DictAttrs"
    op.type_rule = _typing(op, type_rule)
    op.reference = _checked(op, function)
    op.reset_attr(GRADIENT)
    if gradient is not None:
        op.set_attr(GRADIENT, _differentiating(op, gradient, is_elementwise=type_rule is None))
    return named_after(op, partial(Op.call, op))  # A closure would not pickle.


def _typing(op: Op, rule: Callable[..., Type] | None) -> TypeRule:
    if rule is None:
        return NAMED_TYPE_RULES["Broadcast"]
    return lambda types, attrs: rule(*types, **attributes(op, attrs))


def _differentiating(
    op: Op, rule: Callable[..., Any], *, is_elementwise: bool
) -> Callable[[Call, Expr], Contributions]:
    def contributions(call: Call, dy: Expr) -> Contributions:
        given = rule(dy, call, *call.args, **attributes(op, call.attrs))
        listed: Sequence[Any] = given if isinstance(given, list | tuple) else [given]
        if not is_elementwise or len(listed) == 1 or len(listed) != len(call.args):
            return listed
        return [
            None if dx is None else collapse_sum_like(as_expr(dx), x)
            for dx, x in zip(listed, call.args, strict=True)
        ]

    return contributions


def _checked(op: Op, function: Callable[..., Any]) -> Callable[..., Any]:
    def reference(*operands: Any, **given: Any) -> Any:
        assert op.type_rule is not None
        expected = op.type_rule(list(map(type_of_arrays, operands)), op.make_attrs(given))
        try:
            result = function(*map(_read_only, operands), **given)
        except Exception as error:
            raise OperandError(f"its function raised {type(error).__name__}: {error}") from error
        if not _fits(result, expected):
            raise OperandError(f"its function returned {_shown(result)}: expected {expected}")
        return _copied(result)

    return reference


def _read_only(value: Any) -> Any:
    if isinstance(value, tuple):
        return tuple(map(_read_only, value))
    view = value.view()
    view.flags.writeable = False
    return view


def _copied(value: Any) -> Any:
    """The function may write to the array that it returned, when it is next called."""
    return tuple(map(_copied, value)) if isinstance(value, tuple | list) else np.array(value)


def _is_tensor(value: Any) -> bool:
    return isinstance(value, np.ndarray | np.generic) and value.dtype.name in RUNNABLE_DTYPES


def _fits(value: Any, expected: Type) -> bool:
    if isinstance(expected, TupleType):
        is_tuple = isinstance(value, tuple | list) and len(value) == len(expected.fields)
        return is_tuple and all(map(_fits, value, expected.fields))
    if not isinstance(expected, TensorType):
        return False
    if type(value) in (bool, int, float):  # A Python number has no width of its own.
        return not expected.shape and np.result_type(value, expected.dtype) == expected.dtype
    return (
        _is_tensor(value)
        and (value.dtype.name, value.ndim) == (expected.dtype, len(expected.shape))
        and all(dim in (ANY, size) for dim, size in zip(expected.shape, value.shape, strict=True))
    )


def _shown(value: Any) -> str:
    if isinstance(value, tuple | list):
        return f"({', '.join(map(_shown, value))})"
    if _is_tensor(value):
        return str(type_of_arrays(value))
    kind = f"{value.dtype} array" if isinstance(value, np.ndarray) else type(value).__name__
    return "None" if value is None else f"a value of type {kind}"
