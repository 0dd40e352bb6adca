"""Structural equality and hashing of expressions, types, modules and containers of them.

The names of bound variables never matter, nor do spans and inferred types. Annotations and
sharing do. What each kind of value consists of is in `structure.py`.
"""

import hashlib
import itertools
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial
from typing import Any, TypeVar

from relaylite.ir.errors import RelayError
from relaylite.ir.expr import Var
from relaylite.ir.structure import BoundTwice, Definition, Names, Rules, describe
from relaylite.ir.traversal import Task, collector_paused, run
from relaylite.ir.types import Type

T = TypeVar("T")
#: The way from the root to a value: None, or (the way to its parents, the last step, the parents).
_Trail = tuple[Any, str | int, tuple[Any, Any]] | None

ALPHA = Rules(
    globals_by_name=True, right_may_share=True, counts_empty_tuples=True, unwraps_attrs=True
)
GRAPH = replace(ALPHA, map_free_vars=True, keep_free_names=True)

_SHOWN_LINES = 8


class NotEqual(RelayError, ValueError):
    """Two values that were asserted to be equal are not."""


@dataclass(frozen=True)
class Difference:
    """The first place where two values differ, and what each has there."""

    path: str
    lhs: Any
    rhs: Any
    reason: str
    #: The pairs of values on the way there, outermost first.
    around: tuple[tuple[Any, Any], ...] = field(default=(), repr=False)

    def __str__(self) -> str:
        sides = f"left:\n{_excerpt(self.lhs)}\nright:\n{_excerpt(self.rhs)}"
        return f"{self.reason} at {self.path}\n{sides}"


def structural_equal(lhs: Any, rhs: Any, map_free_vars: bool = False) -> bool:
    """Whether two values are the same up to the names of bound variables, sharing included.

    Free variables and globals must be the same objects. With `map_free_vars`, free variables
    are paired by position and globals by name.
    """
    return first_difference(lhs, rhs, Rules(map_free_vars=bool(map_free_vars))) is None


def alpha_equal(lhs: Any, rhs: Any) -> bool:
    """Like `structural_equal`, but globals match by name and `rhs` may share more than `lhs`."""
    return first_difference(lhs, rhs, ALPHA) is None


def graph_equal(lhs: Any, rhs: Any) -> bool:
    """Like `alpha_equal`, but free variables of the same name and annotation are paired."""
    return first_difference(lhs, rhs, GRAPH) is None


def assert_structural_equal(lhs: Any, rhs: Any, map_free_vars: bool = False) -> None:
    """Raise an error that shows the first difference, unless `structural_equal` holds."""
    assert_equal(lhs, rhs, Rules(map_free_vars=bool(map_free_vars)))


def assert_alpha_equal(lhs: Any, rhs: Any) -> None:
    """Raise an error that shows the first difference, unless `alpha_equal` holds."""
    assert_equal(lhs, rhs, ALPHA)


def assert_graph_equal(lhs: Any, rhs: Any) -> None:
    """Raise an error that shows the first difference, unless `graph_equal` holds."""
    assert_equal(lhs, rhs, GRAPH)


def assert_equal(lhs: Any, rhs: Any, rules: Rules) -> None:
    if difference := first_difference(lhs, rhs, rules):
        raise NotEqual(f"not structurally equal: {difference}")


def first_difference(lhs: Any, rhs: Any, rules: Rules | None = None) -> Difference | None:
    """Where two values first differ, or None. The default rules are `structural_equal`'s."""
    return _walk(rules or Rules(), lambda names: _compare(lhs, rhs, names(), names()))


def structural_hash(node: Any, map_free_vars: bool = False) -> int:
    """A hash that agrees with `structural_equal`.

    It is the same in every process, unless the value has free variables or globals that count
    by their identity.
    """
    return hash_under(Rules(map_free_vars=bool(map_free_vars)), node)


def hash_under(rules: Rules, node: Any) -> int:
    return _walk(rules, lambda names: _Hasher(names()).hash(node))


@collector_paused()
def _walk(rules: Rules, walk: Callable[[Callable[[], Names]], T]) -> T:
    """Few programs bind a variable twice, so rename only after meeting one that does."""
    try:
        return walk(partial(Names, rules, rename=False))
    except BoundTwice:
        return walk(partial(Names, rules, rename=True))


