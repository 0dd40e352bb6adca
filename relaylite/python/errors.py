"""The two ways in which a piece of Python fails to compile, and how a user is told.

`Raises` says that CPython would raise here too. It ends one path, and becomes a fault at run time.
`Refusal` says that CPython might go on, and we cannot follow. It ends the compilation.
"""

import linecache
from functools import cache
from typing import Any

from relaylite.ir.errors import DiagnosticError
from relaylite.ir.span import CallSpan

_SHOWN_CALLS = 8


class CompileError(DiagnosticError):
    """A Python function cannot be compiled. The message shows the line, and a way round."""

    needs_constant = False


class Raises(Exception):
    """The code that is being compiled raises `error` whenever it gets here."""

    def __init__(self, error: type[BaseException], message: str) -> None:
        self.error, self.message = error, message


class Refusal(Exception):
    """`span` is the place, if that is not the one being compiled."""

    def __init__(self, cause: str, remedy: str, span: CallSpan | None = None) -> None:
        self.cause, self.remedy, self.span = cause, remedy, span


class NeedsConstant(Refusal):
    """A refusal that unrolling a loop, or knowing an argument's value, might lift."""


class StartAgain(Exception):
    """Something has been learnt that the code emitted so far does not allow for."""


def report(span: CallSpan | None, cause: str, remedy: str = "") -> str:
    """`file:line: cause`, the line with a caret, the calls that led there, and the remedy."""
    lines = [f"{place(span)}: {cause}" if span else cause]
    if span is not None and (text := linecache.getline(str(span.source_name), span.line).rstrip()):
        indent = len(text) - len(text.lstrip())
        start, stop = (
            len(text.encode()[: column - 1].decode(errors="ignore"))  # `ast` counts bytes
            for column in (span.column, span.end_column if span.end_line == span.line else 9999)
        )
        caret = " " * (start - indent) + "^" * max(stop - start, 1)
        lines += [f"    {text.lstrip()}", f"    {caret}"]
    for _ in range(_SHOWN_CALLS):
        if span is not None and isinstance(span.caller, CallSpan):
            span = span.caller
            lines.append(f"  called from {place(span)}, in {span.function}")
    return "\n".join([*lines, f"{remedy[0].upper()}{remedy[1:]}."] if remedy else lines)


def place(span: CallSpan | None) -> str:
    return f"{span.source_name}:{span.line}" if span else "the call"


@cache
def certain_error(error: Any) -> type[CompileError]:
    """The class for an `error` that every call would raise, so that either kind of handler fits."""
    if error.__module__ != "builtins" or not issubclass(error, Exception):
        return CompileError
    members = {"__str__": CompileError.__str__, "__reduce__": lambda e: (CompileError, e.args)}
    try:
        return type("CompileError", (CompileError, error), members)
    except TypeError:  # The two have no common layout or order of bases.
        return CompileError
