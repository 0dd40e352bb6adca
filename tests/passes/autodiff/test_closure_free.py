"""Gradients without closures: their values against differences, and what they are made of."""

import numpy as np
import pytest
from helpers.deep_programs import GRADIENT_SHAPES, POINT, Subject, evaluate
from helpers.derivative_programs import PROGRAMS, TREE, U, W, load
from helpers.derivatives import (
    Made,
    assert_close,
    direction,
    dot,
    listed,
    made,
    module,
    over,
    runner,
    slope,
)

import relaylite as relay
from relaylite.formats import astext, parse
from relaylite.ir.equality import assert_structural_equal
from relaylite.ir.expr import Call, Function, GlobalVar, If, Let, Match, RefCreate
from relaylite.ir.traversal import children, post_order
from relaylite.passes.autodiff.closure_free import closure_free_gradient, closure_free_pullback
from relaylite.passes.autodiff.pipeline import gradient_module

#: These keep a reference as a value, or have types without end.
GENERAL = {
    "references",
    "a reference to a function",
    "references in a data type",
    "polymorphic recursion",
    "a nested data type",
    "mutually nested data types",
    "closures in a list in a reference",
    "recursion through a reference",
    "a reference chosen at run time",
}
FOR = """def @for[S](%i: int32, %end: int32, %state: S, %body: fn (int32, S) -> S) -> S {
  if (%i < %end) { @for(%i + 1, %end, %body(%i, %state), %body) } else { %state }
}"""
ANY = "Tensor[(?), float64]"
MINORS = """def @without(%xs: List[R], %j: int32) -> List[R] {
  match? (%xs) { Cons(%x, %r) => if (%j == 0) { %r } else { Cons(%x, @without(%r, %j - 1)) } }
}
def @det(%rows: List[List[R]]) -> R {
  match (%rows) {
    Nil => 1f64,
    Cons(%row, %below) => @foldl(fn (%s: (R, R, int32), %a: R) {
      let %minor = @map(fn (%other) { @without(%other, %s.2) }, %below);
      (%s.0 + %s.1 * %a * @det(%minor), -%s.1, %s.2 + 1)
    }, (0f64, 1f64, 0), %row).0,
  }
}"""
MATRIX = listed(listed(*U), listed(*W), listed(0.2, 1.4, -0.6))
N = np.int32(4)

