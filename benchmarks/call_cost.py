"""What it costs to get into the VM and out again.

A gradient of two small arrays is all call, and races `jax.jit`. A tree model shows what laying its
trees out adds to a step, beside the same trees frozen, and what `to_torch` adds.
"""

from dataclasses import dataclass

import numpy as np

import relaylite
from benchmarks import programs
from benchmarks.measuring import race, use_one_thread

CALLS, TREES, WORDS, SIZE = 500, 25, 1000, 150
SMALL = """#[version = "0.0.5"]
def @main(%x: Tensor[(8), float32], %w: Tensor[(8), float32]) { sum(tanh(%x * %w)) }"""


@dataclass
class Leaf:
    word: int


@dataclass
class Branch:
    left: "Leaf | Branch"
    right: "Leaf | Branch"


def small(x, w):
    return np.tanh(x * w).sum()


def encode(w, tree):
    match tree:
        case Leaf(word):
            return w["words"][word]
        case Branch(left, right):
            return np.tanh(w["cell"] @ np.concatenate([encode(w, left), encode(w, right)]))


def loss(w, trees):
    return sum(encode(w, tree).sum() for tree in trees)


def report(name, peer, own, theirs, ratio, calls=1):
    print(f"{name:24}{own / calls * 1e6:10.1f}{theirs / calls * 1e6:10.1f}{ratio:7.2f}  {peer}")


def small_calls(rng):
    import jax

    x, w = rng.standard_normal((2, 8), "float32")
    peer = jax.jit(jax.value_and_grad(lambda x, w: jax.numpy.tanh(x * w).sum(), 1))

    def repeated(call):
        return lambda: [[*map(np.asarray, call(x, w))] for _ in range(CALLS)][-1]

    for name, source in ("small, in text", SMALL), ("small, in Python", small):
        ours = relaylite.value_and_grad(source, wrt=1)
        report(name, "jax.jit", *race(repeated(ours), repeated(peer)), CALLS)


def tree_steps(rng):
    import torch

    trees = [
        programs.binary_tree(rng, length, lambda: Leaf(int(rng.integers(WORDS))), Branch)
        for length in programs.sentence_lengths(rng, TREES)
    ]
    shapes = {"words": (WORDS, SIZE), "cell": (SIZE, 2 * SIZE)}
    w = {name: rng.standard_normal(shape, "float32") / 20 for name, shape in shapes.items()}
    tensors = {name: torch.tensor(array, requires_grad=True) for name, array in w.items()}
    direct, bridged = relaylite.value_and_grad(loss, wrt=0), relaylite.to_torch(loss)
    frozen = relaylite.freeze(trees)

    def step(data):
        return lambda: [*direct(w, data)[1].values()]

    def through_torch():
        return torch.autograd.grad(bridged(tensors, frozen), [*tensors.values()])

    report("plain trees", "frozen trees", *race(step(trees), step(frozen)))
    report("frozen, through PyTorch", "frozen trees", *race(through_torch, step(frozen)))


def main():
    rng = np.random.default_rng(0)
    print(f"{'call':24}{'ours us':>10}{'peer us':>10}{'ratio':>7}  peer")
    small_calls(rng)
    tree_steps(rng)


if __name__ == "__main__":
    use_one_thread()
    main()
