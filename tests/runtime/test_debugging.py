"""Printing, raising, the first NaN, and where a fault happened, on both executors."""

import pickle
import sys

import numpy as np
import pytest

import relaylite as relay
from relaylite.api.sources import parse_program
from relaylite.ir.span import CallSpan, SourceName, Span


@pytest.fixture(autouse=True, params=["vm", "reference"])
def executor(request, monkeypatch):
    monkeypatch.setenv("RELAYLITE_EXECUTOR", request.param)
    return request.param


def program(text):
    """Its first line is line 1 of f.rly."""
    return parse_program('#[version = "0.0.5"] ' + text, "f.rly")


def failure(function, *args):
    with pytest.raises(relay.ExecutionError) as caught:
        function(*args)
    return caught.value


COUNTDOWN = r"""def @main(%n: int32, %x: float32) -> float32 {
  if (%n == 0) { debug(%x) } else {
    let %shown = debug((%n, %x), message="step {}: {:.1f}\n");
    @main(%n - 1, %x * %x)
  }
}"""


def test_debug_prints_once_and_in_order_under_a_gradient_too(capsys):
    assert relay.compile(program(COUNTDOWN))(2, 2.0) == 16
    assert relay.value_and_grad(program(COUNTDOWN), wrt="x")(2, 2.0) == (16, 32)
    assert capsys.readouterr().out == "step 2: 2.0\nstep 1: 4.0\n16.0\n" * 2


def test_debug_of_a_constant_waits_for_the_call_and_survives_pickling(capsys):
    x = relay.var("x", shape=())
    function = relay.value_and_grad(x * relay.debug(relay.const(3.0), message="{{{}}}"), wrt=0)
    assert not capsys.readouterr().out
    assert pickle.loads(pickle.dumps(function))(2.0) == (6, 3)
    assert capsys.readouterr().out == "{3.0}"


def test_debug_calls_a_function_instead(capsys):
    seen, x = [], relay.var("x", "int32")
    for shown in relay.debug(x, seen.append), relay.debug(expr=x, debug_func=seen.append):
        assert relay.compile(shown)(4) == 4
    assert seen == [4, 4] and not capsys.readouterr().out


@pytest.mark.parametrize("message", ["{} {}", "{1}", "{0.real}", "{name}", "{"])
def test_a_message_may_name_only_the_values(message):
    with pytest.raises(relay.RelayError, match="debug: message: "):
        relay.compile(relay.debug(relay.var("x", "int32"), message=message))


class Refused(Exception):
    def __init__(self, who, why):
        super().__init__(f"{who}: {why}")


@pytest.mark.parametrize(
    ("name", "kind"),
    [("KeyError", KeyError), (f"{__name__}:Refused", Refused), ("exit", relay.ExecutionError)],
)
def test_check_raises_the_class_that_it_names(name, kind):
    x, zero = relay.var("x", shape=()), relay.const(0.0)
    checked, line = relay.check(x > zero, x, message="got {}", error=name), sys._getframe().f_lineno
    body = relay.Let(relay.var("checked"), checked, x * x)
    assert relay.value_and_grad(body, wrt=0)(3.0) == (9, 6)
    for function in relay.compile(body), relay.value_and_grad(body):
        error = pickle.loads(pickle.dumps(failure(function, -1.0)))
        assert isinstance(error, kind) and isinstance(error, relay.ExecutionError)
        assert str(error) == f"{__file__}:{line}: in @main: got -1.0"


def test_a_check_that_holds_stays_in_native_code(executor):
    if executor == "vm":
        text = "def @main(%x: float32) { let %checked = check(%x > 0f, (%x,)); %x }"
        assert all(row.native for row in relay.compile(program(text)).profile(1.0).operators)


ROOT = """def @root(%x: Tensor[(?), float32]) { sqrt(%x) }
def @main(%xs: List[Tensor[(?), float32]], %k: float32) {
  @foldl(fn (%total, %x) { %total + sum(@root(%x) * %k) }, 0f, %xs)
}"""


