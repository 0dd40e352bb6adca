"""Gradients where finite differences cannot tell, or where the plain formula breaks down."""

import numpy as np
import pytest
from helpers.derivatives import runner
from helpers.executor_kinds import KINDS

from relaylite import ops
from relaylite.ir.dims import ANY
from relaylite.ir.expr import Function, const, var
from relaylite.ir.module import IRModule
from relaylite.ops import nn
from relaylite.passes.autodiff import gradient, hvp, jvp

pytestmark = pytest.mark.filterwarnings("error")

INF, LOG2 = np.inf, np.log(2)
NOTHING, NO_ROWS, NO_COLUMNS = np.zeros(0), np.zeros((0, 3)), np.zeros((3, 0))
PAIRS = np.arange(6.0).reshape(3, 2)


def real(*values):
    return const(np.array(values, "float64"), "float64")


def ints(values):
    return const(np.array(values, "int32"))


def weighted(y):
    """Tells the elements of a vector of three apart."""
    return y * ops.cast_like(real(1, 10, 100), y)


#: name -> (function, operands, the gradient of its sum for each)
EDGES = {
    "repeated indices": (lambda x: weighted(ops.take(x, ints([1, 1, 0]))), [[5, 6]], [[100, 11]]),
    "clipped indices": (lambda x: weighted(ops.take(x, ints([-7, 9, 2]))), [[5, 6]], [[1, 110]]),
    "wrapped indices": (
        lambda x: weighted(ops.take(x, ints([-1, 4, -3]), mode="wrap")),
        [[5, 6]],
        [[10, 101]],
    ),
    "repeated rows": (lambda x: ops.take(x, ints([2, 2]), 0), [PAIRS], [[[0, 0], [0, 0], [2, 2]]]),
    "negative gathers": (
        lambda x: weighted(ops.gather(x, 0, ints([-1, 1, 0]))),
        [[5, 6]],
        [[100, 11]],
    ),
    "repeated points": (
        lambda x: ops.gather_nd(x, ints([[2, -1, 0], [1, 1, 0]])),
        [PAIRS],
        [[[1, 0], [0, 0], [0, 2]]],
    ),
    "the last of repeated updates": (
        lambda x, u: weighted(ops.scatter(x, ints([1, 1]), u, 0)),
        [[1, 2, 3], [4, 5]],
        [[1, 0, 100], [0, 10]],
    ),
    "tied max": (ops.max, [[3, 1, 3, 3, 3]], [[0.25, 0, 0.25, 0.25, 0.25]]),
    "tied min": (lambda x: ops.min(x, 1), [[[1, 1], [2, 0]]], [[[0.5, 0.5], [0, 1]]]),
    "infinite max": (ops.max, [[INF, 1, INF]], [[0.5, 0, 0.5]]),
    "tied maximum": (ops.maximum, [[1, 2, 3], 2], [[0, 0.5, 1], 1.5]),
    "tied minimum": (lambda x: ops.minimum(x, x), [[1, -INF]], [[1, 1]]),
    "tied pooling": (lambda x: nn.max_pool2d(x, (1, 2)), [[[[[4, 4, 1]]]]], [[[[[1, 1, 0]]]]]),
    "tied sort": (lambda x: weighted(ops.sort(x)), [[2, 2, 1]], [[10, 100, 1]]),
    "a window in the padding": (
        lambda x: nn.avg_pool2d(x, padding=(1, 1)) + ops.exp(nn.max_pool2d(x, padding=(1, 1))),
        [[[[[0]]]]],
        [[[[[2]]]]],
    ),
    "relu at zero": (nn.relu, [[-1, 0, 1]], [[0, 1, 1]]),
    "leaky relu at zero": (lambda x: nn.leaky_relu(x, 0.5), [[-1, 0, 1]], [[0.5, 1, 1]]),
    "abs at zero": (ops.abs, [[-1, 0, -0.0]], [[-1, 1, 1]]),
    "clip at its bounds": (lambda x: ops.clip(x, 1, 2), [[0, 1, 2, 3]], [[0, 1, 1, 0]]),
    "fractional bounds": (
        lambda x: ops.clip(x, 0.25, 1.5),
        [[0.125, 0.5, 1.25, 1.75]],
        [[0, 1, 1, 0]],
    ),
    "bounds that round": (lambda x: ops.clip(x, -0.1, 0.1), [[-0.1, 0.1, 0.11]], [[1, 1, 0]]),
    "fractional arange": (ops.arange, [0.5, 2.25, 0.5], [4, 0, 6]),
    "powers of zero": (ops.power, [[0, 0, 0, 0], [0, 1, 2, 2.5]], [[0, 1, 0, 0], [0, 0, 0, 0]]),
    "the zeroth power": (ops.power, [2, 0], [0, LOG2]),
    "a negative base": (lambda x: ops.power(x, ops.cast_like(const(3), x)), [[-2, 0]], [[12, 0]]),
    "a product with zeros": (
        lambda x: ops.prod(x, 1),
        [[[2, 0, 3], [0, 0, 5]]],
        [[[0, 6, 0], [0, 0, 0]]],
    ),
    "a product that underflows": (ops.prod, [[1e-30, 1e-30, 2]], [[2e-30, 2e-30, 1e-60]]),
    "the root of zero": (ops.sqrt, [[0, 4]], [[INF, 0.25]]),
    "saturated sigmoid": (ops.sigmoid, [[-1e4, 1e4, -INF, INF]], [[0, 0, 0, 0]]),
    "saturated tanh": (ops.tanh, [[-1e4, 1e4, INF]], [[0, 0, 0]]),
    "softmax of large logits": (
        lambda x: weighted(nn.softmax(x)),
        [[1e4, 1e4, -1e4]],
        [[-2.25, 2.25, 0]],
    ),
    "log_softmax of large logits": (
        lambda x: weighted(nn.log_softmax(x)),
        [[1e4, -1e4, 0]],
        [[-110, 10, 100]],
    ),
    "a masked logit": (lambda x: weighted(nn.softmax(x)), [[0, 0, -INF]], [[-2.25, 2.25, 0]]),
    "logsumexp of large logits": (ops.logsumexp, [[1e30, 1e30, -INF]], [[0.5, 0.5, 0]]),
    "remainders": (ops.floor_mod, [[-7, 7], [2, -2]], [[1, 1], [4, 4]]),
    "through an integer": (
        lambda x: x * ops.cast_like(ops.cast(x, "int32"), x),
        [[2.5, -1.5]],
        [[2, -1]],
    ),
    "through a bool": (lambda x: ops.cast_like(ops.cast(x, "bool"), x), [[2.5, 0]], [[0, 0]]),
    "through half precision": (lambda x: ops.cast(x, "float16"), [[0.1, 3]], [[1, 1]]),
    "rounding": (lambda x: ops.floor(ops.sqrt(x)) + ops.sign(x), [[0, 4]], [[0, 0]]),
    "an infinity that is not chosen": (
        lambda x, y: ops.where(ops.isinf(x), y, x),
        [[INF, 1], [2, INF]],
        [[0, 1], [1, 0]],
    ),
    "broadcast to nothing": (ops.multiply, [NO_ROWS, [1, 2, 3]], [NO_ROWS, [0, 0, 0]]),
    "no lookups": (lambda x: ops.take(x, ints([]), 0), [PAIRS], [0 * PAIRS]),
    "an empty part": (lambda *xs: ops.concatenate(xs), [NOTHING, [1]], [NOTHING, [1]]),
    "an empty slice": (lambda x: ops.strided_slice(x, [2], [1]), [PAIRS], [0 * PAIRS]),
    "an empty batch": (nn.dense, [NO_ROWS, PAIRS.T], [NO_ROWS, 0 * PAIRS.T]),
    "no features": (nn.dense, [NO_COLUMNS, NO_COLUMNS], [NO_COLUMNS, NO_COLUMNS]),
    "no units": (nn.dense, [[1, 2, 3], NO_ROWS], [[0, 0, 0], NO_ROWS]),
    "no features in a batch": (
        nn.dense,
        [np.zeros((2, 3, 0)), NO_COLUMNS],
        [np.zeros((2, 3, 0)), NO_COLUMNS],
    ),
}

