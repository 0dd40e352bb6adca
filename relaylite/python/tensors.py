"""Numbers and arrays as operands: conversion, promotion, sizes and shapes."""

import operator
from collections.abc import Callable, Sequence
from enum import Enum
from functools import reduce
from typing import Any

import numpy as np

from relaylite.ir.dims import ANY
from relaylite.ir.types import TensorType
from relaylite.python.constants import class_name, class_of, computed, constant, is_constant
from relaylite.python.context import Context, scalar, tensor_of
from relaylite.python.errors import Raises, Refusal
from relaylite.python.kinds import common_dtype, number_kind
from relaylite.python.library import arrays
from relaylite.python.packing import LENGTH_BITS
from relaylite.python.values import (
    Box,
    Chain,
    Fields,
    Static,
    Tensor,
    Value,
    View,
    as_value,
    copy_identity,
    is_box,
    is_tuple,
)

#: The size of an axis.
Size = int | Tensor


def as_operand(known: Any) -> Any:
    """A member of an `IntEnum` computes as its integer."""
    return int(known) if isinstance(known, Enum) and isinstance(known, int) else known


def is_numeric(value: Value) -> bool:
    if isinstance(value, Static):
        return number_kind(as_operand(value.value)) is not None
    return isinstance(value, Tensor) or is_box(value, np.ndarray)


def tensor(cx: Context, given: Any) -> Tensor:
    """A number or an array, or what `np.asarray` makes of a sequence."""
    value = cx.decided(given)
    if isinstance(value, Static) and (kind := number_kind(as_operand(value.value))):
        return scalar(as_operand(value.value), kind.dtype, kind.weak)
    content = cx.read(value) if isinstance(value, Box) else value
    if isinstance(content, Tensor):
        return content
    if isinstance(content, Chain):
        made = cx.path.opened.get(content) or cx.call(arrays.array_of_list, value)
        cx.path.opened[content] = made  # It may be a choice, and then we are asked again.
        return tensor(cx, made)
    if isinstance(content, Fields) and (is_tuple(content) or content.cls in (list, range)):
        if is_constant(cx, value):
            data = computed(np.array, constant(cx, value))
            return scalar(data, checked_dtype(data.dtype))
        if content.cls is range:
            return tensor(cx, cx.call(np.arange, *content.items))
        return cx.op("stack", promoted(cx, [strong(tensor(cx, x)) for x in content.items]), axis=0)
    if isinstance(value, Static) and isinstance(value.value, complex | np.generic | np.ndarray):
        checked_dtype(np.asarray(value.value).dtype)
    raise Raises(TypeError, f"expected a number or an array, got {class_name(value)}")


def checked_dtype(dtype: Any) -> str:
    found = computed(np.dtype, dtype)
    if found.kind not in "biuf" or found.itemsize > 8:
        raise Refusal(f"values of dtype {found} are not supported", "use real numbers")
    return str(found.name)


def strong(x: Tensor) -> Tensor:
    return Tensor(x.expr, x.type) if x.weak else x


def weak(x: Tensor, bits: int = 63) -> Tensor:
    return Tensor(x.expr, x.type, True, bits)


def cast(cx: Context, x: Tensor, dtype: str) -> Tensor:
    return x if x.dtype == dtype else cx.op("cast", x, dtype=dtype)


def require_fit(cx: Context, x: Tensor, dtype: str) -> None:
    """Raise if `x` is a Python integer that an integer `dtype` cannot hold, as NumPy 2 does."""
    if not x.weak or x.dtype != "int64" or dtype == "int64" or np.dtype(dtype).kind not in "iu":
        return
    low, high = np.iinfo(dtype).min, min(np.iinfo(dtype).max, 2**63 - 1)
    if x.data is None or not low <= x.data <= high:
        within = cx.op("greater_equal", x, int64(low)), cx.op("less_equal", x, int64(high))
        message = f"Python integer {{}} out of bounds for {dtype}"
        cx.check(cx.op("logical_and", *within), OverflowError, message, x)


def is_float(x: Tensor) -> bool:
    return x.dtype.startswith("float")


def promoted(cx: Context, operands: Sequence[Tensor], *, real: bool = False) -> list[Tensor]:
    """Operands in the dtype in which NumPy computes with them, which is a float's if `real`."""
    dtype = common_dtype((x.dtype, x.weak) for x in operands)
    if real and not dtype.startswith("float"):
        dtype = "float64"
    return [cast(cx, x, dtype) for x in operands]


def elementwise(cx: Context, name: str, *operands: Any, real: bool = False) -> Tensor:
    given = [tensor(cx, x) for x in operands]
    alike = promoted(cx, given, real=real)
    for x in given:
        require_fit(cx, x, alike[0].dtype)
    return cx.op(name, *alike)


def as_bool(cx: Context, x: Tensor) -> Tensor:
    return x if x.dtype == "bool" else cx.op("not_equal", x, scalar(0, x.dtype))


def integer(cx: Context, given: Any) -> Size:
    """What `operator.index` gives."""
    value = cx.decided(given)
    if is_numeric(value):
        x = tensor(cx, value)
        cx.rely_on_class(value)
        if not x.rank and not is_float(x):
            return int(x.data) if x.data is not None else weak(cast(cx, x, "int64"), x.bits)
    raise Raises(TypeError, f"'{class_name(value)}' object cannot be interpreted as an integer")


def int64(size: Size) -> Tensor:
    return size if isinstance(size, Tensor) else scalar(size, "int64", True)


