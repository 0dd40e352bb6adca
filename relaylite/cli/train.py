"""`relaylite train`: fit a TreeLSTM or a BiLSTM to a treebank or to a generated task.

Whatever can be refused is refused before the first step, not after the last.
"""

import argparse
import os
import tempfile
from contextlib import closing, nullcontext
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

from relaylite.ir.errors import RelayError

if TYPE_CHECKING:
    from relaylite.ir.tensor import Array
    from relaylite.models.runs import Run
    from relaylite.models.tasks import Task
    from relaylite.models.training import Predictor
    from relaylite.models.treebanks import Example

#: The fields of `Settings` that have an option, and its type, placeholder and help.
_SETTINGS: dict[str, tuple[type, str, str]] = {
    "input_size": (int, "N", "the size of a word's embedding"),
    "memory_size": (int, "N", "the size of the LSTM's memory"),
    "batch_size": (int, "N", "examples in a step"),
    "optimizer": (str, "NAME", "sgd, adagrad, adam or adamw"),
    "learning_rate": (float, "X", "the rate of the first epoch"),
    "decay": (float, "X", "what the rate is multiplied by after each epoch"),
    "dropout": (float, "X", "the share of the embeddings' entries that each step drops"),
}


class _Data(NamedTuple):
    train: "list[Example]"
    test: "list[Example]"
    dev: "list[Example]"


def add_parser(subparsers: Any) -> None:
    parser = subparsers.add_parser(
        "train",
        help="train a TreeLSTM or a BiLSTM",
        description="Train a model and print its test accuracy. "
        "Without files, the model learns a small generated task.",
    )
    parser.add_argument(
        "model",
        choices=["treelstm", "bilstm"],
        help="treelstm classifies bracketed trees or CoNLL-U's labelled sentences; "
        "bilstm tags the words of CoNLL-U files",
    )
    parser.add_argument("--train", metavar="FILE", help="the examples to learn from")
    parser.add_argument("--test", metavar="FILE", help="the examples to measure accuracy on")
    parser.add_argument("--dev", metavar="FILE", help="keep the epoch that is best on these")
    parser.add_argument(
        "--vectors", metavar="FILE", help="start from GloVe or word2vec text, gzipped or not"
    )
    parser.add_argument(
        "--epochs", type=_count, metavar="N", help="passes over the data, counting resumed ones"
    )
    parser.add_argument("--seed", type=_count, metavar="N", help="the random seed (default: 0)")
    parser.add_argument("--save", metavar="FILE", help="store the run here after each epoch")
    parser.add_argument("--resume", metavar="FILE", help="continue a stored run")
    parser.add_argument("--plot", metavar="FILE", help="draw the learning curve (.png, .svg, .pdf)")
    settings = parser.add_argument_group("settings", "Their defaults depend on the model.")
    for name, (kind, placeholder, text) in _SETTINGS.items():
        settings.add_argument(_option(name), type=kind, metavar=placeholder, help=text)
    cluster = parser.add_argument_group("cluster", "Workers share each batch. This needs Dask.")
    cluster.add_argument(
        "--workers",
        type=_count,
        metavar="N",
        help="start this many on this machine, or with --scheduler, wait for this many",
    )
    cluster.add_argument("--scheduler", metavar="ADDRESS", help="join a running Dask cluster")
    parser.set_defaults(run=_train)


def _option(setting: str) -> str:
    return "--" + setting.replace("_", "-")


def _count(text: str) -> int:
    if not (text.isascii() and text.isdigit()):
        raise argparse.ArgumentTypeError(f"expected a whole number, 0 or more, got {text!r}")
    return int(text)


def _train(args: argparse.Namespace) -> int:
    # Imported late, so that the other commands start without them.
    from relaylite.models.learning_curve import check_plot_file, plot_learning_curve
    from relaylite.models.runs import save_run
    from relaylite.models.training import Predictor

    if args.plot is not None:
        check_plot_file(args.plot)
    if args.workers == 0:
        raise RelayError("--workers: expected 1 or more, got 0")
    run, data = _start(args) if args.resume is None else _resume(args)
    if args.epochs is not None:
        run.settings = replace(run.settings, epochs=args.epochs)

    test = Predictor(run, data.test)
    if len(run.history) < run.settings.epochs:
        _run_epochs(args, run, data, test)
    elif args.save is not None:
        save_run(run, args.save)
    if args.plot is not None:
        plot_learning_curve(run, args.plot)
    if (best := run.best_epoch) is not None:
        print(f"best epoch {best + 1}  dev accuracy {run.history[best].dev_accuracy:.3f}")
    print(f"test accuracy {test.accuracy():.3f}")
    return 0


def _run_epochs(args: argparse.Namespace, run: "Run", data: _Data, test: "Predictor") -> None:
    from tqdm import tqdm

    from relaylite.models.parallel import connect
    from relaylite.models.runs import Epoch, save_run
    from relaylite.models.training import Predictor, Trainer

    dev, epochs = Predictor(run, data.dev) if data.dev else None, run.settings.epochs
    is_alone = args.workers is None and args.scheduler is None
    with (
        nullcontext() if is_alone else connect(args.workers, args.scheduler) as client,
        closing(Trainer(run, data.train, client)) as trainer,
    ):
        for number in range(len(run.history), epochs):
            title = f"epoch {number + 1}/{epochs}"
            steps, count = trainer.epoch(number), trainer.steps_per_epoch
            # With `disable=None` the bar shows only on a terminal, never in a log or a pipe.
            losses = list(tqdm(steps, title, count, leave=False, unit="step", disable=None))
            dev_accuracy = None if dev is None else dev.accuracy(run.weights)
            run.record(epoch := Epoch(losses, test.accuracy(run.weights), dev_accuracy))
            if args.save is not None:
                save_run(run, args.save)
            line = f"{title}  loss {sum(losses) / len(losses):.3f}  accuracy {epoch.accuracy:.3f}"
            print(line if dev is None else f"{line}  dev {dev_accuracy:.3f}", flush=True)


