"""Dynamic programs, parsers, interpreters, trees and graphs."""

from __future__ import annotations

import functools
import heapq
import math
import operator
from collections import defaultdict, deque
from dataclasses import dataclass, field
from enum import Enum

import numpy as np
from scipy.special import expit, log_softmax, logsumexp, softmax

from helpers.newcomers import model


def hmm_example(r):
    weights = {
        "start": r.normal(size=3),
        "moves": r.normal(size=(3, 3)),
        "emit": r.normal(size=(3, 5)),
    }
    return weights, [r.integers(5, size=n).tolist() for n in (6, 1, 3)]


@model(hmm_example)
def forward_backward(w, seen):
    A, B = softmax(w["moves"], axis=1), softmax(w["emit"], axis=-1)
    T, K = len(seen), len(A)
    alpha, beta = np.zeros((T, K)), np.ones((T, K))
    alpha[0] = softmax(w["start"]) * B[:, seen[0]]
    for t in range(1, T):
        alpha[t] = (alpha[t - 1] @ A) * B[:, seen[t]]
    for t in range(T - 2, -1, -1):
        beta[t, :] = A @ (B[:, seen[t + 1]] * beta[t + 1])
    gamma = alpha * beta / alpha[-1].sum()
    return -(gamma * np.log(gamma)).sum()


@model(hmm_example)
def viterbi(w, seen):
    first, *rest = seen
    score, pointers = w["start"] + w["emit"][:, first], []
    for symbol in rest:
        options = score[:, np.newaxis] + w["moves"]
        pointers.append(options.argmax(axis=0))
        score = options.max(axis=0) + w["emit"][:, symbol]
    path = [int(np.argmax(score))]
    for back in pointers[::-1]:
        path.insert(0, back[path[0]])
    return sum(w["emit"][state, symbol] ** 2 for state, symbol in zip(path, seen, strict=True))


def soft_min(*options, gamma=0.5):
    return -gamma * logsumexp([-option / gamma for option in options])


@model(lambda r: (r.normal(size=(4, 4)), [([0, 1, 2], [3, 1]), ([], [2]), ([1] * 5, [0, 2, 3])]))
def edit_distance(cost, pair):
    a, b = pair
    table = [[0] * (len(b) + 1) for _ in range(len(a) + 1)]
    for i in range(len(a) + 1):
        for j in range(len(b) + 1):
            if i == 0 or j == 0:
                table[i][j] = (i + j) * cost[0, 0]
            else:
                swap = table[i - 1][j - 1] + cost[a[i - 1]][b[j - 1]]
                table[i][j] = soft_min(table[i - 1][j] + 1, table[i][j - 1] + 1, swap)
    return table[-1][-1]


@model(
    lambda r: (
        r.normal(size=(2, 2)),
        [(r.normal(size=(n, 2)), r.normal(size=(4, 2))) for n in (3, 6)],
    )
)
def time_warping(metric, pair):
    xs, ys = pair
    previous, current = np.full(len(ys) + 1, np.inf), np.full(len(ys) + 1, np.inf)
    previous[0] = 0
    for x in xs:
        current[0] = np.inf
        for j, y in enumerate(ys, start=1):
            step = np.sum((metric @ (x - y)) ** 2)
            current[j] = step + min(previous[j], previous[j - 1], current[j - 1])
        previous, current = current, previous
    return previous[-1]


@model(lambda r: (r.normal(size=(3, 4)), [(r.normal(size=(6, 3)), y) for y in ([1, 2], [3, 3, 1])]))
def ctc(w, data):
    frames, labels = data
    logs = log_softmax(frames @ w, axis=1)
    padded = [0]
    for label in labels:
        padded += [label, 0]
    alpha = np.full((len(frames), len(padded)), -1e30)
    alpha[0, :2] = logs[0, padded[:2]]
    for t in range(1, len(frames)):
        for s, label in enumerate(padded):
            terms = [alpha[t - 1, s]]
            if s >= 1:
                terms.append(alpha[t - 1, s - 1])
            if s >= 2 and label != 0 != padded[s - 2] != label:
                terms.append(alpha[t - 1, s - 2])
            alpha[t, s] = np.logaddexp.reduce(terms) + logs[t, label]
    return -np.logaddexp(alpha[-1, -1], alpha[-1, -2])


@model(lambda r: (r.normal(size=(5, 3)), [[0, 1, 4, 2], [3], [2, 2, 1]]))
def chart_in_a_dict(embed, words):
    n, chart = len(words), {}
    for i, word in enumerate(words):
        chart[i, i + 1] = embed[word]
    for width in range(2, n + 1):
        for i in range(n - width + 1):
            j = i + width
            splits = [np.tanh(chart[i, k] - chart[k, j]) for k in range(i + 1, j)]
            chart[i, j] = softmax([s.sum() for s in splits]) @ np.array(splits)
    return chart[0, n].sum()


