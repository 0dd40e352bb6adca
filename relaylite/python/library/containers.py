"""Dicts whose keys only the run knows, sets, deques and heaps."""

from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Set
from copy import deepcopy
from typing import Any

import numpy as np

from relaylite.python.library.sequences import equal, equal_dicts, equal_sets
from relaylite.python.table import means

_PRIME = 2**31 - 1


def code_of(constant: Any) -> Any:
    """A number for a string or another constant. The compiler answers this itself."""


def of_steady_size(table: Any, items: Any) -> Any:
    """Goes through `items`, and raises once `table` has another size. The compiler does this."""


def _hashed(key: Any) -> Any:
    if isinstance(key, int | float | np.bool_ | np.integer | np.floating):
        return int(key % _PRIME)
    if isinstance(key, tuple | list):
        found = 0
        for part in key:
            found = (found * 1_000_003 + _hashed(part)) % _PRIME
        return found
    return code_of(key)


class HashTable:
    """Entries in the order of their making, and an open table of their positions."""

    stands_for: Any = dict

    def __init__(self, factory: Any = None) -> None:
        self.default_factory = factory
        self.names: Any = []
        self.contents: Any = []
        self.slots = np.full(8, -1)

    def _slot(self, key: Any) -> Any:
        slot = _hashed(key) * 48271 % _PRIME % len(self.slots)
        while self.slots[slot] >= 0 and self.names[self.slots[slot]] != key:
            slot = (slot + 1) % len(self.slots)
        return slot

    def _index(self) -> None:
        self.slots = np.full(4 * len(self.names) + 8, -1)
        for position, key in enumerate(self.names):
            self.slots[self._slot(key)] = position

    def __contains__(self, key: Any) -> Any:
        return self.slots[self._slot(key)] >= 0

    def __getitem__(self, key: Any) -> Any:
        position = self.slots[self._slot(key)]
        if position < 0:
            if self.default_factory is None:
                raise KeyError(key)
            position = len(self.names)
            self[key] = self.default_factory()
        return self.contents[position]

    def __setitem__(self, key: Any, value: Any) -> None:
        slot = self._slot(key)
        if self.slots[slot] >= 0:
            self.contents[self.slots[slot]] = value
            return
        self.slots[slot] = len(self.names)
        self.names.append(key)
        self.contents.append(value)
        if 2 * len(self.names) > len(self.slots):
            self._index()

    def __len__(self) -> int:
        return len(self.names)

    def __iter__(self) -> Any:
        return iter(self.keys())

    def __eq__(self, other: Any) -> bool:
        return isinstance(other, dict) and equal_dicts(self, other)

    def keys(self) -> Any:
        return dict.keys(self)  # type: ignore[arg-type]

    def values(self) -> Any:
        return dict.values(self)  # type: ignore[arg-type]

    def items(self) -> Any:
        return dict.items(self)  # type: ignore[arg-type]

    def get(self, key: Any, default: Any = None) -> Any:
        position = self.slots[self._slot(key)]
        return default if position < 0 else self.contents[position]

    def setdefault(self, key: Any, default: Any = None) -> Any:
        if key not in self:
            self[key] = default
        return self[key]

    def update(self, other: Any = (), /, **named: Any) -> None:
        dict.update(self, other, **named)

    def copy(self) -> Any:
        made = self.__class__()
        made.default_factory, made.slots = self.default_factory, self.slots.copy()
        made.names, made.contents = list(self.names), list(self.contents)
        return made

    __copy__ = copy

    def __deepcopy__(self, memo: Any) -> Any:
        made = self.copy()
        made.contents = deepcopy(self.contents)
        return made

    def pop(self, key: Any, *default: Any) -> Any:
        position = self.slots[self._slot(key)]
        if position < 0:
            if not default:
                raise KeyError(key)
            return default[0]
        self.names.pop(position)
        self._index()
        return self.contents.pop(position)


class Ordered(HashTable):
    stands_for = OrderedDict


class Defaulting(HashTable):
    stands_for = defaultdict


class Tally(HashTable):
    stands_for = Counter

    def __getitem__(self, key: Any) -> Any:
        return self.get(key, 0)

    def __delitem__(self, key: Any) -> None:
        self.pop(key, 0)

    def update(self, other: Any = (), /, **named: Any) -> None:
        for key, times in other.items() if hasattr(other, "keys") else ((x, 1) for x in other):
            self[key] += times
        for key, times in named.items():
            self[key] += times

    def most_common(self, n: Any = None) -> Any:
        return sorted(self.items(), key=lambda entry: entry[1], reverse=True)[:n]


@means("collections.defaultdict")
def with_default(default_factory: Any = None, other: Any = (), /) -> Any:
    made = Defaulting(default_factory)
    made.update(other)
    return made


@means("collections.Counter")
def tally(items: Any = (), /) -> Any:
    made = Tally()
    made.update(items)
    return made


