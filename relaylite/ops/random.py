"""Random numbers as pure functions of a key.

Use a key once. `threefry_split` makes two from one, and every other operator gives a pair of the
next key and its values. A key gives the same values on every executor and machine.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

import relaylite.ops as ops
from relaylite.ir.attrs import Schema
from relaylite.ir.dims import Shape
from relaylite.ir.dtypes import FLOAT_DTYPES
from relaylite.ir.errors import ArgumentError, OperandError
from relaylite.ir.expr import Call, Constant, Expr, Tuple, TupleGetItem, const
from relaylite.ir.op import Op
from relaylite.ir.tensor import Array
from relaylite.ir.types import TensorType, TupleType
from relaylite.ops import fields, shapes, threefry
from relaylite.ops.fields import Ints
from relaylite.ops.limiting import with_room
from relaylite.ops.registry import OpPattern, defop
from relaylite.ops.shapes import dims_of
from relaylite.ops.threefry import KEY_WORDS, Stream

__all__ = [
    "multinomial",
    "normal",
    "threefry_generate",
    "threefry_key",
    "threefry_split",
    "uniform",
]

_KEY = TensorType((KEY_WORDS,), "uint64")
_ON_ARRAYS = threefry.Primitives(lambda x, dtype: x.view(dtype), np.sqrt)


def threefry_key(seed: int) -> Constant:
    """A key from an integer of up to 256 bits."""
    if not isinstance(seed, int | np.integer) or not 0 <= int(seed) < 2**256:
        raise ArgumentError(f"seed: expected an integer from 0 up to 2**256, got {seed!r}")
    words = np.frombuffer(int(seed).to_bytes(8 * KEY_WORDS, "little"), "<u8")
    return const(words.astype(np.uint64), "uint64")


def threefry_split(key: Expr) -> Call:
    """A pair of new, independent keys."""
    return _SPLIT.call(key)


def threefry_generate(key: Expr, shape: Any) -> Call:
    """The next key, and random uint64 of a shape."""
    return _draw("threefry_generate", key, shape=shape)


def uniform(key: Expr, shape: Any, dtype: Any = "float32", low: Any = 0.0, high: Any = 1.0) -> Call:
    """The next key, and values spread evenly from `low` up to `high`, which are broadcast."""
    return _draw("uniform", key, *_as_operands(dtype, low, high), shape=shape, out_dtype=dtype)


def normal(
    key: Expr, shape: Any, dtype: Any = "float32", mean: Any = 0.0, scale: Any = 1.0
) -> Call:
    """The next key, and normal values of a mean and a standard deviation, which are broadcast."""
    return _draw("normal", key, *_as_operands(dtype, mean, scale), shape=shape, out_dtype=dtype)


def multinomial(key: Expr, probs: Expr, num_samples: int) -> Call:
    """The next key, and for each row of `probs` some indices drawn in proportion to it.

    They are drawn with replacement. A weight that is negative or NaN counts as zero.
    """
    return _MULTINOMIAL.call(key, probs, num_samples=num_samples)


def _as_operands(dtype: Any, *values: Any) -> list[Expr]:
    return [value if isinstance(value, Expr) else const(value, dtype) for value in values]


def _draw(name: str, *operands: Expr, shape: Any, **attributes: Any) -> Call:
    if fields.is_dynamic(shape):
        return Op.get(f"dyn.random.{name}").call(*operands, shape, **attributes)
    return Op.get(f"random.{name}").call(*operands, out_shape=shape, **attributes)


def _checked_key(key: TensorType) -> TensorType:
    if key.dtype != _KEY.dtype:
        raise OperandError(f"key: expected {_KEY}, got {key}")
    shapes.same_shape(_KEY.shape, key.shape, "key")
    return _KEY


def _blocks(key: Array, stream: Stream, shape: Ints) -> threefry.Pair:
    """A pair of random words for each element of a shape."""
    numbers = np.arange(math.prod(with_room(shape, np.uint64)), dtype=np.uint64)
    counter = numbers, np.full(1, stream, np.uint64)
    return threefry.block(threefry.condensed(list(key[:, None])), counter)


def _new_key(key: Array, stream: Stream) -> Any:
    return _blocks(key, stream, (KEY_WORDS,))[0]


_SPLIT = defop(
    "random.threefry_split",
    "Two new keys from one.",
    operands="key",
    level=10,
    pattern=OpPattern.OPAQUE,
    type_rule=lambda key: TupleType([_checked_key(key), _KEY]),
    reference=lambda key: (_new_key(key, Stream.LEFT_KEY), _new_key(key, Stream.RIGHT_KEY)),
    gradient=None,
)


def _define_draw(
    name: str,
    description: str,
    parameters: str,
    schema: Schema,
    values: Callable[..., Array],
    derivatives: Callable[[Expr, Expr], tuple[Expr, Expr]] | None = None,
) -> None:
    """Define an operator and its `dyn.` form. `values(words, shape, *parameters)` draws them, and
    `derivatives(dy, the values for parameters 0 and 1)` gives the two parameters' gradients."""

    def draw_type(
        key: TensorType, *given: TensorType, out_shape: Shape | None, out_dtype: str = "uint64"
    ) -> TupleType:
        drawn = TensorType(shapes.given_shape(out_shape), out_dtype or "float32")
        if given and drawn.dtype not in FLOAT_DTYPES:
            raise OperandError(f"out_dtype: expected a float dtype, got {drawn.dtype}")
        for parameter in given:
            shapes.same_dtype(drawn, parameter)
            shapes.check_broadcasts_to(parameter.shape, drawn.shape)
        return TupleType([_checked_key(key), drawn])

    def draw(key: Array, *given: Array, out_shape: Ints, **_: Any) -> Any:
        for parameter in given:
            shapes.check_broadcasts_to(parameter.shape, out_shape)
        words = _blocks(key, Stream.VALUES, out_shape)
        return _new_key(key, Stream.NEXT_KEY), values(words, out_shape, *given)

    def gradient(dy: Expr, y: Call, key: Expr, a: Expr, b: Expr, *shape: Expr, **rest: Any) -> Any:
        assert derivatives is not None and isinstance(y.op, Op)
        standard = y.op.call(key, shapes.scalar(0, a), shapes.scalar(1, a), *shape, **rest)
        da, db = derivatives(TupleGetItem(dy, 1), TupleGetItem(standard, 1))
        return [
            None,
            ops.collapse_sum_like(da, a),
            ops.collapse_sum_like(db, b),
            *[None] * len(shape),
        ]

    shared: dict[str, Any] = {"level": 10, "pattern": OpPattern.OPAQUE, "schema": schema}
    shared["gradient"] = gradient if derivatives else None
    defop(
        f"random.{name}",
        f"The next key, and {description}.",
        operands=f"key {parameters}",
        type_rule=draw_type,
        reference=draw,
        **shared,
    )
    defop(
        f"dyn.random.{name}",
        f"The next key, and {description} of a computed shape.",
        operands=f"key {parameters} out_shape",
        type_rule=lambda *types, out_shape, **rest: draw_type(
            *types[:-1], out_shape=shapes.dynamic_shape(types[-1]), **rest
        ),
        reference=lambda *arrays, **_: draw(*arrays[:-1], out_shape=shapes.sizes_in(arrays[-1])),
        sizing="out_shape",
        **shared,
    )


