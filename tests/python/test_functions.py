"""Compiled functions as objects: their versions, globals, sources, pickles and derivatives."""

import functools
import gc
import importlib
import linecache
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import pytest
from helpers.python_checks import agree, assert_same, from_source

import relaylite

V = np.array([0.5, -1.0, 2.0])


@dataclass
class Leaf:
    x: float


@dataclass
class Branch:
    left: "Leaf | Branch"
    right: "Leaf | Branch"


def product(tree):
    return tree.x if isinstance(tree, Leaf) else product(tree.left) * product(tree.right)


@relaylite.compile
def decorated(x, n=2):
    """A power."""
    return x * decorated(x, n - 1) if n else 1.0


@dataclass
class Model:
    w: np.ndarray

    @relaylite.compile(batching=False)
    def predict(self, x):
        return self.w @ x

    def loss(self, x):
        return self.predict(x) ** 2


def test_the_decorator():
    assert (decorated(3.0), decorated(2.0, 5), decorated.__doc__) == (9, 32, "A power.")
    assert Model(V).predict(V) == V @ V


def test_new_sizes_cost_few_compiles():
    def f(w, rows, ids):
        return sum((row @ w).sum() for row in rows) + w[ids].sum()

    calls = [(V, [np.ones((n + k, 3)) for k in range(n % 3)], np.zeros(n, int)) for n in range(20)]
    assert agree(f, *calls).compiles <= 4


@pytest.mark.parametrize(
    "argument",
    [
        lambda n: "ab" * n,
        lambda n: (1.0,) * n,
        lambda n: ["ab" * n, "c"],
        lambda n: {str(n): 1.0},
    ],
    ids=["strings", "tuples", "words", "keys"],
)
def test_ever_new_arguments_keep_no_more_code(argument, monkeypatch):
    monkeypatch.setattr("relaylite.python.versions._MOST_KEPT", 2)
    monkeypatch.setattr("relaylite.python.kinds.MOST_CASES", 6)
    compiled, cases = relaylite.compile(from_source("def f(x): return len(x)")), []
    for n in range(30):
        assert compiled(argument(n)) == len(argument(n))
        if n in (0, 29):
            gc.collect()
            cases.append(sum(type(x) is relaylite.Constructor for x in gc.get_objects()))
    assert cases[1] - cases[0] <= 2 * 6


def test_deep_and_frozen_data():
    tree = Leaf(2.0)
    for _ in range(20_000):
        tree = Branch(tree, Leaf(1.0))
    value, slopes = relaylite.value_and_grad(product, wrt="tree")(relaylite.freeze(tree))
    assert (value, type(slopes), slopes.right) == (2, Branch, Leaf(2.0))


def test_globals_that_change_are_noticed_and_then_passed():
    f = from_source("def f(x): return helper(x) * rate + table[0] + settings['k']")
    names = f.__globals__
    names.update(helper=np.sin, rate=2.0, table=np.zeros(2), settings={"k": 1})
    compiled = agree(f, (1.0,))
    for step in range(6):
        names["rate"] /= 2
        names["table"][0] += 1
        names["settings"]["k"] = step
        assert compiled(1.0) == pytest.approx(f(1.0))
    assert compiled.compiles == 2
    names["helper"] = np.cos
    assert compiled(1.0) == pytest.approx(f(1.0))


def test_closures_and_methods_that_are_made_again_are_not_compiled_again():
    model = Model(V.copy())
    for size in range(1, 7):
        batch = np.ones((size, 3))
        slope = relaylite.grad(lambda w, k=size: k * (batch @ w).sum())  # noqa: B023
        assert slope(V).tolist() == [size * size] * 3
        model.w += 1
        method = relaylite.compile(functools.partial(model.loss, x=V * size))
        assert method() == pytest.approx((model.w @ V * size) ** 2)
    assert slope.compiles <= 3 and method.compiles <= 3


