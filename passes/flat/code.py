"""The flat form: monomorphic routines whose steps take and give lists of atoms.

No atom is a tuple, every function that is known is a routine with no free variable, and a value
has exactly the type of the place that it goes to. So analyses are plain graphs over variables.
The fold `@foldl(fn (%s, %x) { (%s.0 + %k * %x, %s.1 + 1) }, ...)` is

    routine foldl(k, total, count, xs):
        a, b = match xs
            Cons(x, rest):  t = multiply(k, x);  u = add(total, t);  n = add(count, 1)
                            c, d = foldl(k, u, n, rest)
                            -> c, d
            Nil:            -> total, count
        -> a, b

Note [Declining]
Flattening can multiply the size of a program, and polymorphic recursion has no end to it. All work
is therefore charged to a `Budget` that is linear in the source. When that runs out, or a program
needs what the form lacks, `Declined` is raised, and the caller takes the general route.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import NamedTuple

import numpy as np

from relaylite.ir.attrs import Attrs
from relaylite.ir.expr import Constant, Constructor, Expr, Var, typed_var
from relaylite.ir.facts import Movement
from relaylite.ir.op import Op
from relaylite.ir.span import Span
from relaylite.ir.types import FuncType, TensorType, TupleType, Type


class Declined(Exception):
    """See Note [Declining]. The argument says why."""


class NeedsClosures(Declined):
    """A derivative passes through a function or a reference that is a run-time value."""


class Budget:
    """How much more work may be done, in steps and atoms. See Note [Declining]."""

    def __init__(self) -> None:
        self._left = 100_000

    def allow_for(self, source_nodes: int) -> None:
        self._left += 100 * source_nodes

    def spend(self, amount: int) -> None:
        self._left -= amount
        if self._left < 0:
            raise Declined("its specialised copies would be too large")


@dataclass(frozen=True, slots=True)
class Zeros:
    """A tensor of zeros, with a size of 1 for each `?`; or a made data type's empty case."""

    known_type: Type


Atom = Var | Constant | Zeros


def scalar(value: float, dtype: str) -> Constant:
    return Constant(np.array(value, dtype)).known_as(TensorType((), dtype))


_TRANSPOSE = Op.get("transpose")
BOOL = TensorType((), "bool")
TRUE, FALSE = scalar(True, "bool"), scalar(False, "bool")


def type_of(atom: Atom) -> Type:
    assert atom.known_type is not None
    return atom.known_type


def like(atom: Atom, name: str | None = None) -> Var:
    """A new variable of the same type, by default under the same name."""
    return typed_var(name or (atom.name_hint if isinstance(atom, Var) else "x"), atom.known_type)


def leaf_types(types: Iterable[Type], budget: Budget | None = None) -> list[Type]:
    """What these types and their nested tuples hold, left to right."""
    found, stack = [], list(types)[::-1]
    while stack:
        top = stack.pop()
        if isinstance(top, TupleType):
            if budget is not None:
                budget.spend(len(top.fields))
            stack += top.fields[::-1]
        else:
            found.append(top)
    return found


# What a step can do


class Operator(NamedTuple):
    """The types say how the step's inputs and outputs group into tuples."""

    op: Op
    attrs: Attrs | None
    operand_types: tuple[Type, ...]
    result_type: Type


class Opaque(NamedTuple):
    """Like `node`: a use of a reference or a call of a function that only the run knows."""

    node: Expr
    operand_types: tuple[Type, ...]
    result_type: Type


class Lambda(NamedTuple):
    """Makes a function value of the step's one block, which may use the variables around it."""

    signature: FuncType


class Derivative(NamedTuple):
    """Calls `routine`, and also gives the gradient of its first result for each of `wrt`."""

    routine: "Routine"
    wrt: tuple[int, ...]


class Control(Enum):
    RETYPE = auto()  # gives its input, at a type that differs in which sizes are known
    IF = auto()
    MATCH = auto()
    PARTIAL_MATCH = auto()


@dataclass(eq=False, slots=True)
class Case:
    """A constructor of one monomorphic data type. It has a *slot* for each leaf of `fields`.

    One without a `constructor` belongs to a type that was made here, and may lose unread slots.
    """

    name: str
    owner: Type
    fields: list[Type]
    constructor: Constructor | None = None
    #: Whether it is what `Zeros` of a made type stands for.
    is_zero: bool = False


class Inlining(Enum):
    IF_IT_PAYS = auto()
    ALWAYS = auto()
    NEVER = auto()


@dataclass(eq=False, slots=True)
class Routine:
    """A checkpoint is a routine that `is_recomputed`."""

    name: str
    body: "Block"
    result_types: list[Type]
    inlining: Inlining = Inlining.IF_IT_PAYS
    is_recomputed: bool = False

    @property
    def params(self) -> list[Var]:
        return self.body.params

    def call(self, inputs: Iterable[Atom]) -> "Step":
        return Step(self, list(inputs), [typed_var("x", of) for of in self.result_types])


