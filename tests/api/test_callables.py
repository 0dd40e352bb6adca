"""`compile` and `value_and_grad`, against values worked out by hand or by NumPy."""

import pickle
import subprocess
import sys
import weakref

import numpy as np
import pytest

import relaylite as relay
from relaylite import ArgumentError, Data, RelayError, compile, freeze, value_and_grad

HEADER = '#[version = "0.0.5"]\n'
TERMS = (
    HEADER
    + """
type Term { One, Number(float32), Times(Term, Term), Total(List[Term]) }
def @main(%term: Term, %scale: float32) -> float32 {
  match (%term) {
    One => 1f,
    Number(%x) => %x * %scale,
    Times(%a, %b) => @main(%a, %scale) * @main(%b, %scale),
    Total(%terms) => @foldl(fn (%s, %t) { %s + @main(%t, %scale) }, 0f, %terms),
  }
}
def @same(%term: Term) { %term }
"""
)
One, Number, Times, Total = relay.constructors(TERMS, "Term")
TERM = Total([Times(Number(2.0), Number(3.0)), One()])
# Far beyond Python's recursion limit.
LONG = 10_000


@pytest.fixture(params=["vm", "reference"])
def either_executor(request, monkeypatch):
    monkeypatch.setenv("RELAYLITE_EXECUTOR", request.param)


@pytest.fixture(scope="module")
def evaluate():
    return compile(TERMS)


def test_every_kind_of_value_goes_in_comes_out_and_goes_in_again(either_executor):
    same = compile(
        HEADER + "fn (%x: (List[Tensor[(2), int8]], Option[(bool, List[int32])])) { %x }"
    )
    result = same(([[1, 2], np.array([3, 4], "int8")], Data("Some", (True, []))))
    for rows, option in (result, same(result)):
        assert type(rows) is list and [row.tolist() for row in rows] == [[1, 2], [3, 4]]
        assert type(rows[0]) is np.ndarray and rows[0].dtype == "int8"
        assert option == Data("Some", (True, []))


def test_results_work_with_dlpack(evaluate):
    assert np.from_dlpack(evaluate(TERM, 1.0)) == 7


def test_a_numpy_scalar_adapts_as_a_python_number_does():
    successor = compile(HEADER + "fn (%n: int32) { %n + 1 }")
    assert successor(np.int64(4)) == 5
    with pytest.raises(ArgumentError, match="expected int32"):
        successor(np.int64(2**40))


def test_a_gradient_has_the_form_of_its_argument(either_executor):
    value, (dterm, dscale) = value_and_grad(TERMS)(TERM, scale=2.0)
    assert (value, dscale) == (25, 24)
    assert dterm == Total([Times(Number(12), Number(8)), One()])


def test_the_form_of_wrt_is_the_form_of_the_gradients():
    x, y = relay.var("x", shape=()), relay.var("y", shape=())
    function = relay.Function([x, y], x * x * y)
    for wrt, expected in [
        (None, (30, 9)),
        *((alone, 9) for alone in ("y", 1, -1, np.int64(1), y)),
        (["y"], (9,)),
        ((y, 0), (9, 30)),
        (iter(["x"]), (30,)),
        ({"y": None, "x": None}, {"y": 9, "x": 30}),
        ([], ()),
    ]:
        value, gradients = value_and_grad(function, wrt=wrt)(3, 5)
        assert value == 45 and gradients == expected
        assert isinstance(gradients, np.ndarray if expected == 9 else type(expected))
    with pytest.raises(ArgumentError, match="got a set"):
        value_and_grad(function, wrt={"x", "y"})
    with pytest.raises(RelayError, match=r"one of the parameters \(%x, %y\), got 'z'"):
        value_and_grad(function, wrt="z")


def test_extras_are_returned_and_not_differentiated():
    source = HEADER + "fn (%x: float32) { (%x * %x, (Cons(%x * 100f, Nil), 7)) }"
    assert value_and_grad(source, wrt="x")(3.0) == ((9, ([300], 7)), 6)


def test_an_entry_that_its_callees_call_back(either_executor):
    source = """
    def @even(%x: float32, %n: int32) -> float32 { if (%n == 0) { 1f } else { %x * @odd(%x, %n) } }
    def @odd(%x: float32, %n: int32) -> float32 { %x * @even(%x, %n - 2) }
    def @main() { 0 }"""
    assert value_and_grad(HEADER + source, "even", wrt="x")(2, 4) == (16, 32)


