"""Nests: the containers that a compiled function takes, inside one another, down to their leaves.

A *place* names a leaf as Python would reach it, less the nest itself. In
`{"cell": Cell(weight, bias), "out": [matrix]}` the places are `cell.weight`, `cell.bias` and
`out[0]`. Nothing here recurses.
"""

import hashlib
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from relaylite.api.data import Data, build, split
from relaylite.ir.errors import ArgumentError
from relaylite.ir.traversal import Task, run

_LONGEST_PLACE = 200


class Leaf:
    """The base of classes whose attributes are no parts of a nest."""


def _parts_of(nest: Any) -> Mapping[Any, Any] | None:
    """What `nest` holds, by key, position or field name. None for a leaf."""
    if isinstance(nest, Mapping):
        return nest
    if isinstance(nest, Leaf) or (found := split(nest)) is None:
        return None
    label, parts = found
    return dict(zip(label[1], parts, strict=True) if isinstance(label, tuple) else enumerate(parts))


def _rebuilt(nest: Any, parts: dict[Any, Any]) -> Any:
    found = None if isinstance(nest, Mapping) else split(nest)
    return build(found[0], list(parts.values())) if found else parts


def _place_of(outer: str, nest: Any, key: Any) -> str:
    if isinstance(key, str) and not outer:
        return key
    if len(outer) > _LONGEST_PLACE:  # or a deep nest's places would take quadratic room
        outer = "..." + hashlib.sha256(outer.encode(errors="replace")).hexdigest()[:32]
    is_field = isinstance(key, str) and not isinstance(nest, Mapping)
    return f"{outer}.{key}" if is_field else f"{outer}[{key!r}]"


def map_leaves(function: Callable[..., Any], nest: Any, *others: Any) -> Any:
    """The like of `nest`, with `function(place, leaf, *the others' leaves)` for each leaf.

    Each of `others` has the form of `nest`, but its dicts may have more keys, and where `nest` has
    a leaf it may have anything.
    """
    return run(_mapped(function, "", nest, list(others), set()))


def _mapped(
    function: Callable[..., Any], place: str, nest: Any, others: list[Any], opened: set[int]
) -> Task[Any]:
    """As a closure it would refer to itself, and keep the leaves until Python next collects."""
    parts = _parts_of(nest)
    if parts is None or _is_written_array(nest, others):
        return function(place, nest, *others)
    if id(nest) in opened:
        raise ArgumentError(f"{place}: expected a finite nest, got one that contains itself")
    opened.add(id(nest))
    matching = [_matching_parts(place, nest, parts, other) for other in others]
    mapped = {}
    for key, part in parts.items():
        inner = [other.get(key) for other in matching]
        mapped[key] = yield _mapped(function, _place_of(place, nest, key), part, inner, opened)
    opened.remove(id(nest))
    return _rebuilt(nest, mapped)


def leaves(nest: Any, *others: Any) -> list[tuple[Any, ...]]:
    """`(place, leaf, *the others' leaves)` for each leaf of `nest`, as `map_leaves` meets them."""
    found: list[tuple[Any, ...]] = []
    map_leaves(lambda *row: found.append(row), nest, *others)
    return found


def _is_written_array(nest: Any, others: list[Any]) -> bool:
    """Whether a list or tuple stands where the others have an array, as `[0.5, 1.0]` may."""
    return isinstance(nest, list | tuple) and any(isinstance(x, np.ndarray) for x in others)


def _matching_parts(
    place: str, nest: Any, parts: Mapping[Any, Any], other: Any
) -> Mapping[Any, Any]:
    theirs = _parts_of(other)
    if theirs is not None:
        if isinstance(nest, Mapping) and isinstance(other, Mapping):
            return theirs
        is_other_case = isinstance(nest, Data) and type(nest) is not type(other)
        if theirs.keys() == parts.keys() and not is_other_case:
            return theirs
    raise ArgumentError(
        f"{place or 'the nests'}: expected one form, got {_form(nest)} and {_form(other)}"
    )


def _form(nest: Any) -> str:
    parts, name = _parts_of(nest), type(nest).__name__
    return name if parts is None else f"a {name} of {len(parts)}"
