"""Matrix products as jobs for the kernels: rows against one weight, and a sum of outer products."""

from relaylite.runtime.vm import layout as at
from relaylite.runtime.vm.native.fetching import fetch_products
from relaylite.runtime.vm.native.heap import free_buffer, give_buffer, new_buffer
from relaylite.runtime.vm.native.operands import (
    PLACE,
    addend_of,
    compute,
    finish,
    is_pending,
    is_placed,
    list_addresses,
    operand_data,
    parameter,
    run_parts,
    size_of,
    start_from,
)
from relaylite.runtime.vm.native.primitives import call, increase, load, native, store

#: Panels are kept if they serve this many rows now, and as many later.
_PANEL_ROWS = 3


@native
def _run_job(machine: int, plan: int) -> None:
    """Multiply the pairs listed so far, and empty the list."""
    job, sizes = machine + at.CURRENT_JOB * at.WORD, load(plan, at.PARAMETERS)
    count, kernel = load(job, at.JOB_COUNT), load(plan, at.KERNEL)
    if count <= (1 if load(job, at.JOB_PANELS) else load(sizes, at.FEW_ROWS)) and load(
        sizes, at.FEW_ROWS
    ):
        kernel = load(sizes, at.FEW_ROWS_KERNEL)
    work = count * load(job, at.JOB_N) * load(job, at.JOB_K)
    run_parts(machine, kernel, 0, job, load(plan, at.PARTS), work)
    store(job, at.JOB_COUNT, 0)
    store(job, at.JOB_ACCUMULATES, load(plan, at.KIND) == at.OUTER_PRODUCT)


@native
def _begin_job(machine: int, node: int, matrix: int, k: int, accumulates: int) -> None:
    job = machine + at.CURRENT_JOB * at.WORD
    store(job, at.JOB_PAIRS, load(machine, at.PAIRS))
    store(job, at.JOB_COUNT, 0)
    store(job, at.JOB_MATRIX, matrix)
    store(job, at.JOB_STRIDE, parameter(node, at.STRIDE))
    store(job, at.JOB_N, parameter(node, at.N))
    store(job, at.JOB_K, k)
    store(job, at.JOB_ACCUMULATES, accumulates)
    store(job, at.JOB_PANELS, 0)
    store(job, at.JOB_HAS_PANELS, False)
    store(job, at.JOB_BACKWARDS, load(machine, at.BACKWARDS))


@native
def _list_rows(machine: int, node: int, count: int, left: int, right: int) -> None:
    """Add pairs of rows to the job, and run it whenever its list is full."""
    job, item = machine + at.CURRENT_JOB * at.WORD, parameter(node, at.ITEM_BYTES)
    for row in range(count):
        if load(job, at.JOB_COUNT) == at.BATCH_ROWS:
            _run_job(machine, load(node, at.PLAN))
        pair = load(job, at.JOB_PAIRS) + 2 * at.WORD * (increase(job, at.JOB_COUNT, 1) - 1)
        store(pair, 0, left + row * load(job, at.JOB_K) * item)
        store(pair, 1, right + row * load(job, at.JOB_N) * item)


@native
def _finish_rows(machine: int, node: int) -> None:
    if addend_of(node) != at.NOTHING:
        out, terms = load(node, at.DATA), load(machine, at.ADDRESSES)
        store(terms, 0, out)
        store(terms, 1, load(addend_of(node), at.DATA))
        elements = load(load(node, at.SHAPE), at.ELEMENTS)
        call(parameter(node, at.ADD_KERNEL), out, terms, 0, 0, elements, 0)
    finish(machine, node)


@native
def _run_rows(machine: int, node: int, leader: int, members: int) -> None:
    """Run the job of some of a group's members. A recurrence meets its weight at every level, so
    the panels that the kernel makes of it are kept until the group's last product."""
    job, size = machine + at.CURRENT_JOB * at.WORD, parameter(node, at.PANEL_BYTES)
    if leader < 0 or not size or load(load(machine, at.PICKING), leader):
        _run_job(machine, load(node, at.PLAN))
        return
    left = increase(load(machine, at.MEMBERS), leader, -members)
    panels = load(load(machine, at.PANELS), leader)
    store(job, at.JOB_HAS_PANELS, panels != 0)
    if not panels and min(load(job, at.JOB_COUNT), left * parameter(node, at.M)) >= _PANEL_ROWS:
        panels = new_buffer(machine, size)
        store(load(machine, at.PANELS), leader, panels)
    store(job, at.JOB_PANELS, panels)
    _run_job(machine, load(node, at.PLAN))
    if panels and not left:
        free_buffer(machine, panels, size)


