"""Convolution, and its two adjoints: transposed convolution and the weight's gradient.

The three are the derivatives of one sum over images, weights and features, so each one's
gradient is made of the other two. Shape rules, references and gradients are written for the
standard layouts, such as NCHW and OIHW, with any number of spatial axes. `_define` adapts them to
any order of the axes.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

import relaylite.ops as ops
from relaylite.ir.attrs import Schema
from relaylite.ir.dims import ANY, Dim, Shape, is_static
from relaylite.ir.errors import OperandError
from relaylite.ir.expr import Call, Expr, const
from relaylite.ir.op import Op
from relaylite.ir.tensor import Array
from relaylite.ir.types import TensorType
from relaylite.ops import fields, shapes
from relaylite.ops.fields import Ints
from relaylite.ops.nn.linear import bilinear, factors, product_dtype
from relaylite.ops.nn.windows import Window, channels_first, per_axis, per_side, spatial_letters
from relaylite.ops.registry import OpPattern, defop, named_after, typed
from relaylite.ops.shapes import rank_of, type_of
from relaylite.ops.slicing import in_corner

_Builder = Callable[..., Call]

#: operator -> the standard layouts of its two operands and its result
STANDARD_LAYOUTS: dict[str, tuple[str, str, str]] = {}


# Shapes


def _per_group(count: Dim, groups: int, what: str) -> Dim:
    shapes.check_at_least(1, [groups], "groups")
    if shapes.differ(count % groups, 0):
        raise OperandError(f"{count} {what} do not divide into {groups} groups")
    return count if groups == 1 else count // groups


def _declared(filters: Dim, size: Shape, channels: Any, kernel_size: Any, **_: Any) -> Shape:
    """The output channels and the kernel's size, checked against the attributes that state them."""
    if channels is not None:
        filters = shapes.same_dim(channels, filters, "channels and the weight's filters")
    if kernel_size is not None:
        size = shapes.same_shape(per_axis(kernel_size, len(size), "kernel_size"), size, "kernel")
    return (filters, *size)


def is_stacked(x: Shape, w: Shape, groups: int) -> bool:
    """Whether a depthwise weight is given as (channels, filters for each channel, ...)."""
    return groups > 1 and x[1] == w[0] == groups and shapes.differ(w[1], 1)


def _conv_shape(x: Shape, w: Shape, groups: int, **rest: Any) -> Shape:
    if is_stacked(x, w, groups):
        w = (w[0] * w[1], 1, *w[2:])
    inputs = _per_group(x[1], groups, "input channels")
    shapes.same_dim(inputs, w[1], "the input channels per group of data and weight")
    filters, *size = _declared(w[0], w[2:], **rest)
    _per_group(filters, groups, "output channels")
    return (x[0], filters, *Window.of(size, **rest).counts(x[2:]))


def _transpose_shape(x: Shape, w: Shape, groups: int, output_padding: Ints, **rest: Any) -> Shape:
    inputs = shapes.same_dim(x[1], w[0], "the input channels of data and weight")
    _per_group(inputs, groups, "input channels")
    filters, *size = _declared(w[1] if groups == 1 else w[1] * groups, w[2:], **rest)
    window, extra = Window.of(size, **rest), per_axis(output_padding, len(size), "output_padding")
    dims = [window.span(i, x[2 + i]) - window.padding(i) + extra[i] for i in range(len(size))]
    shapes.check_at_least(0, extra, "output_padding")
    shapes.check_at_least(0, dims, "the result's spatial sizes")
    return (x[0], filters, *dims)


