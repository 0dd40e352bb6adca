"""Training and prediction: a run's program, differentiated, optimised and executed on the VM.

An epoch's randomness and learning rate depend only on the seed and the epoch's number, so a run
that is stored and resumed ends exactly as an unbroken one does.
"""

import hashlib
import json
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from relaylite.api.callables import compile, value_and_grad
from relaylite.api.data import Frozen
from relaylite.infer import infer_module
from relaylite.ir.errors import RelayError
from relaylite.ir.tensor import Array
from relaylite.ir.traversal import collector_paused
from relaylite.models.network import Network
from relaylite.models.optimizers import OPTIMIZERS
from relaylite.models.parallel import DataParallel
from relaylite.models.runs import Run
from relaylite.models.tables import distinct
from relaylite.models.tasks import TABLE, TASKS, Numbering, Settings
from relaylite.models.treebanks import Example

_UNKNOWN = 0
_PREDICTION_BATCH = 50
#: A step's table is padded with rows that nothing reads, as the VM plans anew for each length.
_ROWS_ROUNDED_TO = 32


def start_run(
    model: str,
    examples: Sequence[Example],
    settings: Settings | None = None,
    seed: int = 0,
    vectors: Mapping[str, Array] | None = None,
) -> Run:
    """An untrained `treelstm` or `bilstm`, with the vocabulary and labels of `examples`.

    `vectors` are the first embeddings of words in lower case, and set the input size. Their words
    that `examples` lack join the end of the vocabulary, where they change nothing in training.
    """
    if model not in TASKS:
        raise RelayError(f"expected the model {' or '.join(TASKS)}, got {model!r}")
    task = TASKS[model]
    settings = settings or task.settings
    if vectors:
        settings = replace(settings, input_size=len(next(iter(vectors.values()))))
    features = {feature for word in words_of(examples) for feature in task.features(word)}
    vocabulary = ["", *sorted(features)]
    labels = sorted({node.label for nodes in examples for node in nodes if node.label is not None})
    if not labels:
        raise RelayError("expected labelled examples to train on, got none")
    net = Network(seed)
    # Inferred, as a loaded program is, so that the two are stored alike.
    program = infer_module(task.build(net, settings, len(vocabulary), len(labels)))
    if vectors:
        rows = dict(zip(vocabulary, net.weights[TABLE], strict=True))
        rows |= {task.features(word)[0]: vectors[word] for word in sorted(vectors)}
        vocabulary, net.weights[TABLE] = list(rows), np.array(list(rows.values()), net.dtype)
    optimizer = OPTIMIZERS[settings.optimizer](settings.learning_rate)
    mark = fingerprint(examples)
    return Run(model, settings, seed, program, vocabulary, labels, net.weights, optimizer, mark)


class Trainer:
    """Moves a run's weights, in place, to fit the examples that it was started with.

    With a Dask `client`, the workers share each batch, and the trainer should be closed.
    """

    def __init__(self, run: Run, examples: Sequence[Example], client: Any = None) -> None:
        if fingerprint(examples) != run.fingerprint:
            raise RelayError("the training examples differ from those that the run started with")
        self.run = run
        self.steps_per_epoch = math.ceil(len(examples) / run.settings.batch_size)
        encoded = _Encoded(run, examples)
        words = encoded.numbering.words
        self._features = [
            np.array([n for node in nodes if node.word is not None for n in words[node.word]], int)
            for nodes in examples
        ]
        self._label_counts = np.array(
            [sum(node.label is not None for node in nodes) for nodes in examples]
        )
        self._counts = np.bincount(np.concatenate(self._features), minlength=len(run.vocabulary))
        compiled = value_and_grad(run.program, wrt=run.weights)
        gradient = partial(_batch_gradient, compiled, len(run.vocabulary))
        self._gradient: Callable[[Any, Array, Array], Any]
        if client is None:
            values = encoded.all()
            self._gradient = lambda w, batch, used: gradient(w, [values[n] for n in batch], used)
        else:
            self._gradient = DataParallel(client, gradient, encoded)

    def close(self) -> None:
        if isinstance(self._gradient, DataParallel):
            self._gradient.close()

    def epoch(self, number: int) -> Iterator[float]:
        """Take the steps of the epoch `number`, from 0, giving each one's mean loss per label."""
        settings = self.run.settings
        self.run.optimizer.learning_rate = settings.learning_rate * settings.decay**number
        rng = np.random.default_rng([self.run.seed, 1 + number])
        order = rng.permutation(len(self._features))
        for start in range(0, len(order), settings.batch_size):
            yield self._step(order[start : start + settings.batch_size], rng)

    def _step(self, batch: Any, rng: np.random.Generator) -> float:
        run, settings = self.run, self.run.settings
        # Only the rows that the batch uses go in, so only their gradient comes back.
        present = distinct(np.concatenate([self._features[n] for n in batch]))
        rare = settings.rare_dropout / (settings.rare_dropout + self._counts[present])
        used = np.append(_UNKNOWN, present[rng.random(len(present)) >= rare])
        mask = rng.random((len(used), run.weights[TABLE].shape[1]), np.float32) >= settings.dropout
        scale = mask * np.float32(1 / (1 - settings.dropout))
        padded = np.resize(used, len(used) + -len(used) % _ROWS_ROUNDED_TO)
        table = run.weights[TABLE].take(padded, axis=0)
        table[: len(used)] *= scale

        total, gradients = self._gradient({**run.weights, TABLE: table}, batch, used)
        loss = float(total) / max(1, int(self._label_counts[batch].sum()))
        if not math.isfinite(loss):
            raise RelayError(f"training diverged: step {run.optimizer.steps + 1} has loss {loss}")
        gradients[TABLE] = np.multiply(gradients[TABLE][: len(used)], scale, out=scale)
        run.optimizer.step(run.weights, gradients, {TABLE: used})
        return loss


