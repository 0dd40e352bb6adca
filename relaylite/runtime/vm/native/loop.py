"""The interpreter: one flat loop over the bytecode, with its own stack of frames.

A function's code is preceded by the bytes of stack that it needs. A frame is its registers: the
arguments, then the closure, then the rest. The word below a frame is where to return, and the
code just before that place says where the caller's frame is, so the stack can move as it grows.
The loop can stop between any two instructions and resume.
"""

from typing import Any

import numba

from relaylite.runtime.vm import layout as at
from relaylite.runtime.vm import opcodes as op
from relaylite.runtime.vm.layout import WORD
from relaylite.runtime.vm.native import heap, services
from relaylite.runtime.vm.native.fetching import LINE, fetch_below, fetch_lines
from relaylite.runtime.vm.native.heap import release, retain
from relaylite.runtime.vm.native.issue import find_plan, issue
from relaylite.runtime.vm.native.operands import is_pending, peek, take, take_all
from relaylite.runtime.vm.native.primitives import (
    call,
    free,
    increase,
    linked_with_all,
    load,
    load_byte,
    native,
    realloc,
    store,
)
from relaylite.runtime.vm.native.scalars import on_immediates
from relaylite.runtime.vm.native.schedule import flush

#: Calls between two pauses, at which Python can handle Ctrl-C.
_FUEL = 1 << 19
_KEPT_STACK_BYTES = 1 << 20

_APPLY = op.offsets(op.APPLY)
_MOVE = op.offsets(op.MOVE)
_DROP = op.offsets(op.DROP)
_RECORD = op.offsets(op.RECORD)
_FIELD = op.offsets(op.FIELD)
_TAKE = op.offsets(op.TAKE)
_UNPACK = op.offsets(op.UNPACK)
_WRITE = op.offsets(op.WRITE)
_JUMP = op.offsets(op.JUMP)
_UNLESS = op.offsets(op.UNLESS)
_UNLESS_TAG = op.offsets(op.UNLESS_TAG)
_CALL = op.offsets(op.CALL)
_ENTER = op.offsets(op.ENTER)
_RETURN = op.offsets(op.RETURN)
_STACK_NEEDED = -1  # the word before a function's code
_RETURN_ADDRESS = -1  # the word below a frame


@native
def _done_with(machine: int, operand: int, value: int) -> None:
    if operand & at.LAST_USE:
        release(machine, value)


@native
def _unpack(machine: int, frame: int, pc: int) -> None:
    operand = load(pc, _UNPACK.x)
    record = peek(frame, operand)
    # The last owner of a record hands its fields over, so that they stay unshared.
    last_owner = operand & at.LAST_USE != 0 and load(record, at.REFERENCES) == 1
    if last_owner:
        fetch_lines(record - 8 * LINE)  # a tape is read in the opposite order to its making
    elif load(record, at.REFERENCES) == at.IMMORTAL:
        fetch_below(record)  # an argument's data has not been seen since the last epoch
    count = load(pc, _UNPACK.count)
    for position in range(load(record, at.FIELD_COUNT) if last_owner else count):
        field = load(record, at.FIELDS + position)
        fetch_lines(field)  # what a backward closure captured has long left the cache
        register = load(pc, _UNPACK.dst + position) if position < count else -1
        if register >= 0:
            store(frame + register, 0, field if last_owner else retain(field))
        elif last_owner:
            release(machine, field)
    if last_owner:
        heap.free_object(machine, record)
    else:
        _done_with(machine, operand, record)


@native
def _grow_stack(machine: int, frame: int, needed: int) -> int:
    """Make room for `needed` bytes above `frame`, and return where that frame is now."""
    used = frame - load(machine, at.STACK)
    size = min(2 * (used + needed) + (1 << 16), load(machine, at.STACK_LIMIT))
    stack = realloc(load(machine, at.STACK), size) if used + needed <= size else 0
    if not stack:
        store(machine, at.STATUS, at.OUT_OF_STACK)
        return 0
    store(machine, at.STACK, stack)
    store(machine, at.STACK_END, stack + size)
    return stack + used


@native
def _run_compiled(machine: int, frame: int, entry: int) -> int:
    """The result of the call in `frame`, or 0 if it fails or if no entry accepts it."""
    while entry:
        value = call(load(entry, at.ENTRY_FUNCTION), machine, frame, load(entry, at.ENTRY_TABLE))
        if value or load(machine, at.STATUS):
            return value
        entry = load(entry, at.NEXT_ENTRY)
    return 0


@native
def _is_sampled(machine: int) -> int:
    return increase(machine, at.UNSAMPLED_CALLS, 1) >= at.CALLS_PER_SAMPLE


