"""Machine code gives what the interpreter gives, and behaves as it does at every limit."""

import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from helpers.tiers import bits, on_tier
from helpers.vm_checks import LIST, leaves, load, normal, runs, tensor

import relaylite as relay
from relaylite.ops.registry import BUILT_IN
from relaylite.runtime.vm import limits, memory
from relaylite.runtime.vm.tier import policy

VECTOR, MATRIX = tensor("?", dtype="float64"), tensor("?", "?", dtype="float64")
FOR = """def @for[S](%i: int32, %end: int32, %state: S, %body: fn (int32, S) -> S) -> S {
  if (%i < %end) { @for(%i + 1, %end, %body(%i, %state), %body) } else { %state }
}
"""
FIB = "def @main(%n: int32) -> int32 { if (%n < 2) { %n } else { @main(%n - 1) + @main(%n - 2) } }"


@pytest.fixture
def installed(monkeypatch):
    """The regions that get compiled."""
    regions, install = [], policy.install

    def spy(code, region, **options):
        install(code, region, **options)
        regions.append(region)

    monkeypatch.setattr(policy, "install", spy)
    return regions


def call_on(tier, source):
    """A function may be built at once or at its first call."""

    def call(*args):
        with on_tier(tier):
            return function(*args)

    with on_tier(tier):
        function = load(source)
    call.profile = function.profile
    return call


def assert_tiers_agree(source, *calls):
    functions = [call_on("compiled", source), call_on("interpreted", source)]
    reference = load(source, "reference")
    for args in calls:
        before = [bits(arg) for arg in args]
        fast, slow = (leaves(function(*args)) for function in functions)
        assert list(map(bits, fast)) == list(map(bits, slow))
        for got, wanted in zip(fast, leaves(reference(*args)), strict=True):
            rtol = 1e-5 if got.dtype == "float32" else 1e-12
            np.testing.assert_allclose(got.astype(float), wanted.astype(float), rtol, 0)
        assert [bits(arg) for arg in args] == before
    return functions[0]


EDGES = {
    "float64": [0.0, -0.0, 0.3, -2.5, 5e-324, -1e-97, 1e-96, 6e57, 7e57, np.inf, np.nan],
    "float32": [0.0, -0.0, 0.3, -2.5, 1e-44, 3.4e38, -np.inf, np.nan],
    "int64": [0, 3, -1, -7, 2**60 - 1, 2**60, -(2**60), -(2**60) - 1, 2**63 - 1, -(2**63)],
    "int32": [0, 3, -1, -7, 2**31 - 1, -(2**31)],
    "uint8": [0, 3, 200, 255],
    "bool": [False, True],
}


@pytest.mark.parametrize("dtype", EDGES)
def test_every_scalar_survives_a_record_and_the_stack(dtype):
    source = f"""{LIST}
    def @copies(%x: {dtype}, %n: int32) -> List[{dtype}] {{
      if (%n == 0) {{ Nil }} else {{ let %y = maximum(%x, %x); Cons(%y, @copies(%y, %n - 1)) }}
    }}
    def @main(%x: {dtype}) {{ match? (@copies(%x, 3)) {{ Cons(_, Cons(%y, _)) => %y }} }}"""
    for tier in ("interpreted", "compiled"):
        function = call_on(tier, source)
        for number in EDGES[dtype]:
            x = np.array(number, dtype)
            assert bits(function(x)) == bits(x)
            if word := memory.as_immediate(x, dtype):
                assert bits(memory.view_of(word, memory.shape_of(word))) == bits(x)


