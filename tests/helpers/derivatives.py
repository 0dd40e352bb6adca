"""Programs to differentiate, and finite differences to hold their derivatives against.

A point is an array, a tuple of points, or a `Made` value of a data type.
"""

import re
from typing import NamedTuple

import numpy as np

from relaylite.formats import parse
from relaylite.ir.expr import Function
from relaylite.ir.module import IRModule
from relaylite.runtime import ADT, ConstructorValue, create_executor


class Made(NamedTuple):
    constructor: str
    fields: tuple = ()


def made(constructor, *fields):
    return Made(constructor, fields)


def listed(*items):
    result = made("Nil")
    for item in reversed(items):
        result = made("Cons", item, result)
    return result


def rose(value, *children):
    return made("Rose", value, listed(*children))


def module(text):
    """The Prelude and `text`, in which `R` is float64 and `V` a vector of three."""
    base = IRModule()
    base.import_from_std("prelude.rly")
    text = re.sub(r"\bV\b", "Tensor[(3), float64]", re.sub(r"\bR\b", "float64", text))
    return parse('#[version = "0.0.5"]\n' + text, "test.rly", base)


def over(function, first, *others):
    """`function` applied to the corresponding arrays of points of one structure."""
    if isinstance(first, Made):
        assert all(other.constructor == first.constructor for other in others)
        return Made(first.constructor, over(function, first.fields, *(x.fields for x in others)))
    if isinstance(first, tuple):
        return tuple(over(function, *parts) for parts in zip(first, *others, strict=True))
    return function(*map(np.asarray, (first, *others)))


def dot(left, right):
    terms = []
    over(lambda a, b: terms.append(np.sum(a * b)), left, right)
    return sum(terms)


def assert_close(actual, expected, tolerance=1e-6):
    def check(a, b):
        assert a.shape == b.shape
        np.testing.assert_allclose(a, b, rtol=tolerance, atol=tolerance, equal_nan=False)

    over(check, actual, expected)


def direction(point, seed):
    """A random point like `point`, with zeros for integers."""
    rng = np.random.default_rng(seed)
    return over(lambda a: rng.normal(size=a.shape) if a.dtype.kind == "f" else a ^ a, point)


def slope(function, point, toward, step=1e-5):
    """The derivative of `function(*point)` in a direction, by central differences."""

    def moved(by):
        return function(*over(lambda a, d: a + by * d if a.dtype.kind == "f" else a, point, toward))

    def quotient(up, down):
        return (up - down) / (2 * step) if up.dtype.kind == "f" else up ^ up

    return over(quotient, moved(step), moved(-step))


def runner(mod, function="main", kind="reference"):
    """`function`, a global's name or a `Function`, from points to points."""
    constructors = {c.name_hint: c for t in mod.type_definitions.values() for c in t.constructors}
    entry = function if isinstance(function, Function) else mod.get_global_var(function)
    compiled = create_executor(kind, mod=mod).evaluate(entry)

    def to_value(point):
        if isinstance(point, Made):
            constructor = constructors[point.constructor]
            return ConstructorValue(constructor.tag, map(to_value, point.fields), constructor)
        return tuple(map(to_value, point)) if isinstance(point, tuple) else point

    def to_point(value):
        if not isinstance(value, ADT):
            return value.numpy()
        fields = tuple(map(to_point, value))
        return Made(mod.get_constructor(value.tag).name_hint, fields) if value.tag else fields

    return lambda *points: to_point(compiled(*map(to_value, points)))
