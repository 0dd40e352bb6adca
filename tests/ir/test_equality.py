"""Structural equality, its older relatives, and the hash that goes with it."""

import itertools
import os
import subprocess
import sys

import numpy as np
import pytest

import relaylite as relay
from relaylite.analysis import alpha_equal, assert_alpha_equal, first_difference, graph_equal
from relaylite.ir.reflection import EnvFunc, make_node

HEADER = '#[version = "0.0.5"]\n'
F32 = relay.scalar_type("float32")

#: Each of these differs from all the others.
DISTINCT = """
    1 | 2 | 1i64 | 1f | 0f | -0f | () | (1,) | (1, 2) | (2, 1) | (1, 2).0 | (1, 2).1 | add
    1 + 2 | 1 - 2 | nn.softmax(1f) | nn.softmax(1f, axis=0) | ref(1) | ref_read(ref(1))
    ref_write(ref(1), 1) | if (True) { 1 } else { 2 } | if (True) { 2 } else { 1 }
    let %a = 1; %a | let %a = 1; 1 | let %a: int32 = 1; %a | let %a = 1; let %b = 1; %a
    let %a = 1; let %b = 1; %b | fn (%a) { %a } | fn (%a: int32) { %a } | fn (%a, %b) { %a }
    fn (%a, %b) { %b } | fn (%a) -> int32 { %a } | fn (%a, Inline=1) { %a } | fn [A](%a) { %a }
    fn [A, B](%a: A) { %a } | fn [A, B](%a: B) { %a } | fn (%a: Tensor[(?), int32]) { %a }
    fn (%a: Tensor[(1), int32]) { %a } | (1 + 2, 1 + 2) | %0 = 1 + 2; (%0, %0)
    match (1) { _ => 1 } | match? (1) { _ => 1 } | match (1) { %a => 1 } | match (1) { (_,) => 1 }
"""
TEXTS = [text.strip() for line in DISTINCT.strip().splitlines() for text in line.split("|")]


def same(lhs, rhs, map_free_vars=False):
    """Whether two values are equal, which must not depend on the order or escape the hash."""
    equal = relay.structural_equal(lhs, rhs, map_free_vars)
    assert relay.structural_equal(rhs, lhs, map_free_vars) == equal
    hashes = {relay.structural_hash(side, map_free_vars) for side in (lhs, rhs)}
    assert (len(hashes) == 1) == equal
    return equal


@pytest.mark.parametrize("text", TEXTS)
def test_the_names_of_bound_variables_do_not_count(text):
    renamed = text.replace("%a", "%c").replace("A", "C")
    assert same(relay.parse_expr(text), relay.parse_expr(renamed))


def test_everything_else_counts():
    for lhs, rhs in itertools.combinations(map(relay.parse_expr, TEXTS), 2):
        assert not same(lhs, rhs), (lhs, rhs)


def test_free_variables_and_globals_count_by_identity_unless_mapped():
    for make in (relay.var, relay.GlobalVar, relay.TypeVar, relay.GlobalTypeVar):
        first, second = make("x"), make("x")
        assert same(first, first) and not same(first, second) and same(first, second, True)
    x, y = relay.var("x"), relay.var("y")
    assert same(x + y, y + x, True) and not same(x + y, x + x, True)
    assert not same(relay.GlobalVar("f"), relay.GlobalVar("g"), True)
    assert not same(relay.Function([x], x), relay.Function([y], x))


@pytest.mark.parametrize("text", ["1", "()", "%t.0"])
def test_sharing_a_constant_a_projection_or_the_empty_tuple_does_not_count(text):
    shared = relay.parse_expr(f"fn (%t) {{ %0 = {text}; (%0, %0) }}")
    assert same(shared, relay.parse_expr(f"fn (%t) {{ ({text}, {text}) }}"))


def test_type_arguments_count_except_on_an_operator():
    f, x, add = relay.var("f"), relay.var("x"), relay.op.get("add")
    assert not same(relay.Call(f, [x], None, [F32]), f(x))
    assert same(relay.Call(add, [x, x], None, [F32, F32]), x + x)


def test_spans_do_not_count_and_nan_equals_itself():
    assert same(relay.const(np.nan, span=relay.Span(None, 1, 1)), relay.const(-np.nan))


def test_a_variable_may_be_bound_twice():
    x, y = relay.var("x"), relay.var("y")
    twice = relay.Tuple([relay.Function([x], x), relay.Function([x], x)])
    assert same(twice, relay.Tuple([relay.Function([x], x), relay.Function([y], y)]))


@pytest.mark.parametrize("key", [lambda var: var, lambda var: var.vid])
def test_the_keys_of_an_attribute_follow_their_binders(key):
    def labelled(position):
        params = [relay.var("x"), relay.var("y")]
        return relay.Function(params, params[0]).with_attr("of", {key(params[position]): 1})

    assert same(labelled(0), labelled(0)) and not same(labelled(0), labelled(1))


