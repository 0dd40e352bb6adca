"""Copies a flat program, with routines put in place of their calls where that pays.

A routine is inlined if it has one call, or is small. So a loop's body joins the loop, and mutual
recursion becomes direct. Each cycle keeps one routine, so no loop is ever unrolled. The copy has
variables of its own throughout, even where the original bound one in several places, and takes at
once the branches whose outcome it can see.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from relaylite.ir.expr import Constant, Var
from relaylite.ir.op import Op
from relaylite.ir.span import Span, inlined
from relaylite.ir.traversal import Task, run
from relaylite.passes.flat.code import (
    FALSE,
    TRUE,
    Atom,
    Block,
    Budget,
    Case,
    Control,
    Derivative,
    Inlining,
    Operator,
    Routine,
    Step,
    Test,
    Zeros,
    callees,
    like,
    reachable,
    steps_in,
)

#: A routine of up to this many steps is copied to each of its calls.
_SMALL = 24
#: The most inlined calls that the place of a step lists.
_MAX_CALLERS = 6
_ADD, _MULTIPLY, _OR = map(Op.get, ("add", "multiply", "logical_or"))

_Renaming = dict[Atom, Atom]


class _Caller(NamedTuple):
    """The steps being copied are those of `function`, inlined for the call at `place`."""

    function: str = ""
    place: Span | None = None
    depth: int = 0

    def entering(self, routine: Routine, call: Span | None) -> "_Caller":
        """Only the outer calls are remembered, or a chain of n would take n * n to copy."""
        place = call if self.depth < _MAX_CALLERS else self.place
        return _Caller(routine.name.partition("/")[0], place, self.depth + 1)


def inline(entry: Routine, budget: Budget, constants: Mapping[Var, Atom] | None = None) -> Routine:
    """The copy of `entry`, which nothing may call. `constants` take their variables' places."""
    return _Copier(_worth_inlining(entry), budget, constants or {}).program(entry)


def _worth_inlining(entry: Routine) -> set[Routine]:
    routines = reachable(entry)
    calls = Counter(callee for routine in routines for callee in callees(routine))
    sizes: dict[Routine, int] = {}
    chosen, on_a_cycle = set(), set()
    for routine in routines:
        size = 0
        for step in steps_in(routine.body):
            callee = step.action
            if isinstance(callee, Routine) and callee not in sizes:
                on_a_cycle.add(callee)
            size += sizes[callee] if isinstance(callee, Routine) and callee in chosen else 1
        sizes[routine] = size
        pays = routine.inlining is Inlining.ALWAYS or calls[routine] == 1 or size <= _SMALL
        if pays and routine.inlining is not Inlining.NEVER and routine not in on_a_cycle:
            chosen.add(routine)
    return chosen


class _Copier:
    def __init__(
        self, inlined: set[Routine], budget: Budget, constants: Mapping[Var, Atom]
    ) -> None:
        self._inlined = inlined
        self._budget = budget
        self._constants = constants
        self._copies: dict[Routine, Routine] = {}
        self._waiting: list[Routine] = []
        #: The steps of the copy that build data, by their outputs.
        self._built: dict[Atom, Step] = {}

    def program(self, entry: Routine) -> Routine:
        copy = self._routine(entry)
        while self._waiting:
            routine = self._waiting.pop()
            self._copies[routine].body = run(self._block(routine.body, {}, _Caller()))
        return copy

    def _routine(self, old: Routine) -> Routine:
        if old not in self._copies:
            types = list(old.result_types)
            self._copies[old] = Routine(old.name, Block(), types, old.inlining, old.is_recomputed)
            self._waiting.append(old)
        return self._copies[old]

    def _bind(self, old: Sequence[Var], names: _Renaming) -> list[Var]:
        new = list(map(like, old))
        self._alias(old, new, names)
        return new

    def _alias(self, old: Sequence[Var], new: Sequence[Atom], names: _Renaming) -> None:
        for var, atom in zip(old, new, strict=True):
            names[var] = self._constants.get(var, atom)

    def _block(self, old: Block, names: _Renaming, caller: _Caller) -> Task[Block]:
        new = Block(params=self._bind(old.params, names))
        for subject, case, fields in old.tests:
            new.tests.append(Test(names.get(subject, subject), case, self._bind(fields, names)))
        new.results = yield from self._steps(old, new, names, caller)
        return new

    def _steps(self, old: Block, new: Block, names: _Renaming, caller: _Caller) -> Task[list[Atom]]:
        """Add the steps of `old` to `new`. Those with no place of their own get the caller's."""
        for step in old.steps:
            action, place = step.action, inlined(step.place, caller.function, caller.place)
            inputs = [names.get(atom, atom) for atom in step.inputs]
            self._budget.spend(1 + len(inputs) // 4)
            if isinstance(action, Routine) and action in self._inlined:
                inner: _Renaming = {}
                self._alias(action.params, inputs, inner)
                results = yield self._steps(action.body, new, inner, caller.entering(action, place))
            elif step.is_branch and (arm := self._arm_taken(step, inputs, names)):
                results = yield self._steps(arm, new, names, caller)
            elif same := _unchanged_input(step, inputs):
                results = [same]
            else:
                blocks = []
                for block in step.blocks:
                    blocks.append((yield self._block(block, names, caller)))
                if isinstance(action, Routine):
                    action = self._routine(action)
                elif isinstance(action, Derivative):
                    action = Derivative(self._routine(action.routine), action.wrt)
                results = new.add(
                    Step(action, inputs, list(map(like, step.outputs)), blocks, place)
                )
                if isinstance(action, Case):
                    self._built[results[0]] = new.steps[-1]
            self._alias(step.outputs, results, names)
        return [names.get(atom, atom) for atom in old.results]

    def _arm_taken(self, step: Step, inputs: list[Atom], names: _Renaming) -> Block | None:
        """The arm that a branch is sure to take, if any, with its pattern's variables bound."""
        if step.action is Control.IF:
            if not isinstance(inputs[0], Constant):
                return None
            return step.blocks[0 if inputs[0].data.numpy() else 1]
        for arm in step.blocks:
            for subject, case, fields in arm.tests:
                subject = names.get(subject, subject)
                if isinstance(subject, Zeros):
                    if not case.is_zero:
                        break
                elif (built := self._built.get(subject)) is None:
                    return None
                elif built.action is case:
                    self._alias(fields, built.inputs, names)
                else:
                    break
            else:
                return arm
        return None


def _unchanged_input(step: Step, inputs: list[Atom]) -> Atom | None:
    """The input that the step merely gives back, if any."""
    action = step.action
    if action is Control.RETYPE:
        return inputs[0] if inputs[0].known_type is step.outputs[0].known_type else None
    if not isinstance(action, Operator) or action.op not in (_ADD, _MULTIPLY, _OR):
        return None
    for one, other in (inputs, inputs[::-1]):
        if other.known_type is not action.result_type:
            continue
        if action.op is _MULTIPLY:
            if isinstance(one, Constant) and not one.data.shape and one.data.numpy() == 1:
                return other
        elif one.known_type is action.result_type:
            if action.op is _OR and one is TRUE:
                return one
            if one is FALSE or isinstance(one, Zeros):
                return other
    return None
