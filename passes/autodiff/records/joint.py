"""Runs a call or a branch and its backward steps in one go, where that needs no record.

Note [Joint routines]
In `total + k * f(x)` the adjoint of the call is `k` times the sum's, which is known before `f`
runs. So `f` can be given it, and undo each of its own steps while their values are at hand. The
steps that depend on such a call are *late*, and the rest early. The order is then: early steps,
the adjoints of late values, late steps, the remaining backward steps. A loop can do this if all
that it carries is running sums, whose adjoints are the same at every turn. Sums over ranges,
integrals and determinants so take no memory, as when they are derived by hand.

Calls that reach a matrix product stay apart, since the VM batches best across a whole pass.
"""

from collections import Counter
from collections.abc import Hashable, Iterator, Sequence

from relaylite.ir.op import Op
from relaylite.ir.traversal import Task
from relaylite.ir.types import TensorType
from relaylite.ops.registry import OpPattern
from relaylite.passes.autodiff.records.adjoints import paired
from relaylite.passes.autodiff.records.paths import Piece
from relaylite.passes.autodiff.records.saving import is_light_work
from relaylite.passes.autodiff.records.shapes import has_open_shape
from relaylite.passes.autodiff.records.sweep import Differentiation, Joint, Sweep
from relaylite.passes.flat.code import (
    Atom,
    Block,
    Operator,
    Routine,
    Step,
    blocks_in,
    cycles,
    steps_in,
    type_of,
)
from relaylite.passes.flat.data import is_data
from relaylite.passes.flat.implications import containing, has_effect

#: Deeper branches and earlier calls keep records, which bounds the work of trying to join them.
_MAX_DEPTH, _MAX_JOINED = 8, 16


