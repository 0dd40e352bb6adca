"""Where a node came from: a range of source text, or the line of Python that built it."""

import sys
from dataclasses import dataclass
from types import FrameType

Origin = tuple[str, int]

# These modules build nodes on their caller's behalf; the rest of the package builds its own.
_BUILDERS = (
    "relaylite.ir.expr",
    "relaylite.ir.op",
    "relaylite.ir.scope_builder",
    "relaylite.ops",
    "relaylite.models.layers",
    "relaylite.models.network",
    "relaylite.compat",
)


@dataclass(frozen=True, slots=True)
class SourceName:
    """The name of a source text, usually its path."""

    name: str

    def __str__(self) -> str:
        return self.name


@dataclass(frozen=True, slots=True, init=False)
class Span:
    """A range of source text. Lines and columns count from 1.

    `Span(source_name, line, column)` is a single point.
    """

    source_name: SourceName | None
    line: int
    end_line: int
    column: int
    end_column: int

    def __init__(
        self,
        source_name: SourceName | None,
        line: int,
        end_line: int,
        column: int | None = None,
        end_column: int | None = None,
    ) -> None:
        if column is None:
            end_line, column = line, end_line
        values = (source_name, line, end_line, column, column if end_column is None else end_column)
        for name, value in zip(self.__slots__, values, strict=True):
            object.__setattr__(self, name, value)

    source = property(lambda span: span.source_name)
    lineno = property(lambda span: span.line)
    col_offset = property(lambda span: span.column)

    def __str__(self) -> str:
        return f"{self.source_name or '<unknown>'}:{self.line}:{self.column}"

    def same_as(self, other: object) -> bool:
        return self is other


def user_line() -> Origin | None:
    """The file and line of the user's code that is building a node, or None inside a pass."""
    frame: FrameType | None = sys._getframe(2)
    while frame is not None:
        module = frame.f_globals.get("__name__") or ""
        if not module.startswith("relaylite."):
            return frame.f_code.co_filename, frame.f_lineno
        if not module.startswith(_BUILDERS):
            break
        frame = frame.f_back
    return None
