"""Kernels that run along some axes: reductions, softmaxes and scans.

The elements that are combined form a *group*. If the last axis is among those reduced, a vector
holds neighbours in one group ("rows"). Otherwise each lane follows a group of its own ("columns").
`Groups` hides the difference, so each operator is written once. Floats are summed in float64.
"""

import math
import operator
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from relaylite.ops.reductions import extreme_value
from relaylite.ops.shapes import real_dtype
from relaylite.runtime.vm.kernels import elementary, formulas
from relaylite.runtime.vm.kernels.nests import Nest, walk
from relaylite.runtime.vm.kernels.simd import Kernel, Value, Variable, compiled, item_bytes


class Axes(NamedTuple):
    """A tensor as groups. Strides count elements."""

    kept: Nest  # from one part to the next
    reduced: Nest  # from one run of a group to the next
    runs: int
    length: int  # of the last axis, which for rows is the length of a run
    columns: int  # how many of them a part covers; the last may cover up to twice that
    sections: int  # how many parts cover the last axis
    group_size: int


class Element(NamedTuple):
    """One vector of the operand. `position` counts through the group."""

    value: Value
    offset: Value
    mask: Value | None
    position: Value


class Groups:
    """The groups that are worked on together: one for rows, and one in each lane for columns."""

    def __init__(
        self, kernel: Kernel, axes: Any, start: Value, dtype: str, lanes: int, by_columns: bool
    ) -> None:
        self.kernel, self.axes, self.start, self.dtype = kernel, axes, start, dtype
        self.lanes, self.by_columns, self.source = lanes, by_columns, kernel.operand(0)

    def elements(self, source: Value | None = None) -> Iterator[Element]:
        """The caller's loop body is emitted for each vector, of the operand or of its like."""
        kernel, axes, lanes = self.kernel, self.axes, self.lanes
        with walk(kernel, axes.reduced, 1, 0, axes.runs) as (run, (offset,)):
            strips = [(run.like(0), None)] if self.by_columns else kernel.strips(axes.length, lanes)
            for index, mask in strips:
                place = self.start + offset + index
                address = (source or self.source) + place * item_bytes(self.dtype)
                value = kernel.load(address, self.dtype, lanes, mask)
                position = run if self.by_columns else run * axes.length + index
                position = position.astype("int32").repeated(lanes)
                if not self.by_columns:
                    position += kernel.lane_numbers(lanes)
                yield Element(value, place, mask, position)

    def fold(
        self, combine: Any, neutral: float, dtype: str, of: Callable[[Element], Value] | None = None
    ) -> Value:
        """The elements, or something `of` each, combined in `dtype`. For rows, in every lane."""
        partial = Variable(self.kernel.constant(neutral, dtype, self.lanes))
        for element in self.elements():
            value = (of(element) if of else element.value).astype(dtype)
            value = value if element.mask is None else element.mask.choose(value, neutral)
            partial.set(combine(partial.get(), value))
        if self.by_columns:
            return partial.get()
        return partial.get().folded(combine).repeated(self.lanes)

    def extreme(self, highest: bool, dtype: str | None = None) -> Value:
        dtype = dtype or ("float32" if self.dtype == "float16" else self.dtype)
        combine = formulas.maximum if highest else formulas.minimum
        return self.fold(combine, extreme_value(np.dtype(dtype), highest), dtype)


