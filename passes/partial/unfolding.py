"""Decides which calls the partial evaluator unfolds, so that it ends, and ends soon.

Note [Why unfolding stops]
A call has a *measure*: the age of the closure, and for each argument its age and, if it is a known
integer, its size. A function that is already being unfolded is unfolded again only if some entry
is below the lowest seen there by the enclosing unfoldings. Entries are natural numbers, so that
cannot go on for ever. Walking down a known list passes ever older values, and a count-down ever
smaller ones; counting up does neither.

Note [The budget]
Ending is not enough: a count-down from 40 that calls itself twice ends too. Evaluating a function's
body for the first time earns credit, and evaluating it again costs its size, and more under
unknown branches, where a copy grows the program but runs only sometimes. When the credit is gone
the attempt is thrown away, and the next one leaves alone the outermost recursive call that was in
progress; if there was none, it unfolds nothing twice. All attempts on all of a module's functions
also draw on one pool, which keeps the whole pass linear in the module's size.
"""

import math
from collections import Counter
from collections.abc import Mapping, Sequence

from relaylite.ir.expr import Call, Function, GlobalVar
from relaylite.passes.framework.manager import is_sealed
from relaylite.passes.partial.values import Closure, Frame, Tensor, Value

Measure = tuple[float, ...]

#: How many nodes one function may evaluate again, beyond what its own size has earned.
DEFAULT_BUDGET = 100_000
_CREDIT_PER_NODE = 8
_ATTEMPTS_PER_MODULE = 4
#: The cost of a node doubles with each unknown branch around it, up to this many times.
_MAX_DOUBLINGS = 5


class OverBudget(Exception):
    """The attempt must start again; the `Unfolder` has noted what to do differently."""


class Unfolder:
    """The policy for one module. `sizes` counts each function's nodes, less nested functions'."""

    def __init__(self, sizes: Mapping[Function, int], budget: int) -> None:
        self._sizes = sizes
        self._budget = budget
        self._pool = _ATTEMPTS_PER_MODULE * budget + _CREDIT_PER_NODE * sum(sizes.values())
        self._refused: set[Call] = set()
        self.start_function()

    def start_function(self) -> None:
        self._frugal = False
        self._start_attempt()

    def _start_attempt(self) -> None:
        self._credit = self._budget
        self._entered: set[Function] = set()
        self._lowest: dict[Function, Measure] = {}
        self._stack: list[tuple[Function, Call | None, Measure | None]] = []

    def admits(self, call: Call, callee: Closure, args: Sequence[Value]) -> bool:
        """Whether to unfold this call. A closure that has escaped is not copied again."""
        function, is_global = callee.function, isinstance(callee.atom, GlobalVar)
        if (callee.atom is not None and not is_global) or call in self._refused:
            return False
        if is_sealed(function):
            return False
        again = function in self._entered
        if (again and self._frugal) or (self._pool <= 0 and (again or is_global)):
            return False
        lowest = self._lowest.get(function)
        return lowest is None or any(
            new < old for new, old in zip(_measure(callee, args), lowest, strict=True)
        )

    def enter(
        self, callee: Closure, args: Sequence[Value], call: Call | None = None, branches: int = 0
    ) -> Frame:
        """A frame for the callee's body: to unfold `call` under so many unknown `branches`, or
        without a call to emit the closure."""
        function, outer = callee.function, callee.frame
        frame = Frame(outer.depths, outer, function)
        frame.measure = _measure(callee, args)
        if function in self._lowest:
            frame.measure = tuple(map(min, frame.measure, self._lowest[function]))
        self._push(function, call, frame.measure)
        if function in self._entered:
            self.charge(self._sizes[function] << min(branches, _MAX_DOUBLINGS))
        else:
            self._entered.add(function)
            self._credit += _CREDIT_PER_NODE * self._sizes[function]
            self._pool -= self._sizes[function]
        return frame

    def resume(self, frame: Frame) -> int:
        """Count the finished calls around a closure as unfolding again, while it is emitted.
        Else `f() = fn () { f() }` would never end. Gives the number of them to `leave`."""
        resumed = 0
        while frame.function is not None and frame.function not in self._lowest:
            self._push(frame.function, None, frame.measure)
            resumed += 1
            assert isinstance(frame.parent, Frame)
            frame = frame.parent
        return resumed

    def leave(self, count: int = 1) -> None:
        for _ in range(count):
            function, _, outer = self._stack.pop()
            if outer is None:
                del self._lowest[function]
            else:
                self._lowest[function] = outer

    def charge(self, work: int) -> None:
        """See Note [The budget]."""
        self._pool -= work
        self._credit -= work
        if self._credit < 0 and not self._frugal:
            calls = [(function, call) for function, call, _ in self._stack if call is not None]
            depth = Counter(function for function, _ in calls)
            recursive = [call for function, call in calls if depth[function] > 1]
            self._refused.update(recursive[:1])
            self._frugal = not recursive or self._pool <= 0
            self._start_attempt()
            raise OverBudget

    def _push(self, function: Function, call: Call | None, measure: Measure) -> None:
        self._stack.append((function, call, self._lowest.get(function)))
        self._lowest[function] = measure


def _measure(callee: Closure, args: Sequence[Value]) -> Measure:
    return (callee.age, *[arg.age for arg in args], *map(_magnitude, args))


def _magnitude(value: Value) -> float:
    if isinstance(value, Tensor):
        data = value.constant.data
        if data.shape == () and "int" in data.dtype:
            return max(int(data), 0)
    return math.inf
