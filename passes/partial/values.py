"""What the partial evaluator knows about values, and the code that it has emitted so far.

Note [Virtual values]
A known constant, tuple, closure or reference costs nothing until code that remains needs it. It
only reserves a place in the block where it was made. When it *escapes* it gets a variable, and its
binding goes in that place: once, however many branches use it, and in the order of the source.
"""

from collections.abc import Sequence
from itertools import count
from typing import NamedTuple

from relaylite.ir.expr import (
    Constant,
    Constructor,
    Expr,
    Function,
    Let,
    Pattern,
    PatternConstructor,
    PatternTuple,
    PatternVar,
    Var,
)
from relaylite.ir.scopes import Scope
from relaylite.ir.type_traversal import substitute_type, type_post_order
from relaylite.ir.types import IncompleteType, Type, TypeVar

_clock = count(1)


class Value:
    """A value that is unknown, unless it is of a subclass.

    `atom` stands for it in the output, and `step` is what that variable is bound to. `age` is the
    time when it was made. `type` is kept only for programs that have `Any` sizes.
    """

    __slots__ = ("atom", "step", "age", "type", "name")

    def __init__(self, atom: Expr | None = None, name: str = "x") -> None:
        self.atom = atom
        self.step: Expr | None = None
        self.age = next(_clock)
        self.type: Type | None = None
        self.name = name


class Tensor(Value):
    __slots__ = ("constant",)

    def __init__(self, constant: Constant, name: str = "x") -> None:
        Value.__init__(self, None, name)
        self.constant = constant


class Record(Value):
    """A tuple, or the result of a constructor. Its fields need not be known."""

    __slots__ = ("fields", "constructor", "type_args")

    def __init__(
        self,
        fields: Sequence[Value],
        name: str = "x",
        constructor: Constructor | None = None,
        type_args: Sequence[Type] = (),
    ) -> None:
        Value.__init__(self, None, name)
        self.fields = fields
        self.constructor = constructor
        self.type_args = type_args


class Closure(Value):
    """A function, and the frame that holds what it captures."""

    __slots__ = ("function", "frame")

    def __init__(self, function: Function, frame: "Frame", name: str = "f") -> None:
        Value.__init__(self, None, name)
        self.function = function
        self.frame = frame


class Write(NamedTuple):
    """A write that has not been emitted, and the place in `block` that is reserved for it."""

    value: Value
    place: Value
    block: "Block"


class Reference(Value):
    """A reference made in `block`. Until it escapes, `writes` has the last write of each block
    that is being evaluated, outermost first: only those would have to be emitted."""

    __slots__ = ("initial", "writes", "block")

    def __init__(self, initial: Value, block: "Block", name: str = "x") -> None:
        Value.__init__(self, None, name)
        self.initial = initial
        self.writes: list[Write] = []
        self.block = block

    @property
    def contents(self) -> Value:
        return self.writes[-1].value if self.writes else self.initial


class Block:
    """A function's body, a branch or an arm of the output. `body` is the enclosing function's,
    and `branches` counts the branches in between.

    `owner` is the block whose references it may write without emitting anything: itself, or for
    an arm after which nothing runs, the body. `written` lists those that it has so written, and
    `held_write` is a (reference, value) that has escaped, and is written but not yet emitted.
    """

    __slots__ = ("places", "body", "branches", "owner", "written", "held_write")

    def __init__(self, outer: "Block | None" = None, *, is_last: bool = False) -> None:
        self.places: list[Value] = []
        self.body: Block = outer.body if outer else self
        self.branches: int = outer.branches + 1 if outer else 0
        self.owner: Block = self.body if is_last else self
        self.written: list[Reference] = []
        self.held_write: tuple[Value, Value] | None = None

    def write(self, ref: Reference, value: Value) -> None:
        if ref.writes and ref.writes[-1].block is self:
            ref.writes.pop()
        else:
            self.written.append(ref)
        self.places.append(Value())
        ref.writes.append(Write(value, self.places[-1], self))

    def finish(self, result: Expr) -> Expr:
        """The block's code. Its writes are forgotten, since the next arm must not see them."""
        for ref in self.written:
            ref.writes.pop()
        for place in reversed(self.places):
            if place.step is not None:
                assert isinstance(place.atom, Var)
                result = Let(place.atom, place.step, result)
        return result


class Frame(Scope):
    """The variables and type arguments of one evaluation of `function`'s body.

    `depths` says how many functions enclose each variable of the source. `is_last` says that the
    function of the output ends when this evaluation does.
    """

    __slots__ = ("values", "types", "depths", "function", "measure", "is_last")

    def __init__(
        self,
        depths: dict[Expr, int],
        parent: "Frame | None" = None,
        function: Function | None = None,
    ) -> None:
        Scope.__init__(self, parent)
        self.values: dict[Expr, Value] = {}
        self.types: dict[TypeVar, Type] = parent.types if parent else {}
        self.depths = depths
        self.function = function
        self.measure: tuple[float, ...] = ()
        self.is_last = True

    def captured(self, var: Var) -> Value:
        """The value of a variable that is bound outside this function, or nowhere."""
        owner = self.ancestor(self.depths.get(var, 0))
        assert isinstance(owner, Frame)
        if var not in owner.values:
            owner.values[var] = Value(var)
        found = self.values[var] = owner.values[var]
        return found

    def specialise(self, source: Type | None) -> Type | None:
        """A type of the source as the output must write it; None if inference should find it."""
        if source is None or source.is_ground:
            return source
        result = substitute_type(source, self.types)
        parts = type_post_order(result, skip_ground=True)
        return None if any(isinstance(part, IncompleteType) for part in parts) else result

    def specialise_all(self, sources: Sequence[Type]) -> list[Type]:
        results = [result for source in sources if (result := self.specialise(source))]
        return results if len(results) == len(sources) else []


def match_pattern(pattern: Pattern, value: Value) -> list[tuple[Var, Value]] | bool:
    """The bindings if `value` fits. Otherwise whether it still might, when the program runs."""
    bindings, undecided = [], False
    pending = [(pattern, value)]
    while pending:
        pattern, value = pending.pop()
        if isinstance(pattern, PatternVar):
            bindings.append((pattern.var, value))
        elif isinstance(pattern, PatternConstructor | PatternTuple):
            if not isinstance(value, Record):
                undecided = True
            elif isinstance(pattern, PatternConstructor) and (
                value.constructor is None
                or value.constructor.name_hint != pattern.constructor.name_hint
            ):
                return False
            else:
                pending += reversed(list(zip(pattern.patterns, value.fields, strict=True)))
    return undecided or bindings
