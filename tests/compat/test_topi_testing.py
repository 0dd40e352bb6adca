"""The references of `topi.testing` and the operators agree, called as legacy tests call them."""

import numpy as np
import pytest
import tvm
from tvm import relay, te
from tvm.relay import image, nn
from tvm.relay.testing import run_infer_type
from tvm.topi import testing as ref


def check(build, reference, *operands):
    """An operand is an array, or the shape of a random one."""
    rng = np.random.default_rng(0)
    arrays = [rng.normal(size=x) if isinstance(x, tuple) else x for x in operands]
    params = [relay.var("x", shape=x.shape, dtype=x.dtype.name) for x in arrays]
    found = relay.create_executor().evaluate(relay.Function(params, build(*params)))(*arrays)
    expected = reference(*arrays)
    assert found.shape == expected.shape
    np.testing.assert_allclose(found.numpy(), expected, atol=1e-6)


def test_convolutions():
    check(
        lambda x, w: nn.conv1d(x, w, 2, (1, 2), 3),
        lambda x, w: ref.conv1d_ncw_python(x, w, 2, (1, 2), 3),
        *((2, 3, 11), (4, 3, 2)),
    )
    check(
        lambda x, w: nn.conv2d(x, w, padding=1, dilation=(2, 1), groups=2),
        lambda x, w: ref.conv2d_nchw_python(x, ref.dilate_python(w, (1, 1, 2, 1)), 1, 1, 2),
        *((1, 4, 6, 5), (6, 2, 3, 3)),
    )
    check(
        lambda x, w: nn.conv2d(x, w, 2, 1, groups=3, data_layout="NHWC", kernel_layout="HWOI"),
        lambda x, w: ref.depthwise_conv2d_python_nhwc(x, w, 2, "SAME"),
        *((1, 5, 5, 3), (3, 3, 3, 2)),
    )
    check(
        lambda x, w: nn.conv3d(x, w, padding=(1, 0, 1), data_layout="NDHWC", kernel_layout="DHWIO"),
        lambda x, w: ref.conv3d_ndhwc_python(x, w, 1, (1, 0, 1)),
        *((1, 3, 4, 3, 2), (2, 2, 3, 2, 4)),
    )
    check(
        lambda x, w: nn.conv1d_transpose(x, w, (2,), (1,), groups=2, output_padding=(1,)),
        lambda x, w: ref.conv1d_transpose_ncw_python(x, w, 2, 1, (1,), 2),
        *((1, 4, 5), (4, 3, 3)),
    )
    check(
        lambda x, w: nn.conv2d_transpose(
            x, w, 2, 1, data_layout="NHWC", kernel_layout="HWOI", output_padding=(1, 0)
        ),
        lambda x, w: ref.conv2d_transpose_nhwc_python(x, w, "HWOI", 2, 1, (1, 0)),
        *((1, 4, 3, 2), (3, 3, 5, 2)),
    )


@pytest.mark.parametrize("kind", ["max", "avg"])
def test_pooling(kind):
    check(  # the first window lies wholly in the padding
        lambda x: getattr(nn, f"{kind}_pool3d")(x, 2, 2, 1, (2, 0, 0, 2, 0, 1), ceil_mode=True),
        lambda x: ref.poolnd_python(
            x, [2] * 3, [2] * 3, [1] * 3, (2, 0, 0), (2, 0, 1), kind, False, True, "float64"
        ),
        (1, 2, 4, 5, 4),
    )
    check(
        lambda x: getattr(nn, f"adaptive_{kind}_pool2d")(x, (2, 3), "NHWC"),
        lambda x: ref.adaptive_pool(x, (2, 3), kind, "NHWC"),
        np.arange(70, dtype="int32").reshape(1, 5, 7, 2) ** 2 % 23,
    )


@pytest.mark.parametrize("mode", ["asymmetric", "align_corners", "half_pixel"])
@pytest.mark.parametrize("method", ["nearest_neighbor", "linear", "cubic"])
def test_resizing(method, mode):
    check(
        lambda x: image.resize2d(x, (9, 8), None, "NHWC", method, mode),
        lambda x: ref.resize2d_python(x, (3, 2), "NHWC", method, mode),
        (1, 3, 4, 2),
    )


