"""Checks that a type is well made: that each of its parts has the kind that its place needs."""

from collections.abc import Iterable

from relaylite.infer.diagnostics import counted, describe
from relaylite.ir.errors import DiagnosticError
from relaylite.ir.module import IRModule
from relaylite.ir.type_traversal import type_post_order
from relaylite.ir.types import (
    FuncType,
    GlobalTypeVar,
    IncompleteType,
    Kind,
    Type,
    TypeCall,
    TypeData,
    TypeRelation,
    TypeVar,
)


def check_kind(t: Type, mod: IRModule | None = None) -> Kind:
    """The kind of `t`. Raises if a part of it, at any depth, has the wrong kind.

    Algebraic data types are looked up in `mod`, or without one in the module that defined them.
    """
    if not isinstance(t, Type):
        raise TypeError(f"check_kind: expected a type, got {type(t).__name__}")
    roots = [t]
    if isinstance(t, TypeData):
        roots += [field for constructor in t.constructors for field in constructor.inputs]
    for root in roots:
        for part in type_post_order(root):
            _check_parts(part, mod)
    return _kind_of(t)


def _kind_of(t: Type) -> Kind:
    if isinstance(t, TypeVar | GlobalTypeVar | IncompleteType):
        return t.kind
    if isinstance(t, TypeRelation):
        return Kind.Constraint
    return Kind.TypeData if isinstance(t, TypeData) else Kind.Type


def _check_parts(whole: Type, mod: IRModule | None) -> None:
    def expect(parts: Iterable[Type], kind: Kind) -> None:
        for part in parts:
            if _kind_of(part) != kind:
                raise DiagnosticError(
                    f"in {describe(whole)}: expected kind {kind.name}, "
                    f"got {describe(part)} of kind {_kind_of(part).name}"
                )

    if isinstance(whole, FuncType):
        expect((*whole.arg_types, whole.ret_type), Kind.Type)
        expect(whole.type_constraints, Kind.Constraint)
    elif isinstance(whole, TypeCall):
        expect([whole.func], Kind.AdtHandle)
        expect(whole.args, Kind.Type)
        _check_application(whole, mod)
    elif isinstance(whole, TypeData):
        expect([whole.header], Kind.AdtHandle)
        expect(whole.type_vars, Kind.Type)
        for constructor in whole.constructors:
            expect(constructor.inputs, Kind.Type)
            if constructor.belong_to is not whole.header:
                raise DiagnosticError(
                    f"type {whole.header.name_hint}: its constructor {constructor.name_hint} "
                    f"belongs to another type, {constructor.belong_to.name_hint}"
                )
    else:
        expect(whole.parts, Kind.Type)


def _check_application(call: TypeCall, mod: IRModule | None) -> None:
    header, definition = call.func, None
    if isinstance(header, GlobalTypeVar) and (mod is None or header in mod):
        definition = header.definition if mod is None else mod[header]
    if definition is None:
        raise DiagnosticError(f"in {describe(call)}: type {describe(header)} is not defined")
    if len(definition.type_vars) != len(call.args):
        raise DiagnosticError(
            f"in {describe(call)}: expected {counted(len(definition.type_vars), 'type argument')}, "
            f"got {len(call.args)}"
        )
