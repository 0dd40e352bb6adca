"""Operators by which a program prints and raises. Each is an effect, so it runs once, in order.

A `message` is a template for `str.format`, whose fields are the call's values by position.
"""

import builtins
import string
import sys
from collections.abc import Callable
from typing import Any

from relaylite import ops
from relaylite.ir.attrs import Schema
from relaylite.ir.errors import OperandError, Raised
from relaylite.ir.expr import Call, Expr, Let, Tuple, TupleWrapper, Var
from relaylite.ir.facts import Fails, Movement
from relaylite.ir.types import UNIT, TensorType, TupleType, Type, scalar_type
from relaylite.ops import fields
from relaylite.ops.registry import OpPattern, defop

__all__ = ["check", "debug"]


def debug(
    *values: Any, message: str | None = None, debug_func: Any = None, expr: Expr | None = None
) -> Call:
    """Print tensors, and give them back: one as it is, several as a tuple.

    By default they go on one line. `message` says how instead, its line end included. With
    `debug_func`, that is called on the NumPy values, and nothing is printed.
    """
    # Relay's spelling is `debug(expr, debug_func=None)`.
    shown = [*values] if expr is None else [expr, *values]
    if len(shown) == 2 and not isinstance(shown[1], Expr | TupleWrapper):
        debug_func = shown.pop()
    if debug_func is not None and not callable(debug_func):
        raise TypeError(f"debug: expected an expression or a function, got {debug_func!r}")
    data = shown[0] if len(shown) == 1 else Tuple(shown)
    hook = _Hook(debug_func) if debug_func else ""
    return _DEBUG.call(data, message=message or "", debug_func=hook)


def check(condition: Expr, *values: Expr, message: str = "", error: str = "AssertionError") -> Call:
    """Stop the program with `message` unless the scalar `condition` holds. It gives `()`.

    The exception is an `ExecutionError` and also an `error`, which is the name of a built-in
    class, or `module:Class` for one that has been imported.
    """
    return CHECK.call(condition, Tuple(values), message=message, error=error)


def nan_check(data: Expr, culprit: str) -> Call:
    """A check that blames `culprit` for any NaN in `data`."""
    message = f"{culprit} gave NaN".replace("{", "{{").replace("}", "}}")
    return check(ops.all(ops.equal(data, data)), message=message, error="FloatingPointError")


class _Hook(str):
    """A Python function as an attribute. Only its name is printed and stored."""

    function: Callable[..., Any]

    def __new__(cls, function: Callable[..., Any]) -> "_Hook":
        hook = super().__new__(cls, f"{getattr(function, '__name__', 'hook')} at {id(function):#x}")
        hook.function = function
        return hook


def _require_printable(data: Type, message: str) -> None:
    parts = data.fields if isinstance(data, TupleType) else (data,)
    if not all(isinstance(part, TensorType) for part in parts):
        raise OperandError(f"expected a tensor or a flat tuple of them, got {data}")
    try:
        named = [name for _, name, _, _ in string.Formatter().parse(message) if name is not None]
    except ValueError as error:
        raise OperandError(f"message: {error}") from None
    for count, name in enumerate(named):
        if (name and not name.isdecimal()) or int(name or count) >= len(parts):
            raise OperandError(f"message: {{{name}}} names none of the {len(parts)} values")


def _values(data: Any) -> list[Any]:
    return [x if x.ndim else x[()] for x in (data if isinstance(data, tuple) else (data,))]


def _filled(message: str, data: Any) -> str:
    try:
        return message.format(*_values(data))
    except (LookupError, TypeError, ValueError) as error:
        raise OperandError(f"cannot fill in {message!r}: {error}") from None


def _debug_type(data: Type, message: str, debug_func: str) -> Type:
    _require_printable(data, message)
    return data


def _debug(data: Any, message: str, debug_func: str) -> Any:
    if isinstance(debug_func, _Hook):
        debug_func.function(*(value.copy() for value in _values(data)))
    elif debug_func:
        raise OperandError(f"the function {debug_func} was not stored with the program")
    elif message:
        print(_filled(message, data), end="")
    else:
        print(*_values(data))
    return data


def _check_type(condition: TensorType, values: Type, message: str, error: str) -> Type:
    if condition is not scalar_type("bool"):
        raise OperandError(f"condition: expected bool, got {condition}")
    _require_printable(values, message)
    return UNIT


def _check(condition: Any, values: Any, message: str, error: str) -> tuple[()]:
    if not condition:
        raise Raised(_filled(message, values) or "a check failed", _exception_class(error))
    return ()


def _exception_class(name: str) -> type[Exception] | None:
    """Nothing is imported for it: a program's text must not be able to run a module."""
    module, _, path = name.rpartition(":")
    found: Any = sys.modules.get(module) if module else builtins
    for part in path.split("."):
        found = getattr(found, "__dict__", {}).get(part)
    return found if isinstance(found, type) and issubclass(found, Exception) else None


_DEBUG = defop(
    "debug",
    "The operand, a tensor or a tuple of them, after printing it.",
    operands="[data]",
    level=10,
    pattern=OpPattern.OPAQUE,
    schema=Schema("relay.attrs.DebugAttrs", message=fields.text(""), debug_func=fields.text("")),
    stateful=True,
    type_rule=_debug_type,
    fails=Fails.ON_VALUES,
    reference=_debug,
    gradient=lambda dy, y, x, **_: [dy],
)
CHECK = defop(
    "check",
    "Nothing if the condition holds, and otherwise an error whose message shows the values.",
    operands="condition [values]",
    level=10,
    pattern=OpPattern.OPAQUE,
    schema=Schema(
        "relay.attrs.CheckAttrs", message=fields.text(""), error=fields.text("AssertionError")
    ),
    stateful=True,
    type_rule=_check_type,
    fails=Fails.ON_VALUES,
    reference=_check,
    gradient=None,
)
CHECK_GRADIENT = defop(
    "annotation.check_gradient",
    "The operand, whose gradient stops the program if it holds a NaN.",
    operands="data",
    level=10,
    pattern=OpPattern.ELEMWISE,
    schema=Schema("relay.attrs.CheckGradientAttrs", culprit=fields.text("")),
    type_rule=lambda data, culprit: data,
    reference=lambda x, culprit: x,
    gradient=lambda dy, y, x, culprit: [Let(Var("checked"), nan_check(dy, culprit), dy)],
    movement=Movement.IDENTITY,
)
