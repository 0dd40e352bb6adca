"""EtaExpand: wraps globals and constructors in lambdas that call them."""

from relaylite.infer import infer_module
from relaylite.ir.errors import RelayError
from relaylite.ir.expr import Call, Constructor, Expr, Function, GlobalVar, Var
from relaylite.ir.module import IRModule
from relaylite.ir.traversal import ATOMS, children, collector_paused, post_order, with_children
from relaylite.ir.type_traversal import type_post_order
from relaylite.ir.types import FuncType, IncompleteType, Type, TypeCall, definition_of
from relaylite.passes.framework.manager import ModulePass, map_functions, module_pass, register_pass
from relaylite.passes.framework.typed_nodes import fresh_type_params, signature_of, substitution


@register_pass
def EtaExpand(expand_constructor: bool = False, expand_global_var: bool = False) -> ModulePass:
    """`eta_expand` as a pass."""
    return module_pass(
        lambda mod, _: eta_expand(mod, expand_constructor, expand_global_var), 1, "EtaExpand"
    )


@collector_paused()
def eta_expand(mod: IRModule, constructors: bool = False, global_vars: bool = False) -> IRModule:
    """Wrap each constructor that is not being called, or each global, or both.

    The new lambdas are annotated, and nothing else gains an annotation.
    """
    if not (constructors or global_vars):
        raise RelayError("EtaExpand: expected expand_constructor or expand_global_var to be set")
    typed = infer_module(mod) if global_vars else mod

    def expanded(node: Expr, is_callee: bool) -> Expr:
        if global_vars and isinstance(node, GlobalVar):
            names = [param.name_hint for param in typed[node].params]
            return _wrapper(node, signature_of(typed[node]), names)
        if constructors and isinstance(node, Constructor) and not is_callee:
            params = definition_of(node.belong_to).type_vars
            signature = FuncType(node.inputs, TypeCall(node.belong_to, params), params)
            return _wrapper(node, signature, ["x"] * len(node.inputs))
        return node

    def convert(var: GlobalVar) -> Expr:
        done: dict[Expr, Expr] = {}
        for node in post_order(mod[var]):
            if not isinstance(node, ATOMS):
                parts = tuple(
                    done.get(part) or expanded(part, position == 0 and isinstance(node, Call))
                    for position, part in enumerate(children(node))
                )
                done[node] = node if parts == children(node) else with_children(node, parts)
        return done[mod[var]]

    return map_functions(mod, convert)


def _wrapper(callee: Expr, signature: FuncType, names: list[str]) -> Function:
    type_params = fresh_type_params(signature.type_params)
    # What a global left unknown, each use may choose for itself.
    parts = type_post_order(signature, skip_ground=True)
    unknowns: dict[Type, Type] = {t: IncompleteType() for t in parts if type(t) is IncompleteType}
    convert = substitution({**unknowns, **type_params})
    params = [Var(name, convert(t)) for name, t in zip(names, signature.arg_types, strict=True)]
    call = Call(callee, params, None, type_params.values())
    return Function(params, call, convert(signature.ret_type), type_params.values())
