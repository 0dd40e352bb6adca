"""Products are batched, and their gradients too, if the weight is picked, transposed or tied."""

import numpy as np
import pytest
from helpers.vm_checks import HEADER, LIST, assert_matches_reference, load, normal, runs, tensor

import relaylite as relay

EXPERTS, ROWS = normal(3, 20, 20) / 4, normal(40, 1, 20)
CHOICES = {
    "given": "take(%ks, %i)",
    "computed": 'cast(argmax(strided_slice(tanh(%x), begin=[0, 0], end=[1, 3])), dtype="int32")',
}
PRODUCTS = {
    "dense": "nn.dense(%x, %w)",
    "plain": "nn.matmul(%x, %w)",
    "transposed": "nn.dense(%x, transpose(%w))",
    "twice": "nn.dense(tanh(nn.dense(%x, %w)), %w)",
    "beside another use": "nn.dense(%x, %w) * sum(%w)",
    "reshaped": "sum(nn.dense(repeat(%x, repeats=2, axis=1), reshape(%w, newshape=[10, 40])))",
    "of several rows": "nn.dense(concatenate((%x, tanh(%x))), %w)",
}


def mixture(choice="given", product="dense", table="%experts", mode="index", gradient=False):
    mod = relay.parse(
        f"""{HEADER}{LIST}
        def @main(%experts: {tensor(3, 20, 20)}, %rows: {tensor("?", 1, 20)},
                  %ks: {tensor("?", dtype="int32")}) {{
          let %table = {table};
          let %loop = fn (%i: int32, %total: float32) -> float32 {{
            if (%i < 0) {{ %total }} else {{
              let %x = tanh(nn.dense(take(%rows, %i, axis=0), take(%table, 1, axis=0)));
              let %w = take(%table, {CHOICES[choice]}, axis=0, mode="{mode}");
              %loop(%i - 1, %total + sum(sin({PRODUCTS[product]})))
            }}
          }};
          %loop(ndarray_size(%ks, dtype="int32") - 1, 0f)
        }}"""
    )
    if gradient:
        mod["main"] = relay.transform.gradient(mod["main"], mod, wrt=[0, 1])
    return mod


def indices(low=0, high=3, count=40):
    return np.random.default_rng(0).integers(low, high, count, "int32")


@pytest.mark.parametrize("choice", CHOICES)
def test_there_is_one_product_for_each_slice(choice):
    counts = runs(load(mixture(choice, gradient=True)), EXPERTS, ROWS, indices())
    assert counts["nn.dense"] + counts["nn.matmul"] <= 2 * (1 + 3) + 1


@pytest.mark.parametrize("table", ["%experts", "%experts * 0.5f"])
@pytest.mark.parametrize("product", PRODUCTS)
@pytest.mark.parametrize("choice", CHOICES)
def test_the_gradient_matches_the_reference(choice, product, table):
    mod = mixture(choice, product, table, gradient=True)
    assert_matches_reference(mod, EXPERTS, ROWS, indices())


@pytest.mark.parametrize(
    ("mode", "low", "high"), [("index", -3, 3), ("clip", -9, 9), ("wrap", -9, 9)]
)
def test_every_mode_picks_its_slice(mode, low, high):
    assert_matches_reference(mixture(mode=mode, gradient=True), EXPERTS, ROWS, indices(low, high))


def test_a_slice_that_nothing_picks_has_no_gradient_however_many_rows():
    rows, ks = normal(1500, 1, 20), indices(1, 3, 1500)
    assert_matches_reference(mixture(gradient=True), EXPERTS, rows, ks)
    _, (gradient, _) = load(mixture(gradient=True))(EXPERTS, rows, ks)
    assert not gradient.numpy()[0].any()


def test_an_index_out_of_range_is_refused():
    with pytest.raises(relay.ExecutionError, match="take: index 3 is out of range.* size 3"):
        load(mixture())(EXPERTS, ROWS, indices(3, 4))


def test_a_picked_result_shares_nothing_with_its_table():
    table = normal(2, 100, 100)
    pick = load(f"def @main(%t: {tensor(2, 100, 100)}, %k: int32) {{ take(%t, %k, axis=0) }}")
    result = np.asarray(pick(table, 1))
    assert (result == table[1]).all() and not np.shares_memory(result, table)


def by_transpose(w, x, k):
    return x @ w[0].T


def by_two_indices(w, x, k):
    return w.reshape(2, 2, 20, 20)[k, 1 - k] @ x


def tied_to_a_table(w, x, k):
    return w[0] @ (x + w[0][k]) + w[0][k + 2]


def by_einsum(w, x, k):
    return np.einsum("i,kij,j->k", x, w, x)


def between_vectors(w, x, k):
    return x @ w @ x


SPELLINGS = [by_transpose, by_two_indices, tied_to_a_table, by_einsum, between_vectors]


def loss_of(layer):
    def loss(w, rows):
        return sum(np.sin(layer(w, x, n % 2)).sum() for n, x in enumerate(rows))

    return loss


@pytest.mark.parametrize("layer", SPELLINGS)
def test_a_spelling_s_gradient_matches_differences(layer):
    w, toward = normal(2, 4, 20, 20, dtype="float64") / 4
    loss, rows = loss_of(layer), list(normal(30, 20, dtype="float64"))
    value, gradient = relay.value_and_grad(loss, wrt=0)(w, rows)
    slope = (loss(w + 1e-6 * toward, rows) - loss(w - 1e-6 * toward, rows)) / 2e-6
    np.testing.assert_allclose([value, (gradient * toward).sum()], [loss(w, rows), slope], 1e-6)


@pytest.mark.parametrize("rows", [1, 3])
@pytest.mark.parametrize(
    "logits", ["nn.matmul(%h, transpose(%table))", "nn.dense(%h, %table)"], ids=["T", "dense"]
)
def test_a_tied_table_s_gradient_is_one_product(logits, rows):
    mod = relay.parse(
        f"""{HEADER}{LIST}
        def @main(%table: {tensor(50, 24)}, %words: {tensor("?", rows, dtype="int32")}) {{
          let %loop = fn (%i: int32, %total: float32) -> float32 {{
            if (%i < 0) {{ %total }} else {{
              let %h = tanh(take(%table, take(%words, %i, axis=0), axis=0));
              %loop(%i - 1, %total + sum(sin({logits})))
            }}
          }};
          %loop(39, 0f)
        }}"""
    )
    mod["main"] = relay.transform.gradient(mod["main"], mod, wrt=[0])
    args = normal(50, 24) / 4, indices(0, 50, 40 * rows).reshape(40, rows)
    assert_matches_reference(mod, *args)
    counts = runs(load(mod), *args)
    assert counts["nn.matmul"] + counts.get("nn.dense", 0) == 3 and not counts.get("transpose")
