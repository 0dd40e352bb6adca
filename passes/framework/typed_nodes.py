"""Questions about types that several passes ask, and copies of code at other types."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeGuard
from typing import TypeVar as TypeParameter

from relaylite.ir.dims import is_static
from relaylite.ir.expr import Call, Expr, Function, Var
from relaylite.ir.traversal import with_children
from relaylite.ir.type_traversal import rewrite_type, type_post_order
from relaylite.ir.types import UNIT, FuncType, IncompleteType, TensorType, Type, TypeVar

E = TypeParameter("E", bound=Expr)


def changes_type(var: Var, value: Expr) -> bool:
    """Whether binding `value` to `var` does work, such as widening a size to `Any`."""
    declared = var.type_annotation
    actual = value.known_type or (value.type_annotation if isinstance(value, Var) else None)
    return declared is not None and actual is not None and declared != actual


def has_open_size(root: Type) -> bool:
    """Whether a tensor anywhere in the type has a size that is known only at run time."""
    return any(isinstance(t, TensorType) and not is_static(t.shape) for t in type_post_order(root))


def has_static_shape(t: Type | None) -> TypeGuard[TensorType]:
    return isinstance(t, TensorType) and is_static(t.shape)


def is_polymorphic(t: Type | None) -> bool:
    return isinstance(t, FuncType) and bool(t.type_params)


def signature_of(function: Expr) -> FuncType:
    """The type of a function value that has been inferred."""
    assert isinstance(function.known_type, FuncType)
    return function.known_type


def match_types(pairs: Iterable[tuple[Type | None, Type | None]]) -> dict[Type, Type]:
    """What the type variables and unknowns of each first type stand for in the second."""
    pending, seen = list(pairs), set()
    solutions: dict[Type, Type] = {}
    while pending:
        pattern, instance = pending.pop()
        if pattern is None or instance is None or pattern.is_ground or id(pattern) in seen:
            continue
        if is_polymorphic(instance):
            continue
        seen.add(id(pattern))
        if isinstance(pattern, TypeVar | IncompleteType):
            solutions[pattern] = instance
        elif len(pattern.parts) == len(instance.parts):
            pending += zip(pattern.parts, instance.parts, strict=True)
    return solutions


def substitution(replacements: Mapping[Any, Type]) -> Callable[[Type], Type]:
    """A function that replaces these type variables and unknowns in a type."""
    return lambda t: rewrite_type(t, lambda part: replacements.get(part, part), skip_ground=True)


def grounded(of: Type, bindings: Mapping[Type, Type] | None = None) -> Type:
    """`of` under `bindings`. A type that nothing determines, such as the element of an empty list,
    becomes `()`."""
    chosen = bindings or {}

    def replace(part: Type) -> Type:
        return chosen.get(part) or (UNIT if isinstance(part, IncompleteType) else part)

    return rewrite_type(of, replace, skip_ground=True)


def fresh_type_params(params: Iterable[TypeVar]) -> dict[TypeVar, TypeVar]:
    return {param: TypeVar(param.name_hint, param.kind) for param in params}


def retyped_var(var: Var, convert: Callable[[Type], Type]) -> Var:
    """A new variable of the same name, whose annotation has gone through `convert`."""
    return Var(var.name_hint, var.type_annotation and convert(var.type_annotation), var.span)


def retyped_copy(
    node: Expr, parts: Sequence[Expr], binders: Sequence[Var], convert: Callable[[Type], Type]
) -> Expr:
    """`with_children`, and the types that the node itself spells out go through `convert`."""
    copy: Expr
    if isinstance(node, Call) and node.type_args:
        copy = Call(parts[0], parts[1:], node.attrs, map(convert, node.type_args))
    elif isinstance(node, Function) and node.ret_type:
        copy = Function(binders, parts[0], convert(node.ret_type), node.type_params, node.attrs)
    else:
        return with_children(node, parts, binders)
    return placed(copy, node)


def placed(copy: E, original: Expr) -> E:
    """`copy`, with the place of `original` in the source."""
    copy.span, copy.origin = original.span, original.origin
    return copy