@native
def _split_off_others(machine: int, first: int) -> int:
    """Unlink the products whose weight is not that of the first, and give their own chain."""
    pending, links = load(machine, at.PENDING), load(machine, at.LINKS)
    weight, slot = operand_data(load(pending, first), 1), load(links, first)
    last, others = first, -1
    while slot >= 0:
        following = load(links, slot)
        if operand_data(load(pending, slot), 1) == weight:
            store(links, last, slot)
            last = slot
        else:
            store(links, slot, others)
            others = slot
        slot = following
    store(links, last, -1)
    return others


@native
def _run_batch(machine: int, slot: int) -> None:
    """Run the products that share a weight, chained through LINKS from `slot` to -1."""
    pending, links = load(machine, at.PENDING), load(machine, at.LINKS)
    fetch_products(machine, slot, -1)
    while slot >= 0:
        first, node, rows, members = slot, load(pending, slot), 0, 0
        _begin_job(machine, node, operand_data(node, 1), parameter(node, at.K), False)
        while slot >= 0 and (
            not rows or rows + parameter(load(pending, slot), at.M) <= at.BATCH_ROWS
        ):
            node = load(pending, slot)
            if not give_buffer(machine, node):
                return
            m = parameter(node, at.M)
            _list_rows(machine, node, m, operand_data(node, 0), load(node, at.DATA))
            rows, members, slot = rows + m, members + 1, load(links, slot)
        _run_rows(machine, node, load(load(machine, at.LEADERS), first), members)
        fetch_products(machine, first, slot)  # which the kernel has pushed out
        while first != slot:
            _finish_rows(machine, load(pending, first))
            first = load(links, first)


@native
def run_row_products(machine: int, slot: int) -> None:
    """Run a chain of a group's products. Those that picked their weights are sorted by them."""
    leader = load(load(machine, at.LEADERS), slot)
    have_picked = leader >= 0 and load(load(machine, at.PICKING), leader)
    while slot >= 0 and not load(machine, at.STATUS):
        others = _split_off_others(machine, slot) if have_picked else -1
        _run_batch(machine, slot)
        slot = others


@native
def _place_of(term: int) -> int:
    """The slice that a term of a chain falls in, or -1 if it is not an outer product."""
    if load(load(term, at.PLAN), at.KIND) != at.OUTER_PRODUCT:
        return -1
    return load(operand_data(term, PLACE), 0) if is_placed(term) else 0


@native
def _run_terms(machine: int, node: int, start: int, place: int) -> int:
    """Run the terms of a chain that fall in one slice. Gives the next slice that has any."""
    term, following = node, at.NEVER
    while term != start:
        own = _place_of(term)
        if own == place:
            rows = parameter(term, at.K)
            _list_rows(machine, node, rows, operand_data(term, 0), operand_data(term, 1))
        elif own > place:
            following = min(following, own)
        term = addend_of(term)
    if load(machine, at.CURRENT_JOB + at.JOB_COUNT):
        _run_job(machine, load(node, at.PLAN))
    return following


@native
def run_outer_products(machine: int, node: int) -> None:
    """Run `node` and the chain of terms that it absorbed."""
    fetch_products(machine, load(node, at.SLOT), -1)
    start = addend_of(node)
    while is_pending(start):
        start = addend_of(start)
    size = parameter(node, at.M) * parameter(node, at.N) * parameter(node, at.ITEM_BYTES)
    accumulates = start != at.NOTHING or size < size_of(node)
    out = start_from(machine, node, start) if accumulates else give_buffer(machine, node)
    if not out:
        return
    place = 0
    while place < at.NEVER:
        _begin_job(machine, node, out + place * size, parameter(node, at.M), accumulates)
        place = _run_terms(machine, node, start, place)
    fetch_products(machine, load(node, at.SLOT), -1)  # which the kernel has pushed out
    term = node
    while term != start:
        plan = load(term, at.PLAN)
        if load(plan, at.KIND) == at.BY_KERNEL:
            list_addresses(machine, term + at.OPERANDS * at.WORD, load(plan, at.READ_COUNT))
            compute(machine, plan, out)
        term = addend_of(term)
    finish(machine, node)
