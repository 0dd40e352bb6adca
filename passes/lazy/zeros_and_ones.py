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
from relaylite.ir.types import TensorType, Type
from relaylite.passes.framework.typed_nodes import has_static_shape

#: The operators that make such a tensor, and its number.
MAKERS = {"zeros": 0, "zeros_like": 0, "ones": 1, "ones_like": 1}
#: For each operator, the positions at which a number leaves the other operand unchanged.
IDENTITIES = {
    "add": (0, (0, 1)),
    "subtract": (0, (1,)),
    "multiply": (1, (0, 1)),
    "divide": (1, (1,)),
}
#: These give their first operand the shape of their second.
SHAPED_LIKE = frozenset({"broadcast_to_like", "collapse_sum_like", "reshape_like"})

_REARRANGING = frozenset(
    [
        "broadcast_to",
        "broadcast_to_like",
        "cast",
        "cast_like",
        "contrib_reverse_reshape",
        "copy",
        "expand_dims",
        "nn.batch_flatten",
        "repeat",
        "reshape",
        "reshape_like",
        "reverse",
        "squeeze",
        "stop_gradient",
        "strided_slice",
        "tile",
        "transpose",
    ]
)
_SUMMING = frozenset({"sum", "cumsum", "collapse_sum_like", "collapse_sum_to"})
_PRODUCTS = frozenset({"multiply", "nn.dense", "nn.matmul", "nn.batch_matmul"})
BROADCASTING = frozenset(
    [
        "add",
        "subtract",
        "multiply",
        "divide",
        "power",
        "maximum",
        "minimum",
        "equal",
        "not_equal",
        "less",
        "less_equal",
        "greater",
        "greater_equal",
    ]
)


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


def simplify(name: str, operands: Sequence[Operand], result: Type) -> Fill | Same | Scalar | None:
    """How a call of the operator `name` can do without making zeros or ones."""
    if not isinstance(result, TensorType):
        return None
    if name in MAKERS:
        return _fill(MAKERS[name], result, operands[0] if operands else None)
    if all(operand.number is None for operand in operands):
        return None
    first, last = operands[0], operands[-1]
    certain = all(has_static_shape(t) for t in (result, *(operand.type for operand in operands)))
    if first.number is not None:
        if certain and (name in _REARRANGING or (name in _SUMMING and first.number == 0)):
            return Fill(first.number, result)
        spreads = name == "broadcast_to_like" and _is_scalar(first.type)
        if name in SHAPED_LIKE and (spreads or _same_shape(first, last)):
            return _fill(first.number, result, last)
    if certain and name in _PRODUCTS and 0 in (first.number, last.number):
        return Fill(0, result)
    return _simplify_binary(name, operands, result, certain) if name in BROADCASTING else None


def _simplify_binary(
    name: str, operands: Sequence[Operand], result: TensorType, certain: bool
) -> Fill | Same | Scalar | None:
    identity, positions = IDENTITIES.get(name, (None, ()))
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
        if covered and name == "multiply" and fill.number == 0:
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
    return str(call.op) in SHAPED_LIKE and all(
        bound == (0 if name.endswith("begin") else None) for name, bound in ranges
    )
