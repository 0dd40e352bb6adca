"""The equalities of 0.6, in which one object met on both sides is equal outright."""

from dataclasses import replace
from typing import Any

from relaylite.ir.equality import ALPHA, GRAPH, assert_equal, first_difference, hash_under
from relaylite.ir.structure import Rules

__all__ = [
    "alpha_equal",
    "assert_alpha_equal",
    "assert_graph_equal",
    "graph_equal",
    "structural_hash",
]

_ALPHA = replace(ALPHA, trust_identity=True)
_GRAPH = replace(GRAPH, trust_identity=True)


def alpha_equal(lhs: Any, rhs: Any) -> bool:
    return first_difference(lhs, rhs, _ALPHA) is None


def graph_equal(lhs: Any, rhs: Any) -> bool:
    return first_difference(lhs, rhs, _GRAPH) is None


def structural_hash(value: Any) -> int:
    return hash_under(Rules(globals_by_name=True), value)


def assert_alpha_equal(lhs: Any, rhs: Any) -> None:
    assert_equal(lhs, rhs, _ALPHA)


def assert_graph_equal(lhs: Any, rhs: Any) -> None:
    assert_equal(lhs, rhs, _GRAPH)
