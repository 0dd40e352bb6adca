"""Sample calls of the operators on images and sequences, of searches and of random draws."""

import math
from functools import partial

import numpy as np

from helpers import op_oracles as oracle
from helpers.sampling import bools, i32, ints, positive, real, sample, variant
from relaylite import ops
from relaylite.ir.expr import const
from relaylite.ops import image, nn, random


def called(op, inputs, expected, **attributes):
    """A sample of an operator that has no builder."""
    sample(op, inputs, lambda *xs: ops.get(op).call(*xs, **attributes), expected)


def listed(op, inputs, expected, *args):
    """A sample of a builder that takes its tensors in a list."""
    sample(op, inputs, lambda *xs: getattr(ops, op)(list(xs), *args), expected)


# Products and indices

for equation, *shapes in [
    ("ij,jk", (2, 3), (3, 4)),
    ("bqd,bkd,bkv->vbq", (2, 3, 4), (2, 2, 4), (2, 2, 3)),
    ("...ii,j...->ij...", (2, 1, 3, 3), (2, 4)),
    ("ij,ij,k->", (2, 3), (2, 1), (2,)),
]:
    listed(
        "einsum",
        [real(*s) for s in shapes],
        partial(lambda e, *x: np.einsum(e, *x), equation),
        equation,
    )
listed("adv_index", [real(3, 4, 2), i32([[2], [-1]]), np.array([0, 3, 0])], lambda x, i, j: x[i, j])
listed("adv_index", [real(3, 2), i32([2, 2, 0])], lambda x, i: x[i])
listed("meshgrid", [real(2), real(3), real()], lambda *xs: tuple(np.meshgrid(*xs)), "xy")
variant("segment_sum", [real(3, 2), i32([2, 0, 2])], lambda x, _: np.eye(4)[[2, 0, 2]].T @ x, 4)
variant("dyn.segment_sum", [real(3), i32([2, 0, 2])], lambda x, ids: np.bincount(ids, x))
variant(
    "unravel_index",
    [ints(0, 24, 2, 3), i32([2, 3, 4])],
    lambda at, shape: i32(np.unravel_index(at, shape)),
)
variant("invert_permutation", [i32([3, 0, 2, 1])], lambda x: i32(np.argsort(x)))
variant("argwhere", [bools(3, 4)], lambda x: i32(np.argwhere(x)))
variant("argwhere", [i32([0, 5, 0, -1])], lambda x: i32([[1], [3]]))
variant("searchsorted", [[1.0, 2.0, 4.0], real(2, 3) + 2], lambda *xs: i32(np.searchsorted(*xs)))
variant(
    "searchsorted",
    [i32([[1, 3, 3], [0, 0, 9]]), i32([[3, 0], [0, 9]])],
    lambda rows, values: (rows[:, None] <= values[..., None]).sum(-1),
    True,
    "int64",
)
variant(
    "unique",
    [[0.3, -1.2, 2.4]],
    lambda x: (np.sort(x), i32([1, 0, 2]), i32([1, 0, 2]), i32([3])),
)
variant(
    "unique",
    [i32([7, 2, 7, 5, 2, 7])],
    lambda x: tuple(
        map(
            i32,
            ([7, 2, 5, 0, 0, 0], [0, 1, 3, 0, 0, 0], [0, 1, 0, 2, 1, 0], [3], [3, 2, 1, 0, 0, 0]),
        )
    ),
    False,
    True,
)
variant("cumprod", [real(2, 3)], np.cumprod)
variant(
    "cumprod",
    [[[2.0, 0.0, 3.0, 0.0, 1.5, 0.0, 2.0], [0.5, 1.5, -2.0, 0.0, 3.0, 1.0, 2.0]]],
    lambda x: np.cumprod(np.insert(x[:, :-1], 0, 1, 1), 1),
    -1,
    exclusive=True,
)

# Sequences

