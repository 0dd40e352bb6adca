"""Tensors known to be all zeros or all ones, and what operators make of them.

A rule applies only where the shapes are certain, so a mismatch of `Any` sizes still fails when the
program runs. No rule changes a value, except that a product with zeros is zeros even beside NaN or
infinity, and that a zero may lose or keep its sign differently.
"""

from collections.abc import Sequence
from typing import NamedTuple

from relaylite import ops
from relaylite.ir.dims import is_static
from relaylite.ir.expr import Call, Expr, const
from relaylite.ir.facts import Fails
from relaylite.ir.op import Op
from relaylite.ir.types import TensorType, Type
from relaylite.passes.framework.typed_nodes import has_static_shape


class Fill(NamedTuple):
    """`number` everywhere. If `type` has an open size, the atom `like` has the same shape."""

    number: int
    type: TensorType
    like: Expr | None = None

    def build(self) -> Expr:
        if self.like is not None:
            return (ops.ones_like if self.number else ops.zeros_like)(self.like)
        if not self.type.shape:
            return const(self.number, self.type.dtype)
        return (ops.ones if self.number else ops.zeros)(self.type.concrete_shape, self.type.dtype)


class Operand(NamedTuple):
    """What is known of an operand. Two with the same `like` atom have the same shape."""

    type: Type
    number: int | None
    like: Expr | None


class Same(NamedTuple):
    """The result is the operand at `position`, broadcast if its type is not the result's."""

    position: int


class Scalar(NamedTuple):
    """One number will do in place of the operand at `position`."""

    position: int


def simplify(op: Op, operands: Sequence[Operand], result: Type) -> Fill | Same | Scalar | None:
    """How a call of `op` can do without making zeros or ones."""
    if not isinstance(result, TensorType):
        return None
    facts = op.facts
    if facts.fill is not None:
        return _fill(facts.fill, result, operands[0] if operands else None)
    if all(operand.number is None for operand in operands):
        return None
    first, last = operands[0], operands[-1]
    certain = all(has_static_shape(t) for t in (result, *(operand.type for operand in operands)))
    if first.number is not None:
        if certain and facts.keeps_fills:
            return Fill(first.number, result)
        spreads = facts.converts and _is_scalar(first.type)
        if takes_second_shape(op) and (spreads or _same_shape(first, last)):
            return _fill(first.number, result, last)
    if certain and (facts.fails <= Fails.ON_SIZES or facts.sizing):
        for group in facts.linear:
            if len(group) == 1 and operands[group[0]].number == 0:
                return Fill(0, result)
    return _simplify_binary(op, operands, result, certain) if is_binary(op) else None


def takes_second_shape(op: Op) -> bool:
    """Whether an operator gives its first operand the shape of its second."""
    return op.facts.shaped_like == 1 and op.facts.idle_on_same_type


def is_binary(op: Op) -> bool:
    """Whether an operator is elementwise, and broadcasts two operands."""
    return op.facts.formula is not None and op.num_inputs == 2


def _simplify_binary(
    op: Op, operands: Sequence[Operand], result: TensorType, certain: bool
) -> Fill | Same | Scalar | None:
    identity, positions = op.facts.neutral or (None, ())
    fallback = None
    for position, (fill, other) in enumerate((operands, operands[::-1])):
        if fill.number is None:
            continue
        covered = (
            isinstance(other.type, TensorType)
            and other.type.shape == result.shape
            and (certain or _is_scalar(fill.type) or _same_shape(fill, other))
        )
        if fill.number == identity and position in positions and (covered or certain):
            if other.number is None or covered:
                return Same(1 - position)
            return Fill(other.number, result)
        if covered and (position,) in op.facts.linear and fill.number == 0:
            return _fill(0, result, other)
        if covered:
            fallback = Scalar(position)
    return fallback


def _fill(number: int, result: TensorType, model: Operand | None) -> Fill | None:
    if is_static(result.shape):
        return Fill(number, result)
    if model is None or model.like is None or model.like.known_type is not result:
        return None
    return Fill(number, result, model.like)


def _same_shape(first: Operand, second: Operand) -> bool:
    if first.type is not second.type:
        return False
    return has_static_shape(first.type) or (first.like is not None and first.like is second.like)


def _is_scalar(t: Type) -> bool:
    return isinstance(t, TensorType) and not t.shape


def copies_shape(call: Call) -> bool:
    """Whether an operator call's result has all of the shape of its second operand."""
    ranges = call.attrs.items() if call.attrs else ()  # reshape_like can copy a part of it
    return (
        isinstance(call.op, Op)
        and takes_second_shape(call.op)
        and all(bound == (0 if name.endswith("begin") else None) for name, bound in ranges)
    )
