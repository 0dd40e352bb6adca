"""`for`, over anything that can be iterated.

A cursor keeps its place in variables, which a loop then carries like any others. If those hold
constants, the same steps unroll the loop.
"""

import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, ItemsView, KeysView, Sequence, ValuesView
from functools import partial
from typing import Any, NoReturn

import numpy as np

from relaylite.python import lists
from relaylite.python.blocks import Path
from relaylite.python.constants import class_name, class_of, special
from relaylite.python.context import Context
from relaylite.python.errors import NeedsConstant, Raises, Refusal
from relaylite.python.flow import branch, deciding, labelled, loop, split
from relaylite.python.kinds import Form
from relaylite.python.packing import LENGTH_BITS, chain_of, lend, original
from relaylite.python.tensors import Size, count, int64, integer, weak
from relaylite.python.values import (
    NOTHING,
    Box,
    Chain,
    Fields,
    Home,
    Node,
    Place,
    Static,
    Tensor,
    Value,
    as_value,
    is_box,
    is_dict,
    is_tuple,
    is_tuple_iterator,
    new_list,
    now,
)

Body = Callable[[Value], object]
#: Items that are known are taken one by one, if they are this few and make no more such copies.
_FEW_ITEMS, _FEW_COPIES = 24, 128
#: The most copies that are made when nothing else works.
MOST_COPIES = 2048


class Cursor(Value, ABC):
    """`most` bounds the number of items if that is known, and `is_listed` says that they are."""

    most: int | None = None
    is_listed = False
    state: Sequence[Box] = ()

    @abstractmethod
    def advance(self, cx: Context, done: object) -> Value:
        """The next item. Without one, the path leaves by `done`."""


def _unless(cx: Context, name: str, left: Size, right: Size, done: object) -> None:
    holds = as_value(cx.op(name, int64(left), int64(right)))
    branch(cx, holds, lambda: None, lambda: cx.leave(done))


class Counter(Cursor):
    def __init__(self, start: Size, stop: Size | None, step: Size) -> None:
        super().__init__()
        self.state, self._stop, self._step = [Place.at(as_value(start))], stop, step
        reach = LENGTH_BITS + int64(step).bits - 1 if stop is None else int64(stop).bits
        self.bits = min(max(int64(start).bits, reach), 63)
        if isinstance(start, int) and isinstance(stop, int) and isinstance(step, int):
            self.most = len(range(start, stop, step))

    def advance(self, cx: Context, done: object) -> Value:
        at, stop, step = integer(cx, cx.get(self.state[0])), self._stop, self._step
        if stop is not None and isinstance(step, int):
            _unless(cx, "less" if step > 0 else "greater", at, stop, done)
        elif stop is not None:
            ahead = cx.op("sign", int64(step))
            _unless(
                cx,
                "greater",
                count(cx, "multiply", count(cx, "subtract", stop, at), ahead),
                0,
                done,
            )
        cx.set(self.state[0], as_value(count(cx, "add", at, step)))
        return as_value(weak(at, self.bits) if isinstance(at, Tensor) else at)


class ByIndex(Cursor):
    """Goes through a sequence as CPython does, asking for its length each time."""

    def __init__(self, cx: Context, sequence: Value, *, backwards: bool = False) -> None:
        super().__init__()
        self._sequence, self._backwards = sequence, backwards
        size = integer(cx, cx.call(len, sequence))
        self.state = [Place.at(as_value(count(cx, "subtract", size, 1) if backwards else 0))]
        self.most = size if isinstance(size, int) else None
        self.is_listed = self.most is not None and not is_box(sequence, np.ndarray)

    def advance(self, cx: Context, done: object) -> Value:
        at = integer(cx, cx.get(self.state[0]))
        if self._backwards:
            _unless(cx, "greater_equal", at, 0, done)
        if not self._backwards or is_box(self._sequence, list):
            _unless(cx, "less", at, integer(cx, cx.call(len, self._sequence)), done)
        cx.set(self.state[0], as_value(count(cx, "add", at, -1 if self._backwards else 1)))
        return cx.call(operator.getitem, self._sequence, at)


