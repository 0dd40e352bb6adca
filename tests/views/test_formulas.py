"""`to_sympy`, against SymPy's own derivatives and against the reference evaluator."""

import numpy as np
import pytest
import sympy

import relaylite as relay
from relaylite.transform import gradient

HEADER = '#[version = "0.0.5"]\n'
X, Y = sympy.symbols("x y", real=True)
UNARY = """sin cos tan asin acos atan sinh cosh tanh asinh atanh exp log log2 log10 sqrt rsqrt erf
    sigmoid abs negative sign floor ceil trunc round copy nn.relu"""
BINARY = "add subtract multiply divide power maximum minimum mod floor_mod floor_divide"


def scalar_function(body):
    return relay.parse_expr(f"fn (%x: float64, %y: float64) {{ {body} }}")


@pytest.mark.parametrize("mode", ["higher_order", "first_order"])
def test_a_gradient_is_the_formulas_derivative(mode):
    function = scalar_function("let %f = fn (%z) { tanh(%z) * %y }; %f(%f(%x)) / 2f64")
    value, derivatives = relay.to_sympy(gradient(function, mode=mode))
    assert value == relay.to_sympy(function) == sympy.tanh(sympy.tanh(X) * Y) * Y / 2
    for derivative, symbol in zip(derivatives, (X, Y), strict=True):
        assert sympy.expand(derivative - value.diff(symbol)) == 0


@pytest.mark.parametrize(
    "body",
    [
        *(f"{name}(%x) * %y" for name in UNARY.split()),
        *(f"{name}(%x, %y)" for name in BINARY.split()),
        "acosh(%x + 1f64)",
        "nn.leaky_relu(%y, alpha=0.25) + clip(%x, a_min=0.5, a_max=2.0)",
        "where(logical_and(%x > %y, logical_not(%x == 1f64)), %x * %x, %y)",
        'cast(cast(%y * 9f64, dtype="int32") / 2, dtype="float64") * %x',
        "if (%x < %y) { %x } else if (%y < 0f64) { %x * %y } else { %y }",
        "mean(concatenate((stack((%x, %y)), reshape(%x * %y, newshape=[1]))))",
    ],
)
def test_values_and_derivatives_agree_with_the_evaluator(body):
    function = gradient(scalar_function(body))
    value, derivatives = relay.create_executor("reference").evaluate(function)(0.3, -0.7)
    formula, formulas = relay.to_sympy(function).subs({X: 0.3, Y: -0.7})
    expected = [float(number) for number in (value, *derivatives)]
    np.testing.assert_allclose([float(formula), *map(float, formulas)], expected, rtol=1e-9)


def test_recursion_lists_and_references_leave_no_trace():
    source = """
    def @power(%x: float32, %n: int32) { if (%n == 0) { 1f } else { %x * @power(%x, %n - 1) } }
    def @main(%x: float32) {
      let %sum = ref(0.1f);
      @map(fn (%n) { ref_write(%sum, ref_read(%sum) + @power(%x, %n)) }, Cons(3, Cons(1, Nil)));
      ref_read(%sum)
    }"""
    assert str(relay.to_sympy(HEADER + source)) == "x**3 + x + 0.1"


def test_small_tensors():
    x, w = relay.var("x", shape=(1, 2)), relay.var("w", shape=(1, 2))
    formula = relay.to_sympy(gradient(relay.Function([x, w], relay.sum(relay.nn.dense(x, w)))))
    assert str(formula) == "(w_0_0*x_0_0 + w_0_1*x_0_1, ([[w_0_0, w_0_1]], [[x_0_0, x_0_1]]))"


def test_parameters_of_one_name_stay_apart():
    assert str(relay.to_sympy(relay.var("x", shape=()) - relay.var("x", shape=()))) == "x - x'"


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("fn (%x: Tensor[(3), float32]) { argsort(%x) }", "argsort: this operator has no formula"),
        ("fn (%x: Tensor[(?), float32]) { %x }", "parameter %x: expected a scalar or a tensor"),
        ("fn (%x: float32) { Some(%x) }", "expected a result made of tuples and tensors"),
        ("def @main(%n: int32) { if (%n > 0) { @main(%n - 1) } else { 0 } }", "than 64 paths"),
        ("def @main() -> int32 { @main() }", "more than 5,000 steps"),
    ],
)
def test_what_has_no_formula_is_refused(source, message, monkeypatch):
    monkeypatch.setattr("relaylite.views.formulas._MOST_STEPS", 5000)
    with pytest.raises(relay.RelayError, match=f"to_sympy: .*{message}"):
        relay.to_sympy(HEADER + source)
