"""Converts between plain Python values and those that executors take and give.

Going in, the parameter's type says what a list means: a `List`, a tuple or a tensor. Only data
types are checked here, and the executor checks the rest. Arrays are copied in neither direction.
Executors' own values, references among them, go in as they are.
"""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from relaylite.api.data import Data, Frozen, data_class
from relaylite.infer.diagnostics import counted, describe
from relaylite.ir.errors import ArgumentError
from relaylite.ir.expr import Constructor
from relaylite.ir.tensor import NDArray
from relaylite.ir.traversal import Task, collector_paused, run
from relaylite.ir.type_traversal import field_types
from relaylite.ir.types import (
    GlobalTypeVar,
    IncompleteType,
    TensorType,
    TupleType,
    Type,
    TypeCall,
    TypeData,
    TypeVar,
    definition_of,
)
from relaylite.runtime.arguments import describe_value
from relaylite.runtime.values import ADT, Closure, ConstructorValue

#: The type of a value that has only its own form to go by.
OPEN = IncompleteType()
_UNFINISHED = object()


def list_constructors(data: TypeData) -> tuple[Constructor, Constructor] | None:
    """`Cons` and `Nil`, if `data` is called List and is one. A module may have its own copy."""
    if data.header.name_hint.lower() != "list" or len(data.constructors) != 2:
        return None
    nil, cons = sorted(data.constructors, key=lambda constructor: len(constructor.inputs))
    if nil.inputs or len(cons.inputs) != 2:
        return None
    is_tail = cons.inputs[1] in (data.header, data.header(*data.type_vars))
    return (cons, nil) if is_tail else None


class _DataType:
    """What a conversion needs to know of one data type, worked out once."""

    def __init__(self, adt: Type, *, is_open: bool = False) -> None:
        data = definition_of(adt)
        self.type = adt
        self.as_list = list_constructors(data)
        self.cases = {
            case.name_hint: (
                case,
                (OPEN,) * len(case.inputs) if is_open else field_types(case, adt),
            )
            for case in data.constructors
        }


class Converter:
    """Converts the values of one program. Where a type is left open, a list means the `List`
    among `definitions`, and a `Data` the constructor of its name."""

    def __init__(self, definitions: Iterable[TypeData]) -> None:
        self._candidates = [_DataType(data.header, is_open=True) for data in definitions]
        self._data_types: dict[Type, _DataType] = {}

    def inward(self, value: Any, declared: Type, where: str) -> Any:
        """`value` as an executor takes it. `where` names it in errors."""
        if isinstance(declared, TensorType) and type(value) is np.ndarray:
            return value
        with collector_paused():
            return run(_Inward(self, where).convert_all([value], [declared]))[0]

    def outward(self, value: Any) -> Any:
        """An executor's result as plain Python."""
        if isinstance(value, NDArray):
            return np.asarray(value)
        with collector_paused():
            return run(_Outward(self).convert_all([value]))[0]

    def data_type(self, adt: Type) -> _DataType:
        if adt not in self._data_types:
            self._data_types[adt] = _DataType(adt)
        return self._data_types[adt]

    def data_type_of(self, value: Data | list[Any], where: str) -> _DataType:
        found = [
            known
            for known in self._candidates
            if (known.as_list if isinstance(value, list) else value.name in known.cases)
        ]
        if len(found) != 1:
            count = "several types" if found else "no type"
            raise ArgumentError(f"{where}: the program has {count} for {_describe(value)}")
        return found[0]


