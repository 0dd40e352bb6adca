"""`grad(f)` in programs, against SymPy and closed forms."""

import pickle
import subprocess
import sys

import numpy as np
import pytest
import sympy
from helpers.derivatives import assert_close, listed, module, runner
from helpers.every_pass import PASSES

import relaylite as relay
from relaylite.formats import astext, load_json, parse, save_json
from relaylite.infer import infer_module
from relaylite.ir.equality import assert_structural_equal
from relaylite.ir.errors import RelayError
from relaylite.passes import autodiff

X, Y = sympy.symbols("x y")
SLOPE = "def @slope(%f: fn (R) -> R, %at: R) -> R { grad(%f)(%at).1.0 }"


def _descended(steps):
    y = X
    for _ in range(steps):
        y = y - sympy.diff(sympy.sin(X * Y) + Y**2, Y).subs(Y, y) / 4
    return y


#: Functions of `%x`, and the same in SymPy.
CASES = {
    "a global": (
        "def @f(%a: R, %b: R) { sin(%a * %b) } def @main(%x: R) { grad(@f)(%x, 2f64).1.1 }",
        X * sympy.cos(2 * X),
    ),
    "its value too": ("def @main(%x: R) { grad(exp)(%x * %x).0 }", sympy.exp(X * X)),
    "no annotations": ("def @main(%x: R) { grad(fn (%a) { %a * %a * %a })(%x).1.0 }", 3 * X**2),
    "chosen parameters": (
        """def @main(%x: R) {
          grad(fn (%a, %b, %c) { %a * %b / %c }, wrt=[-1, 0])(%x, %x, %x).1.1 * %x
        }""",
        X,
    ),
    "free variables are constants": (
        SLOPE + "def @main(%x: R) { %x * @slope(fn (%y) { %x + %y }, %x) }",
        X,
    ),
    "a parameter, three deep": (
        SLOPE
        + """def @main(%x: R) {
          @slope(fn (%a) { @slope(fn (%b) { @slope(fn (%c) { sin(%c * %x) }, %b) * %a }, %a) }, %x)
        }""",
        sympy.diff(Y * sympy.diff(sympy.sin(Y * X), Y, 2), Y).subs(Y, X),
    ),
    "a derivative as a value": (
        """def @first[A](%f: fn (A) -> (A, (A,))) { fn (%a: A) -> A { %f(%a).1.0 } }
        def @main(%x: R) { @hd(@map(@first(grad(@first(grad(tanh)))), Cons(%x, Nil))) }""",
        sympy.diff(sympy.tanh(X), X, 2),
    ),
    "descent in a loop": (
        SLOPE
        + """def @main(%x: R) {
          let %loop = fn (%n: int32, %y: R) -> R {
            if (%n == 0) { %y } else {
              %loop(%n - 1, %y - 0.25f64 * @slope(fn (%z) { sin(%x * %z) + %z * %z }, %y))
            }
          };
          %loop(3, %x)
        }""",
        _descended(3),
    ),
    "of a recursion over a list": (
        """def @main(%x: R) {
          let %product = fn (%xs: List[R]) { @foldl(multiply, 1f64, %xs) };
          @foldl(add, 0f64, grad(%product)(Cons(%x, Cons(sin(%x), Cons(%x, Nil)))).1.0)
        }""",
        2 * X * sympy.sin(X) + X**2,
    ),
    "of a function that writes a reference": (
        """def @main(%x: R) {
          let %r = ref(%x);
          let %d = grad(fn (%a: R) { ref_write(%r, ref_read(%r) * %a); ref_read(%r) * %a })(%x);
          %d.1.0 + ref_read(%r)
        }""",
        3 * X**2,
    ),
    "of a function that stores closures": (
        """def @main(%x: R) {
          grad(fn (%a: R) { @hd(Cons(fn (%b: R) { sin(%a * %b) }, Nil))(%x) })(%x).1.0
        }""",
        X * sympy.cos(X * X),
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_it_runs_everywhere_and_is_differentiated_again(name):
    source, formula = CASES[name]
    mod, at = module(source), np.float64(0.7)
    value, first = (np.float64(f.subs(X, at)) for f in (formula, sympy.diff(formula, X)))
    for kind in ("reference", "vm"):
        assert_close(runner(mod, kind=kind)(at), value, 1e-10)
    assert_close(relay.compile(mod)(at), value, 1e-10)
    assert_close(relay.value_and_grad(mod, wrt=0)(at), (value, first), 1e-10)
    assert_close(runner(mod, autodiff.jvp(mod["main"], mod))(at, np.float64(1))[1], first, 1e-10)
    mod["main"] = autodiff.gradient(mod["main"], mod)
    assert_close(runner(mod)(at), (value, (first,)), 1e-10)


@pytest.mark.parametrize("name", ["a global", "chosen parameters", "descent in a loop"])
def test_it_is_stored_and_survives_every_pass(name):
    mod, at = infer_module(relay.transform.remove_unused_functions(module(CASES[name][0]))), 0.7
    assert "grad(" in astext(mod)
    assert_structural_equal(parse(astext(mod)), mod)
    assert_structural_equal(load_json(save_json(mod)), mod)
    expected = np.float64(CASES[name][1].subs(X, at))
    assert_close(pickle.loads(pickle.dumps(relay.compile(mod)))(at), expected, 1e-10)
    for step in PASSES.values():
        assert_close(runner(step(mod))(np.float64(at)), expected, 1e-10)


def test_a_polymorphic_entry_is_expanded_for_its_arguments():
    mod = module("def @main[A](%xs: List[A], %x: R) { (grad(sin)(%x).1.0, @length(%xs)) }")
    assert_close(runner(mod)(listed(1.0, 2.0), np.float64(0.3)), (np.cos(0.3), 2))


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("grad(%x)", "grad: expected a function"),
        ("grad(fn (%a: R) { %a }, wrt=[1])(%x)", "wrt: expected positions below 1"),
        ("grad(fn (%a: R) { %a }, wrt=[0, -1])(%x)", "twice"),
        ("grad(fn (%r: ref(R)) { ref_read(%r) })(ref(%x))", "has no derivative: leave it out"),
        ("grad(fn (%a: R) { () })(%x)", "no tensor to seed"),
        ("grad(fn (%a: R) { ((), %a) })(%x)", "no tensor to seed"),
        ("grad(@hd(Cons(sin, Nil)))(%x)", r"test.rly:2:.*known only at run time"),
        ("let %f = fn (%a: R) -> R { grad(%f)(%a).1.0 }; %f(%x)", "its own derivative"),
    ],
)
def test_refusals(body, message):
    with pytest.raises(RelayError, match=message):
        runner(module(f"def @main(%x: R) {{ {body} }}"))(np.float64(1))


def test_programs_may_still_use_the_name():
    mod = module("""type Kind { grad(R) }
    def @grad(%grad: R) { match (grad(%grad)) { grad(%x) => %x * %x } }
    def @main(%x: R) { @grad(%x) }""")
    assert runner(parse(astext(mod)))(np.float64(3)) == 9
    script = """import relaylite as r; x = r.var("x", shape=())
assert r.compile(r.Function([x], r.custom_op("grad", lambda a: a + a)(x)))(2.0) == 4"""
    subprocess.run([sys.executable, "-c", script], check=True)
