"""Deferred work: what runs together, what never runs, and that no order changes a result."""

import numpy as np
import pytest
from helpers.vm_checks import LIST, assert_matches_reference, load, normal, runs, tensor

import relaylite as relay
from relaylite.runtime import ConstructorValue

ROW, WEIGHT = tensor(1, 6), tensor(6, 6)
W, V = normal(6, 6) / 3, normal(6, 6).T.copy() / 2

TREES = f"""{LIST}
type Tree {{ Leaf({ROW}), Fork(Tree, Tree) }}
def @encode(%t: Tree, %w: {WEIGHT}, %v: {WEIGHT}) -> {ROW} {{
  match (%t) {{
    Leaf(%x) => tanh(nn.dense(%x, %w)),
    Fork(%a, %b) => tanh(nn.dense(@encode(%a, %w, %v) * @encode(%b, %w, %v), %v)),
  }}
}}
def @main(%ts: List[Tree], %w: {WEIGHT}, %v: {WEIGHT}) -> float32 {{
  match (%ts) {{ Nil => 0f, Cons(%t, %rest) => sum(@encode(%t, %w, %v)) + @main(%rest, %w, %v) }}
}}"""

SEQUENCE = f"""{LIST}
def @scan(%xs: List[{ROW}], %h: {ROW}, %w: {WEIGHT}, %v: {WEIGHT}) -> {ROW} {{
  match (%xs) {{
    Nil => %h,
    Cons(%x, %rest) => @scan(%rest, tanh(nn.dense(%x, %w) + nn.dense(%h, %v)), %w, %v),
  }}
}}
def @main(%xs: List[{ROW}], %w: {WEIGHT}, %v: {WEIGHT}) {{
  sum(@scan(%xs, zeros(shape=[1, 6], dtype="float32"), %w, %v))
}}"""


def parsed(text, *, gradient=False):
    mod = relay.parse('#[version = "0.0.5"]' + text)
    if gradient:
        mod["main"] = relay.transform.gradient(mod["main"], mod, wrt=[1, 2])
    return mod


def made(constructor, *fields):
    return ConstructorValue(constructor.tag, fields, constructor)


def listed(mod, items):
    _, cons, nil = mod.get_type("List")
    value = made(nil)
    for item in items:
        value = made(cons, item, value)
    return value


def full_trees(mod, count, height):
    _, leaf, fork = mod.get_type("Tree")
    level = [made(leaf, row) for row in normal(count << height, 1, 6)]
    for _ in range(height):
        level = [made(fork, a, b) for a, b in zip(level[::2], level[1::2], strict=True)]
    return listed(mod, level)


def test_the_nodes_of_one_height_in_all_trees_are_one_product():
    mod = parsed(TREES)
    trees = full_trees(mod, 5, 3)
    assert runs(load(mod), trees, W, V)["nn.dense"] == 4
    assert runs(load(mod, batching=False), trees, W, V)["nn.dense"] == 5 * 15


def test_each_weight_s_gradient_is_one_product():
    mod = parsed(TREES, gradient=True)
    counts = runs(load(mod), full_trees(mod, 5, 3), W, V)
    assert counts["nn.dense"] + counts["nn.matmul"] == 4 + 3 + 2


def test_a_bias_s_gradient_does_not_hold_up_the_products_behind_a_split():
    wide, bias = tensor(12, 6), tensor(12)
    mod = parsed(
        f"""{LIST}
        type Tree {{ Leaf({ROW}), Fork(Tree, Tree) }}
        def @gated(%gate: {ROW}, %x: {ROW}) -> {ROW} {{ sigmoid(%gate) * tanh(%x) }}
        def @encode(%t: Tree, %w: {wide}, %b: {bias}) -> {ROW} {{
          match (%t) {{
            Leaf(%x) => %x,
            Fork(%l, %r) => {{
              let %kids = @encode(%l, %w, %b) + @encode(%r, %w, %b);
              let %gates = split(nn.dense(%kids, %w) + %b, indices_or_sections=2, axis=1);
              @gated(%gates.0, %gates.1)
            }},
          }}
        }}
        def @main(%ts: List[Tree], %w: {wide}, %b: {bias}) -> float32 {{
          match (%ts) {{
            Nil => 0f,
            Cons(%t, %rest) => sum(@encode(%t, %w, %b)) + @main(%rest, %w, %b),
          }}
        }}""",
        gradient=True,
    )
    counts = runs(load(mod), full_trees(mod, 5, 3), normal(12, 6), normal(12))
    assert counts["nn.dense"] + counts["nn.matmul"] == 3 + 2 + 1


