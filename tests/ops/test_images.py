"""The rules of pooling, resizing and the normalisations that a sample call does not show."""

from functools import partial

import numpy as np
import pytest
from helpers.derivatives import assert_close, direction, dot, runner, slope

import relaylite as relay
from relaylite import image, nn
from relaylite.passes.autodiff import hvp
from relaylite.testing import run_infer_type, run_opt_pass

both = pytest.mark.parametrize("executor", ["reference", "vm"])


def run(executor, build, *arrays):
    params = [relay.var("x", shape=x.shape, dtype=x.dtype.name) for x in arrays]
    return runner(relay.IRModule(), relay.Function(params, build(*params)), executor)(*arrays)


def row(*values, dtype="float32"):
    return np.array([[values]], dtype)


@both
def test_a_nan_is_the_maximum_of_its_window_and_takes_the_gradient(executor):
    x = relay.var("x", shape=(1, 1, 6))
    pooled = relay.Function([x], nn.max_pool1d(x, 3, 3, padding=(1, 2)))
    function = runner(relay.IRModule(), relay.transform.vjp(pooled), executor)
    y, (dx,) = function(row(-np.inf, -np.inf, 9, np.nan, np.nan, 4), row(1, 2, 3))
    np.testing.assert_equal(y, row(-np.inf, np.nan, 4))
    np.testing.assert_equal(dx, row(1, 0, 0, 2, 0, 3))


@both
@pytest.mark.parametrize("dtype", ["float16", "float32"])
@pytest.mark.parametrize(
    "pool", [nn.global_avg_pool1d, lambda x: nn.avg_pool1d(x, 100_000), nn.global_max_pool1d]
)
def test_long_windows_keep_their_digits(pool, dtype, executor):
    x = np.full((1, 1, 100_000), 1.1, dtype)
    np.testing.assert_allclose(run(executor, pool, x), x[..., :1], 1e-6)


@both
def test_a_neighbour_of_no_weight_does_not_spread_infinity(executor):
    found = run(executor, lambda x: image.resize1d(x, 3), row(1, np.inf, 3))
    np.testing.assert_equal(found, row(1, np.inf, 3))


@both
@pytest.mark.parametrize(
    ("mode", "rounding", "size", "expected"),
    [
        ("asymmetric", "", 8, [0, 0, 1, 1, 2, 2, 3, 3]),
        ("asymmetric", "ceil", 3, [0, 2, 3]),
        ("asymmetric", "round_prefer_floor", 8, [0, 0, 1, 1, 2, 2, 3, 3]),
        ("asymmetric", "round_prefer_ceil", 8, [0, 1, 1, 2, 2, 3, 3, 3]),
        ("align_corners", "", 3, [0, 2, 3]),
        ("half_pixel", "round", 1, [2]),
        ("pytorch_half_pixel", "round", 1, [0]),
        ("tf_half_pixel_for_nn", "floor", 2, [1, 3]),
    ],
)
def test_nearest_neighbours_are_exact(mode, rounding, size, expected, executor):
    def resize(x):
        return image.resize1d(x, size, None, "NCW", "nearest_neighbor", mode, rounding)

    found = run(executor, resize, row(0, 1, 2, 3, dtype="int64") + 2**60)
    assert (found - 2**60).ravel().tolist() == expected


@both
def test_integer_images_are_rounded_and_do_not_wrap(executor):
    x = row(0, 0, 255, 255, dtype="uint8")
    real = run(executor, lambda x: image.resize1d(x, 9, method="cubic", out_dtype="float64"), x)
    assert real.min() < -1 and real.max() > 256
    found = run(executor, lambda x: image.resize1d(x, 9, method="cubic"), x)
    np.testing.assert_equal(found, np.floor(real + 0.5).clip(0, 255).astype("uint8"))


