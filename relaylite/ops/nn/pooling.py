"""Pooling over the axes that a layout names H and W.

Padding never wins a maximum, and a window that lies wholly in it passes no gradient back. Among
equal maxima, the first takes the whole gradient.
"""

import re
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

import relaylite.ops as ops
from relaylite.ir.attrs import Schema
from relaylite.ir.errors import OperandError
from relaylite.ir.expr import Call, Expr, const
from relaylite.ir.op import Op
from relaylite.ir.tensor import Array
from relaylite.ir.types import TensorType
from relaylite.ops import fields, shapes
from relaylite.ops.fields import Ints
from relaylite.ops.nn.windows import Window, per_axis, per_side
from relaylite.ops.reductions import extreme_value, share_of_each, total
from relaylite.ops.registry import Contributions, OpPattern, defop
from relaylite.ops.unary import as_real

_LAST_TWO = (-2, -1)


def max_pool2d(
    data: Expr,
    pool_size: Any = (1, 1),
    strides: Any = (1, 1),
    dilation: Any = (1, 1),
    padding: Any = (0, 0),
    layout: Any = "NCHW",
    out_layout: Any = "",
    ceil_mode: bool = False,
) -> Call:
    """The largest element in each window."""
    given = _in_place(pool_size, strides, dilation, padding, layout, out_layout, ceil_mode, False)
    del given["count_include_pad"]
    return _MAX_POOL.call(data, **given)


def avg_pool2d(
    data: Expr,
    pool_size: Any = (1, 1),
    strides: Any = (1, 1),
    dilation: Any = (1, 1),
    padding: Any = (0, 0),
    layout: Any = "NCHW",
    out_layout: Any = "",
    ceil_mode: bool = False,
    count_include_pad: bool = False,
) -> Call:
    """The mean of each window. Padding counts as zeros only if `count_include_pad`."""
    given = _in_place(
        pool_size, strides, dilation, padding, layout, out_layout, ceil_mode, count_include_pad
    )
    return _AVG_POOL.call(data, **given)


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
    given = _in_place(pool_size, strides, 1, padding, layout, out_layout, ceil_mode, False)
    del given["count_include_pad"]
    return _MAX_POOL_GRAD.call(out_grad, data, **given)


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
    given = _in_place(
        pool_size, strides, 1, padding, layout, out_layout, ceil_mode, count_include_pad
    )
    return _AVG_POOL_GRAD.call(out_grad, data, **given)


def _in_place(
    pool_size: Any,
    strides: Any,
    dilation: Any,
    padding: Any,
    layout: Any,
    out_layout: Any,
    ceil_mode: Any,
    count_include_pad: Any,
) -> dict[str, Any]:
    """A builder's arguments by name, allowing for calls older than `dilation` or `out_layout`."""
    fourth = fields.integers().convert(dilation)
    if isinstance(padding, str):
        if not isinstance(layout, str):
            ceil_mode = layout
        if not isinstance(out_layout, str):
            count_include_pad = out_layout
        dilation, padding, layout, out_layout = 1, dilation, padding, ""
    elif (0 in fourth or len(fourth) == 4) and not any(per_side(padding, 2)):
        dilation, padding = 1, dilation
    elif not isinstance(out_layout, str):
        out_layout, ceil_mode, count_include_pad = "", out_layout, count_include_pad or ceil_mode
    return {
        "pool_size": per_axis(pool_size, 2, "pool_size"),
        "strides": per_axis(strides, 2, "strides"),
        "dilation": per_axis(dilation, 2, "dilation"),
        "padding": per_side(padding, 2),
        "layout": layout,
        "out_layout": out_layout,
        "ceil_mode": ceil_mode,
        "count_include_pad": count_include_pad,
    }


def _spatial_axes(rank: int, layout: str, out_layout: str, **_: Any) -> Ints:
    letters = re.sub(r"\d", "", layout)
    if len(letters) != rank or sorted(re.findall("[HWhw]", letters)) != ["H", "W"]:
        raise OperandError(f"layout: expected {rank} axes with H and W among them, got {layout!r}")
    if out_layout not in ("", layout):
        raise OperandError(f"out_layout: expected {layout!r}, as for the data, got {out_layout!r}")
    return letters.index("H"), letters.index("W")


