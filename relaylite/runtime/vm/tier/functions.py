"""Emits units as LLVM functions, counting references as the interpreter does.

Units that call each other share one function, in which a tail call is a jump. Any other call among
them pushes the live leaves and a label on the VM's stack, and a return pops the label and jumps
there. Calls between functions cannot form a cycle, so they use the native stack, and the depth of
a recursion is bounded only by the VM's.

A function is passed the top of the VM's stack, and returns it, because the stack moves as it grows.
"""

from collections.abc import Sequence
from typing import Any, cast

from llvmlite import ir

from relaylite.ir.traversal import Task, run
from relaylite.runtime.vm import layout as at
from relaylite.runtime.vm.compiler.instructions import Arm, Instruction
from relaylite.runtime.vm.kernels.simd import Value, Variable
from relaylite.runtime.vm.tier.emitter import Assembly, Emitter, free_list, llvm_type
from relaylite.runtime.vm.tier.flattening import Region, Unit
from relaylite.runtime.vm.tier.steps import Kind
from relaylite.runtime.vm.tier.values import BOXED, Layout, Leaf, leaf_dtypes

_STEPS_PER_FUEL = 16
#: The label that returns from the function itself
_LEAVE = 0

#: The live leaves
_Live = dict[Leaf, Value]


def emit_region(assembly: Assembly, region: Region) -> dict[Unit, Any]:
    """The LLVM function of each head and door."""
    groups = {unit: group for group in region.groups for unit in group}
    functions = {}
    for n, unit in enumerate([*region.heads, *region.doors]):
        dtypes = [BOXED, *(param.dtype for param in unit.params)]
        functions[unit] = assembly.declare(f"unit{n}", dtypes, list(leaf_dtypes(unit.result)))
    for unit, function in functions.items():
        _Function(Emitter(assembly, function), functions, unit, groups.get(unit, [unit])).emit()
    return functions


def _leaves(operands: Any) -> list[Leaf]:
    return cast(list[Leaf], operands)


def _unchanging(head: Unit, group: Sequence[Unit]) -> dict[Leaf, Leaf]:
    """The parameters in a group that always hold one of the head's, as it was given."""
    passed = [
        (param, argument)
        for unit in group
        for call in unit.calls()
        if call.detail in group
        for param, argument in zip(call.detail.params, _leaves(call.inputs), strict=True)
    ]
    sources = {param: param for param in head.params}
    while new := {p: sources[x] for p, x in passed if x in sources and p not in sources}:
        sources |= new
    while varying := {p for p, x in passed if p in sources and sources.get(x) is not sources[p]}:
        sources = {param: source for param, source in sources.items() if param not in varying}
    return sources


