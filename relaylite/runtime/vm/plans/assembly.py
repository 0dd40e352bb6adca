"""Lays out the steps of a call as one plan that native code can issue.

One step on the call's own operands is its own plan. Anything else is a *composite*: a list of
steps that pass values through numbered registers, the first of which hold the operands.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from relaylite.runtime.vm import layout as at
from relaylite.runtime.vm.memory import Block, Shape, in_order, packed
from relaylite.runtime.vm.plans.builder import Refusal, Source, Step, Unplanned, Value
from relaylite.runtime.vm.plans.plan import Plan, plan_words, view

_BLOCK_BYTES = 1 << 10


class Assembled:
    """A plan, with all that it needs kept alive."""

    __slots__ = ("block", "steps", "values", "refusals")

    def __init__(self, operands: Sequence[Value]) -> None:
        self.block: Block
        #: The names and plans of what it runs, for profiles
        self.steps: list[tuple[str, Block]] = []
        #: The shapes and constants that a value on the heap can come to point at
        self.values: list[Shape | Block] = [operand.shape for operand in operands]
        self.refusals: dict[int, Refusal] | None = None

    @property
    def bytes(self) -> int:
        """Roughly, with Python's own objects."""
        blocks = {self.block, *(block for _, block in self.steps)}
        blocks.update(value for value in self.values if isinstance(value, Block))
        arrays = [x for block in blocks for x in (block.words, *block.owners)]
        return _BLOCK_BYTES * len(blocks) + sum(getattr(x, "nbytes", 0) for x in arrays)


def by_reference(operands: Sequence[Value], key: Sequence[int]) -> Assembled:
    made = Assembled(operands)
    made.block = _keyed({at.KIND: at.BY_REFERENCE}, key)
    return made


def _keyed(fields: dict[int, Any], key: Sequence[int]) -> Block:
    return packed(in_order(fields | dict(enumerate([*key, 0], at.PLAN_KEY))))


def assemble(
    steps: list[Step], operands: Sequence[Value], outputs: list[Value], as_tuple: bool, key: Any
) -> Assembled:
    """`key` is the words that `find_plan` compares."""
    made = Assembled(operands)
    steps, outputs = _without_views(steps, outputs)
    given = [operand.source for operand in operands]
    is_whole = len(steps) == 1 and not as_tuple and steps[0].results == [outputs[0].source]
    if is_whole and [value.source for value in steps[0].inputs] == given and None not in given:
        made.block = _step_plan(steps[0], made, key)
        return made
    composite = _composite(steps, given, outputs, made) | {at.MAKES_TUPLE: as_tuple}
    made.block = _keyed({at.KIND: at.COMPOSITE, at.PARAMETERS: tuple(in_order(composite))}, key)
    return made


def _without_views(steps: list[Step], outputs: list[Value]) -> tuple[list[Step], list[Value]]:
    """Make every input a whole source, and give every output its shape. A step reads only data, so
    an input needs no view just to change its shape."""
    whole: list[Step] = []

    def viewed(value: Value) -> Value:
        assert value.source is not None
        step = Step(view(value.offset), [Value(value.source.shape, value.source)])
        step.results = [Source(value.shape, step)]
        whole.append(step)
        return Value(value.shape, step.results[0])

    for step in steps:
        step.inputs = [
            viewed(x) if x.source and x.shape.size != x.source.shape.size else x
            for x in step.inputs
        ]
        whole.append(step)
    shaped: set[Source] = set()
    for position, value in enumerate(outputs):
        source = value.source
        if source is None:
            continue
        if source.step and source not in shaped and source.shape.size == value.shape.size:
            source.shape = value.shape
        elif source.shape is not value.shape:
            outputs[position] = viewed(value)
        shaped.add(source)
    return whole, outputs


def _step_plan(step: Step, made: Assembled, key: Sequence[int] = ()) -> Block:
    plan: Plan = step.plan
    results = [source.shape for source in step.results]
    swapped = _step_plan(replace(step, plan=plan.swapped), made) if plan.swapped else None
    block = packed([*plan_words(plan, results, len(step.inputs), swapped), *key])
    made.values += results
    if step.refusal is not None:
        made.refusals = (made.refusals or {}) | {block.address: step.refusal}
    if plan.kind not in (at.VIEW, at.GUARD):
        made.steps.append((step.name, block))
    return block


def _composite(
    steps: list[Step], given: list[Source | None], outputs: list[Value], made: Assembled
) -> dict[int, Any]:
    sources = [*given, *(source for step in steps for source in step.results)]
    if len(sources) > at.MAX_OPERANDS:
        raise Unplanned
    registers = {source: number for number, source in enumerate(sources)}
    read: set[Source] = set()

    def operands(values: Sequence[Value]) -> list[int]:
        """In the form that instructions have them. The steps are met last first."""
        words = []
        for value in reversed(values):
            if value.source is None:
                made.values.append(value.shape)
                words.append(value.shape.zero_value())
            elif value.source.constant is not None:
                made.values += value.source.constant, value.source.shape
                words.append(value.source.constant.address)
            else:
                last = 0 if value.source in read else at.LAST_USE
                words.append(registers[value.source] * at.WORD | at.IN_REGISTER | last)
                read.add(value.source)
        return words[::-1]

    returned, records = operands(outputs), []
    for step in reversed(steps):
        fields = {
            at.STEP_PLAN: _step_plan(step, made),
            at.STEP_TARGETS: [registers[x] if x in read else -1 for x in step.results],
            at.STEP_OPERANDS: operands(step.inputs),
        }
        records.append(tuple(in_order(fields)))
    unread = [n for n, source in enumerate(given) if source is not None and source not in read]
    return {
        at.UNREAD_COUNT: len(unread),
        at.UNREAD: unread,
        at.LENGTH: len(records),
        at.STEPS: records[::-1],
        at.OUTPUT_COUNT: len(returned),
        at.OUTPUTS: returned,
    }
