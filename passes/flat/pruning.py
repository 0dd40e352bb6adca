"""Removes from a flat program the steps, parameters, results and slots that nothing needs."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import TypeVar

from relaylite.passes.flat.code import (
    Block,
    Case,
    Control,
    Derivative,
    Routine,
    Step,
    Test,
    blocks_in,
    reachable,
    tail_calls,
)
from relaylite.passes.flat.implications import Implications, containing, has_effect

T = TypeVar("T")


def prune(
    entry: Routine, must_run: Callable[[Step], bool] = has_effect, *, is_whole: bool = True
) -> None:
    """Change the program in place. `entry` keeps its signature, and no variable may be bound twice.

    Unless the program `is_whole`, other code may share its data types, which then stay as they are.
    """
    routines = reachable(entry)
    liveness = _Liveness(is_whole)
    liveness.keep_signature(entry)
    for claim in containing(routines, must_run):
        if isinstance(claim, Step):
            liveness.assume(claim)
    for routine in routines:
        liveness.add(routine)
    _Remover(liveness.solve(), is_whole).remove(routines)


def _is_irrefutable(step: Step) -> bool:
    """Whether a match only takes a value apart."""
    return step.action is Control.MATCH and len(step.blocks) == 1


class _Liveness(Implications):
    """The claims are variables, steps, `(routine, n)` for a result and `(case, n)` for a slot."""

    def __init__(self, is_whole: bool) -> None:
        super().__init__()
        self._is_whole = is_whole

    def keep_signature(self, routine: Routine) -> None:
        for claim in (*routine.params, *((routine, n) for n in range(len(routine.result_types)))):
            self.assume(claim)

    def add(self, routine: Routine) -> None:
        for n, atom in enumerate(routine.body.results):
            self.rule((routine, n), atom)
        # A tail call stays one only if both sides lose the same results.
        for call in tail_calls(routine):
            for n in range(len(call.outputs)):
                self.rule((call.action, n), (routine, n))
        for block in blocks_in(routine.body):
            for subject, case, fields in block.tests:
                for n, var in enumerate(fields):
                    self.rule(var, (case, n))
                    self.rule(var, subject)
            for step in block.steps:
                self._add_step(step)

    def _add_step(self, step: Step) -> None:
        action, rule = step.action, self.rule
        for var in step.outputs:
            rule(var, step)
        conditions: Sequence[Hashable] = [None] * len(step.inputs)
        if isinstance(action, Routine):
            conditions = action.params
            for n, var in enumerate(step.outputs):
                rule(var, (action, n))
        elif isinstance(action, Case) and action.constructor is None and self._is_whole:
            conditions = [(action, n) for n in range(len(step.inputs))]
        elif isinstance(action, Derivative):
            self.keep_signature(action.routine)
        for block in step.blocks:
            for n, atom in enumerate(block.results):
                rule(step.outputs[n] if step.is_branch else step, atom)
        if not _is_irrefutable(step):
            for atom, condition in zip(step.inputs, conditions, strict=True):
                rule(step, atom, condition)


class _Remover:
    def __init__(self, live: set[Hashable], is_whole: bool) -> None:
        self._live = live
        self._is_whole = is_whole
        self._cases: dict[Case, None] = {}

    def remove(self, routines: Sequence[Routine]) -> None:
        for routine in routines:
            for block in blocks_in(routine.body):
                block.steps = [step for step in block.steps if step in self._live]
                for step in block.steps:
                    self._trim(step)
        for routine in routines:
            body = routine.body
            body.params = self._where(body.params, body.params)
            body.results = self._parts(routine, body.results)
            routine.result_types = self._parts(routine, routine.result_types)
        for case in self._cases:
            case.fields = self._parts(case, case.fields)

    def _where(self, items: Iterable[T], claims: Iterable[Hashable]) -> list[T]:
        return [item for item, claim in zip(items, claims, strict=True) if claim in self._live]

    def _parts(self, whole: Routine | Case, items: list[T]) -> list[T]:
        return [item for n, item in enumerate(items) if (whole, n) in self._live]

    def _slots(self, case: Case, items: list[T]) -> list[T]:
        if case.constructor is not None or not self._is_whole:
            return items
        self._cases[case] = None
        return self._parts(case, items)

    def _trim(self, step: Step) -> None:
        action = step.action
        if isinstance(action, Routine):
            step.inputs = self._where(step.inputs, action.params)
            step.outputs = self._parts(action, step.outputs)
        elif isinstance(action, Case):
            step.inputs = self._slots(action, step.inputs)
        elif step.is_branch:
            for arm in step.blocks:
                arm.results = self._where(arm.results, step.outputs)
                self._trim_tests(arm, _is_irrefutable(step))
            step.outputs = self._where(step.outputs, step.outputs)
            if _is_irrefutable(step):
                step.inputs = [atom for atom in step.inputs if _is_tested(atom, step.blocks[0])]

    def _trim_tests(self, arm: Block, is_irrefutable: bool) -> None:
        arm.tests = [
            Test(subject, case, self._slots(case, fields))
            for subject, case, fields in arm.tests
            if not is_irrefutable or not self._live.isdisjoint(fields)
        ]


def _is_tested(atom: Hashable, arm: Block) -> bool:
    return any(test.subject == atom for test in arm.tests)
