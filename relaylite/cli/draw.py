"""`relaylite draw`: a program's dataflow graph."""

import argparse
from typing import Any

from relaylite.cli import programs
from relaylite.views.drawing import draw


def add_parser(subparsers: Any) -> None:
    parser = subparsers.add_parser(
        "draw",
        help="draw a program's dataflow graph",
        description="Draw the dataflow graph. A picture needs Graphviz; the DOT text does not.",
        epilog="example: relaylite draw f.rly -o f.svg",
    )
    parser.add_argument("file", metavar="FILE", help=programs.FILE_HELP)
    parser.add_argument(
        "--entry",
        type=programs.global_name,
        metavar="NAME",
        help="draw only this function and those that it calls",
    )
    parser.add_argument(
        "-o", "--output", metavar="FILE", help=".svg, .png, .pdf or .dot (default: print DOT)"
    )
    parser.set_defaults(run=_draw)


def _draw(args: argparse.Namespace) -> int:
    drawing = draw(programs.load(args.file)[0], args.entry)
    if args.output is None:
        print(drawing.dot, end="")
    else:
        drawing.save(args.output)
    return 0