def test_resizing_and_normalising_agree_with_pytorch():
    torch = pytest.importorskip("torch")
    functional, rng = torch.nn.functional, np.random.default_rng(0)
    x, gamma, beta = rng.normal(size=(2, 6, 5, 7)), rng.normal(size=6), rng.normal(size=6)
    for ours, theirs in [
        (
            lambda x, *_: image.resize2d(x, (8, 4), method="cubic", cubic_alpha=-0.75),
            lambda x, *_: functional.interpolate(x, (8, 4), mode="bicubic"),
        ),
        (
            lambda x, *_: nn.upsampling(x, 2, 3, method="bilinear", align_corners=True),
            lambda x, *_: functional.interpolate(x, (10, 21), mode="bilinear", align_corners=True),
        ),
        (
            lambda x, *_: nn.adaptive_avg_pool2d(x, (3, 9)),
            lambda x, *_: functional.adaptive_avg_pool2d(x, (3, 9)),
        ),
        (
            lambda x, *_: nn.lrn(x, 4, 1, 2, 0.5, 0.6),
            lambda x, *_: functional.local_response_norm(x, 4, 0.5, 0.6, 2),
        ),
        (lambda *xs: nn.group_norm(*xs, 3), lambda x, *rest: functional.group_norm(x, 3, *rest)),
        (nn.instance_norm, lambda x, *rest: functional.instance_norm(x, None, None, *rest)),
    ]:
        expected = theirs(*map(torch.from_numpy, (x, gamma, beta)))
        np.testing.assert_allclose(run("vm", ours, x, gamma, beta), expected, atol=1e-12)


@pytest.mark.parametrize(
    ("build", "name", "shape"),
    [
        (lambda x, n: nn.upsampling(x, 1.5, n), "nn.upsampling", (1, 2, 5, 8)),
        (lambda x, n: image.resize2d(x, relay.stack([n, n], 0)), "image.resize2d", (1, 2, 2, 2)),
    ],
)
def test_an_expression_picks_the_dynamic_form_until_it_is_known(build, name, shape):
    x = relay.var("x", shape=(1, 2, 3, 4))
    function = run_infer_type(relay.Function([x], build(x, relay.const(1.0) + relay.const(1.0))))
    assert function.body.op.name == f"dyn.{name}"
    assert function.ret_type.shape == (1, 2, relay.Any(), relay.Any())
    static = run_opt_pass(function, relay.transform.DynamicToStatic())
    assert (static.body.op.name, static.body.checked_type.shape) == (name, shape)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda x: nn.max_pool3d(x), "expected 4 axes with D and H and W"),
        (lambda x: nn.adaptive_avg_pool2d(x, 0), "output_size: expected 1 or more"),
        (lambda x: nn.upsampling(x, 0), "positive, finite scale"),
        (lambda x: image.resize2d(x, (2, 2), method="area"), "'linear' or 'nearest_neighbor'"),
        (lambda x: nn.depth_to_space(x, 2), "channel count 6 does not divide by 4"),
        (lambda x: nn.space_to_batch_nd(x, [4], [[0, 1]]), "padded size 7 does not divide by 4"),
        (lambda x: nn.group_norm(x, relay.var("g"), relay.var("b"), 4), "into 4 groups"),
        (lambda x: nn.pad(x, [(0, 0), (-6, 1), (0, 0), (0, 0)], 0, "edge"), "an empty axis"),
        (lambda x: relay.layout_transform(x, "NCHW", "NCHW4c"), "C of size 6 does not divide"),
    ],
)
def test_refusals(build, message):
    with pytest.raises(relay.RelayError, match=message):
        run_infer_type(build(relay.var("x", shape=(1, 6, 3, 4))))


