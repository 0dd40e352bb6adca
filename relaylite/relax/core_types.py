"""Translates types between Relax and the core, and types the core code that operators lower to."""

from relaylite import ops
from relaylite.ir import expr as core
from relaylite.ir import types as core_types
from relaylite.ir.dims import ANY, Shape
from relaylite.ir.op import Op
from relaylite.ir.traversal import Task, post_order, run
from relaylite.relax.types import (
    UNKNOWN_RANK,
    FuncType,
    ShapeType,
    TensorType,
    TupleType,
    Type,
    each,
)


def to_core(root: Type, *, keep_sizes: bool = False) -> core_types.Type | None:
    """The core's type for a value, or None if a rank or a dtype is unknown.

    A shape becomes a vector of int64. A symbolic size becomes `Any`, unless `keep_sizes`.
    """
    done: dict[Type, core_types.Type | None] = {}

    def visit(ty: Type) -> Task[core_types.Type | None]:
        if isinstance(ty, TensorType) and ty.ndim != UNKNOWN_RANK and ty.dtype:
            dims = ty.dims or (ANY,) * ty.ndim
            return core_types.TensorType(dims if keep_sizes else blurred(dims), ty.dtype)
        if isinstance(ty, ShapeType) and ty.ndim != UNKNOWN_RANK:
            return core_types.TensorType((ty.ndim,), "int64")
        if isinstance(ty, TupleType | FuncType) and ty not in done:
            parts = yield from each(visit, ty.parts)
            if any(part is None for part in parts):
                done[ty] = None
            elif isinstance(ty, TupleType):
                done[ty] = core_types.TupleType(parts)
            else:
                done[ty] = core_types.FuncType(parts[:-1], parts[-1])
        return done.get(ty)

    return run(visit(root))


def blurred(dims: Shape) -> Shape:
    """`dims` with `Any` for each symbolic size."""
    return tuple(dim if isinstance(dim, int) else ANY for dim in dims)


def from_core(result: core_types.Type) -> Type:
    """Relax's type for the result of an operator: a tensor, or a tuple of tensors."""
    if isinstance(result, core_types.TensorType):
        return TensorType(result.shape, result.dtype)
    return TupleType(map(from_core, result.parts))


def typed(root: core.Expr) -> core.Expr:
    """`root`, with the type of each node filled in. Its variables must hold theirs."""
    for node in post_order(root):
        if node.known_type is not None or isinstance(node, Op):
            continue
        if isinstance(node, core.Call) and isinstance(node.op, Op):
            operands = [operand.checked_type for operand in node.args]
            node.known_as(ops.result_type(node.op, operands, node.attrs))
        elif isinstance(node, core.Tuple):
            node.known_as(core_types.TupleType(field.checked_type for field in node.fields))
        elif isinstance(node, core.TupleGetItem):
            node.known_as(node.tuple_value.checked_type.parts[node.index])
    return root
