"""The builders as Python objects."""

import inspect
import pickle

import numpy as np
import pytest

import relaylite as relay
from relaylite import ops, relax
from relaylite.compat import adapters
from relaylite.ir.errors import RelayError


@pytest.mark.parametrize(
    "module",
    [ops, ops.nn, ops.image, ops.random, ops.annotation, relax.op, relax.op.nn, adapters],
    ids=lambda module: module.__name__,
)
def test_every_builder_pickles(module):
    names = getattr(module, "__all__", [name for name in vars(module) if name[0] != "_"])
    for builder in filter(inspect.isfunction, (getattr(module, name) for name in names)):
        assert pickle.loads(pickle.dumps(builder)) is builder


def test_the_builder_of_a_custom_operator_pickles():
    builder = pickle.loads(pickle.dumps(relay.custom_op("pickled.cbrt", np.cbrt)))
    x = relay.var("x", shape=())
    assert (builder.__name__, relay.compile(relay.Function([x], builder(x)))(8)) == ("cbrt", 2)


def test_a_flag_may_be_a_constant_but_no_other_expression():
    x = relay.var("x", shape=(2,))
    assert ops.sum(x, keepdims=relay.const(False)).attrs.keepdims is False
    with pytest.raises(RelayError, match="sum: expected a bool"):
        ops.sum(x, keepdims=relay.var("keep", "bool"))
