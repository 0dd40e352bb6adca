"""Kinds: what the compiler knows of the Python values that can be in one place.

Where paths meet, their kinds are joined, and the join says what has to be passed at run time:

    3 and 3                        Fixed(3)             nothing
    0 and a float                  Number(float64)      a scalar
    arrays (2, 5) and (4, 5)       Array((?, 5))        a tensor
    [] and [a float]               Listed(Number)       a list
    None and an array              OneOf(None, Array)   a data type

Note [One recursive kind]
A class that is found inside itself would make joins grow for ever. It joins the `Lattice`'s family
instead, as does whatever stands in the same places, and `RECURSIVE` means any member of that. One
family serves the whole program. A member that cannot really occur somewhere costs only an unused
clause there, while a type for each field would have to be learnt from many examples.
"""

from collections.abc import Hashable, Iterable, MappingView, Sequence
from enum import IntEnum
from functools import cached_property, partial, reduce
from types import MethodType
from typing import Any

import numpy as np

from relaylite.ir.dims import ANY, Dim
from relaylite.python.wrappers import Immutable

WEAK_DTYPES = {bool: "bool", int: "int64", float: "float64"}
#: How deep tuples and lists may nest before they count as a tree. A choice among kinds counts too.
_DEEPEST, _CHOICE_DEPTH = 5, 2
MOST_CASES, _MOST_SETTINGS = 1000, 8
_TOLD_BY_TEXT = (int, float, str, bytes, np.generic, np.dtype, set, frozenset)


class Cell:
    """The class of a variable, which is an object with one field."""


def is_mutable(cls: Any) -> bool:
    fixed = (tuple, slice, range, super, MethodType, MappingView, partial, Immutable)
    return isinstance(cls, type) and not issubclass(cls, fixed)


class Form(IntEnum):
    """How a list of unknown length is held. Each form does well all that those before it do."""

    FORWARD = 0  # a `List` in order: for going through it
    STACK = 1  # its length, and a `List` from the end: for `append` and `pop`
    TABLE = 2  # its length, and a balanced tree: for indexing


class Kind:
    """Kinds that have the same `key` can merge. Any others stay apart, as cases of a `OneOf`."""

    key: Hashable = None
    parts: tuple["Kind", ...] = ()

    def __init__(self, *identity: Hashable) -> None:
        self._identity = type(self), *identity
        self._hash = hash(self._identity)

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, Kind) and self._identity == other._identity)

    def __hash__(self) -> int:
        return self._hash

    @cached_property
    def nesting(self) -> dict[Hashable, int]:
        """How deep each kind of container lies within itself."""
        deepest: dict[Hashable, int] = {}
        for part in self.parts:
            for key, depth in part.nesting.items():
                extra = _CHOICE_DEPTH if isinstance(self, OneOf) and key == part.key else 0
                deepest[key] = max(deepest.get(key, 0), depth + extra)
        if isinstance(self, Record | Listed):
            deepest[self.key] = deepest.get(self.key, 0) + 1
        return deepest


#: No value; a variable that nothing will read; one that cannot be passed at run time.
NEVER, DEAD, OPAQUE = Kind("never"), Kind("dead"), Kind("opaque")
RECURSIVE = Kind("recursive")
OPAQUE.key = "opaque"


class Fixed(Kind):
    """One constant, such as a number, a string, None or a function."""

    def __init__(self, value: Any) -> None:
        self.value = value
        by_text = isinstance(value, _TOLD_BY_TEXT)
        token: Any = type(value), repr(value) if by_text else id(value)
        super().__init__(token)
        self.number = number_kind(value)
        self.key = self.number.key if self.number else token


class Same(Kind):
    """One value that was made before the paths parted, and what to call it if they disagree."""

    def __init__(self, value: Any, otherwise: Kind) -> None:
        super().__init__(value)
        self.value, self.otherwise = value, otherwise


class Number(Kind):
    """A scalar. A `weak` one is Python's own, and takes the dtype of the array that it meets."""

    def __init__(self, dtype: str, weak: bool) -> None:
        super().__init__(dtype, weak)
        self.dtype, self.weak = dtype, weak
        self.key = {"b": bool, "f": float}.get(np.dtype(dtype).kind, int)


class Array(Kind):
    """An array, or another object whose whole state is one tensor."""

    def __init__(self, shape: Iterable[Dim], dtype: str, cls: type = np.ndarray) -> None:
        self.shape, self.dtype, self.cls = tuple(shape), dtype, cls
        super().__init__(self.shape, dtype, cls)
        self.key = cls, len(self.shape), dtype


