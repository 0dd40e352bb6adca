"""The steps on lists from which the others are written.

A list whose length is known keeps its items as values, and costs nothing at run time. Any other is
a `Chain`, in the `Form` that its uses have asked for.
"""

from collections.abc import Callable
from typing import Any, NoReturn

from relaylite.ir.expr import Expr, PatternWildcard
from relaylite.python.context import Context, type_of
from relaylite.python.errors import Raises
from relaylite.python.flow import fork
from relaylite.python.kinds import NEVER, Form
from relaylite.python.library import sequences
from relaylite.python.packing import (
    chain_of,
    gathered,
    kind_of,
    lend,
    length_of,
    nodes_in,
    original,
    pack,
    pattern_for,
    reform,
    taken_from,
    unpack,
)
from relaylite.python.tensors import Size, count, int64
from relaylite.python.values import Box, Chain, Fields, Home, Node, Value, new_list

#: An item this near to the open end of a chain is reached by walking there.
_NEAR = 4


def known_items(cx: Context, xs: Box) -> tuple[Value, ...] | None:
    content = original(cx.read(xs))
    if isinstance(content, Chain):
        return () if content.item is NEVER else None
    assert isinstance(content, Fields)
    return content.items


def chain_in(cx: Context, xs: Box) -> Chain:
    content = cx.read(xs)
    assert isinstance(content, Chain)
    return content


def length(cx: Context, xs: Box) -> Size:
    if (items := known_items(cx, xs)) is not None:
        return len(items)
    chain = chain_in(cx, xs)
    if chain.length is None:
        cx.demands.append((xs, Form.STACK))
    return length_of(cx, chain)


def is_filled(cx: Context, xs: Box) -> Any:
    if (items := known_items(cx, xs)) is not None:
        return bool(items)
    chain = chain_in(cx, xs)
    if chain.length is not None:
        return cx.op("greater", chain.length, int64(0))
    return _match(cx, chain, lambda first, rest: True, lambda: False)


def _match(
    cx: Context, chain: Chain, full: Callable[[Expr, Expr], Any], empty: Callable[[], Any]
) -> Value:
    cons, _ = cx.program.cells_constructors(chain.form)
    pattern, fields = pattern_for(cons, [cx.program.type_of(chain.item), type_of(chain.cells)])
    return fork(cx, chain.cells, [pattern, PatternWildcard()], [lambda: full(*fields), empty])


def behead(cx: Context, chain: Chain, if_empty: Callable[[], NoReturn]) -> tuple[Expr, Chain]:
    """The item at the open end of a chain, and the rest."""
    found: list[Expr] = []
    _match(cx, chain, lambda *fields: found.extend(fields), if_empty)
    shorter = chain.length and int64(count(cx, "subtract", chain.length, 1))
    return found[0], Chain(chain.item, chain.form, found[1], shorter, chain.inside)


def _out_of_range() -> NoReturn:
    raise Raises(IndexError, "list index out of range")


def _position(cx: Context, chain: Chain, index: Size) -> Size:
    """`index` counted from the front, and checked."""
    size = length_of(cx, chain)
    if isinstance(index, int):
        at = index if index >= 0 else count(cx, "add", size, index)
    else:
        at = cx.op("where", cx.op("less", index, int64(0)), cx.op("add", index, size), index)
    inside = cx.op("greater_equal", int64(at), int64(0)), cx.op("less", int64(at), size)
    message = "index {} is out of range for a list of length {}"
    cx.check(cx.op("logical_and", *inside), IndexError, message, int64(index), size)
    return at


def get_item(cx: Context, xs: Box, index: Size) -> Value:
    items = known_items(cx, xs)
    if items is not None and (isinstance(index, int) or not items):
        is_inside = isinstance(index, int) and -len(items) <= index < len(items)
        return items[index] if is_inside and isinstance(index, int) else _out_of_range()
    content = cx.read(xs)
    if isinstance(index, int) and isinstance(content, Chain) and -_NEAR <= index < _NEAR:
        form = Form.FORWARD if index >= 0 else Form.STACK
        if content.form <= form:
            chain = rest = reform(cx, xs, form)
            for _ in range(max(index, ~index) + 1):
                atom, rest = behead(cx, rest, _out_of_range)
            return _lent(cx, xs, chain, atom, index if index >= 0 else length_of(cx, rest))
    chain = reform(cx, xs, Form.TABLE)
    at = _position(cx, chain, index)
    operands = [chain.cells, int64(at).expr]
    atom = cx.invoke(cx.program.helper("table_get"), operands, cx.program.type_of(chain.item))
    return _lent(cx, xs, chain, atom, at)


def item_of(cx: Context, chain: Chain, atom: Expr) -> Value:
    return taken_from(cx, chain.inside, unpack(cx, chain.item, atom))


def _lent(cx: Context, xs: Box, chain: Chain, atom: Expr, at: Size) -> Value:
    """An item of a list, which follows any change to it."""
    item = item_of(cx, chain, atom)

    def write_back() -> None:
        content = cx.peek(xs)
        if not isinstance(content, Chain) or content.inside.is_tangled:
            return  # The items stay spoilt.
        if isinstance(item, Box):
            cx.spoil(item.neighbours)  # so that other copies of it are read afresh
        _replace(cx, xs, at, item, home)

    def reload() -> None:
        if isinstance(item, Box) and item in cx.path.spoilt:
            fresh = get_item(cx, xs, at)
            assert isinstance(fresh, Box)
            cx.path.contents[item] = cx.read(fresh)
            del cx.path.spoilt[item]
            for other in fresh.neighbours:
                item.link(other)
            for node in nodes_in(cx, cx.peek(item)):
                if isinstance(node, Box):
                    node.home = home

    home = Home(xs, Node(), write_back, reload)
    lend(cx, item, home)
    return item


