"""Gathers the tensor operators of a straight stretch of code into *regions*, one instruction each.

    %i = sigmoid(%a)                %old = ref_read(%r)
    %pair = (%i, %b)          ->    (%i, %c) = sigmoid+multiply+add(%a, %b, %old)
    %old = ref_read(%r)             %pair = (%i, %b)
    %c = %i * %b + %old

A region is looked up once and planned as a whole, where plans/fusing.py decides which of its calls
share a node. Here a call joins the first region that has its operands, or that needs it. Nothing
crosses a function call, a branch or an operator with an effect, and cells and faults keep their
order. Arithmetic on a few elements stays outside, where machine code is quickest.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any

from relaylite.ir.dims import is_static
from relaylite.ir.errors import OperandError
from relaylite.ir.facts import Fails, Movement
from relaylite.ir.traversal import run
from relaylite.ir.types import TensorType, TupleType
from relaylite.ops.registry import result_type
from relaylite.runtime.vm import opcodes as op
from relaylite.runtime.vm.compiler.assembler import find_uses
from relaylite.runtime.vm.compiler.instructions import (
    Arm,
    Instruction,
    Operand,
    Routine,
    Temporary,
)
from relaylite.runtime.vm.plans.plan import SHORT
from relaylite.runtime.vm.plans.sites import Member, OperatorSite, RegionSite, Site

#: A longer stretch is cut, so that no value is made much sooner than the program asks.
_MAX_STRETCH = 200
_ON_CELLS = (op.FIELD, op.TAKE, op.WRITE)
_MOVABLE = (op.RECORD, op.UNPACK, *_ON_CELLS)


def form_regions(routines: Sequence[Routine]) -> None:
    for routine in routines:
        run(find_uses(routine.body))
    arms = list(_arms(routines))
    regions = _Regions(Counter(x for _, arm in arms for i in arm.instructions for x in i.inputs))
    # Around a product, tensors are pending, so machine code could do nothing with them.
    deferring = {routine for routine, arm in arms if any(map(_is_large_product, arm.instructions))}
    for routine, arm in arms:
        arm.needs.clear()
        few = 1 if routine in deferring else SHORT
        arm.instructions = [x for part in _stretches(arm) for x in regions.regrouped(part, few)]


def _arms(routines: Sequence[Routine]) -> Iterator[tuple[Routine, Arm]]:
    waiting = [(routine, routine.body) for routine in routines]
    while waiting:
        routine, arm = waiting.pop()
        yield routine, arm
        for instruction in arm.instructions:
            waiting += [(routine, inner) for inner in instruction.arms]
            if isinstance(instruction.detail, Routine):
                waiting.append((instruction.detail, instruction.detail.body))


def _stretches(arm: Arm) -> Iterator[list[Instruction]]:
    stretch: list[Instruction] = []
    for instruction in arm.instructions:
        site = instruction.detail
        is_pure_call = isinstance(site, OperatorSite) and site.built_in and not site.op.is_stateful
        if (is_pure_call or instruction.opcode in _MOVABLE) and len(stretch) < _MAX_STRETCH:
            stretch.append(instruction)
        else:
            yield from (stretch, [instruction])
            stretch = []
    yield stretch


def _result_type(site: OperatorSite) -> TensorType | None:
    """None for a call that has to keep a site of its own."""
    if not all(isinstance(t, TensorType | TupleType) for t in site.types):
        return None
    try:
        found = result_type(site.op, site.types, site.attrs)  # type: ignore[arg-type]
    except OperandError:
        return None
    if site.field is not None and isinstance(found, TupleType):
        found = found.fields[site.field]
    return found if isinstance(found, TensorType) else None


def _has_few(declared: Any, few: int) -> bool:
    if isinstance(declared, TupleType):
        return all(_has_few(field, few) for field in declared.fields)
    return is_static(declared.shape) and math.prod(declared.concrete_shape) <= few


def works_on_few(site: Site) -> bool:
    """Whether a call touches so few elements that machine code would do it in line."""
    if not isinstance(site, OperatorSite) or (result := _result_type(site)) is None:
        return False
    return _works_on_few(site, result, SHORT)


def _works_on_few(site: OperatorSite, result: TensorType, few: int) -> bool:
    facts = site.op.facts
    read = [_has_few(t, few) for n, t in enumerate(site.types) if n not in facts.shape_only]
    if facts.updates or (facts.accumulates and read):
        return all(read[1:] if facts.updates else read)
    return _has_few(result, few) and (_looks_up(site) or all(read))


def _is_large_product(instruction: Instruction) -> bool:
    site = instruction.detail
    if not isinstance(site, OperatorSite) or site.op.facts.formula or len(site.op.facts.linear) < 2:
        return False
    return not all(isinstance(t, TensorType) and _has_few(t, SHORT) for t in site.types)


def _is_update(instruction: Instruction) -> bool:
    return isinstance(instruction.detail, OperatorSite) and instruction.detail.op.facts.updates


def _looks_up(site: OperatorSite) -> bool:
    return site.op.facts.fails == Fails.ON_VALUES or site.op.facts.movement > Movement.NONE


class _Regions:
    def __init__(self, reads: Counter[Operand]) -> None:
        self._reads = reads
        self._sites: dict[Any, RegionSite] = {}
        self._result_type = cache(_result_type)

    def regrouped(self, stretch: list[Instruction], few: int) -> list[Instruction]:
        """Each instruction takes the first *turn* that it can: odd in a region, else even."""
        if len(stretch) < 2:
            return stretch
        turn_of: dict[Instruction, int] = {}
        made_in: dict[Operand | str, int] = {}
        last_read_in: dict[Operand, int] = defaultdict(int)
        members = self._members(stretch, few)
        for instruction in stretch:
            orders, is_member = self._orders(instruction), instruction in members
            turn = max((made_in.get(x, 0) for x in (*instruction.inputs, *orders)), default=0)
            for position in instruction.detail.by_value if is_member else ():
                turn = max(turn, made_in.get(instruction.inputs[position], 0) + 1)
            if _is_update(instruction):
                turn = max(turn, last_read_in[instruction.inputs[0]])  # to be in place
            turn += turn % 2 != is_member
            last_read_in.update({x: max(turn, last_read_in[x]) for x in instruction.inputs})
            turn_of[instruction] = turn
            made_in.update(dict.fromkeys((*instruction.outputs, *orders), turn))
        self._sink(turn_of)
        turns: dict[int, list[Instruction]] = defaultdict(list)
        for instruction, turn in turn_of.items():
            turns[turn].append(instruction)
        ordered = []
        for turn in sorted(turns):
            for calls in _connected(turns[turn]) if turn % 2 else ([x] for x in turns[turn]):
                ordered += self._joined(calls) if len(calls) > 1 else calls
        return ordered

    def _sink(self, turn_of: dict[Instruction, int]) -> None:
        """Move a call that only later regions read down to the first of them."""
        read_in: dict[Operand, list[int]] = defaultdict(list)
        for call, turn in reversed(turn_of.items()):
            if turn % 2 and call.removable:
                later = read_in[call.outputs[0]]
                if len(later) == self._reads[call.outputs[0]] and later and min(later) % 2:
                    turn = turn_of[call] = min(later)
            for position, operand in enumerate(call.inputs):
                by_value = call.detail.by_value if turn % 2 else ()
                is_key = position in by_value or position - len(call.inputs) in by_value
                read_in[operand].append(turn - is_key)

    def _members(self, stretch: list[Instruction], few: int) -> set[Instruction]:
        """Work on a few elements joins a region only to finish arithmetic on many."""
        members = set()
        computed: set[Operand] = set()
        lone_terms: set[Operand] = set()  # the gradient of reading a few elements
        for call in stretch:
            site = call.detail
            if not isinstance(site, OperatorSite) or (result := self._result_type(site)) is None:
                continue
            facts = site.op.facts
            read = [x for position, x in enumerate(call.inputs) if position not in facts.shape_only]
            follows = not computed.isdisjoint(read)
            if not follows and (_works_on_few(site, result, few) or lone_terms.intersection(read)):
                lone_terms.update(call.outputs if facts.accumulates and few > 1 else ())
                continue
            members.add(call)
            computed.update(call.outputs if follows or (read and not _looks_up(site)) else ())
        return members

    @staticmethod
    def _orders(instruction: Instruction) -> list[str]:
        """The sequences in which an instruction keeps its place."""
        if instruction.opcode in _MOVABLE:
            return ["cells"] if instruction.opcode in _ON_CELLS else []
        return [] if instruction.removable else ["faults"]

    def _joined(self, calls: list[Instruction]) -> list[Instruction]:
        sources: dict[Operand, int] = {call.outputs[0]: ~n for n, call in enumerate(calls)}
        inner_reads = Counter(x for call in calls for x in call.inputs)
        inputs = [x for x in inner_reads if x not in sources]
        sources.update({operand: n for n, operand in enumerate(inputs)})
        members = tuple(
            Member(
                x.detail, tuple(map(sources.__getitem__, x.inputs)), None if x.removable else x.step
            )
            for x in calls
        )
        given = tuple(
            n for n, x in enumerate(calls) if self._reads[x.outputs[0]] > inner_reads[x.outputs[0]]
        )
        removable = all(call.removable for call in calls)
        key = members, given, None if removable else calls[-1].step
        if key not in self._sites:
            self._sites[key] = RegionSite(*key)
        outputs = [calls[n].outputs[0] for n in given]
        types = [self._result_type(calls[n].detail) for n in given]
        for output, declared in zip(outputs, types, strict=True):
            output.type = output.type or declared
        whole = outputs[0] if len(outputs) == 1 else Temporary(TupleType(list(filter(None, types))))
        region = Instruction(
            op.APPLY, [whole], inputs, self._sites[key], removable, step=calls[-1].step
        )
        if len(outputs) == 1:
            return [region]
        return [region, Instruction(op.UNPACK, outputs, [whole], len(outputs), removable=True)]


def _connected(calls: list[Instruction]) -> list[list[Instruction]]:
    """The calls that values link, or that can fail. The others would multiply a region's plans."""
    leaders: dict[Any, Any] = {}

    def leader(item: Any) -> Any:
        while leaders.get(item, item) is not item:
            item = leaders[item]
        return item

    updated = [call.inputs[0] for call in calls if _is_update(call)]  # each follows its readers
    linking = {call.outputs[0] for call in calls} | {x for x in updated if isinstance(x, Temporary)}
    for call in calls:
        for link in [x for x in call.inputs if x in linking] + ([] if call.removable else [None]):
            leaders[leader(call.outputs[0])] = leader(link)
    groups = defaultdict(list)
    for call in calls:
        groups[leader(call.outputs[0])].append(call)
    return list(groups.values())