@model(lambda r: (r.uniform(size=5), [([2, 3, 1, 4, 2], 6), ([1, 5], 3)]))
def knapsack(values, data):
    sizes, capacity = data
    memo = {}

    def best(i, room):
        if i == len(sizes):
            return 0.0
        if (i, room) not in memo:
            skip = best(i + 1, room)
            take = values[i] + best(i + 1, room - sizes[i]) if sizes[i] <= room else -math.inf
            memo[(i, room)] = max(skip, take)
        return memo[(i, room)]

    return best(0, capacity)


class Term:
    def scaled(self, env):
        return 0.5 * self.value(env)


@dataclass
class Number(Term):
    number: float

    def value(self, env):
        return self.number


@dataclass
class Name(Term):
    name: str

    def value(self, env):
        return env[self.name]


OPERATIONS = {"+": operator.add, "*": lambda a, b: a * b, "max": max}


@dataclass
class Apply(Term):
    op: str
    operands: list[Term]

    def value(self, env):
        return functools.reduce(OPERATIONS[self.op], (x.scaled(env) for x in self.operands))


TERMS = [
    Apply("+", [Name("x"), Apply("*", [Name("y"), Number(3.0), Name("x")])]),
    Name("y"),
    Apply("max", [Apply("+", [Name("x")]), Number(-1.0)]),
]


@model(lambda r: ({"x": 0.7, "y": -0.4}, TERMS))
def interpreter(env, term):
    return term.value(env) ** 2


def derive(term):
    match term:
        case "x":
            return 1.0
        case float():
            return 0.0
        case ("+", a, b):
            return ("+", derive(a), derive(b))
        case ("*", a, b):
            return ("+", ("*", derive(a), b), ("*", a, derive(b)))
    raise ValueError(f"unknown term {term}")


def compute(term, x):
    if not isinstance(term, tuple):
        return x if term == "x" else term
    op, left, right = term
    return (
        compute(left, x) + compute(right, x) if op == "+" else compute(left, x) * compute(right, x)
    )


@model(lambda r: (0.8, [("*", "x", ("*", ("+", "x", 2.0), "x")), ("*", ("*", "x", "x"), "x")]))
def symbolic(x, term):
    return compute(derive(term), x)


class Token(Enum):
    NUMBER, PLUS, TIMES, OPEN, CLOSE = range(5)


class Parser:
    def __init__(self, tokens, values):
        self.tokens, self.values, self.position = tokens, values, 0

    def accept(self, kind):
        found = self.position < len(self.tokens) and self.tokens[self.position] is kind
        self.position += found
        return found

    def expression(self):
        total = self.product()
        while self.accept(Token.PLUS):
            total += self.product()
        return total

    def product(self):
        value = self.atom()
        return value * self.product() if self.accept(Token.TIMES) else value

    def atom(self):
        if self.accept(Token.OPEN):
            value = self.expression()
            assert self.accept(Token.CLOSE), "expected a closing bracket"
            return value
        if not self.accept(Token.NUMBER):
            raise SyntaxError("expected a number at %d" % self.position)  # noqa: UP031
        return self.values[self.position - 1]


@model(
    lambda r: (
        r.normal(size=9),
        [[Token(n) for n in x] for x in ([0], [3, 0, 1, 0, 4, 2, 0, 1, 0])],
    )
)
def recursive_descent(values, tokens):
    return Parser(tokens, values).expression()


@dataclass
class Rose:
    word: int
    children: list[Rose] = field(default_factory=list)


def child_sum(w, node):
    x = w["embed"][node.word]
    states = [child_sum(w, child) for child in node.children]
    h = sum((h for h, _ in states), np.zeros(3))
    i, o, u = (w["gates"] @ np.r_[x, h]).reshape(3, -1)
    c = expit(i) * np.tanh(u) + sum(expit(w["forget"] @ hk + x) * ck for hk, ck in states)
    return expit(o) * np.tanh(c), c


def rose_example(r):
    shapes = {"embed": (4, 3), "gates": (9, 6), "forget": (3, 3)}
    trees = [Rose(1), Rose(0, [Rose(1), Rose(2, [Rose(3)]), Rose(3)])]
    return {name: r.normal(size=shape) for name, shape in shapes.items()}, trees


@model(rose_example)
def child_sum_lstm(w, tree):
    return child_sum(w, tree)[0].sum()


@dataclass(frozen=True)
class Search:
    key: float
    left: Search | None = None
    right: Search | None = None