def test_the_callers_module_stays_as_it_is_and_later_changes_do_not_count():
    mod = relay.parse(TERMS, init_module=relay.Prelude().mod)
    main = mod.get_global_var("main")
    before = mod.astext(), mod.functions, main.checked_type, main.home()
    function, gradient = compile(mod), value_and_grad(mod, main, "scale")
    relay.draw(mod)
    assert (mod.astext(), mod.functions, main.checked_type, main.home()) == before
    mod["main"] = mod["same"]
    assert function(TERM, 1.0) == 7 and gradient(TERM, 1.0) == (7, 12)


def test_the_callers_pass_context_does_not_reach_the_gradient():
    seen = []
    with relay.transform.PassContext(trace=lambda *args: seen.append(args)):
        assert value_and_grad(TERMS, wrt=1)(TERM, 1.0) == (7, 12)
    assert not seen


def test_each_form_of_program(tmp_path):
    prelude = relay.Prelude()
    xs = relay.var("xs", prelude.l(relay.scalar_type("int32")))
    function = relay.Function([xs], prelude.sum(xs))
    mod = prelude.mod.clone()
    mod["main"] = function
    relay.transform.InferType()(mod)  # a later, short-lived module with the same globals
    (tmp_path / "sum.rly").write_text(mod.astext())
    (tmp_path / "sum.json").write_text(relay.save_json(mod))
    for source in [
        (function,),
        (prelude.sum(xs),),
        (prelude.sum,),
        (prelude.mod, "sum"),
        (prelude.mod, function),
        (mod.astext(),),
        (tmp_path / "sum.rly",),
        (tmp_path / "sum.json",),
    ]:
        assert compile(*source)([1, 2, 3]) == 6
    with pytest.raises(RelayError, match=r"for a file, pass Path\('sum.rly'\)"):
        compile("sum.rly")
    with pytest.raises(RelayError, match="no function @mian"):
        compile(mod, "mian")
    with pytest.raises(TypeError, match="expected a module, a function"):
        compile(3)


def test_text_keeps_its_own_names_beside_the_preludes():
    source = """type Tree { Leaf, None(List[Tree]) }
    def @size(%t: Tree) { match (%t) { Leaf => 1, None(%ts) => @sum(@map(@size, %ts)) } }"""
    assert compile(HEADER + source, "size")(Data("None", [Data("Leaf")] * 3)) == 3
    with pytest.raises(RelayError, match="from_string:3:.*in @size"):
        compile(HEADER + source.replace("=> 1", "=> 1f"), "size")


def test_a_type_that_is_only_called_list_is_data():
    same = compile(HEADER + "type List { Two(int32, int32), Nil } def @main(%x: List) { %x }")
    assert same(Data("Two", 1, 2)) == Data("Two", 1, 2)


def test_polymorphic_and_unannotated_functions(either_executor):
    reverse = compile(relay.Prelude().mod, "rev")
    assert reverse([1, 2]) == [2, 1]
    assert reverse([([0.5], Data("Some", 1)), ([], Data("None"))])[1] == ([0.5], Data("Some", 1))
    x = relay.var("x")
    assert compile(relay.Function([x], x + x))(np.ones(2, "int8")).tolist() == [2, 2]


def test_closures_and_references_cross_both_ways(either_executor):
    source = """
    def @main(%n: int32) { fn (%xs: List[int32]) { Cons(%n, %xs) } }
    def @apply(%f: fn (List[int32]) -> List[int32], %r: ref(int32)) { ref_write(%r, 5); %f(Nil) }"""
    mod = relay.parse(HEADER + source, init_module=relay.Prelude().mod)
    prepend, cell = compile(mod)(1), relay.RefValue(0)
    assert prepend([2]) == [1, 2]
    assert compile(mod, "apply")(prepend, cell) == [1] and int(cell.value) == 5


@pytest.mark.parametrize(
    ("term", "message"),
    [
        (Data("Plus", 1), r"expected Term.*got the value Plus\(...\): give One, Number, Times"),
        (Times(One()), "Times has 2 fields, got 1"),
        (Times(One, One), r"got the constructor One: write One\(\)"),
        ([One()], "expected Term.*got a list of 1 item"),
        (Total((One(),)), "expected List.*got a tuple of 1 field"),
        (Total(One()), "give a Python list"),
        (Number(One()), "expected float32, got the value One"),
        (Number("1"), "expected float32, got a value of type str"),
        (Number(np.ones(2)), r"expected float32, got Tensor\[\(2\), float64\]"),
        (None, "expected Term.*got None"),
    ],
)
def test_a_wrong_value_is_refused_by_parameter(evaluate, term, message):
    with pytest.raises(ArgumentError, match=f"argument %term of @main: .*{message}"):
        evaluate(term, 1.0)