@native
def _run(machine: int) -> None:
    pc, frame = load(machine, at.PC), load(machine, at.FRAME)
    store(machine, at.FUEL, _FUEL)
    while True:
        opcode = load(pc, 0)
        if op.APPLYING >> opcode & 1:
            if opcode != op.APPLY:
                a, b = peek(frame, load(pc, _APPLY.x)), peek(frame, load(pc, _APPLY.x + 1))
                if a & b & 1:
                    value = on_immediates(opcode, a, b)
                    if value:
                        store(frame + load(pc, _APPLY.dst), 0, value)
                        pc += (_APPLY.size + 2) * WORD
                        continue
            operands, count = frame + load(pc, _APPLY.top), load(pc, _APPLY.count)
            take_all(frame, pc + _APPLY.x * WORD, count, operands)
            value = issue(
                machine, find_plan(machine, load(pc, _APPLY.site), operands, count), operands, count
            )
            if load(machine, at.STATUS):
                break
            store(frame + load(pc, _APPLY.dst), 0, value)
            pc += (_APPLY.size + count) * WORD
        elif opcode == op.FIELD:
            record = peek(frame, load(pc, _FIELD.x))
            store(
                frame + load(pc, _FIELD.dst),
                0,
                retain(load(record, at.FIELDS + load(pc, _FIELD.index))),
            )
            _done_with(machine, load(pc, _FIELD.x), record)
            pc += _FIELD.size * WORD
        elif opcode == op.TAKE:
            cell = peek(frame, load(pc, _TAKE.ref))
            store(frame + load(pc, _TAKE.dst), 0, load(cell, at.FIELDS))
            store(cell, at.FIELDS, at.NOTHING)
            pc += _TAKE.size * WORD
        elif opcode == op.RECORD:
            count = load(pc, _RECORD.count)
            record = heap.new_object(machine, load(pc, _RECORD.tag), count)
            if not record:
                break
            take_all(frame, pc + _RECORD.x * WORD, count, record + at.FIELDS * WORD)
            store(frame + load(pc, _RECORD.dst), 0, record)
            pc += (_RECORD.size + count) * WORD
        elif opcode == op.WRITE:
            cell = peek(frame, load(pc, _WRITE.ref))
            old = load(cell, at.FIELDS)
            store(cell, at.FIELDS, take(frame, load(pc, _WRITE.x)))
            release(machine, old)
            _done_with(machine, load(pc, _WRITE.ref), cell)
            pc += _WRITE.size * WORD
        elif opcode == op.UNPACK:
            _unpack(machine, frame, pc)
            pc += (_UNPACK.size + load(pc, _UNPACK.count)) * WORD
        elif opcode == op.MOVE:
            store(frame + load(pc, _MOVE.dst), 0, take(frame, load(pc, _MOVE.x)))
            pc += _MOVE.size * WORD
        elif opcode == op.DROP:
            count = load(pc, _DROP.count)
            for position in range(count):
                release(machine, peek(frame, load(pc, _DROP.x + position)))
            pc += (_DROP.size + count) * WORD
        elif opcode == op.JUMP:
            pc = load(pc, _JUMP.target)
        elif opcode == op.UNLESS:
            value = peek(frame, load(pc, _UNLESS.cond))
            holds = value >> 32
            if not value & 1:
                if is_pending(value):
                    flush(machine)
                    if load(machine, at.STATUS):
                        break
                holds = load_byte(load(value, at.DATA))
                _done_with(machine, load(pc, _UNLESS.cond), value)
            pc = pc + _UNLESS.size * WORD if holds else load(pc, _UNLESS.target)
        elif opcode == op.UNLESS_TAG:
            record, count = peek(frame, load(pc, _UNLESS_TAG.x)), load(pc, _UNLESS_TAG.count)
            for position in range(count):
                record = load(record, at.FIELDS + load(pc, _UNLESS_TAG.index + position))
            pc = (
                pc + (_UNLESS_TAG.size + count) * WORD
                if load(record, at.TAG) == load(pc, _UNLESS_TAG.tag)
                else load(pc, _UNLESS_TAG.target)
            )
        elif opcode == op.CALL or opcode == op.TAIL_CALL:
            count = load(pc, _CALL.count)
            callee_frame = frame + load(pc, _CALL.top + count)
            take_all(frame, pc + _CALL.x * WORD, count, callee_frame)
            code = -load(load(callee_frame, count - 1), at.TAG)
            if opcode == op.CALL:
                store(callee_frame, _RETURN_ADDRESS, pc + (_CALL.size + count) * WORD)
                frame = callee_frame
            else:
                position = 0
                while position < count:
                    store(frame, position, load(callee_frame, position))
                    position += 1
            pc = code
            if frame + load(pc, _STACK_NEEDED) > load(machine, at.STACK_END):
                frame = _grow_stack(machine, frame, load(pc, _STACK_NEEDED))
                if not frame:
                    break
            if increase(machine, at.FUEL, -1) < 0:
                store(machine, at.STATUS, at.PAUSED)
                break
            if not load(pc, _ENTER.entries) and not _is_sampled(machine):  # as ENTER would find
                pc += _ENTER.size * WORD
        elif opcode == op.RETURN or opcode == op.ENTER:
            if opcode == op.RETURN:
                value = take(frame, load(pc, _RETURN.x))
            else:
                depth = frame - load(machine, at.STACK)
                value = _run_compiled(machine, frame, load(pc, _ENTER.entries))
                frame = load(machine, at.STACK) + depth  # the stack may have moved
                if load(machine, at.STATUS):
                    pc = load(machine, at.PC)
                    break
                if not value:
                    if _is_sampled(machine):
                        store(machine, at.UNSAMPLED_CALLS, -1)
                        store(machine, at.STATUS, at.SAMPLED)
                        break
                    pc += _ENTER.size * WORD
                    continue
            pc = load(frame, _RETURN_ADDRESS)
            frame -= load(pc, _CALL.top - _CALL.size)
            store(frame + load(pc, _CALL.dst - _CALL.size), 0, value)
            if load(machine, at.FUEL) < 0:
                store(machine, at.STATUS, at.PAUSED)
                break
        elif opcode == op.HALT:
            flush(machine)
            if not load(machine, at.STATUS):
                store(machine, at.VALUE, load(frame, 0))
                store(machine, at.STATUS, at.FINISHED)
            break
        else:
            store(machine, at.STATUS, at.NO_MATCH)
            break
    store(machine, at.PC, pc)
    store(machine, at.FRAME, frame)


