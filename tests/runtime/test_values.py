import pickle

import numpy as np
import pytest

import relaylite as relay
from relaylite.ir.expr import Constructor
from relaylite.ir.module import IRModule
from relaylite.ir.tensor import array
from relaylite.ir.types import GlobalTypeVar, TypeData
from relaylite.runtime import ConstructorValue, RefValue, tuple_object

NAT = GlobalTypeVar("Nat")
ZERO, SUCC = Constructor("Zero", [], NAT), Constructor("Succ", [NAT()], NAT)
IRModule(None, {NAT: TypeData(NAT, [], [ZERO, SUCC])})


def nat(count):
    value = ConstructorValue(ZERO.tag, [], ZERO)
    for _ in range(count):
        value = ConstructorValue(SUCC.tag, [value], SUCC)
    return value


def test_repr():
    value = tuple_object([nat(1), RefValue(array([1, 2])), tuple_object(["a"])])
    assert repr(value) == "(Succ(Zero()), ref([1 2]), ('a',))"


def test_repr_is_bounded():
    shared, cycle = nat(0), RefValue(None)
    for _ in range(60):
        shared = tuple_object([shared, shared])
    cycle.value = cycle
    for value in (nat(20_000), shared, cycle):
        assert "..." in repr(value) and len(repr(value)) < 20_000


def test_a_long_value_pickles():
    value, count = pickle.loads(pickle.dumps(nat(20_000))), 0
    while value.tag == SUCC.tag:
        value, count = value[0], count + 1
    assert (count, type(value), value.constructor.name_hint) == (20_000, ConstructorValue, "Zero")


def test_pickling_keeps_sharing_and_cycles():
    cell = RefValue(None)
    cell.value = tuple_object([cell, cell, array([1.5])])
    loaded = pickle.loads(pickle.dumps(cell))
    assert loaded.value[0] is loaded.value[1] is loaded
    assert loaded.value[2].numpy().tolist() == [1.5]


def test_only_a_lone_boolean_can_be_false():
    assert array(True) and array([[True]])
    assert not array(False) and not array([[False]])
    assert array(0) and array(0.0) and array([False, False]) and array(np.zeros(0, bool))


@pytest.mark.parametrize("kind", ["reference", "vm"])
def test_a_false_tensor_is_not_mistaken_for_a_missing_one(kind):
    x, no = relay.var("x", shape=(), dtype="bool"), array(False)
    mod = IRModule.from_expr(relay.Function([x], relay.logical_or(x, relay.const(no))))
    mod = relay.formats.load_json(relay.formats.save_json(mod))
    for program in (mod, relay.transform.PartialEvaluate()(mod)):
        run = relay.create_executor(kind, program).evaluate()
        assert run(True) and not run(no) and not run(x=no)
    assert not relay.create_executor(kind, mod, params={"x": no}).evaluate()()
