"""Rules for the VM's primitives: gathers, scatters, scans, sorts and windows, on any axis.

An update is made in place if nothing else holds its tensor, so these keep the old one alive in
several ways. As in `tensors`, no rule can fail, and none turns a rounding error into a jump.
"""

import math

import numpy as np

from fuzzer.sites import rule
from fuzzer.tensors import has_axes, resized, shaped, small_count, with_axis
from fuzzer.world import INT, is_float, is_integer
from relaylite import ops
from relaylite.ir.dims import ANY
from relaylite.ir.expr import Function, If, Let, RefCreate, RefRead, Tuple, TupleGetItem, Var, const
from relaylite.ir.types import TensorType


def is_number(t):
    return is_float(t) or is_integer(t)


def has_numeric_axes(t):
    return has_axes(t) and is_number(t)


def has_float_axes(t):
    return has_axes(t) and is_float(t)


def positions(site, shape, size):
    """Indices below `size`, which may repeat."""
    dtype = site.choice(["int32", "int64"])
    return ops.floor_mod(site.expr(TensorType(shape, dtype), 0.15), const(size, dtype))


def of_unknown_size(site, t, share=0.5):
    """An expression of type `t`, whose sizes are sometimes hidden until it runs."""
    value = site.expr(t, share)
    if site.chance(0.7):
        return value
    hidden = Var("hidden", shaped(t, *(ANY if site.chance(0.7) else n for n in t.shape)))
    return Let(hidden, value, hidden)


# Updates


def _updated(site, old, t):
    axis, form = site.randrange(len(t.shape)), site.randrange(4)
    count = site.choice([1, 1, 2, 3])
    if form == 0:
        patch = resized(t, axis, count)
        scatter = site.choice([ops.scatter, ops.scatter_add])
        return scatter(
            old, positions(site, patch.shape, t.shape[axis]), site.expr(patch, 0.3), axis
        )
    if form == 1:
        at, rows = positions(site, (1, count), t.shape[0]), site.expr(resized(t, 0, count), 0.3)
        at = ops.reshape(at, [1, count])  # The first size must be static.
        return ops.scatter_nd(old, at, rows, site.choice(["update", "add"]))
    if form == 2:  # One element or row, as a loop over cells writes it.
        at = ops.reshape(positions(site, (), t.shape[0]), [1, 1])
        row = ops.take(old, positions(site, (), t.shape[0]), 0) + site.expr(shaped(t), 0.2)
        return ops.scatter_nd(old, at, ops.expand_dims(row, 0), site.choice(["update", "add"]))
    start, step = site.randrange(t.shape[0]), site.randint(1, 2)
    patch = site.expr(resized(t, 0, len(range(start, t.shape[0], step))), 0.3)
    return ops.strided_set(old, patch, [start], [t.shape[0]], [step])


@rule(5, has_numeric_axes)
def update(site, t):
    """The old tensor is dead, or lives on: as itself, in a view, a tuple, a cell or a closure."""
    old, kept, new = Var("old"), Var("kept"), Var("new")
    holder, later = site.choice(
        [
            (Tuple([]), None),
            (old, kept),
            (ops.expand_dims(old, 0), ops.squeeze(kept, [0])),
            (ops.take(old, const(0), 0), kept),
            (ops.strided_slice(old, [0], [1]), kept),
            (Tuple([old]), TupleGetItem(kept, 0)),
            (RefCreate(old), RefRead(kept)),
            (Function([], old), kept()),
        ]
    )
    result = new if later is None else new - later
    body = Let(kept, holder, Let(new, _updated(site, old, t), result))
    return Let(old, of_unknown_size(site, t, 0.4), body)


@rule(2, has_numeric_axes)
def updates_in_a_loop(site, t):
    loop, count, table = Var("sweep"), Var("count", INT), site.variable(t)
    inner = site.child(0.6, [table])
    again = loop(count - const(1), _updated(inner, table.expr, t))
    body = If(ops.less_equal(count, const(0)), table.expr, again)
    function = Function([count, table.expr], body, site.world.blurred(site, t))
    return Let(loop, function, loop(small_count(site), site.expr(t, 0.3)))


# Reads


@rule(2, has_axes)
def gathered(site, t):
    axis, size = site.randrange(len(t.shape)), site.randint(1, 4)
    if site.chance(0.5):
        source = of_unknown_size(site, resized(t, axis, size))
        return ops.gather(source, axis, positions(site, t.shape, size))
    source = of_unknown_size(site, shaped(t, size, size, *t.shape[1:]))
    return ops.gather_nd(source, positions(site, (2, t.shape[0]), size), index_rank=2)


