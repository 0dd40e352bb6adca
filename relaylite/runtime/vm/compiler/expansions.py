"""Applies the `expansion` of an operator that has no kernel, so that the call stays native.

It applies only where every size is static, so its steps cannot fail.
"""

from functools import lru_cache
from typing import Any

import numpy as np

from relaylite.infer import infer_expr
from relaylite.ir.anf import normalize_function
from relaylite.ir.attrs import Attrs
from relaylite.ir.dims import is_static
from relaylite.ir.dtypes import is_float
from relaylite.ir.expr import Call, Constant, Expr, Function, Var
from relaylite.ir.op import Op
from relaylite.ir.types import TensorType
from relaylite.ops.registry import attributes


def expansion_of(call: Call) -> Function | None:
    """A typed function in A-normal form that does what the typed operator call does."""
    if not isinstance(call.op, Op) or call.op.facts.expansion is None or call.op.facts.accumulates:
        return None
    types: list[Any] = [operand.checked_type for operand in call.args]
    if not all(isinstance(t, TensorType) and is_static(t.shape) and all(t.shape) for t in types):
        return None
    if (
        call.op.facts.fill
        or "float16" in (t.dtype for t in types)
        or not any(is_float(t.dtype) for t in types)
    ):
        return None
    sizing = call.op.facts.sizing
    listed = tuple(_listed(x) if n in sizing else None for n, x in enumerate(call.args))
    if any(listed[n] is None for n in sizing):
        return None
    return _expanded(call.op, call.attrs, tuple(types), listed)


def _listed(operand: Expr) -> tuple[int, ...] | None:
    """A constant vector of integers, such as a slice's bounds, as a tuple."""
    values = np.asarray(operand.data) if isinstance(operand, Constant) else None
    if values is None or values.dtype.kind != "i" or values.ndim != 1:
        return None
    return tuple(values.tolist())


@lru_cache(maxsize=1024)
def _expanded(
    op: Op, attrs: Attrs | None, types: tuple[TensorType, ...], listed: tuple[Any, ...]
) -> Function | None:
    params = [Var("operand", t) for t in types]
    operands = [
        param if known is None else known for known, param in zip(listed, params, strict=True)
    ]
    assert op.facts.expansion is not None
    body = op.facts.expansion(*operands, **attributes(op, attrs))
    return None if body is None else normalize_function(infer_expr(Function(params, body)))
