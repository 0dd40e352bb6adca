"""Finds the calls whose type arguments a text must spell out.

Parsing a module infers it, and that recovers nearly every type argument. The exception is a call
like `@length(Nil[int32])`, where nothing else says `int32`. Two facts about a node tell the cases
apart: it is *firm* if its type follows from its own text, and *expected* if its type follows from
where it stands. That holds only while types must agree exactly. A size known at run time is
accepted for a static one, so where there is such a size, no shape can be left to inference.
"""

from collections.abc import Iterable, Sequence

from relaylite.ir.dims import Shape, is_static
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
from relaylite.ir.traversal import binders, children
from relaylite.ir.type_traversal import type_post_order
from relaylite.ir.types import FuncType, IncompleteType, TensorType, TupleType, Type, TypeCall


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
        expected.update(_expected_children(node, node in expected, firm, mod))
        if isinstance(node, Call) and node in doubtful:
            left, result = doubtful[node]
            if not left or (node in expected and left <= _variables([result])):
                calls.remove(node)
    shaped = {call for call in instantiating_calls(nodes) if any(_shapes(call.type_args))}
    if not shaped <= calls and not all(map(is_static, _shapes(_visible_types(nodes, mod)))):
        calls |= shaped
    return calls


def _shapes(types: Iterable[Type]) -> list[Shape]:
    parts = type_post_order(TupleType(types))
    return [part.shape for part in parts if isinstance(part, TensorType)]


def _visible_types(nodes: Iterable[Expr], mod: IRModule | None) -> set[Type]:
    """The types that the nodes hold or are annotated with, and those of what they mention."""
    found: set[Type | None] = set()
    for node in nodes:
        found.add(node.known_type)
        found.update(var.type_annotation for var in binders(node))
        if isinstance(node, Call):
            found.update(node.type_args)
        elif isinstance(node, Function):
            found.add(node.ret_type)
        elif isinstance(node, GlobalVar | Constructor):
            found.add(_signature(node, mod))
    return {type_ for type_ in found if type_ is not None}


def _signature(callee: Expr, mod: IRModule | None) -> FuncType | None:
    if isinstance(callee, Constructor):
        data = callee.belong_to.definition
        if data is None:
            return None
        return FuncType(callee.inputs, TypeCall(data.header, data.type_vars), data.type_vars)
    if isinstance(callee, GlobalVar) and mod is not None and callee in mod:
        callee = mod[callee]
    found = callee.known_type
    if found is None and isinstance(callee, Var):
        found = callee.type_annotation
    elif found is None and isinstance(callee, Function) and callee.ret_type:
        params = [param.type_annotation for param in callee.params if param.type_annotation]
        if len(params) == len(callee.params):
            found = FuncType(params, callee.ret_type, callee.type_params)
    return found if isinstance(found, FuncType) else None


def _is_settled(call: Call, mod: IRModule | None) -> bool:
    """Whether the call has all of its type arguments, be they printed or found again."""
    signature = _signature(call.op, mod)
    return signature is not None and len(call.type_args) == len(signature.type_params)


def _variables(types: Iterable[Type]) -> set[Type]:
    return {part for type_ in types for part in type_post_order(type_, skip_ground=True)}


def _is_firm(node: Expr, firm: set[Expr], mod: IRModule | None) -> bool:
    match node:
        case Var() | GlobalVar() | Constructor() | Function():
            signature = _signature(node, mod)
            written = node.type_annotation if isinstance(node, Var) else None
            return not signature.type_params if signature else bool(node.known_type or written)
        case Call():
            return isinstance(node.op, Op) or _is_settled(node, mod)
        case Constant() | RefWrite():
            return True
        case Let():
            return node.body in firm
        case If() | Match():
            return any(branch in firm for branch in children(node)[1:])
    return all(child in firm for child in children(node))


def _expected_children(
    node: Expr, expected: bool, firm: set[Expr], mod: IRModule | None
) -> Sequence[Expr]:
    match node:
        case Call():
            return node.args if _is_settled(node, mod) else ()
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
