"""What every executor does: the meaning of each form, the calling rules, and run-time faults."""

import pickle

import numpy as np
import pytest
from helpers.executor_kinds import KINDS

from relaylite.formats import parse
from relaylite.ir.errors import ArgumentError, DiagnosticError, ExecutionError, RelayError
from relaylite.ir.expr import (
    Function,
    GlobalVar,
    Let,
    RefCreate,
    RefRead,
    RefWrite,
    Tuple,
    Var,
    const,
    var,
)
from relaylite.ir.module import IRModule
from relaylite.ir.tensor import NDArray, array
from relaylite.runtime import ADT, ConstructorValue, RefValue, create_executor, tuple_object

LIBRARY = """#[version = "0.0.5"]
type List[A] { Cons(A, List[A]), Nil }
type Option[A] { Some(A), None }
def @id[A](%x: A) -> A { %x }
def @apply[A, B](%f: fn (A) -> B, %x: A) -> B { %f(%x) }
def @range(%n: int32) -> List[int32] { if (%n == 0) { Nil } else { Cons(%n, @range(%n - 1)) } }
def @length[A](%xs: List[A]) { match (%xs) { Nil => 0, Cons(_, %t) => 1 + @length(%t) } }
def @head[A](%xs: List[A]) -> A { match? (%xs) { Cons(%h, _) => %h } }
def @adder(%x: float32) { fn (%y: float32) { %x + %y } }
"""
VECTOR = "Tensor[(3), float32]"
ONES = np.ones(3, "float32")


@pytest.fixture(params=KINDS)
def kind(request):
    return request.param


@pytest.fixture
def load(kind):
    return lambda text="", **options: create_executor(kind, parse(LIBRARY + text), **options)


def plain(value):
    """A result as Python numbers, lists and tuples; a constructor is its name and its fields."""
    if isinstance(value, NDArray):
        return value.numpy().tolist()
    fields = tuple(map(plain, value))
    return (value.constructor.name_hint, *fields) if value.tag else fields


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("(1 + 2, (3f, ()).0, 1 < 2)", (3, 3.0, True)),
        ("if (1 > 2) { 1 / 0 } else { 5 }", 5),
        ("@range(2)", ("Cons", 2, ("Cons", 1, ("Nil",)))),
        ("@length(Nil)", 0),
        ("@apply(Some, 1)", ("Some", 1)),
        ("@apply(@id, @apply(negative, 1))", -1),
        ("(@adder(1f)(2f), @adder(10f)(2f))", (3.0, 12.0)),
        ("let %f = fn (%n) { if (%n == 0) { 1 } else { %n * %f(%n - 1) } }; %f(5)", 120),
        ("match (@range(2)) { Cons(_, Nil) => 0, Cons(%a, Cons(%b, _)) => %a - %b, _ => 9 }", 1),
        ("match ((1, Some(2))) { (_, None) => 0, (%a, Some(%b)) => %a + %b }", 3),
        ("let %r = ref(1); (ref_read(%r), ref_write(%r, 2), ref_read(%r))", (1, (), 2)),
        ("let %r = ref(0); %0 = ref_write(%r, ref_read(%r) + 1); (%0, %0, ref_read(%r)).2", 1),
        ("let %r = ref(1); let %f = fn () { ref_read(%r) }; ref_write(%r, 7); %f()", 7),
        (
            'split(concatenate((ones(shape=[1], dtype="int8"),), axis=0), indices_or_sections=1)',
            ([1],),
        ),
    ],
)
def test_meaning(load, body, expected):
    assert plain(load(f"def @main() {{ {body} }}").evaluate()()) == expected


def test_the_classes_of_results(load):
    result = load("def @main() { (1, Some(2), ref(3f)) }").evaluate()()
    tensor, option, reference = result
    assert isinstance(result, ADT) and (result.tag, len(result)) == (0, 3)
    assert isinstance(tensor, NDArray) and (tensor.shape, tensor.dtype) == ((), "int32")
    assert isinstance(option, ConstructorValue) and option.tag == option.constructor.tag
    assert isinstance(reference, RefValue) and plain(reference.value) == 3


def test_evaluate_gives_a_value_or_a_callable(kind):
    executor, x = create_executor(kind), var("x", "int32")
    assert plain(executor.evaluate(const(1) + const(2))) == 3
    assert plain(executor.evaluate(Function([x], x * x))(4)) == 16


def test_the_module_is_read_at_each_evaluate_and_never_changed(kind):
    mod, f = IRModule(), GlobalVar("f")
    executor = create_executor(kind, mod)
    mod[f] = const(1)
    first = executor.evaluate(f)
    mod[f] = const(2.0)
    assert (plain(first()), plain(executor.evaluate(f()))) == (1, 2.0)
    assert mod.get_global_vars() == [f] and mod[f].ret_type is None


