"""Put checkpoint markers around functions that build expressions."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

from relaylite.relax.block_builder import emit
from relaylite.relax.errors import InvalidArgument
from relaylite.relax.expr import Expr, Var
from relaylite.relax.op.grad import end_checkpoint, start_checkpoint

__all__ = ["checkpoint", "emit", "emit_checkpoint", "emit_checkpoint_sequential"]


def checkpoint(func: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """`func(*args)`, with a start marker on each expression given and an end marker on each result.

    The gradient then computes the values in between again, instead of keeping them. Nothing is
    emitted. Several results come back as a list.
    """

    def start(value: Any) -> Any:
        return start_checkpoint(value) if isinstance(value, Expr) else value

    return _bracket(func, args, kwargs, start, end_checkpoint, end_checkpoint)


def emit_checkpoint(func: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Like `checkpoint`, but it marks only variables, and binds the markers and the results."""

    def start(value: Any) -> Any:
        if not isinstance(value, Var):
            return value
        return emit(start_checkpoint(value), f"{value.name}_scp")

    def end(value: Expr) -> Var:
        var = value if isinstance(value, Var) else emit(value)
        return emit(end_checkpoint(var), f"{var.name}_ecp")

    return _bracket(func, args, kwargs, start, lambda lone: end(emit(lone)), end)


def _bracket(
    func: Callable[..., Any],
    args: Sequence[Any],
    kwargs: dict[str, Any],
    start: Callable[[Any], Any],
    end_lone: Callable[[Expr], Expr],
    end_each: Callable[[Expr], Expr],
) -> Any:
    result = func(*map(start, args), **{key: start(value) for key, value in kwargs.items()})
    if isinstance(result, list | tuple):
        return [end_each(part) if isinstance(part, Expr) else part for part in result]
    return end_lone(result)


def emit_checkpoint_sequential(
    functions: Sequence[Callable[[Any], Any]],
    segments: int | Sequence[int],
    input: Any,
    checkpoint_last: bool = False,
) -> Any:
    """Apply `functions` in turn, each segment of them under `emit_checkpoint`.

    `segments` is their number, or the indices at which they start. The last one is not marked
    unless `checkpoint_last`, since the gradient needs its values at once.
    """
    count = len(functions)
    if isinstance(segments, int):
        if not 0 < segments <= count:
            raise InvalidArgument(f"cannot cut {count} functions into {segments} segments")
        segments = range(0, count, count // segments)
    if not all(0 <= cut <= count for cut in segments):
        raise InvalidArgument(f"cannot cut {count} functions at {list(segments)}")
    value = input
    for start, stop in pairwise(sorted({0, *segments, count})):

        def segment(x: Any, part: Sequence[Callable[[Any], Any]] = functions[start:stop]) -> Any:
            for function in part:
                x = function(x)
            return x

        is_marked = checkpoint_last or stop < count
        value = emit_checkpoint(segment, value) if is_marked else segment(value)
    return value if isinstance(value, Var | list) else emit(value)
