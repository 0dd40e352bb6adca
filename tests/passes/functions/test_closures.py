"""LambdaLift, EtaExpand, continuation-passing style and Defunctionalization."""

import numpy as np
import pytest
from helpers.every_pass import PASSES
from helpers.pass_checks import (
    apply,
    assert_becomes,
    assert_same_results,
    count_nodes,
    program,
)

import relaylite as relay
from relaylite.ir.errors import RelayError
from relaylite.ir.expr import Call, Function
from relaylite.ir.traversal import post_order
from relaylite.passes import (
    DeadCodeElimination,
    Defunctionalization,
    EtaExpand,
    LambdaLift,
    PartialEvaluate,
    remove_unused_functions,
    to_cps,
    un_cps,
)
from relaylite.passes.autodiff import gradient
from relaylite.passes.functions.data_types import declares_function
from relaylite.testing import run_infer_type

DEFINITIONS = """
type Box[A] { Lazy(fn () -> A), Nested(Box[A]) }
def @open[A](%b: Box[A]) -> A { match (%b) { Lazy(%f) => %f(), Nested(%c) => @open(%c) } }
def @twice[A](%f: fn (A) -> A) -> fn (A) -> A { fn (%a: A) -> A { %f(%f(%a)) } }
def @empty() { Nil }
"""
BODIES = {
    "a closure": "let %add = fn (%a: int32) { fn (%b: int32) { %a + %b + %n } }; %add(1)(2)",
    "local recursion": "let %f = fn (%k: int32) -> int32 { let %g = fn () { %f(%k - 1) };"
    " if (%k < 1) { %n } else { %g() + 2 } }; %f(3)",
    "a polymorphic local": "let %pair = fn [A](%a: A) -> (A, int32) { (%a, %n) }; let %p = %pair;"
    " let %use = fn () { (%p(1f), @map(%pair, Cons(True, Nil))) }; %use()",
    "globals and constructors as values": "let %i = @id; (@foldr(Cons, Nil,"
    " @map(%i, Cons(%n, Nil))),"
    " @map(Some, Cons(%n, Nil)), %i(2f))",
    "the Prelude": "(@iterate(@twice(fn (%k) { %k * 2 }), 2)(%n),"
    " @nat_iterate(@compose(@id, fn (%k) { %k + 1 }), succ(succ(zero)))(%n))",
    "functions in data": "(@open(Nested(Lazy(fn () { %n }))),"
    " @open(Lazy(fn () { @twice(@id) }))(1f),"
    " @foldl(fn (%a, %f) { %f(%a) }, %n, Cons(fn (%k) { %k + 1 }, Cons(fn (%k) { %k * 3 }, Nil))))",
    "functions in references": "let %r = ref(fn () { 0 }); let %old = ref_read(%r);"
    " if (%n < 2) { ref_write(%r, fn () { %old() + %n }) } else { () }; ref_read(%r)()",
    "an unknown element type": "(@length(@empty()), @length(@map(Some, @empty())))",
    "a function of open sizes": "let %f: fn (Tensor[(?), int32]) -> Tensor[(?), int32] ="
    " fn (%v: Tensor[(2), int32]) { concatenate((%v, %v)) }; %f(stack((%n, %n), axis=0))",
    "a shared node under a function": "%0 = %n * %n; (fn () { %0 + 1 })() + %0",
}


def module(name):
    text = f"{DEFINITIONS} def @main(%n: int32) {{ {BODIES[name]} }}"
    return remove_unused_functions(program(text, "nat.rly"))


@pytest.mark.parametrize("name", BODIES)
def test_lambda_lifting_leaves_only_the_functions_that_makers_return(name):
    lifted = assert_same_results(module(name), [LambdaLift()], [1], [3])
    for function in lifted.functions.values():
        assert count_nodes(function)["Function"] == 1 + function.attrs.get("Closure", 0)
    assert len(LambdaLift()(lifted).functions) == len(lifted.functions)


def test_lambda_lifting_makes_one_global_per_function():
    mod = program("""def @main(%n: int32) {
        let %f = fn (%k: int32) -> int32 { if (%k < 1) { %n } else { %f(%k - 1) } };
        (%f(2), (fn (%k: int32) { %k })(1), (fn (%k: int32, Primitive=1) { %k })(1)) }""")
    expected = program("""
        def @main(%n: int32) { let %f = @main_lambda1(%n);
            (%f(2), @main_lambda2(1), (fn (%k: int32, Primitive=1) { %k })(1)) }
        def @main_lambda1(%n: int32, Closure=1) -> fn (int32) -> int32 {
            fn (%k: int32) -> int32 { if (%k < 1) { %n } else { @main_lambda1(%n)(%k - 1) } } }
        def @main_lambda2(%k: int32) { %k }""")
    relay.analysis.assert_structural_equal(apply(mod, LambdaLift()), expected)


def test_lambda_lifting_takes_an_untyped_while_loop():
    i, n = relay.var("i", "int32"), relay.var("n", "int32")
    loop = relay.while_loop(lambda i: i < n, [i], lambda i: [i + relay.const(2)])
    mod = relay.IRModule.from_expr(relay.Function([n], loop(relay.const(0))))
    assert len(assert_same_results(mod, [LambdaLift()], [5]).functions) == 2


@pytest.mark.parametrize("name", BODIES)
def test_eta_expansion_keeps_results(name):
    assert_same_results(module(name), [EtaExpand(True, True)], [3])


