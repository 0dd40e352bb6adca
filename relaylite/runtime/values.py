"""The values that executors take and return, besides tensors.

`ADT` values are immutable, so an executor may keep a checked, flattened form of one with it.
Comparing, printing and freeing them never recurses, however long a list is.
"""

from collections.abc import Iterable, Iterator
from typing import Any

from relaylite.ir.expr import Constructor


class ADT:
    """A tuple, whose tag is 0, or a value made by a constructor."""

    __slots__ = ("tag", "fields", "constructor", "_flattened")

    def __init__(self, tag: int, fields: Iterable[Any]) -> None:
        self.tag = int(tag)
        self.fields = tuple(fields)
        self.constructor: Constructor | None = None
        self._flattened: Any = None

    def __len__(self) -> int:
        return len(self.fields)

    def __getitem__(self, index: Any) -> Any:
        return self.fields[index]

    def __iter__(self) -> Iterator[Any]:
        return iter(self.fields)

    def __bool__(self) -> bool:
        return True

    def same_as(self, other: object) -> bool:
        return self is other


class ConstructorValue(ADT):
    """A value of an algebraic data type. With `constructor` None, the tag alone names it."""

    __slots__ = ()

    def __init__(self, tag: int, fields: Iterable[Any], constructor: Constructor | None) -> None:
        super().__init__(tag, fields)
        self.constructor = constructor


class RefValue:
    """A reference. A program's writes to one that it was given show in `value` afterwards."""

    __slots__ = ("value",)

    def __init__(self, value: Any) -> None:
        self.value = value


class Closure:
    """A function value that a program returned. It can be called, or passed to a program."""

    __slots__ = ()

    def __call__(self, *args: Any) -> Any:
        raise NotImplementedError


def tuple_object(fields: Iterable[Any] | None = None) -> ADT:
    """A tuple value that holds `fields` unchanged."""
    return ADT(0, () if fields is None else fields)
