"""Finds the variables of a flat program that hold one constant whichever way it runs.

It follows calls, branches and made data types, and computes nothing but `logical_or`. That is
enough to settle most of a gradient's flags, and cannot unroll a loop.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterable

from relaylite.ir.expr import Constant, Var
from relaylite.ir.op import Op
from relaylite.passes.flat.code import (
    FALSE,
    TRUE,
    Atom,
    Case,
    Derivative,
    Operator,
    Routine,
    Step,
    Zeros,
    blocks_in,
    reachable,
)

_OR = Op.get("logical_or")


def find_constants(entry: Routine) -> dict[Var, Atom]:
    flow = _Flow()
    flow.vary(entry.params)
    for routine in reachable(entry):
        flow.connect(routine.body.results, _results(routine))
        for block in blocks_in(routine.body):
            for _, case, fields in block.tests:
                if case.constructor is None:
                    flow.connect(_slots(case), fields)
                else:
                    flow.vary(fields)
            for step in block.steps:
                flow.add(step)
    return flow.solve()


def _results(routine: Routine) -> list[Hashable]:
    return [(routine, n) for n in range(len(routine.result_types))]


def _slots(case: Case) -> list[Hashable]:
    return [(case, n) for n in range(len(case.fields))]


class _Flow:
    """A node has no value until one reaches it, and has None once two different ones have."""

    def __init__(self) -> None:
        self._values: dict[Hashable, Atom | None] = {}
        self._targets: dict[Hashable, list[Hashable]] = defaultdict(list)
        self._disjunctions: dict[Hashable, list[Step]] = defaultdict(list)
        self._changed: list[Hashable] = []

    def add(self, step: Step) -> None:
        action = step.action
        if isinstance(action, Routine):
            self.connect(step.inputs, action.params)
            self.connect(_results(action), step.outputs)
        elif step.is_branch:
            for arm in step.blocks:
                self.connect(arm.results, step.outputs)
        elif isinstance(action, Operator) and action.op is _OR and _is_uniform(step):
            for atom in step.inputs:
                self._meet(atom)
                self._disjunctions[atom].append(step)
        else:
            self.vary(step.outputs)
            if isinstance(action, Case) and action.constructor is None:
                self.connect(step.inputs, _slots(action))
            elif isinstance(action, Derivative):
                self.vary(action.routine.params)
            for body in step.blocks:
                self.vary(body.params)

    def vary(self, nodes: Iterable[Hashable]) -> None:
        for node in nodes:
            self._reach(node, None)

    def connect(self, sources: Iterable[Hashable], targets: Iterable[Hashable]) -> None:
        for source, target in zip(sources, targets, strict=True):
            self._meet(source)
            self._targets[source].append(target)

    def _meet(self, node: Hashable) -> None:
        if isinstance(node, Constant):
            self._reach(node, None if node.data.shape else node)
        elif isinstance(node, Zeros):
            self._reach(node, node)

    def _reach(self, node: Hashable, value: Atom | None) -> None:
        if node in self._values:
            if self._values[node] is None or self._values[node] == value:
                return
            value = None
        self._values[node] = value
        self._changed.append(node)

    def solve(self) -> dict[Var, Atom]:
        values = self._values
        while self._changed:
            node = self._changed.pop()
            for target in self._targets.get(node, ()):
                self._reach(target, values[node])
            for step in self._disjunctions.get(node, ()):
                known = [values[atom] for atom in step.inputs if atom in values]
                if TRUE in known:
                    self._reach(step.outputs[0], TRUE)
                elif len(known) == 2:
                    self._reach(step.outputs[0], FALSE if known == [FALSE, FALSE] else None)
        return {var: value for var, value in values.items() if value and isinstance(var, Var)}


def _is_uniform(step: Step) -> bool:
    return all(atom.known_type is TRUE.known_type for atom in step.inputs)
