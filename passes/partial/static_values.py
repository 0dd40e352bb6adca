"""What the specialiser knows about a value, and how that becomes the key of a specialised copy.

A *recipe* lists what is known about the callee and the arguments of a call, parts before wholes.
What is not known becomes a parameter. In `@foldl(fn (%a, %b) { %a + %k * %b }, 0f, %xs)` it says:
`@foldl`, then that lambda over one unknown, then two more unknowns. So the copy takes `k`, the
total and the list.
"""

from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import count
from typing import NamedTuple

from relaylite.ir.expr import Constant, Constructor, Expr, Function, Let, Match, Var
from relaylite.ir.traversal import Task, binders, children, run
from relaylite.ir.types import Type
from relaylite.passes.flat.code import Atom, Budget, like, type_of

#: The attribute of a function that stands for a checkpoint.
RECOMPUTE = "Recompute"
_serials = count()


@dataclass(eq=False, slots=True)
class Code:
    """A function of the source. A local one has `free` variables, and may call `itself`."""

    function: Function
    name: str
    itself: Var | None = None
    free: list[Var] = field(default_factory=list)
    #: Whether its variable is mentioned once, outside itself. A checkpoint never counts as such.
    is_called_once: bool = False


class Gradient(NamedTuple):
    """What `grad` makes: a function whose one part is the function that it differentiates."""

    wrt: tuple[int, ...]


#: What type variables stand for.
Bindings = tuple[tuple[Type, Type], ...]


@dataclass(eq=False, slots=True)
class Closure:
    """A known function. The `parts` of one with `Code` are the values of its free variables."""

    head: Code | Constructor | Gradient
    parts: Sequence["Value"] = ()
    bindings: Bindings = ()


@dataclass(eq=False, slots=True)
class Fields:
    """A tuple, which is never built."""

    parts: Sequence["Value"]


@dataclass(eq=False, slots=True)
class Cell:
    """A known reference, made by the `ref(...)` at `site`. The specialiser holds its contents."""

    site: Expr
    contents: Type
    serial: int = field(default_factory=_serials.__next__)


Value = Atom | Fields | Closure | Cell


class _Unknown(NamedTuple):
    position: int
    type: Type


class _Made(NamedTuple):
    """A value of this `kind` over the `size` values before it."""

    kind: type
    details: tuple[Hashable, ...]
    size: int


class _Again(NamedTuple):
    """The closure or the cell that an earlier entry made."""

    entry: int


class Recipe:
    """`key` describes some values, `unknowns` are their atoms and `cells` their references.

    An atom that closures capture twice is one unknown, and a scalar constant is part of the key.
    Any other atom is an unknown of its own, so that a loop's first call fits all the others.
    """

    def __init__(self, values: Sequence[Value], budget: Budget) -> None:
        self.unknowns: list[Atom] = []
        self.cells: list[Cell] = []
        entries: list[Constant | _Unknown | _Made | _Again] = []
        self._names: list[str | None] = []
        met: dict[Value, int] = {}
        names = [None, *_parameter_names(values[0])] + [None] * len(values)
        stack = [(value, names[n], False, False) for n, value in enumerate(values)][::-1]
        while stack:
            budget.spend(1)
            value, name, is_captured, is_finished = stack.pop()
            if isinstance(value, Closure | Cell) and value in met:
                entries.append(_Again(met[value]))
            elif isinstance(value, Fields | Closure) and not is_finished:
                stack.append((value, name, is_captured, True))
                if isinstance(value, Closure):
                    name, is_captured = None, True
                stack += [(part, name, is_captured, False) for part in reversed(value.parts)]
            elif isinstance(value, Fields):
                entries.append(_Made(Fields, (), len(value.parts)))
            elif isinstance(value, Closure):
                met[value] = len(entries)
                entries.append(_Made(Closure, (value.head, value.bindings), len(value.parts)))
            elif isinstance(value, Cell):
                met[value] = len(entries)
                entries.append(_Made(Cell, (value.site, value.contents), 0))
                self.cells.append(value)
            elif is_captured and isinstance(value, Constant) and not value.data.shape:
                entries.append(value)
            else:
                position = len(self.unknowns)
                if is_captured:
                    position = met.setdefault(value, position)
                if position == len(self.unknowns):
                    self.unknowns.append(value)
                    self._names.append(name)
                entries.append(_Unknown(position, type_of(value)))
        self.key = tuple(entries)

    def parameters(self) -> list[Var]:
        """A variable for each unknown. If the first value is a function, it names the others."""
        return list(map(like, self.unknowns, self._names))

    @cached_property
    def functions(self) -> frozenset[Hashable]:
        made = (entry for entry in self.key if isinstance(entry, _Made))
        return frozenset(entry.details[0] for entry in made if entry.kind is Closure)

    def follow(self, unknowns: Sequence[Atom]) -> tuple[list[Value], list[Cell]]:
        """Values like the described ones over other unknowns, and their cells, which are new."""
        stack: list[Value] = []
        made: list[Value] = []
        cells: list[Cell] = []
        for entry in self.key:
            value: Value
            if isinstance(entry, _Made):
                parts = stack[len(stack) - entry.size :]
                del stack[len(stack) - entry.size :]
                if entry.kind is Cell:
                    cells.append(value := Cell(*entry.details))  # type: ignore[arg-type]
                elif entry.kind is Closure:
                    value = Closure(entry.details[0], parts, entry.details[1])  # type: ignore[arg-type]
                else:
                    value = Fields(parts)
            elif isinstance(entry, _Unknown):
                value = unknowns[entry.position]
            else:
                value = made[entry.entry] if isinstance(entry, _Again) else entry
            stack.append(value)
            made.append(value)
        return stack, cells


def _parameter_names(callee: Value) -> list[str]:
    head = callee.head if isinstance(callee, Closure) else None
    return [param.name_hint for param in head.function.params] if isinstance(head, Code) else []


def local_functions(root: Code, budget: Budget) -> list[Code]:
    """The functions inside one that is in A-normal form. The budget grows with its size."""
    found: list[Code] = []
    mentions: Counter[Expr] = Counter()

    def visit(block: Expr, used: dict[Var, None]) -> Task[None]:
        bound = []
        while isinstance(block, Let):
            budget.allow_for(1)
            var, step = block.var, block.value
            bound.append(var)
            if isinstance(step, Function):
                inner: dict[Var, None] = {}
                yield visit(step.body, inner)
                own = {var, *step.params}
                free = [x for x in inner if x not in own]
                budget.spend(len(free))
                name = f"{root.name}/{_identifier(var.name_hint)}"
                can_move = var not in inner and RECOMPUTE not in step.attrs
                found.append(Code(step, name, var, free, can_move))
                used.update(dict.fromkeys(free))
            else:
                for part in children(step) or [step]:
                    if isinstance(part, Let):
                        yield visit(part, used)
                    elif isinstance(part, Var):
                        used[part] = None
                        mentions[part] += 1
                bound += binders(step) if isinstance(step, Match) else ()
            block = block.body
        if isinstance(block, Var):
            used[block] = None
            mentions[block] += 1
        for var in bound:
            used.pop(var, None)

    budget.allow_for(len(root.function.params))
    run(visit(root.function.body, {}))
    for code in found:
        code.is_called_once &= code.itself is not None and mentions[code.itself] == 1
    return found


def _identifier(name: str) -> str:
    return name if name.isascii() and name.isidentifier() else "fn"
