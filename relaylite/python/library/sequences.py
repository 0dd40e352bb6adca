"""Builtins and methods on iterables, lists and dicts."""

import math
from collections import Counter, OrderedDict
from typing import Any

from relaylite.python.table import means


class Missing:
    """Stands for an argument that was left out, or a result that has yet to be found."""


@means("sum")
def total(items: Any, /, start: Any = 0) -> Any:
    for item in items:
        start = start + item
    return start


@means("math.fsum")
def float_total(items: Any, /) -> Any:
    """Shewchuk's method: `parts` ascend, share no bits, and add up to the exact total."""
    parts: Any = []
    unbounded: Any = []
    for item in items:
        if not math.isfinite(high := float(item)):
            unbounded.append(high)
            continue
        errors = []
        for part in parts:
            high, low = _sum_and_error(high, part)
            if low:
                errors.append(low)
        if not math.isfinite(high):
            raise OverflowError("intermediate overflow in fsum")
        parts = [*errors, high]
    if math.inf in unbounded and -math.inf in unbounded:
        raise ValueError("-inf + inf in fsum")
    high = low = 0.0
    while parts and not low:
        high, low = _sum_and_error(high, parts.pop())
    if parts and (low < 0) == (parts[-1] < 0) and high + 2 * low - high == 2 * low:
        high += 2 * low  # It looked like a tie, which the smaller parts break.
    return high + sum(unbounded)


def _sum_and_error(a: Any, b: Any) -> Any:
    rounded = a + b
    taken = rounded - a
    return rounded, (a - (rounded - taken)) + (b - taken)


@means("math.prod")
def product(items: Any, /, *, start: Any = 1) -> Any:
    for item in items:
        start = start * item
    return start


@means("functools.reduce")
def reduced(function: Any, items: Any, initial: Any = Missing) -> Any:
    for item in items:
        initial = item if initial is Missing else function(initial, item)
    if initial is Missing:
        raise TypeError("reduce() of empty iterable with no initial value")
    return initial


