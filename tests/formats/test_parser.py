"""What the text format accepts, and how it refuses the rest."""

import numpy as np
import pytest

from relaylite import ops
from relaylite.formats import annotate_spans, fromtext, limits, parse, parse_expr
from relaylite.ir.dims import ANY
from relaylite.ir.equality import assert_structural_equal
from relaylite.ir.errors import DiagnosticError
from relaylite.ir.expr import (
    Call,
    Function,
    GlobalVar,
    If,
    Let,
    PatternTuple,
    RefCreate,
    RefRead,
    RefWrite,
    Tuple,
    TupleGetItem,
    Var,
    const,
)
from relaylite.ir.module import IRModule
from relaylite.ir.op import Op
from relaylite.ir.types import FuncType, RefType, TensorType, TupleType, scalar_type

HEADER = '#[version = "0.0.5"]\n'
INT = scalar_type("int32")
SEQ = "type Seq[A] { More(A, Seq[A]), End, }\n"


def parses_as(text, expected):
    assert_structural_equal(parse_expr(text), expected, map_free_vars=True)


@pytest.mark.parametrize(
    ("text", "value", "dtype"),
    [
        ("7", 7, "int32"),
        ("-010", -10, "int32"),
        ("-2147483648", -(2**31), "int32"),
        ("2147483648", 2**31, "int64"),
        ("--3i", 3, "int32"),
        ("- - -3i16", -3, "int16"),
        ("3i64", 3, "int64"),
        ("2f", 2, "float32"),
        ("2.5", 2.5, "float32"),
        ("25E-1f32", 2.5, "float32"),
        ("1.e+2f64", 100, "float64"),
        ("65504f16", 65504, "float16"),
        ("-inff", -np.inf, "float32"),
        ("nanf64", np.nan, "float64"),
        ("True", True, "bool"),
        ("False", False, "bool"),
    ],
)
def test_literals(text, value, dtype):
    np.testing.assert_array_equal(
        parse_expr(text).data.numpy(), np.array(value, dtype), strict=True
    )


def test_infix_operators_bind_by_tightness_and_to_the_left():
    a, b, c, d, e, f = map(const, range(1, 7))
    parses_as("1 - 2 - 3 * 4 / 5", (a - b) - (c * d) / e)
    parses_as("1 == 2 + 3 < 4 != 5 >= 6", ops.not_equal(ops.equal(a, b + c < d), e >= f))
    parses_as("(1 - 2) * { 3 -4 }", (a - b) * (c - d))


def test_minus_negates_what_is_not_a_literal():
    x = Var("x")
    parses_as("free_var %x; -%x.0 * 2", -TupleGetItem(x, 0) * const(2))


def test_calls_and_projections_chain():
    f = Var("base/f")
    expected = TupleGetItem(TupleGetItem(f(const(1))(), 0), 1)
    parses_as("free_var %base/f; %base/f(1,)().0.1", expected)


def test_bare_names():
    assert parse_expr("nn.relu") is Op.get("nn.relu")
    assert isinstance(parse_expr("@undefined"), GlobalVar)


def test_comments_nest():
    parses_as("// one\n/* a /* b */ c */ (1, /**/ 2) // end", Tuple([const(1), const(2)]))


def test_sequences_and_lets():
    x, unit = Var("x"), Tuple([])
    parses_as("(); let %x: _ = 1; (%x,)", Let(Var(""), unit, Let(x, const(1), Tuple([x]))))


def test_let_is_recursive_and_an_inner_let_shadows():
    outer = parse_expr("let %f = fn () { %f }; ((let %f = 1; %f), %f)")
    inner, last = outer.body.fields
    assert outer.value.body is outer.var is last
    assert inner.body is inner.var is not outer.var


def test_a_temporary_is_one_node_even_outside_its_block():
    branch = parse_expr("if (True) { %7 = exp(1f); %7 } else { %7 }")
    assert isinstance(branch, If)
    assert branch.true_branch is branch.false_branch


def test_each_definition_may_number_its_temporaries_afresh():
    mod = parse(
        HEADER + "def @f() { %0 = exp(1f); %0 }"
        "def @g() { if (True) { %0 = log(1f); %0 } else { %0 } }"
    )
    assert mod["g"].body.false_branch.op.name == "log"


def test_a_free_variable_outlives_its_braces():
    first, second = parse_expr("({ free_var %x: int32; %x }, %x)").fields
    assert first is second
    assert first.type_annotation == INT


