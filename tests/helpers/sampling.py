"""What a sample call of an operator is, and shorthands for listing one."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from relaylite import ops
from relaylite.ir.expr import Function, TupleWrapper, var


@dataclass(frozen=True)
class Sample:
    op: str
    inputs: tuple
    build: Callable
    expected: Callable

    def function(self, inputs, shape_of=np.shape):
        """The call, as a function of parameters like `inputs`."""
        params = [var(f"x{i}", shape=shape_of(x), dtype=x.dtype) for i, x in enumerate(inputs)]
        body = self.build(*params)
        return Function(params, body.astuple() if isinstance(body, TupleWrapper) else body)


SAMPLES = []
_rng = np.random.default_rng(0)


def sample(op, inputs, build, expected):
    SAMPLES.append(Sample(op, tuple(map(np.asarray, inputs)), build, expected))


def real(*shape):
    return _rng.normal(size=shape)


def positive(*shape):
    return _rng.uniform(0.5, 2.0, size=shape)


def unit(*shape):
    return _rng.uniform(-0.9, 0.9, size=shape)


def ints(low, high, *shape, dtype="int32"):
    return _rng.integers(low, high, size=shape).astype(dtype)


def bools(*shape):
    return _rng.random(size=shape) < 0.5


def i32(values):
    return np.array(values, "int32")


def variant(op, inputs, expected, *args, **attributes):
    """A sample of the builder named like the operator, with the inputs as its first arguments."""
    builder = ops
    for part in op.removeprefix("dyn.").split("."):
        builder = getattr(builder, part)
    sample(op, inputs, lambda *xs: builder(*xs, *args, **attributes), expected)
