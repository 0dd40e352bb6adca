"""Kernels that pass over a tensor once or twice: elementwise maps, copies and reductions."""

import math
import operator
from typing import NamedTuple

from relaylite.ops.terms import Term, operand
from relaylite.runtime.vm.kernels import formulas
from relaylite.runtime.vm.kernels.simd import (
    Kernel,
    Value,
    Variable,
    compiled,
    item_bytes,
    vector_bytes,
)

#: Marks the dtype of an operand whose one element stands for the whole row.
REPEATED = "-repeated"

#: operator -> how to combine two partial results, and the result for no elements
REDUCTIONS = {
    "sum": (operator.add, 0.0),
    "mean": (operator.add, 0.0),
    "max": (formulas.maximum, -math.inf),
    "min": (formulas.minimum, math.inf),
}


@compiled
def elementwise(kernel: Kernel, term: Term, operands: tuple[str, ...]) -> None:
    """A part is an element. `operands` lists their dtypes."""
    dtype = term.dtype
    dtypes = [kind.removesuffix(REPEATED) for kind in operands]
    out, addresses = kernel.out, [kernel.operand(position) for position in range(len(dtypes))]
    lanes = vector_bytes() // max(4, *map(item_bytes, (*dtypes, dtype)))
    repeated = {
        position: kernel.load(addresses[position], dtypes[position]).repeated(lanes)
        for position, kind in enumerate(operands)
        if kind.endswith(REPEATED)
    }
    for offset, mask in kernel.strips(kernel.stop - kernel.first, lanes):
        index = kernel.first + offset
        values = [
            repeated.get(position)
            or kernel.load(addresses[position] + index * item_bytes(kind), kind, lanes, mask)
            for position, kind in enumerate(dtypes)
        ]
        result = formulas.emit(term, values)
        kernel.store(out + index * item_bytes(dtype), result, mask)


def addition(dtype: str) -> int:
    """The kernel that adds two rows. A part is an element."""
    return elementwise(operand(0, dtype) + operand(1, dtype), (dtype, dtype))


class Stride(NamedTuple):
    stride: int


@compiled
def strided_copy(kernel: Kernel, size: int) -> None:
    """A part is an element, of `size` bytes."""
    source, stride = kernel.operand(0), kernel.parameters(Stride).stride
    with kernel.parts() as index:
        value = kernel.load(source + index * stride, f"uint{8 * size}")
        kernel.store(kernel.out + index * size, value)


class Nest(NamedTuple):
    """Loops around a kernel that computes one row of `inner` elements."""

    kernel: int
    parameters: Stride | int
    inner: int
    row_bytes: int
    offset: int  # bytes into the first operand
    depth: int
    loops: list[tuple[int, ...]]  # innermost first: an extent, then each operand's stride