def _room_for(
    cx: Context, chain: Chain, item: Value, home: Home | None = None
) -> tuple[Chain, Expr]:
    """`chain` with a kind and an inside that cover `item`, and that packed."""
    nodes = nodes_in(cx, item)
    kind = cx.lattice.join_all([chain.item, kind_of(cx, item)])
    wider = chain_of(cx, chain, kind, chain.form)
    if home is None:
        cx.require_current(nodes)
        wider.inside = gathered(cx, kind, [chain.inside, *nodes])
    else:
        new = [x for x in nodes if isinstance(x, Box) and x.home is not home]
        wider.inside = gathered(cx, kind, [chain.inside, *new])
        for node in nodes:
            wider.inside.link(node)
        cx.path.spoilt.pop(wider.inside, None)
        cx.require_current(nodes)
    return wider, pack(cx, item, kind)


def _replace(cx: Context, xs: Box, at: Size, item: Value, home: Home | None = None) -> None:
    chain, atom = _room_for(cx, reform(cx, xs, Form.TABLE), item, home)
    operands = [chain.cells, int64(at).expr, atom]
    cells = cx.invoke(cx.program.helper("table_put"), operands, type_of(chain.cells))
    changed = Chain(chain.item, Form.TABLE, cells, chain.length, chain.inside)
    cx.write(xs, changed, moves_items=home is None)


def set_item(cx: Context, xs: Box, index: Size, item: Value) -> None:
    items = known_items(cx, xs)
    if items is not None and (isinstance(index, int) or not items):
        get_item(cx, xs, index)
        changed = list(items)
        changed[index] = item  # type: ignore[index]
        cx.write(xs, Fields(list, changed))
    elif items is None and index == -1 and chain_in(cx, xs).form <= Form.STACK:
        pop(cx, xs)
        append(cx, xs, item)
    else:
        _replace(cx, xs, _position(cx, reform(cx, xs, Form.TABLE), index), item)


def append(cx: Context, xs: Box, item: Value) -> None:
    items, content = known_items(cx, xs), cx.read(xs)
    if items is not None and not (isinstance(content, Chain) and content.origin is None):
        cx.write(xs, Fields(list, [*items, item]))
        return
    chain, atom = _room_for(cx, reform(cx, xs, Form.STACK), item)
    size, of = length_of(cx, chain), type_of(chain.cells)
    if chain.form is Form.STACK:
        cells = cx.invoke(cx.program.cells_constructors(chain.form)[0], [atom, chain.cells], of)
    else:
        cells = cx.invoke(cx.program.helper("table_put"), [chain.cells, size.expr, atom], of)
    longer = int64(count(cx, "add", size, 1))
    cx.write(xs, Chain(chain.item, chain.form, cells, longer, chain.inside))


def pop(cx: Context, xs: Box, index: Size = -1) -> Value:
    def empty() -> NoReturn:
        raise Raises(IndexError, "pop from empty list")

    items = known_items(cx, xs)
    if items is not None and (isinstance(index, int) or not items):
        item = get_item(cx, xs, index) if items else empty()
        rest = list(items)
        del rest[index]  # type: ignore[arg-type]
        cx.write(xs, Fields(list, rest))
        return item
    if index not in (0, -1):
        return cx.call(sequences.pop_at, xs, index)
    chain = chain_in(cx, xs)
    if index == -1 and chain.form is Form.TABLE:
        item = get_item(cx, xs, -1)
        shorter = int64(count(cx, "subtract", length_of(cx, chain), 1))
        cx.write(xs, Chain(chain.item, chain.form, chain.cells, shorter, chain.inside))
        return item
    chain = reform(cx, xs, Form.STACK) if index else chain_of(cx, chain, chain.item, Form.FORWARD)
    atom, remaining = behead(cx, chain, empty)
    cx.write(xs, remaining)
    return item_of(cx, chain, atom)


def copied(cx: Context, xs: Box) -> Box:
    return Box(list, cx.read(xs))


def backwards(cx: Context, chain: Chain) -> Chain:
    """The same items from last to first. A stack's cells are those of its reverse."""
    stack = chain_of(cx, chain, chain.item, Form.STACK)
    return Chain(chain.item, Form.FORWARD, stack.cells, None, chain.inside)


def get_slice(
    cx: Context, xs: Box, start: Size | None, stop: Size | None, step: Size | None
) -> Value:
    items, bounds = known_items(cx, xs), (start, stop, step)
    if items is not None and all(bound is None or isinstance(bound, int) for bound in bounds):
        return new_list(items[start:stop:step])  # type: ignore[index]
    if items is None:
        chain = chain_in(cx, xs)
        if bounds == (None, None, None):
            return copied(cx, xs)
        if bounds == (None, None, -1):
            return Box(list, backwards(cx, chain))
        if bounds in ((1, None, None), (None, -1, None)):
            return cx.call(sequences.without_end, xs, 0 if start else -1)
    return cx.call(sequences.sliced, xs, *bounds)
