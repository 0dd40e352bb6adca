"""Matrix products: one alone, many rows against one weight, and a sum of outer products."""

from relaylite.runtime.vm import layout as at
from relaylite.runtime.vm.native.heap import free_buffer, give_buffer, new_buffer
from relaylite.runtime.vm.native.operands import finish, is_pending, operand_data, start_from
from relaylite.runtime.vm.native.primitives import call, copy_bytes, load, native, store

_PLAIN, _TRANSPOSED = ord("N"), ord("T")
#: A term with this many rows is multiplied where it lies, not copied beside the others.
_ROWS_WORTH_A_CALL = 64


@native
def _gemm(
    machine: int, plan: int, out: int, left: int, right: int, m: int, k: int, accumulate: int
) -> None:
    # BLAS is column-major, so it is asked for the transpose: right' @ left'. It takes every
    # argument by address; a word read as a 32-bit integer or a character gives its low end.
    n, words = load(plan, at.N), load(machine, at.SCRATCH)
    left_transposed = load(plan, at.LEFT_TRANSPOSED)
    right_transposed = load(plan, at.RIGHT_TRANSPOSED)
    store(words, 0, _TRANSPOSED if right_transposed else _PLAIN)
    store(words, 1, _TRANSPOSED if left_transposed else _PLAIN)
    store(words, 2, n)
    store(words, 3, m)
    store(words, 4, k)
    store(words, 5, load(plan, at.ONE))
    store(words, 6, k if right_transposed else n)
    store(words, 7, m if left_transposed else k)
    store(words, 8, load(plan, at.ONE) if accumulate else 0)
    # fmt: off
    call(
        load(plan, at.GEMM), words, words + 8, words + 16, words + 24, words + 32, words + 40,
        right, words + 48, left, words + 56, words + 64, out, words + 16,
    )
    # fmt: on


@native
def run_product(machine: int, node: int) -> None:
    plan, addend = load(node, at.PLAN), load(node, at.ADDEND)
    out = start_from(machine, node, addend)
    if not out:
        return
    m, n, k, item = load(plan, at.M), load(plan, at.N), load(plan, at.K), load(plan, at.ITEM_BYTES)
    left, right = operand_data(node, 0), operand_data(node, 1)
    for _ in range(load(plan, at.OUTER)):
        _gemm(machine, plan, out, left, right, m, k, addend != at.NOTHING)
        out, left, right = out + m * n * item, left + m * k * item, right + k * n * item
    finish(machine, node)


@native
def _multiply_rows(machine: int, plan: int, weight: int, rows: int) -> None:
    """Multiply the rows listed in ROW_ADDRESSES, as pairs of input and output, by the weight."""
    addresses, n, k = load(machine, at.ROW_ADDRESSES), load(plan, at.N), load(plan, at.K)
    if rows <= load(plan, at.KERNEL_ROWS):
        call(load(plan, at.KERNEL), addresses, rows, weight, n, k, load(machine, at.BACKWARDS))
        return
    in_bytes, out_bytes = k * load(plan, at.ITEM_BYTES), n * load(plan, at.ITEM_BYTES)
    inputs = new_buffer(machine, rows * (in_bytes + out_bytes))
    if not inputs:
        return
    outputs = inputs + rows * in_bytes
    for row in range(rows):
        copy_bytes(inputs + row * in_bytes, load(addresses, 2 * row), in_bytes)
    _gemm(machine, plan, outputs, inputs, weight, rows, k, False)
    for row in range(rows):
        copy_bytes(load(addresses, 2 * row + 1), outputs + row * out_bytes, out_bytes)
    free_buffer(machine, inputs, rows * (in_bytes + out_bytes))


@native
def run_row_products(machine: int, slot: int) -> None:
    """Run the products that share a weight, chained through LINKS from `slot` to -1."""
    pending, links = load(machine, at.PENDING), load(machine, at.LINKS)
    addresses = load(machine, at.ROW_ADDRESSES)
    while slot >= 0:
        first, rows = slot, 0
        plan = load(load(pending, first), at.PLAN)
        n, k, item = load(plan, at.N), load(plan, at.K), load(plan, at.ITEM_BYTES)
        while slot >= 0:
            node = load(pending, slot)
            m = load(load(node, at.PLAN), at.M)
            if rows + m > at.BATCH_ROWS:
                break
            out = give_buffer(machine, node)
            if not out:
                return
            for row in range(m):
                store(addresses, 2 * (rows + row), operand_data(node, 0) + row * k * item)
                store(addresses, 2 * (rows + row) + 1, out + row * n * item)
            rows, slot = rows + m, load(links, slot)
        _multiply_rows(machine, plan, operand_data(load(pending, first), 1), rows)
        if load(machine, at.STATUS):
            return
        while first != slot:
            node = load(pending, first)
            if load(node, at.ADDEND) != at.NOTHING:
                out, count = load(node, at.DATA), load(load(node, at.SHAPE), at.ELEMENTS)
                call(load(plan, at.ADD_KERNEL), out, out, operand_data(node, 2), 0, count, 0)
            finish(machine, node)
            first = load(links, first)


@native
def run_outer_products(machine: int, node: int) -> None:
    """Run `node` and the chain of outer products that it absorbed through its addend."""
    plan, base, total = load(node, at.PLAN), node, 0
    while is_pending(base):
        rows = load(load(base, at.PLAN), at.K)
        total += rows if rows < _ROWS_WORTH_A_CALL else 0
        base = load(base, at.ADDEND)
    m, item = load(plan, at.M), load(plan, at.ITEM_BYTES)
    left_bytes, right_bytes = m * item, load(plan, at.N) * item
    capacity = min(total, at.BATCH_ROWS)
    out = start_from(machine, node, base)
    lefts = new_buffer(machine, capacity * (left_bytes + right_bytes))
    if not out or not lefts:
        return
    rights = lefts + capacity * left_bytes
    term, held, started = node, 0, base != at.NOTHING
    while term != base:
        rows = load(load(term, at.PLAN), at.K)
        left, right = operand_data(term, 0), operand_data(term, 1)
        if rows >= _ROWS_WORTH_A_CALL:
            _gemm(machine, plan, out, left, right, m, rows, started)
            started = True
        else:
            if held + rows > capacity:
                _gemm(machine, plan, out, lefts, rights, m, held, started)
                held, started = 0, True
            copy_bytes(lefts + held * left_bytes, left, rows * left_bytes)
            copy_bytes(rights + held * right_bytes, right, rows * right_bytes)
            held += rows
        term = load(term, at.ADDEND)
    if held:
        _gemm(machine, plan, out, lefts, rights, m, held, started)
    free_buffer(machine, lefts, capacity * (left_bytes + right_bytes))
    finish(machine, node)
