"""The ways to walk a program. None uses the Python stack, so depth is bounded only by memory.

Use `post_order` or `rewrite` when a node's treatment does not depend on its context. Otherwise
write the recursion as generators, `result = yield self.visit(child)`, and drive it with `run`.
"""

import gc
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from operator import attrgetter
from typing import Any, TypeVar

from relaylite.ir.expr import (
    Call,
    Clause,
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
    Var,
    as_expr,
)
from relaylite.ir.op import Op

T = TypeVar("T")
#: A recursive computation: it yields the tasks that it calls, and is sent their results.
Task = Generator[Any, Any, T]

#: Expressions that cost nothing to repeat and have no parts.
ATOMS = (Var, Constant, Op, GlobalVar, Constructor)


@contextmanager
def collector_paused() -> Iterator[None]:
    """Hold off Python's cycle collector, which would otherwise rescan a large program many times
    while it is being built. Nodes form no cycles. Also usable as a decorator."""
    was_enabled = gc.isenabled()
    try:
        if was_enabled:  # If not, another thread's pause may end before this line.
            gc.disable()
        yield
    finally:
        if was_enabled:
            gc.enable()


def run(task: Task[T]) -> T:
    """Run a task to its end. An exception unwinds through the waiting tasks as usual."""
    waiting: list[Task[Any]] = []
    current: Task[Any] = task
    result: Any = None
    error: BaseException | None = None
    origin = None
    while True:
        try:
            callee = current.send(result) if error is None else current.throw(error)
        except StopIteration as finished:
            result, error = finished.value, None
            if not waiting:
                return result  # type: ignore[no-any-return]
            current = waiting.pop()
        except BaseException as raised:
            if not waiting:
                raise
            # A traceback through 10^5 tasks helps nobody: keep where it was first raised.
            if raised is error:
                raised.__traceback__ = origin
            origin = raised.__traceback__
            current, error = waiting.pop(), raised
        else:
            waiting.append(current)
            current, result, error = callee, None, None


def components(roots: Iterable[T], successors: Callable[[T], Iterable[T]]) -> list[list[T]]:
    """The strongly connected components of a graph, successors first (Tarjan's algorithm)."""
    groups: list[list[T]] = []
    path: list[T] = []
    position: dict[T, float] = {}

    def visit(node: T) -> Task[float]:
        start = len(path)
        lowest: float = start
        position[node] = start
        path.append(node)
        for other in successors(node):
            reached = position[other] if other in position else (yield visit(other))
            lowest = min(lowest, reached)
        if lowest == start:
            groups.append(path[start:])
            position.update(dict.fromkeys(path[start:], float("inf")))
            del path[start:]
        return lowest

    for root in roots:
        if root not in position:
            run(visit(root))
    return groups


# Every walk calls `children` on every node, and a table is twice as fast as a chain of tests.
_CHILDREN: dict[type, Callable[[Any], tuple[Expr, ...]]] = {
    **dict.fromkeys(ATOMS, lambda node: ()),
    Call: lambda node: (node.op,) + node.args,
    Let: attrgetter("value", "body"),
    Tuple: attrgetter("fields"),
    TupleGetItem: lambda node: (node.tuple_value,),
    RefRead: lambda node: (node.ref,),
    RefWrite: attrgetter("ref", "value"),
    RefCreate: lambda node: (node.value,),
    Function: lambda node: (node.body,),
    If: attrgetter("cond", "true_branch", "false_branch"),
    Match: lambda node: (node.data, *(clause.rhs for clause in node.clauses)),
}


def children(node: Expr) -> tuple[Expr, ...]:
    """The expressions directly inside `node`, in evaluation order. Binders are not children."""
    if type(node) in _CHILDREN:
        return _CHILDREN[type(node)](node)
    for base in type(node).__mro__:
        if base in _CHILDREN:
            return _CHILDREN[base](node)
    raise TypeError(f"expected an expression, got {type(node).__name__}")


def binders(node: Expr) -> Sequence[Var]:
    """The variables that `node` itself binds."""
    if isinstance(node, Let):
        return (node.var,)
    if isinstance(node, Function):
        return node.params
    if isinstance(node, Match):
        return [var for clause in node.clauses for var in pattern_vars(clause.lhs)]
    return ()


