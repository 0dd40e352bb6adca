"""What matching asks of a whole program: types, post-dominators and effects. Each is found once."""

from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property

from relaylite.infer import infer_expr, infer_local
from relaylite.ir.errors import DiagnosticError
from relaylite.ir.expr import (
    Call,
    Constructor,
    Expr,
    Function,
    GlobalVar,
    If,
    Match,
    RefCreate,
    RefRead,
    RefWrite,
)
from relaylite.ir.module import IRModule
from relaylite.ir.op import Op
from relaylite.ir.scopes import Scope
from relaylite.ir.traversal import children, children_and_binders, post_order
from relaylite.ir.types import Type
from relaylite.passes.framework.effects import ModuleEffects


class Graph:
    """The nodes under `root`. A global is looked up in `mod`, or else where it was defined."""

    def __init__(self, root: Expr, mod: IRModule | None = None) -> None:
        self.root, self.mod = root, mod
        self._pinned: dict[Expr, bool] = {}
        self._inert_globals: dict[IRModule, set[str]] = {}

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

    # Effects. These also answer for the nodes that a rewrite makes.

    def has_own_effect(self, node: Expr) -> bool:
        """Whether `node` may have an effect or make a reference, its operands aside."""
        if not isinstance(node, Call):
            return isinstance(node, RefCreate | RefRead | RefWrite)
        match callee := node.op:
            case Op():
                return callee.is_stateful
            case Function():
                return self.is_pinned(callee.body)
            case GlobalVar():
                return not self._is_inert(callee)
        return not isinstance(callee, Constructor)

    def is_pinned(self, root: Expr) -> bool:
        """Whether evaluating `root` may have an effect or make a reference."""
        known = self._pinned
        if root not in known:
            for node in post_order(root, lambda node: () if node in known else children(node)):
                if node not in known:
                    runs = () if isinstance(node, Function) else children(node)
                    known[node] = any(known[part] for part in runs) or self.has_own_effect(node)
        return known[root]

    def _is_inert(self, var: GlobalVar) -> bool:
        mod = self.mod or (var.home and var.home())
        if mod and mod not in self._inert_globals:
            self._inert_globals[mod] = ModuleEffects(mod).inert_globals
        return bool(mod and var.name_hint in self._inert_globals[mod])


def always_evaluated(node: Expr) -> Sequence[Expr]:
    """The children that run whenever `node` does."""
    if isinstance(node, If | Match):
        return children(node)[:1]
    return () if isinstance(node, Function) else children(node)
