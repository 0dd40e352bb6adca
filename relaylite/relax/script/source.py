"""A piece of script: its syntax tree, the names that it can see, and errors that point into it."""

import ast
import builtins
import inspect
from collections import ChainMap
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from types import FrameType, FunctionType
from typing import Any

from relaylite.ir.span import SourceName, Span
from relaylite.relax.errors import ScriptError

_Place = ast.stmt | ast.expr | ast.arg


@dataclass(frozen=True)
class Source:
    """Script text. `lines[0]` is line `first_line` of the file."""

    filename: str
    lines: Sequence[str]
    first_line: int = 1

    def parse(self) -> list[ast.stmt]:
        """The statements, numbered by their lines in the file. The text may be indented."""
        first = next((line for line in self.lines if line.strip()[:1] not in ("", "#")), "")
        opening = ["if True:"] * first[:1].isspace()
        offset = self.first_line - 1 - len(opening)
        try:
            tree = ast.parse("\n".join([*opening, *self.lines]))
        except SyntaxError as error:
            column = (error.offset or 1) - 1
            raise self._error((error.lineno or 1) + offset, column, column, error.msg) from None
        ast.increment_lineno(tree, offset)
        return tree.body[0].body if opening else tree.body  # type: ignore[attr-defined]

    def error(self, node: _Place, message: str) -> ScriptError:
        end = node.end_col_offset if node.end_lineno == node.lineno else None
        return self._error(node.lineno, node.col_offset, end, message)

    def _error(self, line: int, start: int, end: int | None, message: str) -> ScriptError:
        index = line - self.first_line
        text = self.lines[index] if 0 <= index < len(self.lines) else ""
        end = len(text) if end is None else end
        span = Span(SourceName(self.filename), line, line, start + 1, end + 1)
        indent = len(text) - len(text.lstrip())
        marks = " " * (start - indent) + "^" * max(end - start, 1)
        return ScriptError(f"{span}: {message}\n    {text.strip()}\n    {marks}", span)

    def blaming(self, node: _Place) -> "_Blame":
        """Report any failure at `node`: a script can call any function that its author names."""
        return _Blame(self, node)


@dataclass(slots=True)
class _Blame:
    source: Source
    node: _Place

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, Exception) and not isinstance(error, ScriptError):
            raise self.source.error(self.node, str(error) or type(error).__name__) from error


@dataclass(frozen=True)
class Definition:
    """A `def` that is yet to be parsed, with the options of its decorator."""

    node: ast.FunctionDef
    source: Source
    names: Mapping[str, Any]
    private: bool = False
    pure: bool = True


def is_class_body(frame: FrameType) -> bool:
    return not frame.f_code.co_flags & inspect.CO_NEWLOCALS and "__qualname__" in frame.f_locals


def definition_of(function: FunctionType, frame: FrameType) -> Definition:
    """The source of a Python function. `frame` is the one that decorates it."""
    code = function.__code__
    try:
        lines, first_line = inspect.getsourcelines(code)
    except OSError:
        raise ScriptError(
            f"cannot read the source of {function.__name__}: put it in a file, or use from_source"
        ) from None
    source = Source(code.co_filename, "".join(lines).split("\n"), first_line)
    node = source.parse()[0]
    if not isinstance(node, ast.FunctionDef):
        raise source.error(node, "expected a `def`")

    # A closure lacks the names that only annotations use, so the frames are read as well.
    scopes: list[Any] = [{}]
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # It is empty, as a module's own name is.
            scopes[0][name] = cell.cell_contents
    outer: FrameType | None = frame
    while outer is not None and any(constant is code for constant in outer.f_code.co_consts):
        scopes.append(dict(outer.f_locals))
        code, outer = outer.f_code, outer.f_back
    return Definition(node, source, ChainMap(*scopes, function.__globals__, vars(builtins)))
