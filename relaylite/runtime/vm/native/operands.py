"""What every way of computing a tensor needs: its operands, their buffers, and finishing it."""

from relaylite.runtime.vm import layout as at
from relaylite.runtime.vm.native.heap import give_buffer, release
from relaylite.runtime.vm.native.primitives import (
    copy_bytes,
    load,
    load_int32,
    native,
    store,
)


@native
def is_pending(value: int) -> int:
    return not value & 1 and load(value, at.PLAN) != 0


@native
def operand_data(node: int, position: int) -> int:
    return load(load(node, at.OPERANDS + position), at.DATA)


@native
def size_of(tensor: int) -> int:
    return load(load(tensor, at.SHAPE), at.BYTES)


@native
def index_at(plan: int, indices: int, position: int) -> int:
    """One index of a gather or scatter, clipped or wrapped into range as the plan asks."""
    wide = load(plan, at.INDEX_BYTES) == 8
    index = load(indices, position) if wide else load_int32(indices, position)
    extent, mode = load(plan, at.MIDDLE), load(plan, at.INDEX_MODE)
    if mode == at.CLIP:
        return min(max(index, 0), extent - 1)
    return index % extent if mode == at.WRAP else index


@native
def can_overwrite(operand: int, node: int) -> int:
    """Whether `node` may compute into this operand's buffer: nothing else can ever read it."""
    return (
        not operand & 1
        and load(operand, at.REFERENCES) == 1
        and load(operand, at.OPERANDS) == at.NOTHING
        and size_of(operand) == size_of(node)
    )


@native
def start_from(machine: int, node: int, addend: int) -> int:
    """Give `node` a buffer that holds the addend, if there is one. Returns its address."""
    if can_overwrite(addend, node):
        data = load(addend, at.DATA)
        store(addend, at.DATA, 0)
        store(node, at.DATA, data)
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
