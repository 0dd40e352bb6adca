"""Infers a program: its globals in dependency order, mutually recursive ones together.

Note [Inferring twice]
Every pass infers its input, most of which was inferred before. A type on a node proves nothing,
since a pass may have copied it. But nodes are immutable, so a function that inference itself built
is right for as long as the globals that it mentions keep their types. `_inferred` remembers those.
"""

from collections.abc import Iterator, Sequence
from typing import TypeVar, cast
from weakref import WeakKeyDictionary

from relaylite.infer.annotation import annotate, require_determined
from relaylite.infer.checker import Checker, StartAgain, Unit
from relaylite.infer.diagnostics import Undetermined, locate
from relaylite.infer.solver import InstanceMismatch, Solver, replace
from relaylite.ir.expr import Expr, Function, GlobalVar, Let, Match, Var, as_expr
from relaylite.ir.module import IRModule
from relaylite.ir.traversal import children, collector_paused, components
from relaylite.ir.types import Type

E = TypeVar("E", bound=Expr)

_inferred: WeakKeyDictionary[Expr, dict[GlobalVar, Type]] = WeakKeyDictionary()


def infer_module(mod: IRModule, *, static_joins: bool = False) -> IRModule:
    """A copy of `mod` in which every node holds its type and every binder is annotated.

    Where one branch has a static size and the other `Any`, the result has `Any`, or with
    `static_joins` the static size.
    """
    inference = _Inference(mod, follow_homes=False, static_joins=static_joins)
    variables = mod.get_global_vars()
    inference.infer([inference.unit_of(var) for var in variables])
    for var in variables:
        var.known_as(inference.signatures[var.name_hint])
    return mod.with_functions({var: inference.functions[var.name_hint] for var in variables})


def infer_expr(expr: E, mod: IRModule | None = None) -> E:
    """A typed copy of `expr`, which may have free variables.

    The globals that it reaches are looked up in `mod`, or else in the module that defined them.
    """
    unit = Unit(None, as_expr(expr))
    _Inference(mod).infer([unit])
    return cast(E, unit.root)


def infer_reachable(expr: E, mod: IRModule | None = None) -> tuple[E, dict[str, Function]]:
    """As `infer_expr`, but also gives the typed globals that `expr` reaches, by name."""
    inference, unit = _Inference(mod), Unit(None, as_expr(expr))
    inference.infer([unit])
    for name in inference.signatures.keys() - inference.functions.keys():
        raise locate(f"@{name} is not defined", unit.root, unit.root, None)
    return cast(E, unit.root), inference.functions


def infer_local(expr: Expr, mod: IRModule | None = None) -> Type:
    """The type of `expr`, which then holds it. Operands that hold a type are not looked into."""
    expr = as_expr(expr)
    inference, unit = _Inference(mod), Unit(None, expr, trusts_known_types=mod is None)
    inference.infer([unit])
    found = unit.root.known_type
    assert found is not None
    expr.known_as(found)
    return found


