"""Nothing outside a program, and no odd tensor, changes what it computes."""

import gc
import pickle

import numpy as np
import pytest

import relaylite as relay
from relaylite.ir.tensor import array, empty, from_dlpack
from relaylite.ir.traversal import collector_paused
from relaylite.runtime import executor

ONES = np.ones(3, "float32")


@pytest.fixture(params=["vm", "reference"])
def either_executor(request, monkeypatch):
    monkeypatch.setenv("RELAYLITE_EXECUTOR", request.param)


@pytest.mark.parametrize("shape", [(3,), None], ids=["typed", "open"])
def test_a_function_keeps_the_constants_that_it_was_compiled_with(either_executor, shape):
    vector, scalar = array(ONES), array(np.float32(2))
    x = relay.var("x", shape=shape) if shape else relay.var("x")
    function = relay.Function([x], relay.sum(x * relay.const(vector)) * relay.const(scalar))
    made = [relay.compile(function), relay.create_executor().evaluate(function)]
    vector.copyfrom(10 * ONES), scalar.copyfrom(7)
    for compiled in (*made, *pickle.loads(pickle.dumps(made))):
        assert float(compiled(ONES)) == 6


def test_any_byte_but_zero_is_true(either_executor):
    mask = np.array([0, 1, 2, 255], "uint8").view(bool)
    x = relay.var("x", shape=(4,), dtype="bool")
    for source in x, relay.const(relay.NDArray(mask)):
        both = relay.logical_and(source, relay.const(np.ones(4, bool)))
        parts = [relay.cast(source, "int32"), relay.logical_not(source), both]
        counted, negated, same = relay.compile(relay.Function([x], relay.Tuple(parts)))(mask)
        assert counted.tolist() == same.tolist() == [0, 1, 1, 1] and negated.tolist() == [
            1,
            0,
            0,
            0,
        ]


@pytest.mark.parametrize("dtype", ["bfloat16", "int4", "float32x4"])
def test_a_dtype_that_nothing_runs_is_refused_by_name(either_executor, dtype):
    def through(x):
        return relay.cast(relay.cast(x, dtype), "float32")

    for use in (
        lambda: relay.compile(through(relay.var("x", shape=(3,)))),
        lambda: relay.compile(through(relay.var("x")))(ONES),
        lambda: relay.const(1, dtype),
        lambda: empty((2,), dtype),
    ):
        with pytest.raises(relay.RelayError, match=f"cannot run on dtype {dtype}"):
            use()


def test_a_mask_is_not_ignored():
    total = relay.compile(relay.sum(relay.var("x", shape=(3,))))
    assert total(np.ma.array(ONES)) == 3
    with pytest.raises(relay.ArgumentError, match="masked array"):
        total(np.ma.array(ONES, mask=[0, 1, 0]))


def test_a_tensor_from_a_capsule_shares_its_memory_and_can_be_written():
    source = array(ONES)
    tensor = from_dlpack(source.to_dlpack())
    del source
    again = from_dlpack(tensor.to_dlpack())
    again.copyfrom([1, 2, 3])
    assert tensor.numpy().tolist() == [1, 2, 3]


def test_a_read_only_tensor_is_not_written_through_a_capsule():
    values = np.frombuffer(bytes(12), "float32")
    from_dlpack(relay.NDArray(values).to_dlpack()).copyfrom(ONES)
    assert not values.any()


def test_pytorch_s_lazy_negation_and_gradients_are_not_lost():
    torch = pytest.importorskip("torch")
    same = relay.compile(relay.var("x", shape=(1,)))
    assert same(torch.tensor([1 + 2j]).conj().imag).tolist() == [-2]
    with pytest.raises(relay.ArgumentError, match="to_torch"):
        same(torch.nn.Parameter(torch.ones(1)))


def test_a_polymorphic_function_keeps_a_bounded_number_of_instances(monkeypatch):
    monkeypatch.setattr(executor, "MAX_INSTANCES", 3)
    x = relay.var("x")
    double = relay.create_executor("reference").evaluate(relay.Function([x], x + x))
    for size in (*range(1, 8), 1):
        assert double(np.ones(size)).numpy().tolist() == [2] * size
    assert len(double._instances) == 3


def test_a_pause_that_ends_during_another_leaves_the_collector_on(monkeypatch):
    first, is_enabled = collector_paused(), gc.isenabled
    first.__enter__()

    def interrupted_by_the_first_thread():
        found = is_enabled()
        first.__exit__(None, None, None)
        return found

    monkeypatch.setattr(gc, "isenabled", interrupted_by_the_first_thread)
    with collector_paused():
        pass
    assert is_enabled()


def test_a_profile_has_the_effects_of_one_call(monkeypatch):
    monkeypatch.delenv("RELAYLITE_EXECUTOR", raising=False)
    calls = []
    noted = relay.custom_op("test.noted", lambda x: calls.append(x) or x)
    relay.compile(noted(relay.var("x", shape=(3,)))).profile(ONES)
    assert len(calls) == 1
