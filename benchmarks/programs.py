"""The relaylite programs that the benchmarks run, and their generated inputs."""

import numpy as np

import relaylite as relay
from relaylite.models import BiLSTM, Linear, Network, TreeLSTM, lam, second

TREE_INPUT, TREE_MEMORY = 300, 150
LSTM_INPUT, LSTM_MEMORY, TOKENS = 128, 256, 20
EXPRESSION_SIZE = 128
SCALAR = relay.TensorType(())
HEADER = '#[version = "0.0.5"]\n'

FIBONACCI = f"""{HEADER}
def @main(%n: int32) -> int32 {{ if (%n < 2) {{ %n }} else {{ @main(%n - 1) + @main(%n - 2) }} }}
"""

CLASSIFIER = f"""{HEADER}
def @main(%x: Tensor[(64, 784), float32], %y: Tensor[(64, 10), float32],
          %w1: Tensor[(256, 784), float32], %b1: Tensor[(256), float32],
          %w2: Tensor[(10, 256), float32], %b2: Tensor[(10), float32]) {{
  let %hidden = nn.relu(nn.dense(%x, %w1) + %b1);
  negative(sum(nn.log_softmax(nn.dense(%hidden, %w2) + %b2) * %y))
}}
"""


def row(rng, size):
    return rng.standard_normal((1, size), np.float32)


def binary_tree(rng, leaves, make_leaf, make_node):
    """A tree of random shape, made by joining neighbours as a parser would."""
    forest = [make_leaf() for _ in range(leaves)]
    while len(forest) > 1:
        place = rng.integers(len(forest) - 1)
        forest[place : place + 2] = [make_node(*forest[place : place + 2])]
    return forest[0]


def sentence_lengths(rng, count):
    """About 19 words, as in the Stanford Sentiment Treebank."""
    return rng.integers(4, 35, count)


def rose_tree(rng, leaves):
    def node(*children):
        return relay.Data("Rose", row(rng, TREE_INPUT), list(children))

    return binary_tree(rng, leaves, node, node)


def _summed(net, item_type, term):
    """The module and weights of the sum of `term` over a list."""

    @net.function(net.List(item_type))
    def main(items):
        add = lam(lambda total, item: total + term(item), SCALAR, item_type)
        return net.prelude.foldl(add, relay.const(0.0), items)

    return net.module(main), net.weights


def tree_lstm():
    net = Network()
    encode = TreeLSTM(net, TREE_INPUT, TREE_MEMORY)
    return _summed(net, encode.tree_type, lambda tree: relay.sum(second(encode(tree))))


def bi_lstm():
    net = Network()
    encode = BiLSTM(net, LSTM_INPUT, LSTM_MEMORY)

    @net.function(net.List(net.row(LSTM_INPUT)))
    def main(rows):
        add = lam(lambda total, row: total + relay.sum(row), SCALAR, net.row(2 * LSTM_MEMORY))
        return net.prelude.foldl(add, relay.const(0.0), encode(rows))

    return net.module(main), net.weights


def routed_network():
    """A network over its own data type, in which each join looks at its operands to choose how
    to combine them."""
    net, size = Network(), EXPRESSION_SIZE
    term = net.data_type(
        f"type Term {{ Word(Tensor[(1, {size}), float32]), Not(Term), Join(Term, Term) }}"
    )
    embed, negate = Linear(net, size, size, name="embed"), Linear(net, size, size, name="negate")
    alike, unlike = (Linear(net, 2 * size, size, name=name) for name in ("alike", "unlike"))

    @net.function(term, returns=net.row(size))
    def meaning(node):
        def join(left, right):
            a, b = meaning(left), meaning(right)
            both = relay.concatenate([a, b], axis=1)
            agree = relay.sum(a * b) > relay.const(0.0)
            return relay.tanh(relay.If(agree, alike(both), unlike(both)))

        return net.match(
            node,
            Word=lambda x: relay.tanh(embed(x)),
            Not=lambda inner: relay.tanh(negate(meaning(inner))),
            Join=join,
        )

    return _summed(net, term, lambda node: relay.sum(meaning(node)))


def routed_term(rng, leaves):
    def sometimes_negated(node):
        return relay.Data("Not", node) if rng.random() < 0.2 else node

    return binary_tree(
        rng,
        leaves,
        lambda: sometimes_negated(relay.Data("Word", row(rng, EXPRESSION_SIZE))),
        lambda left, right: sometimes_negated(relay.Data("Join", left, right)),
    )
