"""Sample calls of every built-in operator, each with an independent NumPy result.

Float inputs are float64, and keep away from kinks so that finite differences hold.
"""

import importlib
import math
from functools import partial

import numpy as np

from helpers import op_oracles as oracle
from helpers.sampling import SAMPLES, bools, i32, ints, positive, real, sample, unit, variant
from relaylite import ops
from relaylite.ir.expr import Let, Tuple, const, var
from relaylite.ops import nn

# Elementwise

for name in ("exp", "sin", "cos", "sinh", "cosh", "tanh", "floor", "ceil", "trunc", "round"):
    variant(name, [real(2, 3)], getattr(np, name))
for name in ("sign", "negative", "abs", "copy", "zeros_like", "ones_like"):
    variant(name, [real(2, 3)], getattr(np, name))
    variant(name, [ints(-5, 5, 4)], getattr(np, name))
for name in ("log", "log2", "log10", "sqrt"):
    variant(name, [positive(2, 3)], getattr(np, name))
for name in ("asin", "acos", "atan", "asinh", "atanh"):
    variant(name, [unit(2, 3)], getattr(np, "arc" + name[1:]))
for name in ("isnan", "isinf", "isfinite"):
    variant(name, [[1.0, np.nan, -np.inf]], getattr(np, name))
for name in ("stop_gradient", "annotation.checkpoint", "annotation.stop_fusion"):
    variant(name, [real(2, 3)], lambda x: x)
variant("tan", [unit(2, 3)], np.tan)
variant("exp", [real()], np.exp)
variant("acosh", [1 + positive(2, 3)], np.arccosh)
variant("rsqrt", [positive(2, 3)], lambda x: x**-0.5)
variant("sigmoid", [real(2, 3)], lambda x: (1 + np.tanh(x / 2)) / 2)
variant("erf", [real(2, 3)], np.vectorize(math.erf))
variant("logical_not", [bools(2, 3)], np.logical_not)
variant("bitwise_not", [ints(-9, 9, 5)], np.invert)
variant("clip", [real(3, 4)], lambda x: np.clip(x, -0.5, 0.75), -0.5, 0.75)
variant("clip", [ints(-9, 9, 8)], lambda x: np.clip(x, -2, 3), -2, 3)
variant("cast", [3 * real(2, 3)], lambda x: x.astype("int32"), "int32")
variant("cast", [real(2, 3)], lambda x: x, "float64")
variant("cast", [ints(0, 3, 5)], lambda x: x != 0, "bool")
variant("cast_like", [ints(-3, 3, 4), real(2)], lambda x, like: x.astype("float64"))
variant("cast_like", [real(4), real(2)], lambda x, like: x)
variant("nn.relu", [real(3, 4)], lambda x: x * (x > 0))
variant("nn.leaky_relu", [real(3, 4)], lambda x: np.maximum(x, 0.1 * x), 0.1)
sample("nn.dropout", [real(2, 3)], nn.dropout, lambda x: x)

for name, function in {
    "add": np.add,
    "subtract": np.subtract,
    "multiply": np.multiply,
    "divide": np.divide,
    "power": np.power,
    "maximum": np.maximum,
    "minimum": np.minimum,
    "mod": np.fmod,
    "floor_mod": np.mod,
    "floor_divide": np.floor_divide,
}.items():
    first = positive if name == "power" else real
    variant(name, [first(2, 3), positive(2, 3)], function)
    variant(name, [first(2, 1, 3), -positive(4, 1)], function)
    variant(name, [first(), positive(3)], function)
    on_ints = (lambda a, b: np.trunc(a / b).astype("int32")) if name == "divide" else function
    variant(name, [ints(-9, 9, 3, 4), ints(1, 4, 4)], on_ints)
for name in ("equal", "not_equal", "less", "less_equal", "greater", "greater_equal"):
    variant(name, [ints(0, 3, 3, 4), ints(0, 3, 4)], getattr(np, name))
    variant(name, [real(3, 1), real(4)], getattr(np, name))
for name in ("logical_and", "logical_or", "logical_xor"):
    variant(name, [bools(3, 4), bools(4)], getattr(np, name))
