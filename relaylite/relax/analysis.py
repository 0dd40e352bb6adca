"""Questions about Relax programs."""

from typing import Any

from relaylite.ir.errors import RelayError
from relaylite.ir.module import IRModule
from relaylite.ir.op import Op
from relaylite.ir.traversal import Task, run
from relaylite.relax.expr import (
    Binding,
    Call,
    DataflowBlock,
    DataflowVar,
    Expr,
    Function,
    GlobalVar,
    If,
    MatchCast,
    SeqExpr,
    Tuple,
    Var,
)
from relaylite.relax.modules import relax_functions
from relaylite.relax.traversal import LEAVES, variables_read, walk
from relaylite.relax.types import each

__all__ = [
    "all_global_vars",
    "bound_vars",
    "check_well_formed",
    "free_vars",
    "remove_all_unused",
    "well_formed",
]


def bound_vars(expr: Expr) -> list[Var]:
    """The parameters and the bound variables inside `expr`, in order."""
    found: list[Var] = []
    for node in walk(expr):
        found += [node.var] if isinstance(node, Binding) else getattr(node, "params", ())
    return found


def free_vars(expr: Expr) -> list[Var]:
    """The variables that `expr` reads but does not bind, in order."""
    bound = set(bound_vars(expr))
    return [var for var in variables_read(expr) if var not in bound]


def all_global_vars(expr: Expr) -> list[GlobalVar]:
    """The functions that `expr` names, in order."""
    return list({node.name: node for node in walk(expr) if isinstance(node, GlobalVar)}.values())


def remove_all_unused(func: Function) -> Function:
    """`func` without the bindings of its body that have no effect and that nothing needs."""
    live, blocks = set(variables_read(func.body.body)), []
    for block in reversed(func.body.blocks):
        kept = []
        for binding in reversed(block.bindings):
            if binding.var in live or _must_run(binding):
                live.update(variables_read(binding.value))
                kept.append(binding)
        blocks += [type(block)(kept[::-1])] if kept else []
    body = SeqExpr(blocks[::-1], func.body.body)
    return Function(func.params, body, func.ret_ty, func.is_pure, func.attrs)


def _must_run(binding: Binding) -> bool:
    calls = [node for node in walk(binding.value) if isinstance(node, Call)]
    callees: list[Any] = [call.op.ty for call in calls if not isinstance(call.op, Op)]
    return isinstance(binding, MatchCast) or not all(callee.purity for callee in callees)


def well_formed(obj: IRModule | Function, *_: object, **__: object) -> bool:
    """Whether `check_well_formed` accepts a module or a function."""
    try:
        check_well_formed(obj)
    except RelayError:
        return False
    return True


def check_well_formed(obj: IRModule | Function) -> None:
    """Raise unless every operand is an atom, and every variable is bound once and in scope."""
    functions = relax_functions(obj) if isinstance(obj, IRModule) else {"the function": obj}
    for name, function in functions.items():
        try:
            run(_ScopeChecker(obj if isinstance(obj, IRModule) else None).visit(function))
        except RelayError as error:
            raise RelayError(f"{name} is not well formed: {error}") from None


class _ScopeChecker:
    def __init__(self, mod: IRModule | None) -> None:
        self.mod = mod
        self.defined: set[Var] = set()
        self.visible: set[Var] = set()

    def define(self, var: Var, *, in_dataflow: bool) -> None:
        if var in self.defined:
            raise RelayError(f"{var.name} is bound twice")
        if isinstance(var, DataflowVar) and not in_dataflow:
            raise RelayError(f"{var.name} is a DataflowVar outside a dataflow block")
        self.defined.add(var)
        self.visible.add(var)

    def atom(self, node: Expr) -> Task[None]:
        if not isinstance(node, (*LEAVES, Tuple)):
            raise RelayError(f"{node} must be bound to a variable before it is used")
        yield self.visit(node)

    def visit(self, node: Expr) -> Task[None]:
        if isinstance(node, Var) and node not in self.visible:
            raise RelayError(f"{node.name} is used where it is not defined")
        if isinstance(node, GlobalVar) and self.mod is not None:
            self.mod.get_global_var(node.name)
        elif isinstance(node, Function):
            for param in node.params:
                self.define(param, in_dataflow=False)
            yield self.visit(node.body)
            self.visible.difference_update(node.params)
        elif isinstance(node, SeqExpr):
            yield self.body(node)
        elif isinstance(node, If):
            yield self.atom(node.cond)
            yield from each(self.visit, node.operands[1:])
        else:
            yield from each(self.atom, node.operands)

    def body(self, node: SeqExpr) -> Task[None]:
        for block in node.blocks:
            for binding in block.bindings:
                may_recur = isinstance(binding.value, Function)
                if not may_recur:
                    yield self.visit(binding.value)
                self.define(binding.var, in_dataflow=isinstance(block, DataflowBlock))
                if may_recur:
                    yield self.visit(binding.value)
            self.visible -= {b.var for b in block.bindings if isinstance(b.var, DataflowVar)}
        yield self.atom(node.body)
        self.visible.difference_update(binding.var for binding in node.bindings)
