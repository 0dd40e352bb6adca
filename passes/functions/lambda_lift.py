"""LambdaLift: every nested function becomes a global."""

from collections import defaultdict

from relaylite.infer import infer_module
from relaylite.ir.expr import Call, Expr, Function, GlobalVar, Let, Var
from relaylite.ir.module import IRModule
from relaylite.ir.traversal import collector_paused, free_vars, post_order, rewrite, substitute
from relaylite.ir.variables import free_type_vars
from relaylite.passes.framework.effects import EffectGraph, crosses_scopes, in_a_normal_form
from relaylite.passes.framework.manager import (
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
        #: Closed polymorphic functions. To capture one would be to pass it at its polymorphic type.
        self.generic: dict[Var, Expr] = {}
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
        used = [free for free in free_vars(new) if free not in own_names]
        captures = [free for free in used if free not in self.generic]
        type_params = free_type_vars(Function(captures, new))
        is_closed = not (captures or type_params)

        def mention() -> Expr:
            return var if is_closed else Call(var, captures, None, type_params)

        generic = {free: self.generic[free] for free in used if free in self.generic}
        function = substitute(new, generic | {name: mention() for name in own_names})
        assert isinstance(function, Function)
        if not is_closed:
            function = Function(captures, function, old.known_type, type_params, {"Closure": 1})
        elif new.type_params:
            self.generic.update(dict.fromkeys(own_names, var))
        self.mod.define(var, function)
        return mention()
