"""Words a run-time fault, with its place and the program's call stack, for both executors.

    prelude.rly:31:3: in @hd: no clause of a match fits the value
      called from model.rly:7:12, in @first
      called from model.rly:12:3, in @main

Note [Lost frames]
A tail call leaves no frame, and noting each would slow every loop. So where a frame calls `@f`
and the next one runs `@g`, the gap is filled from the program's text: if all tail calls in `@f`
that could lead to `@g` go to one function, that hop was taken.
"""

from collections.abc import Iterator, Sequence
from functools import cache
from itertools import groupby
from typing import Any, NamedTuple

from relaylite.ir.errors import ExecutionError, Raised
from relaylite.ir.expr import Call, Constructor, Expr, GlobalVar, If, Let, Match
from relaylite.ir.module import IRModule
from relaylite.ir.op import Op
from relaylite.ir.span import CallSpan, Span, place_of

#: No more frames than this are read, from the innermost on.
MAX_FRAMES = 100_000
_SHOWN_LINES = 20
#: How every executor words an index out of range. As in NumPy, that is also an IndexError.
_BAD_INDEX = "is out of range for an axis"


class Frame(NamedTuple):
    """The global that is running, and the step that it has reached, if that is known."""

    function: str
    step: Expr | None


def fault(problem: Exception | str, frames: Sequence[Frame], mod: IRModule) -> ExecutionError:
    """The error for `problem`. `frames` go from the innermost outwards. The last one stands for
    the caller in Python: its step is the entry, as a `GlobalVar`, or None."""
    (function, place), *callers = _places(frames, mod)
    lines = [f"{f'{place}: ' if place else ''}in @{function}: {problem}"]
    for (function, place), same in groupby(callers):
        count = len(list(same))
        times = f" ({count:,} times)" if count > 1 else ""
        lines.append(f"  called from {f'{place}, in ' if place else ''}@{function}{times}")
    if len(lines) > _SHOWN_LINES:
        lines[_SHOWN_LINES // 2 : -_SHOWN_LINES // 2] = ["  ..."]
    if len(frames) >= MAX_FRAMES:
        lines.append("  ...")
    kind = IndexError if _BAD_INDEX in str(problem) else None
    return _error(problem.kind if isinstance(problem, Raised) else kind, "\n".join(lines))


def _places(frames: Sequence[Frame], mod: IRModule) -> Iterator[tuple[str, str]]:
    lost = cache(lambda start, end: _lost_frames(start, end, mod))
    inner = None
    for position, (function, step) in enumerate(frames):
        callee = step.op if isinstance(step, Call) else step
        if inner is not None and isinstance(callee, GlobalVar):
            yield from lost(callee.name_hint, inner)
        if position == 0 or position < len(frames) - 1:
            yield from _unfolded(function, step)
        inner = function


def _unfolded(function: str, step: Expr | None) -> Iterator[tuple[str, str]]:
    """One frame, and before it those that were inlined there."""
    place: Span | None = place_of(step) if step is not None else None
    while isinstance(place, CallSpan):
        yield place.function, str(place)
        if (place := place.caller) is None:
            return
    yield function, str(place or "")


def _lost_frames(start: str, end: str, mod: IRModule) -> list[tuple[str, str]]:
    """See Note [Lost frames]. They too are listed from the innermost outwards."""
    functions = {var.name_hint: function for var, function in mod.functions_items()}
    tails = cache(lambda name: _tail_calls(functions[name].body) if name in functions else [])

    def leads_to_end(name: str | None, passed: set[str | None]) -> bool:
        reached, seen = [name], {*passed, name}
        for caller in reached:  # grows as it is read
            if caller in (end, None):
                return True
            reached += {callee for callee, _ in tails(caller)} - seen
            seen.update(reached)
        return False

    found: list[tuple[str, str]] = []
    passed: set[str | None] = set()
    name: str | None = start
    while name not in (end, None):
        passed.add(name)
        hops = [(to, c) for to, c in tails(name) if to not in passed and leads_to_end(to, passed)]
        if len(hops) == 1:
            found[:0] = _unfolded(str(name), hops[0][1])
        else:
            places = dict.fromkeys(str(place_of(call) or "") for _, call in hops)
            found.insert(0, (str(name), " or ".join(filter(None, places))))
        targets = {to for to, _ in hops}
        name = targets.pop() if len(targets) == 1 else None
    return found


def _tail_calls(body: Expr) -> list[tuple[str | None, Call]]:
    """The calls whose value is that of `body`, each with the global that it calls, if known."""
    calls, ends, seen = [], [body], set()
    values: dict[Expr, Expr] = {}
    while ends:
        end = ends.pop()
        end = values.get(end, end)
        if end in seen:
            continue
        seen.add(end)
        if isinstance(end, Let):
            values[end.var] = values.get(end.value, end.value)
            ends.append(end.body)
        elif isinstance(end, If):
            ends += end.false_branch, end.true_branch
        elif isinstance(end, Match):
            ends += reversed([clause.rhs for clause in end.clauses])
        elif isinstance(end, Call) and not isinstance(end.op, Op | Constructor):
            calls.append((end.op.name_hint if isinstance(end.op, GlobalVar) else None, end))
    return calls


def _error(kind: Any, message: str) -> ExecutionError:
    return (_both(kind) if kind else ExecutionError)(message)


@cache
def _both(kind: type[Exception]) -> Any:
    """A class that `except ExecutionError` catches, and `except kind` too."""
    if issubclass(ExecutionError, kind):
        return ExecutionError
    members = {
        "__init__": BaseException.__init__,
        "__str__": BaseException.__str__,
        "__reduce__": lambda error: (_error, (kind, str(error))),
        "__module__": ExecutionError.__module__,
    }
    try:
        return type(kind.__name__, (kind, ExecutionError), members)
    except TypeError:  # Its layout or its metaclass allows no such child.
        return ExecutionError