class _Memo:
    """Results for the values already walked, by identity.

    An open type means something else under each list of type parameters, and a node something
    else in each function of a module, so those results are dropped at the boundary.
    """

    def __init__(self) -> None:
        self.nodes: dict[Hashable, Any] = {}
        self.ground_types: dict[Hashable, Any] = {}
        self.open_types: list[dict[Hashable, Any]] = [{}]

    def table(self, value: Any) -> dict[Hashable, Any] | None:
        if isinstance(value, Type):
            return self.ground_types if value.is_ground else self.open_types[-1]
        if isinstance(value, Definition):
            self.nodes.clear()
        # Containers are made on the fly, so their addresses are reused.
        return None if isinstance(value, tuple | list | dict | Definition) else self.nodes


_LEAVE = object()


def _compare(lhs: Any, rhs: Any, left: Names, right: Names) -> Difference | None:
    rules, memo = left.rules, _Memo()
    stack: list[tuple[Any, Any, _Trail]] = [(left.root(lhs), right.root(rhs), None)]
    while stack:
        a, b, trail = stack.pop()
        if a is b and (a is None or rules.trust_identity):
            continue
        if a is _LEAVE:
            left.leave(b)
            right.leave(b)
            memo.open_types.pop()
            continue
        seen = memo.table(a)
        if seen is not None:
            if (id(a), id(b)) in seen:
                continue
            if ("left", id(a)) in seen:
                return _difference(trail, a, b, "only the left side shares this node")
            if ("right", id(b)) in seen:
                return _difference(trail, a, b, "only the right side shares this node")
            seen[id(a), id(b)] = a, b
        ours, theirs = describe(a, left), describe(b, right)
        if ours.label != theirs.label:
            both_vars = isinstance(a, Var) and isinstance(b, Var)
            return _difference(trail, a, b, "different variables" if both_vars else "they differ")
        if ours.is_graph_node and seen is not None:
            seen["left", id(a)] = a
            if not rules.right_may_share:
                seen["right", id(b)] = b
        if len(ours.type_params) != len(theirs.type_params):
            return _difference(trail, a, b, "different numbers of type parameters")
        if ours.type_params:
            left.enter(ours.type_params)
            right.enter(theirs.type_params)
            memo.open_types.append({})
            stack.append((_LEAVE, len(ours.type_params), None))
        # Where one form has more fields, one of those that both have differs.
        pairs = zip(ours.fields, theirs.fields, strict=False)
        stack += reversed([(x, y, (trail, step, (a, b))) for (step, x), (_, y) in pairs])
    return None


def _difference(trail: _Trail, lhs: Any, rhs: Any, reason: str) -> Difference:
    steps, around = [], []
    while trail is not None:
        trail, step, parents = trail
        around.append(parents)
        steps.append(f"[{step}]" if isinstance(step, int) else f".{step}")
    runs = [(step, len(list(same))) for step, same in itertools.groupby(reversed(steps))]
    path = "".join(step * count if count < 4 else f"({step} x {count})" for step, count in runs)
    return Difference(f"<root>{path}", lhs, rhs, reason, tuple(reversed(around)))


def _excerpt(value: Any) -> str:
    lines = str(value).splitlines()
    shown = [f"  {line[:200]}" for line in lines[:_SHOWN_LINES]]
    return "\n".join(shown + ["  ..."] * (len(lines) > _SHOWN_LINES))


class _Hasher:
    def __init__(self, names: Names) -> None:
        self.names = names
        self.memo = _Memo()
        self.graph_nodes = 0

    def hash(self, root: Any) -> int:
        return run(self.visit(self.names.root(root))) % 2**63

    def visit(self, value: Any) -> Task[int]:
        seen = self.memo.table(value)
        if seen is not None and id(value) in seen:
            return int(seen[id(value)][0])
        form = describe(value, self.names)
        parts = [_digest(repr(form.label))]
        if form.is_graph_node:
            self.graph_nodes += 1
            parts.append(self.graph_nodes)
        if form.type_params:
            self.names.enter(form.type_params)
            self.memo.open_types.append({})
        for _, part in form.fields:
            parts.append(0 if part is None else (yield self.visit(part)))
        if form.type_params:
            self.names.leave(len(form.type_params))
            self.memo.open_types.pop()
        result = hash(tuple(parts))
        if seen is not None:
            seen[id(value)] = result, value
        return result


@lru_cache(maxsize=1024)
def _digest(text: str) -> int:
    """Python's own hash of a string changes from one process to the next."""
    data = text.encode(errors="surrogatepass")
    return int.from_bytes(hashlib.blake2b(data, digest_size=7).digest())
