"""Walks over values that are made of arrays, numbers and containers, for the derivatives."""

from collections import OrderedDict
from typing import Any

import numpy as np

from relaylite.python.table import means

_NUMBERS = (np.ndarray, np.generic, int, float)


def has_parts(value: Any) -> Any:
    """Whether it is a container or an object with fields. The compiler answers this itself."""


def twin(value: Any) -> Any:
    """A shallow copy, whatever its class says. The compiler answers this itself."""


def _parts(value: Any) -> Any:
    return value if isinstance(value, dict) else vars(value)


def inner(value: Any, vector: Any) -> Any:
    """The sum of the products of corresponding numbers."""
    if isinstance(value, _NUMBERS):
        assert np.shape(value) == np.shape(vector), (
            "the cotangent has another shape than the result"
        )
        return np.sum(value * np.asarray(vector))
    if isinstance(value, list | tuple):
        return sum(inner(a, b) for a, b in zip(value, vector, strict=True))
    if not has_parts(value):
        return 0.0
    return sum(inner(part, _parts(vector)[key]) for key, part in _parts(value).items())


def _rebuilt(like: Any, make: Any) -> Any:
    """A container like another, with `make(part, key)` in place of each part."""
    if isinstance(like, list | tuple):
        parts = [make(part, n) for n, part in enumerate(like)]
        return like._make(parts) if hasattr(like, "_make") else type(like)(parts)
    if isinstance(like, dict):
        table = {key: make(part, key) for key, part in like.items()}
        return OrderedDict(table) if isinstance(like, OrderedDict) else table
    made = twin(like)
    for key, part in vars(like).items():
        object.__setattr__(made, key, make(part, key))
    return made


def _part(value: Any, key: Any) -> Any:
    return value[key] if isinstance(value, list | tuple) else _parts(value)[key]


def shaped_like(value: Any, vector: Any) -> Any:
    """`vector`, in the dtypes of `value`."""
    if isinstance(value, np.ndarray):
        assert value.shape == np.shape(vector), "a tangent has another shape than its argument"
        return np.asarray(vector, value.dtype)
    if isinstance(value, float | np.floating):
        return type(value)(vector)
    if not has_parts(value):
        return value
    return _rebuilt(value, lambda part, key: shaped_like(part, _part(vector, key)))


def _stacked(like: Any, rows: Any, shape: Any) -> Any:
    if isinstance(like, _NUMBERS):
        return np.stack(rows).reshape(shape + np.shape(like))
    if not has_parts(like):
        return like
    return _rebuilt(
        like, lambda part, key: _stacked(part, [_part(row, key) for row in rows], shape)
    )


def jacobian(pull: Any, value: Any, /, *args: Any, **kwargs: Any) -> Any:
    """One gradient for each element of `value`."""
    assert isinstance(value, _NUMBERS), "jacobian takes a function that returns one array"
    shape, size = np.shape(value), np.size(value)
    places = np.arange(size).reshape(shape)
    rows = []
    for position in range(size):
        rows.append(pull(*args, 1.0 * (places == position), **kwargs)[1])
    return _stacked(rows[0], rows, shape)


def share_as_in(original: Any, made: Any) -> None:
    """The compiler answers this itself."""


@means("copy.deepcopy")
def deep_copy(value: Any, /) -> Any:
    share_as_in(value, made := _copied(value))
    return made


def _copied(value: Any) -> Any:
    if not has_parts(value):
        return twin(value)
    if hasattr(value, "__deepcopy__"):
        return value.__deepcopy__({})
    return _rebuilt(value, lambda part, _: _copied(part))
