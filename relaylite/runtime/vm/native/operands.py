"""What every way of computing a tensor needs: its operands, a buffer, and letting them go."""

from relaylite.runtime.vm import layout as at
from relaylite.runtime.vm.native.heap import give_buffer, new_untouched_buffer, release, retain
from relaylite.runtime.vm.native.primitives import (
    call,
    clear_bytes,
    copy_bytes,
    load,
    native,
    store,
)
from relaylite.runtime.vm.native.scalars import payload_of

#: A table this large is not cleared just to have a few rows added to it.
_UNTOUCHED_BYTES = 16 << 20
#: An outer product that is *placed* has the number of a slice between its factors and its addend.
PLACE, PLACED_FIELDS = 2, 4


@native
def _is_register(operand: int) -> int:
    return operand & (at.IN_REGISTER | 1) == at.IN_REGISTER


@native
def peek(frame: int, operand: int) -> int:
    """An operand's value, borrowed."""
    return load(frame + (operand & -at.WORD), 0) if _is_register(operand) else operand


@native
def take(frame: int, operand: int) -> int:
    """An operand's value, with a reference of its own."""
    if not _is_register(operand):
        return operand
    value = load(frame + (operand & -at.WORD), 0)
    return value if operand & at.LAST_USE else retain(value)


@native
def take_all(frame: int, operands: int, count: int, target: int) -> None:
    position = 0
    while position < count:
        store(target, position, take(frame, load(operands, position)))
        position += 1


@native
def is_pending(value: int) -> int:
    return not value & 1 and load(value, at.PLAN) != 0


@native
def operand_data(node: int, position: int) -> int:
    return load(load(node, at.OPERANDS + position), at.DATA)


@native
def addend_of(node: int) -> int:
    """What an accumulating node adds its result to, or NOTHING."""
    return load(node, at.OPERANDS + load(node, at.FIELD_COUNT) - 1)


@native
def is_placed(outer_product: int) -> int:
    return load(outer_product, at.FIELD_COUNT) == PLACED_FIELDS


@native
def parameter(node: int, field: int) -> int:
    return load(load(load(node, at.PLAN), at.PARAMETERS), field)


@native
def size_of(tensor: int) -> int:
    return load(load(tensor, at.SHAPE), at.BYTES)


@native
def take_buffer(node: int, operand: int) -> int:
    """Move an operand's buffer to `node`, if nothing else can ever read it. Gives it, or 0."""
    if operand & 1 or load(operand, at.REFERENCES) != 1 or load(operand, at.OPERANDS) != at.NOTHING:
        return 0
    data = load(operand, at.DATA)
    store(operand, at.DATA, 0)
    store(node, at.DATA, data)
    return data


@native
def start_from(machine: int, node: int, start: int) -> int:
    """Give `node` a buffer that holds the data of `start`, or zeros for NOTHING. Returns it."""
    if take_buffer(node, start):
        return load(node, at.DATA)
    size, plan = size_of(node), load(node, at.PLAN)
    is_zero = start == at.NOTHING or start == load(start, at.SHAPE)
    if is_zero and size >= max(_UNTOUCHED_BYTES, 8 * load(plan, at.WORK)):
        store(node, at.DATA, new_untouched_buffer(machine, size))
    elif give_buffer(machine, node):
        if is_zero:
            clear_bytes(load(node, at.DATA), size)
        else:
            copy_bytes(load(node, at.DATA), load(start, at.DATA), size)
    return load(node, at.DATA)


@native
def list_addresses(machine: int, operands: int, count: int) -> None:
    for position in range(count):
        value = load(operands, position)
        if value & 1:
            data = load(machine, at.PAYLOADS) + position * at.WORD
            store(data, 0, payload_of(value))
        else:
            data = load(value, at.DATA)
        store(load(machine, at.ADDRESSES), position, data)


@native
def run_parts(machine: int, kernel: int, out: int, parameters: int, parts: int, work: int) -> int:
    """Call a kernel on the operands in ADDRESSES, on several threads if that pays."""
    operands, scratch = load(machine, at.ADDRESSES), load(machine, at.SCRATCH)
    if work < at.SHARED_WORK or parts < 2 or not load(machine, at.POOL):
        return call(kernel, out, operands, parameters, 0, parts, scratch)
    pool, task = load(machine, at.POOL), machine + at.CURRENT_TASK * at.WORD
    store(task, at.TASK_KERNEL, kernel)
    store(task, at.TASK_OUT, out)
    store(task, at.TASK_OPERANDS, operands)
    store(task, at.TASK_PARAMETERS, parameters)
    store(task, at.TASK_PARTS, parts)
    store(task, at.TASK_WORK, work)
    return call(load(pool, at.POOL_SPREAD), pool, task, 0, 0, 0, scratch)


@native
def compute(machine: int, plan: int, out: int) -> int:
    """Call a plan's kernel, and return its status."""
    kernel, parameters = load(plan, at.KERNEL), load(plan, at.PARAMETERS)
    return run_parts(machine, kernel, out, parameters, load(plan, at.PARTS), load(plan, at.WORK))


@native
def finish(machine: int, node: int) -> None:
    """Mark a node ready, and let go of its operands."""
    store(node, at.PLAN, 0)
    for position in range(at.OPERANDS, at.OPERANDS + load(node, at.FIELD_COUNT)):
        operand = load(node, position)
        store(node, position, at.NOTHING)
        release(machine, operand)
