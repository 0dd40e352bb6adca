"""Says which parts of the language a program uses."""

from collections import Counter
from collections.abc import Callable, Collection
from enum import IntEnum

from relaylite.ir.errors import RelayError
from relaylite.ir.expr import Call, Constant, Constructor, Expr, GlobalVar, Let, Tuple, as_expr
from relaylite.ir.module import IRModule
from relaylite.ir.op import Op
from relaylite.ir.renaming import unique_binders
from relaylite.ir.scopes import Scope, Scopes
from relaylite.ir.traversal import ATOMS, binders, children, children_and_binders, post_order
from relaylite.ir.type_traversal import type_post_order
from relaylite.ir.types import TensorType


class Feature(IntEnum):
    """One per class of node, and two for how nodes are connected."""

    fVar = 0
    fGlobalVar = 1
    fConstant = 2
    fTuple = 3
    fTupleGetItem = 4
    fFunction = 5
    fOp = 6
    fCall = 7
    fLet = 8
    fIf = 9
    fRefCreate = 10
    fRefRead = 11
    fRefWrite = 12
    fConstructor = 13
    fMatch = 14
    #: A compound node has several users.
    fGraph = 15
    #: A let's value uses the let's own variable.
    fLetRec = 16


def detect_feature(a: Expr | IRModule, b: Expr | IRModule | None = None) -> set[Feature]:
    """The features of an expression, of a module's functions, or of one of each."""
    roots: list[Expr] = []
    for source in (a, b):
        if isinstance(source, IRModule):
            roots += source.functions.values()
        elif source is not None:
            roots.append(as_expr(source))
    return {feature for root in roots for feature in _features(root)}


def _features(root: Expr) -> set[Feature]:
    nodes = post_order(root, children_and_binders)
    found = {Feature[f"f{kind.__name__}"] for kind in set(map(type, nodes))}
    uses = [part for node in nodes for part in children(node) if not isinstance(part, ATOMS)]
    if len(set(uses)) < len(uses):
        found.add(Feature.fGraph)
    if Feature.fLet in found:
        # A use inside the value is finished before the value is; one in the body, after.
        rank = {node: index for index, node in enumerate(post_order(unique_binders(root)))}
        lets = (node for node in rank if isinstance(node, Let) and node.var in rank)
        if any(rank[let.var] <= rank[let.value] for let in lets):
            found.add(Feature.fLetRec)
    return found


def post_order_visit(expr: Expr, fvisit: Callable[[Expr], object]) -> None:
    """Call `fvisit` once on each node, binders included, after the nodes inside it."""
    for node in post_order(as_expr(expr), children_and_binders):
        fvisit(node)


def count_ops(expr: Expr) -> Counter[str]:
    """The number of distinct calls of each operator."""
    callees = (node.op for node in post_order(as_expr(expr)) if isinstance(node, Call))
    return Counter(callee.name for callee in callees if isinstance(callee, Op))


def shared_across_scopes(root: Expr, scopes: Scopes) -> list[Expr]:
    """The nodes whose first use lies deeper than the scope that covers all their uses.

    Basic-block normal form binds exactly these. Constants and free variables count; operators,
    globals and constructors never do.
    """
    bound = {var for node in scopes.home for var in binders(node)}
    first_use: dict[Expr, Scope] = {}
    stack = [(root, scopes.top)]
    while stack:
        node, scope = stack.pop()
        if node not in first_use:
            first_use[node] = scope
            parts, opened = children(node), scopes.opened.get(node, [])
            places = [scopes.home[node]] * (len(parts) - len(opened)) + opened
            stack += reversed(list(zip(parts, places, strict=True)))
    return [
        node
        for node, scope in first_use.items()
        if scope is not scopes.home[node]
        and node not in bound
        and not isinstance(node, Op | GlobalVar | Constructor)
    ]


def check_basic_block_normal_form(expr: Expr) -> None:
    """Raise unless each node that several scopes share is first used in one that covers them."""
    root = unique_binders(as_expr(expr))
    if shared := shared_across_scopes(root, Scopes(root, let_opens_scope=True)):
        raise RelayError(
            "not in basic-block normal form: this is used in several scopes, "
            f"and no let above them binds it:\n{shared[0]}"
        )


def list_op_freqs(mod: IRModule) -> Counter[str]:
    """`count_ops`, over all of a module's functions."""
    return sum((count_ops(function) for _, function in mod.functions_items()), Counter())


def count_layers(expr: Expr | IRModule, valid_ops: str | Collection[str]) -> int:
    """The most calls of these operators on any one chain of operands. A module means its `main`."""
    root = expr["main"] if isinstance(expr, IRModule) else as_expr(expr)
    names = [valid_ops] if isinstance(valid_ops, str) else valid_ops
    depths: dict[Expr, int] = {}
    for node in post_order(root):
        counts = isinstance(node, Call) and isinstance(node.op, Op) and node.op.name in names
        depths[node] = max((depths[part] for part in children(node)), default=0) + int(counts)
    return depths[root]


def check_constant(expr: Expr) -> bool:
    """Whether `expr` is a constant, or tuples of constants."""
    nodes = post_order(as_expr(expr), lambda node: node.fields if isinstance(node, Tuple) else ())
    return all(isinstance(node, Constant | Tuple) for node in nodes)


def all_dtypes(expr: Expr) -> set[str]:
    """The dtypes of the tensors in `expr`, which must be well typed."""
    nodes = post_order(as_expr(expr), children_and_binders)
    tensors = (node.checked_type for node in nodes if not isinstance(node, Op))
    parts = (part for known in set(tensors) for part in type_post_order(known))
    return {part.dtype for part in parts if isinstance(part, TensorType)}
