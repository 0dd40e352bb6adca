"""`relaylite diff`: compare two programs up to the names of their variables."""

import argparse
import textwrap
from typing import Any

from relaylite.cli import programs
from relaylite.ir.equality import first_difference
from relaylite.ir.expr import Constant, Expr, Var
from relaylite.ir.module import IRModule
from relaylite.ir.traversal import children

_SUMMARY_WIDTH = 200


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
    if only := [*_only_in(left, right, args.left), *_only_in(right, left, args.right)]:
        print("\n".join(only))
        return 1
    print(f"{difference.reason} at {difference.path}")
    for side, (text, value) in enumerate(
        [(left_text, difference.lhs), (right_text, difference.rhs)]
    ):
        nodes = [pair[side] for pair in difference.around]
        if not isinstance(value, Var):  # its span is where it is bound, not where it is used
            nodes.append(value)
        span = next((node.span for node in reversed(nodes) if getattr(node, "span", None)), None)
        excerpt = text.excerpt(span)
        print(f"{span if excerpt else text.name}: {_summary(value)}{excerpt}")
    return 1


def _only_in(mod: IRModule, other: IRModule, file: str) -> list[str]:
    types = [f"type {t.name_hint}" for t in mod.get_global_type_vars() if t not in other]
    functions = [f"@{var.name_hint}" for var in mod.get_global_vars() if var not in other]
    return [f"only in {file}: {name}" for name in (*types, *functions)]


def _summary(value: Any) -> str:
    """One line that says what `value` is."""
    if isinstance(value, Var):
        return f"%{value.name_hint}"
    if isinstance(value, Expr) and children(value):
        return f"a {type(value).__name__} node"
    text = value.data if isinstance(value, Constant) else value
    return textwrap.shorten(str(text), _SUMMARY_WIDTH, placeholder=" ...")