@pytest.mark.parametrize("dtype", EDGES)
def test_every_formula_gives_the_same_bits(dtype):
    x, y = (relay.var(name, shape=(), dtype=dtype) for name in "xy")
    calls = [relay.cast(x, other) for other in EDGES]
    for op in BUILT_IN.values():
        if op.facts.formula and not op.schema and op.num_inputs <= 2:
            operands = [relay.TensorType((), dtype)] * op.num_inputs
            try:
                relay.ops.result_type(op, operands)
            except relay.RelayError:
                continue
            divides = dtype[0] != "f" and op.facts.fails != op.facts.fails.NEVER
            safe = relay.maximum(y, relay.const(1, dtype)) if divides else y
            calls.append(op.call(*[x, safe][: op.num_inputs]))
    mod = relay.IRModule.from_expr(relay.Function([x, y], relay.Tuple(calls)))
    functions = [call_on(tier, mod) for tier in ("compiled", "interpreted")]
    for a in EDGES[dtype]:
        for b in EDGES[dtype]:
            fast, slow = (leaves(f(np.array(a, dtype), np.array(b, dtype))) for f in functions)
            different = [c.op.name for c, *r in zip(calls, fast, slow, strict=True) if differ(*r)]
            assert not different, (a, b)


def differ(one, other):
    return bits(one) != bits(other)


def test_closures_tuples_and_data_types_need_no_interpreter(installed):
    source = f"""{LIST}{FOR}
    type Point {{ Point(float64, (int64, bool)) }}
    type Tree {{ Leaf(Point), Node(List[Tree]) }}
    def @grow(%n: int32, %x: float64) -> Tree {{
      if (%n == 0) {{ Leaf(Point(sin(%x), (cast(%n, dtype="int64"), %x > 1f64))) }}
      else {{ Node(@for(0, 3, Nil, fn (%i, %rest) {{ Cons(@grow(%n - 1, %x * 1.1f64), %rest) }})) }}
    }}
    def @fold[A](%tree: Tree, %start: A, %f: fn (Point, A) -> A) -> A {{
      match (%tree) {{
        Leaf(%point) => %f(%point, %start),
        Node(Nil) => %start,
        Node(Cons(%first, %rest)) => @fold(%first, @fold(Node(%rest), %start, %f), %f)
      }}
    }}
    def @main(%n: int32, %k: float64) {{
      let %count = ref(0);
      let %tree = @grow(%n, %k);
      let %sums = @fold(%tree, (0f64, 1f64), fn (%p, %s: (float64, float64)) {{
        ref_write(%count, ref_read(%count) + 1);
        match (%p) {{
          Point(%x, (_, %big)) => if (%big) {{ (%s.1, %s.0 + %k * %x) }} else {{ %s }}
        }}
      }});
      (%sums, ref_read(%count), @fold(%tree, 0, fn (%p, %m) {{ %m + 2 }}))
    }}"""
    function = assert_tiers_agree(source, (4, 0.9), (0, 2.0), (3, 1e-120))
    assert installed[0].doors[0].routine.name == "main"
    assert runs(function, 4, 0.9) == {}


ONE = "reshape({}, newshape=[1])".format
AT = "stack((%i, floor_mod(%i, 3)), axis=0)"
UPDATES = {
    "scatter": f"scatter(%v, {ONE('%i')}, {ONE('take(%v, %i - 1) * 2f64')}, axis=0)",
    "negative": f"scatter_add(%v, {ONE('-1 - %i')}, {ONE('take(%v, %i * 3, mode={w})')}, axis=0)",
    "nd": f'scatter_nd(%v, {ONE("%i")}, gather_nd(%m, {AT}), mode="mul")',
    "rows": f"scatter_nd(%v, {ONE('%i')}, take(take(%m, %i, axis=0), 1) + take(%m, %i))",
    "set": f"strided_set(%v, {ONE('take(%v, 0)')}, {ONE('%i')}, {ONE('%i + 1')}, {ONE('1')})",
    "gradient": "%v + take_backward(take(%v, 1), %x, %i)",
    "two": "scatter(%v, stack((%i, 0)), stack((take(%v, 0), take(%v, %i))), axis=0)",
}


