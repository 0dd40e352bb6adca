"""The derivative of a whole routine in the flat form."""

from collections.abc import Callable, Sequence

from relaylite.ir.expr import Var, typed_var
from relaylite.ir.traversal import Task, run
from relaylite.ir.types import FuncType, TensorType
from relaylite.passes.autodiff.records.activity import Activity
from relaylite.passes.autodiff.records.adjoints import Adjoint
from relaylite.passes.autodiff.records.data_adjoints import DataAdjoints
from relaylite.passes.autodiff.records.halves import Splitter
from relaylite.passes.autodiff.records.joint import Joiner
from relaylite.passes.autodiff.records.paths import Paths
from relaylite.passes.autodiff.records.shapes import Witnesses, has_open_shape
from relaylite.passes.autodiff.records.sweep import Differentiation, Halves, Joint, Sweep
from relaylite.passes.autodiff.records.templates import Templates
from relaylite.passes.autodiff.records.totals import total
from relaylite.passes.flat.code import (
    Atom,
    Block,
    Budget,
    Declined,
    Lambda,
    Routine,
    Step,
    Zeros,
    caller_of,
    reachable,
    scalar,
    type_of,
)
from relaylite.passes.flat.constants import find_constants
from relaylite.passes.flat.data import DataTypes, is_data
from relaylite.passes.flat.inlining import inline
from relaylite.passes.flat.invariants import hoist_invariants
from relaylite.passes.flat.pruning import prune


class Differentiator:
    """Each method gives a routine that nothing calls, or raises `Declined`."""

    def __init__(self, data: DataTypes, templates: Templates, budget: Budget) -> None:
        self.data = data
        self.templates = templates
        self.budget = budget

    def gradient(self, routine: Routine, wrt: Sequence[int]) -> Routine:
        """It gives the results, and the gradients of the first one's sum for these parameters."""
        entry = self._prepared(routine)
        source, loss = entry.body, entry.body.results[0]
        of = type_of(loss)
        if not isinstance(of, TensorType) or of.shape:
            loss = total(loss, source, self.data, self.budget)
        chosen, body = [source.params[n] for n in wrt], Block(params=source.params)
        shared = _Shared(self, entry, chosen, [loss])
        sweep = shared.start(body, chosen)
        sweep.seed(
            [loss], [Adjoint(scalar(1, of.dtype if isinstance(of, TensorType) else "float64"))]
        )
        run(shared.joiner.steps(sweep, source.steps))
        body.results = source.results + shared.finish(sweep, chosen)
        return self._tidied(routine.name, body)

    def pullback(self, routine: Routine, wrt: Sequence[int], signature: FuncType) -> Routine:
        """It gives the results, and a function from their cotangents to the gradients."""
        entry = self._prepared(routine)
        source = entry.body
        if any(map(is_data, entry.result_types)):
            raise Declined("the result holds data")
        chosen = [source.params[n] for n in wrt]
        shared = _Shared(self, entry, chosen, source.results)
        steps = run(shared.recording(source.steps))
        backward = Block(params=[typed_var("dy", of) for of in entry.result_types])
        sweep = shared.start(backward, chosen)
        sweep.seed(source.results, map(Adjoint, backward.params))
        run(sweep.back(steps))
        backward.results = shared.finish(sweep, chosen)
        body = Block(list(steps), params=source.params)
        function = Step(Lambda(signature), [], [typed_var("pullback", signature)], [backward])
        body.results = source.results + [*body.add(function)]
        return self._tidied(routine.name, body)

    def _prepared(self, routine: Routine) -> Routine:
        """A copy of the program, which is ours to change."""
        entry = inline(caller_of(routine), self.budget)
        prune(entry, is_whole=False)
        if hoist_invariants(entry, self.budget):
            entry = inline(entry, self.budget)
            prune(entry, is_whole=False)
        return entry

    def _tidied(self, name: str, body: Block) -> Routine:
        entry = inline(Routine(name, body, list(map(type_of, body.results))), self.budget)
        return inline(entry, self.budget, find_constants(entry))


class _Shared(Differentiation):
    def __init__(
        self, owner: Differentiator, entry: Routine, wrt: Sequence[Var], seeded: Sequence[Atom]
    ) -> None:
        super().__init__()
        self.data, self.templates, self.budget = owner.data, owner.templates, owner.budget
        routines = reachable(entry)
        self.activity = Activity(routines, wrt, seeded, self.data, self.templates, self.budget)
        self.paths = {routine: Paths(routine) for routine in routines}
        self.witnesses = Witnesses(routines, self.paths)
        self._waiting: list[Callable[[], None]] = []
        self.data_adjoints = DataAdjoints(self.data, self.activity, self._waiting.append)
        self.joiner = Joiner(self, routines)
        self._halves: dict[Routine, Halves] = {}

    def halves(self, routine: Routine) -> Halves:
        if routine not in self._halves:
            splitter = Splitter(self, routine)
            self._halves[routine] = splitter.halves
            self._waiting.append(lambda: run(splitter.write()))
        return self._halves[routine]

    def joint(self, routine: Routine) -> Task[Joint]:
        return self.joiner.joint(routine)

    def is_recomputed(self, call: Step) -> Task[bool]:
        callee = call.action
        assert isinstance(callee, Routine)
        if members := self.joiner.spared_by_repeating(call):
            yield self.joint(callee)
            return not any(member in self._halves for member in members)
        return callee.is_recomputed

    def start(self, block: Block, wrt: Sequence[Var]) -> Sweep:
        """A sweep in which the gradient of each tensor starts as zeros of its true shape."""
        sweep = Sweep(self, block)
        for var in wrt:
            of = type_of(var)
            if not is_data(of):
                zeros = block.apply("zeros_like", [var], of) if has_open_shape(var) else Zeros(of)
                sweep.seed([var], [Adjoint(zeros)])
        return sweep

    def finish(self, sweep: Sweep, wrt: Sequence[Var]) -> list[Atom]:
        """The gradients. Every routine that they need has its body afterwards."""
        adjoints = sweep.adjoints
        gradients = [self.data_adjoints.filled(var, adjoints.get(var), adjoints) for var in wrt]
        while self._waiting:
            self._waiting.pop()()
        return gradients
