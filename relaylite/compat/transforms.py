"""Two passes of Relay that change a program's results, and that no pipeline here needs."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from relaylite import ops
from relaylite.ir.binding import bind
from relaylite.ir.dtypes import is_float
from relaylite.ir.expr import Expr, Function, Var, const
from relaylite.ir.types import TensorType
from relaylite.passes.framework.manager import FunctionPass, function_pass, register_pass
from relaylite.patterns import DFPatternCallback, is_constant, wildcard

__all__ = ["ChangeBatch", "DivToMul"]


class _Reciprocals(DFPatternCallback):
    pattern = wildcard() / is_constant()

    def callback(self, pre: Any, post: Any, node_map: Any) -> Expr:
        dividend, divisor = post.args[0], post.args[1].data.numpy()
        if not is_float(divisor.dtype.name) or not divisor.all():
            return post  # type: ignore[no-any-return]
        with np.errstate(over="ignore"):
            return ops.multiply(dividend, const(1 / divisor, divisor.dtype))


@register_pass
def DivToMul() -> FunctionPass:
    """Multiplies by the reciprocal of each float constant, without a zero, that divides."""
    return function_pass(lambda function, *_: _with_reciprocals(function), 0, "DivToMul")


def _with_reciprocals(function: Function) -> Function:
    rewritten = _Reciprocals().rewrite(function)
    assert isinstance(rewritten, Function)
    return rewritten


def ChangeBatch(data: Mapping[Var, int], batch_size: int = 16) -> FunctionPass:
    """Gives each parameter in `data` the size `batch_size` along the axis beside it."""
    axes = {var.vid: axis for var, axis in data.items()}

    def resized(param: Var) -> Var:
        old = param.type_annotation
        if param.vid not in axes or not isinstance(old, TensorType):
            return param
        shape = list(old.shape)
        shape[axes[param.vid]] = batch_size
        return Var(param.name_hint, TensorType(shape, old.dtype))

    def change(function: Function, *_: object) -> Function:
        params = {param: resized(param) for param in function.params}
        body = bind(function.body, params)
        return Function(params.values(), body, None, function.type_params, function.attrs)

    return function_pass(change, 1, "ChangeBatch")
