"""Rules for tensors, weighted towards what the VM defers, batches, views or updates in place.

No rule can fail at run time, and none turns a rounding error into a jump: floats are compared
only with fresh random numbers, and are never cast to integers.
"""

import math

import numpy as np

from fuzzer.sites import rule
from fuzzer.world import BOOL, INT, is_bool, is_float, is_integer, is_tensor, random_array
from relaylite import ops
from relaylite.ir.expr import Let, Var, const
from relaylite.ir.types import TensorType


def shaped(t, *shape):
    return TensorType(shape, t.dtype)


def resized(t, axis, size):
    return shaped(t, *t.shape[:axis], size, *t.shape[axis + 1 :])


def with_axis(t, axis, size):
    return shaped(t, *t.shape[:axis], size, *t.shape[axis:])


def has_axes(t):
    return is_tensor(t) and len(t.shape) > 0


def is_float_matrix(t):
    return is_float(t) and len(t.shape) == 2


def constant(site, t):
    return const(random_array(site, t), t.dtype)


def broadcastable(site, t):
    """`t`, or a type that broadcasts to it."""
    if site.chance(0.6):
        return t
    kept = t.shape[site.randint(0, len(t.shape)) :]
    return shaped(t, *(1 if site.chance(0.2) else size for size in kept))


def converted(site, binding, t):
    """A tensor of type `t` made of the elements of another of the same dtype."""
    source, count = binding.type.shape, math.prod(binding.type.shape)
    if count == math.prod(t.shape) and t.shape:
        return ops.reshape(binding.use(), t.shape)
    if source == t.shape[len(t.shape) - len(source) :]:
        return ops.broadcast_to(binding.use(), t.shape)
    if source[1:] == t.shape:
        return ops.take(binding.use(), const(site.randrange(source[0])), axis=0)
    positions = np.reshape(site.choices(range(count), k=math.prod(t.shape)), t.shape)
    return ops.take(binding.use(), const(positions, "int32"))


def small_count(site):
    """An int32 from 0 to 3, known either at once or only at run time."""
    if site.chance(0.4):
        return const(site.randrange(4))
    return ops.floor_mod(site.expr(INT, 0.1), const(4))


# Element by element

_UNARY = [ops.tanh, ops.tanh, ops.sigmoid, ops.negative, ops.sin, ops.nn.relu, ops.abs, ops.copy]
_UNARY += [ops.annotation.checkpoint, lambda x: ops.exp(ops.tanh(x))]
_UNARY += [lambda x: ops.clip(x, -0.4, 0.6), lambda x: x * x, ops.nn.dropout]
_BINARY = [ops.add, ops.add, ops.add, ops.subtract, ops.multiply, ops.multiply, ops.maximum]


@rule(6, is_float)
def unary(site, t):
    choices = _UNARY + [ops.nn.softmax, ops.nn.log_softmax] * bool(t.shape)
    return site.choice(choices)(site.expr(t, 1))


@rule(12, lambda t: is_float(t) or is_integer(t))
def binary(site, t):
    operands = site.exprs([t, broadcastable(site, t)])
    return site.choice(_BINARY)(*site.sample(operands, 2))


@rule(1, is_float)
def quotient(site, t):
    return site.expr(t) / ops.exp(ops.tanh(site.expr(broadcastable(site, t))))


@rule(3, is_integer)
def integer_quotient(site, t):
    divide = site.choice([ops.divide, ops.floor_divide, ops.mod, ops.floor_mod])
    return divide(site.expr(t, 1), const(site.randint(2, 5), t.dtype))


@rule(14, is_bool)
def comparison(site, t):
    if site.chance(0.5):
        left = TensorType(t.shape, site.world.float)
        compare = site.choice([ops.less, ops.greater])
        return compare(site.expr(left, 1), constant(site, shaped(left)))
    compare = site.choice([ops.less, ops.equal, ops.not_equal, ops.greater_equal])
    return compare(*site.exprs([TensorType(t.shape, "int32"), INT]))


@rule(3, is_bool)
def logic(site, t):
    if site.chance(0.3):
        return ops.logical_not(site.expr(t, 1))
    return site.choice([ops.logical_and, ops.logical_or])(*site.exprs([t, BOOL]))