def test_a_total_in_a_reference_gathers_its_terms():
    text = f"""{LIST}
    def @add(%xs: List[{ROW}], %total: ref({ROW}), %w: {WEIGHT}) -> {ROW} {{
      match (%xs) {{
        Nil => ref_read(%total),
        Cons(%x, %rest) => {{
          let %term = @term(%x, %w);
          ref_write(%total, ref_read(%total) + %term);
          @add(%rest, %total, %w)
        }},
      }}
    }}
    def @term(%x: {ROW}, %w: {WEIGHT}) {{ tanh(nn.dense(%x, %w)) }}
    def @main(%xs: List[{ROW}], %start: {ROW}, %w: {WEIGHT}) {{ @add(%xs, ref(%start), %w) }}"""
    mod = parsed(text)
    arguments = listed(mod, normal(32, 1, 6)), normal(1, 6), W
    assert_matches_reference(mod, *arguments)
    assert runs(load(mod), *arguments)["add"] == 2


def test_a_sequence_s_inputs_are_one_product_and_its_zero_state_none():
    mod = parsed(SEQUENCE)
    assert runs(load(mod), listed(mod, normal(10, 1, 6)), W, V)["nn.dense"] == 1 + 9


@pytest.mark.parametrize("gradient", [False, True])
@pytest.mark.parametrize(("count", "height"), [(1, 0), (3, 2), (9, 6)])
def test_trees_match_the_reference(count, height, gradient):
    mod = parsed(TREES, gradient=gradient)
    assert_matches_reference(mod, full_trees(mod, count, height), W, V)


def test_a_sequence_longer_than_the_deferred_work_matches_a_loop_in_numpy():
    mod, rows = parsed(SEQUENCE, gradient=True), normal(15000, 1, 6).astype(float) / 4
    w, v = W.astype(float), V.astype(float) / 2
    states = [np.zeros((1, 6))]
    for x in rows[::-1]:
        states.append(np.tanh(x @ w.T + states[-1] @ v.T))
    dh, dw = np.ones((1, 6)), 0
    for x, h in zip(rows, states[:0:-1], strict=True):
        dz = dh * (1 - h * h)
        dw, dh = dw + dz.T @ x, dz @ v
    value, gradients = load(mod)(listed(mod, rows.astype("float32")), W, V / 2)
    np.testing.assert_allclose(value, states[-1].sum(), atol=1e-4)
    np.testing.assert_allclose(gradients[0], dw, atol=1e-4)


def test_more_weights_than_the_scheduler_tells_apart():
    x = relay.var("x", shape=(1, 6))
    weights = [relay.var(f"w{n}", shape=(6, 6)) for n in range(80)]
    a, b = x, -x
    for weight in [*weights, *weights[::-1]]:
        a, b = relay.tanh(relay.nn.dense(b, weight)) + x, relay.nn.dense(a * b, weight)
        b = relay.tanh(b)
    mod = relay.IRModule.from_expr(relay.Function([x, *weights], relay.Tuple([a, b])))
    assert_matches_reference(mod, normal(1, 6), *normal(80, 6, 6) / 5)


