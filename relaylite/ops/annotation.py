"""Operators that return their operand, a tensor or a tuple, and tell a pass something about it."""

from relaylite.ir.facts import Movement
from relaylite.ops.registry import OpPattern, defop
from relaylite.ops.unary import UnaryBuilder, unary_builder

__all__ = ["checkpoint", "stop_fusion", "stop_gradient"]


def _identity(name: str, description: str, *, passes_gradient: bool = True) -> UnaryBuilder:
    op = defop(
        name,
        description,
        operands="[data]",
        level=10,
        pattern=OpPattern.ELEMWISE,
        type_rule=lambda data: data,
        reference=lambda x: x,
        gradient=(lambda dy, y, x: [dy]) if passes_gradient else None,
        movement=Movement.IDENTITY,
    )
    return unary_builder(op)


checkpoint = _identity(
    "annotation.checkpoint",
    "The operand, which `gradient` computes again instead of keeping its steps.",
)
stop_fusion = _identity("annotation.stop_fusion", "The operand, marked as a boundary for fusion.")
stop_gradient = _identity(
    "stop_gradient", "The operand, as a constant for every derivative.", passes_gradient=False
)
