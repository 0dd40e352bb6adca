"""Short tensors, such as a point in space, which machine code keeps as separate numbers.

Both tiers must give the same bits, so the interpreter treats them as plainly as scalars. Their
zeros are not known zeros, they are summed in order, they join no region, and their products are
spelt out here. A float32 tensor is not short: even a small one is usually part of a batch.
"""

import math
from functools import lru_cache, reduce
from typing import Any

from relaylite import ops
from relaylite.infer import infer_expr
from relaylite.ir.anf import normalize_function
from relaylite.ir.dims import is_static
from relaylite.ir.expr import Call, Expr, Function, Var
from relaylite.ir.op import Op
from relaylite.ir.types import TensorType, Type
from relaylite.ops.registry import attributes
from relaylite.runtime.vm.plans.reductions import SHORT

_MAX_TERMS = 4


def is_short(declared: Type | None) -> bool:
    return (
        isinstance(declared, TensorType)
        and declared.dtype not in ("float16", "float32")
        and is_static(declared.shape)
        and 0 < math.prod(declared.concrete_shape) <= SHORT
    )


def short_product(call: Call) -> Function | None:
    """A typed function in A-normal form for a product of short float64 matrices."""
    if not isinstance(call.op, Op) or call.op.name not in ("nn.dense", "nn.matmul"):
        return None
    types: list[Any] = [x.checked_type for x in (*call.args, call)]
    if not all(is_short(t) and t.dtype == "float64" and len(t.shape) == 2 for t in types):
        return None
    given = attributes(call.op, call.attrs)
    axes = 0 if given.get("transpose_a") else 1, 1 if given.get("transpose_b", True) else 0
    return _product(*types[:2], *axes) if types[0].shape[axes[0]] <= _MAX_TERMS else None


@lru_cache(maxsize=256)
def _product(left: TensorType, right: TensorType, left_axis: int, right_axis: int) -> Function:
    """The sum of a column times a row, for each place along the axes that are multiplied out."""
    a, b = Var("left", left), Var("right", right)

    def line(x: Expr, axis: int, place: int, shape: list[int]) -> Expr:
        return ops.reshape(ops.strided_slice(x, [place], [place + 1], axes=[axis]), shape)

    terms = [
        line(a, left_axis, place, [-1, 1]) * line(b, right_axis, place, [1, -1])
        for place in range(left.concrete_shape[left_axis])
    ]
    return normalize_function(infer_expr(Function([a, b], reduce(ops.add, terms))))
