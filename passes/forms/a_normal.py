"""ToANormalForm, in the exact shape that programs written for Relay compare against.

It differs from `ir.anf`, the form that passes work on, in two ways: constants are bound too, and
each let of the source leaves an alias for its result.
"""

from relaylite.ir.expr import Constant, Expr, Function, Let, Var
from relaylite.ir.let_builder import LetBuilder
from relaylite.ir.module import IRModule
from relaylite.ir.renaming import unique_binders
from relaylite.ir.scopes import Scope, Scopes
from relaylite.ir.traversal import ATOMS, Task, children, collector_paused, run, with_children
from relaylite.passes.framework.manager import ModulePass, map_functions, module_pass, register_pass
from relaylite.passes.framework.typed_nodes import changes_type


@register_pass
def ToANormalForm() -> ModulePass:
    """Name every intermediate value by a let, in evaluation order."""

    def convert(mod: IRModule, _: object) -> IRModule:
        return map_functions(mod, lambda var: to_a_normal_form(mod[var]))

    return module_pass(convert, 1, "ToANormalForm")


def ToANormalFormExpr(e: Expr) -> Expr:
    """`to_a_normal_form` for any expression. A function is bound by a let like any other value."""
    return to_a_normal_form(Function([], e)).body


@collector_paused()
def to_a_normal_form(function: Function) -> Function:
    """Bind each constant and compound node, in the innermost scope that covers its uses.

    Needs no types and adds no annotations. Gives unique binders, and shares only variables.
    """
    root = unique_binders(function)
    scopes = Scopes(root)
    body = run(_Binder(scopes).block(root.body, scopes.opened[root][0]))
    converted = with_children(root, [body])
    assert isinstance(converted, Function)
    return converted


class _Binder:
    def __init__(self, scopes: Scopes) -> None:
        self.scopes = scopes
        self.blocks: dict[Scope, LetBuilder] = {}
        self.names: dict[Expr, Expr] = {}
        self.being_defined: set[Var] = set()

    def block(self, expr: Expr, scope: Scope) -> Task[Expr]:
        self.blocks[scope] = LetBuilder()
        result = self.known(expr) or (yield self.name(expr))
        return self.blocks.pop(scope).finish(result)

    def known(self, node: Expr) -> Expr | None:
        """What stands for `node`, unless it has yet to be bound."""
        if isinstance(node, ATOMS) and not isinstance(node, Constant):
            return self.names.setdefault(node, node)
        return self.names.get(node)

    def name(self, node: Expr, var: Var | None = None) -> Task[Expr]:
        if isinstance(node, Let):
            return (yield from self.flatten(node, var))
        old_parts = children(node)
        opened = self.scopes.opened.get(node, ())
        inline = len(old_parts) - len(opened)
        parts = []
        for part in old_parts[:inline]:
            parts.append(self.known(part) or (yield self.name(part)))
        for part, scope in zip(old_parts[inline:], opened, strict=True):
            parts.append((yield self.block(part, scope)))
        return self.bind(node, with_children(node, parts), var)

    def flatten(self, let: Let, result_var: Var | None) -> Task[Expr]:
        var, value = let.var, let.value
        if isinstance(value, Var) and self.takes_over(var, value):
            self.bind(value, value, var)
        elif (earlier := self.known(value)) is not None:
            self.blocks[self.scopes.home[let]].let(var, earlier)
        elif changes_type(var, value) and self.scopes.home[value] is not self.scopes.home[let]:
            self.blocks[self.scopes.home[let]].let(var, (yield self.name(value)))
        else:
            self.being_defined.add(var)
            yield self.name(value, var)
            self.being_defined.remove(var)
        result = self.known(let.body) or (yield self.name(let.body))
        return self.bind(let, result, result_var)

    def takes_over(self, alias: Var, original: Var) -> bool:
        """Whether `let alias = original` is a first use, after which `alias` is used instead."""
        return not (
            original in self.names
            or original in self.being_defined
            or changes_type(alias, original)
        )

    def bind(self, node: Expr, value: Expr, var: Var | None) -> Var:
        name = self.names[node] = self.blocks[self.scopes.home[node]].let(var or Var("x"), value)
        return name
