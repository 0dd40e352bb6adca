import numpy as np
import pytest
from helpers.pass_checks import (
    apply,
    assert_becomes,
    assert_same_results,
    count_nodes,
    program,
    run,
)

from relaylite import ops
from relaylite.formats import parse_expr
from relaylite.ir.equality import assert_structural_equal
from relaylite.ir.errors import RelayError
from relaylite.ir.expr import Function, If, var
from relaylite.ir.module import IRModule
from relaylite.passes import (
    DeadCodeElimination,
    PartialEvaluate,
    PassContext,
    ToANormalForm,
    partial_evaluate,
)

DCPE = [PartialEvaluate(), DeadCodeElimination(inline_once=True)]
VECTOR = np.array([1, -2, 3], "float32")

LIBRARY = """
type Nat { Z, S(Nat) }
def @id[A](%a: A) -> A { %a }
def @spin[A](%a: A) -> A { @spin(%a) }
def @swap(%a: Nat, %b: Nat) -> Nat { @swap(%b, %a) }
def @up(%n: int32, %v: int32) -> int32 { if (%v < %n) { %n } else { @up(%n + 1, %v) } }
def @gap(%a: Nat, %b: Nat) -> Nat {
  match (%a) { Z => %b, S(%p) => match (%b) { Z => %a, S(%q) => @gap(%q, %p) } }
}
"""


def main(body):
    return f"{LIBRARY} def @main(%x: int32, %c: bool, %h: fn () -> ()) {{ {body} }}"


SHAPES = {
    "operators": ("(fn (%d: int32) { %d + %d })(4) * %x", "8 * %x"),
    "no algebra": ("%x * (1 - 1)", "%x * 0"),
    "tuples": ("(4, (%x, 5)).1.0", "%x"),
    "a tuple operand": ('sum(concatenate((ones(shape=[2], dtype="int32"),)))', "2"),
    "tuple patterns": ("match ((1, %x)) { (%a, %b) => %a + %b }", "1 + %x"),
    "conditions": ("if (1 < 2) { %x } else { 0 }", "%x"),
    "a constant used twice": ("let %k = 1 + 1; %x * %k + %k", "let %k = 2; %x * %k + %k"),
    "references": ("let %r = ref(%x); ref_write(%r, ref_read(%r) * 2); ref_read(%r)", "%x * 2"),
    "a private reference outlasts a call": ("let %r = ref(1); %h(); ref_read(%r)", "%h(); 1"),
    "a count-down": (
        "let %f = fn (%n: int32) -> int32 { if (%n == 0) { 0 } else { %n + %f(%n - 1) } }; %f(10)",
        "55",
    ),
    "counting up stops after a step": (
        "@up(0, %x)",
        "let %z = 0; if (%x < %z) { %z } else { @up(1, %x) }",
    ),
    "a loop that repeats": ("@spin(1)", "@spin(1)"),
    "a loop that exchanges": ("@swap(S(Z), S(S(Z)))", "@swap(S(Z), S(S(Z)))"),
    "structural recursion": ("@gap(S(S(S(S(Z)))), S(S(S(Z))))", "S(Z)"),
    "a polymorphic argument": ("(fn (%f: fn (int32) -> int32) { %f(%x) })(@id)", "%x"),
    "closures of one lambda": (
        "let %then = fn (%f: fn (int32) -> int32) { fn (%n: int32) { %f(%n) + 1 } };"
        " %then(%then(fn (%n: int32) { %n }))(%x)",
        "%x + 1 + 1",
    ),
    "a closure is emitted once, where it was made": (
        "let %f = fn () { %x + (1 + 1) }; if (%c) { %f } else { %f }",
        "let %f = fn () { %x + 2 }; if (%c) { %f } else { %f }",
    ),
    "an unknown match keeps all arms": (
        "match (if (%c) { Z } else { S(Z) }) { Z => 1 + 1, S(_) => 3 }",
        "match (if (%c) { Z } else { S(Z) }) { Z => 2, S(_) => 3 }",
    ),
    "a call that would raise": ("if (%c) { 1 / 0 } else { 1 }", "if (%c) { 1 / 0 } else { 1 }"),
    "a stateful operator": ("nn.dropout(1f)", "let %d = nn.dropout(1f); %d"),
    "large zeros": ('zeros(shape=[100], dtype="int8")', 'zeros(shape=[100], dtype="int8")'),
    "a huge result": ("broadcast_to(1, shape=[99999999])", "broadcast_to(1, shape=[99999999])"),
}


