"""Pooling over the axes that a layout names W, H and W, or D, H and W.

Padding never wins a maximum, and a window that lies wholly in it passes no gradient back. A NaN
is the largest of its window. Among equal maxima, the first takes the whole gradient.

Windows either slide or adapt to the size asked for. Both kinds come down to `taps`, from which
`_define` makes the maximum, the mean and their gradients, for each rank.
"""

from collections.abc import Callable
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np

import relaylite.ops as ops
from relaylite.ir.attrs import Schema
from relaylite.ir.dims import Dim, Shape
from relaylite.ir.errors import OperandError
from relaylite.ir.expr import Call, Expr
from relaylite.ir.op import Op
from relaylite.ir.tensor import Array
from relaylite.ir.types import TensorType
from relaylite.ops import fields, shapes, taps
from relaylite.ops.fields import Ints
from relaylite.ops.nn.windows import (
    RANKS,
    Window,
    channels_first,
    per_axis,
    per_side,
    resized,
    spatial_axes,
)
from relaylite.ops.reductions import share_of_each
from relaylite.ops.registry import Contributions, OpPattern, defop, named_after
from relaylite.ops.taps import Taps

_Builder = Callable[..., Call]


class Windows(NamedTuple):
    """The windows over a tensor of known shape. A mean divides its sum by `divisors`."""

    taps: dict[int, Taps]
    divisors: Array


#: operator -> (the data's shape, **attributes) -> its windows
WINDOWS: dict[str, Callable[..., Windows]] = {}


def _pooled_axes(rank: int, shape: Shape, layout: str, out_layout: str, **_: Any) -> Ints:
    if out_layout not in ("", layout):
        raise OperandError(f"out_layout: expected {layout!r}, as for the data, got {out_layout!r}")
    return spatial_axes(rank, len(shape), layout)


def _windows(shape: Ints, axes: Ints, tables: list[Taps], members: list[Array]) -> Windows:
    spread = [
        np.maximum(counts, 1).reshape(-1, *[1] * (len(shape) - 1 - axis))
        for axis, counts in zip(axes, members, strict=True)
    ]
    return Windows(dict(zip(axes, tables, strict=True)), reduce(np.multiply, spread))


def _sliding_sizes(
    rank: int, shape: Shape, pool_size: Ints, ceil_mode: bool, **rest: Any
) -> dict[int, Dim]:
    axes = _pooled_axes(rank, shape, **rest)
    window = Window.of(per_axis(pool_size, rank, "pool_size"), **rest)
    return dict(zip(axes, window.counts([shape[axis] for axis in axes], ceil_mode), strict=True))


def _sliding_windows(
    rank: int, shape: Ints, count_include_pad: bool = False, **rest: Any
) -> Windows:
    sizes: dict[int, Any] = _sliding_sizes(rank, shape, **rest)
    window = Window.of(per_axis(rest["pool_size"], rank, "pool_size"), **rest)
    tables, members = [], []
    for index, (axis, count) in enumerate(sizes.items()):
        sources = window.sources(index, count)
        inside = (sources >= 0) & (sources < shape[axis])
        counted = sources < shape[axis] + window.after[index] if count_include_pad else inside
        tables.append(Taps.of(shape[axis], sources, inside))
        members.append(counted.sum(1))
    return _windows(shape, tuple(sizes), tables, members)


def _adaptive_sizes(rank: int, shape: Shape, output_size: Ints, **layouts: str) -> dict[int, Dim]:
    axes = _pooled_axes(rank, shape, **layouts)
    sizes = per_axis(output_size, rank, "output_size") if output_size else ()
    shapes.check_at_least(1, sizes, "output_size")
    shapes.check_at_least(1, [shape[axis] for axis in axes], "the size of a pooled axis")
    return dict(zip(axes, sizes or [shape[axis] for axis in axes], strict=True))


def _adaptive_windows(rank: int, shape: Ints, **attributes: Any) -> Windows:
    sizes: dict[int, Any] = _adaptive_sizes(rank, shape, **attributes)
    tables = []
    for axis, count in sizes.items():
        edges = np.arange(count + 1)[:, None] * shape[axis]
        firsts, stops = edges[:-1] // count, -(-edges[1:] // count)
        sources = firsts + np.arange((stops - firsts).max())
        tables.append(Taps.of(shape[axis], sources, sources < stops))
    return _windows(shape, tuple(sizes), tables, [table.counts for table in tables])


