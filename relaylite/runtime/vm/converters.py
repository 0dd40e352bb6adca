"""Lays out ordinary values many times faster than the general walk.

Each form has a table from a value's class to a *converter*, which is made when that class first
turns up. That for `Branch(label, left, right)` says that `read(value)` gives three fields, and has
the table for each. Native code (kernels/arguments.py) follows the converters through records,
lists, numbers and arrays of static shapes, and calls Python for the rest.

It recurses, to a bounded depth. What lies deeper, or is unusual or wrong, goes to the walk in
crossing.py, which alone defines what is accepted.
"""

import math
import struct
from collections.abc import Callable, Iterable
from functools import cache, partial
from operator import attrgetter
from types import SimpleNamespace
from typing import Any

import numpy as np

from relaylite.ir.dims import is_static
from relaylite.ir.dtypes import FLOAT_DTYPES, INT_DTYPES
from relaylite.ir.tensor import NDArray
from relaylite.runtime.forms import Case, Form, Items, Read, RecordForm, TensorForm
from relaylite.runtime.values import ConstructorValue, Snapshot
from relaylite.runtime.vm import layout as at
from relaylite.runtime.vm.kernels import arguments
from relaylite.runtime.vm.kernels.arguments import BYTES_HEADER, Rule, Walk, native_walk
from relaylite.runtime.vm.memory import (
    NUMBER_WORDS,
    Shape,
    address_of,
    intern_shape,
    shape_of,
)

#: (a value, the `Passage`, how many more levels may recurse) -> the value's word
Convert = Callable[[Any, Any, int], int]
DEPTH = 64
_MAX_SHAPES = 256
_NO_SHAPE = SimpleNamespace(dims=None, address=0)
_UNWRAPPED = attrgetter("_array")
_MISREAD = (AttributeError, TypeError, ValueError)


@cache
def packer(count: int) -> Callable[..., bytes]:
    return struct.Struct(f"{count}q").pack


@cache
def _without_fields(tag: int) -> bytes:
    """It is never freed."""
    return packer(at.FIELDS)(at.IMMORTAL, 0, tag)


class Converter(bytes):
    """The words of a `Rule` and its tables, for native code. Python calls `convert`."""

    convert: Convert
    owners: tuple[Any, ...]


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
            return _in_python(_number(form), at.MARKS[form.type.dtype])
        is_plain = form.type.shape and form.type.dtype in FLOAT_DTYPES + INT_DTYPES
        if is_plain and cls in form.classes:
            convert = _array(form, is_wrapped=cls is NDArray)
            if is_static(form.type.shape) and math.prod(form.type.concrete_shape) < 1 << 40:
                return _static_array(form, convert, _UNWRAPPED if cls is NDArray else np.asarray)
            return _in_python(convert)
        return _in_python(lambda value, passage, _: passage.make_tensor(value, form))
    if isinstance(form, RecordForm):
        if issubclass(cls, Snapshot) and form.is_only_data:
            return _in_python(_frozen(form))
        if cls is ConstructorValue:
            return _in_python(
                lambda value, passage, _: passage.recall(value, form) or passage.walk(value, form)
            )
        if found := form.reader(cls):
            case, read = found
            if isinstance(case, Items) and case.chain:
                return _list(form, next(case.forms), *case.chain)
            return _record(form, case, read)
    return _in_python(_walk(form))


def _in_python(convert: Convert, kind: int = arguments.IN_PYTHON) -> Converter:
    converter = Converter(packer(len(Rule._fields))(*Rule(kind, id(convert))))
    converter.convert = convert
    return converter


def _native(form: Form, rule: Rule, parts: Iterable[Form], *owners: Any) -> Converter:
    tables = [*map(table_of, parts)]
    converter = Converter(packer(len(rule) + len(tables))(*rule, *map(id, tables)))
    converter.convert = partial(_walk_natively, table_of(form))
    converter.owners = tables, *owners
    return converter


def _walk_natively(table: Table, value: Any, passage: Any, depth: int) -> int:
    owners, seen = passage.owners, passage.seen
    walk = packer(len(Walk._fields))(*Walk(id(passage), id(owners), id(seen)))
    return native_walk()(id(value), id(table), depth, 0, id(walk) + BYTES_HEADER, 0)


def _walk(form: Form) -> Convert:
    return lambda value, passage, _: passage.walk(value, form)


def _number(form: TensorForm) -> Convert:
    word = NUMBER_WORDS[form.type.dtype]
    return lambda value, passage, _: word(value) or passage.make_tensor(value, form)


def _array(form: TensorForm, *, is_wrapped: bool) -> Convert:
    table, dtype = table_of(form), np.dtype(form.type.dtype)
    pack = packer(len(at.tensor_words(0, 0)))

    def convert(value: Any, passage: Any, _: int) -> int:
        array = value._array if is_wrapped else value
        shape, flags = table.shapes.get(array.shape), array.flags
        if shape is not None and array.dtype == dtype and flags.c_contiguous and flags.aligned:
            block = pack(*at.tensor_words(shape.address, address_of(array)))
            passage.owners += block, array, shape
            return id(block) + BYTES_HEADER
        word: int = passage.make_tensor(value, form)
        if len(table.shapes) >= _MAX_SHAPES:
            table.shapes.clear()
        shape = shape_of(word)
        table.shapes[shape.dims] = shape
        return word

    return convert


def _static_array(form: TensorForm, otherwise: Convert, read: Callable[[Any], Any]) -> Converter:
    shape, dtype = (
        intern_shape(form.type.concrete_shape, form.type.dtype),
        np.dtype(form.type.dtype),
    )
    rule = Rule(arguments.ARRAY, id(otherwise), read=id(read), rank=len(shape.dims))
    rule = rule._replace(shape=id(shape), shape_address=shape.address, dtype=id(dtype))
    converter = _native(form, rule, (), read, shape, dtype)
    converter.convert = otherwise  # which is quicker for one array by itself
    return converter


def _record(form: Form, case: Case, read: Read) -> Converter:
    """Only a record that holds others is worth remembering, in case it is shared."""
    walk, is_flat = _walk(form), all(part.is_tensor for part in case.forms)
    salt = 0 if is_flat else id(form.salt)
    rule = Rule(arguments.RECORD, id(walk), salt, case.tag, id(read), id(_MISREAD), len(case.forms))
    return _native(form, rule, case.forms, walk, read)


def _list(form: Form, item: Form, cons: Case, nil: Case) -> Converter:
    walk, end = _walk(form), id(_without_fields(nil.tag)) + BYTES_HEADER
    rule = Rule(arguments.LIST, id(walk), id(form.salt), cons.tag, end=end)
    return _native(form, rule, [item], walk)


def _frozen(form: Form) -> Convert:
    table = table_of(form)

    def convert(frozen: Snapshot, passage: Any, depth: int) -> int:
        word: int = passage.recall(frozen, form)
        if word or not depth:
            return word or passage.walk(frozen, form)
        outer = passage.owners, passage.seen
        owners: list[Any] = []  # of its own, so that it keeps no other argument alive
        passage.owners, passage.seen = owners, {}
        word = table[type(frozen._value)].convert(frozen._value, passage, depth - 1)
        passage.owners, passage.seen = outer
        passage.keep(frozen, form, word, owners)
        return word

    return convert