def test_errors_come_from_evaluate(kind):
    executor = create_executor(kind)
    with pytest.raises(RelayError, match="no function @main"):
        executor.evaluate()
    with pytest.raises(RelayError, match="free variables: %x"):
        executor.evaluate(var("x", "int32"))
    with pytest.raises(DiagnosticError, match="add"):
        executor.evaluate(Function([], const(1) + const(1.0)))
    with pytest.raises(RelayError, match="unknown executor kind 'fast'"):
        create_executor("fast")
    with pytest.raises(RelayError, match="cuda"):
        create_executor(kind, target="cuda")


def test_binds(kind):
    executor, x, y, z = create_executor(kind), Var("x"), var("y", "float64"), var("z", "float64")
    value = executor.evaluate(x + y, binds={x: np.ones(2), y: 2})
    assert (plain(value), value.dtype) == ([3, 3], "float64")
    assert plain(executor.evaluate(x + x, binds={x: const(1) + const(2)})) == 6
    assert plain(executor.evaluate(Function([z], y - z), binds={y: 5})(z=1)) == 4


def test_params_fix_parameters_of_main(load):
    text = "def @main(%a: int32, %w: int32, %b: int32) { (%a, %w, %b) }"
    assert plain(load(text, params={"w": 2, "other": 0}).evaluate()(1, b=3)) == (1, 2, 3)


def test_keywords(load):
    main = load("def @main(%a: int32, %self: int32) { %a - %self }").evaluate()
    assert plain(main(5, self=1)) == plain(main(self=1, a=5)) == 4
    with pytest.raises(ArgumentError, match=r"@main: expected 2 arguments \(a, self\), got 3"):
        main(1, 2, 3)


def test_python_scalars_take_the_dtype_of_the_parameter(load):
    main = load("def @main(%t: (float64, (int8, bool))) { %t }").evaluate()
    for argument in [(0.1, (2, True)), tuple_object([const(0.1, "float64"), (np.int8(2), True)])]:
        result = main(argument)
        assert plain(result) == (0.1, (2, True))
        assert result[1][0].dtype == "int8"


def test_a_polymorphic_entry_is_typed_by_its_arguments(load):
    executor = load("def @pair[A](%x: A, %y: A, %z: int8) { (%x, %y, %z) }")
    identity, pair = executor.evaluate("id"), executor.evaluate("pair")
    assert [identity(v).dtype for v in (1, 1.0, True, np.zeros(2), 2)] == [
        *("int32", "float32", "bool", "float64", "int32")
    ]
    assert [field.dtype for field in pair(1, np.float64(2), 3)] == ["float64", "float64", "int8"]
    three = executor.evaluate("range")(3)
    assert plain(identity((three, 1))[0]) == plain(three)
    assert plain(executor.evaluate("length")(three)) == 3
    assert plain(executor.evaluate("length")(executor.evaluate("range")(0))) == 0
    assert plain(executor.evaluate("apply")(executor.evaluate("adder")(1), 2)) == 3
    with pytest.raises(ArgumentError, match="%y of @pair: expected float64, got int64"):
        pair(np.float64(1), np.int64(1), 3)


def test_an_unannotated_entry_is_typed_by_its_arguments(kind):
    x = Var("x")
    double = create_executor(kind).evaluate(Function([x], x + x))
    assert (plain(double(ONES)), plain(double(4))) == ([2, 2, 2], 8)


def test_constructed_values_are_found_by_tag_across_modules(load):
    _, cons, nil = parse(LIBRARY).get_type("List")
    executor = load("def @main(%xs: List[int8]) { @head(%xs) }")
    for empty in (ConstructorValue(nil.tag, [], None), ConstructorValue(nil.tag, [], nil)):
        xs = ADT(cons.tag, [np.int8(7), empty])
        assert plain(executor.evaluate()(xs)) == plain(executor.evaluate("head")(xs)) == 7


def test_expressions_are_accepted_as_arguments(load):
    executor, x = load(), var("x", "int8")
    numbers = executor.mod.get_global_var("range")(const(3))
    assert plain(executor.evaluate("length")(numbers)) == 3
    assert plain(executor.evaluate("apply")(Function([x], x * x), 3)) == 9


def test_writes_reach_the_callers_reference(load):
    main = load("""def @main(%a: ref(int32), %b: ref(int32)) {
        ref_write(%a, ref_read(%a) + 1); ref_read(%b)
    }""").evaluate()
    cell = RefValue(array(np.int32(1)))
    assert plain(main(cell, RefValue(10))) == 10
    assert plain(main(cell, cell)) == plain(cell.value) == 3


