"""Matrix products: one alone, many rows against one weight, and a sum of outer products."""

from relaylite.runtime.vm import layout as at
from relaylite.runtime.vm.native.heap import free_buffer, give_buffer, new_buffer
from relaylite.runtime.vm.native.operands import (
    addend_of,
    finish,
    is_pending,
    operand_data,
    parameter,
    start_from,
)
from relaylite.runtime.vm.native.primitives import call, copy_bytes, load, native, store

_PLAIN, _TRANSPOSED = ord("N"), ord("T")


@native
def _gemm(
    machine: int, node: int, out: int, left: int, right: int, m: int, k: int, accumulate: int
) -> None:
    # BLAS is column-major, so it is asked for the transpose: right' @ left'. It takes every
    # argument by address; a word read as a 32-bit integer or a character gives its low end.
    n, words = parameter(node, at.N), load(machine, at.SCRATCH)
    left_transposed = parameter(node, at.LEFT_TRANSPOSED)
    right_transposed = parameter(node, at.RIGHT_TRANSPOSED)
    store(words, 0, _TRANSPOSED if right_transposed else _PLAIN)
    store(words, 1, _TRANSPOSED if left_transposed else _PLAIN)
    store(words, 2, n)
    store(words, 3, m)
    store(words, 4, k)
    store(words, 5, parameter(node, at.ONE))
    store(words, 6, k if right_transposed else n)
    store(words, 7, m if left_transposed else k)
    store(words, 8, parameter(node, at.ONE) if accumulate else 0)
    # fmt: off
    call(
        parameter(node, at.GEMM), words, words + 8, words + 16, words + 24, words + 32, words + 40,
        right, words + 48, left, words + 56, words + 64, out, words + 16,
    )
    # fmt: on


@native
def _list_rows(
    machine: int, first: int, count: int, left: int, left_bytes: int, right: int, right_bytes: int
) -> None:
    """Put the addresses of `count` pairs of rows in ROW_ADDRESSES, from pair `first` on."""
    pairs = load(machine, at.ROW_ADDRESSES) + 2 * first * at.WORD
    for row in range(count):
        store(pairs, 2 * row, left + row * left_bytes)
        store(pairs, 2 * row + 1, right + row * right_bytes)


@native
def _gather(machine: int, side: int, rows: int, row_bytes: int) -> int:
    """A new buffer with one row of each listed pair, for BLAS."""
    buffer = new_buffer(machine, rows * row_bytes)
    for row in range(rows if buffer else 0):
        source = load(load(machine, at.ROW_ADDRESSES), 2 * row + side)
        copy_bytes(buffer + row * row_bytes, source, row_bytes)
    return buffer


@native
def _multiply_rows(machine: int, node: int, weight: int, rows: int, accumulate: int) -> None:
    """Multiply the listed rows, which are pairs of input and output, by the weight."""
    addresses, n, k = load(machine, at.ROW_ADDRESSES), parameter(node, at.N), parameter(node, at.K)
    if rows <= parameter(node, at.KERNEL_ROWS) and not accumulate:
        call(
            load(load(node, at.PLAN), at.KERNEL),
            addresses,
            rows,
            weight,
            n,
            k,
            load(machine, at.BACKWARDS),
        )
    elif rows * n * k < at.BLAS_WORK or accumulate:
        call(parameter(node, at.PANEL_KERNEL), addresses, rows, weight, n, k, accumulate)
    else:
        in_bytes, out_bytes = k * parameter(node, at.ITEM_BYTES), n * parameter(node, at.ITEM_BYTES)
        inputs, outputs = _gather(machine, 0, rows, in_bytes), new_buffer(machine, rows * out_bytes)
        if inputs and outputs:
            _gemm(machine, node, outputs, inputs, weight, rows, k, False)
            for row in range(rows):
                copy_bytes(load(addresses, 2 * row + 1), outputs + row * out_bytes, out_bytes)
            free_buffer(machine, inputs, rows * in_bytes)
            free_buffer(machine, outputs, rows * out_bytes)


