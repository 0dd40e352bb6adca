"""Every built-in operator, checked on its sample calls."""

import numpy as np
import pytest
from op_samples import SAMPLE_IDS, SAMPLES
from straight_line import annotate, gradients, run, tensors

from relaylite import ops
from relaylite.ir.dims import ANY
from relaylite.ir.expr import Call, const
from relaylite.ir.types import TensorType
from relaylite.ops.registry import BUILT_IN

pytestmark = pytest.mark.filterwarnings("error")
each_sample = pytest.mark.parametrize("case", SAMPLES, ids=SAMPLE_IDS)


def flat(value):
    return value if isinstance(value, tuple) else (value,)


def is_real(array):
    return array.dtype.kind == "f"


def assert_fits(values, expr):
    declared = getattr(expr.known_type, "fields", [expr.known_type])
    for value, known in zip(flat(values), declared, strict=True):
        assert isinstance(value, np.ndarray) and value.flags.c_contiguous
        assert value.dtype == known.dtype
        assert all(dim in (ANY, size) for dim, size in zip(known.shape, value.shape, strict=True))


def test_every_operator_has_a_sample():
    assert {case.op for case in SAMPLES} == set(BUILT_IN)


@each_sample
def test_reference_matches_numpy_and_the_type_rule(case):
    params, body = case.expression()
    assert case.op in {node.op.name for node in annotate(body) if isinstance(node, Call)}
    inputs = [x.copy(order="F") for x in case.inputs]
    for x in inputs:
        x.flags.writeable = False
    result = run(body, zip(params, inputs, strict=True))
    assert_fits(result, body)
    for got, expected in zip(flat(result), flat(case.expected(*case.inputs)), strict=True):
        expected = np.asarray(expected)
        assert (got.shape, got.dtype) == (expected.shape, expected.dtype)
        np.testing.assert_allclose(got, expected, rtol=1e-8, atol=1e-9)


def weighted_sum(outputs, bindings, rng):
    """A scalar that weighs each float element of the outputs at random."""
    loss = const(0, "float64")
    for output in outputs:
        value = run(output, bindings)
        if is_real(value):
            weights = const(rng.normal(size=value.shape), value.dtype)
            loss = loss + ops.cast(ops.sum(output * weights), "float64")
    return loss


def check_two_orders(case, types):
    rng = np.random.default_rng(1)
    params, body = case.expression(types)
    annotate(body)
    bindings = dict(zip(params, case.inputs, strict=True))
    assert_fits(run(body, bindings), body)
    floats = [param for param in params if is_real(bindings[param])]
    outputs = tensors(body)
    for _order in range(2):
        loss = weighted_sum(outputs, bindings, rng)
        outputs = gradients(loss, floats)
        for param, gradient in zip(floats, outputs, strict=True):
            x = bindings[param]
            step = 1e-6 * rng.normal(size=x.shape)
            ahead, behind = (run(loss, {**bindings, param: x + d}) for d in (step, -step))
            dx = run(gradient, bindings)
            assert (dx.shape, dx.dtype) == (x.shape, x.dtype)
            np.testing.assert_allclose(np.vdot(dx, step), (ahead - behind) / 2, 1e-6, 1e-12)


DIFFERENTIABLE = {
    name: case
    for name, case in zip(SAMPLE_IDS, SAMPLES, strict=True)
    if any(map(is_real, case.inputs)) and case.op != "stop_gradient"
}
# These two need a static size: to tell which axes to drop, or how the weight is laid out.
OF_ANY_SHAPE = {
    name: case for name, case in DIFFERENTIABLE.items() if name not in ("squeeze-0", "nn.conv2d-4")
}


@pytest.mark.parametrize("case", DIFFERENTIABLE.values(), ids=DIFFERENTIABLE)
def test_first_and_second_derivatives(case):
    check_two_orders(case, None)


@pytest.mark.parametrize("case", OF_ANY_SHAPE.values(), ids=OF_ANY_SHAPE)
def test_derivatives_with_unknown_dimensions(case):
    types = [TensorType([ANY] * x.ndim if is_real(x) else x.shape, x.dtype) for x in case.inputs]
    check_two_orders(case, types)


@pytest.mark.parametrize("case", DIFFERENTIABLE.values(), ids=DIFFERENTIABLE)
def test_float32_gradients_keep_their_dtype(case):
    inputs = [x.astype("float32") if is_real(x) else x for x in case.inputs]
    params, body = case.expression([TensorType(x.shape, x.dtype) for x in inputs])
    annotate(body)
    bindings = dict(zip(params, inputs, strict=True))
    loss = weighted_sum(tensors(body), bindings, np.random.default_rng(1))
    for x, gradient in zip(inputs, gradients(loss, params), strict=True):
        assert run(gradient, bindings).dtype == x.dtype
