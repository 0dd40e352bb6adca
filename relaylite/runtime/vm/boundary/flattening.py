"""Checks a caller's arguments against their types and lays them out as immortal values.

Native code trusts what it is given, so every dtype, shape and constructor is checked here.
Arrays are pointed to, not copied. An ADT value is immutable, so it keeps its layout and costs
nothing the next time, unless its type can hold a reference or a function. So does an NDArray.
"""

import struct
from functools import lru_cache
from itertools import repeat
from typing import Any

import numpy as np

from relaylite.infer.diagnostics import describe
from relaylite.infer.solver import Mismatch, Solver
from relaylite.ir.errors import ArgumentError
from relaylite.ir.expr import Constructor
from relaylite.ir.tensor import Array, NDArray
from relaylite.ir.traversal import collector_paused
from relaylite.ir.type_traversal import field_types, type_post_order
from relaylite.ir.types import (
    FuncType,
    GlobalTypeVar,
    RefType,
    TensorType,
    TupleType,
    Type,
    TypeCall,
    definition_of,
)
from relaylite.runtime.arguments import as_tensor, constructor_of, describe_value, tuple_fields
from relaylite.runtime.boundary import check_closure
from relaylite.runtime.values import ADT, Closure, RefValue
from relaylite.runtime.vm import layout as at
from relaylite.runtime.vm.memory import (
    Block,
    address_of,
    as_immediate,
    immortal_tensor,
    intern_shape,
    tensor_words,
)

_INT32, _FLOAT32 = TensorType((), "int32"), TensorType((), "float32")

cached_field_types = lru_cache(maxsize=4096)(field_types)


class CapturedClosure(Closure):
    """A closure that outlived its call. `tag` names its code, which `program` keeps alive."""

    __slots__ = ("program", "tag", "captures")

    def __init__(self, program: Any, tag: int) -> None:
        self.program, self.tag = program, tag
        self.captures: tuple[Any, ...] = ()

    def __call__(self, *args: Any) -> Any:
        return self.program.call_closure(self, args)


@lru_cache(maxsize=4096)
def is_plain_data(adt: Type) -> bool:
    """Whether no value of the type can hold a reference or a function."""
    waiting, seen = [adt], set()
    while waiting:
        for part in type_post_order(waiting.pop()):
            if isinstance(part, RefType | FuncType):
                return False
            if isinstance(part, GlobalTypeVar) and part not in seen:
                seen.add(part)
                makers: tuple[Constructor, ...] = definition_of(part).constructors
                waiting += [field for maker in makers for field in maker.inputs]
    return True


def _python_scalar(value: Any, declared: Type | None) -> int:
    """The immediate for a Python number that is plainly in range, else 0."""
    if type(value) is int and declared is _INT32 and -(1 << 31) <= value < 1 << 31:
        return value << 32 | at.INT32_MARK
    if type(value) is float and declared is _FLOAT32 and abs(value) < 1e38:
        bits = int.from_bytes(struct.pack("<f", value), "little", signed=True)
        return bits << 32 | at.FLOAT32_MARK
    return 0


