"""Evaluates the expressions of a script, one node of the syntax tree at a time.

An expression builds Relax nodes by calling the functions that it names, so `R.add(x, y)` and
`x.ty.shape[0]` mean what they do in Python. Going node by node lets an error point at its cause.
"""

import ast
import operator
from collections import ChainMap
from collections.abc import Callable, Sequence
from typing import Any

from relaylite.ir.dims import SizeVar
from relaylite.ir.traversal import Task, run
from relaylite.relax.expr import Expr
from relaylite.relax.script.source import Source
from relaylite.relax.sizes import as_size
from relaylite.relax.types import each

Scope = ChainMap[str, Any]

_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Is: operator.is_,
    ast.IsNot: operator.is_not,
}


class OutOfScope:
    """What the name of a local means after its block."""

    def __init__(self, advice: str) -> None:
        self.advice = advice


def evaluate(node: ast.expr, source: Source, scope: Scope) -> Any:
    return run(_Evaluator(source, scope).visit(node))


class _Evaluator:
    def __init__(self, source: Source, scope: Scope) -> None:
        self.source = source
        self.scope = scope

    def visit(self, node: ast.expr) -> Task[Any]:
        with self.source.blaming(node):
            value = yield from self.value_of(node)
            if isinstance(value, Expr):
                _ = value.ty
            return as_size(value) if isinstance(value, SizeVar) else value

    def value_of(self, node: ast.expr) -> Task[Any]:
        match node:
            case ast.Constant():
                return node.value
            case ast.Name():
                return self.look_up(node)
            case ast.Attribute() if not node.attr.startswith("__"):
                return getattr((yield self.visit(node.value)), node.attr)
            case ast.Call():
                return (yield from self.call(node))
            case ast.Tuple():
                return tuple((yield from self.items(node.elts)))
            case ast.List():
                return (yield from self.items(node.elts))
            case ast.Dict() if all(node.keys):
                keys = yield from each(self.visit, node.keys)
                return dict(zip(keys, (yield from each(self.visit, node.values)), strict=True))
            case ast.Subscript():
                return operator.getitem(*(yield from each(self.visit, (node.value, node.slice))))
            case ast.Slice():
                bounds = [
                    part or ast.Constant(None) for part in (node.lower, node.upper, node.step)
                ]
                return slice(*(yield from each(self.visit, bounds)))
            case ast.UnaryOp() if type(node.op) in _OPERATORS:
                return _OPERATORS[type(node.op)]((yield self.visit(node.operand)))
            case (
                ast.BinOp(left=left, op=sign, right=right)
                | ast.Compare(left=left, ops=[sign], comparators=[right])
            ) if type(sign) in _OPERATORS:
                operands = yield from each(self.visit, (left, right))
                is_equality = isinstance(sign, ast.Eq | ast.NotEq)
                if is_equality and any(isinstance(operand, Expr) for operand in operands):
                    raise self.source.error(node, "compare tensors with R.equal or R.not_equal")
                return _OPERATORS[type(sign)](*operands)
            case ast.IfExp():
                is_met = yield from self.condition(node.test)
                return (yield self.visit(node.body if is_met else node.orelse))
            case ast.ListComp() | ast.GeneratorExp():
                return (yield from self.comprehension(node.elt, node.generators))
        raise self.source.error(node, "this kind of expression is not part of the script syntax")

    def look_up(self, node: ast.Name) -> Any:
        if node.id not in self.scope:
            raise self.source.error(node, f"{node.id} is not defined")
        value = self.scope[node.id]
        if isinstance(value, OutOfScope):
            raise self.source.error(node, f"{node.id} is not visible here: {value.advice}")
        return value

    def items(self, nodes: Sequence[ast.expr]) -> Task[list[Any]]:
        values: list[Any] = []
        for node in nodes:
            if isinstance(node, ast.Constant):  # The lists of a large constant are long.
                values.append(node.value)
            elif isinstance(node, ast.Starred):
                values += yield self.visit(node.value)
            else:
                values.append((yield self.visit(node)))
        return values

    def call(self, node: ast.Call) -> Task[Any]:
        callee = yield self.visit(node.func)
        args = yield from self.items(node.args)
        keywords: dict[str, Any] = {}
        for keyword in node.keywords:
            value = yield self.visit(keyword.value)
            keywords |= value if keyword.arg is None else {keyword.arg: value}
        return callee(*args, **keywords)

    def condition(self, node: ast.expr) -> Task[bool]:
        value = yield self.visit(node)
        if isinstance(value, Expr):
            raise self.source.error(node, "to choose by a tensor, use an `if` statement or R.where")
        return bool(value)

    def comprehension(self, item: ast.expr, loops: Sequence[ast.comprehension]) -> Task[list[Any]]:
        if not loops:
            return [(yield self.visit(item))]
        loop, values = loops[0], []
        for element in (yield self.visit(loop.iter)):
            inner = _Evaluator(self.source, self.scope.new_child())
            for name, value in unpack(loop.target, element, self.source):
                inner.scope[name.id] = value
            if all((yield from each(inner.condition, loop.ifs))):
                values += yield inner.comprehension(item, loops[1:])
        return values


def unpack(target: ast.expr, value: Any, source: Source) -> list[tuple[ast.Name, Any]]:
    """Each name in an assignment's target, with its part of `value`."""
    assigned, pending = [], [(target, value)]
    while pending:
        node, part = pending.pop()
        if isinstance(node, ast.Name):
            assigned.append((node, part))
        elif isinstance(node, ast.Tuple | ast.List):
            fields = list(part)
            if len(fields) != len(node.elts):
                raise source.error(node, f"expected {len(node.elts)} values, got {len(fields)}")
            pending += reversed(list(zip(node.elts, fields, strict=True)))
        else:
            raise source.error(node, "only names, and tuples of names, can be assigned to")
    return assigned
