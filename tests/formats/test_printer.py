"""The layout of printed text."""

from textwrap import dedent

import numpy as np
import pytest

from relaylite import ops
from relaylite.formats import astext, parse, parse_expr, to_text
from relaylite.infer import infer_module
from relaylite.ir.dims import ANY, SizeVar
from relaylite.ir.expr import Call, Function, Let, RefRead, RefWrite, Tuple, Var, const, var
from relaylite.ir.module import IRModule
from relaylite.ir.span import SourceName, Span

HEADER = '#[version = "0.0.5"]\n'


def bare(node, **options):
    """The text without header and comments."""
    return astext(node, annotate=lambda _: "", **options).split("\n", 1)[1]


@pytest.mark.parametrize(
    "text",
    [
        # What is beneath the operands, then the operands, then the callee.
        "%0 = log(1f);\n%1 = exp(2f);\n%2 = sin(%0);\nadd(%1, %2)",
        "%0 = fn (%y) {\n  %y\n};\n%1 = %0(1);\n%2 = fn (%x) {\n  %x\n};\n%2(%1)",
        "%1 = fn () {\n  %0 = exp(1f);\n  log(%0)\n};\n(%1,)",
        "let %x = (0, 0);\n%x",
        "%0 = (0, 0);\nlet %x = %0;\n%0",
        "%0 = (\n  let %x = 1;\n  %x\n);\nadd(%0, %0)",
        "if (True) {\n  %0 = exp(1f);\n  %0\n} else {\n  log(%0)\n}",
        "let %y = 1;\nfree_var %x: int8;\n%x",
        "(1, 1i16, 1i64, 2f, 0.1f, 1e+11f, 0.5f16, -0f64, -inff, nanf, True)",
        "nn.softmax(1f)",
        "nn.dense(1f, 2f, units=None)",
        'fn [A, B: ShapeVar](%x: A, Label=None, list=[1, "a"]) -> A {\n  %x\n}',
    ],
)
def test_text_in_printed_form_prints_as_itself(text):
    assert bare(parse_expr(text)) == text


def test_a_module_has_types_then_functions_by_name():
    text = dedent("""\
        type Seq[A] {
          More(A, Seq[A]),
          End,
        }

        def @first[A](%s: Seq[A], %other: A) -> A {
          match (%s) {
            More(%x: A, _) => {
              %x
            },
            End => {
              %other
            },
          }
        }

        def @main() -> int32 {
          %0 = End;
          @first(%0, 1)
        }
        """)
    types, first, main = text.split("\n\n")
    assert bare(parse(HEADER + main + first + types)) == text


def test_variable_names():
    variables = [Var(name) for name in ("x", "x", "x1", "", "1", "a/b", "in:0")]
    assert str(Function(variables, const(0))).startswith(
        'fn (%x, %x1, %x11, %v, %v1, %a/b, %"in:0")'
    )


def test_comments_show_what_nodes_already_hold():
    one = const(1)
    mod = IRModule.from_expr(one + one)
    assert "/*" not in str(mod)
    assert str(infer_module(mod)).count("/* ty=int32 */") == 3
    call = Call(Var("f"), [], span=Span(SourceName("odd*/name"), 2, 2, 5, 6))
    assert str(call).endswith("%f() /* span=odd* /name:2:5 */")


def test_annotate_replaces_comments():
    mod = infer_module(IRModule.from_expr(ops.exp(const(1.0))))
    text = mod.astext(annotate=lambda node: " // call" if isinstance(node, Call) else None)
    assert "exp(1f) // call\n" in text


def test_metadata():
    x = var("x", shape=(SizeVar("n"), ANY))
    function = Function([x], x + const(np.ones(3)))
    for text in (function.astext(), function.astext(show_meta_data=False), str(function)):
        assert "Tensor[(meta[tir.SizeVar][0], ?), float32]" in text
        assert "meta[relay.Constant][0]" in text
    assert "\n#[metadata]\n{" in function.astext()
    assert "type_key" not in function.astext(show_meta_data=False) + str(function)


def test_parts_of_a_program_print_alone():
    mod = parse(HEADER + "type T[A] { C(A), D } def @f() { match (C(1)) { C(_) => 1, D => 2 } }")
    header, c, d = mod.get_type("T")
    clause = mod["f"].body.clauses[0]
    assert [str(x) for x in (header, d, clause.lhs)] == ["T", "D", "C(_)"]
    assert str(mod[header]) == "type T[A] {\n  C(A),\n  D,\n}"
    assert str(c.inputs[0]) == "A"
    assert str(clause).startswith("C(_) => {\n  1 /* ty=int32")


def test_the_old_style():
    r, y = Var("r"), Var("y")
    program = Tuple([Let(y, RefRead(r), RefWrite(r, y))])
    expected = "v0.0.4\n%0 = {\n  free_var %r\n  let %y = %r^;\n  (%r := %y)\n};\n(%0,)"
    assert astext(program, version="0.0.4") == to_text(program, version="0.0.4") == expected
    assert "\nMETADATA:\n" in astext(const([1, 2]), version="0.0.4")