class ByCells(Cursor):
    """Follows the cells that a list had at the start, so the list must stay as it is."""

    def __init__(self, cx: Context, xs: Box, cells: Chain) -> None:
        super().__init__()
        self._list, self._content, self._loop = xs, original(cx.read(xs)), cx.site
        self.state = [Place(list, cells)]

    def advance(self, cx: Context, done: object) -> Value:
        if original(cx.read(self._list)) is not self._content:
            cx.generalize(self._loop)
        chain = lists.chain_in(cx, self.state[0])
        atom, cx.path.contents[self.state[0]] = lists.behead(cx, chain, lambda: cx.leave(done))
        item = lists.item_of(cx, chain, atom)

        def changed() -> None:
            cx.generalize(self._loop)

        lend(cx, item, Home(self._list, Node(), changed, changed))
        return item


class Combined(Cursor):
    """What `make` gives for an item of each of some cursors: `zip`, `enumerate` and `map`."""

    def __init__(self, sources: Sequence[Cursor], make: Callable[..., Any], strict: bool = False):
        super().__init__()
        self._sources, self._make, self._strict = sources, make, strict
        self.state = [box for source in sources for box in source.state]
        self.most = min((x.most for x in sources if x.most is not None), default=None)
        self.is_listed = any(source.is_listed for source in sources)

    def advance(self, cx: Context, done: object) -> Value:
        if not self._sources:
            cx.leave(done)
        if not self._strict:
            return as_value(self._make(*(source.advance(cx, done) for source in self._sources)))
        first, *others = self._sources

        def uneven(*_: object) -> None:
            raise Raises(ValueError, "zip() arguments differ in length")

        def finish() -> None:
            for other in others:
                next_or(cx, other, uneven, lambda: None)
            cx.leave(done)

        items = [next_or(cx, first, lambda item: item, finish)]
        items += [next_or(cx, other, lambda item: item, uneven) for other in others]
        return as_value(self._make(*items))


def next_or(cx: Context, cursor: Cursor, use: Body, otherwise: Callable[[], Any]) -> Value:
    found, done = object(), object()

    def attempt() -> Any:
        labelled(cx, done, lambda: cx.leave(found, as_value(use(cursor.advance(cx, done)))))
        return otherwise()

    return labelled(cx, found, attempt)


class Generator(Value):
    """A generator expression. It is compiled where it is used, around the code that uses it."""

    def __init__(self, produce: Callable[[Body, object], NoReturn]) -> None:
        super().__init__()
        self.produce, self.is_used = produce, Place.at(Static(False))


def cursor_over(cx: Context, given: Value, *, backwards: bool = False) -> Cursor:
    source = cx.decided(given)
    cls = class_of(source)
    if isinstance(source, Cursor) and not backwards:
        return source
    if isinstance(source, Generator) and not backwards:
        return ahead_of_time(cx, lambda: listed(cx, source))
    if is_tuple_iterator(source) and not backwards:
        items, place = map(cx.decided, source.items)
        assert isinstance(place, Box)
        cursor = ByIndex(cx, items)
        cursor.state = [place]
        return cursor
    if isinstance(source, Fields) and cls is range:
        start, stop, step = (integer(cx, bound) for bound in source.items)
        ahead = Counter(start, stop, step)
        if not backwards:
            return ahead
        steps = count(cx, "subtract", integer(cx, cx.call(len, source)), 1)
        last = count(cx, "add", start, count(cx, "multiply", steps, step))
        back = Counter(last, count(cx, "subtract", start, step), count(cx, "subtract", 0, step))
        back.bits = ahead.bits
        return back
    if backwards and (found := special(source, "reversed")):
        return cursor_over(cx, cx.call(found, source))
    if isinstance(source, Box) and cls is list and lists.known_items(cx, source) is None:
        chain = lists.chain_in(cx, source)
        if cx.site not in cx.general:
            cells = lists.backwards(cx, chain) if backwards else chain
            return ByCells(cx, source, chain_of(cx, cells, chain.item, Form.FORWARD))
    if isinstance(source, Static) and isinstance(source.value, str | set | frozenset | type):
        source = cx.imported(tuple(source.value))  # type: ignore[arg-type]
    elif is_dict(source) or cls in (KeysView, ValuesView, ItemsView):
        return _entries(cx, source, backwards)
    elif cls not in (list, np.ndarray) and not is_tuple(source):
        if hasattr(cls, "__iter__") and not backwards and not isinstance(source, Static):
            return cursor_over(cx, cx.call(cls.__iter__, source))
        if isinstance(source, Tensor) or not hasattr(cls, "__len__"):
            raise Raises(TypeError, f"'{class_name(source)}' object is not iterable")
    return ByIndex(cx, source, backwards=backwards)


