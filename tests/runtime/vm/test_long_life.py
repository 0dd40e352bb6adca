"""Memory stays flat under any number of shapes, dead cycles and lost machines."""

import math
import weakref

import numpy as np
import pytest
from helpers.vm_checks import LIST, load, normal, runs, tensor

import relaylite as relay
from relaylite import formats, ops
from relaylite.runtime import RefValue
from relaylite.runtime.vm import limits, machine, memory
from relaylite.runtime.vm.plans import tables

VECTOR = tensor("?")


@pytest.fixture
def small_cache(monkeypatch):
    """Room for a few dozen plans, and no shape kept for its own sake."""
    monkeypatch.setattr(tables._cache, "budget", 64 << 10)
    monkeypatch.setattr(tables._cache, "met", bytearray(len(tables._cache.met)))
    monkeypatch.setattr(tables._cache, "repeated_bytes", 0)
    # A call that another test left waiting for its backward half would hold all that is evicted.
    monkeypatch.setattr(tables._cache, "borrowers", weakref.WeakSet())
    monkeypatch.setattr(machine, "_MIN_BORROWED", 16)
    monkeypatch.setattr(machine, "_idle", [])


def plan_count(function):
    return sum(len(site.table.plans) for site in function._only[0].code.sites.values())


def test_old_plans_and_shapes_go_and_new_ones_are_still_native(small_cache):
    function = load(f"def @main(%x: {VECTOR}) {{ sum(%x * %x) }}")
    first = weakref.ref(memory.intern_shape((5001,), "float32"))
    for size in range(5001, 5400):
        assert float(function(np.ones(size, "float32"))) == size
    memory.intern_shape.cache_clear()
    assert plan_count(function) < 100
    assert first() is None
    assert min(runs(function, normal(9999)).values()) > 0


def test_shapes_that_recur_come_to_be_kept(small_cache):
    function = load(f"def @main(%x: {VECTOR}) {{ exp(%x) }}")
    for size in [*range(1, 151)] * 4:
        function(np.ones(size, "float32"))
    assert plan_count(function) == 150


def test_one_call_meets_any_number_of_shapes_and_keeps_those_that_it_holds(
    small_cache, monkeypatch
):
    function = load(f"""{LIST}
    def @grow(%n: int32, %x: {VECTOR}, %kept: List[{VECTOR}]) -> List[{VECTOR}] {{
      let %longer = concatenate((%x, reshape(cast(%n, dtype="float32"), newshape=[1])));
      let %more = if (floor_mod(%n, 100) != 0) {{ %kept }}
        else {{ Cons(%x, Cons(zeros_like(%x), %kept)) }};
      if (%n == 0) {{ %more }} else {{ @grow(%n - 1, %longer, %more) }}
    }}
    def @main(%x: {VECTOR}, %cell: ref({VECTOR})) {{
      ref_write(%cell, zeros_like(concatenate((%x, %x, %x))));
      @grow(600, %x, Nil)
    }}""")
    held, give_back = [], machine.Machine._return_borrowed

    def watched(self, cells):
        memory.intern_shape.cache_clear()
        held.append(len(self.borrowed))
        return give_back(self, cells)

    monkeypatch.setattr(machine.Machine, "_return_borrowed", watched)
    cell = RefValue(np.ones(1, "float32"))
    kept = function(np.zeros(1000, "float32"), cell)
    for size in range(1600, 999, -100):
        values, (zeros, kept) = kept.fields[0], kept.fields[1].fields
        np.testing.assert_array_equal(values.numpy()[1000:], np.arange(600, 1600 - size, -1))
        np.testing.assert_array_equal(zeros, np.zeros(size))
    assert cell.value.shape == (3000,)
    assert 0 < max(held) < 400


@pytest.mark.parametrize(("size", "steps"), [(1, 600_000), (2000, 20_000), (70_000, 600)])
def test_dead_cycles_are_freed_within_a_call_and_live_ones_are_not(monkeypatch, size, steps):
    monkeypatch.setattr(limits, "heap_bytes", 32 << 20)
    row = tensor(size)
    function = load(f"""def @knot(%y: {row}) -> fn (int32) -> {row} {{
      let %r = ref(fn (%k: int32) {{ %y }});
      ref_write(%r, fn (%k: int32) {{ if (%k == 0) {{ %y }} else {{ ref_read(%r)(%k - 1) }} }});
      ref_read(%r)
    }}
    def @loop(%n: int32, %x: {row}) -> {row} {{
      if (%n == 0) {{ %x }} else {{ @loop(%n - 1, @knot(%x + 1f)(1)) }}
    }}
    def @main(%n: int32, %x: {row}) {{
      let %live = @knot(%x + 0.5f);
      let %end = @loop(%n, %x);
      %end + %live(3)
    }}""")
    np.testing.assert_array_equal(function(steps, np.zeros(size, "float32")), steps + 0.5)


def test_a_machine_that_is_lost_frees_its_memory(monkeypatch):
    monkeypatch.setattr(machine, "_idle", [])
    load(f"def @main(%x: {tensor(100, 100)}) {{ sum(exp(%x)) }}")(normal(100, 100))
    state = machine._idle[0]._state
    assert state.words[machine.at.CACHED_BYTES] > 0
    machine._idle.clear()
    assert state.words[machine.at.CACHED_BYTES] == state.words[machine.at.STACK] == 0


def test_a_large_argument_s_shape_has_no_zeros_behind_it():
    table = np.zeros((70_001, 16), "float32")
    load(f"def @main(%x: {tensor(70_001, 16)}) {{ take(%x, 3, axis=0) }}")(table)
    assert not memory.load(memory.intern_shape(table.shape, "float32").address, machine.at.DATA)


FIELDS = [(limits, "heap_bytes"), (limits, "stack_bytes")]
FIELDS += [(ops.limits, "tensor_bytes"), (formats.limits, "max_size")]


@pytest.mark.parametrize(("holder", "name"), FIELDS)
def test_a_limit_takes_any_sensible_number_and_refuses_the_rest(monkeypatch, holder, name):
    for value in 8e9, np.int64(1 << 30), 1 << 70, math.inf:
        monkeypatch.setattr(holder, name, value)
        assert int(load("def @main(%n: int32) { cumsum(%n + 1) }")(1).numpy()[0]) == 2
    for value in -1, math.nan, "4 GiB", None, True:
        with pytest.raises(relay.ArgumentError, match=f"limits.{name}: expected a number"):
            setattr(holder, name, value)


@pytest.mark.parametrize("transpose_a", [False, True])
@pytest.mark.parametrize("transpose_b", [False, True])
@pytest.mark.parametrize(
    ("m", "k"), [(1, 4096), (1, 32_768), (3, 65_536), (2, 10**6), (11, 200_000)]
)
def test_a_long_product_keeps_its_digits(m, k, transpose_a, transpose_b):
    a = np.full((k, m) if transpose_a else (m, k), 0.1, "float32")
    b = np.ones((3, k) if transpose_b else (k, 3), "float32")
    flags = f"transpose_a={transpose_a}, transpose_b={transpose_b}"
    params = f"%a: {tensor(*a.shape)}, %b: {tensor(*b.shape)}"
    text = f"def @main({params}) {{ nn.matmul(%a, %b, {flags}) }}"
    np.testing.assert_allclose(load(text)(a, b), np.full((m, 3), k / 10), rtol=5e-5)
