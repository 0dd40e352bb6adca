"""Neural networks and statistical models."""

import math
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np
from scipy import special

from helpers.newcomers import model

HEADS, EPSILON = 2, 1e-5


def softmax(x, axis=-1):
    e = np.exp(x - np.max(x, axis=axis, keepdims=True))
    e /= e.sum(axis=axis, keepdims=True)
    return e


def layer_norm(x, gain):
    return gain * (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + EPSILON)


def gelu(x):
    return 0.5 * x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))


def block(x, qkv, out, gain):
    n, d = x.shape
    q, k, v = [
        t.reshape(n, HEADS, d // HEADS).transpose(1, 0, 2) for t in np.split(x @ qkv, 3, axis=-1)
    ]
    scores = q @ k.swapaxes(-1, -2) / d**0.5
    scores[:, np.triu(np.ones((n, n), dtype=bool), 1)] = -1e9
    return layer_norm(x + gelu(np.hstack(softmax(scores) @ v) @ out), gain)


def transformer_example(r):
    shapes = {"qkv": (4, 12), "out": (4, 4), "gain": (4,)}
    blocks = [{name: r.normal(size=shape) for name, shape in shapes.items()} for _ in "ab"]
    return {"embed": r.normal(size=(7, 4)), "blocks": blocks}, [
        r.integers(7, size=n) for n in (5, 2)
    ]


@model(transformer_example)
def transformer(params, tokens):
    angles = np.arange(len(tokens) - 1)[:, None] / 100 ** (np.arange(0, 4, 2) / 4)
    x = params["embed"][tokens[:-1]]
    x[:, 0::2] += np.sin(angles)
    x[:, 1::2] += np.cos(angles)
    for weights in params["blocks"]:
        x = block(x, **weights)
    logs = special.log_softmax(x @ params["embed"].T, axis=-1)
    return -np.take_along_axis(logs, tokens[1:, None], axis=1).mean()


def mlp_example(r):
    sizes = [3, 5, 4, 2]
    weights = {f"W{i}": r.normal(size=sizes[i : i + 2]) for i in range(3)}
    weights |= {f"b{i}": r.normal(size=sizes[i + 1]) for i in range(3)}
    return weights, [(r.normal(size=(n, 3)), r.integers(2, size=n)) for n in (4, 7)]


@model(mlp_example)
def numbered_layers(params, batch):
    h, labels = batch
    depth = len(params) // 2
    for i in range(depth):
        h = h.dot(params[f"W{i}"]) + params["b" + str(i)]
        if i < depth - 1:
            h[h < 0] *= 0.1
    decay = sum((value**2).sum() for name, value in params.items() if name.startswith("W"))
    return -np.mean(np.sum(np.eye(2)[labels] * np.log(softmax(h)), axis=1)) + 1e-2 * decay


class Module:
    def __call__(self, x):
        return self.forward(x)


class Dense(Module):
    def __init__(self, weight, bias=None):
        super().__init__()
        self.weight, self.bias = weight, bias

    def forward(self, x):
        return self.weight @ x if self.bias is None else self.weight @ x + self.bias


class Activation(Module):
    def __init__(self, function):
        self.function = function

    def forward(self, x):
        return self.function(x)


class Sequential(Module):
    def __init__(self, *layers):
        self.layers = list(layers)

    def forward(self, x):
        for layer in self.layers:
            x = layer(x)
        return x


class Residual(Sequential):
    def forward(self, x):
        return x + super().forward(x)


def modules_example(r):
    inner = Residual(Dense(r.normal(size=(4, 4))), Activation(gelu))
    first = Dense(r.normal(size=(4, 3)), r.normal(size=4))
    net = Sequential(first, Activation(np.tanh), inner, Dense(r.normal(size=(1, 4))))
    return net, [[(r.normal(size=3), 0.5) for _ in range(n)] for n in (2, 3)]


@model(modules_example)
def modules(net, pairs):
    return np.mean([(net(x).item() - y) ** 2 for x, y in pairs])


@model(
    lambda r: (
        [r.normal(size=(2, 3, 3)), r.normal(size=2)],
        [r.normal(size=(n, 6)) for n in (6, 4)],
    )
)
def convolution(params, image):
    filters, head = params
    padded = np.pad(image, 1)
    count, k, _ = filters.shape
    out = np.zeros((count, *image.shape))
    for f in range(count):
        for i in range(image.shape[0]):
            for j in range(image.shape[1]):
                out[f, i, j] = np.sum(padded[i : i + k, j : j + k] * filters[f])
    pooled = np.clip(out, 0, None).reshape(count, -1, 2, 3, 2).max(axis=(2, 4))
    return pooled.mean((1, 2)) @ head


@dataclass
class GRU:
    gates: np.ndarray
    candidate: np.ndarray

    def __call__(self, h, x):
        z, r = np.split(special.expit(self.gates @ np.append(h, x)), 2)
        return (1 - z) * h + z * np.tanh(self.candidate @ np.append(r * h, x))


def translator_example(r):
    cells = [GRU(r.normal(size=(6, 6)), r.normal(size=(3, 6))) for _ in "ab"]
    return (r.normal(size=(5, 3)), *cells), [([1, 2, 3], [4, 0]), ([2], [1, 1, 3])]


@model(translator_example)
def translator(params, pair):
    embed, encoder, decoder = params
    source, target = pair
    h, memory = None, []
    for word in source:
        h = encoder(np.zeros(3) if h is None else h, embed[word])
        memory.append(h)
    memory = np.vstack(memory)
    losses = []
    for word in target:
        h = decoder(h, softmax(memory @ h) @ memory)
        losses += [special.logsumexp(embed @ h) - embed[word] @ h]
    return sum(losses) / max(len(losses), 1)


def graph_example(r):
    graphs = [(r.normal(size=(n, 3)), r.random((n, n)) < 0.5) for n in (4, 6)]
    return (r.normal(size=(3, 2)), r.normal(size=4)), graphs


@model(graph_example)
def graph_attention(w, graph):
    features, adjacent = graph
    h, rows = features @ w[0], []
    for i in range(len(h)):
        near = np.where(adjacent[i])[0]
        if near.size == 0:
            rows.append(h[i])
            continue
        scores = np.array([w[1] @ np.concatenate([h[i], h[j]]) for j in near])
        rows.append((softmax(np.tanh(scores))[:, None] * h[near]).sum(axis=0))
    degree = adjacent.sum(1).astype(float) + 1
    return np.std(np.array(rows) / np.sqrt(degree)[:, None])


@model(
    lambda r: (
        (r.normal(size=(4, 3)), list(r.normal(size=(4, 3, 3)))),
        [r.normal(size=(n, 3)) for n in (3, 5)],
    )
)
def experts(w, xs):
    router, matrices = w
    total, load = np.zeros(3), np.zeros(len(matrices))
    for x in xs:
        logits = router @ x
        chosen = np.argsort(logits)[-2:][::-1]
        for expert, gate in zip(chosen, softmax(logits[chosen]), strict=True):
            total += gate * np.tanh(matrices[expert] @ x)
            load[expert] += gate
    return total @ total + load.var()


@model(lambda r: (r.normal(size=(3, 2)), [r.normal(size=(n, 2)) for n in (9, 5)]))
def k_means(centres, points):
    centres = np.array(centres)
    for _ in range(3):
        nearest = np.linalg.norm(points[:, None] - centres, axis=2).argmin(1)
        for k in range(len(centres)):
            if (nearest == k).any():
                centres[k] = (centres[k] + points[nearest == k].mean(axis=0)) / 2
    return np.median(np.abs(points - centres[nearest]))


SETTINGS = SimpleNamespace(halt=0.9, most_steps=6, penalty=0.01)


@model(lambda r: ((r.normal(size=(3, 3)), r.normal(size=3)), list(r.normal(size=(3, 3)))))
def pondering(w, h):
    steps, spent, output = 0, 0, 0

    def think():
        nonlocal h, steps
        steps += 1
        h = np.tanh(w[0] @ h)
        return special.expit(w[1] @ h)

    while spent < SETTINGS.halt and steps < SETTINGS.most_steps:
        p = min(think(), 1 - spent)
        output += p * h
        spent += p
    return output.sum() + SETTINGS.penalty * steps


@model(
    lambda r: (
        r.normal(size=3),
        [(r.normal(size=(n, 3)), r.random(n), r.random(n) < 0.7) for n in (6, 9)],
    )
)
def survival(beta, data):
    x, times, events = data
    order = np.argsort(-times)
    risk = (x @ beta)[order]
    return -(risk - np.log(np.cumsum(np.exp(risk))))[events[order]].sum() / np.count_nonzero(events)


@model(lambda r: (r.normal(size=4), [r.poisson(3, n) for n in (5, 8)]))
def count_mixture(theta, counts):
    rates, shares = np.exp(theta[:2]), special.log_softmax(theta[2:])
    logs = counts[:, None] * np.log(rates) - rates - special.gammaln(counts + 1)[:, None]
    prior = math.lgamma(rates.sum()) + special.erfc(theta[0])
    return -special.logsumexp(logs + shares, axis=1).sum() + prior


def tree_map(f, *trees):
    if isinstance(trees[0], dict):
        return {key: tree_map(f, *(tree[key] for tree in trees)) for key in trees[0]}
    if isinstance(trees[0], list | tuple):
        return type(trees[0])(tree_map(f, *parts) for parts in zip(*trees, strict=True))
    return f(*trees)


@model(transformer_example)
def averaged_weights(params, tokens):
    halved = tree_map(lambda x: x / 2, params)
    return transformer(tree_map(np.add, params, halved), tokens)


@model(
    lambda r: (
        r.normal(size=(3, 4)),
        [
            [{"state": r.normal(size=4), "action": a, "reward": a - 0.5, "done": a == 2} for a in x]
            for x in ([0, 2, 1], [1])
        ],
    )
)
def reinforce(policy, episode):
    future, returns = 0, []
    for step in reversed(episode):
        future = step["reward"] + 0.9 * future * (not step["done"])
        returns.append(future)
    returns.reverse()
    logs = map(lambda step: np.log(softmax(policy @ step["state"])[step["action"]]), episode)  # noqa: C417
    return -np.dot(list(logs), np.asarray(returns) - np.mean(returns) / 2)
