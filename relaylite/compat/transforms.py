"""Two passes of Relay that change a program's results, and that no pipeline here needs."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from relaylite import ops
from relaylite.infer import infer_module
from relaylite.ir.dims import ANY, Dim, is_static
from relaylite.ir.dtypes import is_float
from relaylite.ir.errors import RelayError
from relaylite.ir.expr import Expr, Function, Let, Match, Var, const
from relaylite.ir.module import IRModule
from relaylite.ir.renaming import unique_binders
from relaylite.ir.traversal import Task, binders, children, post_order, run, substitute
from relaylite.ir.type_traversal import with_parts
from relaylite.ir.types import IncompleteType, TensorType, Type
from relaylite.passes.framework.instruments import PassInfo
from relaylite.passes.framework.manager import (
    BuiltInFunctionPass,
    FunctionPass,
    function_pass,
    is_optimizable,
    register_pass,
)
from relaylite.passes.framework.typed_nodes import retyped_copy, retyped_var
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
    """Gives each parameter in `data` the size `batch_size` along the axis beside it.

    The types written inside its function may hold the old size, or sizes made from it. As few
    kinds of them as will do are inferred again, because some may be all that inference has: those
    of an inner function that nothing calls, for one.
    """
    axes = {var.vid: axis for var, axis in data.items()}

    def change(function: Function, stale: tuple[type[Expr], ...]) -> Function:
        function = unique_binders(function)
        params, old_sizes = {}, set()
        for param in function.params:
            if param.vid in axes and isinstance(old := param.type_annotation, TensorType):
                shape = list(old.shape)
                old_sizes.add(shape[axes[param.vid]])
                shape[axes[param.vid]] = batch_size
                params[param] = Var(param.name_hint, TensorType(shape, old.dtype))
        body = substitute(function.body, params)
        if params and stale:
            body = _with_open_types(body, stale, lambda t: run(_opened(t, old_sizes)))
        new_params = [params.get(param, param) for param in function.params]
        return Function(new_params, body, None, function.type_params, function.attrs)

    def attempt(mod: IRModule, *stale: type[Expr]) -> IRModule:
        functions = (item for item in mod.functions_items() if is_optimizable(item[1]))
        return infer_module(mod.with_functions({var: change(f, stale) for var, f in functions}))

    def transform(mod: IRModule) -> IRModule:
        with suppress(RelayError):
            return attempt(mod)
        with suppress(RelayError):
            return attempt(mod, Let, Match)
        return attempt(mod, Let, Match, Function)

    return BuiltInFunctionPass(transform, PassInfo(1, "ChangeBatch"))


def _with_open_types(
    root: Expr, stale: tuple[type[Expr], ...], opened: Callable[[Type], Type]
) -> Expr:
    """`root` with result types, type arguments and the variables of `stale` nodes opened."""
    nodes = post_order(root)
    bound = (var for node in nodes if isinstance(node, stale) for var in binders(node))
    renamed = {var: retyped_var(var, opened) for var in bound}
    done: dict[Expr, Expr] = {}
    for node in nodes:
        if isinstance(node, Var):
            done[node] = renamed.get(node, node)
        else:
            variables = [renamed.get(var, var) for var in binders(node)]
            parts = [done[part] for part in children(node)]
            done[node] = retyped_copy(node, parts, variables, opened)
    return done[root]


def _opened(known: Type, old_sizes: set[Dim]) -> Task[Type]:
    """Each static shape becomes an unknown of its own. Inference may not find a `?` again, so a
    shape that has one only gains more."""
    if isinstance(known, TensorType):
        if known.shape and is_static(known.shape):
            return IncompleteType()
        return TensorType([ANY if size in old_sizes else size for size in known.shape], known.dtype)
    parts = []
    for part in known.parts:
        parts.append((yield _opened(part, old_sizes)))
    return with_parts(known, parts)