def test_else_if():
    inner = If(const(False), const(2), const(3))
    parses_as("if (True) { 1 } else if (False) { 2 } else { 3 }", If(const(True), const(1), inner))


def test_references_in_both_spellings():
    r = Var("r")
    expected = Let(r, RefCreate(const(1)), Let(Var(""), RefWrite(r, RefRead(r)), RefRead(r)))
    parses_as("let %r = ref(1); ref_write(%r, ref_read(%r)); ref_read(%r)", expected)
    parses_as("v0.0.4 let %r = ref(1); (%r := %r^);; %r^", expected)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("int", INT),
        ("uint1x4", scalar_type("uint1x4")),
        ("uint1", scalar_type("bool")),
        ("Tensor[(?, 3i64), float]", TensorType((ANY, 3), "float32")),
        ("(int32)", TupleType([INT])),
        ("(int32,)", TupleType([INT])),
        ("fn (ref(int32)) -> fn () -> ()", FuncType([RefType(INT)], FuncType([], TupleType([])))),
    ],
)
def test_types(text, expected):
    assert parse_expr(f"free_var %x: {text}; %x").type_annotation == expected


def test_attributes():
    function = parse_expr('fn (%x, a.b=1, s="q\\n", list=[-1.5f, [True]], nothing=None) { %x }')
    assert dict(function.attrs.items()) == {
        "a.b": 1,
        "s": "q\n",
        "list": (-1.5, (True,)),
        "nothing": None,
    }
    record = parse_expr('@f(name="n", attrs_type_key="attrs.TestAttrs")').attrs
    assert (record.type_key, record.name, record.axis) == ("attrs.TestAttrs", "n", 10)
    assert parse_expr("nn.softmax(1f)").attrs.axis == -1


def test_definitions_come_in_any_order_and_are_inferred():
    mod = parse(
        HEADER + "def @main() { @first(wrap(leaf)) }"
        "def @first(%b: box) { match %b { wrap(%t: tree[]) => %t } }"
        "type box { wrap(tree) } type tree { leaf } extern type Handle[A]"
    )
    assert mod["main"].ret_type == mod.get_global_type_var("tree")()
    assert mod[mod.get_global_type_var("Handle")].constructors == ()


def test_a_bare_constructor_is_a_call_only_if_it_has_no_fields():
    mod = parse(HEADER + SEQ + "def @main() { let %f = More; %f(1, End) }")
    _, more, end = mod.get_type("Seq")
    assert mod["main"].body.value is more
    assert mod["main"].body.body.args[1].op is end


def test_match_forms():
    mod = parse(HEADER + "def @main(%p: (int32,)) { match? (%p) { (%x) => let %y = %x; %y, } }")
    assert not mod["main"].body.complete
    assert isinstance(mod["main"].body.clauses[0].lhs, PatternTuple)


def test_an_initial_module_and_meta_table():
    known = parse(HEADER + SEQ + "def @one[A](%x: A) { More(%x, End) }")
    table = {"relay.Constant": [const([1.0, 2.0])]}
    mod = parse(HEADER + "def @main() { @one(meta[relay.Constant][0]) }", "m", known, table)
    assert mod["main"].ret_type == known.get_global_type_var("Seq")(TensorType((2,)))
    assert "main" not in known


def test_the_header_picks_what_fromtext_returns():
    assert isinstance(fromtext("v0.0.4\nfree_var %x\nexp(%x)"), Call)
    assert isinstance(fromtext("v0.0.4\ndef @f() { 1 }"), IRModule)
    assert fromtext(HEADER + "1 + 2")["main"].ret_type == INT
    with pytest.raises(DiagnosticError, match="expected %0, got %1"):
        fromtext("v0.0.4 %1 = (); %1")


def test_spans():
    span = parse_expr("(1,\n  exp(2f))", "a.rly").fields[1].span
    assert (str(span), span.end_line, span.end_column) == ("a.rly:2:3", 2, 10)


def test_annotate_spans_points_into_the_printed_text():
    x = Var("x", scalar_type("float32"))
    mod = IRModule.from_expr(Function([x], ops.exp(x)))
    span = annotate_spans(mod)["main"].body.span
    line = mod.astext().splitlines()[span.line - 1]
    assert line[span.column - 1 : span.end_column - 1] == "exp(%x)"


