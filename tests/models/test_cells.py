"""A `Network` in a notebook: a cell that runs again replaces what it defined, and nothing else."""

import ast
import copy

import numpy as np
import pytest

import relaylite as relay
from relaylite.models import Linear, Network, TreeLSTM, second

X = np.array([[1, -2]], "float32")
MAIN = """
@net.function(net.row(2))
def main(x):
    return {}
"""


@pytest.fixture(params=["whole cells", "a statement at a time, as IPython does"])
def cell(request):
    def run(source):
        statements = ast.parse(source).body
        for part in [statements] if request.param == "whole cells" else [[s] for s in statements]:
            exec(compile(ast.Module(part, []), "<cell>", "exec"), run.names)

    run.net = Network()
    run.names = {"net": run.net, "relay": relay, "second": second}
    run.names |= {"Linear": Linear, "TreeLSTM": TreeLSTM}
    return run


def result(cell, argument=X):
    return relay.compile(cell.net.module(cell.names["main"]))(argument, *cell.net.weights.values())


def through(cell, *layers):
    return np.linalg.multi_dot([X, *(cell.net.weights[f"{n}_weight"].T for n in layers)])


@pytest.mark.parametrize(
    "source",
    [
        "layer = Linear(net, 2, 2)",
        "a, b = Linear(net, 2, 2), Linear(net, 2, 2)",
        "layers = [Linear(net, 2, 2) for _ in range(3)]",
        "layers = []\nfor _ in range(3):\n    layers.append(Linear(net, 2, 2))",
        "parts = {}\nparts['a'] = Linear(net, 2, 2)\nparts['b'] = Linear(net, 2, 2)",
        "def make():\n    return TreeLSTM(net, 2, 2)\nencoder = make()",
        "w = net.weight('w', [1.0])\nmask = net.input('mask', net.row(2))",
    ],
)
def test_running_a_cell_again_changes_no_name(cell, source):
    def outline():
        cell(source + MAIN.format("x"))
        mod = cell.net.module(cell.names["main"])
        functions = sorted(var.name_hint for var in mod.functions)
        return list(cell.net.weights), [p.name_hint for p in mod["main"].params], functions

    assert outline() == outline() == outline()


def test_other_cells_keep_their_layers(cell):
    cell("encode = Linear(net, 2, 2, bias=False)")
    cell("decode = Linear(net, 2, 2, bias=False)")
    assert list(cell.net.weights) == ["linear_weight", "linear_weight1"]


def test_an_edited_layer_takes_the_old_ones_place_in_functions_of_other_cells(cell):
    cell("a = Linear(net, 2, 2, bias=False, name='a')")
    cell("b = Linear(net, 2, 3, bias=False, name='b')" + MAIN.format("b(a(x))"))
    result(cell)
    kept = cell.net.weights["b_weight"]
    cell("a = Linear(net, input_size=2, output_size=2, bias=False, name='a')")
    assert list(cell.net.weights) == ["a_weight", "b_weight"]
    assert cell.net.weights["b_weight"] is kept
    np.testing.assert_allclose(result(cell), through(cell, "a", "b"), rtol=1e-5)


def test_a_layer_that_is_still_in_use_is_not_lost_or_tied(cell):
    cell("layer = Linear(net, 2, 2, bias=False)\nold = layer")
    first = cell.net.weights["linear_weight"]
    cell("layer = Linear(net, 2, 2, bias=False)" + MAIN.format("layer(old(x))"))
    found = result(cell)
    assert cell.net.weights["linear_weight1"] is first
    np.testing.assert_allclose(found, X @ first.T @ cell.net.weights["linear_weight"].T, rtol=1e-5)


def test_a_function_that_is_still_in_use_keeps_its_meaning(cell):
    helper = "@net.function(net.row(2))\ndef f(x):\n    return x * relay.const({})\n"
    cell(helper.format(2.0) + "old = f")
    cell(helper.format(5.0) + MAIN.format("f(x) + old(x)"))
    np.testing.assert_array_equal(result(cell), 7 * X)
    with pytest.raises(relay.RelayError, match="an earlier definition of"):
        cell.net.module(cell.names["old"])


def test_a_weight_made_in_a_body_survives_another_cells_change(cell):
    cell("a = Linear(net, 2, 2, bias=False, name='a')")
    cell(MAIN.format("Linear(net, 2, 2, bias=False, name='own')(a(x))"))
    result(cell)
    learned = cell.net.weights["own_weight"]
    cell("a = Linear(net, 2, 2, bias=False, name='a')")
    np.testing.assert_allclose(result(cell), through(cell, "a", "own"), rtol=1e-5)
    assert cell.net.weights["own_weight"] is learned and len(cell.net.weights) == 2


@pytest.mark.parametrize("broken_name", ["main", "mian"])
def test_an_old_error_does_not_come_back(cell, broken_name):
    cell(MAIN.format("Linear(net, 2, 2)(x) * misspelt").replace("main", broken_name))
    for _ in range(2):
        with pytest.raises(NameError):
            cell.net.module(cell.names[broken_name])
    cell(MAIN.format("x + x"))
    np.testing.assert_array_equal(result(cell), 2 * X)
    assert not cell.net.weights


def test_a_data_type_can_be_edited(cell):
    source = """
T = net.data_type("type T {{ A{} }}")
@net.function(T)
def main(t):
    return net.match(t, A=lambda: relay.const(1), {})
"""
    cell(source.format("", ""))
    cell("@net.function(T)\ndef left_over(t):\n    return t")
    cell(source.format("", ""))
    assert result(cell, relay.Data("A")) == 1
    cell(source.format(", B(int32)", "B=lambda n: n"))
    assert result(cell, relay.Data("B", 7)) == 7
    with pytest.raises(relay.RelayError, match="@left_over takes an earlier definition of .* T"):
        cell.net.module(cell.names["left_over"])


def test_nothing_in_a_script_is_replaced():
    names = {"net": Network(), "Linear": Linear}
    exec("layer = Linear(net, 2, 2)\nlayer = Linear(net, 2, 2)", names)
    assert len(copy.deepcopy(names["net"]).weights) == 4