Action = Operator | Opaque | Lambda | Derivative | Control | Case | Routine


@dataclass(eq=False, slots=True)
class Step:
    """A branch takes one of `blocks`, and its inputs are its condition or what it matches."""

    action: Action
    inputs: list[Atom]
    outputs: list[Var]
    blocks: Sequence["Block"] = ()
    place: Span | None = None

    @property
    def is_branch(self) -> bool:
        return isinstance(self.action, Control) and self.action is not Control.RETYPE


class Test(NamedTuple):
    """`subject` is an input of the match, or one of the `fields` of an earlier test."""

    subject: Atom
    case: Case
    fields: list[Var]


@dataclass(eq=False, slots=True)
class Block:
    """A function's body has `params`. An arm of a match is taken if it passes its `tests`."""

    steps: list[Step] = field(default_factory=list)
    results: list[Atom] = field(default_factory=list)
    params: list[Var] = field(default_factory=list)
    tests: list[Test] = field(default_factory=list)

    def add(self, step: Step) -> list[Var]:
        self.steps.append(step)
        return step.outputs

    def apply(self, name: str, inputs: Sequence[Atom], result: Type, stem: str = "x") -> Var:
        """Add a call of an operator that has no attributes."""
        action = Operator(Op.get(name), None, tuple(map(type_of, inputs)), result)
        return self.add(Step(action, list(inputs), [typed_var(stem, result)]))[0]

    def retyped(self, atom: Atom, of: Type) -> Atom:
        if atom.known_type == of:
            return atom
        name = atom.name_hint if isinstance(atom, Var) else "x"
        return self.add(Step(Control.RETYPE, [atom], [typed_var(name, of)]))[0]

    @property
    def tail(self) -> Step | None:
        """The last step, if the block gives just what that gives."""
        return self.steps[-1] if self.steps and self.steps[-1].outputs == self.results else None


def is_reshape(step: Step) -> bool:
    """Whether the step gives every element of its operand, in order."""
    return isinstance(step.action, Operator) and step.action.op.facts.movement >= Movement.RESHAPE


def is_view(step: Step) -> bool:
    """Whether the step gives all of its operand, only reshaped or transposed."""
    return is_reshape(step) or (isinstance(step.action, Operator) and step.action.op is _TRANSPOSE)


def is_free_view(step: Step) -> bool:
    """A reshape costs nothing where it is, and the VM folds a matrix's transpose into its user."""
    if is_reshape(step):
        return True
    return (
        is_view(step)
        and isinstance(of := type_of(step.inputs[0]), TensorType)
        and len(of.shape) <= 2
    )


def blocks_in(root: Block) -> Iterator[Block]:
    """`root` and the blocks inside it, outer ones first."""
    stack = [root]
    while stack:
        yield (block := stack.pop())
        for step in block.steps:
            stack += step.blocks


def steps_in(root: Block) -> Iterator[Step]:
    return (step for block in blocks_in(root) for step in block.steps)


def tail_calls(routine: Routine) -> list[Step]:
    found, stack = [], [routine.body]
    while stack:
        tail = stack.pop().tail
        if tail is not None and tail.is_branch:
            stack += tail.blocks
        elif tail is not None and isinstance(tail.action, Routine):
            found.append(tail)
    return found


def callees(routine: Routine) -> Iterator[Routine]:
    """The routine of each call, and of each derivative."""
    for step in steps_in(routine.body):
        if isinstance(step.action, Routine):
            yield step.action
        elif isinstance(step.action, Derivative):
            yield step.action.routine


def reachable(entry: Routine) -> list[Routine]:
    """`entry` and all that it calls. A routine comes after its callees, cycles aside."""
    order, seen = [], {entry}
    stack = [(entry, callees(entry))]
    while stack:
        for callee in stack[-1][1]:
            if callee not in seen:
                seen.add(callee)
                stack.append((callee, callees(callee)))
                break
        else:
            order.append(stack.pop()[0])
    return order


def cycles(routines: Sequence[Routine]) -> dict[Routine, list[Routine]]:
    """For each routine, in the order of `reachable`, those that it reaches and is reached by."""
    callers: dict[Routine, list[Routine]] = {routine: [] for routine in routines}
    for routine in routines:
        for callee in callees(routine):
            callers[callee].append(routine)
    found: dict[Routine, list[Routine]] = {}
    for first in reversed(routines):
        if first not in found:
            members = found[first] = [first]
            for member in members:  # grows as it is read
                for caller in callers[member]:
                    if caller not in found:
                        found[caller] = members
                        members.append(caller)
    return found


def caller_of(routine: Routine) -> Routine:
    """A routine that only calls `routine`, and that nothing else calls."""
    params = list(map(like, routine.params))
    call = routine.call(params)
    return Routine(routine.name, Block([call], [*call.outputs], params), [*routine.result_types])
