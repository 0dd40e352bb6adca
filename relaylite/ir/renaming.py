"""Gives every variable one binding site.

Users reuse a variable in several functions, and even one body under two binders. A node under
such a variable means something different under each binder, so it is copied for each; all other
sharing is kept. Types that the nodes hold are kept too.
"""

from collections import Counter
from collections.abc import Sequence
from typing import TypeVar, cast

from relaylite.ir.expr import Expr, Function, Let, Match, Var
from relaylite.ir.traversal import (
    Task,
    binders,
    children,
    pattern_vars,
    post_order,
    run,
    with_children,
)

E = TypeVar("E", bound=Expr)


def unique_binders(root: E) -> E:
    """`root` with no variable bound twice: the same object if none was."""
    nodes = post_order(root)
    sites = Counter(var for node in nodes for var in binders(node))
    rebound = {var for var, count in sites.items() if count > 1}
    return cast(E, run(_Renamer(nodes, rebound).visit(root))) if rebound else root


def fresh_binders(root: E) -> E:
    """A copy of `root` in which each binding site has a new variable. It holds no types."""
    root = unique_binders(root)
    nodes = post_order(root)
    done: dict[Expr, Expr] = {var: var.fresh() for node in nodes for var in binders(node)}
    for node in nodes:
        if node not in done:
            bound = [cast(Var, done[var]) for var in binders(node)]
            done[node] = with_children(node, [done[part] for part in children(node)], bound)
    return cast(E, done[root])


def scoped_children(node: Expr) -> list[tuple[Expr, Sequence[Var]]]:
    """Each child of `node`, with the variables that `node` binds around it."""
    if isinstance(node, Let):
        recursive = isinstance(node.value, Function)
        return [(node.value, (node.var,) if recursive else ()), (node.body, (node.var,))]
    if isinstance(node, Function):
        return [(node.body, node.params)]
    if isinstance(node, Match):
        return [(node.data, ()), *((arm.rhs, pattern_vars(arm.lhs)) for arm in node.clauses)]
    return [(child, ()) for child in children(node)]


class _Renamer:
    def __init__(self, nodes: list[Expr], rebound: set[Var]) -> None:
        self.current: dict[Var, Var] = {}
        self.copies: dict[tuple[Expr, ...], Expr] = {}
        self.taken: set[Var] = set()
        # A node is copied once per meaning of its free variables. Those that matter are the
        # rebound ones, and any whose own binder is copied because it sits under one.
        varying = set(rebound)
        while True:
            self.depends = _free_among(nodes, varying)
            copied = {var for node in nodes if self.depends[node] for var in binders(node)}
            if copied <= varying:
                break
            varying |= copied

    def visit(self, node: Expr) -> Task[Expr]:
        if isinstance(node, Var):
            return self.current.get(node, node)
        key = (node, *(self.current.get(var, var) for var in self.depends[node]))
        if key in self.copies:
            return self.copies[key]
        parts: list[Expr] = []
        new_binders: list[Var] = []
        names: dict[Var, Var] = {}
        for child, bound in scoped_children(node):
            if bound and not (isinstance(node, Let) and names):
                names = {var: self._claim(var) for var in bound}
                new_binders += [names[var] for var in bound]
            outer = {var: self.current.get(var, var) for var in bound}
            self.current.update({var: names[var] for var in bound})
            parts.append((yield self.visit(child)))
            self.current.update(outer)
        copy = node
        if tuple(parts) != children(node) or new_binders != list(binders(node)):
            copy = with_children(node, parts, new_binders).known_as(node.known_type)
        self.copies[key] = copy
        return copy

    def _claim(self, var: Var) -> Var:
        """The first site keeps the variable, so that a function keeps its parameters."""
        if var in self.taken:
            return var.fresh()
        self.taken.add(var)
        return var


def _free_among(nodes: list[Expr], among: set[Var]) -> dict[Expr, frozenset[Var]]:
    nothing: frozenset[Var] = frozenset()
    free: dict[Expr, frozenset[Var]] = {}
    for node in nodes:
        found = frozenset((node,)) if isinstance(node, Var) and node in among else nothing
        for child, bound in scoped_children(node):
            inner = free[child].difference(bound) if bound else free[child]
            if not inner <= found:
                found = inner if found <= inner else found | inner
        free[node] = found
    return free
