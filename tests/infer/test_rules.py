"""The typing rule of each form, stated as programs and the types that they get."""

import pytest

from relaylite.formats import parse
from relaylite.infer.diagnostics import describe
from relaylite.ir.errors import DiagnosticError

LIBRARY = """#[version = "0.0.5"]
type List[A] { Cons(A, List[A]), Nil }
type Option[A] { Some(A), None }
type Nat { Zero, Succ(Nat) }
def @id[A](%x: A) -> A { %x }
def @second[A](%x: A, %y: A) -> A { %y }
def @apply[A, B](%f: fn (A) -> B, %x: A) -> B { %f(%x) }
def @length[A](%xs: List[A]) { match (%xs) { Nil => 0, Cons(_, %t) => 1 + @length(%t) } }
"""
STATIC, DYNAMIC = "Tensor[(3), float32]", "Tensor[(?), float32]"


def main_type(definitions):
    return parse(LIBRARY + definitions)["main"].known_type


def result_of(body):
    params = f"%c: bool, %s: {STATIC}, %d: {DYNAMIC}"
    return describe(main_type(f"def @main({params}) {{ {body} }}").ret_type)


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("(1, 2f, True, ())", "(int32, float32, bool, ())"),
        ("(1, 2f).1", "float32"),
        ("ref(1)", "ref(int32)"),
        ("ref_read(ref(%s))", STATIC),
        ("ref_write(ref(1), 2)", "()"),
        ("%s + 1f", STATIC),
        ("%s < %s", "Tensor[(3), bool]"),
        ("exp(1)", "int32"),
        # Unannotated parameters take their type from any use.
        ("let %f = fn (%x, %y) { %x + %y }; %f(%s, 1f)", STATIC),
        ("fn (%x) { if (%x) { 1 } else { 2 } }", "fn (bool) -> int32"),
        ("fn (%f) -> bool { %f(1) }", "fn (fn (int32) -> bool) -> bool"),
        ("fn (%r) { ref_write(%r, 1f) }", "fn (ref(float32)) -> ()"),
        ("fn (%o) { match? (%o) { Some(%v: int8) => %v } }", "fn (Option[int8]) -> int8"),
        ("fn (%t) { match (%t) { (%a: bool, %b: int8) => %b } }", "fn ((bool, int8)) -> int8"),
        ("let %f = fn (%t) { %t.0.1 * %t.1 }; %f(((1, %s), 2f))", STATIC),
        ("@apply(fn (%x) { %x * %x }, %s)", STATIC),
        ("@apply(negative, %s)", STATIC),
        ("let %f = fn (%n) { if (%n == 0) { 1f } else { %f(%n - 1) * 2f } }; %f(3)", "float32"),
        # Polymorphism.
        ("(@id(1), @id(%s))", f"(int32, {STATIC})"),
        ("let %f = fn [A](%x: A) { %x }; (%f(1), %f(()))", "(int32, ())"),
        ("let %t = (@id, 1); (%t.0(1), %t.0(2f))", "(int32, float32)"),
        ("@apply(@id, 1f)", "float32"),
        ("@id(@id)(True)", "bool"),
        ("@id", "fn [A](A) -> A"),
        ("if (%c) { @id } else { fn (%x: int8) { %x } }", "fn (int8) -> int8"),
        ("if (%c) { (fn (%x: int8) { %x },) } else { (@id,) }", "(fn (int8) -> int8,)"),
        ("fn () -> fn (int8) -> int8 { @id }", "fn () -> fn (int8) -> int8"),
        ("let %f: fn [B](B) -> B = @id; (%f(1), %f(2f))", "(int32, float32)"),
        ("let %f = fn [A](%x: A, %y) { (%x, %y) }; %f(1, 2f)", "(int32, float32)"),
        # Data types.
        ("Cons(1, Nil)", "List[int32]"),
        ("@apply(Some, Succ(Zero))", "Option[Nat[]]"),
        ("Nil", "List[_]"),
        ("@length(Nil)", "int32"),
        ("match (Some((1, 2f))) { Some((_, %y)) => %y, None => 0f }", "float32"),
        ("match? (Cons(1, Nil)) { Cons(%h, Nil) => %h }", "int32"),
        # Sizes known only at run time.
        ("%s + %d", STATIC),
        ("%d + 1f", DYNAMIC),
        (f"fn (%x: {STATIC}) {{ %x }}(%d)", STATIC),
        (f"fn (%x: {DYNAMIC}) {{ %x }}(%s)", DYNAMIC),
        (f"fn (%r: ref({DYNAMIC})) {{ ref_read(%r) }}(ref(%s))", DYNAMIC),
        ("if (%c) { %s } else { %d }", DYNAMIC),
        ("if (%c) { (%d, %s) } else { (%s, %s) }", f"({DYNAMIC}, {STATIC})"),
        ("match (Zero) { Zero => Some(%s), Succ(_) => Some(%d) }", f"Option[{DYNAMIC}]"),
        ("@second(%s, %d)", DYNAMIC),
        ("Cons(%s, Cons(%d, Nil))", f"List[{DYNAMIC}]"),
        (
            "let %f = fn () { if (%c) { if (%c) { %s } else { %f() } } else { %d } }; %f()",
            DYNAMIC,
        ),
        (
            "let %f = fn () { if (%c) { %s } else { concatenate((%f(), %d), axis=0) } }; %f()",
            DYNAMIC,
        ),
    ],
)
def test_type_of(body, expected):
    assert result_of(body) == expected


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("1 + 1f", r"add: .*int32.*float32"),
        ("add(1)", "add: expected 2 operands, got 1"),
        ("if (1f) { 1 } else { 2 }", "condition of an if: expected bool, got float32"),
        ("if (%s < %s) { 1 } else { 2 }", "condition of an if: expected bool"),
        ("if (%c) { 1 } else { 2f }", "branches of an if differ: expected int32, got float32"),
        ("if (%c) { %s } else { 2f }", "branches of an if differ"),
        ("(1, 2).2", r"expected a tuple with a field 2, got \(int32, int32\)"),
        ("%c.0", "expected a tuple with a field 0, got bool"),
        ("ref_read(1)", r"ref_read: expected ref\(_\), got int32"),
        ("ref_write(ref(1), 1f)", "ref_write: expected int32, got float32"),
        ("let %x: bool = 1; %x", "let %x: expected bool, got int32"),
        ("fn () -> bool { 1 }", "result: expected bool, got int32"),
        ("%c(1)", "%c: expected a function, got bool"),
        ("@id(1, 2)", "@id: expected 1 argument, got 2"),
        ("@second(1, 2f)", "argument 2 of @second: expected int32, got float32"),
        ("Cons(1, Cons(2f, Nil))", r"argument 2 of Cons: expected List\[int32\], got List\[float"),
        ("fn (%x: Tensor[(4), float32]) { %x }(%s)", r"expected Tensor\[\(4\), float32\]"),
        ("fn (%x: Tensor[(?, ?), float32]) { %x }(%d)", "argument 1"),
        ("let %f = fn (%x) { %x }; (%f(1), %f(2f))", "argument 1 of %f: expected int32"),
        ("let %r = ref(@id); (ref_read(%r)(1), ref_read(%r)(2f))", "expected int32, got float32"),
        ("fn [A](%x: A) -> int32 { %x }", "expected int32, got A"),
        ("fn [A](%x: A) { %x + %x }", "add: "),
        ("let %f: fn [A](A) -> A = fn (%x: int32) { %x }; 1", r"let %f: expected fn \[A\]"),
        ("fn (%x) { %x(%x) }", "contain itself"),
        ("let %f = fn [A](%x: A) { (%f(%x), %f(%x)) }; 1", "contain itself"),
        ("fn (%x) { %x }", "cannot infer the type of %x"),
        ("fn (%f) { %f(1) }", r"cannot infer the type of %f beyond fn \(int32\) -> _"),
        ("fn (%x) { %x + 1 }", r"add: cannot infer the types of its operands, \(_, int32\)"),
        ("fn (%x) { %x.0 }", "cannot infer the type of the tuple"),
        ("let %f = fn (%x) -> bool { %x + 1 }; %f(1)", "result of add: expected bool, got int32"),
        ("match (Zero) { Zero => 1 }", "does not handle every case: it misses Succ"),
        ("match (Zero) { Zero => 1, Succ(_) => 2f }", "arms of a match differ"),
        ("match (1) { Zero => 1, _ => 2 }", r"pattern Zero: expected Nat\[\], got int32"),
        ("match ((1, 2)) { (%a,) => %a }", "a tuple pattern"),
        ("match? (Some(1)) { Some(%x: bool) => 1 }", "pattern %x: expected bool, got int32"),
        ("match? (Some(1)) { Some(_, _) => 1 }", "Some.* 1 field"),
    ],
)
def test_refusal(body, message):
    with pytest.raises(DiagnosticError, match=message):
        result_of(body)