@rule(1, is_tensor)
def selection(site, t):
    return ops.where(*site.exprs([TensorType(t.shape, "bool"), t, broadcastable(site, t)]))


@rule(1, is_float)
def float_cast(site, t):
    if site.world.is_narrow and site.chance(0.6):
        return ops.cast(ops.tanh(ops.cast(site.expr(t, 1), "float64")), t.dtype)
    return ops.cast(ops.floor_mod(site.expr(TensorType(t.shape, "int32"), 1), const(3)), t.dtype)


@rule(3, is_integer)
def integer_cast(site, t):
    return ops.cast(site.expr(TensorType(t.shape, site.choice(["bool", "int32"])), 1), t.dtype)


@rule(2, is_tensor)
def filled(site, t):
    if site.chance(0.3):
        return ops.full(site.expr(shaped(t), 1), t.shape, t.dtype)
    if not site.world.has_zeros:
        return ops.ones_like(site.expr(t))
    if site.chance(0.5):
        return site.choice([ops.zeros, ops.zeros, ops.ones])(t.shape, t.dtype)
    return site.choice([ops.zeros_like, ops.zeros_like, ops.ones_like])(site.expr(t))


@rule(4, is_float)
def update_and_use_again(site, t):
    """A value that is added to, and is then still needed: as itself, or through a view."""
    old, new = site.variable(t, annotated=False), site.variable(t, annotated=False)
    kept = Var("kept")
    view = ops.reshape(ops.expand_dims(old.expr, 0), t.shape) if t.shape else old.expr
    total = ops.add(*site.sample([old.expr, site.expr(t, 0.4, [old])], 2))
    combined = site.choice([ops.multiply, ops.subtract])(new.expr, kept)
    body = Let(kept, site.choice([view, old.expr]), Let(new.expr, total, combined))
    return Let(old.expr, site.expr(t, 0.4), body)