@compiled
def by_rows(kernel: Kernel, operand_count: int) -> None:
    """A map that broadcasts or rearranges. A part is a row of the result."""
    nest, addresses = kernel.parameters(Nest), kernel.local_words(operand_count)
    starts = [kernel.operand(position) for position in range(operand_count)]
    starts[0] += nest.offset
    with kernel.parts() as row:
        places, rest = [Variable(start) for start in starts], Variable(row)
        with kernel.loop(nest.depth) as depth:
            loop = nest.loops + depth * 8 * (1 + operand_count)
            extent, *strides = (
                kernel.load(loop + 8 * n, "int64") for n in range(1 + operand_count)
            )
            index = Variable(rest.get())
            with kernel.when(depth + 1 < nest.depth):
                rest.set(index.get() // extent)
                index.set(index.get() - rest.get() * extent)
            for place, stride in zip(places, strides, strict=True):
                place.set(place.get() + index.get() * stride)
        for position, place in enumerate(places):
            kernel.store(addresses + 8 * position, place.get())
        out = kernel.out + row * nest.row_bytes
        kernel.call_kernel(nest.kernel, out, addresses, nest.parameters, 0, nest.inner, 0)


class Extents(NamedTuple):
    """An operand as [outer, middle, inner]. A part is one index of `outer`."""

    middle: int
    inner: int


def _reduce_row(kernel: Kernel, name: str, row: Value, count: Value, dtype: str) -> Value:
    """Reduce adjacent elements, in float64 so that a long float32 sum stays accurate."""
    combine, neutral = REDUCTIONS[name]
    lanes = vector_bytes() // item_bytes(dtype)
    blank = kernel.constant(neutral, "float64", lanes)
    partial = Variable(blank)
    for index, mask in kernel.strips(count, lanes):
        values = kernel.load(row + index * item_bytes(dtype), dtype, lanes, mask).astype("float64")
        partial.set(combine(partial.get(), values if mask is None else mask.choose(values, blank)))
    return partial.get().folded(combine)


@compiled
def reduce_rows(kernel: Kernel, name: str, dtype: str) -> None:
    """Reduce the last axis of [outer, middle]."""
    out, source, (middle, _) = kernel.out, kernel.operand(0), kernel.parameters(Extents)
    size = item_bytes(dtype)
    with kernel.parts() as row:
        result = _reduce_row(kernel, name, source + row * middle * size, middle, dtype)
        if name == "mean":
            result /= middle.astype("float64")
        kernel.store(out + row * size, result.astype(dtype))


@compiled
def reduce_columns(kernel: Kernel, name: str, dtype: str) -> None:
    """Reduce the middle axis of [outer, middle, inner]."""
    out, source, (middle, inner) = kernel.out, kernel.operand(0), kernel.parameters(Extents)
    (combine, neutral), size = REDUCTIONS[name], item_bytes(dtype)
    lanes = vector_bytes() // size
    with kernel.parts() as block:
        for column, mask in kernel.strips(inner, lanes):
            partial = Variable(kernel.constant(neutral, "float64", lanes))
            with kernel.loop(middle) as row:
                place = source + ((block * middle + row) * inner + column) * size
                values = kernel.load(place, dtype, lanes, mask).astype("float64")
                partial.set(combine(partial.get(), values))
            result = partial.get()
            if name == "mean":
                result /= middle.astype("float64").repeated(lanes)
            kernel.store(out + (block * inner + column) * size, result.astype(dtype), mask)


@compiled
def softmax(kernel: Kernel, logarithm: bool, dtype: str) -> None:
    """Softmax or its logarithm along the last axis."""
    out, source, (middle, _) = kernel.out, kernel.operand(0), kernel.parameters(Extents)
    size = item_bytes(dtype)
    lanes = vector_bytes() // size
    with kernel.parts() as row:
        inputs, outputs = source + row * middle * size, out + row * middle * size
        peak = _reduce_row(kernel, "max", inputs, middle, dtype).astype(dtype)
        shift = peak.repeated(lanes)
        for index, mask in kernel.strips(middle, lanes):
            shifted = kernel.load(inputs + index * size, dtype, lanes, mask) - shift
            kernel.store(outputs + index * size, formulas.exp(shifted), mask)
        total = _reduce_row(kernel, "sum", outputs, middle, dtype).astype(dtype)
        scale = (total.intrinsic("log") if logarithm else total).repeated(lanes)
        for index, mask in kernel.strips(middle, lanes):
            values = kernel.load(
                (inputs if logarithm else outputs) + index * size, dtype, lanes, mask
            )
            kernel.store(
                outputs + index * size,
                values - shift - scale if logarithm else values / scale,
                mask,
            )


@compiled
def arg_extreme(kernel: Kernel, relation: str, dtype: str) -> None:
    """The first index of each row's best value, or its first NaN.

    `relation` is "greater" or "less".
    """
    out, source, (middle, _) = kernel.out, kernel.operand(0), kernel.parameters(Extents)
    size = item_bytes(dtype)
    with kernel.parts() as row:
        values = source + row * middle * size
        best, place = Variable(kernel.load(values, dtype)), Variable(kernel.constant(0))
        with kernel.loop(middle) as index:
            value, held = kernel.load(values + index * size, dtype), best.get()
            first_nan = value.compare("!=", value) & held.compare("==", held)
            with kernel.when(
                value.compare(">" if relation == "greater" else "<", held) | first_nan
            ):
                best.set(value)
                place.set(index)
        kernel.store(out + row * 4, place.get().astype("int32"))
