"""Arguments, refusals, conventions, and what happens to the module."""

import numpy as np
import pytest
from helpers.derivatives import assert_close, listed, made, module, rose, runner
from helpers.executor_kinds import KINDS

from relaylite.formats import astext
from relaylite.infer import infer_expr
from relaylite.ir.errors import ExecutionError, RelayError
from relaylite.ir.expr import Function, var
from relaylite.passes.autodiff import gradient, hvp, jvp, vjp
from relaylite.runtime import RefValue, create_executor

MODES = ["higher_order", "first_order"]
PRODUCT = "def @main(%a: R, %b: R, %c: R) { %a * %b * %c }"


def gradients(text, *point, **options):
    mod = module(text)
    return runner(mod, gradient(mod["main"], mod, **options))(*point)[1]


def scalar(name):
    return var(name, "float64")


@pytest.mark.parametrize("mode", MODES)
def test_wrt_takes_variables_positions_and_names(mode):
    mod = module(PRODUCT)
    untyped = Function(mod["main"].params, mod["main"].body)
    last = infer_expr(untyped).params[2]
    derivative = gradient(untyped, mode=mode, wrt=[last, "a", np.int64(1)])
    assert_close(runner(mod, derivative)(2.0, 3.0, 5.0)[1], (6.0, 15.0, 10.0))
    assert gradients(PRODUCT, 2.0, 3.0, 5.0, mode=mode, wrt=[]) == ()
    assert_close(gradients(PRODUCT, 2.0, 3.0, 5.0, mode=mode, wrt=-1), (6.0,))


@pytest.mark.parametrize(
    ("wrt", "message"),
    [
        ([3], r"expected one of the parameters \(%a, %b, %c\), got position 3"),
        (["z"], "got 'z'"),
        ([scalar("a")], "got %a"),
        ([0, "a"], "lists %a twice"),
        ([1.5], "expected parameters, positions or names"),
    ],
)
def test_bad_wrt(wrt, message):
    with pytest.raises(RelayError, match=message):
        gradient(module(PRODUCT)["main"], wrt=wrt)


def test_other_spellings_of_the_function():
    mod = module(PRODUCT)
    for derivative in gradient(expr=mod["main"]), gradient(mod.get_global_var("main"), mod):
        assert_close(runner(mod, derivative)(2.0, 3.0, 5.0), (30.0, (15.0, 10.0, 6.0)))


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("def @main(%f: fn (R) -> R) { %f(1f64) }", {}, "%f .* holds a function"),
        ("def @main(%p: (R, ref(R))) { %p.0 }", {}, "%p .* holds a reference"),
        (
            "type Layer { Layer(R, Option[fn () -> R]) }  def @main(%l: Layer, %x: R) { %x }",
            {},
            "%l of type Layer.* holds a function",
        ),
        ("def @main[A](%a: A, %x: R) { %x }", {}, "%a .* holds a value of any type"),
        ("def @main(%x: R) { () }", {}, "no tensor to seed"),
        ("def @main(%x: R) { fn () { %x } }", {}, "no tensor to seed"),
        ("def @main(%x: R) { ((), %x) }", {}, "first field has no tensor"),
        ("def @main(%x: R) { @id(%x) }", {"mod": None}, "uses @id: pass its module"),
        ("def @main(%x: R) { %x }", {"mode": "zeroth"}, "expected 'higher_order' or"),
        ("def @main(%f: fn (R) -> R, %x: R) { %f(%x) }", {"wrt": [1]}, "function held by %f"),
        (
            "def @main(%x: R) { if (%x > 0f64) { %x } else { 0f64 } }",
            {"mode": "first_order"},
            "test.rly:2:.*condition of this if is known only at run time",
        ),
        (
            "def @main(%xs: List[R], %x: R) { @hd(%xs) * %x }",
            {"mode": "first_order", "wrt": [1]},
            "data of this match",
        ),
        (
            """def @main(%r: ref(R), %s: ref(R), %x: R) { ref_write(%r, %x); ref_read(%r) }""",
            {"wrt": [2]},
            "more than one way",
        ),
    ],
)
def test_refusals_leave_the_module_alone(text, options, message):
    mod = module(text)
    before = astext(mod)
    with pytest.raises(RelayError, match=message):
        gradient(mod["main"], **{"mod": mod, **options})
    assert astext(mod) == before


def test_an_extra_of_any_type_has_no_tangent():
    mod = module("def @main[A](%a: A, %x: R) { (%x * %x, %a) }")
    with pytest.raises(RelayError, match="jvp: the result .* holds a value of any type"):
        jvp(mod["main"], wrt=["x"])
    assert_close(runner(mod, hvp(mod["main"], wrt=["x"]))(7.0, 3.0, 1.0), ((9.0, 7.0), (2.0,)))


def test_the_modes_seed_a_tuple_differently():
    text = "def @main(%x: R) { ((%x * %x, %x), 5f64 * %x) }"
    assert_close(gradients(text, 3.0), (6.0,))
    assert_close(gradients(text, 3.0, mode="first_order"), (12.0,))


def test_integers_and_booleans_get_zeros_of_their_own_type():
    text = "def @main(%x: R, %p: (int64, bool), %t: Tree[(int32, R)]) { %x }"
    tree = rose((np.int32(4), 2.0))
    _, (count, flag), dtree = gradients(text, 1.0, (np.int64(7), True), tree)
    assert (count.dtype, flag.dtype, count, flag) == (np.int64, np.bool_, 0, False)
    assert_close(dtree, rose((0, 0.0)))


def test_result_type_is_declared_only_if_the_source_declares_it():
    x = scalar("x")
    assert gradient(Function([x], x)).ret_type is None
    typed = gradient(infer_expr(Function([x], x)))
    assert typed.ret_type == infer_expr(gradient(Function([x], x))).ret_type


