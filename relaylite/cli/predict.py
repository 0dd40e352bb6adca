"""`relaylite predict`: label new input with a run that `relaylite train --save` stored."""

import argparse
from typing import Any

from relaylite.cli.programs import Text
from relaylite.ir.errors import RelayError


def add_parser(subparsers: Any) -> None:
    parser = subparsers.add_parser(
        "predict",
        help="label new input with a trained model",
        description="Label new input. A treelstm takes bracketed trees such as "
        "(_ (_ very) (_ good)), or CoNLL-U. A bilstm takes CoNLL-U, or one sentence a line.",
    )
    parser.add_argument("file", metavar="FILE", help="a run stored by `relaylite train --save`")
    parser.add_argument(
        "input", metavar="INPUT", nargs="?", default="-", help="default: standard input"
    )
    parser.add_argument(
        "--format",
        choices=["trees", "conllu", "text"],
        help="default: decided from the whole input, which is refused if that leaves a doubt",
    )
    parser.set_defaults(run=_predict)


def _predict(args: argparse.Namespace) -> int:
    # Imported late, so that the other commands start without them.
    from relaylite.models.runs import load_run
    from relaylite.models.training import Predictor

    run = load_run(args.file)
    formats = run.task.formats
    if args.format not in (None, *formats):
        raise RelayError(f"--format {args.format}: a {run.model} reads {' or '.join(formats)}")
    text = Text.read(args.input)
    examples = formats.get(args.format, run.task.parse_unlabelled)(text.content, text.name)
    for example, labels in zip(examples, Predictor(run, examples).labels(), strict=True):
        print(run.task.show(example, labels))
    return 0
