"""Runs a pass on a bare expression."""

from collections.abc import Callable

from relaylite.ir.expr import Expr, Function
from relaylite.ir.module import IRModule
from relaylite.passes.framework.manager import InferType
from relaylite.prelude import Prelude


def run_opt_pass(
    expr: Expr, opt_pass: Callable[[IRModule], IRModule], import_prelude: bool = False
) -> Expr:
    """`expr` after type inference and the pass. Its free variables must be annotated."""
    mod = IRModule.from_expr(expr)
    if import_prelude:
        Prelude(mod)
    return entry_of(opt_pass(InferType()(mod)), expr)


def run_infer_type(expr: Expr) -> Expr:
    """A copy of `expr` in which every node holds its type."""
    return run_opt_pass(expr, lambda mod: mod)


def entry_of(mod: IRModule, original: Expr) -> Expr:
    """What became of `original` in a module that `from_expr` made of it."""
    if isinstance(original, Function):
        return mod[str(original.attrs.get("global_symbol", "main"))]
    return mod["main"].body
