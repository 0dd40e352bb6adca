"""The two loops that most kernels are made of: over any number of axes, and along one row."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from relaylite.ops import terms
from relaylite.runtime.vm.kernels import formulas
from relaylite.runtime.vm.kernels.simd import (
    Kernel,
    Operand,
    Value,
    Variable,
    item_bytes,
    vector_bytes,
)


class Nest(NamedTuple):
    """Nested loops that step through some tensors together, which are its *streams*."""

    depth: int
    levels: list[tuple[int, ...]]  # innermost first: an extent, then each stream's stride


def levels_of(dims: Sequence[int], strides: Sequence[Sequence[int]]) -> list[tuple[int, ...]]:
    """The levels of a nest over `dims`. Axes that every stream crosses evenly are merged."""
    levels: list[tuple[int, ...]] = []
    for axis in reversed(range(len(dims))):
        steps = [stream[axis] for stream in strides]
        if levels and steps == [step * levels[-1][0] for step in levels[-1][1:]]:
            levels[-1] = (levels[-1][0] * dims[axis], *levels[-1][1:])
        elif dims[axis] != 1:
            levels.append((dims[axis], *steps))
    return levels


def nest_of(levels: list[tuple[int, ...]], streams: int) -> Nest:
    """It has at least two levels, because `walk` keeps the two innermost in registers."""
    padded = [*levels, *[(1, *[0] * streams)] * (2 - len(levels))]
    return Nest(len(levels) or 1, padded)


def dense_strides(dims: Sequence[int], unit: int = 1) -> list[int]:
    """The strides of a C-ordered tensor whose elements take `unit`."""
    strides = [unit] * len(dims)
    for axis in reversed(range(1, len(dims))):
        strides[axis - 1] = strides[axis] * dims[axis]
    return strides


@contextmanager
def walk(
    kernel: Kernel, address: Value, streams: int, first: Operand, stop: Value
) -> Iterator[tuple[Value, list[Value]]]:
    """Loop over steps of the Nest at `address`: the number of each, and the streams' offsets."""
    nest, zero = kernel.record(Nest, address), kernel.constant(0)

    def level(depth: Operand) -> list[Value]:
        start = nest.levels + depth * 8 * (1 + streams)
        return [kernel.load(start + 8 * n, "int64") for n in range(1 + streams)]

    (length, *steps), (rounds, *round_steps) = level(0), level(1)
    number = Variable(zero + first)
    with kernel.while_(lambda: number.get() < stop):
        # Where the innermost loop begins takes a division for each level, so it is seldom asked.
        rest, skipped, done_rounds = Variable(number.get()), Variable(zero), Variable(zero)
        starts = [Variable(zero) for _ in steps]
        with kernel.loop(nest.depth) as depth:
            extent, *strides = level(depth)
            index = Variable(rest.get())
            with kernel.when(depth + 1 < nest.depth):
                rest.set(index.get() // extent)
                index.set(index.get() - rest.get() * extent)
            skipped.set(depth.compare("==", 0).choose(index.get(), skipped.get()))
            done_rounds.set(depth.compare("==", 1).choose(index.get(), done_rounds.get()))
            for start, stride in zip(starts, strides, strict=True):
                start.set(start.get() + (depth > 0).choose(index.get() * stride, 0))
        end = (number.get() - skipped.get() + (rounds - done_rounds.get()) * length).at_most(stop)
        with kernel.while_(lambda: number.get() < end):
            count = (length - skipped.get()).at_most(end - number.get())
            with kernel.loop(count) as done:
                place = skipped.get() + done
                offsets = [x.get() + place * step for x, step in zip(starts, steps, strict=True)]
                yield number.get() + done, offsets
            number.set(number.get() + count)
            skipped.set(zero)
            for start, step in zip(starts, round_steps, strict=True):
                start.set(start.get() + step)


def lanes_for(*dtypes: str) -> int:
    return vector_bytes() // max(4, *map(item_bytes, dtypes))


#: (the address of a row, its dtype) -> one vector of it
Load = Callable[[Value, str], Value]


def fill_row(
    kernel: Kernel, out: Value, count: Value, lanes: int, compute: Callable[[Load], Value]
) -> None:
    """Store `count` elements, at least one, a vector at a time. `out` may be a row that is loaded.

    Masked stores are slow on some processors. So the last vector overlaps the one before, and is
    computed first, while its operands are unchanged.
    """
    last, is_long = (count - lanes).at_least(0), count >= lanes

    def load_last(row: Value, dtype: str) -> Value:
        values = Variable(kernel.constant(0, dtype, lanes))
        for whole in kernel.branches(is_long):
            mask = None if whole else kernel.first_lanes(count, lanes)
            values.set(kernel.load(row + last * item_bytes(dtype), dtype, lanes, mask))
        return values.get()

    tail = compute(load_last)
    size = item_bytes(tail.dtype)
    with kernel.loop(last, lanes) as index:
        values = compute(
            lambda row, dtype: kernel.load(row + index * item_bytes(dtype), dtype, lanes)
        )
        kernel.store(out + index * size, values)
    for whole in kernel.branches(is_long):
        if whole:
            kernel.store(out + last * size, tail)
            continue
        for single in kernel.branches(count.compare("==", 1)):
            if single:
                kernel.store(out, tail.lane(0))
            else:
                kernel.store(out, tail, kernel.first_lanes(count, lanes))


def combine_row(
    kernel: Kernel,
    out: Value,
    source: Value,
    count: Value | None,
    dtype: str,
    term: terms.Term | None,
) -> None:
    """Set a row to a term of itself and `source`, or without one to `source`. A count of None
    stands for a single element."""

    def compute(load: Load) -> Value:
        if term is None:
            return load(source, dtype)
        return formulas.emit(term, [load(out, dtype), load(source, dtype)])

    if count is None:
        kernel.store(out, compute(kernel.load))
    elif term is None:
        kernel.copy_bytes(out, source, count * item_bytes(dtype))
    else:
        fill_row(kernel, out, count, lanes_for(dtype), compute)
