"""Computes one tensor whose operands are ready, or were absorbed into it by the scheduler."""

from relaylite.runtime.vm import layout as at
from relaylite.runtime.vm.native.heap import give_buffer
from relaylite.runtime.vm.native.operands import (
    can_overwrite,
    finish,
    index_at,
    operand_data,
    size_of,
    start_from,
)
from relaylite.runtime.vm.native.primitives import (
    call,
    clear_bytes,
    copy_bytes,
    increase,
    load,
    nanoseconds,
    native,
    quotient,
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
def _data_or_null(node: int, position: int) -> int:
    return operand_data(node, position) if position < load(node, at.FIELD_COUNT) else 0


@native
def _block_of(machine: int, node: int, step: int, position: int, start: int) -> int:
    """Where a step of a chain reads one of its sources, from element `start` on."""
    source = load(step, 1 + 2 * position)
    if source < 0:
        return load(machine, at.BLOCK_SCRATCH) + ~source * at.BLOCK_ELEMENTS * at.WORD
    return operand_data(node, source) + start * load(step, 2 + 2 * position)


@native
def _run_chain(machine: int, node: int, plan: int, out: int) -> None:
    elements, last = load(plan, at.INNER), load(plan, at.LOOP_COUNT) - 1
    for start in range(0, elements, at.BLOCK_ELEMENTS):
        step, block = load(plan, at.LOOPS), load(machine, at.BLOCK_SCRATCH)
        for number in range(last + 1):
            call(
                load(step, 0),
                block if number < last else out + start * load(plan, at.ITEM_BYTES),
                _block_of(machine, node, step, 0, start),
                _block_of(machine, node, step, 1, start),
                _block_of(machine, node, step, 2, start),
                min(at.BLOCK_ELEMENTS, elements - start),
                0,
            )
            step, block = step + at.STEP_WORDS * at.WORD, block + at.BLOCK_ELEMENTS * at.WORD


@native
def _run_flat(machine: int, node: int, plan: int) -> None:
    """An elementwise node that needs no loops around its kernels, in place where possible."""
    elements, donor = load(plan, at.INNER), 0
    for position in range(load(node, at.FIELD_COUNT)):
        operand = load(node, at.OPERANDS + position)
        if can_overwrite(operand, node) and load(load(operand, at.SHAPE), at.ELEMENTS) == elements:
            donor = operand
    out = load(donor, at.DATA) if donor else give_buffer(machine, node)
    if not out:
        return
    if load(plan, at.KIND) == at.CHAIN:
        _run_chain(machine, node, plan, out)
    else:
        a, b, c = operand_data(node, 0), _data_or_null(node, 1), _data_or_null(node, 2)
        call(load(plan, at.KERNEL), out, a, b, c, elements, 0)
    if donor:
        store(donor, at.DATA, 0)
    store(node, at.DATA, out)
    finish(machine, node)


@native
def _run_strided(node: int, plan: int, out: int) -> None:
    """An elementwise node that broadcasts or rearranges: one kernel call per row of the result."""
    inner, loop_count = load(plan, at.INNER), load(plan, at.LOOP_COUNT)
    for row in range(load(plan, at.OUTER)):
        a = operand_data(node, 0) + load(plan, at.OFFSET)
        b, c = _data_or_null(node, 1), _data_or_null(node, 2)
        rest, loop = row, load(plan, at.LOOPS)
        for depth in range(loop_count):
            above = quotient(rest, load(loop, 0)) if depth + 1 < loop_count else 0
            index = rest - above * load(loop, 0)
            a += index * load(loop, 1)
            b += index * load(loop, 2)
            c += index * load(loop, 3)
            rest, loop = above, loop + at.LOOP_WORDS * at.WORD
        call(load(plan, at.KERNEL), out, a, b, c, inner, load(plan, at.STEPS))
        out += inner * load(plan, at.ITEM_BYTES)


@native
def _concatenate(node: int, plan: int, out: int) -> None:
    outer = load(plan, at.OUTER)
    for row in range(outer):
        for position in range(load(node, at.FIELD_COUNT)):
            size = size_of(load(node, at.OPERANDS + position))
            piece = quotient(size, outer) if outer > 1 else size
            copy_bytes(out, operand_data(node, position) + row * piece, piece)
            out += piece


@native
def _move_rows(node: int, plan: int, rows: int, table: int) -> None:
    """Copy the indexed rows out of the table (GATHER) or add them into it (SCATTER)."""
    inner, indices = load(plan, at.INNER), load(node, at.OPERANDS + 1)
    row_bytes = inner * load(plan, at.ITEM_BYTES)
    for _ in range(load(plan, at.OUTER)):
        for position in range(load(load(indices, at.SHAPE), at.ELEMENTS)):
            chosen = table + index_at(plan, load(indices, at.DATA), position) * row_bytes
            if load(plan, at.KIND) == at.GATHER:
                copy_bytes(rows, chosen, row_bytes)
            else:
                call(load(plan, at.ADD_KERNEL), chosen, chosen, rows, 0, inner, 0)
            rows += row_bytes
        table += load(plan, at.MIDDLE) * row_bytes


@native
def run_plain(machine: int, node: int) -> None:
    """Compute a node of a kind that has no addend."""
    plan = load(node, at.PLAN)
    kind = load(plan, at.KIND)
    if kind == at.VIEW:
        _become_view(machine, node, load(plan, at.OFFSET))
    elif kind == at.CHAIN or (kind == at.MAP and not load(plan, at.LOOP_COUNT)):
        _run_flat(machine, node, plan)
    else:
        out = give_buffer(machine, node)
        if not out:
            return
        if kind == at.MAP:
            _run_strided(node, plan, out)
        elif kind == at.REDUCE:
            outer, middle, inner = load(plan, at.OUTER), load(plan, at.MIDDLE), load(plan, at.INNER)
            call(load(plan, at.KERNEL), out, operand_data(node, 0), outer, middle, inner, 0)
        elif kind == at.CONCATENATE:
            _concatenate(node, plan, out)
        else:
            _move_rows(node, plan, out, operand_data(node, 0))
        finish(machine, node)


@native
def _run_scatter(machine: int, node: int) -> None:
    addend = load(node, at.ADDEND)
    out = start_from(machine, node, addend)
    if out:
        if addend == at.NOTHING:
            clear_bytes(out, size_of(node))
        _move_rows(node, load(node, at.PLAN), operand_data(node, 0), out)
        finish(machine, node)


@native
def run_node(machine: int, node: int) -> None:
    """Compute a node; a row product brings along those linked to it."""
    plan, profiling = load(node, at.PLAN), load(machine, at.PROFILING)
    started = nanoseconds(load(machine, at.SCRATCH)) if profiling else 0
    kind = load(plan, at.KIND)
    if kind < at.SCATTER:
        run_plain(machine, node)
    elif kind == at.SCATTER:
        _run_scatter(machine, node)
    elif kind == at.OUTER_PRODUCT:
        run_outer_products(machine, node)
    elif kind == at.ROW_PRODUCT:
        run_row_products(machine, load(node, at.SLOT))
    else:
        run_product(machine, node)
    if profiling:
        increase(plan, at.CALLS, 1)
        increase(plan, at.NANOSECONDS, nanoseconds(load(machine, at.SCRATCH)) - started)
