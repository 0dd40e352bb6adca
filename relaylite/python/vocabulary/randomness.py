"""`np.random.Generator`. Inside a program it is a key, which each draw replaces by the next."""

import copy
from typing import Any

import numpy as np

from relaylite.ir.tensor import Array
from relaylite.ops.threefry import KEY_WORDS
from relaylite.python import kinds
from relaylite.python.constants import computed, constant
from relaylite.python.context import Context, scalar, tensor_of
from relaylite.python.errors import Refusal
from relaylite.python.library import draws
from relaylite.python.table import enter_intrinsic, means
from relaylite.python.tensors import claimed, shape_given, vector, weak
from relaylite.python.values import Box, Static, Tensor, Value, is_box, is_none

GENERATOR = kinds.Array([KEY_WORDS], "uint64", np.random.Generator)


def key_from(generator: np.random.Generator) -> Array:
    """Drawing the key moves the generator on, so that calls differ."""
    return generator.integers(2**64, size=KEY_WORDS, dtype=np.uint64)


def _draw(cx: Context, name: str, generator: Box, shape: Value) -> Tensor:
    key, sizes = cx.read(generator), shape_given(cx, shape)
    assert isinstance(key, Tensor)
    operands = key, scalar(0, "float64"), scalar(1, "float64")
    if all(isinstance(size, int) for size in sizes):
        drawn = cx.apply(f"random.{name}", *operands, out_shape=sizes, out_dtype="float64")
    else:
        drawn = cx.apply(f"dyn.random.{name}", *operands, vector(cx, sizes), out_dtype="float64")
    key, values = map(tensor_of, cx.fields(drawn))
    cx.write(generator, key)
    return claimed(cx, values, sizes) if sizes else weak(values)


enter_intrinsic(draws.fractions, lambda cx, rng, shape: _draw(cx, "uniform", rng, shape))
enter_intrinsic(draws.gaussians, lambda cx, rng, shape: _draw(cx, "normal", rng, shape))


def _define_seeded(name: str) -> None:
    @means(f"np.random.{name}")
    def seeded(cx: Context, seed: Any = None) -> Value:
        if is_box(cx.decided(seed), np.random.Generator):
            return cx.decided(seed)
        if is_none(seed):
            raise Refusal("this generator has no seed", "make it outside, and pass it in")
        made = computed(getattr(np.random, name), constant(cx, seed, "the seed"))
        return Box(type(made), Static(made))


_define_seeded("default_rng")
_define_seeded("RandomState")


def _known_draw(
    cx: Context, method: Value, generator: Box, /, *args: Value, **kwargs: Value
) -> Value:
    """A generator with a known seed gives NumPy's own stream, as constants."""
    name, state = constant(cx, method), copy.deepcopy(constant(cx, cx.read(generator)))
    what = "what a generator that is seeded here draws from"
    named = {key: constant(cx, value, what) for key, value in kwargs.items()}
    given = [constant(cx, value, what) for value in args]
    if name == "shuffle":
        raise Refusal("a generator that is seeded here cannot shuffle", "use `permutation`")
    drawn = computed(getattr(state, name), *given, **named)
    cx.write(generator, Static(state))
    return cx.imported(drawn)


enter_intrinsic(draws.known_draw, _known_draw)
