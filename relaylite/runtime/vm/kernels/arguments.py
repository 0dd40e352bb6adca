"""The kernel that lays out a Python value for the VM. No program uses it.

It holds the GIL and reads values through Python's C interface. What to do with each one is up to
its `Rule`, which converters.py writes. It raises nothing of its own: whatever it is unsure of goes
to the rule's Python function.
"""

import ctypes
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any, NamedTuple

import llvmlite.binding as llvm
from llvmlite import ir

from relaylite.runtime.vm import layout as at
from relaylite.runtime.vm.kernels.simd import Kernel, Operand, Value, Variable, compiled
from relaylite.runtime.vm.platform import c_symbol

#: Where the content of a `bytes` starts. Its size counts the zero that ends the content.
BYTES_HEADER = bytes.__basicsize__ - 1
#: The kinds of rules. That for a Python number is the mark of its dtype.
IN_PYTHON, RECORD, LIST, ARRAY = 0, -1, -2, -3

_FAILED = 2  # It is no value's word. Python's exception is set.
_CELL_BYTES = (at.FIELDS + 2) * at.WORD
_C_ORDERED_AND_ALIGNED = 0x101
_LEAST_BLOCK, _MOST_BLOCK = 128, 64 << 10
#: The functions that the kernel calls -> the dtypes of their results
_FUNCTIONS = {
    "Py_DecRef": None,
    "PyBytes_FromStringAndSize": "int64",
    "PyDict_GetItemWithError": "int64",
    "PyDict_SetItem": "int32",
    "PyErr_Clear": None,
    "PyErr_ExceptionMatches": "int32",
    "PyFloat_AsDouble": "float64",
    "PyList_Append": "int32",
    "PyLong_AsLongLong": "int64",
    "PyLong_AsLongLongAndOverflow": "int64",
    "PyLong_FromLongLong": "int64",
    "PyNumber_Add": "int64",
    "PyObject_CallOneArg": "int64",
    "PyObject_GetItem": "int64",
    "PyObject_Vectorcall": "int64",
    "PySequence_GetItem": "int64",
    "PySequence_Size": "int64",
}
_RESULTS = {
    None: ir.VoidType(),
    "int32": ir.IntType(32),
    "int64": ir.IntType(64),
    "float64": ir.DoubleType(),
}


class Rule(NamedTuple):
    """For one class in one form. A table for each field, or one for all items, follows it.

    A table is a dict from a class to the `bytes` of its rule. Objects are given by their `id`.
    """

    kind: int
    otherwise: int  # (value, passage, depth) -> word
    salt: int = 0  # the form's, or 0 if a shared value is not worth remembering
    tag: int = 0
    read: int = 0  # value -> its fields, or its array
    misread: int = 0  # the exceptions that mean it has other fields
    field_count: int = 0
    end: int = 0  # the word of the empty list
    shape: int = 0  # the `Shape` that an array must have
    shape_address: int = 0
    dtype: int = 0  # NumPy's
    rank: int = 0


class _Array(NamedTuple):
    """What follows the header in a NumPy array. `rank` and `flags` are the lower halves."""

    data: int
    rank: int
    dims: int
    strides: int
    base: int
    dtype: int
    flags: int


class Walk(NamedTuple):
    """What the levels of one walk share. The kernel writes the last three."""

    passage: int
    owners: int
    seen: int
    cursor: int = 0
    end: int = 0
    taken: int = 0  # bytes, in all the blocks so far


@cache
def native_walk() -> Callable[[int, int, int, int, int, int], int]:
    """`(value, table, depth, holders, walk, 0) -> word`, where `walk` is a `Walk`'s address.

    A value with no more references than `holders` cannot be met again, so it is not remembered.
    """
    for name in _FUNCTIONS:
        llvm.add_symbol(c_symbol(name), ctypes.cast(ctypes.pythonapi[name], ctypes.c_void_p).value)
    address = lay_out(object.__basicsize__, BYTES_HEADER)
    return ctypes.PYFUNCTYPE(ctypes.c_int64, *[ctypes.c_int64] * 6)(address)


@compiled
def lay_out(kernel: Kernel, object_header: int, bytes_header: int) -> None:
    """The headers' sizes are options because several Pythons may share the cache."""
    _Level(kernel, object_header, bytes_header).emit()


