"""Says which static types need checking at run time.

Typing lets a tensor with an `Any` dimension pass for a static one. So lowering checks a value that
arrives from elsewhere (a parameter, a field, a call or a branch) against its variable's type, but
only if the program has a dynamic type that could pass for that one.
"""

from collections.abc import Iterable

from relaylite.ir.dims import is_static
from relaylite.ir.expr import Function
from relaylite.ir.traversal import post_order
from relaylite.ir.type_traversal import type_post_order
from relaylite.ir.types import TensorType, TupleType, Type


def dynamic_types(functions: Iterable[Function]) -> list[TensorType]:
    """The tensor types with an unknown dimension that occur in typed functions."""
    types = {id(t): t for root in functions for node in post_order(root) if (t := node.known_type)}
    parts = type_post_order(TupleType(list(types.values())))
    return [part for part in parts if isinstance(part, TensorType) and not is_static(part.shape)]


def may_pass_for(dynamic: TensorType, declared: Type | None) -> bool:
    """Whether typing accepts `dynamic` as `declared`, though its actual sizes may not fit."""
    if not isinstance(declared, TensorType) or declared.dtype != dynamic.dtype:
        return False
    if len(declared.shape) != len(dynamic.shape):
        return False
    sizes = zip(dynamic.shape, declared.shape, strict=True)
    promised = [(given, size) for given, size in sizes if isinstance(size, int)]
    known = [given == size for given, size in promised if isinstance(given, int)]
    return all(known) and len(known) < len(promised)
