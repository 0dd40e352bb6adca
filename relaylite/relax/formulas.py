"""Formulas for sizes, in SymPy. Only `sizes` imports this, and only once it meets a symbol.

Every formula is kept expanded, so two sizes are provably equal when their formulas are the same.
"""

import operator
from collections.abc import Callable
from functools import reduce
from typing import Any, TypeVar

import sympy

T = TypeVar("T")
Formula = Any

_OPERATIONS: dict[str, Callable[[Formula, Formula], Formula]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "//": lambda a, b: sympy.floor(sympy.cancel(a / b)),
    "%": sympy.Mod,
}


def symbol(name: str, *, unique: bool) -> Formula:
    """A variable. Unless it is `unique`, it equals every other of that name."""
    return (sympy.Dummy if unique else sympy.Symbol)(name, integer=True, nonnegative=True)


def combine(sign: str, left: Formula | int, right: Formula | int) -> Formula:
    return sympy.expand(_OPERATIONS[sign](sympy.sympify(left), sympy.sympify(right)))


def symbols_in(formula: Formula) -> list[Formula]:
    return sorted(formula.free_symbols, key=sympy.default_sort_key)


def fold(formula: Formula, leaf: Callable[[Any], T], join: Callable[[str, T, T], T]) -> T:
    """Rebuild a formula from the signs in `_OPERATIONS`. `leaf` gets integers and variables."""

    def visit(part: Formula) -> T:
        if part.is_Integer or part.is_Symbol:
            return leaf(int(part) if part.is_Integer else part)
        if part.is_Add:
            first, *others = sorted(part.as_ordered_terms(), key=_is_negative)
            total = visit(first)
            for term in others:
                sign, size = ("-", -term) if _is_negative(term) else ("+", term)
                total = join(sign, total, visit(size))
            return total
        if isinstance(part, sympy.floor):
            return join("//", *map(visit, sympy.fraction(sympy.together(part.args[0]))))
        if isinstance(part, sympy.Mod):
            return join("%", *map(visit, part.args))
        factors = [part.base] * int(part.exp) if part.is_Pow else reversed(part.args)
        return reduce(lambda a, b: join("*", a, b), map(visit, factors))

    return visit(formula)


def _is_negative(term: Formula) -> bool:
    return bool(term.could_extract_minus_sign())