def _geometry(shape: Any, pool_size: Ints, ceil_mode: bool, **rest: Any) -> Any:
    """The spatial axes, the window, and how many places it takes along each."""
    axes = _spatial_axes(len(shape), **rest)
    window = Window.of(per_axis(pool_size, 2, "pool_size"), **rest)
    return axes, window, window.counts([shape[axis] for axis in axes], ceil_mode)


def _resized(data: TensorType, axes: Ints, sizes: Any) -> TensorType:
    changed = dict(zip(axes, sizes, strict=True))
    return TensorType([changed.get(axis, dim) for axis, dim in enumerate(data.shape)], data.dtype)


def _pool_type(data: TensorType, **attributes: Any) -> TensorType:
    axes, _, counts = _geometry(data.shape, **attributes)
    return _resized(data, axes, counts)


def _pool_grad_type(dy: TensorType, data: TensorType, **attributes: Any) -> TensorType:
    shapes.same_shape(_pool_type(data, **attributes).shape, dy.shape, "out_grad")
    return TensorType(data.shape, shapes.same_dtype(data, dy))


def _spatial_last(function: Callable[..., Any]) -> Callable[..., Any]:
    """A reference from `function(window, counts, *arrays)`, which sees H and W as the last axes."""

    def reference(*arrays: Array, count_include_pad: bool = False, **attributes: Any) -> Any:
        axes, window, counts = _geometry(arrays[-1].shape, **attributes)
        moved = [np.moveaxis(array, axes, _LAST_TWO) for array in arrays]
        flags = {"count_include_pad": True} if count_include_pad else {}
        return np.moveaxis(function(window, counts, *moved, **flags), _LAST_TWO, axes)

    return reference


def _members(window: Window, counts: Ints, x: Array, count_include_pad: bool = False) -> Any:
    """How many elements each window averages."""
    dims = x.shape[-2:]
    if count_include_pad:
        dims = tuple(dim + window.padding(axis) for axis, dim in enumerate(dims))
        window = replace(window, before=(0, 0), after=(0, 0))
    return window.patches(np.ones(dims, np.int32), counts).sum(_LAST_TWO)


def _max_pool(window: Window, counts: Ints, x: Array) -> Any:
    patches = window.patches(x, counts, extreme_value(x.dtype, lowest=True))
    result = patches[..., 0, 0].copy()
    for row, column in np.ndindex(window.size):  # far faster than reducing two short axes
        np.maximum(result, patches[..., row, column], out=result)
    if x.dtype.kind == "f":
        result[..., _members(window, counts, x) == 0] = np.finfo(x.dtype).min
    return result


def _max_sources(x: Array, **attributes: Any) -> Any:
    """The position in `x` of each window's first maximum, or -1 if it has no element."""

    def find(window: Window, counts: Ints, numbers: Array, values: Array) -> Any:
        sources, seen = window.patches(numbers, counts, -1), window.patches(values, counts)
        best = _max_pool(window, counts, values)
        found = np.full(best.shape, -1, np.int64)
        for row, column in reversed(list(np.ndindex(window.size))):
            source, value = sources[..., row, column], seen[..., row, column]
            np.copyto(found, source, where=(source >= 0) & ((value == best) | (value != value)))
        return found

    return _spatial_last(find)(np.arange(x.size).reshape(x.shape), x, **attributes)


def _max_pool_grad(dy: Array, x: Array, **attributes: Any) -> Any:
    sources = _max_sources(x, **attributes)
    return np.bincount(sources[sources >= 0], dy[sources >= 0], x.size).reshape(x.shape)


def _max_pool_grad_gradient(dz: Expr, z: Expr, dy: Expr, x: Expr, **rest: Any) -> Contributions:
    sources = _MAX_POOL_INDICES.call(x, **rest)
    is_empty = sources < const(0, "int64")
    return [ops.where(is_empty, shapes.scalar(0, x), ops.take(dz, sources)), None]


def _avg_pool(window: Window, counts: Ints, x: Array, **flags: bool) -> Any:
    patches = window.patches(as_real(x), counts)
    sums = np.zeros(patches.shape[:-2])
    for row, column in np.ndindex(window.size):
        sums += patches[..., row, column]
    return sums / np.maximum(_members(window, counts, x, **flags), 1)


