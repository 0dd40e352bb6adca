"""The names that a script spells `I.name`: modules."""

import sys
from collections.abc import Mapping
from typing import Any

from relaylite.ir.module import IRModule
from relaylite.relax.errors import ScriptError
from relaylite.relax.expr import BaseFunc
from relaylite.relax.script.parser import parse_module
from relaylite.relax.script.source import Definition, is_class_body

__all__ = ["ir_module", "module_attrs"]

_ATTRS = "__module_attrs__"


def ir_module(mod: type | None = None, check_well_formed: bool = True, s_tir: bool = False) -> Any:
    """Make an `IRModule` from a class of `@R.function`s. The options change nothing."""
    return ir_module if mod is None else _module_of(mod)


def _module_of(cls: type) -> IRModule:
    if not isinstance(cls, type):
        raise ScriptError(f"ir_module: expected a class, got {type(cls).__name__}")
    members = {key: x for key, x in vars(cls).items() if isinstance(x, Definition | BaseFunc)}
    for key, member in vars(cls).items():
        if callable(member) and key not in members and not key.startswith("__"):
            raise ScriptError(f"{cls.__name__}.{key}: expected an @R.function")
    return parse_module(cls.__name__, members, vars(cls).get(_ATTRS, {}))


def module_attrs(attrs: Mapping[str, Any]) -> Mapping[str, Any]:
    """In the body of a module's class, add attributes to the module."""
    frame = sys._getframe(1)
    if is_class_body(frame):
        frame.f_locals.setdefault(_ATTRS, {}).update(attrs)
    return attrs
