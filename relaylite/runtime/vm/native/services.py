"""What compiled functions ask of the native code, because it is too rare or too long to inline.

Note [Calling back]
The interpreter stops when it needs Python, and is resumed. A compiled function has its state in
registers, so it calls Python instead. That goes through Python's own C interface, because ctypes
would swallow an exception, and Ctrl-C is one. The exception waits in the machine until every
compiled function has returned.
"""

from relaylite.runtime.vm import layout as at
from relaylite.runtime.vm import opcodes as op
from relaylite.runtime.vm.native.cycles import collect_if_due
from relaylite.runtime.vm.native.heap import new_tensor, release
from relaylite.runtime.vm.native.issue import find_plan, issue
from relaylite.runtime.vm.native.operands import size_of
from relaylite.runtime.vm.native.primitives import call, copy_bytes, increase, load, native, store
from relaylite.runtime.vm.native.schedule import flush

#: Compiled code takes a few nanoseconds a step, and a pause may have to wait for the GIL.
_FUEL = 1 << 22
_FUEL_PER_OPERATOR = 8
_APPLY = op.offsets(op.APPLY)


@native
def _call_python(machine: int) -> None:
    state = call(load(machine, at.TAKE_GIL))
    result = call(load(machine, at.CALL_OBJECT), load(machine, at.CALLBACK), 0)
    if result:
        call(load(machine, at.DROP_OBJECT), result)
    else:
        error = machine + at.EXCEPTION * at.WORD
        call(load(machine, at.FETCH_EXCEPTION), error, error + at.WORD, error + 2 * at.WORD)
        store(machine, at.STATUS, at.RAISED)
    call(load(machine, at.GIVE_GIL), state)


@native
def tidy(machine: int) -> None:
    """Do what has to wait until every reference is counted."""
    # A loop that defers nothing more must not run on forever past a call that has failed.
    pending = load(machine, at.PENDING_COUNT)
    if load(machine, at.FUEL) < 0:
        if load(machine, at.PENDING_GUARDS) and pending == load(machine, at.PENDING_AT_PAUSE):
            flush(machine)
        store(machine, at.PENDING_AT_PAUSE, pending)
    if not load(machine, at.STATUS):
        collect_if_due(machine)


@native
def pause(machine: int) -> None:
    """Let Python handle its signals."""
    tidy(machine)
    store(machine, at.FUEL, _FUEL)
    if not load(machine, at.STATUS):
        _call_python(machine)


@native
def apply(machine: int, pc: int, operands: int) -> int:
    """The result of the APPLY at `pc` on the operands listed at an address, which it consumes."""
    if increase(machine, at.FUEL, -_FUEL_PER_OPERATOR) < 0:
        pause(machine)
        if load(machine, at.STATUS):
            return 0
    count = load(pc, _APPLY.count)
    plan = find_plan(machine, load(pc, _APPLY.site), operands, count)
    value = issue(machine, plan, operands, count)
    if load(machine, at.STATUS) == at.NEEDS_PYTHON:
        store(machine, at.PC, pc)
        store(machine, at.VALUE, operands)
        _call_python(machine)
        value = load(machine, at.VALUE)
    return 0 if load(machine, at.STATUS) else value


@native
def unshare(machine: int, tensor: int) -> int:
    """A ready tensor with the same elements, that nothing else can read. Consumes `tensor`."""
    if load(machine, at.PENDING_COUNT):  # a node may be all that shares it
        flush(machine)
    if load(machine, at.STATUS):
        return 0
    if load(tensor, at.REFERENCES) == 1 and load(tensor, at.OPERANDS) == at.NOTHING:
        return tensor
    copy = new_tensor(machine, load(tensor, at.SHAPE))
    if copy:
        copy_bytes(load(copy, at.DATA), load(tensor, at.DATA), size_of(tensor))
        increase(machine, at.FUEL, -(size_of(tensor) >> 6))
        release(machine, tensor)
    return copy