class _Level:
    """Emits one level of the recursion. It owns each part that it works on, because Python code
    may run in between and change the whole."""

    def __init__(self, kernel: Kernel, object_header: int, bytes_header: int) -> None:
        self.kernel, self.object_header, self.bytes_header = kernel, object_header, bytes_header
        self.value, table, self.depth, holders, self.walk, _ = kernel.arguments
        self.is_shared = self.references(self.value) > holders
        cls = kernel.load(self.value + (object_header - at.WORD), "int64")
        address = self.rule_of(table, cls) + bytes_header
        self.rule = kernel.record(Rule, address)
        self.tables = address + len(Rule._fields) * at.WORD

    def emit(self) -> None:
        kernel, rule = self.kernel, self.rule
        for mark in kernel.cases(rule.kind, at.MARKS.values()):
            word, fits = self.number(mark)
            with kernel.when(fits):
                self.give(word)
        with kernel.when(rule.kind.compare("==", ARRAY)):
            self.as_tensor()
            self.in_python()
        with kernel.when((rule.kind < IN_PYTHON) & (self.depth > 0)):
            with self.key() as key:
                found = self.python("PyDict_GetItemWithError", self.shared("seen"), key)
                with kernel.when(found.astype("bool")):
                    self.python("Py_DecRef", key)
                    self.give(self.python("PyLong_AsLongLong", found))
            with kernel.when(rule.kind.compare("==", LIST)):
                self.as_list()
            self.as_record()
        self.in_python()

    def rule_of(self, table: Value, cls: Value) -> Value:
        rule = Variable(self.python("PyDict_GetItemWithError", table, cls))
        with self.kernel.when(rule.get().compare("==", 0)):
            rule.set(self.made(self.python("PyObject_GetItem", table, cls)))
            self.python("Py_DecRef", rule.get())  # The table keeps it.
        return rule.get()

    def number(self, mark: int) -> tuple[Value, Value]:
        """The immediate, and whether it is right. See Note [Immediates] in layout.py."""
        if mark in (at.FLOAT32_MARK, at.FLOAT64_MARK):
            real = self.python("PyFloat_AsDouble", self.value)
            if mark == at.FLOAT32_MARK:
                bits = real.astype("float32").reinterpret("int32").astype("int64")
                return bits << 32 | mark, real.intrinsic("fabs") <= 3.4e38
            biased = real.reinterpret("int64") + at.FLOAT64_BIAS
            word = biased.intrinsic("fshl", biased, at.FLOAT64_ROTATION)
            return word, (word & mark).compare("==", mark)
        overflow = self.kernel.local_words(1)
        whole = self.python("PyLong_AsLongLongAndOverflow", self.value, overflow)
        shift = at.INT64_SHIFT if mark == at.INT64_MARK else 32
        is_exact = self.kernel.load(overflow, "int32").compare("==", 0)
        return whole << shift | mark, is_exact & (whole << shift >> shift).compare("==", whole)

    def as_tensor(self) -> None:
        """The code goes on from here unless the array can be pointed to as it is."""
        kernel, rule = self.kernel, self.rule
        held = self.made(self.python("PyObject_CallOneArg", rule.read, self.value))
        array = kernel.record(_Array, held + self.object_header)
        is_plain = (array.flags & _C_ORDERED_AND_ALIGNED).compare("==", _C_ORDERED_AND_ALIGNED)
        has_rank = array.rank.astype("int32").astype("int64").compare("==", rule.rank)
        fits = Variable(is_plain & has_rank & array.dtype.compare("==", rule.dtype))
        with kernel.when(fits.get()), kernel.loop(rule.rank) as axis:
            wanted = kernel.load(rule.shape_address + (axis + at.DIMS) * at.WORD, "int64")
            size = kernel.load(array.dims + axis * at.WORD, "int64")
            fits.set(fits.get() & size.compare("==", wanted))
        with kernel.when(fits.get()):
            words = at.tensor_words(rule.shape_address, array.data)
            tensor = self.allocate(kernel.constant(len(words) * at.WORD), held)
            for offset, word in enumerate(words):
                kernel.store(tensor + offset * at.WORD, tensor.like(word))
            for owner in held, rule.shape:
                self.fail_if(self.python("PyList_Append", self.shared("owners"), owner) < 0, held)
            self.python("Py_DecRef", held)
            self.give(tensor)
        self.python("Py_DecRef", held)

    def as_record(self) -> None:
        """The code goes on from here if the value has other fields than the rule's."""
        kernel, rule = self.kernel, self.rule
        fields = self.python("PyObject_CallOneArg", rule.read, self.value)
        count = Variable(kernel.constant(-1))
        with kernel.when(fields.astype("bool")):
            count.set(self.python("PySequence_Size", fields))
        with kernel.when(count.get().compare("==", rule.field_count)):
            record = self.allocate((rule.field_count + at.FIELDS) * at.WORD, fields)
            self.start(record, rule.field_count)
            # A field is held by the value and by this loop, and by `fields` if that is a copy.
            holders = self.references(fields).compare("==", 1).astype("int64") + 2
            with kernel.loop(rule.field_count) as n:
                table = kernel.load(self.tables + n * at.WORD, "int64")
                word = self.part(fields, n, table, holders, fields)
                kernel.store(record + (n + at.FIELDS) * at.WORD, word)
            self.python("Py_DecRef", fields)
            self.finish(record)
        self.python("Py_DecRef", fields)
        with kernel.when(count.get() < 0):
            self.fail_if(self.python("PyErr_ExceptionMatches", rule.misread).compare("==", 0))
            self.python("PyErr_Clear")

    def as_list(self) -> None:
        kernel, table = self.kernel, self.kernel.load(self.tables, "int64")
        count = self.python("PySequence_Size", self.value)
        with kernel.when(count.compare("==", 0)):
            self.give(self.rule.end)
        cells = self.allocate(count * _CELL_BYTES)
        with kernel.loop(count) as n:
            cell = cells + n * _CELL_BYTES
            self.start(cell, kernel.constant(2))
            kernel.store(cell + at.FIELDS * at.WORD, self.part(self.value, n, table, 2))
            tail = (n + 1 < count).choose(cell + _CELL_BYTES, self.rule.end)
            kernel.store(cell + (at.FIELDS + 1) * at.WORD, tail)
        self.finish(cells)

    def in_python(self) -> None:
        depth = self.made(self.python("PyLong_FromLongLong", self.depth))
        arguments = self.kernel.local_words(3)
        for n, argument in enumerate([self.value, self.shared("passage"), depth]):
            self.kernel.store(arguments + n * at.WORD, argument)
        result = self.python("PyObject_Vectorcall", self.rule.otherwise, arguments, 3, 0)
        self.python("Py_DecRef", depth)
        word = self.python("PyLong_AsLongLong", self.made(result))
        self.python("Py_DecRef", result)
        self.give(word)

    def part(self, parts: Value, n: Value, table: Value, holders: Operand, *owned: Value) -> Value:
        part = self.made(self.python("PySequence_GetItem", parts, n), *owned)
        builder = self.kernel.builder
        arguments = part, table, self.depth - 1, holders, self.walk, 0
        call = builder.call(builder.function, [part.like(x).llvm for x in arguments])
        word = Value(self.kernel, call, "int64")
        self.python("Py_DecRef", part)
        self.fail_if(word.compare("==", _FAILED), *owned)
        return word

    def allocate(self, size: Value, *owned: Value) -> Value:
        """Blocks are `bytes` among the owners. They grow with the value, so that little is idle."""
        with self.kernel.when(self.shared("cursor") + size > self.shared("end")):
            room = (self.shared("taken") >> 1).at_least(_LEAST_BLOCK).at_most(_MOST_BLOCK)
            room = room.at_least(size)
            block = self.made(self.python("PyBytes_FromStringAndSize", 0, room), *owned)
            status = self.python("PyList_Append", self.shared("owners"), block)
            self.python("Py_DecRef", block)
            self.fail_if(status < 0, *owned)
            self.share("cursor", block + self.bytes_header)
            self.share("end", block + self.bytes_header + room)
            self.share("taken", self.shared("taken") + room)
        start = self.shared("cursor")
        self.share("cursor", start + size)
        return start

    def start(self, record: Value, field_count: Value) -> None:
        self.kernel.store(record + at.REFERENCES * at.WORD, self.kernel.constant(at.IMMORTAL))
        self.kernel.store(record + at.FIELD_COUNT * at.WORD, field_count)
        self.kernel.store(record + at.TAG * at.WORD, self.rule.tag)

    def finish(self, word: Value) -> None:
        with self.key() as key:
            number = self.made(self.python("PyLong_FromLongLong", word), key)
            status = self.python("PyDict_SetItem", self.shared("seen"), key, number)
            self.python("Py_DecRef", number)
            self.fail_if(status < 0, key)
        self.give(word)

    @contextmanager
    def key(self) -> Iterator[Value]:
        """The value's key in `seen`. The block runs only if the value is to be remembered."""
        with self.kernel.when(self.is_shared & self.rule.salt.astype("bool")):
            identity = self.made(self.python("PyLong_FromLongLong", self.value))
            key = self.python("PyNumber_Add", identity, self.rule.salt)
            self.python("Py_DecRef", identity)
            yield self.made(key)
            self.python("Py_DecRef", key)

    def python(self, name: str, *arguments: Operand) -> Any:
        dtype, operands = _FUNCTIONS[name], [self.value.like(x).llvm for x in arguments]
        result = self.kernel.call(c_symbol(name), _RESULTS[dtype], operands)
        return dtype and Value(self.kernel, result, dtype)

    def references(self, python_object: Value) -> Value:
        return self.kernel.load(python_object, "int64")

    def shared(self, field: str) -> Value:
        return self.kernel.load(self.walk + Walk._fields.index(field) * at.WORD, "int64")

    def share(self, field: str, word: Value) -> None:
        self.kernel.store(self.walk + Walk._fields.index(field) * at.WORD, word)

    def made(self, python_object: Value, *owned: Value) -> Value:
        self.fail_if(python_object.compare("==", 0), *owned)
        return python_object

    def fail_if(self, condition: Value, *owned: Value) -> None:
        with self.kernel.when(condition):
            for python_object in owned:
                self.python("Py_DecRef", python_object)
            self.give(self.kernel.constant(_FAILED))

    def give(self, word: Value) -> None:
        """Return. Anything that is emitted next is never reached."""
        builder = self.kernel.builder
        builder.ret(word.llvm)
        builder.position_at_end(builder.append_basic_block())
