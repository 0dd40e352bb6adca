"""Decides whether a pattern fits a node, and says which nodes its parts met.

The first alternative that fits is kept, and so is the first order of operands: nothing is tried
again because a later part failed.

Note [Linear time]
A recursive pattern or a dominator can walk far, and is tried at every node. So a failure that owed
nothing to what was already bound is remembered for the whole graph, and so is the parent that a
dominator's routes reach from each node.
"""

from collections.abc import Iterator, Sequence
from typing import Any

from relaylite.ir.attrs import attr_value
from relaylite.ir.dtypes import is_float
from relaylite.ir.equality import structural_equal
from relaylite.ir.expr import (
    Call,
    Constant,
    Expr,
    Function,
    If,
    Let,
    Tuple,
    TupleGetItem,
    Var,
    as_expr,
)
from relaylite.ir.op import Op
from relaylite.ir.traversal import Task, children, run
from relaylite.ir.types import TensorType
from relaylite.patterns.graph import Graph
from relaylite.patterns.language import (
    AltPattern,
    AttrPattern,
    CallPattern,
    Condition,
    ConstantPattern,
    DataTypePattern,
    DFPattern,
    DominatorPattern,
    ExprPattern,
    FunctionPattern,
    IfPattern,
    LetPattern,
    ShapePattern,
    TupleGetItemPattern,
    TuplePattern,
    TypePattern,
    VarPattern,
    WildcardPattern,
)

#: The nodes that each part of a pattern met. Only recursion and a dominator's path meet several.
Met = dict[DFPattern, list[Expr]]


def match(pattern: DFPattern, expr: Expr) -> bool:
    """Whether `pattern` fits `expr` itself."""
    root = as_expr(expr)
    return Matcher(Graph(root)).met_by(pattern, root) is not None


class _Bindings:
    """What one attempt has met, in an order that lets a failed alternative forget its share."""

    def __init__(self) -> None:
        self.met: Met = {}
        self.trail: list[DFPattern] = []
        self.trying: set[tuple[DFPattern, Expr]] = set()
        #: Counts the failures that came from the bindings, and not from the graph.
        self.clashes = 0

    def add(self, pattern: DFPattern, node: Expr) -> None:
        self.met.setdefault(pattern, []).append(node)
        self.trail.append(pattern)

    def forget_since(self, mark: int) -> None:
        while len(self.trail) > mark:
            pattern = self.trail.pop()
            self.met[pattern].pop()
            if not self.met[pattern]:
                del self.met[pattern]