def test_an_error_names_the_path_to_the_bad_leaf(either_executor, evaluate):
    count = compile(HEADER + "fn (%batch: List[(int32, float32)]) { @length(%batch) }")
    with pytest.raises(ArgumentError, match=r"at batch\[7\]\[1\]: expected float32, got None"):
        count([(1, 2.0)] * 7 + [(1, None)])
    with pytest.raises(ArgumentError, match=r"at term.fields\[0\]\[1\].fields\[0\]: expected"):
        evaluate(Total([One(), freeze(Number("1"))]), 1.0)
    with pytest.raises(ArgumentError, match=r"at xs\[0\]\[1\]: expected a value.*type str"):
        compile(relay.Prelude().mod, "rev")([(1, "one")])


def test_a_long_path_is_shortened(evaluate):
    deep = Number(None)
    for _ in range(200):
        deep = Times(One(), deep)
    with pytest.raises(ArgumentError, match=r"\[1\] \.\.\. \.fields.*\[0\]: expected float32") as e:
        evaluate(deep, 1.0)
    assert len(str(e.value)) < 400


def test_an_array_is_checked_in_each_call_and_not_only_in_the_first():
    total = compile(HEADER + "fn (%x: Tensor[(?, 2), float32]) { sum(take(%x, 0, axis=0)) }")
    square = np.array([[1, 2], [4, 8]], "float32")
    assert [total(x) for x in (square, square, square.T, square[1:], square)] == [3, 3, 5, 12, 3]
    for wrong in square.astype("int32"), square.reshape(1, 4):
        with pytest.raises(ArgumentError, match="expected Tensor"):
            total(wrong)


def test_an_array_stands_for_the_list_of_its_rows(either_executor):
    cube = np.arange(24, dtype="float32").reshape(4, 3, 2)
    for rows in ("Tensor[(3, 2), float32]", "List[Tensor[(2), float32]]", "List[List[float32]]"):
        reverse = compile(HEADER + f"fn (%xs: List[{rows}]) {{ @rev(%xs) }}")
        np.testing.assert_array_equal(reverse(cube), cube[::-1])
        assert reverse(cube[:0]) == []
    np.testing.assert_array_equal(compile(relay.Prelude().mod, "rev")(cube.T), cube.T[::-1])


def test_a_frozen_value_keeps_no_other_argument_alive():
    first = compile(HEADER + "fn (%xs: List[List[Tensor[(2), float32]]]) { @hd(@hd(%xs)) }")
    frozen, other = freeze([np.ones(2, "float32")]), np.zeros(2, "float32")
    watch = weakref.ref(other)
    first([[other], frozen, [other]])
    del other
    assert watch() is None and first([frozen]).tolist() == [1, 1]


def test_wrong_arguments_and_cycles_are_refused(evaluate):
    with pytest.raises(ArgumentError, match="@main: .*no value for scale"):
        evaluate(TERM)
    cycle = Total([])
    cycle.fields[0].append(cycle)
    for use in (lambda: evaluate(cycle, 1.0), lambda: freeze(cycle)):
        with pytest.raises(ArgumentError, match="contains itself"):
            use()


def test_a_change_to_a_list_counts_unless_it_was_frozen_first(evaluate):
    number = np.array(2, "float32")
    terms = [Number(number)]
    term = Total(terms)
    frozen = freeze(term)
    assert evaluate(term, 1.0) == 2
    terms.append(One())
    number += 10
    assert evaluate(term, 1.0) == 13
    assert evaluate(frozen, 1.0) == 2 and evaluate(Times(frozen, frozen), 1.0) == 4


def test_a_frozen_value_is_converted_once(evaluate, monkeypatch):
    frozen = freeze(TERM)
    assert evaluate(frozen, 1.0) == 7
    assert compile(TERMS)(frozen, 1.0) == 7  # another parse, whose types are other objects
    assert evaluate(frozen, 1.0) == 7
    frozen._value = None  # so a second conversion would fail
    assert evaluate(frozen, 2.0) == 25


