"""The state of one attempt at lowering, and the steps from which all the rest is built: emitting
an operator, reading and writing a box, and ending a path."""

import ast
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NoReturn

import numpy as np

from relaylite import ops
from relaylite.ir.dims import is_static
from relaylite.ir.errors import OperandError
from relaylite.ir.expr import Call, Constant, Expr, Tuple, TupleGetItem, Var, const
from relaylite.ir.op import Op
from relaylite.ir.span import CallSpan, SourceName, Span
from relaylite.ir.types import TensorType, TupleType, Type
from relaylite.ops.debugging import check
from relaylite.python.blocks import Block, Exit, Path
from relaylite.python.errors import Raises, Refusal, StartAgain, place
from relaylite.python.kinds import Cell, Form
from relaylite.python.program import Program
from relaylite.python.source import Definition
from relaylite.python.values import (
    NONE,
    Box,
    Chain,
    Choice,
    Fields,
    Node,
    Output,
    Tensor,
    Value,
    as_value,
    now,
)

_MOST_FOLDED = 4096
#: Stands for every site at which an integer and a float have been joined as a float.
PROMOTION = "promotion"
_NOUNS = {np.ndarray: "array", Cell: "variable"}


class Ended(Exception):
    """The path that was being followed has jumped, returned or raised."""


class Undecided(Exception):
    """The code has to be compiled for each case of `choice`. See `flow.deciding`."""

    def __init__(self, choice: Choice) -> None:
        self.choice = choice


@dataclass(eq=False)
class Frame:
    """One call of a function, or one comprehension in it. `label` is where it returns to."""

    definition: Definition
    variables: dict[str, Box]
    caller: "Frame | None"
    depth: int
    called_at: CallSpan | None
    label: object
    #: The labels of `break` and `continue` for each loop around the current statement.
    loops: list[tuple[object, object]] = field(default_factory=list)
    #: The function and its arguments, the functions among those, and how intricate they were.
    arguments: Fields | None = None
    callees: tuple[Hashable, ...] = ()
    size: Callable[[], int] = int
    #: How to call it again, if it is known to be recursive.
    recur: Callable[[Fields], Value] | None = None
    #: The list that takes what a generator yields.
    yielded: Box | None = None
    spans: dict[ast.AST, CallSpan] = field(default_factory=dict)


