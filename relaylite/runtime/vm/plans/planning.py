"""Chooses how an operator runs on operands of known shapes.

A planner gives the fields of a plan (see layout.py), or None to leave the call to the NumPy
reference. The operator's own type rule has accepted the operands, and the result is not empty.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from relaylite.ir.op import Op
from relaylite.ir.tensor import Array
from relaylite.ops.reductions import reduced_axes
from relaylite.runtime.vm import layout as at
from relaylite.runtime.vm.kernels import blas, formulas, loops, panels, row_products
from relaylite.runtime.vm.kernels.simd import item_bytes
from relaylite.runtime.vm.memory import Shape, address_of

Fields = dict[int, Any]


class Request(NamedTuple):
    """One call to plan. `field` picks one tensor of a tuple result."""

    op: Op
    attributes: dict[str, Any]
    operands: list[Shape]
    result: Shape
    field: int | None


#: operator -> the operand of which it reads only the shape and dtype
SHAPE_OPERAND = {
    **dict.fromkeys(("zeros_like", "ones_like", "full_like", "shape_of", "ndarray_size"), 0),
    **dict.fromkeys(("collapse_sum_like", "broadcast_to_like", "reshape_like", "cast_like"), 1),
    **dict.fromkeys(("slice_like", "take_backward"), 1),
}
IDENTITIES = ("stop_gradient", "annotation.checkpoint", "annotation.stop_fusion")
#: Operators that change nothing when the result has the type of the first operand.
UNCHANGED_BY_TYPE = {
    *("collapse_sum_like", "collapse_sum_to", "broadcast_to_like", "broadcast_to"),
    *("reshape", "reshape_like", "contrib_reverse_reshape", "expand_dims", "squeeze"),
    *("nn.batch_flatten", "copy", "cast", "cast_like"),
}

#: Operators that can add their result to an existing tensor.
ACCUMULATING = ("nn.dense", "nn.matmul", "nn.batch_matmul", "take_backward")

_FLOATS = ("float32", "float64")
_ZERO_RULES = {"multiply": at.ZERO_IF_ANY, "negative": at.ZERO_IF_FIRST, "cast": at.ZERO_IF_FIRST}
#: A product with more rows than this gains nothing from being batched.
_BATCHED_ROWS = 32
#: The work in each byte that the C library computes, one element at a time.
_LIBM_WORK = 16
_BLAS_LIMIT = 2**31


def _loop_nest(dims: Sequence[int], strides: Sequence[Sequence[int]]) -> list[list[int]]:
    """The loops over `dims`, innermost first, each an extent and a stride per operand. Axes that
    every operand crosses evenly are merged."""
    nest: list[list[int]] = []
    for axis in reversed(range(len(dims))):
        steps = [operand[axis] for operand in strides]
        if nest and steps == [step * nest[-1][0] for step in nest[-1][1:]]:
            nest[-1][0] *= dims[axis]
        elif dims[axis] != 1:
            nest.append([dims[axis], *steps])
    return nest


def _map(kernel: int, inner: list[int], outer: list[list[int]]) -> Fields:
    fields: Fields = {at.KIND: at.MAP, at.KERNEL: kernel, at.INNER: inner[0]}
    fields |= {at.STEPS + position: step for position, step in enumerate(inner[1:])}
    if not outer:
        return fields
    return fields | {
        at.OUTER: math.prod(loop[0] for loop in outer),
        at.LOOP_COUNT: len(outer),
        at.LOOPS: [word for loop in outer for word in [*loop, 0, 0][: at.LOOP_WORDS]],
    }


def has_flat_kernel(name: str, dtypes: Sequence[str]) -> bool:
    """Whether an operator is elementwise, and has a kernel for operands of these dtypes."""
    return name != "cast" and "float16" not in dtypes and formulas.has_formula(name, dtypes[-1])


def _broadcast(name: str, operands: Sequence[Array], result: Shape) -> Fields | None:
    dtypes = [operand.dtype.name for operand in operands]
    if "float16" in (*dtypes, result.dtype) or not formulas.has_formula(name, dtypes[-1]):
        return None
    if name == "cast" and dtypes[0] in _FLOATS and result.dtype not in (*_FLOATS, "bool"):
        return None  # only the reference says what a float out of range becomes
    strides = [np.broadcast_to(operand, result.dims).strides for operand in operands]
    inner, *outer = _loop_nest(result.dims, strides) or [[1, *map(item_bytes, dtypes)]]
    marked = [
        dtype + ("" if step else loops.REPEATED)
        for dtype, step in zip(dtypes, inner[1:], strict=True)
    ]
    fields = _map(loops.elementwise(name, tuple(marked), result.dtype), inner, outer)
    fields[at.ZERO_RULE] = _ZERO_RULES.get(name, at.NO_RULE)
    if name in formulas.FROM_LIBM:
        fields[at.WORK] = _LIBM_WORK * result.size
    if name in ("add", "subtract") and all(operand.nbytes == result.size for operand in operands):
        fields[at.ZERO_RULE] = at.SUM if name == "add" else at.DIFFERENCE
    return fields


def _elementwise(call: Request) -> Fields | None:
    return _broadcast(call.op.name, [operand.zeros for operand in call.operands], call.result)


def _converted(call: Request) -> Fields | None:
    """One operand, cast and broadcast to the result."""
    source = call.operands[call.op.name == "full_like"]
    if (source.dtype, source.size) == (call.result.dtype, call.result.size):
        return _reshaped(call)
    return _broadcast("cast", [source.zeros], call.result)


def _bias_add(call: Request) -> Fields | None:
    data, bias = (operand.zeros for operand in call.operands)
    trailing = data.ndim - 1 - call.attributes["axis"] % data.ndim
    return _broadcast("add", [data, bias.reshape(-1, *[1] * trailing)], call.result)


def _reshaped(call: Request) -> Fields:
    return {at.KIND: at.VIEW, at.ZERO_RULE: at.ZERO_IF_FIRST}


def _rearranged(call: Request) -> Fields | None:
    """An operator whose reference gives a view: read the offset and strides off that view."""
    assert call.op.reference is not None
    source = call.operands[0].zeros
    view = call.op.reference(*(operand.zeros for operand in call.operands), **call.attributes)
    view = view if call.field is None else view[call.field]
    if not isinstance(view, np.ndarray) or not np.may_share_memory(view, source):
        return None
    common = {at.OFFSET: address_of(view) - address_of(source), at.ZERO_RULE: at.ZERO_IF_FIRST}
    if view.flags.c_contiguous:
        return _reshaped(call) | common
    inner, *outer = _loop_nest(view.shape, [view.strides])
    bits = f"uint{8 * view.itemsize}"
    if inner[1] == view.itemsize:
        kernel = loops.elementwise("cast", (bits,), bits)
    else:
        kernel = loops.strided_copy(view.itemsize)
    return _map(kernel, inner, outer or [[1, 0]]) | common


def _around(dims: Sequence[int], axes: Sequence[int]) -> Fields | None:
    """`dims` as three extents with `axes` in the middle, if they are adjacent."""
    long = sorted(axis for axis in axes if dims[axis] != 1)
    first, stop = (long[0], long[-1] + 1) if long else (len(dims), len(dims))
    if any(dims[axis] != 1 and axis not in long for axis in range(first, stop)):
        return None
    parts = dims[:first], dims[first:stop], dims[stop:]
    return dict(zip((at.OUTER, at.MIDDLE, at.INNER), map(math.prod, parts), strict=True))


def _axes_of(call: Request) -> Sequence[int]:
    dims = call.operands[0].dims
    if call.op.name.startswith("collapse_sum"):
        aligned = (1,) * (len(dims) - len(call.result.dims)) + call.result.dims
        return [axis for axis, size in enumerate(aligned) if size == 1]
    return reduced_axes(len(dims), call.attributes["axis"], call.attributes["exclude"])


def _reduction(call: Request) -> Fields | None:
    name = "sum" if call.op.name.startswith("collapse_sum") else call.op.name
    source = call.operands[0]
    if (source.dtype, source.size) == (call.result.dtype, call.result.size) and name[:3] != "arg":
        return _reshaped(call)
    extents = _around(source.dims, _axes_of(call))
    if extents is None or source.dtype not in _FLOATS or not source.size:
        return None
    if extents[at.OUTER] * extents[at.INNER] != math.prod(call.result.dims):
        return None
    if name in loops.REDUCTIONS:
        reduce = loops.reduce_rows if extents[at.INNER] == 1 else loops.reduce_columns
        kernel, rule = reduce(name, source.dtype), at.ZERO_IF_FIRST
    elif extents[at.INNER] == 1 and not call.attributes["select_last_index"]:
        relation = "greater" if name == "argmax" else "less"
        kernel, rule = loops.arg_extreme(relation, source.dtype), at.NO_RULE
    else:
        return None
    return extents | {at.KIND: at.REDUCE, at.KERNEL: kernel, at.ZERO_RULE: rule}


def _softmax(call: Request) -> Fields | None:
    dims = call.result.dims
    extents = _around(dims, [call.attributes["axis"] % len(dims)])
    if extents is None or extents[at.INNER] != 1 or call.result.dtype not in _FLOATS:
        return None
    kernel = loops.softmax(call.op.name == "nn.log_softmax", call.result.dtype)
    return extents | {at.KIND: at.REDUCE, at.KERNEL: kernel}


def _joined(call: Request) -> Fields:
    dims = call.result.dims
    return {
        at.KIND: at.CONCATENATE,
        at.OUTER: math.prod(dims[: call.attributes["axis"] % len(dims)]),
    }


def _add_kernel(dtype: str) -> int:
    return loops.elementwise("add", (dtype, dtype), dtype)


def _indexed(call: Request) -> Fields | None:
    *_, table, indices = call.operands
    axis = call.attributes["axis"]
    if call.attributes["batch_dims"] or indices.dtype not in ("int32", "int64") or not table.size:
        return None
    dims = (math.prod(table.dims),) if axis is None else table.dims
    axis = (axis or 0) % len(dims)
    fields: Fields = {
        at.OUTER: math.prod(dims[:axis]),
        at.MIDDLE: dims[axis],
        at.INNER: math.prod(dims[axis + 1 :]),
        at.INDEX_BYTES: item_bytes(indices.dtype),
        at.INDEX_MODE: {"clip": at.CLIP, "wrap": at.WRAP, "fast": at.CHECK}[
            call.attributes["mode"]
        ],
        at.ZERO_RULE: at.ZERO_IF_FIRST,
    }
    rows = call.result if call.op.name == "take" else call.operands[0]
    fields[at.WORK] = rows.size
    if call.op.name == "take":
        return fields | {at.KIND: at.GATHER}
    if table.dtype not in _FLOATS:
        return None
    return fields | {at.KIND: at.SCATTER, at.EAGER: 0, at.ADD_KERNEL: _add_kernel(table.dtype)}


def _product(call: Request) -> Fields | None:
    (left, right), dtype = call.operands, call.result.dtype
    left_transposed = call.attributes.get("transpose_a", False)
    right_transposed = call.attributes.get("transpose_b", True)
    batch = math.prod(right.dims[:-2])
    if len(right.dims) < 2 or (left_transposed and len(left.dims) < 2):
        return None
    if (left_transposed or len(right.dims) > 2) and left.dims[:-2] != right.dims[:-2]:
        return None
    if dtype not in _FLOATS or left.dtype != dtype or right.dtype != dtype or not left.size:
        return None
    n, k = right.dims[-2:] if right_transposed else right.dims[:-3:-1]
    m = math.prod(left.dims) // (batch * k)
    if max(m, n, k) >= _BLAS_LIMIT:
        return None
    kind, swapped = at.PRODUCT, False
    if batch == 1 and (k == 1 or (left_transposed and not right_transposed and min(m, n) > 1)):
        kind, left_transposed, right_transposed = at.OUTER_PRODUCT, True, False
    elif batch == 1:
        if n == 1 and m > 1:  # a weight times a column
            m, n, swapped, right_transposed = 1, m, True, not left_transposed
        left_transposed = left_transposed and m > 1
        kind = at.ROW_PRODUCT if m <= _BATCHED_ROWS and not left_transposed else at.PRODUCT
    fields: Fields = {
        at.KIND: kind,
        at.EAGER: 0,
        at.ZERO_RULE: at.ZERO_IF_ANY,
        at.WORK: batch * m * n * k,
        at.OUTER: batch,
        at.M: m,
        at.N: n,
        at.K: k,
        at.LEFT_TRANSPOSED: left_transposed,
        at.RIGHT_TRANSPOSED: right_transposed,
        at.SWAPPED: swapped,
        at.GEMM: blas.gemm_address(dtype),
        at.ONE: int.from_bytes(np.ones((), dtype).tobytes(), "little"),
    }
    if kind == at.OUTER_PRODUCT:
        fields[at.PANEL_KERNEL] = panels.outer_products(dtype)
    elif not left_transposed:
        kernel = row_products.rows_by_transposed if right_transposed else row_products.rows_by_plain
        fields |= {
            at.KERNEL: kernel(dtype),
            at.KERNEL_ROWS: row_products.most_rows(right_transposed, k),
            at.PANEL_KERNEL: panels.many_rows(bool(right_transposed), dtype),
            at.ADD_KERNEL: _add_kernel(dtype),
        }
    return fields


_CASTS = ("cast", "cast_like", "broadcast_to", "broadcast_to_like", "full", "full_like")
_REDUCTIONS = (*loops.REDUCTIONS, "argmax", "argmin", "collapse_sum_like", "collapse_sum_to")

PLANNERS: dict[str, Callable[[Request], Fields | None]] = {
    **dict.fromkeys(formulas.FORMULAS, _elementwise),
    **dict.fromkeys(UNCHANGED_BY_TYPE, _reshaped),
    **dict.fromkeys(_CASTS, _converted),
    **dict.fromkeys(_REDUCTIONS, _reduction),
    **dict.fromkeys(("transpose", "split", "strided_slice", "slice_like", "reverse"), _rearranged),
    **dict.fromkeys(("nn.softmax", "nn.log_softmax"), _softmax),
    **dict.fromkeys(("concatenate", "stack"), _joined),
    **dict.fromkeys(("take", "take_backward"), _indexed),
    **dict.fromkeys(("nn.dense", "nn.matmul", "nn.batch_matmul"), _product),
    "nn.bias_add": _bias_add,
}