def test_annotate_spans_keeps_the_data_types():
    mod = parse('#[version = "0.0.5"] type T { A, B(T) } type U {} def @main(%t: T) { B(%t) }')
    annotated = annotate_spans(mod)
    assert annotated["main"].checked_type is mod["main"].checked_type
    assert annotated["main"].body.op is mod.get_type("T")[2]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("32768i16", "1:1: 32768i16 does not fit in int16"),
        ("9223372036854775808", "does not fit in int64"),
        ("65505f16", "does not fit in float16"),
        ("3.40283e+38f32", "does not fit in float32"),
        ("1e999f64", "does not fit"),
        ("1.5i32", "no fraction"),
        ("1q", "expected a suffix"),
        ("9" * 5000, "digits"),
        ("(1,\n %x)", "2:2: variable %x is not in scope"),
        ("if (True) { let %x = (); () } else { %x }", "%x is not in scope"),
        ("%3", "%3 is not defined"),
        ("nn.nothing(1)", "nn.nothing is not an operator"),
        ("let @x = 1; ()", "expected a variable"),
        ("let x = 1; ()", "expected a variable"),
        ("meta[key][3]", r"meta\[key\]\[3\] is missing"),
        ("exp(1f, axis=1)", "exp: takes no attributes"),
        ("sum(1f, axis=0, axis=0)", "axis is given twice"),
        ("fn (%x: Missing) { 1 }", "1:9: type Missing is not defined"),
        ("ref(1, 2)", "expected 1 operands, got 2"),
        ("(1, 2", "got the end of the text"),
        ("1 2", "1:3: expected the end"),
        ("1 /* /* */", "1:3: this comment never ends"),
        ('@f(a="b)', "this string never ends"),
        ('@f(a="\\q")', "bad escape"),
        ("1 § 2", "unexpected '§'"),
        ("@f(a=" + "[" * 99, "max_attribute_nesting"),
        ('#[version = "0.0.6"] 1', "unknown text version '0.0.6'"),
        ("1\n#[metadata]\n{\n  oops", "4:3: metadata"),
    ],
    ids=lambda value: value[:30],
)
def test_bad_expressions(text, message):
    with pytest.raises(DiagnosticError, match=message) as caught:
        parse_expr(text)
    assert str(caught.value).startswith(f"{caught.value.span}: ")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("type A { X } type A { Y }", "type A is defined twice"),
        ("type A { X } type B { X }", "constructor X is defined twice"),
        ("type A { X, X }", "constructor X is defined twice"),
        ("def @f() { 1 } def @f() { 2 }", "2:20: @f is defined twice"),
        ("def @f() { @g() }", "2:12: @g is not defined"),
        ("def @f() { 1 } 2", "expected 'def' or 'type'"),
        ("def @f() { 1 + 1f }", "from_string:2:12"),
    ],
)
def test_bad_modules(text, message):
    with pytest.raises(DiagnosticError, match=message):
        parse(HEADER + text)


def test_a_module_needs_a_header():
    with pytest.raises(DiagnosticError, match="expected the header"):
        parse("def @f() { 1 }")


def test_the_nesting_limit_is_adjustable(monkeypatch):
    monkeypatch.setattr(limits, "max_nesting", 3)
    parses_as("(((1)))", const(1))
    with pytest.raises(DiagnosticError, match="1:4: .*max_nesting"):
        parse_expr("((((1))))")


def test_a_short_text_cannot_ask_for_a_huge_type():
    text = "def @main(%x: Tensor[(?), float32]) { split(%x, indices_or_sections=1000000000) }"
    with pytest.raises(DiagnosticError, match="2:39: .*at most 1000000 sections"):
        parse('#[version = "0.0.5"]\n' + text)


@pytest.mark.parametrize(
    "header, written, printed",
    [
        ("v0.0.4", "(fn (int32) -> int32)", "fn (int32) -> int32"),
        ("v0.0.4", "((int32,))", "(int32,)"),
        ('#[version = "0.0.5"]', "(int32)", "(int32,)"),
    ],
)
def test_parentheses_round_one_type_group_only_in_the_old_grammar(header, written, printed):
    assert (
        str(parse_expr(f"{header} fn (%x: {written}) {{ %x }}").params[0].type_annotation)
        == printed
    )


def test_a_slash_in_an_unknown_name_gets_advice():
    for text in ("%x/2f", "%x/2.5f"):
        with pytest.raises(DiagnosticError, match="not in scope; to divide, put spaces around"):
            parse_expr(f"fn (%x: float32) {{ {text} }}")


def test_a_field_may_be_divided_by_any_literal_without_spaces():
    for literal in ("2f", "inff", "nanf32"):
        assert parse_expr(f"fn (%t: (float32,)) {{ %t.0/{literal} }}").body.op.name == "divide"