def test_the_older_resize():
    expected = lambda x: ref.resize2d_python(x, (2, 2), "NCHW", "bilinear")  # noqa: E731
    check(lambda x: image.resize(x, (4, 6), "NCHW", "BILINEAR", True), expected, (1, 1, 2, 3))


def test_layers():
    check(nn.softmax, ref.softmax_python, (2, 3))
    check(nn.log_softmax, ref.log_softmax_python, (2, 3))
    check(nn.batch_matmul, ref.batch_matmul, (2, 3, 4), (1, 5, 4))
    check(nn.dense, lambda x, w: ref.dense(x, w, None), (3, 4), (5, 4))
    check(nn.nll_loss, ref.nll_loss, (2, 3, 2), np.int32([[0, 2], [-100, 1]]), (3,))
    for build, reference, options in [
        (nn.lrn, ref.lrn_python, (4, 1, 0.5, 0.3, 0.75)),
        (nn.l2_normalize, ref.l2_normalize_python, (0.1, [1, 2])),
        (nn.space_to_depth, ref.space_to_depth_python, (2,)),
        (nn.depth_to_space, ref.depth_to_space_python, (2,)),
        (relay.strided_slice, ref.strided_slice_python, ([1, 7], [2, 0], [1, -3])),
    ]:
        check(lambda x: build(x, *options), lambda x: reference(x, *options), (2, 8, 4, 6))  # noqa: B023


def test_rearrangements():
    check(
        lambda x: nn.space_to_batch_nd(x, [2, 3], [[1, 0], [0, 2]], 5),
        lambda x: ref.space_to_batch_nd_python(x, [2, 3], [1, 0], [0, 2], 5),
        (2, 3, 4, 2),
    )
    check(
        lambda x: nn.batch_to_space_nd(x, [2, 2], [[0, 1], [2, 0]]),
        lambda x: ref.batch_to_space_nd_python(x, [2, 2], [0, 2], [1, 0]),
        (8, 2, 3, 1),
    )
    for k, align, band in [(1, "RIGHT_LEFT", (2, 3)), ((-1, 2), "LEFT_RIGHT", (2, 4, 3))]:
        check(
            lambda x, d: relay.matrix_set_diag(x, d, k, align),  # noqa: B023
            lambda x, d: ref.matrix_set_diag(x, d, k, align),  # noqa: B023
            *((2, 3, 4), band),
        )
    check(
        lambda x, n: relay.sequence_mask(x, n, 0.5, 1),
        lambda x, n: ref.sequence_mask(x, n, 0.5, 1),
        *((2, 4, 3), np.float32([1, 3])),
    )
    rows, indices = (
        np.sort(np.random.default_rng(0).normal(size=(2, 5))),
        np.int32([[1, 0], [0, 0]]),
    )
    check(relay.searchsorted, lambda *xs: ref.searchsorted_ref(*xs, False, "int32"), rows, (2, 3))
    check(relay.gather_nd, ref.gather_nd_python, (2, 3), indices)
    check(
        lambda x, i: relay.gather(x, 1, i), lambda x, i: ref.gather_python(x, 1, i), rows, indices
    )
    check(
        lambda i: relay.one_hot(i, relay.const(2.0), relay.const(1.0), 3, 1, "float32"),
        lambda i: ref.one_hot(i, 2, 1, 3, 1, "float32"),
        indices,
    )


def test_types_with_named_sizes():
    n, h, width = te.size_var("n"), te.size_var("h"), te.var("width")
    x = relay.var("x", shape=(n, 10, h, 12, 12), dtype="int8")
    y = run_infer_type(nn.conv3d_transpose(x, relay.var("w"), channels=4, kernel_size=3, groups=2))
    assert y.args[1].checked_type == relay.TensorType((10, 2, 3, 3, 3), "int8")
    assert y.checked_type == relay.TensorType((n, 4, h + 2, 14, 14), "int8")
    doubled = tvm.tir.Cast("int32", te.round(h * tvm.tir.const(2.0, "float64")))
    assert nn.upsampling3d(x, 2, 1.5).checked_type.shape == (n, 10, doubled, 18, 12)
    assert image.resize3d(x, (2, 3, width)).checked_type.shape == (n, 10, 2, 3, width)
    assert run_infer_type(nn.prelu(x, relay.var("alpha"))).args[1].checked_type.shape == (10,)