for name in ("bitwise_and", "bitwise_or", "bitwise_xor", "left_shift", "right_shift"):
    variant(name, [ints(-20, 20, 3, 4), ints(0, 5, 4)], getattr(np, name))
variant("where", [bools(2, 3), real(2, 3), real(2, 3)], np.where)
variant("where", [ints(0, 3, 4, 1), real(3), real()], np.where)

# Creation

variant("zeros", [], lambda: np.zeros((2, 3), "int8"), (2, 3), "int8")
variant("ones", [], lambda: np.ones((2, 3), "float32"), (2, 3), "float32")
variant("dyn.zeros", [i32([2, 3])], np.zeros, "float64")
variant("dyn.ones", [i32([2, 3])], np.ones, "float64")
variant("full", [real()], partial(np.full, (2, 3)), (2, 3))
variant("full", [i32(4)], lambda v: np.full(2, 4.0), (2,), "float64")
variant("dyn.full", [real(), i32([3, 2])], lambda v, shape: np.full(shape, v))
variant("full_like", [real(2, 3), real()], np.full_like)
variant("arange", [], lambda: np.arange(5, dtype="int32"), 5, dtype="int32")
variant("arange", [], lambda: np.arange(9, 1, -1.5, dtype="float32"), 9, 1, -1.5)
variant("arange", [0.5, 4.0, 0.75], np.arange, dtype="float64")
variant("shape_of", [real(2, 3)], lambda x: i32(x.shape))
variant("ndarray_size", [real(2, 3)], lambda x: np.int64(6), "int64")
for axis in (0, 1, -1):
    hot = partial(oracle.one_hot, depth=4, axis=axis)
    variant("one_hot", [ints(-1, 5, 2, 3), real(), real()], hot, 4, axis, "float64")
variant(
    "dyn.one_hot",
    [ints(0, 3, 5), real(), real(), i32(3)],
    partial(oracle.one_hot, axis=-1),
    -1,
    "float64",
)

# Shapes

variant("broadcast_to", [real(3, 1)], lambda x: x + np.zeros((2, 3, 4)), (2, 3, 4))
variant("dyn.broadcast_to", [real(3), i32([2, 3])], np.broadcast_to)
variant("broadcast_to_like", [real(3, 1), real(2, 3, 4)], lambda x, like: x + 0 * like)
variant("collapse_sum_like", [real(2, 3, 4), real(3, 1)], lambda x, _: x.sum((0, 2))[:, None])
variant("collapse_sum_like", [real(2, 3), real(2, 3)], lambda x, _: x)
variant("collapse_sum_to", [real(2, 3, 4)], lambda x: x.sum((0, 1))[None], (1, 4))
variant("collapse_sum_to", [real(2, 3), i32([3])], lambda x, _: x.sum(0))
for codes, shape in [
    ((4, 6), (4, 6)),
    ((4, 0, 2), (4, 3, 2)),
    ((-1, 2), (12, 2)),
    ((0, -1), (2, 12)),
    ((2, -2, 1), (2, 3, 4, 1)),
    ((-3, -2), (6, 4)),
    ((0, 0, -4, -1, 2), (2, 3, 2, 2)),
    (-1, (24,)),
]:
    variant("reshape", [real(2, 3, 4)], lambda x, shape=shape: x.reshape(shape), codes)
variant("reshape", [real(0, 3)], lambda x: x.reshape(3, 0), (3, 0), allowzero=True)
variant("dyn.reshape", [real(2, 3, 4), i32([0, -1])], lambda x, _: x.reshape(2, 12))
for codes, shape in [((-1, 0), (6, 4)), ((0, -3), (2, 12))]:
    sample(
        "contrib_reverse_reshape",
        [real(2, 3, 4)],
        partial(ops.reverse_reshape, newshape=codes),
        lambda x, shape=shape: x.reshape(shape),
    )