class _Function:
    def __init__(
        self, emitter: Emitter, functions: dict[Unit, Any], head: Unit, group: Sequence[Unit]
    ) -> None:
        self.e, self.builder, self.functions = emitter, emitter.builder, functions
        self.head, self.group = head, group
        self.top = Variable(emitter.wrapped(emitter.function.args[2], BOXED))
        inner = [call for unit in group for call in unit.calls() if call.detail in group]
        self.uses_stack = any(call.opcode == Kind.CALL for call in inner)
        if inner:
            emitter.function.attributes.add("noinline")  # its door would be a second copy
        self.unchanging = _unchanging(head, group)
        #: For each unit, and each layout of a result: a block, and the phis that start it
        self.starts: dict[Unit, tuple[Any, dict[Leaf, Any]]] = {}
        self.returns: dict[Layout, tuple[Any, list[Any], Any]] = {}
        self.labels = _LEAVE

    def emit(self) -> None:
        e, head = self.e, self.head
        given = {
            param: e.wrapped(argument, param.dtype)
            for param, argument in zip(head.params, e.function.args[3:], strict=True)
        }
        for unit in self.group:
            with self.builder.goto_block(block := e.function.append_basic_block()):
                varying = [param for param in unit.params if param not in self.unchanging]
                phis = {param: self.builder.phi(llvm_type(param.dtype)) for param in varying}
            self.starts[unit] = block, phis
        if self.uses_stack:
            e.position = head.routine.start
            self.push([], _LEAVE)
        self.jump(head, list(given.values()))
        for unit in self.group:
            block, phis = self.starts[unit]
            self.builder.position_at_end(block)
            live = {
                x: e.wrapped(phis[x], x.dtype) if x in phis else given[self.unchanging[x]]
                for x in unit.params
            }
            self.unit, e.position = unit, unit.routine.start
            if not unit.door:
                e.spend_fuel(1 + unit.steps // _STEPS_PER_FUEL)
            run(self.block(unit.body, live, unit.params))

    # Ownership

    def drop(self, leaves: Sequence[Leaf], live: _Live) -> None:
        for leaf in leaves:
            value = live.pop(leaf)
            if leaf.counted:
                self.e.release(value)

    def taken(self, inputs: list[Leaf], dying: list[Leaf], live: _Live) -> list[Value]:
        """The inputs, each with a reference of its own."""
        values, spare = [live[leaf] for leaf in inputs], set(dying)
        for leaf in inputs:
            if leaf in spare:
                spare.remove(leaf)
            elif leaf.counted:
                self.e.retain(live[leaf])
        for leaf in dying:
            del live[leaf]
        return values

    def block(self, arm: Arm, live: _Live, given: Sequence[Leaf]) -> Task[list[Value] | None]:
        """Emit a block that must release or hand on each of `given`, and all that it makes.

        Gives the values that it ends with, or None if control does not come out of its end.
        """
        self.drop([leaf for leaf in given if leaf not in arm.needs], live)
        owned = set(given)
        for step in arm.instructions:
            self.e.position, kind = step.position, step.opcode
            inputs, outputs = _leaves(step.inputs), _leaves(step.outputs)
            read = [*inputs, *(leaf for inner in step.arms for leaf in _leaves(inner.needs))]
            dying = [
                leaf for leaf in dict.fromkeys(read) if leaf in owned and leaf in step.last_uses
            ]
            unread = [leaf for leaf in outputs if leaf in step.last_uses]
            results: list[Value] | None
            if kind == Kind.BORROW:
                results = [step.detail(self.e, *(live[leaf] for leaf in inputs))]
                self.drop(dying, live)
            elif kind == Kind.UNBOX:  # which may consume, since an immediate needs no release
                value = live.pop(inputs[0]) if dying else live[inputs[0]]
                results = [self.e.unbox(value, outputs[0].dtype, bool(dying))]
            elif kind == Kind.BRANCH:
                results = yield self.branch(step, dying, live)
            elif kind == Kind.UNPACK:
                results = self.unpack(live[inputs[0]], outputs, unread, bool(dying))
                outputs, unread = [leaf for leaf in outputs if leaf not in unread], []
                for leaf in dying:
                    del live[leaf]
            else:
                values = self.taken(inputs, dying, live)
                if kind == Kind.MOVE:
                    return values
                results = self.consume(step, values, live)
            if results is None:
                return None
            live.update(zip(outputs, results, strict=False))
            owned.update(outputs)
            self.drop(unread, live)
        raise AssertionError("a block has no end")

    def consume(self, step: Instruction, values: list[Value], live: _Live) -> list[Value] | None:
        if step.opcode == Kind.CONSUME:
            return [step.detail(self.e, *values)]
        if step.opcode == Kind.CALL:
            return self.call(step.detail, values, live)
        if step.opcode == Kind.STOP:
            self.e.fault(step.detail)
        elif step.opcode == Kind.RETURN:
            self.give_back(values)
        elif step.detail in self.starts:
            self.jump(step.detail, values)
        else:
            self.give_back(self.call(step.detail, values, live))
        return None

    def unpack(
        self, record: Value, fields: list[Leaf], unread: list[Leaf], is_last_use: bool
    ) -> list[Value]:
        e = self.e
        words = {leaf: e.word(record, at.FIELDS + n) for n, leaf in enumerate(fields)}
        read = [word for leaf, word in words.items() if leaf not in unread]
        if not is_last_use or not free_list(len(fields)):
            for word in read:
                e.retain(word)
            if is_last_use:
                e.release(record)
            return read
        references = e.word(record, at.REFERENCES)
        with self.builder.if_else(references.compare("==", 1).llvm) as (last_owner, shared):
            with last_owner:  # hands its fields over, so that they stay unshared
                e.free_record(record, len(fields))
                for leaf in unread:
                    e.release(words[leaf])
            with shared, e.when(references > 0):  # what an immortal record holds is immortal
                e.set_word(record, at.REFERENCES, references - 1)
                for word in read:
                    e.retain(word)
        return read

    # Control flow

    def branch(self, step: Instruction, dying: list[Leaf], live: _Live) -> Task[list[Value] | None]:
        e, (tests, rare) = self.e, step.detail
        inputs, ends = [live[leaf] for leaf in _leaves(step.inputs)], []
        for n, arm in enumerate(step.arms):
            otherwise = None
            if n < len(tests):
                holds = tests[n](e, *inputs)
                chosen, otherwise = e.function.append_basic_block(), e.function.append_basic_block()
                jump = self.builder.cbranch(holds.llvm, chosen, otherwise)
                if rare and n == len(tests) - 1:
                    jump.set_weights([2000, 1])
                self.builder.position_at_end(chosen)
            inner = dict(live)
            results = yield self.block(arm, inner, dying)
            if results is not None:
                ends.append((self.builder.block, inner, results))
            if otherwise is not None:
                self.builder.position_at_end(otherwise)
        if not ends:
            return None
        after = e.function.append_basic_block()
        for block, _, _ in ends:
            self.builder.position_at_end(block)
            self.builder.branch(after)
        self.builder.position_at_end(after)

        def merged(values: Sequence[Value]) -> Value:
            if all(value is values[0] for value in values):
                return values[0]
            incoming = [(value.llvm, end[0]) for value, end in zip(values, ends, strict=True)]
            return Value(e, e.phi(incoming), values[0].dtype)

        for leaf in dying:
            del live[leaf]
        # A call on the VM's stack gives every live leaf a new name.
        live.update({leaf: merged([inner[leaf] for _, inner, _ in ends]) for leaf in live})
        return [merged(column) for column in zip(*(end[2] for end in ends), strict=True)]

    def jump(self, unit: Unit, arguments: Sequence[Value]) -> None:
        block, phis = self.starts[unit]
        for param, argument in zip(unit.params, arguments, strict=True):
            if param in phis:
                phis[param].add_incoming(argument.llvm, self.builder.block)
        self.builder.branch(block)

    def call(self, unit: Unit, arguments: list[Value], live: _Live) -> list[Value]:
        e, dtypes = self.e, list(leaf_dtypes(unit.result))
        if unit not in self.starts:
            e.position = None  # the callee has said where it failed
            top, *results = e.invoke(self.functions[unit], [self.top.get(), *arguments], dtypes)
            self.top.set(top)
            return results
        saved = [x for x in live if not isinstance(live[x].llvm, ir.Argument | ir.Constant)]
        self.labels += 1
        self.push([live[leaf] for leaf in saved], self.labels)
        self.jump(unit, arguments)
        _, phis, switch = self.return_point(unit.result)
        self.builder.position_at_end(resumed := e.function.append_basic_block())
        switch.add_case(self.labels, resumed)
        frame = self.top.get() - (len(saved) + 1) * at.WORD
        self.top.set(frame)
        for n, leaf in enumerate(saved):
            live[leaf] = e.from_bits(e.word(frame, n), live[leaf].dtype)
        if self.unit.steps > 8 * _STEPS_PER_FUEL:  # unwinding a deep recursion takes time too
            e.spend_fuel(self.unit.steps // _STEPS_PER_FUEL)
        return [e.wrapped(phi, dtype) for phi, dtype in zip(phis, dtypes, strict=True)]

    def push(self, values: Sequence[Value], label: int) -> None:
        e, size = self.e, (len(values) + 1) * at.WORD
        with e.rarely(self.top.get() + size > e.word(e.machine, at.STACK_END)):
            self.top.set(e.request(at.GROW_STACK, self.top.get(), size))
        frame = self.top.get()
        for n, value in enumerate(values):
            e.set_word(frame, n, e.bits_of(value))
        e.set_word(frame, len(values), label)
        self.top.set(frame + size)

    def give_back(self, values: Sequence[Value]) -> None:
        if not self.uses_stack:
            self.e.leave([self.top.get(), *values])
            return
        block, phis, _ = self.return_point(self.unit.result)
        for phi, value in zip(phis, values, strict=True):
            phi.add_incoming(value.llvm, self.builder.block)
        self.builder.branch(block)

    def return_point(self, layout: Layout) -> tuple[Any, list[Any], Any]:
        """The block that takes results of a layout to the label on top of the stack."""
        if layout not in self.returns:
            e, here = self.e, self.builder.block
            block, other = e.function.append_basic_block(), e.function.append_basic_block()
            self.builder.position_at_end(block)
            phis = [self.builder.phi(llvm_type(dtype)) for dtype in leaf_dtypes(layout)]
            switch = self.builder.switch(e.word(self.top.get(), -1).llvm, other)
            self.builder.position_at_end(other)
            if layout == self.head.result:
                e.leave([self.top.get() - at.WORD, *map(e.wrapped, phis, leaf_dtypes(layout))])
            else:
                self.builder.unreachable()
            self.builder.position_at_end(here)
            self.returns[layout] = block, phis, switch
        return self.returns[layout]
