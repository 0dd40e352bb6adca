"""The optimizers against their published formulas."""

import pickle
import weakref
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pytest

from relaylite import Data
from relaylite.ir.errors import ArgumentError
from relaylite.ir.traversal import collector_paused
from relaylite.models import SGD, Adagrad, Adam, AdamW, cosine_schedule, linear_schedule

START, *GRADIENTS = np.random.default_rng(0).standard_normal((6, 4, 3))


def sgd(weight, gradients):
    return weight - 0.1 * sum(gradients)


def adagrad(weight, gradients):
    squares = 0
    for g in gradients:
        squares = squares + g * g
        weight = weight - 0.1 * g / (np.sqrt(squares) + 1e-3)
    return weight


def adam(weight, gradients, decay=0):
    m = v = 0
    for t, g in enumerate(gradients, 1):
        m, v = 0.8 * m + 0.2 * g, 0.9 * v + 0.1 * g * g
        weight = weight - 0.1 * decay * weight
        weight = weight - 0.1 * (m / (1 - 0.8**t)) / (np.sqrt(v / (1 - 0.9**t)) + 1e-3)
    return weight


def momentum(weight, gradients, nesterov=False):
    v = 0
    for g in gradients:
        v = 0.7 * v + g
        weight = weight - 0.1 * (g + 0.7 * v if nesterov else v)
    return weight


each_optimizer = pytest.mark.parametrize(
    ("make", "formula"),
    [
        (lambda: SGD(0.1), sgd),
        (lambda: Adagrad(0.1, epsilon=1e-3), adagrad),
        (lambda: Adam(0.1, betas=(0.8, 0.9), epsilon=1e-3), adam),
        (lambda: AdamW(0.1, (0.8, 0.9), 1e-3), lambda w, gs: adam(w, gs, decay=0.01)),
        (lambda: SGD(0.1, momentum=0.7), momentum),
        (lambda: SGD(0.1, momentum=0.7, nesterov=True), lambda w, gs: momentum(w, gs, True)),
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
        ({"b": np.ones((2, 3))}, {"b": np.array([3, -1])}, "expected distinct rows"),
        ({"b": np.ones((1, 3))}, {"b": np.array([4])}, "row numbers below 4"),
        ({"b": {"inner": START}}, None, "b: expected one form, got a dict of 1 and ndarray"),
        ({"pair": (START,)}, None, "pair: expected one form, got a tuple of 1 and a list of 2"),
        ({"number": 1.0}, None, r"write np.array\(0.5\)"),
        ({"count": np.ones(2)}, None, "'count': expected a NumPy weight of floats"),
        ({"fixed": np.ones(2)}, None, "read-only"),
    ],
)
def test_a_bad_gradient_is_refused_before_anything_moves(gradients, rows, message):
    weights = {"a": START.copy(), "b": START.copy(), "pair": [START, START], "number": 0.5}
    weights |= {"count": np.arange(2), "fixed": np.broadcast_to(1.0, 2)}
    with pytest.raises(ArgumentError, match=message):
        SGD().step(weights, {"a": GRADIENTS[0], **gradients}, rows)
    np.testing.assert_array_equal(weights["a"], START)


class Pair(NamedTuple):
    left: object
    right: object


@dataclass(frozen=True)
class Layer:
    weight: object
    size: int
    activation: str


def nest(arrays, size):
    a, b, c, d = arrays
    return {"layers": [Layer(a, size, "tanh"), None], "rest": (Pair(b, {1: c}), Data("Leaf", d))}


@each_optimizer
def test_any_nest_of_weights(make, formula):
    optimizer, rows = make(), list(START.copy())
    for gradient in GRADIENTS:
        optimizer.step(nest(rows, 3), nest(gradient, 0))
    np.testing.assert_allclose(rows, formula(START, GRADIENTS), rtol=1e-12)


def test_state_is_named_by_place():
    optimizer = Adagrad()
    optimizer.step(nest(START.copy(), 3), nest(START, 0))
    places = ["layers[0].weight", "rest[0].left", "rest[0].right[1]", "rest[1][0]"]
    assert list(optimizer.state) == [f"{place}/squares" for place in places]
    with pytest.raises(ArgumentError, match="an optimizer of their own"):
        optimizer.step(nest(np.ones((4, 1)), 3), nest(np.ones((4, 1)), 0))


def test_a_bare_array_and_a_deep_nest():
    weights, gradients = (bare := np.zeros(2)), [1.0, 2.0]
    SGD(1).step(weights, gradients)
    for _ in range(5000):
        weights, gradients = [weights], [gradients]
    SGD(1).step(weights, gradients)
    assert bare.tolist() == [-2, -4]