class Matcher:
    """Matches any number of patterns against the nodes of one graph."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self._misses: set[tuple[DFPattern, Expr]] = set()
        self._parents: dict[tuple[DFPattern, Expr], Expr | None] = {}

    def met_by(self, pattern: DFPattern, node: Expr) -> Met | None:
        if not isinstance(pattern, DFPattern):
            raise TypeError(f"expected a pattern, got {type(pattern).__name__}")
        return run(self._afresh(pattern, node))

    def _afresh(self, pattern: DFPattern, node: Expr) -> Task[Met | None]:
        bound = _Bindings()
        return bound.met if (yield self._fits(pattern, node, bound)) else None

    def _fits(self, pattern: DFPattern, node: Expr, bound: _Bindings) -> Task[bool]:
        attempt = pattern, node
        if attempt in self._misses:
            return False
        if pattern in bound.met or attempt in bound.trying:
            agrees = node in bound.met.get(pattern, ())
            bound.clashes += 0 if agrees else 1
            return agrees
        mark, clashes = len(bound.trail), bound.clashes
        bound.trying.add(attempt)
        fits: bool = yield self._by_kind(pattern, node, bound)
        bound.trying.remove(attempt)
        if fits:
            bound.add(pattern, node)
        else:
            bound.forget_since(mark)
            if clashes == bound.clashes:
                self._misses.add(attempt)
        return fits

    def _all_fit(
        self, patterns: Sequence[DFPattern] | None, nodes: Sequence[Expr], bound: _Bindings
    ) -> Task[bool]:
        if patterns is None:
            return True
        if len(patterns) != len(nodes):
            return False
        mark = len(bound.trail)
        for pattern, node in zip(patterns, nodes, strict=True):
            if not (yield self._fits(pattern, node, bound)):
                bound.forget_since(mark)
                return False
        return True

    def _by_kind(self, pattern: DFPattern, node: Expr, bound: _Bindings) -> Task[Any]:
        match pattern, node:
            case WildcardPattern(target=target), _:
                return target is None or (yield self._fits(target, node, bound))
            case VarPattern(), Var():
                return pattern.name in ("", node.name_hint)
            case ConstantPattern(), Constant():
                return True
            case ExprPattern(expr=Op() as op), _:
                return node is op
            case ExprPattern(), _:
                return type(node) is type(pattern.expr) and structural_equal(pattern.expr, node)
            case AltPattern(left=left, right=right), _:
                first = yield self._fits(left, node, bound)
                return first or (yield self._fits(right, node, bound))
            case Condition(), _:
                fits = yield self._fits(pattern.pattern, node, bound)
                return fits and self._holds(pattern, node)
            case CallPattern(), Call():
                return (yield self._call(pattern, node, bound))
            case FunctionPattern(), Function():
                fits = yield self._all_fit(pattern.params, node.params, bound)
                return fits and (yield self._fits(pattern.body, node.body, bound))
            case TuplePattern(), Tuple():
                return (yield self._all_fit(pattern.fields, node.fields, bound))
            case TupleGetItemPattern(), TupleGetItem() if pattern.index in (-1, node.index):
                return (yield self._all_fit(pattern.parts, children(node), bound))
            case IfPattern(), If():
                return (yield self._all_fit(pattern.parts, children(node), bound))
            case LetPattern(), Let():
                return (yield self._all_fit(pattern.parts, (node.var, *children(node)), bound))
            case DominatorPattern(), _:
                return (yield self._dominator(pattern, node, bound))
        return False

    def _holds(self, condition: Condition, node: Expr) -> bool:
        if isinstance(condition, AttrPattern):
            wanted = condition.attrs.items()
            return all(_is_value(_attribute(node, name), value) for name, value in wanted)
        found = self.graph.type_of(node)
        match condition, found:
            case TypePattern(), _:
                return found is not None and structural_equal(condition.type, found)
            case DataTypePattern(), TensorType():
                return found.dtype == condition.dtype
            case ShapePattern(), TensorType():
                return found.shape == tuple(condition.shape)
        return False

    def _call(self, pattern: CallPattern, call: Call, bound: _Bindings) -> Task[Any]:
        if not (yield self._fits(pattern.op, call.op, bound)):
            for regrouped in _regroupings(pattern, call):
                if (yield self._fits(regrouped, call, bound)):
                    found = self.graph.type_of(call)  # A quotient of integers is rounded.
                    return not isinstance(found, TensorType) or is_float(found.dtype)
            return False
        if (yield self._all_fit(pattern.args, call.args, bound)):
            return True
        commutes = _name(call.op) in ("add", "multiply")
        return commutes and (yield self._all_fit(pattern.args, call.args[::-1], bound))

    # Dominators

    def _dominator(self, pattern: DominatorPattern, child: Expr, bound: _Bindings) -> Task[bool]:
        if not (yield self._fits(pattern.child, child, bound)):
            return False
        parent = yield self._parent_above(pattern, child)
        if parent is None or not self.graph.flows_into(parent, child):
            return False
        if not (yield self._fits(pattern.parent, parent, bound)):
            return False
        seen, pending = {parent}, _routes(child)[::-1]
        while pending:
            if (node := pending.pop()) not in seen:
                seen.add(node)
                pending += _routes(node)[::-1]
                for part, nodes in (yield self._afresh(pattern.path, node)).items():
                    for met in nodes:
                        bound.add(part, met)
        return True

    def _parent_above(self, pattern: DominatorPattern, node: Expr) -> Task[Expr | None]:
        """The one parent at which every route back from `node` ends, if there is one."""
        if (pattern, node) not in self._parents:
            ends: set[Expr | None] = set()
            for operand in _routes(node):
                if (yield self._afresh(pattern.parent, operand)) is not None:
                    ends.add(operand)
                elif (yield self._afresh(pattern.path, operand)) is not None:
                    ends.add((yield self._parent_above(pattern, operand)))
                else:
                    ends.add(None)
            self._parents[pattern, node] = ends.pop() if len(ends) == 1 else None
        return self._parents[pattern, node]


def _routes(node: Expr) -> list[Expr]:
    operands = node.args if isinstance(node, Call) else children(node)
    return [operand for operand in operands if not isinstance(operand, Var | Constant)]


def _name(callee: object) -> str | None:
    """The operator that a node is, or that a pattern asks for."""
    op = callee.expr if isinstance(callee, ExprPattern) else callee
    return op.name if isinstance(op, Op) else None


def _regroupings(pattern: CallPattern, call: Call) -> Iterator[DFPattern]:
    """`(a * b) / c` as the products that equal it, and `a * (b / c)` as the quotient."""
    match _name(pattern.op), _name(call.op), pattern.args:
        case "divide", "multiply", [CallPattern(op=times, args=[a, b]), c]:
            if _name(times) == "multiply":
                yield times(a, pattern.op(b, c))
                yield times(b, pattern.op(a, c))
        case "multiply", "divide", [left, right]:
            for a, quotient in ((left, right), (right, left)):
                match quotient:
                    case CallPattern(op=over, args=[b, c]) if _name(over) == "divide":
                        yield over(pattern.op(a, b), c)


def _attribute(node: Expr, name: str) -> Any:
    if isinstance(node, Op):
        return node.get_attr(name)
    return node.attrs.get(name) if isinstance(node, Call | Function) and node.attrs else None


def _is_value(found: Any, wanted: Any) -> bool:
    if isinstance(found, Expr):
        return structural_equal(found, wanted)
    return found is not None and bool(attr_value(found) == wanted)
