"""Symbolic sizes with exact arithmetic.

A `Size` is one of the core's symbolic dimensions, so the core's shape rules compute with it as
they stand: where they would give `Any` for `n * 2`, here they give `n * 2`.
"""

import ast
import operator
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any, SupportsIndex, TypeVar

from relaylite.ir.dims import ANY, Dim, IntImm, SizeVar, SymbolicDim
from relaylite.relax.errors import TypeMismatch

T = TypeVar("T")

_ARITHMETIC: dict[str, Callable[[Any, Any], Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "//": operator.floordiv,
    "%": operator.mod,
}
_SIGNS = {ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.FloorDiv: "//", ast.Mod: "%"}


def _formulas() -> Any:
    from relaylite.relax import formulas  # Lazily, since SymPy is slow to import.

    return formulas


def _operators(sign: str) -> tuple[Any, Any]:
    """An operator's method and its reflection."""
    return lambda a, b: _combine(sign, a, b), lambda a, b: _combine(sign, b, a)


class Size(SymbolicDim):
    """A size variable, or a formula over some. Two are equal if that can be proved."""

    __slots__ = ("formula",)
    dtype = "int64"

    def __init__(self, formula: Any) -> None:
        self.formula = formula

    __add__, __radd__ = _operators("+")
    __sub__, __rsub__ = _operators("-")
    __mul__, __rmul__ = _operators("*")
    __floordiv__, __rfloordiv__ = _operators("//")
    __mod__, __rmod__ = _operators("%")

    def __neg__(self) -> Any:
        return _combine("-", 0, self)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Size) and bool(self.formula == other.formula)

    def __hash__(self) -> int:
        return hash(self.formula)

    def same_as(self, other: object) -> bool:
        return self == other

    @property
    def is_variable(self) -> bool:
        return bool(self.formula.is_Symbol)

    @property
    def name(self) -> str:
        return str(self.formula.name)

    def variables(self) -> list["Size"]:
        return [Size(symbol) for symbol in _formulas().symbols_in(self.formula)]

    def fold(self, leaf: Callable[["int | Size"], T], join: Callable[[str, T, T], T]) -> T:
        """Rebuild the size from its integers and variables, joined by + - * // and %."""
        folded: T = _formulas().fold(
            self.formula, lambda part: leaf(part if isinstance(part, int) else Size(part)), join
        )
        return folded

    def text(self, name_of: Callable[["Size"], str]) -> str:
        """The size in Python's syntax."""

        def join(sign: str, left: tuple[str, int], right: tuple[str, int]) -> tuple[str, int]:
            level = 0 if sign in "+-" else 1
            first = left[0] if left[1] >= level else f"({left[0]})"
            second = right[0] if right[1] > level else f"({right[0]})"
            return f"{first} {sign} {second}", level

        return self.fold(lambda x: (str(x) if isinstance(x, int) else name_of(x), 2), join)[0]

    def canonical(self, name_of: Callable[["Size"], str]) -> str:
        """A text that depends only on the formula and on what `name_of` calls its variables."""
        if self.is_variable:
            return name_of(self)
        renamed = {variable: named_size(name_of(variable)) for variable in self.variables()}
        return repr(substitute(self, renamed))

    def __repr__(self) -> str:
        return self.text(lambda variable: variable.name)


def _combine(sign: str, left: Any, right: Any) -> Any:
    if not all(isinstance(side, SupportsIndex | SymbolicDim) for side in (left, right)):
        return NotImplemented
    sides = [as_size(left), as_size(right)]
    if ANY in sides:
        return ANY
    parts = [side.formula if isinstance(side, Size) else side for side in sides]
    formula = _formulas().combine(sign, *parts)
    return IntImm(formula) if formula.is_Integer else Size(formula)


def size_var(name: str = "size", dtype: str = "int64") -> Size:
    """A new size variable, different from every other."""
    return Size(_formulas().symbol(name, unique=True))


def named_size(name: str) -> Size:
    """The size variable that scripts, and shapes written with strings, mean by `name`."""
    return Size(_formulas().symbol(name, unique=False))


@cache
def _adopted(variable: SizeVar) -> Size:
    return size_var(variable.name)


def as_size(value: Any) -> Dim:
    """A dimension from an integer, a symbolic dimension, or a string such as "n * 2"."""
    if isinstance(value, SizeVar):
        return _adopted(value)
    if isinstance(value, SymbolicDim):
        return value
    if isinstance(value, str):
        return _parse(value)
    if not isinstance(value, SupportsIndex):
        raise TypeMismatch(f"expected an integer or a symbolic size, got {value!r}")
    return IntImm(operator.index(value))


def _parse(text: str) -> Dim:
    refusal = TypeMismatch(f"expected a size made of names, integers and + - * // %, got {text!r}")

    def visit(node: ast.expr) -> Any:
        match node:
            case ast.Name(id=name):
                return named_size(name)
            case ast.Constant(value=int(value)):
                return IntImm(value)
            case ast.UnaryOp(op=ast.USub(), operand=operand):
                return -visit(operand)
            case ast.BinOp(left=left, op=sign, right=right) if type(sign) in _SIGNS:
                return _ARITHMETIC[_SIGNS[type(sign)]](visit(left), visit(right))
        raise refusal

    try:
        return as_size(visit(ast.parse(text.strip(), mode="eval").body))
    except SyntaxError:
        raise refusal from None


def substitute(dim: Dim, values: Mapping[Size, Dim]) -> Dim:
    """`dim` with variables replaced, all at once. It is `ANY` if one is replaced by `ANY`."""
    if not isinstance(dim, Size):
        return dim

    def leaf(part: Any) -> Any:
        return values.get(part, part)

    return as_size(dim.fold(leaf, lambda sign, a, b: _ARITHMETIC[sign](a, b)))


def provably_differ(left: Dim, right: Dim) -> bool:
    gap = left - right
    return isinstance(gap, int) and gap != 0


def provably_at_least(size: Dim, least: int) -> bool:
    gap = size - least
    if isinstance(gap, Size):
        return bool(gap.formula.is_nonnegative)
    return isinstance(gap, int) and gap >= 0