variant("reshape_like", [real(2, 6), real(4, 3)], lambda x, _: x.reshape(4, 3))
variant("reshape_like", [real(2, 6), real(5, 3, 2)], lambda x, _: x.reshape(2, 3, 2), 1, None, 1)
variant("expand_dims", [real(2, 3)], lambda x: x[:, None, None], 1, 2)
variant("expand_dims", [real(2, 3)], lambda x: x[..., None], -1)
variant("dyn.expand_dims", [real(2, 3), i32(1)], lambda x, _: x[:, None])
variant("squeeze", [real(1, 3, 1)], np.squeeze)
variant("squeeze", [real(1, 3, 1)], lambda x: x[..., 0], [-1])
variant("dyn.squeeze", [real(1, 3, 1), i32([0])], lambda x, _: x[0])
variant("transpose", [real(2, 3, 4)], np.transpose)
variant("transpose", [real(2, 3, 4)], lambda x: x.transpose(1, 2, 0), (1, -1, 0))
variant("nn.batch_flatten", [real(2, 3, 4)], lambda x: x.reshape(2, 12))
for name, inputs, axis in [
    ("concatenate", [real(2, 3), real(2, 1), real(2, 0), real(2, 2)], -1),
    ("concatenate", [real(2, 3)], 0),
    ("stack", [real(2, 3), real(2, 3)], 1),
    ("stack", [real(2), real(2), real(2)], -1),
]:
    sample(
        name,
        inputs,
        lambda *xs, name=name, axis=axis: getattr(ops, name)(xs, axis),
        lambda *xs, name=name, axis=axis: getattr(np, name)(xs, axis),
    )
variant("split", [real(2, 6)], lambda x: tuple(np.split(x, 3, 1)), 3, 1)
variant("split", [real(5, 2)], lambda x: (x[:1], x[1:4], x[4:]), (1, 4))
sample(
    "split_like",
    [real(5, 2), real(3, 2), real(2, 2)],
    lambda x, *parts: ops.get("split_like").call(x, Tuple(parts)),
    lambda x, *_: (x[:3], x[3:]),
)
variant("repeat", [real(2, 3, 2)], lambda x: x.repeat(3, 1), 3, -2)
for reps in [(2,), (2, 3), (2, 1, 2)]:
    variant("tile", [real(2, 3)], partial(np.tile, reps=reps), reps)
variant("dyn.tile", [real(2, 3), i32([2, 1, 2])], np.tile)

# Indexing

for mode in ("clip", "wrap"):
    for axis in (None, 0, -1):
        taken = partial(np.take, axis=axis, mode=mode)
        variant("take", [real(3, 4), i32([[0, 2, 2], [-2, 5, 14]])], taken, axis, mode=mode)
variant("take", [real(5, 3), i32(3)], lambda x, i: x[3], 0, mode="fast")
variant("take", [real(5, 3), i32([])], lambda x, i: x[:0], 0)
variant(
    "take",
    [real(2, 3, 4, 2), ints(0, 4, 2, 5)],
    lambda x, i: np.stack([x[b][:, i[b]] for b in range(2)]),
    2,
    1,
)
variant(
    "take_backward",
    [real(3, 2), real(4, 2), i32([1, 9, 1])],
    lambda dy, x, i: np.stack([0 * dy[0], dy[0] + dy[2], 0 * dy[0], dy[1]]),
    0,
)
variant("gather", [real(3, 4)], lambda x: x[:2, ::-3], 1, const([[3, 0], [-1, 0]]))
sample(
    "gather",
    [real(3, 4), ints(0, 3, 5, 4)],
    lambda x, i: ops.gather(x, 0, i),
    lambda x, i: np.take_along_axis(x, i, 0),
)
variant("gather_nd", [real(3, 4, 2), ints(-3, 3, 2, 6)], lambda x, i: x[i[0], i[1]])
variant("gather_nd", [real(2, 4, 3), ints(0, 4, 1, 2, 5)], lambda x, i: x[[[0], [1]], i[0]], 1)
for mode in ("update", "add", "mul", "mean", "min", "max"):
    inputs = [real(3, 4), ints(-4, 4, 2, 6), real(2, 6)]
    variant("scatter_elements", inputs, partial(oracle.scatter, axis=1, mode=mode), 1, mode)
    if mode != "mean":
        inputs = [real(2, 2, 3), ints(0, 2, 2, 5), real(5, 3)]
        variant("scatter_nd", inputs, partial(oracle.scatter_nd, mode=mode), mode)
