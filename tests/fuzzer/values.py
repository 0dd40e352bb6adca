"""Arguments and results, which are tensors inside tuples and constructors, as plain arrays."""

import numpy as np

from relaylite.runtime import ADT, ConstructorValue


def parts(value):
    """The tensors in a value or a list of values, and the tags of its constructors."""
    if isinstance(value, ADT):
        return [np.array([value.tag, len(value)]), *parts(list(value))]
    if isinstance(value, list):
        return [part for item in value for part in parts(item)]
    return [np.asarray(value)]


def mapped(function, value, *others):
    """A value of the same structure, with `function` of the corresponding tensors."""
    if not isinstance(value, ADT | list):
        return np.asarray(function(*map(np.asarray, (value, *others))))
    fields = [mapped(function, *group) for group in zip(value, *others, strict=True)]
    if isinstance(value, list):
        return fields
    return ConstructorValue(value.tag, fields, value.constructor) if value.tag else ADT(0, fields)


def mapped_floats(function, value, *others):
    """As `mapped`, but integers and booleans stay as they are."""
    return mapped(lambda a, *rest: function(a, *rest) if _is_float(a) else a, value, *others)


def dot(left, right):
    pairs = zip(parts(left), parts(right), strict=True)
    return sum(float(np.sum(a.astype("float64") * b)) for a, b in pairs if _is_float(a))


def difference(actual, expected):
    """The largest difference between two values, each tensor's relative to its own size.

    It is infinite if they differ in structure, type, an integer, or where they are not finite.
    """
    ours, theirs = parts(actual), parts(expected)
    if [(a.dtype, a.shape) for a in ours] != [(b.dtype, b.shape) for b in theirs]:
        return np.inf
    largest = 0.0
    for a, b in zip(ours, theirs, strict=True):
        if a.tobytes() == b.tobytes():
            continue
        finite = np.isfinite(b) & _is_float(b)
        if not np.array_equal(a[~finite], b[~finite], equal_nan=_is_float(b)):
            return np.inf
        if finite.any():
            gap = np.abs(a[finite] - b[finite]).max() / max(1, np.abs(b[finite]).max())
            largest = max(largest, np.inf if np.isnan(gap) else gap)
    return largest


def _is_float(array):
    return array.dtype.kind == "f"
