"""Kernels that compute each element of a result by itself: maps, copies and ranges."""

from typing import NamedTuple

from relaylite.ops import terms
from relaylite.ops.terms import Term
from relaylite.runtime.vm.kernels import formulas
from relaylite.runtime.vm.kernels.nests import Nest, fill_row, lanes_for, walk
from relaylite.runtime.vm.kernels.simd import Kernel, Value, Variable, compiled, item_bytes

#: Marks the dtype of an operand whose one element stands for the whole row.
REPEATED = "-repeated"


def _map_row(
    kernel: Kernel, term: Term, marked: tuple[str, ...], out: Value, rows: list[Value], count: Value
) -> None:
    dtypes = [kind.removesuffix(REPEATED) for kind in marked]
    lanes = lanes_for(*dtypes, term.dtype)
    single = {
        n: kernel.load(rows[n], dtypes[n]) for n in range(len(rows)) if dtypes[n] != marked[n]
    }
    if len(single) == len(rows):
        value = formulas.emit(term, list(single.values())).repeated(lanes)
        fill_row(kernel, out, count, lanes, lambda load: value)
        return
    repeated = {position: value.repeated(lanes) for position, value in single.items()}
    fill_row(
        kernel,
        out,
        count,
        lanes,
        lambda load: formulas.emit(
            term, [repeated.get(n) or load(row, dtypes[n]) for n, row in enumerate(rows)]
        ),
    )


@compiled
def elementwise(kernel: Kernel, term: Term, operands: tuple[str, ...]) -> None:
    """A part is an element. `operands` lists their dtypes."""
    rows = [
        kernel.operand(n) + (0 if kind.endswith(REPEATED) else kernel.first * item_bytes(kind))
        for n, kind in enumerate(operands)
    ]
    out = kernel.out + kernel.first * item_bytes(term.dtype)
    with kernel.when(kernel.stop > kernel.first):
        _map_row(kernel, term, operands, out, rows, kernel.stop - kernel.first)


def addition(dtype: str) -> int:
    """The kernel that adds two rows. A part is an element."""
    return elementwise(terms.operand(0, dtype) + terms.operand(1, dtype), (dtype, dtype))


class Rows(NamedTuple):
    """A result as rows of `length` elements. A part is a row, and the operands are the streams."""

    nest: Nest
    length: int
    offset: int = 0  # bytes into the first operand
    stride: int = 0  # for `strided_copy`: bytes from one element of a row to the next


@compiled
def by_rows(kernel: Kernel, term: Term, operands: tuple[str, ...]) -> None:
    """A map that broadcasts or rearranges its operands."""
    rows = kernel.parameters(Rows)
    starts = [kernel.operand(position) for position in range(len(operands))]
    starts[0] += rows.offset
    with walk(kernel, rows.nest, len(starts), kernel.first, kernel.stop) as (row, offsets):
        out = kernel.out + row * rows.length * item_bytes(term.dtype)
        places = [start + offset for start, offset in zip(starts, offsets, strict=True)]
        _map_row(kernel, term, operands, out, places, rows.length)


@compiled
def by_short_rows(kernel: Kernel, term: Term, operands: tuple[str, ...], lanes: int) -> None:
    """`by_rows`, for rows that fit in one vector, and never in place. To spare a masked store, each
    row spills over those that follow it, until that would go beyond the last."""
    rows = kernel.parameters(Rows)
    starts = [kernel.operand(position) for position in range(len(operands))]
    starts[0] += rows.offset
    mask = kernel.first_lanes(rows.length, lanes)
    with walk(kernel, rows.nest, len(starts), kernel.first, kernel.stop) as (row, offsets):
        values = [
            kernel.load(start + offset, kind.removesuffix(REPEATED)).repeated(lanes)
            if kind.endswith(REPEATED)
            else kernel.load(start + offset, kind, lanes, mask)
            for start, offset, kind in zip(starts, offsets, operands, strict=True)
        ]
        out = kernel.out + row * rows.length * item_bytes(term.dtype)
        result = formulas.emit(term, values)
        for has_room in kernel.branches((kernel.stop - row) * rows.length >= lanes):
            kernel.store(out, result, None if has_room else mask)


#: A strided copy reads this many rows together, so that a transpose uses whole cache lines.
_TILE = 16


@compiled
def strided_copy(kernel: Kernel, size: int) -> None:
    """Gather each row from elements of `size` bytes that lie apart."""
    rows, dtype = kernel.parameters(Rows), f"uint{8 * size}"
    source = kernel.operand(0) + rows.offset
    with kernel.loop(kernel.stop - kernel.first, 4 * _TILE) as band:
        first = kernel.first + band
        stop = (first + 4 * _TILE).at_most(kernel.stop)
        with (
            kernel.loop(rows.length, _TILE) as column,
            walk(kernel, rows.nest, 1, first, stop) as (row, (offset,)),
        ):
            out = kernel.out + (row * rows.length + column) * size
            start = source + offset + column * rows.stride
            for whole in kernel.branches(column + _TILE <= rows.length):
                if whole:
                    for n in range(_TILE):
                        kernel.store(out + n * size, kernel.load(start + n * rows.stride, dtype))
                    continue
                with kernel.loop(rows.length - column) as index:
                    kernel.store(
                        out + index * size, kernel.load(start + index * rows.stride, dtype)
                    )


@compiled
def refuse_if(kernel: Kernel, fault: Term, dtypes: tuple[str, ...]) -> None:
    """A guard, which fails if a term holds for some element. Its parameters are a `Rows` of single
    elements."""
    starts = [kernel.operand(position) for position in range(len(dtypes))]
    nest = kernel.parameters(Rows).nest
    with walk(kernel, nest, len(starts), kernel.first, kernel.stop) as (_, offsets):
        places = zip(starts, offsets, dtypes, strict=True)
        values = [kernel.load(start + offset, dtype) for start, offset, dtype in places]
        with kernel.when(formulas.emit(fault, values)):
            kernel.fail()


@compiled
def arange(kernel: Kernel, wide: str, dtype: str) -> None:
    """The operands are the start and the step, of the dtype `wide`. A part is an element."""
    start, step = (kernel.load(kernel.operand(position), wide) for position in (0, 1))
    with kernel.parts() as index:
        value = start + index.astype(wide) * step
        kernel.store(kernel.out + index * item_bytes(dtype), value.astype(dtype))


class Matrices(NamedTuple):
    m: int
    k: int
    n: int


@compiled
def plain_product(kernel: Kernel, dtype: str) -> None:
    """A batch of [m, k] times [k, n], for dtypes without a tuned kernel. A part is a row."""
    (m, k, n), size = kernel.parameters(Matrices), item_bytes(dtype)
    lanes = lanes_for(dtype)
    with kernel.parts() as row:
        left, right = (
            kernel.operand(0) + row * k * size,
            kernel.operand(1) + row // m * k * n * size,
        )
        for column, mask in kernel.strips(n, lanes):
            total = Variable(kernel.constant(0, dtype, lanes))
            with kernel.loop(k) as term:
                factor = kernel.load(left + term * size, dtype).repeated(lanes)
                values = kernel.load(right + (term * n + column) * size, dtype, lanes, mask)
                total.set(total.get() + factor * values)
            kernel.store(kernel.out + (row * n + column) * size, total.get(), mask)
