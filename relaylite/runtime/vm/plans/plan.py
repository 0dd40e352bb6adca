"""What a planner answers, and how that answer is laid out for native code."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from relaylite.ops.terms import Term
from relaylite.runtime.vm import layout as at
from relaylite.runtime.vm.memory import Block, Shape, in_order

#: So few elements are computed plainly and in order, as machine code does. See compiler/short.py.
SHORT = 16
_NO_NEW_MEMORY = (at.VIEW, at.PICK, at.OUTER_PRODUCT, at.GUARD)


def is_short_float64(shape: Shape) -> bool:
    """Whether its sums must be grouped as machine code groups them."""
    return shape.dtype == "float64" and shape.elements <= SHORT


class Guard(NamedTuple):
    """A kernel that is shown some operands of a call, and fails if the operator would."""

    reads: Sequence[int]
    kernel: int
    parameters: Sequence[Any] = ()
    parts: int = 1


@dataclass(slots=True)
class Plan:
    """How to compute a result. See Note [The kernel interface] in kernels/simd.py.

    `reads` and `guard` count the call's operands. Every other position counts the kernel's. With
    several results, the addresses of the further ones follow those of the operands.
    """

    kernel: int = 0
    parameters: Sequence[Any] = ()
    parts: int = 1
    kind: int = at.BY_KERNEL
    #: Roughly, multiply-adds. By default, the bytes of the largest operand or result.
    work: int | None = None
    #: The operands that the kernel is given, in order. By default, those whose values matter.
    reads: Sequence[int] | None = None
    #: Operands of the result's size, whose buffer the kernel can be given as `out`
    overwrites: Sequence[int] = ()
    #: The operand that `out` holds at first. If nothing else needs it, it is updated in place.
    starts_from: int | None = None
    #: Whether the kernel adds to `out`, which holds zeros or the other term of a following sum
    accumulates: bool = False
    #: Whether accumulating it costs no more than adding its result would
    sparse: bool = False
    #: Whether it adds its first operand to the slice of `out` that its second, an int64, numbers
    unpicks: bool = False
    #: If it transposes a matrix, the rows of that
    swaps_rows: int = 0
    #: Of an outer product: the plan for its factors exchanged, which gives its transpose
    swapped: "Plan | None" = None
    #: Operands that, known to be zero, make the result zero: any one, or all together
    zero_if_any: Sequence[int] = ()
    zero_if_all: Sequence[int] = ()
    #: Operands that, known to be zero, leave the first other one: both of a sum
    neutral: Sequence[int] = ()
    #: Up to half of SCRATCH_BYTES, from a cache line on
    scratch_bytes: int = 0
    guard: Guard | None = None
    #: Whether part i is element i, and reads only that element of an operand as large as the result
    flat: bool = False
    #: Of a flat map: one element. An operand with a single element stands for all.
    term: Term | None = None
    #: Of a view: bytes into its operand
    offset: int = 0
    #: Where the operator's type rule leaves it open
    result: Shape | None = None

    @property
    def is_sum(self) -> bool:
        return len(self.neutral) == 2 and self.term is not None and self.term.primitive == "+"


def view(offset: int = 0) -> Plan:
    """A result that is a stretch of the first operand's data."""
    return Plan(kind=at.VIEW, offset=offset, work=0)


def plan_words(
    plan: Plan, results: Sequence[Shape], operand_count: int, swapped: Block | None
) -> list[Any]:
    """A plan's record, for `packed`."""
    start = operand_count if plan.accumulates else plan.starts_from
    is_scalar = len(results) == 1 and results[0].is_immediate and start is None
    grows = not (plan.sparse or plan.starts_from is not None or plan.kind in _NO_NEW_MEMORY)
    return in_order(
        {
            at.KIND: plan.kind,
            at.RESULT: results[0].address,
            at.KERNEL: plan.kernel,
            at.PARAMETERS: tuple(plan.parameters),
            at.PARTS: plan.parts,
            at.OFFSET: plan.offset,
            at.WORK: plan.work or 0,
            at.GROWTH: sum(result.size for result in results) if grows else 0,
            at.READ_COUNT: operand_count,
            at.FURTHER_COUNT: len(results) - 1,
            at.FURTHER_RESULTS: [result.address for result in results[1:]] or 0,
            at.OVERWRITES: _bits(plan.overwrites),
            at.STARTS_FROM: -1 if start is None else start,
            at.ACCUMULATES: plan.accumulates,
            at.SPARSE: plan.sparse,
            at.UNPICKS: plan.unpicks,
            at.SWAPS_ROWS: plan.swaps_rows,
            at.SWAPPED: swapped or 0,
            at.IS_SUM: plan.is_sum,
            at.IS_SCALAR: plan.kind == at.GUARD or (plan.kind == at.BY_KERNEL and is_scalar),
            at.IS_KEPT: plan.kind == at.GUARD or len(results) > 1,
            at.PLAN_KEY - 1: 0,
        }
    )


def _bits(positions: Iterable[int]) -> int:
    """A word holds 63 of them. Leaving the others out only forgoes a short cut."""
    return sum(1 << position for position in set(positions) if position < 63)
