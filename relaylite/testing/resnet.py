"""The pre-activation ResNet of He, Zhang, Ren and Sun (2016)."""

from collections.abc import Sequence

from relaylite.ir.errors import ArgumentError
from relaylite.ir.expr import Expr, Function, var
from relaylite.ops import nn
from relaylite.testing import layers
from relaylite.testing.workloads import Workload, create_workload

__all__ = ["get_net", "get_workload"]

#: layers -> the units in each stage
_UNITS = {
    18: (2, 2, 2, 2),
    34: (3, 4, 6, 3),
    50: (3, 4, 6, 3),
    101: (3, 4, 23, 3),
    152: (3, 8, 36, 3),
    200: (3, 24, 36, 3),
}
_EPSILON = 2e-5


def _design(layer_count: int, height: int) -> tuple[Sequence[int], int, bool]:
    """The units in each stage, the first stage's width, and whether a unit is a bottleneck."""
    per_stage, rest = divmod(layer_count - 2, 9 if layer_count >= 164 else 6)
    if per_stage > 0 and not rest and height <= (28 if layer_count in _UNITS else 32):
        return (per_stage,) * 3, 16, layer_count >= 164
    if layer_count not in _UNITS:
        raise ArgumentError(
            f"num_layers: expected one of {', '.join(map(str, _UNITS))}, or 6n + 2 for images up"
            f" to 32 pixels high, got {layer_count}"
        )
    return _UNITS[layer_count], 64, layer_count >= 50


def _unit(
    x: Expr, name: str, convs: Sequence[tuple[int, int]], stride: int | None, layout: str
) -> Expr:
    """`convs` lists channels and sizes. A stage's first unit has a stride, and projects `x`."""
    y = shortcut = x
    for number, (channels, size) in enumerate(convs, 1):
        y = layers.normalized_relu(y, f"{name}_bn{number}", layout, _EPSILON)
        if number == 1 and stride:
            shortcut = layers.conv(y, f"{name}_sc", convs[-1][0], 1, layout, strides=stride)
        geometry = {"strides": stride if number == 1 and stride else 1, "padding": size // 2}
        y = layers.conv(y, f"{name}_conv{number}", channels, size, layout, **geometry)
    return y + shortcut


def get_net(
    batch_size: int,
    num_classes: int,
    num_layers: int = 50,
    image_shape: Sequence[int] = (3, 224, 224),
    layout: str = "NCHW",
    dtype: str = "float32",
) -> Function:
    """A function from `data` and the weights to class probabilities.

    `image_shape` follows the layout. A layout with a depth, such as NCDHW, makes it take videos.
    """
    layers.conv_kernel_layout(layout)
    data, is_video = var("data", shape=(batch_size, *image_shape), dtype=dtype), "D" in layout
    height = image_shape[layout.index("H") - 1]
    stages, width, is_bottleneck = _design(num_layers, height)
    axis = layout.index("C")
    x = layers.batch_norm_infer(data, name="bn_data", axis=axis, epsilon=_EPSILON, scale=False)
    if height <= 32:
        x = layers.conv(x, "conv0", width, 3, layout, padding=1)
    else:
        size, strides, padding = ((3, 7, 7), (1, 2, 2), (1, 3, 3)) if is_video else (7, 2, 3)
        x = layers.conv(x, "conv0", width, size, layout, strides=strides, padding=padding)
        x = layers.normalized_relu(x, "bn0", layout, _EPSILON)
        x = x if is_video else nn.max_pool2d(x, 3, 2, padding=1, layout=layout)
    for stage, units in enumerate(stages, 1):
        convs = [(width, 1), (width, 3), (4 * width, 1)] if is_bottleneck else [(width, 3)] * 2
        for unit in range(1, units + 1):
            stride = min(stage, 2) if unit == 1 else None
            x = _unit(x, f"stage{stage}_unit{unit}", convs, stride, layout)
        width *= 2
    pool = nn.global_avg_pool3d if is_video else nn.global_avg_pool2d
    features = pool(layers.normalized_relu(x, "bn1", layout, _EPSILON), layout)
    return layers.classifier(features, "fc1", num_classes)


def get_workload(
    batch_size: int = 1,
    num_classes: int = 1000,
    num_layers: int = 18,
    image_shape: Sequence[int] = (3, 224, 224),
    layout: str = "NCHW",
    dtype: str = "float32",
) -> Workload:
    """The network's module, and random weights for it."""
    return create_workload(get_net(batch_size, num_classes, num_layers, image_shape, layout, dtype))
