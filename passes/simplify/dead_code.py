"""DeadCodeElimination: removes lets that nothing needs, and can inline those used once.

Note [Dead references]
Code is dead until shown to be needed, and that goes for a reference too. Its `ref(...)` is needed
once it escapes or a value read from it is needed; only then do its reads and writes count as
effects. So a reference that only feeds itself goes with all its traffic, in one run.
"""

from collections.abc import Collection

from relaylite.infer import infer_module
from relaylite.ir.expr import Expr, Function, Let, RefWrite, Tuple, Var, as_expr
from relaylite.ir.module import IRModule
from relaylite.ir.traversal import ATOMS, children, collector_paused, with_children
from relaylite.passes.framework.effects import EffectGraph, ModuleEffects
from relaylite.passes.framework.manager import ModulePass, map_functions, module_pass, register_pass
from relaylite.passes.framework.typed_nodes import changes_type

_MANY = 2


@register_pass
def DeadCodeElimination(inline_once: bool = False, ignore_impurity: bool = False) -> ModulePass:
    """`eliminate_dead_code` on every function."""

    @collector_paused()
    def eliminate(mod: IRModule, _: object) -> IRModule:
        mod = infer_module(mod)  # dead code may be all that fixes a parameter's type
        effects = ModuleEffects(mod)
        options = effects.pure_globals, inline_once, ignore_impurity
        return map_functions(mod, lambda var: _eliminate(effects.graphs[var.name_hint], *options))

    return module_pass(eliminate, 1, "DeadCodeElimination", ["InferType"])


@collector_paused()
def eliminate_dead_code(
    expr: Expr,
    inline_once: bool = False,
    ignore_impurity: bool = False,
    *,
    mod: IRModule | None = None,
) -> Expr:
    """Drop the lets that are unused and have no effect, and the traffic of dead references.

    `inline_once` also moves a pure value with one use to that use, but never into a function.
    `ignore_impurity` is the caller's promise that no effect matters. Without `mod`, a call of a
    global counts as an effect. Needs no types, adds no annotations, and keeps sharing.
    """
    pure_globals = ModuleEffects(mod).pure_globals if mod is not None else ()
    return _eliminate(EffectGraph(as_expr(expr)), pure_globals, inline_once, ignore_impurity)


def _eliminate(
    graph: EffectGraph, pure_globals: Collection[str], inline_once: bool, ignore_impurity: bool
) -> Expr:
    liveness = _Liveness(graph, pure_globals, ignore_impurity)
    return _rebuild(liveness, _used_once(liveness) if inline_once else set())


class _Liveness:
    """The least set of `needed` nodes. See Note [Dead references]."""

    def __init__(
        self, graph: EffectGraph, pure_globals: Collection[str], ignore_impurity: bool
    ) -> None:
        self.graph = graph
        self.needed: set[Expr] = set()
        self.effectful: set[Expr] = set()
        self._cell_of = {} if ignore_impurity else graph.cell_of
        if not ignore_impurity:
            graph.spread(graph.sources(pure_globals) + graph.anchors(pure_globals), self.effectful)
        pending = [graph.root]
        while pending:
            node = pending.pop()
            if node in self.needed:
                continue
            self.needed.add(node)
            if not isinstance(node, ATOMS):
                pending += self.live_parts(node)
                if node in graph.accesses and not ignore_impurity:
                    pending += self._revive(graph.accesses[node])
            elif node in graph.let_values:
                pending.append(graph.let_values[node])
        self.nodes = [node for node in graph.nodes if node in self.needed]

    def _revive(self, accesses: list[Expr]) -> list[Expr]:
        """What is needed now that these reads and writes are effects."""
        needed, evaluators = self.needed, self.graph.evaluators
        found = [part for access in accesses if access in needed for part in children(access)]
        for node in self.graph.spread(accesses, self.effectful):
            if not needed.isdisjoint(evaluators.get(node, ())):
                found.append(node)
        return found

    def is_dead_write(self, node: Expr) -> bool:
        return isinstance(node, RefWrite) and self._cell_of.get(node, node) not in self.needed

    def live_parts(self, node: Expr) -> tuple[Expr, ...]:
        if isinstance(node, Let):
            if node.var not in self.needed and node.value not in self.effectful:
                return (node.body,)
        elif self.is_dead_write(node):
            return tuple(part for part in children(node) if part in self.effectful)
        return children(node)


def _used_once(liveness: _Liveness) -> set[Expr]:
    """The let variables whose values can move to their only use."""
    root = liveness.graph.root
    paths = {root: 1}  # the ways to reach a node from the root, up to _MANY
    nesting = {root: 0}  # the functions around it
    candidates: list[Let] = []
    for node in reversed(liveness.nodes):
        if isinstance(node, ATOMS):
            continue
        count, depth = paths[node], nesting[node] + isinstance(node, Function)
        for part in liveness.live_parts(node):
            paths[part] = _MANY if part in paths else count
            nesting[part] = depth
        if isinstance(node, Let) and node.value not in liveness.effectful:
            candidates.append(node)
    return {
        let.var
        for let in candidates
        if paths.get(let.var) == 1
        and nesting[let.var] == nesting[let]
        and not changes_type(let.var, let.value)
    }


def _rebuild(liveness: _Liveness, inlined: set[Expr]) -> Expr:
    let_values = liveness.graph.let_values
    copies: dict[Expr, Expr] = {}

    def copy_of(node: Expr) -> Expr:
        while node in inlined:
            node = let_values[node]
        return copies.get(node, node)

    for node in liveness.nodes:
        if isinstance(node, ATOMS):
            continue
        old_parts = liveness.live_parts(node)
        if isinstance(node, Let) and (len(old_parts) == 1 or node.var in inlined):
            copies[node] = copy_of(node.body)
            continue
        parts = tuple([copy_of(part) for part in old_parts])
        if liveness.is_dead_write(node):
            copy: Expr = Tuple([], node.span)
            for effect in reversed(parts):
                copy.known_as(node.known_type)
                copy = Let(Var("x", effect.known_type), effect, copy)
        elif parts != old_parts:
            copy = with_children(node, parts)
        else:
            continue
        copy.known_as(node.known_type)
        copies[node] = copy
    return copy_of(liveness.graph.root)