@pytest.mark.parametrize("update", UPDATES.values(), ids=UPDATES)
def test_elements_are_read_and_written_in_line_and_aliases_keep_their_values(update):
    source = f"""{FOR} def @main(%x: {VECTOR}, %m: {MATRIX}) {{
      let %step = fn (%i: int32, %v: {VECTOR}) {{ {update.replace("{w}", '"wrap"')} }};
      let %half = @for(0, 2, %x, %step);
      (%half, @for(2, ndarray_size(%x, dtype="int32"), %half, %step))
    }}"""
    args = normal(6, dtype="float64"), normal(6, 3, dtype="float64")
    assert runs(assert_tiers_agree(source, args), *args) == {}


SHORT = {
    "lengths": "sqrt(sum(%gap * %gap)) + mean(%gap) * max(%gap) - prod(%gap) * min(%s.1)",
    "products": "sum(nn.dense(nn.matmul(%r, %r, transpose_a=True), expand_dims(%gap, axis=0)))",
    "vectors": "sum(nn.dense(take(%gap, stack((2, 0, 2))), %r))",
    "columns": "sum(sum(%r * %gap, axis=[0]) * sum(%r / %s.1, axis=[1]))",
    "pieces": "take(%gap, %i) * sum(strided_slice(%gap, begin=[1], end=[3])) + take(%s.1, 1)",
}


@pytest.mark.parametrize("term", SHORT.values(), ids=SHORT)
def test_short_tensors_and_their_gradients_stay_in_registers(term):
    point = tensor(3, dtype="float64")
    source = f"""{FOR} def @loss(%p: Tensor[(?, 3), float64], %r: Tensor[(3, 3), float64]) {{
      @for(1, 5, (0f64, take(%p, 0, axis=0)), fn (%i, %s: (float64, {point})) {{
        let %gap = take(%p, %i, axis=0) - %s.1;
        (%s.0 + {term}, if (%i == 2) {{ %s.1 }} else {{ %gap * 0.5f64 }})
      }}).0
    }}
    def @main(%p: Tensor[(?, 3), float64], %r: Tensor[(3, 3), float64]) {{ grad(@loss)(%p, %r) }}"""
    args = normal(5, 3, dtype="float64"), normal(3, 3, dtype="float64")
    assert set(runs(assert_tiers_agree(source, args), *args)) <= {"add"}


def test_repeated_lookups_in_a_short_tensor_add_up_alike():
    short, long = tensor(4, dtype="float64"), tensor(40, dtype="float64")
    source = f"""def @main(%sum: {short}, %dy: {long}, %at: {tensor(40, dtype="int32")}) {{
      %sum + take_backward(%dy, %sum, %at)
    }}"""
    at = np.arange(40, dtype="int32") % 4
    assert_tiers_agree(source, (normal(4, dtype="float64"), normal(40, dtype="float64"), at))


def test_a_lookups_gradient_added_to_a_few_known_zeros_joins_a_later_sum_alike():
    source = f"""def @main(%x: {VECTOR}, %terms: Tensor[(2), float64], %at: Tensor[(2), int32]) {{
      zeros_like(%x) + take_backward(%terms, %x, %at) + %x
    }}"""
    terms, x = np.full(2, 2.0**-53), np.ones(3)
    assert_tiers_agree(source, (x, terms, np.int32([1, 1])), (-0.0 * x, terms, np.int32([0, 2])))


def test_a_value_can_be_matched_again_for_a_longer_constructor():
    source = """type T { One(int32), Two(T, int32) }
    def @last(%t: T) -> int32 {
      match (%t) {
        One(%a) => %a + match (%t) { One(_) => 1, Two(_, %b) => %b },
        Two(%rest, _) => @last(%rest),
      }
    }
    def @main(%n: int32) { @last(Two(One(%n), 0)) }"""
    assert_tiers_agree(source, (np.array(4, "int32"),))