def _mean(windows: Windows, x: Array) -> Any:
    return taps.weighted_sums(x.astype(np.float64), windows.taps) / windows.divisors


def _mean_grad(windows: Windows, dy: Array, x: Array) -> Any:
    return taps.weighted_sums(dy / windows.divisors, taps.transposed(windows.taps))


def _max_grad(windows: Windows, dy: Array, x: Array) -> Any:
    _, sources = taps.largest(x, windows.taps)
    return np.bincount(sources[sources >= 0], dy[sources >= 0], x.size).reshape(x.shape)


def _define(
    pattern: str,
    which: str,
    schemas: tuple[Schema, Schema],
    sizes_of: Callable[..., dict[int, Dim]],
    windows_of: Callable[..., Windows],
) -> None:
    """Define the operators whose names are `pattern` with "max" or "avg" put in."""
    maximum, mean = (f"nn.{pattern.format(kind)}" for kind in ("max", "avg"))

    def pooled_type(data: TensorType, **attributes: Any) -> TensorType:
        return resized(data, sizes_of(data.shape, **attributes))

    def grad_type(dy: TensorType, data: TensorType, **attributes: Any) -> TensorType:
        shapes.same_shape(pooled_type(data, **attributes).shape, dy.shape, "out_grad")
        return TensorType(data.shape, shapes.same_dtype(data, dy))

    def define(name: str, description: str, compute: Callable[..., Any], **rules: Any) -> None:
        is_grad = name.endswith("_grad")
        WINDOWS[name] = windows_of
        defop(
            name,
            description,
            operands="out_grad data" if is_grad else "data",
            level=2,
            pattern=OpPattern.OUT_ELEMWISE_FUSABLE,
            schema=schemas[0] if name.startswith(maximum) else schemas[1],
            reference=lambda *xs, **rest: compute(windows_of(xs[-1].shape, **rest), *xs),
            **{"type_rule": grad_type if is_grad else pooled_type, **rules},
        )

    def by_its_grad(name: str) -> Callable[..., Contributions]:
        return lambda dy, y, x, **rest: [Op.get(f"{name}_grad").call(dy, x, **rest)]

    def at_the_maxima(dz: Expr, z: Expr, dy: Expr, x: Expr, **rest: Any) -> Contributions:
        sources = Op.get(f"{maximum}_indices").call(x, **rest)
        and_zero = ops.nn.pad(ops.reshape(dz, -1), [(0, 1)])  # which a source of -1 picks
        return [ops.take(and_zero, sources, mode="wrap"), None]

    define(
        maximum,
        f"The largest element in {which}.",
        lambda windows, x: taps.largest(x, windows.taps)[0],
        gradient=by_its_grad(maximum),
    )
    define(
        f"{maximum}_grad",
        f"The gradient of `{maximum}`.",
        _max_grad,
        gradient=at_the_maxima,
        linear="out_grad",
    )
    define(
        f"{maximum}_indices",
        "The flat position of each window's maximum, or -1: for second derivatives.",
        lambda windows, x: taps.largest(x, windows.taps)[1],
        type_rule=lambda data, **rest: TensorType(pooled_type(data, **rest).shape, "int64"),
        gradient=None,
    )
    define(mean, f"The mean of {which}.", _mean, gradient=by_its_grad(mean), linear="data")
    define(
        f"{mean}_grad",
        f"The gradient of `{mean}`.",
        _mean_grad,
        gradient=lambda dz, z, dy, x, **rest: [Op.get(mean).call(dz, **rest), None],
        linear="out_grad",
        shape_only="data",
    )


def _layout_fields(rank: int) -> dict[str, Any]:
    return {"layout": fields.text(channels_first(rank)), "out_layout": fields.text("")}


def _define_rank(rank: int) -> None:
    sliding = {
        "pool_size": fields.integers(),
        "strides": fields.integers((1,) * rank),
        "dilation": fields.integers((1,) * rank),
        "padding": fields.integers((0,) * rank),
        **_layout_fields(rank),
        "ceil_mode": fields.flag(),
    }
    schemas = (
        Schema(f"relay.attrs.MaxPool{rank}DAttrs", **sliding),
        Schema(f"relay.attrs.AvgPool{rank}DAttrs", **sliding, count_include_pad=fields.flag()),
    )
    geometry = partial(_sliding_sizes, rank), partial(_sliding_windows, rank)
    _define(f"{{}}_pool{rank}d", "each window", schemas, *geometry)
    adaptive = Schema(
        f"relay.attrs.AdaptivePool{rank}DAttrs",
        output_size=fields.integers(()),
        **_layout_fields(rank),
    )
    geometry = partial(_adaptive_sizes, rank), partial(_adaptive_windows, rank)
    which = "each of a given number of windows"
    _define(f"adaptive_{{}}_pool{rank}d", which, (adaptive, adaptive), *geometry)


