"""Nothing that a program or its caller does takes the process down, leaks, or spoils a result."""

import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from helpers.vm_checks import LIST, load, normal, tensor

import relaylite as relay
from relaylite.runtime import ConstructorValue, RefValue
from relaylite.runtime.vm import layout, limits, machine

LARGE = tensor(100, 100)


@pytest.fixture
def small_limits(monkeypatch):
    monkeypatch.setattr(limits, "heap_bytes", 32 << 20)
    monkeypatch.setattr(limits, "stack_bytes", 8 << 20)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("1 + @work(%n)", "recursion too deep.*stack_bytes"),
        ("@hoard(Nil)", "out of memory.*heap_bytes"),
        ("@double(reshape(%n, newshape=[1]))", "memory"),
        ("@nest(fn () { 0 })", "out of memory"),
        ('sum(ones(shape=[100000, 100000], dtype="int32"))', "ones.*memory limit"),
        ('sum(dyn.ones(reshape(%n * 2000000000, newshape=[1]), dtype="int32"))', "memory limit"),
        ('take(reshape(%n, newshape=[1]), %n + 5, mode="fast")', "take.*6"),
        ("%n / (%n - 1)", "divide.*by zero"),
        ("floor_mod(%n, %n - 1)", "floor_mod.*by zero"),
        ("match? (Cons(%n, Nil)) { Nil => 0 }", "no clause"),
    ],
)
def test_a_fault_names_its_function_and_the_next_call_works(small_limits, body, message):
    function = load(f"""{LIST}
    def @hoard(%xs: List[{LARGE}]) -> int32 {{
      @hoard(Cons(exp(ones(shape=[100, 100], dtype="float32")), %xs))
    }}
    def @double(%x: Tensor[(?), int32]) -> int32 {{ @double(concatenate((%x, %x))) }}
    def @nest(%f: fn () -> int32) -> int32 {{ @nest(fn () {{ %f() }}) }}
    def @work(%n: int32) -> int32 {{ {body} }}
    def @main(%n: int32) {{ if (%n == 0) {{ 7 }} else {{ @work(%n) }} }}""")
    with pytest.raises(relay.ExecutionError, match=f"in @(work|hoard|double|nest): .*{message}"):
        function(1)
    assert int(function(0)) == 7


@pytest.mark.parametrize("kind", ["vm", "reference"])
@pytest.mark.parametrize(
    "build",
    [
        lambda n: relay.zeros(n, "float32"),
        lambda n: relay.full(relay.const(1.0), n),
        lambda n: relay.broadcast_to(relay.const(1.0), n),
        lambda n: relay.tile(relay.const([1.0]), n),
        lambda n: relay.arange(relay.sum(n), dtype="int64"),
        lambda n: relay.one_hot(n, relay.const(1.0), relay.const(0.0), relay.sum(n), -1, "float32"),
        lambda n: relay.nn.pad(n, relay.stack([n, n], 1)),
        lambda n: relay.repeat(n, 10**10, 0),
    ],
)
def test_no_operator_starts_on_a_tensor_beyond_the_limit(kind, build):
    n = relay.var("n", shape=(1,), dtype="int64")
    with pytest.raises(relay.ExecutionError, match="exceeds the memory limit"):
        load(relay.IRModule.from_expr(build(n)), kind)([10**10])


@pytest.mark.parametrize(
    "step",
    ["%x", "tanh(nn.dense(%x, %x))", "cumsum(%x, axis=0)"],
    ids=["calls", "tensors", "numpy"],
)
def test_an_interrupt_stops_an_endless_loop(step):
    function = load(f"""def @main(%n: int32, %x: {LARGE}) -> {LARGE} {{
      if (%n == 0) {{ %x }} else {{ @main(if (%n < 0) {{ %n }} else {{ %n - 1 }}, {step}) }}
    }}""")
    x = np.zeros((100, 100), "float32")
    function(1, x)
    threading.Timer(0.1, signal.raise_signal, [signal.SIGINT]).start()
    with pytest.raises(KeyboardInterrupt):
        function(-1, x)
    np.testing.assert_array_equal(function(2, x), x)


def test_depth_costs_neither_the_python_nor_the_native_stack():
    function = load(f"""{LIST}
    def @range(%n: int32) -> List[int32] {{
      if (%n == 0) {{ Nil }} else {{ Cons(%n, @range(%n - 1)) }}
    }}
    def @length(%xs: List[int32]) -> int32 {{
      match (%xs) {{ Nil => 0, Cons(_, %t) => 1 + @length(%t) }}
    }}
    def @main(%n: int32) {{ let %freed = @range(%n); @length(@range(%n)) }}""")
    assert int(function(10**6)) == 10**6


