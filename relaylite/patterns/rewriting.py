"""`rewrite`: replaces each match by what a callback builds, until nothing changes."""

from collections.abc import Iterable, Mapping

from relaylite.infer import infer_expr
from relaylite.ir.equality import structural_equal
from relaylite.ir.errors import RelayError
from relaylite.ir.expr import Expr, Var, as_expr
from relaylite.ir.module import IRModule
from relaylite.ir.node import Items
from relaylite.ir.traversal import collector_paused, free_vars
from relaylite.ir.traversal import rewrite as rewrite_nodes
from relaylite.patterns.graph import Graph
from relaylite.patterns.groups import Group, replace_groups
from relaylite.patterns.language import DFPattern

_MOST_ROUNDS = 100

#: For each part of a pattern, the rewritten nodes that it met.
NodeMap = Mapping[DFPattern, tuple[Expr, ...]]


class DFPatternCallback:
    """A rewrite rule. A subclass sets `pattern` and defines `callback`.

    With `require_type`, types are inferred before each run. With `rewrite_once`, the rule retires
    after the first run that changes something.
    """

    pattern: DFPattern
    require_type = rewrite_once = False

    def __init__(self, require_type: bool = False, rewrite_once: bool = False) -> None:
        self.require_type, self.rewrite_once = require_type, rewrite_once

    def callback(self, pre: Expr, post: Expr, node_map: NodeMap) -> Expr:
        """What replaces the match `pre`, which is `post` once its operands are rewritten."""
        raise NotImplementedError(f"{type(self).__name__} must define callback")

    def rewrite(self, expr: Expr) -> Expr:
        return rewrite(self, expr)


@collector_paused()
def rewrite(
    callbacks: DFPatternCallback | Iterable[DFPatternCallback],
    expr: Expr,
    mod: IRModule | None = None,
) -> Expr:
    """`expr` after rounds of the callbacks in order, the last of which changed nothing."""
    rules = list(callbacks) if isinstance(callbacks, Iterable) else [callbacks]
    for rule in rules:
        if not isinstance(getattr(rule, "pattern", None), DFPattern):
            raise TypeError(f"{type(rule).__name__}: expected a callback that has set `pattern`")
    current = as_expr(expr)
    for _ in range(_MOST_ROUNDS):
        start = current
        for rule in list(rules):
            before = _typed(current, mod) if rule.require_type else current
            current = _run(rule, before, mod)
            if rule.rewrite_once and not _same(before, current):
                rules.remove(rule)
        if _same(start, current):
            return current
    names = ", ".join(type(rule).__name__ for rule in rules)
    raise RelayError(f"rewrite: {names} still changed the program after {_MOST_ROUNDS} rounds")


def _same(before: Expr, after: Expr) -> bool:
    return before is after or structural_equal(before, after)


def _run(rule: DFPatternCallback, expr: Expr, mod: IRModule | None) -> Expr:
    def replace(group: Group, done: Mapping[Expr, Expr]) -> Expr:
        node_map = {
            part: Items(done.get(node, node) for node in nodes) for part, nodes in group.met.items()
        }
        new = rule.callback(group.root, done[group.root], node_map)
        try:
            return as_expr(new)
        except TypeError as error:
            raise TypeError(f"the result of {type(rule).__name__}.callback: {error}") from None

    return replace_groups(Graph(expr, mod), rule.pattern, replace)


def _typed(expr: Expr, mod: IRModule | None) -> Expr:
    """A typed copy over the same free variables, which the caller may go on to bind."""
    originals = {var.vid: var for var in free_vars(expr)}
    typed = infer_expr(expr, mod)
    copies = {var: originals[var.vid] for var in free_vars(typed) if var.vid in originals}

    def restore(old: Expr, new: Expr) -> Expr:
        node = copies.get(old, new) if isinstance(old, Var) else new
        return node if node is old else node.known_as(old.known_type)

    return rewrite_nodes(typed, restore) if copies else typed
