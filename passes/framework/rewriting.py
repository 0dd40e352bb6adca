"""`Rewriter`, the bottom-up walk that the simplifying passes share. It keeps types current.

Note [Narrowing]
A rewrite can find the size behind an `Any`. Operators, tuples, lets and branches that agree pass
the narrower type on, so that one run sees all its consequences. Anything else gets the value
through a let that has the old type: a reference must still accept other sizes, and sizes that used
to clash only when a branch ran must still type-check.
"""

from collections.abc import Callable, Sequence

from relaylite import ops
from relaylite.infer import infer_module
from relaylite.ir.errors import OperandError
from relaylite.ir.expr import (
    Call,
    Constant,
    Expr,
    Function,
    If,
    Let,
    Match,
    Tuple,
    TupleGetItem,
    Var,
    typed_var,
)
from relaylite.ir.module import IRModule
from relaylite.ir.op import Op
from relaylite.ir.traversal import ATOMS, children, collector_paused, post_order, with_children
from relaylite.ir.types import TupleType, Type
from relaylite.passes.framework.effects import ModuleEffects, Settled
from relaylite.passes.framework.manager import is_sealed, map_functions


@collector_paused()
def rewrite_functions(mod: IRModule, rewriter: Callable[[Settled], "Rewriter"]) -> IRModule:
    """`mod`, inferred and then rewritten function by function."""
    typed = infer_module(mod)
    effects = ModuleEffects(typed)
    return map_functions(typed, lambda var: rewriter(effects.settled(var)).rewrite())


def operator_name(node: Expr) -> str | None:
    """The name of the operator that `node` calls, if it is such a call."""
    return node.op.name if isinstance(node, Call) and isinstance(node.op, Op) else None


class Rewriter:
    """Subclasses override `simplify`. It must neither drop nor reorder a node in `pinned`."""

    def __init__(self, source: Settled) -> None:
        self.source = source
        self.pinned = set(source.pinned)
        self.done: dict[Expr, Expr] = {}

    def simplify(self, node: Expr, original: Expr) -> Expr:
        """What replaces `node`, which is `original` over its rewritten children."""
        raise NotImplementedError

    def substitutes(self, value: Expr) -> bool:
        """Whether a let of this value goes, and the value takes the place of its variable."""
        return False

    def rewrite(self) -> Expr:
        source, done = self.source, self.done
        sealed = self._sealed_nodes()
        for old in source.nodes:
            if isinstance(old, ATOMS):
                done[old] = self._variable(old) if isinstance(old, Var) else old
            elif old in sealed:
                done[old] = self._rebuilt(old)
            else:
                done[old] = self.simplify(self._rebuilt(old), old)
        return done[source.root]

    def adopt(self, root: Expr) -> Expr:
        """Give types to the calls, tuples and constants that a rule has built over typed nodes."""
        for node in post_order(root, lambda node: () if node.known_type else children(node)):
            if node.known_type is None and not isinstance(node, Op):
                node.known_as(_type_from_parts(node))
                if not self.pinned.isdisjoint(children(node)):
                    self.pinned.add(node)
        return root

    def succeeding(self, old: Expr, new: Expr, known: Type | None) -> Expr:
        """`new`, which holds the type `known` and is pinned if `old` is."""
        new.known_as(known)
        if old in self.pinned:
            self.pinned.add(new)
        return new

    def _sealed_nodes(self) -> set[Expr]:
        nodes = self.source.nodes
        if not any(map(is_sealed, nodes)):
            return set()
        outside = post_order(self.source.root, lambda n: () if is_sealed(n) else children(n))
        return set(nodes).difference(outside)

    def _variable(self, var: Var) -> Expr:
        old = self.source.let_values.get(var)
        value = self.done.get(old) if old is not None else None  # not yet, if it is recursive
        if old is None or value is None:
            return var
        declared = var.known_type or var.type_annotation
        if declared not in (None, old.known_type or _type_from_parts(old)):
            return var
        if self.substitutes(value):
            return value
        if not _is_narrowed(value, old):
            return var
        return typed_var(var.name_hint, value.known_type)

    def _rebuilt(self, old: Expr) -> Expr:
        before = children(old)
        parts = tuple([self.done[part] for part in before])
        if isinstance(old, Let):
            return self._rebuilt_let(old, *parts)
        if parts == before:
            return old
        new, known = with_children(old, parts), old.known_type
        if any(map(_is_narrowed, parts, before)) and not isinstance(old, Function):
            known = _type_from_parts(new)  # See Note [Narrowing].
            if known is None:
                new, known = with_children(old, self._widened(parts, before)), old.known_type
        return self.succeeding(old, new, known)

    def _rebuilt_let(self, old: Let, value: Expr, body: Expr) -> Expr:
        var = self.done.get(old.var) or self._variable(old.var)
        if var is value and var is not old.var:
            return body
        assert isinstance(var, Var)
        if var is old.var:
            (value,) = self._widened([value], [old.value])
            if (value, body) == children(old):
                return old
        return self.succeeding(old, with_children(old, [value, body], [var]), body.known_type)

    def _widened(self, parts: Sequence[Expr], before: Sequence[Expr]) -> list[Expr]:
        widened = []
        for part, old in zip(parts, before, strict=True):
            if _is_narrowed(part, old):
                var = typed_var("x", old.known_type)
                part = self.succeeding(old, Let(var, part, var), old.known_type)
            widened.append(part)
        return widened


def _is_narrowed(new: Expr, old: Expr) -> bool:
    return old.known_type is not None and new.known_type not in (None, old.known_type)


def _type_from_parts(node: Expr) -> Type | None:
    """The type of a constant, an operator call, a tuple, a projection or a choice whose branches
    agree, if it has one."""
    if isinstance(node, Constant):
        return node.checked_type
    operands = node.args if isinstance(node, Call) else children(node)
    types = [part.known_type for part in operands if part.known_type is not None]
    if len(types) < len(operands):
        return None
    if isinstance(node, Tuple):
        return TupleType(types)
    if isinstance(node, If | Match) and len(set(types[1:])) == 1:
        return types[1]
    if isinstance(node, TupleGetItem) and isinstance(types[0], TupleType):
        return types[0].fields[node.index]
    if isinstance(node, Call) and isinstance(node.op, Op):
        try:
            return ops.result_type(node.op, types, node.attrs)
        except OperandError:
            return None
    return None
