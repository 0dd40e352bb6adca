"""`Data`, the plain Python form of a value of an algebraic data type, and `freeze`.

A plain value is made of `Data`, lists, tuples, dicts and a user's own objects, with arrays and
numbers at the leaves. It knows its constructors by name only, so it belongs to no module. Nothing
here recurses over a value, and a shared part is visited once.

Note [Hidden from the collector]
A frozen data set is millions of objects that live long. Python's cycle collector would scan them in
each of its generations, and again in every full collection: seconds in all. But a snapshot has no
cycle and never changes, so counting references is enough to free it, and its objects are taken off
the collector's lists, as Python does for a tuple of numbers. A snapshot that holds something that
could lead back to it, such as a function, stays on them.
"""

import copyreg
import ctypes
import gc
import sys
from collections.abc import Callable, Sequence
from typing import Any, TypeVar, cast

import numpy as np

from relaylite.ir.errors import ArgumentError
from relaylite.ir.traversal import collector_paused
from relaylite.runtime.arguments import as_array
from relaylite.runtime.objects import builder, members
from relaylite.runtime.values import SHOWN_VALUES, Named, Outline, Snapshot, show_nested

__all__ = ["Data", "Frozen", "freeze"]

T = TypeVar("T")

#: How many fields a `case` can name by position.
_MATCHED_FIELDS = 64


class Data(Named):
    """A value that a constructor made: `Data("Plus", left, right)`.

    It has a `name` and a tuple of `fields`, compares by content, and fits
    `case Data("Plus", left, right)`. With the classes that `relaylite.constructors` gives, the
    same value is written and matched as `Plus(left, right)`.
    """

    __slots__ = ()
    __match_args__ = ("name", *(f"_{n}" for n in range(_MATCHED_FIELDS)))  # type: ignore[literal-required]
    __array_ufunc__ = None  # so that `array == data` is not taken element by element

    def __new__(cls, /, *fields: Any) -> "Data":
        if cls is Data:
            if not fields or not isinstance(fields[0], str):
                raise TypeError("Data: expected a constructor's name, then its fields")
            cls, fields = _classes.get(fields[0]) or data_class(fields[0]), fields[1:]
        value = object.__new__(cls)
        value._fields = fields
        return value

    @property
    def fields(self) -> tuple[Any, ...]:
        return self._fields

    def __eq__(self, other: object) -> bool:
        return _equal(self, other) if isinstance(other, Data) else NotImplemented

    def __repr__(self) -> str:
        return show(self)

    def __reduce__(self) -> tuple[Any, ...]:
        return _from_records, (_to_records(self),)


def _field(position: int) -> property:
    def read(value: Data) -> Any:
        if position >= len(value._fields):
            raise AttributeError(f"{value.name} has no field {position}")  # the case does not fit
        return value._fields[position]

    return property(read)


for _position in range(_MATCHED_FIELDS):
    setattr(Data, f"_{_position}", _field(_position))


class _Constructor(type):
    """The type of the classes that `data_class` makes. No module holds them, so they pickle as
    a call of `data_class`."""


def _reduce_class(made: _Constructor) -> tuple[Any, Any]:
    return data_class, (made.__name__,)


copyreg.pickle(_Constructor, _reduce_class)
_classes: dict[str, type[Data]] = {}


def data_class(name: str) -> type[Data]:
    """The one subclass of `Data` for the constructors called `name`."""
    if name not in _classes:
        members = {"__slots__": (), "__match_args__": Data.__match_args__[1:], "name": str(name)}
        _classes.setdefault(name, cast(type[Data], _Constructor(name, (Data,), members)))
    return _classes[name]


class Frozen(Snapshot):
    """A private copy of a plain value, which is converted for the VM only once. See `freeze`."""

    __slots__ = ()

    def __init__(self, value: Any, *, _is_private: bool = False) -> None:
        self._value = value if _is_private else _copy(value)
        self._kept = ()
        _hide_from_collector(self._value)

    @property
    def value(self) -> Any:
        """A new copy of the value."""
        return _copy(self._value)

    def __repr__(self) -> str:
        return show(self)

    def __reduce__(self) -> tuple[Any, ...]:
        return _thaw, (_to_records(self._value),)


_untrack = ctypes.PYFUNCTYPE(None, ctypes.c_void_p)(("PyObject_GC_UnTrack", ctypes.pythonapi))


def _hide_from_collector(snapshot: Any) -> None:
    """See Note [Hidden from the collector]."""
    classes: set[type] = {list, tuple}  # whose every instance in a snapshot is its own copy
    met: set[int] = set()
    parts: list[Any] = []
    level = [snapshot]
    while level:
        unseen = []
        for part in filter(gc.is_tracked, level):
            if id(part) in met:
                continue
            met.add(id(part))
            if type(part) not in classes:
                if isinstance(part, type) and _lasts(part):
                    continue
                if split(part) is None:
                    return
                if not isinstance(part, dict):
                    classes.add(type(part))
                elif any(map(gc.is_tracked, part)):  # Keys are not copied.
                    return
            unseen.append(part)
        parts += unseen
        level = gc.get_referents(*unseen)
    for address in map(id, parts):
        _untrack(address)


def _lasts(cls: type) -> bool:
    """Whether a class lives as long as its module, so that no cycle through it is ever garbage."""
    module = sys.modules.get(cls.__module__)
    return isinstance(cls, _Constructor) or getattr(module, cls.__qualname__, None) is cls


def _thaw(records: list[tuple[Any, Any]]) -> Frozen:
    return Frozen(_from_records(records), _is_private=True)


