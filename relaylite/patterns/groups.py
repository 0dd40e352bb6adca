"""Finds the matches that can be replaced together, from the result backwards.

In `relu(conv(x, w))`, matched by `is_op("nn.relu")(is_op("nn.conv2d")(wildcard(), wildcard()))`,
the relu is the *root*, `x` and `w` are the *inputs*, and both calls are the *inside*. No two
groups share an inner node, and no inner node is needed by anything that bypasses its root.

Note [Effects]
A replacement may drop, reorder or branch around its inputs. Where that would change which effects
happen, or their order, lets before it evaluate the inputs as the match did; a shared node still
runs once. No let can do that for an effect under a branch of the match, or for an inner node's own
effect, which the replacement builds again. Such a match is left alone.
"""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass

from relaylite.ir.expr import Call, Constant, Constructor, Expr, Function, Let, Var
from relaylite.ir.op import Op
from relaylite.ir.traversal import ATOMS, children, post_order, with_children
from relaylite.patterns.graph import Graph, always_evaluated
from relaylite.patterns.language import (
    CallPattern,
    ConstantPattern,
    DFPattern,
    DominatorPattern,
    ExprPattern,
    TuplePattern,
    patterns_in,
)
from relaylite.patterns.matching import Matcher, Met

#: The attribute of a function that `partition` made. Nothing inside one is searched again.
PARTITIONED = "PartitionedFromPattern"


@dataclass
class Group:
    root: Expr
    met: Met
    inputs: list[Expr]
    #: In post-order. A function counts as one node.
    inside: list[Expr]
    #: The inputs that may have an effect, in the order in which they run.
    pinned: list[Expr]


#: (a group, each old node's rewritten form) -> what takes the place of its root
Replace = Callable[[Group, Mapping[Expr, Expr]], Expr]


def replace_groups(graph: Graph, pattern: DFPattern, replace: Replace) -> Expr:
    """The graph's root, with each match of `pattern` replaced, operands first."""
    groups = {group.root: group for group in _groups(graph, pattern)}
    done: dict[Expr, Expr] = {}
    for old in reversed(graph.users) if groups else ():
        before = children(old)
        after = tuple([done[part] for part in before])
        unchanged = done[old] = old if after == before else with_children(old, after)
        if old in groups and (new := replace(groups[old], done)) is not unchanged:
            done[old] = _after_effects(new, groups[old], done) if groups[old].pinned else new
    return done.get(graph.root, graph.root)


def _groups(graph: Graph, pattern: DFPattern) -> Iterator[Group]:
    matcher, parts = Matcher(graph), patterns_in(pattern)
    order = {part: position for position, part in enumerate(parts)}
    taken: set[Expr] = set()
    for root in reversed(post_order(graph.root, _searched_children)):
        if root in taken or (met := matcher.met_by(pattern, root)) is None:
            continue
        # Matching may regroup a pattern, and the parts that it makes are not the caller's.
        met = {part: met[part] for part in sorted(met.keys() & order.keys(), key=order.__getitem__)}
        group = _group(graph, root, met)
        own = [node for node in group.inside if not isinstance(node, (*ATOMS, Function))]
        if taken.isdisjoint(own) and _can_be_replaced(graph, group, own):
            taken.update(own)
            yield group


def _searched_children(node: Expr) -> Sequence[Expr]:
    return () if isinstance(node, Function) and PARTITIONED in node.attrs else children(node)


def _group(graph: Graph, root: Expr, met: Met) -> Group:
    on_routes = {
        node
        for part in met
        if isinstance(part, DominatorPattern)
        for node in (*met[part.parent], *met.get(part.path, ()))
    }
    offered = dict.fromkeys(
        node
        for part, nodes in met.items()
        for found in nodes
        for node in _inputs_met(part, found)
        if node not in on_routes and not isinstance(node, Op | Function | Constructor)
    )
    reached = _up_to(root, offered, lambda n: () if isinstance(n, Function) else children(n))
    # What the walk does not reach was met within a function, or within another input.
    edge = {node for node in reached if node in offered or isinstance(node, Var)}
    inputs = [node for node in offered | dict.fromkeys(reached) if node in edge]
    pinned = [node for node in reached if node in edge and node in graph.pinned]
    return Group(root, met, inputs, [node for node in reached if node not in edge], pinned)


def _inputs_met(pattern: DFPattern, node: Expr) -> Sequence[Expr]:
    match pattern:
        case CallPattern(args=None) if isinstance(node, Call):
            return node.args
        case TuplePattern(fields=None):
            return children(node)
        case ConstantPattern() | ExprPattern() if isinstance(node, Constant):
            return ()
        case TuplePattern():
            return ()
    return () if pattern.parts else (node,)


def _up_to(
    root: Expr, edge: Collection[Expr], parts: Callable[[Expr], Sequence[Expr]]
) -> list[Expr]:
    return post_order(root, lambda node: () if node in edge else parts(node))


def _can_be_replaced(graph: Graph, group: Group, own: Collection[Expr]) -> bool:
    root = group.root
    if not all(graph.flows_into(node, root) for node in own):
        return False
    if root not in graph.pinned:
        return True
    if any(node in graph.pinned_by_themselves for node in own if node is not root):
        return False  # See Note [Effects].
    if not set(_up_to(root, set(group.inputs), always_evaluated)).issuperset(group.pinned):
        return False
    # Lets before the replacement would stand outside the scope of a variable that the match binds.
    return not (group.pinned and any(isinstance(node, Let) for node in own))


def _after_effects(new: Expr, group: Group, done: Mapping[Expr, Expr]) -> Expr:
    """`new`, evaluating the pinned inputs as the match did. See Note [Effects]."""
    inputs = {done[node] for node in group.inputs}
    # A callback may build on old nodes, whose effects would then run beside their copies'.
    current: dict[Expr, Expr] = {}
    for node in post_order(new, lambda n: () if n in done or n in inputs else children(n)):
        is_new = node not in done and node not in inputs
        parts = tuple(current[part] for part in children(node)) if is_new else children(node)
        current[node] = (
            done.get(node, node) if parts == children(node) else with_children(node, parts)
        )
    new, expected = current[new], [done[node] for node in group.pinned]
    reached = _up_to(new, inputs, always_evaluated)
    if [node for node in reached if node in expected] != expected:
        for effect in reversed(expected):
            new = Let(Var("effect"), effect, new)
    return new
