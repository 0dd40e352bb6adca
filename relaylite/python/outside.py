"""What a function takes from outside its arguments: globals, captured variables and defaults.

They are compiled in as constants, each with a guard that is checked before every call. One that has
been seen to change, is large, or draws random numbers is passed as a further argument instead.
"""

import itertools
from collections.abc import Callable, Hashable, Iterator, MutableSequence, Sequence
from functools import partial
from types import MethodType, SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from relaylite.python.context import scalar
from relaylite.python.errors import Refusal, StartAgain
from relaylite.python.kinds import is_mutable
from relaylite.python.source import Identity
from relaylite.python.table import is_foreign
from relaylite.python.values import Box, Fields, Static, Value
from relaylite.python.wrappers import Derivative, Wrapper, unwrapped
from relaylite.runtime.objects import members

#: Comparing more than this before each call would cost more than passing it.
_MOST_BYTES, _MOST_PARTS = 1 << 16, 1000
OUTSIDE = "seen outside the compiled function"
_MOST_ITEMS = 100_000
_UNCHANGING = (tuple, slice, range, MethodType, Derivative)
_CHANGING = (np.ndarray, set, MutableSequence)


class Source(NamedTuple):
    """The way from `holder` to a value, by keys of dicts, positions in tuples, and attributes."""

    holder: Any
    path: tuple[Any, ...]

    def get(self) -> Any:
        found = self.holder
        for step in self.path:
            found = found[step] if type(found) in (dict, tuple) else getattr(found, step)
            found = found._root if isinstance(found, Wrapper) else found
        return found

    def within(self, *path: Any) -> "Source":
        return Source(self.holder, self.path + path)

    @property
    def key(self) -> Hashable:
        return id(self.holder), self.path


def parts_of(value: Any) -> tuple[Any, Sequence[Any], Sequence[Any]] | None:
    """The class, the keys and the parts of a value that is made of others."""
    cls = type(value)
    if cls in (tuple, list):
        return cls, (), value
    if cls is SimpleNamespace:
        return cls, tuple(vars(value)), tuple(vars(value).values())
    is_opaque = is_foreign(cls) and not issubclass(cls, dict | tuple)
    found = None if is_opaque else members(value)
    return found and (cls, *found)


def _constant_parts(value: Any) -> tuple[Any, Sequence[Any], Sequence[Any]] | None:
    """The same, also for what cannot be passed at run time."""
    if isinstance(value, slice | range):
        return type(value), (), (value.start, value.stop, value.step)
    if isinstance(value, MethodType) and not is_foreign(value):
        return MethodType, (), (value.__func__, value.__self__)
    if isinstance(value, Derivative):
        return Derivative, (), (value.mode, value.function, value.wrt)
    if type(value) is partial:
        keys = "=function", "=arguments", *value.keywords
        return partial, keys, (value.func, value.args, *value.keywords.values())
    return parts_of(value)


def _walk(root: Any) -> Iterator[tuple[Any, Any]]:
    """Everything under `root` once, each with its `_constant_parts`."""
    seen, stack = {}, [root]
    while stack:
        value = unwrapped(stack.pop())
        parts = _constant_parts(value)
        if parts is None or id(value) not in seen:
            seen[id(value)] = value
            yield value, parts
            stack += parts[2] if parts else ()


def _fingerprint(root: Any) -> list[Any]:
    """What equals itself until something in `root` changes."""
    found: list[Any] = []
    for value, parts in _walk(root):
        if parts is not None:
            found.append((parts[0], tuple(parts[1]), len(parts[2])))
        elif isinstance(value, np.ndarray):
            found.append((value.shape, value.dtype, value.tobytes()))
        elif isinstance(value, int | float | str | np.generic | set):
            found.append((type(value), repr(value)))
        elif isinstance(value, MutableSequence):  # such as a deque
            found.append((Identity(value), _fingerprint(list(value))))
        else:
            found.append(Identity(value))
    return found


