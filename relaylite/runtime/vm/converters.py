"""Straight-line Python that lays out ordinary values several times faster than the general walk.

Each form has a table from a value's class to a function, which is written when that class first
turns up. For `Branch(label, left, right)` it amounts to

    label, left, right = read(value)
    return record(tag, word(label), trees[type(left)](left), trees[type(right)](right))

These functions recurse, to a bounded depth. What lies deeper, or is unusual or wrong, they hand to
the walk in crossing.py, which alone defines what is accepted.
"""

import struct
from collections.abc import Callable
from functools import cache, lru_cache
from types import SimpleNamespace
from typing import Any

import numpy as np

from relaylite.ir.dtypes import FLOAT_DTYPES, INT_DTYPES
from relaylite.ir.tensor import NDArray
from relaylite.runtime.forms import Case, Form, Items, RecordForm, TensorForm
from relaylite.runtime.values import ConstructorValue, Snapshot
from relaylite.runtime.vm import layout as at
from relaylite.runtime.vm.layout import IMMORTAL
from relaylite.runtime.vm.memory import NUMBER_WORDS, Shape, address_of, shape_of, tensor_words

#: (a value, the `Passage`, how many more levels may recurse) -> the value's word
Converter = Callable[[Any, Any, int], int]
DEPTH = 64
#: Where the content of a `bytes` starts. Its size counts the zero that ends the content.
BYTES_HEADER = bytes.__basicsize__ - 1
_MAX_FIELDS = 256
_MAX_SHAPES = 256
_NO_SHAPE = SimpleNamespace(dims=None, address=0)

_RECORD = """
def convert(value, passage, depth):
    {recall}
    try:
        {names} = read(value)
    except (AttributeError, TypeError, ValueError):
        return passage.walk(value, form)
    block = pack(IMMORTAL, {count}, tag, {words})
    passage.owners.append(block)
    {remember}word = id(block) + BYTES_HEADER
    return word
"""
_RECALL = """if (key := id(value) + salt) in passage.seen:
        return passage.seen[key]
    if not depth:
        return passage.walk(value, form)"""
_WORDS = {
    "number": "type(x{n}) is number{n} and word{n}(x{n}) or passage.make_tensor(x{n}, form{n})",
    "tensor": "table{n}[type(x{n})](x{n}, passage, 0)",
    "other": "table{n}[type(x{n})](x{n}, passage, depth - 1)",
}


@cache
def packer(count: int) -> Callable[..., bytes]:
    return struct.Struct(f"{count}q").pack


@cache
def _without_fields(tag: int) -> bytes:
    """It is never freed."""
    return packer(at.FIELDS)(IMMORTAL, 0, tag)


class Table(dict[type, Converter]):
    __slots__ = ("_form", "shape", "shapes")

    def __init__(self, form: Form) -> None:
        self._form = form
        #: For a tensor's form, the latest shapes that were found to suit it
        self.shape: Any = _NO_SHAPE  # of a result
        self.shapes: dict[tuple[int, ...], Shape] = {}

    def __missing__(self, cls: type) -> Converter:
        return self.setdefault(cls, _converter(self._form, cls))


def table_of(form: Form) -> Table:
    if form.converters is None:
        form.converters = Table(form)
    table: Table = form.converters
    return table


def _converter(form: Form, cls: type) -> Converter:
    if isinstance(form, TensorForm):
        if cls is form.number:
            word = NUMBER_WORDS[form.type.dtype]
            return lambda value, passage, _: word(value) or passage.make_tensor(value, form)
        is_plain = form.type.shape and form.type.dtype in FLOAT_DTYPES + INT_DTYPES
        if is_plain and cls in (np.ndarray, NDArray):
            return _array(form, is_wrapped=cls is NDArray)
        return lambda value, passage, _: passage.make_tensor(value, form)
    if isinstance(form, RecordForm):
        if issubclass(cls, Snapshot) and form.is_only_data:
            return _frozen(form)
        if cls is ConstructorValue:
            return lambda value, passage, _: (
                passage.recall(value, form) or passage.walk(value, form)
            )
        case, read = form.reader(cls) or (None, None)
        if isinstance(case, Items) and case.chain:
            return _list(form, next(case.forms), *case.chain)
        if case is not None and len(case.forms) <= _MAX_FIELDS:
            return _record(form, case, read)
    return lambda value, passage, _: passage.walk(value, form)


