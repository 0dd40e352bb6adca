"""Builtins, the methods of lists and dicts, and the helpers of the standard library."""

import dataclasses
import functools
import re
import string
import zlib
from collections import OrderedDict
from collections.abc import ItemsView, KeysView, Sequence, ValuesView
from enum import Enum
from functools import partial
from itertools import compress
from types import FunctionType, SimpleNamespace
from typing import Any

import numpy as np

from relaylite.python import arithmetic, lists, operators
from relaylite.python.attributes import find_attribute, get_attribute, set_attribute
from relaylite.python.constants import (
    class_name,
    class_of,
    computed,
    constant,
    is_constant,
    special,
)
from relaylite.python.context import Context
from relaylite.python.errors import Raises, Refusal
from relaylite.python.iteration import (
    Combined,
    Counter,
    Cursor,
    Generator,
    changed_since,
    cursor_over,
    for_each,
    listed,
    of_steady_size,
)
from relaylite.python.library import containers, derivatives, sequences
from relaylite.python.operators import entries, key_given, truth
from relaylite.python.packing import are_shared, entangle, nodes_in
from relaylite.python.source import Definition
from relaylite.python.table import enter_intrinsic, means
from relaylite.python.tensors import count, int64, integer, is_numeric, size_at, tensor, weak
from relaylite.python.text import Piece, Text, emit_print, shown, text
from relaylite.python.values import (
    A_TUPLE,
    Box,
    Chain,
    Fields,
    KnownSet,
    Static,
    Tensor,
    Value,
    as_value,
    is_box,
    is_dict,
    is_long_tuple,
    is_none,
    is_tuple,
    is_tuple_iterator,
    new_dict,
    new_list,
    now,
)


@means("len")
def _len(cx: Context, obj: Value, /) -> Any:
    value = cx.decided(obj)
    if isinstance(value, Static):
        return computed(len, value.value)
    if found := special(value, "len"):
        return cx.call(found, value)
    if isinstance(value, Box) and value.cls is list:
        return lists.length(cx, value)
    if is_box(value, np.ndarray) and (array := tensor(cx, value)).rank:
        return size_at(cx, array, 0)
    if is_tuple(value) or is_dict(value):
        return len(entries(cx, value).items)
    if isinstance(value, Fields) and value.cls in (KeysView, ValuesView, ItemsView):
        return _len(cx, value.items[0])
    if isinstance(value, Fields) and value.cls is range:
        start, stop, step = (integer(cx, bound) for bound in value.items)
        steps = count(cx, "floor_divide", count(cx, "subtract", start, stop), step)
        size = count(cx, "maximum", count(cx, "subtract", 0, steps), 0)
        return weak(size) if isinstance(size, Tensor) else size  # It need not fit in memory.
    raise Raises(TypeError, f"object of type '{class_name(value)}' has no len()")


# Iterators


@means("range")
def _range(cx: Context, *bounds: Value) -> Value:
    sizes = [integer(cx, bound) for bound in bounds]
    start, stop, step = (0, *sizes, 1) if len(sizes) == 1 else (*sizes, 1)[:3]
    if isinstance(step, Tensor):
        cx.check(cx.op("not_equal", step, int64(0)), ValueError, "range() arg 3 must not be zero")
    else:
        computed(range, 0, 0, step)
    return Fields(range, map(as_value, (start, stop, step)))


@means("slice")
def _slice(cx: Context, *bounds: Value) -> Value:
    every = (None, *bounds, None) if len(bounds) == 1 else (*bounds, None)[:3]
    return Fields(slice, map(as_value, every))


@means("iter")
def _iter(cx: Context, iterable: Value, /) -> Value:
    return cursor_over(cx, iterable)


@means("reversed")
def _reversed(cx: Context, sequence: Value, /) -> Value:
    return cursor_over(cx, sequence, backwards=True)


def _cursors(cx: Context, iterables: Sequence[Value]) -> list[Cursor]:
    """Every choice is decided first, since making a cursor can have effects."""
    for source in map(cx.decided, iterables):
        if is_tuple_iterator(source):
            cx.decided(source.items[0])
    return [cursor_over(cx, source) for source in iterables]


@means("zip")
def _zip(cx: Context, *iterables: Value, strict: Any = False) -> Value:
    return Combined(_cursors(cx, iterables), lambda *row: row, constant(cx, strict))


@means("enumerate")
def _enumerate(cx: Context, iterable: Value, start: Any = 0) -> Value:
    numbers = Counter(integer(cx, start), None, 1)
    return Combined([cursor_over(cx, iterable), numbers], lambda item, n: (n, item))