def inserted(tree, key):
    if tree is None:
        return Search(key)
    if key < tree.key:
        return Search(tree.key, inserted(tree.left, key), tree.right)
    return Search(tree.key, tree.left, inserted(tree.right, key))


def in_order(tree):
    if tree:
        yield from in_order(tree.left)
        yield tree.key
        yield from in_order(tree.right)


@model(lambda r: (r.normal(size=3), [r.normal(size=(n, 3)) for n in (6, 1)]))
def search_tree(w, points):
    tree = None
    for point in points:
        tree = inserted(tree, w @ point)
    return sum(rank * key for rank, key in enumerate(in_order(tree), 1))


@dataclass
class Decision:
    weight: np.ndarray
    low: Decision | np.ndarray
    high: Decision | np.ndarray


def decision_example(r):
    leaves = r.normal(size=(4, 2))
    inner = Decision(r.normal(size=3), leaves[0], Decision(r.normal(size=3), *leaves[1:3]))
    return Decision(r.normal(size=3), inner, leaves[3]), list(r.normal(size=(2, 3)))


@model(decision_example)
def soft_decisions(tree, x):
    stack, mixture = [(tree, 1.0)], 0
    while stack:
        node, share = stack.pop()
        if isinstance(node, Decision):
            p = expit(node.weight @ x)
            stack.extend([(node.low, share * (1 - p)), (node.high, share * p)])
        else:
            mixture = mixture + share * softmax(node)
    return -np.log(mixture[0])


GRAPHS = [
    (4, [(0, 1), (1, 2), (0, 2), (2, 3)]),
    (6, [(0, 5), (5, 1), (1, 2), (0, 3), (3, 2), (2, 4)]),
]


@model(lambda r: (r.uniform(0.1, 1, 6), GRAPHS))
def dijkstra(lengths, graph):
    count, edges = graph
    neighbours = [[] for _ in range(count)]
    for number, (a, b) in enumerate(edges):
        neighbours[a].append((b, lengths[number]))
        neighbours[b].append((a, lengths[number]))
    queue, done, total = [(0.0, 0)], set(), 0.0
    while queue:
        distance, node = heapq.heappop(queue)
        if node in done:
            continue
        done.add(node)
        total += distance
        for other, length in neighbours[node]:
            heapq.heappush(queue, (distance + length, other))
    return total / len(done)


@model(lambda r: (r.normal(size=(2, 2)), GRAPHS))
def topological(w, graph):
    count, edges = graph
    successors, waiting = defaultdict(list), [0] * count
    for a, b in edges:
        successors[a].append(b)
        waiting[b] += 1
    states = [np.ones(2) for _ in range(count)]
    ready = deque(node for node in range(count) if not waiting[node])
    while ready:
        node = ready.popleft()
        for other in successors[node]:
            states[other] += np.tanh(w @ states[node])
            waiting[other] -= 1
            if waiting[other] == 0:
                ready.append(other)
    return np.max(states)


@model(
    lambda r: (
        (r.normal(size=(3, 3)), r.normal(size=(4, 3))),
        [(r.normal(size=3), n) for n in (3, 1)],
    )
)
def beam_search(w, data):
    recur, embed = w
    beams = [(0.0, data[0], [])]
    for _ in range(data[1]):
        candidates = []
        for score, h, words in beams:
            for word, logp in enumerate(log_softmax(embed @ h)):
                candidates.append((score + logp, np.tanh(recur @ h + embed[word]), [*words, word]))
        beams = sorted(candidates, key=lambda beam: beam[0], reverse=True)[:2]
    scores, _, sentences = zip(*beams, strict=True)
    return logsumexp(scores) / len(sentences[0])


VOCABULARY = {word: number for number, word in enumerate(["<unk>", "the", "cat", "sat", "down"])}


@model(lambda r: (r.normal(size=(5, 2)), [["the", "cat", "sat"], ["a", "cat", "sat", "down"]]))
def skip_gram(vectors, sentence):
    ids = [VOCABULARY.get(word, 0) for word in sentence]
    pairs = [(a, b) for i, a in enumerate(ids) for b in ids[max(0, i - 2) : i] if a != b]
    return -sum(np.log(expit(np.dot(vectors[a], vectors[b]))) for a, b in pairs) / len(pairs)


@model(lambda r: (r.normal(size=(3, 2)), [list(r.normal(size=(n, 3))) for n in (5, 1, 4)]))
def greedy_merging(w, items):
    nodes = [x @ w for x in items]
    while len(nodes) > 1:
        best = max(range(len(nodes) - 1), key=lambda i: nodes[i] @ nodes[i + 1])
        nodes[best : best + 2] = [np.tanh(nodes[best] + nodes[best + 1])]
    (root,) = nodes
    return root.prod()