def test_check_nan_names_the_first_operator_to_give_one():
    for make in relay.compile, relay.value_and_grad:
        error = failure(make(program(ROOT), check_nan=True), [[1, 4], [-1]], 1.0)
        assert isinstance(error, FloatingPointError) and "sqrt at f.rly:1:60 gave NaN" in str(error)
    assert np.isnan(relay.compile(program(ROOT))([[-1]], 1.0))


def test_check_nan_watches_the_backward_pass_and_changes_no_number():
    function = relay.value_and_grad(program(ROOT), check_nan=True)
    value, ((dx,), dk) = function([[1, 4]], 2.0)
    assert (value, dx.tolist(), dk) == (6, [1, 0.5], 3)
    assert "the gradient of sqrt at f.rly:1:60 gave NaN" in str(failure(function, [[0]], 0.0))


@pytest.mark.parametrize("param", ["%x: float32", "%w: (float32,)"])
def test_check_nan_sees_infinite_gradients_cancel(param):
    first = "let %x = %w.0;" * ("%w" in param)
    text = f"def @main({param}) {{ {first} sqrt(%x) - sqrt(2f * %x) }}"
    function = relay.value_and_grad(program(text), check_nan=True)
    assert "adding up the gradients of" in str(failure(function, (0.0,) if first else 0.0))


STACK = """def @first(%xs: List[float32]) -> float32 { @hd(%xs) }
def @down(%n: int32, %xs: List[float32]) -> float32 {
  if (%n == 0) { 1f + @first(%xs) }
  else { 2f * @down(%n - 1, %xs) }
}
def @main(%n: int32, %xs: List[float32]) { @down(%n, %xs) }"""


def test_a_fault_gives_the_call_stack_with_its_tail_calls():
    lines = str(failure(relay.compile(program(STACK)), 3, [])).splitlines()
    assert "prelude.rly:" in lines[0] and "in @hd: no clause" in lines[0]
    assert [line.split()[2:] for line in lines[1:]] == [
        ["f.rly:1:66,", "in", "@first"],
        ["f.rly:3:23,", "in", "@down"],
        ["f.rly:4:15,", "in", "@down", "(3", "times)"],
        ["f.rly:6:44,", "in", "@main"],
    ]


def test_tail_calls_that_cannot_be_told_apart_are_all_named():
    text = "def @main(%c: bool, %xs: List[int32]) {\nif (%c) { @hd(%xs) }\nelse { @hd(Nil) } }"
    error = failure(relay.compile(program(text)), True, [])
    assert str(error).endswith("called from f.rly:2:11 or f.rly:3:8, in @main")


def test_a_fault_under_a_gradient_names_the_user_s_line():
    assert "f.rly:1:66" in str(failure(relay.value_and_grad(program(STACK), wrt="xs"), 3, []))


def test_an_operator_s_fault_names_its_own_line():
    text = """def @main(%x: Tensor[(3), float32], %i: int32, %j: int32) {
      take(%x, %i, mode="fast") *
      take(%x, %j, mode="fast")
    }"""
    for function in relay.compile(program(text)), relay.value_and_grad(program(text), wrt="x"):
        assert str(failure(function, [1, 2, 3], 7, 0)).startswith("f.rly:2:7: in @main: take")
        assert str(failure(function, [1, 2, 3], 0, 7)).startswith("f.rly:3:7: in @main: take")


def test_inlined_calls_are_listed_as_frames():
    def at(line):
        return Span(SourceName("model.py"), line, 5)

    place = CallSpan(at(3), "inner", CallSpan(at(9), "outer"))
    x = relay.var("x", "int32")
    error = failure(relay.compile(relay.Call(relay.op.get("divide"), [x, x], span=place)), 0)
    first, second = str(error).splitlines()
    assert first.startswith("model.py:3:5: in @inner: divide")
    assert second == "  called from model.py:9:5, in @outer"
