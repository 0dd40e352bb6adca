"""Strings that show run-time values. They can be printed and raised, and no more."""

import dataclasses
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, NoReturn

from relaylite.ops.debugging import debug
from relaylite.python import lists
from relaylite.python.constants import class_name, computed, constant, is_constant, special
from relaylite.python.context import Context, Ended, scalar
from relaylite.python.errors import Raises, Refusal
from relaylite.python.flow import split
from relaylite.python.library import containers, sequences
from relaylite.python.table import is_foreign
from relaylite.python.values import (
    A_TUPLE,
    Box,
    Chain,
    Choice,
    Fields,
    Static,
    Tensor,
    Value,
    is_long_tuple,
    is_tuple,
)


class Shown(NamedTuple):
    """A tensor, a list or a choice, as in `{value!conversion:spec}`."""

    value: Value
    conversion: str
    spec: str


#: A refusal stands for what cannot be shown. That stops a `print`, and is "..." in a `raise`.
Piece = str | Shown | Refusal
#: For each conversion, the special methods that Python tries.
_METHODS = {"": ("format", "str", "repr"), "s": ("str", "repr"), "r": ("repr",), "a": ("repr",)}


class Text(Value):
    def __init__(self, pieces: Iterable[Piece]) -> None:
        super().__init__()
        self.pieces = list(pieces)


class Thrown(Value):
    """An exception that has yet to be raised."""

    def __init__(self, error: type[BaseException], pieces: Sequence[Piece]) -> None:
        super().__init__()
        self.error, self.pieces = error, pieces


def text(pieces: Iterable[Piece]) -> Value:
    found = list(pieces)
    words = [piece for piece in found if isinstance(piece, str)]
    return Static("".join(words)) if len(words) == len(found) else Text(found)


def shown(cx: Context, given: Value, conversion: str = "", spec: str = "") -> list[Piece]:
    value = cx.resolved(given)
    if isinstance(value, Text):
        if spec:
            return [Refusal("this formats a string that only the run knows", "format its parts")]
        return ["'", *value.pieces, "'"] if conversion in ("r", "a") else value.pieces
    if is_constant(cx, value):
        template = f"{{0{'!' * bool(conversion)}{conversion}:{{1}}}}"
        return [computed(template.format, constant(cx, value), spec)]
    for name in _METHODS[conversion]:
        if (method := special(value, name)) and not is_foreign(method):
            return _shown_by(cx, method, value, spec)
    content = cx.read(value) if isinstance(value, Box) else value
    if isinstance(content, Tensor):
        is_python = content.weak and not spec  # NumPy's `repr` names the dtype, and Python's not.
        return [Shown(content, "s" if is_python or not (conversion or spec) else conversion, spec)]
    if isinstance(content, Choice):
        return [Shown(content, conversion, spec)]
    if isinstance(content, Chain):
        items = Box(list, content)
        items.own({list: A_TUPLE} if is_long_tuple(value) else {})
        return [Shown(items, conversion, spec)]
    if not isinstance(content, Fields) or not isinstance(content.cls, type):
        return [f"<{class_name(value)}>"]
    if content.cls is tuple:
        start, end = "(", ",)" if len(content.items) == 1 else ")"
    elif content.cls in (list, dict):
        start, end = "[]" if content.cls is list else ("{", "}")
    elif is_tuple(content) or dataclasses.is_dataclass(content.cls):
        start, end = f"{content.cls.__name__}(", ")"
    elif _has_no_repr(content.cls):
        return [f"<{class_name(value)} object>"]
    else:
        return [Refusal("this value cannot be printed", "print its items, or a list of them")]
    pieces: list[Piece] = [start]
    for position, item in enumerate(content.items):
        key = content.keys[position] if content.keys else None
        label = "" if not content.keys else f"{key!r}: " if content.cls is dict else f"{key}="
        pieces += [", " * bool(position) + label, *shown(cx, item, "r")]
    return [*pieces, end]


def _has_no_repr(cls: Any) -> bool:
    return cls.__repr__ is object.__repr__ and cls.__module__ != containers.__name__


def _shown_by(cx: Context, method: Any, value: Value, spec: str) -> list[Piece]:
    restore = cx.checkpoint()
    try:
        if method is special(value, "format"):
            return shown(cx, cx.call(method, value, spec))
        return shown(cx, cx.call(method, value), "", spec)
    except Refusal as refusal:
        refusal.span = refusal.span or cx.span
        restore()
        return [refusal]


def _template(pieces: Iterable[Piece]) -> tuple[str, list[Tensor]]:
    template, tensors = "", []
    for piece in pieces:
        if isinstance(piece, str):
            template += piece.replace("{", "{{").replace("}", "}}")
        elif isinstance(piece, Shown) and isinstance(piece.value, Tensor):
            template += f"{{{'!' * bool(piece.conversion)}{piece.conversion}:{piece.spec}}}"
            tensors.append(piece.value)
        else:
            template += "..."
    return template, tensors


def emit_print(cx: Context, pieces: Sequence[Piece]) -> None:
    cx.read(cx.output)
    waiting: list[Piece] = []
    for piece in [*pieces, None]:
        if isinstance(piece, Refusal):
            raise piece
        if isinstance(piece, Shown) and not piece.spec.endswith(("e", "f", "%")):
            cx.rely_on_class(piece.value)
        if isinstance(piece, str) or (piece is not None and isinstance(piece.value, Tensor)):
            waiting.append(piece)
            continue
        template, tensors = _template(waiting)
        if template:
            cx.effect(debug(*(x.expr for x in tensors), message=template))
        waiting = []
        if piece is not None:
            _print_apart(cx, piece)


def _print_apart(cx: Context, piece: Shown) -> None:
    if isinstance(piece.value, Box):
        cx.call(sequences.print_list, lists.copied(cx, piece.value), is_long_tuple(piece.value))
    else:
        split(cx, piece.value, lambda case: emit_print(cx, shown(cx, case, *piece[1:])))


def throw(cx: Context, error: Any, pieces: Sequence[Piece]) -> NoReturn:
    template, tensors = _template(pieces)
    if not tensors:
        raise Raises(error, template.format())
    cx.last_fault = Raises(error, template), cx.span
    cx.check(scalar(False, "bool"), error, template, *tensors)
    raise Ended