def _avg_pool_grad(window: Window, counts: Ints, dy: Array, x: Array, **flags: bool) -> Any:
    shares = dy / np.maximum(_members(window, counts, x, **flags), 1)
    patches = np.broadcast_to(shares[..., None, None], (*shares.shape, *window.size))
    return window.overlap_add(patches, x.shape[-2:])


def _define(
    name: str, description: str, schema: Schema, operands: str = "data", **rules: Any
) -> Op:
    return defop(
        f"nn.{name}",
        description,
        operands=operands,
        level=2,
        pattern=OpPattern.OUT_ELEMWISE_FUSABLE,
        schema=schema,
        **rules,
    )


_LAYOUTS = {"layout": fields.text("NCHW"), "out_layout": fields.text("")}
_FIELDS = {
    "pool_size": fields.integers(),
    "strides": fields.integers((1, 1)),
    "dilation": fields.integers((1, 1)),
    "padding": fields.integers((0, 0)),
    **_LAYOUTS,
    "ceil_mode": fields.flag(),
}
_MAX_ATTRS = Schema("relay.attrs.MaxPool2DAttrs", **_FIELDS)
_AVG_ATTRS = Schema("relay.attrs.AvgPool2DAttrs", **_FIELDS, count_include_pad=fields.flag())
_GLOBAL_ATTRS = Schema("relay.attrs.GlobalPool2DAttrs", **_LAYOUTS)

_MAX_POOL = _define(
    "max_pool2d",
    "The largest element in each window.",
    _MAX_ATTRS,
    type_rule=_pool_type,
    reference=_spatial_last(_max_pool),
    gradient=lambda dy, y, x, **rest: [_MAX_POOL_GRAD.call(dy, x, **rest)],
)
_MAX_POOL_GRAD: Op = _define(
    "max_pool2d_grad",
    "The gradient of `nn.max_pool2d`.",
    _MAX_ATTRS,
    operands="out_grad data",
    type_rule=_pool_grad_type,
    reference=_max_pool_grad,
    gradient=_max_pool_grad_gradient,
)
_MAX_POOL_INDICES = _define(
    "max_pool2d_indices",
    "The flat position of each window's maximum, or -1: for second derivatives.",
    _MAX_ATTRS,
    type_rule=lambda data, **rest: TensorType(_pool_type(data, **rest).shape, "int64"),
    reference=_max_sources,
    gradient=None,
)
_AVG_POOL: Op = _define(
    "avg_pool2d",
    "The mean of each window.",
    _AVG_ATTRS,
    type_rule=_pool_type,
    reference=_spatial_last(_avg_pool),
    gradient=lambda dy, y, x, **rest: [_AVG_POOL_GRAD.call(dy, x, **rest)],
)
_AVG_POOL_GRAD: Op = _define(
    "avg_pool2d_grad",
    "The gradient of `nn.avg_pool2d`.",
    _AVG_ATTRS,
    operands="out_grad data",
    type_rule=_pool_grad_type,
    reference=_spatial_last(_avg_pool_grad),
    gradient=lambda dz, z, dy, x, **rest: [_AVG_POOL.call(dz, **rest), None],
)


def global_avg_pool2d(data: Expr, layout: str = "NCHW", out_layout: str = "") -> Call:
    """The mean over H and W, which keep size 1."""
    return _GLOBAL_AVG_POOL.call(data, layout=layout, out_layout=out_layout)


def _global_avg_pool(x: Array, **layouts: str) -> Any:
    height, width = _spatial_axes(x.ndim, **layouts)
    return total(x, (height, width), keepdims=True) / (x.shape[height] * x.shape[width])


def _global_avg_pool_gradient(dy: Expr, y: Expr, x: Expr, **layouts: str) -> Contributions:
    axes = _spatial_axes(shapes.rank_of(x), **layouts)
    return [ops.broadcast_to_like(dy * share_of_each(x, axes), x)]


_GLOBAL_AVG_POOL = _define(
    "global_avg_pool2d",
    "The mean over height and width.",
    _GLOBAL_ATTRS,
    type_rule=lambda data, **layouts: _resized(
        data, _spatial_axes(len(data.shape), **layouts), (1, 1)
    ),
    reference=_global_avg_pool,
    gradient=_global_avg_pool_gradient,
)
