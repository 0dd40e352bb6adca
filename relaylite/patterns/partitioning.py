"""`partition` and MergeComposite: each match becomes a call of a function that holds it."""

import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from relaylite.infer import infer_module
from relaylite.ir.expr import (
    Call,
    Expr,
    Function,
    If,
    Let,
    Match,
    Tuple,
    TupleGetItem,
    Var,
    as_expr,
)
from relaylite.ir.module import IRModule
from relaylite.ir.op import Op
from relaylite.ir.traversal import children, collector_paused, free_vars, post_order, with_children
from relaylite.passes.framework.instruments import PassInfo
from relaylite.passes.framework.manager import BuiltInFunctionPass, FunctionPass, map_functions
from relaylite.patterns.graph import Graph
from relaylite.patterns.groups import PARTITIONED, Group, replace_groups
from relaylite.patterns.language import DFPattern

_Check = Callable[[Any], object]
_LABELS = {Call: "Call_", Tuple: "Tuple_", If: "If_", Let: "Let_", Match: "Match_"}


@collector_paused()
def partition(
    pattern: DFPattern,
    expr: Expr,
    attrs: Mapping[str, Any] | None = None,
    check: _Check | None = None,
) -> Expr:
    """`expr` with each match whose root passes `check` moved into a function that has `attrs`."""
    graph, numbers = Graph(as_expr(expr)), itertools.count()

    def replace(group: Group, done: Mapping[Expr, Expr]) -> Expr:
        root = group.root
        bound = {node.var for node in group.inside if isinstance(node, Let)}
        inputs = [node for node in group.inputs if node not in bound]
        escapes = bound and not bound.isdisjoint(free_vars(Tuple(inputs)))
        is_leaf = not children(root) or isinstance(root, Function) or root in inputs
        # An argument is evaluated before the call, whichever branch is then taken.
        branches = any(isinstance(node, If | Match) for node in group.inside)
        is_unsafe = branches and any(graph.is_guarded_by(node, root) for node in inputs)
        if is_leaf or escapes or is_unsafe or (check is not None and not check(root)):
            return done[root]
        number = next(numbers)
        params = [Var(f"FunctionVar_{number}_{position}") for position in range(len(inputs))]
        copies: dict[Expr, Expr] = dict(zip(inputs, params, strict=True))
        for node in group.inside:
            if isinstance(node, Function):
                copies[node] = done[node]
            else:
                copies[node] = with_children(node, [copies.get(x, x) for x in children(node)])
        labels = {PARTITIONED: "".join(map(_label, post_order(copies[root]))), **(attrs or {})}
        function = Function(params, copies[root], attrs=labels)
        return Call(function, [done[node] for node in inputs], span=root.span)

    return replace_groups(graph, pattern, replace)


def _label(node: Expr) -> str:
    match node:
        case Call(op=Op(name=name)):
            return f"{name}_"
        case TupleGetItem():
            return f"TupleGetItem{node.index}_"
        case Function():
            return "Function"
    return _LABELS.get(type(node), "")


def MergeComposite(pattern_table: Iterable[Sequence[Any]]) -> FunctionPass:
    """Partitions by each `(name, pattern)` or `(name, pattern, check)` in turn, and gives the new
    functions the attribute `Composite=name`."""
    table = [tuple(entry) for entry in pattern_table]
    for entry in table:
        if len(entry) not in (2, 3) or not isinstance(entry[1], DFPattern):
            raise TypeError(f"MergeComposite: expected (name, pattern[, check]), got {entry!r}")

    def merge(
        mod: IRModule, name: str, pattern: DFPattern, check: _Check | None = None
    ) -> IRModule:
        typed = infer_module(mod)
        labels = {"Composite": name}
        return map_functions(typed, lambda var: partition(pattern, typed[var], labels, check))

    def merge_all(mod: IRModule) -> IRModule:
        for entry in table:
            mod = merge(mod, *entry)
        return mod

    return BuiltInFunctionPass(merge_all, PassInfo(0, "MergeComposite"))
