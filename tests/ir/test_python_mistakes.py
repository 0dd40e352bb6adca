"""Mistakes that Python's own operators would let pass."""

import pytest

import relaylite as relay
from relaylite import relax

CORE = relay.var("a", shape=()), relay.var("b", shape=())
RELAX = tuple(relax.Var(name, relax.TensorType(())) for name in "ab")


@pytest.mark.parametrize("a, b, ops, If", [(*CORE, relay, relay.If), (*RELAX, relax.op, relax.If)])
def test_python_cannot_branch_on_a_comparison(a, b, ops, If):
    for mistake in (
        lambda: a if a > b else b,
        lambda: min(a, b),
        lambda: sorted([a, b]),
        lambda: a < b < a,
        lambda: not ops.equal(a, b),
        lambda: ops.logical_and(a < b, b < a) or a,
    ):
        with pytest.raises(TypeError, match="Python cannot branch on"):
            mistake()
    assert a and a + b and a == a and a != b
    with pytest.raises((TypeError, relay.RelayError), match=r"same node.*use equal\(a, b\)"):
        If(a == b, a, b)


def test_a_pass_may_still_ask_whether_it_has_a_comparison():
    a, b = CORE
    assert relay.parse_expr("1 < 2")
    assert relay.transform.InferType()(relay.IRModule.from_expr(a < b))["main"].body


def test_a_let_that_mentions_itself_is_explained():
    with pytest.raises(relay.DiagnosticError, match="a let is recursive.*another name"):
        relay.parse('#[version = "0.0.5"]\ndef @main(%h: float32) { let %h = tanh(%h); %h }')


def test_a_global_serves_as_its_name():
    mod = relay.IRModule.from_expr(CORE[0])
    assert mod.get_global_var(relay.GlobalVar("main")) is mod.get_global_var("main")
