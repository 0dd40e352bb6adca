"""Base classes for visitors and rewriters written in Python, one method per class of node.

They survive any depth. The inherited methods walk without the Python stack; for overridden ones
that call `visit` themselves, see Note [Borrowing a stack].
"""

from collections.abc import Sequence
from typing import Any, ClassVar

from relaylite.ir import expr as ir
from relaylite.ir import types as ty
from relaylite.ir.deep_calls import on_new_stack, stack_is_nearly_full
from relaylite.ir.op import Op
from relaylite.ir.traversal import Task, children, children_and_binders, run, with_children
from relaylite.ir.type_traversal import with_parts

#: Measuring the stack takes as long as visiting a node, so it is done at every few levels only.
_LEVELS_PER_CHECK = 8


class _Functor:
    """Sends a node to the method that `_METHODS` names for its class."""

    _METHODS: ClassVar[dict[type, str]]
    _nesting = 0

    def _dispatch(self, node: Any) -> Any:
        method = self._method(node)
        self._nesting += 1
        try:
            if self._nesting % _LEVELS_PER_CHECK == 0 and stack_is_nearly_full():
                return on_new_stack(method, node)
            return method(node)
        finally:
            self._nesting -= 1

    def _method(self, node: Any) -> Any:
        if type(node) not in self._METHODS:
            raise TypeError(f"{type(self).__name__} cannot visit a {type(node).__name__}")
        return getattr(self, self._METHODS[type(node)])

    def _default(self, node: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} has no {self._METHODS[type(node)]}")


def _is(method: Any, function: Any) -> bool:
    return getattr(method, "__func__", None) is function


class ExprFunctor(_Functor):
    """Calls the method for an expression's class, once per node. `memo_map` has the results."""

    _METHODS = {
        ir.Call: "visit_call",
        ir.Constant: "visit_constant",
        ir.Constructor: "visit_constructor",
        ir.Function: "visit_function",
        ir.GlobalVar: "visit_global_var",
        ir.If: "visit_if",
        ir.Let: "visit_let",
        ir.Match: "visit_match",
        Op: "visit_op",
        ir.RefCreate: "visit_ref_create",
        ir.RefRead: "visit_ref_read",
        ir.RefWrite: "visit_ref_write",
        ir.Tuple: "visit_tuple",
        ir.TupleGetItem: "visit_tuple_getitem",
        ir.Var: "visit_var",
    }

    def __init__(self) -> None:
        self.memo_map: dict[ir.Expr, Any] = {}

    def visit(self, expr: ir.Expr) -> Any:
        expr = ir.as_expr(expr)
        if expr not in self.memo_map:
            self.memo_map[expr] = self._dispatch(expr)
        return self.memo_map[expr]

    def visit_type(self, typ: ty.Type) -> ty.Type:
        return typ

    def _inherited(self, expr: Any) -> Any:
        return self._default(expr)

    visit_call = visit_constant = visit_constructor = visit_function = _inherited
    visit_global_var = visit_if = visit_let = visit_match = visit_op = _inherited
    visit_ref_create = visit_ref_read = visit_ref_write = _inherited
    visit_tuple = visit_tuple_getitem = visit_var = _inherited


class _ExprWalker(ExprFunctor):
    def _default(self, node: Any) -> Any:
        # A loop, not a task: each frame here is repeated at every level of an overriding visitor.
        plain = _is(self.visit, ExprFunctor.visit)
        waiting: list[tuple[ir.Expr, Sequence[ir.Expr], list[Any]]] = [(node, _parts(node), [])]
        while True:
            node, parts, results = waiting[-1]
            if len(results) < len(parts):
                part = parts[len(results)]
                if plain and part not in self.memo_map and _is(self._method(part), _EXPR_DEFAULT):
                    waiting.append((part, _parts(part), []))
                else:
                    results.append(self.visit(part))
                continue
            waiting.pop()
            result = self._combine(node, parts, results)
            if not waiting:
                return result
            self.memo_map[node] = result

    def _combine(self, node: ir.Expr, parts: Sequence[ir.Expr], results: list[Any]) -> Any:
        return None


_EXPR_DEFAULT = ExprFunctor._inherited


def _parts(node: ir.Expr) -> Sequence[ir.Expr]:
    """What the inherited methods visit. A match's patterns are left as they are."""
    return children(node) if isinstance(node, ir.Match) else children_and_binders(node)


class ExprVisitor(_ExprWalker):
    """Visits every node. Override the methods for the nodes of interest."""


class ExprMutator(_ExprWalker):
    """Rebuilds each node over its visited parts, and keeps the same object where none changed."""

    def _combine(self, node: ir.Expr, parts: Sequence[ir.Expr], results: list[Any]) -> Any:
        if all(new is old for new, old in zip(results, parts, strict=True)):
            return node
        bound = len(parts) - len(children(node))
        return with_children(node, results[bound:], results[:bound] if bound else None)


class TypeFunctor(_Functor):
    """Calls the method for a type's class.

    Equal types are one object, so a method that is overridden is called at every occurrence.
    """

    _METHODS = {
        ty.FuncType: "visit_func_type",
        ty.GlobalTypeVar: "visit_global_type_var",
        ty.IncompleteType: "visit_incomplete_type",
        ty.RefType: "visit_ref_type",
        ty.TensorType: "visit_tensor_type",
        ty.TupleType: "visit_tuple_type",
        ty.TypeCall: "visit_type_call",
        ty.TypeData: "visit_type_data",
        ty.TypeRelation: "visit_type_relation",
        ty.TypeVar: "visit_type_var",
    }

    def visit(self, typ: ty.Type) -> Any:
        return self._dispatch(typ)

    def _inherited(self, typ: Any) -> Any:
        return self._default(typ)

    visit_func_type = visit_global_type_var = visit_incomplete_type = _inherited
    visit_ref_type = visit_tensor_type = visit_tuple_type = visit_type_call = _inherited
    visit_type_data = visit_type_relation = visit_type_var = _inherited


class _TypeWalker(TypeFunctor):
    def _default(self, node: Any) -> Any:
        return run(self._walk(node, {}))

    def _walk(self, node: ty.Type, untouched: dict[int, Any]) -> Task[Any]:
        """`untouched` has the results for the types in which no overridden method was called."""
        plain = _is(self.visit, TypeFunctor.visit)
        results = []
        for part in node.parts:
            if id(part) in untouched:
                results.append(untouched[id(part)])
            elif plain and _is(self._method(part), TypeFunctor._inherited):
                results.append((yield self._walk(part, untouched)))
            else:
                results.append(self.visit(part))
        result = self._combine(node, results)
        if all(id(part) in untouched for part in node.parts):
            untouched[id(node)] = result
        return result

    def _combine(self, node: ty.Type, results: list[Any]) -> Any:
        return None


class TypeVisitor(_TypeWalker):
    """Visits every part of a type. Override the methods for the types of interest."""


class TypeMutator(_TypeWalker):
    """Rebuilds a type over its visited parts."""

    def _combine(self, node: ty.Type, results: list[Any]) -> Any:
        if isinstance(node, ty.TypeData):
            return ty.TypeData(results[0], results[1:], node.constructors)
        return with_parts(node, results)
