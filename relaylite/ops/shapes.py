"""What the rules of many operators share: checks on dtypes, axes and dimensions.

A check passes wherever a dimension is not known, and `evaluate` repeats it on the actual sizes.
"""

import math
from collections.abc import Iterable, Sequence
from itertools import zip_longest
from typing import Any, cast

import numpy as np

from relaylite.ir.dims import ANY, Dim, Shape
from relaylite.ir.dtypes import RUNNABLE_DTYPES, is_integer
from relaylite.ir.errors import OperandError
from relaylite.ir.expr import Constant, Expr, const
from relaylite.ir.tensor import Array
from relaylite.ir.types import TensorType

_MAX_RANK = 32


def show(shape: Iterable[Dim]) -> str:
    return f"({', '.join(map(str, shape))})"


def size_of(shape: Iterable[Dim]) -> Dim:
    return cast(Dim, math.prod(cast(Iterable[int], shape)))


def may_be_empty(shape: Iterable[Dim]) -> bool:
    return not all(isinstance(dim, int) and dim for dim in shape)


def differ(left: Dim, right: Dim) -> bool:
    """Whether two dimensions are known to be different."""
    return isinstance(left, int) and isinstance(right, int) and left != right


def same_dim(left: Dim, right: Dim, what: str) -> Dim:
    """The more precise of two dimensions that must be equal."""
    if differ(left, right):
        raise OperandError(f"{what} must agree, got {left} and {right}")
    return right if isinstance(right, int) or left is ANY else left


def same_shape(left: Sequence[Dim], right: Sequence[Dim], what: str) -> Shape:
    """The more precise of two shapes that must be equal."""
    if len(left) != len(right) or any(map(differ, left, right)):
        raise OperandError(f"{what}: expected shape {show(left)}, got {show(right)}")
    return tuple(same_dim(a, b, what) for a, b in zip(left, right, strict=True))


def broadcast_shapes(left: Shape, right: Shape) -> Shape:
    if left == right:
        return left
    dims: list[Dim] = []
    for a, b in zip_longest(reversed(left), reversed(right), fillvalue=1):
        if a == b or b == 1:
            dims.append(a)
        elif a == 1:
            dims.append(b)
        elif differ(a, b):
            raise OperandError(f"shapes {show(left)} and {show(right)} do not broadcast")
        else:
            dims.append(next((dim for dim in (a, b) if isinstance(dim, int) and dim > 1), ANY))
    return tuple(reversed(dims))


def broadcasts_to(source: Sequence[Dim], target: Sequence[Dim]) -> bool:
    pairs = zip(reversed(source), reversed(target), strict=False)
    return len(source) <= len(target) and not any(a != 1 and differ(a, b) for a, b in pairs)


def check_broadcasts_to(source: Sequence[Dim], target: Sequence[Dim]) -> None:
    if not broadcasts_to(source, target):
        raise OperandError(f"shape {show(source)} does not broadcast to {show(target)}")


def same_dtype(first: TensorType, *others: TensorType) -> str:
    for other in others:
        if other.dtype != first.dtype:
            raise OperandError(f"dtypes must agree, got {first.dtype} and {other.dtype}")
    return first.dtype


def check_integer(operand: TensorType, name: str) -> None:
    if not is_integer(operand.dtype):
        raise OperandError(f"{name}: expected an integer dtype, got {operand.dtype}")


def check_rank(operand: TensorType, rank: int, name: str, *, or_more: bool = False) -> None:
    if len(operand.shape) < rank or (len(operand.shape) > rank and not or_more):
        expected = f"{rank} or more" if or_more else rank
        raise OperandError(f"{name}: expected rank {expected}, got shape {show(operand.shape)}")


def check_single(operand: TensorType, name: str) -> None:
    if differ(size_of(operand.shape), 1):
        raise OperandError(f"{name}: expected a single value, got shape {show(operand.shape)}")


def check_count(operand: TensorType, name: str) -> None:
    check_integer(operand, name)
    check_single(operand, name)


