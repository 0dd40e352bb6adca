"""The passes on bare expressions that Relay had before 0.6. Only `infer_type` adds annotations."""

from collections.abc import Iterable

from relaylite.infer import infer_expr
from relaylite.ir.expr import Expr, Function
from relaylite.ir.module import IRModule
from relaylite.passes import (
    Pass,
    PassContext,
    Sequential,
    eliminate_dead_code,
    partial_evaluate,
)
from relaylite.passes.autodiff import gradient
from relaylite.passes.forms import a_normal
from relaylite.testing.running import run_opt_pass

__all__ = [
    "dead_code_elimination",
    "gradient",
    "infer_type",
    "partial_evaluate",
    "to_a_normal_form",
]


def infer_type(expr: Expr, mod: IRModule | None = None) -> Expr:
    return infer_expr(expr, mod)


def dead_code_elimination(expr: Expr, inline_once: bool = False) -> Expr:
    return eliminate_dead_code(expr, inline_once)


def to_a_normal_form(expr: Expr, mod: IRModule | None = None) -> Expr:
    if isinstance(expr, Function):
        return a_normal.to_a_normal_form(expr)
    return a_normal.to_a_normal_form(Function([], expr)).body


def OptimizeOnExpr(expr: Expr, passes: Pass | Iterable[Pass]) -> Expr:
    with PassContext(opt_level=3):
        return run_opt_pass(expr, Sequential([passes] if isinstance(passes, Pass) else passes))
