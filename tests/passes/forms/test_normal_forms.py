import pytest
from helpers.pass_checks import apply, assert_becomes, count_nodes, program

import relaylite as relay
from relaylite.analysis import check_basic_block_normal_form
from relaylite.ir.equality import assert_structural_equal
from relaylite.passes import ToANormalFormExpr, ToBasicBlockNormalForm, ToGraphNormalForm


def main(body):
    return f"def @main(%x: T, %c: bool, %q: ref(T)) {{ {body} }}"


GRAPHS = {
    "values are shared": ("let %a = sin(%x); let %b = %a; %a + %b", "%0 = sin(%x); %0 + %0"),
    "dead lets go": ("let %a = sin(%x); %x", "%x"),
    "functions too": (
        "let %f = fn (%y: T) { sin(%y) }; %f(%f(%x))",
        "%0 = fn (%y: T) { sin(%y) }; %0(%0(%x))",
    ),
    "effects keep their lets": (
        "let %a = ref_read(%q); let %b = sin(%x); let %u = ref_write(%q, %b); %a",
        "let %a = ref_read(%q); let %u = ref_write(%q, sin(%x)); %a",
    ),
    "but for the last": ("let %a = ref_read(%q); %a", "ref_read(%q)"),
}


@pytest.mark.parametrize("name", GRAPHS)
def test_graph_form(name):
    before, after = GRAPHS[name]
    assert_becomes(main(before), [ToGraphNormalForm()], main(after))


@pytest.mark.parametrize(
    "body",
    [
        "let %f = fn (%y: T) -> T { if (%c) { %y } else { %f(%y) } }; %f(%x)",
        "let %r = ref(%x); fn () { %r }",
        "let %y: Tensor[(?), float32] = %x; (%y, %y)",
    ],
)
def test_graph_form_keeps_the_lets_that_do_work(body):
    assert_becomes(main(body), [ToGraphNormalForm()], main(body))


BLOCKS = {
    "one block needs no let": ("%0 = sin(%x); %0 + %0",) * 2,
    "nor does a first use that covers the others": (
        "%0 = sin(%x); %0 + (if (%c) { %0 } else { %x })",
    )
    * 2,
    "each let goes in the scope that covers the uses": (
        "%0 = sin(%x); %1 = cos(%x); if (%c) { if (%c) { %0 + %1 } else { %1 } } else { %0 }",
        "let %s = sin(%x); if (%c) { let %k = cos(%x); if (%c) { %s + %k } else { %k } }"
        " else { %s }",
    ),
    "functions are scopes": (
        "%0 = sin(%x); (fn () { %0 }, fn () { %0 })",
        "let %s = sin(%x); (fn () { %s }, fn () { %s })",
    ),
    "so is a let's body": (
        "%0 = sin(%x); (let %a = cos(%x); %a + %0) * %0",
        "let %s = sin(%x); (let %a = cos(%x); %a + %s) * %s",
    ),
    "constants count": (
        "%0 = 2f; if (%c) { %x + %0 } else { %x * %0 }",
        "let %k = 2f; if (%c) { %x + %k } else { %x * %k }",
    ),
    "an effect that is first anyway": (
        "%0 = ref_read(%q); if (%c) { %0 } else { sin(%0) }",
        "let %v = ref_read(%q); if (%c) { %v } else { sin(%v) }",
    ),
    "an alias that is a first use takes over": ("let %y = %x; %x + %y", "let %y = %x; %y + %y"),
    "but only in its own scope": ("(let %y = %x; %x) + %x",) * 2,
}


@pytest.mark.parametrize("name", BLOCKS)
def test_basic_blocks(name):
    before, after = BLOCKS[name]
    assert_becomes(main(before), [ToBasicBlockNormalForm()], main(after))
    check_basic_block_normal_form(apply(program(main(before)), ToBasicBlockNormalForm())["main"])


def test_basic_blocks_add_no_annotations():
    x, c = relay.var("x"), relay.var("c")
    shared = relay.sin(x)
    mod = relay.IRModule.from_expr(relay.If(c, shared, shared + x))
    converted = ToBasicBlockNormalForm()(mod)["main"]
    assert converted.ret_type is None and converted.body.var.type_annotation is None


def test_basic_blocks_leave_the_standard_libraries_without_lets_of_their_own():
    mod = program("def @main() { 0 }", "nat.rly")
    converted = apply(mod, ToBasicBlockNormalForm())
    assert count_nodes(converted["nat_add"])["Let"] == 0


def test_any_expression_has_an_a_normal_form():
    x, y = relay.var("x"), relay.var("y")
    assert_structural_equal(ToANormalFormExpr(x + x), relay.Let(y, x + x, y))