def with_children(
    node: Expr, parts: Sequence[Expr], new_binders: Sequence[Var] | None = None
) -> Expr:
    """A copy of `node` over new children and, if given, new binders. It keeps its place in the
    source and holds no type. An atom comes back as it is."""
    copy: Expr
    if isinstance(node, Call):
        copy = Call(parts[0], parts[1:], node.attrs, node.type_args)
    elif isinstance(node, ATOMS):
        return node
    elif isinstance(node, Let):
        copy = Let(node.var if new_binders is None else new_binders[0], parts[0], parts[1])
    elif isinstance(node, Tuple):
        copy = Tuple(parts)
    elif isinstance(node, TupleGetItem):
        copy = TupleGetItem(parts[0], node.index)
    elif isinstance(node, RefRead):
        copy = RefRead(parts[0])
    elif isinstance(node, RefWrite):
        copy = RefWrite(parts[0], parts[1])
    elif isinstance(node, RefCreate):
        copy = RefCreate(parts[0])
    elif isinstance(node, Function):
        params = node.params if new_binders is None else new_binders
        copy = Function(params, parts[0], node.ret_type, node.type_params, node.attrs)
    elif isinstance(node, If):
        copy = If(parts[0], parts[1], parts[2])
    elif isinstance(node, Match):
        patterns = [clause.lhs for clause in node.clauses]
        if new_binders is not None:
            supply = iter(new_binders)
            patterns = [rename_pattern(pattern, lambda _: next(supply)) for pattern in patterns]
        clauses = [Clause(lhs, rhs) for lhs, rhs in zip(patterns, parts[1:], strict=True)]
        copy = Match(parts[0], clauses, node.complete)
    else:
        raise TypeError(f"expected an expression, got {type(node).__name__}")
    copy.span, copy.origin = node.span, node.origin
    return copy


def children_and_binders(node: Expr) -> tuple[Expr, ...]:
    """The children of `node`, each after the variables that `node` binds for it."""
    if isinstance(node, Match):
        arms = (part for arm in node.clauses for part in (*pattern_vars(arm.lhs), arm.rhs))
        return (node.data, *arms)
    return (*binders(node), *children(node))


def post_order(root: Expr, children: Callable[[Expr], Sequence[Expr]] = children) -> list[Expr]:
    """Each distinct node under `root`, children first, left to right."""
    order: list[Expr] = []
    seen = {root}
    stack = [(root, iter(children(root)))]
    while stack:
        for child in stack[-1][1]:
            if child not in seen:
                seen.add(child)
                if isinstance(child, ATOMS):
                    order.append(child)
                else:
                    stack.append((child, iter(children(child))))
                    break
        else:
            order.append(stack.pop()[0])
    return order


def rewrite(root: Expr, replace: Callable[[Expr, Expr], Expr]) -> Expr:
    """Rebuild `root` bottom-up, keeping its sharing.

    `replace(old, new)` gets each node and its copy over rewritten children (the node itself if
    none changed), and returns what takes its place. Binders stay as they are.
    """
    done: dict[Expr, Expr] = {}
    for old in post_order(root):
        before = children(old)
        after = tuple([done[child] for child in before])
        done[old] = replace(old, old if after == before else with_children(old, after))
    return done[root]


def substitute(root: Expr, replacements: Mapping[Any, Expr]) -> Expr:
    """Replace each use of the given nodes."""
    return rewrite(root, replacements.get)


def let_chain(block: Expr) -> tuple[list[tuple[Var, Expr]], Expr]:
    """The leading lets of `block`, and the expression after them."""
    bindings = []
    while isinstance(block, Let):
        bindings.append((block.var, block.value))
        block = block.body
    return bindings, block


def pattern_vars(pattern: Pattern) -> list[Var]:
    """The variables that `pattern` binds, left to right."""
    found, stack = [], [pattern]
    while stack:
        top = stack.pop()
        if isinstance(top, PatternVar):
            found.append(top.var)
        elif isinstance(top, PatternConstructor | PatternTuple):
            stack.extend(reversed(top.patterns))
    return found


def rename_pattern(
    pattern: Pattern,
    rename: Callable[[Var], Var],
    translate: Callable[[Constructor], Constructor] = lambda constructor: constructor,
) -> Pattern:
    """A copy of `pattern` with other variables and constructors. Both functions are called in
    the order of the pattern's text."""

    def visit(old: Pattern) -> Task[Pattern]:
        if isinstance(old, PatternVar):
            return PatternVar(rename(old.var))
        if not isinstance(old, PatternConstructor | PatternTuple):
            return old
        head = translate(old.constructor) if isinstance(old, PatternConstructor) else None
        fields = []
        for field in old.patterns:
            fields.append((yield visit(field)))
        return PatternTuple(fields) if head is None else PatternConstructor(head, fields)

    return run(visit(pattern))


def free_vars(expr: Expr) -> list[Var]:
    """The variables that `expr` uses and binds nowhere, by first appearance."""
    nodes = post_order(as_expr(expr))
    bound = {var for node in nodes for var in binders(node)}
    return [node for node in nodes if isinstance(node, Var) and node not in bound]
