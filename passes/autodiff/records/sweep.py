"""The forward steps that keep records, and the backward steps that undo them."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from relaylite.ir.expr import Var, typed_var
from relaylite.ir.traversal import Task
from relaylite.ir.types import Type
from relaylite.passes.autodiff.records.activity import Activity
from relaylite.passes.autodiff.records.adjoints import (
    ALWAYS,
    Adjoint,
    Adjoints,
    either,
    new_pair,
    paired,
)
from relaylite.passes.autodiff.records.data_adjoints import DataAdjoints
from relaylite.passes.autodiff.records.paths import Paths
from relaylite.passes.autodiff.records.saving import Record, Scope
from relaylite.passes.autodiff.records.shapes import Witnesses, has_open_shape
from relaylite.passes.autodiff.records.templates import Template, Templates
from relaylite.passes.flat.code import (
    BOOL,
    Atom,
    Block,
    Budget,
    Case,
    Control,
    Operator,
    Routine,
    Step,
    Test,
    Zeros,
    type_of,
)
from relaylite.passes.flat.data import DataTypes, is_data


class Interface(NamedTuple):
    """How adjoints cross the calls of a routine, by position.

    The derivative takes the adjoints of the `results` and, as they stand so far, of the `threaded`
    parameters. It gives the adjoints of the `params`. So a weight's gradient is one running sum,
    which the VM extends in place.
    """

    results: list[int]
    params: list[int]
    threaded: list[int]


class Halves(NamedTuple):
    """`forward` also takes `start` and gives records. `backward` takes those records, the steady
    parameters and the witnesses of steady shapes, and then what the interface says."""

    forward: Routine
    backward: Routine
    start: list[Atom]


class Joint(NamedTuple):
    """`routine` takes the parameters and then what the interface says, and gives the results first.

    `summing` has the parameters whose adjoint is that of a result, and which result.
    """

    routine: Routine
    summing: dict[int, int]


class Differentiation(ABC):
    """What the sweeps of one derivative share."""

    activity: Activity
    budget: Budget
    data: DataTypes
    data_adjoints: DataAdjoints
    paths: dict[Routine, Paths]
    templates: Templates
    witnesses: Witnesses

    def __init__(self) -> None:
        self._interfaces: dict[Routine, Interface] = {}
        #: For each step that `recording` made, the one that it stands for.
        self.originals: dict[Step, Step] = {}
        self.records: dict[Block, Record] = {}

    @abstractmethod
    def halves(self, routine: Routine) -> Halves: ...

    @abstractmethod
    def joint(self, routine: Routine) -> Task[Joint]: ...

    @abstractmethod
    def is_recomputed(self, call: Step) -> Task[bool]:
        """Whether the way back makes this call again, rather than have it keep a record."""

    def interface(self, routine: Routine) -> Interface:
        if routine not in self._interfaces:
            paths, active = self.paths[routine], self.activity
            self._interfaces[routine] = Interface(
                [n for n in range(len(routine.result_types)) if (routine, n) in active],
                [n for n, param in enumerate(routine.params) if param in active],
                [
                    n
                    for n in paths.steady
                    if routine.params[n] in active
                    and (paths.turns or not is_data(type_of(routine.params[n])))
                ],
            )
        return self._interfaces[routine]

    def adjoint_type(self, atom: Atom) -> Type:
        return self.data_adjoints.type_of(type_of(atom))

    def pairs_for(self, variables: Iterable[Var]) -> list[Var]:
        return [x for var in variables for x in new_pair(self.adjoint_type(var), var.name_hint)]

    def seeds_for(self, routine: Routine) -> list[Var]:
        results = self.interface(routine).results
        return self.pairs_for(typed_var("y", routine.result_types[n]) for n in results)

    def gradient_types(self, routine: Routine) -> list[Type]:
        params = [routine.params[n] for n in self.interface(routine).params]
        return [of for param in params for of in (self.adjoint_type(param), BOOL)]

    def recording(self, steps: Iterable[Step]) -> Task[list[Step]]:
        """The steps, with those calls and branches that are active giving records too."""
        found = []
        for step in steps:
            self.budget.spend(1)
            copy = step
            if not self.activity.has_active_output(step):
                pass
            elif isinstance(step.action, Routine) and not (yield self.is_recomputed(step)):
                forward, _, start = self.halves(step.action)
                extra = [
                    typed_var("record", of) for of in forward.result_types[len(step.outputs) :]
                ]
                copy = Step(forward, step.inputs + start, step.outputs + extra, (), step.place)
            elif step.is_branch:
                copy = yield self._recording_branch(step)
            self.originals[copy] = step
            found.append(copy)
        return found

    def _recording_branch(self, step: Step) -> Task[Step]:
        of, arms = self.data.new_type("Branch"), []
        for old in step.blocks:
            arms.append(arm := Block((yield from self.recording(old.steps)), tests=old.tests))
            record = self.records[arm] = Record(self.data.new_case(of, "Arm"))
            arm.results = old.results + [*arm.add(record.building())]
        outputs = [*step.outputs, typed_var("record", of)]
        return Step(step.action, step.inputs, outputs, arms, step.place)


class Sweep:
    """Adds backward steps to a block. A forward variable that is in no scope is simply there."""

    def __init__(self, shared: Differentiation, block: Block) -> None:
        self.shared = shared
        self.adjoints = Adjoints(block, shared.data_adjoints.adder)
        self._activity = shared.activity
        self._scopes: dict[Atom, Scope] = {}

    def seed(self, atoms: Iterable[Atom], adjoints: Iterable[Adjoint | None]) -> None:
        for atom, adjoint in zip(atoms, adjoints, strict=True):
            if adjoint is not None and atom in self._activity:
                self.adjoints.add(atom, adjoint)

    def handed_over(self, atoms: Iterable[Atom]) -> list[Atom]:
        """The adjoints of these, as atoms. They have none afterwards."""
        self.adjoints.close_guard()
        take, pair, type_of = self.adjoints.take, self.adjoints.pair, self.shared.adjoint_type
        return [x for atom in atoms for x in pair(take(atom), type_of(atom))]

    # Scopes

    def open_scope(self, steps: Sequence[Step], bound: Iterable[Var], record: Record) -> Scope:
        """A scope for what these forward steps make, and for the variables `bound` before them."""
        scope = Scope(steps, record)
        self._scopes.update((var, scope) for step in steps for var in step.outputs)
        self._scopes.update(dict.fromkeys(bound, scope))
        return scope

    def give(self, variables: Iterable[Var]) -> None:
        """These come by another way than the record."""
        for var in variables:
            self._scopes.pop(var, None)

    def close_scope(self, scope: Scope, block: Block) -> None:
        block.steps[:0] = scope.close(self._scopes.get)

    def need(self, atoms: Iterable[Atom], *, surely: bool = True) -> list[Atom]:
        listed = list(atoms)
        for atom in listed:
            if (scope := self._scopes.get(atom)) is not None:
                scope.needs[atom] = surely or scope.needs.get(atom, False)
        return listed

    def _witnesses(self, atoms: Iterable[Atom], *, surely: bool = True) -> list[Atom]:
        known = self.shared.witnesses.of
        return self.need((known.get(atom, atom) for atom in atoms), surely=surely)

    # Steps

    def back(self, steps: Sequence[Step], tests: Sequence[Test] = ()) -> Task[None]:
        """Undo steps that `recording` gave, and then the tests that came before them."""
        adjoints, data = self.adjoints, self.shared.data_adjoints
        for step in reversed(steps):
            self.shared.budget.spend(1)
            if not any(map(adjoints.get, step.outputs)):
                continue
            if isinstance(step.action, Operator):
                self.operator(step)
                continue
            adjoints.close_guard()
            adjoints.place = step.place
            if step.is_branch:
                yield self._branch(step)
            elif isinstance(step.action, Routine):
                yield self._call(step)
            else:
                whole = adjoints.take(step.outputs[0])
                assert whole is not None
                is_case = isinstance(step.action, Case)
                parts = data.split(step.action, whole.value, adjoints) if is_case else {0: whole}  # type: ignore[arg-type]
                for n, part in parts.items():
                    if (atom := step.inputs[n]) in self._activity:
                        adjoints.add(atom, adjoints.retyped(part, self.shared.adjoint_type(atom)))
        adjoints.close_guard()
        for subject, case, fields in reversed(tests):
            self.seed([subject], [data.build(case, list(map(adjoints.take, fields)), adjoints)])

    def _branch(self, step: Step) -> Task[None]:
        adjoints, (*outputs, taken) = self.adjoints, step.outputs
        seeds, arms, changes = list(map(adjoints.take, outputs)), [], []
        self.need([taken])
        for forward in step.blocks:
            record = self.shared.records[forward]
            arms.append(arm := Block(tests=[record.matching(taken)]))
            outer = adjoints.enter_arm(arm)
            bound = [var for test in forward.tests for var in test.fields]
            scope = self.open_scope(forward.steps, bound, record)
            self.seed(forward.results[:-1], seeds)
            yield self.back(forward.steps, forward.tests)
            self.close_scope(scope, arm)
            changes.append(adjoints.leave_arm(outer))
        self.shared.budget.spend(adjoints.merge(Step(Control.MATCH, [taken], [], arms), changes))

    def _call(self, step: Step) -> Task[None]:
        shared = self.shared
        call = shared.originals[step]
        routine = call.action
        assert isinstance(routine, Routine)
        if step is call:
            self.need(call.inputs, surely=False)
            yield from self.joint_call(call, is_repeat=True)
            return
        given = self.need(step.outputs[len(call.outputs) :])
        given += self.need((call.inputs[n] for n in shared.paths[routine].steady), surely=False)
        shaped = [call.inputs[n] for n in shared.witnesses.steady[routine]]
        given += self._witnesses(shaped, surely=False)
        self._cross(call, shared.halves(routine).backward, given, [], {})

    def joint_call(self, call: Step, *, is_repeat: bool = False) -> Task[None]:
        """Make a call whose outputs have their adjoints already, and undo it at once."""
        assert isinstance(call.action, Routine)
        routine, summing = yield self.shared.joint(call.action)
        outputs = [typed_var("x", type_of(x)) for x in call.outputs] if is_repeat else call.outputs
        self._cross(call, routine, call.inputs, outputs, summing)

    def _cross(
        self,
        call: Step,
        derivative: Routine,
        given: Sequence[Atom],
        outputs: Sequence[Var],
        summing: dict[int, int],
    ) -> None:
        assert isinstance(call.action, Routine)
        adjoints, params = self.adjoints, call.action.params
        results, active, threaded = self.shared.interface(call.action)
        passed_on = {n: adjoints.get(call.outputs[k]) for n, k in summing.items()}
        sure = {n for n in threaded if (x := adjoints.get(call.inputs[n])) and x.flag == ALWAYS}
        inputs = [*given, *self.handed_over(call.outputs[n] for n in results)]
        inputs += self.handed_over(call.inputs[n] for n in threaded)
        received = self.shared.pairs_for(params[n] for n in active)
        adjoints.block.add(Step(derivative, inputs, [*outputs, *received], (), call.place))
        found = [
            passed_on.get(n, Adjoint(adjoint.value) if n in sure else adjoint)
            for n, adjoint in zip(active, paired(received), strict=True)
        ]
        self.seed((call.inputs[n] for n in active), found)

    # Operators

    def template(self, step: Step, is_wanted: Callable[[Atom], bool]) -> tuple[list[int], Template]:
        """The positions of the wanted inputs that are active, and the template for them."""
        templates, inputs = self.shared.templates, step.inputs
        # The first operand comes last. Its adjoint may be an update, in place after the reads.
        positions = [
            n
            for n in reversed(templates.differentiable(step))
            if inputs[n] in self._activity and is_wanted(inputs[n])
        ]
        return positions, templates.of(step, positions, self.shared.witnesses.sizes)

    def operator(
        self, step: Step, is_wanted: Callable[[Atom], bool] = lambda _: True, *, keep: bool = False
    ) -> None:
        """Pass the adjoints of the outputs on to the wanted inputs. With `keep`, more will come."""
        adjoints = self.adjoints
        if not any(map(adjoints.get, step.outputs)):
            return
        positions, template = self.template(step, is_wanted)
        is_idle = not template.routine.body.steps and None not in template.passed_on
        is_idle = is_idle and len(step.outputs) == 1
        flag = either(*(x.flag for x in map(adjoints.get, step.outputs) if x))
        if positions and not adjoints.is_guarded_by(flag):
            adjoints.close_guard()
            flag = either(*(x.flag for x in map(adjoints.get, step.outputs) if x))
            if flag != ALWAYS and not is_idle:
                adjoints.open_guard(flag)
        found = list(map(adjoints.get if keep else adjoints.take, step.outputs))
        if not positions:
            return
        adjoints.place = step.place
        seeds = [self._whole(var, x, flag) for var, x in zip(step.outputs, found, strict=True)]
        contributions: Sequence[Atom] = seeds * len(positions)
        if not is_idle:
            sources = [*step.inputs, *step.outputs]
            inputs = self.need(sources[n] for n in template.values)
            inputs += self._witnesses(sources[n] for n in template.shapes)
            call = template.routine.call(inputs + seeds)
            call.place = step.place
            contributions = adjoints.block.add(call)
        for n, dx, same in zip(positions, contributions, template.passed_on, strict=True):
            adjoints.add(step.inputs[n], Adjoint(dx if same is None else seeds[same], flag))

    def _whole(self, var: Var, adjoint: Adjoint | None, guard: tuple[Atom, ...]) -> Atom:
        """The adjoint of one output with its true shape, though only another output's is real."""
        value = adjoint.value if adjoint else Zeros(type_of(var))
        if has_open_shape(var) and (adjoint is None or set(adjoint.flag) != set(guard)):
            return self.adjoints.sum(self._witnesses([var])[0], value)
        return value
