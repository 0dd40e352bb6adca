"""Pieces of program that builders, gradient rules and expansions share."""

from collections.abc import Callable, Iterable
from typing import Any, cast

import numpy as np

import relaylite.ops as ops
from relaylite.ir.dtypes import is_float
from relaylite.ir.expr import Expr, Tuple, TupleGetItem, TupleWrapper, const
from relaylite.ir.types import TupleType
from relaylite.ops.registry import typed
from relaylite.ops.shapes import rank_of, type_of


def as_tuple(data: Expr | TupleWrapper | Iterable[Expr]) -> Expr:
    """A builder's list of tensors, as one operand."""
    if isinstance(data, TupleWrapper):
        return data.astuple()
    return data if isinstance(data, Expr) else Tuple(data)


def members_of(data: Expr) -> list[Expr]:
    """The tensors in a typed tuple, each holding its type."""
    if isinstance(data, Tuple):
        return list(data.fields)
    types = cast(TupleType, data.checked_type).fields
    return [TupleGetItem(data, index).known_as(known) for index, known in enumerate(types)]


def lined_up(vector: Expr, axis: int, rank: int) -> Expr:
    """`vector`, shaped to broadcast along an axis."""
    following = rank - 1 - axis % rank
    return ops.expand_dims(vector, 1, following) if following else vector


def counting(x: Expr, axis: int) -> Expr:
    """0, 1, 2 and so on in int64, shaped to broadcast along an axis of `x`."""
    size = type_of(x).shape[axis]
    if isinstance(size, int):
        return lined_up(const(np.arange(size), "int64"), axis, rank_of(x))
    stop = ops.take(ops.shape_of(x, "int64"), const(axis % rank_of(x)))
    return lined_up(ops.arange(stop, dtype="int64"), axis, rank_of(x))


def in_reals(expansion: Callable[..., Expr]) -> Callable[..., Expr]:
    """An expansion for floats, extended to integers by computing in float64 and truncating."""

    def extended(*operands: Expr, **attributes: Any) -> Expr:
        dtype = type_of(operands[0]).dtype
        if is_float(dtype):
            return expansion(*operands, **attributes)
        reals = [typed(ops.cast(x, "float64")) for x in operands]
        return ops.cast(expansion(*reals, **attributes), dtype)

    return extended
