"""A TreeLSTM and a BiLSTM in plain Python, on vectors of rank 1, beside the same models in the IR.

It also times a first call, with the VM's own code in the cache, and counts the compiles that
data of other sizes cause.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit

import relaylite as relay
from benchmarks import programs
from benchmarks.measuring import race, seconds, use_one_thread

BATCH, BATCHES = 25, 2


@dataclass
class Tree:
    x: np.ndarray
    children: list["Tree"]


@dataclass
class Cell:
    gates_x: np.ndarray
    gates_bias: np.ndarray
    gates_h: np.ndarray
    forget_x: np.ndarray
    forget_bias: np.ndarray
    forget_h: np.ndarray

    def __call__(self, x, children):
        gates, kept = self.gates_x @ x + self.gates_bias, 0
        if children:
            forget = self.forget_x @ x + self.forget_bias
            gates += self.gates_h @ sum(h for _, h in children)
            kept = sum(expit(forget + self.forget_h @ h) * c for c, h in children)
        i, o, u = np.split(gates, 3)
        c = expit(i) * np.tanh(u) + kept
        return c, expit(o) * np.tanh(c)


def encode(cell, tree):
    return cell(tree.x, [encode(cell, child) for child in tree.children])


def tree_loss(cells, trees):
    return sum(encode(cells[0], tree)[1].sum() for tree in trees)


def outputs(cell, rows):
    c = h = np.zeros(len(cell.forget_h), np.float32)
    found = []
    for row in rows:
        c, h = cell(row, [(c, h)])
        found.append(h)
    return found


def sentence_loss(cells, rows):
    ahead, behind = outputs(cells[0], rows), outputs(cells[1], rows[::-1])
    return sum(np.concatenate(pair).sum() for pair in zip(ahead, reversed(behind), strict=True))


def as_tree(rose):
    x, children = rose.fields
    return Tree(x[0], [as_tree(child) for child in children])


def tree_case(rng):
    lengths = programs.sentence_lengths(rng, (BATCHES, BATCH))
    batches = [[programs.rose_tree(rng, length) for length in row] for row in lengths]
    return programs.tree_lstm(), batches, tree_loss, [list(map(as_tree, x)) for x in batches]


def sentence_case(rng):
    lengths = programs.sentence_lengths(rng, 10)
    sentences = [[programs.row(rng, programs.LSTM_INPUT) for _ in range(n)] for n in lengths]
    return programs.bi_lstm(), sentences, sentence_loss, [[x[0] for x in s] for s in sentences]


def compare(case, training):
    (mod, weights), inputs, loss, plain_inputs = case
    arrays = list(weights.values())
    cells = tuple(Cell(*arrays[start : start + 6]) for start in range(0, len(arrays), 6))
    plain = relay.value_and_grad(loss, wrt=0) if training else relay.compile(loss)
    written = relay.value_and_grad(mod, wrt=weights) if training else relay.compile(mod)
    inputs, plain_inputs = ([relay.freeze(x) for x in data] for data in (inputs, plain_inputs))
    written(inputs[0], *arrays)  # so that the kernels are loaded
    first = seconds(lambda: plain(cells, plain_inputs[0]))

    def from_python():
        for data in plain_inputs:
            result = plain(cells, data)
        return (
            [result[0], *(x for g in result[1] for x in vars(g).values())] if training else [result]
        )

    def from_the_ir():
        for data in inputs:
            result = written(data, *arrays)
        return [result[0], *result[1].values()] if training else [result]

    own, theirs, speed = race(from_python, from_the_ir)
    return f"{1e3 * own:10.2f}{1e3 * theirs:8.2f}{1 / speed:7.2f}{first:14.2f}{plain.compiles:10}"


def main():
    print(f"{'':20}{'Python ms':>10}{'IR ms':>8}{'ratio':>7}{'first call s':>14}{'compiles':>10}")
    for name, make in (("TreeLSTM", tree_case), ("BiLSTM", sentence_case)):
        case = make(np.random.default_rng(0))
        for training in (False, True):
            print(f"{name + ' gradient' * training:20}{compare(case, training)}", flush=True)


if __name__ == "__main__":
    use_one_thread()
    main()