def call_cached(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """The compiler answers this itself."""


@means("functools.wraps")
def wraps(wrapped: Any, /) -> Any:
    return lambda wrapper: wrapper


def _extreme(items: Any, key: Any, default: Any, is_max: bool) -> Any:
    best: Any = None
    for item in items:
        score = item if key is None else key(item)
        if best is None or (score > best[0] if is_max else score < best[0]):
            best = (score,) if key is None else (score, item)
    if best is not None:
        return best[-1]
    if default is Missing:
        raise ValueError("the sequence is empty")
    return default


@means("max", folds=True)
def largest(*items: Any, key: Any = None, default: Any = Missing) -> Any:
    if len(items) == 2 and key is None:
        return items[1] if items[1] > items[0] else items[0]
    return _extreme(items[0] if len(items) == 1 else items, key, default, True)


@means("min", folds=True)
def smallest(*items: Any, key: Any = None, default: Any = Missing) -> Any:
    if len(items) == 2 and key is None:
        return items[1] if items[1] < items[0] else items[0]
    return _extreme(items[0] if len(items) == 1 else items, key, default, False)


@means("any")
def some(items: Any, /) -> bool:
    for item in items:  # noqa: SIM110
        if item:
            return True
    return False


@means("all")
def every(items: Any, /) -> bool:
    for item in items:  # noqa: SIM110
        if not item:
            return False
    return True


@means("next")
def first(items: Any, default: Any = Missing, /) -> Any:
    if isinstance(items, tuple | list):
        raise TypeError("a tuple or a list is not an iterator")
    for item in items:
        return item
    if default is Missing:
        raise StopIteration
    return default


@means("filter")
def kept(test: Any, items: Any, /) -> Any:
    return (item for item in items if (item if test is None else test(item)))


@means("divmod", folds=True)
def quotient_and_remainder(a: Any, b: Any, /) -> Any:
    return a // b, a % b


def merge_sort(rows: Any, reverse: Any) -> Any:
    """Sorts by the first field, from the bottom up and stably."""
    width, size = 1, len(rows)
    while width < size:
        merged = []
        for start in range(0, size, 2 * width):
            i, middle, end = start, min(start + width, size), min(start + 2 * width, size)
            j = middle
            while i < middle or j < end:
                if i < middle and (
                    j == end
                    or not (rows[i][0] < rows[j][0] if reverse else rows[j][0] < rows[i][0])
                ):
                    merged.append(rows[i])
                    i += 1
                else:
                    merged.append(rows[j])
                    j += 1
        rows, width = merged, 2 * width
    return rows


def in_order(items: Any, key: Any, reverse: Any) -> Any:
    rows = [(item,) if key is None else (key(item), item) for item in items]
    return [row[-1] for row in merge_sort(rows, reverse)]


@means("list.sort")
def sort(xs: Any, *, key: Any = None, reverse: Any = False) -> None:
    xs[:] = sorted(xs, key=key, reverse=reverse)


@means("list.insert")
def insert(xs: Any, index: Any, item: Any, /) -> None:
    xs[index:index] = [item]


@means("list.reverse")
def reverse(xs: Any) -> None:
    xs[:] = xs[::-1]


@means("list.clear")
def clear(xs: Any) -> None:
    xs[:] = []


@means("list.index tuple.index")
def index_of(xs: Any, wanted: Any, /) -> Any:
    for position, item in enumerate(xs):
        if item == wanted:
            return position
    raise ValueError("the value is not in the list")


@means("list.count tuple.count")
def occurrences(xs: Any, wanted: Any, /) -> Any:
    return sum(1 for item in xs if item == wanted)


@means("list.remove")
def remove(xs: Any, wanted: Any, /) -> None:
    xs.pop(xs.index(wanted))


def contains(items: Any, wanted: Any) -> bool:
    return any(item == wanted for item in items)


def pop_at(xs: Any, index: Any) -> Any:
    item = xs[index]
    at = index % len(xs)
    xs[:] = [other for position, other in enumerate(xs) if position != at]
    return item


def without_end(xs: Any, end: int) -> Any:
    rest = list(xs)
    if rest:
        rest.pop(end)
    return rest


def _bound(index: Any, size: Any, lowest: int) -> Any:
    return max(index + size, lowest) if index < 0 else min(index, size + lowest)


def sliced(xs: Any, start: Any, stop: Any, step: Any) -> Any:
    size, step = len(xs), 1 if step is None else step
    lowest = 0 if step > 0 else -1
    start = (0 if step > 0 else size - 1) if start is None else _bound(start, size, lowest)
    stop = (size if step > 0 else -1) if stop is None else _bound(stop, size, lowest)
    return [xs[position] for position in range(start, stop, step)]


def spliced(xs: Any, start: Any, stop: Any, step: Any, items: Any) -> Any:
    if step is not None:
        result = list(xs)
        for position, item in zip(list(range(len(xs)))[start:stop:step], items, strict=True):
            result[position] = item
        return result
    if start is None and stop is None:
        return list(items)
    start = 0 if start is None else _bound(start, len(xs), 0)
    stop = len(xs) if stop is None else max(_bound(stop, len(xs), 0), start)
    return xs[:start] + list(items) + xs[stop:]


def repeated(xs: Any, times: Any) -> Any:
    return [item for _ in range(times) for item in xs]


def transposed(rows: Any, strict: bool = False) -> Any:
    """The items of `zip(*rows)`."""
    rows = list(rows)
    if not rows:
        return ()
    width = min(len(row) for row in rows)
    if strict and any(len(row) != width for row in rows):
        raise ValueError("zip() arguments differ in length")
    # A tuple's length is known, so that each column can have a kind of its own.
    places = tuple(range(width)) if isinstance(rows[0], tuple) else range(width)
    return tuple([tuple([row[n] for row in rows]) for n in places])


def equal(a: Any, b: Any) -> bool:
    return len(a) == len(b) and all(x == y for x, y in zip(a, b, strict=False))


def ordered(a: Any, b: Any, compare: Any) -> Any:
    for x, y in zip(a, b, strict=False):
        if x != y:
            return compare(x, y)
    return compare(len(a), len(b))


def print_list(xs: Any, is_tuple: bool) -> None:
    print("(" if is_tuple else "[", end="")
    for position, item in enumerate(xs):
        if position:
            print(", ", end="")
        print(f"{item!r}", end="")
    print((",)" if len(xs) == 1 else ")") if is_tuple else "]", end="")


def make_named(like: Any, items: Any) -> Any:
    return (like if isinstance(like, type) else type(like))(*items)


def named_as_dict(row: Any) -> Any:
    return dict(zip(row._fields, row, strict=True))


def replace_named(row: Any, /, **changes: Any) -> Any:
    return type(row)(**named_as_dict(row) | changes)


# Dicts


def look_up(entries: Any, wanted: Any) -> Any:
    for key, value in entries:
        if key == wanted:
            return value
    raise KeyError(wanted)


def equal_dicts(a: Any, b: Any) -> bool:
    if isinstance(a, Counter) and isinstance(b, Counter):
        return all(a.get(key, 0) == b.get(key, 0) for key in [*a, *b])
    if isinstance(a, OrderedDict) and isinstance(b, OrderedDict) and not equal(a, b):
        return False
    return len(a) == len(b) and all(key in b and a[key] == b[key] for key in a)


def equal_sets(a: Any, b: Any) -> bool:
    return len(a) == len(b) and all(item in b for item in a)


@means("dict.get")
def get(table: Any, key: Any, default: Any = None, /) -> Any:
    return table[key] if key in table else default  # noqa: SIM401


@means("dict.setdefault")
def set_default(table: Any, key: Any, default: Any = None, /) -> Any:
    if key not in table:
        table[key] = default
    return table[key]


@means("dict.update")
def update(table: Any, other: Any = (), /, **named: Any) -> None:
    for key, value in other.items() if hasattr(other, "keys") else other:
        table[key] = value
    for key, value in named.items():
        table[key] = value


@means("dict")
def new_table(other: Any = (), /, **named: Any) -> Any:
    table: Any = {}
    table.update(other, **named)
    return table


def empty_ordered() -> Any:
    """The compiler answers this itself."""


@means("collections.OrderedDict")
def new_ordered(other: Any = (), /, **named: Any) -> Any:
    table = empty_ordered()
    table.update(other, **named)
    return table


@means("dict.copy")
def copy_table(table: Any, /) -> Any:
    return OrderedDict(table) if isinstance(table, OrderedDict) else dict(table)


@means("dict.fromkeys")
def from_keys(keys: Any, value: Any = None, /) -> Any:
    return {key: value for key in keys}  # noqa: C420


# itertools


@means("itertools.chain")
def chained(*groups: Any) -> Any:
    return (item for group in groups for item in group)


@means("itertools.chain.from_iterable")
def flattened(groups: Any, /) -> Any:
    return (item for group in groups for item in group)


@means("itertools.pairwise")
def neighbours(items: Any, /) -> Any:
    items = list(items)
    yield from zip(items, items[1:], strict=False)


@means("itertools.accumulate")
def running(items: Any, func: Any = None, *, initial: Any = None) -> Any:
    found = [] if initial is None else [initial]
    for item in items:
        if found:
            item = found[-1] + item if func is None else func(found[-1], item)
        found.append(item)
    yield from found


@means("itertools.product")
def combinations_across(*groups: Any, repeat: int = 1) -> Any:
    rows: Any = [()]
    for group in tuple([list(group) for group in groups]) * repeat:
        rows = [(*row, item) for row in rows for item in group]
    return iter(rows)


@means("itertools.combinations")
def combinations(items: Any, r: int) -> Any:
    items, rows = list(items), [((), 0)]
    for _ in (0,) * r:
        rows = [((*row, items[n]), n + 1) for row, start in rows for n in range(start, len(items))]
    return (row for row, _ in rows)


@means("itertools.starmap")
def star_mapped(function: Any, rows: Any, /) -> Any:
    return (function(*row) for row in rows)


@means("itertools.islice")
def some_of(items: Any, *bounds: Any) -> Any:
    part = slice(*bounds)
    source = (
        items
        if part.stop is None
        else (item for _, item in zip(range(part.stop), items, strict=False))
    )
    yield from list(source)[part]


@means("operator.itemgetter")
def item_getter(key: Any, /) -> Any:
    return lambda whole: whole[key]


@means("operator.attrgetter")
def attribute_getter(name: str, /) -> Any:
    return lambda whole: getattr(whole, name)