@rule(1, has_axes)
def spread(site, t):
    """Part of a padded, tiled or repeated tensor."""
    axis, source = site.randrange(len(t.shape)), of_unknown_size(site, t, 1)
    widths = [(1, 1) if each == axis else (0, 0) for each in range(len(t.shape))]
    larger = site.choice(
        [
            ops.nn.pad(source, widths, 1, site.choice(["constant", "edge"])),
            ops.tile(source, [1 + before for before, _ in widths]),
            ops.repeat(source, 2, axis),
        ]
    )
    return ops.strided_slice(larger, [1], [1 + t.shape[axis]], axes=[axis])


@rule(1, lambda t: is_number(t) and len(t.shape) < 3)
def summed_over_a_range(site, t):
    """Its length, which may be zero, depends on a value."""
    steps = ops.arange(const(0), small_count(site), const(1), dtype="int32")
    return ops.sum(ops.take(site.expr(with_axis(t, 0, 3), 0.8), steps, axis=0), axis=0)


# Along any axis


@rule(3, has_float_axes)
def along_an_axis(site, t):
    axis, x = site.randrange(len(t.shape)), of_unknown_size(site, t, 1)
    return site.choice(
        [
            ops.cumsum(x, axis, exclusive=site.chance(0.3)) / const(t.shape[axis], t.dtype),
            ops.sort(x, axis, site.chance(0.5)),
            ops.nn.softmax(x, axis),
            ops.nn.log_softmax(x, axis),
            x - ops.logsumexp(x, [axis], keepdims=True),
            x * ops.variance(x, [axis], keepdims=True),
            ops.logaddexp(x, ops.reverse(x, axis)),
        ]
    )


@rule(2, lambda t: is_float(t) and len(t.shape) < 3)
def reduced_anywhere(site, t):
    axis = site.randint(0, len(t.shape))
    x = of_unknown_size(site, with_axis(t, axis, site.randint(1, 4)), 1)
    if site.chance(0.2):
        return ops.sum(ops.topk(x, 1, axis, "values"), [axis])
    return site.choice([ops.logsumexp, ops.prod, ops.min, ops.max, ops.mean])(x, [axis])


@rule(2, lambda t: is_integer(t) and len(t.shape) < 3)
def ranked(site, t):
    axis = site.randint(0, len(t.shape))
    if axis < len(t.shape) and site.chance(0.5):
        x = of_unknown_size(site, t, 1)
        return site.choice([ops.cumsum(x, axis), ops.argsort(x, axis).astype(t.dtype)])
    x = of_unknown_size(site, with_axis(t, axis, site.randint(1, 4)), 1)
    return site.choice([ops.argmax, ops.argmin])(x, [axis]).astype(t.dtype)


@rule(1, lambda t: is_float(t) and len(t.shape) == 2)
def windows(site, t):
    """The matrix is an image of one channel."""
    image = ops.reshape(of_unknown_size(site, t, 0.6), [1, 1, *t.shape])
    if site.chance(0.5):
        kernel = ops.reshape(site.expr(shaped(t, 3, 2), 0.3), [1, 1, 3, 2])
        return ops.reshape(ops.nn.conv2d(image, kernel, padding=[1, 1, 1, 0]), t.shape)
    pool = site.choice([ops.nn.max_pool2d, ops.nn.avg_pool2d])
    return ops.reshape(pool(image, pool_size=[2, 3], padding=[0, 1, 1, 1]), t.shape)


# float16


@rule(25, lambda t: is_float(t) and math.prod(t.shape) <= 64)
def through_half(site, t):
    """Arithmetic on quarters of small integers, which float16 holds exactly."""
    if not site.world.has_half:
        return None

    def quarters():
        return positions(site, t.shape, 4).astype("float16") * const(np.float16(0.25), "float16")

    a, b = quarters(), quarters()
    options = [a + b, a * b - a, ops.maximum(a, -b), ops.where(a < b, a, b), a + ops.max(b)]
    if t.shape:
        options += [ops.cumsum(a, -1), a - ops.sum(b, [0]), ops.sort(a)]
    if len(t.shape) == 2:
        options.append(ops.max(ops.nn.dense(a, b), [1], keepdims=True) - a)
    return ops.tanh(site.choice(options).astype(t.dtype))
