"""The optimizers against their published formulas."""

import numpy as np
import pytest

from relaylite.ir.errors import ArgumentError
from relaylite.models import SGD, Adagrad, Adam

START, *GRADIENTS = np.random.default_rng(0).standard_normal((6, 4, 3))


def sgd(weight, gradients):
    return weight - 0.1 * sum(gradients)


def adagrad(weight, gradients):
    squares = 0
    for g in gradients:
        squares = squares + g * g
        weight = weight - 0.1 * g / (np.sqrt(squares) + 1e-3)
    return weight


def adam(weight, gradients):
    m = v = 0
    for t, g in enumerate(gradients, 1):
        m, v = 0.8 * m + 0.2 * g, 0.9 * v + 0.1 * g * g
        weight = weight - 0.1 * (m / (1 - 0.8**t)) / (np.sqrt(v / (1 - 0.9**t)) + 1e-3)
    return weight


each_optimizer = pytest.mark.parametrize(
    ("make", "formula"),
    [
        (lambda: SGD(0.1), sgd),
        (lambda: Adagrad(0.1, epsilon=1e-3), adagrad),
        (lambda: Adam(0.1, betas=(0.8, 0.9), epsilon=1e-3), adam),
    ],
)


@each_optimizer
def test_steps_follow_the_formula_in_place(make, formula):
    optimizer, matrix, scalar = make(), START.copy(), np.array(2, "float32")
    for gradient in GRADIENTS:
        gradient.flags.writeable = False
        optimizer.step({"s": scalar, "m": matrix}, {"s": gradient[0, 0], "m": gradient})
    np.testing.assert_allclose(matrix, formula(START, GRADIENTS), rtol=1e-12)
    np.testing.assert_allclose(scalar, formula(2, [g[0, 0] for g in GRADIENTS]), rtol=1e-5)


@each_optimizer
def test_only_the_given_rows_move(make, formula):
    optimizer, table, rows = make(), START.copy(), np.array([3, 1])
    for gradient in GRADIENTS:
        optimizer.step({"table": table}, {"table": gradient[rows]}, {"table": rows})
    np.testing.assert_allclose(table[rows], formula(START, GRADIENTS)[rows], rtol=1e-12)
    np.testing.assert_array_equal(table[[0, 2]], START[[0, 2]])


@pytest.mark.parametrize(
    ("gradients", "rows", "message"),
    [
        ({"b": np.ones(3)}, None, r"'b': expected shape \(4, 3\), got \(3,\)"),
        ({"c": np.ones(3)}, None, "'c': expected a NumPy weight"),
        ({"b": np.ones((2, 3))}, {"b": np.array([1, 1])}, "expected distinct rows"),
    ],
)
def test_a_bad_gradient_is_refused_before_anything_moves(gradients, rows, message):
    weights = {"a": START.copy(), "b": START.copy()}
    with pytest.raises(ArgumentError, match=message):
        SGD().step(weights, {"a": GRADIENTS[0], **gradients}, rows)
    np.testing.assert_array_equal(weights["a"], START)
