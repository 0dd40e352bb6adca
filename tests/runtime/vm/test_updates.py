"""An update of a tensor that nothing else holds is in place, forward and backward."""

import numpy as np
import pytest
from helpers.vm_checks import assert_matches_reference

import relaylite as relay

SIZE, STEPS = 100_000, 20
AT = "reshape(%i, newshape=[1])"
SEVERAL = f'{AT} + arange(0, 3, 1, dtype="int32")'


def shifted(table, i, w, count=1):
    table[i : i + count] = table[i + 1 : i + 1 + count] * w


def added(table, i, w):
    table[i + 1] += table[i] * w


def swapped(table, i, w):
    table[i], table[i + 1] = table[i + 1] * w, table[i]


#: name -> one step on `%t`, and the same in NumPy
UPDATES = {
    "scatter": (f"scatter(%t, {AT}, take(%t, {AT} + 1) * %w, axis=0)", shifted),
    "scatter_add": (f"scatter_add(%t, {AT} + 1, gather(%t, {AT}, axis=0) * %w, axis=0)", added),
    "scatter_nd": (
        f"let %k = {SEVERAL}; scatter_nd(%t, expand_dims(%k, axis=0), take(%t, %k + 1) * %w)",
        lambda table, i, w: shifted(table, i, w, 3),
    ),
    "strided_set": (
        f"""let %one = ones_like({AT});
        let %part = dyn.strided_slice(%t, {AT} + 1, {AT} + 3, %one);
        strided_set(%t, %part * %w, {AT}, {AT} + 2, %one)""",
        lambda table, i, w: shifted(table, i, w, 2),
    ),
    "a read after the write": (
        f"""let %u = scatter(%t, {AT}, take(%t, {AT} + 1) * %w, axis=0);
        scatter(%u, {AT} + 1, take(%t, {AT}), axis=0)""",
        swapped,
    ),
}


@pytest.mark.parametrize("size", [SIZE, "?"])
@pytest.mark.parametrize("name", UPDATES)
def test_a_loop_of_updates_holds_one_table_at_a_time(name, size):
    (step, in_numpy), kind = UPDATES[name], f"Tensor[({size}), float64]"
    text = f"""#[version = "0.0.5"]
    def @steps(%i: int32, %t: {kind}, %w: float64) -> {kind} {{
      if (%i == {STEPS}) {{ %t }} else {{ let %next = ({step}); @steps(%i + 1, %next, %w) }}
    }}
    def @main(%t: {kind}, %w: float64) {{ sum(@steps(0, %t, %w)) }}"""
    table = np.random.default_rng(0).normal(size=SIZE)
    before = table.copy()

    def expected(w):
        values = table.copy()
        for i in range(STEPS):
            in_numpy(values, i, w)
        return values.sum()

    forward, both = relay.compile(text), relay.value_and_grad(text, wrt="w")
    value, slope = both(table, 0.5)
    np.testing.assert_allclose([forward(table, 0.5), value], expected(0.5))
    np.testing.assert_allclose(slope, (expected(0.5001) - expected(0.4999)) / 0.0002, 1e-5)
    np.testing.assert_array_equal(table, before)
    assert forward.profile(table, 0.5).peak_tensor_bytes < 1.5 * table.nbytes
    assert both.profile(table, 0.5).peak_tensor_bytes < 2.5 * table.nbytes


def test_the_closures_of_the_gradient_pass_keep_a_shape_and_not_each_table():
    kind = "Tensor[(?), float64]"
    mod = relay.parse(f"""#[version = "0.0.5"]
    def @steps(%i: int32, %t: {kind}, %w: float64) -> {kind} {{
      if (%i == {STEPS}) {{ %t }} else {{ @steps(%i + 1, {UPDATES["scatter"][0]}, %w) }}
    }}
    def @main(%t: {kind}, %w: float64) {{ sum(@steps(0, %t, %w)) }}""")
    mod["main"] = relay.transform.gradient(mod["main"], mod)
    function, table = relay.compile(mod), np.arange(SIZE, dtype="float64")
    assert function(table, 0.5)[1][1] == table[1 : STEPS + 1].sum()
    assert function.profile(table, 0.5).peak_tensor_bytes < 5 * table.nbytes


@pytest.mark.parametrize("size", [SIZE, "?"])
@pytest.mark.parametrize("name", ["scatter", "scatter_add", "scatter_nd", "strided_set"])
def test_the_output_of_the_gradient_pass_updates_in_place_both_ways(name, size):
    kind = f"Tensor[({size}), float64]"
    mod = relay.parse(f"""#[version = "0.0.5"]
    def @steps(%i: int32, %t: {kind}, %w: float64) -> {kind} {{
      if (%i == {STEPS}) {{ %t }} else {{ @steps(%i + 1, ({UPDATES[name][0]}), %w) }}
    }}
    def @main(%t: {kind}, %w: float64) {{ take(@steps(0, %t, %w), 3) }}""")
    mod["main"] = relay.transform.gradient(mod["main"], mod, wrt=["w"])
    table = np.random.default_rng(0).normal(size=SIZE)
    assert_matches_reference(mod, table, 0.5)
    assert relay.compile(mod).profile(table, 0.5).peak_tensor_bytes < 1.5 * table.nbytes


@pytest.mark.parametrize("other", ["%r", "ref(%x)"])
def test_a_reference_keeps_its_content_for_whatever_reads_it_before_the_write(other):
    text = f"""def @add(%r: ref(float32), %s: ref(float32)) {{
      let %old = ref_read(%r);
      ref_write(%s, %old * 2f);
      let %again = ref_read(%r);
      let %aliased = ref_read(%s);
      ref_write(%r, %old + %again + %aliased);
      let %last = ref_read(%r);
      let %called = @get(%s);
      ref_write(%r, %last * %called)
    }}
    def @get(%r: ref(float32)) {{ ref_read(%r) }}
    def @main(%x: float32) {{ let %r = ref(%x); @add(%r, {other}); ref_read(%r) }}"""
    assert_matches_reference(text, 1.5)


def test_zeros_of_either_sign_are_different_bounds():
    function = relay.compile("""#[version = "0.0.5"]
    def @main(%x: Tensor[(20), float32]) {
      (clip(%x, a_min=0f, a_max=1f), clip(%x, a_min=-0f, a_max=1f))
    }""")
    assert [np.signbit(x).all() for x in function(-np.ones(20, "float32"))] == [False, True]
