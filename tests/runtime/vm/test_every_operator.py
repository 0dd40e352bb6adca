"""No built-in operator, and no gradient of one, returns to Python."""

import numpy as np
import pytest
from helpers.derivatives import over, runner
from helpers.op_samples import SAMPLE_IDS, SAMPLES

import relaylite as relay
from relaylite.ir.dims import ANY
from relaylite.ir.errors import RelayError
from relaylite.ir.module import IRModule
from relaylite.ir.op import Op
from relaylite.passes.autodiff import vjp

#: Those whose purpose is an effect in Python are left out.
CASES = {
    name: case
    for name, case in zip(SAMPLE_IDS, SAMPLES, strict=True)
    if not Op.get(case.op).is_stateful or Op.get(case.op).facts.expansion
}


def is_real(array):
    return array.dtype.kind == "f"


def assert_native(function, inputs):
    profile = relay.compile(function).profile(*inputs)
    assert not [row.operator for row in profile.operators if not row.native]


def functions(case, inputs):
    """With static sizes, and with `?` wherever the operator allows it."""
    yield case.function(inputs)
    try:
        function = case.function(inputs, lambda x: [ANY] * x.ndim if is_real(x) else x.shape)
        yield relay.infer.infer_expr(function)
    except RelayError:
        return


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_forward_and_backward(case):
    for function in functions(case, case.inputs):
        assert_native(function, case.inputs)
        if any(map(is_real, case.inputs)):
            ones = over(np.ones_like, relay.compile(function)(*case.inputs))
            assert_native(vjp(function), (*case.inputs, ones))


ONE_EACH = {case.op: case for case in CASES.values() if any(map(is_real, case.inputs))}


@pytest.mark.parametrize("case", ONE_EACH.values(), ids=ONE_EACH)
def test_other_dtypes(case):
    for dtype in "float16", "int64", "bool":
        inputs = [
            np.asarray(x if dtype == "float16" else 1 + 2 * abs(np.nan_to_num(x, neginf=1)), dtype)
            if is_real(x)
            else x
            for x in case.inputs
        ]
        try:
            function = case.function(inputs)
            expected = runner(IRModule(), function, "reference")(*inputs)
        except RelayError:
            continue
        assert_native(function, inputs)
        found = relay.compile(function)(*inputs)
        for got, wanted in zip(
            *(x if isinstance(x, tuple) else (x,) for x in (found, expected)), strict=True
        ):
            assert got.dtype == wanted.dtype
            np.testing.assert_allclose(got, wanted, *[4e-3 if is_real(got) else 0] * 2)
