"""Matrix products."""

from typing import Any

from relaylite import ops
from relaylite.ir import expr as core
from relaylite.ir.errors import OperandError
from relaylite.relax.expr import Call, Expr
from relaylite.relax.op.manipulate import permute_dims
from relaylite.relax.op.registry import Operator, dims_of
from relaylite.relax.types import optional_dtype


def _lower(a: core.Expr, b: core.Expr, out_dtype: str | None) -> core.Expr:
    ranks = len(dims_of(a)), len(dims_of(b))
    if 0 in ranks:
        raise OperandError("expected operands of rank 1 or more")
    rows = ops.expand_dims(a, 0) if ranks[0] == 1 else a
    columns = ops.expand_dims(b, 1) if ranks[1] == 1 else b
    product = ops.nn.matmul(rows, columns, out_dtype=out_dtype)
    added = [axis for axis, rank in zip((-2, -1), ranks, strict=True) if rank == 1]
    return ops.squeeze(product, added) if added else product


MATMUL = Operator("matmul", _lower)


def matmul(x1: Expr, x2: Expr, out_dtype: Any = None) -> Call:
    """The product over the last two axes, as NumPy has it."""
    return MATMUL.apply(x1, x2, out_dtype=optional_dtype(out_dtype))


def linear(data: Expr, weight: Expr, bias: Expr | None = None, out_dtype: Any = None) -> Call:
    """`data @ weight.T + bias`."""
    product = matmul(data, permute_dims(weight), out_dtype)
    return product if bias is None else product + bias