class _Inward:
    """One argument's conversion. What was shared stays shared."""

    def __init__(self, converter: Converter, where: str) -> None:
        self._converter, self._where = converter, where
        self._done: dict[tuple[int, int], Any] = {}

    def convert_all(self, values: Sequence[Any], types: Sequence[Type]) -> Task[list[Any]]:
        converted = []
        for value, declared in zip(values, types, strict=True):
            if isinstance(declared, TensorType) and not isinstance(value, Data | Frozen):
                # A NumPy scalar adapts as a Python number does: `rng.integers` gives int64.
                value = value.item() if isinstance(value, np.generic) else value
            elif isinstance(value, Data | list | tuple | Frozen):
                key = id(value), id(declared)
                if key not in self._done:
                    self._done[key] = _UNFINISHED
                    self._done[key] = yield self._convert(value, declared)
                value = self._done[key]
                if value is _UNFINISHED:
                    raise ArgumentError(f"{self._where}: a list contains itself")
            elif isinstance(value, PlainClosure):
                value = value.closure
            elif isinstance(value, type) and issubclass(value, Data):
                name = value.__name__
                raise self._mismatch(declared, f"the constructor {name}: write {name}()")
            converted.append(value)
        return converted

    def _convert(self, value: Any, declared: Type) -> Task[Any]:
        if isinstance(value, Frozen):
            return self._frozen(value, declared)
        is_open = isinstance(declared, TypeVar | IncompleteType)
        if isinstance(declared, TupleType):
            if not isinstance(value, Data) and len(value) == len(declared.fields):
                return self._tuple(value, declared.fields)
        elif isinstance(value, tuple):
            if is_open:
                return self._tuple(value, [OPEN] * len(value))
        elif is_open:
            return self._constructed(value, self._converter.data_type_of(value, self._where))
        elif isinstance(declared, TypeCall | GlobalTypeVar):
            return self._constructed(value, self._converter.data_type(declared))
        raise self._mismatch(declared, _describe(value))

    def _frozen(self, frozen: Frozen, declared: Type) -> Task[Any]:
        # The VM keeps its own form on the value that it is given, so give it the same one again.
        target = declared if declared.is_ground else (declared, self._converter)
        kept = frozen._converted
        if kept[0] != target:
            (converted,) = yield from self.convert_all([frozen._value], [declared])
            kept = frozen._converted = target, converted
        return kept[1]

    def _tuple(self, fields: Sequence[Any], types: Sequence[Type]) -> Task[Any]:
        return tuple((yield from self.convert_all(fields, types)))

    def _constructed(self, value: Data | list[Any], adt: _DataType) -> Task[Any]:
        if isinstance(value, list):
            if adt.as_list is None:
                raise self._mismatch(adt.type, _describe(value))
            cons, nil = adt.as_list
            item_type = adt.cases[cons.name_hint][1][0]
            items = yield from self.convert_all(value, [item_type] * len(value))
            chain = ConstructorValue(nil.tag, (), nil)
            for item in reversed(items):
                chain = ConstructorValue(cons.tag, (item, chain), cons)
            return chain
        if value.name not in adt.cases:
            known = "a Python list" if adt.as_list else ", ".join(adt.cases)
            raise self._mismatch(adt.type, f"{_describe(value)}: give {known}")
        case, types = adt.cases[value.name]
        if len(value.fields) != len(types):
            expected = counted(len(types), "field")
            raise ArgumentError(
                f"{self._where}: {value.name} has {expected}, got {len(value.fields)}"
            )
        return ConstructorValue(case.tag, (yield from self.convert_all(value.fields, types)), case)

    def _mismatch(self, declared: Type, got: str) -> ArgumentError:
        return ArgumentError(f"{self._where}: expected {describe(declared)}, got {got}")


def _describe(value: Any) -> str:
    if isinstance(value, list):
        return f"a list of {counted(len(value), 'item')}"
    return f"the value {value.name}(...)" if isinstance(value, Data) else describe_value(value)


class _Outward:
    """One result's conversion. Shared tuples and `Data` stay shared, but each list is new."""

    def __init__(self, converter: Converter) -> None:
        self._converter = converter
        self._done: dict[int, Any] = {}
        self._is_list: dict[Constructor, bool] = {}

    def convert_all(self, values: Sequence[Any]) -> Task[list[Any]]:
        converted = []
        for value in values:
            if isinstance(value, NDArray):
                value = np.asarray(value)
            elif isinstance(value, Closure):
                value = PlainClosure(value, self._converter)
            elif id(value) in self._done:
                value = self._done[id(value)]
            elif isinstance(value, ADT):
                value = yield self._convert(value)
            converted.append(value)
        return converted

    def _convert(self, value: ADT) -> Task[Any]:
        case = value.constructor
        if case is not None and case not in self._is_list:
            self._is_list[case] = list_constructors(definition_of(case.belong_to)) is not None
        if case is not None and self._is_list[case]:
            items = []
            while value.fields:
                item, value = value.fields
                items.append(item)
            return (yield from self.convert_all(items))
        fields = yield from self.convert_all(value.fields)
        made = tuple(fields) if case is None else data_class(case.name_hint)(*fields)
        self._done[id(value)] = made
        return made


class PlainClosure:
    """A function that a program returned. It takes and gives plain values, and can go back in."""

    def __init__(self, closure: Closure, converter: Converter) -> None:
        self.closure = closure
        self._converter = converter

    def __call__(self, *args: Any) -> Any:
        types, converter = self.closure.checked_type.arg_types, self._converter
        if len(args) != len(types):
            expected = counted(len(types), "argument")
            raise ArgumentError(f"a closure: expected {expected}, got {len(args)}")
        values = [
            converter.inward(value, declared, f"argument {number} of a closure")
            for number, (value, declared) in enumerate(zip(args, types, strict=True), 1)
        ]
        return converter.outward(self.closure(*values))

    def __repr__(self) -> str:
        return f"<closure {describe(self.closure.checked_type)}>"
