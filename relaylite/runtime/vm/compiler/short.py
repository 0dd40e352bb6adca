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
from relaylite.runtime.vm.plans.plan import SHORT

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
    if not all(is_short(t) and t.dtype == "float64" and len(t.shape) <= 2 for t in types):
        return None
    given = attributes(call.op, call.attrs)
    return _product(*types, bool(given.get("transpose_a")), bool(given.get("transpose_b", True)))


@lru_cache(maxsize=256)
def _product(
    left: TensorType, right: TensorType, result: TensorType, flip_left: bool, flip_right: bool
) -> Function | None:
    params = [Var("left", left), Var("right", right)]
    rows: Expr = ops.transpose(params[0]) if flip_left else params[0]
    columns: Expr = params[1] if flip_right else ops.transpose(params[1])
    length = right.concrete_shape[1 if flip_right else 0]
    rows, columns = ops.reshape(rows, [-1, 1, length]), ops.reshape(columns, [1, -1, length])
    total: Expr
    if length * math.prod(result.concrete_shape) <= SHORT:
        total = ops.sum(rows * columns, -1)
    elif length <= _MAX_TERMS:  # one term at a time, so that each stays short
        pairs = (
            [ops.strided_slice(x, [n], [n + 1], axes=[2]) for x in (rows, columns)]
            for n in range(length)
        )
        total = reduce(ops.add, (a * b for a, b in pairs))
    else:
        return None
    return normalize_function(infer_expr(Function(params, ops.reshape(total, result.shape))))