#: Each reaches a part of the transform that the general programs do not.
LOOPS = {
    "a sum over two ranges": (
        f"""def @main(%x: {ANY}) {{ @for(0, 3, 0f64, fn (%i, %outer) {{
          @for(0, %i, %outer, fn (%j, %total) {{ %total - sin(take(%x, %i) * take(%x, %j)) }})
        }}) }}""",
        U,
    ),
    "a sum that is sometimes skipped, and sometimes restarted": (
        """def @main(%x: V) { @for(0, 3, (0f64, 1f64), fn (%i, %s: (R, R)) {
          let %a = take(%x, %i);
          (if (%a > 0f64) { %s.0 + %a * %s.1 } else { %s.0 },
           if (%i == 1) { %a } else { %s.1 + %a })
        }).0 }""",
        U,
    ),
    "updates in place": (
        f"""def @main(%x: {ANY}) {{ sin(@for(1, 3, %x, fn (%i, %y) {{
          let %cell = take(%y, %i - 1) * take(%y, %i) * take(%x, 0);
          scatter(%y, reshape(%i, newshape=[1]), reshape(%cell, newshape=[1]), axis=0)
        }})) }}""",
        U,
    ),
    "a state that grows": (
        f"""def @main(%x: {ANY}, %y: V) {{
          @for(0, 3, %x, fn (%i, %s: {ANY}) {{ concatenate((sin(%s) * sum(%y), %x + %y)) }})
        }}""",
        U[:1],
        W,
    ),
    "parameters that change places": (
        """def @main(%a: R, %b: R, %c: R, %n: int32) -> R {
          if (%n == 0) { %a * %c } else { @main(%b, sin(%a * %c), %c, %n - 1) }
        }""",
        0.3,
        0.8,
        1.2,
        N,
    ),
    "several turns and exits": (
        """def @main(%x: R, %i: int32, %stride: int32) -> R {
          let %y = sin(%x) * cast(%i, dtype="float64");
          if (%i > 14) { %y * %x } else { if (%y > 40f64) { %x } else {
            if (%y > 0f64) { @main(%y, %i + %stride, %stride) }
            else { @main(%x + %y, %i + 1, %stride) }
          } }
        }""",
        0.7,
        np.int32(1),
        N,
    ),
    "a loop that also recurs": (
        """def @main(%x: R, %n: int32) -> R {
          if (%n <= 0) { sin(%x) } else { @main(%x * @main(%x + 1f64, %n - 2), %n - 1) }
        }""",
        0.7,
        N,
    ),
    "a determinant": (MINORS + "def @main(%m: List[List[R]]) { @det(%m) }", MATRIX),
    "a function of a determinant": (
        MINORS + "def @main(%m: List[List[R]]) { sin(@det(%m)) }",
        MATRIX,
    ),
    "a determinant by recursion alone": (
        MINORS
        + """def @expand(%row: List[R], %j: int32, %below: List[List[R]]) -> R {
          match (%row) { Nil => 0f64, Cons(%a, %rest) => {
            %a * @main(@map(fn (%other) { @without(%other, %j) }, %below))
              - @expand(%rest, %j + 1, %below)
          } }
        }
        def @main(%m: List[List[R]]) -> R {
          match (%m) { Nil => 1f64, Cons(%row, %below) => @expand(%row, 0, %below) }
        }""",
        MATRIX,
    ),
    "a list that is read by index, twice": (
        """def @main(%xs: List[R]) {
          @for(0, 2, 1f64, fn (%i, %p) { %p * @nth(%xs, %i) + @nth(%xs, %i + 1) * @hd(%xs) })
        }""",
        listed(*U, *W),
    ),
    "a reference that a loop and a branch write": (
        """def @main(%x: R, %n: int32) {
          let %r = ref(%x);
          @for(0, %n, (), fn (%i, %u) {
            if (%i == 2) { () } else { ref_write(%r, sin(ref_read(%r)) * %x) }
          });
          ref_read(%r)
        }""",
        1.3,
        N,
    ),
    "work that is the same throughout a recursion": (
        """def @walk(%t: Tree[R], %w: V) -> R {
          match (%t) { Rose(%x, %kids) => {
            let %parts = split(exp(%w), indices_or_sections=3);
            sin(sum(%parts.0) * %x + @foldl(fn (%s, %kid) {
              %s * sum(sin(%w)) + @walk(%kid, %w)
            }, sum(%parts.2), %kids))
          } }
        }
        def @main(%t: Tree[R], %w: V) { @for(0, 2, 1f64, fn (%i, %p) { %p * @walk(%t, %w) }) }""",
        TREE,
        W,
    ),
    "one part of a split": (
        f"""def @main(%x: {ANY}, %n: int32) {{
          let %parts = split(concatenate((%x, sin(%x), %x * %x)), indices_or_sections=3);
          if (%n > 9) {{ %parts.0 }} else {{ exp(%parts.1) }}
        }}""",
        U,
        N,
    ),
}


def program(name):
    if name in PROGRAMS:
        return load(name)
    source, *point = LOOPS[name]
    return module(FOR + source), over(lambda a: a, tuple(point))


def derived(source, wrt=None):
    return closure_free_gradient(module(FOR + source), "main", wrt)


def nodes(mod):
    return [node for function in mod.functions.values() for node in post_order(function.body)]


def has_closures(mod):
    values = [arg for node in nodes(mod) if isinstance(node, Call) for arg in node.args]
    return any(isinstance(x, GlobalVar) for x in values) or any(
        isinstance(node, Function | RefCreate) for node in nodes(mod)
    )


def new_cases(mod):
    """The fields of each constructor that the gradient added, other than for adjoints."""
    added = [t for header, t in mod.type_definitions.items() if header not in module("")]
    return [
        list(map(str, c.inputs))
        for t in added
        if "adjoint" not in t.header.name_hint
        for c in t.constructors
    ]


def loss_slope(function, point, toward):
    change = slope(function, point, toward)
    while isinstance(change, tuple) and not isinstance(change, Made):
        change = change[0]
    return dot(change, over(np.ones_like, change))


@pytest.mark.parametrize("name", [*PROGRAMS, *LOOPS])
def test_against_differences(name):
    mod, point = program(name)
    found, original, toward = gradient_module(mod, "main"), runner(mod), direction(point, 0)
    assert name in GENERAL or not has_closures(found)
    for kind in ("reference", "vm"):
        value, gradients = runner(found, kind=kind)(*point)
        assert_close(value, original(*point), 1e-12)
        assert_close(dot(gradients, toward), loss_slope(original, point, toward))


