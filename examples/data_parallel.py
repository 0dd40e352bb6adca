"""Data-parallel training of a TreeLSTM on a pool of processes.

    python examples/data_parallel.py [--workers N] [--steps N]

Each worker is sent the compiled gradient and its shard of the data once. In each step it gives the
gradient of a part of its shard, and the parent adds those up and moves the weights. The task is
to tell whether a tree has a positive sum.
"""

import argparse
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack

import numpy as np

import relaylite as relay
from relaylite.models import Adam, Linear, Network, TreeLSTM, cross_entropy, first, lam, second

BATCH, EXAMPLES = 32, 640


def build_model():
    """The weights, and a function that gives a batch's loss and its gradients."""
    net = Network(seed=0)
    encode, classify = TreeLSTM(net, 1, 16), Linear(net, 16, 2)

    @net.function(net.List(relay.TupleType([encode.tree_type, relay.scalar_type("int32")])))
    def main(batch):
        def add(total, example):
            return total + cross_entropy(classify(second(encode(first(example)))), second(example))

        return net.prelude.foldl(lam(add), relay.const(0.0), batch)

    return net.weights, relay.value_and_grad(net.module(main), wrt=net.weights)


def random_tree(rng, depth):
    """A tree of numbers, and their sum."""
    value = rng.standard_normal((1, 1), "float32")
    below = [random_tree(rng, depth - 1) for _ in range(rng.integers(3) if depth else 0)]
    tree = relay.Data("Rose", value, [child for child, _ in below])
    return tree, value.item() + sum(total for _, total in below)


worker = {}  # what each process keeps between steps


def start_worker(loss_and_gradients, shard):
    worker.update(function=loss_and_gradients, shard=shard)


def shard_gradients(weights, batch_number):
    return worker["function"](worker["shard"][batch_number], **weights)


def train(workers, steps):
    """Each step's mean loss. Apart from rounding, it does not depend on `workers`."""
    weights, loss_and_gradients = build_model()
    rng = np.random.default_rng(0)
    trees = [random_tree(rng, 3) for _ in range(EXAMPLES)]
    examples = [(relay.freeze(tree), int(total > 0)) for tree, total in trees]
    batches = [examples[start : start + BATCH] for start in range(0, EXAMPLES, BATCH)]

    optimizer, losses = Adam(0.02), []
    context = multiprocessing.get_context("spawn")
    with ExitStack() as stack:
        # A pool for each shard, so that a shard stays in one process and is converted once.
        pools = []
        for n in range(workers):
            setup = loss_and_gradients, [batch[n::workers] for batch in batches]
            pools.append(stack.enter_context(ProcessPoolExecutor(1, context, start_worker, setup)))
        for step in range(steps):
            tasks = [pool.submit(shard_gradients, weights, step % len(batches)) for pool in pools]
            values, gradients = zip(*(task.result() for task in tasks), strict=True)
            optimizer.step(weights, {name: sum(g[name] for g in gradients) for name in weights})
            losses.append(float(sum(values)) / BATCH)
    return losses


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Train a TreeLSTM on a pool of processes.")
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--steps", type=int, default=200)
    args = parser.parse_args()
    for step, loss in enumerate(train(args.workers, args.steps)):
        if step % 20 == 0:
            print(f"step {step}  loss {loss:.5f}")
