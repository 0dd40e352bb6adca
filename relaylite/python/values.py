"""What a Python expression gives while it is being compiled.

A value never changes. A mutable object is a `Box`, and each path through the program has its own
table of what the boxes now contain. So two names for one array are one box, a write is a new entry
in the table, and none of it is left at run time.

Note [Objects that may be the same]
A box cannot follow its object into a list of unknown length, or through a variable that gets
different objects on different paths. The object travels as a copy, and comes out as a new box. The
two are then `neighbours`. A write to one *spoils* the other, and reading a spoilt one is refused.
So a program is refused only if it could tell the copy from the original. What is in a list or a
choice has one `Node` for all of it, the `inside`.
"""

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from itertools import count
from typing import Any, TypeGuard

import numpy as np

from relaylite.ir.expr import Constant, Expr
from relaylite.ir.types import TensorType
from relaylite.python.kinds import Cell, Form, Kind
from relaylite.python.wrappers import Immutable

#: Gives ever later times. What was `born` before paths parted is in scope where they meet.
now = count(1).__next__


class Value:
    def __init__(self) -> None:
        self.born = now()


class Static(Value):
    """An immutable Python object that is known: a number, a string, a module, a function."""

    def __init__(self, value: Any) -> None:
        self.born, self.value = 0, value


class KnownSet(Static):
    """A set that was made at `site`, and serves as a frozen one until something changes it."""

    def __init__(self, value: set[Any], site: Hashable) -> None:
        super().__init__(value)
        self.site = site


class Marker:
    def __init__(self, name: str) -> None:
        self.name = name


NONE = Static(None)
#: In a variable that has not been assigned, and in one that will not be read.
UNBOUND, FORGOTTEN = Static(Marker("unbound")), Static(Marker("forgotten"))


class Tensor(Value):
    """A scalar, or the contents of an array. An integer has fewer than `bits` bits."""

    def __init__(self, expr: Expr, of: TensorType, weak: bool = False, bits: int = 63) -> None:
        self.born, self.expr, self.type, self.weak, self.bits = now(), expr, of, weak, bits
        self.shape, self.dtype, self.rank = of.shape, of.dtype, len(of.shape)

    @property
    def data(self) -> Any:
        """Its array, if that is known."""
        return np.asarray(self.expr.data) if isinstance(self.expr, Constant) else None


class Fields(Value):
    """A tuple, a closure and the like, or the contents of a list, a dict or an instance."""

    def __init__(self, cls: Any, items: Iterable[Value], keys: Iterable[Any] = ()) -> None:
        self.born, self.cls, self.items, self.keys = now(), cls, tuple(items), tuple(keys)

    def get(self, key: Any) -> Value | None:
        return self.items[self.keys.index(key)] if key in self.keys else None

    def with_entry(self, key: Any, value: Value) -> "Fields":
        entries = dict(zip(self.keys, self.items, strict=True)) | {key: value}
        return Fields(self.cls, entries.values(), entries)


#: The contents of a box that will not be read again.
NOTHING = Fields(Cell, [FORGOTTEN])


class Node:
    """Something that a write can spoil. See Note [Objects that may be the same]."""

    #: What is wrong with having read it at some place while it is spoilt, and an unusual way round.
    cause = (
        "this may also change an object that is read, by another name or from a container, at {}"
    )
    remedy = ""

    def __init__(self, classes: Iterable[Any] = ()) -> None:
        self.born = now()
        self.classes = frozenset(classes)
        self.neighbours: dict[Node, None] = {}
        #: For each class whose objects here must not be changed, why not.
        self.owners: dict[Any, str] = {}
        #: Whether one object may be in two of the places that this stands for.
        self.is_tangled = False

    def link(self, other: "Node") -> None:
        if other is not self and not self.classes.isdisjoint(other.classes):
            self.neighbours[other] = other.neighbours[self] = None

    def own(self, owners: dict[Any, str]) -> None:
        self.owners |= {cls: why for cls, why in owners.items() if cls in self.classes}

    @property
    def is_read_only(self) -> bool:
        return len(self.owners) == len(self.classes)


def copy_identity(copies: Sequence["Node"], sources: Iterable["Node"]) -> None:
    """Record that each of `copies` may be any of `sources`."""
    others: dict[Node, None] = {}
    for source in sources:
        others |= source.neighbours
        if not source.is_read_only:
            others[source] = None
        for copy in copies:
            copy.own(source.owners)
    for copy in copies:
        for other in others:
            copy.link(other)


