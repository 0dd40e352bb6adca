"""Computes one tensor whose operands are ready, or were absorbed into it by the scheduler.

A node runs in three steps: allocate its buffer, compute, and release its operands. Only the first
and the last touch the heap.
"""

from relaylite.runtime.vm import layout as at
from relaylite.runtime.vm.native.heap import give_buffer
from relaylite.runtime.vm.native.operands import (
    addend_of,
    finish,
    operand_data,
    size_of,
    start_from,
    take_buffer,
)
from relaylite.runtime.vm.native.primitives import (
    call,
    clear_bytes,
    increase,
    load,
    nanoseconds,
    native,
    store,
)
from relaylite.runtime.vm.native.products import (
    run_outer_products,
    run_product,
    run_row_products,
)


@native
def _become_view(machine: int, node: int, offset: int) -> None:
    base = load(node, at.OPERANDS)
    store(node, at.DATA, load(base, at.DATA) + offset)
    store(node, at.OPERANDS, at.NOTHING)
    finish(machine, node)
    store(node, at.OPERANDS, base)


@native
def _allocate(machine: int, node: int, plan: int) -> int:
    """Give a node its buffer, an operand's where possible, holding what the kernel expects."""
    if load(plan, at.ACCUMULATES):
        out = start_from(machine, node, addend_of(node))
        if out and addend_of(node) == at.NOTHING:
            clear_bytes(out, size_of(node))
        return out
    donors, position = load(plan, at.OVERWRITES), 0
    while donors:
        if donors & 1 and take_buffer(node, load(node, at.OPERANDS + position)):
            return load(node, at.DATA)
        donors, position = donors >> 1, position + 1
    return give_buffer(machine, node)


@native
def compute(machine: int, plan: int, out: int) -> int:
    """Call a plan's kernel on the operands in ADDRESSES, and return its status."""
    operands, parameters = load(machine, at.ADDRESSES), load(plan, at.PARAMETERS)
    parts, scratch = load(plan, at.PARTS), load(machine, at.SCRATCH)
    return call(load(plan, at.KERNEL), out, operands, parameters, 0, parts, scratch)


@native
def _run_kernel(machine: int, node: int, plan: int) -> None:
    for position in range(load(plan, at.READ_COUNT)):
        store(load(machine, at.ADDRESSES), position, operand_data(node, position))
    out = _allocate(machine, node, plan)
    if out:
        compute(machine, plan, out)
        finish(machine, node)


@native
def run_node(machine: int, node: int) -> None:
    """Compute a node; a row product brings along those linked to it."""
    plan, profiling = load(node, at.PLAN), load(machine, at.PROFILING)
    started = nanoseconds(load(machine, at.SCRATCH)) if profiling else 0
    kind = load(plan, at.KIND)
    if kind == at.BY_KERNEL:
        _run_kernel(machine, node, plan)
    elif kind == at.VIEW:
        _become_view(machine, node, load(plan, at.OFFSET))
    elif kind == at.OUTER_PRODUCT:
        run_outer_products(machine, node)
    elif kind == at.ROW_PRODUCT:
        run_row_products(machine, load(node, at.SLOT))
    else:
        run_product(machine, node)
    if profiling:
        increase(plan, at.CALLS, 1)
        increase(plan, at.NANOSECONDS, nanoseconds(load(machine, at.SCRATCH)) - started)
