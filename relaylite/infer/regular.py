"""The rarely needed work on an expression's binders, kept out of the checker's one walk."""

from collections.abc import Sequence

from relaylite.ir.errors import OperandError
from relaylite.ir.expr import Call, Expr, Function, Let, Var
from relaylite.ir.op import Op
from relaylite.ir.renaming import scoped_children, unique_binders
from relaylite.ir.scopes import Scope
from relaylite.ir.traversal import children, post_order, rewrite, with_children


def regularize(root: Expr, free: Sequence[Var]) -> Expr:
    """`root` with each operator that is used as a value wrapped in a function, and with no
    variable bound twice or both bound and among `free`."""
    return unique_binders(_wrap_operators(Function(free, root))).body


def _wrap_operators(root: Function) -> Function:
    def wrap(_: Expr, node: Expr) -> Expr:
        parts = children(node)
        first = 1 if isinstance(node, Call) else 0
        wrapped = (*parts[:first], *map(_as_function, parts[first:]))
        return node if wrapped == parts else with_children(node, wrapped)

    result = rewrite(root, wrap)
    assert isinstance(result, Function)
    return result


def can_be_a_value(op: Op) -> bool:
    """Whether a function can stand for `op`: it has a fixed arity, and needs no attribute."""
    try:
        op.make_attrs({})
    except OperandError:
        return False
    return op.num_inputs >= 0


def _as_function(value: Expr) -> Expr:
    if not isinstance(value, Op) or not can_be_a_value(value):
        return value
    params = [Var("x") for _ in range(value.num_inputs)]
    return Function(params, value.call(*params))


def escaped_variable(root: Expr) -> Var | None:
    """A variable that a shared node carries out of its scope, if there is one."""
    home = {root: Scope()}
    bound_in: dict[Var, Scope] = {}
    for node in reversed(post_order(root)):
        inner: dict[tuple[Var, ...], Scope] = {(): home[node]}
        for child, bound in scoped_children(node):
            # A recursive let opens one scope over both its value and its body.
            scope = inner.get(tuple(bound)) or inner.setdefault(tuple(bound), Scope(home[node]))
            bound_in.update(dict.fromkeys(bound, scope))
            home[child] = home.get(child, scope).common_ancestor(scope)
    for var, scope in bound_in.items():
        if var in home and home[var].common_ancestor(scope) is not scope:
            return var
    return None


def is_used_in_its_own_value(var: Var, root: Expr) -> bool:
    lets = (node for node in post_order(root) if isinstance(node, Let) and node.var is var)
    return any(var in post_order(let.value) for let in lets)
