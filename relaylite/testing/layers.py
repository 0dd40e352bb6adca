"""Layers that make their missing weights: untyped variables named after `name=`.

Type inference finds their shapes from the data and from attributes such as `channels`.
"""

from typing import Any

from relaylite.ir.errors import ArgumentError
from relaylite.ir.expr import Expr, Function, var
from relaylite.ir.traversal import free_vars
from relaylite.ops import nn

__all__ = [
    "batch_norm_infer",
    "conv2d",
    "conv2d_transpose",
    "conv3d",
    "conv_kernel_layout",
    "dense_add_bias",
]


def _weights(attributes: dict[str, Any], **given: Expr | None) -> list[Expr]:
    """The weights, after taking the layer's name out of its attributes."""
    name = attributes.pop("name", None)
    if name is None and any(weight is None for weight in given.values()):
        raise ArgumentError(f"a layer needs name=, unless it is given {', '.join(given)}")
    return [var(f"{name}_{role}") if weight is None else weight for role, weight in given.items()]


def conv2d(data: Expr, weight: Expr | None = None, **kwargs: Any) -> Expr:
    """`nn.conv2d`, by default with the weight `<name>_weight`."""
    return nn.conv2d(data, *_weights(kwargs, weight=weight), **kwargs)


def conv3d(data: Expr, weight: Expr | None = None, **kwargs: Any) -> Expr:
    """`nn.conv3d`, by default with the weight `<name>_weight`."""
    return nn.conv3d(data, *_weights(kwargs, weight=weight), **kwargs)


def conv2d_transpose(data: Expr, weight: Expr | None = None, **kwargs: Any) -> Expr:
    """`nn.conv2d_transpose`, by default with the weight `<name>_weight`."""
    return nn.conv2d_transpose(data, *_weights(kwargs, weight=weight), **kwargs)


def batch_norm_infer(
    data: Expr,
    gamma: Expr | None = None,
    beta: Expr | None = None,
    moving_mean: Expr | None = None,
    moving_var: Expr | None = None,
    **kwargs: Any,
) -> Expr:
    """The first result of `nn.batch_norm`, by default with `<name>_gamma` and so on."""
    gamma, beta, mean, variance = _weights(
        kwargs, gamma=gamma, beta=beta, moving_mean=moving_mean, moving_var=moving_var
    )
    return nn.batch_norm(data, gamma, beta, mean, variance, **kwargs)[0]


def dense_add_bias(
    data: Expr,
    weight: Expr | None = None,
    bias: Expr | None = None,
    units: int | None = None,
    **kwargs: Any,
) -> Expr:
    """`nn.dense` plus a bias, by default with `<name>_weight` and `<name>_bias`."""
    weight, bias = _weights(kwargs, weight=weight, bias=bias)
    return nn.bias_add(nn.dense(data, weight, units, **kwargs), bias, axis=-1)


def conv_kernel_layout(data_layout: str, is_depthwise: bool = False) -> str:
    """The layout of weight that usually goes with one of data."""
    layouts = {"NCHW": "OIHW", "NHWC": "HWIO", "NCDHW": "OIDHW", "NDHWC": "DHWIO"}
    if data_layout not in layouts:
        raise ArgumentError(f"layout: expected one of {', '.join(layouts)}, got {data_layout!r}")
    layout = layouts[data_layout]
    return layout.replace("IO", "OI") if is_depthwise else layout


# What the networks of this package are made of


def conv(
    x: Expr, name: str, channels: int, size: Any, layout: str = "NCHW", **geometry: Any
) -> Expr:
    """A convolution whose rank is the layout's."""
    convolve = conv3d if "D" in layout else conv2d
    layouts = {"data_layout": layout, "kernel_layout": conv_kernel_layout(layout)}
    return convolve(x, None, name=name, channels=channels, kernel_size=size, **layouts | geometry)


def biased(x: Expr, name: str, layout: str = "NCHW") -> Expr:
    return nn.bias_add(x, var(f"{name}_bias"), layout.index("C"))


def normalized_relu(x: Expr, name: str, layout: str = "NCHW", epsilon: float = 1e-5) -> Expr:
    return nn.relu(batch_norm_infer(x, name=name, axis=layout.index("C"), epsilon=epsilon))


def network(result: Expr) -> Function:
    """A function of `data` and the weights."""
    return Function(free_vars(result), result)


def classifier(features: Expr, name: str, classes: int) -> Function:
    return network(nn.softmax(dense_add_bias(nn.batch_flatten(features), units=classes, name=name)))