def can_be_passed(root: Any) -> bool:
    """Whether it is data, which the same code could serve if it changed."""
    found = list(_walk(root))
    if any(parts and parts_of(value) is None for value, parts in found):
        return False
    return any(
        isinstance(x, int | float | np.generic | np.ndarray | np.random.Generator) for x, _ in found
    )


def _is_better_passed(root: Any) -> bool:
    every = [value for value, _ in _walk(root)]
    size = sum(value.nbytes for value in every if isinstance(value, np.ndarray))
    is_large = size > _MOST_BYTES or sum(not isinstance(x, str) for x in every) > _MOST_PARTS
    return is_large or any(isinstance(value, np.random.Generator) for value in every)


class Guard:
    def __init__(self, source: Source, value: Any) -> None:
        self.source, self._value = source, value
        is_fixed = all(  # Then the same object is the same value, and a call need not look inside.
            parts[0] in _UNCHANGING if parts else not isinstance(part, _CHANGING)
            for part, parts in _walk(value)
        )
        self._fingerprint, self._is_fixed = _fingerprint(value), is_fixed

    def holds(self) -> bool:
        try:
            value = self.source.get()
        except (LookupError, AttributeError, ValueError):
            return False
        return (self._is_fixed and value is self._value) or _fingerprint(value) == self._fingerprint


class Absence(NamedTuple):
    """Guards that a name stays undefined: a global that would hide a builtin, or an attribute."""

    source: Source

    def holds(self) -> bool:
        holder, (name,) = self.source
        return name not in holder if type(holder) is dict else not hasattr(holder, name)


class Outside:
    """One attempt's view. `passed` lasts, and is None if everything has to be compiled in."""

    def __init__(self, passed: dict[Hashable, Source] | None) -> None:
        self.passed = passed
        self.guards: dict[Hashable, Guard | Absence] = {}
        self.values: dict[Hashable, Value] = {}
        self._objects: dict[int, tuple[Any, Value]] = {}

    def get(self, source: Source, is_ours: bool) -> Value:
        if source.key not in self.values:
            value = source.get()
            if (
                not is_ours
                and self.passed is not None
                and _is_better_passed(value)
                and can_be_passed(value)
            ):
                self.passed[source.key] = source
                raise StartAgain
            if not is_ours:
                self.guards[source.key] = Guard(source, value)
            name = "a default argument" if "__defaults__" in source.path else OUTSIDE
            self._objects[id(source)] = source, Static(None)  # so that its key stays its own
            self.values[source.key] = self._lift(value, name, self._objects)
        return self.values[source.key]

    def computed(self, value: Any) -> Value:
        """The result of a call on constants. Its objects are new, unless they show others."""
        if isinstance(value, Iterator):
            value = tuple(itertools.islice(value, _MOST_ITEMS + 1))
            if len(value) > _MOST_ITEMS:
                raise Refusal("this iterator has too many items, or no end", "count with `range`")
        return self._lift(value, None, {})

    def _lift(self, given: Any, owner: str | None, done: dict[int, tuple[Any, Value]]) -> Value:
        value = unwrapped(given)
        if id(value) in done:
            return done[id(value)][1]
        parts = _constant_parts(value)
        is_array = type(value) is np.ndarray and value.dtype.kind in "biuf" and value.itemsize <= 8
        if parts is None and not is_array:
            return Static(set(value) if isinstance(value, set) else value)
        make: Callable[[], Value]
        if parts is None:
            cls, make = np.ndarray, lambda: scalar(value, value.dtype.name)
            owner = owner or (None if value.flags.writeable else "a view of a constant")
        else:
            cls, keys, items = parts
            make = lambda: Fields(cls, [self._lift(x, owner, done) for x in items], keys)  # noqa: E731
        box = Box(cls, Static(None)) if is_mutable(cls) else None
        if box is not None:
            done[id(value)] = value, box  # It may contain itself.
            box.own({cls: owner} if owner else {})
        content = make()
        if box is not None:
            box.initial = content
        if owner is not None:
            content.born = (box or content).born = 0
        return box or content
