"""The optimizers' kernels, which Python calls on its own arrays. No program uses them.

An update is a dozen cheap operations on each element, so one pass is several times as fast as
NumPy's dozen. Nothing is contracted or reordered, and the bits are the same on every processor.
"""

import ctypes
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from relaylite.ir.tensor import Array
from relaylite.runtime.vm.kernels.simd import (
    Kernel,
    Value,
    Variable,
    compiled,
    item_bytes,
    vector_bytes,
)
from relaylite.runtime.vm.memory import address_of

_KERNEL = ctypes.CFUNCTYPE(ctypes.c_int64, *[ctypes.c_int64] * 6)


class Coefficients(NamedTuple):
    """The numbers of a step. The weight is first multiplied by `keep`, the gradient by `scale`."""

    rate: float
    keep: float = 1.0
    scale: float = 1.0
    epsilon: float = 0.0
    mean_decay: float = 0.0
    mean_gain: float = 0.0
    squares_decay: float = 0.0
    squares_gain: float = 0.0


# Each rule gives the direction, which the rate multiplies, and then the new state.


def _plain(c: Any, gradient: Value) -> list[Value]:
    return [gradient]


def _momentum(c: Any, gradient: Value, velocity: Value) -> list[Value]:
    velocity = velocity * c.mean_decay + gradient
    return [velocity, velocity]


def _nesterov(c: Any, gradient: Value, velocity: Value) -> list[Value]:
    velocity = velocity * c.mean_decay + gradient
    return [gradient + c.mean_decay * velocity, velocity]


def _adagrad(c: Any, gradient: Value, squares: Value) -> list[Value]:
    squares = squares + gradient * gradient
    return [gradient / (squares.intrinsic("sqrt") + c.epsilon), squares]


def _adam(c: Any, gradient: Value, mean: Value, squares: Value) -> list[Value]:
    mean = mean * c.mean_decay + gradient * c.mean_gain
    squares = squares * c.squares_decay + gradient * gradient * c.squares_gain
    return [mean / (squares.intrinsic("sqrt") + c.epsilon), mean, squares]


_RULES: dict[str, Callable[..., list[Value]]] = {
    "plain": _plain,
    "momentum": _momentum,
    "nesterov": _nesterov,
    "adagrad": _adagrad,
    "adam": _adam,
}


@compiled
def update_rows(kernel: Kernel, rule: str, dtype: str, slots: int) -> None:
    """A part is a row of the gradient. The operands are the length of a row, the rows' numbers with
    one to spare, the gradient, the weight and its state."""
    item, lanes = item_bytes(dtype), vector_bytes() // item_bytes(dtype)
    c = Coefficients(*(x.astype(dtype).repeated(lanes) for x in kernel.parameters(Coefficients)))
    length, numbers, gradient, *targets = map(kernel.operand, range(4 + slots))
    with kernel.parts() as part:
        row, coming = (kernel.load(numbers + 8 * (part + n), "int64") * length for n in (0, 1))
        for index, mask in kernel.strips(length, lanes):
            for target in targets:  # a table's rows lie far apart
                kernel.prefetch(target + (coming + index) * item)
            places = [target + (row + index) * item for target in targets]
            weight, *state = (kernel.load(place, dtype, lanes, mask) for place in places)
            slope = kernel.load(gradient + (part * length + index) * item, dtype, lanes, mask)
            direction, *state = _RULES[rule](c, slope * c.scale, *state)
            weight = weight * c.keep - direction * c.rate
            for place, value in zip(places, [weight, *state], strict=True):
                kernel.store(place, value, mask)


def update(
    rule: str, c: Coefficients, gradient: Array, rows: Array | None, targets: Sequence[Array]
) -> None:
    """Move a weight and its state, the `targets`, in place. `gradient` covers `rows`, or all."""
    dtype = _working_dtype(gradient)
    if not all(_is_workable(target, dtype) for target in targets):
        chosen = ... if rows is None else rows
        copies = [_as_working(target[chosen], dtype) for target in targets]
        update(rule, c, gradient, None, copies)
        for target, copy in zip(targets, copies, strict=True):
            target[chosen] = copy
    elif gradient.size:
        count = 1 if rows is None else len(rows)
        numbers = np.zeros(count + 1, np.int64)
        numbers[:count] = 0 if rows is None else rows
        arrays = [numbers, _as_working(gradient, dtype), *targets]
        kernel = update_rows(rule, dtype, len(targets) - 1)
        _run(kernel, count, [gradient.size // count, *arrays], c)


@compiled
def mark_rows(kernel: Kernel, dtype: str) -> None:
    """A part is a run of elements. The operands are the length of a row, each run's first element
    and its end, the table, and a byte for each row, set if the runs show that it is not zero."""
    item, lanes = item_bytes(dtype), vector_bytes() // item_bytes(dtype)
    length, firsts, ends, table, marks = map(kernel.operand, range(5))
    with kernel.parts() as part:
        position = Variable(kernel.load(firsts + 8 * part, "int64"))
        end = kernel.load(ends + 8 * part, "int64")
        with kernel.while_(lambda: position.get() < end):
            first = position.get()
            row, start = first // length, table + first * item
            position.set(((row + 1) * length).at_most(end))
            found = Variable(kernel.load(start, dtype).astype("bool"))
            with kernel.when(found.get() ^ 1):
                seen = Variable(kernel.constant(0, "bool", lanes))
                for index, mask in kernel.strips(position.get() - first, lanes):
                    values = kernel.load(start + index * item, dtype, lanes, mask)
                    seen.set(seen.get() | values.astype("bool"))
                found.set(seen.get().folded(operator.or_))
            with kernel.when(found.get()):
                kernel.store(marks + row, found.get())


def nonzero_rows(table: Array, firsts: Array, ends: Array) -> Array:
    """The rows that have an element other than zero in some run of positions `first:end`."""
    dtype = _working_dtype(table)
    values = table if _is_workable(table, dtype) else _as_working(table != 0, dtype)
    marks = np.zeros(len(table), bool)
    bounds = [np.ascontiguousarray(positions, np.int64) for positions in (firsts, ends)]
    _run(mark_rows(dtype), len(firsts), [table[0].size, *bounds, values, marks])
    return np.flatnonzero(marks)


def _working_dtype(array: Array) -> str:
    return "float32" if array.itemsize <= 4 else "float64"


def _is_workable(array: Array, dtype: str) -> bool:
    return bool(array.dtype == dtype and array.flags.c_contiguous)


def _as_working(array: Array, dtype: str) -> Array:
    return np.asarray(array, dtype, order="C")


def _run(
    kernel: int, parts: int, operands: list[int | Array], parameters: Sequence[float] = ()
) -> None:
    words = np.array([x if isinstance(x, int) else address_of(x) for x in operands], np.int64)
    numbers = np.array(parameters, np.float64)
    _KERNEL(kernel)(0, address_of(words), address_of(numbers), 0, parts, 0)
