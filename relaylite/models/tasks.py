"""The two trainable models: how each reads its data, what it computes, and its defaults.

Both programs have the entries `main(batch, rows, weights...)`, the summed loss of a `List` of
examples, and `predict`, with the same parameters. `rows` maps a feature's number to its row of
the embedding table that is passed, so a step can pass just the rows that its batch uses.
"""

import os
import re
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from relaylite import ops
from relaylite.api.data import Data
from relaylite.formats import read_text
from relaylite.ir.dims import ANY
from relaylite.ir.errors import RelayError
from relaylite.ir.expr import Call, Expr, If, TupleGetItem, const
from relaylite.ir.module import IRModule
from relaylite.ir.types import TensorType, TupleType, Type
from relaylite.models import generated, treebanks
from relaylite.models.layers import (
    BiLSTM,
    Embedding,
    Linear,
    TreeLSTM,
    cross_entropy,
    first,
    second,
)
from relaylite.models.network import Network, lam
from relaylite.models.optimizers import OPTIMIZERS
from relaylite.models.treebanks import Example, FilePath

#: The name of the weight that holds a row for each feature.
TABLE = "embedding"
#: The name of the layer that scores each label.
CLASSIFIER = "classify"
#: The number that stands for a missing word or label.
ABSENT = -1

_GENERATED_TRAINING, _GENERATED_TEST = 3000, 500
_INDEX = TensorType((), "int32")
_LABEL = TensorType((1,), "int32")
_ROWS = TensorType((ANY,), "int32")


@dataclass(frozen=True)
class Settings:
    """The hyperparameters of a run.

    The learning rate is multiplied by `decay` after each epoch. In each step, a feature seen n
    times in all counts as unknown with probability `rare_dropout / (rare_dropout + n)`, and each
    entry of the embedding table is dropped with probability `dropout`.
    """

    input_size: int
    memory_size: int
    batch_size: int
    epochs: int
    optimizer: str
    learning_rate: float
    decay: float = 1.0
    dropout: float = 0.0
    rare_dropout: float = 0.0

    def __post_init__(self) -> None:
        for name, (expected, is_allowed) in _ALLOWED.items():
            if not is_allowed(value := getattr(self, name)):
                raise RelayError(f"{name.replace('_', ' ')}: expected {expected}, got {value!r}")


_SIZE = ("a whole number from 1 to 2^31", lambda value: 1 <= value <= 2**31)
_AMOUNT = ("a finite number, 0 or more", lambda value: 0 <= value <= sys.float_info.max)
_ALLOWED: dict[str, tuple[str, Callable[[Any], bool]]] = {
    "input_size": _SIZE,
    "memory_size": _SIZE,
    "batch_size": _SIZE,
    "epochs": ("a whole number, 0 or more", lambda value: value >= 0),
    "optimizer": (f"one of {', '.join(OPTIMIZERS)}", lambda value: value in OPTIMIZERS),
    "learning_rate": _AMOUNT,
    "decay": ("a number above 0, up to 1", lambda value: 0 < value <= 1),
    "dropout": ("a number from 0 to below 1", lambda value: 0 <= value < 1),
    "rare_dropout": _AMOUNT,
}


@dataclass(frozen=True)
class Numbering:
    """The numbers of each word's features, and of each label."""

    words: Mapping[str, tuple[int, ...]]
    labels: Mapping[Any, int]
    #: Half of a treebank's nodes are leaves, and equal ones are one object.
    leaves: dict[tuple[int, int], Data] = field(default_factory=dict)


