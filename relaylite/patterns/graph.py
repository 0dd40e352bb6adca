"""What matching asks of a whole program: types, post-dominators, effects and failures."""

from collections.abc import Sequence
from contextlib import suppress
from functools import cache, cached_property

from relaylite.infer import infer_expr, infer_local
from relaylite.ir.errors import DiagnosticError
from relaylite.ir.expr import Call, Constructor, Expr, Function, GlobalVar, If, Match
from relaylite.ir.facts import Fails
from relaylite.ir.module import IRModule
from relaylite.ir.op import Op
from relaylite.ir.scopes import Scope, Scopes
from relaylite.ir.traversal import children, children_and_binders, post_order
from relaylite.ir.types import Type
from relaylite.ops.registry import may_fail
from relaylite.passes.framework.effects import EffectGraph, ModuleEffects


class Graph:
    """The nodes under `root`. A global is looked up in `mod`, or else where it was defined."""

    def __init__(self, root: Expr, mod: IRModule | None = None) -> None:
        self.root, self.mod = root, mod

    # Types

    def type_of(self, node: Expr) -> Type | None:
        if isinstance(node, Op):
            return None
        if found := node.known_type or self._inferred.get(node):
            return found
        with suppress(DiagnosticError):  # The whole has no type, but this part may.
            return infer_local(node, self.mod)
        return None

    @cached_property
    def _inferred(self) -> dict[Expr, Type | None]:
        try:
            pending = [(self.root, infer_expr(self.root, self.mod))]
        except DiagnosticError:
            return {}
        types: dict[Expr, Type | None] = {}
        while pending:
            node, typed = pending.pop()
            if node not in types and type(node) is type(typed):
                types[node] = typed.known_type
                pending += zip(children_and_binders(node), children_and_binders(typed), strict=True)
        return types

    # Routes to the result

    @cached_property
    def users(self) -> dict[Expr, list[Expr]]:
        """The users of each node. A node comes before those that it uses."""
        users: dict[Expr, list[Expr]] = {node: [] for node in reversed(post_order(self.root))}
        for user in users:
            for part in children(user):
                users[part].append(user)
        return users

    @cached_property
    def _post_dominators(self) -> dict[Expr, Scope]:
        """A tree in which the parent of a node is the nearest that all its routes pass."""
        tree: dict[Expr, Scope] = {}
        for node, users in self.users.items():
            meeting = tree[users[0]] if users else None
            for user in users[1:]:
                meeting = tree[user].common_ancestor(meeting or tree[user])
            tree[node] = Scope(meeting)
        return tree

    def flows_into(self, node: Expr, gate: Expr) -> bool:
        """Whether every route from `node` to the result passes `gate`."""
        tree = self._post_dominators
        return tree[node].ancestor(tree[gate].depth) is tree[gate]

    # Effects

    @cached_property
    def pinned(self) -> set[Expr]:
        """The nodes whose evaluation may have an effect or make a reference."""
        return self._effects.pinned(self._inert_globals)

    @cached_property
    def pinned_by_themselves(self) -> set[Expr]:
        return self._effects.pinned_by_themselves(self._inert_globals)

    @cached_property
    def _effects(self) -> EffectGraph:
        return EffectGraph(self.root, keep_nodes=True)

    @cached_property
    def _inert_globals(self) -> set[str]:
        inert, effects_of = set(self._effects.global_calls), cache(ModuleEffects)
        for node in self._effects.nodes:
            if isinstance(node, GlobalVar) and node.name_hint in inert:
                mod = self.mod or (node.home and node.home())
                if not (mod and node.name_hint in effects_of(mod).inert_globals):
                    inert.remove(node.name_hint)
        return inert

    # Failures

    def is_guarded_by(self, node: Expr, root: Expr) -> bool:
        """Whether `node` runs only under a branch inside `root`, and may fail or never end."""
        depth = self._homes[root].depth
        return self._homes[node].depth > depth and self._deepest_failures[node] > depth

    @cached_property
    def _homes(self) -> dict[Expr, Scope]:
        return Scopes(self.root).home

    @cached_property
    def _deepest_failures(self) -> dict[Expr, int]:
        """For each node, the depth of the innermost scope in which its evaluation may fail."""
        depths: dict[Expr, int] = {}
        for node in reversed(self.users):
            parts = () if isinstance(node, Function) else children(node)
            own = self._homes[node].depth if self._may_fail(node) else -1
            depths[node] = max([own, *(depths[part] for part in parts)])
        return depths

    def _may_fail(self, node: Expr) -> bool:
        if not isinstance(node, Call):
            return isinstance(node, Match) and not node.complete
        if not isinstance(node.op, Op):
            return not isinstance(node.op, Constructor)
        types = [arg.known_type or self._inferred.get(arg) for arg in node.args]
        if not all(of and of.is_ground for of in types):  # Without types, sizes are taken to fit.
            return node.op.facts.fails > Fails.ON_SIZES
        return may_fail(node.op, types)


def always_evaluated(node: Expr) -> Sequence[Expr]:
    """The children that run whenever `node` does."""
    if isinstance(node, If | Match):
        return children(node)[:1]
    return () if isinstance(node, Function) else children(node)
