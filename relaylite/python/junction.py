"""A place where paths meet: the end of a branch, the head of a loop, a recursive function's entry.

Each path brings one value, and its own contents for the boxes that are `carried`. The junction
first takes them all in, to learn their kinds and which of their objects may be the same. Then it
gives the expressions that each path passes, and from those the state in which the code goes on.
"""

from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import Any

from relaylite.ir.expr import Expr
from relaylite.ir.span import CallSpan
from relaylite.ir.types import Type
from relaylite.python import kinds
from relaylite.python.blocks import Exit, Path
from relaylite.python.context import Context
from relaylite.python.errors import NeedsConstant
from relaylite.python.kinds import NEVER, Kind
from relaylite.python.packing import (
    content_kind,
    is_choice,
    kind_of,
    leaf_types,
    leaves,
    nodes_in,
    original,
    unpack,
    unpack_content,
)
from relaylite.python.values import NOTHING, Box, Fields, Node, Value

#: The place of an object among what is passed: a carried box or None, and the way down from it.
Slot = tuple[Hashable, ...]


class Junction:
    """What is older than `since` is in scope on every path. `changes` counts what it has learnt."""

    def __init__(self, cx: Context, since: int) -> None:
        self.cx, self.since = cx, since
        self.kind: Kind = NEVER
        self.carried: dict[Box, Kind] = {}
        self.changes = 0
        self.spoilt: dict[Slot | Node, CallSpan | None] = {}
        self._links: dict[tuple[Slot, Slot | Node], None] = {}
        self._owners: dict[tuple[Slot, Any], str] = {}

    def carry(self, boxes: Iterable[Box]) -> None:
        for box in boxes:
            if box not in self.carried:
                self.carried[box] = NEVER
                self.changes += 1

    def changed(self, path: Path, start: Path) -> list[Box]:
        """The older boxes that `path` has written since `start`, and that may yet be read."""
        return [
            box
            for box, content in path.contents.items()
            if box.born < self.since
            and original(content) is not original(start.content(box))
            and content is not NOTHING
        ]

    def take_in(self, arrivals: Sequence[Exit]) -> None:
        cx, resumed = self.cx, self.cx.path
        before = self._state()
        for arrival in arrivals:
            cx.path = arrival.path
            self.kind = cx.lattice.join(self.kind, kind_of(cx, arrival.value, self.since))
            for box in self.carried:
                self.carried[box] = self._merge(box, content_kind(cx, cx.peek(box), self.since))
        for arrival in arrivals:
            cx.path = arrival.path
            self._take_in_identities(arrival.value)
        cx.path = resumed
        self.changes += before != self._state()

    def _state(self) -> tuple[object, ...]:
        sizes = len(self._links), len(self._owners), len(self.spoilt)
        return self.kind, *self.carried.values(), *sizes

    def _merge(self, box: Box, found: Kind) -> Kind:
        known = self.carried[box]
        if known is NEVER:
            return found
        if known.key != found.key:
            if box.site is not None and not self.cx.could_unroll:
                self.cx.generalize(box.site)
            raise NeedsConstant(
                "a dict or an object gains or loses an entry under a branch or in a loop",
                "give it all of its entries beforehand",
            )
        return self.cx.lattice.merge(known, found)

    def _take_in_identities(self, value: Value) -> None:
        spoilt = self.cx.path.spoilt
        for node, where in spoilt.items():
            if node.born < self.since:
                self.spoilt.setdefault(node, where)
        places: dict[Node, list[Slot]] = {}
        for slot, node in self._objects(value):
            places.setdefault(node, []).append(slot)
        for node, slots in places.items():
            older = [other for other in node.neighbours if other.born < self.since]
            if node.born < self.since and not node.is_read_only:
                older.append(node)
            near = [slot for other in node.neighbours for slot in places.get(other, ())]
            for position, slot in enumerate(slots):
                if node in spoilt:
                    self.spoilt.setdefault(slot, spoilt[node])
                for cls, why in node.owners.items():
                    self._owners.setdefault((slot, cls), why)
                twins = [] if node.is_read_only else slots[position + (not node.is_tangled) :]
                others: list[Slot | Node] = [*older, *near, *twins]
                self._links.update(((slot, other), None) for other in others)

    def _objects(self, passed: Value) -> Iterator[tuple[Slot, Node]]:
        cx = self.cx
        stack: list[tuple[Slot, Value, Kind]] = [((None,), passed, self.kind)]
        stack += [((box,), cx.peek(box), kind) for box, kind in self.carried.items()]
        while stack:
            slot, value, kind = stack.pop()
            value = cx.resolved(value)
            if isinstance(value, Box) and isinstance(kind, _OBJECTS):
                yield slot, value.root
                value = cx.path.content(value)
            if isinstance(kind, kinds.Record) and isinstance(value, Fields):
                pairs = enumerate(zip(value.items, kind.parts, strict=True))
                stack += [((*slot, n), item, part) for n, (item, part) in pairs]
            elif is_choice(kind) or isinstance(kind, kinds.Listed):
                yield from (((*slot, "inside"), node) for node in nodes_in(cx, value))

    @property
    def types(self) -> list[Type]:
        every = self.kind, *self.carried.values()
        return [of for kind in every for of in leaf_types(self.cx, kind)]

    def passed(self, arrival: Exit) -> list[Expr]:
        """What a path that was taken in passes. Any conversions go at the end of its block."""
        cx, resumed = self.cx, self.cx.path
        cx.path = arrival.path
        atoms = leaves(cx, arrival.value, self.kind)
        for box, kind in self.carried.items():
            atoms += leaves(cx, cx.peek(box), kind)
        cx.path = resumed
        return atoms

    def arrive(self, atoms: Iterable[Expr]) -> tuple[Value, list[Node]]:
        """Go on from here, on the current path. Gives the value, and all of the new objects."""
        cx, source = self.cx, iter(atoms)
        value = unpack(cx, self.kind, source)
        for box, kind in self.carried.items():
            if kind is not NEVER:
                cx.path.contents[box] = unpack_content(cx, kind, source)
        nodes: dict[Slot | Node, Node] = dict(self._objects(value))
        for (slot, cls), why in self._owners.items():
            if slot in nodes:
                nodes[slot].own({cls: why})
        for slot, other in self._links:
            first, second = nodes.get(slot), other if isinstance(other, Node) else nodes.get(other)
            if first is not None and second is not None:
                first.link(second)
                first.is_tangled |= first is second
        for spoilt, where in self.spoilt.items():
            if node := spoilt if isinstance(spoilt, Node) else nodes.get(spoilt):
                cx.path.spoilt.setdefault(node, where)
        return value, list(nodes.values())


_OBJECTS = kinds.Array | kinds.Listed | kinds.Record