def freeze(value: Any) -> Frozen:
    """A snapshot of a value, to pass in its place, alone or inside another value.

    Passing a plain value costs time for each of its nodes, in every call. Passing a frozen one
    costs that once. Later changes to `value`, its lists or its arrays do not reach the snapshot.
    """
    return value if isinstance(value, Frozen) else Frozen(value)


#: What it takes, besides the parts, to make the like of a value: a constructor's name, `list`,
#: `tuple`, or a class and its keys.
_Label = str | type | tuple[type, tuple[Any, ...]]
_NUMBERS = frozenset([int, float, bool])


def split(value: Any) -> tuple[_Label, Sequence[Any]] | None:
    """The label and the parts of anything but a leaf. `build` is the opposite."""
    if isinstance(value, Data):
        return value.name, value._fields
    if type(value) is np.ndarray:
        return None
    if type(value) is not tuple and (found := members(value)):
        return (type(value), found[0]), found[1]
    if isinstance(value, list | tuple):
        return list if isinstance(value, list) else tuple, value
    return None


def build(label: _Label, parts: list[Any]) -> Any:
    if isinstance(label, str):
        return data_class(label)(*parts)
    return builder(*label)(parts) if isinstance(label, tuple) else label(parts)


@collector_paused()
def _fold(root: Any, leaf: Callable[[Any], T], node: Callable[[_Label, list[T]], T]) -> T:
    """Combine a value from its leaves up, left to right."""
    done: dict[int, Any] = {}
    visited, stack = [], []  # The first keeps any identity from being used twice.
    waiting = iter([root])
    made: list[T] = []
    while True:
        for value in waiting:
            if type(value) in _NUMBERS:
                made.append(leaf(value))
            elif id(value) in done:
                if done[id(value)] is done:
                    raise ArgumentError("expected a finite value, got one that contains itself")
                made.append(done[id(value)])
            else:
                visited.append(value)
                if (found := split(value)) is None:
                    made.append(done.setdefault(id(value), leaf(value)))
                    continue
                done[id(value)] = done  # which marks it as unfinished
                stack.append((waiting, made, id(value), found[0]))
                waiting, made = iter(found[1]), []
                break
        else:
            if not stack:
                return made[0]
            parts = made
            waiting, made, key, label = stack.pop()
            done[key] = combined = node(label, parts)
            made.append(combined)


def _copy(root: Any) -> Any:
    return _fold(root, _copied, build)


def _copied(leaf: Any) -> Any:
    if type(leaf) in _NUMBERS:
        return leaf
    if isinstance(leaf, np.random.Generator):
        raise ArgumentError("freeze: a random generator cannot be frozen: pass it by itself")
    return as_array(leaf, "a tensor").copy() if _is_array(leaf) else leaf


def _is_array(value: Any) -> bool:
    return hasattr(value, "__dlpack__")


def _to_records(root: Any) -> list[tuple[Any, Any]]:
    """The values under `root` as a flat list, root last, in which parts are positions."""
    records: list[tuple[Any, Any]] = []

    def record(label: _Label | None, content: Any) -> int:
        records.append((label, content))
        return len(records) - 1

    _fold(root, lambda value: record(None, value), record)
    return records


@collector_paused()
def _from_records(records: list[tuple[Any, Any]]) -> Any:
    values: list[Any] = []
    for label, content in records:
        values.append(content if label is None else build(label, [values[n] for n in content]))
    return values[-1]


@collector_paused()
def _equal(left: Any, right: Any) -> bool:
    stack, seen = [(left, right)], set()
    while stack:
        a, b = (side._value if isinstance(side, Frozen) else side for side in stack.pop())
        if a is b or (id(a), id(b)) in seen:
            continue
        seen.add((id(a), id(b)))
        ours, theirs = split(a), split(b)
        if isinstance(a, dict) and isinstance(b, dict):  # in any order
            if a.keys() != b.keys():
                return False
            stack += ((a[key], b[key]) for key in a)
        elif ours is None or theirs is None:
            if isinstance(a, Data) or isinstance(b, Data) or not _leaves_equal(a, b):
                return False
        elif ours[0] != theirs[0] or len(ours[1]) != len(theirs[1]):
            return False
        else:
            stack += zip(ours[1], theirs[1], strict=True)
    return True


def _leaves_equal(a: Any, b: Any) -> bool:
    """Python's floats are rounded to the other side's dtype, as a call would round them."""
    for tensor, other in ((a, b), (b, a)):
        if _is_array(tensor) or isinstance(tensor, np.generic):
            array = np.asarray(tensor)
            if type(other) in (float, list) and array.dtype.kind == "f":
                try:
                    with np.errstate(all="ignore"):
                        other = np.array(other, array.dtype)
                except (TypeError, ValueError):
                    return False
            return np.array_equal(array, other)
    return bool(a == b)


def show(value: Any, budget: int = SHOWN_VALUES) -> str:
    """A plain value as Python would write it, but with scalars as bare numbers."""
    return show_nested(value, _outline, budget)


def _outline(value: Any) -> Outline:
    if isinstance(value, Data):
        return f"{value.name}(", value._fields, ")"
    if isinstance(value, Frozen):
        return "freeze(", [value._value], ")"
    if isinstance(value, list):
        return "[", value, "]"
    if isinstance(value, tuple):
        return "(", value, ",)" if len(value) == 1 else ")"
    is_scalar = isinstance(value, np.ndarray | np.generic) and not value.shape
    return str(value) if is_scalar else repr(value)
