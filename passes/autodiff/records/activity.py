"""Finds what needs a derivative in a flat program.

A variable is *varied* if it may depend on a differentiated parameter, and *active* if the seeded
results may also depend on it. Data is followed both by its variable and by each slot of its type,
so in a list of (input, state) pairs only the states are active.
"""

from collections.abc import Hashable, Iterable, Iterator, Sequence

from relaylite.ir.expr import Var
from relaylite.ir.type_traversal import type_rewriter
from relaylite.ir.types import (
    GlobalTypeVar,
    Type,
    TypeCall,
    is_float_tensor,
    with_any_sizes,
)
from relaylite.passes.autodiff.records.templates import Templates
from relaylite.passes.flat.code import (
    Atom,
    Budget,
    Case,
    Control,
    Declined,
    Lambda,
    NeedsClosures,
    Opaque,
    Operator,
    Routine,
    Step,
    blocks_in,
    leaf_types,
    steps_in,
    type_of,
)
from relaylite.passes.flat.data import DataTypes, is_data
from relaylite.passes.flat.implications import Implications


class Activity:
    """`in` asks about a variable, `(routine, n)` for a result, or `(case, n)` for a slot."""

    def __init__(
        self,
        routines: Sequence[Routine],
        wrt: Sequence[Var],
        seeded: Sequence[Atom],
        data: DataTypes,
        templates: Templates,
        budget: Budget,
    ) -> None:
        self._data = data
        self._templates = templates
        steps = [step for routine in routines for step in steps_in(routine.body)]
        # Where a `List[Tensor[(3)]]` passes for a `List[Tensor[(?)]]`, they need one adjoint type.
        self._ignores_sizes = any(
            step.action is Control.RETYPE and is_data(type_of(step.inputs[0])) for step in steps
        )
        self._without_sizes = type_rewriter(with_any_sizes)
        self._varied, self._active = Implications(), Implications()
        for claim in self._held_by(wrt, budget):
            self._varied.assume(claim)
        for routine in routines:
            self._connect(routine)
        for claim in self._varied.consequences():
            if isinstance(claim, Step) and isinstance(claim.action, Operator):
                self._connect_operator(claim)
        self._check(steps)
        for atom in seeded:
            self._active.assume(atom)
        self._found = self._active.solve() & self._varied.holding
        operators = (step for step in steps if isinstance(step.action, Operator))
        if any(templates.rule(step).failure for step in operators if step in self._found):
            raise Declined("an operator has no gradient")

    def __contains__(self, claim: Hashable) -> bool:
        return claim in self._found

    def include(self, variables: Iterable[Atom]) -> None:
        """Count as active some variables that were made after the analysis."""
        self._found.update(variables)

    def has_active_output(self, step: Step) -> bool:
        return not self._found.isdisjoint(step.outputs)

    def representative(self, of: Type) -> Type:
        """The data type whose slots stand for those of this one."""
        if isinstance(of, GlobalTypeVar):
            return TypeCall(of, [])
        return self._without_sizes(of) if self._ignores_sizes else of

    def representative_case(self, case: Case) -> Case:
        return self._data.cases(self.representative(case.owner))[case.name]

    def _held_by(self, roots: Sequence[Var], budget: Budget) -> Iterator[Hashable]:
        """These variables, and every slot that they can reach."""
        yield from (var for var in roots if _can_vary(type_of(var)))
        pending, seen = [type_of(var) for var in roots], set()
        while pending:
            of = pending.pop()
            if is_data(of) and (of := self.representative(of)) not in seen:
                seen.add(of)
                for case in self._data.cases(of).values():
                    budget.spend(20)  # A nested data type has instances without end.
                    pending += (slots := leaf_types(case.fields, budget))
                    yield from ((case, n) for n, slot in enumerate(slots) if _can_vary(slot))

    def _flow(self, source: Hashable, target: Hashable, provided: Hashable = None) -> None:
        """What varies `source` varies `target`, and what needs that needs `source`."""
        self._varied.rule(source, target, provided)
        self._active.rule(target, source)

    def _connect(self, routine: Routine) -> None:
        for n, atom in enumerate(routine.body.results):
            self._flow(atom, (routine, n))
        for block in blocks_in(routine.body):
            for subject, case, fields in block.tests:
                case = self.representative_case(case)
                for n, var in enumerate(fields):
                    self._flow((case, n), var, subject)
                    self._active.rule(var, subject)
            for step in block.steps:
                self._connect_step(step)

    def _connect_step(self, step: Step) -> None:
        action, varied, active = step.action, self._varied, self._active
        if isinstance(action, Operator):
            for atom in step.inputs:
                varied.rule(atom, step)
        elif isinstance(action, Routine):
            for atom, param in zip(step.inputs, action.params, strict=True):
                varied.rule(atom, param)
                varied.rule(atom, step)
                active.rule(param, atom, step)
            for n, var in enumerate(step.outputs):
                self._flow((action, n), var, step)
                active.rule(var, step)
        elif isinstance(action, Case):
            case = self.representative_case(action)
            for n, atom in enumerate(step.inputs):
                varied.rule(atom, (case, n))
                varied.rule(atom, step.outputs[0])
                active.rule((case, n), atom, step.outputs[0])
        elif action is Control.RETYPE:
            self._flow(step.inputs[0], step.outputs[0])
        elif step.is_branch:
            for arm in step.blocks:
                for atom, var in zip(arm.results, step.outputs, strict=True):
                    self._flow(atom, var)

    def _connect_operator(self, step: Step) -> None:
        """Only now is its rule asked for, and with that which operands a derivative passes."""
        outputs = [var for var in step.outputs if is_float_tensor(type_of(var))]
        for var in outputs:
            self._active.rule(var, step)
        for position in self._templates.differentiable(step) if outputs else ():
            self._active.rule(step, step.inputs[position])
            for var in outputs:
                self._varied.rule(step.inputs[position], var)

    def _check(self, steps: Sequence[Step]) -> None:
        for step in steps:
            used: list[Atom] = step.inputs if isinstance(step.action, Opaque) else []
            if isinstance(step.action, Lambda):
                blocks = list(blocks_in(step.blocks[0]))
                used = [x for block in blocks for inner in block.steps for x in inner.inputs]
                used += [atom for block in blocks for atom in block.results]
            if not self._varied.holding.isdisjoint(used):
                raise NeedsClosures("a derivative passes through a stored function or reference")


def _can_vary(of: Type) -> bool:
    return is_float_tensor(of) or is_data(of)