@pytest.mark.parametrize(
    ("definitions", "expected"),
    [
        ("def @main() { @later(1) } def @later(%x: int32) { (%x,) }", "(int32,)"),
        (
            """def @main() { @even(4) }
            def @even(%n: int32) { if (%n == 0) { True } else { @odd(%n - 1) } }
            def @odd(%n: int32) { if (%n == 0) { False } else { @even(%n - 1) } }""",
            "bool",
        ),
        (
            """def @f[A](%x: A) { @g(%x) }
            def @g[B](%y: B) { if (True) { %y } else { @f(%y) } }
            def @main() { (@f(1), @g(2f)) }""",
            "(int32, float32)",
        ),
        (
            """def @copies[A](%x: A, %n: int32) {
              if (%n > 0) { Cons(%x, @copies(%x, %n - 1)) } else { Nil }
            }
            def @main() { (@copies(1f, 2), @copies((), 2)) }""",
            "(List[float32], List[()])",
        ),
        (
            """def @depth[A](%x: A, %n: int32) {
              if (%n > 0) { @depth((%x, %x), %n - 1) + 1 } else { 0 }
            }
            def @main() { @depth(1f, 2) }""",
            "int32",
        ),
        ("def @plus(%x, %y) { %x + %y } def @main() { @plus(1f, 2f) }", "float32"),
        (
            "def @empty() { Nil } def @main() { (Cons(1, @empty()), Cons(2f, @empty())) }",
            "(List[int32], List[float32])",
        ),
    ],
)
def test_globals_need_no_result_types(definitions, expected):
    assert describe(main_type(definitions).ret_type) == expected


def test_a_global_that_no_caller_determines_is_refused():
    with pytest.raises(DiagnosticError, match="in @plus: add: cannot infer"):
        main_type("def @plus(%x, %y) { %x + %y } def @main() { 1 }")


def test_an_entry_parameter_must_be_known_even_if_it_only_fills_a_list():
    with pytest.raises(DiagnosticError, match="cannot infer the type of %x"):
        main_type("def @main(%x) { Cons(%x, Nil) }")


def test_weights_take_their_shapes_from_the_operators():
    signature = main_type("""def @main(%x: Tensor[(2, 5), float64], %w1, %b, %w2) {
        nn.dense(nn.bias_add(nn.dense(%x, %w1, units=7), %b), %w2, units=3)
    }""")
    assert [t.shape for t in signature.arg_types] == [(2, 5), (7, 5), (7,), (3, 7)]
    assert describe(signature.ret_type) == "Tensor[(2, 3), float64]"


def test_an_error_has_its_place_and_its_global():
    with pytest.raises(DiagnosticError, match=r"^model.rly:3:\d+: in @f: add: ") as caught:
        parse('#[version = "0.0.5"]\ndef @f() {\n  1 + 2f\n}', "model.rly")
    assert caught.value.span.line == 3