class Context(ABC):
    def __init__(self, program: Program, general: set[Hashable], *, unrolls: bool) -> None:
        self.program, self.lattice = program, program.lattice
        self.path = Path(Block())
        self.exits: list[Exit] = []
        self.frame: Frame | None = None
        self.node: ast.expr | ast.stmt | ast.pattern | None = None
        #: Whether to unroll every loop and recursion that constants control.
        self.unrolls, self.unrolled = unrolls, 0
        #: Whether a short loop around the current code would be unrolled for a `NeedsConstant`.
        self.could_unroll = False
        #: How many copies of the current code unrolling makes.
        self.copies = 1
        #: The sites at which the cheap way has failed an earlier attempt: see `generalize`.
        self.general = general
        #: The lists that had to be put in another form, so that loops can do that beforehand.
        self.demands: list[tuple[Box, Form]] = []
        #: The operator and the operands behind each tensor.
        self.made_by: dict[Expr, tuple[str, Sequence[Any]]] = {}
        self.writes_to_shared = 0
        self.output = Output.at(NONE)
        #: When each object was last read, and when it was first yielded.
        self.read_at: dict[Box, int] = {}
        self.yielded_at: dict[Box, int] = {}
        self.last_fault: tuple[Raises, CallSpan | None] | None = None

    @abstractmethod
    def call(self, function: Any, /, *args: Any, **kwargs: Any) -> Value:
        """Compile a call. What is not a `Value` is taken for a constant."""

    @abstractmethod
    def outer(self, holder: Any, name: str) -> Value:
        """An attribute of an object outside the program, or an entry in a function's globals."""

    @abstractmethod
    def rely_on_absence(self, holder: Any, name: str) -> None:
        """Have the function compiled again once `outer` could find this name."""

    @abstractmethod
    def imported(self, value: Any) -> Value:
        """A Python object that was computed from constants."""

    @property
    def span(self) -> CallSpan | None:
        frame, node = self.frame, self.node
        if frame is None or node is None or frame.definition.is_library:
            return frame.called_at if frame else None
        if node not in frame.spans:
            lines = node.lineno, node.end_lineno or node.lineno
            columns = node.col_offset + 1, (node.end_col_offset or 0) + 1
            text = Span(SourceName(frame.definition.file), *lines, *columns)
            frame.spans[node] = CallSpan(text, frame.definition.name, frame.called_at)
        return frame.spans[node]

    @property
    def site(self) -> Hashable:
        """The current node, in the current chain of calls."""
        return self.node, self.span

    def generalize(self, site: Hashable) -> NoReturn:
        """Start again, knowing that a loop changes the list that it goes through, or that a dict
        or a set gets keys that only the run knows."""
        self.general.add(site)
        raise StartAgain

    def rely_on_class(self, value: Value) -> None:
        """Start again with integers and floats apart, if this float may stand for an integer."""
        if isinstance(value, Tensor) and value.dtype[0] == "f" and self.lattice.has_promoted:
            self.generalize(PROMOTION)

    # Code

    def bind(self, value: Expr, of: Type, name: str = "x") -> Var:
        var = Var(name, of)
        self.path.block.steps.append((var, value))
        return var

    def invoke(self, function: Expr, args: Iterable[Expr], of: Type) -> Var:
        return self.bind(Call(function, args, span=self.span), of)

    def tupled(self, fields: Sequence[Expr]) -> Expr:
        return self.bind(Tuple(fields), TupleType(map(type_of, fields)))

    def fields(self, whole: Expr) -> list[Expr]:
        types = type_of(whole).parts
        return [self.bind(TupleGetItem(whole, n), of) for n, of in enumerate(types)]

    def apply(self, name: str, *operands: Tensor | Sequence[Tensor], **attributes: Any) -> Expr:
        """Call an operator, now if that is cheap. A list of tensors stands for a tuple."""
        op = Op.get(name)
        types = [
            x.type if isinstance(x, Tensor) else TupleType(part.type for part in x)
            for x in operands
        ]
        try:
            attrs = op.make_attrs(attributes)
            result = ops.result_type(op, types, attrs)
            if _is_small(result) and (known := _known(operands)):
                return const(data := ops.evaluate(op, known, attrs), data.dtype)
        except OperandError as error:
            kind = IndexError if "index" in str(error) else ValueError
            raise Raises(kind, f"{name}: {str(error).removeprefix(f'{name}: ')}") from None
        args = [
            x.expr if isinstance(x, Tensor) else self.tupled([part.expr for part in x])
            for x in operands
        ]
        return self.bind(Call(op, args, attrs, span=self.span), result)

    def op(self, name: str, *operands: Tensor | Sequence[Tensor], **attributes: Any) -> Tensor:
        result = tensor_of(self.apply(name, *operands, **attributes))
        self.made_by[result.expr] = name, operands
        return result

    def check(
        self, holds: Tensor, error: type[BaseException], message: str, *shown: Tensor
    ) -> None:
        """Have the run stop unless something `holds`. `message` is a template for what is shown."""
        if holds.data:
            return
        findable = (cls for cls in error.__mro__ if "<" not in cls.__qualname__)
        known = next(cls for cls in findable if issubclass(cls, Exception) or cls is BaseException)
        name = f"{known.__module__}:{known.__qualname__}".removeprefix("builtins:")
        self.effect(check(holds.expr, *(x.expr for x in shown), message=message, error=name))

    def effect(self, call: Call) -> None:
        self.path.block.steps.append(
            (Var("_"), Call(call.op, call.args, call.attrs, span=self.span))
        )

    # Paths

    def leave(self, label: object, value: Value = NONE) -> NoReturn:
        self.exits.append(Exit(label, self.path, value))
        raise Ended

    def follow(self, code: Callable[[], object]) -> None:
        """Compile `code`, which has to end its path."""
        state = self.frame, self.node, self.copies, self.could_unroll
        try:
            code()
        except Ended:
            pass
        except Raises as raised:
            self.last_fault = raised, self.span
            template = raised.message.replace("{", "{{").replace("}", "}}")
            self.check(scalar(False, "bool"), raised.error, template)
        else:
            raise AssertionError("the path goes on")
        self.frame, self.node, self.copies, self.could_unroll = state

    def checkpoint(self) -> Callable[[], None]:
        """A function that takes back all that is compiled from now on."""
        path = self.path.continued_in(self.path.block)
        steps, exits = len(path.block.steps), list(self.exits)
        state = self.frame, self.node, self.copies, self.could_unroll, self.unrolls

        def restore() -> None:
            del path.block.steps[steps:]
            path.block.end = None
            self.path, self.exits = path.continued_in(path.block), list(exits)
            self.frame, self.node, self.copies, self.could_unroll, self.unrolls = state

        return restore

    # Boxes

    def resolved(self, value: Value) -> Value:
        """`value`, or the case that this path knows it to be."""
        while isinstance(value, Choice):
            latest = self.path.content(value.latest)
            assert isinstance(latest, Fields)
            if latest.items[0] is value:
                return self.path.opened.get(value, value)
            value = latest.items[0]
        return value

    def decided(self, value: Any) -> Value:
        """`value`, which is no choice. What is not a `Value` is taken for a constant."""
        found = self.resolved(value if isinstance(value, Value) else as_value(value))
        if isinstance(found, Choice):
            raise Undecided(found)
        return found

    def peek(self, box: Box) -> Value:
        """The contents of a box, even if it is spoilt."""
        if box.view is None:
            return self.path.content(box)
        whole = self.peek(box.view.base)
        assert isinstance(whole, Tensor)
        return box.initial if whole is box.view.seen else box.view.get(whole)

    def read(self, box: Box) -> Value:
        root, spoilt = box.root, self.path.spoilt
        if root in spoilt and root.home is not None and root.home.lease not in spoilt:
            root.home.reload()
        self.require_current([root])
        self.read_at[root] = now()
        content = self.peek(box)
        if isinstance(content, Chain) and content.inside in self.path.spoilt:
            if not isinstance(content.origin, Fields):
                self.require_current([content.inside])
            assert content.origin is not None
            content = self.path.contents[box] = content.origin
        return content

    def require_current(self, nodes: Iterable[Node]) -> None:
        for node in nodes:
            if node in self.path.spoilt:
                usual = (
                    "bind the value as a default argument, as in `lambda x, k=k: ...`"
                    if Cell in node.classes
                    else "change a copy (`.copy()`), or build a new value: `x = x + y`"
                )
                cause = node.cause.format(place(self.span))
                raise Refusal(cause, node.remedy or usual, self.path.spoilt[node])

    def write(self, box: Box, content: Value, *, moves_items: bool = True) -> None:
        """Change an object. See Note [Objects that may be the same]."""
        while (view := box.view) is not None:
            whole = self.read(view.base)
            assert isinstance(whole, Tensor) and isinstance(content, Tensor)
            box, content = view.base, view.put(whole, content)
        if why := box.owners.get(box.cls):
            noun = _NOUNS.get(box.cls) or box.cls.__name__
            raise Refusal(
                f"this changes a{'n' * (noun[0] in 'aeiou')} {noun} that may be {why}",
                "return the new value instead"
                if box.cls is Cell
                else "change a copy (`.copy()`, `list(xs)`), or build a new value: `x = x + y`",
            )
        outer = box
        while moves_items and outer.home and outer.home.lease not in self.path.spoilt:
            self.read(outer := outer.home.container)  # It is about to be spoilt, and then mended.
        self.writes_to_shared += bool(box.neighbours)
        self.spoil([*box.neighbours, *box.leases] if moves_items else box.neighbours)
        self.path.contents[box] = content
        if box.home and box.home.lease not in self.path.spoilt:
            box.home.write_back()

    def spoil(self, nodes: Iterable[Node]) -> None:
        for node in nodes:
            self.path.spoilt.setdefault(node, self.span)

    def get(self, variable: Box) -> Value:
        content = self.read(variable)
        assert isinstance(content, Fields)
        return content.items[0]

    def set(self, variable: Box, value: Value) -> None:
        old = self.path.content(variable)
        if not (isinstance(old, Fields) and old.items[0] is value and not variable.neighbours):
            self.write(variable, Fields(Cell, [value]))


