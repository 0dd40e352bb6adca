"""Finds the values that no clause of a match covers.

The search splits the set of all values one position at a time, in prefix order, and keeps the
clauses that can still match. A position is split only if one of those clauses looks at it, so
the search ends on recursive types.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

from relaylite.ir.errors import RelayError
from relaylite.ir.expr import (
    Constructor,
    Match,
    Pattern,
    PatternConstructor,
    PatternTuple,
    PatternWildcard,
)
from relaylite.ir.module import IRModule
from relaylite.ir.types import definition_of

#: A linked list, (first, rest) or None, so that the branches of the search share their tails.
_Chain = tuple[Any, Any] | None
_Test = PatternConstructor | PatternTuple


class _Row(NamedTuple):
    """What a clause still has to match, and how many of those patterns test anything."""

    patterns: Any
    tests: int


class _Case(NamedTuple):
    """One way to fill a position: a constructor, or a tuple if that is None."""

    constructor: Constructor | None
    arity: int


def unmatched_cases(match: Match, mod: IRModule | None = None) -> list[Pattern]:
    """Patterns for the values that `match` misses, with constructors in their declared order."""
    missed = []
    rows = [_Row((arm.lhs, None), isinstance(arm.lhs, _Test)) for arm in match.clauses]
    pending: list[tuple[list[_Row], int, _Chain]] = [(rows, 1, None)]
    while pending:
        rows, width, chosen = pending.pop()
        if not rows:
            missed.append(_pattern(chosen, width))
        elif all(row.tests for row in rows):
            tests = [row.patterns[0] for row in rows if isinstance(row.patterns[0], _Test)]
            if not tests:
                rest = [_Row(row.patterns[1], row.tests) for row in rows]
                pending.append((rest, width - 1, (None, chosen)))
                continue
            for case in reversed(_cases(tests, mod)):
                rest = [after for row in rows if (after := _assume(row, case))]
                pending.append((rest, width - 1 + case.arity, (case, chosen)))
    return missed


def _cases(tests: Sequence[_Test], mod: IRModule | None) -> list[_Case]:
    """All the cases of the position that `tests` look at."""
    first = tests[0]
    if isinstance(first, PatternTuple):
        cases = [_Case(None, len(first.patterns))]
    else:
        header = first.constructor.belong_to
        data = mod[header] if mod is not None and header in mod else definition_of(header)
        cases = [_Case(constructor, len(constructor.inputs)) for constructor in data.constructors]
    arities = {_name(case.constructor): case.arity for case in cases}
    for test in tests:
        name = _name(getattr(test, "constructor", None))
        if name not in arities:
            raise RelayError(f"match: expected a pattern for {' or '.join(arities)}, got {name}")
        if len(test.patterns) != arities[name]:
            raise RelayError(
                f"match: {name} has {arities[name]} fields, but its pattern {len(test.patterns)}"
            )
    return cases


def _name(constructor: Constructor | None) -> str:
    return "a tuple" if constructor is None else constructor.name_hint


def _assume(row: _Row, case: _Case) -> _Row | None:
    """What is left of `row` once its first position is known to be `case`."""
    head, rest = row.patterns
    tests = row.tests
    fields: Sequence[Pattern] = [head] * case.arity
    if isinstance(head, _Test):
        if _name(getattr(head, "constructor", None)) != _name(case.constructor):
            return None
        fields = head.patterns
        tests += sum(isinstance(field, _Test) for field in fields) - 1
    for field in reversed(fields):
        rest = (field, rest)
    return _Row(rest, tests)


def _pattern(chosen: _Chain, width: int) -> Pattern:
    """The pattern made of the cases chosen, latest first, and `width` more wildcards."""
    built: list[Pattern] = [PatternWildcard() for _ in range(width)]
    while chosen is not None:
        case, chosen = chosen
        if case is None:
            built.append(PatternWildcard())
            continue
        fields = [built.pop() for _ in range(case.arity)]
        constructor = case.constructor
        built.append(
            PatternConstructor(constructor, fields) if constructor else PatternTuple(fields)
        )
    return built[0]
