"""`Run`, everything that a training run has made so far, and the file that keeps it.

The file is an uncompressed zip archive, so each part has a checksum and any tool can open it:

    run.json           format version, settings, vocabulary, labels, data and history
    program.rly        the loss and the predictor, before differentiation
    weights.params     the weights
    optimizer.params   the optimizer's state

Loading executes nothing, and equal runs are stored as equal bytes.
"""

import io
import json
import os
import zipfile
from dataclasses import asdict, dataclass, field, fields
from typing import Any

import numpy as np

from relaylite.formats import astext, load_param_dict, parse, save_param_dict, write_atomically
from relaylite.ir.errors import RelayError
from relaylite.ir.module import IRModule
from relaylite.ir.tensor import Array
from relaylite.models.optimizers import OPTIMIZERS, Optimizer
from relaylite.models.tasks import TABLE, TASKS, Settings, Task
from relaylite.models.treebanks import FilePath

_VERSION = 1
_PARTS = ("run.json", "program.rly", "weights.params", "optimizer.params")


@dataclass(frozen=True)
class Epoch:
    """Each step's mean loss per label, and the test accuracy after the last step."""

    losses: list[float]
    accuracy: float


@dataclass
class Run:
    """A model in training. Entry 0 of `vocabulary` stands for every unknown feature.

    `fingerprint` identifies the training examples. `files` are the training and the test file,
    or empty if the examples were generated.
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

    @property
    def task(self) -> Task:
        return TASKS[self.model]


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
    )
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in zip(_PARTS, contents, strict=True):
            archive.writestr(zipfile.ZipInfo(name), content)  # a bare ZipInfo holds no time
    write_atomically(path, buffer.getvalue())


def load_run(path: FilePath) -> Run:
    """The run that `save_run` stored."""
    source = os.fspath(path)
    try:
        with open(path, "rb") as file:
            content = file.read()
    except OSError as error:
        raise RelayError(f"{source}: cannot read the saved run: {error.strerror}") from None
    try:
        return _restore(content)
    except RelayError as error:
        raise RelayError(f"{source}: {error}") from None


def _restore(content: bytes) -> Run:
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            record = json.loads(_part(archive, _PARTS[0]))
            if (version := _field(record, "version", int)) != _VERSION:
                raise RelayError(f"expected a saved run of version {_VERSION}, got {version}")
            text, weights, state = (_part(archive, name) for name in _PARTS[1:])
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
    if settings.optimizer not in OPTIMIZERS:
        raise _damaged(f"unknown optimizer {settings.optimizer!r}")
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
            Epoch(_items(epoch, "losses", float), _field(epoch, "accuracy", float))
            for epoch in _items(record, "history", dict)
        ],
    )
    _check_sizes(run)
    return run


def _check_sizes(run: Run) -> None:
    """The executor holds the weights to the program; this holds the rest to the weights."""
    if _field(run.weights, TABLE, np.ndarray).shape[:1] != (len(run.vocabulary),):
        raise _damaged("the vocabulary does not fit the embedding table")
    for key, slot in run.optimizer.state.items():
        if _field(run.weights, key.rpartition("/")[0], np.ndarray).shape != slot.shape:
            raise _damaged(f"the optimizer's {key} does not fit its weight")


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
    if not isinstance(value, (int, float) if kind is float else kind):
        raise _damaged(f"expected {key!r} of type {kind.__name__}, got {type(value).__name__}")
    return value


def _items(record: Any, key: str, kind: type) -> list[Any]:
    return [_field({key: item}, key, kind) for item in _field(record, key, list)]


def _damaged(cause: str) -> RelayError:
    return RelayError(f"not a saved run, or a damaged one: {cause}")
