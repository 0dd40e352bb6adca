"""For the passes that change how functions are represented, and so the data types holding them."""

from collections.abc import Callable

from relaylite.ir.expr import (
    Constructor,
    Pattern,
    PatternConstructor,
    PatternTuple,
    PatternVar,
    Var,
)
from relaylite.ir.traversal import Task, run
from relaylite.ir.type_traversal import field_types, type_post_order
from relaylite.ir.types import FuncType, GlobalTypeVar, Type, definition_of


def declares_function(root: Type) -> bool:
    """Whether a function type occurs in `root`, or in the definition of a data type in it."""
    pending, seen = [root], set()
    while pending:
        for part in type_post_order(pending.pop()):
            if isinstance(part, FuncType):
                return True
            if isinstance(part, GlobalTypeVar) and part not in seen:
                seen.add(part)
                pending += (t for case in definition_of(part).constructors for t in case.inputs)
    return False


def translate_pattern(
    pattern: Pattern,
    matched: Type,
    bind: Callable[[Var], Var],
    translate: Callable[[Constructor, Type], Constructor],
) -> Pattern:
    """A copy of a pattern for values of type `matched`, with other variables and constructors.
    `translate` is also told the type that the constructor builds there."""

    def visit(old: Pattern, t: Type) -> Task[Pattern]:
        if isinstance(old, PatternVar):
            return PatternVar(bind(old.var))
        if not isinstance(old, PatternConstructor | PatternTuple):
            return old
        types = t.parts if isinstance(old, PatternTuple) else field_types(old.constructor, t)
        fields = []
        for field, field_type in zip(old.patterns, types, strict=True):
            fields.append((yield visit(field, field_type)))
        if isinstance(old, PatternTuple):
            return PatternTuple(fields)
        return PatternConstructor(translate(old.constructor, t), fields)

    return run(visit(pattern, matched))