class Record(Kind):
    """A tuple, a list of known length, a dict, an instance or a closure."""

    def __init__(self, cls: Any, keys: tuple[Any, ...], parts: Iterable[Kind]) -> None:
        self.cls, self.keys, self.parts = cls, keys, tuple(parts)
        super().__init__(cls, keys, self.parts)
        self.key = list if cls is list else (cls, keys, len(self.parts))

    @property
    def is_named(self) -> bool:
        """Whether its key tells it from all but its own like, as a pair's does not."""
        return bool(self.keys) and isinstance(self.cls, type) and self.cls is not partial


class Listed(Kind):
    key = cls = list

    def __init__(self, item: Kind, form: Form = Form.FORWARD) -> None:
        super().__init__(item, form)
        self.item, self.form, self.parts = item, form, (item,)


class OneOf(Kind):
    def __init__(self, cases: Iterable[Kind]) -> None:
        self.parts = tuple(cases)
        super().__init__(frozenset(self.parts))


def number_kind(value: Any) -> Number | None:
    if type(value) in WEAK_DTYPES:
        return Number(WEAK_DTYPES[type(value)], True)
    if isinstance(value, np.generic) and value.dtype.kind in "biuf":
        return Number(value.dtype.name, False)
    return None


def with_parts(kind: Kind, parts: Sequence[Kind]) -> Kind:
    if isinstance(kind, Record):
        return Record(kind.cls, kind.keys, parts)
    if isinstance(kind, Listed):
        return Listed(parts[0], kind.form)
    return OneOf(parts) if isinstance(kind, OneOf) else kind


def plain(kind: Kind) -> Kind:
    """`kind` with every list in order, as it enters and leaves a program."""
    if isinstance(kind, Listed):
        return Listed(plain(kind.item))
    return with_parts(kind, [plain(part) for part in kind.parts])


def varying(kind: Kind) -> Kind:
    """`kind` with its numbers left to run time."""
    if isinstance(kind, Fixed):
        return kind.number or kind
    return with_parts(kind, [varying(part) for part in kind.parts])


def size(kind: Kind) -> int:
    """A measure that falls when a part is taken from a value, unless its kind is recursive."""
    if isinstance(kind, Same):
        return size(kind.otherwise)
    if isinstance(kind, OneOf):
        return max(map(size, kind.parts))
    return 1 + sum(map(size, kind.parts))


def is_overgrown(kind: Kind, *, is_data: bool = False) -> bool:
    """Whether a choice in it has too many cases. A list is data, and may have more."""
    if isinstance(kind, OneOf):
        bulk = sum(len(case.parts) or 1 for case in kind.parts)
        if bulk > MOST_CASES or (len(kind.parts) > _MOST_SETTINGS and not is_data):
            return True
    is_data = is_data or isinstance(kind, Listed)
    return any(is_overgrown(part, is_data=is_data) for part in kind.parts)