def count(cx: Context, name: str, left: Size, right: Size) -> Size:
    """Arithmetic on sizes and positions, which cannot overflow."""
    result = cx.op(name, int64(left), int64(right))
    return weak(result, LENGTH_BITS) if result.data is None else int(result.data)


# Shapes


def size_at(cx: Context, x: Tensor, axis: int) -> Size:
    size = x.shape[axis]
    if isinstance(size, int):
        return int(size)
    sizes = cx.op("shape_of", x, dtype="int64")
    return weak(cx.op("take", sizes, int64(axis % x.rank)), LENGTH_BITS)


def sizes_of(cx: Context, x: Tensor, start: int = 0) -> list[Size]:
    return [size_at(cx, x, axis) for axis in range(start, x.rank)]


def product(cx: Context, sizes: Sequence[Size]) -> Size:
    return reduce(lambda a, b: count(cx, "multiply", a, b), sizes) if sizes else 1


def shape_given(cx: Context, given: Any) -> list[Size]:
    """A shape that is written as an integer or a sequence of them."""
    value = cx.decided(given)
    content = cx.read(value) if isinstance(value, Box) else value
    if isinstance(content, Tensor) and content.rank == 1 and isinstance(content.shape[0], int):
        return [integer(cx, cx.op("take", content, int64(n))) for n in range(content.shape[0])]
    if isinstance(content, Chain) or class_of(value) is range:
        return list(constant(cx, value, "the number of axes"))
    return [integer(cx, x) for x in (content.items if isinstance(content, Fields) else [value])]


def axis_given(cx: Context, given: Any, rank: int) -> int:
    axis = computed(operator.index, constant(cx, given, "an axis"))
    if not -rank <= axis < rank:
        raise Raises(ValueError, f"axis {axis} is out of bounds for array of dimension {rank}")
    return int(axis % rank)


def axes_given(cx: Context, given: Any, rank: int) -> list[int]:
    axes = [axis_given(cx, int(axis), rank) for axis in np.ravel(constant(cx, given, "an axis"))]
    if len(set(axes)) < len(axes):
        raise Raises(ValueError, "repeated axis")
    return axes


def claimed(cx: Context, x: Tensor, sizes: Sequence[Any]) -> Tensor:
    """`x`, known to have those of `sizes` that are numbers."""
    shape = [
        s if isinstance(s, int) and s >= 0 else own for s, own in zip(sizes, x.shape, strict=True)
    ]
    of = TensorType(shape, x.dtype)
    return x if of is x.type else tensor_of(cx.bind(x.expr, of))


def vector(cx: Context, sizes: Sequence[Size]) -> Tensor:
    return cx.op("stack", [int64(size) for size in sizes], axis=0)


def shaped(cx: Context, name: str, *operands: Tensor, sizes: Sequence[Size], **rest: Any) -> Tensor:
    """Call an operator that takes a shape, or its `dyn.` form."""
    if all(isinstance(size, int) for size in sizes):
        key = "newshape" if name == "reshape" else "shape"
        return cx.op(name, *operands, **{key: sizes}, **rest)
    return claimed(cx, cx.op(f"dyn.{name}", *operands, vector(cx, sizes), **rest), sizes)


def reshaped(cx: Context, x: Tensor, sizes: Sequence[Size]) -> Tensor:
    if any(isinstance(size, int) and size < -1 for size in sizes):
        raise Raises(ValueError, "negative dimensions not allowed")
    if x.rank == len(sizes) == 1 and sizes[0] == -1:
        return x
    return shaped(cx, "reshape", x, sizes=sizes, allowzero=True)


def broadcast(cx: Context, x: Tensor, sizes: Sequence[Size]) -> Tensor:
    return x if list(x.shape) == list(sizes) else shaped(cx, "broadcast_to", x, sizes=sizes)


def broadcast_together(cx: Context, operands: Sequence[Tensor]) -> list[Tensor]:
    first = operands[0]
    if all(x.shape == first.shape and ANY not in x.shape for x in operands) or len(operands) == 1:
        return list(operands)
    like = reduce(lambda a, b: cx.op("add", a, b), [cast(cx, x, first.dtype) for x in operands])
    return [cx.op("broadcast_to_like", x, like) for x in operands]


def with_axes(cx: Context, x: Tensor, axis: int, number: int = 1) -> Tensor:
    return cx.op("expand_dims", x, axis=axis, num_newaxis=number) if number else x


def transposed(cx: Context, x: Tensor, axes: Sequence[int]) -> Tensor:
    return x if list(axes) == list(range(x.rank)) else cx.op("transpose", x, axes=axes)


def arange(cx: Context, length: Size, dtype: str = "int64") -> Tensor:
    stop = length if isinstance(length, int) else None
    bounds = int64(0), int64(length), int64(1)
    return cx.op("arange", *bounds, start=0, stop=stop, step=1, dtype=dtype)


# Arrays that share memory


def view(
    cx: Context,
    base: Value,
    get: Callable[[Tensor], Tensor],
    put: Callable[[Tensor, Tensor], Tensor],
) -> Value:
    """The array that shows what `get` gives of `base`, and writes to it through `put`."""
    whole = tensor(cx, base)
    part = get(whole)
    base = cx.decided(base)
    if not is_box(base, np.ndarray):
        return as_value(part)
    assert isinstance(base, Box)
    return Box(np.ndarray, part, View(base, whole, get, put))


def possible_view(cx: Context, base: Any, content: Tensor) -> Value:
    """An array that may or may not share memory with `base`, as a reshaped one does."""
    base = cx.decided(base)
    if not is_box(base, np.ndarray):
        return as_value(content)
    assert isinstance(base, Box)
    copy_identity([made := Box(np.ndarray, content)], [base.root])
    return made
