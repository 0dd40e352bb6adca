import numpy as np
import pytest
from helpers.pass_checks import apply, assert_becomes, assert_same_results, count_nodes, program

import relaylite as relay
from relaylite.formats import parse_expr
from relaylite.ir.equality import assert_structural_equal
from relaylite.ir.expr import Function, Let, RefCreate, RefRead, RefWrite, var
from relaylite.ir.module import IRModule
from relaylite.passes import (
    DeadCodeElimination,
    RemoveUnusedFunctions,
    eliminate_dead_code,
    remove_unused_functions,
)

LIBRARY = """
def @square(%n: int32) { %n * %n }
def @even(%n: int32) -> bool { if (%n == 0) { True } else { @odd(%n - 1) } }
def @odd(%n: int32) -> bool { if (%n == 0) { False } else { @even(%n - 1) } }
def @ping(%r: ref(int32), %n: int32) -> () { if (%n == 0) { () } else { @pong(%r, %n) } }
def @pong(%r: ref(int32), %n: int32) -> () { ref_write(%r, ref_read(%r) + 1); @ping(%r, %n - 1) }
"""


def main(body):
    return f"{LIBRARY} def @main(%x: int32, %q: ref(int32), %h: fn () -> int32) {{ {body} }}"


REMOVED = {
    "a dead chain": ("let %a = %x + 1; let %b = %a * %a; %x", "%x"),
    "inside an operand": ("(let %a = 1; 3) + 2", "3 + 2"),
    "but nothing is folded": ("let %a = 1; (1, 2).0", "(1, 2).0"),
    "dead recursion": ("let %f = fn (%n: int32) -> int32 { %f(%n) }; %x", "%x"),
    "pure calls": ("let %a = @square(%x); let %b = @even(%x); %x", "%x"),
    "an uncalled closure": ("let %f = fn () { ref_write(%q, 1) }; %x", "%x"),
    "an unread reference": ("let %r = ref(%x); ref_write(%r, 2); %x", "%x"),
    "one that feeds itself": ("let %r = ref(%x); ref_write(%r, ref_read(%r) + 1); %x", "%x"),
    "one behind an alias and a closure": (
        "let %r = ref(0); let %s = %r; let %f = fn () { ref_write(%s, 1) }; %f(); %x",
        "%x",
    ),
    "one held by another": (
        "let %r = ref(0); ref_write(%r, 1); let %s = ref(fn () { 0 });"
        " ref_write(%s, fn () { ref_read(%r) }); %x",
        "%x",
    ),
    "a dead write whose result is used": ("let %r = ref(0); ref_write(%r, 1)", "()"),
    "but not its operand's effect": (
        "let %r = ref(0); ref_write(%r, %h())",
        "let %e = %h(); ()",
    ),
}


@pytest.mark.parametrize("name", REMOVED)
def test_removes(name):
    before, after = REMOVED[name]
    assert_becomes(main(before), [DeadCodeElimination()], main(after))


@pytest.mark.parametrize("inline_once", [False, True])
@pytest.mark.parametrize(
    "body",
    [
        "ref_write(%q, 1); %x",
        "let %a = ref_read(%q); ref_write(%q, 1); %a",
        "let %a = %h(); %x",
        "@ping(%q, 2); %x",
        "let %r = ref(%h()); %x",
        "let %r = ref(0); ref_write(%r, 1); %r",
        "let %r = ref(0); ref_write(%r, 1); fn () { ref_read(%r) }",
        "let %r = ref(0); if (%x < 1) { ref_write(%r, 1) } else { () }; ref_read(%r)",
        "let %d = nn.dropout(1f); %x",
        "let %a = %x + 1; fn () { %a }",
        "let %a = 1; fn () { %a }",
        "let %a = %x + 1; %0 = %a * 2; (%0, %0)",
        "let %f = fn (%n: int32) -> int32 { %f(%n) }; %f(1)",
        "let %a: Tensor[(?), int32] = expand_dims(%x, axis=0); %a",
    ],
)
def test_keeps(body, inline_once):
    assert_becomes(main(body), [DeadCodeElimination(inline_once)], main(body))


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("let %a = %x + 1; let %b = %a; %b * 2", "(%x + 1) * 2"),
        ("let %a = %x + 1; if (%x < 0) { %a } else { 0 }", "if (%x < 0) { %x + 1 } else { 0 }"),
        ("let %f = fn () { %x }; %f()", "(fn () { %x })()"),
        ("let %a = %x + 1; let %dead = %a * %a; %a", "%x + 1"),
        ("let %a = %x + 1; let %r = ref(%a); ref_write(%r, %a); %a", "%x + 1"),
        ("fn (%y: int32) { let %z = %y + %y; %x + %z }", "fn (%y: int32) { %x + (%y + %y) }"),
    ],
)
def test_inline_once(before, after):
    assert_becomes(main(before), [DeadCodeElimination(inline_once=True)], main(after))


