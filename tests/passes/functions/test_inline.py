import numpy as np
import pytest
from helpers.pass_checks import apply, assert_same_results, count_nodes, program

import relaylite as relay
from relaylite.ir.equality import assert_structural_equal
from relaylite.passes import Inline

LOOP = "def @loop(%n: int32, Inline=1) -> int32 { if (%n < 1) { 0 } else { @loop(%s) } }"

MODULES = {
    "a chain, from the leaves": (
        "def @f(%a: T, Inline=1) { sin(%a) } def @g(%a: T, %b: T, Inline=1) { @f(%a + %b) * %a }"
        " def @main(%x: T) { @g(cos(%x), %x) }",
        "def @main(%x: T) { %0 = cos(%x); sin(%0 + %x) * %0 }",
    ),
    "not one that mentions a global that stays": (
        "def @f(%a: T, Inline=1) { sin(%a) } def @g(%a: T) { @f(%a) }"
        " def @h(%a: T, Inline=1) { @g(%a) } def @main(%x: T) { @h(%x) }",
        "def @g(%a: T) { sin(%a) } def @h(%a: T, Inline=1) { @g(%a) } def @main(%x: T) { @h(%x) }",
    ),
    "into a recursive function, which stays": (
        "def @f(%a: int32, Inline=1) { %a - 1 } def @main() { @loop(3) }"
        + LOOP.replace("%s", "@f(%n)"),
        "def @main() { @loop(3) }" + LOOP.replace("%s", "%n - 1"),
    ),
    "one that nobody mentions stays": (
        "def @f(%a: T, Inline=1) { sin(%a) } def @g(%a: T, Inline=0) { %a }"
        " def @main(%x: T) { @g(%x) }",
    )
    * 2,
    "a compiled function goes in whole": (
        'def @f(%a: T, Inline=1, Compiler="c") { sin(%a) } def @main(%x: T) { @f(%x) }',
        'def @main(%x: T) { (fn (%a: T, Inline=1, Compiler="c") { sin(%a) })(%x) }',
    ),
    "so does a value": (
        "def @f(Inline=1) { 1 } def @main() { @f }",
        "def @main() { fn (Inline=1) { 1 } }",
    ),
    "an effect keeps its turn": (
        "def @f(%a: int32, %b: (), %c: int32, Inline=1) { %c - %a }"
        " def @main(%q: ref(int32)) { @f(ref_read(%q), ref_write(%q, 1), 2) }",
        "def @main(%q: ref(int32)) { let %a = ref_read(%q); let %b = ref_write(%q, 1); 2 - %a }",
    ),
}


@pytest.mark.parametrize("name", MODULES)
def test_inlines(name):
    before, after = MODULES[name]
    assert_structural_equal(apply(program(before), Inline()), program(after))


@pytest.mark.parametrize(
    "text",
    [
        "def @f(Inline=1) { ref(0) }"
        " def @main(%x: T) { let %a = @f(); let %b = @f(); ref_write(%a, 1); ref_read(%b) }",
        "def @f[A](%a: A, Inline=1) -> (A, A) { let %g = fn (%b: A) -> A { %b }; (%g(%a), %a) }"
        " def @main(%x: T) { (@f(%x), @f(1)) }",
        "def @f(%a: Tensor[(?), float32], Inline=1) { let %r = ref(%a);"
        " ref_write(%r, concatenate((%a, %a))); ref_read(%r) } def @main(%x: T) { @f(%x) }",
    ],
)
def test_results_are_kept(text):
    result = assert_same_results(program(text), [Inline()], [np.float32([1, 2, 3])])
    assert "f" not in result


def test_it_needs_no_types_and_adds_none():
    a, x, f = relay.var("a"), relay.var("x"), relay.GlobalVar("f")
    callee = relay.Function([a], a + a).with_attr("Inline", 1)
    inlined = Inline()(relay.IRModule({f: callee, "main": relay.Function([x], f(x))}))
    assert_structural_equal(inlined, relay.IRModule.from_expr(relay.Function([x], x + x)))


def test_an_annotation_that_types_the_caller_stays():
    a, x, f = relay.var("a", "int32"), relay.var("x"), relay.GlobalVar("f")
    callee = relay.Function([a], a + a).with_attr("Inline", 1)
    mod = relay.IRModule({f: callee, "main": relay.Function([x], f(x))})
    assert_same_results(mod, [Inline()], [2])


def test_a_long_chain_of_calls():
    mod, x, call = relay.IRModule(), relay.var("x", "float32"), lambda operand: operand
    for link in range(2000):
        function = relay.Function([x], relay.sin(call(x))).with_attr("Inline", 1)
        call = mod.define(f"f{link}", function)
    mod["main"] = relay.Function([x], call(x))
    assert count_nodes(Inline()(mod)["main"])["sin"] == 2000