def test_a_long_loop_runs_within_a_small_heap(monkeypatch):
    monkeypatch.setattr(limits, "heap_bytes", 16 << 20)
    monkeypatch.setattr(limits, "stack_bytes", 1 << 16)
    function = load(f"""def @main(%n: int32, %x: {tensor(1, 4)}, %w: {tensor(4, 4)}) {{
      let %cell = ref((%x, fn () {{ %x }}));
      if (%n == 0) {{ %x }} else {{ @main(%n - 1, nn.dense(ref_read(%cell).1(), %w) + 1f, %w) }}
    }}""")
    result = function(10**6, np.zeros((1, 4), "float32"), np.eye(4, dtype="float32"))
    np.testing.assert_array_equal(result, np.full((1, 4), 10**6))


def test_cycles_and_failed_calls_leave_the_heap_empty():
    function = load(f"""def @main(%n: int32, %x: {LARGE}) {{
      let %r = ref(fn () {{ %x }});
      let %y = exp(%x);
      ref_write(%r, fn () {{ let %again = ref_read(%r); %y }});
      (ref_read(%r)(), 1 / %n)
    }}""")
    x = normal(100, 100)
    for n in range(200):
        if n % 2:
            function(1, x)
        else:
            with pytest.raises(relay.ExecutionError):
                function(0, x)
        used = machine._idle[-1]
        assert (used[layout.BLOCKS], used[layout.HEAP_BYTES]) == (0, 0)
        assert used[layout.CACHED_BYTES] <= 64 << 20


def test_a_result_is_never_overwritten_by_a_later_call():
    function = load(
        f"def @main(%x: {LARGE}) {{ let %y = %x + 1f; (%y, %y, reshape(%y, newshape=[-1])) }}"
    )
    results = [function(np.full((100, 100), n, "float32")) for n in range(40)][::3]
    views = [np.asarray(result[0])[5] for result in results]
    for result in results:
        np.asarray(result[1])[...] = -1
    del results, result
    for _ in range(40):
        function(normal(100, 100))
    assert [set(view) for view in views] == [{n + 1} for n in range(0, 40, 3)]


def test_one_function_serves_many_threads():
    function = load(f"""def @main(%n: int32, %x: {tensor(1, "?")}, %w: {tensor("?", "?")}) {{
      if (%n == 0) {{ %x }} else {{ @main(%n - 1, tanh(nn.dense(%x, %w)), %w) }}
    }}""")

    def agrees(size):
        x, w = normal(1, size), normal(size, size) / size
        got = function(50, x, w)
        for _ in range(50):
            x = np.tanh(x @ w.T)
        return np.allclose(got, x, atol=1e-5)

    with ThreadPoolExecutor(8) as pool:
        assert all(pool.map(agrees, [*range(1, 41)] * 5))


def test_python_runs_while_the_vm_does():
    function = load("""def @main(%flag: Tensor[(?), int32], %left: int32) -> int32 {
      if (logical_or(take(%flag, 0) > 0, %left == 0)) { %left } else { @main(%flag, %left - 1) }
    }""")
    flag = np.zeros(1, "int32")
    threading.Timer(0.05, flag.fill, [1]).start()
    assert int(function(flag, 2**31 - 1)) > 0


def test_a_tensor_changed_between_calls_is_read_afresh():
    function = load(f"def @main(%x: {tensor(3)}, %s: float32) {{ %x * %s }}")
    x, scale = relay.NDArray(np.ones(3, "float32")), relay.NDArray(np.float32(2))
    function(x, scale)
    x.copyfrom([1, 2, 3]), scale.copyfrom(3)
    assert function(x, scale).numpy().tolist() == [3, 6, 9]
    with pytest.raises(relay.ArgumentError, match="%x"):
        load(f"def @main(%x: {tensor(4)}) {{ %x }}")(x)


def test_a_value_is_checked_again_at_another_type():
    mod = relay.parse(f"""#[version = "0.0.5"] {LIST}
    def @main(%xs: List[float32]) {{ %xs }}
    def @tuples(%xs: List[(float32, float32)]) {{ %xs }}""")
    _, cons, nil = mod.get_type("List")
    empty = ConstructorValue(nil.tag, [], nil)
    value = ConstructorValue(cons.tag, [1.0, empty], cons)
    load(mod)(value)
    with pytest.raises(relay.ArgumentError, match="%xs of @tuples"):
        relay.create_executor("vm", mod).evaluate("tuples")(value)
    with pytest.raises(relay.ArgumentError, match="Cons has 2 fields, got 1"):
        load(mod)(ConstructorValue(cons.tag, [1.0, ConstructorValue(cons.tag, [2.0], cons)], cons))


def test_a_failed_call_leaves_the_caller_s_reference_alone():
    function = load("def @main(%r: ref(int32), %n: int32) { ref_write(%r, 5); 1 / %n }")
    cell = RefValue(1)
    with pytest.raises(relay.ExecutionError):
        function(cell, 0)
    assert int(cell.value) == 1
    function(cell, 1)
    assert int(cell.value) == 5
