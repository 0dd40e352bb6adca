"""For the passes that change how functions are represented, and so the data types holding them."""

from collections.abc import Callable, Iterator

from relaylite.ir.expr import Constructor, Pattern, PatternConstructor, PatternTuple, Var
from relaylite.ir.traversal import rename_pattern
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
    built = _constructed_types(pattern, matched)
    return rename_pattern(pattern, bind, lambda constructor: translate(constructor, next(built)))


def _constructed_types(pattern: Pattern, matched: Type) -> Iterator[Type]:
    """The type that each constructor builds, in the order of the pattern's text."""
    pending = [(pattern, matched)]
    while pending:
        part, t = pending.pop()
        if isinstance(part, PatternConstructor):
            yield t
            types = field_types(part.constructor, t)
            pending += reversed(list(zip(part.patterns, types, strict=True)))
        elif isinstance(part, PatternTuple):
            pending += reversed(list(zip(part.patterns, t.parts, strict=True)))
