"""Builds the typed copy of an expression once its checker's unknowns are solved."""

from collections.abc import Iterable
from typing import Any

from relaylite.infer.checker import Checker
from relaylite.ir.expr import (
    Call,
    Constant,
    Expr,
    Function,
    If,
    Let,
    RefCreate,
    RefRead,
    RefWrite,
    TupleGetItem,
    Var,
)
from relaylite.ir.op import Op
from relaylite.ir.traversal import binders, children, with_children
from relaylite.ir.type_traversal import type_post_order
from relaylite.ir.types import FuncType, IncompleteType, TensorType, TupleType, Type, TypeCall

_BOOL = TensorType((), "bool")


def require_determined(checker: Checker) -> None:
    """Raise unless each parameter and free variable has a type.

    An unknown among a data type's arguments is harmless: it is the element of a list that stays
    empty. So is a local function over such elements, since nothing can call it.
    """
    solver, root = checker.solver, checker.unit.root
    outermost = {*checker.free, *(root.params if isinstance(root, Function) else ())}
    harmless = None
    for var in (*checker.free, *(var for node in checker.functions for var in node.params)):
        t = solver.resolve(checker.types[var])
        unknowns = solver.unknowns_in(t)
        if not unknowns:
            continue
        if harmless is None:
            harmless = _data_arguments(checker, checker.types.values())
        wholly = var in outermost and isinstance(t, IncompleteType)
        if wholly or not harmless.issuperset(unknowns):
            found = "" if isinstance(t, IncompleteType) else f" beyond {checker.show(t)}"
            message = f"cannot infer the type of %{var.name_hint}{found}; annotate it"
            owner = next((node for node in checker.functions if var in node.params), var)
            raise checker.undetermined(var if var.span else owner, message)


def _data_arguments(checker: Checker, types: Iterable[Type]) -> set[Type]:
    everything = checker.solver.resolve(TupleType(t for t in types if not t.is_ground))
    parts = type_post_order(everything, skip_ground=True)
    return set(checker.solver.unknowns_in(*(t for t in parts if isinstance(t, TypeCall))))


def annotate(checker: Checker) -> Expr:
    """New nodes that hold their types, with the sharing and the places of the old."""
    resolve, type_args = checker.solver.resolve, checker.type_args
    copies = _Copies()
    copy: Expr
    for node, t in checker.types.items():
        if not t.is_ground:
            t = resolve(t)
        # The commonest nodes come first, and are built directly.
        if isinstance(node, Var):
            copy = Var(node.vid, t)
        elif isinstance(node, Let):
            copy = Let(copies[node.var], copies[node.value], copies[node.body])
        elif isinstance(node, Call):
            chosen = [arg if arg.is_ground else resolve(arg) for arg in type_args.get(node, ())]
            copy = Call(copies[node.op], [copies[arg] for arg in node.args], node.attrs, chosen)
        elif isinstance(node, TupleGetItem):
            copy = TupleGetItem(copies[node.tuple_value], node.index)
        elif isinstance(node, RefRead):
            copy = RefRead(copies[node.ref])
        elif isinstance(node, RefWrite):
            copy = RefWrite(copies[node.ref], copies[node.value])
        elif isinstance(node, RefCreate):
            copy = RefCreate(copies[node.value])
        elif isinstance(node, Function):
            assert isinstance(t, FuncType)
            params = [copies[param] for param in node.params]
            copy = Function(params, copies[node.body], t.ret_type, node.type_params, node.attrs)
        elif isinstance(node, Constant):
            copy = Constant(node.data)
        elif isinstance(node, If):
            branches = copies[node.true_branch], copies[node.false_branch]
            copy = If(_as_bool(copies[node.cond]), *branches)
        else:
            parts = [copies[part] for part in children(node)]
            copy = with_children(node, parts, [copies[var] for var in binders(node)])
        copy.span, copy.origin = node.span, node.origin
        copies[node] = copy.known_as(t)
    root: Expr = copies[checker.unit.root]
    return root


def _as_bool(condition: Expr) -> Expr:
    """An integer condition holds unless it is zero. No later stage has to know of them."""
    if condition.checked_type == _BOOL:
        return condition
    return Op.get("cast").call(condition, dtype="bool").known_as(_BOOL)


class _Copies(dict[Expr, Any]):
    """Operators, globals and constructors are their own copies."""

    def __missing__(self, node: Expr) -> Expr:
        self[node] = node
        return node