class _Inference:
    """One run. A unit's `root` is replaced by its typed copy when it is done."""

    def __init__(
        self, mod: IRModule | None, *, follow_homes: bool = True, static_joins: bool = False
    ) -> None:
        self.functions: dict[str, Function] = {}
        self.signatures: dict[str, Type] = {}
        self._mod = mod
        self._follow_homes = follow_homes
        self._static_joins = static_joins
        self._units: dict[str, Unit] = {}
        self._mentions: dict[Unit, list[GlobalVar]] = {}
        #: Groups that left a type open for their callers to fix, and the error if none does.
        self._open: dict[Unit, tuple[list[Unit], Undetermined]] = {}

    def unit_of(self, var: GlobalVar) -> Unit:
        name = var.name_hint
        if name not in self._units:
            assert self._mod is not None
            self._units[name] = Unit(name, self._mod[name])
        return self._units[name]

    @collector_paused()
    def infer(self, roots: Sequence[Unit]) -> None:
        for group in components(roots, self._callees):
            for callee in [callee for unit in group for callee in self._callees(unit)]:
                if callee in self._open:
                    waiting = self._open[callee][0]
                    group[:0] = waiting
                    for unit in waiting:
                        del self._open[unit]
            try:
                if not self._is_current(group):
                    self._infer_group(group)
            except Undetermined as undetermined:
                self._open.update(dict.fromkeys(group, (group, undetermined)))
            else:
                self._publish(group)
        for _, error in self._open.values():
            raise error

    # Order

    def _callees(self, unit: Unit) -> Iterator[Unit]:
        if unit not in self._mentions:
            known = _inferred.get(unit.root)
            self._mentions[unit] = _globals_in(unit) if known is None else list(known)
        for var in self._mentions[unit]:
            name = var.name_hint
            if name not in self._units and name not in self.signatures:
                self._look_up(var, unit)
            if name in self._units:
                yield self._units[name]

    def _look_up(self, var: GlobalVar, user: Unit) -> None:
        name = var.name_hint
        home = var.home() if var.home is not None and self._follow_homes else None
        for mod in (self._mod, home):
            if mod is not None and name in mod:
                self._units[name] = Unit(name, mod[name])
                return
        if not self._follow_homes or var.known_type is None:
            raise locate(f"@{name} is not defined", var, user.root, user.name)
        self.signatures[name] = var.known_type  # Its module is gone, but the type remains.

    # One group

    def _is_current(self, group: list[Unit]) -> bool:
        """See Note [Inferring twice]."""
        own = {unit.name: unit.root.known_type for unit in group}
        for unit in group:
            if unit.root not in _inferred:
                return False
            for var, assumed in _inferred[unit.root].items():
                if assumed is not (own.get(var.name_hint) or self.signatures.get(var.name_hint)):
                    return False
        return True

    def _infer_group(self, group: list[Unit]) -> None:
        while True:
            try:
                checkers = self._check(group)
                break
            except StartAgain:
                continue
        for checker in checkers:
            require_determined(checker)
        for checker in checkers:
            checker.unit.root = annotate(checker)
        own = {unit.name: unit.root.known_type for unit in group}
        for checker in checkers:
            unit = checker.unit
            if isinstance(unit.root, Function) and not (checker.free or unit.trusts_known_types):
                _inferred[unit.root] = {
                    var: own.get(var.name_hint) or self.signatures[var.name_hint]
                    for var in self._mentions[unit]
                }

    def _check(self, group: list[Unit]) -> list[Checker]:
        solver = Solver(static_joins=self._static_joins)
        own: dict[str | None, Type] = {}

        def global_type(var: GlobalVar) -> Type:
            if var.name_hint in own:
                return own[var.name_hint]
            # What a finished function left unknown, each use may choose for itself.
            signature = self.signatures[var.name_hint]
            leftovers = [] if signature.is_ground else finished.unknowns_in(signature)
            return replace(signature, {unknown: solver.unknown() for unknown in leftovers})

        finished = Solver()
        checkers = [Checker(unit, solver, global_type) for unit in group]
        for checker in checkers:
            if isinstance(checker.unit.root, Function):
                own[checker.unit.name] = checker.signature(checker.unit.root)
        try:
            for checker in checkers:
                checker.check()
            solver.finish()
        except InstanceMismatch as clash:
            role = "a use of a polymorphic function whose type is not fully annotated"
            raise checker.mismatch(checker.unit.root, role, *clash.args) from None
        return checkers

    def _publish(self, group: list[Unit]) -> None:
        for unit in group:
            if unit.name is not None:
                assert isinstance(unit.root, Function) and unit.root.known_type is not None
                self.functions[unit.name] = unit.root
                self.signatures[unit.name] = unit.root.known_type
        for unit in group:
            for var in self._mentions[unit]:
                var.known_as(self.signatures[var.name_hint])


def _globals_in(unit: Unit) -> list[GlobalVar]:
    """The globals that the checker can meet in `unit`."""
    found: list[GlobalVar] = []
    seen: set[Expr] = set()
    stack = _untyped_frontier(unit.root) if unit.trusts_known_types else [unit.root]
    while stack:
        node = stack.pop()
        if type(node) is not Var and node not in seen:
            seen.add(node)
            if parts := children(node):
                stack += parts[::-1]
            elif isinstance(node, GlobalVar):
                found.append(node)
    return found


def _untyped_frontier(root: Expr) -> list[Expr]:
    """The globals and binding forms that `root` reaches without passing a typed node."""
    frontier: list[Expr] = []
    seen, stack = set(), [root]
    while stack:
        node = stack.pop()
        if node not in seen and (node.known_type is None or isinstance(node, GlobalVar)):
            seen.add(node)
            if isinstance(node, GlobalVar | Let | Function | Match):
                frontier.append(node)
            else:
                stack += children(node)
    return frontier