def _start(args: argparse.Namespace) -> "tuple[Run, _Data]":
    from relaylite.models.tasks import TASKS
    from relaylite.models.training import start_run

    task, seed, files = TASKS[args.model], args.seed or 0, _files(args, [])
    settings = replace(task.settings if files else task.small_settings, **_given_settings(args))
    data = _read(args, task, seed, files, args.dev)
    vectors = None if args.vectors is None else _read_vectors(args, data)
    run = start_run(args.model, data.train, settings, seed, vectors)
    run.vectors_file = args.vectors and os.path.abspath(args.vectors)
    _note_files(run, files, args.dev, data)
    return run, data


def _resume(args: argparse.Namespace) -> "tuple[Run, _Data]":
    from relaylite.models.runs import load_run

    run = load_run(args.resume)
    if run.model != args.model:
        raise RelayError(f"{args.resume}: expected a {args.model} run, got a {run.model} one")
    if args.seed not in (None, run.seed):
        raise RelayError(f"{args.resume}: the run has seed {run.seed}, not {args.seed}")
    for name, value in _given_settings(args).items():
        if value != (stored := getattr(run.settings, name)):
            raise RelayError(f"{args.resume}: the run has {_option(name)} {stored}, not {value}")
    if args.vectors is not None and os.path.abspath(args.vectors) != run.vectors_file:
        origin = run.vectors_file or "none"
        raise RelayError(f"{args.resume}: --vectors start a run, and this one had {origin}")
    if args.epochs is not None and args.epochs < len(run.history):
        raise RelayError(
            f"{args.resume}: the run has finished {len(run.history)} epochs, more than "
            f"--epochs {args.epochs}, which counts from its start"
        )
    files, dev_file = _files(args, run.files), run.dev_file if args.dev is None else args.dev
    data = _read(args, run.task, run.seed, files, dev_file)
    _note_files(run, files, dev_file, data)
    return run, data


def _given_settings(args: argparse.Namespace) -> dict[str, Any]:
    return {name: value for name in _SETTINGS if (value := getattr(args, name)) is not None}


def _read(
    args: argparse.Namespace, task: "Task", seed: int, files: list[str], dev_file: str | None
) -> _Data:
    if dev_file is not None and not files:
        raise RelayError("--dev goes with --train and --test")
    _check_outputs(args, [file for file in (*files, dev_file, args.vectors) if file is not None])
    return _Data(*task.datasets(files, seed), [] if dev_file is None else task.read(dev_file))


def _read_vectors(args: argparse.Namespace, data: _Data) -> "dict[str, Array]":
    from relaylite.models.training import words_of
    from relaylite.models.vectors import read_vectors

    words = {word.lower() for examples in data for word in words_of(examples)}
    vectors = read_vectors(args.vectors, words)
    if not vectors:
        raise RelayError(f"{args.vectors}: it has none of the {len(words)} words of the examples")
    if args.input_size not in (None, size := len(next(iter(vectors.values())))):
        raise RelayError(f"{args.vectors}: its size is {size}, not --input-size {args.input_size}")
    print(f"vectors for {len(vectors)} of {len(words)} words", flush=True)
    return vectors


def _note_files(run: "Run", files: list[str], dev_file: str | None, data: _Data) -> None:
    from relaylite.models.training import fingerprint

    run.files = [os.path.abspath(file) for file in files]
    if dev_file is not None:
        if run.dev_fingerprint not in (None, found := fingerprint(data.dev)):
            raise RelayError(f"{dev_file}: the run has judged its epochs on other examples")
        run.dev_file, run.dev_fingerprint = os.path.abspath(dev_file), found


def _files(args: argparse.Namespace, stored: list[str]) -> list[str]:
    """The training and the test file, or neither."""
    given = [args.train, args.test]
    if stored:
        return [old if new is None else new for new, old in zip(given, stored, strict=True)]
    if given.count(None) == 1:
        raise RelayError("--train and --test go together: give both, or neither")
    return [file for file in given if file is not None]


def _check_outputs(args: argparse.Namespace, inputs: list[str]) -> None:
    taken = {os.path.realpath(file) for file in inputs}
    for option, path in (("--save", args.save), ("--plot", args.plot)):
        if path is None:
            continue
        target = os.path.realpath(path)
        if target in taken:
            raise RelayError(f"{option} {path}: this command already uses that file")
        if os.path.isdir(target) or not os.path.basename(path):
            raise RelayError(f"{option} {path}: expected a file, got a folder")
        try:
            tempfile.TemporaryFile(dir=os.path.dirname(target)).close()
        except OSError as error:
            raise RelayError(f"{option} {path}: cannot write there: {error.strerror}") from None
        taken.add(target)