class Chain(Value):
    """The contents of a list of unknown length. Its `length` is at hand unless it is `FORWARD`.

    `origin` is the same contents in the form that they had before, if only that has changed.
    """

    def __init__(
        self, item: Kind, form: Form, cells: Expr, length: Tensor | None, inside: Node
    ) -> None:
        self.born = now()
        self.item, self.form, self.cells, self.length, self.inside = (
            item,
            form,
            cells,
            length,
            inside,
        )
        self.origin: Value | None = None


class Choice(Value):
    """A value whose class only the run can tell.

    Finding out makes new boxes for the objects in it. Once one of those is changed, `latest` holds
    the case in place of the choice, and is carried to the next junction like any variable.
    """

    def __init__(self, expr: Expr, kind: Kind, inside: Node, unchanged: Value | None = None):
        self.born, self.expr, self.kind, self.inside = now(), expr, kind, inside
        self.latest = variable(unchanged or self)
        #: The `latest` in which this one stands for the unchanged value.
        self.holder: Box | None = None


@dataclass(eq=False)
class View:
    """How an array shows a part of `base`. `seen` is what that held when the view was made."""

    base: "Box"
    seen: Value
    get: Callable[[Tensor], Tensor]
    put: Callable[[Tensor, Tensor], Tensor]
    #: The integers that select it, if that is all it takes.
    position: tuple[Tensor, ...] = ()


@dataclass(eq=False)
class Home:
    """The place in a list from which an object was copied, and to which changes go back.

    `lease` is spoilt once the list may have another item there.
    """

    container: "Box"
    lease: Node
    write_back: Callable[[], None]
    reload: Callable[[], None]


class Box(Value, Node):
    """A mutable object. `initial` is its contents on a path that has not written to it."""

    def __init__(self, cls: Any, initial: Value, view: View | None = None) -> None:
        Node.__init__(self, [cls])
        self.cls, self.initial, self.view = cls, initial, view
        self.home: Home | None = None
        self.leases: list[Node] = []
        #: Where a dict was made.
        self.site: Hashable = None

    @property
    def root(self) -> "Box":
        box = self
        while box.view is not None:
            box = box.view.base
        return box


class Place(Box):
    """Holds how far an iterator has got."""

    remedy = "make a list of the generator that takes from the same iterator"

    @classmethod
    def at(cls, start: Value) -> "Place":
        return cls(Cell, Fields(Cell, [start]))


class Output(Place):
    """How far printing has got. Each `print` reads it, so a generator that prints drains it."""

    cause = "this generator prints, but may be unfinished at the next print or at the end"
    remedy = "make it a list, or print in the loop that takes its items"


class TupleIterator(Immutable):
    """The class of an iterator whose items are already made. Its fields are those and a `Place`."""


def iterator_over(items: Value) -> Fields:
    return Fields(TupleIterator, [items, Place.at(Static(0))])


def is_tuple_iterator(value: Any) -> TypeGuard[Fields]:
    return isinstance(value, Fields) and value.cls is TupleIterator


def variable(value: Value = UNBOUND) -> Box:
    return Box(Cell, Fields(Cell, [value]))


def new_list(items: Iterable[Value] = ()) -> Box:
    return Box(list, Fields(list, items))


def new_dict(entries: dict[Any, Value]) -> Box:
    return Box(dict, Fields(dict, entries.values(), entries))


def as_value(result: Any) -> Value:
    """What a function of the vocabulary gives, as a value: a tensor becomes a new array."""
    if isinstance(result, Tensor) and result.rank:
        return Box(np.ndarray, result)
    if isinstance(result, Tensor) and (data := result.data) is not None:
        return Static(data.item() if result.weak else data[()])
    if isinstance(result, Value):
        return result
    if type(result) is tuple:
        return Fields(tuple, map(as_value, result))
    if type(result) is list:
        return new_list(map(as_value, result))
    if type(result) in (slice, range):
        return Fields(type(result), map(Static, (result.start, result.stop, result.step)))
    return Static(result)


def is_none(value: Any) -> bool:
    return value is None or (isinstance(value, Static) and value.value is None)


def is_box(value: Any, cls: type) -> bool:
    return isinstance(value, Box) and value.cls is cls


def is_tuple(value: Any) -> bool:
    is_record = isinstance(value, Fields) and isinstance(value.cls, type)
    return is_record and issubclass(value.cls, tuple)


def is_dict(value: Any) -> bool:
    return isinstance(value, Box) and issubclass(value.cls, dict)


#: Why a list that stands for a tuple of unknown length must not be changed.
A_TUPLE = "a tuple"


def is_long_tuple(value: Any) -> bool:
    """Whether it may be a tuple of unknown length, which is held as a list."""
    return isinstance(value, Box) and value.owners.get(list) == A_TUPLE