@rule(0.5, is_float)
def large_and_elementwise(site, t):
    """Tensors large enough for the VM to fuse the work on them, some of them read twice."""
    rows = 20_000 // math.prod(t.shape) + site.randint(2, 9)
    ramp = ops.sin(ops.arange(const(rows, t.dtype), dtype=t.dtype))
    ramp = ops.reshape(ramp, [rows, *[1] * len(t.shape)])
    made = [operand * ramp for operand in site.exprs([t, t])]
    for _ in range(site.randint(2, 5)):
        made.append(site.choice(_BINARY)(site.choice(made), site.choice(_UNARY)(made[-1])))
    return ops.sum(ops.take(made[-1], const([1, rows // 2, rows - 1]), axis=0), axis=0)


# Products


def _weight(site, t):
    """Mostly one that other products use too. Some are transposed, or picked from a few."""
    if len(t.shape) == 2 and site.chance(0.15):
        return ops.transpose(_weight(site, shaped(t, *t.shape[::-1])))
    if len(t.shape) == 2 and site.chance(0.15):
        few = shaped(t, 2, *t.shape)
        table = constant(site, few) if site.chance(0.3) else ops.stack(site.exprs([t, t], 0.3), 0)
        return ops.take(table, site.expr(INT, 0.3), axis=0, mode=site.choice(["clip", "wrap"]))
    shared = site.pick(lambda other: other is t)
    return shared.use() if shared and site.chance(0.8) else site.expr(t, 0.3)


@rule(12, is_float_matrix)
def product(site, t):
    rows, columns = t.shape
    inner = site.choice([*site.world.vector.shape * 5, 1, 2])
    if site.chance(0.6):
        data = site.expr(shaped(t, rows, inner), 0.8)
        return ops.nn.dense(data, _weight(site, shaped(t, columns, inner)))
    flip_left, flip_right = site.chance(0.3), site.chance(0.3)
    left = site.expr(shaped(t, *(rows, inner)[:: -1 if flip_left else 1]), 0.8)
    right = _weight(site, shaped(t, *(inner, columns)[:: -1 if flip_right else 1]))
    if site.chance(0.15):
        left, right = ops.expand_dims(left, 0), ops.expand_dims(right, 0)
        batch = ops.nn.batch_matmul(left, right, transpose_a=flip_left, transpose_b=flip_right)
        return ops.reshape(batch, t.shape)
    return ops.nn.matmul(left, right, transpose_a=flip_left, transpose_b=flip_right)


@rule(8, lambda t: is_float(t) and len(t.shape) == 1)
def vector_product(site, t):
    (inner,) = site.world.vector.shape
    weight, vector = _weight(site, shaped(t, *t.shape, inner)), site.expr(shaped(t, inner), 0.8)
    if site.chance(0.7):
        return ops.reshape(ops.nn.dense(ops.expand_dims(vector, 0), weight), [-1])
    return ops.reshape(ops.nn.matmul(weight, ops.expand_dims(vector, 1)), t.shape)


@rule(1, is_float_matrix)
def biased(site, t):
    axis = site.randrange(2)
    return ops.nn.bias_add(*site.exprs([t, shaped(t, t.shape[axis])]), axis=axis)


# Reductions and views


@rule(4, lambda t: (is_float(t) or is_integer(t)) and len(t.shape) < 3)
def reduction(site, t):
    reduce = site.choice([ops.sum, ops.sum, ops.max, ops.mean if is_float(t) else ops.min])
    if not t.shape:
        return reduce(site.expr(shaped(t, *site.choice(site.world.floats).shape), 1))
    if t.shape[0] == 1:
        return reduce(site.expr(resized(t, 0, site.randint(1, 4)), 1), axis=0, keepdims=True)
    axis = site.choice([0, 0, len(t.shape)])
    return reduce(site.expr(with_axis(t, axis, site.randint(1, 4)), 1), axis=axis)


@rule(3, has_axes)
def rearranged(site, t):
    form, mirrored = site.randrange(4), shaped(t, *reversed(t.shape))
    if form == 0:
        return ops.transpose(site.expr(mirrored, 1))
    if form == 1:
        return ops.reverse(site.expr(t, 1), site.randrange(len(t.shape)))
    return ops.reshape(
        site.expr(site.choice([mirrored, shaped(t, math.prod(t.shape))]), 1), t.shape
    )


@rule(3, has_axes)
def part(site, t):
    axis = site.randrange(len(t.shape))
    size, start = t.shape[axis], site.randrange(2)
    whole = site.expr(resized(t, axis, 2 * size), 1)
    if site.chance(0.4):
        step = site.randint(1, 2)
        end = min(start + step * size, 2 * size)
        return ops.strided_slice(whole, [start], [end], [step], axes=[axis])
    halves = ops.split(whole, site.choice([2, [size]]), axis)
    both = site.chance(0.5) and not is_bool(t)
    return halves[0] + halves[1] if both else halves[start]


@rule(3, has_axes)
def joined(site, t):
    axis = site.randrange(len(t.shape))
    size = t.shape[axis]
    if size <= 3 and site.chance(0.5):
        return ops.stack(
            site.exprs([shaped(t, *t.shape[:axis], *t.shape[axis + 1 :])] * size), axis
        )
    first = site.choice([size // 2, 1]) or 1
    return ops.concatenate(
        site.exprs([resized(t, axis, n) for n in (first, size - first) if n]), axis
    )


@rule(4, is_tensor)
def looked_up(site, t):
    """Rows of a table, at indices that may repeat or lie outside it."""
    split = site.choice([0, 0, min(1, len(t.shape))]) if len(t.shape) < 2 else 1
    indices = TensorType(t.shape[:split], site.choice(["int32", "int32", "int64"]))
    table = shaped(t, site.choice([*site.world.vector.shape, 3]), *t.shape[split:])
    mode = site.choice(["clip", "wrap"])
    return ops.take(_weight(site, table), site.expr(indices, 0.3), axis=0, mode=mode)


@rule(0.5, has_axes)
def shaped_at_run_time(site, t):
    flat, model = site.exprs([shaped(t, math.prod(t.shape)), t])
    if site.chance(0.5):
        return ops.reshape_like(flat, model)
    return ops.reshape(flat, ops.shape_of(model))
