"""The variables and type variables of a program, and whether they are used in scope.

Each list names a variable once, in order of first appearance: binders before what they scope,
a callee before its arguments, then left to right. Free means bound nowhere in the expression.
"""

from collections.abc import Iterator, Sequence

from relaylite.ir.expr import Call, Constructor, Expr, Function, Let, Var, as_expr
from relaylite.ir.module import IRModule
from relaylite.ir.renaming import scoped_children
from relaylite.ir.scopes import Scope
from relaylite.ir.traversal import binders, children_and_binders, post_order
from relaylite.ir.types import FuncType, Type, TypeData, TypeVar


def all_vars(expr: Expr) -> list[Var]:
    """Every variable that `expr` binds or uses."""
    nodes = post_order(as_expr(expr), children_and_binders)
    return [node for node in nodes if isinstance(node, Var)]


def bound_vars(expr: Expr) -> list[Var]:
    """The variables that `expr` binds."""
    nodes = post_order(as_expr(expr), children_and_binders)
    bound = {var for node in nodes for var in binders(node)}
    return [node for node in nodes if isinstance(node, Var) and node in bound]


def well_formed(expr: Expr) -> bool:
    """Whether each variable has at most one binding site, and is used only under that site."""
    root = as_expr(expr)
    home = {root: Scope()}
    sites: dict[Var, Scope] = {}
    for node in reversed(post_order(root)):
        bound = binders(node)
        if len(set(bound)) < len(bound) or any(var in sites for var in bound):
            return False
        here = home[node]
        if isinstance(node, Let):
            here = sites[node.var] = Scope(here)
        for child, around in scoped_children(node):
            scope = here
            if around and not isinstance(node, Let):
                scope = Scope(here)
                sites.update(dict.fromkeys(around, scope))
            home[child] = home[child].common_ancestor(scope) if child in home else scope
    return all(home.get(var, site).common_ancestor(site) is site for var, site in sites.items())


def all_type_vars(expr: Expr | Type, mod: IRModule | None = None) -> list[TypeVar]:
    """Every type variable in a type or an expression, annotations included.

    With `mod`, a constructor binds the parameters of its data type.
    """
    return list(_type_vars(expr, mod))


def bound_type_vars(expr: Expr | Type, mod: IRModule | None = None) -> list[TypeVar]:
    """The type variables that some function or function type in `expr` declares."""
    return [var for var, is_bound in _type_vars(expr, mod).items() if is_bound]


def free_type_vars(expr: Expr | Type, mod: IRModule | None = None) -> list[TypeVar]:
    """The type variables that nothing in `expr` declares."""
    return [var for var, is_bound in _type_vars(expr, mod).items() if not is_bound]


def _type_vars(root: Expr | Type, mod: IRModule | None) -> dict[TypeVar, bool]:
    """Each type variable, and whether it is bound."""
    found: dict[TypeVar, bool] = {}
    seen: set[int] = set()
    stack = [root if isinstance(root, Type) else as_expr(root)]
    while stack:
        node = stack.pop()
        if id(node) in seen or (isinstance(node, Type) and node.is_ground):
            continue
        seen.add(id(node))
        if isinstance(node, TypeVar):
            found.setdefault(node, False)
        found.update(dict.fromkeys(_declared(node, mod), True))
        stack += reversed(list(_typed_parts(node)))
    return found


def _declared(node: Expr | Type, mod: IRModule | None) -> Sequence[TypeVar]:
    if isinstance(node, Function | FuncType):
        return node.type_params
    if isinstance(node, TypeData):
        return node.type_vars
    if isinstance(node, Constructor) and mod is not None and node.belong_to in mod:
        return mod[node.belong_to].type_vars
    return ()


def _typed_parts(node: Expr | Type) -> Iterator[Expr | Type]:
    if isinstance(node, Type):
        yield from node.parts
    elif isinstance(node, Var) and node.type_annotation:
        yield node.type_annotation
    elif isinstance(node, Function) and node.ret_type:
        yield from node.params
        yield node.ret_type
        yield node.body
    elif isinstance(node, Call):
        yield node.op
        yield from node.type_args
        yield from node.args
    else:
        yield from children_and_binders(node)
