"""Matrix products, and adding a bias."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import relaylite.ops as ops
from relaylite.ir.attrs import Schema
from relaylite.ir.errors import OperandError
from relaylite.ir.expr import Call, Expr
from relaylite.ir.facts import Movement
from relaylite.ir.tensor import Array
from relaylite.ir.types import TensorType
from relaylite.ops import fields, shapes
from relaylite.ops.registry import Contributions, OpPattern, converted, defop, typed
from relaylite.ops.reshaping import reshape_gradient
from relaylite.ops.shapes import rank_of, type_of


def product_dtype(a: TensorType, b: TensorType, out_dtype: str) -> str:
    """The dtype of a product. Its factors may differ in dtype only if it names its own."""
    return out_dtype or shapes.same_dtype(a, b)


def factors(a: Array, b: Array, out_dtype: str) -> tuple[Array, Array]:
    """Two factors in the dtype in which their products are summed."""
    dtype = "float32" if (out_dtype or a.dtype) == "float16" else out_dtype or a.dtype
    return converted(a, str(dtype)), converted(b, str(dtype))


def bilinear(rule: Callable[..., Sequence[Expr]]) -> Callable[..., Contributions]:
    """A product's gradient, from `rule(dy, y, a, b, ...)`, which works in the result's dtype."""

    def gradient(dy: Expr, y: Expr, *operands: Expr, out_dtype: str, **rest: Any) -> Contributions:
        dtype = type_of(y).dtype
        widened = [x if type_of(x).dtype == dtype else typed(ops.cast(x, dtype)) for x in operands]
        contributions = rule(dy, y, *widened, **rest)
        return [
            dx if type_of(x).dtype == dtype else ops.cast_like(dx, x)
            for dx, x in zip(contributions, operands, strict=True)
        ]

    return gradient


def dense(data: Expr, weight: Expr, units: int | None = None, out_dtype: Any = "") -> Call:
    """`data @ weight.T`, for a weight of shape (units, features) and data of any rank."""
    return _DENSE.call(data, weight, units=units, out_dtype=out_dtype)


def matmul(
    tensor_a: Expr,
    tensor_b: Expr,
    units: int | None = None,
    out_dtype: Any = "",
    transpose_a: bool = False,
    transpose_b: bool = False,
) -> Call:
    """`a @ b` over the last two axes, either of them transposed first."""
    if transpose_b and not transpose_a:
        return dense(tensor_a, tensor_b, units, out_dtype)
    return _MATMUL.call(
        tensor_a,
        tensor_b,
        units=units,
        out_dtype=out_dtype,
        transpose_a=transpose_a,
        transpose_b=transpose_b,
    )


def batch_matmul(
    tensor_a: Expr,
    tensor_b: Expr,
    out_dtype: Any = "",
    transpose_a: bool = False,
    transpose_b: bool = True,
) -> Call:
    """`a[i] @ b[i].T` for each `i`, by default. A batch of one is broadcast."""
    return _BATCH_MATMUL.call(
        tensor_a, tensor_b, out_dtype=out_dtype, transpose_a=transpose_a, transpose_b=transpose_b
    )


def _product_type(
    a: TensorType,
    b: TensorType,
    out_dtype: str,
    units: int | None = None,
    transpose_a: bool = False,
    transpose_b: bool = True,
) -> TensorType:
    shapes.check_rank(a, 2 if transpose_a or len(b.shape) > 2 else 1, "data", or_more=True)
    shapes.check_rank(b, 2, "weight", or_more=True)
    *rows, features = a.shape[-2:][::-1] if transpose_a else a.shape[-2:]
    expected, columns = b.shape[-2:][::-1] if transpose_b else b.shape[-2:]
    if shapes.differ(features, expected):
        raise OperandError(
            f"data {shapes.show(a.shape)} has {features} features,"
            f" but weight {shapes.show(b.shape)} expects {expected}"
        )
    if units is not None:
        columns = shapes.same_dim(units, columns, "units and the weight's outputs")
    batch = shapes.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    return TensorType((*batch, *rows, columns), product_dtype(a, b, out_dtype))


def _product(
    a: Array,
    b: Array,
    out_dtype: str,
    units: int | None = None,
    transpose_a: bool = False,
    transpose_b: bool = True,
) -> Any:
    a, b = factors(a, b, out_dtype)
    return np.matmul(
        a.swapaxes(-1, -2) if transpose_a else a, b.swapaxes(-1, -2) if transpose_b else b
    )


def _product_expansion(
    a: Expr, b: Expr, out_dtype: str, transpose_a: bool = False, transpose_b: bool = True, **_: Any
) -> Expr:
    """Any product as a plain batch of them, in a dtype that has a kernel."""
    result = _product_type(type_of(a), type_of(b), out_dtype, None, transpose_a, transpose_b)
    if 0 in (*shapes.dims_of(a), *shapes.dims_of(b)):
        return ops.zeros(result.shape, result.dtype)
    factor_dtype = "float32" if result.dtype == "float16" else result.dtype
    batch = result.concrete_shape[:-2]

    def stacked(x: Expr, transposed: bool) -> Expr:
        matrix = (1, *shapes.dims_of(x))[-2:]
        x = ops.cast(ops.cast(x, factor_dtype), "int32" if factor_dtype == "bool" else factor_dtype)
        x = ops.reshape(ops.broadcast_to(x, (*batch, *matrix)), (-1, *matrix))
        return ops.transpose(x, (0, 2, 1)) if transposed else x

    product = batch_matmul(stacked(a, transpose_a), stacked(b, transpose_b), transpose_b=False)
    return ops.cast(ops.reshape(product, result.shape), result.dtype)


def _weight_type(
    a: TensorType | None,
    b: TensorType | None,
    out_dtype: str,
    units: int | None,
    transpose_a: bool = False,
    transpose_b: bool = True,
) -> Sequence[TensorType | None]:
    if a is None or b is not None or units is None or len(a.shape) < 1 + transpose_a:
        return [a, b]
    shapes.check_at_least(0, [units], "units")
    features = a.shape[-2 if transpose_a else -1]
    return [a, TensorType((units, features) if transpose_b else (features, units), a.dtype)]


def _dense_type(data: TensorType, weight: TensorType, **attributes: Any) -> TensorType:
    shapes.check_rank(weight, 2, "weight")
    return _product_type(data, weight, **attributes)


def _dense_gradient(dy: Expr, y: Expr, x: Expr, w: Expr, units: int | None) -> Sequence[Expr]:
    def as_columns(rows: Expr) -> Expr:
        return ops.transpose(rows if rank_of(x) == 2 else ops.reverse_reshape(rows, (-1, 0)))

    return [dense(dy, ops.transpose(w)), dense(as_columns(dy), as_columns(x))]


def _batch_matmul_type(a: TensorType, b: TensorType, **attributes: Any) -> TensorType:
    shapes.check_rank(a, 3, "tensor_a")
    shapes.check_rank(b, 3, "tensor_b")
    return _product_type(a, b, **attributes)


def _product_gradient(
    dy: Expr, y: Call, a: Expr, b: Expr, transpose_a: bool, transpose_b: bool, **_: Any
) -> Sequence[Expr]:
    op = _BATCH_MATMUL if y.op is _BATCH_MATMUL else _MATMUL

    def times(left: Expr, flip_left: bool, right: Expr, flip_right: bool, flip: bool) -> Expr:
        if flip:
            return op.call(right, left, transpose_a=not flip_right, transpose_b=not flip_left)
        return op.call(left, right, transpose_a=flip_left, transpose_b=flip_right)

    rows = a
    if rank_of(a) == 1:
        rows, dy = ops.expand_dims(a, 0), ops.expand_dims(dy, 0)
    da = times(dy, False, b, not transpose_b, transpose_a)
    db = times(rows, not transpose_a, dy, False, transpose_b)
    return [ops.collapse_sum_like(da, a), ops.collapse_sum_like(db, b)]


_DENSE = defop(
    "nn.dense",
    "A product with a transposed weight matrix.",
    operands="data weight",
    level=1,
    pattern=OpPattern.OUT_ELEMWISE_FUSABLE,
    schema=Schema(
        "relay.attrs.DenseAttrs", units=fields.boxed_integer(fields.UNSET), out_dtype=fields.dtype()
    ),
    type_rule=_dense_type,
    operand_rule=_weight_type,
    reference=_product,
    gradient=bilinear(_dense_gradient),
    linear="data weight",
    accumulates=True,
    expansion=_product_expansion,
)
_MATMUL = defop(
    "nn.matmul",
    "A matrix product.",
    operands="tensor_a tensor_b",
    level=1,
    pattern=OpPattern.OUT_ELEMWISE_FUSABLE,
    schema=Schema(
        "relay.attrs.MatmulAttrs",
        units=fields.boxed_integer(fields.UNSET),
        out_dtype=fields.dtype(),
        transpose_a=fields.flag(),
        transpose_b=fields.flag(),
    ),
    type_rule=_product_type,
    operand_rule=_weight_type,
    reference=_product,
    gradient=bilinear(_product_gradient),
    linear="tensor_a tensor_b",
    accumulates=True,
    expansion=_product_expansion,
)
_BATCH_MATMUL = defop(
    "nn.batch_matmul",
    "A batch of matrix products.",
    operands="tensor_a tensor_b",
    level=10,
    pattern=OpPattern.OUT_ELEMWISE_FUSABLE,
    schema=Schema(
        "relay.attrs.BatchMatmulAttrs",
        out_dtype=fields.dtype(),
        transpose_a=fields.flag(),
        transpose_b=fields.flag(),
    ),
    type_rule=_batch_matmul_type,
    reference=_product,
    gradient=bilinear(_product_gradient),
    linear="tensor_a tensor_b",
    accumulates=True,
    expansion=_product_expansion,
)


def bias_add(data: Expr, bias: Expr, axis: int = 1) -> Call:
    """Add a vector along one axis."""
    return _BIAS_ADD.call(data, bias, axis=axis)


def channel_type(data: TensorType, axis: int) -> TensorType:
    """The type of a vector with one element for each position along an axis of `data`."""
    return TensorType((data.shape[shapes.axis_index(axis, len(data.shape))],), data.dtype)


def channel_vectors(
    data: TensorType | None, *vectors: TensorType | None, axis: int, **_: Any
) -> Sequence[TensorType | None]:
    """The operand rule of an operator whose other operands are vectors along an axis."""
    return [data, *(vector or (data and channel_type(data, axis)) for vector in vectors)]


def along_axis(vector: Array, axis: int, rank: int) -> Array:
    """`vector`, shaped to broadcast along an axis."""
    return vector.reshape(len(vector), *[1] * (rank - 1 - axis % rank))


def sum_per_channel(values: Expr, axis: int, rank: int) -> Expr:
    """The sum over every axis but one."""
    others = [other for other in range(rank) if other != axis % rank]
    return ops.sum(values, others) if others else values


def _bias_add_type(data: TensorType, bias: TensorType, axis: int) -> TensorType:
    shapes.same_dtype(data, bias)
    shapes.same_shape(channel_type(data, axis).shape, bias.shape, "bias")
    return data


_BIAS_ADD = defop(
    "nn.bias_add",
    "Add a vector along one axis.",
    operands="data bias",
    level=1,
    pattern=OpPattern.BROADCAST,
    schema=Schema("relay.attrs.BiasAddAttrs", axis=fields.integer(1)),
    type_rule=_bias_add_type,
    operand_rule=channel_vectors,
    reference=lambda x, bias, axis: x + along_axis(bias, axis, x.ndim),
    gradient=lambda dy, y, x, bias, axis: [dy, sum_per_channel(dy, axis, rank_of(x))],
)


def batch_flatten(data: Expr) -> Call:
    """Merge every axis but the first."""
    return _BATCH_FLATTEN.call(data)


def _batch_flatten_type(data: TensorType) -> TensorType:
    shapes.check_rank(data, 1, "data", or_more=True)
    return TensorType((data.shape[0], shapes.size_of(data.shape[1:])), data.dtype)


_BATCH_FLATTEN = defop(
    "nn.batch_flatten",
    "Merge every axis but the first.",
    operands="data",
    level=2,
    type_rule=_batch_flatten_type,
    reference=lambda x: x.reshape(len(x), shapes.size_of(x.shape[1:])),
    gradient=reshape_gradient,
    movement=Movement.RESHAPE,
)