class Lattice:
    """Joins kinds. See Note [One recursive kind].

    An integer and a float join as a float, unless the two are `kept_apart`.
    """

    def __init__(self, family: dict[Hashable, Kind] | None = None, *, kept_apart: bool) -> None:
        self.family = dict(family or {})
        self.kept_apart = kept_apart
        self.has_promoted = False

    def cases(self, kind: Kind) -> Sequence[Kind]:
        if kind is RECURSIVE:
            return list(self.family.values())
        return kind.parts if isinstance(kind, OneOf) else [kind]

    def join_all(self, kinds: Iterable[Kind]) -> Kind:
        return reduce(self.join, dict.fromkeys(map(self.settled, kinds)), NEVER)

    def join(self, first: Kind, second: Kind) -> Kind:
        if first is second or second is NEVER or first is DEAD:
            return first
        if first is NEVER or second is DEAD:
            return second
        if isinstance(first, Same) and isinstance(second, Same) and first == second:
            return Same(first.value, self.join(first.otherwise, second.otherwise))
        first, second = (k.otherwise if isinstance(k, Same) else k for k in (first, second))
        if first is RECURSIVE or second is RECURSIVE:
            return self._adopt(second if first is RECURSIVE else first)
        if first.key is not None and first.key == second.key:
            return self.folded(self.merge(first, second))
        cases: dict[Hashable, Kind] = {}
        for case in (*self.cases(self.settled(first)), *self.cases(self.settled(second))):
            cases[case.key] = self.merge(cases[case.key], case) if case.key in cases else case
        was_apart = any({int, float} <= {part.key for part in k.parts} for k in (first, second))
        if int in cases and float in cases and not (self.kept_apart or was_apart):
            self.has_promoted = True
            cases[float] = self.merge(cases[float], cases.pop(int))
        return self.folded(OneOf(cases.values()) if len(cases) > 1 else next(iter(cases.values())))

    def merge(self, first: Kind, second: Kind) -> Kind:
        """The join of two kinds that have one key, which it has too."""
        if isinstance(first, Record) and isinstance(second, Record):
            if len(first.parts) == len(second.parts):
                return with_parts(first, list(map(self.join, first.parts, second.parts)))
            return Listed(self.join_all([*first.parts, *second.parts]), Form.STACK)
        if first == second:
            return first
        if first.key is list:
            form = max(k.form for k in (first, second) if isinstance(k, Listed))
            return Listed(self.join_all([*first.parts, *second.parts]), form)
        if isinstance(first, Array) and isinstance(second, Array):
            sizes = zip(first.shape, second.shape, strict=True)
            return Array([a if a == b else ANY for a, b in sizes], first.dtype)
        a, b = (k.number if isinstance(k, Fixed) else k for k in (first, second))
        assert isinstance(a, Number) and isinstance(b, Number)
        return Number(common_dtype([(a.dtype, a.weak), (b.dtype, b.weak)]), a.weak and b.weak)

    def settled(self, kind: Kind) -> Kind:
        """`kind` with nothing left to a value's identity, so that it can be stored anywhere."""
        if isinstance(kind, Same):
            return self.settled(kind.otherwise)
        if not isinstance(kind, Record):
            return kind
        return self.folded(Record(kind.cls, kind.keys, map(self.settled, kind.parts)))

    def folded(self, kind: Kind) -> Kind:
        """`kind`, or `RECURSIVE` if it belongs to the family or now has to join it."""
        for case in kind.parts if isinstance(kind, OneOf) else [kind]:
            is_named = isinstance(case, Record) and case.is_named
            if is_named and (case.key in self.family or case.nesting[case.key] > 1):
                return self._adopt(kind)
            is_sequence = case.key is list or (isinstance(case, Record) and case.cls is tuple)
            if is_sequence and kind.nesting[case.key] > _DEEPEST:
                return self._adopt(kind)
        return kind

    def _adopt(self, kind: Kind) -> Kind:
        waiting = [] if kind is RECURSIVE else list(self.cases(kind))
        while waiting:
            case = waiting.pop()
            parts = [self.settled(part) for part in case.parts]
            self.family.setdefault(case.key, NEVER)
            case = with_parts(case, [self._member(part, case.key, waiting) for part in parts])
            known = self.family[case.key]
            merged = plain(case if known is NEVER else self.merge(known, case))
            if self.family[case.key] is not known:  # The merge adopted more of the same.
                waiting.append(merged)
            elif merged != known:
                self.family[case.key] = merged
                waiting += [member for member in self.family.values() if member is not NEVER]
        return RECURSIVE

    def _member(self, kind: Kind, parent: Hashable, waiting: list[Kind]) -> Kind:
        """A part of a member of the family, with the members in it left `waiting`."""
        if kind is RECURSIVE:
            return kind
        cases = self.cases(kind)
        if any(case.key == parent or self._is_relative(case) for case in cases):
            waiting += cases
            return RECURSIVE
        if isinstance(kind, OneOf):
            return OneOf(self._member(case, parent, waiting) for case in cases)
        return with_parts(kind, [self._member(part, parent, waiting) for part in kind.parts])

    def _is_relative(self, kind: Kind) -> bool:
        if not (isinstance(kind, Record) and kind.is_named):
            return False
        inside = list(kind.parts)
        for part in inside:  # grows as it is read
            if part is RECURSIVE or (
                isinstance(part, Record) and part.is_named and part.key in self.family
            ):
                return True
            inside += part.parts
        return kind.key in self.family


def common_dtype(operands: Iterable[tuple[str, bool]]) -> str:
    """The dtype in which some operands meet, each given by its own and whether that is weak."""
    order = {"b": 0, "u": 1, "i": 1, "f": 2}
    pairs = list(operands)
    strong = [dtype for dtype, weak in pairs if not weak]
    if len(strong) == len(pairs) or not strong:
        return np.result_type(*(dtype for dtype, _ in pairs)).name
    chosen = np.result_type(*strong)
    widest = np.result_type(*(dtype for dtype, weak in pairs if weak))
    return (widest if order[widest.kind] > order[chosen.kind] else chosen).name
