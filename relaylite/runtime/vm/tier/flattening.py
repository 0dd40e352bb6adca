"""Turns lowered routines into *units*: functions of leaves, made of steps.

It runs a routine on symbolic values. A call of a routine that is not recursive is inlined, and any
other becomes a call of that routine's unit for the layouts of its arguments. A closure's routine is
part of its layout, so a polymorphic, higher-order loop comes out as plain as one written by hand:

    @for(0, %n, (%x, 0f64), fn (%i, %s) { ... %k ... })
    unit @for(i: int32, end: int32, s0: float64, s1: float64, k: float64) -> (float64, float64)

A closure that was read from memory has no known routine, and code that calls one is unsuitable.

Note [Patient code]
Reading a pending tensor runs all deferred work, and would end a batch of products early. So only
code without products may do that, and only while none is pending. Other code is *patient*: it
leaves an operator call to `issue` whenever an operand is pending, just as the interpreter does.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, cast

from relaylite.ir.traversal import Task, components, run
from relaylite.ops.debugging import CHECK
from relaylite.runtime.vm import layout as at
from relaylite.runtime.vm import opcodes as op
from relaylite.runtime.vm.compiler.assembler import Bytecode, find_uses
from relaylite.runtime.vm.compiler.instructions import (
    Arm,
    Instruction,
    Operand,
    Routine,
    Temporary,
    instructions_in,
)
from relaylite.runtime.vm.tier import indexing, operators
from relaylite.runtime.vm.tier.emitter import Emitter
from relaylite.runtime.vm.tier.steps import Choice, Kind, Steps, Unsuitable
from relaylite.runtime.vm.tier.values import (
    BOXED,
    MAX_GROUP,
    Group,
    Layout,
    Layouts,
    Leaf,
    Value,
    assembled,
    leaf_dtypes,
    sole_constructor,
    without_sizes,
)

#: LLVM cannot be interrupted, and takes seconds over so many.
_MAX_STEPS = 12_000
#: Each unit can take a frame of the native stack.
_MAX_UNITS, _MAX_UNITS_OF_A_ROUTINE = 400, 24
#: A routine is inlined once, and again while its copies have no more instructions than this.
_INLINED_INSTRUCTIONS, _ALWAYS_INLINED = 300, 12


@dataclass(eq=False)
class Unit:
    """`arguments` ends with the closure. A `door` takes and gives boxed values instead."""

    routine: Routine
    arguments: tuple[Layout, ...]
    result: Layout
    door: bool = False
    params: list[Leaf] = field(default_factory=list)
    body: Arm = field(default_factory=Arm)
    steps: int = 0

    def calls(self) -> list[Instruction]:
        return [x for x in instructions_in(self.body) if x.opcode in (Kind.CALL, Kind.TAIL_CALL)]


@dataclass
class _Call:
    """One call of a routine, inlined or not. Its caller would like a `result` in this layout."""

    routine: Routine
    layouts: Layouts
    result: Layout
    values: dict[Temporary, Value]


def recursive_routines(code: Bytecode) -> set[Routine]:
    """The globals in cycles of mentions, and the local functions that mention themselves."""

    def mentioned(routine: Routine) -> Iterator[Routine]:
        for instruction in instructions_in(routine.body):
            yield from (x for x in (*instruction.inputs, instruction.detail) if type(x) is Routine)

    found = {routine for routine in code.routines.values() if routine.itself in routine.body.needs}
    for group in components(code.closures, mentioned):
        if len(group) > 1 or group[0] in mentioned(group[0]):
            found.update(routine for routine in group if routine in code.closures)
    return found


class Region:
    """The units that one call reaches. `groups` lists those that call each other, callees first.

    `doors` are the ways in: that call, and each loop or recursion that may be running already.
    """

    def __init__(
        self,
        code: Bytecode,
        recursive: set[Routine],
        routine: Routine,
        arguments: tuple[Layout, ...],
        patient: bool,
    ) -> None:
        self.patient = patient
        self.routines: set[Routine] = set()
        self._recursive = recursive
        self._steps = Steps(code, patient, _MAX_STEPS)
        self._units: dict[Any, Unit] = {}
        self._waiting: list[Unit] = []
        self._copies: Counter[Routine] = Counter()
        self._specialised: Counter[Routine] = Counter()
        self._inlining: set[Routine] = set()
        self._sizes: dict[Routine, int] = {}
        root = self._unit(routine, arguments, self._layouts(routine, arguments, BOXED)[1])
        while self._waiting:
            self._flatten(self._waiting.pop())
        self.groups = components([root], lambda unit: [call.detail for call in unit.calls()])
        group_of = {unit: n for n, group in enumerate(self.groups) for unit in group}
        outside = [
            call.detail
            for unit in group_of
            for call in unit.calls()
            if group_of[call.detail] != group_of[unit]
        ]
        #: The units that are called from outside their group
        self.heads: list[Unit] = list(dict.fromkeys([root, *outside]))
        self.doors = [self._door(x) for x in self.heads if x is root or x.routine in recursive]
        self.steps = sum(unit.steps for unit in (*group_of, *self.doors))

    # Units

    def _layouts(
        self, routine: Routine, arguments: Sequence[Layout], wanted: Layout
    ) -> tuple[Layouts, Layout]:
        """What a call says of a routine's type variables, and so of its result."""
        layouts = Layouts(self.patient)
        for param, layout in zip(routine.params, arguments, strict=False):
            layouts.learn(param.type, without_sizes(layout))
        layouts.learn(routine.result_type, wanted)
        return layouts, layouts.combined(layouts.of_type(routine.result_type), wanted)

    def _unit(self, routine: Routine, arguments: tuple[Layout, ...], result: Layout) -> Unit:
        key = routine, arguments, result
        if key not in self._units:
            self._specialised[routine] += 1
            if (
                self._specialised[routine] > _MAX_UNITS_OF_A_ROUTINE
                or len(self._units) > _MAX_UNITS
            ):
                raise Unsuitable("it needs too many specialisations")
            self._units[key] = Unit(*key)
            self._waiting.append(self._units[key])
        return self._units[key]

    def _flatten(self, unit: Unit) -> None:
        unit.params = [Leaf(dtype) for layout in unit.arguments for dtype in leaf_dtypes(layout)]
        leaves = iter(unit.params)
        arguments = [assembled(layout, leaves) for layout in unit.arguments]
        call = self._enter(unit.routine, arguments, unit.arguments, unit.result)
        with self._steps.within(unit.body, {}):
            run(self._block(unit.routine.body, call, unit))
        self._finish(unit)

    def _door(self, unit: Unit) -> Unit:
        door, steps = Unit(unit.routine, unit.arguments, BOXED, door=True), self._steps
        door.params = [Leaf(BOXED) for _ in unit.arguments]
        with steps.within(door.body, {}):
            steps.position = unit.routine.start
            result = self._call_unit(unit, door.params)
            steps.add(Kind.RETURN, [], [steps.boxed(result)])
        self._finish(door)
        return door

    def _finish(self, unit: Unit) -> None:
        run(find_uses(unit.body))
        unit.steps = sum(1 for _ in instructions_in(unit.body))

    def _enter(
        self,
        routine: Routine,
        arguments: Sequence[Value],
        layouts: Sequence[Layout],
        wanted: Layout,
    ) -> _Call:
        self.routines.add(routine)
        values = dict(zip((*routine.params, routine.itself), arguments, strict=True))
        values.update(zip(routine.captures, cast(Group, arguments[-1]).fields, strict=True))
        return _Call(routine, *self._layouts(routine, layouts, wanted), values)

    # Control flow. `tail` is the unit that a block's end returns from, if it does.

    def _block(self, arm: Arm, call: _Call, tail: Unit | None) -> Task[Value | None]:
        """The value of a block, or None if control does not come out of its end."""
        value: Value | None
        for instruction in arm.instructions:
            self._steps.position, opcode = instruction.position, instruction.opcode
            inputs = [self._value(operand, call) for operand in instruction.inputs]
            if instruction.arms:
                ends = not instruction.outputs
                value = yield self._branch(instruction, inputs[0], call, tail if ends else None)
            elif opcode in (op.CALL, op.TAIL_CALL):
                value = yield self._call(instruction, inputs, call, tail)
            elif opcode == op.MOVE or (opcode == op.RETURN and tail is None):
                return inputs[0]
            elif opcode == op.RETURN and tail is not None:
                self._steps.add(Kind.RETURN, [], self._steps.leaves(inputs[0], tail.result))
                return None
            elif opcode == op.FAIL:
                self._steps.add(Kind.STOP, [], [], at.NO_MATCH)
                return None
            else:
                results = self._straight(instruction, inputs)
                call.values.update(zip(instruction.outputs, results, strict=False))
                continue
            if value is None or not instruction.outputs:
                return cast(Value | None, value)
            call.values[instruction.outputs[0]] = value
        raise AssertionError("a block has no end")

    def _value(self, operand: Operand, call: _Call) -> Value:
        if isinstance(operand, Temporary):
            return call.values[operand]
        if isinstance(operand, Routine):
            return Group(operand, (), sole=False)
        return self._steps.constant(operand)

    def _call(
        self, instruction: Instruction, arguments: list[Value], caller: _Call, tail: Unit | None
    ) -> Task[Value | None]:
        closure = arguments[-1]
        if not isinstance(closure, Group) or not isinstance(routine := closure.tag, Routine):
            raise Unsuitable("it calls a closure that is not known")
        wanted = caller.result
        if instruction.opcode == op.CALL:
            wanted, tail = caller.layouts.of_type(instruction.outputs[0].type), None
        layouts, own = [], Layouts(self.patient)
        for operand, param, value in zip(
            instruction.inputs, (*routine.params, routine.itself), arguments, strict=True
        ):
            given = caller.layouts.of_type(operand.type if isinstance(operand, Temporary) else None)
            layouts.append(own.of_value(value, own.combined(given, own.of_type(param.type))))
        if self._should_inline(routine):
            self._inlining.add(routine)
            call = self._enter(routine, arguments, layouts, wanted)
            result: Value | None = yield self._block(routine.body, call, tail)
            self._inlining.remove(routine)
            return result
        if layouts[-1] == BOXED:
            raise Unsuitable("a closure captures too much")
        if tail is None:
            layout = self._layouts(routine, layouts, wanted)[1]
            return self._call_unit(self._unit(routine, tuple(layouts), layout), arguments)
        unit = self._unit(routine, tuple(layouts), tail.result)
        self._steps.add(Kind.TAIL_CALL, [], self._passed(unit, arguments), unit)
        return None

    def _should_inline(self, routine: Routine) -> bool:
        if routine in self._recursive or routine in self._inlining:
            return False
        if routine not in self._sizes:
            self._sizes[routine] = sum(1 for _ in instructions_in(routine.body))
        size, copies = self._sizes[routine], self._copies[routine]
        self._copies[routine] += 1
        return size * copies <= _INLINED_INSTRUCTIONS or (size <= _ALWAYS_INLINED and copies < 100)

    def _passed(self, unit: Unit, arguments: Sequence[Value]) -> list[Leaf]:
        parts = map(self._steps.leaves, arguments, unit.arguments)
        return [leaf for part in parts for leaf in part]

    def _call_unit(self, unit: Unit, arguments: Sequence[Value]) -> Value:
        outputs = [Leaf(dtype) for dtype in leaf_dtypes(unit.result)]
        self._steps.add(Kind.CALL, outputs, self._passed(unit, arguments), unit)
        indexing.forget_tensors(self._steps)
        return assembled(unit.result, iter(outputs))

    def _branch(
        self, instruction: Instruction, subject: Value, call: _Call, tail: Unit | None
    ) -> Task[Value | None]:
        steps, arms = self._steps, list(instruction.arms)
        if instruction.opcode == op.UNLESS:
            inputs = [steps.scalar(subject, "bool")]
            tests: list[Any] = [lambda e, condition: condition]
            if inputs[0].known is not None:
                arms = arms[:1] if inputs[0].known else arms[1:]
        else:
            arms, inputs, tests = _possible_arms(arms, subject)
        if len(arms) == 1:
            value: Value | None = yield self._block(arms[0], call, tail)
            return value
        outcomes = []
        for arm in arms:
            with steps.within(Arm(), dict(steps.known)):
                outcomes.append(steps.outcome((yield self._block(arm, call, tail))))
        choice = Choice(tests, rare=_fails(arms[-1].instructions[0]))
        outputs = instruction.outputs
        by_type = call.layouts.of_type(outputs[0].type) if outputs else call.result
        return steps.join(inputs, choice, outcomes, by_type)

    # Straight-line instructions

    def _straight(self, instruction: Instruction, inputs: list[Value]) -> Sequence[Value]:
        steps, opcode, detail = self._steps, instruction.opcode, instruction.detail
        if op.APPLYING >> opcode & 1:
            return [operators.applied(steps, instruction, inputs)]
        if opcode == op.UNPACK:
            return steps.fields(inputs[0], detail)
        if opcode == op.WRITE:
            steps.effect(_write, steps.boxed(inputs[0]), steps.boxed(inputs[1]))
            return []
        if opcode == op.RECORD and detail == at.REF_TAG:
            return [steps.consume(_new_reference, steps.boxed(inputs[0]))]
        if opcode == op.RECORD:
            sole = detail == at.TUPLE_TAG or bool(sole_constructor(instruction.outputs[0].type))
            if isinstance(detail, Routine):  # a closure stays known, even if what it holds cannot
                closure = Group(detail, inputs, sole=False)
                if closure.size > MAX_GROUP:
                    closure = Group(detail, [_shrunk(steps, x) for x in inputs], sole=False)
                return [closure]
            return [steps.group(detail, inputs, sole=sole)]
        if opcode == op.TAKE:
            return [steps.compute(BOXED, _take_content, steps.boxed(inputs[0]))]
        assert opcode == op.FIELD
        if isinstance(inputs[0], Group):
            return [inputs[0].fields[detail]]
        return [steps.compute(BOXED, partial(_field, detail), steps.boxed(inputs[0]))]