def test_closures_can_be_called_and_passed_and_keep_their_state(load):
    executor = load("""
    def @counter() { let %n = ref(0); fn () { ref_write(%n, ref_read(%n) + 1); ref_read(%n) } }
    def @twice(%f: fn () -> int32) { %f(); %f() }""")
    counter, twice = executor.evaluate("counter")(), executor.evaluate("twice")
    assert [plain(counter()), plain(twice(counter)), plain(counter())] == [1, 3, 4]
    with pytest.raises(ArgumentError, match=r"expected fn \(\) -> int32"):
        twice(executor.evaluate("adder")(1))
    with pytest.raises(ArgumentError, match="expected 0 arguments"):
        counter(1)


@pytest.mark.parametrize(
    ("parameter", "argument", "message"),
    [
        (VECTOR, np.ones(3), r"expected Tensor\[\(3\), float32\], got Tensor\[\(3\), float64\]"),
        (VECTOR, ONES[:2], r"got Tensor\[\(2\), float32\]"),
        ("(int32, int32)", (1,), "got a tuple of 1 field"),
        ("(int32,)", 1, "got a value of type int"),
        ("List[int32]", (1, 2), r"expected List\[int32\]"),
        ("ref(int32)", 1, r"expected ref\(int32\)"),
        ("ref(int32)", RefValue(1.5), "expected int32, got 1.5"),
        ("fn () -> int32", None, "got None"),
    ],
)
def test_a_wrong_argument_is_named(load, parameter, argument, message):
    with pytest.raises(ArgumentError, match=f"%x of @main.*{message}"):
        load(f"def @main(%x: {parameter}) {{ 1 }}").evaluate()(argument)


def test_results_alias_neither_arguments_nor_constants(kind):
    x, weights, argument = var("x", shape=(3,)), const(ONES), ONES.copy()
    r = Var("r")
    stored = Let(r, RefCreate(x), Tuple([RefWrite(r, weights), RefRead(r), x, weights]))
    main = create_executor(kind).evaluate(Function([x], stored))
    for tensor in main(argument)[1:]:
        np.asarray(tensor)[:] = 5
    assert plain(main(argument)) == ((), [1, 1, 1], [1, 1, 1], [1, 1, 1])


def test_any_layout_of_array_is_read_rightly(load):
    main = load("def @main(%x: Tensor[(2, ?), float64]) { %x + %x }").evaluate()
    data = np.arange(12.0).reshape(2, 6)
    frozen = np.broadcast_to(data[0], (2, 6))
    for x in (data[:, ::2], np.asfortranarray(data), data.astype(">f8"), frozen):
        assert plain(main(x)) == (x + x).tolist()


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("@head(@range(%n))", "@head.*no clause"),
        ("1 / %n", "@main.*divide"),
        ("let %a = if (%n == 0) { %d } else { %s }; %a + %s", "@main.*add"),
        ("if (%n == 0) { @first(%d) } else { %s }", r"expected Tensor\[\(3\), float32\]"),
        ("if (%n == 0) { @claim(%d) + %d } else { %d }", r"expected Tensor\[\(3\), float32\]"),
        ("if (%n == 0) { @boxed(%d) } else { Some(%s) }", r"expected Tensor\[\(3\), float32\]"),
        ("let %r = ref(%s); if (%n == 0) { ref_write(%r, %d) } else { () }; ref_read(%r)", "3"),
    ],
)
def test_a_fault_is_an_error_and_the_executor_still_works(load, body, message):
    main = load(f"""
    def @first(%x: {VECTOR}) {{ %x }}
    def @claim(%x: Tensor[(?), float32]) -> {VECTOR} {{ @id(%x) }}
    def @boxed(%x: Tensor[(?), float32]) -> Option[{VECTOR}] {{ Some(%x) }}
    def @main(%n: int32, %s: {VECTOR}, %d: Tensor[(?), float32]) {{ {body} }}""").evaluate()
    with pytest.raises(ExecutionError, match=message):
        main(0, ONES, ONES[:2])
    assert plain(main(1, ONES, ONES[:2]))


def test_deep_recursion_and_long_lists(load):
    executor = load()
    assert plain(executor.evaluate("length")(executor.evaluate("range")(3000))) == 3000


def test_shared_values_cross_the_boundary_once(kind):
    x = node = var("x", "int32")
    for _ in range(60):
        node = Tuple([node, node])
    value = create_executor(kind).evaluate(Function([x], node))(7)
    for _ in range(60):
        value = value[1]
    assert plain(value) == 7


def test_callables_pickle(load, kind):
    executor = load("def @main(%k: int32, %n: int32) { %k * @length(@range(%n)) }", params={"k": 2})
    numbers = executor.evaluate("range")(3)
    assert plain(pickle.loads(pickle.dumps(executor.evaluate()))(4)) == 8
    assert plain(pickle.loads(pickle.dumps(executor.evaluate("length")))(numbers)) == 3
    option, some, _ = executor.mod.get_type("Option")
    x = var("x", "int32")
    wrap = create_executor(kind).evaluate(Function([x], some(x)))
    assert plain(pickle.loads(pickle.dumps(wrap))(1)) == ("Some", 1)
