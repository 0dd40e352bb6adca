"""What every way of computing a tensor needs: its operands, a buffer, and letting them go."""

from relaylite.runtime.vm import layout as at
from relaylite.runtime.vm.native.heap import give_buffer, release
from relaylite.runtime.vm.native.primitives import copy_bytes, load, native, store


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
def start_from(machine: int, node: int, addend: int) -> int:
    """Give `node` a buffer that holds the addend, if there is one. Returns its address."""
    data = take_buffer(node, addend)
    if data:
        return data
    data = give_buffer(machine, node)
    if data and addend != at.NOTHING:
        copy_bytes(data, load(addend, at.DATA), size_of(node))
    return data


@native
def finish(machine: int, node: int) -> None:
    """Mark a node ready, and let go of its operands."""
    store(node, at.PLAN, 0)
    for position in range(at.OPERANDS, at.OPERANDS + load(node, at.FIELD_COUNT)):
        operand = load(node, position)
        store(node, position, at.NOTHING)
        release(machine, operand)