@native
def run_product(machine: int, node: int) -> None:
    accumulate = addend_of(node) != at.NOTHING
    out = start_from(machine, node, addend_of(node)) if accumulate else give_buffer(machine, node)
    if not out:
        return
    m, n, k, item = (
        parameter(node, at.M),
        parameter(node, at.N),
        parameter(node, at.K),
        parameter(node, at.ITEM_BYTES),
    )
    left, right = operand_data(node, 0), operand_data(node, 1)
    for _ in range(parameter(node, at.MATRICES)):
        if not parameter(node, at.PANEL_KERNEL) or m * n * k >= at.BLAS_WORK:
            _gemm(machine, node, out, left, right, m, k, accumulate)
        elif load(load(node, at.PLAN), at.KIND) == at.OUTER_PRODUCT:
            kernel, addresses = parameter(node, at.PANEL_KERNEL), load(machine, at.ROW_ADDRESSES)
            for first in range(0, k, at.BATCH_ROWS):
                terms = min(k - first, at.BATCH_ROWS)
                lefts, rights = left + first * m * item, right + first * n * item
                _list_rows(machine, 0, terms, lefts, m * item, rights, n * item)
                call(kernel, addresses, terms, out, n, m, accumulate or first > 0)
        else:
            for first in range(0, m, at.BATCH_ROWS):
                rows = min(m - first, at.BATCH_ROWS)
                inputs, outputs = left + first * k * item, out + first * n * item
                _list_rows(machine, 0, rows, inputs, k * item, outputs, n * item)
                _multiply_rows(machine, node, right, rows, accumulate)
        out, left, right = out + m * n * item, left + m * k * item, right + k * n * item
    finish(machine, node)


@native
def run_row_products(machine: int, slot: int) -> None:
    """Run the products that share a weight, chained through LINKS from `slot` to -1."""
    pending, links = load(machine, at.PENDING), load(machine, at.LINKS)
    while slot >= 0:
        first, rows = slot, 0
        node = load(pending, first)
        n, k, item = parameter(node, at.N), parameter(node, at.K), parameter(node, at.ITEM_BYTES)
        while slot >= 0:
            node = load(pending, slot)
            m = parameter(node, at.M)
            if rows + m > at.BATCH_ROWS:
                break
            out = give_buffer(machine, node)
            if not out:
                return
            _list_rows(machine, rows, m, operand_data(node, 0), k * item, out, n * item)
            rows, slot = rows + m, load(links, slot)
        node = load(pending, first)
        _multiply_rows(machine, node, operand_data(node, 1), rows, False)
        if load(machine, at.STATUS):
            return
        while first != slot:
            node = load(pending, first)
            if addend_of(node) != at.NOTHING:
                out, count = load(node, at.DATA), load(load(node, at.SHAPE), at.ELEMENTS)
                terms = load(machine, at.ADDRESSES)
                store(terms, 0, out)
                store(terms, 1, load(addend_of(node), at.DATA))
                call(parameter(node, at.ADD_KERNEL), out, terms, 0, 0, count, 0)
            finish(machine, node)
            first = load(links, first)


@native
def run_outer_products(machine: int, node: int) -> None:
    """Run `node` and the chain of outer products that it absorbed, BATCH_ROWS rows at most."""
    base, terms = node, 0
    m, n, item = parameter(node, at.M), parameter(node, at.N), parameter(node, at.ITEM_BYTES)
    if parameter(node, at.K) > at.BATCH_ROWS:
        run_product(machine, node)
        return
    while is_pending(base):
        rows = parameter(base, at.K)
        left, right = operand_data(base, 0), operand_data(base, 1)
        _list_rows(machine, terms, rows, left, m * item, right, n * item)
        base, terms = addend_of(base), terms + rows
    accumulate = base != at.NOTHING
    out = start_from(machine, node, base) if accumulate else give_buffer(machine, node)
    if not out:
        return
    if terms * m * n < at.BLAS_WORK:
        addresses = load(machine, at.ROW_ADDRESSES)
        call(parameter(node, at.PANEL_KERNEL), addresses, terms, out, n, m, accumulate)
    else:
        lefts, rights = _gather(machine, 0, terms, m * item), _gather(machine, 1, terms, n * item)
        if not lefts or not rights:
            return
        _gemm(machine, node, out, lefts, rights, m, terms, accumulate)
        free_buffer(machine, lefts, terms * m * item)
        free_buffer(machine, rights, terms * n * item)
    finish(machine, node)
