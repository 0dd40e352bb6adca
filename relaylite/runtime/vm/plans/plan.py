"""What a planner is asked, what it answers, and how that answer is laid out for native code."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from relaylite.ir.op import Op
from relaylite.runtime.vm import layout as at
from relaylite.runtime.vm.memory import Block, Shape, in_order, packed


class Request(NamedTuple):
    """One call to plan. The operator's type rule has accepted the operands, and the result is not
    empty. `field` picks one tensor of a tuple result."""

    op: Op
    attributes: dict[str, Any]
    operands: list[Shape]
    result: Shape
    field: int | None


class Guard(NamedTuple):
    """A kernel that is shown one operand of the call, and fails if the operator would."""

    position: int
    kernel: int
    parameters: Sequence[Any] = ()
    parts: int = 1


@dataclass(slots=True)
class Plan:
    """How to compute one result. See Note [The kernel interface] in kernels/simd.py.

    `reads` and `guard` count the call's operands. Every other position counts the kernel's.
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
    #: Operands any one of which, known to be zero, makes the result zero
    zero_if_any: Sequence[int] = ()
    #: Operands that, known to be zero, leave the other: both of a sum, the second of a difference
    neutral: Sequence[int] = ()
    #: Whether the kernel adds to `out`, which holds zeros or the other term of a following sum
    accumulates: bool = False
    #: Whether accumulating it costs no more than adding its result would
    sparse: bool = False
    guard: Guard | None = None
    #: Of a view: bytes into its operand
    offset: int = 0
    #: Of a constant: its tensor, unless that is zero
    value: Block | None = None
    #: Filled in for the planner
    result: Shape | None = None


def view(offset: int = 0) -> Plan:
    """A result that is a stretch of the first operand's data."""
    return Plan(kind=at.VIEW, offset=offset, zero_if_any=(0,), work=0)


def assembled(plan: Plan, key: Sequence[int]) -> Block:
    """A plan as native code reads it. `key` lists the addresses of its operands' shapes."""
    assert plan.result is not None
    reads = list(range(len(key)) if plan.reads is None else plan.reads)
    fields: dict[int, Any] = {
        at.KIND: plan.kind,
        at.RESULT: plan.value or plan.result.address,
        at.KERNEL: plan.kernel,
        at.PARAMETERS: tuple(plan.parameters),
        at.PARTS: plan.parts,
        at.OFFSET: plan.offset,
        at.WORK: plan.work or 0,
        at.EAGER: not plan.accumulates,  # it waits to see whether a sum follows
        at.READ_COUNT: len(reads),
        at.READS: 0 if reads == list(range(len(key))) else reads,
        at.OVERWRITES: _bits(plan.overwrites),
        at.ZERO_IF_ANY: _bits(plan.zero_if_any),
        at.NEUTRAL: _bits(plan.neutral),
        at.ACCUMULATES: plan.accumulates,
        at.SPARSE: plan.sparse,
    }
    if plan.neutral:
        fields[at.RESHAPE] = assembled(Plan(kind=at.VIEW, result=plan.result), ())
    if plan.guard:
        fields[at.GUARDED], kernel, parameters, parts = plan.guard
        fields[at.GUARD] = assembled(Plan(kernel, parameters, parts, result=plan.result), ())
    return packed(in_order(fields | dict(enumerate([*key, 0], at.OPERAND_SHAPES))))


def _bits(positions: Iterable[int]) -> int:
    """A word holds 63 of them. Leaving the others out only forgoes a short cut."""
    return sum(1 << position for position in set(positions) if position < 63)
