"""Converts between Python integers and the unary numbers of a module's `nat` type.

The constructors are found by position, zero first, whatever they are called.
"""

from typing import Any

from relaylite.ir.errors import ArgumentError
from relaylite.ir.expr import Expr
from relaylite.prelude import Prelude
from relaylite.runtime import ADT, ConstructorValue

__all__ = ["count", "make_nat_expr", "make_nat_value"]


def count(prelude: Prelude, n: Any) -> int:
    """The integer that a `nat` value stands for."""
    _, zero, successor = prelude.mod.get_type("nat")
    total = 0
    while isinstance(n, ADT) and n.tag == successor.tag:
        n, total = n.fields[0], total + 1
    if not isinstance(n, ADT) or n.tag != zero.tag:
        raise ArgumentError(f"count: expected a value of type nat, got {type(n).__name__}")
    return total


def make_nat_value(prelude: Prelude, n: int) -> ConstructorValue:
    """`n` as a value to pass to a program."""
    _, zero, successor = prelude.mod.get_type("nat")
    value = ConstructorValue(zero.tag, [], zero)
    for _ in _steps(n):
        value = ConstructorValue(successor.tag, [value], successor)
    return value


def make_nat_expr(prelude: Prelude, n: int) -> Expr:
    """`n` as an expression."""
    _, zero, successor = prelude.mod.get_type("nat")
    expr: Expr = zero()
    for _ in _steps(n):
        expr = successor(expr)
    return expr


def _steps(n: int) -> range:
    if n < 0:
        raise ArgumentError(f"expected a natural number, got {n}")
    return range(n)
