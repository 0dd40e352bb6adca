"""Builds the typed copy of an expression once its checker's unknowns are solved."""

from collections.abc import Iterable

from relaylite.infer.checker import Checker
from relaylite.ir.expr import Call, Constant, Expr, Function, Let, Var
from relaylite.ir.traversal import binders, children, with_children
from relaylite.ir.type_traversal import type_post_order
from relaylite.ir.types import FuncType, IncompleteType, TupleType, Type, TypeCall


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
    copies: dict[Expr, Expr] = {}
    copy_of = copies.get
    copy: Expr
    for node, t in checker.types.items():
        if not t.is_ground:
            t = resolve(t)
        if isinstance(node, Var):
            copy = Var(node.vid, t)
        elif isinstance(node, Let):
            value, body = node.value, node.body
            var = copies[node.var]
            assert isinstance(var, Var)
            copy = Let(var, copy_of(value, value), copy_of(body, body))
        elif isinstance(node, Call):
            chosen = [arg if arg.is_ground else resolve(arg) for arg in type_args.get(node, ())]
            args = map(copy_of, node.args, node.args)
            copy = Call(copy_of(node.op, node.op), args, node.attrs, chosen)
        elif isinstance(node, Constant):
            copy = Constant(node.data)
        else:
            parts = [copy_of(part, part) for part in children(node)]
            variables = [var for old in binders(node) if isinstance(var := copies[old], Var)]
            if isinstance(node, Function):
                assert isinstance(t, FuncType)
                copy = Function(variables, parts[0], t.ret_type, node.type_params, node.attrs)
            else:
                copy = with_children(node, parts, variables)
        copy.span, copy.origin, copy.known_type = node.span, node.origin, t
        copies[node] = copy
    return copy_of(checker.unit.root, checker.unit.root)