def digits_of(dtype: Any) -> int:
    """The binary digits of a uniform value, so few that none rounds up to 1."""
    return int(np.finfo(dtype).nmant) + 1


def _uniform(words: threefry.Pair, shape: Ints, low: Array, high: Array) -> Any:
    standard = threefry.fraction(words[0], digits_of(low.dtype)).astype(low.dtype)
    return low + standard.reshape(shape) * (high - low)


def _normal(words: threefry.Pair, shape: Ints, mean: Array, scale: Array) -> Any:
    wide = np.promote_types(mean.dtype, np.float32)
    standard = threefry.gaussian(words, _ON_ARRAYS).astype(wide).astype(mean.dtype)
    return mean + standard.reshape(shape) * scale


_REAL_FIELDS = {"out_shape": fields.dims(), "out_dtype": fields.dtype()}
_define_draw(
    "threefry_generate",
    "random uint64",
    "",
    Schema("relay.attrs.ThreefryGenerateAttrs", out_shape=fields.dims()),
    lambda words, shape: words[0].reshape(shape),
)
_define_draw(
    "uniform",
    "evenly spread values",
    "low high",
    Schema("relay.attrs.UniformAttrs", **_REAL_FIELDS),
    _uniform,
    lambda dy, standard: (dy - dy * standard, dy * standard),
)
_define_draw(
    "normal",
    "normally distributed values",
    "mean scale",
    Schema("relay.attrs.NormalAttrs", **_REAL_FIELDS),
    _normal,
    lambda dy, standard: (dy, dy * standard),
)


def _multinomial_type(key: TensorType, probs: TensorType, num_samples: int) -> TupleType:
    shapes.check_rank(probs, 1, "probs", or_more=True)
    shapes.check_at_least(1, probs.shape[-1:], "the number of classes")
    shapes.check_at_least(0, [num_samples], "num_samples")
    return TupleType([_checked_key(key), TensorType((*probs.shape[:-1], num_samples), "int32")])


def _multinomial(key: Array, probs: Array, num_samples: int) -> Any:
    shape = (*probs.shape[:-1], num_samples)
    bounds = np.cumsum(np.where(probs > 0, probs, 0), -1, np.float64)
    fractions = threefry.fraction(_blocks(key, Stream.VALUES, shape)[0], digits_of("float64"))
    points, found = fractions.reshape(shape) * bounds[..., -1:], np.zeros(shape, np.int32)
    for row in np.ndindex(shape[:-1]):
        found[row] = np.searchsorted(bounds[row], points[row], "right")
    return _new_key(key, Stream.NEXT_KEY), np.minimum(found, probs.shape[-1] - 1)


def _multinomial_expansion(key: Expr, probs: Expr, num_samples: int) -> Expr:
    *rows, classes = dims_of(probs)
    weights, zero = ops.cast(probs, "float64"), const(0, "float64")
    bounds = ops.cumsum(ops.where(weights > zero, weights, zero), -1)
    drawn = uniform(key, (*rows, num_samples), "float64")
    points = TupleGetItem(drawn, 1) * ops.take(bounds, const([classes - 1]), -1)
    found = ops.minimum(ops.searchsorted(bounds, points, right=True), const(classes - 1))
    return Tuple([TupleGetItem(drawn, 0), found])


_MULTINOMIAL = defop(
    "random.multinomial",
    "The next key, and indices drawn in proportion to some weights.",
    operands="key probs",
    level=10,
    pattern=OpPattern.OPAQUE,
    schema=Schema("relay.attrs.MultinomialAttrs", num_samples=fields.boxed_integer(1)),
    type_rule=_multinomial_type,
    reference=_multinomial,
    gradient=None,
    expansion=_multinomial_expansion,
)
