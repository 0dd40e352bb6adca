"""One epoch of `relaylite train treelstm` beside a PyTorch TreeLSTM that is batched by levels.

Both start from the same weights, and train with a loss at every node, dropout, and Adagrad on just
the embedding rows that a step uses. Without a file of binary trees, it generates as many trees and
words as the Stanford Sentiment Treebank trains on. Our first epoch includes laying every tree out
for the VM, which is done once.
"""

import argparse
import dataclasses
import warnings

import numpy as np
import torch

from benchmarks import programs, torch_peers
from benchmarks.measuring import seconds, use_one_thread
from relaylite.models import Node, read_trees
from relaylite.models.training import Trainer, start_run

TREES, WORDS, LABELS = 8544, 16000, 5


def generated_trees():
    rng = np.random.default_rng(0)

    def label():
        return str(rng.integers(LABELS))

    def leaf():
        return [Node(f"w{int(WORDS ** rng.random())}", label())]  # by Zipf's law

    return [
        programs.binary_tree(rng, length, leaf, lambda a, b: [*a, *b, Node(None, label(), 2)])
        for length in programs.sentence_lengths(rng, TREES)
    ]


def numbered(run, trees):
    words = {word: number for number, word in enumerate(run.vocabulary)}
    return [
        [((word and words[word.lower()], run.labels.index(label)), n) for word, label, n in nodes]
        for nodes in trees
    ]


def torch_epoch(run, trees):
    w, settings = torch_peers.parameters(run.weights), run.settings
    optimizer = torch.optim.Adagrad(w.values(), settings.learning_rate)
    trees = numbered(run, trees)

    def epoch():
        order = np.random.default_rng(0).permutation(len(trees))
        for start in range(0, len(trees), settings.batch_size):
            batch = [trees[n] for n in order[start : start + settings.batch_size]]
            optimizer.zero_grad()
            torch_peers.sentiment_loss(w, batch, settings.dropout).backward()
            optimizer.step()

    return epoch


def check_agreement(trees):
    """Without dropout, a first step has the same loss on both sides."""
    settings = dataclasses.replace(start_run("treelstm", trees).settings, dropout=0.0)
    run = start_run("treelstm", trees, settings)
    w = torch_peers.parameters(run.weights)
    expected = torch_peers.sentiment_loss(w, numbered(run, trees), 0.0).item()
    (loss,) = Trainer(run, trees).epoch(0)
    np.testing.assert_allclose(loss, expected / sum(map(len, trees)), rtol=1e-4)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", nargs="?", help="bracketed binary trees with every node labelled")
    file = parser.parse_args().file
    trees = read_trees(file) if file else generated_trees()
    warnings.filterwarnings("ignore", "Sparse invariant")
    check_agreement(trees[:25])
    run = start_run("treelstm", trees)
    peer, trainer = torch_epoch(run, trees), Trainer(run, trees)
    print(f"{len(trees)} trees\n{'epoch':6}{'ours s':>8}{'PyTorch s':>11}{'ratio':>7}")
    for number in range(4):
        own, theirs = seconds(lambda n=number: list(trainer.epoch(n))), seconds(peer)
        print(f"{number + 1:<6}{own:8.2f}{theirs:11.2f}{theirs / own:7.2f}", flush=True)


if __name__ == "__main__":
    use_one_thread()
    main()