def check_at_least(lowest: int, values: Iterable[Dim], name: str) -> None:
    for value in values:
        if isinstance(value, int) and value < lowest:
            raise OperandError(f"{name}: expected {lowest} or more, got {value}")


def limits_of(dtype: str) -> tuple[int, int]:
    """The lowest and the highest finite value of a dtype."""
    if dtype == "bool":
        return 0, 1
    limits: Any = np.iinfo(dtype) if is_integer(dtype) else np.finfo(dtype)
    return int(limits.min), int(limits.max)


def check_holds(dtype: str, values: Iterable[Dim], name: str) -> None:
    """Refuse sizes or positions that would wrap or overflow in `dtype`."""
    for value in values if dtype in RUNNABLE_DTYPES else ():
        lowest, highest = limits_of(dtype)
        if isinstance(value, int) and not lowest <= value <= highest:
            raise OperandError(f"{name} {value} does not fit in {dtype}")


def checked_rank(rank: int) -> int:
    if rank > _MAX_RANK:
        raise OperandError(f"expected a result of rank {_MAX_RANK} at most, got {rank}")
    return rank


def axis_index(axis: int, rank: int) -> int:
    """`axis` counted from the front."""
    if not -rank <= axis < rank:
        raise OperandError(f"axis {axis} is out of range for rank {rank}")
    return axis % rank


def axis_indices(axes: Iterable[int], rank: int) -> tuple[int, ...]:
    indices = tuple(axis_index(axis, rank) for axis in axes)
    if len(set(indices)) != len(indices):
        raise OperandError(f"axes {show(axes)} name one axis twice")
    return indices


def with_dim(shape: Shape, axis: int, *dims: Dim) -> Shape:
    """`shape` with `dims` in place of one axis."""
    axis = axis_index(axis, len(shape))
    return (*shape[:axis], *dims, *shape[axis + 1 :])


def given_shape(shape: Shape | None) -> Shape:
    """The shape in an attribute."""
    if shape is None:
        raise OperandError("attribute 'shape' is required")
    check_at_least(0, shape, "shape")
    return shape


def dynamic_shape(sizes: TensorType, name: str = "shape", *, floats: bool = False) -> Shape:
    """The shape that an operand will spell out at run time, of which only the rank is known."""
    if not floats:
        check_integer(sizes, name)
    length = sizes.shape[0] if sizes.shape else 1
    if len(sizes.shape) > 1 or not isinstance(length, int):
        raise OperandError(f"{name}: expected a vector of known length, got {show(sizes.shape)}")
    return (ANY,) * checked_rank(length)


def integers_in(vector: Array) -> tuple[int, ...]:
    numbers = vector.reshape(-1).tolist()
    if any(number % 1 for number in numbers):
        raise OperandError(f"expected whole numbers, got {show(numbers)}")
    return tuple(map(int, numbers))


def sizes_in(vector: Array) -> tuple[int, ...]:
    """The shape that an operand spells out."""
    sizes = integers_in(vector)
    check_at_least(0, sizes, "shape")
    return sizes


def same_type(data: TensorType, /, **_: Any) -> TensorType:
    """The type rule of an operator whose result is like its one operand."""
    return data


def same_type_along(data: TensorType, axis: int, **_: Any) -> TensorType:
    """`same_type`, for an operator that works along an axis."""
    axis_index(axis, len(data.shape))
    return data


def type_of(atom: Expr) -> TensorType:
    """The type of a tensor operand or result inside a gradient rule."""
    return cast(TensorType, atom.checked_type)


def rank_of(atom: Expr) -> int:
    return len(type_of(atom).shape)


def dims_of(operand: Expr) -> tuple[int, ...]:
    """The shape of an operand inside an expansion."""
    return type_of(operand).concrete_shape


def real_dtype(dtype: str) -> str:
    """The dtype in which real functions of `dtype` are computed."""
    return "float32" if dtype in ("float16", "float32") else "float64"


def scalar(value: float, like: Expr) -> Constant:
    """A scalar constant of the dtype of a typed expression."""
    return const(value, type_of(like).dtype)
