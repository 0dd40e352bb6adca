"""Models that were written to differ from the rest in how they hold their state."""

import abc
import math
from collections import namedtuple
from dataclasses import dataclass

import numpy as np
from scipy.special import log_softmax, logsumexp, softmax

import relaylite
from helpers.newcomers import model


def layers_example(r):
    layers = [(r.normal(size=(a, b)), r.normal(size=b)) for a, b in ((3, 5), (5, 4), (4, 2))]
    return layers, [[(r.normal(size=3), n % 2) for n in range(size)] for size in (2, 5, 3, 4, 1)]


@model(layers_example)
def softmax_in_place(layers, batch):
    total = 0
    for x, label in batch:
        for weight, bias in layers:
            x = np.tanh(x @ weight + bias)
        x -= x.max()
        total += np.log(np.exp(x).sum()) - x[label]
    return total


def cells_example(r):
    sentences = [tuple(r.integers(3, size=n).tolist()) for n in (3, 1, 4)]
    return (r.normal(size=(3, 2)), r.normal(size=(2, 2, 4))), sentences


@model(cells_example)
def stacked_cells(w, words):
    embed, cells = w
    states, history = [np.zeros(2)] * len(cells), ()
    for word in words:
        x = embed[word]
        for depth, cell in enumerate(cells):
            x = states[depth] = np.tanh(cell @ np.hstack((x, states[depth])))
        history += (x,)
    return np.mean(history, axis=0).sum()


NESTED = [((0, 1), (2, (1, 0))), 2, (1, ((0, 2), 1)), (0, 0), (((1, 1), 2), 0)]


@model(lambda r: ((r.normal(size=(3, 2)), r.normal(size=(2, 4))), NESTED))
def tuples_as_trees(w, tree):
    def encode(node):
        if isinstance(node, int):
            return w[0][node], 1
        (left, n), (right, m) = map(encode, node)
        return np.tanh(w[1] @ np.concatenate([left, right])), n + m

    h, size = encode(tree)
    return h.sum() / size


def dict_tree(*children):
    return {"x": np.arange(2.0) + len(children), "children": list(children)}


@model(
    lambda r: (r.normal(size=(2, 2)), [dict_tree(dict_tree(), dict_tree(dict_tree())), dict_tree()])
)
def dicts_as_trees(w, tree):
    losses = []

    def visit(node, depth=0):
        below = [visit(child, depth + 1) for child in node["children"]]
        h = np.tanh(w @ (node["x"] + (np.max(below, axis=0) if below else 0)))
        losses.append(h[0] ** 2 * 0.5**depth)
        return h

    visit(tree)
    return np.mean(losses)


class Flow(abc.ABC):
    @abc.abstractmethod
    def push(self, z): ...


@dataclass
class Planar(Flow):
    u: np.ndarray
    w: np.ndarray

    def push(self, z):
        h = np.tanh(self.w @ z)
        return z + self.u * h, np.log(abs(1 + (1 - h**2) * self.u @ self.w))


@dataclass
class Coupling(Flow):
    weight: np.ndarray

    def push(self, z):
        keep, change = np.split(z, 2)
        scale = np.tanh(self.weight @ keep)
        return np.concatenate([change * np.exp(scale), keep]), scale.sum()


@model(
    lambda r: (
        [Planar(*r.normal(size=(2, 4)) / 3), Coupling(r.normal(size=(2, 2)))],
        list(r.normal(size=(2, 4))),
    )
)
def normalizing_flow(flows, z):
    log_det = 0.0
    for flow in flows:
        z, change = flow.push(z)
        log_det += change
    return z @ z / 2 - log_det


State = namedtuple("State", "q p")


@model(lambda r: (r.normal(size=(2, 2)), [(State(*r.normal(size=(2, 2))), n) for n in (3, 1)]))
def hamiltonian(w, data):
    state, steps = data

    def energy(state):
        return np.sum(np.cos(w @ state.q)) + 0.5 * state.p @ state.p

    for _ in range(steps):
        slopes = relaylite.grad(energy)(state)
        state = State(q=state.q + 0.1 * slopes.p, p=state.p - 0.1 * slopes.q)
    return energy(state)


@model(lambda r: (r.normal(size=(4, 4)), [r.normal(size=(n, 4)) for n in (3, 1, 4)]))
def spans_in_lists(w, words):
    n = len(words)
    chart = [[None] * n for _ in range(n)]
    for length in range(n):
        for i in range(n - length):
            j, best = i + length, None
            for k in range(i, j):
                h = np.tanh(w @ chart[i][k] + chart[k + 1][j])
                if best is None or h[0] > best[0]:
                    best = h
            chart[i][j] = words[i] @ w if best is None else best
    return logsumexp(chart[0][-1])


@model(lambda r: (r.normal(size=(3, 3)), [r.normal(size=(n, 3)) for n in (4, 2)]))
def growing_cache(w, xs):
    keys, total = np.empty((0, 3)), 0.0
    for x in xs:
        keys = np.vstack([keys, w @ x])
        total += softmax(keys @ x / math.sqrt(x.size)) @ keys @ x
    return total


@model(lambda r: (r.normal(size=4), [r.normal(size=n) for n in (8, 2, 4)]))
def wavelets(w, signal):
    def transform(x):
        if len(x) == 1:
            return x
        even, odd = x[::2], x[1::2]
        return np.concatenate((transform(w[0] * even + w[1] * odd), w[2] * even - w[3] * odd))

    return np.abs(transform(signal)).sum()


@model(lambda r: (r.normal(size=(26, 26)), ["hello", "abc", "zebra"]))
def letters(w, word):
    codes = [ord(letter) - ord("a") for letter in word]
    return -sum(log_softmax(w[a])[b] for a, b in zip(codes, codes[1:], strict=False))


PROGRAMS = [
    [("push", 0), ("push", 1), ("add",), ("dup",), ("scale", 0.5), ("mul",)],
    [("push", 2), ("scale", 2.0)],
]


@model(lambda r: (r.normal(size=(3, 2)), PROGRAMS))
def stack_machine(memory, program):
    stack = []
    for op, *operands in program:
        match op, operands:
            case "push", [address]:
                stack.append(memory[address])
            case "scale", [factor]:
                stack[-1] = stack[-1] * factor
            case "dup", []:
                stack += stack[-1:]
            case _:
                b, a = stack.pop(), stack.pop()
                stack.append({"add": np.add, "mul": np.multiply}[op](a, b))
    return stack.pop().sum()


@model(lambda r: (r.normal(size=(3, 3)), list(r.normal(size=(2, 4, 3)))))
def gram_schmidt(w, rows):
    basis = []
    for row in rows[:3] @ w:
        v = row.copy()
        for u in basis:
            v -= np.dot(u, v) * u
        basis.append(v / np.linalg.norm(v))
    q = np.array(basis).T
    q[[0, 1]] = q[[1, 0]]
    return (q @ rows[3])[0]