class Joiner:
    def __init__(self, shared: Differentiation, routines: Sequence[Routine]) -> None:
        self._shared = shared
        self._activity = shared.activity
        self._effects = containing(routines, has_effect)
        self._heavy = containing(routines, _is_heavy_step)
        self._joints: dict[Routine, Joint] = {}
        self._cycles = cycles(routines)
        self._updated: set[Hashable] = set()
        #: The calls that enter a cycle from outside, and how many others each routine makes.
        self._entering: set[Step] = set()
        self._recursive_calls: Counter[Routine] = Counter()
        for routine in routines:
            for step in steps_in(routine.body):
                if isinstance(step.action, Operator) and step.action.op.facts.updates:
                    self._updated.add(_kind(step.outputs[0]))
                elif isinstance(step.action, Routine):
                    if self._cycles[step.action] is self._cycles[routine]:
                        self._recursive_calls[routine] += 1
                    else:
                        self._entering.add(step)

    # Routines

    def spared_by_repeating(self, call: Step) -> Sequence[Routine]:
        """The routines that might keep no record, if the way back made this call again, jointly.

        That pays for a recursion that branches, whose records would take memory in proportion to
        its time, and for a sum of cheap terms. The arguments are then kept, so none may be of the
        kind that is updated in place.
        """
        callee = call.action
        if call not in self._entering or call in self._effects or not self._can_join(call):
            return ()
        if not self._updated.isdisjoint(map(_kind, call.inputs)):
            return ()
        assert isinstance(callee, Routine)
        members, paths = self._cycles[callee], self._shared.paths
        if any(self._recursive_calls[r] > max(1, len(paths[r].turns)) for r in members):
            return members
        steps = (step for step in steps_in(callee.body) if step not in self._shared.witnesses.made)
        is_light = all(
            step.action is callee or step.is_branch or is_light_work(step) for step in steps
        )
        return members if paths[callee].turns and is_light else ()

    def joint(self, routine: Routine) -> Task[Joint]:
        if routine in self._joints:
            return self._joints[routine]
        shared, interface = self._shared, self._shared.interface(routine)
        results = routine.result_types + shared.gradient_types(routine)
        joint = self._joints[routine] = Joint(
            Routine(f"{routine.name}/joint", Block(), results), {}
        )
        threaded = [routine.params[n] for n in interface.threaded]
        seeds, sums = shared.seeds_for(routine), shared.pairs_for(threaded)
        body = None
        if not shared.paths[routine].turns:
            body = yield from self._straight(routine, seeds, sums)
        elif (summing := self._running_sums(routine)) is not None:
            body = yield from self._loop(routine, joint.routine, summing, seeds, sums)
            joint.summing.update(summing if body else {})
        body = joint.routine.body = body or (yield from self._apart(routine, seeds, sums))
        body.params = routine.params + seeds + sums
        return joint

    def _seeded(
        self, routine: Routine, results: Sequence[Atom], seeds: Sequence[Atom], sums: Sequence[Atom]
    ) -> Sweep:
        """A sweep over a new block, with the adjoints that a joint routine is given."""
        interface, sweep = self._shared.interface(routine), Sweep(self._shared, Block())
        sweep.seed((routine.params[n] for n in interface.threaded), paired(sums))
        sweep.seed((results[n] for n in interface.results), paired(seeds))
        return sweep

    def _finished(self, routine: Routine, results: Sequence[Atom], sweep: Sweep) -> Block:
        active = (routine.params[n] for n in self._shared.interface(routine).params)
        sweep.adjoints.block.results = [*results, *sweep.handed_over(active)]
        return sweep.adjoints.block

    def _straight(
        self, routine: Routine, seeds: Sequence[Atom], sums: Sequence[Atom]
    ) -> Task[Block | None]:
        """None for a recursion that joins none of its own calls, and would only peel one off."""
        sweep = self._seeded(routine, routine.body.results, seeds, sums)
        yield self.steps(sweep, routine.body.steps)
        body = self._finished(routine, routine.body.results, sweep)
        joints = {self._joints[r].routine for r in self._cycles[routine] if r in self._joints}
        called = (step.action for step in steps_in(body) if isinstance(step.action, Routine))
        is_idle = self._recursive_calls[routine] and joints.isdisjoint(called)
        return None if is_idle and not routine.is_recomputed else body

    def _apart(self, routine: Routine, seeds: Sequence[Atom], sums: Sequence[Atom]) -> Task[Block]:
        """The two halves, one after the other."""
        shared, call = self._shared, routine.call(routine.params)
        self._activity.include(call.outputs[n] for n in shared.interface(routine).results)
        sweep, steps = self._seeded(routine, call.outputs, seeds, sums), routine.body.steps
        sweep.adjoints.block.steps += [x for x in steps if _is_on_params(x, routine, shared)]
        sweep.adjoints.block.steps += (recorded := (yield shared.recording([call])))
        yield sweep.back(recorded)
        return self._finished(routine, call.outputs, sweep)

    def _running_sums(self, routine: Routine) -> dict[int, int] | None:
        """For each active tensor that the loop changes, the result that it looks to become. None
        if one becomes no result, or if the loop changes active data other than by walking it."""
        paths, interface = self._shared.paths[routine], self._shared.interface(routine)
        found = {}
        for n in set(interface.params).difference(interface.threaded):
            param = routine.params[n]
            results = [piece.block.results for piece in paths.exits if param in piece.block.results]
            if is_data(type_of(param)):
                # Its adjoint is built on the way back, from the stack. That beats a tape only
                # where the tape would hold the records of a whole recursion.
                if not paths.walks(n) or self._recursive_calls[routine] <= len(paths.turns):
                    return None
            elif results and not has_open_shape(param):
                found[n] = results[0].index(param)
            else:
                return None
        return found if set(found.values()).issubset(interface.results) else None

    def _loop(
        self,
        routine: Routine,
        joint: Routine,
        summing: dict[int, int],
        seeds: Sequence[Atom],
        sums: Sequence[Atom],
    ) -> Task[Block | None]:
        """The joint loop, or None if the adjoints of the supposed sums do change at some turn."""
        shared, params = self._shared, routine.params
        paths, interface = shared.paths[routine], shared.interface(routine)
        seed_of = dict(zip(interface.results, paired(seeds), strict=True))
        threaded = [params[n] for n in interface.threaded]
        is_walk = len(summing) + len(threaded) < len(interface.params)
        blocks = {piece: Block(tests=piece.block.tests) for piece in paths.pieces}
        recorded: dict[Piece, list[Step]] = {}
        for piece, block in blocks.items():
            if piece.fork is not None:
                recorded[piece] = yield shared.recording(piece.steps)
                block.steps += recorded[piece]
                continue
            sweep, turn, way_back = Sweep(shared, block), piece.turn, list(piece.way_back())
            sweep.seed(threaded, paired(sums))
            if turn is None:
                sweep.seed((piece.block.results[k] for k in seed_of), seed_of.values())
            else:
                sweep.seed((turn.inputs[n] for n in summing), map(seed_of.get, summing.values()))
            yield self.steps(sweep, piece.steps)
            for earlier in way_back:
                yield sweep.back(recorded.get(earlier, ()), () if is_walk else earlier.block.tests)
            if any(sweep.adjoints.get(params[n]) != seed_of[k] for n, k in summing.items()):
                return None
            block.results = list(piece.block.results)
            if turn is not None:
                inputs = [*turn.inputs, *seeds, *sweep.handed_over(threaded)]
                block.results = [*block.add(joint.call(inputs))]
                if not is_walk:
                    continue
                later = paired(block.results[len(turn.outputs) :])
                del block.results[len(turn.outputs) :]
                for n, adjoint in zip(interface.params, later, strict=True):
                    sweep.seed([turn.inputs[n]], [None if n in summing else adjoint])
            for earlier in way_back if is_walk else ():
                yield sweep.back((), earlier.block.tests)
            block.results += sweep.handed_over(params[n] for n in interface.params)
        return paths.join(blocks)

    # Blocks

    def steps(self, sweep: Sweep, steps: Sequence[Step], depth: int = 0) -> Task[None]:
        """Add steps forward and backward. What they give has its adjoint already.

        See Note [Joint routines].
        """
        candidates = [step for step in steps if depth < _MAX_DEPTH and self._can_join(step)]
        if not self._effects.isdisjoint(steps):  # Nothing may change places.
            candidates = [step for step in candidates if step is steps[-1]]
        joined: set[Step] = set()
        late: dict[Step, None] = {}
        for candidate in reversed(candidates[-_MAX_JOINED:]):
            if found := self._late_steps(sweep, steps, joined | {candidate}):
                joined, late = joined | {candidate}, found
        late_values: set[Atom] = {var for step in late for var in step.outputs}
        between = [step for step in reversed(late) if step not in joined]
        early = yield self._shared.recording(step for step in steps if step not in late)
        sweep.adjoints.block.steps += early
        for step in between:
            sweep.operator(step, late_values.__contains__, keep=True)
        sweep.adjoints.close_guard()
        for step in late:
            if step not in joined or not any(map(sweep.adjoints.get, step.outputs)):
                sweep.adjoints.block.add(step)
            elif step.is_branch:
                yield self._branch(sweep, step, depth + 1)
            else:
                yield sweep.joint_call(step)
        for step in between:
            sweep.operator(step, lambda atom: atom not in late_values)
        yield sweep.back(early)

    def _can_join(self, step: Step) -> bool:
        if not self._activity.has_active_output(step):
            return False
        callee = step.action
        if not isinstance(callee, Routine):
            return step.is_branch
        if callee in self._heavy or callee.is_recomputed:
            return False
        return not self._shared.paths[callee].turns or self._running_sums(callee) is not None

    def _late_steps(
        self, sweep: Sweep, steps: Sequence[Step], joined: set[Step]
    ) -> dict[Step, None] | None:
        """The joined steps and all that depend on them, if their adjoints can come first."""
        late: dict[Step, None] = {}
        values: set[Hashable] = set()
        for step in steps:
            read = [atom for atom in _reads(step) if atom in values] if values else []
            if step not in joined and not read:
                continue
            late[step] = None
            values.update(step.outputs)
            if not self._activity.has_active_output(step):
                continue
            if step in joined:
                if any(atom in self._activity for atom in read):
                    return None
                continue
            if not isinstance(step.action, Operator):
                return None
            _, template = sweep.template(step, values.__contains__)
            sources = [*step.inputs, *step.outputs]
            if any(sources[n] in values for n in template.values + template.shapes):
                return None
            if len(step.outputs) > 1 and any(map(has_open_shape, step.outputs)):
                return None
        return late

    def _branch(self, sweep: Sweep, step: Step, depth: int) -> Task[None]:
        adjoints, arms, changes = sweep.adjoints, [], []
        seeds = list(map(adjoints.take, step.outputs))
        for source in step.blocks:
            arms.append(arm := Block(results=list(source.results), tests=source.tests))
            outer = adjoints.enter_arm(arm)
            sweep.seed(source.results, seeds)
            yield self.steps(sweep, source.steps, depth)
            yield sweep.back((), source.tests)
            changes.append(adjoints.leave_arm(outer))
        branch = Step(step.action, step.inputs, list(step.outputs), arms, step.place)
        self._shared.budget.spend(adjoints.merge(branch, changes))


def _kind(atom: Atom) -> Hashable:
    of = type_of(atom)
    return (len(of.shape), of.dtype) if isinstance(of, TensorType) else None


def is_heavy(op: Op) -> bool:
    """Whether it is a matrix product or another layer of a network."""
    return bool(op.get_attr("TOpPattern") == OpPattern.OUT_ELEMWISE_FUSABLE)


def _is_heavy_step(step: Step) -> bool:
    return isinstance(step.action, Operator) and is_heavy(step.action.op)


def _is_on_params(step: Step, routine: Routine, shared: Differentiation) -> bool:
    """Whether the step makes the witness of a parameter."""
    return step in shared.witnesses.made and step.inputs[0] in routine.params


def _reads(step: Step) -> Iterator[Atom]:
    yield from step.inputs
    for root in step.blocks:
        for block in blocks_in(root):
            yield from block.results
            yield from (atom for inner in block.steps for atom in inner.inputs)
