"""`np.random.Generator`. Inside a program it is a key, which each draw replaces by the next."""

import numpy as np

from relaylite.ir.tensor import Array
from relaylite.ops.threefry import KEY_WORDS
from relaylite.python import kinds
from relaylite.python.context import Context, scalar, tensor_of
from relaylite.python.library import draws
from relaylite.python.table import enter_intrinsic
from relaylite.python.tensors import claimed, shape_given, vector, weak
from relaylite.python.values import Box, Tensor, Value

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
