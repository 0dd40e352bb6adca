"""Inlines the calls that a gradient has to pass through.

Only straight-line functions can be inlined. Any other call stays, for the sweep to refuse by name
if an adjoint reaches it.
"""

from collections.abc import Sequence

from relaylite.ir.dims import ANY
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
from relaylite.relax.types import match_sizes, substitute_sizes


def dependents(bindings: Sequence[Binding], sources: Sequence[Expr]) -> set[Expr]:
    """`sources`, and the variables computed from any of them."""
    found = set(sources)
    for binding in bindings:
        if not found.isdisjoint(variables_read(binding.value)):
            found.add(binding.var)
    return found


def inline_calls(
    mod: IRModule, name: str, bindings: Sequence[Binding], sources: Sequence[Var], target: Var
) -> tuple[Sequence[Binding], Copier]:
    """The bindings of function `name`, with the calls between `sources` and `target` inlined.

    Types are inferred again, since a body can tell more than its signature. So the variables are
    new, and the copier gives each for the old one.
    """
    copy = Copier()
    if not any(map(_callee_name, (binding.value for binding in bindings))):
        return bindings, copy
    active, on_path = dependents(bindings, sources), set(needed(bindings, target))
    inliner = _Inliner(mod, name)
    for binding in bindings:
        value = copy(binding.value)
        if binding in on_path and not active.isdisjoint(variables_read(binding.value)):
            value = run(inliner.expand(value))
        inliner.bind(copy, binding.var, value, type(binding.var))
    return inliner.bindings, copy


class _Inliner:
    def __init__(self, mod: IRModule, caller: str) -> None:
        self.callees = {key: f for key, f in relax_functions(mod).items() if _is_straight_line(f)}
        self.open_calls = {caller}
        self.bindings: list[Binding] = []

    def bind(self, copy: Copier, var: Var, value: Expr, kind: type[Var]) -> None:
        declared = substitute_sizes(var.ty, copy.sizes)
        ty = value.ty if declared.is_base_of(value.ty) else declared
        self.bindings.append(VarBinding(copy.fresh(var, kind, ty), value))

    def expand(self, value: Expr) -> Task[Expr]:
        """If `value` is a call that can be inlined, emit its body and give its result."""
        name = _callee_name(value)
        if name not in self.callees or name in self.open_calls:
            return value
        callee, args = self.callees[name], value.operands[1:]
        sizes = match_sizes([param.ty for param in callee.params], [arg.ty for arg in args])
        if ANY in sizes.values():
            return value
        self.open_calls.add(name)
        copy = Copier(sizes=sizes)
        # Parameters become aliases, since a marker needs a variable even for a constant.
        for param, arg in zip(callee.params, args, strict=True):
            self.bind(copy, param, arg, DataflowVar)
        for binding in callee.body.bindings:
            self.bind(copy, binding.var, (yield self.expand(copy(binding.value))), DataflowVar)
        self.open_calls.remove(name)
        return copy(callee.body.body)


def _callee_name(value: Expr) -> str:
    return value.op.name if isinstance(value, Call) and isinstance(value.op, GlobalVar) else ""


def _is_straight_line(function: Function) -> bool:
    return function.is_pure and not any(
        isinstance(binding, MatchCast) or isinstance(binding.value, If | Function)
        for binding in function.body.bindings
    )