class Task(ABC):
    """A model and its kind of data. `settings` suit a treebank, `small_settings` `generate`."""

    settings: Settings
    small_settings: Settings
    #: How to read unlabelled examples from a text and its name, by `predict --format`.
    formats: Mapping[str, Callable[[str, str], list[Example]]]

    def datasets(self, files: Sequence[FilePath], seed: int) -> tuple[list[Example], list[Example]]:
        """The training and the test examples: read from two files, or without any, generated."""
        if files:
            return self.read(files[0]), self.read(files[1])
        rng = np.random.default_rng(seed)
        # All distinct, so that the test is of examples that training never saw.
        distinct: dict[tuple[treebanks.Node, ...], Example] = {}
        while len(distinct) < _GENERATED_TRAINING + _GENERATED_TEST:
            example = self.generate(rng)
            distinct[tuple(example)] = example
        found = list(distinct.values())
        examples = [found[n] for n in rng.permutation(len(found))]
        return examples[:_GENERATED_TRAINING], examples[_GENERATED_TRAINING:]

    @abstractmethod
    def read(self, path: FilePath) -> list[Example]:
        """The labelled examples of a file."""

    @abstractmethod
    def parse_unlabelled(self, text: str, source: str) -> list[Example]:
        """The examples in `text`, which needs no labels, in whichever of `formats` it is."""

    @abstractmethod
    def generate(self, rng: np.random.Generator) -> Example:
        """One example of the task that stands in for files."""

    @abstractmethod
    def features(self, word: str) -> tuple[str, ...]:
        """The entries of the vocabulary whose embeddings add up to the word's. Its own is first."""

    @abstractmethod
    def build(self, net: Network, settings: Settings, features: int, labels: int) -> IRModule:
        """The program, with its weights left in `net`."""

    @abstractmethod
    def encode(self, example: Example, numbering: Numbering) -> Any:
        """The example as the program takes it."""

    @abstractmethod
    def prediction_type(self, list_of: Callable[[Type], Type]) -> Type:
        """The type of the program's prediction for one example."""

    @abstractmethod
    def decode(self, prediction: Any) -> list[int]:
        """The numbers of the labels in the program's prediction for one example."""

    @abstractmethod
    def scored(self, example: Example) -> Example:
        """The nodes that a prediction labels, and that accuracy counts."""

    @abstractmethod
    def show(self, example: Example, labels: Sequence[str]) -> str:
        """A prediction as `relaylite predict` prints it."""


class TreeClassification(Task):
    """A TreeLSTM that learns from every labelled node and is judged on the root."""

    settings = Settings(300, 150, 25, 3, "adagrad", 0.05, decay=0.7, dropout=0.5)
    small_settings = Settings(32, 64, 25, 6, "adam", 0.01, decay=0.8)
    formats = {
        "trees": partial(treebanks.parse_trees, labelled=False),
        "conllu": partial(treebanks.parse_dependency_trees, labelled=False),
    }

    def read(self, path: FilePath) -> list[Example]:
        text, source = read_text(path), os.fspath(path)
        if treebanks.is_conllu(text):
            return treebanks.parse_dependency_trees(text, source)
        return treebanks.parse_trees(text, source)

    def parse_unlabelled(self, text: str, source: str) -> list[Example]:
        return self.formats["conllu" if treebanks.is_conllu(text) else "trees"](text, source)

    def generate(self, rng: np.random.Generator) -> Example:
        return generated.list_operations(rng)

    def features(self, word: str) -> tuple[str, ...]:
        return (word.lower(),)

    def build(self, net: Network, settings: Settings, features: int, labels: int) -> IRModule:
        embedding = Embedding(net, features, settings.input_size, name=TABLE)
        rows = net.input("rows", _ROWS)
        node_type = TupleType([_INDEX, _INDEX])  # word, label

        def embed(node: Expr) -> Expr:
            nothing = ops.zeros((1, settings.input_size), net.dtype)
            row = embedding(ops.take(rows, first(node), axis=0))
            return If(first(node) > const(ABSENT), row, nothing)

        encoder = TreeLSTM(
            net, settings.input_size, settings.memory_size, node_type=node_type, embed=embed
        )
        classify = Linear(net, settings.memory_size, labels, name=CLASSIFIER)

        def node_loss(node: Expr, hidden: Expr) -> Expr:
            loss = cross_entropy(classify(hidden), second(node))
            return If(second(node) > const(ABSENT), loss, const(0, net.dtype))

        return _batched(
            net,
            encoder.tree_type,
            loss=lambda tree: encoder.total(tree, node_loss),
            predict=lambda tree: _best(classify(second(encoder(tree)))),
        )

    def encode(self, example: Example, numbering: Numbering) -> Any:
        stack: list[Data] = []
        for word, label, children in example:
            node = (
                ABSENT if word is None else numbering.words[word][0],
                numbering.labels.get(label, ABSENT),
            )
            if children:
                stack[-children:] = [Data("Rose", node, stack[-children:])]
                continue
            if node not in numbering.leaves:
                numbering.leaves[node] = Data("Rose", node, [])
            stack.append(numbering.leaves[node])
        return stack[0]

    def prediction_type(self, list_of: Callable[[Type], Type]) -> Type:
        return _LABEL

    def decode(self, prediction: Any) -> list[int]:
        return [prediction.item()]

    def scored(self, example: Example) -> Example:
        return example[-1:]

    def show(self, example: Example, labels: Sequence[str]) -> str:
        words = [node.word for node in example if node.word is not None]
        in_order = example.words if isinstance(example, treebanks.DependencyTree) else words
        return f"{labels[0]}\t{' '.join(in_order)}"


