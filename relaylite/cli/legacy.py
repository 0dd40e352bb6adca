"""`relaylite legacy`: Python, with `import tvm` giving relaylite.

The program sees what `python` would show it: `sys.argv`, `sys.path[0]` and `__main__`. Its exit
code is ours, and its tracebacks start at its own first frame.
"""

import argparse
import builtins
import os
import pkgutil
import runpy
import sys
from importlib.machinery import SourceFileLoader
from types import ModuleType, TracebackType
from typing import Any

from relaylite.compat import ERAS, install
from relaylite.compat.children import pass_on


def add_parser(subparsers: Any) -> None:
    parser = subparsers.add_parser(
        "legacy",
        help="run a program written for TVM's Relay",
        usage="%(prog)s [-h] [--era ERA] (SCRIPT | -m MODULE | -c CODE) [ARG ...]",
        description="Run a Python program in which `import tvm` gives relaylite.",
        allow_abbrev=False,
    )
    parser.add_argument(
        "--era",
        choices=ERAS,
        metavar="ERA",
        help="the release to follow where releases conflict: 0.6, 0.7, or 0.8 to 0.19 (default)",
    )
    kinds = parser.add_mutually_exclusive_group()
    kinds.add_argument("-m", dest="is_module", action="store_true", help="run a module: -m pytest")
    kinds.add_argument("-c", dest="is_code", action="store_true", help="run a string of code")
    parser.add_argument(
        "program", nargs=argparse.REMAINDER, help="what to run, followed by its arguments"
    )
    parser.set_defaults(run=run, refuse=parser.error)


def run(args: argparse.Namespace) -> int:
    if not args.program:
        args.refuse("expected a script, -m MODULE or -c CODE")
    target = args.program[0]
    is_script = not (args.is_module or args.is_code)
    if is_script and not os.access(target, os.R_OK):
        args.refuse(f"can't open file {target!r}")
    install(args.era)
    sys.argv = list(args.program)
    try:
        if args.is_module:
            _prepare(os.getcwd(), args.era)
            runpy.run_module(target, run_name="__main__", alter_sys=True)
        elif args.is_code:
            _prepare("", args.era)
            sys.argv[0] = "-c"
            _execute(target, "<string>")
        elif pkgutil.get_importer(target) is not None:  # a folder or a zip file
            _prepare(target, args.era)
            runpy.run_path(target, run_name="__main__")
        else:
            _prepare(os.path.dirname(os.path.realpath(target)), args.era)
            path = os.path.abspath(target)
            loader = SourceFileLoader("__main__", path)
            _execute(loader.get_data(path), path, __file__=path, __loader__=loader, __cached__=None)
    except Exception as error:
        traceback = _own_frames(error.__traceback__)
        if traceback is None and isinstance(error, ImportError):
            print(f"relaylite legacy: {error}", file=sys.stderr)
        else:
            sys.excepthook(type(error), error.with_traceback(traceback), traceback)
        return 1
    return 0


def _prepare(first_path: str, era: str | None) -> None:
    if not sys.flags.safe_path:
        sys.path[0] = first_path
    pass_on(era)


def _execute(source: str | bytes, filename: str, **attributes: Any) -> None:
    main = sys.modules["__main__"] = ModuleType("__main__")
    vars(main).update(attributes, __builtins__=builtins)
    exec(compile(source, filename, "exec", dont_inherit=True), vars(main))


def _own_frames(traceback: TracebackType | None) -> TracebackType | None:
    """The traceback from the program's first frame on."""
    while traceback and traceback.tb_frame.f_globals.get("__name__") in (__name__, "runpy"):
        traceback = traceback.tb_next
    return traceback