variant(
    "sequence_mask",
    [real(3, 2, 2), i32([1, 3])],
    lambda x, _: np.where([[[1], [1]], [[0], [1]], [[0], [1]]], x, -2),
    -2,
)
variant(
    "reverse_sequence",
    [real(3, 4), i32([3, 0, 9])],
    lambda x, _: np.take_along_axis(x, i32([[2, 1, 0, 3], [0, 1, 2, 3], [3, 2, 1, 0]]), 1),
)
variant(
    "sliding_window",
    [real(2, 3, 5)],
    lambda x: np.array([[[m[i : i + 2, j : j + 3] for j in (0, 2)] for i in (0, 1)] for m in x]),
    1,
    (2, 3),
    (1, 2),
)
variant(
    "matrix_set_diag",
    [real(2, 3), real(3, 2)],
    lambda x, d: np.array([[d[1, 0], d[0, 0], x[0, 2]], [d[2, 1], d[1, 1], d[0, 1]]]),
    (-1, 1),
    "LEFT_RIGHT",
)

# Convolution and pooling. In one and three dimensions, each sample has every option.

for rank, x, w, geometry in [
    (1, (2, 4, 7), (6, 2, 2), {"strides": (2,), "padding": (1, 2), "dilation": (2,), "groups": 2}),
    (3, (1, 2, 3, 4, 3), (3, 2, 2, 2, 1), {"strides": (1, 2, 2), "padding": (1, 0, 0, 0, 0, 0)}),
]:
    x, w, name = real(*x), real(*w), f"nn.conv{rank}d"
    convolve = partial(oracle.conv, **geometry)
    dy = real(*convolve(x, w).shape)
    variant(name, [x, w], convolve, **geometry)
    variant(
        f"{name}_transpose",
        [dy, w],
        lambda dy, w, x=x, f=convolve: oracle.adjoint(lambda x: f(x, w), x.shape, dy),
        **geometry,
        output_padding=1 if rank == 1 else 0,
    )
    called(
        f"{name}_backward_weight",
        [dy, x],
        lambda dy, x, w=w, f=convolve: oracle.adjoint(lambda w: f(x, w), w.shape, dy),
        **geometry,
        kernel_size=w.shape[2:],
        data_layout="NC" + "DHW"[-rank:],
        kernel_layout="NC" + "DHW"[-rank:],
    )


def pooling(pattern, x, pool, **attributes):
    """Samples of a maximum, a mean, and the operators that their gradients use."""
    for kind in "max", "avg":
        name, pooled = f"nn.{pattern.format(kind)}", partial(pool, kind=kind)
        variant(name, [x], pooled, **attributes)
        backward = partial(oracle.pool_grad, pool=pooled)
        called(f"{name}_grad", [real(*pooled(x).shape), x], backward, **attributes)
    # As integers, the elements could tie.
    x = np.argsort(x, None).reshape(x.shape).astype("int32")
    places = np.argsort(x, None)[pool(x, kind="max")]
    called(f"nn.{pattern.format('max')}_indices", [x], lambda x: places, **attributes)


for x, geometry in [
    (real(2, 2, 8), {"pool_size": (3,), "strides": (2,), "padding": (1, 1), "ceil_mode": True}),
    (real(1, 2, 3, 4, 3), {"pool_size": (2, 2, 2), "strides": (1, 2, 1), "dilation": (1, 1, 2)}),
]:
    pooling(f"{{}}_pool{x.ndim - 2}d", x, partial(oracle.pool, **geometry), **geometry)
for x, sizes in [
    (real(1, 2, 7), (3,)),
    (real(1, 1, 5, 3), (2, 4)),
    (real(1, 1, 2, 3, 3), (1, 2, 2)),
]:
    adaptive = partial(oracle.adaptive_pool, sizes=sizes)
    pooling(f"adaptive_{{}}_pool{x.ndim - 2}d", x, adaptive, output_size=sizes)
variant("nn.global_max_pool2d", [real(2, 3, 2, 2)], lambda x: x.max((1, 2), keepdims=True), "NHWC")

