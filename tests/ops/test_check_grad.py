"""Rules as older test suites try them: in float32, near zero, through `check_grad`."""

import numpy as np
import pytest

from relaylite import ops
from relaylite.infer import infer_expr
from relaylite.ir.dims import ANY
from relaylite.ir.expr import Function, const, var
from relaylite.ir.types import TensorType, TupleType
from relaylite.ops import nn
from relaylite.passes.autodiff import gradient
from relaylite.testing import check_grad

ROWS = const(np.array([[2, 0], [2, 1]], "int32"))

#: name -> (function, the shape of each operand)
CALLS = {
    "dense": (nn.dense, (2, 5), (3, 5)),
    "matmul": (lambda a, b: nn.matmul(a, b, transpose_a=True), (5, 2), (5, 3)),
    "batch_matmul": (nn.batch_matmul, (2, 3, 4), (2, 5, 4)),
    "bias_add": (lambda x, b: nn.bias_add(x, b, 3), (1, 2, 2, 5), (5,)),
    "conv2d": (lambda x, w: nn.conv2d(x, w, (2, 2), (1, 1)), (1, 2, 6, 6), (3, 2, 3, 3)),
    "depthwise": (lambda x, w: nn.conv2d(x, w, groups=3, channels=3), (1, 3, 4, 4), (3, 1, 2, 2)),
    "avg_pool2d": (lambda x: nn.avg_pool2d(x, (2, 2), padding=(1, 1)), (1, 2, 3, 3)),
    "concatenate": (lambda *xs: ops.concatenate(xs, 1), (2, 2, 3), (2, 1, 3)),
    "stack": (lambda *xs: ops.stack(xs, 0), (2, 3), (2, 3)),
    "cast": (lambda x: ops.cast(x, "float64"), (2, 3)),
    "take": (lambda x: ops.take(x, ROWS, axis=0), (3, 2)),
    "sum of all but none": (lambda x: ops.sum(x, (), exclude=True), (3, 2, 1)),
    "sum of none": (lambda x: ops.sum(x, ()), (3, 2, 1)),
    "mean": (lambda x: ops.mean(x, -1, keepdims=True, exclude=True), (3, 2, 2)),
    "variance": (lambda x: ops.variance(x, (0, 2), unbiased=True), (3, 2, 2)),
    "sizes and strides": (
        lambda x: ops.strided_slice(x, (0, 1), (-1, 2), (1, 2), slice_mode="size"),
        (2, 4),
    ),
    "reverse_reshape": (lambda x: ops.reverse_reshape(x, (-1, 0)), (3, 2, 2)),
    "checkpoint": (lambda a, b: ops.annotation.checkpoint((a + b) * b), (1,), (1,)),
}


@pytest.mark.parametrize("mode", ["higher_order", "first_order"])
@pytest.mark.parametrize("name", CALLS)
def test_with_the_defaults(name, mode):
    np.random.seed(0)
    build, *shapes = CALLS[name]
    params = [var("x", shape=shape) for shape in shapes]
    check_grad(Function(params, build(*params)), mode=mode)


def test_a_comparison_has_zero_gradients():
    a, b = var("a", shape=(2, 3)), var("b", shape=(3,))
    check_grad(Function([a, b], ops.less_equal(a, b)), scale=1, inputs=[np.eye(2, 3), [0.5] * 3])


def test_a_function_without_parameters_has_no_gradients():
    shape = const(np.array([2, 3], "int32")) * const(1)
    derivative = infer_expr(gradient(infer_expr(Function([], ops.ones(shape, "float32")))))
    assert derivative.ret_type == TupleType([TensorType((ANY, ANY)), TupleType([])])


NEAR_TIE = [np.array([1.0, 1.0 + 3e-7, 0.0])]


def test_a_kink_within_the_step_is_no_failure():
    x = var("x", shape=(3,), dtype="float64")
    check_grad(Function([x], ops.max(x)), inputs=NEAR_TIE)


def test_a_wrong_rule_fails_at_a_kink_too():
    x = var("x", shape=(3,), dtype="float64")
    wrong = ops.TempOpAttr("max", "FPrimalGradient", lambda call, dy: [call.args[0] * dy])
    with wrong, pytest.raises(AssertionError, match="the gradient for %x"):
        check_grad(Function([x], ops.max(x)), inputs=[NEAR_TIE[0] * 0.5])