def test_a_branch_on_deferred_work_waits_for_it():
    text = f"""def @main(%n: int32, %x: {ROW}, %w: {WEIGHT}) -> {ROW} {{
      let %y = tanh(nn.dense(%x, %w));
      let %next = if (sum(%y) > 0f) {{ %y - 0.5f }} else {{ %x + %y }};
      if (%n == 0) {{ %x }} else {{ @main(%n - 1, %next, %w) }}
    }}"""
    assert_matches_reference(text, 12, normal(1, 6), W)


def test_a_value_that_is_still_needed_is_not_overwritten():
    text = f"""def @main(%x: {ROW}, %w: {WEIGHT}) {{
      let %a = nn.dense(%x, %w);
      let %halves = split(%a, indices_or_sections=2, axis=1);
      let %outer = nn.dense(transpose(%x), transpose(%a));
      let %once = %w + %outer;
      let %r = ref(exp(%x));
      let %old = ref_read(%r);
      ref_write(%r, ref_read(%r) + %a);
      (exp(%a), %halves.0 * 2f, %halves.1, %once + %outer, %once, %outer, %old, ref_read(%r))
    }}"""
    assert_matches_reference(text, normal(1, 6), W)


def test_a_lookup_s_gradient_makes_one_table_however_many_lookups():
    table = normal(5000, 8)
    text = f"""def @main(%n: int32, %t: {tensor(5000, 8)}) -> float32 {{
      if (%n == 0) {{ 0f }} else {{ sum(take(%t, %n / 2, axis=0)) + @main(%n - 1, %t) }}
    }}"""
    mod = parsed(text)
    mod["main"] = relay.transform.gradient(mod["main"], mod, wrt=[1])
    assert_matches_reference(mod, 20, table)
    assert load(mod).profile(200, table).peak_tensor_bytes < 1.1 * table.nbytes


def test_a_shared_weight_s_gradient_does_not_undo_checkpoints():
    def peak(every):
        x, w = relay.var("x", shape=(600, 6)), relay.var("w", shape=(6, 6))
        y = x
        for count in range(1, 65):
            y = y + relay.tanh(relay.nn.dense(y, w))
            y = y if count % every else relay.annotation.checkpoint(y)
        function = relay.transform.gradient(relay.Function([x, w], y))
        return load(relay.IRModule.from_expr(function)).profile(normal(600, 6), W).peak_tensor_bytes

    assert peak(8) < peak(100) / 3


def test_the_profile_prints_as_a_table_and_marks_numpy():
    relay.custom_op("test.running", lambda x: x.cumsum(1))
    function = load(f"def @main(%x: {ROW}) {{ test.running(exp(%x)) }}")
    text = str(function.profile(normal(1, 6)))
    assert "test.running (NumPy)" in text
    assert "exp  " in text
    with pytest.raises(relay.RelayError, match="only the VM"):
        load(f"def @main(%x: {ROW}) {{ %x }}", "reference").profile(normal(1, 6))


def test_a_tail_call_is_a_jump_and_a_sum_with_zero_is_nothing():
    text = f"""def @main(%n: int32, %x: {ROW}) -> {ROW} {{
      if (%n == 0) {{ %x }} else {{ @main(%n - 1, zeros_like(%x) + %x) }}
    }}"""
    listing = load(text)._only[0].disassemble()
    assert "TAIL_CALL" in listing
    assert "APPLY" not in listing


@pytest.mark.parametrize("gradient", [False, True])
def test_a_weight_s_panels_serve_every_level_of_a_wide_recurrence(gradient):
    """Wide enough for several strips and blocks, with a ragged edge to each."""
    mod = parsed(TREES.replace("6", "403"), gradient=gradient)
    _, leaf, fork = mod.get_type("Tree")
    rows, trees = iter(normal(40, 1, 403)), []
    for height in (1, 2, 2, 3, 3, 4, 5, 7):
        trees.append(made(leaf, next(rows)))
        for _ in range(height):
            trees[-1] = made(fork, trees[-1], made(leaf, next(rows)))
    weight = normal(403, 403) / 10
    assert_matches_reference(mod, listed(mod, trees), weight, weight.T.copy())
