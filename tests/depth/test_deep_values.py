"""Long lists, deep recursion and much-shared values, at run time and in Python."""

import os
import pickle

import numpy as np
import pytest
from helpers.deep_programs import differentiated
from helpers.executor_kinds import KINDS

from relaylite.formats import parse
from relaylite.prelude import Prelude
from relaylite.runtime import ADT, ConstructorValue, create_executor

#: Set RELAYLITE_TEST_LENGTH=1000000 to try the full size.
LENGTH = int(os.environ.get("RELAYLITE_TEST_LENGTH", 3000))
PRELUDE = Prelude()

pytestmark = pytest.mark.parametrize("kind", KINDS)


def module(text):
    return parse('#[version = "0.0.5"]\n' + text, init_module=PRELUDE.mod)


def listed(items):
    result = ConstructorValue(PRELUDE.nil.tag, [], PRELUDE.nil)
    for item in reversed(items):
        result = ConstructorValue(PRELUDE.cons.tag, [item, result], PRELUDE.cons)
    return result


def items_of(value):
    items = []
    while len(value):
        item, value = value
        items.append(np.asarray(item).item())
    return items


def test_a_long_list_goes_in_comes_out_and_pickles(kind):
    mod = module("def @main(%xs: List[int32]) { @map(fn (%x) { %x + 1 }, %xs) }")
    result = create_executor(kind, mod=mod).evaluate()(listed(range(LENGTH)))
    assert items_of(pickle.loads(pickle.dumps(result))) == list(range(1, LENGTH + 1))
    assert repr(result).startswith("Cons(1, Cons(2, ")


def test_recursion_that_is_not_a_tail_call_and_its_gradient(kind):
    mod = module("""def @main(%x: float64, %n: int32) -> float64 {
        if (%n == 0) { %x } else { @main(%x, %n - 1) + %x }
    }""")
    assert create_executor(kind, mod=mod).evaluate()(0.5, LENGTH).numpy() == (LENGTH + 1) / 2
    _, (slope, _) = create_executor(kind, mod=differentiated(mod)).evaluate()(0.5, LENGTH // 10)
    assert slope.numpy() == LENGTH // 10 + 1


def test_a_long_chain_of_closures_is_returned_called_and_freed(kind):
    mod = module("def @main(%n: int32) { @iterate(fn (%x: int32) { %x + 2 }, %n) }")
    assert create_executor(kind, mod=mod).evaluate()(LENGTH)(1).numpy() == 2 * LENGTH + 1


def test_a_diamond_of_values_stays_shared(kind):
    mod = module("""
        type Pair { Leaf(int32), Both(Pair, Pair) }
        def @grow(%p: Pair, %n: int32) -> Pair {
            if (%n == 0) { %p } else { @grow(Both(%p, %p), %n - 1) }
        }
        def @main(%p: Pair) { @grow(%p, 30) }""")
    main, (_, leaf, _) = create_executor(kind, mod=mod).evaluate(), mod.get_type("Pair")
    value = pickle.loads(pickle.dumps(main(main(ConstructorValue(leaf.tag, [7], leaf)))))
    for _ in range(59):
        assert value[0] is value[1]
        value = value[0]
    assert isinstance(value[0], ADT) and value[0][0].numpy() == 7
