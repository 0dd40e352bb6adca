"""The adjoints during one backward sweep, and the code that sums and merges them.

Note [Flags]
A value that the path taken never used must not run its backward step, or its zero adjoint could
meet an infinity. Mostly that is known here, and the value simply has no adjoint. Otherwise the
adjoint comes with a *flag*: a set of booleans, one of which is true if it is real. Steps that
follow one another under one flag share a *guard*, an `if`. While its flag is false an adjoint is
zeros that broadcast to its shape, so sums need no guard. Flags depend on control flow alone, which
keeps them right under a second derivative, and `flat.constants` settles most of them.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from relaylite.ir.expr import Var, typed_var
from relaylite.ir.span import Span
from relaylite.ir.types import Type
from relaylite.passes.flat.code import (
    BOOL,
    FALSE,
    TRUE,
    Atom,
    Block,
    Control,
    Routine,
    Step,
    Zeros,
    like,
    type_of,
)
from relaylite.passes.flat.data import is_data
from relaylite.passes.flat.implications import BranchingMap

#: An ordered set. See Note [Flags].
Flag = tuple[Atom, ...]
ALWAYS: Flag = (TRUE,)
_MAX_FLAG = 6


class Adjoint(NamedTuple):
    value: Atom
    flag: Flag = ALWAYS


#: What an arm did to the adjoints.
Changes = dict[Atom, Adjoint | None]


def either(*flags: Flag) -> Flag:
    if ALWAYS in flags:
        return ALWAYS
    return flags[0] if len(flags) == 1 else tuple(dict.fromkeys(x for flag in flags for x in flag))


def new_pair(of: Type, name: str = "x") -> list[Var]:
    """Variables for an adjoint that is passed, returned or stored: its value and its flag."""
    return [typed_var(f"d{name}", of), typed_var("flag", BOOL)]


def paired(atoms: Sequence[Atom]) -> list[Adjoint]:
    return [Adjoint(value, (flag,)) for value, flag in zip(atoms[::2], atoms[1::2], strict=True)]


class _Guard(NamedTuple):
    flag: Flag
    outer: Block


class Adjoints:
    """Adds steps to `block`. `adder` gives the routine that sums two adjoints of a data type."""

    def __init__(self, block: Block, adder: Callable[[Type], Routine]) -> None:
        self.block = block
        #: Where the forward step is, whose backward steps are being added.
        self.place: Span | None = None
        self._adder = adder
        self._current = BranchingMap[Atom, Adjoint]()
        self._guard: _Guard | None = None

    def get(self, atom: Atom) -> Adjoint | None:
        return self._current.get(atom)

    def take(self, atom: Atom) -> Adjoint | None:
        if (found := self._current.get(atom)) is not None:
            self._current.set(atom, None)
        return found

    def add(self, atom: Atom, more: Adjoint) -> None:
        if (before := self._current.get(atom)) is not None:
            more = Adjoint(self.sum(before.value, more.value), either(before.flag, more.flag))
        self._set(atom, more)

    def _set(self, atom: Atom, adjoint: Adjoint) -> None:
        if len(adjoint.flag) > _MAX_FLAG and self._guard is None:
            adjoint = Adjoint(adjoint.value, (_condition(adjoint.flag, self.block),))
        self._current.set(atom, adjoint)

    def sum(self, first: Atom, second: Atom) -> Atom:
        if isinstance(first, Zeros) or isinstance(second, Zeros):
            return second if isinstance(first, Zeros) else first
        of = type_of(first)
        if is_data(of):
            return self.block.add(self._adder(of).call([first, second]))[0]
        total = self.block.apply("add", [first, second], of, "d")
        self.block.steps[-1].place = self.place
        return total

    def pair(self, adjoint: Adjoint | None, of: Type) -> list[Atom]:
        """The atoms to pass, return or store for an adjoint of this type, or for none."""
        if adjoint is None:
            return [Zeros(of), FALSE]
        return [self.retyped(adjoint, of).value, _condition(adjoint.flag, self.block)]

    def retyped(self, adjoint: Adjoint, of: Type) -> Adjoint:
        """While its flag is false an adjoint lacks its true sizes, which a type may demand."""
        if type_of(adjoint.value) is of:
            return adjoint
        real = Block()
        real.results = [real.retyped(adjoint.value, of)]
        arms, condition = [real, Block(results=[Zeros(of)])], _condition(adjoint.flag, self.block)
        outputs = self.block.add(Step(Control.IF, [condition], [typed_var("d", of)], arms))
        return Adjoint(outputs[0], adjoint.flag)

    # Guards

    def is_guarded_by(self, flag: Flag) -> bool:
        return set(flag) == set(self._guard.flag if self._guard else ALWAYS)

    def open_guard(self, flag: Flag) -> None:
        assert self._guard is None
        self._guard, self.block = _Guard(flag, self.block), Block()
        self._current.enter_arm()

    def close_guard(self) -> None:
        if self._guard is None:
            return
        (flag, outer), inner, skipped = self._guard, self.block, Block()
        self._guard, self.block = None, outer
        made = {var for step in inner.steps for var in step.outputs}
        branch = Step(Control.IF, [_condition(flag, outer)], [], [inner, skipped])
        outer.add(branch)
        for atom, adjoint in self._current.leave_arm().items():
            if adjoint is None:
                self._current.set(atom, None)
                continue
            if adjoint.value in made:
                before = self._current.get(atom)
                inner.results.append(adjoint.value)
                skipped.results.append(before.value if before else Zeros(type_of(adjoint.value)))
                branch.outputs.append(like(adjoint.value))
                adjoint = Adjoint(branch.outputs[-1], adjoint.flag)
            self._set(atom, adjoint)

    # Branches

    def enter_arm(self, arm: Block) -> Block:
        """Go on in `arm`. Gives the block to come back to."""
        outer, self.block = self.block, arm
        self._current.enter_arm()
        return outer

    def leave_arm(self, outer: Block) -> Changes:
        self.close_guard()
        self.block = outer
        return self._current.leave_arm()

    def merge(self, branch: Step, changes: Sequence[Changes]) -> int:
        """Add `branch`, with further outputs for what its arms disagree on. Gives their number."""
        self.block.add(branch)
        before, arms = len(branch.outputs), branch.blocks
        for atom in {x: None for changed in changes for x, found in changed.items() if found}:
            options = [changed.get(atom) or self._current.get(atom) for changed in changes]
            first = next(filter(None, options))
            value, flag = first
            if len(arms) == 1 or any(not x or x.value != value for x in options):
                branch.outputs.append(value := like(first.value, "d"))
                for arm, found in zip(arms, options, strict=True):
                    arm.results.append(found.value if found else Zeros(type_of(value)))
            is_local = len(arms) == 1 and flag != ALWAYS
            if is_local or any(not x or x.flag != flag for x in options):
                branch.outputs.append(typed_var("flag", BOOL))
                flag = (branch.outputs[-1],)
                for arm, found in zip(arms, options, strict=True):
                    arm.results.append(_condition(found.flag, arm) if found else FALSE)
            self._current.set(atom, Adjoint(value, flag))
        return (len(branch.outputs) - before) * len(arms)


def _condition(flag: Flag, block: Block) -> Atom:
    found = flag[0]
    for other in flag[1:]:
        found = block.apply("logical_or", [found, other], BOOL, "flag")
    return found
