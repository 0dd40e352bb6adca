"""A user's own classes at the boundary, through forms built by hand."""

import enum
import pickle
from collections import OrderedDict
from dataclasses import dataclass
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np
import pytest

import relaylite as relay
from relaylite.api.sources import parse_program
from relaylite.runtime.crossing import Misfit
from relaylite.runtime.objects import (
    Array,
    Converted,
    Fixed,
    Listed,
    Never,
    Number,
    OneOf,
    Record,
    bind,
    members,
)

VECTOR = Array(relay.TensorType((relay.Any(),), "float64"))
INT, FLOAT = Number("int64", weak=True), Number("float64", weak=True)


@dataclass(frozen=True, slots=True)
class Leaf:
    word: int


@dataclass
class Branch:
    left: object
    right: object


class Point(NamedTuple):
    x: float
    y: float


class Layer:
    def __init__(self, size):
        self.w, self.name = np.ones(size), "dense"


@pytest.fixture(autouse=True, params=["vm", "reference"])
def either_executor(request, monkeypatch):
    monkeypatch.setenv("RELAYLITE_EXECUTOR", request.param)


def trees():
    text = "type Tree { Leaf(int64), Branch(Tree, Tree), Gap, Bare(float64) }"
    mod = parse_program('#[version = "0.0.5"]\n' + text)
    header, leaf, branch, gap, bare = mod.get_type("Tree")
    tree = OneOf(header())
    tree.add(Record(Leaf, ["word"], [INT]), leaf)
    tree.add(Record(Branch, ["left", "right"], [tree, tree]), branch)
    tree.add(Fixed(None), gap)
    tree.add(FLOAT, bare)
    return tree


def identity(*params, results=None):
    """A function that gives its arguments back, as a tuple."""
    xs = [relay.var(name, form.type) for name, form in zip("xyz", params, strict=False)]
    mod = relay.Prelude().mod.clone()
    mod["main"] = relay.Function(xs, relay.Tuple(xs))
    return bind(mod, "main", params, Record(tuple, None, results or params))


@pytest.mark.parametrize("prepare", [lambda x: x, relay.freeze], ids=["plain", "frozen"])
def test_each_class_comes_back_as_it_went_in(prepare):
    layer = Record(Layer, ["w", "name"], [VECTOR, Fixed("dense")])
    parts = [Listed(trees()), Record(Point, "xy", [FLOAT] * 2), layer, Listed(Never())]
    same = identity(Record(OrderedDict, "abcd", parts))
    forest = [Branch(Leaf(2**40), Branch(None, 0.1)), Leaf(-1)]
    given = prepare(OrderedDict(a=forest, b=Point(1.5, 2), c=Layer(3), d=[]))
    for _ in range(2):
        (got,) = same(given)
        assert type(got) is OrderedDict and (got["a"], got["b"], got["d"]) == (forest, (1.5, 2), [])
        assert type(got["b"]) is Point and type(got["b"].y) is float
        assert type(got["c"]) is Layer and got["c"].w.tolist() == [1, 1, 1]


@pytest.mark.parametrize(
    ("batch", "message"),
    [
        ([{"tree": Branch(None, Leaf(1.5))}], r"x\[0\]\['tree'\].right.word: expected int64"),
        ([{"tree": Leaf(2**70)}], "expected int64"),
        ([{"tree": None}, {"tree": "leaf"}], r"x\[1\]\['tree'\]: expected Leaf or Branch"),
        ([{"other": None}], r"x\[0\]: this dict has other fields"),
        (({"tree": None},), "expected list, got a tuple"),
    ],
)
def test_a_misfit_names_its_path(batch, message):
    with pytest.raises(Misfit, match=message):
        identity(Listed(Record(dict, ["tree"], [trees()])))(batch)


def test_numbers_and_arrays_keep_their_kind():
    narrow = Number("float32", weak=False)
    assert type(identity(narrow)(np.float32(2))[0]) is np.float32
    for form, value in (narrow, 2.0), (FLOAT, np.float32(2)), (VECTOR, [1.0]), (INT, np.array(1)):
        with pytest.raises(Misfit):
            identity(form)(value)


def test_equal_results_are_separate_objects():
    weights = Record(dict, ["w"], [VECTOR])
    first, second = identity(Listed(weights))([{"w": np.ones(2)}] * 2)[0]
    assert first is not second and not np.shares_memory(first["w"], second["w"])


def test_a_generator_is_drawn_from_only_when_every_argument_fits():
    key = Converted(np.random.Generator, lambda rng: int(rng.integers(1000)), INT)
    draw = identity(Listed(key), INT, results=[Listed(INT), INT])
    rng, twin = np.random.default_rng(0), np.random.default_rng(0)
    with pytest.raises(Misfit):
        draw([rng], None)
    assert draw([rng, rng], 1) == ([twin.integers(1000), twin.integers(1000)], 1)


def test_forms_that_do_not_suit_the_function_are_refused():
    mod = relay.IRModule.from_expr(relay.var("x", shape=(), dtype="int64"))
    with pytest.raises(relay.RelayError, match="do not suit"):
        bind(mod, "main", [VECTOR], INT)


def test_a_frozen_object_is_a_private_copy_of_any_depth():
    layer, deep = Layer(2), Leaf(0)
    for _ in range(5000):
        deep = Branch(deep, None)
    frozen = pickle.loads(pickle.dumps(relay.freeze({"layer": layer, "tree": deep})))
    layer.w += 1
    assert frozen.value["layer"].w.tolist() == [1, 1]
    assert type(identity(trees())(relay.freeze(frozen.value["tree"]))[0].left.left) is Branch
    layer.w = layer
    with pytest.raises(relay.ArgumentError, match="contains itself"):
        relay.freeze(layer)


def test_a_namespace_is_frozen_too():
    given = SimpleNamespace(rate=0.5)
    frozen, given.rate = relay.freeze(given), 2.0
    assert identity(Record(SimpleNamespace, ["rate"], [FLOAT]))(frozen)[0].rate == 0.5


def test_what_is_more_than_its_attributes_has_no_members():
    colour = enum.Enum("Colour", "RED")
    for value in (colour.RED, len, members, np, Leaf, "a", np.ones(1), relay.const(1), {1}, (1,)):
        assert members(value) is None
