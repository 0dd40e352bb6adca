import numpy as np
import pytest
from helpers.pass_checks import assert_becomes, assert_same_results, count_nodes, program

from relaylite.ir.expr import Function, var
from relaylite.ir.module import IRModule
from relaylite.passes import ToANormalForm, to_a_normal_form

SHAPES = {
    "constants are bound, left to right": (
        "def @main() { 1 + 2 * 3 }",
        "def @main() { let %a = 1; let %b = 2; let %c = 3; let %d = %b * %c;"
        " let %e = %a + %d; %e }",
    ),
    "a shared node goes in the scope that covers its uses": (
        "def @main(%c: bool, %x: T) { %0 = sin(%x); %1 = cos(%x);"
        " if (%c) { %1 * %1 + %0 } else { %0 } }",
        "def @main(%c: bool, %x: T) { let %s = sin(%x); let %r = if (%c) { let %k = cos(%x);"
        " let %m = %k * %k; let %n = %m + %s; %n } else { %s }; %r }",
    ),
    "each let is flattened and leaves an alias": (
        "def @main(%x: T) { let %a = (let %b = sin(%x); cos(%b)); exp(%a) }",
        "def @main(%x: T) { let %b = sin(%x); let %c = cos(%b); let %a = %c; let %e = exp(%a);"
        " let %f = %e; %f }",
    ),
    "an alias that is a first use takes over": (
        "def @main(%x: T) { let %y = %x; %x + %y }",
        "def @main(%x: T) { let %y = %x; let %s = %y + %y; let %t = %s; %t }",
    ),
    "a later alias does not": (
        "def @main(%x: T) { let %s = sin(%x); let %y = %x; %x }",
        "def @main(%x: T) { let %s = sin(%x); let %y = %x; let %a = %x; let %b = %a; %b }",
    ),
}


@pytest.mark.parametrize("name", SHAPES)
def test_shape(name):
    before, after = SHAPES[name]
    assert_becomes(before, [ToANormalForm()], after)


@pytest.mark.parametrize(
    "body",
    [
        "let %f = fn (%k: int32) -> int32 { let %g = %f; if (%k < 1) { 0 }"
        " else { %g(%k - 1) + 2 } };"
        " %f(%n)",
        "let %r = ref(%n); %0 = ref_read(%r); (%0, ref_write(%r, 7), %0, ref_read(%r))",
        "if (%n < 2) { let %a = %n; %a } else { %n + 1 }",
        "@sum(@map(fn (%k) { %k * %n }, Cons(1, Cons(2, Nil))))",
    ],
)
def test_results_are_kept(body):
    mod = program(f"def @main(%n: int32) {{ {body} }}", "prelude.rly")
    assert_same_results(mod, [ToANormalForm()], [1], [3])


def test_a_widening_alias_does_not_take_over():
    mod = program("def @main(%x: T) { let %y: Tensor[(?), float32] = %x; (%x, %y) }")
    assert_same_results(mod, [ToANormalForm()], [np.ones(3, "float32")])


def test_it_adds_no_annotations():
    x = var("x")
    converted = ToANormalForm()(IRModule.from_expr(Function([x], x + x)))["main"]
    assert converted.ret_type is None and converted.body.var.type_annotation is None


def test_depth_and_sharing():
    node = x = var("x", "float32")
    for _ in range(5000):
        node = node + node
    assert count_nodes(to_a_normal_form(Function([x], node)))["Let"] == 5000
