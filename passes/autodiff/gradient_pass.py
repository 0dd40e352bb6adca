"""FirstOrderGradient: `gradient(mode="first_order")` as a pass."""

from relaylite.infer import infer_module
from relaylite.ir.call_graph import CallGraph
from relaylite.ir.expr import Expr, GlobalVar
from relaylite.ir.module import IRModule
from relaylite.ir.type_traversal import type_post_order
from relaylite.ir.types import TensorType, TupleType
from relaylite.passes.autodiff import gradient
from relaylite.passes.framework.manager import ModulePass, module_pass, register_pass
from relaylite.passes.framework.typed_nodes import signature_of


@register_pass
def FirstOrderGradient() -> ModulePass:
    """`first_order_gradient` as a pass."""
    return module_pass(lambda mod, _: first_order_gradient(mod), 1, "FirstOrderGradient")


def first_order_gradient(mod: IRModule) -> IRModule:
    """Replace each entry point by a function that gives `(value, (gradient, ...))`.

    The entry points are `main` and the functions over tensors and tuples that no other mentions.
    The rest keep their types, since their callers rely on those.
    """
    typed = infer_module(mod)
    calls = CallGraph(typed)

    def is_entry(var: GlobalVar) -> bool:
        return var.name_hint == "main" or (
            not calls.ref_count(var) and _is_over_tensors(typed[var])
        )

    entries = list(filter(is_entry, typed.get_global_vars()))
    return typed.with_functions(
        {var: gradient(typed[var], typed, "first_order") for var in entries}
    )


def _is_over_tensors(function: Expr) -> bool:
    parts = type_post_order(TupleType(signature_of(function).parts))
    return all(isinstance(part, TensorType | TupleType) for part in parts)