def _batch_gradient(
    compiled: Callable[..., Any], features: int, weights: Any, batch: list[Any], used: Array
) -> Any:
    """`used` says which features the first rows of the table in `weights` are for."""
    rows = np.full(features, _UNKNOWN, np.int32)
    rows[used] = np.arange(len(used))
    return compiled(batch, rows, *weights.values())


class Predictor:
    """Labels a fixed set of examples, by default with the run's best weights, or else its last."""

    def __init__(self, run: Run, examples: Sequence[Example]) -> None:
        self.run = run
        self._examples = examples
        self._values = _Encoded(run, examples).all()
        self._predict = compile(run.program, "predict")

    def labels(self, weights: Mapping[str, Array] | None = None) -> list[list[str]]:
        """For each example, the label of a tree's root or the tags of a sentence's words."""
        run = self.run
        weights = weights or run.best_weights or run.weights
        rows = np.arange(len(run.vocabulary), dtype=np.int32)
        labels = []
        for start in range(0, len(self._values), _PREDICTION_BATCH):
            batch = self._values[start : start + _PREDICTION_BATCH]
            predictions = self._predict(batch, rows, *weights.values())
            labels += [[run.labels[n] for n in run.task.decode(found)] for found in predictions]
        return labels

    def accuracy(self, weights: Mapping[str, Array] | None = None) -> float:
        """The share of `labels` that agree with the examples' own."""
        agreement = [
            node.label == label
            for example, labels in zip(self._examples, self.labels(weights), strict=True)
            for node, label in zip(self.run.task.scored(example), labels, strict=True)
        ]
        return sum(agreement) / max(1, len(agreement))


class _Encoded(Sequence[Frozen]):
    """Examples as the program takes them, each made on first use: plain ones travel cheaper."""

    def __init__(self, run: Run, examples: Sequence[Example]) -> None:
        numbers = {feature: number for number, feature in enumerate(run.vocabulary)}
        words = {
            word: tuple(numbers.get(feature, _UNKNOWN) for feature in run.task.features(word))
            for word in words_of(examples)
        }
        self.numbering = Numbering(words, {label: n for n, label in enumerate(run.labels)})
        self._task, self._examples = run.task, examples
        self._made: dict[int, Frozen] = {}

    def __len__(self) -> int:
        return len(self._examples)

    def __getitem__(self, number: Any) -> Any:
        if number not in self._made:
            value = self._task.encode(self._examples[number], self.numbering)
            self._made[number] = Frozen(value, _is_private=True)
        return self._made[number]

    @collector_paused()
    def all(self) -> list[Frozen]:
        return list(self)


def words_of(examples: Sequence[Example]) -> set[str]:
    return {node.word for nodes in examples for node in nodes if node.word is not None}


def fingerprint(examples: Sequence[Example]) -> str:
    return hashlib.sha256(json.dumps(list(examples)).encode()).hexdigest()
