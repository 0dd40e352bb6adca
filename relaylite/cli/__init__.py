"""The `relaylite` command.

Each command is a module whose `add_parser(subparsers)` adds its parser and sets `run`, a function
from the parsed arguments to the exit code. A user's mistake gives one message, not a traceback.
"""

import argparse
import sys
from collections.abc import Sequence

from relaylite._version import __version__
from relaylite.cli import legacy, predict, train
from relaylite.ir.errors import RelayError

__all__ = ["main"]

_COMMANDS = (
    train,
    predict,
    legacy,
)


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command and return its exit code."""
    parser = argparse.ArgumentParser(
        prog="relaylite",
        description="A Relay-style functional IR with automatic differentiation.",
        allow_abbrev=False,
    )
    parser.add_argument("--version", action="version", version=f"relaylite {__version__}")
    subparsers = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for command in _COMMANDS:
        command.add_parser(subparsers)
    args = parser.parse_args(argv)
    if args.run is legacy.run:  # what a legacy program raises is for Python to report
        return legacy.run(args)
    try:
        return int(args.run(args) or 0)
    except (RelayError, OSError) as error:
        print(f"relaylite: error: {_message(error)}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("relaylite: interrupted", file=sys.stderr)
        return 130


def _message(error: Exception) -> str:
    if isinstance(error, OSError) and error.filename and error.strerror:
        return f"{error.filename}: {error.strerror}"
    return str(error)