def test_a_short_tensor_of_another_size_is_refused():
    source = f"""def @norm(%x: {tensor(3, dtype="float64")}, %n: int32) -> float64 {{
      if (%n == 0) {{ sum(%x * %x) }} else {{ @norm(%x + %x, %n - 1) }}
    }}
    def @main(%x: {VECTOR}) {{ @norm(%x, 1) }}"""
    function = call_on("compiled", source)
    assert float(function(np.ones(3))) == 12
    with pytest.raises(relay.ExecutionError, match=r"expected Tensor\[\(3.*got Tensor\[\(2"):
        function(np.ones(2))


@pytest.mark.parametrize("tier", ["compiled", "unoptimized"])
@pytest.mark.parametrize("use", ["0", "take(%exact, 1)"])
def test_a_size_is_checked_even_if_its_elements_are_not_needed(tier, use):
    source = f"""def @main(%x: {VECTOR}, %y: {VECTOR}, %first: bool) {{
      let %exact: {tensor(3, dtype="float64")} = if (%first) {{ %x }} else {{ %y }};
      {use}
    }}"""
    function = call_on(tier, source)
    assert float(function(np.zeros(3), np.zeros(4), True)) == 0
    with pytest.raises(relay.ExecutionError, match=r"expected Tensor\[\(3.*got Tensor\[\(4"):
        function(np.zeros(3), np.zeros(4), False)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("1 + @work(%n, %x)", "recursion too deep.*stack_bytes"),
        ("@hoard(Nil)", "out of memory.*heap_bytes"),
        ('take(%x, %n + 5, mode="fast")', "take: index 6 is out of range for an axis of size 2"),
        ('take(%x, %n - 4, mode="index")', "take: index -3 is out of range for an axis of size 2"),
        (f"sum(scatter(%x, {ONE('%n + 1')}, {ONE('%n')}, axis=0))", "scatter: index 2 is out"),
        ("%n / (%n - 1)", "divide.*by zero"),
        ("sum(%x + concatenate((%x, %x)))", "add: "),
        ("match? (Cons(%n, Nil)) { Nil => 0 }", "no clause"),
    ],
)
def test_a_fault_names_its_place_and_the_next_call_works(monkeypatch, body, message):
    monkeypatch.setattr(limits, "heap_bytes", 32 << 20)
    monkeypatch.setattr(limits, "stack_bytes", 8 << 20)
    source = f"""{LIST}
    def @hoard(%xs: List[float64]) -> int32 {{ @hoard(Cons(1f64, %xs)) }}
    def @work(%n: int32, %x: Tensor[(?), int32]) -> int32 {{ {body} }}
    def @main(%n: int32, %x: Tensor[(?), int32]) {{
      if (%n == 0) {{ 7 }} else {{ @work(%n, %x) }}
    }}"""
    function, x = call_on("compiled", source), np.arange(2, dtype="int32")
    with pytest.raises(relay.ExecutionError, match=f"in @(work|hoard): .*{message}"):
        function(1, x)
    assert int(function(0, x)) == 7


@pytest.mark.parametrize("step", ["%x", "tanh(%x)"])
def test_an_interrupt_stops_an_endless_loop(step):
    function = call_on(
        "compiled",
        f"""def @main(%n: int32, %x: {tensor(50)}) -> {tensor(50)} {{
          if (%n == 0) {{ %x }} else {{ @main(if (%n < 0) {{ %n }} else {{ %n - 1 }}, {step}) }}
        }}""",
    )
    x = np.zeros(50, "float32")
    function(1, x)
    threading.Timer(0.1, signal.raise_signal, [signal.SIGINT]).start()
    with pytest.raises(KeyboardInterrupt):
        function(-1, x)
    np.testing.assert_array_equal(function(2, x), x)


def test_depth_costs_no_native_stack_and_tail_calls_no_stack_at_all(monkeypatch):
    function = call_on(
        "compiled",
        """def @even(%n: int32, %deep: bool) -> int32 {
          if (%n == 0) { 0 } else { if (%deep) { 1 + @odd(%n, %deep) } else { @odd(%n, %deep) } }
        }
        def @odd(%n: int32, %deep: bool) -> int32 { @even(%n - 1, %deep) }
        def @main(%n: int32, %deep: bool) { @even(%n, %deep) }""",
    )
    assert int(function(5 * 10**6, True)) == 5 * 10**6
    monkeypatch.setattr(limits, "stack_bytes", 1 << 16)
    assert int(function(10**7, False)) == 0


