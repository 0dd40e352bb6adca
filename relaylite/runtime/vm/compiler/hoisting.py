"""Moves an operator call that shrinks a large tensor up to where its operands are made.

Inlining a value into its only use can sink it far: every weight's gradient ends up in the result
tuple, and holds on to that layer's activations until then. Computed early, the small result is
held instead. The readers of a tensor also move ahead of its update, which can then be in place.
Nothing moves past a call, a branch or an operator with an effect, and references keep their order.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from heapq import heappop, heappush
from itertools import groupby, pairwise

from relaylite.ir.dims import is_static
from relaylite.ir.expr import Call, Expr, RefCreate, RefRead, RefWrite, Tuple, TupleGetItem, Var
from relaylite.ir.op import Op
from relaylite.ir.traversal import children
from relaylite.ir.types import TensorType

_Binding = tuple[Var, Expr]

#: Holding a tensor of fewer elements costs too little to be worth a change of order.
_LARGE = 4096
_ON_REFERENCES = (RefCreate, RefRead, RefWrite)


def shrinking_first(bindings: Sequence[_Binding]) -> list[_Binding]:
    """The typed bindings of a block in A-normal form, in an order that holds less memory."""
    ordered: list[_Binding] = []
    for is_pure, run in groupby(bindings, lambda binding: _is_pure(binding[1])):
        steps = dict(run)
        ordered += _reordered(steps) if is_pure else steps.items()
    stretches = groupby(ordered, lambda b: _is_pure(b[1]) or isinstance(b[1], _ON_REFERENCES))
    return [
        binding
        for is_straight, run in stretches
        for binding in (_updates_last(dict(run)) if is_straight else run)
    ]


def _is_pure(step: Expr) -> bool:
    if isinstance(step, Call):
        return isinstance(step.op, Op) and not step.op.is_stateful
    return isinstance(step, Tuple | TupleGetItem)


def _elements(value: Expr) -> float:
    """The size of a tensor. It is NaN, and so neither large nor small, if it is not known."""
    of = value.known_type
    if isinstance(of, TensorType) and is_static(of.shape):
        return math.prod(of.concrete_shape)
    return math.nan


def _reordered(steps: dict[Var, Expr]) -> list[_Binding]:
    operands = {
        var: [x for x in dict.fromkeys(children(step)) if isinstance(x, Var) and x in steps]
        for var, step in steps.items()
    }
    uses = Counter(x for group in operands.values() for x in group)
    place = {var: index for index, var in enumerate(steps)}
    # The earliest place for each step, if what only it uses moves along.
    earliest: dict[Var, int] = {}
    moved: set[Var] = set()
    for var, step in steps.items():
        earliest[var] = max(
            ((earliest if uses[x] == 1 else place)[x] for x in operands[var]), default=0
        )
        if any(_elements(x) >= _LARGE and _elements(x) > _elements(step) for x in operands[var]):
            stack = [var]
            while stack:
                top = stack.pop()
                moved.add(top)
                place[top] = min(place[top], earliest[var])
                stack += [x for x in operands[top] if uses[x] == 1 and x not in moved]
    return sorted(steps.items(), key=lambda binding: place[binding[0]])


def _updates_last(steps: dict[Var, Expr]) -> list[_Binding]:
    """Hold each update back, with all that needs it, while a step that reads its tensor can run."""
    updated = {
        var: step.args[0]
        for var, step in steps.items()
        if isinstance(step, Call) and isinstance(step.op, Op) and step.op.facts.updates
    }
    if not updated:
        return list(steps.items())
    operands = {var: set(children(step)) for var, step in steps.items()}
    for earlier, later in pairwise(v for v in steps if isinstance(steps[v], _ON_REFERENCES)):
        operands[later].add(earlier)
    readers: dict[Expr, list[Var]] = defaultdict(list)
    for var, group in operands.items():
        for operand in group:
            readers[operand].append(var)
    names, place = list(steps), {var: index for index, var in enumerate(steps)}
    missing = {var: sum(x in steps for x in group) for var, group in operands.items()}
    unread = {tensor: len(group) for tensor, group in readers.items()}
    ready, ordered = [place[var] for var in steps if not missing[var]], []
    held: list[Var] = []
    while ready or held:
        var = names[heappop(ready)] if ready else held.pop(0)
        if ready and var in updated and unread[updated[var]] > 1:
            held.append(var)
            continue
        ordered.append((var, steps[var]))
        for operand in operands[var]:
            unread[operand] -= 1
        for free in [update for update in held if unread[updated[update]] == 1]:
            held.remove(free)
            heappush(ready, place[free])
        for reader in readers[var]:
            missing[reader] -= 1
            if not missing[reader]:
                heappush(ready, place[reader])
    return ordered
