"""Relax's operators where floats are at their limits."""

import numpy as np
import pytest
from helpers.relax_programs import module_of, run, type_of

from relaylite import relax

ROWS = 70_000  # more than float16 can count


def value_and_slopes(formula, *values):
    mod = relax.transform.Gradient("main")(module_of(formula, *map(type_of, values)))
    return run(mod, *values, name="main_adjoint")


@pytest.mark.parametrize(
    ("formula", "value", "slope"),
    [
        (relax.op.mean, 2, 1),
        (relax.op.variance, 1, -2),
        (lambda x: relax.op.nn.cross_entropy_with_logits(x, relax.op.ones_like(x)), -2, -1),
    ],
)
def test_float16_divides_by_a_count_that_it_cannot_hold(formula, value, slope):
    x = np.resize(np.array([1, 3], "float16"), (ROWS, 1))
    found, (slopes,) = value_and_slopes(formula, x)
    np.testing.assert_allclose([found, float(slopes[0, 0]) * ROWS], [value, slope], 1e-2)


def test_a_masked_class_adds_nothing_to_the_cross_entropy():
    logs, labels = np.array([[-np.inf, -2]], "float32"), np.array([[0, 1]], "float32")
    found, (slopes, _) = value_and_slopes(relax.op.nn.cross_entropy_with_logits, logs, labels)
    assert (found, slopes.tolist()) == (2, [[0, -1]])


def test_a_layer_norm_of_float16_may_have_a_variance_that_float16_cannot_hold():
    x, ones = np.float16([[-400, 400]]), relax.const(np.ones(2, "float16"))
    found = run(module_of(lambda x: relax.op.nn.layer_norm(x, ones, ones, [1]), type_of(x)), x)
    np.testing.assert_array_equal(found, np.float16([[0, 2]]), strict=True)


def test_a_range_of_numpy_integers_holds_integers():
    assert relax.op.arange(np.int64(3)).ty is relax.TensorType((3,), "int64")
