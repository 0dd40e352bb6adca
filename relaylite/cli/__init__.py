"""The `relaylite` command.

Each command is a module whose `add_parser(subparsers)` adds its parser and sets `run`, a function
from the parsed arguments to the exit code. A user's mistake gives one message, not a traceback.
"""

import argparse
import io
import os
import sys
from collections.abc import Sequence

from relaylite._version import __version__
from relaylite.cli import check, diff, draw, grad, legacy, opt, predict, run, train
from relaylite.ir.errors import RelayError

__all__ = ["main"]

_COMMANDS = (check, run, grad, opt, diff, draw, train, predict, legacy)


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command and return its exit code."""
    parser = argparse.ArgumentParser(
        prog="relaylite",
        description="A Relay-style functional IR with automatic differentiation.",
        epilog="`relaylite COMMAND --help` describes a command. The exit code is 0 for success, "
        "1 for a fault in a program or a file, and 2 for a mistake in the arguments.",
        allow_abbrev=False,
    )
    parser.set_defaults(error_code=1)
    parser.add_argument("--version", action="version", version=f"relaylite {__version__}")
    subparsers = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for command in _COMMANDS:
        command.add_parser(subparsers)
    args = parser.parse_args(argv)
    if args.run is legacy.run:  # what a legacy program raises is for Python to report
        return int(args.run(args))
    if isinstance(sys.stdout, io.TextIOWrapper) and not sys.stdout.isatty():
        # What is redirected to a file must read back, whatever the system's own encoding is.
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    try:
        code: int = args.run(args)
        sys.stdout.flush()
        return code
    except BrokenPipeError:  # as in `relaylite grad f.rly | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # for the flush at exit
        return 141
    except (RelayError, OSError, MemoryError) as error:
        print(f"relaylite: error: {_message(error)}", file=sys.stderr)
        return int(args.error_code)
    except KeyboardInterrupt:
        print("relaylite: interrupted", file=sys.stderr)
        return 130


def _message(error: Exception) -> str:
    if isinstance(error, OSError) and error.filename and error.strerror:
        return f"{error.filename}: {error.strerror}"
    if isinstance(error, MemoryError):
        return f"out of memory: {error}".removesuffix(": ")
    return str(error)
