"""Each model beside PyTorch, JAX or CPython. `--chart FILE` also draws the ratios."""

import argparse
from functools import partial

import jax.numpy as jnp
import numpy as np
import torch

import relaylite as relay
from benchmarks import jax_peers, programs, torch_peers
from benchmarks.measuring import race, use_one_thread

TREES = 50


def _ours(model, inputs, training):
    mod, weights = model
    function = relay.value_and_grad(mod, wrt=weights) if training else relay.compile(mod)
    frozen = [relay.freeze(value) for value in inputs]

    def run():
        for value in frozen:
            result = function(value, *weights.values())
        return [result[0], *result[1].values()] if training else [result]

    return run


def _torch(loss, weights, inputs, training):
    w = torch_peers.parameters(weights)

    def run():
        with torch.inference_mode(not training):
            for value in inputs:
                total = loss(w, value)
                gradients = torch.autograd.grad(total, list(w.values())) if training else ()
        return [total.detach(), *gradients]

    return run


def _batches(make, size):
    rng = np.random.default_rng(0)
    items = [make(rng, length) for length in programs.sentence_lengths(rng, TREES)]
    return [items[start : start + size] for start in range(0, TREES, size)]


def tree_lstm(size, training):
    model, batches = programs.tree_lstm(), _batches(programs.rose_tree, size)
    theirs = [[torch_peers.as_tuples(tree) for tree in batch] for batch in batches]

    def loss(w, trees):
        return sum(torch_peers.tree_state(w, tree)[1].sum() for tree in trees)

    return _ours(model, batches, training), _torch(loss, model[1], theirs, training)


def level_batched_tree_lstm():
    """The peer's levels are worked out beforehand, and not timed."""
    model, batches = programs.tree_lstm(), _batches(programs.rose_tree, 25)

    def listed(tree):
        x, children = tree.fields
        return [*(node for child in children for node in listed(child)), (x, len(children))]

    def prepared(batch):
        rows, links, roots = torch_peers.by_height(map(listed, batch))
        leaves = len(rows) - sum(map(len, links))
        return torch.from_numpy(np.concatenate(rows)), links, leaves, torch.tensor(roots)

    def loss(w, batch):
        return torch_peers.level_batched(w, *batch[:3])[batch[3]].sum()

    return _ours(model, batches, True), _torch(loss, model[1], [*map(prepared, batches)], True)


def routed_network(training):
    model, batches = programs.routed_network(), _batches(programs.routed_term, 25)

    def loss(w, terms):
        return sum(torch_peers.routed_meaning(w, term).sum() for term in terms)

    return _ours(model, batches, training), _torch(loss, model[1], batches, training)


def bi_lstm(training):
    rng, model = np.random.default_rng(0), programs.bi_lstm()
    sentences = rng.standard_normal((20, programs.TOKENS, 1, programs.LSTM_INPUT), np.float32)
    ours = _ours(model, map(list, sentences), training)
    peer = partial(
        jax_peers.compiled(jax_peers.bi_lstm, training=training), jax_peers.joined_gates(model[1])
    )
    on_device = [jnp.asarray(sentence[:, 0]) for sentence in sentences]

    def theirs():
        for rows in on_device:
            result = peer(rows)
        return result

    def as_theirs(loss, *gradients):
        return [loss, *jax_peers.joined_gates(dict(zip(model[1], gradients, strict=True)))]

    return ours, theirs, as_theirs if training else None


def classifier():
    rng = np.random.default_rng(0)
    shapes = [(64, 784), (64, 10), (256, 784), (256,), (10, 256), (10,)]
    arrays = [rng.normal(0, 0.1, shape).astype("float32") for shape in shapes]
    function = relay.value_and_grad(programs.CLASSIFIER, wrt=["w1", "b1", "w2", "b2"])
    peer = jax_peers.compiled(jax_peers.classifier, training=True)
    x, y, *weights = map(jnp.asarray, arrays)

    def ours():
        for _ in range(100):
            loss, gradients = function(*arrays)
        return [loss, *gradients]

    def theirs():
        for _ in range(100):
            result = peer(weights, x, y)
        return result

    return ours, theirs


def fibonacci():
    def plain(n):
        return n if n < 2 else plain(n - 1) + plain(n - 2)

    function = relay.compile(programs.FIBONACCI)
    return lambda: [function(26)], lambda: [plain(26)]


WORKLOADS = [
    ("TreeLSTM, inference", "PyTorch", partial(tree_lstm, 1, False)),
    ("TreeLSTM, gradient", "PyTorch", partial(tree_lstm, 1, True)),
    ("TreeLSTM, gradient of 25 trees", "PyTorch", partial(tree_lstm, 25, True)),
    ("TreeLSTM, gradient of 25 trees", "PyTorch by levels", level_batched_tree_lstm),
    ("Routed network, inference", "PyTorch", partial(routed_network, False)),
    ("Routed network, gradient", "PyTorch", partial(routed_network, True)),
    ("BiLSTM, inference", "JAX scan", partial(bi_lstm, False)),
    ("BiLSTM, gradient", "JAX scan", partial(bi_lstm, True)),
    ("MLP, gradient", "JAX", classifier),
    ("Fibonacci", "CPython", fibonacci),
]


def draw(rows, path):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8, 4), layout="constrained")
    axes = figure.subplots()
    labels = [f"{name}  vs {peer}" for name, peer, _ in rows]
    bars = axes.barh(labels, [ratio for *_, ratio in rows], color="#3b6ea5", log=True)
    axes.bar_label(bars, fmt="%.1f×", padding=3)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_xticks([0.5, 1, 2, 5, 10, 20], ["0.5", "1", "2", "5", "10", "20"])
    axes.set(xlim=(0.5, 40), xlabel="peer's time ÷ relaylite's, on one thread")
    axes.minorticks_off()
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=110)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--chart", metavar="FILE")
    chart, rows = parser.parse_args().chart, []
    print(f"{'workload':33}{'peer':19}{'ours ms':>9}{'peer ms':>9}{'ratio':>7}")
    for name, peer, prepare in WORKLOADS:
        own, theirs, ratio = race(*prepare())
        print(f"{name:33}{peer:19}{own * 1e3:9.1f}{theirs * 1e3:9.1f}{ratio:7.2f}", flush=True)
        rows.append((name, peer, ratio))
    if chart:
        draw(rows, chart)


if __name__ == "__main__":
    use_one_thread()
    main()