@pytest.mark.parametrize("name", ["a tree model", "branches", "a ragged list", *LOOPS])
def test_it_prints_and_is_differentiated_again(name):
    mod, point = program(name)
    first = gradient_module(mod, "main")
    assert_structural_equal(parse(astext(first)), first)
    params = [param.fresh() for param in first["main"].params]
    call = first.define("first", first["main"])(*params)
    first["main"] = Function(params, relay.TupleGetItem(call, 1))
    second, toward = closure_free_gradient(first, "main", None), direction(point, 1)
    assert not has_closures(second)
    _, gradients = runner(second)(*point)
    assert_close(dot(gradients, toward), loss_slope(runner(first), point, toward), 1e-5)


@pytest.mark.parametrize(
    "source",
    [
        "def @main(%x: R, %y: R) { sin(if (%x < %y) { %x * %y } else { exp(%x) }) }",
        "def @main(%xs: List[R], %w: R) { @foldl(fn (%h, %x) { tanh(%h * %w + %x) }, 0f64, %xs) }",
        PROGRAMS["a tree model"][0],
    ],
    ids=["if", "foldl", "tree recursion"],
)
def test_no_closure_and_no_reference_is_left(source):
    mod = module(source)
    assert not has_closures(relay.value_and_grad(mod)._mod)
    mod["main"] = relay.transform.gradient(mod["main"], mod)
    assert has_closures(mod)


def test_a_loop_gives_two_loops_and_records_nothing_that_is_steady_or_counted():
    mod = derived("""def @main(%x: R, %k: R, %n: int32) {
      @for(0, %n, %x, fn (%i, %y) { sin(%y) * exp(%k) * cast(%i + 1, dtype="float64") })
    }""")
    turn = max(new_cases(mod), key=len)
    assert turn[1:] == ["float64", "float64"]  # y and its sine
    for var, function in mod.functions_items():
        calls = {node for node in post_order(function) if isinstance(node, Call) and node.op is var}
        assert len(calls) == (var.name_hint != "main")
        ends = [function.body]
        for end in ends:
            if isinstance(end, Let | If | Match):
                ends += children(end)[1:]
        assert calls <= set(ends)


def test_what_is_the_same_at_each_call_is_done_once():
    mod = derived(LOOPS["work that is the same throughout a recursion"][0])
    for var, function in mod.functions_items():
        assert ("exp" in relay.analysis.count_ops(function)) == (var.name_hint == "main")


def test_an_update_records_no_tensor():
    fields = {field for case in new_cases(derived(LOOPS["updates in place"][0])) for field in case}
    assert "float64" in fields and not any(field.startswith("Tensor") for field in fields)


def test_a_sum_needs_no_record():
    assert new_cases(derived(LOOPS["a sum over two ranges"][0])) == []


@pytest.mark.parametrize("name", [name for name in LOOPS if "determinant" in name])
def test_a_determinant_keeps_no_record_of_its_minors(name, monkeypatch):
    matrix = np.random.default_rng(0).normal(size=(8, 8))
    function = relay.value_and_grad(program(name)[0], wrt=0)
    monkeypatch.setattr("relaylite.runtime.vm.limits.heap_bytes", 12 << 20)
    _, found = function(matrix.tolist())
    det = np.linalg.det(matrix)
    expected = det * np.linalg.inv(matrix).T * (np.cos(det) if "function" in name else 1)
    np.testing.assert_allclose(found, expected, rtol=1e-7)


@pytest.mark.parametrize(
    "body",
    [
        "let %r = sqrt(%x); if (%n > 9) { %r } else { %x }",
        "@for(0, %n, (%x, %x), fn (%i, %s: (R, R)) { (%s.0, sqrt(%s.1) + %s.0) }).0",
        "@for(0, %n, (%x, 0f64), fn (%i, %s: (R, R)) { (%s.0 + %s.1 * 0f64, sqrt(%s.0 + 3f64 - "
        'cast(%i, dtype="float64"))) }).0',
        "@nth(@map(fn (%y) { if (%y < 1f64) { sqrt(%y) } else { %y } }, "
        "Cons(%x, Cons(%x + 1f64, Nil))), %n - 3)",
        "@for(0, %n - 4, %x, fn (%i, %y) { %y * %r })".replace("@for", "let %r = log(%x); @for"),
    ],
    ids=["a branch", "a state", "the last turn", "an element", "a loop of no turns"],
)
def test_a_value_that_the_path_never_used_has_no_backward_step(body):
    mod = derived(f"def @main(%x: R, %n: int32) {{ {body} }}", [0])
    assert runner(mod)(np.float64(0), N)[1][0] == 1


