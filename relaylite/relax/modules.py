"""Reading and extending the Relax functions of an `IRModule`."""

from collections.abc import Mapping
from typing import Any

from relaylite.ir.errors import RelayError
from relaylite.ir.module import IRModule
from relaylite.relax.expr import BaseFunc, Function, PrimFunc


def all_functions(mod: IRModule) -> dict[str, Any]:
    return {var.name_hint: function for var, function in mod.functions_items()}


def relax_functions(mod: IRModule) -> dict[str, Function]:
    return {name: f for name, f in all_functions(mod).items() if isinstance(f, Function)}


def relax_function(mod: IRModule, name: str) -> Function:
    function: Any = mod[name]
    if not isinstance(function, Function):
        kind = "TIR, which relaylite leaves out" if isinstance(function, PrimFunc) else "Relay"
        raise RelayError(f"{name} is not a function of Relax but of {kind}")
    return function


def with_functions(mod: IRModule, functions: Mapping[str, BaseFunc]) -> IRModule:
    """A copy of `mod` in which the given functions are added or replaced."""
    result = mod.clone()
    for name, function in functions.items():
        result.define(name, function)
    return result