def _fails(instruction: Instruction) -> bool:
    return instruction.opcode == op.FAIL or getattr(instruction.detail, "op", None) is CHECK


def _shrunk(steps: Steps, value: Value) -> Value:
    return steps.boxed(value) if isinstance(value, Group) and value.size > 8 else value


def _possible_arms(arms: list[Arm], subject: Value) -> tuple[list[Arm], list[Leaf], list[Any]]:
    """The arms of a match that what is known leaves open, with the leaves and tests that choose."""
    possible, tests, inputs = [], [], dict[Leaf, int]()
    for arm in arms:
        open_tests = []
        for path, tag in arm.tests:
            value = subject
            while path and isinstance(value, Group):
                value, path = value.fields[path[0]], path[1:]
            if isinstance(value, Leaf):
                open_tests.append((inputs.setdefault(value, len(inputs)), path, tag))
            elif cast(Group, value).tag != tag:
                break
        else:
            possible.append(arm)
            if not open_tests:
                break
            tests.append(partial(_has_tags, open_tests))
    return possible, list(inputs), tests


def _has_tags(tests: list[tuple[int, tuple[int, ...], int]], e: Emitter, *inputs: Any) -> Any:
    """A later test may read a field that only an earlier one shows to be there."""
    after, incoming = e.function.append_basic_block(), []
    for number, (source, path, tag) in enumerate(tests, 1):
        record = inputs[source]
        for index in path:
            record = e.word(record, at.FIELDS + index)
        holds = e.word(record, at.TAG).compare("==", tag)
        incoming.append((holds.llvm, e.builder.block))
        following = after if number == len(tests) else e.function.append_basic_block()
        if following is after:
            e.builder.branch(after)
        else:
            e.builder.cbranch(holds.llvm, following, after)
        e.builder.position_at_end(following)
    return e.wrapped(e.phi(incoming), "bool")


def _field(index: int, e: Emitter, record: Any) -> Any:
    value = e.word(record, at.FIELDS + index)
    e.retain(value)
    return value


def _take_content(e: Emitter, cell: Any) -> Any:
    value = e.word(cell, at.FIELDS)
    e.set_word(cell, at.FIELDS, at.NOTHING)
    return value


def _new_reference(e: Emitter, content: Any) -> Any:
    return e.new_record(e.constant(at.REF_TAG), [content], plain=False)


def _write(e: Emitter, cell: Any, value: Any) -> None:
    old = e.word(cell, at.FIELDS)
    e.retain(value)
    e.set_word(cell, at.FIELDS, value)
    e.release(old)
