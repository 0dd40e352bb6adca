"""Modules, compiled functions and values in other threads and processes."""

import multiprocessing
import pickle
from concurrent.futures import ThreadPoolExecutor

import joblib
import pytest

import relaylite as relay

SOURCE = """#[version = "0.0.5"]
def @main(%tree: Tree[float32]) -> float32 {
  match (%tree) { Rose(%x, %below) => @foldl(fn (%p, %t) { %p * @main(%t) }, %x, %below) }
}"""
(Rose,) = relay.constructors(SOURCE, "Tree")
TREES = [Rose(n, [relay.freeze(Rose(2, []))]) for n in range(4)]
EXPECTED = [(2 * n, {"tree": Rose(2, [Rose(n, [])])}) for n in range(4)]


@pytest.fixture(scope="module")
def gradient():
    function = relay.value_and_grad(SOURCE, wrt={"tree": None})
    function(TREES[0])  # so that a forked worker inherits a VM that has run
    return function


def test_a_module_pickles_and_a_function_is_compiled_once_per_process(gradient):
    mod = pickle.loads(pickle.dumps(relay.parse(SOURCE, init_module=relay.Prelude().mod)))
    assert relay.compile(mod)(TREES[3]) == 6
    first, second = (pickle.loads(pickle.dumps(gradient)) for _ in range(2))
    assert first is second and first(TREES[3]) == EXPECTED[3]


def test_a_function_that_was_given_without_its_module_pickles():
    prelude = relay.Prelude()
    xs = relay.var("xs", prelude.l(relay.scalar_type("int32")))
    function = relay.compile(relay.Function([xs], prelude.rev(xs)))
    assert pickle.loads(pickle.dumps(function))([1, 2]) == [2, 1]


@pytest.mark.parametrize(
    "method", sorted({"fork", "spawn"} & {*multiprocessing.get_all_start_methods()})
)
def test_multiprocessing(gradient, method):
    with multiprocessing.get_context(method).Pool(1) as pool:
        assert pool.map_async(gradient, TREES).get(timeout=300) == EXPECTED


def test_joblib(gradient):
    assert joblib.Parallel(2)(joblib.delayed(gradient)(tree) for tree in TREES) == EXPECTED


def test_threads(gradient):
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(gradient, TREES * 25)) == EXPECTED * 25
