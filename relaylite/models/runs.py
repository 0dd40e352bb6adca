"""`Run`, everything that a training run has made so far, and the file that keeps it.

The file is an uncompressed zip archive, so each part has a checksum and any tool can open it:

    run.json           format version, settings, vocabulary, labels, data and history
    program.rly        the loss and the predictor, before differentiation
    weights.params     the weights
    optimizer.params   the optimizer's state
    best.params        the weights of the best epoch, or none without a development set

Loading executes nothing, and equal runs are stored as equal bytes. Version 1 knew neither word
vectors nor a development set, and had no best.params.
"""

import io
import itertools
import json
import os
import sys
import zipfile
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field, fields
from typing import Any

import numpy as np

from relaylite.formats import (
    astext,
    load_param_dict,
    parse,
    read_bytes,
    save_param_dict,
)
from relaylite.formats.files import unpacked, write_file
from relaylite.ir.errors import RelayError
from relaylite.ir.module import IRModule
from relaylite.ir.tensor import Array
from relaylite.ir.types import TensorType
from relaylite.models.optimizers import OPTIMIZERS, Optimizer
from relaylite.models.tasks import CLASSIFIER, TABLE, TASKS, Settings, Task
from relaylite.models.treebanks import FilePath
from relaylite.runtime.arguments import shape_fits

_VERSION = 2
_PARTS = ("run.json", "program.rly", "weights.params", "optimizer.params", "best.params")
_OPTIONAL_TEXTS = ("vectors_file", "dev_file", "dev_fingerprint")


@dataclass(frozen=True)
class Epoch:
    """Each step's mean loss per label, and the test and development accuracy after the last."""

    losses: list[float]
    accuracy: float
    dev_accuracy: float | None = None


@dataclass
class Run:
    """A model in training. Entry 0 of `vocabulary` stands for every unknown feature.

    `fingerprint` identifies the training examples. `files` are the training and the test file,
    or empty if the examples were generated. `weights` are the latest, from which training goes on,
    and `best_weights` those of `best_epoch`.
    """

    model: str
    settings: Settings
    seed: int
    program: IRModule
    vocabulary: list[str]
    labels: list[str]
    weights: dict[str, Array]
    optimizer: Optimizer
    fingerprint: str
    files: list[str] = field(default_factory=list)
    history: list[Epoch] = field(default_factory=list)
    vectors_file: str | None = None
    dev_file: str | None = None
    dev_fingerprint: str | None = None
    best_weights: dict[str, Array] = field(default_factory=dict)

    @property
    def task(self) -> Task:
        return TASKS[self.model]

    @property
    def best_epoch(self) -> int | None:
        """The number, from 0, of the first epoch with the highest development accuracy."""
        scores = {
            n: e.dev_accuracy for n, e in enumerate(self.history) if e.dev_accuracy is not None
        }
        return max(scores, key=scores.__getitem__, default=None)

    def record(self, epoch: Epoch) -> None:
        """Add an epoch that has just ended, and keep its weights if it is the best."""
        self.history.append(epoch)
        if self.best_epoch == len(self.history) - 1:
            self.best_weights = {name: weight.copy() for name, weight in self.weights.items()}


def save_run(run: Run, path: FilePath) -> None:
    """Store `run`. The file is replaced whole or not at all."""
    record = {
        "version": _VERSION,
        "model": run.model,
        "settings": asdict(run.settings),
        "seed": run.seed,
        "steps": run.optimizer.steps,
        "fingerprint": run.fingerprint,
        "files": run.files,
        **{key: getattr(run, key) for key in _OPTIONAL_TEXTS},
        "weights": list(run.weights),
        "labels": run.labels,
        "vocabulary": run.vocabulary,
        "history": [asdict(epoch) for epoch in run.history],
    }
    contents: tuple[str | bytes, ...] = (
        json.dumps(record),
        astext(run.program, annotate=lambda _: ""),  # no spans: they tell where it was loaded from
        bytes(save_param_dict(run.weights)),
        bytes(save_param_dict(run.optimizer.state)),
        bytes(save_param_dict(run.best_weights)),
    )
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in zip(_PARTS, contents, strict=True):
            archive.writestr(zipfile.ZipInfo(name), content)  # a bare ZipInfo holds no time
    write_file(path, buffer.getvalue())


def load_run(path: FilePath) -> Run:
    """The run that `save_run` stored."""
    source = os.fspath(path)
    content = unpacked(read_bytes(path), path)
    try:
        return _restore(content)
    except RelayError as error:
        raise RelayError(f"{source}: {error}") from None