# Layers


def standardised(x, gamma, beta, groups):
    rows = x.reshape(len(x), groups, -1)
    rows = (rows - rows.mean(2, keepdims=True)) / np.sqrt(rows.var(2, keepdims=True) + 1e-5)
    return rows.reshape(x.shape) * gamma[:, None] + beta[:, None]


def response_normalised(x):
    sums = [(x[:, max(c - 2, 0) : c + 2] ** 2).sum(1) for c in range(x.shape[1])]
    return x / (1.5 + 0.8 / 4 * np.stack(sums, 1)) ** 0.75


variant("nn.instance_norm", [real(2, 2, 4), real(2), real(2)], partial(standardised, groups=2))
variant("nn.group_norm", [real(2, 4, 3), real(4), real(4)], partial(standardised, groups=2), 2)
variant("nn.lrn", [real(2, 5, 2)], response_normalised, 4, 1, 1.5, 0.8)
variant(
    "nn.l2_normalize",
    [[[3.0, 4.0], [0.1, -0.2]]],
    lambda x: x / [[5], [0.5]],
    0.25,
    [1],
)
variant("nn.prelu", [real(2, 3, 2), real(3)], lambda x, a: np.where(x > 0, x, a[:, None] * x))
variant("nn.fast_softmax", [real(2, 3)], partial(oracle.softmax, axis=0), 0)
variant("nn.mirror_pad", [real(2, 3)], lambda x: x[:, [1, 0, 0, 1, 2, 2]], [(0, 0), (2, 1)])
variant("nn.mirror_pad", [real(3)], lambda x: x[[2, 1, 0, 1, 2, 1]], [(2, 1)], "REFLECT")
called(
    "nn.pad_grad",
    [real(3, 5), real(2, 3)],
    lambda dy, x: oracle.adjoint(lambda x: np.pad(x, [(0, 1), (2, 0)], "edge"), x.shape, dy),
    pad_width=[(0, 1), (2, 0)],
)
variant(
    "nn.depth_to_space",
    [real(1, 8, 1, 2)],
    lambda x: np.fromfunction(
        lambda n, c, h, w: x[n, 4 * c + h % 2 * 2 + w % 2, h // 2, w // 2], (1, 2, 2, 4), dtype=int
    ),
    2,
    mode="CRD",
)
variant(
    "nn.space_to_depth",
    [real(1, 2, 4, 3)],
    lambda x: np.concatenate([x[:, i::2, j::2] for i in (0, 1) for j in (0, 1)], 3),
    2,
    "NHWC",
)
variant(
    "nn.space_to_batch_nd",
    [real(2, 3, 3, 2)],
    lambda x: np.concatenate(
        [np.insert(x, 0, 7, 1)[:, i::2, j::3] for i in range(2) for j in range(3)]
    ),
    (2, 3),
    [(1, 0), (0, 0)],
    7,
)
variant(
    "nn.batch_to_space_nd",
    [real(4, 2, 3)],
    lambda x: np.stack([x[2:, 0], x[:2, 1], x[2:, 1]], 1),
    (2,),
    [(1, 0)],
)

variant(
    "layout_transform",
    [real(2, 3, 3)],
    lambda x: x.transpose(1, 0, 2).reshape(3, 3, 2).swapaxes(0, 2),
    "CW3c",
    "2cCW",
)

# Resizing. Tests turn float inputs into other numbers, so sizes and regions are not among them.

for x, size, method, mode in [
    (real(1, 2, 4), (7,), "cubic", "half_pixel"),
    (real(1, 2, 3, 5), (4, 2), "linear", "align_corners"),
    (real(1, 1, 2, 3, 2), (3, 2, 4), "nearest_neighbor", "asymmetric"),
]:
    name, options = f"image.resize{len(size)}d", {"coordinate_transformation_mode": mode}
    resize = partial(oracle.resize, size=size, method=method, mode=mode)
    variant(name, [x], resize, size, method=method, **options)
    variant(f"dyn.{name}", [x, i32(size)], lambda x, _, f=resize: f(x), method=method, **options)
sample(
    "image.resize1d",
    [real(1, 1, 5)],
    lambda x: image.resize1d(
        x, 3, (0.625, 1.125), "NCW", "linear", "tf_crop_and_resize", "", 0, 0, 9
    ),
    lambda x: np.append((x[..., 2:4] + x[..., 3:]) / 2, [[[9]]], 2),
)
sample(
    "image.resize_grad",
    [real(1, 1, 3, 5), real(1, 1, 2, 3)],
    lambda dy, x: ops.get("image.resize_grad").call(dy, x, const([0, 0, 0, 0])),
    lambda dy, x: oracle.adjoint(partial(oracle.resize, size=(3, 5)), x.shape, dy),
)
variant("nn.upsampling", [real(1, 1, 2, 3)], lambda x: x.repeat(2, 2).repeat(3, 3), 2, 3)
variant(
    "nn.upsampling3d",
    [real(1, 1, 2, 2, 3)],
    partial(oracle.resize, size=(2, 4, 5)),
    1,
    2,
    1.5,
    method="trilinear",
)
sample(
    "dyn.nn.upsampling",
    [real(1, 1, 2, 3), i32(2)],
    lambda x, scale: nn.upsampling(x, 1.5, scale, method="bilinear", align_corners=True),
    lambda x, _: oracle.resize(x, (3, 6), mode="align_corners"),
)
sample(
    "dyn.nn.upsampling3d",
    [real(1, 1, 2, 1, 2), i32(2)],
    lambda x, scale: nn.upsampling3d(x, scale, coordinate_transformation_mode="asymmetric"),
    lambda x, _: x.repeat(2, 2),
)

# Random numbers

KEY = np.arange(1, 11, dtype="uint64")


def drawn(key, shape, convert):
    values = [convert(*pair) for pair in oracle.random_words(key, 0, math.prod(shape))]
    return oracle.new_key(key, 1), np.reshape(values, shape)


def fraction(word):
    return (word >> 11) / 2**53


def bits(key, *_):
    return drawn(key, (2, 3), lambda word, _: np.uint64(word))


def evenly(key, low, high, *_):
    key, values = drawn(key, (2, 3), lambda word, _: fraction(word))
    return key, low + (high - low) * values


def normally(key, mean, scale, *_):
    def convert(first, second):
        return math.sqrt(-2 * math.log(1 - fraction(first))) * -math.cos(math.pi * fraction(second))

    key, values = drawn(key, (2, 3), convert)
    return key, mean + scale * values


def in_proportion(key, probs):
    key, points = drawn(key, (2, 4), lambda word, _: fraction(word))
    bounds = probs.cumsum(1) / probs.sum(1, keepdims=True)
    return key, i32((bounds[:, None] <= points[..., None]).sum(2))


def typed_like(draw, shape=(2, 3)):
    """The dtype follows the parameters', which tests vary. Integers are converted."""

    def build(key, a, b, computed=None):
        dtype = a.type_annotation.dtype.replace("int", "float")
        return draw(key, computed or shape, dtype, ops.cast(a, dtype), ops.cast(b, dtype))

    return build


variant(
    "random.threefry_split", [KEY], lambda key: (oracle.new_key(key, 2), oracle.new_key(key, 3))
)
variant("random.threefry_generate", [KEY], bits, (2, 3))
variant("dyn.random.threefry_generate", [KEY, i32([2, 3])], bits)
for name, expected in ("uniform", evenly), ("normal", normally):
    build, inputs = typed_like(getattr(random, name)), [KEY, real(), positive(3)]
    sample(f"random.{name}", inputs, build, expected)
    sample(f"dyn.random.{name}", [*inputs, i32([2, 3])], build, expected)
variant("random.multinomial", [KEY, positive(2, 3)], in_proportion, 4)
