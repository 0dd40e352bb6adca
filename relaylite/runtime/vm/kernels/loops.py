"""Kernels that pass over a tensor once or twice: elementwise maps, copies and reductions."""

import math
import operator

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
def elementwise(kernel: Kernel, name: str, operands: tuple[str, ...], dtype: str) -> None:
    """(out, a, b, c, count). `operands` lists their dtypes, and `dtype` is the result's."""
    out, *addresses, count, _ = kernel.arguments
    dtypes = [operand.removesuffix(REPEATED) for operand in operands]
    lanes = vector_bytes() // max(4, *map(item_bytes, (*dtypes, dtype)))
    repeated = {
        position: kernel.load(addresses[position], dtypes[position]).repeated(lanes)
        for position, operand in enumerate(operands)
        if operand.endswith(REPEATED)
    }
    for index, mask in kernel.strips(count, lanes):
        values = [
            repeated.get(position)
            or kernel.load(addresses[position] + index * item_bytes(kind), kind, lanes, mask)
            for position, kind in enumerate(dtypes)
        ]
        result = formulas.FORMULAS[name](*values).astype(dtype)
        kernel.store(out + index * item_bytes(dtype), result, mask)


@compiled
def strided_copy(kernel: Kernel, size: int) -> None:
    """(out, source, _, _, count, stride in bytes) for elements of `size` bytes."""
    out, source, _, _, count, stride = kernel.arguments
    with kernel.loop(count) as index:
        kernel.store(out + index * size, kernel.load(source + index * stride, f"uint{8 * size}"))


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
    """(out, source, outer, middle): reduce the last axis of [outer, middle]."""
    out, source, outer, middle, _, _ = kernel.arguments
    size = item_bytes(dtype)
    with kernel.loop(outer) as row:
        result = _reduce_row(kernel, name, source + row * middle * size, middle, dtype)
        if name == "mean":
            result /= middle.astype("float64")
        kernel.store(out + row * size, result.astype(dtype))


@compiled
def reduce_columns(kernel: Kernel, name: str, dtype: str) -> None:
    """(out, source, outer, middle, inner): reduce the middle axis of [outer, middle, inner]."""
    out, source, outer, middle, inner, _ = kernel.arguments
    (combine, neutral), size = REDUCTIONS[name], item_bytes(dtype)
    lanes = vector_bytes() // size
    with kernel.loop(outer) as block:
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
    """(out, source, outer, middle): softmax or its logarithm along the last axis."""
    out, source, outer, middle, _, _ = kernel.arguments
    size = item_bytes(dtype)
    lanes = vector_bytes() // size
    with kernel.loop(outer) as row:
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
    """(out, source, outer, middle): the first index of each row's best value, or its first NaN.

    `relation` is "greater" or "less".
    """
    out, source, outer, middle, _, _ = kernel.arguments
    size = item_bytes(dtype)
    with kernel.loop(outer) as row:
        values = source + row * middle * size
        best, place = Variable(kernel.load(values, dtype)), Variable(kernel.constant(0))
        with kernel.loop(middle) as index:
            value, held = kernel.load(values + index * size, dtype), best.get()
            first_nan = value.compare("!=", value) & held.compare("==", held)
            with kernel.when(formulas.FORMULAS[relation](value, held) | first_nan):
                best.set(value)
                place.set(index)
        kernel.store(out + row * 4, place.get().astype("int32"))
