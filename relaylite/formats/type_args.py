"""Finds the calls whose type arguments a text must spell out.

Parsing a module infers it, and that recovers nearly every type argument. The exception is a call
like `@length(Nil[int32])`, where nothing else says `int32`. Two facts about a node tell the cases
apart: it is *firm* if its type follows from its own text, and *expected* if its type follows from
where it stands.
"""

from collections.abc import Iterable, Sequence

from relaylite.ir.expr import (
    Call,
    Constant,
    Constructor,
    Expr,
    Function,
    GlobalVar,
    If,
    Let,
    Match,
    RefCreate,
    RefRead,
    RefWrite,
    Tuple,
    Var,
)
from relaylite.ir.module import IRModule
from relaylite.ir.op import Op
from relaylite.ir.traversal import children
from relaylite.ir.type_traversal import type_post_order
from relaylite.ir.types import FuncType, IncompleteType, Type, TypeCall


def instantiating_calls(nodes: Iterable[Expr]) -> set[Call]:
    """The calls that have type arguments. An operator's are only its operands' types."""
    return {n for n in nodes if isinstance(n, Call) and n.type_args and not isinstance(n.op, Op)}


def unrecoverable_calls(nodes: Sequence[Expr], mod: IRModule | None) -> set[Call]:
    """Those instantiating calls that inference alone might instantiate differently.

    `nodes` are those of one expression, in post-order.
    """
    calls = {
        call
        for call in instantiating_calls(nodes)
        if not all(isinstance(chosen, IncompleteType) for chosen in call.type_args)
    }
    if not calls:
        return calls
    firm: set[Expr] = set()
    doubtful: dict[Call, tuple[set[Type], Type]] = {}
    for node in nodes:
        if isinstance(node, Call) and node in calls:
            signature = _signature(node.op, mod)
            if signature is None:
                continue
            pairs = zip(signature.arg_types, node.args, strict=False)
            unfixed = set(signature.type_params) - _variables(t for t, arg in pairs if arg in firm)
            doubtful[node] = set(unfixed), signature.ret_type
            if not unfixed:
                firm.add(node)
        elif _is_firm(node, firm, mod):
            firm.add(node)
    expected: set[Expr] = set()
    for node in reversed(nodes):
        expected.update(_expected_children(node, node in expected, firm))
        if isinstance(node, Call) and node in doubtful:
            left, result = doubtful[node]
            if not left or (node in expected and left <= _variables([result])):
                calls.remove(node)
    return calls


def _signature(callee: Expr, mod: IRModule | None) -> FuncType | None:
    if isinstance(callee, Constructor):
        data = callee.belong_to.definition
        if data is None:
            return None
        return FuncType(callee.inputs, TypeCall(data.header, data.type_vars), data.type_vars)
    if isinstance(callee, GlobalVar) and mod is not None and callee in mod:
        callee = mod[callee]
    return callee.known_type if isinstance(callee.known_type, FuncType) else None


def _variables(types: Iterable[Type]) -> set[Type]:
    return {part for type_ in types for part in type_post_order(type_, skip_ground=True)}


def _is_firm(node: Expr, firm: set[Expr], mod: IRModule | None) -> bool:
    match node:
        case Var() | GlobalVar() | Constructor() | Function():
            signature = _signature(node, mod)
            return not signature.type_params if signature else node.known_type is not None
        case Call() | Constant() | RefWrite():
            return True
        case Let():
            return node.body in firm
        case If() | Match():
            return any(branch in firm for branch in children(node)[1:])
    return all(child in firm for child in children(node))


def _expected_children(node: Expr, expected: bool, firm: set[Expr]) -> Sequence[Expr]:
    match node:
        case Call():
            # One way or another the call's own type arguments are known, and so are its operands'.
            return () if isinstance(node.op, Op) else node.args
        case Function():
            return (node.body,) if node.ret_type else ()
        case Let():
            value = (node.value,) if node.var.type_annotation else ()
            return (*value, node.body) if expected else value
        case If() | Match():
            return children(node)[1:] if expected or node in firm else ()
        case RefWrite():
            return (node.value,) if node.ref in firm else ()
        case Tuple() | RefCreate() | RefRead():
            return children(node) if expected else ()
    return ()
