"""Computes one tensor whose operands are ready, or were absorbed into it by the scheduler.

A node runs in three steps: allocate its buffer, compute, and release its operands. Only the first
and the last touch the heap.
"""

from relaylite.runtime.vm import layout as at
from relaylite.runtime.vm.native.heap import give_buffer, release
from relaylite.runtime.vm.native.operands import (
    compute,
    finish,
    list_addresses,
    operand_data,
    size_of,
    start_from,
    take_buffer,
)
from relaylite.runtime.vm.native.primitives import (
    copy_bytes,
    increase,
    load,
    nanoseconds,
    native,
    store,
)
from relaylite.runtime.vm.native.products import (
    run_outer_products,
    run_row_products,
)


@native
def _become_view(machine: int, node: int, offset: int) -> None:
    base = load(node, at.OPERANDS)
    if size_of(base) == size_of(node) and take_buffer(node, base):  # so that it can be updated
        finish(machine, node)
        return
    store(node, at.DATA, load(base, at.DATA) + offset)
    store(node, at.OPERANDS, at.NOTHING)
    finish(machine, node)
    store(node, at.OPERANDS, base)


@native
def _pick(machine: int, node: int) -> None:
    """A view would keep a table on the heap from being updated in place, so that one is copied."""
    table, offset = load(node, at.OPERANDS), load(operand_data(node, 1), 0) * size_of(node)
    base = table if load(table, at.OPERANDS) == at.NOTHING else load(table, at.OPERANDS)
    if load(base, at.REFERENCES) == at.IMMORTAL:
        _become_view(machine, node, offset)
    elif give_buffer(machine, node):
        copy_bytes(load(node, at.DATA), load(table, at.DATA) + offset, size_of(node))
        finish(machine, node)


@native
def _allocate(machine: int, node: int, plan: int) -> int:
    """Give a node its buffer, an operand's where possible, holding what the kernel expects."""
    first = load(plan, at.READ_COUNT)
    for position in range(first, first + load(plan, at.FURTHER_COUNT)):
        result = load(node, at.OPERANDS + position)
        store(result, at.PLAN, 0)
        store(load(machine, at.ADDRESSES), position, give_buffer(machine, result))
    if load(plan, at.STARTS_FROM) >= 0:
        return start_from(machine, node, load(node, at.OPERANDS + load(plan, at.STARTS_FROM)))
    donors, position = load(plan, at.OVERWRITES), 0
    while donors:
        if donors & 1 and take_buffer(node, load(node, at.OPERANDS + position)):
            return load(node, at.DATA)
        donors, position = donors >> 1, position + 1
    return give_buffer(machine, node)


@native
def _run_kernel(machine: int, node: int, plan: int) -> None:
    list_addresses(machine, node + at.OPERANDS * at.WORD, load(plan, at.READ_COUNT))
    out = _allocate(machine, node, plan)
    if load(machine, at.STATUS):
        return
    if compute(machine, plan, out):
        store(machine, at.STATUS, at.REFUSED)
        store(machine, at.FAILED, node)
        return
    for position in range(2, load(node, at.FIELD_COUNT) if load(plan, at.IS_SUM) else 0):
        if load(node, at.OPERANDS + position) != at.NOTHING:  # a further term
            list_addresses(machine, node + (at.OPERANDS + position) * at.WORD, 1)
            store(load(machine, at.ADDRESSES), 1, out)
            compute(machine, plan, out)
    finish(machine, node)
    if load(plan, at.IS_KEPT):
        release(machine, node)


@native
def run_node(machine: int, node: int) -> None:
    """Compute a node; a row product brings along those linked to it."""
    plan, profiling = load(node, at.PLAN), load(machine, at.PROFILING)
    started = nanoseconds(load(machine, at.SCRATCH)) if profiling else 0
    kind = load(plan, at.KIND)
    if kind == at.BY_KERNEL or kind == at.GUARD:
        _run_kernel(machine, node, plan)
    elif kind == at.VIEW:
        _become_view(machine, node, load(plan, at.OFFSET))
    elif kind == at.PICK:
        _pick(machine, node)
    elif kind == at.OUTER_PRODUCT:
        run_outer_products(machine, node)
    else:
        run_row_products(machine, load(node, at.SLOT))
    if profiling:
        increase(plan, at.CALLS, 1)
        increase(plan, at.NANOSECONDS, nanoseconds(load(machine, at.SCRATCH)) - started)
