"""Takes chosen leaves out of a nested value, and puts others in their places.

A derivative has a leaf for each *place* in a value. So unlike elsewhere, a part that is mentioned
twice counts twice here.
"""

from collections.abc import Callable, Iterable
from typing import Any

from relaylite.api.data import build, split
from relaylite.ir.errors import ArgumentError

_NUMBERS = (int, float)
_HOLE = object()


class Nest:
    """A value with holes where its chosen leaves were.

    It is kept as the steps that rebuild it, parts first. A step is `(None, value)` for a part
    without holes, `(_HOLE, None)`, or a label and how many of the latest parts it joins.
    """

    def __init__(self, root: Any, is_chosen: Callable[[Any], bool]) -> None:
        self._leaves: list[Any] = []
        self._steps: list[tuple[Any, Any]] = []
        leaves, steps = self._leaves, self._steps
        waiting, stack, opened = iter([root]), [], set()
        while True:
            for value in waiting:
                if is_chosen(value):
                    leaves.append(value)
                    steps.append((_HOLE, None))
                elif type(value) in _NUMBERS or (found := split(value)) is None:
                    steps.append((None, value))
                elif id(value) in opened:
                    raise ArgumentError("expected a finite value, got one that contains itself")
                else:
                    opened.add(id(value))
                    stack.append((waiting, value, found, len(steps), len(leaves)))
                    waiting = iter(found[1])
                    break
            else:
                if not stack:
                    self.holes = len(leaves)
                    return
                waiting, value, (label, parts), first_step, first_leaf = stack.pop()
                opened.remove(id(value))
                if len(leaves) == first_leaf:
                    steps[first_step:] = [(None, value)]
                else:
                    steps.append((label, len(parts)))

    def taken(self) -> list[Any]:
        """The leaves, which it keeps no longer."""
        leaves, self._leaves = self._leaves, []
        return leaves

    def is_like(self, other: "Nest") -> bool:
        return self._steps == other._steps

    def filled(self, leaves: Iterable[Any], change: Callable[[Any], Any] | None = None) -> Any:
        """The value with `leaves` in its holes, and with `change` applied to all else."""
        supply, made = iter(leaves), []
        for label, content in self._steps:
            if label is _HOLE:
                made.append(next(supply))
            elif label is None:
                made.append(change(content) if change else content)
            else:
                made[-content:] = [build(label, made[-content:])]
        return made[0]

    def picked_from(self, twin: Any) -> list[Any]:
        """What a value of the same form, such as a gradient, has where this one has holes."""
        picked, parts = [], [twin]
        for label, _ in reversed(self._steps):
            part = parts.pop()
            if label is _HOLE:
                picked.append(part)
            elif label is not None:  # A list of numbers may have been given for an array.
                parts += found[1] if (found := split(part)) else list(part)
        return picked[::-1]
