"""Which nodes have an effect when they are evaluated.

Reading a reference, writing one and calling a stateful operator are effects, and so is any call
that may reach one or whose callee is unknown. Making a reference or a closure is not. Failing and
looping for ever are not either: a pass may drop such work if nothing uses its result.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable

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
from relaylite.ir.scopes import Scopes
from relaylite.ir.traversal import ATOMS, binders, children, post_order
from relaylite.ir.types import TensorType


class EffectGraph:
    """Where effects start in one expression, and how they travel.

    `root` is the expression with its binders made unique, and `nodes` lists it in post-order.
    """

    def __init__(self, root: Expr) -> None:
        nodes = post_order(root)
        bound = [var for node in nodes for var in binders(node)]
        if len(set(bound)) < len(bound):
            root = unique_binders(root)
            nodes = post_order(root)
        self.root, self.nodes = root, nodes
        self.let_values: dict[Expr, Expr] = {n.var: n.value for n in nodes if isinstance(n, Let)}
        #: For each compound node, the nodes that evaluate it: its users, or the calls of its body.
        self.evaluators: dict[Expr, list[Expr]] = defaultdict(list)
        #: The reads and writes whose reference is known to come from a given `ref(...)`.
        self.accesses: dict[Expr, list[Expr]] = defaultdict(list)
        self.cell_of: dict[Expr, Expr] = {}
        self.global_calls: dict[str, list[Expr]] = defaultdict(list)
        self._other_sources: list[Expr] = []
        self._shared: set[Expr] = set()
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
                    (self._shared if part in used else used).add(part)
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

    def anchors(self, pure_globals: Collection[str]) -> list[Expr]:
        """The nodes that fix when a shared effect or a shared new reference happens.

        A shared node runs where it is first met, in the scope that covers all its uses. So even a
        use inside a function that nobody calls can decide that, and must not move or go.
        """
        if not self._shared:
            return []
        makers = [node for node in self.nodes if isinstance(node, RefCreate)] + self.sources(())
        fixed = self._shared & self.effectful(pure_globals)
        for node in self._shared.intersection(self.spread(makers, set())):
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


class ModuleEffects:
    """The `graphs` of a module's functions, by name, and the `pure_globals` among them."""

    def __init__(self, mod: IRModule) -> None:
        self.graphs = {var.name_hint: EffectGraph(f) for var, f in mod.functions_items()}
        self.pure_globals = set(self.graphs)  # until shown otherwise, so recursion alone is pure
        callers = defaultdict(list)
        for name, graph in self.graphs.items():
            for callee in graph.global_calls:
                callers[callee].append(name)
        effectful = {name: g.effectful(self.pure_globals) for name, g in self.graphs.items()}
        pending = list(self.graphs)
        while pending:
            name = pending.pop()
            if name in self.pure_globals and children(self.graphs[name].root)[0] in effectful[name]:
                self.pure_globals.remove(name)
                for caller in callers[name]:
                    graph = self.graphs[caller]
                    graph.spread(graph.global_calls[name], effectful[caller])
                    pending.append(caller)
