"""Which nodes have an effect when they are evaluated.

Reading a reference, writing one and calling a stateful operator are effects, and so is any call
that may reach one or whose callee is unknown. Making a reference or a closure is not. Failing and
looping for ever are not either: a pass may drop such work if nothing uses its result, but never
makes it happen on a path that did not have it.

Note [Pinned nodes]
A node is *pinned* if it may have an effect or make a reference: it must run exactly as often as it
did, and in its turn. A shared node runs where it is first met, in the scope that covers its uses,
so dropping or moving one use can move it. Passes that rewrite graphs therefore start from a
`Settled` expression, in which every pinned node is used only in the scope that computes it.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable
from functools import cached_property

from relaylite.ir.anf import normalize, normalize_function
from relaylite.ir.expr import (
    Call,
    Constructor,
    Expr,
    Function,
    GlobalVar,
    Let,
    RefCreate,
    RefRead,
    RefWrite,
    Tuple,
    TupleGetItem,
)
from relaylite.ir.module import IRModule
from relaylite.ir.op import Op
from relaylite.ir.renaming import unique_binders
from relaylite.ir.scopes import Scope, Scopes
from relaylite.ir.traversal import ATOMS, binders, children, post_order
from relaylite.ir.types import TensorType


class EffectGraph:
    """Where effects start in one expression, and how they travel.

    `root` is the expression with its binders made unique, and `nodes` lists it in post-order. With
    `keep_nodes` it stays as it is, and a variable that is bound twice has an unknown value.
    """

    def __init__(self, root: Expr, *, keep_nodes: bool = False) -> None:
        nodes = post_order(root)
        bound = Counter(var for node in nodes for var in binders(node))
        rebound = {var for var, count in bound.items() if count > 1}
        if rebound and not keep_nodes:
            root, rebound = unique_binders(root), set()
            nodes = post_order(root)
        self.root, self.nodes = root, nodes
        self.let_values: dict[Expr, Expr] = {
            n.var: n.value for n in nodes if isinstance(n, Let) and n.var not in rebound
        }
        #: For each compound node, the nodes that evaluate it: its users, or the calls of its body.
        self.evaluators: dict[Expr, list[Expr]] = defaultdict(list)
        #: The reads and writes whose reference is known to come from a given `ref(...)`.
        self.accesses: dict[Expr, list[Expr]] = defaultdict(list)
        self.cell_of: dict[Expr, Expr] = {}
        self.global_calls: dict[str, list[Expr]] = defaultdict(list)
        self._other_sources: list[Expr] = []
        self._called_bodies: dict[Expr, Expr] = {}
        #: The compound nodes that have several users.
        self.shared: set[Expr] = set()
        self._link()

    def _link(self) -> None:
        origins: dict[Expr, Expr] = {}  # what a variable, a let or a projection stands for
        used: set[Expr] = set()
        for node in self.nodes:
            if isinstance(node, ATOMS):
                if (value := self.let_values.get(node)) is not None:
                    origins[node] = origins.get(value, value)
                continue
            for part in children(node):
                if not isinstance(part, ATOMS):
                    (self.shared if part in used else used).add(part)
                    if not isinstance(node, Function):
                        self.evaluators[part].append(node)
            if isinstance(node, Let):
                origins[node] = origins.get(node.body, node.body)
            elif isinstance(node, Call):
                self._link_call(node, origins.get(node.op, node.op))
            elif isinstance(node, TupleGetItem):
                whole = origins.get(node.tuple_value, node.tuple_value)
                if isinstance(whole, Tuple) and 0 <= node.index < len(whole):
                    origins[node] = origins.get(whole[node.index], whole[node.index])
            elif isinstance(node, RefRead | RefWrite):
                cell = origins.get(node.ref, node.ref)
                if isinstance(cell, RefCreate):
                    self.cell_of[node] = cell
                    self.accesses[cell].append(node)
                else:
                    self._other_sources.append(node)

    def _link_call(self, call: Call, callee: Expr) -> None:
        if isinstance(callee, Function):
            self.evaluators[callee.body].append(call)
            self._called_bodies[call] = callee.body
        elif isinstance(callee, GlobalVar):
            self.global_calls[callee.name_hint].append(call)
        elif callee.is_stateful if isinstance(callee, Op) else not isinstance(callee, Constructor):
            self._other_sources.append(call)

    def sources(self, pure_globals: Collection[str]) -> list[Expr]:
        """The nodes with an effect of their own, other than those in `accesses`."""
        impure = [calls for name, calls in self.global_calls.items() if name not in pure_globals]
        return self._other_sources + [call for calls in impure for call in calls]

    def spread(self, sources: Iterable[Expr], reached: set[Expr]) -> list[Expr]:
        """Add `sources` and whatever evaluates them to `reached`, and list the additions."""
        added, pending = [], list(sources)
        while pending:
            node = pending.pop()
            if node not in reached:
                reached.add(node)
                added.append(node)
                pending += self.evaluators.get(node, ())
        return added

    def effectful(self, pure_globals: Collection[str] = ()) -> set[Expr]:
        """The nodes whose evaluation may have an effect."""
        return set(self.spread([*self.sources(pure_globals), *self.cell_of], set()))

    def pinned(self, inert_globals: Collection[str] = ()) -> set[Expr]:
        """The nodes whose evaluation may have an effect or make a reference."""
        return set(self.spread([*self.sources(inert_globals), *self.cell_of, *self.cells], set()))

    def pinned_by_themselves(self, inert_globals: Collection[str]) -> set[Expr]:
        """The nodes that would be pinned even if their operands were not."""
        pinned = self.pinned(inert_globals)
        calls = [call for call, body in self._called_bodies.items() if body in pinned]
        return {*self.sources(inert_globals), *self.cell_of, *self.cells, *calls}

    @property
    def cells(self) -> list[Expr]:
        return [node for node in self.nodes if isinstance(node, RefCreate)]

    def anchors(self, pure_globals: Collection[str]) -> list[Expr]:
        """The nodes that fix when a shared effect or a shared new reference happens.

        A shared node runs where it is first met, in the scope that covers all its uses. So even a
        use inside a function that nobody calls can decide that, and must not move or go.
        """
        if not self.shared:
            return []
        makers = self.cells + self.sources(())
        fixed = self.shared & self.effectful(pure_globals)
        for node in self.shared.intersection(self.spread(makers, set())):
            if not isinstance(node.known_type, TensorType):
                fixed.add(node)
        if not fixed:
            return []
        home = Scopes(self.root).home
        outermost: dict[Expr, int] = {}
        for node in self.nodes:
            depths = [outermost[part] for part in children(node) if part in outermost]
            if node in fixed:
                depths.append(home[node].depth)
            if depths and min(depths) <= home[node].depth:
                outermost[node] = min(depths)
        return list(outermost)


class Settled:
    """An expression with unique binders, and its `pinned` nodes. See Note [Pinned nodes].

    It stays as it is unless a pinned node is shared between scopes; then it takes A-normal form.
    """

    def __init__(self, graph: EffectGraph, inert_globals: Collection[str] = ()) -> None:
        self.pinned = graph.pinned(inert_globals)
        if crosses_scopes(graph.root, graph.shared & self.pinned):
            graph = EffectGraph(in_a_normal_form(graph.root))
            self.pinned = graph.pinned(inert_globals)
        self.root, self.nodes, self.let_values = graph.root, graph.nodes, graph.let_values


def crosses_scopes(root: Expr, among: Collection[Expr]) -> bool:
    """Whether one of these nodes is used in a scope other than the one that computes it."""
    if not among:
        return False
    scopes = Scopes(root)
    return any(
        part in among and scope is not scopes.home[part]
        for node in scopes.home
        for part, scope in placed_children(node, scopes)
    )


def placed_children(node: Expr, scopes: Scopes) -> Iterable[tuple[Expr, Scope]]:
    """Each child of `node`, with the scope in which `node` uses it."""
    parts, opened = children(node), scopes.opened.get(node, [])
    return zip(parts, [scopes.home[node]] * (len(parts) - len(opened)) + opened, strict=True)


def in_a_normal_form(expr: Expr) -> Expr:
    """`expr` with its order of evaluation spelled out by lets. A function stays a function."""
    return normalize_function(expr) if isinstance(expr, Function) else normalize(expr)


class ModuleEffects:
    """The `graphs` of a module's functions, by name, and which of them are safe to call."""

    def __init__(self, mod: IRModule) -> None:
        self.graphs = {var.name_hint: EffectGraph(f) for var, f in mod.functions_items()}

    @cached_property
    def pure_globals(self) -> set[str]:
        """The functions whose calls have no effect."""
        return self._free_of(EffectGraph.effectful)

    @cached_property
    def inert_globals(self) -> set[str]:
        """The pure functions that make no reference either."""
        return self._free_of(EffectGraph.pinned)

    def settled(self, var: GlobalVar) -> Settled:
        return Settled(self.graphs[var.name_hint], self.inert_globals)

    def _free_of(self, find: Callable[[EffectGraph, set[str]], set[Expr]]) -> set[str]:
        free = set(self.graphs)  # until shown otherwise, so recursion alone is pure
        callers = defaultdict(list)
        for name, graph in self.graphs.items():
            for callee in graph.global_calls:
                callers[callee].append(name)
        found = {name: find(graph, free) for name, graph in self.graphs.items()}
        pending = list(self.graphs)
        while pending:
            name = pending.pop()
            if name in free and children(self.graphs[name].root)[0] in found[name]:
                free.remove(name)
                for caller in callers[name]:
                    graph = self.graphs[caller]
                    graph.spread(graph.global_calls[name], found[caller])
                    pending.append(caller)
        return free
