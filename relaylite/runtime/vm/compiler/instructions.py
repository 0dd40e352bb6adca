"""Code between lowering and assembly: nested blocks of instructions over unlimited temporaries."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from relaylite.ir.expr import Expr
from relaylite.ir.types import Type


class Temporary:
    """A value that is assigned once. It has a `type` if a variable of the program names it."""

    __slots__ = ("type",)

    def __init__(self, declared: Type | None = None) -> None:
        self.type = declared


@dataclass(eq=False, slots=True)
class Routine:
    """A function. As an operand it is its closure, which must capture nothing."""

    name: str
    params: list[Temporary] = field(default_factory=list)
    itself: Temporary = field(default_factory=Temporary)
    body: "Arm" = field(default_factory=lambda: Arm())
    result_type: Type | None = None
    #: Filled by assembly: the fields of its closure, and where its code starts, in words
    captures: list[Temporary] = field(default_factory=list)
    start: int = 0


#: An int is a constant value.
Operand = Temporary | Routine | int


@dataclass(eq=False, slots=True)
class Instruction:
    """One of the opcodes. `detail` is its site, tag or index; for a closure, the routine; for
    UNPACK, the number of fields.

    UNLESS and UNLESS_TAG choose one of `arms`, each of which ends by assigning the outputs or by
    leaving the function. A `removable` instruction is dropped if nothing reads its outputs.
    """

    opcode: int
    outputs: list[Temporary]
    inputs: list[Operand]
    detail: Any = None
    removable: bool = False
    arms: "tuple[Arm, ...]" = ()
    #: Filled by liveness: the temporaries that this block does not read again
    last_uses: "tuple[Temporary, ...] | set[Temporary]" = ()
    #: Filled by assembly: where its code starts, in words
    position: int = 0
    #: The step of the program that it belongs to, whose place a fault names
    step: Expr | None = None


@dataclass(eq=False, slots=True)
class Arm:
    """A block. A match takes it if the value at each path of fields has the tag beside it."""

    instructions: list[Instruction] = field(default_factory=list)
    tests: list[tuple[tuple[int, ...], int]] = field(default_factory=list)
    #: Filled by liveness: the temporaries that it reads and does not assign, in a fixed order
    needs: dict[Temporary, None] = field(default_factory=dict)


def instructions_in(root: Arm) -> Iterator[Instruction]:
    """Those of a block and of its branches, but not of the closures that it makes."""
    waiting = [root]
    while waiting:
        for instruction in waiting.pop().instructions:
            yield instruction
            waiting += instruction.arms
