"""What a step of `relaylite train treelstm --workers 2` costs beyond its gradients.

That is the time of a step on a local cluster whose workers skip the computation, and answer with
gradients of the true size. With N workers, a batch of B trees takes that time plus B / N times the
cost of a tree, so they pay when B exceeds their ratio times N / (N - 1).
"""

import argparse
from statistics import median

import numpy as np

from benchmarks.measuring import seconds
from benchmarks.treebank_epoch import generated_trees
from relaylite.models import DataParallel, read_trees
from relaylite.models.parallel import connect
from relaylite.models.training import Trainer, start_run

WORKERS, STEPS, SAMPLE = 2, 21, 500


def seconds_per_tree(trees):
    trainer = Trainer(start_run("treelstm", trees), trees)
    list(trainer.epoch(0))
    return seconds(lambda: list(trainer.epoch(1))) / len(trees)


def communication(client, trees, batch_size):
    """The megabytes that go to each worker, and as many back, and the median seconds of a step."""
    weights = start_run("treelstm", trees[:batch_size]).weights  # just the rows that they use
    with DataParallel(client, lambda weights, _: (0.0, weights), trees) as parallel:
        times = [seconds(lambda: parallel(weights, np.arange(batch_size))) for _ in range(STEPS)]
    return sum(weight.nbytes for weight in weights.values()) / 1e6, median(times)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", nargs="?", help="bracketed trees")
    file = parser.parse_args().file
    trees = (read_trees(file) if file else generated_trees())[:SAMPLE]
    per_tree = seconds_per_tree(trees)
    print(f"a tree takes {per_tree * 1e3:.2f} ms")
    print(f"{'batch':>6}{'MB':>6}{'sending ms':>12}{'saved ms':>10}")
    with connect(WORKERS) as client:
        for batch_size in 25, 50, 100, 400:
            size, cost = communication(client, trees, batch_size)
            saved = batch_size * per_tree * (1 - 1 / WORKERS)
            print(f"{batch_size:6}{size:6.1f}{cost * 1e3:12.1f}{saved * 1e3:10.1f}", flush=True)


if __name__ == "__main__":
    main()