@means("map")
def _map(cx: Context, function: Value, *iterables: Value) -> Value:
    return Combined(_cursors(cx, iterables), partial(cx.call, function))


@means("itertools.count")
def _count(cx: Context, start: Any = 0, step: Any = 1) -> Value:
    return Counter(integer(cx, start), None, integer(cx, step))


@means("itertools.repeat")
def _repeat(cx: Context, item: Value, times: Any = None) -> Value:
    return Combined([Counter(0, None if is_none(times) else integer(cx, times), 1)], lambda _: item)


# Containers


@means("list list.copy")
def _list(cx: Context, iterable: Any = (), /) -> Value:
    return listed(cx, iterable)


@means("tuple")
def _tuple(cx: Context, iterable: Any = (), /) -> Any:
    """A tuple of unknown length is held as a list."""
    made = listed(cx, iterable)
    items = lists.known_items(cx, made)
    made.own({list: A_TUPLE})
    return made if items is None else items


@means("sorted")
def _sorted(cx: Context, iterable: Value, /, *, key: Any = None, reverse: Any = False) -> Value:
    items = listed(cx, iterable)
    known = lists.known_items(cx, items)
    if known is not None and is_constant(cx, as_value(reverse)):
        restore = cx.checkpoint()
        if not is_none(key):
            scores = [cx.call(key, item) for item in known]
        else:  # Pairs are ordered by their first fields, if those differ: `sorted(d.items())`.
            heads = [
                x.items[0] if isinstance(x, Fields) and x.items and not special(x, "lt") else x
                for x in known
            ]
            differ = len({getattr(head, "value", None) for head in heads}) == len(heads)
            scores = heads if differ else list(known)
        if all(is_constant(cx, score) for score in scores):
            ranks = [constant(cx, score) for score in scores]
            order = computed(
                sorted, range(len(ranks)), key=ranks.__getitem__, reverse=constant(cx, reverse)
            )
            return new_list(known[position] for position in order)
        restore()  # or `key` would have its effects twice
    return cx.call(sequences.in_order, items, key, reverse)


@means("list.append")
def _append(cx: Context, xs: Box, item: Value, /) -> None:
    lists.append(cx, xs, item)


@means("list.extend")
def _extend(cx: Context, xs: Box, iterable: Value, /) -> None:
    source = cx.decided(iterable)
    items = source if isinstance(source, Cursor | Generator) else listed(cx, source)
    for_each(cx, items, partial(lists.append, cx, xs), eagerly=True)


@means("list.pop")
def _pop(cx: Context, xs: Box, index: Any = -1, /) -> Value:
    return lists.pop(cx, xs, integer(cx, index))


@means("set")
def _set(cx: Context, iterable: Any = (), /) -> Value:
    site, items = cx.site, listed(cx, iterable)
    if site in cx.general or not is_constant(cx, items):
        return cx.call(containers.HashSet, items)
    return KnownSet(computed(set, constant(cx, items)), site)


enter_intrinsic(
    containers.code_of,
    lambda cx, key: zlib.crc32(repr(constant(cx, key, "this kind of key")).encode()),
)


enter_intrinsic(containers.of_steady_size, of_steady_size)
enter_intrinsic(sequences.empty_ordered, lambda cx: operators.empty_dict(cx, OrderedDict))
for _name, _view in (("keys", KeysView), ("values", ValuesView), ("items", ItemsView)):
    means(f"dict.{_name}")(partial(lambda view, cx, table: Fields(view, [table]), _view))


@means("dict.pop")
def _dict_pop(cx: Context, table: Box, key: Value, default: Value | None = None, /) -> Value:
    content, name = entries(cx, table), key_given(cx, key)
    kept = dict(zip(content.keys, content.items, strict=True))
    if (found := kept.pop(name, default)) is None:
        raise Raises(KeyError, repr(name))
    cx.write(table, Fields(content.cls, kept.values(), kept))
    return found


# Objects


@means("isinstance")
def _isinstance(cx: Context, obj: Value, classes: Value, /) -> bool:
    value, wanted = cx.decided(obj), constant(cx, classes, "the class")
    cls = _class_in_python(value)
    if computed(issubclass, int, wanted) != computed(issubclass, cls, wanted):
        cx.rely_on_class(value)
    return issubclass(cls, wanted)


def _class_in_python(value: Value) -> Any:
    cls = tuple if is_long_tuple(value) else class_of(value)
    cls = getattr(cls, "stands_for", cls)
    return str if cls is Text else FunctionType if isinstance(cls, Definition) else cls


@means("type")
def _type(cx: Context, obj: Value, /) -> Value:
    cx.rely_on_class(value := cx.decided(obj))
    return Static(_class_in_python(value))