class SequenceTagging(Task):
    """A BiLSTM that tags each word, which it knows by its spelling, endings and shape."""

    settings = Settings(64, 64, 16, 8, "adam", 0.01, decay=0.8, dropout=0.25, rare_dropout=1.0)
    small_settings = Settings(16, 32, 16, 3, "adam", 0.01, decay=0.8)
    formats = {
        "text": treebanks.parse_plain,
        "conllu": partial(treebanks.parse_conllu, labelled=False),
    }

    def read(self, path: FilePath) -> list[Example]:
        return treebanks.read_conllu(path)

    def parse_unlabelled(self, text: str, source: str) -> list[Example]:
        return treebanks.parse_sentences(text, source)

    def generate(self, rng: np.random.Generator) -> Example:
        return generated.larger_neighbours(rng)

    def features(self, word: str) -> tuple[str, ...]:
        lower = word.lower()
        return (
            f"word {lower}",
            f"last3 {lower[-3:]}",
            f"last2 {lower[-2:]}",
            f"first3 {lower[:3]}",
            f"shape {_shape(word)}",
        )

    def build(self, net: Network, settings: Settings, features: int, labels: int) -> IRModule:
        prelude, count = net.prelude, len(self.features(""))
        embedding = Embedding(net, features, settings.input_size, name=TABLE)
        rows = net.input("rows", _ROWS)
        encoder = BiLSTM(net, settings.input_size, settings.memory_size)
        classify = Linear(net, 2 * settings.memory_size, labels, name=CLASSIFIER)
        token_type = TupleType([_INDEX] * (count + 1))  # features, label
        hidden_type = net.row(2 * settings.memory_size)

        def embed(token: Expr) -> Expr:
            numbers = [TupleGetItem(token, n) for n in range(count)]
            vectors = [embedding(ops.take(rows, number, axis=0)) for number in numbers]
            return sum(vectors[1:], vectors[0])

        def encode(sentence: Expr) -> Expr:
            return encoder(prelude.map(lam(embed, token_type), sentence))

        def token_loss(pair: Expr) -> Expr:
            return cross_entropy(classify(first(pair)), TupleGetItem(second(pair), count))

        def loss(sentence: Expr) -> Expr:
            pairs = prelude.zip(encode(sentence), sentence)
            return _total(net, token_loss, TupleType([hidden_type, token_type]), pairs)

        def predict(sentence: Expr) -> Expr:
            return Call(
                prelude.map, [lam(lambda row: _best(classify(row)), hidden_type), encode(sentence)]
            )

        return _batched(net, net.List(token_type), loss, predict)

    def encode(self, example: Example, numbering: Numbering) -> Any:
        words, labels = numbering.words, numbering.labels
        return [(*words[node.word or ""], labels.get(node.label, ABSENT)) for node in example]

    def prediction_type(self, list_of: Callable[[Type], Type]) -> Type:
        return list_of(_LABEL)

    def decode(self, prediction: Any) -> list[int]:
        return [label.item() for label in prediction]

    def scored(self, example: Example) -> Example:
        return example

    def show(self, example: Example, labels: Sequence[str]) -> str:
        pairs = zip(example, labels, strict=True)
        return "".join(f"{node.word}\t{label}\n" for node, label in pairs)


def _shape(word: str) -> str:
    """`Xx` for Paris, `9.9` for 3.14: each run of capitals, small letters or digits as one."""
    kinds = (
        "X" if c.isupper() else "x" if c.isalpha() else "9" if c.isdigit() else c for c in word
    )
    return re.sub(r"(.)\1+", r"\1", "".join(kinds))


def _best(logits: Expr) -> Expr:
    return ops.argmax(logits, axis=1)


def _total(net: Network, term: Callable[[Expr], Expr], item_type: Type, items: Expr) -> Expr:
    add = lam(lambda total, item: total + term(item), TensorType((), net.dtype), item_type)
    return Call(net.prelude.foldl, [add, const(0, net.dtype), items])


def _batched(
    net: Network, example_type: Type, loss: Callable[[Expr], Expr], predict: Callable[[Expr], Expr]
) -> IRModule:
    """Whole batches go in at once, so that the VM can merge the examples' matrix products."""

    @net.function(net.List(example_type), name="main")
    def batch_loss(batch: Expr) -> Expr:
        return _total(net, loss, example_type, batch)

    @net.function(net.List(example_type), name="predict")
    def batch_predict(batch: Expr) -> Expr:
        return Call(net.prelude.map, [lam(predict, example_type), batch])

    return net.module(batch_loss, batch_predict)


TASKS: dict[str, Task] = {"treelstm": TreeClassification(), "bilstm": SequenceTagging()}
