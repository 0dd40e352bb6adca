"""Every built-in operator, on its sample calls: its values, and its first two derivatives."""

import numpy as np
import pytest
from helpers.derivatives import assert_close, direction, dot, over, runner, slope
from helpers.op_samples import SAMPLE_IDS, SAMPLES

from relaylite.infer import infer_expr
from relaylite.ir.dims import ANY
from relaylite.ir.module import IRModule
from relaylite.ir.op import Op
from relaylite.ir.traversal import post_order
from relaylite.ir.types import TupleType
from relaylite.ops.registry import BUILT_IN, DIFFERENTIABLE
from relaylite.passes.autodiff import jvp, vjp

pytestmark = pytest.mark.filterwarnings("error")


def is_real(array):
    return array.dtype.kind == "f"


def each(cases):
    return pytest.mark.parametrize("case", cases.values(), ids=cases)


def without(cases, *names):
    return {name: case for name, case in cases.items() if name not in names}


EVERY = dict(zip(SAMPLE_IDS, SAMPLES, strict=True))
OF_FLOATS = {name: case for name, case in EVERY.items() if any(map(is_real, case.inputs))}
SMOOTH = without(OF_FLOATS, "stop_gradient-0")


def on(kind, function):
    return runner(IRModule(), function, kind)


def flat(value):
    return value if isinstance(value, tuple) else (value,)


def signature(array):
    return array.shape, array.dtype


def converted(inputs, dtype):
    """The floats among `inputs` in another dtype. As integers they keep away from zero."""
    if np.dtype(dtype).kind != "f":
        inputs = [np.ceil(3 * abs(np.nan_to_num(x, neginf=1))) if is_real(x) else x for x in inputs]
    return tuple(np.asarray(x, dtype) if is_real(x) else x for x in inputs)


def assert_same(actual, expected, tolerance):
    for got, wanted in zip(flat(actual), map(np.asarray, flat(expected)), strict=True):
        assert signature(got) == signature(wanted)
        np.testing.assert_allclose(got, wanted, tolerance, tolerance)


def test_every_operator_has_a_sample():
    assert {case.op for case in SAMPLES} == set(BUILT_IN)
    assert {case.op for case in SMOOTH.values()} >= DIFFERENTIABLE


@each(EVERY)
def test_both_executors_match_numpy_and_the_type_rule(case):
    function = infer_expr(case.function(case.inputs))
    assert Op.get(case.op) in post_order(function)
    expected = case.expected(*case.inputs)
    declared = function.ret_type
    types = declared.fields if isinstance(declared, TupleType) else [declared]
    for value, known in zip(map(np.asarray, flat(expected)), types, strict=True):
        assert value.dtype == known.dtype
        assert all(dim in (ANY, size) for dim, size in zip(known.shape, value.shape, strict=True))
    inputs = [x.copy(order="F") for x in case.inputs]
    for x in inputs:
        x.flags.writeable = False
    for kind in "reference", "vm":
        assert_same(on(kind, function)(*inputs), expected, 1e-8)


@each(OF_FLOATS)
def test_the_vm_matches_the_reference_in_other_dtypes(case):
    for dtype, tolerance in ("float32", 1e-5), ("float16", 2e-3), ("int64", 0):
        inputs = converted(case.inputs, dtype)
        function = case.function(inputs)
        assert_same(on("vm", function)(*inputs), on("reference", function)(*inputs), tolerance)


def check_derivatives(function, point, kind, orders):
    """Each order is the vjp of the one before, with a random cotangent as one more parameter."""
    run = on("reference", function)
    value = run(*point)
    for order in range(orders):
        cotangent = direction(value, order)
        toward = direction(point, 10 + order)
        expected = slope(run, point, toward, step=1e-6)
        if order == 0:
            assert_close(on(kind, jvp(function))(*point, *toward)[1], expected)
        function, point = vjp(function), (*point, cotangent)
        run = on(kind, function)
        value = run(*point)
        assert_close(dot(value[1], toward), dot(expected, cotangent), 1e-5)
        assert over(signature, value[1]) == over(signature, point[:-1])


@each(SMOOTH)
def test_first_and_second_derivatives(case):
    check_derivatives(case.function(case.inputs), case.inputs, "vm", orders=2)


# This one needs a static size, to tell which axes to drop.
@each(without(SMOOTH, "squeeze-0"))
def test_derivatives_with_unknown_dimensions(case):
    function = case.function(case.inputs, lambda x: [ANY] * x.ndim if is_real(x) else x.shape)
    check_derivatives(function, case.inputs, "vm", orders=2)


@each(SMOOTH)
def test_float32_gradients_are_those_of_float64(case):
    def gradients(inputs):
        function = case.function(inputs)
        ones = over(np.ones_like, on("reference", function)(*inputs))
        return on("vm", vjp(function))(*inputs, ones)[1]

    narrow = converted(case.inputs, "float32")
    expected = converted(gradients(converted(narrow, "float64")), "float32")
    assert_same(gradients(narrow), expected, 1e-3)
