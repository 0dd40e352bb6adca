"""Making arrays, asking about them, and giving them other shapes."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from relaylite.python import kinds, lists
from relaylite.python.constants import computed, constant
from relaylite.python.context import Context, scalar, tensor_of
from relaylite.python.errors import NeedsConstant, Raises, Refusal
from relaylite.python.iteration import listed
from relaylite.python.library import arrays
from relaylite.python.packing import kind_of
from relaylite.python.table import enter_intrinsic, means
from relaylite.python.tensors import (
    Size,
    arange,
    as_operand,
    axes_given,
    axis_given,
    broadcast,
    cast,
    checked_dtype,
    count,
    integer,
    is_float,
    is_numeric,
    possible_view,
    product,
    promoted,
    reshaped,
    shape_given,
    shaped,
    sizes_of,
    strong,
    tensor,
    transposed,
    view,
    with_axes,
)
from relaylite.python.values import Box, Static, Tensor, Value, is_box, is_none


def new_array(content: Tensor) -> Box:
    """An array even at rank 0, where a bare tensor would be a scalar."""
    return Box(np.ndarray, strong(content))


def _dtype(cx: Context, given: Any, default: str) -> str:
    return default if is_none(given) else checked_dtype(constant(cx, given, "the dtype"))


# Asking


means("np.shape ndarray.shape")(lambda cx, a: tuple(sizes_of(cx, tensor(cx, a))))
means("np.ndim ndarray.ndim")(lambda cx, a: tensor(cx, a).rank)
means("ndarray.dtype")(lambda cx, a: np.dtype(tensor(cx, a).dtype))
means("np.real ndarray.real ndarray.conj")(lambda cx, a: a)
means("np.conj")(lambda cx, a: strong(tensor(cx, a)))


@means("np.size ndarray.size")
def _size(cx: Context, a: Value, axis: Any = None) -> Size:
    sizes = sizes_of(cx, tensor(cx, a))
    return product(cx, sizes) if is_none(axis) else sizes[axis_given(cx, axis, len(sizes))]


@means("np.result_type")
def _result_type(cx: Context, *operands: Value) -> Any:
    found = [
        tensor(cx, x) if is_numeric(cx.decided(x)) else scalar(0, _dtype(cx, x, ""))
        for x in operands
    ]
    return np.dtype(kinds.common_dtype((x.dtype, x.weak) for x in found))


def _leaves(cx: Context, xs: Value) -> list[tuple[int, str]]:
    """The rank and the dtype of each thing that a list may hold, as an array."""
    found, stack = [], [(-1, cx.lattice.settled(kind_of(cx, xs)))]
    while stack:
        depth, kind = stack.pop()
        if isinstance(kind, kinds.Fixed):
            kind = kinds.number_kind(as_operand(kind.value)) or kind
        if isinstance(kind, kinds.Array | kinds.Number):
            found.append((depth + len(getattr(kind, "shape", ())), kind.dtype))
        stack += [(depth + (not isinstance(kind, kinds.OneOf)), part) for part in kind.parts]
    return found or [(0, "float64")]


enter_intrinsic(
    arrays.dtype_of_items, lambda cx, xs: np.result_type(*(d for _, d in _leaves(cx, xs)))
)
enter_intrinsic(arrays.rank_of_items, lambda cx, xs: max(rank for rank, _ in _leaves(cx, xs)))
enter_intrinsic(
    arrays.shares_memory_with, lambda cx, a, part: possible_view(cx, a, tensor(cx, part))
)


# Making


@means("np.array np.copy ndarray.copy")
def _array(
    cx: Context, object: Value, dtype: Any = None, *, copy: Any = True, ndmin: Any = 0
) -> Any:
    if not constant(cx, copy, "copy"):
        return _asarray(cx, object, dtype)
    x = tensor(cx, object)
    x = with_axes(cx, x, 0, max(constant(cx, ndmin, "ndmin") - x.rank, 0))
    return new_array(cast(cx, x, _dtype(cx, dtype, x.dtype)))


@means("np.ascontiguousarray")
def _contiguous(cx: Context, a: Value, dtype: Any = None) -> Value:
    found = _asarray(cx, a, dtype)
    return possible_view(cx, found, tensor(cx, found))


@means("np.asarray np.asanyarray")
def _asarray(cx: Context, a: Value, dtype: Any = None) -> Value:
    x = tensor(cx, a)
    wanted = _dtype(cx, dtype, x.dtype)
    is_same = is_box(cx.decided(a), np.ndarray) and wanted == x.dtype
    return cx.decided(a) if is_same else new_array(cast(cx, x, wanted))


@means("np.fromiter")
def _fromiter(cx: Context, iter: Value, dtype: Value) -> Value:
    return _asarray(cx, listed(cx, iter), dtype)


@means("ndarray.astype np.astype")
def _astype(cx: Context, a: Value, dtype: Value, *, copy: Any = True) -> Any:
    if not constant(cx, copy, "copy"):
        return _asarray(cx, a, dtype)
    return strong(cast(cx, tensor(cx, a), _dtype(cx, dtype, "float64")))


@means("ndarray.tolist")
def _tolist(cx: Context, a: Value) -> Value:
    return cx.call(arrays.nested_lists if tensor(cx, a).rank else np.ndarray.item, a)


def _is_zero(fill: Tensor) -> bool:
    """Whether it is one known zero, and not the negative one."""
    return not fill.rank and fill.data is not None and not any(fill.data.tobytes())


def _filled(cx: Context, sizes: Sequence[Size], fill: Tensor) -> Box:
    if any(isinstance(size, int) and size < 0 for size in sizes):
        raise Raises(ValueError, "negative dimensions are not allowed")
    if _is_zero(fill):
        return new_array(shaped(cx, "zeros", sizes=sizes, dtype=fill.dtype) if sizes else fill)
    return new_array(broadcast(cx, fill, sizes))


@means("np.full")
def _full(cx: Context, shape: Value, fill_value: Any, dtype: Any = None) -> Box:
    fill = tensor(cx, fill_value)
    return _filled(cx, shape_given(cx, shape), cast(cx, fill, _dtype(cx, dtype, fill.dtype)))


@means("np.full_like")
def _full_like(
    cx: Context, a: Value, fill_value: Any, dtype: Any = None, *, shape: Any = None
) -> Box:
    x = tensor(cx, a)
    fill = cast(cx, tensor(cx, fill_value), _dtype(cx, dtype, x.dtype))
    if not is_none(shape) or all(isinstance(size, int) for size in x.shape):
        return _filled(cx, sizes_of(cx, x) if is_none(shape) else shape_given(cx, shape), fill)
    if _is_zero(fill) and fill.dtype == x.dtype:
        return new_array(cx.op("zeros_like", x))
    return new_array(cx.op("broadcast_to_like", fill, x))


def _define_filled(name: str, fill: float) -> None:
    means(f"np.{name}")(lambda cx, shape, dtype=None: _full(cx, shape, fill, dtype))
    means(f"np.{name}_like")(
        lambda cx, a, dtype=None, *, shape=None: _full_like(cx, a, fill, dtype, shape=shape)
    )


_define_filled("zeros", 0.0)
_define_filled("empty", 0.0)
_define_filled("ones", 1.0)


@means("np.arange", folds=True)
def _arange(cx: Context, start: Any, stop: Any = None, step: Any = 1, dtype: Any = None) -> Tensor:
    start, stop = (0, start) if is_none(stop) else (start, stop)
    first, last, stride = promoted(cx, [strong(tensor(cx, x)) for x in (start, stop, step)])
    if is_float(first):
        steps = cx.op("ceil", cx.op("divide", cx.op("subtract", last, first), stride))
        second, wanted = cx.op("add", first, stride), _dtype(cx, dtype, first.dtype)
        if np.dtype(wanted).kind in "iu":
            first, second = cast(cx, first, "int64"), cast(cx, second, "int64")
        stride = cx.op("subtract", second, first)  # as NumPy rounds it
        size = integer(cx, cast(cx, steps, "int64"))
    else:
        a, b, by = (integer(cx, x) for x in (first, last, stride))
        size = count(cx, "subtract", b, a) if a != 0 else b
        if by != 1:
            size = count(
                cx, "subtract", 0, count(cx, "floor_divide", count(cx, "subtract", a, b), by)
            )
    found = arange(cx, count(cx, "maximum", size, 0), first.dtype)
    found = found if stride.data == 1 else cx.op("multiply", found, stride)
    found = found if first.data == 0 else cx.op("add", found, first)
    return cast(cx, found, _dtype(cx, dtype, found.dtype))


# Reshaping


@means("np.reshape")
def _reshape(cx: Context, a: Value, shape: Any, order: Any = "C") -> Value:
    return possible_view(cx, a, _in_order(cx, tensor(cx, a), shape_given(cx, shape), order))


def _in_order(cx: Context, x: Tensor, sizes: Sequence[Size], order: Any) -> Tensor:
    letter = constant(cx, order, "the order")
    computed(np.ravel, (), letter)
    if letter in (None, "C", "c"):
        return strong(reshaped(cx, x, sizes))
    if letter not in ("F", "f"):
        raise Refusal(f"order {letter!r} depends on the layout in memory", "use 'C' or 'F'")
    backwards = reshaped(cx, transposed(cx, x, range(x.rank)[::-1]), sizes[::-1])
    return strong(transposed(cx, backwards, range(len(sizes))[::-1]))


@means("ndarray.reshape")
def _reshape_method(cx: Context, a: Value, *shape: Value, order: Any = "C") -> Value:
    return _reshape(cx, a, shape[0] if len(shape) == 1 else shape, order)


means("np.ravel ndarray.ravel ndarray.flat")(lambda cx, a, order="C": _reshape(cx, a, -1, order))
means("ndarray.flatten")(lambda cx, a, order="C": _in_order(cx, tensor(cx, a), [-1], order))


@means("np.expand_dims")
def _expand_dims(cx: Context, a: Value, axis: Value) -> Value:
    x = strong(tensor(cx, a))
    for n in sorted(axes_given(cx, axis, x.rank + np.size(constant(cx, axis, "an axis")))):
        x = with_axes(cx, x, n)
    return possible_view(cx, a, x)


@means("np.squeeze ndarray.squeeze")
def _squeeze(cx: Context, a: Value, axis: Any = None) -> Value:
    x = tensor(cx, a)
    if not is_none(axis):
        axes = axes_given(cx, axis, x.rank)
    else:
        axes = [n for n, size in enumerate(x.shape) if size == 1]
        if not all(isinstance(size, int) for size in x.shape):
            raise NeedsConstant("the rank would depend on sizes that vary", "name the axis")
    return possible_view(cx, a, cx.op("squeeze", x, axis=axes) if axes else x)


@means("np.broadcast_to")
def _broadcast_to(cx: Context, array: Value, shape: Value) -> Value:
    return possible_view(
        cx, array, strong(broadcast(cx, tensor(cx, array), shape_given(cx, shape)))
    )


def _permuted(cx: Context, a: Value, order: Sequence[int]) -> Value:
    back = [int(axis) for axis in np.argsort(order)]
    return view(cx, a, lambda x: transposed(cx, x, order), lambda _, x: transposed(cx, x, back))


@means("np.transpose np.permute_dims ndarray.T")
def _transpose(cx: Context, a: Value, axes: Any = None) -> Value:
    rank = tensor(cx, a).rank
    order = list(range(rank))[::-1] if is_none(axes) else axes_given(cx, axes, rank)
    if len(order) != rank:
        raise Raises(ValueError, "axes don't match array")
    return _permuted(cx, a, order)


@means("ndarray.transpose")
def _transpose_method(cx: Context, a: Value, *axes: Value) -> Value:
    return _transpose(cx, a, axes[0] if len(axes) == 1 else axes or None)


@means("np.swapaxes ndarray.swapaxes ndarray.mT np.matrix_transpose")
def _swapaxes(cx: Context, a: Value, axis1: Any = -1, axis2: Any = -2) -> Value:
    order = list(range(tensor(cx, a).rank))
    i, j = (axis_given(cx, axis, len(order)) for axis in (axis1, axis2))
    order[i], order[j] = j, i
    return _permuted(cx, a, order)


@means("np.moveaxis")
def _moveaxis(cx: Context, a: Value, source: Value, destination: Value) -> Value:
    rank = tensor(cx, a).rank
    moved, places = (axes_given(cx, axes, rank) for axes in (source, destination))
    order = [axis for axis in range(rank) if axis not in moved]
    for place, axis in sorted(zip(places, moved, strict=True)):
        order.insert(place, axis)
    return _permuted(cx, a, order)


# Joining and splitting


def _parts(cx: Context, given: Value) -> tuple[Box, list[Tensor] | None]:
    """The items as a list, and as tensors if their number is known."""
    xs = listed(cx, given)
    items = lists.known_items(cx, xs)
    if items == ():
        raise Raises(ValueError, "need at least one array to join")
    return xs, items and promoted(cx, [strong(tensor(cx, item)) for item in items]) or None


@means("np.concatenate np.concat")
def _concatenate(cx: Context, items: Value, /, axis: Any = 0) -> Any:
    if is_none(axis):
        return _concatenate(cx, cx.call(list, cx.call(map, np.ravel, items)))
    xs, parts = _parts(cx, items)
    if parts is None:
        return cx.call(arrays.join_list, xs, axis)
    return cx.op("concatenate", parts, axis=axis_given(cx, axis, parts[0].rank))


@means("np.stack")
def _stack(cx: Context, items: Value, /, axis: Any = 0) -> Any:
    xs, parts = _parts(cx, items)
    if parts is None:
        return cx.call(arrays.stack_list, xs, axis)
    return cx.op("stack", parts, axis=axis_given(cx, axis, parts[0].rank + 1))


@means("np.split")
def _split(cx: Context, ary: Value, indices_or_sections: Value, axis: Any = 0) -> Any:
    x, cuts = tensor(cx, ary), cx.decided(indices_or_sections)
    along = axis_given(cx, axis, x.rank)
    if not isinstance(cuts, Static):
        return cx.call(arrays.split_evenly, ary, cuts, along)
    pieces = cx.fields(cx.apply("split", x, indices_or_sections=integer(cx, cuts), axis=along))

    def piece(position: int) -> Value:
        def parts_of(whole: Tensor) -> list[Tensor]:
            again = (
                pieces
                if whole is x
                else cx.fields(
                    cx.apply("split", whole, indices_or_sections=len(pieces), axis=along)
                )
            )
            return [tensor_of(part) for part in again]

        def put(whole: Tensor, new: Tensor) -> Tensor:
            parts = parts_of(whole)
            return cx.op(
                "concatenate", [*parts[:position], new, *parts[position + 1 :]], axis=along
            )

        return view(cx, ary, lambda whole: parts_of(whole)[position], put)

    return [piece(position) for position in range(len(pieces))]
