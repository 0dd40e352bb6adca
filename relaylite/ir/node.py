"""What every node of the IR can do: print itself, pickle, and compare by identity."""

from collections.abc import Callable
from ctypes import c_void_p
from typing import Any, Self, TypeVar

from relaylite.ir import hooks

T = TypeVar("T", covariant=True)


class Items(tuple[T, ...]):
    """The tuple in a node's field. Like a node, it has `same_as`."""

    __slots__ = ()

    def same_as(self, other: object) -> bool:
        return self is other


NO_ITEMS: Items[Any] = Items()


class Node:
    """The base of expressions, patterns, types and modules."""

    __slots__ = ("__weakref__",)

    def same_as(self, other: object) -> bool:
        return self is other

    @property
    def handle(self) -> c_void_p:
        """Its `value` tells nodes apart, as `id` does."""
        return c_void_p(id(self))

    def astext(
        self, show_meta_data: bool = True, annotate: Callable[[Any], object] | None = None
    ) -> str:
        """The node in the text format, header included."""
        return hooks.astext(self, show_meta_data, annotate)

    def __str__(self) -> str:
        return hooks.to_text(self)

    def __repr__(self) -> str:
        return str(self)

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickle, (hooks.save_json(self),)

    def __copy__(self) -> Self:
        return self

    def __deepcopy__(self, memo: dict[int, object]) -> Self:
        return self.__copy__()


def _unpickle(text: str) -> Any:
    return hooks.load_json(text)
