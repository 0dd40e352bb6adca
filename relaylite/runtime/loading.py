"""Takes a program from its caller, so that nothing done to it afterwards changes how it runs."""

from typing import Any

import numpy as np

from relaylite.infer import infer_reachable
from relaylite.ir.dtypes import RUNNABLE_DTYPES, unrunnable
from relaylite.ir.expr import Call, Constant, Expr, Function
from relaylite.ir.module import IRModule
from relaylite.ir.span import place_of
from relaylite.ir.tensor import NDArray
from relaylite.ir.traversal import collector_paused, post_order, rewrite
from relaylite.ir.types import TensorType, TupleType
from relaylite.runtime.arguments import with_plain_bools


def inferred(entry: Any, mod: IRModule) -> tuple[Any, IRModule]:
    """`entry` typed, and a private module of the typed globals that it reaches."""
    typed, functions = infer_reachable(entry, mod)
    private = IRModule(None, mod.type_definitions)
    for name, function in functions.items():
        private.define(name, function)
    return typed, private


@collector_paused()
def snapshot(entry: Any, mod: IRModule) -> tuple[Any, IRModule]:
    """`entry` and `mod` over copies of their constants, which the caller could still write."""
    copies: dict[NDArray, NDArray] = {}

    def replace(old: Expr, new: Expr) -> Expr:
        if isinstance(old, Constant):
            if old.data not in copies:
                copies[old.data] = NDArray(with_plain_bools(np.array(old.data)))
            new = Constant(copies[old.data], old.span)
        return new if new is old else new.known_as(old.known_type)

    private = IRModule(None, mod.type_definitions)
    for var, function in mod.functions_items():
        copy: Any = rewrite(function, replace)
        private.define(var.name_hint, copy)
    return rewrite(entry, replace), private


def require_runnable(entry: Function, mod: IRModule) -> None:
    """Refuse typed functions that compute in a dtype, such as bfloat16, that only parses."""
    for function in (entry, *mod.functions.values()):
        for call in post_order(function):
            known = call.known_type if isinstance(call, Call) else None
            for part in known.fields if isinstance(known, TupleType) else (known,):
                if isinstance(part, TensorType) and part.dtype not in RUNNABLE_DTYPES:
                    raise unrunnable(part.dtype, place_of(call))
