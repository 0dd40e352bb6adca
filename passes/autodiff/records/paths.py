"""The ways through a routine, and what stays the same around a loop.

A *loop* is a routine that calls itself in tail position, and each such call is a *turn*. The
branches that end a routine cut it into *pieces*. A path runs from the first piece to one that ends
in a turn or an exit, and has one record for everything on the way.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from relaylite.ir.dtypes import is_float
from relaylite.ir.expr import Constant, Var
from relaylite.ir.op import Op
from relaylite.ir.types import TensorType
from relaylite.passes.flat.code import Atom, Block, Operator, Routine, Step, like, type_of

#: The backward steps of a piece are repeated on each path through it. Outside loops, a branch that
#: would repeat more than this many keeps a record of its own instead.
_MAX_REPEATED = 64
_INVERSES = {Op.get("add"): "subtract", Op.get("subtract"): "add"}


@dataclass(eq=False, slots=True)
class Piece:
    """A block that ends in a `fork` to further pieces, in a `turn`, or else in an exit."""

    block: Block
    parent: "Piece | None"
    fork: Step | None = None
    turn: Step | None = None

    @property
    def steps(self) -> list[Step]:
        return self.block.steps[:-1] if self.fork or self.turn else self.block.steps

    def way_back(self) -> Iterator["Piece"]:
        piece: Piece | None = self
        while piece is not None:
            yield piece
            piece = piece.parent


class Paths:
    def __init__(self, routine: Routine) -> None:
        self.routine = routine
        self.pieces = [Piece(routine.body, None)]
        looping, before = _leading_to_turns(routine), {self.pieces[0]: 0}
        for piece in self.pieces:  # grows as it is read
            tail, size = piece.block.tail, before[piece] + len(piece.block.steps) - 1
            if tail is None:
                continue
            if tail.action is routine:
                piece.turn = tail
            elif tail.is_branch and (tail in looping or size * len(tail.blocks) <= _MAX_REPEATED):
                piece.fork = tail
                self.pieces += (arms := [Piece(arm, piece) for arm in tail.blocks])
                before.update(dict.fromkeys(arms, size))
        self.ends = [piece for piece in self.pieces if piece.fork is None]
        self.exits = [piece for piece in self.ends if piece.turn is None]
        self.turns = [piece.turn for piece in self.ends if piece.turn is not None]
        #: The positions of the parameters that every turn passes on unchanged. Outside a loop that
        #: is all of them, and the backward half gets them from its caller.
        self.steady = [
            n
            for n, param in enumerate(routine.params)
            if all(turn.inputs[n] is param for turn in self.turns)
        ]

    @cached_property
    def counters(self) -> dict[int, dict[Step, tuple[str, Atom] | None]]:
        """The integer parameters that each turn moves by a steady amount, so that the way back can
        count too. For each turn there is the operator and operand that undo it, if it needs one."""
        params = self.routine.params
        steady = {params[n] for n in self.steady}
        makers = {var: s for piece in self.pieces for s in piece.steps for var in s.outputs}
        found = {}
        for n, param in enumerate(params):
            of = type_of(param)
            if param in steady or not isinstance(of, TensorType) or of.shape:
                continue
            if is_float(of.dtype) or of.dtype == "bool":
                continue
            undoing: dict[Step, tuple[str, Atom] | None] = {}
            for turn in self.turns:
                following = turn.inputs[n]
                step = makers.get(following) if isinstance(following, Var) else None
                if following is param:
                    undoing[turn] = None
                elif step and isinstance(step.action, Operator) and step.action.op in _INVERSES:
                    start, stride = step.inputs
                    if start is param and (isinstance(stride, Constant) or stride in steady):
                        undoing[turn] = _INVERSES[step.action.op], stride
            if len(undoing) == len(self.turns):
                found[n] = undoing
        return found

    def walks(self, position: int) -> bool:
        """Whether the loop only takes data apart, and passes a part on for this parameter."""
        made = {var for piece in self.pieces for step in piece.steps for var in step.outputs}
        subjects = [test.subject for piece in self.pieces for test in piece.block.tests]
        return made.isdisjoint([*subjects, *(turn.inputs[position] for turn in self.turns)])

    def join(self, blocks: dict[Piece, Block]) -> Block:
        """One block from a new one for each piece. Those of the ends have their results."""
        arms: dict[Piece | None, list[Block]] = {piece: [] for piece in self.pieces}
        for piece in self.pieces[1:]:
            arms[piece.parent].append(blocks[piece])
        results = blocks[self.ends[0]].results
        for piece in self.pieces:
            if (fork := piece.fork) is not None:
                step = Step(fork.action, fork.inputs, list(map(like, results)), arms[piece])
                step.place = fork.place
                blocks[piece].results = [*blocks[piece].add(step)]
        return blocks[self.pieces[0]]


def _leading_to_turns(routine: Routine) -> set[Step]:
    """The branches in tail position under which the routine calls itself in tail position."""
    found: set[Step] = set()
    parents: dict[Step, Step | None] = {}
    stack: list[tuple[Block, Step | None]] = [(routine.body, None)]
    while stack:
        block, around = stack.pop()
        tail = block.tail
        if tail is not None and tail.is_branch:
            parents[tail] = around
            stack += [(arm, tail) for arm in tail.blocks]
        elif tail is not None and tail.action is routine:
            while around is not None and around not in found:
                found.add(around)
                around = parents[around]
    return found