def _restore(content: bytes) -> Run:
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            record = json.loads(_part(archive, _PARTS[0]))
            if not 1 <= (version := _field(record, "version", int)) <= _VERSION:
                raise RelayError(f"expected a saved run of version 1 to {_VERSION}, got {version}")
            text, weights, state = (_part(archive, name) for name in _PARTS[1:4])
            best = _part(archive, _PARTS[4]) if version > 1 else bytes(save_param_dict({}))
        program = text.decode()
    except RelayError:
        raise
    # zipfile reports a damaged header as any of these.
    except (zipfile.BadZipFile, EOFError, ValueError, OverflowError, RuntimeError) as error:
        raise _damaged(str(error) or "it ends early") from None

    stored = _field(record, "settings", dict)
    settings = Settings(*(_field(stored, entry.name, entry.type) for entry in fields(Settings)))
    if (model := _field(record, "model", str)) not in TASKS:
        raise _damaged(f"unknown model {model!r}")
    optimizer = OPTIMIZERS[settings.optimizer](settings.learning_rate)
    optimizer.steps = _field(record, "steps", int)
    optimizer.state = _arrays(state)
    arrays = _arrays(weights)
    run = Run(
        model,
        settings,
        _field(record, "seed", int),
        parse(program, _PARTS[1]),
        _items(record, "vocabulary", str),
        _items(record, "labels", str),
        {name: _field(arrays, name, np.ndarray) for name in _items(record, "weights", str)},
        optimizer,
        _field(record, "fingerprint", str),
        _items(record, "files", str),
        [
            Epoch(
                _items(epoch, "losses", float),
                _field(epoch, "accuracy", float),
                _optional(epoch, "dev_accuracy", float),
            )
            for epoch in _items(record, "history", dict)
        ],
        **{key: _optional(record, key, str) for key in _OPTIONAL_TEXTS},
        best_weights=_arrays(best),
    )
    for fault in itertools.chain(_record_faults(run), _program_faults(run)):
        raise _damaged(fault)
    return run


# A file that was edited by hand has good checksums, so its parts are held to one another.


def _record_faults(run: Run) -> Iterator[str]:
    if run.seed < 0 or not 0 <= run.optimizer.steps < 2**63:
        yield "its seed or its count of steps is out of range"
    paths = [*run.files, run.dev_file or ""]
    if len(run.files) not in (0, 2) or any("\0" in path for path in paths):
        yield "expected the paths of a training and a test file, or neither"
    if (run.dev_file is None) != (run.dev_fingerprint is None) or (
        run.best_epoch is not None and run.dev_file is None
    ):
        yield "it has only a part of what a development set leaves"
    for key, items in ("vocabulary", run.vocabulary), ("labels", run.labels):
        if len(set(items)) != len(items):
            yield f"{key!r} has an entry twice"
    for epoch in run.history:
        accuracies = epoch.accuracy, epoch.dev_accuracy or 0
        is_finite = all(abs(loss) <= sys.float_info.max for loss in epoch.losses)
        if not (epoch.losses and is_finite and all(0 <= share <= 1 for share in accuracies)):
            yield "expected each epoch to have losses, and accuracies from 0 to 1"


def _program_faults(run: Run) -> Iterator[str]:
    def kinds(arrays: dict[str, Array]) -> list[tuple[str, Any, Any]]:
        return [(name, array.shape, array.dtype) for name, array in arrays.items()]

    list_of = run.program.get_global_type_var("List")
    results = {
        "main": TensorType((), "float32"),
        "predict": list_of(run.task.prediction_type(list_of)),
    }
    for entry, result in results.items():
        if run.program[entry].ret_type != result:
            yield f"@{entry} gives another type than a {run.model}'s does"
        params = run.program[entry].params[2:]  # after the batch and the rows
        if [param.name_hint for param in params] != list(run.weights):
            yield f"its weights are not those that @{entry} takes"
        for param, weight in zip(params, run.weights.values(), strict=True):
            declared = param.type_annotation
            if not isinstance(declared, TensorType) or not shape_fits(weight.shape, declared.shape):
                yield f"the weight {param.name_hint} does not fit @{entry}"
    if _field(run.weights, TABLE, np.ndarray).shape[:1] != (len(run.vocabulary),):
        yield "the vocabulary does not fit the embedding table"
    if _field(run.weights, f"{CLASSIFIER}_bias", np.ndarray).shape != (len(run.labels),):
        yield "the labels do not fit the classifier"
    if kinds(run.best_weights) != ([] if run.best_epoch is None else kinds(run.weights)):
        yield "the best epoch's weights do not fit the run"
    state = {
        f"{name}/{slot}": weight
        for name, weight in (run.weights.items() if run.optimizer.steps else ())
        for slot in run.optimizer.slots
    }
    if set(kinds(run.optimizer.state)) != set(kinds(state)):
        yield f"the optimizer's state does not fit {run.settings.optimizer} and the weights"


def _part(archive: zipfile.ZipFile, name: str) -> bytes:
    if name not in archive.namelist():
        raise _damaged(f"it has no {name}")
    # A part that is stored as it is cannot unpack to more than the file's size.
    if archive.getinfo(name).compress_type != zipfile.ZIP_STORED:
        raise _damaged(f"{name} is compressed")
    return archive.read(name)


def _arrays(content: bytes) -> dict[str, Array]:
    return {name: np.array(tensor) for name, tensor in load_param_dict(content).items()}


def _field(record: Any, key: str, kind: Any) -> Any:
    value = record.get(key) if isinstance(record, dict) else None
    if isinstance(value, bool) or not isinstance(value, (int, float) if kind is float else kind):
        raise _damaged(f"expected {key!r} of type {kind.__name__}, got {type(value).__name__}")
    return value


def _optional(record: dict[str, Any], key: str, kind: type) -> Any:
    return None if record.get(key) is None else _field(record, key, kind)


def _items(record: Any, key: str, kind: type) -> list[Any]:
    return [_field({key: item}, key, kind) for item in _field(record, key, list)]


def _damaged(cause: str) -> RelayError:
    return RelayError(f"not a saved run, or a damaged one: {cause}")
