"""`relaylite grad`: replace a function by its gradient."""

import argparse
from typing import Any

from relaylite.api.sources import select
from relaylite.cli import programs
from relaylite.infer import infer_module
from relaylite.passes.autodiff import gradient
from relaylite.passes.autodiff.pipeline import gradient_module, simplify_gradient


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
        "--raw", action="store_true", help="give the general form, a tape of closures, as it is"
    )
    programs.add_output(parser)
    parser.set_defaults(run=_grad)


def _grad(args: argparse.Namespace) -> int:
    mod, name = select(programs.load(args.file)[0], args.entry)
    wrt = args.wrt and [int(x) if x.isdecimal() else x.removeprefix("%") for x in args.wrt]
    if args.raw or args.mode == "first_order":
        mod.define(name, gradient(mod[name], mod, args.mode, wrt=wrt))
        mod = infer_module(mod) if args.raw else simplify_gradient(mod, name)
    else:
        mod = gradient_module(mod, name, wrt)
    programs.write(mod, args.output)
    return 0
