"""Each layer against NumPy, and the gradient that the trainers use against finite differences."""

import numpy as np
import pytest

from relaylite import Data, compile, ops, value_and_grad
from relaylite.ir.errors import RelayError
from relaylite.ir.expr import Tuple
from relaylite.ir.types import TensorType
from relaylite.models import (
    BiLSTM,
    ChildSumCell,
    Embedding,
    Linear,
    LSTMEncoder,
    Network,
    TreeLSTM,
    cross_entropy,
    lam,
    second,
)

INPUT, MEMORY = 4, 3
ROWS = list(np.random.default_rng(0).standard_normal((6, 1, INPUT)))
TREE = (0, [(1, [(2, [])]), (3, []), (4, [(5, []), (0, [])])])


@pytest.fixture
def net():
    return Network(dtype="float64")


@pytest.fixture(params=["reference", "vm"])
def call(request, net, monkeypatch):
    """Runs an entry of `net`, after moving the biases off zero."""
    monkeypatch.setenv("RELAYLITE_EXECUTOR", request.param)

    def run(entry, *inputs):
        mod = net.module(entry)
        for weight in net.weights.values():
            weight += net.rng.standard_normal(weight.shape) / 2
        return compile(mod, entry)(*inputs, *net.weights.values())

    return run


def close(got, want):
    np.testing.assert_allclose(np.asarray(got), want, rtol=1e-9, atol=1e-12)


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def numpy_cell(weights, name, x, children):
    def w(part):
        return weights[f"{name}_{part}"]

    hidden = sum((h for _, h in children), np.zeros((1, MEMORY)))
    gates = x @ w("gates_x_weight").T + w("gates_x_bias") + hidden @ w("gates_h_weight").T
    i, o, u = np.split(gates, 3, axis=1)
    memory = sigmoid(i) * np.tanh(u)
    for c, h in children:
        forget = x @ w("forget_x_weight").T + w("forget_x_bias") + h @ w("forget_h_weight").T
        memory = memory + sigmoid(forget) * c
    return memory, sigmoid(o) * np.tanh(memory)


def numpy_lstm(weights, name, rows):
    states = [(np.zeros((1, MEMORY)),) * 2]
    for x in rows:
        states.append(numpy_cell(weights, name, x, states[-1:]))
    return states


def numpy_tree(weights, tree, visited):
    children = [numpy_tree(weights, child, visited) for child in tree[1]]
    state = numpy_cell(weights, "treelstm_cell", ROWS[tree[0]], children)
    visited.append((ROWS[tree[0]], state[1]))
    return state


def as_value(tree):
    return Data("Rose", ROWS[tree[0]], [as_value(child) for child in tree[1]])


def test_linear(net, call):
    with_bias, without = Linear(net, INPUT, 2), Linear(net, 2, 5, bias=False)
    result = call(net.function(net.row(INPUT))(lambda x: without(with_bias(x))), ROWS[0])
    assert list(net.weights) == ["linear_weight", "linear_bias", "linear_weight1"]
    w1, b1, w2 = net.weights.values()
    close(result, (ROWS[0] @ w1.T + b1) @ w2.T)


def test_embedding_and_cross_entropy(net, call):
    embed, index = Embedding(net, 7, 5), TensorType((), "int32")
    loss = net.function(index, index)(lambda word, label: cross_entropy(embed(word), label))
    result = call(loss, 6, 2)
    logits = net.weights["embedding"][6]
    close(result, np.log(np.exp(logits).sum()) - logits[2])


@pytest.mark.parametrize("count", [0, 1, 3])
def test_child_sum_cell(net, call, count):
    cell = ChildSumCell(net, INPUT, MEMORY)
    entry = net.function(cell.input_type, net.List(cell.state_type))(lambda x, kids: cell(x, kids))
    children = [tuple(pair) for pair in net.rng.standard_normal((count, 2, 1, MEMORY))]
    memory, hidden = call(entry, ROWS[0], children)
    close([memory, hidden], numpy_cell(net.weights, "cell", ROWS[0], children))


@pytest.mark.parametrize("count", [0, 5])
def test_lstm_encoder(net, call, count):
    lstm = LSTMEncoder(net, INPUT, MEMORY)
    entry = net.function(net.List(net.row(INPUT)))(lambda xs: Tuple([lstm(xs), lstm.outputs(xs)]))
    last, outputs = call(entry, ROWS[:count])
    states = numpy_lstm(net.weights, "lstm", ROWS[:count])
    close(list(last), states[-1])
    close(outputs, [hidden for _, hidden in states[1:]])


def test_bilstm_pairs_the_directions_token_by_token(net, call):
    bilstm = BiLSTM(net, INPUT, MEMORY)
    entry = net.function(net.List(net.row(INPUT)))(lambda rows: bilstm(rows))
    outputs = call(entry, ROWS)
    assert len(outputs) == len(ROWS)
    for n, output in enumerate(outputs):
        forward = numpy_lstm(net.weights, "bilstm_forward", ROWS[: n + 1])[-1][1]
        backward = numpy_lstm(net.weights, "bilstm_backward", ROWS[n:][::-1])[-1][1]
        close(output, np.hstack([forward, backward]))


def test_treelstm(net, call):
    encoder = TreeLSTM(net, INPUT, MEMORY)

    @net.function(encoder.tree_type)
    def entry(tree):
        return encoder(tree), encoder.total(tree, lambda x, h: ops.sum(x) * ops.sum(h))

    root, total = call(entry, as_value(TREE))
    visited = []
    close(list(root), numpy_tree(net.weights, TREE, visited))
    close(total, sum(x.sum() * hidden.sum() for x, hidden in visited))


