"""Code under construction: a tree of blocks whose leaves are still open.

A block is some bindings and an end. While a path is being followed its block has no end. A branch
ends it with a `Fork`, and each arm goes on in a block of its own, until they are joined again.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

from relaylite.ir.expr import Clause, Expr, If, Let, Match, Pattern, Var
from relaylite.ir.span import CallSpan
from relaylite.ir.traversal import ATOMS, Task, run
from relaylite.python.values import Box, Node, Value


class Block:
    """It is finished with no `end` if it has raised."""

    def __init__(self, parent: "Block | None" = None) -> None:
        self.parent = parent
        self.depth: int = parent.depth + 1 if parent else 0
        self.steps: list[tuple[Var, Expr]] = []
        self.end: Fork | Expr | None = None

    def is_within(self, other: "Block") -> bool:
        block = self
        while block.parent and block.depth > other.depth:
            block = block.parent
        return block is other

    def conditions(self) -> Iterator[tuple[Expr, bool]]:
        """The tests that lead here, nearest first, and how each came out."""
        block = self
        while block.parent:
            fork = block.parent.end
            if isinstance(fork, Fork) and not fork.patterns and block in fork.arms:
                yield fork.subject, block is fork.arms[0]
            block = block.parent


@dataclass(eq=False)
class Fork:
    """An `if` on `subject`, true arm first, or a `match` if there are `patterns`."""

    subject: Expr
    patterns: Sequence[Pattern]
    arms: Sequence[Block]
    since: int
    span: CallSpan | None


@dataclass(eq=False)
class Path:
    """One way through the program so far, and the state that it has led to."""

    block: Block
    contents: dict[Box, Value] = field(default_factory=dict)
    #: Where each node was spoilt.
    spoilt: dict[Node, CallSpan | None] = field(default_factory=dict)
    #: The case that each choice has turned out to be, and the array that each list has given.
    opened: dict[Value, Value] = field(default_factory=dict)

    def continued_in(self, block: Block) -> "Path":
        return Path(block, dict(self.contents), dict(self.spoilt), dict(self.opened))

    def content(self, box: Box) -> Value:
        return self.contents.get(box, box.initial)


@dataclass(eq=False)
class Exit:
    """A path that waits, with a value, for the construct that `label` stands for to end."""

    label: object
    path: Path
    value: Value


def common_block(blocks: Sequence[Block]) -> Block:
    """The last block that all of these have come through."""
    found = blocks[0]
    for block in blocks[1:]:
        while block is not found:
            if block.depth > found.depth:
                assert block.parent is not None
                block = block.parent
            else:
                assert found.parent is not None
                found = found.parent
    return found


def finish(root: Block, placeholder: Callable[[], Expr]) -> Expr:
    """A block as an expression. `placeholder` gives a result to the paths that have raised."""
    return run(_finish(root, placeholder))


def _finish(block: Block, placeholder: Callable[[], Expr]) -> Task[Expr]:
    end, steps = block.end, list(block.steps)
    if isinstance(end, Fork):
        arms = []
        for arm in end.arms:
            arms.append((yield _finish(arm, placeholder)))
        if end.patterns:
            end = Match(end.subject, map(Clause, end.patterns, arms), span=end.span)
        else:
            end = If(end.subject, arms[0], arms[1], end.span)
    elif end is None:
        end = placeholder()
    elif steps and steps[-1][0] is end and not isinstance(steps[-1][1], ATOMS):
        end = steps.pop()[1]  # An atom is bound only to give it another type, which has to stay.
    for var, value in reversed(steps):
        end = Let(var, value, end)
    return end