class Flattener:
    """Builds one block, whose first words are the given number of root values.

    A type of None marks what a closure captured: the VM made it, so it needs no check.
    """

    def __init__(self, roots: int, *, plain_data: bool = False) -> None:
        self.words = [0] * roots
        self.references: list[tuple[RefValue, int]] = []  # with their byte offsets
        self.programs: list[Any] = []
        self._plain_data = plain_data
        self._relative: list[int] = []
        self._owners: list[Any] = []
        self._placed: dict[tuple[int, int], int] = {}
        self._cases: dict[Any, tuple[int, tuple[Type, ...]]] = {}  # those already checked
        self._constructed: list[tuple[ADT, Type, int]] = []
        self._waiting: list[tuple[Any, Type | None, int]] = []

    def add(self, slot: int, value: Any, declared: Type | None, where: str) -> None:
        """Make word `slot` hold `value`."""
        if type(value) is NDArray and isinstance(declared, TensorType) and declared.shape:
            self._kept_tensor(slot, value, declared, where)
            return
        waiting = self._waiting
        waiting.append((value, declared, slot))
        while waiting:
            value, declared, slot = waiting.pop()
            if type(declared) is TensorType:
                self._tensor_value(slot, value, declared, where)
            elif type(declared) is TypeCall or type(declared) is GlobalTypeVar:
                self._constructed_value(slot, value, declared, where)
            elif declared is None and isinstance(value, NDArray):
                self._tensor(slot, np.asarray(value), value.dtype)
            else:
                self._other(slot, value, declared, where)

    def finish(self) -> Block:
        block = Block(self.words, self._relative, self._owners)
        for value, declared, offset in self._constructed:
            value._flattened = declared, block, block.address + offset
        return block

    def layout_of(self, value: Any, declared: Type, where: str = "") -> tuple[Type, Block, int]:
        """Lay out the one root, in the form that a value keeps: its type, block and address."""
        self.add(0, value, declared, where)
        block = self.finish()
        return declared, block, int(block.words[0])

    def _point(self, slot: int, offset: int) -> None:
        self.words[slot] = offset
        self._relative.append(slot)

    def _tensor_value(self, slot: int, value: Any, declared: TensorType, where: str) -> None:
        if word := _python_scalar(value, declared):
            self.words[slot] = word
        else:
            self._tensor(slot, as_tensor(value, declared, where), declared.dtype)

    def _tensor(self, slot: int, array: Array, dtype: str) -> None:
        if not array.shape and dtype in at.MARKS:
            self.words[slot] = as_immediate(array, dtype)
        else:
            self._point(slot, len(self.words) * at.WORD)
            self.words += tensor_words(intern_shape(array.shape, dtype).address, address_of(array))
            self._owners.append(array)

    def _kept_tensor(self, slot: int, value: NDArray, declared: TensorType, where: str) -> None:
        kept = value._flattened
        if kept is None or kept[0] is not declared:
            kept = value._flattened = declared, immortal_tensor(as_tensor(value, declared, where))
        self._owners.append(kept[1])
        self.words[slot] = kept[1].address

    def _record(self, slot: int, key: tuple[int, int], tag: int, fields: Any, types: Any) -> bool:
        """Point `slot` at the record for `key`. Returns whether it is new."""
        words = self.words
        start = len(words)
        words[slot] = offset = self._placed.setdefault(key, start * at.WORD)
        self._relative.append(slot)
        if offset != start * at.WORD:
            return False
        words += at.IMMORTAL, len(fields), tag
        for field, declared in zip(fields, types or repeat(None), strict=False):
            word = type(field) in (int, float) and _python_scalar(field, declared)
            if not word:
                self._waiting.append((field, declared, len(words)))
            words.append(word)
        return True

    def _constructed_value(self, slot: int, value: Any, declared: Type, where: str) -> None:
        kept = value._flattened if isinstance(value, ADT) else None
        if (kept is None or kept[0] is not declared) and not self._plain_data:
            kept = None
            if is_plain_data(declared):
                alone = Flattener(1, plain_data=True)  # so that it keeps no other argument alive
                with collector_paused():
                    kept = alone.layout_of(value, declared, where)
        if kept is not None and kept[0] is declared:
            self._owners.append(kept[1])
            self.words[slot] = kept[2]
            return
        case = None
        if isinstance(value, ADT):
            case = value.tag, value.constructor, len(value.fields), id(declared)
        if case not in self._cases:
            constructor = constructor_of(value, declared, where)
            self._cases[case] = constructor.tag, cached_field_types(constructor, declared)
        tag, types = self._cases[case]
        is_new = self._record(slot, (id(value), id(declared)), tag, value.fields, types)
        if is_new and self._plain_data:
            self._constructed.append((value, declared, self.words[slot]))

    def _other(self, slot: int, value: Any, declared: Type | None, where: str) -> None:
        key = id(value), id(declared)
        fields = tuple_fields(value)
        if isinstance(declared, TupleType) and fields is not None:
            if len(fields) == len(declared.fields):
                self._record(slot, key, at.TUPLE_TAG, fields, declared.fields)
                return
        elif isinstance(value, RefValue) and isinstance(declared, RefType | None):
            self._reference(slot, value, declared, where)
            return
        elif isinstance(value, Closure) and isinstance(declared, FuncType | None):
            if not isinstance(value, CapturedClosure):
                raise ArgumentError(f"{where}: this closure belongs to another kind of executor")
            if declared is not None:
                check_closure(value, declared, where)
            self.programs.append(value.program)
            self._record(slot, key, value.tag, value.captures, None)
            return
        elif declared is None:
            self._record(slot, key, value.tag, value.fields, None)
            return
        assert declared is not None
        raise ArgumentError(f"{where}: expected {describe(declared)}, got {describe_value(value)}")

    def _reference(self, slot: int, cell: RefValue, declared: RefType | None, where: str) -> None:
        if declared is not None and cell._type is not None:
            # A closure may have captured the cell, and its code relies on the type.
            try:
                Solver().unify(declared.value, cell._type)
            except Mismatch:
                expected, found = describe(declared), describe(RefType(cell._type))
                raise ArgumentError(f"{where}: expected {expected}, got {found}") from None
        content_type = cell._type if declared is None else declared.value
        if self._record(slot, (id(cell), 0), at.REF_TAG, [cell.value], [content_type]):
            self.references.append((cell, self.words[slot]))
        cell._type = content_type
