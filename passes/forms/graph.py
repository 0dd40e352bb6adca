"""ToGraphNormalForm: let variables give way to shared nodes."""

from relaylite.infer import infer_module
from relaylite.ir.expr import Expr, Let
from relaylite.ir.module import IRModule
from relaylite.ir.traversal import ATOMS, children, collector_paused, with_children
from relaylite.passes.framework.effects import ModuleEffects, Settled
from relaylite.passes.framework.instruments import PassInfo
from relaylite.passes.framework.manager import (
    BuiltInFunctionPass,
    FunctionPass,
    map_functions,
    register_pass,
)
from relaylite.passes.framework.typed_nodes import changes_type


@register_pass
def ToGraphNormalForm() -> FunctionPass:
    """`to_graph_normal_form`, then InferType."""
    return BuiltInFunctionPass(to_graph_normal_form, PassInfo(1, "ToGraphNormalForm"))


@collector_paused()
def to_graph_normal_form(mod: IRModule) -> IRModule:
    """Replace each let's variable by its value, shared.

    A let stays if it is recursive, if its value has an effect or makes a reference, or if its
    annotation changes the value's type.
    """
    typed = infer_module(mod)
    effects = ModuleEffects(typed)
    return map_functions(typed, lambda var: _without_lets(effects.settled(var)))


def _without_lets(source: Settled) -> Expr:
    done: dict[Expr, Expr] = {}
    lets: dict[Expr, Let] = {node.var: node for node in source.nodes if isinstance(node, Let)}

    def replacement(let: Let) -> Expr:
        is_recursive = let.value not in done
        keeps_its_turn = let.value in source.pinned and let.body is not let.var
        if is_recursive or keeps_its_turn or changes_type(let.var, let.value):
            return let.var
        return done[let.value]

    for node in source.nodes:
        if isinstance(node, ATOMS):
            done[node] = replacement(lets[node]) if node in lets else node
        elif isinstance(node, Let) and (done.get(node.var) or replacement(node)) is not node.var:
            done[node] = done[node.body]
        else:
            parts = tuple([done[part] for part in children(node)])
            done[node] = node if parts == children(node) else with_children(node, parts)
    return done[source.root]
