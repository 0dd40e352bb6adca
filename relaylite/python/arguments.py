"""The kinds of a call's arguments, and the forms in which such values enter and leave the VM."""

from collections import deque
from collections.abc import MutableSequence, Sequence
from typing import Any

import numpy as np

from relaylite.ir.errors import ArgumentError
from relaylite.ir.traversal import Task, collector_paused, run
from relaylite.ir.types import TensorType
from relaylite.python import kinds
from relaylite.python.errors import NeedsConstant, Refusal
from relaylite.python.kinds import NEVER, RECURSIVE, WEAK_DTYPES, Kind, Lattice, number_kind, plain
from relaylite.python.library.containers import Queue
from relaylite.python.outside import parts_of
from relaylite.python.program import Program
from relaylite.python.vocabulary.randomness import GENERATOR, key_from
from relaylite.python.wrappers import unwrapped
from relaylite.runtime import objects
from relaylite.runtime.forms import Build, Form, Read

#: A list of this many items at most can be taken item by item, like a tuple.
_LONGEST_FIXED = 64


def describe(lattice: Lattice, values: Sequence[Any], *, exactly: bool = False) -> list[Kind]:
    """If `exactly`, Python's integers and the lengths of short lists count as constants."""
    with collector_paused():
        while True:
            family = dict(lattice.family)
            describer = _Describer(lattice, exactly)
            found = [plain(run(describer.kind_of(value))) for value in values]
            if family.keys() == lattice.family.keys():  # Else some members went unrecognised.
                return found


class _Describer:
    def __init__(self, lattice: Lattice, exactly: bool) -> None:
        self._lattice, self._exactly = lattice, exactly
        self._done: dict[int, Kind | None] = {}
        self._known: dict[Any, Kind] = {}
        self._kept: list[Any] = []

    def kind_of(self, given: Any) -> Task[Kind]:
        value = unwrapped(given)
        parts = _as_queue(value) if type(value) is deque else parts_of(value)
        if parts is None:
            return self._leaf(value)
        if id(value) in self._done:
            if (found := self._done[id(value)]) is None:
                raise ArgumentError(f"a {type(value).__name__} among the arguments contains itself")
            return found
        self._done[id(value)] = None
        self._kept.append(value)
        cls, keys, items = parts
        inside = []
        for item in items:
            is_leaf = isinstance(item, int | float | str | np.ndarray | np.generic)
            inside.append(self._leaf(item) if is_leaf else (yield self.kind_of(item)))
        key = cls, tuple(keys), tuple(inside)
        if key not in self._known:
            self._known[key] = self._lattice.folded(self._whole(*key))
        found = self._done[id(value)] = self._known[key]
        return found

    def _whole(self, cls: type, keys: tuple[Any, ...], parts: tuple[Kind, ...]) -> Kind:
        if cls is list:
            distinct = {part.key for part in parts}
            is_mixed = len(distinct) > 1 and any(isinstance(part, kinds.Array) for part in parts)
            if len(parts) > _LONGEST_FIXED or not (is_mixed or self._exactly):
                return kinds.Listed(self._lattice.join_all(parts))
        return kinds.Record(cls, keys, parts)

    def _leaf(self, value: Any) -> Kind:
        if isinstance(value, np.ndarray):
            key: Any = value.shape, value.dtype, type(value)
        elif type(value) in (int, bool) and self._exactly:
            return kinds.Fixed(value)
        else:
            key = type(value)
        if key not in self._known:
            if (found := _leaf_kind(value)) is None:
                return kinds.Fixed(value)
            self._known[key] = found
        return self._known[key]


def _as_queue(given: deque[Any]) -> tuple[Any, Sequence[Any], Sequence[Any]]:
    return Queue, ("cells", "start", "maxlen"), (list(given), 0, given.maxlen)


def _leaf_kind(value: Any) -> Kind | None:
    if isinstance(value, np.random.Generator):
        return GENERATOR
    if isinstance(value, np.ndarray):
        if type(value) is not np.ndarray or value.dtype.kind not in "biuf" or value.itemsize > 8:
            got = f"{type(value).__name__} of {value.dtype}"
            raise ArgumentError(f"expected a plain array of real numbers, got a {got}")
        return kinds.Array(value.shape, value.dtype.name)
    if hasattr(value, "__dlpack__") and not isinstance(value, type):
        raise ArgumentError(f"expected a NumPy array, got a {type(value).__name__}: convert it")
    if isinstance(value, set | MutableSequence | np.random.RandomState):
        remedy = "np.random.default_rng" if isinstance(value, np.random.RandomState) else "a list"
        raise ArgumentError(f"a {type(value).__name__} cannot be an argument: use {remedy}")
    return number_kind(value)