def _backward_weight_shape(
    dy: Shape, x: Shape, groups: int, channels: Any, kernel_size: Any, **rest: Any
) -> Shape:
    shapes.same_dim(dy[0], x[0], "the batch sizes of grad and data")
    _per_group(dy[1], groups, "output channels")
    rank = len(x) - 2
    if kernel_size is None:
        point = Window.of((1,) * rank, **rest)
        room = [x[2 + i] + point.padding(i) - point.span(i, dy[2 + i]) for i in range(rank)]
        size = [slack // gap + 1 for slack, gap in zip(room, point.dilation, strict=True)]
    else:
        size = list(per_axis(kernel_size, rank, "kernel_size"))
    window = Window.of(size, **rest)
    for i in range(rank):
        slack = x[2 + i] + window.padding(i) - window.span(i, dy[2 + i])
        if isinstance(slack, int) and slack < 0:
            counts = shapes.show(window.counts(x[2:]))
            raise OperandError(f"grad is {shapes.show(dy[2:])}, but data gives {counts}")
    filters = _declared(dy[1], (), channels, None)
    return (*filters, _per_group(x[1], groups, "input channels"), *size)


def _conv_weight(x: Shape, channels: int, size: Ints, groups: int) -> Shape:
    return (channels, _per_group(x[1], groups, "input channels"), *size)


def _transpose_weight(x: Shape, channels: int, size: Ints, groups: int) -> Shape:
    return (x[1], _per_group(channels, groups, "output channels"), *size)


# References. Each is one matrix product per group, with a column for each place of the window.


def _patch_matrices(x: Array, window: Window, counts: Ints, groups: int) -> Array:
    """Shape (groups, channels per group * kernel, batch * places)."""
    rank = len(counts)
    order = (1, *range(2 + rank, 2 + 2 * rank), 0, *range(2, 2 + rank))
    rows, columns = x.shape[1] // groups * math.prod(window.size), len(x) * math.prod(counts)
    return window.patches(x, counts).transpose(order).reshape(groups, rows, columns)


def _feature_matrices(y: Array, groups: int) -> Array:
    """Shape (groups, filters per group, batch * places)."""
    columns = len(y) * math.prod(y.shape[2:])
    return y.swapaxes(0, 1).reshape(groups, y.shape[1] // groups, columns)


def _conv(x: Array, w: Array, shape: Ints, groups: int, **rest: Any) -> Any:
    patches = _patch_matrices(x, Window.of(w.shape[2:], **rest), shape[2:], groups)
    y = w.reshape(groups, shape[1] // groups, patches.shape[1]) @ patches
    return y.reshape(shape[1], shape[0], *shape[2:]).swapaxes(0, 1)


def _conv_transpose(y: Array, w: Array, shape: Ints, groups: int, **rest: Any) -> Any:
    filters = w.reshape(groups, len(w) // groups, math.prod(w.shape[1:]))
    columns = filters.swapaxes(1, 2) @ _feature_matrices(y, groups)
    patches = columns.reshape(shape[1], *w.shape[2:], len(y), *y.shape[2:])
    rank = y.ndim - 2
    order = (1 + rank, 0, *range(2 + rank, 2 + 2 * rank), *range(1, 1 + rank))
    return Window.of(w.shape[2:], **rest).overlap_add(patches.transpose(order), shape[2:])


def _conv_backward_weight(dy: Array, x: Array, shape: Ints, groups: int, **rest: Any) -> Any:
    patches = _patch_matrices(x, Window.of(shape[2:], **rest), dy.shape[2:], groups)
    return (_feature_matrices(dy, groups) @ patches.swapaxes(1, 2)).reshape(shape)


# Gradients. `sliding` holds the strides, padding, dilation and groups, which all three share.


def _sliding(strides: Any, padding: Any, dilation: Any, groups: int, **_: Any) -> dict[str, Any]:
    return {"strides": strides, "padding": padding, "dilation": dilation, "groups": groups}


def _call(suffix: str, like: Expr, *operands: Expr, **attributes: Any) -> Call:
    """A convolution of the rank of `like`, in the standard layouts."""
    op = Op.get(f"nn.conv{rank_of(like) - 2}d{suffix}")
    first, second, result = STANDARD_LAYOUTS[op.name]
    return op.call(
        *operands, **attributes, **_layouts(first, second, "" if result == first else result)
    )


def _image_gradient(y: Expr, w: Expr, x: Expr, sliding: dict[str, Any]) -> Expr:
    window = Window.of(type_of(w).shape[2:], **sliding)
    dims, counts = type_of(x).shape[2:], type_of(y).shape[2:]
    if is_static((*dims, *counts, *window.size)):
        extra = [dim + window.padding(i) - window.span(i, counts[i]) for i, dim in enumerate(dims)]
        if min(extra) >= 0:
            return _call("_transpose", x, y, w, **sliding, output_padding=extra)
    # The windows stop short of the image's end by less than a stride.
    uncropped = {**sliding, "padding": (*window.before, *[0] * len(dims))}
    whole = _call("_transpose", x, y, w, **uncropped, output_padding=window.strides)
    return ops.slice_like(whole, x)


def _weight_gradient(y: Expr, x: Expr, w: Expr, sliding: dict[str, Any]) -> Expr:
    size = type_of(w).shape[2:]
    if is_static(size):
        return _call("_backward_weight", w, y, x, **sliding, kernel_size=size)
    return ops.slice_like(_call("_backward_weight", w, y, x, **sliding), w)


def _features(x: Expr, w: Expr, y: Expr, sliding: dict[str, Any]) -> Call:
    """The convolution of `x`, of which `y` is a corner. Where that is empty, no window need fit."""
    if shapes.may_be_empty(type_of(y).shape[2:]):
        window = Window.of(type_of(w).shape[2:], **sliding)
        after = map(sum, zip(window.after, window.strides, strict=True))
        sliding = {**sliding, "padding": (*window.before, *after)}
    return _call("", y, x, w, **sliding)


def _conv_gradient(dy: Expr, x: Expr, w: Expr, **attributes: Any) -> Sequence[Expr]:
    sliding, groups = _sliding(**attributes), attributes["groups"]
    image, weight = type_of(x).shape, type_of(w).shape
    if is_stacked(image, weight, groups):
        plain = typed(ops.expand_dims(typed(ops.reshape(w, (-3, -2))), 1))
    elif (
        groups == 1
        or weight[1] == 1
        or any(shapes.differ(n, groups) for n in (image[1], weight[0]))
    ):
        return [_image_gradient(dy, w, x, sliding), _weight_gradient(dy, x, w, sliding)]
    else:  # only the sizes at run time can tell
        filters = ops.take(ops.shape_of(dy), const([1]))
        sizes = ops.concatenate([filters, const([-1, *[0] * (len(weight) - 2)])], 0)
        plain = ops.reshape(w, sizes).known_as(TensorType([ANY] * len(weight), type_of(w).dtype))
    dw = ops.reshape_like(_weight_gradient(dy, x, plain, sliding), w)
    return [_image_gradient(dy, plain, x, sliding), dw]


def _transpose_gradient(dx: Expr, y: Expr, w: Expr, **attributes: Any) -> Sequence[Expr]:
    sliding = _sliding(**attributes)
    return [ops.slice_like(_features(dx, w, y, sliding), y), _weight_gradient(y, dx, w, sliding)]


def _backward_weight_gradient(dw: Expr, y: Expr, x: Expr, **attributes: Any) -> Sequence[Expr]:
    sliding = _sliding(**attributes)
    features, padded = typed(_features(x, dw, y, sliding)), y
    if not is_static([dim for operand in (dw, y, x) for dim in type_of(operand).shape[2:]]):
        padded = typed(in_corner(y, y, features))  # `y` may stop any distance short of the end.
    return [ops.slice_like(features, y), _image_gradient(padded, dw, x, sliding)]


# Layouts


def reordering(source: str, target: str) -> Ints:
    """The transposition from one layout to another."""
    return tuple(source.index(letter) for letter in target)


def given_layouts(
    standard: Sequence[str], data_layout: str, kernel_layout: str, out_layout: str, **_: Any
) -> Sequence[str]:
    """The layouts of a call's two operands and its result."""
    default = data_layout if standard[2] == standard[0] else standard[2]
    given = (data_layout, kernel_layout, out_layout or default)
    for layout, expected in zip(given, standard, strict=True):
        if sorted(layout) != sorted(expected):
            raise OperandError(f"expected a layout with the axes {expected}, got {layout!r}")
    return given


def _define(
    name: str,
    description: str,
    operands: str,
    schema: Schema,
    standard: tuple[str, str, str],
    shape_rule: Callable[..., Shape],
    compute: Callable[..., Any],
    derivatives: Callable[..., Sequence[Expr]],
    weight_rule: Callable[[Shape, int, Ints, int], Shape] | None = None,
) -> Op:
    """Define a convolution from rules for the `standard` layouts of its operands and result."""

    STANDARD_LAYOUTS[f"nn.{name}"] = standard
    layouts = partial(given_layouts, standard)

    def standard_shape(operand: TensorType, index: int, given: Sequence[str]) -> Shape:
        shapes.check_rank(operand, len(standard[index]), operands.split()[index])
        return tuple(operand.shape[axis] for axis in reordering(given[index], standard[index]))

    def type_rule(a: TensorType, b: TensorType, out_dtype: str, **rest: Any) -> TensorType:
        given = layouts(**rest)
        shape = shape_rule(standard_shape(a, 0, given), standard_shape(b, 1, given), **rest)
        dims = [shape[axis] for axis in reordering(standard[2], given[2])]
        return TensorType(dims, product_dtype(a, b, out_dtype))

    def operand_rule(a: Any, b: Any, channels: Any, kernel_size: Any, **rest: Any) -> Any:
        if weight_rule is None or b is not None or None in (a, channels, kernel_size):
            return [a, b]
        given = layouts(**rest)
        size = per_axis(kernel_size, len(standard[1]) - 2, "kernel_size")
        shapes.check_at_least(0, (channels, *size), "channels and kernel_size")
        shape = weight_rule(standard_shape(a, 0, given), channels, size, rest["groups"])
        return [a, TensorType([shape[axis] for axis in reordering(standard[1], given[1])], a.dtype)]

    def reference(a: Array, b: Array, out_dtype: str, **rest: Any) -> Any:
        given = layouts(**rest)
        a, b = map(np.transpose, factors(a, b, out_dtype), map(reordering, given, standard))
        result = compute(a, b, shape_rule(a.shape, b.shape, **rest), **rest)
        return result.transpose(reordering(standard[2], given[2]))

    def gradient(dy: Expr, y: Expr, a: Expr, b: Expr, **rest: Any) -> Sequence[Expr]:
        given = layouts(**rest)
        if dy.known_type is None:  # the rules read its shape
            dy = ops.copy(dy).known_as(type_of(y))
        a, b, dy = (
            x if layout == wanted else typed(ops.transpose(x, reordering(layout, wanted)))
            for x, layout, wanted in zip((a, b, dy), given, standard, strict=True)
        )
        return [
            dx if layout == wanted else ops.transpose(dx, reordering(wanted, layout))
            for dx, layout, wanted in zip(derivatives(dy, a, b, **rest), given, standard)  # noqa: B905
        ]

    return defop(
        f"nn.{name}",
        description,
        operands=operands,
        level=2,
        pattern=OpPattern.OUT_ELEMWISE_FUSABLE,
        schema=schema,
        type_rule=type_rule,
        operand_rule=operand_rule if weight_rule else None,
        reference=reference,
        gradient=bilinear(gradient),
        linear=operands,
    )


def _define_rank(rank: int) -> tuple[Op, Op, Op]:
    image, letters = channels_first(rank), spatial_letters(rank)
    filters = f"OI{letters}"

    def schema(kind: str, kernel_layout: str, **more: Any) -> Schema:
        return Schema(
            f"relay.attrs.Conv{rank}D{kind}Attrs",
            strides=fields.integers((1,) * rank),
            padding=fields.integers((0,) * max(rank, 2)),
            dilation=fields.integers((1,) * rank),
            groups=fields.integer(1),
            channels=fields.boxed_integer(),
            kernel_size=fields.integers(None),
            data_layout=fields.text(image),
            kernel_layout=fields.text(kernel_layout),
            out_layout=fields.text(""),
            out_dtype=fields.dtype(),
            **more,
        )

    plain = schema("", filters)
    conv = _define(
        f"conv{rank}d",
        f"Slide a bank of filters {('along one axis', 'over images', 'over volumes')[rank - 1]}.",
        "data weight",
        plain,
        (image, filters, image),
        _conv_shape,
        _conv,
        _conv_gradient,
        _conv_weight,
    )
    transpose = _define(
        f"conv{rank}d_transpose",
        f"The gradient of `{conv.name}` with respect to its data.",
        "data weight",
        schema("Transpose", f"IO{letters}", output_padding=fields.integers((0,) * rank)),
        (image, f"IO{letters}", image),
        _transpose_shape,
        _conv_transpose,
        _transpose_gradient,
        _transpose_weight,
    )
    backward_weight = _define(
        f"conv{rank}d_backward_weight",
        f"The gradient of `{conv.name}` with respect to its weight.",
        "grad data",
        plain,
        (image, image, filters),
        _backward_weight_shape,
        _conv_backward_weight,
        _backward_weight_gradient,
    )
    return conv, transpose, backward_weight


# Builders


def _geometry(
    rank: int, strides: Any, padding: Any, dilation: Any, groups: int, channels: Any, size: Any
) -> dict[str, Any]:
    return {
        "strides": per_axis(strides, rank, "strides"),
        "padding": per_side(padding, rank),
        "dilation": per_axis(dilation, rank, "dilation"),
        "groups": groups,
        "channels": channels,
        "kernel_size": None if size is None else per_axis(size, rank, "kernel_size"),
    }


def _layouts(first: str, second: str, result: str) -> dict[str, str]:
    """The attributes that hold the layouts of the two operands and the result."""
    return {"data_layout": first, "kernel_layout": second, "out_layout": result}


def _builders(rank: int) -> tuple[_Builder, _Builder, _Builder]:
    plain, transposed, backward = _define_rank(rank)
    image, filters, _ = STANDARD_LAYOUTS[plain.name]
    exchanged = STANDARD_LAYOUTS[transposed.name][1]
    ones, zeros = (1, 0) if rank == 1 else ((1,) * rank, (0,) * rank)

    def conv(
        data: Expr,
        weight: Expr,
        strides: Any = ones,
        padding: Any = zeros,
        dilation: Any = ones,
        groups: int = 1,
        channels: int | None = None,
        kernel_size: Any = None,
        data_layout: str = image,
        kernel_layout: str = filters,
        out_layout: str = "",
        out_dtype: Any = "",
    ) -> Call:
        """Slide a bank of filters over the data. `channels` and `kernel_size` type the weight."""
        geometry = _geometry(rank, strides, padding, dilation, groups, channels, kernel_size)
        layouts = _layouts(data_layout, kernel_layout, out_layout)
        return plain.call(data, weight, **geometry, **layouts, out_dtype=out_dtype)

    def conv_transpose(
        data: Expr,
        weight: Expr,
        strides: Any = ones,
        padding: Any = zeros,
        dilation: Any = ones,
        groups: int = 1,
        channels: int | None = None,
        kernel_size: Any = None,
        data_layout: str = image,
        kernel_layout: str = exchanged,
        out_layout: str = "",
        output_padding: Any = zeros,
        out_dtype: Any = "",
    ) -> Call:
        """A convolution's gradient for its data. `output_padding` enlarges the result."""
        geometry = _geometry(rank, strides, padding, dilation, groups, channels, kernel_size)
        layouts = _layouts(data_layout, kernel_layout, out_layout)
        return transposed.call(
            data, weight, **geometry, **layouts, output_padding=output_padding, out_dtype=out_dtype
        )

    def conv_backward_weight(
        grad: Expr,
        data: Expr,
        strides: Any = ones,
        padding: Any = zeros,
        dilation: Any = ones,
        groups: int = 1,
        channels: int | None = None,
        kernel_size: Any = None,
        grad_layout: str = image,
        data_layout: str = image,
        kernel_layout: str = filters,
        out_dtype: Any = "",
    ) -> Call:
        """A convolution's gradient for its weight, by default the largest weight that fits."""
        geometry = _geometry(rank, strides, padding, dilation, groups, channels, kernel_size)
        layouts = _layouts(grad_layout, data_layout, kernel_layout)
        return backward.call(grad, data, **geometry, **layouts, out_dtype=out_dtype)

    return (
        named_after(plain, conv),
        named_after(transposed, conv_transpose),
        named_after(backward, conv_backward_weight),
    )


conv1d, conv1d_transpose, _ = _builders(1)
conv2d, conv2d_transpose, conv2d_backward_weight = _builders(2)
conv3d, conv3d_transpose, _ = _builders(3)