def _each_groups(
    kernel: Kernel, dtype: str, lanes: int, by_columns: bool
) -> Iterator[tuple[Groups, Value]]:
    """The caller's loop body is emitted with the groups, and the number of the first of them."""
    axes = kernel.parameters(Axes)
    with walk(kernel, axes.kept, 1, kernel.first, kernel.stop) as (part, (start,)):
        if not by_columns:
            yield Groups(kernel, axes, start, dtype, lanes, False), part
            return
        row, first = Variable(part), Variable(kernel.constant(0))
        with kernel.when(axes.sections > 1):
            row.set(part // axes.sections)
            first.set(part % axes.sections * axes.columns)
        is_last = first.get() + 2 * axes.columns > axes.length
        count = is_last.choose(axes.length - first.get(), axes.columns)
        with kernel.loop(count, lanes) as index:
            column = first.get() + index.at_most(count - lanes)  # the last overlaps, unmasked
            groups = Groups(kernel, axes, start + column, dtype, lanes, True)
            yield groups, row.get() * axes.length + column


def wide_dtype(dtype: str) -> str:
    """The dtype in which NumPy's references add and multiply many elements."""
    return "float64" if "float" in dtype else "uint64" if "uint" in dtype else "int64"


def _sum(groups: Groups) -> Value:
    return groups.fold(operator.add, 0, wide_dtype(groups.dtype))


def _mean(groups: Groups) -> Value:
    total = _sum(groups)
    count = groups.axes.group_size.astype(total.dtype).repeated(groups.lanes)
    mean: Value = total / count if total.is_float else total // count
    return mean


def _logsumexp(groups: Groups) -> Value:
    real = real_dtype(groups.dtype)
    top = groups.extreme(True, real)
    shift = (top.intrinsic("fabs") < math.inf).choose(top, 0)
    total = groups.fold(
        operator.add, 0, "float64", lambda x: elementary.exp(x.value.astype(real) - shift)
    )
    result: Value = elementary.log(total) + shift.astype("float64")
    return result


def _position(groups: Groups, highest: bool, last: bool) -> Value:
    """Where the extreme element is, or a NaN."""
    best = groups.extreme(highest)
    nowhere = -1 if last else 2**31 - 1

    def candidate(element: Element) -> Value:
        x = element.value.astype(best.dtype)
        is_best: Value = x.compare("==", best) | x.compare("!=", x)
        return is_best.choose(element.position, nowhere)

    return groups.fold(formulas.maximum if last else formulas.minimum, nowhere, "int32", candidate)


REDUCTIONS: dict[str, Callable[..., Value]] = {
    "sum": _sum,
    "mean": _mean,
    "prod": lambda groups: groups.fold(operator.mul, 1, wide_dtype(groups.dtype)),
    "max": lambda groups: groups.extreme(True),
    "min": lambda groups: groups.extreme(False),
    "all": lambda groups: groups.fold(operator.and_, 1, "bool"),
    "any": lambda groups: groups.fold(operator.or_, 0, "bool"),
    "logsumexp": _logsumexp,
    "argmax": lambda groups, last: _position(groups, True, last),
    "argmin": lambda groups, last: _position(groups, False, last),
}


@compiled
def reduce(
    kernel: Kernel, name: str, dtype: str, result: str, lanes: int, by_columns: bool, *options: Any
) -> None:
    for groups, number in _each_groups(kernel, dtype, lanes, by_columns):
        values = REDUCTIONS[name](groups, *options)
        values = (values if by_columns else values.lane(0)).astype(result)
        kernel.store(kernel.out + number * item_bytes(result), values)


SOFTMAXES = ("nn.softmax", "nn.log_softmax", "logsumexp_weights")


@compiled
def softmax(kernel: Kernel, name: str, dtype: str, lanes: int, by_columns: bool) -> None:
    for groups, _ in _each_groups(kernel, dtype, lanes, by_columns):
        _normalize(groups, name)


def _normalize(groups: Groups, name: str) -> None:
    kernel, dtype, real = groups.kernel, groups.dtype, real_dtype(groups.dtype)
    top = groups.extreme(True, real)
    keeps_weights = dtype == real and name != "nn.log_softmax"

    def shifted(element: Element) -> Value:
        x = element.value.astype(real)
        if name != "logsumexp_weights":
            difference: Value = x - top
            return difference
        return x.compare("==", top).choose((top > -math.inf).choose(0, top), x - top)

    def store(element: Element, value: Value) -> None:
        address = kernel.out + element.offset * item_bytes(dtype)
        kernel.store(address, value.astype(dtype), element.mask)

    def weight(element: Element) -> Value:
        value = elementary.exp(shifted(element))
        if keeps_weights:
            store(element, value)
        return value

    total = groups.fold(operator.add, 0, "float64", weight).astype(real).at_least(1)
    scale = elementary.log(total) if name == "nn.log_softmax" else total
    for element in groups.elements(kernel.out if keeps_weights else None):
        if name == "nn.log_softmax":
            store(element, shifted(element) - scale)
        else:
            store(element, (element.value if keeps_weights else weight(element)) / scale)


class Extents(NamedTuple):
    """A tensor as [outer, middle, inner]. A part is one index of `outer`."""

    middle: int
    inner: int


@compiled
def scan(
    kernel: Kernel, multiplies: bool, exclusive: bool, dtype: str, result: str, lanes: int
) -> None:
    """Running sums or products along the middle axis. `lanes` is at most `inner`."""
    (middle, inner), source = kernel.parameters(Extents), kernel.operand(0)
    wide = wide_dtype(result)
    with kernel.parts() as outer, kernel.loop(inner, lanes) as index:
        total = Variable(kernel.constant(multiplies, wide, lanes))
        with kernel.loop(middle) as row:
            place = (outer * middle + row) * inner + index.at_most(inner - lanes)
            value = kernel.load(source + place * item_bytes(dtype), dtype, lanes)
            before, value = total.get(), value.astype(result).astype(wide)
            total.set(before * value if multiplies else before + value)
            shown = before if exclusive else total.get()
            kernel.store(kernel.out + place * item_bytes(result), shown.astype(result))
