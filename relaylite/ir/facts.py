"""What passes, views and the VM may assume about an operator, in place of lists of names.

`defop` takes each field as a keyword, and a test holds each to the operator's reference. The
defaults promise nothing, so they suit an operator that a user registers.
"""

from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum
from typing import Any


class Fails(IntEnum):
    """When a well-typed call can raise. Each case takes in the one before."""

    NEVER = 0
    ON_SIZES = 1  # that typing did not know, or that leave an operand empty
    ON_INTEGERS = 2  # by dividing by zero
    ON_VALUES = 3  # such as an index out of range


class Movement(IntEnum):
    """How an operator that only moves elements places them. Each is a case of the one before."""

    NONE = 0
    COPY = 1  # each element of the result is one of an operand's, chosen by the shapes alone
    STRIDED = 2  # the reference gives a NumPy view of the first operand
    RESHAPE = 3  # every element, in order
    IDENTITY = 4  # the operand itself


@dataclass(frozen=True, slots=True)
class Facts:
    """Operands are given by position here, and by name to `defop`."""

    #: The operands of which only the shape and the dtype are read.
    shape_only: tuple[int, ...] = ()
    #: The operands whose values decide the result's shape. Those of `dyn.x` are attributes of `x`.
    sizing: tuple[int, ...] = ()
    #: (operands, **attributes) -> a small tensor, such as a count, that decides that shape. Calls
    #: for which it is equal share a plan, and the expansion is given its value as `measured`.
    measure: Callable[..., Any] | None = None
    #: The operand whose shape the result has (for `reshape_like`, with its default ranges).
    shaped_like: int | None = None
    fails: Fails = Fails.ON_VALUES
    movement: Movement = Movement.NONE
    #: The result is the one operand that is read, cast and broadcast.
    converts: bool = False
    #: A call whose result has the static type of its first operand gives that operand.
    idle_on_same_type: bool = False
    #: The number in every element of the result.
    fill: int | None = None
    #: Groups of operands, in each of which the operator is linear: "lhs rhs" for a product, and
    #: "lhs+rhs" for a sum. So the result is zero if a whole group is.
    linear: tuple[tuple[int, ...], ...] = ()
    #: A number, and the positions at which it leaves the other operand unchanged.
    neutral: tuple[int, tuple[int, ...]] | None = None
    commutative: bool = False
    #: The result is a sum of terms, which can be added straight into another tensor.
    accumulates: bool = False
    #: The result is the first operand with some elements changed, so it can be made in place.
    updates: bool = False
    #: (a term per operand, **attributes) -> one element of the result. See `ops.terms`.
    formula: Callable[..., Any] | None = None
    #: (typed operands, **attributes) -> the same call in other operators, or None. See
    #: `ops.expanding`.
    expansion: Callable[..., Any] | None = None
    #: The expansion and the gradient rule see float32 in place of float16.
    widens: bool = False

    @property
    def keeps_fills(self) -> bool:
        """Whether a first operand of all zeros or all ones gives a result of the same."""
        return (self.converts or self.movement > Movement.NONE) and 0 not in self.shape_only
