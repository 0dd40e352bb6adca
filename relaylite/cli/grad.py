"""`relaylite grad`: replace a function by its gradient."""

import argparse
from typing import Any

from relaylite.api.callables import simplify_gradient
from relaylite.api.sources import select
from relaylite.cli import programs
from relaylite.infer import infer_module
from relaylite.passes.autodiff import gradient


def add_parser(subparsers: Any) -> None:
    parser = subparsers.add_parser(
        "grad",
        help="differentiate a function",
        description="Print a program in which the function gives (value, (gradient, ...)).",
        epilog="example: relaylite grad f.rly --wrt x | relaylite run - --inputs x=1.5",
    )
    parser.add_argument("file", metavar="FILE", help=programs.FILE_HELP)
    programs.add_entry(parser, "differentiate")
    parser.add_argument(
        "--wrt",
        type=programs.names,
        metavar="A,B",
        help="the parameters to differentiate, by name or position (default: all)",
    )
    parser.add_argument(
        "--mode",
        choices=["higher_order", "first_order"],
        default="higher_order",
        help="first_order gives straight-line code, and refuses run-time control flow",
    )
    parser.add_argument(
        "--raw", action="store_true", help="leave out the passes that simplify the gradient"
    )
    programs.add_output(parser)
    parser.set_defaults(run=_grad)


def _grad(args: argparse.Namespace) -> int:
    mod, name = select(programs.load(args.file)[0], args.entry)
    wrt = args.wrt and [int(x) if x.isdecimal() else x.removeprefix("%") for x in args.wrt]
    mod.define(name, gradient(mod[name], mod, args.mode, wrt=wrt))
    programs.write(infer_module(mod) if args.raw else simplify_gradient(mod, name), args.output)
    return 0
