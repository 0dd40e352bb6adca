"""`relaylite train`: fit a TreeLSTM or a BiLSTM to a treebank or to a generated task.

Whatever can be refused is refused before the first step, not after the last.
"""

import argparse
import os
import tempfile
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from relaylite.ir.errors import RelayError

if TYPE_CHECKING:
    from relaylite.models.runs import Run
    from relaylite.models.treebanks import Example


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
        help="treelstm classifies bracketed trees; bilstm tags the words of CoNLL-U files",
    )
    parser.add_argument("--train", metavar="FILE", help="the examples to learn from")
    parser.add_argument("--test", metavar="FILE", help="the examples to measure accuracy on")
    parser.add_argument(
        "--epochs", type=_count, metavar="N", help="passes over the data, counting resumed ones"
    )
    parser.add_argument("--seed", type=_count, metavar="N", help="the random seed (default: 0)")
    parser.add_argument("--save", metavar="FILE", help="store the run here after each epoch")
    parser.add_argument("--resume", metavar="FILE", help="continue a stored run")
    parser.add_argument("--plot", metavar="FILE", help="draw the learning curve (.png, .svg, .pdf)")
    parser.set_defaults(run=_train)


def _count(text: str) -> int:
    if not (text.isascii() and text.isdigit()):
        raise argparse.ArgumentTypeError(f"expected a whole number, 0 or more, got {text!r}")
    return int(text)


def _train(args: argparse.Namespace) -> int:
    # Imported late, so that the other commands start without them.
    from tqdm import tqdm

    from relaylite.models.learning_curve import check_plot_file, plot_learning_curve
    from relaylite.models.runs import Epoch, save_run
    from relaylite.models.training import Predictor, Trainer

    if args.plot is not None:
        check_plot_file(args.plot)
    run, train, test = _start(args) if args.resume is None else _resume(args)
    _check_outputs(args, run.files)
    if args.epochs is not None:
        run.settings = replace(run.settings, epochs=args.epochs)

    predictor, epochs = Predictor(run, test), run.settings.epochs
    remaining = range(len(run.history), epochs)
    if remaining:
        trainer = Trainer(run, train)
    elif args.save is not None:
        save_run(run, args.save)
    for number in remaining:
        title = f"epoch {number + 1}/{epochs}"
        steps, count = trainer.epoch(number), trainer.steps_per_epoch
        # With `disable=None` the bar shows only on a terminal, never in a log or a pipe.
        losses = list(tqdm(steps, title, count, leave=False, unit="step", disable=None))
        run.history.append(Epoch(losses, predictor.accuracy()))
        if args.save is not None:
            save_run(run, args.save)
        mean_loss = sum(losses) / len(losses)
        print(f"{title}  loss {mean_loss:.3f}  accuracy {run.history[-1].accuracy:.3f}", flush=True)

    if args.plot is not None:
        plot_learning_curve(run, args.plot)
    print(f"test accuracy {run.history[-1].accuracy if remaining else predictor.accuracy():.3f}")
    return 0


def _start(args: argparse.Namespace) -> "tuple[Run, list[Example], list[Example]]":
    from relaylite.models.tasks import TASKS
    from relaylite.models.training import start_run

    task, seed, files = TASKS[args.model], args.seed or 0, _files(args, [])
    train, test = task.datasets(files, seed)
    run = start_run(args.model, train, task.settings if files else task.small_settings, seed)
    run.files = [os.path.abspath(file) for file in files]
    return run, train, test


def _resume(args: argparse.Namespace) -> "tuple[Run, list[Example], list[Example]]":
    from relaylite.models.runs import load_run

    run = load_run(args.resume)
    if run.model != args.model:
        raise RelayError(f"{args.resume}: expected a {args.model} run, got a {run.model} one")
    if args.seed not in (None, run.seed):
        raise RelayError(f"{args.resume}: the run has seed {run.seed}, not {args.seed}")
    if args.epochs is not None and args.epochs < len(run.history):
        raise RelayError(
            f"{args.resume}: the run has finished {len(run.history)} epochs, more than "
            f"--epochs {args.epochs}, which counts from its start"
        )
    files = _files(args, run.files)
    run.files = [os.path.abspath(file) for file in files]
    return run, *run.task.datasets(files, run.seed)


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
