"""A TreeLSTM in plain Python over the token vectors of a pretrained encoder, trained by PyTorch.

    python examples/encoder_treelstm.py FOLDER [--encoder NAME] [--cache FILE] [--epochs N]

FOLDER holds train.txt, dev.txt and test.txt of the Stanford Sentiment Treebank. The encoder is
frozen, so it reads each sentence once. The head is an ordinary `torch.nn.Module`, except that its
recursion is written for one tree in NumPy, and `relaylite.to_torch` batches and differentiates it.
The epoch is chosen on dev.txt. It needs `pip install torch transformers`.
"""

from __future__ import annotations

import argparse
import copy
import hashlib
import io
import itertools
import json
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from scipy.special import expit, log_softmax
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn

import relaylite
from relaylite.api.data import Frozen
from relaylite.formats import write_atomically
from relaylite.models import read_trees

CLASSES, MEMORY, BATCH = 5, 150, 25
RATE, WEIGHT_DECAY, DROPOUT = 1e-3, 0.05, 0.3
ROOT_WEIGHT = 2  # how many times more a root's loss counts, as only roots are judged
SPLITS = ("train", "dev", "test")
TREEBANK_ESCAPES = {"-LRB-": "(", "-RRB-": ")", "``": '"', "''": '"'}


# The encoder


def words_of(nodes):
    words = [node.word for node in nodes if node.word is not None]
    return [TREEBANK_ESCAPES.get(word, word).replace("\\", "") for word in words]