OF_EMPTY_TENSORS = {
    **{f.__name__: f for f in (ops.sum, ops.mean, ops.prod, ops.max, ops.logsumexp, ops.variance)},
    **{f.__name__: f for f in (ops.cumsum, ops.sort, ops.transpose, nn.softmax, nn.log_softmax)},
    "tile": lambda x: ops.tile(x, (2, 2)),
    "repeat": lambda x: ops.repeat(x, 2, 0),
    "stack": lambda x: ops.stack([x, x]),
    "pad": lambda x: nn.pad(x, ((1, 1), (0, 2))),
    "batch_flatten": nn.batch_flatten,
}


def function_of(build, operands, shape_of=np.shape):
    params = [var("x", shape=shape_of(x), dtype=x.dtype) for x in operands]
    return Function(params, ops.sum(build(*params)))


def unknown(array):
    return [ANY] * array.ndim


def check(build, operands, expected, kind, shape_of):
    function = function_of(build, operands, shape_of)
    _, gradients = runner(IRModule(), gradient(function), kind)(*operands)
    for dx, x, wanted in zip(gradients, operands, expected, strict=True):
        assert (dx.shape, dx.dtype) == (x.shape, x.dtype)
        np.testing.assert_allclose(dx, np.asarray(wanted, x.dtype), 1e-6, equal_nan=False)
    y, tangent = runner(IRModule(), jvp(function), kind)(*operands, *map(np.ones_like, operands))
    if not np.isnan(y):  # as the mean of nothing is
        np.testing.assert_allclose(tangent, sum(map(np.sum, expected)), 1e-6, 1e-5)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("shape_of", [np.shape, unknown])
