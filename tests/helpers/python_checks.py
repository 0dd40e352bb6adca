"""Holds a compiled Python function to CPython, and its gradient to finite differences."""

import copy
import dataclasses
import linecache
import textwrap
import zlib

import numpy as np

import relaylite


def parts(value):
    """The parts of a container by key, or None for anything else."""
    if isinstance(value, dict):
        return value
    if isinstance(value, list | tuple):
        return dict(enumerate(value))
    is_object = dataclasses.is_dataclass(value) or type(value).__module__.startswith("helpers")
    return vars(value) if is_object else None


def assert_same(found, expected, rtol=1e-9):
    if parts(expected) is not None:
        assert type(found) is type(expected)
        assert list(parts(found)) == list(parts(expected))
        for key, part in parts(expected).items():
            assert_same(parts(found)[key], part, rtol)
    elif isinstance(expected, np.ndarray | np.generic | int | float):
        assert np.shape(found) == np.shape(expected)
        if np.ndim(expected):
            assert found.dtype == expected.dtype
        np.testing.assert_allclose(found, expected, rtol=rtol, atol=1e-12)
    else:
        assert found == expected


def agree(function, *calls, rtol=1e-9):
    """Each call is a tuple of arguments, which must stay as they are."""
    compiled = relaylite.compile(function)
    for args in calls:
        before = copy.deepcopy(args)
        assert_same(compiled(*args), function(*copy.deepcopy(args)), rtol)
        assert_same(args, before, 0)
    return compiled


def floats(value):
    if parts(value) is not None:
        return [leaf for part in parts(value).values() for leaf in floats(part)]
    is_float = isinstance(value, np.ndarray | float) and np.asarray(value).dtype.kind == "f"
    return [np.asarray(value)] * is_float


def moved(value, steps):
    if parts(value) is None:
        return value + next(steps) if floats(value) else value
    found = {key: moved(part, steps) for key, part in parts(value).items()}
    if isinstance(value, dict):
        return found
    if isinstance(value, list | tuple):
        return getattr(value, "_make", type(value))(found.values())
    vars(made := copy.copy(value)).update(found)
    return made


def check_model(loss, weights, examples):
    """`loss(weights, data)` has CPython's value and the right slope, and runs natively."""
    rng, both = np.random.default_rng(0), relaylite.value_and_grad(loss, wrt=0)
    for data in examples:
        value, gradient = both(weights, data)
        np.testing.assert_allclose(value, loss(weights, data), rtol=1e-9)
        toward = [rng.standard_normal(leaf.shape) for leaf in floats(weights)]
        up, down = (loss(moved(weights, (h * t for t in toward)), data) for h in (1e-6, -1e-6))
        slope = sum((g * t).sum() for g, t in zip(floats(gradient), toward, strict=True))
        np.testing.assert_allclose(slope, (up - down) / 2e-6, rtol=1e-4, atol=1e-6)
    assert all(row.native for row in both.profile(weights, examples[0]).operators)
    return both


def from_source(source, name="f", **names):
    """A function that is defined by some text, which is kept as a notebook keeps a cell's."""
    source = textwrap.dedent(source)
    file = f"<cell {zlib.crc32(source.encode())}>"
    linecache.cache[file] = len(source), None, source.splitlines(True), file
    namespace = {"__name__": "__cell__", "np": np, "relaylite": relaylite, **names}
    exec(compile(source, file, "exec"), namespace)
    return namespace[name]