def test_mutually_recursive_functions_get_each_others_weights(net, call):
    odd_layer, even_layer = Linear(net, INPUT, INPUT), Linear(net, INPUT, INPUT)
    row, rows = net.row(INPUT), net.List(net.row(INPUT))

    @net.function(row, rows, returns=row)
    def even(state, xs):
        return net.match(
            xs, Cons=lambda x, rest: odd(even_layer(state + x), rest), Nil=lambda: state
        )

    @net.function(row, rows, returns=row)
    def odd(state, xs):
        return net.match(
            xs, Cons=lambda x, rest: even(odd_layer(state * x), rest), Nil=lambda: state
        )

    result = call(even, ROWS[0], ROWS[1:3])
    w_odd, b_odd, w_even, b_even = net.weights.values()
    close(result, (((ROWS[0] + ROWS[1]) @ w_even.T + b_even) * ROWS[2]) @ w_odd.T + b_odd)


def test_an_entry_takes_inputs_then_all_weights_and_a_helper_only_its_own(net):
    used, _ = Linear(net, INPUT, 2, name="used"), Linear(net, INPUT, 2, name="idle")
    mask = net.input("mask", net.row(2))
    helper = net.function(net.row(INPUT), name="helper")(lambda x: used(x))
    mod = net.module(net.function(net.row(INPUT), name="main")(lambda x: helper(x) * mask))
    assert [p.name_hint for p in mod["main"].params] == ["x", "mask", *net.weights]
    assert [p.name_hint for p in mod["helper"].params] == ["x", "used_weight", "used_bias"]


def test_lam_needs_a_type_for_every_parameter_or_none(net):
    with pytest.raises(RelayError, match=r"a type for each of \(a, b\), got 1"):
        lam(lambda a, b: a + b, net.row(1))


def test_the_optimised_gradient_matches_finite_differences(net):
    encoder = TreeLSTM(net, INPUT, MEMORY)

    @net.function(encoder.tree_type)
    def main(tree):
        return ops.sum(second(encoder(tree)))

    mod = net.module(main)
    function = value_and_grad(mod, wrt=list(net.weights))
    _, gradients = function(as_value(TREE), *net.weights.values())
    for (name, weight), gradient in zip(net.weights.items(), gradients, strict=True):
        step = 1e-6 * net.rng.standard_normal(weight.shape)
        up, down = (
            numpy_tree({**net.weights, name: weight + s}, TREE, [])[1].sum() for s in (step, -step)
        )
        np.testing.assert_allclose((np.asarray(gradient) * step).sum(), (up - down) / 2, rtol=1e-5)


def test_a_model_over_mutually_recursive_types_of_its_own(net, call):
    Forest, Bush = net.data_type("type Forest { Many(List[Bush]) } type Bush { Leaf, In(Forest) }")
    scale = net.weight("scale", np.array(2.0))

    @net.function(Forest)
    def forest(value):
        add = lam(lambda total, item: total + bush(item))
        return net.match(value, Many=lambda items: net.prelude.foldl(add, scale, items))

    @net.function(Bush)
    def bush(value):
        return net.match(value, Leaf=lambda: scale * scale, In=lambda inner: -forest(inner))

    result = call(forest, Data("Many", [Data("Leaf"), Data("In", Data("Many", []))]))
    close(result, net.weights["scale"] ** 2)


def test_data_type_and_match_refuse_what_they_cannot_use(net):
    with pytest.raises(RelayError, match="expected only definitions"):
        net.data_type("def @f() { 1 }")
    with pytest.raises(RelayError, match="no type has the constructors Cons, Rose"):
        net.match(net.Nil(), Cons=lambda a, b: a, Rose=lambda a, b: a)


def test_a_type_error_in_a_layer_points_at_the_line_that_called_it(net):
    layer = Linear(net, INPUT + 1, 2)

    def main(x):
        return layer(x)

    line = main.__code__.co_firstlineno + 1
    with pytest.raises(RelayError, match=rf"test_layers.py:{line}: in @main: nn.dense"):
        compile(net.module(net.function(net.row(INPUT))(main)))


@pytest.mark.parametrize(("word", "label"), [(3, 0), (-1, 0), (0, 4), (0, -1), (0, -100)])
def test_a_word_or_label_that_does_not_exist_is_an_error(net, call, word, label):
    table, index = Embedding(net, 3, 4), TensorType((), "int32")
    main = net.function(index, index, name="main")(lambda w, n: cross_entropy(table(w), n))
    with pytest.raises(RelayError, match=f"index {word or label} is out of range"):
        call(main, word, label)
    with pytest.raises(RelayError, match=f"index {word or label} is out of range"):
        value_and_grad(net.module(main), wrt=net.weights)(word, label, **net.weights)


@pytest.mark.parametrize("dtype", ["int32", "int64"])
def test_an_ignored_label_has_no_loss_and_no_gradient(net, dtype):
    @net.function(net.row(2), TensorType((), dtype))
    def main(logits, label):
        return cross_entropy(logits, label, ignore_index=-100)

    function, logits = value_and_grad(net.module(main), wrt=0), np.log([[0.25, 0.75]])
    loss, gradient = function(logits, 1)
    close([loss, *gradient[0]], [-np.log(0.75), 0.25, -0.25])
    loss, gradient = function(logits * np.nan, -100)
    assert loss == 0 and not gradient.any()
    with pytest.raises(RelayError, match="index -1 is out of range"):
        function(logits, -1)


def test_a_label_cannot_reach_into_a_second_row(net):
    types = TensorType((2, 3), "float64"), TensorType((), "int32")
    with pytest.raises(RelayError, match="reshape_like"):
        compile(net.module(net.function(*types, name="main")(lambda x, n: cross_entropy(x, n))))