@torch.inference_mode()
def encode_words(encoder_name, sentences):
    """A row for each word of each sentence: the mean over its pieces and the upper layers."""
    from transformers import AutoModel, AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(encoder_name, add_prefix_space=True)
    encoder = AutoModel.from_pretrained(encoder_name).eval()
    lengths = [len(ids) for ids in tokenizer(sentences, is_split_into_words=True).input_ids]
    order = np.argsort(lengths, kind="stable")  # sentences of one length need no padding
    rows = [None] * len(sentences)
    for start in range(0, len(order), 32):
        numbers = order[start : start + 32]
        batch = [sentences[n] for n in numbers]
        pieces = tokenizer(batch, is_split_into_words=True, padding=True, return_tensors="pt")
        layers = encoder(**pieces, output_hidden_states=True).hidden_states
        vectors = torch.stack(layers[len(layers) // 2 :]).mean(0).numpy()
        for place, number in enumerate(numbers):
            owners = np.array(pieces.word_ids(place))
            shares = (owners == np.arange(len(sentences[number]))[:, None]).astype("float32")
            rows[number] = shares @ vectors[place] / shares.sum(1, keepdims=True).clip(1)
    return np.concatenate(rows, dtype="float16")


def word_vectors(encoder_name, sentences, cache):
    """A matrix for each sentence, from the file `cache` if that is for the same input."""
    key = hashlib.sha256(json.dumps([encoder_name, sentences]).encode()).hexdigest()
    if cache is not None and cache.exists():
        with np.load(cache) as stored:
            if stored.get("key") != key:
                raise SystemExit(f"{cache} is for another encoder or other sentences")
            rows = stored["rows"]
    else:
        rows = encode_words(encoder_name, sentences)
        if cache is not None:
            np.savez(content := io.BytesIO(), key=key, rows=rows)
            write_atomically(cache, content.getvalue())
    return torch.from_numpy(rows).split([len(words) for words in sentences])


# The TreeLSTM of Tai, Socher and Manning (2015), for one binary tree


@dataclass
class Leaf:
    position: int  # of its word in the sentence
    label: int


@dataclass
class Branch:
    left: Leaf | Branch
    right: Leaf | Branch
    label: int


def read(w, vectors, start, tree):
    """The root's memory, its hidden vector, its class scores, and the summed loss of all nodes."""
    if isinstance(tree, Leaf):
        memory, output = np.split(w["leaf"] @ vectors[start + tree.position] + w["leaf_bias"], 2)
        loss = 0.0
    else:
        left, left_hidden, _, left_loss = read(w, vectors, start, tree.left)
        right, right_hidden, _, right_loss = read(w, vectors, start, tree.right)
        gates = w["branch"] @ np.concatenate([left_hidden, right_hidden]) + w["branch_bias"]
        new, admit, keep_left, keep_right, output = np.split(gates, 5)
        memory = expit(admit) * np.tanh(new) + expit(keep_left) * left + expit(keep_right) * right
        loss = left_loss + right_loss
    hidden = expit(output) * np.tanh(memory)
    scores = log_softmax(w["classify"] @ hidden + w["classify_bias"])
    return memory, hidden, scores, loss - scores[tree.label]


def read_batch(w, vectors, starts, trees):
    """A row of scores for each root, and the loss. `vectors` has the sentences end to end."""
    results = [read(w, vectors, start, tree) for start, tree in zip(starts, trees, strict=True)]
    return np.stack([result[2] for result in results]), sum(result[3] for result in results)


def binary_tree(nodes):
    stack, positions = [], itertools.count()
    for word, label, children in nodes:
        if children not in (0, 2) or label not in map(str, range(CLASSES)):
            raise SystemExit(f"expected binary trees with a label below {CLASSES} at every node")
        if word is None:
            stack[-2:] = [Branch(*stack[-2:], int(label))]
        else:
            stack.append(Leaf(next(positions), int(label)))
    return stack[0]


# Training, in PyTorch


class Example(NamedTuple):
    vectors: torch.Tensor
    tree: Frozen
    label: int


read_batch_in_torch = relaylite.to_torch(read_batch)


class Head(torch.nn.Module):
    def __init__(self, size):
        super().__init__()
        self.prepare = torch.nn.Sequential(torch.nn.BatchNorm1d(size), torch.nn.Dropout(DROPOUT))
        self.w = torch.nn.ParameterDict()
        sizes = {"leaf": (size, 2 * MEMORY), "branch": (2 * MEMORY, 5 * MEMORY)}
        for name, (inputs, outputs) in {**sizes, "classify": (MEMORY, CLASSES)}.items():
            layer = torch.nn.Linear(inputs, outputs)
            self.w[name], self.w[f"{name}_bias"] = layer.weight, layer.bias

    def forward(self, batch):
        vectors, trees, _ = zip(*batch, strict=True)
        starts = [0, *itertools.accumulate(map(len, vectors[:-1]))]
        prepared = self.prepare(torch.cat(vectors).float())
        return read_batch_in_torch(dict(self.w), prepared, starts, list(trees))


def batches(examples):
    return [examples[start : start + BATCH] for start in range(0, len(examples), BATCH)]


@torch.no_grad()
def accuracy(head, examples):
    scores = torch.cat([head.eval()(batch)[0] for batch in batches(examples)])
    return np.mean(scores.argmax(1).numpy() == [example.label for example in examples])


def train(examples, dev, epochs):
    """The head with its weights averaged over time, after the epoch that is best on `dev`."""
    head = Head(examples[0].vectors.shape[1])
    average = AveragedModel(head, multi_avg_fn=get_ema_multi_avg_fn(0.99), use_buffers=True)
    optimizer = torch.optim.AdamW(head.parameters(), RATE, weight_decay=WEIGHT_DECAY)
    best_accuracy, best = -1, head
    for epoch in range(1, epochs + 1):
        for batch in batches([examples[n] for n in torch.randperm(len(examples))]):
            scores, loss = head(batch)
            labels = torch.tensor([example.label for example in batch])
            root_loss = torch.nn.functional.nll_loss(scores, labels, reduction="sum")
            optimizer.zero_grad()
            (loss + ROOT_WEIGHT * root_loss).backward()
            optimizer.step()
            average.update_parameters(head)
        dev_accuracy = accuracy(average, dev)
        print(f"epoch {epoch}/{epochs}  dev accuracy {dev_accuracy:.3f}", flush=True)
        if dev_accuracy > best_accuracy:
            best_accuracy, best = dev_accuracy, copy.deepcopy(average)
    return best


def load(folder, encoder_name, cache):
    """The training, development and test examples."""
    splits = [read_trees(folder / f"{name}.txt") for name in SPLITS]
    trees = [binary_tree(nodes) for split in splits for nodes in split]
    sentences = [words_of(nodes) for split in splits for nodes in split]
    examples = (
        Example(vectors, relaylite.freeze(tree), tree.label)
        for vectors, tree in zip(word_vectors(encoder_name, sentences, cache), trees, strict=True)
    )
    return [list(itertools.islice(examples, len(split))) for split in splits]


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("folder", type=Path, help="holds train.txt, dev.txt and test.txt")
    parser.add_argument(
        "--encoder",
        default="distilbert/distilbert-base-uncased",
        help="a model's name on Hugging Face, or its folder (default: %(default)s)",
    )
    parser.add_argument("--cache", type=Path, help="keep the token vectors in this .npz file")
    parser.add_argument("--epochs", type=int, default=5)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args(argv)
    try:
        examples, dev, test = load(args.folder, args.encoder, args.cache)
    except (relaylite.RelayError, OSError) as error:
        raise SystemExit(error) from None
    torch.manual_seed(args.seed)
    print(f"test accuracy {accuracy(train(examples, dev, args.epochs), test):.3f}")


if __name__ == "__main__":
    main()
