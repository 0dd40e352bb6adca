"""Branches and loops.

A path that jumps waits in `cx.exits`, under a label. The construct that owns the label gathers
those paths when it ends. If there is one, the code simply goes on in its block, so an early return
or a `continue` costs nothing. If there are several, the branch between them becomes an expression,
whose result is all in which they differ. Should other paths wait inside that branch, the result
also says which way it was left.

A loop is a local function that calls itself last. Its body is compiled again until it teaches the
junction at its head nothing new.
"""

from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from relaylite.ir.expr import Call, Expr, Function, Pattern, Tuple, Var
from relaylite.ir.types import TupleType, Type, bundle_type
from relaylite.python.blocks import Block, Exit, Fork, Path, common_block, finish
from relaylite.python.context import Context, Ended, Undecided
from relaylite.python.errors import NeedsConstant
from relaylite.python.junction import Junction
from relaylite.python.kinds import Form, Kind
from relaylite.python.packing import lend, original, pattern_for, reform, taken_from, unpack_case
from relaylite.python.values import (
    NONE,
    NOTHING,
    Box,
    Choice,
    Home,
    Node,
    Static,
    Tensor,
    Value,
    as_value,
    now,
)

Code = Callable[[], Any]
Spent = Callable[[Box], bool]
_MOST_PASSES = 40


def fork(cx: Context, subject: Expr, patterns: Sequence[Pattern], arms: Sequence[Code]) -> Value:
    """Compile each of the `arms`, and go on from where they meet, with the value of any."""
    start, label = cx.path, object()
    blocks = [Block(start.block) for _ in arms]
    start.block.end = Fork(subject, patterns, blocks, now(), cx.span)
    for block, arm in zip(blocks, arms, strict=True):
        cx.path = start.continued_in(block)
        cx.follow(lambda: cx.leave(label, deciding(cx, arm)))  # noqa: B023
    return gather(cx, label)


def branch(cx: Context, condition: Value, if_true: Code, if_false: Code) -> Value:
    """`condition` is a bool, known or not."""
    if isinstance(condition, Static):
        return as_value(if_true() if condition.value else if_false())
    assert isinstance(condition, Tensor)
    return fork(cx, condition.expr, (), [if_true, if_false])


def split(cx: Context, value: Value, use: Callable[[Value], Any]) -> Value:
    """`use(value)`, compiled once for each case if that is a choice."""
    choice = cx.resolved(value)
    if not isinstance(choice, Choice):
        return as_value(use(choice))

    def arm(case: Kind, fields: Sequence[Expr]) -> Code:
        def run() -> Any:
            opened = taken_from(cx, choice.inside, unpack_case(cx, case, fields))
            cx.path.opened[choice] = opened
            if (holder := choice.holder) and not choice.inside.is_tangled:
                lend(cx, opened, Home(holder, Node(), lambda: cx.set(holder, opened), lambda: None))
            return use(opened)

        return run

    patterns, arms = [], []
    for case, maker in cx.program.constructors(choice.kind).values():
        pattern, fields = pattern_for(maker, maker.inputs)
        patterns.append(pattern)
        arms.append(arm(case, fields))
    return fork(cx, choice.expr, patterns, arms)


def deciding(cx: Context, code: Code) -> Value:
    """Compile `code`, once for each case of any choice that it asks about. It must ask before it
    has any effect."""
    frame, node = cx.frame, cx.node
    try:
        return as_value(code())
    except Undecided as undecided:
        choice = undecided.choice
    cx.frame, cx.node = frame, node
    return split(cx, choice, lambda _: deciding(cx, code))


def labelled(cx: Context, label: object, code: Code) -> Value:
    """Compile `code`, which may leave early by `label`, and go on after it."""
    cx.follow(lambda: cx.leave(label, as_value(code())))
    return gather(cx, label)


def gather(cx: Context, label: object) -> Value:
    """Go on from all the paths that wait under `label`."""
    ours = [waiting for waiting in cx.exits if waiting.label is label]
    if len(ours) > 1:
        block = common_block([waiting.path.block for waiting in ours])
        inner = Block()
        inner.end, block.end = block.end, None
        assert isinstance(inner.end, Fork)
        within = [waiting for waiting in cx.exits if waiting.path.block.is_within(block)]
        _merge(cx, within, inner.end.since, block, lambda of: finished(cx, inner, of))
        ours = [waiting for waiting in cx.exits if waiting.label is label]
    if not ours:
        raise Ended
    cx.exits.remove(ours[0])
    cx.path = ours[0].path
    return ours[0].value


def finished(cx: Context, block: Block, of: Type) -> Expr:
    return finish(block, lambda: cx.program.placeholder(of))


def bundle(atoms: Sequence[Expr]) -> Expr:
    return atoms[0] if len(atoms) == 1 else Tuple(atoms)


def unbundle(cx: Context, whole: Expr, types: Sequence[Type]) -> list[Expr]:
    return [whole] if len(types) == 1 else cx.fields(whole)


