"""The values that executors take and return, besides tensors.

Printing, pickling and freeing them never recurses, however long a list is.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, ClassVar

from relaylite.ir.expr import Constructor
from relaylite.ir.tensor import NDArray
from relaylite.ir.types import FuncType

#: How many values `repr` shows. Shared values can be exponentially long in full.
SHOWN_VALUES = 1000
#: A value's text, or its parts and the text before and after them.
Outline = str | tuple[str, Sequence[Any], str]


class Immutable:
    """A value that never changes, so an executor may keep its own form of it in `_kept`."""

    __slots__ = ("_kept",)
    _kept: tuple[Any, ...]


class Snapshot(Immutable):
    """Stands for `_value`, which nobody else can reach. `freeze` makes one."""

    __slots__ = ("_value",)
    _value: Any


class Named:
    """A value that knows its constructor by name alone, as `Data` does."""

    __slots__ = ("_fields",)
    name: ClassVar[str]
    _fields: tuple[Any, ...]


class ADT(Immutable):
    """A tuple, whose tag is 0, or a value made by a constructor."""

    __slots__ = ("tag", "fields", "constructor")

    def __init__(self, tag: int, fields: Iterable[Any]) -> None:
        self.tag = int(tag)
        self.fields = tuple(fields)
        self.constructor: Constructor | None = None
        self._kept = ()

    def __len__(self) -> int:
        return len(self.fields)

    def __getitem__(self, index: Any) -> Any:
        return self.fields[index]

    def __iter__(self) -> Iterator[Any]:
        return iter(self.fields)

    def __bool__(self) -> bool:
        return True

    def same_as(self, other: object) -> bool:
        return self is other

    def __repr__(self) -> str:
        return show_nested(self, _outline)

    def __reduce__(self) -> tuple[Any, ...]:
        return _from_records, (_to_records(self),)


class ConstructorValue(ADT):
    """A value of an algebraic data type. With `constructor` None, the tag alone names it."""

    __slots__ = ()

    def __init__(self, tag: int, fields: Iterable[Any], constructor: Constructor | None) -> None:
        super().__init__(tag, fields)
        self.constructor = constructor


class RefValue:
    """A reference. A program's writes to one that it was given show in `value` afterwards."""

    __slots__ = ("value", "_type")

    def __init__(self, value: Any) -> None:
        self.value = value
        self._type: Any = None  # The VM notes the type at which it last saw the cell.

    def _fill(self, fields: Sequence[Any]) -> None:
        (self.value,) = fields

    def __repr__(self) -> str:
        return show_nested(self, _outline)

    def __reduce__(self) -> tuple[Any, ...]:
        return _from_records, (_to_records(self),)


class Closure:
    """A function value that a program returned. It can be called, or passed to a program.

    Each executor has its own subclass, which sets `checked_type` and the `program` that runs it.
    """

    __slots__ = ("checked_type", "program")
    checked_type: FuncType
    program: Any

    def __call__(self, *args: Any) -> Any:
        return self.program.call_closure(self, args)

    def __repr__(self) -> str:
        return "<closure>"

    def __reduce__(self) -> tuple[Any, ...]:
        raise TypeError("a closure cannot be pickled; pickle the function that returned it")


def tuple_object(fields: Iterable[Any] | None = None) -> ADT:
    """A tuple value that holds `fields` unchanged."""
    return ADT(0, () if fields is None else fields)


def show_nested(root: Any, outline: Callable[[Any], Outline], budget: int = SHOWN_VALUES) -> str:
    """The text of a nested value, with `...` for whatever follows its first `budget` parts."""
    pieces: list[str] = []
    opened: list[tuple[Iterator[tuple[int, Any]], str]] = [(enumerate([root]), "")]
    while opened:
        parts, closing = opened[-1]
        position, value = next(parts, (None, None))
        if position is not None:
            pieces.append(", " if position else "")
            budget -= 1
        if position is None or budget < 0:
            pieces += "" if position is None else "...", closing
            opened.pop()
        elif isinstance(shown := outline(value), str):
            pieces.append(shown)
        else:
            pieces.append(shown[0])
            opened.append((enumerate(shown[1]), shown[2]))
    return "".join(pieces)


def _outline(value: Any) -> Outline:
    if isinstance(value, RefValue):
        return "ref(", [value.value], ")"
    if not isinstance(value, ADT):
        return str(value) if isinstance(value, NDArray) else repr(value)
    name = f"<tag {value.tag}>" if value.tag else ""
    name = value.constructor.name_hint if value.constructor else name
    return f"{name}(", value.fields, ",)" if not name and len(value) == 1 else ")"


def _to_records(root: ADT | RefValue) -> list[tuple[Any, ...]]:
    """The values under `root` as a flat list, root first, in which parts are positions."""
    values: list[Any] = [root]
    positions = {id(root): 0}

    def position(value: Any) -> int:
        if id(value) not in positions:
            positions[id(value)] = len(values)
            values.append(value)
        return positions[id(value)]

    records: list[tuple[Any, ...]] = []
    for value in values:  # The list grows as it is read.
        if isinstance(value, ADT):
            fields = [position(field) for field in value.fields]
            records.append((type(value), fields, value.tag, value.constructor))
        elif isinstance(value, RefValue):
            records.append((type(value), position(value.value)))
        else:
            records.append((None, value))
    return records


def _from_records(records: list[tuple[Any, ...]]) -> Any:
    values = [record[1] if record[0] is None else object.__new__(record[0]) for record in records]
    for value, (kind, parts, *label) in zip(values, records, strict=True):
        if label:
            ADT.__init__(value, label[0], [values[part] for part in parts])
            value.constructor = label[1]
        elif kind is not None:
            RefValue.__init__(value, values[parts])
    return values[0]