class HashSet:
    """It gives its items in ascending order, as CPython does for small integers."""

    stands_for = set

    def __init__(self, items: Any = ()) -> None:
        self.table = HashTable()
        self.update(items)

    def add(self, item: Any) -> None:
        self.table[item] = None

    def update(self, items: Any) -> None:
        for item in items:
            self.add(item)

    def remove(self, item: Any) -> None:
        self.table.pop(item)

    def discard(self, item: Any) -> None:
        self.table.pop(item, None)

    def copy(self) -> Any:
        return HashSet(self.table)

    __copy__ = copy

    def __contains__(self, item: Any) -> bool:
        return item in self.table

    def __len__(self) -> int:
        return len(self.table)

    def __iter__(self) -> Any:
        return of_steady_size(self, sorted(self.table))

    def __eq__(self, other: Any) -> bool:
        return isinstance(other, Set) and equal_sets(self.table, other)

    def __or__(self, other: Any) -> Any:
        return HashSet([*self.table, *other])

    def __ior__(self, other: Any) -> Any:
        self.update(list(other))
        return self

    def __and__(self, other: Any) -> Any:
        return HashSet(item for item in self.table if item in other)

    def __sub__(self, other: Any) -> Any:
        return HashSet(item for item in self.table if item not in other)

    def __isub__(self, other: Any) -> Any:
        self.table = (self - other).table
        return self

    def __iand__(self, other: Any) -> Any:
        self.table = (self & other).table
        return self

    def __rsub__(self, other: Any) -> Any:
        return HashSet(other) - self

    __ror__, __rand__ = __or__, __and__
    union, intersection, difference = __or__, __and__, __sub__


class Queue:
    """The items of a deque are those of `cells` from `start` on."""

    stands_for = deque

    def __init__(self, iterable: Any = (), maxlen: Any = None) -> None:
        self.cells: Any = []
        self.start, self.maxlen = 0, maxlen
        self.extend(iterable)

    def append(self, item: Any) -> None:
        self.cells.append(item)
        if self.maxlen is not None and len(self) > self.maxlen:
            self.start += 1

    def extend(self, items: Any) -> None:
        for item in items:
            self.append(item)

    def appendleft(self, item: Any) -> None:
        self.cells, self.start = [item, *self][: self.maxlen], 0

    def popleft(self) -> Any:
        item = self[0]
        self.start += 1
        return item

    def pop(self) -> Any:
        self._place(-1)
        return self.cells.pop()

    def _place(self, index: Any) -> Any:
        if not -len(self) <= index < len(self):
            raise IndexError("deque index out of range")
        return self.start + index % len(self)

    def __getitem__(self, index: Any) -> Any:
        return self.cells[self._place(index)]

    def __setitem__(self, index: Any, item: Any) -> None:
        self.cells[self._place(index)] = item

    def __len__(self) -> int:
        return len(self.cells) - self.start

    def __iter__(self) -> Any:
        return iter(self.cells[self.start :])

    def __eq__(self, other: Any) -> bool:
        return isinstance(other, deque) and equal(self, other)

    def __copy__(self) -> Any:
        return Queue(self, self.maxlen)


@means("collections.deque")
def queue(iterable: Any = (), maxlen: Any = None) -> Any:
    return Queue(iterable, maxlen)


def _raise_item(heap: Any, top: Any, at: Any, item: Any) -> None:
    while at > top and item < heap[(at - 1) // 2]:
        heap[at] = heap[(at - 1) // 2]
        at = (at - 1) // 2
    heap[at] = item


def _sink_item(heap: Any, top: Any, item: Any) -> None:
    """The gap goes all the way down and the item back up, so that ties fall as in `heapq`."""
    at = top
    while (child := 2 * at + 1) < len(heap):
        if child + 1 < len(heap) and not heap[child] < heap[child + 1]:
            child += 1
        heap[at], at = heap[child], child
    _raise_item(heap, top, at, item)


@means("heapq.heappush")
def push(heap: Any, item: Any, /) -> None:
    heap.append(item)
    _raise_item(heap, 0, len(heap) - 1, item)


@means("heapq.heappop")
def pop_least(heap: Any, /) -> Any:
    least, last = heap[0], heap.pop()
    if heap:
        _sink_item(heap, 0, last)
    return least


@means("heapq.heapify")
def heapify(heap: Any, /) -> None:
    for top in reversed(range(len(heap) // 2)):
        _sink_item(heap, top, heap[top])


@means("heapq.nlargest")
def largest(n: Any, iterable: Any, key: Any = None) -> Any:
    return sorted(iterable, key=key, reverse=True)[: max(n, 0)]


@means("heapq.nsmallest")
def smallest(n: Any, iterable: Any, key: Any = None) -> Any:
    return sorted(iterable, key=key)[: max(n, 0)]


def _bisect(a: Any, goes_before: Any) -> Any:
    low, high = 0, len(a)
    while low < high:
        middle = (low + high) // 2
        low, high = (low, middle) if goes_before(a[middle]) else (middle + 1, high)
    return low


@means("bisect.bisect_right")
def bisect_right(a: Any, x: Any) -> Any:
    return _bisect(a, lambda item: x < item)


@means("bisect.bisect_left")
def bisect_left(a: Any, x: Any) -> Any:
    return _bisect(a, lambda item: not item < x)
