"""How values enter and leave the reference evaluator: checked against a type, and copied.

Inside, values have the same classes as outside. Copying both ways keeps the caller's arrays, the
program's constants and its results apart. A reference is never copied, since both sides must see
each other's writes: its contents are replaced instead.
"""

from collections.abc import Callable
from typing import Any

from relaylite.infer.diagnostics import describe
from relaylite.infer.solver import Mismatch, Solver
from relaylite.ir.errors import ArgumentError
from relaylite.ir.expr import Constructor
from relaylite.ir.tensor import NDArray
from relaylite.ir.traversal import Task, run
from relaylite.ir.type_traversal import field_types
from relaylite.ir.types import (
    FuncType,
    GlobalTypeVar,
    RefType,
    TensorType,
    TupleType,
    Type,
    TypeCall,
)
from relaylite.runtime.arguments import (
    as_array,
    as_tensor,
    constructor_of,
    describe_value,
    tuple_fields,
)
from relaylite.runtime.values import ADT, Closure, ConstructorValue, RefValue


class Crossing:
    """One passage of values across the boundary. What was shared stays shared.

    `convert_function(value, type)` gives a function value its form on the other side, or None if
    the value is no function.
    """

    def __init__(self, convert_function: Callable[[Any, FuncType], Any]) -> None:
        #: The references met so far, each with its type and place.
        self.references: list[tuple[RefValue, Type, str]] = []
        self._convert_function = convert_function
        self._copies: dict[tuple[int, int], tuple[Any, ...]] = {}
        self._field_types: dict[tuple[Constructor, int], tuple[Type, ...]] = {}

    def copy(self, value: Any, t: Type, where: str) -> Any:
        return run(self._copy(value, t, where))

    def _copy(self, value: Any, t: Type, where: str) -> Task[Any]:
        key = id(value), id(t)
        if key in self._copies:
            return self._copies[key][0]
        copy: Any = None
        if isinstance(t, TensorType):
            copy = NDArray(as_tensor(value, t, where).copy())
        elif isinstance(t, TupleType):
            fields = tuple_fields(value)
            if fields is not None and len(fields) == len(t.fields):
                copy = ADT(0, (yield from self._copy_all(fields, t.fields, where)))
        elif isinstance(t, TypeCall | GlobalTypeVar):
            maker = constructor_of(value, t, where)
            if (maker, id(t)) not in self._field_types:
                self._field_types[maker, id(t)] = field_types(maker, t)
            copies = yield from self._copy_all(value, self._field_types[maker, id(t)], where)
            copy = ConstructorValue(maker.tag, copies, maker)
        elif isinstance(t, RefType):
            if isinstance(value, RefValue):
                copy = value
                self._copies[key] = copy, value, t  # A reference can lead back to itself.
                self.references.append((value, t, where))
                value.value = yield self._copy(value.value, t.value, where)
        elif isinstance(t, FuncType):
            if isinstance(value, Closure):
                check_closure(value, t, where)
            copy = self._convert_function(value, t)
        else:
            copy = yield from self._copy_opaque(value, t, where)
        if copy is None:
            raise ArgumentError(f"{where}: expected {describe(t)}, got {describe_value(value)}")
        self._copies[key] = copy, value, t
        return copy

    def _copy_all(self, values: Any, types: tuple[Type, ...], where: str) -> Task[list[Any]]:
        copies = []
        for value, t in zip(values, types, strict=True):
            copies.append((yield self._copy(value, t, where)))
        return copies

    def _copy_opaque(self, value: Any, t: Type, where: str) -> Task[Any]:
        """A value of a type variable, which a polymorphic closure can only hand back."""
        if isinstance(value, RefValue | Closure):
            return value
        if isinstance(value, ADT | tuple):
            fields = yield from self._copy_all(value, (t,) * len(value), where)
            if isinstance(value, ConstructorValue):
                return ConstructorValue(value.tag, fields, value.constructor)
            return ADT(value.tag if isinstance(value, ADT) else 0, fields)
        if type(value) in SCALAR_TYPES:
            return NDArray(as_tensor(value, SCALAR_TYPES[type(value)], where))
        return NDArray(as_array(value, "a value", where).copy())


#: The type of a Python number that nothing else gives one.
SCALAR_TYPES: dict[type, TensorType] = {
    bool: TensorType((), "bool"),
    int: TensorType((), "int32"),
    float: TensorType((), "float32"),
}


def check_closure(closure: Closure, expected: FuncType, where: str) -> None:
    """Raise unless `closure` can be used as an `expected`."""
    try:
        Solver().unify(expected, closure.checked_type)
    except Mismatch:
        got = describe(closure.checked_type)
        raise ArgumentError(f"{where}: expected {describe(expected)}, got {got}") from None