def test_a_redefined_global_gets_a_new_twin():
    mod = module("def @f(%x: R) { %x * %x }  def @main(%x: R) { @f(%x) }")
    mod["before"] = gradient(mod["main"], mod)
    x = scalar("x")
    mod["f"] = Function([x], x * x * x)
    mod["after"] = gradient(mod["main"], mod)
    assert_close(runner(mod, "before")(2.0), (4.0, (4.0,)))
    assert_close(runner(mod, "after")(2.0), (8.0, (12.0,)))


def test_an_inactive_call_of_the_entry_survives_its_replacement():
    mod = module(
        """def @main(%x: R, %n: int32) -> (R, int32) {
          if (%n == 0) { (%x, 2) } else { (%x * cast(@count(), dtype="float64"), 0) }
        }
        def @count() -> int32 { @main(0f64, 0).1 }"""
    )
    mod["main"] = gradient(mod["main"], mod)
    del mod["count"]
    assert_close(runner(mod)(3.0, np.int32(1))[1], (2.0, 0))


def test_data_types_need_no_module():
    mod = module(
        """type Pair { Pair(R, List[R]) }
        def @main(%p: Pair) { match? (%p) { Pair(%a, Cons(%b, _)) => %a * %b } }"""
    )
    derivative = runner(mod, gradient(mod["main"]))
    expected = made("Pair", 3.0, listed(2.0, 0.0))
    assert_close(derivative(made("Pair", 2.0, listed(3.0, 4.0))), (6.0, (expected,)))


def test_a_cotangent_of_another_structure_is_an_error():
    mod = module("def @main(%x: R) { Cons(%x, Nil) }")
    with pytest.raises(ExecutionError):
        runner(mod, vjp(mod["main"], mod))(1.0, listed(1.0, 1.0))


def test_functions_and_references_outside_wrt():
    mod = module(
        """def @apply(%f: fn (R) -> R, %small: fn (R) -> bool, %x: R) {
          let %g = if (%small(%x)) { %f } else { fn (%a: R) { %a * %x } };
          %g(2f64) * %x
        }
        def @keep(%r: ref(R), %x: R) { ref_write(%r, ref_read(%r) * %x); ref_read(%r) * %x }
        def @square(%a: R) { %a * %a }
        def @small(%a: R) { %a < 4f64 }"""
    )
    x, names = scalar("x"), map(mod.get_global_var, ["square", "small"])
    derivative = runner(mod, Function([x], gradient(mod["apply"], mod, wrt=[2])(*names, x)))
    assert_close(derivative(3.0), (12.0, (4.0,)))
    assert_close(derivative(5.0), (50.0, (20.0,)))
    cell, keep = RefValue(np.array(2.0)), gradient(mod["keep"], mod, wrt=["x"])
    value, (slope,) = create_executor("reference", mod=mod).evaluate(keep)(cell, 3.0)
    assert (value.numpy(), slope.numpy(), cell.value.numpy()) == (18.0, 12.0, 6.0)


def test_a_returned_closure_takes_and_gives_plain_values():
    mod = module("def @main(%x: R) { let %f = fn (%a: R) { %a * %x }; (%f(%x), %f) }")
    derivative = create_executor("reference", mod=mod).evaluate(gradient(mod["main"], mod))
    (_, closure), (slope,) = derivative(3.0)
    assert (closure(5.0).numpy(), slope.numpy()) == (15.0, 6.0)


@pytest.mark.parametrize(
    "body",
    [
        "let %root = sqrt(%x); %x",
        "let %root = sqrt(%x); if (%x <= 0f64) { %x } else { %root }",
        "let %a = sqrt(%x); let %b = %a * %a; let %c = exp(%a); @pick(%x, %b + %c) ",
        "@first(%x, sqrt(%x)) + @first(%x * %x, %x)",
        "@hd(Cons(%x, Cons(sqrt(%x), Nil)))",
        "@both(%x).0 + 0f64 * @both(%x + 1f64).1",
        "let %r = ref(sqrt(%x)); ref_write(%r, %x); ref_read(%r)",
        "@pick(%x, annotation.checkpoint(sqrt(%x) * %x))",
        "annotation.checkpoint((%x + %x - %x, sqrt(%x))).0",
        "annotation.stop_fusion((%x, sqrt(%x))).0",
        "@both(0f64).1 + %x + 0f64 * @both(%x + 1f64).1",
    ],
)
def test_an_unused_value_contributes_nothing(body):
    mod = module(
        f"""def @pick(%a: R, %b: R) {{ if (%a <= 0f64) {{ %a }} else {{ %b }} }}
        def @first[A](%a: A, %b: A) -> A {{ %a }}
        def @both(%a: R) {{ (%a, sqrt(%a)) }}
        def @main(%x: R) {{ {body} }}"""
    )
    assert_close(runner(mod, gradient(mod["main"], mod))(0.0), (0.0, (1.0,)))
    assert_close(runner(mod, jvp(mod["main"], mod))(0.0, 1.0), (0.0, 1.0))


@pytest.mark.parametrize("kind", KINDS)
def test_stop_gradient_holds_in_every_transform(kind):
    mod = module(
        """def @main(%x: R) {
          let %held = stop_gradient((sqrt(%x - 2f64), (%x * %x, 1)));
          %x * %x * %held.1.0 + %held.0
        }"""
    )
    function = mod["main"]
    for mode in MODES:
        assert_close(runner(mod, gradient(function, mode=mode), kind)(2.0), (16.0, (16.0,)))
    assert_close(runner(mod, jvp(function), kind)(2.0, 1.0), (16.0, 16.0))
    assert_close(runner(mod, hvp(function), kind)(2.0, 1.0), (16.0, (8.0,)))