def test_a_long_loop_frees_what_it_makes(monkeypatch):
    monkeypatch.setattr(limits, "heap_bytes", 8 << 20)
    source = f"""{LIST}{FOR} def @main(%n: int32, %x: {VECTOR}) {{
      @for(0, %n, (Nil, %x), fn (%i, %s: (List[(float64, {VECTOR})], {VECTOR})) {{
        let %cell = ref(%s.0);
        let %tiny = match (ref_read(%cell)) {{ Cons((%t, _), _) => %t, Nil => 1e-100f64 }};
        (Cons((%tiny * 1f64, %s.1), Nil), scatter(%s.1, {ONE("0")}, {ONE("%tiny")}, axis=0))
      }}).1
    }}"""
    assert call_on("compiled", source)(10**6, np.ones(2)).numpy().tolist() == [1e-100, 1]


def test_the_tape_of_a_scalar_loop_takes_48_bytes_a_step(monkeypatch):
    steps = 10**6
    monkeypatch.setattr(limits, "heap_bytes", 48 * steps + (6 << 20))
    gradient = relay.value_and_grad(
        f"""#[version = "0.0.5"] {FOR} def @main(%k: float64, %n: int32) {{
          @for(0, %n, 1f64, fn (%i, %x) {{ %k * %x - 0.25f64 * %x * %x }})
        }}""",
        wrt="k",
    )
    value, slope = gradient(1.5, steps)  # It settles at 4 * (k - 1).
    assert (float(value), float(slope)) == pytest.approx((2, 4))


def test_products_stay_in_their_batch(installed):
    source = f"""{LIST}
    def @loss(%row: {tensor(1, 4)}, %i: int32) {{ take(%row, %i) * 2f }}
    def @main(%n: int32, %x: {tensor(1, 4)}, %w: {tensor(4, 4)}) -> float32 {{
      if (%n == 0) {{ 0f }} else {{ @loss(nn.dense(%x, %w), 2) + @main(%n - 1, %x + 1f, %w) }}
    }}"""
    args = 20, normal(1, 4), normal(4, 4)
    assert runs(assert_tiers_agree(source, args), *args)["nn.dense"] == 1
    assert installed[0].patient


def test_a_short_run_is_never_compiled_and_a_long_one_is_in_mid_call(installed):
    function = call_on("auto", FIB)
    assert int(function(15)) == 610 and not installed
    assert int(function(32)) == 2178309 and len(installed) == 1


def test_a_hot_loop_is_compiled_for_each_closure_that_it_meets(installed):
    source = f"""{FOR} def @main(%n: int32) {{
      let %bodies = ref((
        fn (%i: int32, %x: float64) {{ %x + 0.5f64 }}, fn (%i: int32, %x) {{ %x + %n }}
      ));
      let %first = @for(0, %n, 0f64, ref_read(%bodies).0);
      (%first, @for(0, %n, 0, ref_read(%bodies).1))
    }}"""
    n = 3 * 10**6
    halves, wrapped = call_on("auto", source)(n)
    assert (float(halves), int(wrapped)) == (n / 2, np.int64(n * n).astype("int32"))
    assert [door.routine.name for region in installed for door in region.doors].count("for") == 2


def test_threads_share_a_function_while_it_is_compiled(installed):
    function = load(FIB)
    with ThreadPoolExecutor(4) as pool:
        assert [int(x) for x in pool.map(function, [28, 29, 30, 31])] == [
            317811,
            514229,
            832040,
            1346269,
        ]
    assert len(installed) == 1


def test_an_unknown_tier_is_refused():
    with pytest.raises(relay.RelayError, match="RELAYLITE_TIER: expected one of"):
        call_on("fast", FIB)(1)
