"""The objects through which the front end meets its own results again."""

from dataclasses import dataclass
from typing import Any

from relaylite.runtime.values import Snapshot


class Immutable:
    """The base of our own classes whose instances never change."""


class Wrapper:
    """A compiled function, which inside another is simply the callable that it was made from."""

    _root: Any


@dataclass(frozen=True)
class Derivative(Immutable):
    """A derivative of a callable. `mode` is the name of the function that made it."""

    mode: str
    function: Any
    wrt: Any


def unwrapped(value: Any) -> Any:
    while isinstance(value, Wrapper | Snapshot):
        value = value._root if isinstance(value, Wrapper) else value._value
    return value