def test_frozen_values_share_and_nest_to_any_depth(evaluate):
    shared, nested = [One()], One()
    for _ in range(20):
        shared = [Total(shared), Total(shared)]
    for _ in range(2000):
        nested = freeze(Total([One(), nested]))
    assert evaluate(freeze(Total(shared)), 1.0) == evaluate(Total(shared), 1.0) == 2**20
    assert evaluate(nested, 1.0) == 2001


def test_long_lists_and_deep_trees():
    assert compile(relay.Prelude().mod, "rev")(list(range(LONG))) == list(range(LONG))[::-1]
    deep = Number(3.0)
    for _ in range(LONG):
        deep = Times(One(), deep)
    assert compile(TERMS, "same")(deep) == deep


def test_sharing_survives_both_conversions():
    diamond = One()
    for _ in range(60):
        diamond = Total([diamond, diamond])
    left, right = compile(TERMS, "same")(diamond).fields[0]
    assert left is right and left == diamond.fields[0][0]


def test_each_list_in_a_result_is_the_callers_own():
    first, second = compile(HEADER + "fn (%xs: List[int32]) { (%xs, %xs) }")([])
    first.append(1)
    assert second == []


@pytest.mark.parametrize("batching", [True, False])
def test_batching_decides_whether_products_run_together(batching, monkeypatch):
    monkeypatch.delenv("RELAYLITE_EXECUTOR", raising=False)
    source = """fn (%xs: List[Tensor[(1, 256), float32]], %w: Tensor[(256, 256), float32]) {
      @map(fn (%x) { nn.dense(%x, %w) }, %xs) }"""
    function = compile(HEADER + source, batching=batching)
    xs, w = [np.ones((1, 256), "float32")] * 8, np.eye(256, dtype="float32")
    np.testing.assert_array_equal(function(xs, w), xs)
    runs = sum(row.runs for row in function.profile(xs, w=w).operators)
    assert runs < 8 if batching else runs == 8


def test_a_type_error_points_at_the_line_that_built_it():
    x, y = relay.var("x", shape=(2,)), relay.var("y", shape=(3,))
    wrong, line = relay.tanh(x) + y, sys._getframe().f_lineno
    for use in (compile, value_and_grad):
        with pytest.raises(RelayError, match=f"test_callables.py:{line}: .*do not broadcast"):
            use(relay.Function([x, y], relay.sum(wrong)))


def test_importing_loads_nothing_heavy():
    code = """if True:
        import sys, relaylite
        heavy = "sympy numba scipy matplotlib graphviz relaylite.relax relaylite.models".split()
        heavy += ["relaylite.python.lowering", "relaylite.runtime.vm"]
        assert not [name for name in heavy if name in sys.modules]
        assert relaylite.models.Network and relaylite.relax and not hasattr(relaylite, "nothing")
    """
    subprocess.run([sys.executable, "-c", code], check=True)


def test_jvp_vjp_and_jacobian_take_the_ir():
    source = """#[version = "0.0.5"]
    def @scaled(%ks: List[float64], %x: Tensor[(?), float64]) -> Tensor[(?), float64] {
      match (%ks) { Cons(%k, %rest) => %k * @scaled(%rest, %x), Nil => sin(%x) }
    }"""
    ks, x, toward = [2.0, 3.0], np.array([0.5, -1.0, 2.0]), np.array([1.0, 2.0, -1.0])
    close = np.testing.assert_allclose
    pushed = relay.jvp(source, "x", entry="scaled")(ks, x, toward)
    close(pushed, [6 * np.sin(x), 6 * np.cos(x) * toward])
    value, slopes = relay.vjp(source, {"ks": None}, entry="scaled")(ks, x, toward)
    close(value, 6 * np.sin(x))
    close(slopes["ks"], np.array([3, 2]) * (np.sin(x) @ toward))
    jacobian = pickle.loads(pickle.dumps(relay.jacobian(source, None, entry="scaled")))
    by_ks, by_x = jacobian(ks, x=x)
    close(by_ks, [3 * np.sin(x), 2 * np.sin(x)])
    close(by_x, np.diag(6 * np.cos(x)))
    assert jacobian(ks, x[:0])[1].shape == (0, 0)


def test_a_jacobian_needs_one_tensor():
    x = relay.var("x", shape=())
    assert relay.jacobian(x * x)(3) == 6
    with pytest.raises(relay.RelayError, match="expected one tensor, got a tuple"):
        relay.jacobian(relay.Tuple([x, x]))(3)
