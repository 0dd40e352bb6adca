"""ToBasicBlockNormalForm: a let for each node that would be first met too deep for its other uses.

A let's body counts as a scope here, as branches, arms and functions do.
"""

from collections import defaultdict
from collections.abc import Collection

from relaylite.ir.expr import Expr, Let, Var
from relaylite.ir.features import shared_across_scopes
from relaylite.ir.let_builder import LetBuilder
from relaylite.ir.module import IRModule
from relaylite.ir.scopes import Scope, Scopes
from relaylite.ir.traversal import ATOMS, collector_paused, post_order, with_children
from relaylite.passes.framework.effects import (
    EffectGraph,
    ModuleEffects,
    in_a_normal_form,
    placed_children,
)
from relaylite.passes.framework.manager import ModulePass, map_functions, module_pass, register_pass
from relaylite.passes.framework.typed_nodes import changes_type


@register_pass
def ToBasicBlockNormalForm() -> ModulePass:
    """`to_basic_block_normal_form` as a pass."""
    return module_pass(lambda mod, _: to_basic_block_normal_form(mod), 1, "ToBasicBlockNormalForm")


@collector_paused()
def to_basic_block_normal_form(mod: IRModule) -> IRModule:
    """Bind each node whose first use lies deeper than the scope that covers all its uses.

    The let goes at the head of that scope. Where that would reorder effects, the function takes
    A-normal form instead. Needs no types and adds no annotations.
    """
    effects = ModuleEffects(mod)
    return map_functions(
        mod, lambda var: _convert(effects.graphs[var.name_hint], effects.inert_globals)
    )


def _convert(graph: EffectGraph, inert_globals: Collection[str]) -> Expr:
    copies = _copy_with_lets(graph)
    pinned = graph.pinned(inert_globals)
    before = [copies[node] for node in graph.nodes if node in pinned]
    if pinned.isdisjoint(graph.shared) or _is_in_order(before, copies[graph.root]):
        return copies[graph.root]
    ordered = EffectGraph(in_a_normal_form(graph.root))
    return _copy_with_lets(ordered)[ordered.root]


def _is_in_order(expected: list[Expr], root: Expr) -> bool:
    wanted = set(expected)
    return [node for node in post_order(root) if node in wanted] == expected


def _copy_with_lets(graph: EffectGraph) -> dict[Expr, Expr]:
    """The copy of each node. Every compound node gets one, so that none holds a stale type."""
    scopes = Scopes(graph.root, let_opens_scope=True)
    lifted = set(shared_across_scopes(graph.root, scopes))
    aliases = _aliases_that_take_over(graph, scopes)
    names: dict[Expr, Expr] = {let.value: let.var for let in aliases}
    blocks: dict[Scope, LetBuilder] = defaultdict(LetBuilder)
    copies: dict[Expr, Expr] = {}
    for node in graph.nodes:
        copies[node] = node
        if not isinstance(node, ATOMS):
            parts = []
            for part, scope in placed_children(node, scopes):
                copy = names.get(part) or copies[part]
                if scope in blocks and scope is not scopes.home[node]:
                    copy = blocks.pop(scope).finish(copy)
                parts.append(copy)
            if isinstance(node, Let) and node in aliases:
                parts[0] = node.value
            copies[node] = with_children(node, parts)
        if node in lifted:
            names[node] = blocks[scopes.home[node]].let(Var("x"), copies[node])
    return copies


def _aliases_that_take_over(graph: EffectGraph, scopes: Scopes) -> set[Let]:
    """Each `let b = a` whose body holds all the other uses of `a`, which then become `b`."""
    lets = [node for node in graph.nodes if isinstance(node, Let) and isinstance(node.value, Var)]
    if not lets:
        return set()
    first = {let.value: let for let in sorted(lets, key=lambda let: -scopes.home[let].depth)}
    for node in graph.nodes:
        for position, (part, scope) in enumerate(placed_children(node, scopes)):
            if (let := first.get(part)) is not None and (node, position) != (let, 0):
                (body,) = scopes.opened[let]
                if scope.ancestor(body.depth) is not body:
                    del first[part]
    return {let for let in first.values() if not changes_type(let.var, let.value)}