def _is_small(of: Type) -> bool:
    if not isinstance(of, TensorType) or not is_static(of.shape):
        return False
    return math.prod(of.concrete_shape) <= _MOST_FOLDED


def _known(operands: Sequence[Tensor | Sequence[Tensor]]) -> list[Any] | None:
    arrays = [x.data if isinstance(x, Tensor) else _known(x) for x in operands]
    return None if any(array is None for array in arrays) else arrays


def type_of(atom: Expr) -> Type:
    if isinstance(atom, Var) and atom.type_annotation is not None:
        return atom.type_annotation
    assert isinstance(atom, Constant)
    return atom.checked_type


def tensor_of(atom: Expr, weak: bool = False, bits: int = 63) -> Tensor:
    of = type_of(atom)
    assert isinstance(of, TensorType)
    return Tensor(atom, of, weak, bits)


def scalar(value: Any, dtype: str, weak: bool = False) -> Tensor:
    """A constant, of any rank."""
    try:
        with np.errstate(all="ignore"):
            data = np.array(value, dtype)
    except OverflowError:
        cause = f"the integer {value} does not fit in {dtype}"
        raise Refusal(cause, "use a float, or a smaller number") from None
    bits = abs(value).bit_length() if type(value) is int else 63
    return tensor_of(const(data, dtype), weak, bits)
