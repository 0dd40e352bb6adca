"""LambdaLift: every nested function becomes a global."""

from collections import defaultdict

from relaylite.infer import infer_module
from relaylite.ir.expr import Call, Expr, Function, GlobalVar, Let, Var
from relaylite.ir.module import IRModule
from relaylite.ir.traversal import collector_paused, free_vars, post_order, rewrite, substitute
from relaylite.ir.variables import free_type_vars
from relaylite.passes.effects import EffectGraph, crosses_scopes, in_a_normal_form
from relaylite.passes.manager import (
    ModulePass,
    is_optimizable,
    is_sealed,
    map_functions,
    module_pass,
    register_pass,
)


@register_pass
def LambdaLift() -> ModulePass:
    """`lift_lambdas` as a pass."""
    return module_pass(lambda mod, _: lift_lambdas(mod), 1, "LambdaLift")


@collector_paused()
def lift_lambdas(mod: IRModule) -> IRModule:
    """Make one new global per nested function, except those marked `Primitive` or `Compiler`.

    A closed function is replaced by its global. For one that captures variables or type
    parameters, the global is marked `Closure=1`, takes them and returns the function.
    """
    result = infer_module(map_functions(mod, lambda var: _with_named_captures(mod[var])))
    for var, function in result.functions_items():
        if is_optimizable(function):
            result.define(var, _Lifter(result, var.name_hint, function).lift_all())
    return infer_module(result)


def _with_named_captures(function: Function) -> Expr:
    """A function can also capture a shared node. It has to have a name to become a parameter."""
    graph = EffectGraph(function)
    has_lambdas = any(isinstance(node, Function) for node in graph.nodes[:-1])
    if has_lambdas and crosses_scopes(graph.root, graph.shared):
        return in_a_normal_form(graph.root)
    return graph.root


class _Lifter:
    def __init__(self, mod: IRModule, name: str, root: Function) -> None:
        self.mod = mod
        self.name = name
        self.root = root
        self.count = 0
        self.staying = {root, root.body} if root.attrs.get("Closure") else {root}
        self.names: dict[Expr, list[Var]] = defaultdict(list)
        for node in post_order(root):
            if isinstance(node, Let) and isinstance(node.value, Function):
                self.names[node.value].append(node.var)

    def lift_all(self) -> Function:
        lifted = rewrite(self.root, self.replace)
        assert isinstance(lifted, Function)
        return lifted

    def replace(self, old: Expr, new: Expr) -> Expr:
        if not isinstance(new, Function) or old in self.staying or is_sealed(old):
            return new
        self.count += 1
        var = GlobalVar(self.mod.unused_name(f"{self.name}_lambda{self.count}"))
        own_names = self.names.get(old, [])
        captures = [free for free in free_vars(new) if free not in own_names]
        type_params = free_type_vars(Function(captures, new))
        is_closed = not (captures or type_params)

        def mention() -> Expr:
            return var if is_closed else Call(var, captures, None, type_params)

        function = substitute(new, {name: mention() for name in own_names})
        assert isinstance(function, Function)
        if not is_closed:
            function = Function(captures, function, old.known_type, type_params, {"Closure": 1})
        self.mod.define(var, function)
        return mention()
