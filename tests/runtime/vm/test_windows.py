"""Convolution, pooling and resizing on random geometries, held to the reference evaluator."""

import numpy as np
import pytest
from helpers import op_oracles as oracle
from helpers.derivatives import runner
from helpers.vm_checks import HEADER, normal, runs

import relaylite as relay
from relaylite import image, nn
from relaylite.passes.autodiff import vjp


def leaves(value):
    return [x for part in value for x in leaves(part)] if isinstance(value, tuple) else [value]


def check(build, *arrays, tolerance=1e-4, gradient=True):
    """The value and the gradients agree, and nothing returns to NumPy."""
    params = [relay.var("x", shape=x.shape, dtype=x.dtype.name) for x in arrays]
    function = relay.Function(params, build(*params))
    if gradient and arrays[0].dtype.kind == "f":
        result = function.body.checked_type
        cotangent = np.random.default_rng(1).normal(size=result.concrete_shape)
        function, arrays = vjp(function), (*arrays, cotangent.astype(result.dtype))
    compiled = relay.compile(function)
    expected = leaves(runner(relay.IRModule(), function, "reference")(*arrays))
    for found, wanted in zip(leaves(compiled(*arrays)), expected, strict=True):
        assert found.dtype == wanted.dtype
        scale = np.abs(np.nan_to_num(wanted, posinf=0, neginf=0).astype(float)).max(initial=1)
        np.testing.assert_allclose(found, wanted, 0, tolerance * min(scale, 1e3))
    assert all(row.native for row in compiled.profile(*arrays).operators)


def values(rng, shape, dtype):
    return (
        (rng.normal(size=shape) * (1 if "float" in dtype else 20))
        .astype("float32")
        .astype("int64" if "int" in dtype else dtype)
        .astype(dtype)
    )


def shuffled(rng, letters):
    return "".join(rng.permutation(list(letters))) if rng.random() < 0.5 else letters


def some(rng, low, high, count):
    return rng.integers(low, high + 1, count).tolist()


DTYPES = ["float32", "float32", "float32", "float64", "int8", "float16"]


