"""Lets a user's recursive Python code go deeper than Python's stack.

Note [Borrowing a stack]
A visitor that calls `self.visit` from its own methods recurses once per level of the program. We
cannot suspend those frames, nor visit in another order without changing what the visitor sees,
and raising the recursion limit would put the whole process at risk. But the limit is per thread.
So when a stack is nearly full, the next call runs on a new thread while the caller waits for it:
one thread runs at a time, in the order that plain recursion would take.
"""

import contextvars
import sys
import threading
from collections.abc import Callable
from typing import Any, TypeVar

T = TypeVar("T")

#: The share of the recursion limit that a stack may use. The rest is left to the user's methods.
_USABLE = 0.6
#: Runaway recursion must still end in an error, long before it has taken all the threads.
_MAX_STACKS = 2000

_stacks = contextvars.ContextVar("stacks", default=1)


def stack_is_nearly_full() -> bool:
    try:
        sys._getframe(int(sys.getrecursionlimit() * _USABLE))
    except ValueError:
        return False
    return True


def on_new_stack(function: Callable[[Any], T], argument: Any) -> T:
    """`function(argument)`, with an empty stack and the caller's context variables."""
    results: list[T] = []
    errors: list[BaseException] = []

    def call() -> None:
        _stacks.set(_stacks.get() + 1)
        try:
            results.append(function(argument))
        except BaseException as error:
            errors.append(error)

    if _stacks.get() >= _MAX_STACKS:
        raise RecursionError(f"a visitor has filled {_MAX_STACKS} stacks: does it ever return?")
    thread = threading.Thread(target=contextvars.copy_context().run, args=(call,), daemon=True)
    thread.start()
    thread.join()
    if errors:
        raise _shortened(errors.pop())
    return results[0]


def _shortened(error: BaseException) -> BaseException:
    """A traceback through hundreds of stacks helps nobody: keep the one that raised the error."""
    frames = error.__traceback__
    while frames is not None:
        if frames.tb_frame.f_code is on_new_stack.__code__:
            return error.with_traceback(frames.tb_next)
        frames = frames.tb_next
    return error
