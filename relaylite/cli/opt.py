"""`relaylite opt`: run passes over a program."""

import argparse
from typing import Any

from relaylite.cli import programs
from relaylite.passes import PassContext, Sequential, pass_named


def add_parser(subparsers: Any) -> None:
    parser = subparsers.add_parser(
        "opt",
        help="run passes over a program",
        description="Run the passes in order, each after its prerequisites, and print the result. "
        "Without passes, this converts between text and JSON.",
        epilog="example: relaylite opt f.rly --passes PartialEvaluate,DeadCodeElimination",
    )
    parser.add_argument("file", metavar="FILE", help=programs.FILE_HELP)
    parser.add_argument(
        "--passes",
        type=programs.names,
        action="extend",
        default=[],
        metavar="A,B,C",
        help="passes by their names in relaylite.transform; an unknown name lists them all",
    )
    programs.add_output(parser)
    parser.set_defaults(run=_opt)


def _opt(args: argparse.Namespace) -> int:
    passes = [pass_named(name) for name in args.passes]
    mod, _ = programs.load(args.file)
    with PassContext(required_pass=[step.info.name for step in passes]):  # whatever their level
        programs.write(Sequential(passes)(mod), args.output)
    return 0
