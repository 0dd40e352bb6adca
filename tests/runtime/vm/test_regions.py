"""Whole cells run as one node, and that changes no result, no fault and no batch."""

import numpy as np
import pytest
from helpers.vm_checks import HEADER, LIST, assert_matches_reference, load, normal, runs, tensor

import relaylite as relay

ROW, WEIGHT, INDICES = tensor(1, 6), tensor(6, 6), tensor("?", dtype="int32")


def test_a_cell_with_slices_broadcasts_a_reduction_and_several_results_is_one_node():
    text = f"""def @main(%z: {tensor(1, 18)}, %bias: {tensor(18)}, %c: {tensor(4, 6)}) {{
      let %gates = split(%z + %bias, indices_or_sections=3, axis=1);
      let %i = sigmoid(%gates.0);
      let %next = sum(%c * %i, axis=[0], keepdims=True) * tanh(%gates.1);
      (%i, %next, sigmoid(%gates.2) * tanh(%next), %i)
    }}"""
    args = normal(1, 18), normal(18), normal(4, 6)
    assert_matches_reference(text, *args)
    assert list(runs(load(text), *args).values()) == [1]


def test_a_running_total_does_not_chain_one_example_to_the_next():
    function = relay.compile(f"""{HEADER}{LIST}
    def @main(%xs: List[{ROW}], %total: {ROW}, %w: {WEIGHT}, %v: {WEIGHT}) -> {ROW} {{
      match (%xs) {{
        Nil => %total,
        Cons(%x, %rest) => {{
          let %h = tanh(nn.dense(%x, %w)) * 2f;
          @main(%rest, %total + %h + nn.dense(%h, %v), %w, %v)
        }},
      }}
    }}""")
    xs, w, v = normal(20, 1, 6), normal(6, 6), normal(6, 6).T.copy()
    h = np.tanh(xs @ w.T) * 2
    np.testing.assert_allclose(function(xs, xs[0], w, v), xs[0] + (h + h @ v.T).sum(0), atol=1e-4)
    assert runs(function, xs, xs[0], w, v)["nn.dense"] == 2


def test_matrices_of_any_height_that_share_a_weight_are_one_product_forward_and_backward():
    text = f"""{HEADER}
    def @main(%xs: List[{tensor("?", 6)}], %w: {WEIGHT}, %v: {WEIGHT}) {{
      @foldl(fn (%sum, %x) {{ %sum + sum(tanh(nn.dense(tanh(nn.dense(%x, %w)), %v))) }}, 0f, %xs)
    }}"""
    args = [normal(rows, 6) for rows in (1, 40, 200, 7, 90)], normal(6, 6), normal(6, 6).T.copy()
    counts = runs(relay.value_and_grad(text, wrt=["w", "v"]), *args)
    assert (counts["nn.dense"], counts["nn.matmul"]) == (2, 1 + 2)


@pytest.mark.parametrize("size", [5, 40_000])
def test_views_of_a_fused_result_and_operands_read_twice(size):
    text = f"""def @main(%x: {tensor(2, size)}, %w: {tensor(2, 2)}) {{
      let %a = nn.matmul(%w, %x);
      let %b = exp(%a) * 2f;
      let %rows = split(%b, indices_or_sections=2, axis=0);
      let %corner = strided_slice(%b, begin=[0, 0], end=[1, 1], strides=[1, 1]);
      (%b - %corner, (%b + %a) * %a, %rows.1 * %rows.0, reshape(%b, newshape=[-1]), %rows.1)
    }}"""
    assert_matches_reference(text, normal(2, size) / 3, normal(2, 2))


def test_a_known_zero_skips_its_part_of_a_region():
    text = f"""def @step(%h: {ROW}, %x: {ROW}, %w: {WEIGHT}) {{ tanh(nn.dense(%h * %x, %w) + %x) }}
    def @main(%n: int32, %h: {ROW}, %x: {ROW}, %w: {WEIGHT}) -> {ROW} {{
      if (%n == 0) {{ %h }} else {{
        @main(%n - 1, @step(if (%n == 3) {{ zeros_like(%h) }} else {{ %h }}, %x, %w), %x, %w)
      }}
    }}"""
    args = 3, normal(1, 6), normal(1, 6), normal(6, 6)
    assert_matches_reference(text, *args)
    assert runs(load(text), *args)["nn.dense"] == 2


def test_a_fault_in_a_region_names_its_own_line():
    function = load(f"""def @main(%x: {tensor("?")}, %y: {tensor("?")}, %i: {INDICES}) {{
      let %a = exp(%x) * %y;
      let %b = take(%a, %i, mode="fast");
      tanh(%b) + 1f
    }}""")
    with pytest.raises(relay.ExecutionError, match=r":3:\d+: in @main: multiply"):
        function(normal(3), normal(4), np.zeros(9, "int32"))
    with pytest.raises(relay.ExecutionError, match=r":4:\d+: in @main: take.*7"):
        function(normal(3), normal(3), np.full(9, 7, "int32"))


GREEDY = f"""{HEADER}{LIST}
def @pick(%x: {ROW}, %w: {WEIGHT}, %table: {tensor("?", 6)}) {{
  take(%table, argmax(nn.dense(%x, %w), axis=[1]), axis=0, mode="fast")
}}
def @main(%xs: List[{ROW}], %w: {WEIGHT}, %table: {tensor("?", 6)}) {{
  match (%xs) {{
    Nil => 0f,
    Cons(%x, %rest) => {{ let %unread = @pick(%x, %w, %table); @main(%rest, %w, %table) }},
  }}
}}"""


@pytest.mark.parametrize("end", ["0f", "@forever()", "match? (Cons(1f, Nil)) { Nil => 0f }"])
def test_a_check_on_deferred_indices_keeps_the_batch_and_is_never_lost(end):
    text = GREEDY.replace("Nil => 0f", f"Nil => {end}") + "def @forever() -> float32 { @forever() }"
    function, eye = relay.compile(text), np.eye(6, dtype="float32")
    if end == "0f":
        assert runs(function, eye[:, None], eye, eye)["nn.dense"] == 1
    with pytest.raises(relay.ExecutionError, match="in @pick: take.*5"):
        function(eye[:, None], eye, eye[:5])
