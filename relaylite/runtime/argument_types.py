"""Finds the types at which a polymorphic function is called, from the values passed to it."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from relaylite.infer.solver import Mismatch, Solver
from relaylite.ir.errors import ArgumentError
from relaylite.ir.module import UndefinedName
from relaylite.ir.type_traversal import substitute_type
from relaylite.ir.types import (
    UNIT,
    FuncType,
    GlobalTypeVar,
    IncompleteType,
    RefType,
    TupleType,
    Type,
    TypeCall,
    definition_of,
)
from relaylite.runtime.arguments import SCALAR_TYPES, describe_value, tensor_type_of, tuple_fields
from relaylite.runtime.crossing import Place, located
from relaylite.runtime.forms import RecordForm, Spelling, list_constructors
from relaylite.runtime.values import ADT, Named, RefValue, Snapshot


def argument_types(
    signature: FuncType, values: Sequence[Any], places: Sequence[Place], spelling: Spelling
) -> tuple[Type, ...]:
    """The parameter types of `signature`, with all that it leaves open filled in from `values`.

    A value is read only as far as something is still open; the program checks the rest. Python
    numbers speak last, since they can take any dtype. What no value fixes becomes the unit type.
    """
    solver, passing = Solver(), Spelling(spelling.mod)  # for the forms of unfinished types
    choice = {param: solver.unknown() for param in signature.type_params}
    params = [substitute_type(param, choice) for param in signature.arg_types]
    numbers: set[tuple[Type, Type]] = set()
    seen: dict[tuple[int, int], object] = {}
    # A trail is a place, or a step and the trail before it.
    stack: list[tuple[Any, Type, Any]] = list(zip(values, params, places, strict=True))[::-1]
    while stack:
        value, t, trail = stack.pop()
        value, t = value._value if isinstance(value, Snapshot) else value, solver.resolve(t)
        if t.is_ground or not solver.unknowns_in(t) or (id(value), id(t)) in seen:
            continue
        seen[id(value), id(t)] = value, t
        if type(value) in SCALAR_TYPES:
            numbers.add((t, SCALAR_TYPES[type(value)]))
            continue
        try:
            if isinstance(t, IncompleteType | FuncType):
                with suppress(Mismatch):  # The program refuses the value, and says why.
                    solver.unify(t, _outline(value, solver, spelling))
            t = solver.head(t)
            if isinstance(t, RefType) and isinstance(value, RefValue):
                stack.append((value.value, t.value, (".value", trail)))
            elif isinstance(form := passing.form(t), RecordForm):
                case, fields = form.split(value)
                parts = enumerate(zip(fields, case.forms, strict=False))
                stack += [(x, part.type, (case.step(n), trail)) for n, (x, part) in parts][::-1]
        except ArgumentError as error:
            steps = []
            while not isinstance(trail, Place):
                step, trail = trail
                steps.append(step)
            raise located(error, trail, steps[::-1]) from None
    widest_first: list[Type] = [SCALAR_TYPES[kind] for kind in (float, int, bool)]
    for t, default in sorted(numbers, key=lambda number: widest_first.index(number[1])):
        if isinstance(solver.head(t), IncompleteType):
            solver.unify(t, default)
    for unknown in solver.unknowns_in(*params):
        solver.solve(unknown, UNIT)
    return tuple(solver.resolve(param) for param in params)


def _outline(value: Any, solver: Solver, spelling: Spelling) -> Type:
    """The type of `value`, with unknowns for the types of the values inside it."""
    is_list = isinstance(value, list) and spelling.build_list is not None
    if not is_list and (fields := tuple_fields(value)) is not None:
        return TupleType(solver.unknown() for _ in fields)
    if isinstance(value, RefValue):
        return RefType(solver.unknown())
    if isinstance(declared := getattr(value, "checked_type", None), FuncType):
        return declared
    if not is_list and not isinstance(value, ADT | Named):
        return tensor_type_of(value)
    header = _data_type(value, spelling)
    return TypeCall(header, [solver.unknown() for _ in definition_of(header).type_vars])


def _data_type(value: ADT | Named | list[Any], spelling: Spelling) -> GlobalTypeVar:
    definitions = spelling.mod.type_definitions.items()
    if isinstance(value, ADT):
        try:
            return spelling.mod.get_constructor(value.tag).belong_to
        except UndefinedName:
            found = [value.constructor.belong_to] if value.constructor else []
    elif isinstance(value, list):
        found = [header for header, data in definitions if list_constructors(data)]
    else:
        found = [
            h for h, d in definitions if any(c.name_hint == value.name for c in d.constructors)
        ]
    if len(found) != 1:
        count = "several types" if found else "no type"
        raise ArgumentError(f"the program has {count} for {describe_value(value)}")
    return found[0]
