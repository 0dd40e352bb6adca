"""What the commands on programs share: reading one, pointing into it, and writing one."""

import argparse
import sys
import unicodedata
from dataclasses import dataclass

from relaylite.api.sources import parse_program
from relaylite.formats import (
    astext,
    decode_text,
    load_module,
    read_text,
    save_json,
)
from relaylite.formats.files import read_stream, suffix_of, write_file
from relaylite.infer import infer_module
from relaylite.ir.errors import DiagnosticError, RelayError
from relaylite.ir.module import IRModule
from relaylite.ir.span import Span

FILE_HELP = "a program, as text (.rly) or .json; - reads text from standard input"
_SHOWN_COLUMNS = 100


@dataclass(frozen=True)
class Text:
    """A text, and the name by which messages and spans refer to it."""

    name: str
    content: str

    @classmethod
    def read(cls, file: str) -> "Text":
        if file == "-":
            return cls("<stdin>", decode_text(read_stream(sys.stdin.buffer, "<stdin>"), "<stdin>"))
        return cls(file, read_text(file))

    def excerpt(self, span: Span | None) -> str:
        """A line break, the line at `span` and carets under it; nothing if it lies elsewhere."""
        lines = self.content.split("\n")
        if span is None or str(span.source_name) != self.name or not 0 < span.line <= len(lines):
            return ""
        line, start = lines[span.line - 1], span.column - 1
        first = max(0, min(start - _SHOWN_COLUMNS // 2, len(line) - _SHOWN_COLUMNS))
        last = first + _SHOWN_COLUMNS
        end = min(last, span.end_column - 1 if span.end_line == span.line else start)
        before = "..." * (first > 0) + line[first:start]
        shown = before + line[start:last] + "..." * (last < len(line))
        carets = " " * _width(before) + "^" * max(1, _width(line[start:end]))
        number = str(span.line)
        return f"\n {number} | {_visible(shown)}\n {' ' * len(number)} | {carets}"

    def parse(self) -> IRModule:
        try:
            return parse_program(self.content, self.name)
        except DiagnosticError as error:
            raise DiagnosticError(f"{error}{self.excerpt(error.span)}", error.span) from None


def _visible(text: str) -> str:
    return "".join(c if c.isprintable() else " " for c in text.replace("\t", "    "))


def _width(text: str) -> int:
    return sum(
        0 if unicodedata.combining(c) else 1 + (unicodedata.east_asian_width(c) in "WF")
        for c in _visible(text)
    )


def load(file: str) -> tuple[IRModule, Text]:
    """The inferred module in `file`, and the text that its spans point into, if there is one."""
    if suffix_of(file) != ".json":
        text = Text.read(file)
        return text.parse(), text
    mod = load_module(file)
    try:
        return infer_module(mod), Text(file, "")
    except DiagnosticError as error:
        Text(f"{file} (as text)", _plain_text(mod)).parse()  # the same fault, with a line to show
        raise RelayError(f"{file}: {error}") from None


def add_entry(parser: argparse.ArgumentParser, purpose: str) -> None:
    parser.add_argument(
        "--entry",
        type=global_name,
        default="main",
        metavar="NAME",
        help=f"the function to {purpose} (default: main)",
    )


def global_name(text: str) -> str:
    return text.removeprefix("@")


def names(text: str) -> list[str]:
    """The names in an option's value, such as `a,b,c`."""
    found = [name.strip() for name in text.split(",")]
    if not all(found):
        raise argparse.ArgumentTypeError(f"expected names with commas between them, got {text!r}")
    return found


def add_output(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "-o", "--output", metavar="FILE", help="write .rly or .json here, not to standard output"
    )


def write(mod: IRModule, output: str | None) -> None:
    is_json = output is not None and suffix_of(output) == ".json"
    text = save_json(mod) if is_json else _plain_text(mod).rstrip("\n") + "\n"
    if output is None:
        sys.stdout.write(text)
    else:
        write_file(output, text.encode(errors="backslashreplace"))


def _plain_text(mod: IRModule) -> str:
    """Without the comment on each node's type and span, which would bury the code."""
    return astext(mod, annotate=lambda _: "")