def test_eta_expansion_of_a_global():
    assert_becomes(
        "def @f(%x: T) { %x } def @main() { @f }",
        [EtaExpand(expand_global_var=True)],
        "def @f(%x: T) { %x } def @main() { fn (%x: T) -> T { @f(%x) } }",
    )


def test_eta_expansion_of_a_constructor_that_is_not_called():
    head = "def @main[A]() -> (fn (A) -> Option[A], Option[int32])"
    before = program(f"{head} {{ (Some, Some(1)) }}", "prelude.rly")
    after = program(
        f"{head} {{ (fn [B](%x: B) -> Option[B] {{ Some(%x) }}, Some(1)) }}", "prelude.rly"
    )
    expanded = EtaExpand(expand_constructor=True)(before)
    relay.analysis.assert_structural_equal(expanded["main"], after["main"], map_free_vars=True)


def test_eta_expansion_needs_a_flag():
    with pytest.raises(RelayError, match="expand_constructor or expand_global_var"):
        EtaExpand()(program("def @main() { 1 }"))


@pytest.mark.parametrize("name", BODIES)
def test_cps_keeps_results(name):
    assert_same_results(module(name), [PASSES["ToCPS"]], [1], [3])


def test_cps_converts_every_function_type_and_each_global_reached():
    mod = program(
        f"""{DEFINITIONS} def @main[A](%f: fn (A) -> A, %a: A) {{ @twice(%f)(%a) }}
        def @expected[A, R](%f: fn (A, fn (A) -> R) -> R, %a: A, %k: fn (A) -> R) -> R {{ %k(%a) }}
        """,
        "prelude.rly",
    )
    before = set(mod.get_global_vars())
    mod["converted"] = to_cps(mod["main"], mod)
    assert {var.name_hint for var in set(mod.get_global_vars()) - before} == {
        "twice_cps",
        "converted",
    }
    mod = relay.transform.InferType()(mod)
    assert mod["converted"].checked_type == mod["expected"].checked_type


def test_cps_binds_the_continuation_of_a_branch_once():
    mod = program("def @main(%c: bool, %x: T) { exp(if (%c) { sin(%x) } else { cos(%x) }) }")
    assert count_nodes(to_cps(mod["main"]))["exp"] == 1


@pytest.mark.parametrize("differentiated", [False, True])
def test_cps_lets_references_go_across_branches(differentiated):
    mod = program("""def @main(%c: bool, %x: T) { let %r = ref(fn () { %x });
        if (%c) { ref_write(%r, fn () { sin(%x) }) } else { () }; ref_read(%r)() * %x }""")
    if differentiated:
        mod["main"] = gradient(mod["main"])
    steps = [PASSES["ToCPS"], PartialEvaluate(), DeadCodeElimination(inline_once=True)]
    x = np.float32([1, 2, 3])
    assert not count_nodes(assert_same_results(mod, steps, [True, x], [False, x])["main"])[
        "RefCreate"
    ]
    generic = relay.IRModule.from_expr(run_infer_type(to_cps(mod["main"])))
    assert not count_nodes(apply(generic, *steps[1:])["main"])["RefCreate"]


def test_cps_refusals():
    mod = program("def @f() { 1 } def @main() { let %n = @f(); fn () { %n } }")
    with pytest.raises(RelayError, match="uses @f, so it needs mod"):
        to_cps(mod["main"])
    with pytest.raises(RelayError, match="last parameter is a continuation"):
        un_cps(mod["main"])
    with pytest.raises(RelayError, match="the result holds a function"):
        un_cps(to_cps(mod["main"], mod))


@pytest.mark.parametrize("name", BODIES)
def test_defunctionalization_leaves_no_function_value(name):
    result = assert_same_results(module(name), [PASSES["Defunctionalization"]], [1], [3])
    for function in remove_unused_functions(result).functions.values():
        nodes = post_order(function.body)
        assert not any(isinstance(node, Function) for node in nodes)
        for call in (node for node in nodes if isinstance(node, Call)):
            assert not any(declares_function(part.checked_type) for part in (call, *call.args))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("def @main[A](%a: A) { %a }", "monomorphic"),
        ("def @main() { fn () { 1 } }", "neither takes nor returns a function"),
        ("def @main() { let %p = (@id, 1); (%p.0(1), %p.0(1f)) }", "polymorphic type"),
        (
            "def @f[A](%g: fn () -> A, %n: int32) -> int32 {"
            " if (%n < 1) { 0 } else { @f(fn () { Some(%g()) }, %n - 1) } }"
            " def @main() { @f(fn () { 1 }, 2) }",
            "@f is used at over",
        ),
    ],
)
def test_defunctionalization_refuses_and_leaves_the_module_alone(text, message, monkeypatch):
    monkeypatch.setattr("relaylite.passes.functions.defunctionalization.MAX_COPIES", 20)
    mod = program(text, "prelude.rly")
    before = mod.functions_items(), mod.get_global_type_vars()
    with pytest.raises(RelayError, match=message):
        Defunctionalization(mod["main"], mod)
    assert (mod.functions_items(), mod.get_global_type_vars()) == before


def test_a_lifted_function_does_not_capture_a_closed_polymorphic_one():
    mod = program("""def @main(%n: int32) {
      let %same = fn [A](%x: A) -> A { %x };
      let %later = fn () { %same((%n, %same(1))).0 };
      %later()
    }""")
    assert_same_results(mod, [LambdaLift(), PASSES["Defunctionalization"]], [4])
