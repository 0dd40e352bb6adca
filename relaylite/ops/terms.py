"""Scalar formulas: what an elementwise operator computes for one element.

A formula is a Python function on `Term`s, which records its arithmetic instead of doing it:

    formula=lambda x: 1 / (1 + apply("exp", -x))

Vector kernels, scalar machine code and SymPy each `interpret` the same term, so they agree. A term
is made of these primitives, whose operands share a dtype unless it says otherwise:

    operand, constant       leaves, with their position or number in `value`
    + - * / neg             integers wrap, and their quotient is truncated
    & | ^ << >>             on integers, and the first three on bools
    < <= > >= == !=         give a bool
    choose, astype          (a bool, if true, if false); a conversion to the term's dtype
    maximum minimum         NaN if either operand is
    abs sign
    floor_divide floor_mod  as Python's // and %
    fmod pow                on integers too
    any other name          that function of the C library, on floats
"""

import hashlib
import operator
from collections.abc import Callable, Mapping, Sequence
from functools import reduce
from typing import Any, TypeVar

from relaylite.ir.dtypes import is_float
from relaylite.ir.op import Op

_Result = TypeVar("_Result")

RELATIONS = ("<", "<=", ">", ">=", "==", "!=")


def _infix(primitive: str) -> Callable[["Term", "Term | float"], "Term"]:
    return lambda a, b: apply(primitive, a, b)


def _reflected(primitive: str) -> Callable[["Term", float], "Term"]:
    return lambda b, a: apply(primitive, a, b)


class Term:
    """One scalar. Terms that compute alike are equal, and have one `key` in every process."""

    __slots__ = ("primitive", "dtype", "operands", "value", "key")

    def __init__(
        self, primitive: str, dtype: str, operands: Sequence["Term"] = (), value: Any = None
    ) -> None:
        self.primitive, self.dtype, self.value = primitive, dtype, value
        self.operands = tuple(operands)
        spelled = repr((primitive, dtype, value, [part.key for part in operands]))
        self.key: str = hashlib.blake2b(spelled.encode(), digest_size=10).hexdigest()

    __add__, __sub__, __mul__, __truediv__ = map(_infix, "+-*/")
    __radd__, __rsub__, __rmul__, __rtruediv__ = map(_reflected, "+-*/")
    __and__, __or__, __xor__, __lshift__, __rshift__ = map(_infix, ("&", "|", "^", "<<", ">>"))
    __lt__, __le__, __gt__, __ge__, equals, differs = map(_infix, RELATIONS)

    def __neg__(self) -> "Term":
        return apply("neg", self)

    def __abs__(self) -> "Term":
        return apply("abs", self)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Term) and self.key == other.key

    def __hash__(self) -> int:
        return hash(self.key)

    def __str__(self) -> str:
        return self.key

    @property
    def is_float(self) -> bool:
        return is_float(self.dtype)

    def like(self, other: "Term | float") -> "Term":
        """A number as a constant of this term's dtype."""
        if isinstance(other, Term):
            return other
        return Term("constant", self.dtype, value=float(other) if self.is_float else int(other))

    def astype(self, dtype: str) -> "Term":
        return self if dtype == self.dtype else Term("astype", dtype, [self])

    def as_real(self) -> "Term":
        return self if self.is_float else self.astype("float64")


def operand(position: int, dtype: str) -> Term:
    return Term("operand", dtype, value=position)


def operands_of(dtypes: Sequence[str]) -> list[Term]:
    return [operand(position, dtype) for position, dtype in enumerate(dtypes)]


def apply(primitive: str, *operands: Term | float) -> Term:
    """A primitive of one dtype. Numbers take that dtype, and arithmetic on bools is in int8."""
    model = next(x for x in operands if isinstance(x, Term))
    terms = [model.like(x) for x in operands]
    if primitive in RELATIONS:
        return Term(primitive, "bool", terms)
    if model.dtype == "bool" and primitive not in ("&", "|", "^"):
        terms = [term.astype("int8") for term in terms]
    return Term(primitive, terms[0].dtype, terms)


def choose(condition: Term, if_true: Term | float, if_false: Term | float) -> Term:
    """Both sides are computed, whichever is chosen."""
    model = next(x for x in (if_true, if_false) if isinstance(x, Term))
    sides = model.like(if_true), model.like(if_false)
    return Term("choose", model.dtype, [condition.astype("bool"), *sides])


def term_of(op: Op, operands: Sequence[Term], dtype: str, attributes: Mapping[str, Any]) -> Term:
    """One element, of `dtype`, of the result of an operator that has a formula."""
    assert op.facts.formula is not None
    wide = [x.astype("float32") if x.dtype == "float16" else x for x in operands]
    result: Term = op.facts.formula(*wide, **attributes)
    return result.astype(dtype)


def substituted(root: Term, operands: Mapping[int, Term]) -> Term:
    """`root`, with other terms in place of its operands."""
    return interpret(root, operands, lambda x, parts: Term(x.primitive, x.dtype, parts, x.value))


def fault_of(root: Term) -> Term | None:
    """Whether computing `root` divides an integer by zero, or None if it never does."""
    faults = []
    for term in parts_of(root):
        if term.is_float:
            continue
        if term.primitive in ("/", "fmod", "floor_divide", "floor_mod"):
            faults.append(term.operands[1].equals(0))
        elif term.primitive == "pow" and term.dtype.startswith("int"):
            faults.append(term.operands[0].equals(0) & (term.operands[1] < 0))
    return reduce(operator.or_, faults) if faults else None


def parts_of(*roots: Term) -> list[Term]:
    """The distinct terms in some roots, each after its operands."""
    found: dict[Term, None] = {}
    waiting = list(reversed(roots))
    while waiting:
        if missing := [part for part in waiting[-1].operands if part not in found]:
            waiting += reversed(missing)
        else:
            found[waiting.pop()] = None
    return list(found)


def interpret(
    root: Term,
    operands: Sequence[_Result] | Mapping[int, _Result],
    rule: Callable[[Term, list[_Result]], _Result],
) -> _Result:
    """The value of `root`, where `rule(term, its operands' values)` gives that of a primitive."""
    values: dict[Term, _Result] = {}
    for term in parts_of(root):
        if term.primitive == "operand":
            values[term] = operands[term.value]
        else:
            values[term] = rule(term, [values[part] for part in term.operands])
    return values[root]