for _rank in RANKS:
    _define_rank(_rank)


def _define_global(kind: str, description: str, gradient: Any, **facts: Any) -> None:
    """Over H and W, these have operators of their own."""
    defop(
        f"nn.global_{kind}_pool2d",
        description,
        operands="data",
        level=2,
        pattern=OpPattern.OUT_ELEMWISE_FUSABLE,
        schema=_GLOBAL_ATTRS,
        type_rule=lambda data, **layouts: resized(
            data, dict.fromkeys(_pooled_axes(2, data.shape, **layouts), 1)
        ),
        reference=lambda x, **layouts: _reduced(kind, x, _pooled_axes(2, x.shape, **layouts)),
        gradient=gradient,
        expansion=lambda x, **layouts: (ops.max if kind == "max" else ops.mean)(
            x, _pooled_axes(2, shapes.type_of(x).shape, **layouts), keepdims=True
        ),
        **facts,
    )


def _reduced(kind: str, x: Array, axes: Ints) -> Any:
    op = Op.get("max" if kind == "max" else "mean")
    return ops.evaluate(op, [x], op.make_attrs({"axis": axes, "keepdims": True}))


def _global_mean_gradient(dy: Expr, y: Expr, x: Expr, **layouts: str) -> Contributions:
    axes = _pooled_axes(2, shapes.type_of(x).shape, **layouts)
    return [ops.broadcast_to_like(dy * share_of_each(x, axes), x)]


def _global_max_gradient(dy: Expr, y: Expr, x: Expr, **layouts: str) -> Contributions:
    backward = partial(Op.get("nn.adaptive_max_pool2d_grad").call, dy, output_size=1, **layouts)
    shape = shapes.type_of(x).shape
    axes = [n for n in _pooled_axes(2, shape, **layouts) if shapes.may_be_empty([shape[n]])]
    if not axes:
        return [backward(x)]
    # An adaptive window needs an element. This one comes last, so it loses even a tie.
    padded = ops.nn.pad(x, [(0, int(n in axes)) for n in range(len(shape))], -np.inf)
    return [ops.slice_like(backward(padded), x)]


_GLOBAL_ATTRS = Schema("relay.attrs.GlobalPool2DAttrs", **_layout_fields(2))
_define_global("avg", "The mean over height and width.", _global_mean_gradient, linear="data")
_define_global("max", "The largest element over height and width.", _global_max_gradient)


# Builders


def _sliding_call(
    op: Op,
    operands: tuple[Expr, ...],
    pool_size: Any,
    strides: Any,
    dilation: Any,
    padding: Any,
    layout: Any,
    out_layout: Any,
    ceil_mode: Any,
    count_include_pad: Any = False,
) -> Call:
    """A call from a builder's arguments, which may be older than `dilation` or `out_layout`."""
    assert op.schema is not None
    rank, fourth = len(op.schema.fields["strides"].default), fields.integers().convert(dilation)
    if isinstance(padding, str):
        if not isinstance(layout, str):
            ceil_mode = layout
        if not isinstance(out_layout, str):
            count_include_pad = out_layout
        dilation, padding, layout, out_layout = 1, dilation, padding, ""
    elif (0 in fourth or len(fourth) == 2 * rank) and not any(per_side(padding, rank)):
        dilation, padding = 1, dilation
    elif not isinstance(out_layout, str):
        out_layout, ceil_mode, count_include_pad = "", out_layout, count_include_pad or ceil_mode
    is_mean = "count_include_pad" in op.schema.fields
    return op.call(
        *operands,
        pool_size=per_axis(pool_size, rank, "pool_size"),
        strides=per_axis(strides, rank, "strides"),
        dilation=per_axis(dilation, rank, "dilation"),
        padding=per_side(padding, rank),
        layout=layout,
        out_layout=out_layout,
        ceil_mode=ceil_mode,
        **({"count_include_pad": count_include_pad} if is_mean else {}),
    )


