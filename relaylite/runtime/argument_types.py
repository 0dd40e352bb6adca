"""Finds the types at which a polymorphic function is called, from the values passed to it."""

from collections.abc import Sequence
from typing import Any

from relaylite.infer.solver import Mismatch, Solver
from relaylite.ir.errors import ArgumentError
from relaylite.ir.module import IRModule, UndefinedName
from relaylite.ir.tensor import NDArray
from relaylite.ir.type_traversal import field_types, substitute_type
from relaylite.ir.types import (
    UNIT,
    FuncType,
    IncompleteType,
    RefType,
    TensorType,
    TupleType,
    Type,
    TypeCall,
    definition_of,
)
from relaylite.runtime.arguments import as_array, constructor_of, describe_value, tuple_fields
from relaylite.runtime.boundary import SCALAR_TYPES
from relaylite.runtime.values import ADT, Closure, RefValue


def argument_types(
    signature: FuncType, values: Sequence[Any], places: Sequence[str], mod: IRModule
) -> tuple[Type, ...]:
    """The parameter types of `signature`, with all that it leaves open filled in from `values`.

    A value is read only as far as something is still open; the program checks the rest. Python
    numbers speak last, since they can take any dtype. What no value fixes becomes the unit type.
    """
    solver = Solver()
    choice = {param: solver.unknown() for param in signature.type_params}
    params = [substitute_type(param, choice) for param in signature.arg_types]
    numbers: list[tuple[Type, Type]] = []
    seen: dict[tuple[int, int], object] = {}
    stack = list(zip(values, params, places, strict=True))[::-1]
    while stack:
        value, t, where = stack.pop()
        t = solver.resolve(t)
        if not solver.unknowns_in(t) or (id(value), id(t)) in seen:
            continue
        seen[id(value), id(t)] = value, t
        if type(value) in SCALAR_TYPES:
            numbers.append((t, SCALAR_TYPES[type(value)]))
            continue
        try:
            if isinstance(t, IncompleteType | FuncType):
                solver.unify(t, _outline(value, solver, mod, where))
        except Mismatch:
            continue  # The program refuses the value, and says why.
        parts = _parts(value, solver.head(t), where)
        stack += [(part, part_type, where) for part, part_type in reversed(parts)]
    for t, default in sorted(numbers, key=lambda number: number[1] is not SCALAR_TYPES[float]):
        if isinstance(solver.head(t), IncompleteType):
            solver.unify(t, default)
    for unknown in solver.unknowns_in(*params):
        solver.solve(unknown, UNIT)
    return tuple(solver.resolve(param) for param in params)


def _outline(value: Any, solver: Solver, mod: IRModule, where: str) -> Type:
    """The type of `value`, with unknowns for the types of the values inside it."""
    if (fields := tuple_fields(value)) is not None:
        return TupleType(solver.unknown() for _ in fields)
    if isinstance(value, RefValue):
        return RefType(solver.unknown())
    if isinstance(value, Closure):
        return value.checked_type
    if not isinstance(value, ADT):
        tensor = as_array(value, "a value that a program can take", where)
        try:
            return TensorType(tensor.shape, NDArray(tensor.flat[:0]).dtype)
        except ArgumentError as error:
            raise ArgumentError(f"{where}: {error}") from None
    try:
        header = mod.get_constructor(value.tag).belong_to
    except UndefinedName:
        if value.constructor is None:
            message = f"the module has no constructor for {describe_value(value)}"
            raise ArgumentError(f"{where}: {message}") from None
        header = value.constructor.belong_to
    return TypeCall(header, [solver.unknown() for _ in definition_of(header).type_vars])


def _parts(value: Any, t: Type, where: str) -> list[tuple[Any, Type]]:
    if isinstance(t, TupleType):
        return list(zip(tuple_fields(value) or (), t.fields, strict=False))
    if isinstance(t, TypeCall):
        constructor = constructor_of(value, t, where)
        return list(zip(value, field_types(constructor, t), strict=True))
    if isinstance(t, RefType) and isinstance(value, RefValue):
        return [(value.value, t.value)]
    return []
