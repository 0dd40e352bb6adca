"""Chooses what the forward half records, and what the backward half computes again.

Backward steps use the very variables of the forward ones. A `Scope` collects those uses for one
stretch of forward code, and then binds each variable anew: from the record, or by a copy of the
step that made it. A step is repeated if it is cheap and adds nothing to the record.
"""

import math
from collections import Counter
from collections.abc import Callable, Sequence

from relaylite.ir.dims import is_static
from relaylite.ir.expr import Var, typed_var
from relaylite.ir.facts import Fails
from relaylite.ir.types import TensorType, is_float_tensor
from relaylite.passes.flat.code import Atom, Case, Operator, Step, Test, is_view, type_of

#: A tensor of up to this many elements costs about as little as a scalar.
_TINY = 4


class Record:
    """One case of a record. It grows, and the steps that build and match it grow with it."""

    def __init__(self, case: Case) -> None:
        self._case = case
        self._saved: list[Var] = []
        self._known: set[Var] = set()

    def save(self, var: Var) -> None:
        if var not in self._known:
            self._known.add(var)
            self._saved.append(var)
            self._case.fields.append(type_of(var))

    def building(self) -> Step:
        return Step(self._case, self._saved, [typed_var("record", self._case.owner)])  # type: ignore[arg-type]

    def matching(self, subject: Var) -> Test:
        return Test(subject, self._case, self._saved)


class Scope:
    """`steps` are the forward steps, whose `record` it fills."""

    def __init__(self, steps: Sequence[Step], record: Record) -> None:
        self._steps = [step for step in steps if _is_repeatable(step)]
        self._record = record
        #: Whether each is surely read. One that is only handed to a callee may yet be pruned.
        self.needs: dict[Atom, bool] = {}

    def close(self, scope_of: Callable[[Atom], "Scope | None"]) -> list[Step]:
        """Fill the record, and give the steps to repeat."""

        def need(atom: Atom, is_sure: bool) -> None:
            if (scope := scope_of(atom)) is not None:
                scope.needs[atom] = is_sure or scope.needs.get(atom, False)

        def is_at_hand(atom: Atom) -> bool:
            scope = scope_of(atom)
            return scope is None or scope.needs.get(atom, False)

        repeated: set[Step] = set()
        for step in reversed(self._steps):
            if step.outputs[0] in self.needs and _packs_indices(step):
                repeated.add(step)
                for atom in step.inputs:
                    need(atom, self.needs[step.outputs[0]])
        for source in self._shared_sources(repeated, is_at_hand):
            need(source, True)
        free: set[Atom] = set()
        for step in self._steps:
            if self._is_free(step, lambda atom: atom in free or is_at_hand(atom)):
                free.add(step.outputs[0])
        for step in reversed(self._steps):
            if step.outputs[0] in self.needs and step.outputs[0] in free:
                repeated.add(step)
                for atom in step.inputs:
                    need(atom, False)
        made = {step.outputs[0] for step in repeated}
        for var in self.needs:
            if isinstance(var, Var) and var not in made:
                self._record.save(var)
        return [step for step in self._steps if step in repeated]

    def _shared_sources(
        self, repeated: set[Step], is_at_hand: Callable[[Atom], bool]
    ) -> list[Atom]:
        """The variables from which several needed ones follow cheaply, as `i ± 1` do."""
        sources: dict[Atom, Atom] = {}
        for step in filter(_is_cheap, self._steps):
            missing = {sources.get(x, x) for x in step.inputs if x in sources or not is_at_hand(x)}
            if len(missing) == 1 and step not in repeated:
                sources[step.outputs[0]] = missing.pop()
        served = Counter(sources[var] for var in self.needs if var in sources and self.needs[var])
        return [source for source, count in served.items() if count > 1]

    def _is_free(self, step: Step, is_available: Callable[[Atom], bool]) -> bool:
        assert isinstance(step.action, Operator)
        facts = step.action.op.facts
        if facts.shape_only:  # Its operand is worth having only if it is recorded anyway.
            return facts.fill is not None and all(self.needs.get(x) for x in step.inputs)
        return _is_cheap(step) and all(map(is_available, step.inputs))


def is_light_work(step: Step) -> bool:
    """Whether a step is cheap, or reads one number of a tensor or of its shape."""
    if not _is_repeatable(step):
        return False
    assert isinstance(step.action, Operator)
    facts, of = step.action.op.facts, step.action.result_type
    is_read = facts.fails == Fails.ON_VALUES and bool(facts.linear)
    gives_scalar = isinstance(of, TensorType) and not of.shape
    return _is_cheap(step) or (gives_scalar and (is_read or bool(facts.shape_only)))


def _is_repeatable(step: Step) -> bool:
    action = step.action
    return isinstance(action, Operator) and len(step.outputs) == 1 and not action.op.is_stateful


def _is_small(step: Step) -> bool:
    types = map(type_of, (*step.inputs, *step.outputs))
    return all(
        isinstance(of, TensorType) and is_static(of.shape) and math.prod(of.concrete_shape) <= _TINY
        for of in types
    )


def _is_cheap(step: Step) -> bool:
    """A view, or on a few numbers a move, integer work or the four operations."""
    assert isinstance(step.action, Operator)
    facts = step.action.op.facts
    if facts.shape_only:
        return False
    if is_view(step):
        return True
    is_plain = bool(facts.linear or facts.neutral) or not is_float_tensor(type_of(step.outputs[0]))
    is_moved = bool(facts.movement) or facts.converts
    return _is_small(step) and (is_moved or (facts.formula is not None and is_plain))


def _packs_indices(step: Step) -> bool:
    """Whether it makes a tensor of a few integers, which take less room as scalars."""
    assert isinstance(step.action, Operator)
    of = type_of(step.outputs[0])
    is_index = isinstance(of, TensorType) and bool(of.shape) and not is_float_tensor(of)
    return is_index and bool(step.action.op.facts.movement) and _is_small(step) and _is_cheap(step)
