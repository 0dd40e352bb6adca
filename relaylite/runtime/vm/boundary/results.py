"""Rebuilds a finished call's values as Python objects that share nothing with the VM."""

from typing import Any

from relaylite.infer.diagnostics import describe
from relaylite.ir.errors import ExecutionError
from relaylite.ir.tensor import NDArray
from relaylite.ir.traversal import collector_paused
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
from relaylite.runtime.arguments import describe_value, shape_fits
from relaylite.runtime.values import ADT, ConstructorValue, RefValue
from relaylite.runtime.vm import layout as at
from relaylite.runtime.vm.boundary.flattening import CapturedClosure, cached_field_types
from relaylite.runtime.vm.machine import Machine
from relaylite.runtime.vm.memory import load, load_all


def is_simple(declared: Type, levels: int = 3) -> bool:
    """Whether a type is tensors in a few levels of tuples, as a gradient's is."""
    if isinstance(declared, TupleType) and levels:
        return all(is_simple(field, levels - 1) for field in set(declared.fields))
    return isinstance(declared, TensorType)


def read_simple(machine: Machine, value: int, declared: Any, name: str) -> Any:
    """A short cut for such a type: reading the result is much of a small call's cost."""
    if type(declared) is TensorType:
        return _tensor(machine, value, declared, name)
    fields = zip(load_all(value, at.FIELDS, len(declared.fields)), declared.fields, strict=True)
    return ADT(0, [read_simple(machine, field, part, name) for field, part in fields])


def _tensor(machine: Machine, value: int, declared: TensorType, name: str) -> NDArray:
    tensor = machine.take_tensor(value)
    if tensor.shape != declared.shape and not shape_fits(tensor.shape, declared.shape):
        expected, found = describe(declared), describe_value(tensor)
        raise ExecutionError(f"the result of @{name}: expected {expected}, got {found}")
    return tensor


class ResultReader:
    """Reads values breadth first. A type of None marks what only a closure can see."""

    def __init__(self, machine: Machine, programs: list[Any], name: str) -> None:
        self._machine, self._programs, self._name = machine, programs, name
        self._made: dict[tuple[int, int], Any] = {}
        self._unfilled: list[tuple[Any, int, Any]] = []

    @collector_paused()
    def read(self, root: int, declared: Type, given: list[tuple[RefValue, int]]) -> Any:
        """The value at `root`. The references that were `given`, by address, are updated too."""
        for cell, address in given:
            self._made[address, 0] = cell
            self._unfilled.append((cell, address, [cell._type]))
        result = self._value(root, declared)
        filled = []
        for _, address, types in self._unfilled:  # grows as it is read
            words = load_all(address, at.FIELDS, load(address, at.FIELD_COUNT))
            filled.append(tuple(map(self._value, words, types or [None] * len(words))))
        # Only now, so that an error leaves the caller's references as they were.
        for (holder, _, _), fields in zip(self._unfilled, filled, strict=True):
            if isinstance(holder, ADT):
                holder.fields = fields
            elif isinstance(holder, RefValue):
                (holder.value,) = fields
            else:
                holder.captures = fields
        return result

    def _value(self, value: int, declared: Type | None) -> Any:
        if type(declared) is TensorType:
            return _tensor(self._machine, value, declared, self._name)
        tag = at.TENSOR_TAG if value & 1 else load(value, at.TAG)
        if tag == at.TENSOR_TAG:
            return self._machine.take_tensor(value)
        if tag == at.REF_TAG:
            return self._reference(value, declared)
        key = value, id(declared)
        if key not in self._made:
            self._made[key], types = self._blank(tag, declared)
            self._unfilled.append((self._made[key], value, types))
        return self._made[key]

    def _reference(self, value: int, declared: Type | None) -> RefValue:
        is_new = (value, 0) not in self._made
        cell: RefValue = self._made.setdefault((value, 0), RefValue(None))
        now_typed = cell._type is None and isinstance(declared, RefType)
        if isinstance(declared, RefType):
            cell._type = declared.value
        if is_new or now_typed:  # the later, typed reading wins
            self._unfilled.append((cell, value, [cell._type]))
        return cell

    def _blank(self, tag: int, declared: Type | None) -> tuple[Any, Any]:
        """An object whose fields are still to be read, and their types."""
        if tag < at.TENSOR_TAG:
            closure = CapturedClosure(next(p for p in self._programs if -tag in p.code), tag)
            if isinstance(declared, FuncType):
                closure.checked_type = declared
            return closure, None
        if isinstance(declared, TypeCall | GlobalTypeVar):
            constructors = definition_of(declared).constructors
            constructor = constructors[tag - constructors[0].tag]
            return ConstructorValue(tag, (), constructor), cached_field_types(constructor, declared)
        return ADT(tag, ()), declared.fields if isinstance(declared, TupleType) else None