@pytest.mark.parametrize("name", EDGES)
def test_edge(name, shape_of, kind):
    build, operands, expected = EDGES[name]
    check(build, [np.array(x, "float64") for x in operands], expected, kind, shape_of)


@pytest.mark.parametrize("name", EDGES)
def test_edge_in_float32(name):
    build, operands, expected = EDGES[name]
    check(build, [np.array(x, "float32") for x in operands], expected, "vm", np.shape)


@pytest.mark.parametrize("shape_of", [np.shape, unknown])
@pytest.mark.parametrize("name", OF_EMPTY_TENSORS)
def test_empty_tensors(name, shape_of):
    for x in NO_ROWS, NO_COLUMNS:
        check(OF_EMPTY_TENSORS[name], [x], [x], "vm", shape_of)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("build", "point", "row_sums"),
    [
        (lambda x: ops.power(x, real(0, 1, 2, 3)), [0, 0, 0, 0], [0, 0, 2, 0]),
        (ops.prod, [2, 0, 3], [3, 5, 2]),
        (ops.prod, [0, 0, 3], [3, 3, 0]),
        (lambda x: nn.relu(x) * x, [-1, 0, 1], [0, 2, 2]),
        (ops.sigmoid, [-1e4, 1e4], [0, 0]),
        (lambda x: weighted(nn.log_softmax(x)), [1e4, -1e4, 0], [0, 0, 0]),
    ],
)
def test_hessians_at_edges(build, point, row_sums, kind):
    x = np.array(point, "float64")
    _, (product,) = runner(IRModule(), hvp(function_of(build, [x])), kind)(x, np.ones_like(x))
    np.testing.assert_allclose(product, row_sums, atol=1e-12, equal_nan=False)


@pytest.mark.parametrize("kind", KINDS)
def test_where_follows_ieee_arithmetic(kind):
    x = np.array([0.0, 4.0])
    function = function_of(lambda x: ops.where(x > real(0), ops.sqrt(x), x), [x])
    _, (dx,) = runner(IRModule(), gradient(function), kind)(x)
    np.testing.assert_equal(dx, [np.nan, 0.25])