@pytest.mark.parametrize("name", SHAPES)
def test_shape(name):
    before, after = SHAPES[name]
    assert_becomes(main(before), DCPE, main(after))


def test_unused_work_is_left_in_evaluation_order():
    assert_becomes(
        "def @main(%x: T) { let %dead = log(%x); sin(%x) + cos(%x) }",
        [PartialEvaluate()],
        "def @main(%x: T) { let %a = log(%x); let %b = sin(%x); let %c = cos(%x);"
        " let %d = %b + %c; %d }",
    )


@pytest.mark.parametrize(
    "body",
    [
        "let %u = fn () { ref_write(%r, ref_read(%r) * 2) }; if (%c) { %u() } else { () }",
        "let %get = fn () { ref_read(%r) }; let %g = if (%c) { %get } else { %get };"
        " ref_write(%r, 5); ref_write(%r, %g() + 1)",
        "let %s = if (%c) { %r } else { ref(0) }; ref_write(%r, 4); ref_write(%s, 6)",
        "let %s = if (%c) { %r } else { ref(0) }; ref_write(%r, 4);"
        " ref_write(%r, ref_read(%s) + 1)",
        "ref_write(%r, 8); if (%c) { @bump(%r, %x) } else { () }",
        "ref_write(%r, 8); @bump(%r, %x); ref_write(%r, ref_read(%r) + 1); @bump(%r, %x)",
        "let %k = ref(fn (%n: int32) { %n }); ref_write(%k, fn (%n: int32) -> int32"
        " { if (%n < 1) { 0 } else { ref_read(%k)(%n - 1) + 2 } });"
        " ref_write(%r, ref_read(%k)(%x))",
        "%0 = ref_read(%r); ref_write(%r, %0 + 1); ref_write(%r, %0 + ref_read(%r))",
        "@foldl(fn (%u, %n) { ref_write(%r, ref_read(%r) * %n) }, (),"
        " if (%c) { Cons(2, Cons(%x, Nil)) } else { Nil })",
    ],
)
def test_the_store_is_forgotten_when_it_must_be(body):
    mod = program(
        "def @bump(%r: ref(int32), %n: int32) -> () { if (%n < 1) { () } else"
        " { ref_write(%r, ref_read(%r) + 1); @bump(%r, %n - 1) } }"
        f"def @main(%x: int32, %c: bool) {{ let %r = ref(1); {body}; ref_read(%r) }}",
        "prelude.rly",
    )
    assert_same_results(mod, DCPE, [3, True], [3, False])


def test_a_match_that_fails_still_fails():
    mod = apply(program("def @main() -> int32 { @hd(Nil) }", "prelude.rly"), *DCPE)
    with pytest.raises(RelayError, match="clause"):
        run(mod)


def test_the_standard_libraries_keep_their_types():
    text = (
        "def @main(%n: int32) { @foldr(fn (%a, %b) { %a - %b }, %n, @rev(Cons(1, Cons(%n, Nil)))) }"
    )
    mod = program(text, "prelude.rly", "nat.rly", "gradient.rly")
    result = assert_same_results(mod, [ToANormalForm(), *DCPE, PartialEvaluate()], [4])
    assert count_nodes(result["main"])["GlobalVar"] == 0


def test_unfolding_keeps_open_sizes_open():
    mod = program("""
        def @any(%v: Tensor[(?), float32]) { %v }
        def @main(%c: bool, %x: T) {
          if (%c) { @any(%x) } else { @any(concatenate((%x, %x))) }
        }""")
    assert_same_results(mod, DCPE, [True, VECTOR], [False, VECTOR])


def test_one_unknown_element_type_is_not_shared_between_calls():
    text = "def @empty() { Nil } def @main() { (Cons(1, @empty()), Cons(1f, @empty())) }"
    mod = program(text, "prelude.rly")
    assert run(PartialEvaluate()(mod)) == run(mod)