@native
def _enter(machine: int, arguments: int, count: int) -> None:
    """Set up a call whose arguments, closure last, are listed at an address.

    It returns to the code that PC holds on entry, in a frame of one register.
    """
    code = -load(load(arguments, count - 1), at.TAG)
    frame = load(machine, at.STACK) + 2 * WORD
    if frame + load(code, _STACK_NEEDED) > load(machine, at.STACK_END):
        frame = _grow_stack(machine, frame, load(code, _STACK_NEEDED))
    if frame:
        store(frame, _RETURN_ADDRESS, load(machine, at.PC))
        for position in range(count):
            store(frame, position, retain(load(arguments, position)))
    store(machine, at.PC, code)
    store(machine, at.FRAME, frame)


@native
def _shrink_stack(machine: int, kept: int) -> None:
    if load(machine, at.STACK_END) - load(machine, at.STACK) > kept:
        free(load(machine, at.STACK))
        store(machine, at.STACK, 0)
        store(machine, at.STACK_END, 0)


def _serve(machine: int, request: int, a: int, b: int, c: int) -> int:
    if request == at.GIVE_BACK:  # which needs no machine
        heap.give_back(a, load(b, 0))
        return 0
    store(machine, at.STATUS, at.RUNNING)
    if request == at.START:
        heap.prepare(machine)
        _enter(machine, a, b)
    elif request == at.RESUME:
        services.tidy(machine)
    if request == at.START or request == at.RESUME:
        if not load(machine, at.STATUS):
            _run(machine)
        return load(machine, at.STATUS)
    if request == at.APPLY:
        return services.apply(machine, a, b)
    if request == at.UNSHARE:
        return services.unshare(machine, a)
    if request == at.GROW_STACK:
        return _grow_stack(machine, a, b)
    if request == at.ISSUE:
        return issue(machine, a, b, c)
    if request == at.NEW_TENSOR:
        return heap.new_tensor(machine, a)
    if request == at.NEW_RECORD:
        return heap.new_object(machine, a, b)
    if request == at.DETACH:
        return heap.give_away(machine, a, b)
    if request == at.FLUSH:
        flush(machine)
    elif request == at.DESTROY:
        release(machine, a)
    elif request == at.PAUSE:
        services.pause(machine)
    elif request == at.RELEASE:
        for position in range(b):
            release(machine, load(a, position))
    else:
        heap.reset(machine)
        _shrink_stack(machine, _KEPT_STACK_BYTES if request == at.RESET else 0)
        if request == at.DISMANTLE:
            heap.trim(machine)
    return 0


def compile_entry() -> tuple[str, str]:
    """The LLVM IR of the whole native part, and the name of its one C entry point."""
    signature = numba.int64(*[numba.int64] * 5)
    entry: Any = numba.cfunc(signature, error_model="numpy", _nrt=False)(_serve)
    return linked_with_all(entry.inspect_llvm()), entry.native_name