for name, mode in [("scatter", "update"), ("scatter_add", "add")]:
    inputs = [real(3, 2), ints(0, 3, 4, 2), real(4, 2)]
    variant(name, inputs, partial(oracle.scatter, axis=0, mode=mode), 0)
variant("strided_slice", [real(4, 5, 2)], lambda x: x[1:3, :99:2], [1, 0], [3, 99], [1, 2])
variant("strided_slice", [real(4, 5)], lambda x: x[1:, -1:-9:-2], [1, -1], [None, -9], [1, -2])
variant("strided_slice", [real(4, 5)], lambda x: x[:, 1:-1], [1], [-1], axes=[-1])
variant("strided_slice", [real(4, 5)], lambda x: x[1:, -2:], [1, -2], [-1, 2], slice_mode="size")
variant("strided_slice", [real(4, 5)], lambda x: x[3:1], [3], [1])
variant("dyn.strided_slice", [real(4, 5), i32([1, 0]), i32([3, 4])], lambda x, *_: x[1:3, :4])
variant(
    "strided_set",
    [real(2, 5), real(1, 2)],
    lambda x, v: np.array([x[0], [x[1, 0], x[1, 1], v[0, 1], x[1, 3], v[0, 0]]]),
    [1, 4],
    [2, 0],
    [1, -2],
)
variant("slice_like", [real(4, 5, 2), real(2, 3)], lambda x, _: x[:2, :3])
variant("slice_like", [real(4, 5), real(2, 3)], lambda x, _: x[:, :3], [-1])
variant("reverse", [real(2, 3)], lambda x: x[:, ::-1], -1)
variant("trilu", [real(2, 3, 4)], lambda x: np.triu(x, 1), 1)
variant("trilu", [real(4, 3), i32(-1)], np.tril, upper=False)
variant("sort", [real(3, 4)], lambda x: -np.sort(-x, 0), 0, False)
variant("argsort", [real(3, 4)], lambda x: i32(np.argsort(x)))
variant("topk", [real(3, 5)], lambda x: (-np.sort(-x)[:, :2], i32(np.argsort(-x)[:, :2])), 2)
variant("topk", [real(3, 5)], lambda x: np.sort(x, 0), 0, 0, "values", True)
variant("dyn.topk", [real(5), i32(2)], lambda x, k: -np.sort(-x)[:2], ret_type="values")

# Reductions

for name, function in {
    "sum": np.sum,
    "mean": np.mean,
    "prod": np.prod,
    "max": np.max,
    "min": np.min,
    "variance": np.var,
    "logsumexp": lambda x, *args, **kwargs: np.log(np.sum(np.exp(x), *args, **kwargs)),
}.items():
    variant(name, [real(2, 3)], function)
    variant(name, [real(2, 3, 4)], partial(function, axis=(0, 2)), (-1, 0))
    variant(name, [real(2, 3, 4)], partial(function, axis=1, keepdims=True), 1, True)
    variant(name, [real(2, 3, 4)], partial(function, axis=(1, 2)), 0, exclude=True)
variant("sum", [ints(0, 9, 2, 3)], lambda x: i32(x.sum(1)), 1)
variant("sum", [real(0, 3)], lambda x: np.zeros(3), 0)
variant("prod", [[[2.0, 0, 3], [0, 5, 0], [0, 0, 0]]], lambda x: np.zeros(3), 1)
variant("variance", [real(3, 4)], lambda x: x.var(1, ddof=1), 1, unbiased=True)
sample("variance", [real(3, 4)], lambda x: ops.std(x, 0), lambda x: x.std(0))
sample(
    "variance",
    [real(3, 4), real(3, 1)],
    lambda x, m: ops.variance(x, 1, with_mean=m),
    lambda x, m: ((x - m) ** 2).mean(1),
)
variant("all", [bools(4, 2)], lambda x: x.all(1), 1)
variant("any", [bools(4, 2)], lambda x: x.any(1), 1)
variant("argmax", [real(3, 4)], lambda x: i32(x.argmax()))
variant("argmax", [real(3, 4)], lambda x: i32(x.argmax(0)[None]), 0, True)
variant("argmin", [real(2, 3, 4)], lambda x: i32(x.reshape(2, 12).argmin(1)), 0, exclude=True)
variant("argmin", [i32([1, 0, 0, 2])], lambda x: i32(2), select_last_index=True)
variant("cumsum", [real(2, 3)], np.cumsum)
variant("cumsum", [real(2, 3)], lambda x: x.cumsum(1) - x, -1, exclusive=True)

