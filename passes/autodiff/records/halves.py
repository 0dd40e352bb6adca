"""Splits a routine into a forward half that keeps records and a backward half that reads them.

The record of a routine has a case for each path to an exit. A loop also links a record for each
turn onto a *tape*, and a third routine unwinds that, so both directions stay loops.
"""

from collections.abc import Iterable, Sequence

from relaylite.ir.expr import Var, typed_var
from relaylite.ir.traversal import Task
from relaylite.passes.autodiff.records.adjoints import paired
from relaylite.passes.autodiff.records.paths import Piece
from relaylite.passes.autodiff.records.saving import Record
from relaylite.passes.autodiff.records.sweep import Differentiation, Halves, Sweep
from relaylite.passes.flat.code import (
    Atom,
    Block,
    Control,
    Routine,
    Step,
    Test,
    Zeros,
    like,
    type_of,
)


class Splitter:
    """`halves` can be called at once. `write` gives them their bodies."""

    def __init__(self, shared: Differentiation, routine: Routine) -> None:
        self._shared = shared
        self._routine = routine
        self._paths = paths = shared.paths[routine]
        self._interface = shared.interface(routine)
        self._stem = stem = _type_name(routine.name)
        self._exit = typed_var("record", shared.data.new_type(f"{stem}Record"))
        self._tape: list[Var] = []
        if paths.turns:
            self._tape.append(
                typed_var("tape", shared.data.new_type(f"{stem}Tape", f"{stem}Start"))
            )
        params = routine.params
        self._given = [params[n] for n in paths.steady] + [
            shared.witnesses.of[params[n]] for n in shared.witnesses.steady[routine]
        ]
        self._active = [params[n] for n in self._interface.params]
        self._forward_steps: dict[Piece, list[Step]] = {}
        results = [*routine.result_types, *map(type_of, [self._exit, *self._tape])]
        self.halves = Halves(
            Routine(f"{routine.name}/forward", Block(), results),
            Routine(f"{routine.name}/backward", Block(), shared.gradient_types(routine)),
            [Zeros(type_of(tape)) for tape in self._tape],
        )

    def write(self) -> Task[None]:
        records = yield from self._write_forward()
        unwinding = (yield from self._unwinding(records)) if self._tape else None
        yield from self._write_backward(records, unwinding)

    def _write_forward(self) -> Task[dict[Piece, Record]]:
        shared, forward = self._shared, self.halves.forward
        blocks, records = {}, {}
        for piece in self._paths.pieces:
            steps = self._forward_steps[piece] = yield shared.recording(piece.steps)
            block = blocks[piece] = Block(list(steps), tests=piece.block.tests)
            if piece.turn is not None:
                (tape,) = self._tape
                record = Record(shared.data.new_case(type_of(tape), f"{self._stem}Turn"))
                record.save(tape)
                inputs = piece.turn.inputs + [*block.add(record.building())]
                block.results = [*block.add(forward.call(inputs))]
                records[piece] = record
            elif piece.fork is None:
                record = Record(shared.data.new_case(type_of(self._exit), f"{self._stem}Exit"))
                block.results = [*piece.block.results, *block.add(record.building()), *self._tape]
                records[piece] = record
        forward.body = self._paths.join(blocks)
        forward.body.params = self._routine.params + self._tape
        return records

    def _write_backward(
        self, records: dict[Piece, Record], unwinding: Routine | None
    ) -> Task[None]:
        shared, params, arms = self._shared, self._routine.params, []
        threaded = [params[n] for n in self._interface.threaded]
        counters = [params[n] for n in self._paths.counters]
        seeds, sums = shared.seeds_for(self._routine), shared.pairs_for(threaded)
        for piece in self._paths.exits:
            arms.append(arm := Block(tests=[records[piece].matching(self._exit)]))
            sweep = Sweep(shared, arm)
            sweep.seed(threaded, paired(sums))
            sweep.seed((piece.block.results[n] for n in self._interface.results), paired(seeds))
            yield self._undo(piece, records[piece], sweep, [], counters)
            arm.results = sweep.handed_over(self._active)
            if unwinding is not None:
                inputs: list[Atom] = [*self._tape, *self._given, *counters, *arm.results]
                arm.results = [*arm.add(unwinding.call(inputs))]
        given = [self._exit, *self._tape, *self._given, *seeds, *sums]
        _match_on(self._exit, arms, given, self.halves.backward)

    def _unwinding(self, records: dict[Piece, Record]) -> Task[Routine]:
        """The loop that takes the adjoints of the parameters back by one turn after another."""
        shared, params, (tape,) = self._shared, self._routine.params, self._tape
        routine = Routine(
            f"{self._routine.name}/unwind", Block(), shared.gradient_types(self._routine)
        )
        rest, adjoints = like(tape), shared.pairs_for(self._active)
        counters = {params[n]: undoing for n, undoing in self._paths.counters.items()}
        later = {counter: like(counter) for counter in counters}
        arms = [Block(results=[*adjoints], tests=[Test(rest, shared.data.zero(type_of(tape)), [])])]
        for piece in self._paths.ends:
            if piece.turn is None:
                continue
            arms.append(arm := Block(tests=[records[piece].matching(rest)]))
            sweep = Sweep(shared, arm)
            sweep.seed((piece.turn.inputs[n] for n in self._interface.params), paired(adjoints))
            yield self._undo(piece, records[piece], sweep, counters, [])
            arm.steps[:0] = [
                _counted_back(counter, later[counter], undoing[piece.turn])
                for counter, undoing in counters.items()
            ]
            inputs: list[Atom] = [tape, *self._given, *counters, *sweep.handed_over(self._active)]
            arm.results = [*arm.add(routine.call(inputs))]
        _match_on(rest, arms, [rest, *self._given, *later.values(), *adjoints], routine)
        return routine

    def _undo(
        self, end: Piece, record: Record, sweep: Sweep, given: Iterable[Var], kept: Sequence[Var]
    ) -> Task[None]:
        """Add the backward steps of a path. It is `given` some variables, and must have `kept`."""
        pieces, arm = list(end.way_back()), sweep.adjoints.block
        steps = [step for piece in reversed(pieces) for step in self._forward_steps[piece]]
        bound = [var for piece in pieces for test in piece.block.tests for var in test.fields]
        scope = sweep.open_scope(steps, bound + self._routine.params, record)
        sweep.give([*self._given, *given])
        sweep.need(kept, surely=False)
        for piece in pieces:
            yield sweep.back(self._forward_steps[piece], piece.block.tests)
        sweep.close_scope(scope, arm)


def _counted_back(counter: Var, later: Var, undoing: tuple[str, Atom] | None) -> Step:
    if undoing is None:
        return Step(Control.RETYPE, [later], [counter])
    block = Block()
    block.apply(undoing[0], [later, undoing[1]], type_of(counter))
    return Step(block.steps[0].action, block.steps[0].inputs, [counter])


def _match_on(record: Var, arms: Sequence[Block], params: list[Var], routine: Routine) -> None:
    """Give `routine` a body that takes one of `arms`. A loop that never ends has none to take."""
    body = routine.body = Block(params=params)
    outputs = [typed_var("d", of) for of in routine.result_types]
    step = Step(Control.MATCH, [record], outputs, arms) if arms else routine.call(params)
    body.results = [*body.add(step)]


def _type_name(routine: str) -> str:
    """`MainFoldl` for `main/foldl`."""
    words = "".join(c if c.isascii() and c.isalnum() else " " for c in routine).split()
    return "".join(word[0].upper() + word[1:] for word in words if word[0].isalpha())