def _merge(
    cx: Context,
    exits: Sequence[Exit],
    since: int,
    block: Block,
    code: Callable[[Type], Expr],
    spent: Spent | None = None,
) -> None:
    """End `exits` with results, bind the `code` that they are in to a variable of `block`, and
    leave one path waiting for each of their labels."""
    groups: dict[object, list[Exit]] = {}
    for waiting in exits:
        groups.setdefault(waiting.label, []).append(waiting)
        cx.exits.remove(waiting)
    meetings = [_meeting(cx, group, since, spent) for group in groups.values()]
    payloads = [junction.types for junction, _ in meetings]
    makers = cx.program.tagged([TupleType(x) for x in payloads]) if len(groups) > 1 else []
    for position, (group, (junction, _)) in enumerate(zip(groups.values(), meetings, strict=True)):
        for waiting in group:
            atoms = junction.passed(waiting)
            waiting.path.block.end = Call(makers[position], atoms) if makers else bundle(atoms)
    of = makers[0].belong_to() if makers else bundle_type(payloads[0] if payloads else [])
    cx.path = Path(block)
    result = cx.bind(code(of), of)
    blocks, atoms_of = [block], [unbundle(cx, result, payloads[0])] if len(groups) == 1 else []
    if makers:
        patterns, fields = zip(*(pattern_for(m, m.inputs) for m in makers), strict=True)
        blocks, atoms_of = [Block(block) for _ in makers], list(fields)
        block.end = Fork(result, patterns, blocks, now(), cx.span)
    for label, (junction, path), arm, atoms in zip(
        groups, meetings, blocks, atoms_of, strict=False
    ):
        cx.path, path.block = path, arm
        cx.exits.append(Exit(label, path, junction.arrive(atoms)[0]))


def _meeting(
    cx: Context, group: Sequence[Exit], since: int, spent: Spent | None
) -> tuple[Junction, Path]:
    """The junction of some paths, and the state that they have in common."""
    junction, first = Junction(cx, since), group[0].path
    common = Path(first.block)
    for box in {box: None for waiting in group for box in waiting.path.contents}:
        if spent is not None and spent(box):
            common.contents[box] = NOTHING
        elif box.born < since:
            contents = [waiting.path.content(box) for waiting in group]
            contents = [NOTHING] if any(x is NOTHING for x in contents) else contents
            for candidates in (contents, [original(content) for content in contents]):
                if candidates[0].born < since and all(x is candidates[0] for x in candidates):
                    common.contents[box] = candidates[0]
                    break
            else:
                junction.carry([box])
    common.opened = {
        choice: case
        for choice, case in first.opened.items()
        if case.born < since and all(x.path.opened.get(choice) is case for x in group)
    }
    junction.take_in(group)
    return junction, common


class Passes:
    """The attempts at a loop or a recursive function, which start from the current path."""

    def __init__(self, cx: Context) -> None:
        self.cx, self.entry, self.waiting = cx, cx.path, list(cx.exits)
        self.since = now()
        self._forms: dict[Box, Form] = {}
        self._count = self._demands = 0

    def start(self) -> Block:
        """Begin an attempt, in a new block."""
        cx = self.cx
        self._count += 1
        if self._count > _MOST_PASSES:
            raise NeedsConstant(
                "a value here takes a new form on every round",
                "keep its rank and its nesting the same, or collect its parts in a list",
            )
        cx.path, cx.exits = self.entry, list(self.waiting)
        for box, form in self._forms.items():
            chain = reform(cx, box, form)
            if chain.born > self.since:  # It is made before the start, and so in scope.
                chain.born = chain.inside.born = self.since - 1
        self._demands = len(cx.demands)
        body = Block()
        cx.path = self.entry.continued_in(body)
        return body

    def wants_other_forms(self) -> bool:
        """Whether a list from outside had to be converted, which the next attempt does first."""
        wanted = dict(self._forms)
        for box, form in self.cx.demands[self._demands :]:
            if box.born < self.since:
                self._forms[box] = max(form, self._forms.get(box, form))
        return wanted != self._forms

    @property
    def exits(self) -> list[Exit]:
        return self.cx.exits[len(self.waiting) :]


def loop(cx: Context, step: Code, spent: Spent | None = None) -> NoReturn:
    """Repeat `step` until it leaves by some label. `spent` picks what is not read afterwards."""
    passes, again = Passes(cx), object()
    head, entry = Junction(cx, passes.since), Exit(again, passes.entry, NONE)
    while True:
        body = passes.start()
        head.take_in([entry])
        known = head.changes
        params = [Var("v", of) for of in head.types]
        head.arrive(params)
        start = cx.path.continued_in(body)
        cx.follow(lambda: (step(), cx.leave(again)))
        rounds = [waiting for waiting in passes.exits if waiting.label is again]
        for waiting in rounds:
            head.carry(head.changed(waiting.path, start))
        head.take_in([entry, *rounds])
        if not passes.wants_other_forms() and head.changes == known:
            break
    name = Var(f"{cx.span.function.strip('<>') if cx.span else ''}_loop")
    for waiting in rounds:
        waiting.path.block.end = Call(name, head.passed(waiting), span=cx.span)
        cx.exits.remove(waiting)
    args = head.passed(entry)

    def code(of: Type) -> Expr:
        function = Function(params, finished(cx, body, of), of, span=cx.span)
        entry.path.block.steps.append((name, function))
        return Call(name, args, span=cx.span)

    _merge(cx, passes.exits, head.since, entry.path.block, code, spent)
    raise Ended