@means("callable")
def _callable(cx: Context, obj: Value, /) -> bool:
    cls = class_of(cx.decided(obj))
    return not isinstance(cls, type) or any("__call__" in vars(base) for base in cls.__mro__)


@means("getattr")
def _getattr(cx: Context, obj: Value, name: Value, default: Value | None = None, /) -> Value:
    if default is None:
        return get_attribute(cx, obj, constant(cx, name, "the name"))
    return find_attribute(cx, cx.decided(obj), constant(cx, name, "the name")) or default


@means("hasattr")
def _hasattr(cx: Context, obj: Value, name: Value, /) -> bool:
    value, wanted = cx.decided(obj), constant(cx, name, "the name")
    is_plain_number = is_numeric(value) and not issubclass(class_of(value), Enum)
    if not isinstance(value, Box | Fields | Static) or is_plain_number:
        return wanted != "__dict__" and hasattr(class_of(value), wanted)
    if wanted == "__dict__" and not isinstance(value, Static):
        return isinstance(value, Box) and value.cls is not list and not is_dict(value)
    return hasattr(class_of(value), wanted) or find_attribute(cx, value, wanted) is not None


@means("setattr")
def _setattr(cx: Context, obj: Value, name: Value, value: Value, /) -> None:
    set_attribute(cx, obj, constant(cx, name, "the name"), value)


@means("object.__setattr__")
def _raw_setattr(cx: Context, obj: Value, name: Value, value: Value, /) -> None:
    set_attribute(cx, obj, constant(cx, name, "the name"), value, raw=True)


means("object.__init__")(lambda cx, obj: None)


@means("super")
def _super(cx: Context, cls: Value, obj: Value, /) -> Value:
    return Fields(super, [cx.decided(cls), cx.decided(obj)])


@means("vars")
def _vars(cx: Context, obj: Value, /) -> Value:
    if isinstance(value := cx.decided(obj), Static):
        raise Refusal(f"the attributes of a {class_name(value)} cannot be listed", "name each one")
    content = entries(cx, value)
    made = new_dict(dict(zip(content.keys, content.items, strict=True)))
    made.own({dict: "the attributes of an object"})
    return made


@means("copy.copy")
def _copy(cx: Context, obj: Value, /) -> Value:
    if is_box(cx.decided(obj), np.random.Generator):
        raise Refusal("a shallow copy of a generator shares its stream", "use `copy.deepcopy`")
    found = special(cx.decided(obj), "copy")
    return cx.call(found, obj) if found else _twin(cx, obj)


def _twin(cx: Context, obj: Value) -> Value:
    value = cx.decided(obj)
    if isinstance(value, Cursor | Generator) or is_tuple_iterator(value):
        raise Refusal("an iterator cannot be copied", "make it a list")
    return Box(value.cls, cx.read(value)) if isinstance(value, Box) else value


def _has_parts(cx: Context, obj: Value) -> bool:
    value = cx.decided(obj)
    return is_tuple(value) or (isinstance(value, Box) and isinstance(value.initial, Fields | Chain))


enter_intrinsic(derivatives.twin, _twin)
enter_intrinsic(derivatives.has_parts, _has_parts)


@means("types.SimpleNamespace")
def _namespace(cx: Context, **fields: Value) -> Value:
    return Box(SimpleNamespace, Fields(SimpleNamespace, fields.values(), fields))


@means("dataclasses.replace")
def _replace(cx: Context, obj: Value, /, **changes: Value) -> Value:
    cls = class_of(cx.decided(obj))
    names = [field.name for field in computed(dataclasses.fields, cls) if field.init]
    return cx.call(cls, **{name: get_attribute(cx, obj, name) for name in names} | changes)


@means("dataclasses.fields")
def _fields(cx: Context, obj: Value, /) -> Any:
    value = cx.decided(obj)
    cls = value.value if isinstance(value, Static) else class_of(value)
    return tuple(map(Static, computed(dataclasses.fields, cls)))


@means("dataclasses.is_dataclass")
def _is_dataclass(cx: Context, obj: Value, /) -> bool:
    value = cx.decided(obj)
    return dataclasses.is_dataclass(value.value if isinstance(value, Static) else class_of(value))


@means("functools.partial")
def _partial(cx: Context, function: Value, /, *args: Value, **kwargs: Value) -> Value:
    keys = "=function", "=arguments", *kwargs
    return Fields(partial, [function, Fields(tuple, args), *kwargs.values()], keys)


