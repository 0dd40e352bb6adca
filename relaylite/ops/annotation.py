"""Operators that return their operand and tell a pass something about it."""

from relaylite.ops.unary import UnaryBuilder, unary

__all__ = ["checkpoint", "stop_fusion"]


def _annotation(name: str, description: str) -> UnaryBuilder:
    return unary(f"annotation.{name}", description, lambda x: x, lambda dy, y, x: dy, level=10)


checkpoint = _annotation(
    "checkpoint", "The operand, which `gradient` computes again instead of keeping its steps."
)
stop_fusion = _annotation("stop_fusion", "The operand, marked as a boundary for fusion.")
