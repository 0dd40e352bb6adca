"""Marks off what each `annotation.checkpoint` recomputes, before A-normal form hides it.

Note [Checkpoints]
`checkpoint(e)` becomes a call of the marked function `fn () { e }`, which the reverse transforms
call a second time on the way back. The scoping rule for shared nodes does the rest: what is
let-bound, or also used outside `e`, is computed outside the function and so is kept. An inner
checkpoint is kept too, or a chain of n checkpoints would take n * n steps. An `e` that may have
an effect must run once, so it is left unmarked.

A `stop_fusion` of a tuple is dropped here too. As an operator call it would use every field, and
one that the program never reads could then spoil the gradient.
"""

from collections.abc import Iterable, Sequence
from typing import TypeGuard

from relaylite import ops
from relaylite.ir.expr import (
    Call,
    Constructor,
    Expr,
    Function,
    GlobalVar,
    If,
    Let,
    Match,
    RefRead,
    RefWrite,
    Var,
)
from relaylite.ir.op import Op
from relaylite.ir.traversal import ATOMS, binders, children, post_order, rewrite
from relaylite.ir.type_traversal import type_post_order
from relaylite.ir.types import FuncType, TupleType
from relaylite.passes.partial.static_values import RECOMPUTE

_CHECKPOINT, _STOP_FUSION = ops.get("annotation.checkpoint"), ops.get("annotation.stop_fusion")


def is_recomputed(function: Function) -> bool:
    return RECOMPUTE in function.attrs


def isolate_checkpoints(
    entry: Function, entry_nodes: Sequence[Expr], reached: dict[str, Function]
) -> tuple[Function, dict[str, Function]]:
    """The same typed functions without the annotations. See Note [Checkpoints]."""
    everything = [*entry_nodes, *(node for f in reached.values() for node in post_order(f))]
    if not any(map(_is_annotation, everything)):
        return entry, reached
    # A function that comes from outside may do anything.
    bound = {var for node in everything for var in binders(node)}.difference(entry.params)
    outside = [node for node in entry_nodes if isinstance(node, Var) and node not in bound]
    anywhere = any(map(_is_effect, everything)) or any(map(_holds_function, outside))
    isolator = _Isolator(everything, reached, anywhere)
    return isolator.isolate(entry), {name: isolator.isolate(f) for name, f in reached.items()}


def _is_annotation(node: Expr) -> TypeGuard[Call]:
    """Whether `node` is one of the calls that go."""
    return isinstance(node, Call) and (
        node.op is _CHECKPOINT
        or (node.op is _STOP_FUSION and isinstance(node.known_type, TupleType))
    )


def _is_effect(node: Expr) -> bool:
    return isinstance(node, RefRead | RefWrite) or (isinstance(node, Op) and node.is_stateful)


def _holds_function(var: Var) -> bool:
    return any(isinstance(part, FuncType) for part in type_post_order(var.checked_type))


class _Isolator:
    def __init__(
        self, nodes: Iterable[Expr], reached: dict[str, Function], effects_anywhere: bool
    ) -> None:
        self.globals = reached
        self.closures: dict[Expr, Function] = {
            node.var: node.value
            for node in nodes
            if isinstance(node, Let) and isinstance(node.value, Function)
        }
        self.effects_anywhere = effects_anywhere
        self.checkpoints: set[Expr] = set()

    def isolate(self, function: Function) -> Function:
        isolated = rewrite(function, self.replace)
        assert isinstance(isolated, Function)
        return isolated

    def replace(self, old: Expr, new: Expr) -> Expr:
        result = new.known_as(old.known_type).known_type
        if not _is_annotation(new):
            return new
        assert result is not None
        body = new.args[0]
        region, inner = self.region(body)
        if new.op is _STOP_FUSION or isinstance(body, ATOMS) or self.may_have_effect(region):
            return body
        function = Function([], body, result, attrs={RECOMPUTE: 1}).known_as(FuncType([], result))
        marked: Expr = Call(function, []).known_as(result)
        for kept in reversed(inner):
            marked = Let(Var("kept").known_as(kept.known_type), kept, marked).known_as(result)
        self.checkpoints.add(marked)
        return marked

    def region(self, body: Expr) -> tuple[list[Expr], list[Expr]]:
        """The nodes of `body`, and the inner checkpoints at which the search stopped."""
        nodes: list[Expr] = []
        inner: list[Expr] = []
        seen, stack = set(), [body]
        while stack:
            node = stack.pop()
            if node in seen:
                continue
            seen.add(node)
            if node in self.checkpoints:
                inner.append(node)
            elif isinstance(node, Let | Function | If | Match):
                nodes += post_order(node)  # Nothing can be moved out from under these.
            else:
                nodes.append(node)
                stack.extend(reversed(children(node)))
        return nodes, inner

    def may_have_effect(self, region: Iterable[Expr]) -> bool:
        if not self.effects_anywhere:
            return False
        stack, opened = list(region), set()
        while stack:
            node = stack.pop()
            if _is_effect(node):
                return True
            if not isinstance(node, Call) or isinstance(node.op, Op | Constructor | Function):
                continue
            op = node.op
            callee = (
                self.globals[op.name_hint] if isinstance(op, GlobalVar) else self.closures.get(op)
            )
            if callee is None:
                return True
            if callee not in opened:
                opened.add(callee)
                stack += post_order(callee)
        return False