def _call_cached(cx: Context, function: Value, /, *args: Value, **kwargs: Value) -> Value:
    """Nothing is stored. So what could tell a second call from the first is refused."""
    since, before = now(), cx.path.continued_in(cx.path.block)
    result = cx.call(function, *args, **kwargs)
    if changed_since(cx, before, since) or cx.read_at.get(cx.output, 0) > since:
        cause = "this cached function prints, draws or changes something outside itself"
        raise Refusal(cause, "keep its results in a dict instead")
    for node in nodes_in(cx, result):
        if node.born > since:
            node.own(dict.fromkeys(node.classes, "held by a cache"))
    return result


enter_intrinsic(sequences.call_cached, _call_cached)


@means("functools.cache")
def _cache(cx: Context, function: Value, /) -> Value:
    return _partial(cx, Static(sequences.call_cached), function)


@means("functools.lru_cache")
def _lru_cache(cx: Context, maxsize: Any = None, typed: Any = False) -> Any:
    return _cache(cx, maxsize) if _callable(cx, as_value(maxsize)) else functools.cache


def _share_as_in(cx: Context, original: Value, copy: Value) -> None:
    """Places that may hold one object in `original` may do so in `copy`."""
    old, new = nodes_in(cx, original), nodes_in(cx, copy)
    shared = [x and not node.is_read_only for x, node in zip(are_shared(old), old, strict=True)]
    if any(shared):
        entangle(list(compress(new, shared)) if len(new) == len(old) else new)


enter_intrinsic(derivatives.share_as_in, _share_as_in)


# Operators


def _define_operator(name: str, method: str) -> None:
    means(f"operator.{name}")(lambda cx, a, b, /: operators.binary(cx, method, a, b))


for _method in (*arithmetic.OPERATORS, *arithmetic.COMPARISONS, "matmul"):
    _define_operator(_method + "_" * (_method in ("and", "or")), _method)
means("pow", folds=True)(lambda cx, base, exp: operators.binary(cx, "pow", base, exp))
means("abs operator.abs")(lambda cx, x, /: operators.unary(cx, "abs", x))
means("operator.neg")(lambda cx, x, /: operators.unary(cx, "neg", x))
means("operator.not_")(lambda cx, x, /: operators.negated(cx, x))
means("operator.getitem")(lambda cx, a, b, /: operators.get_item(cx, a, b))
means("bool")(lambda cx, x=False, /: truth(cx, x))


# Text


@means("print")
def _print(
    cx: Context, *values: Value, sep: Any = " ", end: Any = "\n", flush: Any = False
) -> None:
    between, last = constant(cx, sep, "sep"), constant(cx, end, "end")
    pieces: list[Piece] = []
    for position, value in enumerate(values):
        pieces += [(" " if between is None else between) * bool(position), *shown(cx, value)]
    emit_print(cx, [*pieces, "\n" if last is None else last])


means("str", folds=True)(lambda cx, obj: text(shown(cx, cx.decided(obj))))
means("repr", folds=True)(lambda cx, obj, /: text(shown(cx, cx.decided(obj), "r")))


@means("format", folds=True)
def _format(cx: Context, value: Value, spec: Any = "", /) -> Value:
    return text(shown(cx, value, "", constant(cx, spec, "the format")))


@means("str.format", folds=True)
def _str_format(cx: Context, template: Value, /, *args: Value, **kwargs: Value) -> Value:
    pieces: list[Piece] = []
    given, unnumbered = (
        {**{str(n): x for n, x in enumerate(args)}, **kwargs},
        iter(range(len(args) + 1)),
    )
    for words, name, spec, conversion in string.Formatter().parse(constant(cx, template)):
        pieces.append(words)
        if name is not None:
            if (value := given.get(name or str(next(unnumbered)))) is None:
                raise Refusal(f"the field {{{name}}} is not supported", "use an f-string")
            pieces += shown(cx, value, conversion or "", spec or "")
    return text(pieces)


@means("str.__mod__")
def _percent(cx: Context, template: Value, values: Value, /) -> Value:
    if is_constant(cx, values):
        return Static(computed(str.__mod__, constant(cx, template), constant(cx, values)))
    rest = list(entries(cx, values).items) if is_tuple(values) else [values]
    pieces: list[Piece] = []
    for position, word in enumerate(re.split(r"%([+ 0-9.]*[a-zA-Z%])", constant(cx, template))):
        if position % 2 == 0 and "%" in word:
            return text([*pieces, Refusal("this `%` format is not supported", "use an f-string")])
        if position % 2 == 0 or word == "%":
            pieces.append(word)
        elif not rest:
            raise Raises(TypeError, "not enough arguments for format string")
        elif word in ("s", "r"):
            pieces += shown(cx, rest.pop(0), word)
        else:
            value = cx.call(int, rest.pop(0)) if word[-1] in "di" else rest.pop(0)
            pieces += shown(cx, value, "", word.replace("i", "d"))
    return text(pieces)