def test_effects_run_once_and_in_order():
    seen = []
    note = relay.custom_op(
        "note_in_order", lambda x: seen.append(float(x)) or x, lambda dy, y, x: [dy]
    )
    relay.op.register_stateful("note_in_order", True)
    assert note.__name__ == "note_in_order"
    mod = module(f"""{FOR} def @main(%x: R) {{ @for(0, 2, 0f64, fn (%i, %total) {{
      let %first = @for(0, 1, 0f64, fn (%j, %t) {{ %t + note_in_order(%x) }});
      note_in_order(2f64);
      %total + %first + annotation.checkpoint(sin(note_in_order(%x + 2f64)))
    }}) }}""")
    _, (found,) = runner(closure_free_gradient(mod, "main", None))(np.float64(1))
    assert seen == [1, 2, 3, 1, 2, 3]
    assert_close(found, 2 + 2 * np.cos(3.0))


def test_a_checkpoint_records_only_what_enters_it():
    step = "tanh(tanh(tanh(%h * %w) * %w) * %w)"
    loop = "def @main(%w: V, %n: int32) {{ @for(0, %n, %w, fn (%i, %h) {{ {} }}) }}"
    kept, marked = (derived(loop.format(body)) for body in (step, f"annotation.checkpoint({step})"))
    assert [max(map(len, new_cases(mod))) for mod in (kept, marked)] == [5, 2]


def test_backward_steps_are_placed_at_their_forward_step():
    mod = module("def @main(%x: R) {\n  let %y = sin(%x);\n  log(%y)\n}")
    calls = [x for x in nodes(closure_free_gradient(mod, "main", None)) if isinstance(x, Call)]
    lines = {call.op.name: call.span.line for call in calls}
    assert lines["cos"] == lines["sin"] == lines["log"] - 1 == lines["divide"] - 1


@pytest.mark.parametrize("shape", GRADIENT_SHAPES)
def test_the_gradient_grows_no_faster_than_the_program(shape):
    build, sizes = GRADIENT_SHAPES[shape][0], []
    for subject in (Subject(build, 6), Subject(build, 24)):
        mod = closure_free_gradient(subject.typed, "main", None)
        value, (found,) = evaluate(mod)
        assert (value.numpy(), found.numpy()) == (subject.factor * POINT, subject.factor)
        sizes.append(len(nodes(mod)))
    assert sizes[1] <= (1 if shape == "known loop" else 5) * sizes[0]


def test_a_gradient_has_the_form_of_its_parameter():
    source = """type Shape { Dot(int32), Line(V, Shape), Both(Shape, Shape) }
    def @main(%s: Shape) -> R { match (%s) { Both(Line(%v, _), _) => sum(%v * %v), _ => 0f64 } }"""
    point = made("Both", made("Line", U, made("Dot", N)), made("Line", W, made("Dot", N)))
    _, (found,) = runner(derived(source))(point)
    dot_ = made("Dot", 0)
    assert_close(found, made("Both", made("Line", 2 * U, dot_), made("Line", 0 * W, dot_)))


def test_a_pullback_takes_the_cotangent_later():
    mod = module(f"""{FOR} def @f(%x: V, %k: R) {{
      @for(0, 3, (%x, %k), fn (%i, %s: (V, R)) {{ (sin(%s.0 * %s.1), %s.1 * %k) }})
    }}""")
    point, cotangent = (U, np.float64(0.9)), (W, np.float64(-0.4))
    both, toward = closure_free_pullback(mod, "f", None), direction(point, 2)
    text = "def @main(%x: V, %k: R, %dy: (V, R)) { @f(%x, %k).1(%dy) }"
    text = text.replace("V", "Tensor[(3), float64]").replace("R", "float64")
    found = runner(parse('#[version = "0.0.5"]\n' + text, "caller", both))(*point, cotangent)
    assert_close(dot(found, toward), dot(slope(runner(mod, "f"), point, toward), cotangent))


def test_dropout_is_warned_of_once():
    source = "def @main(%x: V) {{ nn.dropout(nn.dropout(%x, rate={0}).0, rate={0}).0 }}"
    with pytest.warns(UserWarning, match=r"test.rly:2:.*nn.dropout.*random.uniform") as caught:
        relay.value_and_grad(module(source.format(0.5)))(U)
    assert len(caught) == 1 and caught[0].filename == __file__
    with np.testing.assert_no_warnings():
        relay.value_and_grad(module(source.format(0.0)))


@pytest.mark.parametrize(
    "terms", ["sum(cos(%x)) + sum(%late(%y))", "sum(%late(%y)) + sum(cos(%x))"]
)
def test_like_calls_may_have_an_open_size_in_one_result_only(terms):
    source = f"""def @main(%x: V, %y: V) {{
      let %late = fn (%z) -> {ANY} {{ cos(%z) }};
      {terms}
    }}"""
    _, gradients = runner(derived(source))(U, W)
    assert_close(gradients, (-np.sin(U), -np.sin(W)))