@pytest.mark.parametrize(
    "build",
    [
        lambda x: nn.conv2d(x, relay.ones((4, 3, 3, 3), "float64"), padding=2),
        lambda x: nn.conv2d_transpose(x, relay.ones((3, 2, 3, 3), "float64"), output_padding=1),
        lambda x: nn.max_pool2d(x, 2, padding=2),
        lambda x: nn.avg_pool2d(x, 2, padding=2),
        lambda x: nn.pad(x, [(0, 0), (0, 0), (1, 1), (0, 2)], 5),
        lambda x: nn.mirror_pad(x, [(0, 0), (1, 1), (0, 0), (0, 0)]),
        lambda x: nn.space_to_depth(x, 2),
        lambda x: nn.lrn(x),
        lambda x: nn.instance_norm(x, *[relay.ones((3,), "float64")] * 2),
        lambda x: nn.group_norm(x, *[relay.ones((3,), "float64")] * 2, 3),
        lambda x: nn.global_max_pool2d(x),
        lambda x: nn.upsampling(x, 2, 2),
        lambda x: relay.reverse_sequence(x, relay.const([1, 2, 3]), 2, 1),
        lambda x: relay.cumprod(x, 2),
    ],
)
@pytest.mark.parametrize("shape", [(0, 3, 4, 4), (2, 3, 0, 4)])
def test_both_executors_treat_an_empty_image_alike(build, shape):
    x = relay.var("x", shape=(relay.Any(), 3, relay.Any(), 4), dtype="float64")
    function, outcomes = relay.transform.gradient(relay.Function([x], build(x))), []
    for executor in "reference", "vm":
        try:
            outcomes.append(runner(relay.IRModule(), function, executor)(np.zeros(shape)))
        except relay.ExecutionError as error:
            assert shape[0], error  # an empty batch is always welcome
            outcomes.append(str(error))
    np.testing.assert_equal(*outcomes)


@both
@pytest.mark.parametrize("is_known", [True, False])
@pytest.mark.parametrize(
    ("build", "shapes"),
    [
        (partial(nn.conv1d, strides=2, padding=(1, 2), dilation=2), [(2, 2, 0), (6, 2, 2)]),
        (partial(nn.conv1d, strides=2, padding=(1, 2), groups=2), [(2, 4, 0), (6, 2, 2)]),
        (nn.conv2d_transpose, [(2, 2, 0, 3), (2, 3, 3, 2)]),
        (partial(nn.conv1d_transpose, strides=2, padding=(0, 1)), [(1, 2, 0), (2, 3, 4)]),
        (partial(nn.conv2d_backward_weight, kernel_size=2), [(2, 2, 0, 3), (2, 3, 5, 4)]),
        (partial(nn.conv2d_backward_weight, kernel_size=2), [(1, 2, 1, 2), (1, 1, 6, 4)]),
        (partial(nn.conv2d_backward_weight, dilation=3), [(1, 2, 2, 2), (1, 1, 7, 6)]),
        (lambda x: relay.exp(nn.global_max_pool2d(x)), [(2, 3, 0, 2)]),
        (lambda x: relay.exp(nn.global_max_pool2d(x, "NHWC")), [(2, 3, 2, 2)]),
        (lambda x: relay.exp(nn.max_pool1d(x, 2, padding=2)), [(2, 3, 0)]),
        (partial(nn.lrn, size=4, alpha=0.5), [(2, 0, 2)]),
        (partial(nn.lrn, size=4, alpha=0.5), [(2, 3, 2)]),
    ],
)
def test_two_derivatives_on_an_empty_or_short_axis(build, shapes, is_known, executor):
    point = direction(tuple(map(np.zeros, shapes)), 0)
    params = [
        relay.var("x", shape=shape if is_known else [relay.Any()] * len(shape), dtype="float64")
        for shape in shapes
    ]
    function = relay.Function(params, relay.sum(relay.sin(build(*params))))
    value, slopes, curvature = (
        runner(relay.IRModule(), made, executor)
        for made in (function, relay.transform.gradient(function), hvp(function))
    )
    toward = direction(point, 1)
    assert_close(dot(slopes(*point)[1], toward), slope(value, point, toward))
    assert_close(curvature(*point, *toward)[1], slope(slopes, point, toward)[1])
