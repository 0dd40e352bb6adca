"""Computes an operator call ahead of time, where that is safe and the result is not too large."""

import math
from collections.abc import Sequence

from relaylite import ops
from relaylite.ir.attrs import Attrs
from relaylite.ir.dims import is_static
from relaylite.ir.op import Op
from relaylite.ir.tensor import Array
from relaylite.ir.types import TensorType, TupleType, Type

Folded = Array | tuple[Array, ...]

#: The most elements in a constant that is larger than its operands together.
MAX_GROWTH = 65_536
#: The most elements in a constant that repeats one number. Executors keep such tensors lazy.
MAX_FILL = 64


def fold_call(op: Op, operands: Sequence[Folded], attrs: Attrs | None) -> Folded | None:
    """The call's result, or None if it is better left until the program runs."""
    if op.is_stateful:
        return None
    try:
        size = _size(ops.result_type(op, [_type_of(operand) for operand in operands], attrs))
        given = sum(map(element_count, operands))
        is_fill = op.facts.fill is not None or "fill_value" in (x.name for x in op.arguments)
        if size > (MAX_FILL if is_fill else max(MAX_GROWTH, given)):
            return None
        result: Folded = ops.evaluate(op, operands, attrs)
    except Exception:
        # A user's operator may raise anything. It will again, if the call is reached.
        return None
    return result


def element_count(value: Folded) -> int:
    return sum(field.size for field in value) if isinstance(value, tuple) else value.size


def _type_of(value: Folded) -> Type:
    if isinstance(value, tuple):
        return TupleType(map(_type_of, value))
    return TensorType(value.shape, value.dtype)


def _size(result: Type) -> float:
    tensors = result.fields if isinstance(result, TupleType) else (result,)
    return sum(
        math.prod(t.concrete_shape)
        if isinstance(t, TensorType) and is_static(t.shape)
        else math.inf
        for t in tensors
    )