# Networks

for shape in [(2, 3), (3,), (2, 5, 3)]:
    variant("nn.dense", [real(*shape), real(4, 3)], lambda x, w: x @ w.T)
variant(
    "nn.dense",
    [ints(-99, 99, 2, 3, dtype="int8"), real(4, 3)],
    lambda x, w: x @ w.T,
    4,
    "float64",
)
variant("nn.matmul", [real(2, 3), real(3, 4)], np.matmul)
variant("nn.matmul", [real(3), real(3, 4)], np.matmul)
variant("nn.matmul", [real(5, 2, 3), real(3, 4)], np.matmul)
variant("nn.matmul", [real(3, 2), real(3, 4)], lambda a, b: a.T @ b, transpose_a=True)
variant("nn.matmul", [real(3, 2), real(4, 3)], lambda a, b: a.T @ b.T, None, "", True, True)
for left, flip_a in [("bik", False), ("bki", True)]:
    for right, flip_b in [("bkj", False), ("bjk", True)]:
        sizes = {"b": 2, "i": 3, "k": 4, "j": 5}
        inputs = [real(*map(sizes.get, letters)) for letters in (left, right)]
        product = partial(np.einsum, f"{left},{right}->bij")
        variant("nn.batch_matmul", inputs, product, "", flip_a, flip_b)
variant("nn.batch_matmul", [real(2, 3, 4), real(1, 5, 4)], lambda a, b: a @ b[0].T)
variant("nn.bias_add", [real(2, 3, 4), real(3)], lambda x, b: x + b[:, None])
variant("nn.bias_add", [real(2, 3), real(3)], np.add, -1)
variant("nn.bias_add", [real(3), real(3)], np.add, 0)
for axis in (0, -1):
    variant("nn.softmax", [real(2, 3)], partial(oracle.softmax, axis=axis), axis)
    variant("nn.log_softmax", [real(2, 3)], lambda x, a=axis: np.log(oracle.softmax(x, a)), axis)
variant("nn.cross_entropy", [positive(2, 3), real(2, 3)], lambda x, t: -(t * np.log(x)).sum() / 2)
variant("nn.cross_entropy_with_logits", [real(2, 3), real(2, 3)], lambda x, t: -(t * x).sum() / 2)
for reduction in ("mean", "sum", "none"):
    inputs = [real(2, 4, 3), i32([[0, 3, -7], [3, 1, 3]]), positive(4)]
    variant("nn.nll_loss", inputs, partial(oracle.nll_loss, reduction=reduction), reduction, -7)
variant("nn.nll_loss", [real(4), i32(2), positive(4)], lambda x, t, w: -x[2] * w[2], "sum")
variant(
    "nn.batch_norm",
    [real(2, 3, 4), real(3), real(3), real(3), positive(3)],
    lambda x, g, b, m, v: (
        ((x.swapaxes(1, 2) - m) / np.sqrt(v + 1e-5) * g + b).swapaxes(1, 2),
        m,
        v,
    ),
)
variant(
    "nn.batch_norm",
    [real(2, 3), real(3), real(3), real(3), positive(3)],
    lambda x, g, b, m, v: ((x - m) / np.sqrt(v + 0.1), m, v),
    -1,
    0.1,
    False,
    False,
)
variant(
    "nn.layer_norm",
    [real(4, 3), real(4), real(4)],
    lambda x, g, b: (x - x.mean(0)) / np.sqrt(x.var(0) + 1e-5) * g[:, None] + b[:, None],
    0,
)
for mode in ("edge", "reflect"):
    widths = ((1, 0), (2, 1))
    variant("nn.pad", [real(2, 3)], partial(np.pad, pad_width=widths, mode=mode), widths, 0, mode)
