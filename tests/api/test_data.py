"""`Data` and frozen values by themselves, with no program."""

import copy
import gc
import pickle
import weakref
from dataclasses import dataclass

import numpy as np
import pytest

from relaylite import Data, freeze
from relaylite.runtime import objects

Leaf, Pair = type(Data("Leaf")), type(Data("Pair"))


def test_both_spellings_build_and_match_the_same_value():
    value = Data("Pair", 1, Leaf())
    assert (value.name, value.fields) == ("Pair", (1, Data("Leaf")))
    match value:
        case Leaf() | Pair(_, _, _) | Data("Leaf") | Pair(2, _):
            pytest.fail("a case fits that should not")
        case Pair(number, Data("Leaf")):
            assert number == 1
        case _:
            pytest.fail("no case fits")


def test_it_needs_a_name_and_cannot_be_changed():
    with pytest.raises(TypeError, match="expected a constructor's name"):
        Data(1, 2)
    for attribute in ("name", "fields"):
        with pytest.raises(AttributeError):
            setattr(Leaf(), attribute, ())


def test_repr():
    value = Pair([np.array(0.1, "float32"), (True,)], freeze(Leaf(np.arange(2))))
    assert repr(value) == "Pair([0.1, (True,)], freeze(Leaf(array([0, 1]))))"
    assert repr(Leaf(list(range(10**5)))).endswith(", 997, ...])")


@pytest.mark.parametrize(
    ("a", "b", "is_equal"),
    [
        (np.array(0.1, "float32"), 0.1, True),
        (np.array([0.1, 2], "float32"), [0.1, 2], True),
        (np.array(1), 1.5, False),
        (np.ones(2), np.ones(2), True),
        (np.ones(2), np.ones((1, 2)), False),
        (np.ones(2), 1.0, False),
        (np.ones(1), [Leaf()], False),
        (np.ones(2), Leaf(), False),
        ([1], (1,), False),
        ([1], [1, 1], False),
        (Leaf(), Pair(), False),
        (freeze([Leaf()]), [Leaf()], True),
        ({"w": np.ones(2), "n": 1}, {"n": 1, "w": np.ones(2)}, True),
        ({"w": np.ones(2)}, {"w": np.zeros(2)}, False),
        ({"w": 1}, {"v": 1}, False),
        ({"w": 1}, [1], False),
    ],
)
def test_equality(a, b, is_equal):
    assert (Leaf(a) == Leaf(b)) is is_equal
    assert (Leaf(b) != Leaf(a)) is not is_equal


@pytest.mark.parametrize(
    "duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x)), lambda x: freeze(x).value]
)
def test_deep_and_shared_values_are_copied(duplicate):
    value = Leaf(np.arange(3))
    for _ in range(5000):
        value = Pair([value], (value,))
    twin = duplicate(value)
    assert twin is not value and twin == value
    assert twin.fields[0][0] is twin.fields[1][0]
    assert len(repr(twin)) < 10_000


def test_constructors_and_frozen_values_pickle():
    assert pickle.loads(pickle.dumps(Leaf)) is Leaf
    assert pickle.loads(pickle.dumps(freeze([Leaf(1)]))).value == [Leaf(1)]


@dataclass
class Box:
    content: object


def test_the_collector_scans_no_part_of_a_snapshot():
    shared = Box([Leaf(1), {"weights": [np.ones(2)]}])
    given = Pair(shared, [shared])
    snapshot = freeze(given)._value
    box, boxes = snapshot.fields
    parts = [snapshot, snapshot.fields, box, boxes, box.content, *box.content]
    assert not any(map(gc.is_tracked, parts))
    assert all(map(gc.is_tracked, [given, shared, shared.content, freeze(given).value]))


def test_a_deep_snapshot_is_freed_without_the_collector():
    chain = Leaf(np.ones(2))
    for _ in range(50_000):
        chain = Box([chain])
    frozen = freeze([np.ones(2), chain])
    watcher = weakref.ref(frozen._value[0])
    del frozen
    assert watcher() is None


def holding_a_function(owner):
    return [Box(lambda: owner)]


def holding_a_key(owner):
    return [{owner: 1}]


def of_a_local_class(owner):
    @dataclass
    class Local:
        def find(self):
            return owner

    return [Local()]


@pytest.mark.parametrize("make", [holding_a_function, holding_a_key, of_a_local_class])
def test_a_cycle_through_a_snapshot_is_collected(make):
    class Owner:
        pass

    owner = Owner()
    owner.frozen, watcher = freeze(make(owner)), weakref.ref(owner)
    del owner
    for cached in objects.builder, objects._declared_attributes:
        cached.cache_clear()
    gc.collect()
    assert watcher() is None
