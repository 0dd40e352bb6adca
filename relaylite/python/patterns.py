"""The patterns of a `match` statement."""

import ast
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from relaylite.python.attributes import find_attribute
from relaylite.python.constants import class_of, constant
from relaylite.python.context import Context
from relaylite.python.errors import Raises
from relaylite.python.expressions import evaluate, parts_around, set_variable
from relaylite.python.flow import branch, labelled, split
from relaylite.python.library.containers import Queue
from relaylite.python.operators import binary, contains, delete_item, get_item, identical, truth
from relaylite.python.values import Static, Value, is_tuple

Fail = Callable[[], NoReturn]
#: `case int(x)` binds the subject itself.
_MATCH_THEMSELVES = (bool, dict, float, frozenset, int, list, set, str, tuple)


def match_pattern(cx: Context, pattern: ast.pattern, value: Value, fail: Fail) -> None:
    """Bind the pattern's names, or else `fail`."""
    outer, cx.node = cx.node, pattern
    if isinstance(pattern, ast.MatchAs):
        if pattern.pattern is not None:
            match_pattern(cx, pattern.pattern, value, fail)
        if pattern.name is not None:
            set_variable(cx, pattern.name, value)
    elif isinstance(pattern, ast.MatchOr):
        labelled(
            cx, found := object(), lambda: _alternatives(cx, pattern.patterns, value, found, fail)
        )
    else:
        split(cx, value, lambda case: _match(cx, pattern, case, fail))
    cx.node = outer


def _alternatives(
    cx: Context, patterns: Sequence[ast.pattern], value: Value, found: object, fail: Fail
) -> NoReturn:
    def attempt(pattern: ast.pattern, other: object) -> None:
        match_pattern(cx, pattern, value, lambda: cx.leave(other))
        cx.leave(found)

    for pattern in patterns:
        other = object()
        labelled(cx, other, lambda: attempt(pattern, other))  # noqa: B023
    fail()


def _match(cx: Context, pattern: ast.pattern, value: Value, fail: Fail) -> None:
    def require(holds: Any) -> None:
        branch(cx, truth(cx, holds), lambda: None, fail)

    match pattern:
        case ast.MatchValue(expected):
            require(binary(cx, "eq", value, evaluate(cx, expected)))
        case ast.MatchSingleton(expected):
            require(identical(cx, value, Static(expected)))
        case ast.MatchSequence(patterns):
            require(is_tuple(value) or class_of(value) in (list, range, Queue))
            stars = [n for n, part in enumerate(patterns) if isinstance(part, ast.MatchStar)]
            fewest = len(patterns) - len(stars)
            require(binary(cx, "ge" if stars else "eq", cx.call(len, value), fewest))
            parts = parts_around(cx, value, len(patterns), stars)
            for inner, part in zip(patterns, parts, strict=True):
                if not isinstance(inner, ast.MatchStar):
                    match_pattern(cx, inner, part, fail)
                elif inner.name is not None:
                    set_variable(cx, inner.name, part)
        case ast.MatchMapping(keys, patterns, rest):
            require(cx.call(isinstance, value, dict))
            names = [evaluate(cx, key) for key in keys]
            for name, inner in zip(names, patterns, strict=True):
                require(contains(cx, value, name))
                match_pattern(cx, inner, get_item(cx, value, name), fail)
            if rest is not None:
                set_variable(cx, rest, others := cx.call(dict, value))
                for name in names:
                    delete_item(cx, others, name)
        case ast.MatchClass(named, patterns, keywords, keyword_patterns):
            cls = constant(cx, evaluate(cx, named), "the class")
            require(cx.call(isinstance, value, cls))
            fields = getattr(cls, "__match_args__", ())
            if not fields and len(patterns) == 1 and issubclass(cls, _MATCH_THEMSELVES):
                match_pattern(cx, patterns[0], value, fail)
                patterns = []
            if len(patterns) > len(fields):
                raise Raises(TypeError, f"{cls.__name__}() accepts {len(fields)} sub-patterns")
            every = [*fields[: len(patterns)], *keywords], [*patterns, *keyword_patterns]
            for field, inner in zip(*every, strict=True):
                match_pattern(cx, inner, find_attribute(cx, value, field) or fail(), fail)
