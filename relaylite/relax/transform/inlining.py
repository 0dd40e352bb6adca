"""Inlines the calls that a gradient has to pass through.

Only straight-line functions can be inlined. Any other call stays, for the sweep to refuse by name
if an adjoint reaches it.
"""

from collections.abc import Sequence

from relaylite.ir.module import IRModule
from relaylite.ir.traversal import Task, run
from relaylite.relax.expr import (
    Binding,
    Call,
    DataflowVar,
    Expr,
    Function,
    GlobalVar,
    If,
    MatchCast,
    Var,
    VarBinding,
)
from relaylite.relax.modules import relax_functions
from relaylite.relax.traversal import Copier, needed, variables_read
from relaylite.relax.types import match_sizes


def dependents(bindings: Sequence[Binding], sources: Sequence[Expr]) -> set[Expr]:
    """`sources`, and the variables computed from any of them."""
    found = set(sources)
    for binding in bindings:
        if not found.isdisjoint(variables_read(binding.value)):
            found.add(binding.var)
    return found


def inline_calls(
    mod: IRModule, name: str, bindings: Sequence[Binding], sources: Sequence[Var], target: Var
) -> list[Binding]:
    """The bindings of function `name`, with the calls between `sources` and `target` inlined."""
    callees = {key: f for key, f in relax_functions(mod).items() if _is_straight_line(f)}
    open_calls = {name}
    inlined: list[Binding] = []

    def emit(var: Var, value: Expr) -> Task[None]:
        called = (
            value.op.name if isinstance(value, Call) and isinstance(value.op, GlobalVar) else ""
        )
        if isinstance(value, Call) and called in callees and called not in open_calls:
            open_calls.add(called)
            value = yield expand(callees[called], value.args)
            open_calls.remove(called)
        inlined.append(VarBinding(var, value))

    def expand(callee: Function, args: Sequence[Expr]) -> Task[Expr]:
        sizes = match_sizes([param.ty for param in callee.params], [arg.ty for arg in args])
        copy = Copier(sizes=sizes)
        # Parameters become aliases, since a marker needs a variable even for a constant.
        pairs = [*zip(callee.params, args, strict=True)]
        pairs += [(binding.var, binding.value) for binding in callee.body.bindings]
        for position, (var, value) in enumerate(pairs):
            copied = value if position < len(args) else copy(value)
            yield emit(copy.fresh(var, DataflowVar, copied.ty), copied)
        return copy(callee.body.body)

    if not any(isinstance(getattr(binding.value, "op", None), GlobalVar) for binding in bindings):
        return list(bindings)
    active, on_path = dependents(bindings, sources), set(needed(bindings, target))
    for binding in bindings:
        if binding in on_path and not active.isdisjoint(variables_read(binding.value)):
            run(emit(binding.var, binding.value))
        else:
            inlined.append(binding)
    return inlined


def _is_straight_line(function: Function) -> bool:
    return function.is_pure and not any(
        isinstance(binding, MatchCast) or isinstance(binding.value, If | Function)
        for binding in function.body.bindings
    )
