"""Operators that make a tensor from a shape or a few scalars, or measure one."""

import math
from typing import Any

import numpy as np

import relaylite.ops as ops
from relaylite.ir.attrs import Schema
from relaylite.ir.dims import ANY, Shape
from relaylite.ir.dtypes import is_float
from relaylite.ir.errors import OperandError
from relaylite.ir.expr import Call, Constant, Expr, const
from relaylite.ir.op import Op
from relaylite.ir.tensor import Array
from relaylite.ir.types import TensorType
from relaylite.ops import fields, shapes
from relaylite.ops.limiting import with_room
from relaylite.ops.registry import Contributions, OpPattern, converted, defop
from relaylite.ops.shapes import sizes_in
from relaylite.ops.unary import unary

INIT_ATTRS = Schema("relay.attrs.InitOpAttrs", shape=fields.dims(), dtype=fields.dtype())


def shaped_call(name: str, *operands: Expr, shape: Any, **attributes: Any) -> Call:
    """Call an operator that has a shape attribute, or its `dyn.` form if the shape is computed."""
    if fields.is_dynamic(shape):
        return Op.get(f"dyn.{name}").call(*operands, shape, **attributes)
    return Op.get(name).call(*operands, shape=shape, **attributes)


def zeros(shape: Any, dtype: Any = "float32") -> Call:
    """A tensor of zeros."""
    return shaped_call("zeros", shape=shape, dtype=dtype)


def ones(shape: Any, dtype: Any = "float32") -> Call:
    """A tensor of ones."""
    return shaped_call("ones", shape=shape, dtype=dtype)


def _define_filled(name: str, make: Any, fill: int) -> None:
    defop(
        name,
        f"A tensor of {name}.",
        operands="",
        level=3,
        pattern=OpPattern.ELEMWISE,
        schema=INIT_ATTRS,
        type_rule=lambda shape, dtype: TensorType(shapes.given_shape(shape), dtype or "float32"),
        reference=lambda shape, dtype: make(shape, dtype or "float32"),
        gradient=None,
        fill=fill,
        expansion=lambda shape, dtype: full(const(fill, dtype or "float32"), shape),
    )
    defop(
        f"dyn.{name}",
        f"A tensor of {name}, of a computed shape.",
        operands="shape",
        level=3,
        schema=INIT_ATTRS,
        type_rule=lambda sizes, shape, dtype: TensorType(
            shapes.dynamic_shape(sizes), dtype or "float32"
        ),
        reference=lambda sizes, shape, dtype: make(
            with_room(sizes_in(sizes), dtype or "float32"), dtype or "float32"
        ),
        gradient=None,
        sizing="shape",
    )


_define_filled("zeros", np.zeros, 0)
_define_filled("ones", np.ones, 1)
zeros_like = unary(
    "zeros_like", "Zeros of the operand's type.", np.zeros_like, None, shape_only="data", fill=0
)
ones_like = unary(
    "ones_like",
    "Ones of the operand's type.",
    np.ones_like,
    None,
    shape_only="data",
    fill=1,
    expansion=lambda x: full_like(x, shapes.scalar(1, x)),
)


def full(fill_value: Expr, shape: Any = (), dtype: Any = "") -> Call:
    """A tensor filled with a scalar, whose dtype it has unless another is given."""
    return shaped_call("full", fill_value, shape=shape, dtype=dtype)


def full_like(data: Expr, fill_value: Expr) -> Call:
    """A tensor of the type of `data`, filled with a scalar."""
    return _FULL_LIKE.call(data, fill_value)


def _full_type(fill: TensorType, shape: Shape | None, dtype: str) -> TensorType:
    shapes.check_rank(fill, 0, "fill_value")
    return TensorType(shapes.given_shape(shape), dtype or fill.dtype)


def total_for(dy: Expr, x: Expr) -> Expr:
    """The gradient of a scalar `x` that was converted and copied into every element."""
    return ops.reshape_like(ops.cast_like(ops.sum(dy), x), x)


defop(
    "full",
    "A tensor filled with a scalar.",
    operands="fill_value",
    level=3,
    schema=INIT_ATTRS,
    type_rule=_full_type,
    reference=lambda fill, shape, dtype: np.full(shape, fill),
    gradient=lambda dy, y, fill, **_: [total_for(dy, fill)],
    converts=True,
)
defop(
    "dyn.full",
    "A tensor of a computed shape, filled with a scalar.",
    operands="fill_value shape",
    level=3,
    schema=INIT_ATTRS,
    type_rule=lambda fill, sizes, shape, dtype: _full_type(
        fill, shapes.dynamic_shape(sizes), dtype
    ),
    reference=lambda fill, sizes, **_: np.full(with_room(sizes_in(sizes), fill.dtype), fill),
    gradient=lambda dy, y, fill, sizes, **_: [total_for(dy, fill), None],
    sizing="shape",
)
_FULL_LIKE = defop(
    "full_like",
    "A tensor of another's type, filled with a scalar.",
    operands="data fill_value",
    level=3,
    type_rule=lambda data, fill: _full_type(fill, data.shape, data.dtype),
    reference=lambda data, fill: np.full(data.shape, fill),
    gradient=lambda dy, y, data, fill: [None, total_for(dy, fill)],
    shape_only="data",
    converts=True,
)


