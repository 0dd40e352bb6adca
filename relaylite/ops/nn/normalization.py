"""Operators that bring their data to a standard scale.

Those with `gamma` and `beta` then scale and shift it. These, and given statistics, are vectors
along `axis`.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

import relaylite.ops as ops
from relaylite.ir.attrs import Schema
from relaylite.ir.errors import OperandError
from relaylite.ir.expr import Call, Expr, Tuple, TupleGetItem, TupleWrapper
from relaylite.ir.op import Op
from relaylite.ir.tensor import Array
from relaylite.ir.types import TensorType, TupleType
from relaylite.ops import fields, shapes
from relaylite.ops.composing import in_reals, lined_up
from relaylite.ops.fields import Ints
from relaylite.ops.nn.linear import along_axis, channel_type, channel_vectors, sum_per_channel
from relaylite.ops.reductions import reduced_axes, total
from relaylite.ops.registry import Contributions, OpPattern, defop
from relaylite.ops.shapes import rank_of, scalar
from relaylite.ops.unary import as_real


def _schema(type_key: str, axis: int, **first: Any) -> Schema:
    return Schema(
        type_key,
        **first,
        axis=fields.integer(axis),
        epsilon=fields.real(1e-5),
        center=fields.flag(True),
        scale=fields.flag(True),
    )


def _normalized_type(data: TensorType, *vectors: TensorType, axis: int, **_: Any) -> TensorType:
    shapes.same_dtype(data, *vectors)
    for name, vector in zip(("gamma", "beta", "moving_mean", "moving_var"), vectors, strict=False):
        shapes.same_shape(channel_type(data, axis).shape, vector.shape, name)
    return data


def _rescaled(
    x: Array, gamma: Array, beta: Array, axis: int, center: bool, scale: bool, **_: Any
) -> Any:
    x = x * along_axis(gamma, axis, x.ndim) if scale else x
    return x + along_axis(beta, axis, x.ndim) if center else x


def _rescaled_expansion(
    x: Expr, gamma: Expr, beta: Expr, rank: int, axis: int, center: bool, scale: bool, **_: Any
) -> Expr:
    x = x * lined_up(gamma, axis, rank) if scale else x
    return x + lined_up(beta, axis, rank) if center else x


def _rescaled_gradient(
    dy: Expr, standard: Expr, gamma: Expr, rank: int, axis: int, center: bool, scale: bool, **_: Any
) -> tuple[Expr, Expr | None, Expr | None]:
    return (
        dy * lined_up(gamma, axis, rank) if scale else dy,
        sum_per_channel(dy * standard, axis, rank) if scale else None,
        sum_per_channel(dy, axis, rank) if center else None,
    )


def batch_norm(
    data: Expr,
    gamma: Expr,
    beta: Expr,
    moving_mean: Expr,
    moving_var: Expr,
    axis: int = 1,
    epsilon: float = 1e-5,
    center: bool = True,
    scale: bool = True,
) -> TupleWrapper:
    """Standardise by the given statistics. Gives the result and those two statistics."""
    operands = (data, gamma, beta, moving_mean, moving_var)
    call = _BATCH_NORM.call(*operands, axis=axis, epsilon=epsilon, center=center, scale=scale)
    return TupleWrapper(call, 3)


def _batch_norm(
    x: Array, gamma: Array, beta: Array, mean: Array, var: Array, **attributes: Any
) -> Any:
    axis = attributes["axis"]
    deviation = along_axis(np.sqrt(as_real(var) + attributes["epsilon"]), axis, x.ndim)
    standard = (as_real(x) - along_axis(mean, axis, x.ndim)) / deviation
    return _rescaled(standard, gamma, beta, **attributes), mean, var


@in_reals
def _by_statistics(x: Expr, gamma: Expr, beta: Expr, mean: Expr, var: Expr, **rest: Any) -> Expr:
    rank, axis = rank_of(x), rest["axis"]
    deviation = lined_up(ops.sqrt(var + scalar(rest["epsilon"], x)), axis, rank)
    standard = (x - lined_up(mean, axis, rank)) / deviation
    return _rescaled_expansion(standard, gamma, beta, rank, **rest)


def _batch_norm_gradient(dy: Expr, y: Expr, *operands: Expr, **rest: Any) -> Contributions:
    x, gamma, _, mean, var = operands
    rank, axis, doutput = rank_of(x), rest["axis"], TupleGetItem(dy, 0)
    inverse = ops.rsqrt(var + scalar(rest["epsilon"], x))
    slope = gamma * inverse if rest["scale"] else inverse
    # Every vector's gradient follows from two sums over the data.
    dshift = sum_per_channel(doutput, axis, rank)
    dslope = sum_per_channel(doutput * (x - lined_up(mean, axis, rank)), axis, rank)
    return [
        doutput * lined_up(slope, axis, rank),
        dslope * inverse if rest["scale"] else None,
        dshift if rest["center"] else None,
        TupleGetItem(dy, 1) - dshift * slope,
        TupleGetItem(dy, 2) - scalar(0.5, x) * dslope * slope * inverse * inverse,
    ]


_BATCH_NORM = defop(
    "nn.batch_norm",
    "Standardise each channel by given statistics.",
    operands="data gamma beta moving_mean moving_var",
    level=1,
    pattern=OpPattern.OUT_ELEMWISE_FUSABLE,
    schema=_schema("relay.attrs.BatchNormAttrs", axis=1),
    type_rule=lambda *types, **rest: TupleType([_normalized_type(*types, **rest), *types[3:]]),
    operand_rule=channel_vectors,
    reference=_batch_norm,
    gradient=_batch_norm_gradient,
    expansion=lambda *xs, **rest: Tuple([_by_statistics(*xs, **rest), *xs[3:]]),
    widens=True,
)


def layer_norm(
    data: Expr,
    gamma: Expr,
    beta: Expr,
    axis: int = -1,
    epsilon: float = 1e-5,
    center: bool = True,
    scale: bool = True,
) -> Call:
    """Standardise by the mean and variance along an axis."""
    return _LAYER_NORM.call(
        data, gamma, beta, axis=axis, epsilon=epsilon, center=center, scale=scale
    )


def instance_norm(
    data: Expr,
    gamma: Expr,
    beta: Expr,
    axis: int = 1,
    epsilon: float = 1e-5,
    center: bool = True,
    scale: bool = True,
) -> Call:
    """Standardise each channel of each example by its own mean and variance."""
    return _INSTANCE_NORM.call(
        data, gamma, beta, axis=axis, epsilon=epsilon, center=center, scale=scale
    )


def group_norm(
    data: Expr,
    gamma: Expr,
    beta: Expr,
    num_groups: int,
    axis: int = 1,
    epsilon: float = 1e-5,
    center: bool = True,
    scale: bool = True,
) -> Call:
    """Standardise each group of adjacent channels of each example by its own mean and variance."""
    flags = {"center": center, "scale": scale}
    return _GROUP_NORM.call(
        data, gamma, beta, num_groups=num_groups, axis=axis, epsilon=epsilon, **flags
    )


class _Population(NamedTuple):
    """What shares one mean: `axes` of the data, once `axis` is cut into `groups`, if any."""

    axes: Ints
    axis: int
    groups: int | None = None

    def cut(self, x: Expr) -> Expr:
        if self.groups is None:
            return x
        return ops.reshape(x, (*[0] * self.axis, -4, self.groups, -1, -2))

    def whole(self, cut: Expr, like: Expr) -> Expr:
        return cut if self.groups is None else ops.reshape_like(cut, like)

    def mean(self, cut: Expr) -> Expr:
        return ops.mean(cut, self.axes, keepdims=True) if self.axes else cut


def _of_example(rank: int, axis: int, num_groups: int | None = None) -> _Population:
    count = rank if num_groups is None else rank + 1
    return _Population(tuple(n for n in range(1, count) if n != axis), axis, num_groups)


def _define_standardising(
    name: str, description: str, schema: Schema, population_of: Callable[..., _Population]
) -> Op:
    def population(rank: int, axis: int, num_groups: int | None = None, **_: Any) -> _Population:
        return population_of(rank, axis % rank, num_groups)

    def type_rule(data: TensorType, *vectors: TensorType, **rest: Any) -> TensorType:
        (channels,), groups = channel_type(data, rest["axis"]).shape, rest.get("num_groups", 1)
        shapes.check_at_least(1, [groups], "num_groups")
        if shapes.differ(channels % groups, 0):
            raise OperandError(f"{channels} channels do not divide into {groups} groups")
        return _normalized_type(data, *vectors, **rest)

    def reference(x: Array, gamma: Array, beta: Array, **rest: Any) -> Any:
        axes, axis, groups = population(x.ndim, **rest)
        pieces = (x.shape[axis],) if groups is None else (groups, x.shape[axis] // groups)
        cut = x.reshape(*x.shape[:axis], *pieces, *x.shape[axis + 1 :])
        count = shapes.size_of(cut.shape[n] for n in axes)
        centred = cut - total(cut, axes, keepdims=True) / count
        variance = total(centred * centred, axes, keepdims=True) / count
        standard = centred / np.sqrt(variance + rest["epsilon"])
        return _rescaled(standard.reshape(x.shape), gamma, beta, **rest)

    def centred_and_deviation(x: Expr, among: _Population, epsilon: float) -> tuple[Expr, Expr]:
        cut = among.cut(x)
        centred = cut - among.mean(cut)
        return centred, ops.sqrt(among.mean(centred * centred) + scalar(epsilon, x))

    def expansion(x: Expr, gamma: Expr, beta: Expr, **rest: Any) -> Expr:
        among = population(rank_of(x), **rest)
        centred, deviation = centred_and_deviation(x, among, rest["epsilon"])
        standard = among.whole(centred / deviation, x)
        return _rescaled_expansion(standard, gamma, beta, rank_of(x), **rest)

    def gradient(dy: Expr, y: Expr, x: Expr, gamma: Expr, beta: Expr, **rest: Any) -> Contributions:
        among = population(rank_of(x), **rest)
        centred, deviation = centred_and_deviation(x, among, rest["epsilon"])
        inverse = scalar(1, x) / deviation
        standard = centred * inverse
        dstandard, dgamma, dbeta = _rescaled_gradient(
            dy, among.whole(standard, x), gamma, rank_of(x), **rest
        )
        dcut = among.cut(dstandard)
        dx = inverse * (dcut - among.mean(dcut) - standard * among.mean(dcut * standard))
        return [among.whole(dx, x), dgamma, dbeta]

    return defop(
        name,
        description,
        operands="data gamma beta",
        level=1,
        pattern=OpPattern.OUT_ELEMWISE_FUSABLE,
        schema=schema,
        type_rule=type_rule,
        operand_rule=channel_vectors,
        reference=reference,
        gradient=gradient,
        expansion=in_reals(expansion),
        widens=True,
    )


_LAYER_NORM = _define_standardising(
    "nn.layer_norm",
    "Standardise along an axis.",
    _schema("relay.attrs.LayerNormAttrs", axis=-1),
    lambda rank, axis, groups: _Population((axis,), axis),
)
_INSTANCE_NORM = _define_standardising(
    "nn.instance_norm",
    "Standardise each channel of each example.",
    _schema("relay.attrs.InstanceNormAttrs", axis=1),
    _of_example,
)
_GROUP_NORM = _define_standardising(
    "nn.group_norm",
    "Standardise each group of channels of each example.",
    _schema("relay.attrs.GroupNormAttrs", axis=1, num_groups=fields.integer(0)),
    _of_example,
)


def lrn(
    data: Expr,
    size: int = 5,
    axis: int = 1,
    bias: float = 2,
    alpha: float = 1e-5,
    beta: float = 0.75,
) -> Call:
    """`x / (bias + alpha / size * sum(x * x)) ** beta`, summing `size` neighbours along an axis."""
    return _LRN.call(data, size=size, axis=axis, bias=bias, alpha=alpha, beta=beta)


def _lrn_type(data: TensorType, size: int, axis: int, **_: float) -> TensorType:
    shapes.check_at_least(1, [size], "size")
    return shapes.same_type_along(data, axis)


def _lrn(x: Array, size: int, axis: int, bias: float, alpha: float, beta: float) -> Any:
    squares = np.moveaxis(np.square(x, dtype=np.float64), axis, 0)
    padded = np.pad(squares, [(size // 2, size // 2), *[(0, 0)] * (x.ndim - 1)])
    sums: Any = sum(padded[start : start + len(squares)] for start in range(size))
    return x / (bias + alpha * (np.moveaxis(sums, 0, axis) / size)) ** beta


def _local_mean(values: Expr, x: Expr, size: int, axis: int, before: int) -> Expr:
    layout = "W".rjust(axis % rank_of(x) + 1, "N").ljust(rank_of(x), "C")
    spare = int(shapes.may_be_empty([shapes.type_of(x).shape[axis]]))  # so that one window fits
    padding = before, size - 1 - before + spare
    means = ops.nn.avg_pool1d(values, size, padding=padding, layout=layout, count_include_pad=True)
    return ops.slice_like(means, x) if spare else means


def _lrn_base(x: Expr, size: int, axis: int, bias: float, alpha: float) -> Expr:
    energy = _local_mean(x * x, x, size, axis, size // 2)
    return scalar(bias, x) + scalar(alpha, x) * energy


def _lrn_expansion(x: Expr, beta: float, **rest: Any) -> Expr:
    return x / ops.power(_lrn_base(x, **rest), scalar(beta, x))


def _lrn_gradient(dy: Expr, y: Expr, x: Expr, beta: float, **rest: Any) -> Contributions:
    base, size = _lrn_base(x, **rest), rest["size"]
    shared = _local_mean(dy * y / base, x, size, rest["axis"], (size - 1) // 2)
    direct = dy / ops.power(base, scalar(beta, x))
    return [direct - scalar(2 * rest["alpha"] * beta, x) * x * shared]


_LRN = defop(
    "nn.lrn",
    "Divide by a power of the neighbours' mean square.",
    operands="data",
    level=2,
    pattern=OpPattern.OPAQUE,
    schema=Schema(
        "relay.attrs.LRNAttrs",
        size=fields.integer(5),
        axis=fields.integer(1),
        bias=fields.real(2.0),
        alpha=fields.real(1e-4),
        beta=fields.real(0.75),
    ),
    type_rule=_lrn_type,
    reference=_lrn,
    gradient=_lrn_gradient,
    expansion=in_reals(_lrn_expansion),
    widens=True,
)


def l2_normalize(data: Expr, eps: float, axis: Any = None) -> Call:
    """`x / sqrt(max(sum(x * x), eps))`, summing along some axes, by default all."""
    return _L2_NORMALIZE.call(data, eps=eps, axis=axis)


def _l2_type(data: TensorType, eps: float, axis: Ints | None) -> TensorType:
    reduced_axes(len(data.shape), axis, False)
    return data


def _l2_normalize(x: Array, eps: float, axis: Ints | None) -> Any:
    squares = total(np.square(as_real(x)), reduced_axes(x.ndim, axis, False), keepdims=True)
    return x / np.sqrt(np.maximum(squares, eps))


def _l2_expansion(x: Expr, eps: float, axis: Ints | None) -> Expr:
    return x / ops.sqrt(ops.maximum(ops.sum(x * x, axis, keepdims=True), scalar(eps, x)))


def _l2_gradient(dy: Expr, y: Expr, x: Expr, eps: float, axis: Ints | None) -> Contributions:
    squares, floor = ops.sum(x * x, axis, keepdims=True), scalar(eps, x)
    along_y = ops.where(squares < floor, scalar(0, x), ops.sum(dy * y, axis, keepdims=True))
    return [(dy - y * along_y) / ops.sqrt(ops.maximum(squares, floor))]


_L2_NORMALIZE = defop(
    "nn.l2_normalize",
    "Scale to a Euclidean length of 1.",
    operands="data",
    level=2,
    pattern=OpPattern.OPAQUE,
    schema=Schema("relay.attrs.L2NormalizeAttrs", eps=fields.real(), axis=fields.integers(None)),
    type_rule=_l2_type,
    reference=_l2_normalize,
    gradient=_l2_gradient,
    expansion=in_reals(_l2_expansion),
    widens=True,
)