@pytest.mark.parametrize("seed", range(36))
def test_convolutions(seed):
    rng, dtype = np.random.default_rng(seed), DTYPES[seed % len(DTYPES)]
    rank, is_transposed = rng.integers(1, 4), seed % 5 == 0
    groups, inputs, outputs = [
        (1, *some(rng, 1, 40, 2)),
        (rng.integers(2, 20), *some(rng, 1, 2, 2)),
        (2, *some(rng, 3, 12, 2)),
    ][rng.integers(3)]
    spatial = "DHW"[-rank:]
    size, dilation = some(rng, 1, 4 - rank // 3, rank), some(rng, 1, 2, rank)
    dims = [(k - 1) * d + rng.integers(5, 30 // rank) for k, d in zip(size, dilation, strict=True)]
    sizes = dict(zip("NC" + spatial, [rng.integers(1, 4), groups * inputs, *dims], strict=True))
    channels = (outputs, groups * inputs) if is_transposed else (groups * outputs, inputs)
    kernel = dict(zip("OI" + spatial, [*channels, *size], strict=True))
    layouts = [shuffled(rng, "".join(axes)) for axes in (sizes, kernel, sizes)]
    geometry = some(rng, 1, 3, rank), some(rng, 0, 2, 2 * rank), dilation, groups, None, None
    convolve = getattr(nn, f"conv{rank}d" + "_transpose" * is_transposed)
    check(
        lambda x, w: convolve(x, w, *geometry, *layouts),
        values(rng, [sizes[letter] for letter in layouts[0]], dtype),
        values(rng, [kernel[letter] for letter in layouts[1]], dtype),
        tolerance={"int8": 0, "float16": 2e-3}.get(dtype, 1e-5),
    )


@pytest.mark.parametrize(
    ("x", "w", "options"),
    [
        ((3, 40, 30, 31), (19, 40, 3, 3), {"padding": 1}),  # many pieces and panels
        ((2, 9, 12, 13), (17, 9, 1, 1), {}),  # the places are the columns
        ((2, 3, 30, 19), (6, 1, 3, 2), {"padding": 1, "groups": 3}),  # so is a row
        ((1, 2, 9, 39), (9, 2, 3, 3), {"strides": 2}),  # in phases of two widths
        ((1, 5, 11), (7, 5, 3), {"padding": (1, 2), "dilation": 2}),  # few places
        (
            (2, 7, 6, 3),
            (2, 3, 3, 4),
            {"strides": 2, "data_layout": "NHWC", "kernel_layout": "HWIO"},
        ),
    ],
)
def test_each_way_to_convolve(x, w, options):
    rng, convolve = np.random.default_rng(0), getattr(nn, f"conv{len(x) - 2}d")
    operands = values(rng, x, "float32"), values(rng, w, "float32")
    check(lambda x, w: convolve(x, w, **options), *operands, tolerance=1e-5)


def test_short_sequences_share_one_product():
    function = relay.compile(f"""{HEADER}
    def @main(%xs: List[Tensor[(1, 16, ?), float32]], %w: Tensor[(32, 16, 3), float32]) {{
      @map(fn (%x) {{ nn.conv1d(%x, %w) }}, %xs)
    }}""")
    xs, w = [normal(1, 16, 3 + n % 5) for n in range(20)], normal(32, 16, 3)
    for found, x in zip(function(xs, w), xs, strict=True):
        np.testing.assert_allclose(found, oracle.conv(x, w), atol=1e-4)
    assert runs(function, xs, w)["nn.conv1d"] <= 2 * len(xs) + 1  # two copies each, one product


def test_a_weight_gradient_over_many_places_keeps_its_digits():
    x = relay.var("x", shape=(8, 1, 512, 512))
    function = relay.compile(relay.Function([x], nn.conv2d_backward_weight(x, x)))
    tenth = np.float32(0.1)
    found = function(np.full((8, 1, 512, 512), tenth))
    np.testing.assert_allclose(found, 2**21 * float(tenth) ** 2, 1e-5)


@pytest.mark.parametrize("seed", range(24))
def test_pooling(seed):
    """Few distinct values make ties, and some are not finite."""
    rng, dtype = np.random.default_rng(seed), DTYPES[seed % len(DTYPES)]
    rank, kind = rng.integers(1, 4), rng.choice(["max", "avg"])
    layout = shuffled(rng, "NC" + "DHW"[-rank:])
    x = rng.integers(-2, 3, some(rng, 5, 20 // rank + 4, rank + 2)).astype(dtype)
    if "float" in dtype:
        x.flat[rng.integers(x.size, size=9)] = [np.nan, np.inf, -np.inf] * 3
    if seed % 4 == 0:
        pool, options = f"adaptive_{kind}_pool{rank}d", [some(rng, 1, 7, rank), layout]
    else:
        window = [some(rng, 1, most, rank) for most in (3, 3, 2)]
        flags = rng.random(1 + (kind == "avg")) < 0.5
        pool, options = (
            f"{kind}_pool{rank}d",
            [*window, some(rng, 0, 3, 2 * rank), layout, "", *flags],
        )
    check(
        lambda x: getattr(nn, pool)(x, *options), x, tolerance=2e-3 if dtype == "float16" else 1e-6
    )


@pytest.mark.parametrize("seed", range(18))
def test_resizing(seed):
    rng, dtype = np.random.default_rng(seed), DTYPES[seed % len(DTYPES)]
    rank, method = rng.integers(1, 4), rng.choice(["nearest_neighbor", "linear", "cubic"])
    mode = rng.choice(["half_pixel", "align_corners", "tf_crop_and_resize"])
    options = rng.uniform(-0.2, 1.2, 2 * rank), shuffled(rng, "NC" + "DHW"[-rank:]), method, mode
    resize, size = getattr(image, f"resize{rank}d"), some(rng, 1, 12, rank)
    check(
        lambda x: resize(x, size, *options, cubic_exclude=seed % 2, extrapolation_value=3),
        values(rng, some(rng, 1, 9, rank + 2), dtype),
        tolerance={"int8": 0, "float16": 2e-3}.get(dtype, 1e-6),
    )
