"""Where a node came from: a range of source text, or the line of Python that built it."""

import sys
from dataclasses import dataclass
from types import FrameType
from typing import Any

Origin = tuple[str, int]
_MAX_INLINED = 8  # so that unrolling a recursion stays linear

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
        for name, value in zip(Span.__slots__, values, strict=True):
            object.__setattr__(self, name, value)

    source = property(lambda span: span.source_name)
    lineno = property(lambda span: span.line)
    col_offset = property(lambda span: span.column)

    def __str__(self) -> str:
        column = f":{self.column}" if self.column else ""  # A line of Python has none.
        return f"{self.source_name or '<unknown>'}:{self.line}{column}"

    def same_as(self, other: object) -> bool:
        return self is other


@dataclass(frozen=True, slots=True, init=False)
class CallSpan(Span):
    """A place in `function`, whose code was inlined at `caller`. Faults list the whole chain."""

    function: str
    caller: Span | None

    def __init__(self, span: Span, function: str, caller: Span | None = None) -> None:
        Span.__init__(self, *(getattr(span, name) for name in Span.__slots__))
        object.__setattr__(self, "function", function)
        object.__setattr__(self, "caller", caller)


def inlined(span: Span | None, function: str, call: Span | None) -> Span | None:
    """The place of a node of `function`, once that has been inlined for the call at `call`."""
    if span is None or call is None:
        return span or call
    inner: list[CallSpan] = []
    while isinstance(span, CallSpan) and span.caller is not None:
        inner.append(span)
        span = span.caller
    place = CallSpan(span, span.function if isinstance(span, CallSpan) else function, call)
    for link in reversed(inner[:_MAX_INLINED]):
        place = CallSpan(link, link.function, place)
    return place


def place_of(node: Any) -> Span | None:
    """An expression's span, or else the line of Python that built it."""
    if node.span is None and node.origin is not None:
        return Span(SourceName(node.origin[0]), node.origin[1], 0)
    span: Span | None = node.span
    return span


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