def _entries(cx: Context, source: Value, backwards: bool) -> Cursor:
    table = source.items[0] if isinstance(source, Fields) else source
    assert isinstance(table, Box) and isinstance(content := cx.read(table), Fields)
    cls = class_of(source)
    if not is_dict(table):
        keys, values = (
            partial(cursor_over, cx, cx.call(getattr, table, name), backwards=backwards)
            for name in ("names", "contents")
        )
        if cls is ItemsView:
            return of_steady_size(cx, table, Combined([keys(), values()], lambda *pair: pair))
        return of_steady_size(cx, table, keys() if cls is KeysView else values())

    def check() -> None:
        if cx.read(table).keys != content.keys:  # type: ignore[attr-defined]
            raise Raises(RuntimeError, "dictionary keys changed during iteration")

    def entry(key: Value) -> Any:
        if cls not in (ValuesView, ItemsView):
            return key
        value = cx.call(operator.getitem, table, key)
        return value if cls is ValuesView else (key, value)

    return Checked(
        Combined([ByIndex(cx, as_value(content.keys), backwards=backwards)], entry), check
    )


class Checked(Cursor):
    """Compiles `check` before each item, and before the end."""

    def __init__(self, items: Cursor, check: Callable[[], object]) -> None:
        super().__init__()
        self._items, self._check = items, check
        self.state, self.most, self.is_listed = items.state, items.most, items.is_listed

    def advance(self, cx: Context, done: object) -> Value:
        self._check()
        return self._items.advance(cx, done)


def of_steady_size(cx: Context, table: Value, items: Value) -> Cursor:
    size = int64(integer(cx, cx.call(len, table)))

    def check() -> None:
        is_same = cx.op("equal", int64(integer(cx, cx.call(len, table))), size)
        cx.check(is_same, RuntimeError, "the dict or set changed size during iteration")

    return Checked(cursor_over(cx, items), check)


class Premade(Cursor):
    """A generator's items, which are right for as long as what it read stays as it was `seen`.

    The iterators that it has `drained` early are spoilt until its last item is taken.
    """

    def __init__(self, items: Cursor, seen: dict[Box, Value], drained: Sequence[Box]) -> None:
        super().__init__()
        self._items, self._seen, self._drained = items, seen, drained
        self.state, self.most, self.is_listed = items.state, items.most, items.is_listed

    def advance(self, cx: Context, done: object) -> Value:
        for box, content in self._seen.items():
            if box in cx.path.spoilt or original(cx.peek(box)) not in (content, NOTHING):
                raise Refusal(
                    "something that this generator reads is changed before its last item is taken",
                    "make it a list if it should not see the change, or else write one loop",
                )

        def finish() -> None:
            for place in self._drained:
                cx.path.spoilt.pop(place, None)
            cx.leave(done)

        if self._drained:
            return next_or(cx, self._items, lambda item: item, finish)
        return self._items.advance(cx, done)


def changed_since(cx: Context, before: Path, since: int) -> list[Box]:
    return [
        box
        for box, content in cx.path.contents.items()
        if box.born < since and original(content) is not original(before.content(box))
    ]


def ahead_of_time(cx: Context, produce: Callable[[], Value]) -> Cursor:
    """Make all of a generator's items now. What could tell that from doing so late is refused."""
    since, before = now(), cx.path.continued_in(cx.path.block)
    items = produce()
    if not all(isinstance(box, Place) for box in changed_since(cx, before, since)):
        raise Refusal(
            "this generator changes something outside itself, and is not simply looped over",
            "make it a list",
        )
    read = [box for box, when in cx.read_at.items() if box.born < since < when]
    read += [box for box, when in cx.yielded_at.items() if since < when < cx.read_at[box]]
    steady = [box for box in read if not isinstance(box, Place) and box not in cx.path.spoilt]
    seen = {box: original(cx.peek(box)) for box in steady}
    drained = [box for box in read if isinstance(box, Place)]
    cx.spoil(drained)
    return Premade(cursor_over(cx, items), seen, drained)


