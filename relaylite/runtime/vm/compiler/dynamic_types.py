"""Says which static types need checking at run time.

Typing lets a tensor with an `Any` dimension pass for a static one. So lowering checks a value that
arrives from elsewhere (a parameter, a field, a call or a branch) against its variable's type, but
only if the program somewhere lets a dynamic type pass for that one. Most programs with `?` sizes
never do, and pay nothing.
"""

from collections.abc import Callable, Iterable, Iterator
from functools import partial

from relaylite.ir.dims import is_static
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
    Pattern,
    PatternConstructor,
    PatternTuple,
    PatternVar,
    RefCreate,
    RefRead,
    RefWrite,
    Tuple,
    TupleGetItem,
)
from relaylite.ir.module import IRModule
from relaylite.ir.op import Op
from relaylite.ir.traversal import post_order
from relaylite.ir.type_traversal import field_types, substitute_type, type_post_order
from relaylite.ir.types import FuncType, RefType, TensorType, TupleType, Type, TypeCall

#: Two types that typing has taken for the same. None stands for one that is not recorded.
_Meeting = tuple[Type | None, Type | None]


def checked_types(function: Function, module: IRModule) -> set[TensorType]:
    """Those for which a value of other sizes could pass, in a typed function or its globals."""
    nodes = [x for root in (function, *module.functions.values()) for x in post_order(root)]
    every = _tensor_types({node.known_type for node in nodes})
    if all(is_static(t.shape) for t in every):
        return set()
    mixed: set[TensorType] = set()
    waiting, seen = list({pair for node in nodes for pair in _meetings(node, module)}), set()
    while waiting:
        one, other = pair = waiting.pop()
        if one is other or pair in seen:
            continue
        seen.add(pair)
        if isinstance(one, TensorType) or not one or not other or not _are_alike(one, other):
            mixed |= _tensor_types(pair) if one and other else every
        else:
            waiting += zip(one.parts, other.parts, strict=True)
    dynamic = [t for t in mixed if not is_static(t.shape)]
    return {t for t in mixed if any(_may_pass_for(given, t) for given in dynamic)}


def _are_alike(one: Type, other: Type) -> bool:
    return type(one) is type(other) and len(one.parts) == len(other.parts)


def _tensor_types(types: Iterable[Type | None]) -> set[TensorType]:
    parts = type_post_order(TupleType([t for t in types if t is not None]))
    return {part for part in parts if isinstance(part, TensorType)}


def type_in(module: IRModule, node: Expr) -> Type | None:
    if isinstance(node, GlobalVar):
        return module[node].known_type
    return node.checked_type if isinstance(node, Constant) else node.known_type


def _meetings(node: Expr, module: IRModule) -> Iterator[_Meeting]:
    """Where a node hands a value from one type to another. An operator checks its own operands."""
    own, type_of = node.known_type, partial(type_in, module)
    match node:
        case Let():
            yield from ((type_of(node.value), node.var.known_type), (type_of(node.body), own))
        case Function():
            yield type_of(node.body), own.ret_type if isinstance(own, FuncType) else None
        case If():
            yield from ((type_of(node.true_branch), own), (type_of(node.false_branch), own))
        case Match():
            for clause in node.clauses:
                yield from _bindings(clause.lhs, type_of(node.data))
                yield type_of(clause.rhs), own
        case Tuple():
            fields = own.fields if isinstance(own, TupleType) else [None] * len(node.fields)
            yield from zip(map(type_of, node.fields), fields, strict=True)
        case TupleGetItem():
            whole = type_of(node.tuple_value)
            yield whole.fields[node.index] if isinstance(whole, TupleType) else None, own
        case RefCreate():
            yield type_of(node.value), _content(node)
        case RefRead():
            yield _content(node.ref), own
        case RefWrite():
            yield type_of(node.value), _content(node.ref)
        case Call() if not isinstance(node.op, Op):
            yield from _passed(node, type_of)


def _content(reference: Expr) -> Type | None:
    return reference.known_type.value if isinstance(reference.known_type, RefType) else None


def _passed(call: Call, type_of: Callable[[Expr], Type | None]) -> Iterator[_Meeting]:
    callee, signature = call.op, type_of(call.op)
    if isinstance(callee, Constructor) and isinstance(call.known_type, TypeCall):
        yield from zip(map(type_of, call.args), field_types(callee, call.known_type), strict=True)
    elif isinstance(signature, FuncType) and len(signature.type_params) == len(call.type_args):
        chosen = dict(zip(signature.type_params, call.type_args, strict=True))
        for given, declared in zip(
            (*call.args, call), (*signature.arg_types, signature.ret_type), strict=True
        ):
            yield type_of(given), substitute_type(declared, chosen)
    else:
        yield None, call.known_type


def _bindings(pattern: Pattern, subject: Type | None) -> Iterator[_Meeting]:
    waiting = [(pattern, subject)]
    while waiting:
        pattern, subject = waiting.pop()
        if isinstance(pattern, PatternVar):
            yield subject, pattern.var.known_type
        elif isinstance(pattern, PatternConstructor) and isinstance(subject, TypeCall):
            waiting += zip(pattern.patterns, field_types(pattern.constructor, subject), strict=True)
        elif isinstance(pattern, PatternTuple) and isinstance(subject, TupleType):
            waiting += zip(pattern.patterns, subject.fields, strict=True)
        elif isinstance(pattern, PatternConstructor | PatternTuple):
            waiting += [(inner, None) for inner in pattern.patterns]


def _may_pass_for(dynamic: TensorType, declared: TensorType) -> bool:
    """Whether typing accepts `dynamic` as `declared`, though its actual sizes may not fit."""
    if declared.dtype != dynamic.dtype or len(declared.shape) != len(dynamic.shape):
        return False
    sizes = zip(dynamic.shape, declared.shape, strict=True)
    promised = [(given, size) for given, size in sizes if isinstance(size, int)]
    known = [given == size for given, size in promised if isinstance(given, int)]
    return all(known) and len(known) < len(promised)
