"""Walking and rewriting types without the Python stack, visiting a shared part once."""

from collections.abc import Callable, Mapping, Sequence
from typing import cast

from relaylite.ir.errors import RelayError
from relaylite.ir.expr import Constructor
from relaylite.ir.types import (
    FuncType,
    RefType,
    TupleType,
    Type,
    TypeCall,
    TypeRelation,
    TypeVar,
    definition_of,
)


def type_post_order(root: Type, *, skip_ground: bool = False) -> list[Type]:
    """Each distinct type in `root`, parts first. `skip_ground` leaves out ground types."""
    if skip_ground and root.is_ground:
        return []
    order: list[Type] = []
    seen = {id(root)}
    stack = [(root, iter(root.parts))]
    while stack:
        for part in stack[-1][1]:
            if id(part) not in seen and not (skip_ground and part.is_ground):
                seen.add(id(part))
                stack.append((part, iter(part.parts)))
                break
        else:
            order.append(stack.pop()[0])
    return order


def with_parts(original: Type, parts: Sequence[Type]) -> Type:
    """A type of the same form as `original`, over new `parts`."""
    if all(new is old for new, old in zip(parts, original.parts, strict=True)):
        return original
    match original:
        case TupleType():
            return TupleType(parts)
        case RefType():
            return RefType(parts[0])
        case TypeCall():
            return TypeCall(parts[0], parts[1:])
        case TypeRelation():
            return TypeRelation(original.func, parts, original.num_inputs, original.attrs)
        case FuncType():
            first = len(original.type_params)
            result = first + len(original.arg_types)
            # A parameter that was replaced by a proper type is no longer a parameter.
            params = [part for part in parts[:first] if isinstance(part, TypeVar)]
            return FuncType(parts[first:result], parts[result], params, parts[result + 1 :])
    raise TypeError(f"a {type(original).__name__} cannot be rebuilt from its parts")


def rewrite_type(root: Type, replace: Callable[[Type], Type], *, skip_ground: bool = False) -> Type:
    """Rebuild `root` bottom-up, passing each rebuilt part through `replace`."""
    done: dict[int, Type] = {}
    for old in type_post_order(root, skip_ground=skip_ground):
        done[id(old)] = replace(with_parts(old, [done.get(id(part), part) for part in old.parts]))
    return done.get(id(root), root)


def type_rewriter(replace: Callable[[Type], Type]) -> Callable[[Type], Type]:
    """`rewrite_type` with a memory, for types that are parts of one another: each part of a chain
    of ever deeper types is rebuilt once, and not once for each type that contains it."""
    done: dict[int, tuple[Type, Type]] = {}  # The old type keeps its id from being reused.

    def rewrite(root: Type) -> Type:
        stack = [root]
        while stack:
            top = stack[-1]
            if missing := [part for part in top.parts if id(part) not in done]:
                stack += reversed(missing)
                continue
            if id(stack.pop()) not in done:
                parts = [done[id(part)][1] for part in top.parts]
                done[id(top)] = top, replace(with_parts(top, parts))
        return done[id(root)][1]

    return rewrite


def substitute_type(root: Type, replacements: Mapping[TypeVar, Type]) -> Type:
    """Replace type variables, all at once. One that `root` binds is replaced as well."""
    if root.is_ground or not replacements:
        return root
    by_type = cast(Mapping[Type, Type], replacements)
    return rewrite_type(root, lambda part: by_type.get(part, part), skip_ground=True)


def field_types(constructor: Constructor, adt: Type) -> tuple[Type, ...]:
    """The types of a constructor's fields in a value of type `adt`."""
    args = adt.args if isinstance(adt, TypeCall) else ()
    params = definition_of(constructor.belong_to).type_vars
    if len(args) != len(params):
        raise RelayError(f"{adt}: type arguments: expected {len(params)}, got {len(args)}")
    arguments = dict(zip(params, args, strict=True))
    return tuple(substitute_type(field, arguments) for field in constructor.inputs)
