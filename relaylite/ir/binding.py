"""Replaces variables by values, as when weights are frozen into a function."""

from collections.abc import Mapping
from typing import Any

from relaylite.ir.errors import RelayError
from relaylite.ir.expr import Constant, Expr, Function, Var, as_expr, const
from relaylite.ir.renaming import unique_binders
from relaylite.ir.tensor import NDArray
from relaylite.ir.traversal import binders, free_vars, post_order, substitute
from relaylite.ir.types import TensorType


def bind(expr: Expr, binds: Mapping[Var, Expr]) -> Expr:
    """`expr` with the given variables replaced.

    A function loses the parameters that are bound, and gains one for each free variable that
    the replacements bring in.
    """
    root = unique_binders(as_expr(expr))
    values = {var: as_expr(value) for var, value in binds.items()}
    body = root.body if isinstance(root, Function) else root
    for var in (var for node in post_order(body) for var in binders(node) if var in values):
        raise RelayError(f"bind: %{var.name_hint} is bound inside the expression")
    body = substitute(body, values)
    if not isinstance(root, Function):
        return body
    params = [param for param in root.params if param not in values]
    known = {*params, *free_vars(root)}
    params += [var for var in free_vars(body) if var not in known]
    return Function(params, body, root.ret_type, root.type_params, root.attrs, root.span)


def bind_params_by_name(func: Function, params: Mapping[str, Any]) -> Function:
    """`func` with the named parameters made constants. A name that fits none is ignored."""
    binds: dict[Var, Expr] = {}
    for name, value in params.items():
        matches = [param for param in func.params if param.name_hint == name]
        if len(matches) > 1:
            raise RelayError(f"bind_params_by_name: {len(matches)} parameters are called {name!r}")
        binds.update({param: _as_constant(value, param) for param in matches})
    bound = bind(func, binds)
    assert isinstance(bound, Function)
    return bound


def _as_constant(value: Any, param: Var) -> Expr:
    """Arrays keep their dtype, and Python numbers take the parameter's."""
    if isinstance(value, Expr):
        return value
    if isinstance(value, NDArray) or hasattr(value, "dtype"):
        return Constant(value)
    annotation = param.type_annotation
    return const(value, annotation.dtype if isinstance(annotation, TensorType) else None)
