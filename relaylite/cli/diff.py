"""`relaylite diff`: compare two programs up to the names of their variables."""

import argparse
from typing import Any

from relaylite.cli import programs
from relaylite.ir.equality import first_difference


def add_parser(subparsers: Any) -> None:
    parser = subparsers.add_parser(
        "diff",
        help="compare two programs up to renaming",
        description="Say that two programs are equal up to the names of their local variables, "
        "or show where they first differ.",
        epilog="As with diff, the exit code is 0 if they are equal, 1 if not, and 2 for an error.",
    )
    parser.add_argument("left", metavar="LEFT", help=programs.FILE_HELP)
    parser.add_argument("right", metavar="RIGHT", help="another")
    parser.set_defaults(run=_diff, error_code=2)


def _diff(args: argparse.Namespace) -> int:
    (left, left_text), (right, right_text) = programs.load(args.left), programs.load(args.right)
    difference = first_difference(left, right)
    if difference is None:
        print("equal up to renaming")
        return 0
    spans = [getattr(side, "span", None) for side in (difference.lhs, difference.rhs)]
    excerpts = left_text.excerpt(spans[0]), right_text.excerpt(spans[1])
    if all(excerpts):
        print(f"{difference.reason} at {difference.path}")
        print(f"{spans[0]}:{excerpts[0]}\n{spans[1]}:{excerpts[1]}")
    else:
        print(difference)
    return 1
