"""Convolution and pooling."""

from collections.abc import Callable
from typing import Any

from relaylite import ops
from relaylite.ir import expr as core
from relaylite.ir.errors import OperandError
from relaylite.ir.op import Op
from relaylite.ops.nn.windows import Window, per_axis, per_side
from relaylite.relax.errors import TypeMismatch
from relaylite.relax.expr import Call, Expr
from relaylite.relax.op.registry import Operator, builder_of, integer, integers, second_type
from relaylite.relax.types import optional_dtype

_CONV1D = Operator("nn.conv1d", ops.nn.conv1d)
_CONV2D = Operator("nn.conv2d", ops.nn.conv2d)
_CONV2D_TRANSPOSE = Operator("nn.conv2d_transpose", ops.nn.conv2d_transpose)


def _expanded(rank: int, padding: Any, **per_axes: Any) -> dict[str, Any]:
    """Window arguments in their long form."""
    try:
        long = {name: per_axis(value, rank, name) for name, value in per_axes.items()}
        return {**long, "padding": per_side(padding, rank)}
    except OperandError as error:
        raise TypeMismatch(str(error)) from None


def _filters(groups: int, data: str, kernel: str, out: str | None, dtype: Any) -> dict[str, Any]:
    layouts = {"data_layout": data, "kernel_layout": kernel, "out_layout": out or data}
    return {"groups": integer(groups, "groups"), **layouts, "out_dtype": optional_dtype(dtype)}


def conv1d(
    data: Expr,
    weight: Expr,
    strides: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
    data_layout: str = "NCW",
    kernel_layout: str = "OIW",
    out_layout: str | None = None,
    out_dtype: Any = None,
) -> Call:
    """Slide a bank of filters along one axis."""
    window = _expanded(1, padding, strides=strides, dilation=dilation)
    filters = _filters(groups, data_layout, kernel_layout, out_layout, out_dtype)
    return _CONV1D.apply(data, weight, **window, **filters)


def conv2d(
    data: Expr,
    weight: Expr,
    strides: Any = (1, 1),
    padding: Any = (0, 0),
    dilation: Any = (1, 1),
    groups: int = 1,
    data_layout: str = "NCHW",
    kernel_layout: str = "OIHW",
    out_layout: str | None = None,
    out_dtype: Any = None,
) -> Call:
    """Slide a bank of filters over images."""
    window = _expanded(2, padding, strides=strides, dilation=dilation)
    filters = _filters(groups, data_layout, kernel_layout, out_layout, out_dtype)
    return _CONV2D.apply(data, weight, **window, **filters)


def conv2d_transpose(
    data: Expr,
    weight: Expr,
    strides: Any = (1, 1),
    padding: Any = (0, 0),
    output_padding: Any = (0, 0),
    dilation: Any = (1, 1),
    groups: int = 1,
    data_layout: str = "NCHW",
    kernel_layout: str = "IOHW",
    out_layout: str | None = None,
    out_dtype: Any = None,
) -> Call:
    """The gradient of `conv2d` with respect to its data. `output_padding` enlarges the result."""
    window = _expanded(
        2, padding, strides=strides, output_padding=output_padding, dilation=dilation
    )
    filters = _filters(groups, data_layout, kernel_layout, out_layout, out_dtype)
    return _CONV2D_TRANSPOSE.apply(data, weight, **window, **filters)


# Pooling
#
# Note [Ceil mode]
# The core lets a last window start in the padding behind the data, and Relax does not. The same
# windows as Relax's come from rounding down with more padding behind: up to a stride less one,
# but always less than a window. Where the given padding counts in an average and the added
# padding must not, the data is padded with zeros first.


def _lower_pool(name: str) -> Callable[..., core.Expr]:
    """The rule for a pool, which takes the data, or for its gradient, which takes `dy` first."""

    def lower(
        *tensors: core.Expr, ceil_mode: bool, count_include_pad: bool, **given: Any
    ) -> core.Expr:
        *others, data = tensors
        window = Window.of(per_axis(given["pool_size"], 2, "pool_size"), **given)
        before, after = window.before, window.after
        averages_padding = count_include_pad and name.startswith("avg")
        if not ceil_mode:
            flags = {"count_include_pad": True} if averages_padding else {}
            return Op.get(f"nn.{name}").call(*tensors, **given, **flags)
        behind = [
            min(after[axis] + window.strides[axis], window.extent(axis)) - 1 for axis in range(2)
        ]
        if not averages_padding:
            return Op.get(f"nn.{name}").call(*tensors, **given | {"padding": (*before, *behind)})
        after = tuple(map(min, after, behind))
        sides = dict(zip("HW", zip(before, after, strict=True), strict=True))
        widths = [sides.get(letter, (0, 0)) for letter in given["layout"]]
        rest = {"padding": (0, 0, behind[0] - after[0], behind[1] - after[1])}
        result = Op.get(f"nn.{name}").call(*others, ops.nn.pad(data, widths), **given | rest)
        if not others:
            return result
        return ops.slice_like(ops.strided_slice(result, *_past(widths)), data)

    return lower


def _past(widths: list[tuple[int, int]]) -> tuple[list[int], list[None]]:
    """The bounds of a slice that skips the padding in front."""
    return [before for before, _ in widths], [None] * len(widths)


def _pool(name: str) -> Callable[..., Call]:
    op = Operator(f"nn.{name}", _lower_pool(name))

    def build(
        data: Expr,
        pool_size: Any = (1, 1),
        strides: Any = (1, 1),
        padding: Any = (0, 0),
        dilation: Any = (1, 1),
        ceil_mode: bool = False,
        count_include_pad: bool = False,
        layout: str = "NCHW",
        out_layout: str | None = None,
    ) -> Call:
        """Pool each window over the axes H and W."""
        window = _expanded(2, padding, pool_size=pool_size, strides=strides, dilation=dilation)
        return op.apply(data, **window, **_modes(ceil_mode, count_include_pad, layout, out_layout))

    return builder_of(op, build)


def _pool_backward(name: str) -> Callable[..., Call]:
    op = Operator(f"grad.{name}_backward", _lower_pool(f"{name}_grad"), type_rule=second_type)

    def build(
        output_grad: Expr,
        data: Expr,
        pool_size: Any = (1, 1),
        strides: Any = (1, 1),
        padding: Any = (0, 0, 0, 0),
        dilation: Any = (1, 1),
        ceil_mode: bool = False,
        count_include_pad: bool = False,
        layout: str = "NCHW",
        out_layout: str | None = None,
    ) -> Call:
        """The gradient of the pool with respect to `data`."""
        given = {"pool_size": pool_size, "strides": strides, "dilation": dilation}
        window = {key: integers(value, key) for key, value in {**given, "padding": padding}.items()}
        modes = _modes(ceil_mode, count_include_pad, layout, out_layout)
        return op.apply(output_grad, data, **window, **modes)

    return builder_of(op, build)


def _modes(ceil_mode: bool, include_pad: bool, layout: str, out: str | None) -> dict[str, Any]:
    flags = {"ceil_mode": bool(ceil_mode), "count_include_pad": bool(include_pad)}
    return {**flags, "layout": layout, "out_layout": out or layout}


max_pool2d, max_pool2d_backward = _pool("max_pool2d"), _pool_backward("max_pool2d")
avg_pool2d, avg_pool2d_backward = _pool("avg_pool2d"), _pool_backward("avg_pool2d")