sample(
    "nn.pad",
    [real(3, 4), real()],
    lambda x, v: nn.pad(x, ((1, -1), (-2, 2)), v),
    lambda x, v: np.pad(x[:-1, 2:], ((1, 0), (0, 2)), constant_values=v),
)
variant("nn.pad", [real(2)], lambda x: np.append(x, 0.1), [(0, 1)], 0.1)
variant("dyn.nn.pad", [real(2, 3), i32([[1, 0], [2, 1]])], np.pad)
variant("nn.dilate", [real(1, 2)], lambda x: np.insert(x, [1, 1], 7, 1), (2, 3), 7)

for x, w, geometry in [
    ((2, 3, 5, 4), (2, 3, 3, 2), {}),
    ((1, 2, 6, 7), (3, 2, 2, 3), {"strides": (2, 3), "padding": (1, 0, 2, 1)}),
    ((2, 4, 6, 5), (6, 2, 2, 2), {"dilation": (2, 1), "padding": (1, 1, 1, 1), "groups": 2}),
]:
    x, w, convolve = real(*x), real(*w), partial(oracle.conv, **geometry)
    dy = real(*convolve(x, w).shape)
    variant("nn.conv2d", [x, w], convolve, **geometry)
    variant(
        "nn.conv2d_transpose",
        [dy, w],
        lambda dy, w, x=x, f=convolve: oracle.adjoint(lambda x: f(x, w), x.shape, dy),
        **geometry,
        output_padding=(1, 2) if "strides" in geometry else (0, 0),
    )
    variant(
        "nn.conv2d_backward_weight",
        [dy, x],
        lambda dy, x, w=w, f=convolve: oracle.adjoint(lambda w: f(x, w), w.shape, dy),
        **geometry,
        kernel_size=w.shape[2:],
    )
variant(
    "nn.conv2d",
    [real(2, 5, 4, 3), real(2, 3, 3, 4)],
    lambda x, w: oracle.conv(x.transpose(0, 3, 1, 2), w.transpose(3, 2, 0, 1)).transpose(
        0, 2, 3, 1
    ),
    data_layout="NHWC",
    kernel_layout="HWIO",
)
variant(
    "nn.conv2d",
    [real(1, 3, 4, 3), real(3, 2, 2, 2)],
    lambda x, w: oracle.conv(x, w.reshape(6, 1, 2, 2), groups=3),
    groups=3,
    channels=6,
)
variant(
    "nn.conv1d",
    [real(2, 3, 7), real(4, 3, 2)],
    lambda x, w: oracle.conv(x[:, :, None], w[:, :, None], (1, 2), (0, 1, 0, 1))[:, :, 0],
    2,
    1,
)
for geometry in [
    {"pool_size": (2, 2), "strides": (2, 2)},
    {"pool_size": (3, 2), "strides": (2, 1), "padding": (1, 0, 1, 1), "ceil_mode": True},
    {"pool_size": (2, 2), "dilation": (2, 1), "padding": (1, 1, 0, 0)},
]:
    x = real(1, 2, 6, 5)
    dy = real(*oracle.pool(x, "max", **geometry).shape)
    for kind, flags in [("max", {}), ("avg", {}), ("avg", {"count_include_pad": True})]:
        pool = partial(oracle.pool, kind=kind, **geometry, **flags)
        variant(f"nn.{kind}_pool2d", [x], pool, **geometry, **flags)
        if "dilation" not in geometry:
            backward = partial(oracle.pool_grad, pool=pool)
            variant(f"nn.{kind}_pool2d_grad", [dy, x], backward, **geometry, **flags)
