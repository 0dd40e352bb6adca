"""`relaylite check`: parse a program and infer its types."""

import argparse
from typing import Any

from relaylite.api.sources import own_functions
from relaylite.cli import programs


def add_parser(subparsers: Any) -> None:
    parser = subparsers.add_parser(
        "check",
        help="check a program's syntax and types",
        description="Print the type of each function, or the first error with a caret under it.",
    )
    parser.add_argument("file", metavar="FILE", help=programs.FILE_HELP)
    parser.set_defaults(run=_check)


def _check(args: argparse.Namespace) -> int:
    mod, _ = programs.load(args.file)
    for name in own_functions(mod):
        print(f"@{name}: {mod[name].checked_type}")
    return 0