def test_constraints_count_under_the_binders_of_their_function_type():
    def constrained(name="Broadcast", position=0, inputs=1, axis=1):
        params = [relay.TypeVar("a"), relay.TypeVar("b")]
        func = EnvFunc.get(f"tvm.relay.type_relation.{name}")
        attrs = make_node("attrs.TestAttrs", name="n", axis=axis)
        relation = relay.TypeRelation(func, [params[position]], inputs, attrs)
        return relay.FuncType([], F32, params, [relation])

    assert same(constrained(), constrained()) and constrained() == constrained()
    for change in ({"name": "Identity"}, {"position": 1}, {"inputs": 2}, {"axis": 2}):
        assert not same(constrained(), constrained(**change))


def test_modules_match_by_name_in_any_order():
    parts = ["type T { A, B }", "def @f() { @g() }", "def @g() { A }"]
    mod = relay.parse(HEADER + "\n".join(parts))
    assert same(mod, relay.parse(HEADER + "\n".join(reversed(parts))))
    assert not same(mod, relay.parse(HEADER + "\n".join(parts).replace("A, B", "B, A")))
    assert not same(mod, mod.with_attr("a", 1))


def test_an_unknown_type_equals_another_only_inside_a_module():
    text = HEADER + "type L[A] { Nil }\ndef @f() { let %xs = Nil; 1 }"
    assert same(relay.parse(text), relay.parse(text))
    assert not same(relay.IncompleteType(), relay.IncompleteType())


def test_alpha_equal_lets_only_the_right_side_share_more():
    x = relay.var("x")
    doubled = x + x
    shared, repeated = doubled * doubled, (x + x) * (x + x)
    assert alpha_equal(repeated, shared) and not alpha_equal(shared, repeated)
    assert alpha_equal(relay.GlobalVar("f"), relay.GlobalVar("f"))
    with pytest.raises(relay.RelayError, match="only the left side shares"):
        assert_alpha_equal(shared, repeated)


def test_graph_equal_pairs_free_variables_of_one_name_and_type():
    x = relay.var("x", F32)
    assert graph_equal(x, relay.var("x", F32)) and not alpha_equal(x, relay.var("x", F32))
    assert not graph_equal(x, relay.var("y", F32)) and not graph_equal(x, relay.var("x"))


@pytest.mark.parametrize(
    ("lhs", "rhs", "message"),
    [
        ("(1, 2 + 3)", "(1, 2 * 3)", "they differ at <root>.fields[1].op\nleft:\n  add\n"),
        ("fn (%a, %b) { %a }", "fn (%a, %b) { %b }", "different variables at <root>.body\n"),
        ("sum(1, axis=[0])", "sum(1, axis=[1])", "at <root>.attrs.axis[0]\nleft:\n  0\nright:"),
        ("(-(), -())", "%0 = -(); (%0, %0)", "only the right side shares this node at <root>.fi"),
        ("fn [A]() { 1 }", "fn () { 1 }", "different numbers of type parameters at <root>\n"),
        ("0; " * 9 + "1", "0; " * 9 + "2", "at <root>(.body x 9).data\n"),
    ],
)
def test_the_assertion_shows_the_first_difference(lhs, rhs, message):
    with pytest.raises(ValueError) as caught:
        relay.assert_structural_equal(relay.parse_expr(lhs), relay.parse_expr(rhs))
    assert message in str(caught.value)


def test_a_difference_in_a_module_names_the_function():
    lhs, rhs = (relay.IRModule({"f": relay.const(0), "g": relay.const(n)}) for n in (1, 2))
    difference = first_difference(lhs, rhs)
    assert difference.path == "<root>.functions.g.body.data"
    assert difference.around[0] == (lhs, rhs)
    assert difference.around[-1] == (lhs["g"].body, rhs["g"].body)
    assert first_difference(lhs, lhs) is None


def test_depth_and_sharing():
    def doubled(times):
        x = body = relay.var("x")
        for _ in range(times):
            body = relay.Tuple([body, body])
        return relay.Function([x], body)

    assert same(doubled(5000), doubled(5000)) and not same(doubled(5000), doubled(5001))


def test_the_hash_is_the_same_in_another_process():
    text = 'fn (%x: float32, Note="a") { nn.softmax(%x + 1f) }'
    code = f"import relaylite as r; print(r.structural_hash(r.parse_expr({text!r})))"
    environment = {**os.environ, "PYTHONHASHSEED": "random"}
    printed = subprocess.check_output([sys.executable, "-c", code], env=environment)
    assert int(printed) == relay.structural_hash(relay.parse_expr(text))


def test_only_the_older_equalities_mind_a_shared_empty_tuple():
    unit = relay.Tuple([])
    shared, repeated = relay.Tuple([unit, unit]), relay.Tuple([relay.Tuple([]), relay.Tuple([])])
    assert first_difference(shared, repeated) is None
    for equal in (alpha_equal, graph_equal):
        assert equal(repeated, shared) and not equal(shared, repeated)


def test_only_the_older_equalities_take_a_scalar_constant_for_a_number_in_attributes():
    def marked(value):
        return relay.Function([], relay.Tuple([])).with_attr("n", value)

    assert alpha_equal(marked(5), marked(relay.const(5)))
    assert not alpha_equal(marked(5), marked(relay.const(6)))
    assert first_difference(marked(5), marked(relay.const(5))) is not None