def each(
    cx: Context,
    given: Value,
    body: Body,
    done: object,
    spent: Callable[[Box], bool] | None = None,
    *,
    eagerly: bool = False,
) -> NoReturn:
    """Compile `body` for each item, and then leave by `done`. `spent` picks the boxes that nothing
    reads afterwards. An eager loop is unrolled if it is short."""
    since = now()
    source = cx.resolved(given)
    if isinstance(source, Generator):
        is_used = cx.get(source.is_used)
        if not isinstance(is_used, Static) or is_used.value:
            raise Refusal("this generator may already have been used", "make it a list")
        cx.set(source.is_used, Static(True))
        source.produce(body, done)

    def is_spent(box: Box) -> bool:
        return (isinstance(box, Place) and box.born > since) or bool(spent and spent(box))

    def go_through(found: Value) -> None:
        items = found.items[0] if is_tuple_iterator(found) else found
        split(cx, items, lambda _: _each(cx, found, body, done, is_spent, eagerly))

    split(cx, source, go_through)
    raise AssertionError("the loop goes on")


def _each(
    cx: Context,
    source: Value,
    body: Body,
    done: object,
    spent: Callable[[Box], bool],
    eagerly: bool,
) -> None:
    cursor, node = cursor_over(cx, source), cx.node

    def step() -> None:
        cx.node = node
        body(deciding(cx, lambda: cursor.advance(cx, done)))

    most = cursor.most
    if most is None:
        loop(cx, step, spent)
    limit = _FEW_ITEMS if cursor.is_listed else 8 * eagerly
    is_short = most <= 1 or (most <= limit and cx.copies * most <= _FEW_COPIES)
    can_unroll = cx.copies * most <= MOST_COPIES
    if not is_short and not (cx.unrolls and can_unroll):
        restore = cx.checkpoint()
        cx.could_unroll |= cx.copies * most <= _FEW_ITEMS
        try:
            loop(cx, step, spent)
        except NeedsConstant:
            if not can_unroll:
                raise
            restore()
    cx.copies *= max(most, 1)
    for _ in range(most):
        step()
    restore = cx.checkpoint()
    cursor.advance(cx, done)  # This ends the path, unless the body has made the list longer.
    restore()
    loop(cx, step, spent)


def for_each(cx: Context, source: Value, body: Body, *, eagerly: bool = False) -> None:
    done = object()
    labelled(cx, done, lambda: each(cx, source, body, done, eagerly=eagerly))


def listed(cx: Context, given: Any) -> Box:
    """`list(given)`."""
    source = cx.decided(given)
    if isinstance(source, Box) and source.cls is list:
        return lists.copied(cx, source)
    if isinstance(source, Fields) and is_tuple(source):
        return new_list(source.items)
    if is_tuple_iterator(source):  # All at once, so that known items stay known, however many.
        items, place = map(cx.decided, source.items)
        assert isinstance(place, Box)
        if isinstance(start := cx.get(place), Static):
            every = listed(cx, items)
            cx.set(place, as_value(lists.length(cx, every)))
            return listed(cx, lists.get_slice(cx, every, start.value or None, None, None))
    made = new_list()
    for_each(cx, source, lambda item: lists.append(cx, made, item), eagerly=True)
    return made


def items_of(cx: Context, given: Any, what: str) -> Sequence[Value]:
    """The items of an iterable whose length has to be known."""
    unrolls, cx.unrolls = cx.unrolls, cx.unrolls or not isinstance(cx.decided(given), Generator)
    items = lists.known_items(cx, listed(cx, given))
    cx.unrolls = unrolls
    if items is None:
        raise NeedsConstant(
            f"the number of {what} has to be known when the function is compiled",
            "use a tuple, or pass the list as a whole",
        )
    return items
