"""Training and prediction: a run's program, differentiated, optimised and executed on the VM.

An epoch's randomness and learning rate depend only on the seed and the epoch's number, so a run
that is stored and resumed ends exactly as an unbroken one does.
"""

import hashlib
import json
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from relaylite.api.callables import compile, value_and_grad
from relaylite.api.data import Frozen
from relaylite.infer import infer_module
from relaylite.ir.errors import RelayError
from relaylite.ir.traversal import collector_paused
from relaylite.models.network import Network
from relaylite.models.optimizers import OPTIMIZERS
from relaylite.models.runs import Run
from relaylite.models.tasks import TABLE, TASKS, Settings
from relaylite.models.treebanks import Example

_UNKNOWN = 0
_PREDICTION_BATCH = 50


def start_run(
    model: str, examples: Sequence[Example], settings: Settings | None = None, seed: int = 0
) -> Run:
    """An untrained `treelstm` or `bilstm`, with the vocabulary and labels of `examples`."""
    if model not in TASKS:
        raise RelayError(f"expected the model {' or '.join(TASKS)}, got {model!r}")
    task = TASKS[model]
    settings = settings or task.settings
    features = {feature for word in _words(examples) for feature in task.features(word)}
    vocabulary = ["", *sorted(features)]
    labels = sorted({node.label for nodes in examples for node in nodes if node.label is not None})
    if not labels:
        raise RelayError("expected labelled examples to train on, got none")
    net = Network(seed)
    # Inferred, as a loaded program is, so that the two are stored alike.
    program = infer_module(task.build(net, settings, len(vocabulary), len(labels)))
    optimizer = OPTIMIZERS[settings.optimizer](settings.learning_rate)
    fingerprint = _fingerprint(examples)
    return Run(
        model, settings, seed, program, vocabulary, labels, net.weights, optimizer, fingerprint
    )


class Trainer:
    """Moves a run's weights, in place, to fit the examples that it was started with."""

    def __init__(self, run: Run, examples: Sequence[Example]) -> None:
        if _fingerprint(examples) != run.fingerprint:
            raise RelayError("the training examples differ from those that the run started with")
        self.run = run
        self.steps_per_epoch = math.ceil(len(examples) / run.settings.batch_size)
        self._gradient = value_and_grad(run.program, wrt=run.weights)
        words = _number_words(run, examples)
        self._values = _encode(run, examples, words)
        self._features = [
            np.array([n for node in nodes if node.word is not None for n in words[node.word]], int)
            for nodes in examples
        ]
        self._label_counts = np.array(
            [sum(node.label is not None for node in nodes) for nodes in examples]
        )
        self._counts = np.bincount(np.concatenate(self._features), minlength=len(run.vocabulary))
        self._rows = np.zeros(len(run.vocabulary), np.int32)

    def epoch(self, number: int) -> Iterator[float]:
        """Take the steps of the epoch `number`, from 0, giving each one's mean loss per label."""
        settings = self.run.settings
        self.run.optimizer.learning_rate = settings.learning_rate * settings.decay**number
        rng = np.random.default_rng([self.run.seed, 1 + number])
        order = rng.permutation(len(self._values))
        for start in range(0, len(order), settings.batch_size):
            yield self._step(order[start : start + settings.batch_size], rng)

    def _step(self, batch: Any, rng: np.random.Generator) -> float:
        run, settings = self.run, self.run.settings
        # Only the rows that the batch uses go in, so only their gradient comes back.
        present = np.unique(np.concatenate([self._features[n] for n in batch]))
        rare = settings.rare_dropout / (settings.rare_dropout + self._counts[present])
        used = np.append(_UNKNOWN, present[rng.random(len(present)) >= rare])
        self._rows[present] = 0
        self._rows[used] = np.arange(len(used))
        table = run.weights[TABLE][used]
        mask = rng.random(table.shape, np.float32) >= settings.dropout
        scale = mask * np.float32(1 / (1 - settings.dropout))
        table *= scale

        examples = [self._values[n] for n in batch]
        weights = {**run.weights, TABLE: table}
        total, gradients = self._gradient(examples, self._rows, *weights.values())
        loss = float(total) / max(1, int(self._label_counts[batch].sum()))
        if not math.isfinite(loss):
            raise RelayError(f"training diverged: step {run.optimizer.steps + 1} has loss {loss}")
        gradients[TABLE] = np.multiply(gradients[TABLE], scale, out=scale)
        run.optimizer.step(run.weights, gradients, {TABLE: used})
        return loss


class Predictor:
    """Labels a fixed set of examples with whatever weights the run has at the time."""

    def __init__(self, run: Run, examples: Sequence[Example]) -> None:
        self.run = run
        self._examples = examples
        self._values = _encode(run, examples, _number_words(run, examples))
        self._predict = compile(run.program, "predict")

    def labels(self) -> list[list[str]]:
        """For each example, the label of a tree's root or the tags of a sentence's words."""
        run = self.run
        rows = np.arange(len(run.vocabulary), dtype=np.int32)
        numbers = []
        for start in range(0, len(self._values), _PREDICTION_BATCH):
            batch = self._values[start : start + _PREDICTION_BATCH]
            predictions = self._predict(batch, rows, *run.weights.values())
            numbers += [run.task.decode(prediction) for prediction in predictions]
        return [[run.labels[number] for number in example] for example in numbers]

    def accuracy(self) -> float:
        """The share of `labels` that agree with the examples' own."""
        agreement = [
            node.label == label
            for example, labels in zip(self._examples, self.labels(), strict=True)
            for node, label in zip(self.run.task.scored(example), labels, strict=True)
        ]
        return sum(agreement) / max(1, len(agreement))


def _words(examples: Sequence[Example]) -> set[str]:
    return {node.word for nodes in examples for node in nodes if node.word is not None}


def _number_words(run: Run, examples: Sequence[Example]) -> dict[str, tuple[int, ...]]:
    numbers = {feature: number for number, feature in enumerate(run.vocabulary)}
    return {
        word: tuple(numbers.get(feature, _UNKNOWN) for feature in run.task.features(word))
        for word in _words(examples)
    }


@collector_paused()
def _encode(
    run: Run, examples: Sequence[Example], words: dict[str, tuple[int, ...]]
) -> list[Frozen]:
    labels = {label: number for number, label in enumerate(run.labels)}
    return [
        Frozen(run.task.encode(example, words, labels), _is_private=True) for example in examples
    ]


def _fingerprint(examples: Sequence[Example]) -> str:
    return hashlib.sha256(json.dumps(list(examples)).encode()).hexdigest()