def arange(start: Any, stop: Any = None, step: Any = None, dtype: Any = "float32") -> Call:
    """Evenly spaced values from `start` up to, but not including, `stop`.

    The length is static if all three bounds are constants. One bound alone is the stop.
    """
    if stop is None:
        start, stop = 0, start
    bounds = [
        bound if isinstance(bound, Expr) else const(bound, dtype)
        for bound in (start, stop, 1 if step is None else step)
    ]
    return _ARANGE.call(*bounds, start=bounds[0], stop=bounds[1], step=bounds[2], dtype=dtype)


def _known_bound(value: Any) -> Any:
    if isinstance(value, Expr) and not isinstance(value, Constant):
        return None
    return np.asarray(value).item() + 0  # the sum refuses anything but a number


def _arange_length(start: float, stop: float, step: float) -> int:
    if step == 0 or not math.isfinite((stop - start) / step):
        raise OperandError(f"cannot count from {start} to {stop} in steps of {step}")
    if isinstance(start + stop + step, int):
        return max(0, int(-((start - stop) // step)))
    return max(0, math.ceil((stop - start) / step))


def _arange_type(*bounds: TensorType, start: Any, stop: Any, step: Any, dtype: str) -> TensorType:
    for name, bound in zip(("start", "stop", "step"), bounds, strict=True):
        shapes.check_single(bound, name)
    length = ANY if None in (start, stop, step) else _arange_length(start, stop, step)
    if isinstance(length, int) and length:
        _check_range(start, step, length, dtype or "float32")
    return TensorType((length,), dtype or "float32")


def _check_range(start: float, step: float, length: int, dtype: str) -> None:
    shapes.check_holds(dtype, [int(start), int(start + (length - 1) * step)], "the value")


def _arange_measure(start: Expr, stop: Expr, step: Expr, /, **_: Any) -> Expr:
    """The length. It is not finite if there is none."""
    are_whole = not any(is_float(shapes.type_of(x).dtype) for x in (start, stop, step))
    first, last = (_as_scalar(x, "int64" if are_whole else "float64") for x in (start, stop))
    steps = ops.cast(last - first, "float64") / _as_scalar(step, "float64")
    return ops.where(ops.isfinite(steps), ops.maximum(ops.ceil(steps), const(0, "float64")), steps)


def _as_scalar(single: Expr, dtype: str) -> Expr:
    return ops.cast(ops.reshape(single, ()) if shapes.rank_of(single) else single, dtype)


def _arange(first: Array, limit: Array, stride: Array, /, dtype: str, **_: Any) -> Any:
    start, stop, step = first.item(), limit.item(), stride.item()
    (length,) = with_room([_arange_length(start, stop, step)], "int64")
    if length:
        _check_range(start, step, length, dtype or "float32")
    return start + np.arange(length) * step


def _arange_gradient(
    dy: Expr, y: Expr, start: Expr, stop: Expr, step: Expr, /, **_: Any
) -> Contributions:
    counts = ops.cast_like(ops.reshape_like(arange(ndarray_size(y, "int64"), dtype="int64"), y), y)
    return [total_for(dy, start), None, total_for(dy * counts, step)]


_BOUND = fields.boxed(None, _known_bound, "a scalar")
_ARANGE = defop(
    "arange",
    "Evenly spaced values.",
    operands="start stop step",
    level=3,
    pattern=OpPattern.OPAQUE,
    schema=Schema(
        "relay.attrs.ArangeAttrs", start=_BOUND, stop=_BOUND, step=_BOUND, dtype=fields.dtype()
    ),
    type_rule=_arange_type,
    reference=_arange,
    gradient=_arange_gradient,
    sizing="start stop step",
    measure=_arange_measure,
    widens=True,
)


def one_hot(
    indices: Expr, on_value: Expr, off_value: Expr, depth: Any, axis: int, dtype: Any
) -> Call:
    """Add an axis of size `depth`, holding `on_value` at each index and `off_value` elsewhere."""
    if fields.is_dynamic(depth):
        return _DYN_ONE_HOT.call(indices, on_value, off_value, depth, axis=axis, dtype=dtype)
    depth = fields.literal(depth)
    return _ONE_HOT.call(indices, on_value, off_value, depth=depth, axis=axis, dtype=dtype)


def _one_hot_type(
    indices: TensorType, on: TensorType, off: TensorType, *, depth: Any, axis: int, dtype: str
) -> TensorType:
    shapes.check_rank(on, 0, "on_value")
    shapes.check_rank(off, 0, "off_value")
    shapes.check_at_least(0, [depth], "depth")
    axis = shapes.axis_index(axis, len(indices.shape) + 1)
    return TensorType((*indices.shape[:axis], depth, *indices.shape[axis:]), dtype or on.dtype)


def _dyn_one_hot_type(
    indices: TensorType, on: TensorType, off: TensorType, size: TensorType, **attributes: Any
) -> TensorType:
    shapes.check_count(size, "depth")
    return _one_hot_type(indices, on, off, **{**attributes, "depth": ANY})


def _one_hot(indices: Array, on: Array, off: Array, *, depth: int, axis: int, dtype: str) -> Any:
    with_room((*indices.shape, depth), dtype or on.dtype)
    hot = np.moveaxis(indices[..., None] == np.arange(depth), -1, axis)
    return np.where(hot, *(converted(x, dtype or on.dtype.name) for x in (on, off)))


def _one_hot_expansion(
    indices: Expr, on: Expr, off: Expr, *, depth: int, axis: int, dtype: str
) -> Expr:
    rank = shapes.rank_of(indices)
    axis, wide = (
        axis % (rank + 1),
        "float64" if is_float(shapes.type_of(indices).dtype) else "int64",
    )
    classes = ops.expand_dims(arange(depth, dtype=wide), 1, rank - axis)
    hot = ops.equal(ops.expand_dims(ops.cast(indices, wide), axis), classes)
    return ops.where(hot, *(ops.cast(x, dtype or shapes.type_of(on).dtype) for x in (on, off)))


def _one_hot_gradient(
    dy: Expr, y: Expr, indices: Expr, on: Expr, off: Expr, *size: Expr, depth: int, **rest: Any
) -> Contributions:
    count = size[0] if size else depth
    hot = one_hot(indices, const(True), const(False), count, rest["axis"], "bool")
    zero = shapes.scalar(0, y)
    contributions = [
        total_for(ops.where(hot, *choices), value)
        if is_float(shapes.type_of(value).dtype)
        else None
        for value, choices in ((on, (dy, zero)), (off, (zero, dy)))
    ]
    return [None, *contributions, *[None] * len(size)]


_ONE_HOT_ATTRS = Schema(
    "relay.attrs.OneHotAttrs",
    depth=fields.integer(1),
    axis=fields.integer(-1),
    dtype=fields.dtype(),
)
_ONE_HOT = defop(
    "one_hot",
    "Mark each index along a new axis.",
    operands="indices on_value off_value",
    level=10,
    schema=_ONE_HOT_ATTRS,
    type_rule=_one_hot_type,
    reference=_one_hot,
    gradient=_one_hot_gradient,
    expansion=_one_hot_expansion,
)
_DYN_ONE_HOT = defop(
    "dyn.one_hot",
    "Mark each index along a new axis of a computed size.",
    operands="indices on_value off_value depth",
    level=10,
    schema=_ONE_HOT_ATTRS,
    type_rule=_dyn_one_hot_type,
    reference=lambda indices, on, off, size, depth, **rest: _one_hot(
        indices, on, off, depth=size.item(), **rest
    ),
    gradient=_one_hot_gradient,
    sizing="depth",
)


def shape_of(data: Expr, dtype: Any = "int32") -> Call:
    """A tensor's shape, as a vector."""
    return _SHAPE_OF.call(data, dtype=dtype)


def ndarray_size(data: Expr, dtype: Any = "int32") -> Call:
    """The number of elements in a tensor, as a scalar."""
    return _NDARRAY_SIZE.call(data, dtype=dtype)


def _measuring_type(shape: Shape, sizes: Shape, dtype: str) -> TensorType:
    shapes.check_holds(dtype or "int32", sizes, "the size")
    return TensorType(shape, dtype or "int32")


_SHAPE_OF = defop(
    "shape_of",
    "A tensor's shape, as a vector.",
    operands="data",
    level=10,
    pattern=OpPattern.OPAQUE,
    schema=Schema("relay.attrs.ShapeOfAttrs", dtype=fields.dtype()),
    type_rule=lambda data, dtype: _measuring_type((len(data.shape),), data.shape, dtype),
    reference=lambda data, dtype: data.shape,
    gradient=None,
    shape_only="data",
)
_NDARRAY_SIZE = defop(
    "ndarray_size",
    "The number of elements in a tensor.",
    operands="data",
    level=10,
    schema=Schema("relay.attrs.NdarraySizeAttrs", dtype=fields.dtype()),
    type_rule=lambda data, dtype: _measuring_type((), (shapes.size_of(data.shape),), dtype),
    reference=lambda data, dtype: data.size,
    gradient=None,
    shape_only="data",
)