def test_functions_as_arguments():
    model = Model(V.copy())
    apply = agree(lambda f, x: f(x), (np.tanh, V), (lambda x: x + 1, V))
    for _ in range(2):
        model.w += 1
        assert apply(model.loss, V) == model.loss(V)


def test_lambdas_on_one_line_are_told_apart():
    first, second = (lambda x: x + 1), (lambda x: (lambda y: y * 3)(x) - 1)
    assert [relaylite.compile(f)(2.0) for f in (first, second)] == [3, 5]


def test_source_that_is_missing_or_stale_is_refused(tmp_path, monkeypatch):
    with pytest.raises(relaylite.DiagnosticError, match="cannot be found"):
        relaylite.compile(eval(compile("lambda x: x", "<nowhere>", "eval")))(1.0)
    monkeypatch.syspath_prepend(tmp_path)
    (file := tmp_path / "edited_module.py").write_text("def f(x):\n    return x + 1\n")
    module = importlib.import_module("edited_module")
    del sys.modules["edited_module"]
    file.write_text("def f(x):\n    return x - 1\n")
    with pytest.raises(relaylite.DiagnosticError, match="not what is running"):
        relaylite.compile(module.f)(1.0)


def test_pickles_load_in_another_process():
    cell = from_source(
        "def g(x, n): return x * g(x, n - 1) if n else k\nf = lambda x: np.sum(g(x, 2))", k=3.0
    )
    assert pickle.loads(pickle.dumps(decorated)) is decorated
    assert pickle.loads(pickle.dumps(relaylite.compile(Model(V).loss)))(V) == (V @ V) ** 2
    script = (
        "import pickle, sys, relaylite\n"
        "print(pickle.load(sys.stdin.buffer)(2.0), relaylite.grad(lambda x: x * x)(4.0))"
    )
    saved = pickle.dumps(relaylite.grad(cell))
    done = subprocess.run([sys.executable, "-c", script], input=saved, capture_output=True)
    assert done.stdout.split() == [b"12.0", b"8.0"], done.stderr


def test_a_pickle_brings_its_own_text(monkeypatch):
    function = from_source("def f(x): return x + 12")
    saved, file = pickle.dumps(relaylite.compile(function)), function.__code__.co_filename
    monkeypatch.setitem(linecache.cache, file, (6, None, ["other\n"], file))
    assert pickle.loads(saved)(1) == 13


def test_threads():
    compiled = relaylite.compile(lambda x: x.sum())
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(compiled, map(np.ones, range(40)))) == list(range(40))


def test_a_lowered_module_prints_parses_and_goes_through_passes():
    def f(xs, n):
        ys = [x * V if x > 0 else None for x in xs]
        return sum(ys[i].sum() for i in range(n) if ys[i] is not None)

    mod = relaylite.parse(relaylite.lower(f, [1.0], 1).astext())
    mod = relaylite.transform.DeadCodeElimination()(relaylite.transform.PartialEvaluate()(mod))
    assert relaylite.compile(mod)([2.0, -1.0, 4.0], 3) == f([2.0, -1.0, 4.0], 3)
    assert "digraph" in relaylite.draw(mod).dot


# Derivatives


def test_wrt_picks_and_packs_as_for_the_ir():
    def f(a, b, name="x"):
        return a * b["k"], {"name": name}

    b, extras = {"k": 5.0, "n": 1}, {"name": "y"}
    slopes = {"k": 2.0, "n": 0}
    assert relaylite.value_and_grad(f)(2.0, b, "y") == ((10, extras), (5, slopes, "y"))
    assert relaylite.grad(f, wrt=["b", 0])(b=b, a=2.0) == (slopes, 5)
    assert relaylite.grad(f, wrt={"a": None})(2, b) == {"a": 5}
    with pytest.raises(relaylite.RelayError, match="no argument 'c'"):
        relaylite.grad(f, wrt="c")(2.0, b)