def are_akin(first: Kind, second: Kind) -> bool:
    """Whether one piece of code should serve both: they differ in data, and not in a setting."""
    if isinstance(first, kinds.Record) and isinstance(second, kinds.Record):
        if first.key == second.key and len(first.parts) == len(second.parts):
            return all(map(are_akin, first.parts, second.parts))
        return first.cls is not dict or second.cls is not dict
    if isinstance(first, kinds.Listed) and isinstance(second, kinds.Listed):
        return are_akin(first.item, second.item) or isinstance(first.item, kinds.Fixed)
    if all(isinstance(kind, kinds.Number | kinds.Array) for kind in (first, second)):
        return first.key == second.key and (isinstance(first, kinds.Array) or first == second)
    return first == second or not any(isinstance(kind, kinds.Fixed) for kind in (first, second))


class _Deque(objects.Record):
    """A deque, which compiled code holds as a `Queue`."""

    def _reader(self) -> Read:
        return lambda given: _as_queue(given)[2]

    def _builder(self) -> Build:
        def build(fields: list[Any]) -> deque[Any]:
            cells, start, maxlen = fields
            items = cells[start:]  # A gradient has these, though its `maxlen` is zero.
            return deque(items, None if items and not maxlen else maxlen)

        return build


class _Set(objects.Fixed):
    """A constant set, of which each caller gets a copy."""

    def _builder(self) -> Build:
        return lambda fields: set(self.value)


class Forms:
    def __init__(self, program: Program) -> None:
        self._program = program
        self._forms: dict[tuple[Kind, bool], Form] = {}

    def of(self, kind: Kind, is_joined: bool = False) -> Form:
        """Only a kind that `is_joined` from several values lets Python's numbers be NumPy's."""
        key = kind, is_joined or isinstance(kind, kinds.OneOf) or kind is RECURSIVE
        if key not in self._forms:
            self._forms[key] = self._made(*key)
        return self._forms[key]

    def _made(self, kind: Kind, is_joined: bool) -> Form:
        if kind == GENERATOR:
            key = objects.Array(TensorType(GENERATOR.shape, GENERATOR.dtype))
            return objects.Converted(np.random.Generator, key_from, key)
        if isinstance(kind, kinds.Array):
            return objects.Array(TensorType(kind.shape, kind.dtype))
        if isinstance(kind, kinds.Number):
            own = [cls for cls, dtype in WEAK_DTYPES.items() if dtype == kind.dtype]
            classes = own if kind.weak else [np.dtype(kind.dtype).type, *(own if is_joined else ())]
            return objects.Number(kind.dtype, kind.weak, classes)
        if isinstance(kind, kinds.Fixed):
            return (_Set if type(kind.value) is set else objects.Fixed)(kind.value)
        if isinstance(kind, kinds.Listed):
            return objects.Listed(self.of(kind.item, True))
        if isinstance(kind, kinds.Record):
            if not isinstance(kind.cls, type) or not (
                kinds.is_mutable(kind.cls) or issubclass(kind.cls, tuple)
            ):
                name = getattr(kind.cls, "__name__", "function")
                raise Refusal(
                    f"a {name} cannot be returned", "return numbers, arrays and containers"
                )
            if kind.cls is Queue:
                return _Deque(deque, kind.keys, [self.of(x, is_joined) for x in kind.parts])
            if kind.cls.__module__.startswith("relaylite.python.library.containers"):
                cause = "a set or a dict whose keys vary cannot be returned"
                raise NeedsConstant(cause, "return a list of its items")
            return objects.Record(kind.cls, kind.keys, [self.of(x, is_joined) for x in kind.parts])
        if kind is NEVER:
            return objects.Never()
        assert isinstance(kind, kinds.OneOf) or kind is RECURSIVE
        form = self._forms[kind, True] = objects.OneOf(self._program.type_of(kind))
        for case, constructor in self._program.constructors(kind).values():
            form.add(self.of(case, True), constructor)
        return form