def _array(form: TensorForm, *, is_wrapped: bool) -> Converter:
    table, dtype = table_of(form), np.dtype(form.type.dtype)
    pack = packer(len(tensor_words(0, 0)))

    def convert(value: Any, passage: Any, _: int) -> int:
        array = value._array if is_wrapped else value
        shape, flags = table.shapes.get(array.shape), array.flags
        if shape is not None and array.dtype == dtype and flags.c_contiguous and flags.aligned:
            block = pack(*tensor_words(shape.address, address_of(array)))
            passage.owners += block, array, shape
            return id(block) + BYTES_HEADER
        word: int = passage.make_tensor(value, form)
        if len(table.shapes) >= _MAX_SHAPES:
            table.shapes.clear()
        shape = shape_of(word)
        table.shapes[shape.dims] = shape
        return word

    return convert


def _record(form: Form, case: Case, read: Any) -> Converter:
    names = {"form": form, "salt": form.salt, "read": read, "tag": case.tag}
    names.update(IMMORTAL=IMMORTAL, BYTES_HEADER=BYTES_HEADER)
    names["pack"], kinds = packer(at.FIELDS + len(case.forms)), []
    for n, part in enumerate(case.forms):
        names[f"form{n}"], names[f"table{n}"] = part, table_of(part)
        if not part.is_tensor:
            kinds.append("other")
        elif part.number:
            kinds.append("number")
            names.update({f"number{n}": part.number, f"word{n}": NUMBER_WORDS[part.type.dtype]})
        else:
            kinds.append("tensor")
    exec(_record_code(tuple(kinds)), names)
    convert: Any = names["convert"]
    convert.__code__ = convert.__code__.replace()  # so that Python specialises it for these names
    return convert  # type: ignore[no-any-return]


@lru_cache(maxsize=256)
def _record_code(kinds: tuple[str, ...]) -> Any:
    """Only a record that holds others is worth remembering, in case it is shared."""
    is_nested = "other" in kinds
    source = _RECORD.format(
        recall=_RECALL if is_nested else "",
        names=f"[{', '.join(f'x{n}' for n in range(len(kinds)))}]",
        count=len(kinds),
        words=", ".join(_WORDS[kind].format(n=n) for n, kind in enumerate(kinds)),
        remember="passage.seen[key] = " if is_nested else "",
    )
    return compile(source, "<a record's converter>", "exec")


def _list(form: Form, item: Form, cons: Case, nil: Case) -> Converter:
    table, pack, tag, salt = table_of(item), packer(at.FIELDS + 2), cons.tag, form.salt
    end = id(_without_fields(nil.tag)) + BYTES_HEADER

    def convert(items: list[Any], passage: Any, depth: int) -> int:
        word: int = passage.seen.get(key := id(items) + salt)
        if word or not depth:
            return word or passage.walk(items, form)
        word, words = end, []
        for each in items:  # A comprehension would cost a call, and most lists are short.
            words.append(table[type(each)](each, passage, depth - 1))
        while words:
            passage.owners.append(cell := pack(IMMORTAL, 2, tag, words.pop(), word))
            word = id(cell) + BYTES_HEADER
        passage.seen[key] = word
        return word

    return convert


def _frozen(form: Form) -> Converter:
    table = table_of(form)

    def convert(frozen: Snapshot, passage: Any, depth: int) -> int:
        word: int = passage.recall(frozen, form)
        if word or not depth:
            return word or passage.walk(frozen, form)
        outer = passage.owners, passage.seen
        owners: list[Any] = []  # of its own, so that it keeps no other argument alive
        passage.owners, passage.seen = owners, {}
        word = table[type(frozen._value)](frozen._value, passage, depth - 1)
        passage.owners, passage.seen = outer
        passage.keep(frozen, form, word, owners)
        return word

    return convert
