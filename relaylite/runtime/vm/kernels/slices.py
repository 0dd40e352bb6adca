"""Kernels for a slice whose bounds are operands, so that one plan serves it wherever it lies.

The first three operands are `begin`, `end` and `strides`, which mean what they do in Python.
"""

from contextlib import ExitStack
from typing import NamedTuple

from relaylite.ops.terms import Term
from relaylite.runtime.vm.kernels.nests import combine_row
from relaylite.runtime.vm.kernels.simd import Kernel, Value, compiled, item_bytes

#: Sizes and steps are brought within this, which changes no slice, so that sums cannot overflow.
_FAR = 2**61


class Bounds(NamedTuple):
    """How the three operands describe the slice."""

    dtypes: tuple[str, ...]
    lengths: tuple[int, ...]
    #: For each axis up to the last that is cut: which element of the operands cuts it, or -1
    places: tuple[int, ...]
    are_sizes: bool


class Sizes(NamedTuple):
    dims: list[int]
    part_dims: list[int]  # of the slice, where the plan has fixed them
    rank: int
    inner: int  # the elements in the axes after the last that is cut


class Span(NamedTuple):
    start: Value
    step: Value  # 1 where the operand says 0
    length: Value
    is_valid: Value


def _word(kernel: Kernel, address: Value, index: Value | int) -> Value:
    return kernel.load(address + 8 * index, "int64")


def _span(kernel: Kernel, bounds: Bounds, axis: int) -> Span:
    dim, place = _word(kernel, kernel.parameters(Sizes).dims, axis), bounds.places[axis]

    def given(position: int) -> Value | None:
        if not 0 <= place < bounds.lengths[position]:
            return None
        dtype = bounds.dtypes[position]
        value = kernel.load(kernel.operand(position) + place * item_bytes(dtype), dtype)
        value = value.at_most(_FAR) if dtype == "uint64" else value
        return value.astype("int64")

    start, stop = given(0), given(1)
    step = (None if bounds.are_sizes else given(2)) or dim.like(1)
    step = step.at_least(-_FAR).at_most(_FAR)
    if bounds.are_sizes and stop is not None:
        first = start or dim.like(0)
        far = first.at_most(_FAR) + stop.at_most(_FAR)
        to_the_end = (stop < 0) | ((first < 0) & (first + stop >= 0))
        stop = to_the_end.choose(dim, (first < 0).choose(first + stop, far))
    is_valid = step.compare("!=", 0)
    step = is_valid.choose(step, 1)
    backward = step < 0
    lowest, highest = -backward.astype("int64"), dim - backward.astype("int64")

    def within(bound: Value) -> Value:
        inside: Value = (bound < 0).choose((bound + dim).at_least(lowest), bound.at_most(highest))
        return inside

    start = backward.choose(highest, lowest) if start is None else within(start)
    stop = backward.choose(lowest, highest) if stop is None else within(stop)
    reach, pace = backward.choose(start - stop, stop - start), backward.choose(-step, step)
    return Span(start, step, (reach.at_least(0) + pace - 1) // pace, is_valid)


@compiled
def slice_shape(kernel: Kernel, bounds: Bounds) -> None:
    sizes = kernel.parameters(Sizes)
    kernel.copy_bytes(kernel.out, sizes.dims, 8 * sizes.rank)
    spans = [_span(kernel, bounds, axis) for axis in range(len(bounds.places))]
    for number, span in enumerate(spans):
        kernel.store(kernel.out + 8 * number, span.length)
    for span in spans:
        with kernel.when(span.is_valid ^ 1), kernel.loop(sizes.rank) as axis:
            kernel.store(kernel.out + 8 * axis, kernel.constant(-1))


@compiled
def check_bounds(kernel: Kernel, bounds: Bounds) -> None:
    """A guard against a step of 0, and against a slice that the part does not fit."""
    for axis in range(len(bounds.places)):
        span = _span(kernel, bounds, axis)
        part_dim = _word(kernel, kernel.parameters(Sizes).part_dims, axis)
        fits = span.is_valid & span.length.compare("==", part_dim)
        with kernel.when(fits ^ 1):
            kernel.fail()


@compiled
def move_slice(kernel: Kernel, bounds: Bounds, dtype: str, reads: bool, term: Term | None) -> None:
    """Copy the slice out of operand 3, or else combine that operand into the result's slice."""
    sizes, size, other = kernel.parameters(Sizes), item_bytes(dtype), kernel.operand(3)
    spans = [_span(kernel, bounds, axis) for axis in range(len(bounds.places))]
    in_whole = in_part = kernel.constant(0)
    length = sizes.inner
    with ExitStack() as loops:
        for axis, span in enumerate(spans):
            part_dim = _word(kernel, sizes.part_dims, axis)
            count = span.length.at_most(part_dim)
            if axis == len(spans) - 1:  # neighbours on the last axis are one long row
                is_row = span.step.compare("==", 1) & (count > 0)
                length, count = is_row.choose(count * length, length), is_row.choose(1, count)
            index = loops.enter_context(kernel.loop(count))
            in_whole = in_whole * _word(kernel, sizes.dims, axis) + span.start + index * span.step
            in_part = in_part * part_dim + index
        in_whole, in_part = in_whole * sizes.inner * size, in_part * sizes.inner * size
        out = kernel.out + (in_part if reads else in_whole)
        source = other + (in_whole if reads else in_part)
        for single in kernel.branches(length.compare("==", 1)):
            combine_row(kernel, out, source, None if single else length, dtype, term)
