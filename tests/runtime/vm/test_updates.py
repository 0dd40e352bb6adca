"""An update of a tensor that nothing else holds is in place, forward and backward."""

import numpy as np
import pytest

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
