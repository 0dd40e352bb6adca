"""The visitors and mutators that users subclass."""

import contextvars
import sys
import threading
import traceback

import pytest

import relaylite as relay
from relaylite.ir import deep_calls
from relaylite.ir.traversal import post_order

F32, I32 = relay.scalar_type("float32"), relay.scalar_type("int32")
PRELUDE = relay.Prelude()
DEEP = 5000
x = relay.var("x")

EVERY_NODE = relay.Tuple(
    [
        relay.parse_expr("let %r = ref(1); if (True) { ref_write(%r, 1 + 2) } else { ((),).0 }"),
        relay.RefRead(x),
        PRELUDE.mod["map"],
    ]
)
A, NAME = relay.TypeVar("a"), relay.GlobalTypeVar("T")
EVERY_TYPE = [
    *(F32, A, NAME, NAME(A), relay.IncompleteType(), relay.RefType(A), relay.TupleType([A])),
    relay.FuncType([A], F32, [A]),
    relay.TypeRelation(None, [A], 1, None),
    relay.TypeData(NAME, [A], []),
]


def chain(depth, step=relay.negative):
    expr = x
    for _ in range(depth):
        expr = step(expr)
    return expr


def test_the_base_classes_implement_nothing():
    for node in post_order(EVERY_NODE):
        with pytest.raises(NotImplementedError, match="visit_"):
            relay.ExprFunctor().visit(node)
    for node in EVERY_TYPE:
        with pytest.raises(NotImplementedError, match="visit_"):
            relay.TypeFunctor().visit(node)


def test_a_plain_mutator_changes_nothing():
    assert relay.ExprMutator().visit(EVERY_NODE) is EVERY_NODE
    for node in EVERY_TYPE:
        relay.TypeVisitor().visit(node)
        assert relay.TypeMutator().visit(node) == node


def test_a_visitor_goes_left_to_right_and_once_per_node():
    seen = []

    class Log(relay.ExprVisitor):
        def visit_call(self, call):
            seen.append(call.op.name)
            super().visit_call(call)

        def visit_var(self, var):
            seen.append(var.name_hint)

    Log().visit(relay.parse_expr("fn (%a) { let %b = exp(%a); %0 = %b + %a; %0 * %0 - log(%b) }"))
    assert seen == ["a", "b", "exp", "subtract", "multiply", "add", "log"]


def test_an_overridden_visit_is_asked_about_every_node():
    seen = set()

    class Log(relay.ExprVisitor):
        def visit(self, expr):
            seen.add(expr)
            return super().visit(expr)

    Log().visit(EVERY_NODE)
    assert seen >= set(post_order(EVERY_NODE))


def test_a_mutator_rebuilds_only_what_changed_and_keeps_sharing():
    class Bump(relay.ExprMutator):
        def visit_constant(self, const):
            return relay.const(const.data.numpy() + 1)

    text = "fn (%a, Note=1) {{ %0 = sum({}, axis=[0]); (%0, match? (%a) {{ _ => %0 }}, -%a) }}"
    before = relay.parse_expr(text.format(1))
    after = Bump().visit(before)
    relay.assert_structural_equal(after, relay.parse_expr(text.format(2)))
    assert after.body[2] is before.body[2]


def test_a_mutator_replaces_binders_along_with_their_uses():
    class Annotate(relay.ExprMutator):
        def visit_var(self, var):
            return relay.Var(var.name_hint, I32)

    after = Annotate().visit(relay.parse_expr("fn (%a) { let %b = %a; %b }"))
    expected = relay.parse_expr("fn (%a: int32) { let %b: int32 = %a; %b }")
    relay.assert_structural_equal(after, expected)


class ToIntegers(relay.TypeMutator):
    def visit_tensor_type(self, tensor):
        return I32


def test_a_type_mutator_reaches_every_part():
    def around(leaf):
        return relay.FuncType([relay.RefType(leaf), NAME(leaf)], relay.TupleType([leaf, A]), [A])

    assert ToIntegers().visit(around(F32)) == around(I32)


def test_inherited_methods_need_no_stack(monkeypatch):
    monkeypatch.setattr(threading, "Thread", None)
    diamonds = chain(DEEP, lambda expr: relay.Let(relay.var("v"), expr, expr))
    assert relay.ExprMutator().visit(diamonds) is diamonds
    seen = []
    relay.analysis.post_order_visit(diamonds, seen.append)
    assert len(seen) == 2 * DEEP + 1


def test_a_recursive_mutator_goes_to_any_depth_in_the_usual_order():
    entered, limit = [], sys.getrecursionlimit()

    class ToExp(relay.ExprMutator):
        def visit_call(self, call):
            entered.append((call, sys.getrecursionlimit()))
            return relay.exp(*super().visit_call(call).args)

    source = chain(DEEP)
    relay.assert_structural_equal(ToExp().visit(source), chain(DEEP, relay.exp))
    assert entered == [(call, limit) for call in post_order(source)[:1:-1]]


def test_a_recursive_type_mutator_goes_to_any_depth():
    class Unwrap(ToIntegers):
        def visit_ref_type(self, ref):
            return self.visit(ref.value)

    nested = F32
    for _ in range(DEEP):
        nested = relay.RefType(nested)
    assert Unwrap().visit(nested) == I32


def test_context_reaches_the_bottom_and_an_error_comes_back_up():
    setting = contextvars.ContextVar("setting")
    setting.set("outer")

    class Fail(relay.ExprFunctor):
        def visit_call(self, call):
            return self.visit(call.args[0])

        def visit_var(self, var):
            raise LookupError(setting.get())

    with pytest.raises(LookupError, match="outer") as caught:
        Fail().visit(chain(DEEP))
    frames = traceback.extract_tb(caught.tb)
    assert frames[-1].name == "visit_var" and len(frames) < DEEP


def test_runaway_recursion_ends_in_an_error(monkeypatch):
    monkeypatch.setattr(deep_calls, "_MAX_STACKS", 5)

    class Forever(relay.ExprMutator):
        def visit_call(self, call):
            return self.visit(-call)

    threads = threading.active_count()
    with pytest.raises(RecursionError, match="does it ever return"):
        Forever().visit(-x)
    assert threading.active_count() == threads