def test_ignore_impurity():
    before = "ref_write(%q, 1); let %a = %h(); %a"
    assert_becomes(main(before), [DeadCodeElimination(True, True)], main("%h()"))


@pytest.mark.parametrize("inline_once", [False, True])
@pytest.mark.parametrize(
    "body",
    [
        "let %r = ref(0); let %f = fn (%k: int32) -> () { if (%k < 1) { () } else"
        " { let %u = %f(%k - 1); ref_write(%r, ref_read(%r) + 2) } }; %f(%x); ref_read(%r)",
        "let %r = ref(0); let %s = ref(ref_write(%r, %x)); ref_read(%r)",
        "let %r = ref(0); let %s = ref(%r); ref_write(ref_read(%s), %x); ref_read(%r)",
        "let %r = ref(0); let %p = (1, %r); ref_write(%p.1, %x); ref_read(%r)",
        "let %r = ref(0); @ping(%r, %x); ref_read(%r)",
        # A shared node runs where it is first met, even in a function that is never called.
        "let %r = ref(%x); %0 = ref_read(%r); let %f = fn () { %0 }; ref_write(%r, 9); %0",
        "%0 = ref(%x); let %dead = %0;"
        " let %f = fn () { ref_write(%0, ref_read(%0) + 1); ref_read(%0) }; (%f(), %f())",
    ],
)
def test_hidden_effects_survive(body, inline_once):
    mod = program(f"{LIBRARY} def @main(%x: int32) {{ {body} }}")
    assert_same_results(mod, [DeadCodeElimination(inline_once)], [3])


def test_dead_code_may_be_all_that_types_a_parameter():
    function = parse_expr("fn (%c) { let %dead = if (%c) { 1 } else { 2 }; 3 }")
    result = apply(IRModule.from_expr(function), DeadCodeElimination())["main"]
    assert result.params[0].type_annotation.dtype == "bool"


def test_on_an_expression_it_adds_no_annotations():
    got = eliminate_dead_code(parse_expr("fn (%x) { let %a = %x; let %b = 1; (%a,) }"), True)
    assert_structural_equal(got, parse_expr("fn (%x) { (%x,) }"))


def test_a_lambda_used_twice_is_renamed():
    x, y, dead = var("x", "float32"), var("y", "float32"), var("dead")
    body = Let(dead, y * y, y + x)
    mod = IRModule.from_expr(Function([x], Function([y], body)(x) * Function([y], body)(-x)))
    result = assert_same_results(mod, [DeadCodeElimination()], [np.float32(2)])
    assert count_nodes(result["main"])["Let"] == 0


def test_a_long_chain_of_dead_references_goes_in_one_run():
    x = var("x", "float32")
    refs, body = [var(f"r{n}") for n in range(3000)], x
    for ref, earlier in zip(refs[:0:-1], refs[-2::-1], strict=True):
        body = Let(ref, RefCreate(x), Let(var("u"), RefWrite(ref, RefRead(earlier)), body))
    assert eliminate_dead_code(Function([x], Let(refs[0], RefCreate(x), body))).body is x


def test_a_lone_entry_is_one_name():
    mod = relay.parse('#[version = "0.0.5"]\ndef @main() { 1 } def @m() { 2 }')
    for kept in (RemoveUnusedFunctions("main")(mod), remove_unused_functions(mod, "main")):
        assert [var.name_hint for var in kept.get_global_vars()] == ["main"]