def test_tied_weights_move_once_by_the_sum():
    tied, optimizer = START.copy(), Adam(0.1, betas=(0.8, 0.9), epsilon=1e-3)
    for gradient in GRADIENTS:
        optimizer.step([tied, tied], [gradient - 1, np.ones_like(gradient)])
    np.testing.assert_allclose(tied, adam(START, GRADIENTS), rtol=1e-9)


@each_optimizer
@pytest.mark.parametrize(("dtype", "order"), [("f4", "C"), ("f8", "F"), (">f8", "C"), ("f2", "C")])
@pytest.mark.parametrize("rows", [None, [6, 0, 3]])
def test_a_weight_of_any_dtype_and_layout(make, formula, dtype, order, rows):
    start, *gradients = np.random.default_rng(1).uniform(1, 2, (3, 7, 37))
    optimizer, weight, chosen = make(), np.array(start, dtype, order=order), rows or slice(None)
    for gradient in gradients:
        optimizer.step({"w": weight}, {"w": gradient[chosen]}, {"w": rows})
    start[chosen] = formula(start, gradients)[chosen]
    np.testing.assert_allclose(weight, start, atol=8 * np.finfo(dtype).eps)


@pytest.mark.parametrize(("size", "moved"), [(0.1, 0.1), (1, 0.4), (1e30, 0.4)])
def test_clipping_is_by_the_norm_of_all_gradients(size, moved):
    weights = list(np.zeros((2, 1), "float32"))
    SGD(1, clip_norm=2).step(weights, list(np.array([[3], [4]], "float32") * size))
    np.testing.assert_allclose(weights, [[-3 * moved], [-4 * moved]], rtol=1e-6)


@pytest.mark.parametrize("betas", [(1, 0.9), (0.9, 1), (-0.1, 0.9), (0.9, np.nan)])
def test_a_beta_out_of_range_is_refused(betas):
    with pytest.raises(ArgumentError, match="betas: expected numbers from 0 to below 1"):
        Adam(betas=betas)


def test_a_gradient_without_a_norm_is_not_clipped():
    with pytest.raises(ArgumentError, match="'w': cannot clip a norm of nan"):
        SGD(clip_norm=1).step({"w": np.zeros(1)}, {"w": [np.nan]})


@pytest.mark.parametrize(
    ("schedule", "rates"),
    [
        (linear_schedule(4, 6, warmup=2), [2, 4, 4, 3, 2, 1, 0, 0]),
        (cosine_schedule(4, 3), [4, 3, 1, 0, 0]),
    ],
)
def test_a_schedule_sets_each_steps_rate_and_pickles(schedule, rates):
    optimizer = SGD(schedule)
    for rate in rates:
        optimizer, weight = pickle.loads(pickle.dumps(optimizer)), np.zeros(())
        optimizer.step(weight, -1.0)
        assert weight == pytest.approx(rate)


@each_optimizer
def test_in_a_table_only_the_used_rows_move(make, formula):
    optimizer, table = make(), np.ones((5000, 3))
    table[:4], rows = START, [0, 1, 2, 3]
    for part in GRADIENTS:
        gradient = np.zeros_like(table)
        gradient[rows] = part
        optimizer.step(table, gradient)
    optimizer.step(table, np.zeros_like(table))
    np.testing.assert_allclose(table[rows], formula(START, GRADIENTS), rtol=1e-12)
    assert (table[4:] == 1).all()


@pytest.mark.parametrize(("count", "options"), [(4999, {}), (5000, {"table_rows": None})])
def test_elsewhere_an_unused_row_goes_on_moving(count, options):
    weight, optimizer = np.zeros((count, 1)), SGD(1, momentum=0.5, **options)
    for size in 1, 0:
        optimizer.step(weight, np.full_like(weight, size))
    assert (weight == -1.5).all()


def test_a_step_leaves_no_gradient_for_the_collector_to_free():
    weights, optimizer = {"cell": [np.ones(3)]}, Adam()
    optimizer.step(weights, {"cell": [np.ones(3)]})  # The first may compile a kernel.
    with collector_paused():
        gradient = np.ones(3)
        watcher = weakref.ref(gradient)
        optimizer.step(weights, {"cell": [gradient]})
        del gradient
        assert watcher() is None


class Plain:
    def __init__(self, weight):
        self.weight, self.name = weight, "layer"


def test_an_object_of_a_plain_class_moves():
    layer = Plain(START.copy())
    SGD(0.1).step([layer], [Plain(GRADIENTS[0])])
    np.testing.assert_allclose(layer.weight, sgd(START, GRADIENTS[:1]))
