"""`ScopeBuilder`, `while_loop` and `bind`."""

import numpy as np
import pytest

import relaylite as relay
from relaylite.ir.scope_builder import ScopeBuilder

ONE = relay.const(1)
x, y, z = (relay.var(name, "int32") for name in "xyz")


def assert_reads(expr, text):
    relay.assert_structural_equal(expr, relay.parse_expr(text))


def value_of(expr):
    return relay.create_executor("reference").evaluate(expr)


def test_a_scope_builder_nests_lets_and_branches():
    builder = ScopeBuilder()
    a = builder.let("a", ONE)
    b = builder.let(("b", "int32"), a)
    with builder.if_scope(a < b):
        builder.ret(builder.let(x, b))
    with builder.else_scope():
        builder.ret(a)
    assert_reads(
        builder.get(),
        "let %a = 1; let %b: int32 = %a; if (%a < %b) { let %x: int32 = %b; %x } else { %a }",
    )


def without_else(builder):
    with builder.if_scope(x):
        builder.ret(x)
    builder.get()


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (ScopeBuilder.get, "no result: call ret"),
        (without_else, "no else_scope"),
        (lambda builder: builder.else_scope().__enter__(), "must follow an if_scope"),
        (lambda builder: (builder.ret(x), builder.ret(x)), "already has its result"),
    ],
)
def test_a_misused_scope_builder_says_what_is_missing(misuse, message):
    with pytest.raises(relay.RelayError, match=message):
        misuse(ScopeBuilder())


@pytest.mark.parametrize("state", [[x, y], [ONE, ONE]])
def test_a_loop_returns_its_last_state(state):
    loop = relay.while_loop(lambda i, _: i < relay.const(6), state, lambda i, p: (i + ONE, p * i))
    assert isinstance(loop, relay.Let) and isinstance(loop.value, relay.Function)
    assert [int(field) for field in value_of(loop(ONE, ONE))] == [6, 120]


def test_bind_replaces_free_variables():
    relay.assert_structural_equal(relay.bind(x + y, {x: y, y: x}), y + x)


def test_bind_drops_bound_parameters_and_appends_new_ones():
    function = relay.Function([x, y], x - y).with_attr("Note", 1)
    assert_reads(relay.bind(function, {x: ONE}), "fn (%y: int32, Note=1) { 1 - %y }")
    assert relay.bind(function, {x: z * y}).params == (y, z)


def test_bind_refuses_a_variable_that_is_bound_inside():
    with pytest.raises(relay.RelayError, match="%x is bound inside"):
        relay.bind(relay.Let(x, ONE, x), {x: ONE})


def test_parameters_are_bound_by_name():
    w = relay.var("w", "int64")
    function = relay.Function([x, w, y], relay.Tuple([x, w, y]))
    bound = relay.bind_params_by_name(function, {"x": np.int32(1), "w": 2, "unused": 3})
    assert_reads(bound, "fn (%y: int32) { (1, 2i64, %y) }")
    with pytest.raises(relay.RelayError, match="2 parameters are called 'x'"):
        relay.bind_params_by_name(relay.Function([x, relay.var("x")], x), {"x": 1})
