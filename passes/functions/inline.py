"""Inline: globals that ask for it take the place of their calls.

Copies are made from the functions that stay downward, so a long chain of calls is copied once and
not once per link.
"""

from collections import defaultdict
from collections.abc import Callable

from relaylite.ir.expr import Call, Expr, Function, GlobalVar, Var
from relaylite.ir.let_builder import LetBuilder
from relaylite.ir.module import IRModule
from relaylite.ir.traversal import (
    ATOMS,
    Task,
    binders,
    children,
    collector_paused,
    run,
    with_children,
)
from relaylite.ir.types import IncompleteType, Type
from relaylite.passes.framework.effects import ModuleEffects, Settled
from relaylite.passes.framework.manager import ModulePass, module_pass, register_pass
from relaylite.passes.framework.typed_nodes import (
    has_open_size,
    retyped_copy,
    retyped_var,
    substitution,
)

Convert = Callable[[Type], Type]


@register_pass
def Inline() -> ModulePass:
    """`inline_globals` as a pass."""
    return module_pass(lambda mod, _: inline_globals(mod), 1, "InlineGlobals")


@collector_paused()
def inline_globals(mod: IRModule) -> IRModule:
    """Inline and delete each global with a non-zero `Inline` attribute that is mentioned, is not
    recursive, and mentions only globals that are inlined too.

    A call becomes the body with the arguments in it; an argument gets a let only if it has an
    effect, or if its parameter settles or changes its type. A function with a `Compiler` attribute,
    or one that is not being called, is put in whole. Needs no types and adds no annotations.
    """
    effects = ModuleEffects(mod)
    mentions = {
        name: {node.name_hint for node in graph.nodes if isinstance(node, GlobalVar)}
        for name, graph in effects.graphs.items()
    }
    inlined = _inlined_globals(mod, mentions)
    sources = {
        name: effects.settled(mod.get_global_var(name))
        for name, names in mentions.items()
        if name in inlined or names & inlined
    }
    inliner, result = _Inliner({name: sources[name] for name in inlined}), mod.clone()
    for name, source in sources.items():
        if name in inlined:
            del result[name]
        else:
            function = run(inliner.copy(source, source.root, {}, None))
            assert isinstance(function, Function)
            result.define(name, function)
    return result


def _inlined_globals(mod: IRModule, mentions: dict[str, set[str]]) -> set[str]:
    """From the leaves upward, so that no function on a cycle is ever reached."""
    users = defaultdict(list)
    for name, names in mentions.items():
        for callee in names:
            users[callee].append(name)
    waiting = {name: len(names) for name, names in mentions.items()}
    ready, inlined = [name for name, count in waiting.items() if not count], set()
    while ready:
        name = ready.pop()
        if mod[name].attrs.get("Inline") and users[name]:
            inlined.add(name)
            for user in users[name]:
                waiting[user] -= 1
                if not waiting[user]:
                    ready.append(user)
    return inlined


class _Inliner:
    def __init__(self, callees: dict[str, Settled]) -> None:
        self.callees = callees

    def callee(self, node: Expr) -> Settled | None:
        return self.callees.get(node.name_hint) if isinstance(node, GlobalVar) else None

    def copy(
        self, source: Settled, node: Expr, done: dict[Expr, Expr], convert: Convert | None
    ) -> Task[Expr]:
        """`node` with its callees inlined. Inside one of those, `convert` gives the types, and
        every node and variable is new, because two calls must not share any."""
        if node in done:
            return done[node]
        if callee := self.callee(node):
            whole: Expr = yield self.copy(callee, callee.root, {}, substitution({}))
            return whole
        if isinstance(node, ATOMS):
            return node
        bound = [retyped_var(var, convert) if convert else var for var in binders(node)]
        done.update(zip(binders(node), bound, strict=True))
        callee = self.callee(node.op) if isinstance(node, Call) else None
        unfolds = callee is not None and _can_unfold(callee.root, node)
        parts = []
        for part in children(node)[1:] if unfolds else children(node):
            parts.append((yield self.copy(source, part, done, convert)))
        if unfolds:
            assert callee is not None and isinstance(node, Call)
            done[node] = yield self.unfold(source, node, parts, callee, convert)
        elif convert:
            done[node] = retyped_copy(node, parts, bound, convert)
        else:
            done[node] = node if tuple(parts) == children(node) else with_children(node, parts)
        return done[node]

    def unfold(
        self, caller: Settled, call: Call, args: list[Expr], callee: Settled, outer: Convert | None
    ) -> Task[Expr]:
        function, lets = callee.root, LetBuilder()
        assert isinstance(function, Function)
        chosen = [outer(t) if outer else t for t in call.type_args]
        chosen += [IncompleteType() for _ in function.type_params[len(chosen) :]]
        convert = substitution(dict(zip(function.type_params, chosen, strict=False)))
        done: dict[Expr, Expr] = {}
        for param, source, arg in zip(function.params, call.args, args, strict=True):
            declared = param.type_annotation and convert(param.type_annotation)
            needs_type = declared is not None and _is_untyped_parameter(source, caller)
            if source in caller.pinned or needs_type or _may_resize(declared, source):
                arg = lets.let(retyped_var(param, convert), arg)
            done[param] = arg
        result: Expr = yield self.copy(callee, function.body, done, convert)
        if function.ret_type and _may_resize(function.ret_type, function.body):
            result = lets.let(Var("x", convert(function.ret_type)), result)
        return lets.finish(result)


def _can_unfold(function: Expr, call: Expr) -> bool:
    """A wrong number of arguments is left for inference to report."""
    assert isinstance(function, Function) and isinstance(call, Call)
    return not function.attrs.get("Compiler") and len(call.args) == len(function.params)


def _is_untyped_parameter(value: Expr, caller: Settled) -> bool:
    """The callee's annotation may be all that tells inference the type of such an argument."""
    return isinstance(value, Var) and not (value.type_annotation or value in caller.let_values)


def _may_resize(declared: Type | None, value: Expr) -> bool:
    """Whether passing `value` as a `declared` may turn a size into `Any`, or back."""
    actual = value.known_type or (value.type_annotation if isinstance(value, Var) else None)
    if declared is None or declared == actual:
        return False
    return has_open_size(declared) or (actual is not None and has_open_size(actual))