variant(
    "nn.max_pool2d",
    [real(1, 4, 6, 2)],
    lambda x: x.reshape(1, 2, 2, 3, 2, 2).max((2, 4)),
    2,
    2,
    layout="NHWC",
)
sample(
    "nn.max_pool2d_indices",
    [[[[[1.0, 5.0, 2.0]]]]],
    lambda x: ops.get("nn.max_pool2d_indices").call(x, pool_size=(1, 2), padding=(0, 2, 0, 0)),
    lambda x: np.array([[[[-1, 0, 1, 1]]]]),
)
variant("nn.global_avg_pool2d", [real(2, 3, 4, 5)], lambda x: x.mean((2, 3), keepdims=True))
variant("nn.global_avg_pool2d", [real(2, 3, 4, 5)], lambda x: x.mean((1, 2), keepdims=True), "NHWC")

# Functions of NumPy that Relay lacks, and the operators that gradients are made of

for name in ("expm1", "exp2", "cbrt", "rint"):
    variant(name, [real(2, 3)], getattr(np, name))
variant("log1p", [unit(2, 3)], np.log1p)
variant("atan2", [real(2, 3), real(3)], np.arctan2)
for name in ("logaddexp", "hypot", "copysign"):
    variant(name, [real(2, 3), real(3)], getattr(np, name))
for name, function in {
    "exact_floor_divide": np.floor_divide,
    "exact_floor_mod": np.mod,
    "trunc_divide": lambda a, b: np.trunc(a / b).astype(a.dtype),
    "trunc_mod": np.fmod,
}.items():
    variant(name, [3 * real(2, 3), -positive(3)], function)
    variant(name, [ints(-9, 9, 3, 4), ints(1, 4, 4)], function)
variant("reinterpret", [ints(0, 2**30, 5)], lambda x: x.view("float32"), "float32")
variant("take", [real(3, 4), i32([-4, 3, -1])], lambda x, i: x[:, i], 1, mode="index")


def unlisted(op, inputs, expected, **attributes):
    """A sample of an operator that has no public builder."""
    sample(op, inputs, partial(ops.get(op).call, **attributes), expected)


BOUNDS = [i32([1, 4]), i32([2, 0]), i32([1, -2])]
unlisted("slice_shape", [real(2, 5, 3), *BOUNDS], lambda *_: np.array([1, 2, 3], "int64"))
unlisted(
    "slice_backward",
    [real(1, 2), real(2, 5), *BOUNDS],
    lambda dy, *_: np.array([[0] * 5, [0, 0, dy[0, 1], 0, dy[0, 0]]]),
)
unlisted(
    "gather_backward",
    [real(4, 2), real(3, 2), ints(-3, 3, 4, 2)],
    lambda dy, x, i: oracle.scatter(0 * x, i, dy, axis=0, mode="add"),
)
unlisted(
    "gather_nd_backward",
    [real(5, 3), real(2, 2, 3), ints(0, 2, 2, 5)],
    lambda dy, x, i: oracle.scatter_nd(0 * x, i, dy, mode="add"),
)
unlisted(
    "is_last",
    [i32([[3, 1, 3, 2], [5, 5, 5, 5]])],
    lambda _: i32([[0, 1, 1, 1], [0, 0, 0, 1]]) > 0,
    axis=1,
)
unlisted("logsumexp_weights", [real(3, 4)], partial(oracle.softmax, axis=0), axis=0)
unlisted(
    "strided_view",
    [real(2, 3)],
    lambda x: x.ravel()[[[4, 3, 2], [5, 4, 3]]],
    dims=(2, 3),
    strides=(1, -1),
    offset=4,
)

# Debugging

variant("debug", [real(2, 3)], lambda x: x, message="{}\n")
variant("debug", [real(2), real()], lambda x, y: (x, y))
sample(
    "check",
    [real(3)],
    lambda x: Let(var("checked"), ops.check(ops.all(ops.equal(x, x)), x, message="{}"), x),
    lambda x: x,
)
sample("annotation.check_gradient", [real(3)], ops.get("annotation.check_gradient").call, np.copy)

importlib.import_module("helpers.nn_samples")  # last, so that the samples above keep their ids

SAMPLE_IDS = [
    f"{case.op}-{sum(other.op == case.op for other in SAMPLES[:index])}"
    for index, case in enumerate(SAMPLES)
]