def test_a_closure_that_makes_itself_again_ends():
    mod = program("""
        type Stream { Next(int32, fn () -> Stream) }
        def @from(%n: int32) -> Stream { Next(%n, fn () { @from(%n + 1) }) }
        def @main() { @from(0) }""")
    assert count_nodes(apply(mod, *DCPE)["main"])["Function"] == 2


def test_the_original_call_stays_when_the_budget_runs_out():
    library = """def @tree(%n: int32, %v: float32) -> float32 {
        if (%n < 1) { cos(%v) } else { @tree(%n - 1, @tree(%n - 1, %v)) } }"""
    with PassContext(config={"PartialEvaluate.budget": 1000}):
        assert_becomes(
            library + "def @main(%x: float32) { @tree(50, %x) + @tree(1, %x) }",
            DCPE,
            library + "def @main(%x: float32) { @tree(50, %x) + cos(cos(%x)) }",
        )


def test_diamonds_of_functions_stay_small():
    levels = [f"def @f{n + 1}(%v: T) {{ @f{n}(@f{n}(%v)) }}" for n in range(60)]
    mod = program("def @f0(%v: T) { sin(%v) }" + "".join(levels))
    with PassContext(config={"PartialEvaluate.budget": 200}):
        result = apply(mod, PartialEvaluate())
    assert sum(count_nodes(f)["Call"] for f in result.functions.values()) < 2000


def test_copies_under_unknown_branches_stay_few():
    levels = [
        f"def @f{n + 1}(%v: float32) {{"
        f" if (%v > 0f) {{ @f{n}(%v + %v) }} else {{ @f{n}(sin(%v)) }} }}"
        for n in range(60)
    ]
    result = PartialEvaluate()(program("def @f0(%v: float32) { %v }" + "".join(levels)))
    assert sum(count_nodes(f)["Call"] for f in result.functions.values()) < 20_000


def pushes(count, between):
    push = (
        "let %old = ref_read(%tape);"
        " ref_write(%tape, fn () { ref_write(%r, sin(ref_read(%r))); %old() });"
    )
    return program(
        "def @main(%x: T, %c: bool, %h: fn (ref(fn () -> ())) -> ()) {"
        f"let %r = ref(%x); let %tape = ref(fn () {{ () }}); {(push + between) * count}"
        "%h(%tape); ref_read(%tape)(); ref_read(%r) }"
    )


@pytest.mark.parametrize(
    "between", ["", "%h(%tape);", "if (%c) { ref_write(%tape, fn () { () }) } else { () };"]
)
def test_a_backpropagator_chain_is_emitted_once(between):
    counts = count_nodes(apply(pushes(40, between), PartialEvaluate())["main"])
    assert counts["sin"] == 40
    assert between or counts["Function"] == 3  # main, the first link, and all the rest merged


def test_accumulation_into_an_unknown_reference_keeps_its_form():
    text = (
        "def @main(%r: ref(T), %x: T) { let %a = ref_read(%r); ref_write(%r, %a + %x);"
        " let %b = ref_read(%r); ref_write(%r, %b + %x); () }"
    )
    assert_becomes(text, DCPE, text)


def test_on_an_open_expression_it_adds_no_annotations():
    got = partial_evaluate(parse_expr("free_var %y; fn (%x) { (fn (%a) { (%a, %y) })(%x).1 }"))
    assert_structural_equal(got, parse_expr("free_var %y; fn (%x) { %y }"), map_free_vars=True)


def test_depth_and_sharing():
    x, c = var("x", "float32"), var("c", "bool")
    diamond = nested = called = x
    for _ in range(2000):
        diamond, nested = diamond + diamond, If(c, ops.sin(nested), x)
        y = var("y", "float32")
        called = Function([y], called * y)(x)
    for body, name in [(diamond, "add"), (nested, "sin"), (called, "multiply")]:
        result = PartialEvaluate()(IRModule.from_expr(Function([x, c], body)))
        assert count_nodes(result["main"])[name] == 2000
