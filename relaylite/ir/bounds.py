"""The base of every `limits` object: a field is checked when it is set, not when it is used."""

import numbers
from typing import Any

from relaylite.ir.errors import ArgumentError

#: Beyond what any machine has, and still within a signed word.
_UNBOUNDED = 1 << 62


class Bounds:
    """Each field is a count. It can be given as a float, such as `8e9` or `math.inf`."""

    __slots__ = ()

    def __setattr__(self, name: str, value: Any) -> None:
        is_number = isinstance(value, numbers.Real) and not isinstance(value, bool)
        if not is_number or not value >= 0:
            raise ArgumentError(f"limits.{name}: expected a number from 0 up, got {value!r}")
        object.__setattr__(self, name, int(min(value, _UNBOUNDED)))