def _sliding_builders(rank: int) -> tuple[_Builder, _Builder]:
    maximum, mean = Op.get(f"nn.max_pool{rank}d"), Op.get(f"nn.avg_pool{rank}d")
    ones, zeros, standard = (1,) * rank, (0,) * rank, channels_first(rank)

    def max_pool(
        data: Expr,
        pool_size: Any = ones,
        strides: Any = ones,
        dilation: Any = ones,
        padding: Any = zeros,
        layout: Any = standard,
        out_layout: Any = "",
        ceil_mode: bool = False,
    ) -> Call:
        window = pool_size, strides, dilation, padding
        return _sliding_call(maximum, (data,), *window, layout, out_layout, ceil_mode)

    def avg_pool(
        data: Expr,
        pool_size: Any = ones,
        strides: Any = ones,
        dilation: Any = ones,
        padding: Any = zeros,
        layout: Any = standard,
        out_layout: Any = "",
        ceil_mode: bool = False,
        count_include_pad: bool = False,
    ) -> Call:
        window, flags = (pool_size, strides, dilation, padding), (ceil_mode, count_include_pad)
        return _sliding_call(mean, (data,), *window, layout, out_layout, *flags)

    return named_after(maximum, max_pool), named_after(mean, avg_pool)


def max_pool2d_grad(
    out_grad: Expr,
    data: Expr,
    pool_size: Any = (1, 1),
    strides: Any = (1, 1),
    padding: Any = (0, 0),
    layout: str = "NCHW",
    out_layout: Any = "",
    ceil_mode: bool = False,
) -> Call:
    """The gradient of `max_pool2d` with respect to `data`."""
    op, window = Op.get("nn.max_pool2d_grad"), (pool_size, strides, 1, padding)
    return _sliding_call(op, (out_grad, data), *window, layout, out_layout, ceil_mode)


def avg_pool2d_grad(
    out_grad: Expr,
    data: Expr,
    pool_size: Any = (1, 1),
    strides: Any = (1, 1),
    padding: Any = (0, 0),
    layout: str = "NCHW",
    out_layout: Any = "",
    ceil_mode: bool = False,
    count_include_pad: bool = False,
) -> Call:
    """The gradient of `avg_pool2d` with respect to `data`."""
    op, window = Op.get("nn.avg_pool2d_grad"), (pool_size, strides, 1, padding)
    flags = ceil_mode, count_include_pad
    return _sliding_call(op, (out_grad, data), *window, layout, out_layout, *flags)


def _adaptive_builder(kind: str, rank: int) -> _Builder:
    op, standard = Op.get(f"nn.adaptive_{kind}_pool{rank}d"), channels_first(rank)

    def build(
        data: Expr, output_size: Any = None, layout: str = standard, out_layout: str = ""
    ) -> Call:
        sizes = () if output_size is None else output_size
        return op.call(data, output_size=sizes, layout=layout, out_layout=out_layout)

    return named_after(op, build)


def _global_builder(kind: str, rank: int) -> _Builder:
    name, standard = f"global_{kind}_pool{rank}d", channels_first(rank)

    def build(data: Expr, layout: str = standard, out_layout: str = "") -> Call:
        """Pool each spatial axis whole. It keeps size 1."""
        if rank == 2:
            return Op.get(f"nn.{name}").call(data, layout=layout, out_layout=out_layout)
        return _adaptive_builder(kind, rank)(data, (1,) * rank, layout, out_layout)

    build.__name__ = build.__qualname__ = name
    return build


max_pool1d, avg_pool1d = _sliding_builders(1)
max_pool2d, avg_pool2d = _sliding_builders(2)
max_pool3d, avg_pool3d = _sliding_builders(3)
adaptive_max_pool1d, adaptive_max_pool2d, adaptive_max_pool3d = (
    _adaptive_builder("max", rank) for rank in RANKS
)
adaptive_avg_pool1d, adaptive_avg_pool2d, adaptive_avg_pool3d = (
    _adaptive_builder("avg", rank) for rank in RANKS
)
global_max_pool1d, global_max_pool2d, global_max_pool3d = (
    _global_builder("max", rank) for rank in RANKS
)
global_avg_pool1d, global_avg_pool2d, global_avg_pool3d = (
    _global_builder("avg", rank) for rank in RANKS
)