def test_derivatives_nest_and_keep_their_variables_apart():
    assert relaylite.grad(relaylite.grad(lambda x: x**3))(2.0) == 12
    assert relaylite.grad(lambda x: x * relaylite.grad(lambda y: x + y)(x))(3.0) == 1
    assert relaylite.grad(lambda x: relaylite.grad(lambda y: x * y * y)(x))(3.0) == 12


def test_jvp_vjp_and_jacobian():
    def f(p, x):
        return np.tanh(p["w"] @ x) * p["k"]

    p, toward = {"w": np.outer(V[:2], V) / 3, "k": 2.0}, np.array([1.0, -2.0])
    y = np.tanh(p["w"] @ V)
    by_x = 2 * (1 - y * y)[:, None] * p["w"]
    assert_same(relaylite.jacobian(f, wrt="x")(p, V), by_x)
    assert_same(relaylite.jacobian(f)(p, V)["k"], y)
    assert relaylite.jacobian(f)(p, V)["w"].shape == (2, 2, 3)
    assert_same(relaylite.vjp(f, wrt=1)(p, V, toward), (2 * y, toward @ by_x))
    assert_same(relaylite.jvp(f, wrt=1)(p, V, V), (2 * y, by_x @ V))
    assert_same(relaylite.jvp(f)(p, V, {"w": 0 * p["w"], "k": 1}), (2 * y, y))
    cubes = relaylite.grad(lambda x: sum(t**3 for t in x))
    assert_same(relaylite.jacobian(cubes)(V), np.diag(6 * V))
    assert_same(relaylite.jvp(cubes)(V, V)[1], 6 * V * V)
    assert_same(
        relaylite.grad(lambda x: relaylite.jvp(np.sin)(x, x)[1].sum())(V), np.cos(V) - V * np.sin(V)
    )


def test_a_sigmoid_written_out_has_a_gradient_where_exp_overflows():
    assert relaylite.grad(lambda x: 1 / (1 + np.exp(-x)))(np.array([-800.0, 0])).tolist() == [
        0,
        0.25,
    ]


def test_check_nan_names_the_line():
    with pytest.raises(FloatingPointError, match=r"log at .*test_functions.py:\d+"):
        relaylite.value_and_grad(lambda x: np.log(x).sum(), check_nan=True)(V)


# Randomness


def test_draws_differ_are_reproduced_and_are_shared_with_the_gradient():
    def f(w, rng):
        return sum(w @ rng.normal(size=w.shape) * (rng.random() < 0.9) for _ in range(len(w)))

    both, rng = relaylite.value_and_grad(f, wrt=0), np.random.default_rng(1)
    (first, slope), (second, _) = both(V, rng), both(V, rng)
    assert first != second and first == pytest.approx(slope @ V)
    assert relaylite.compile(f)(V, np.random.default_rng(1)) == pytest.approx(first)


def test_each_method_has_its_distribution():
    def f(rng, n):
        rng.shuffle(order := list(range(5)))
        return [
            rng.random(n),
            rng.uniform(1, 3, n),
            rng.normal(2, 3, (n,)),
            rng.standard_normal(n, np.float32),
            rng.integers(-2, 3, n),
            rng.choice(V, n, p=[0.2, 0.0, 0.8]),
            np.array([rng.choice(4) for _ in range(n)]),
            np.array([rng.choice(3, 2, False, [0.1, 0.3, 0.6])[1] for _ in range(n)]),
            rng.exponential(2, n),
            rng.gumbel(size=n),
            rng.laplace(size=n),
            rng.lognormal(0, 0.3, n),
            rng.binomial(3, 0.3, n),
            rng.multivariate_normal(V[:2], np.eye(2) + 1, n).sum(1),
            np.sort(rng.permutation(5)) + np.sort(order),
        ]

    ours = relaylite.compile(f)(np.random.default_rng(0), 4000)
    for found, expected in zip(ours, f(np.random.default_rng(0), 4000), strict=True):
        assert found.dtype == expected.dtype
        assert found.mean() == pytest.approx(expected.mean(), abs=0.1 * float(expected.std()))
        assert found.std() == pytest.approx(expected.std(), rel=0.1)
