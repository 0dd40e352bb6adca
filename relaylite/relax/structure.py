"""Teaches the core's structural equality and hashing what Relax's nodes are made of.

Variables and size variables correspond by place of definition. Sharing never matters.
"""

import ast
from typing import Any

from relaylite.ir.structure import Form, Names, describe
from relaylite.relax import expr, types
from relaylite.relax.sizes import Size
from relaylite.relax.traversal import size_variables


def _form(node: Any, *field_names: str) -> Form:
    fields: list[tuple[str | int, Any]] = [(name, getattr(node, name)) for name in field_names]
    return Form(("relax", type(node).__name__), fields)


def _describe_by_fields(kind: type, *field_names: str) -> None:
    describe.register(kind, lambda node, _: _form(node, *field_names))


_describe_by_fields(types.AnyType)
_describe_by_fields(types.ShapedType, "dtype", "ndim", "dims")
_describe_by_fields(types.TupleType, "fields")
_describe_by_fields(types.FuncType, "params", "ret", "purity")
_describe_by_fields(expr.GlobalVar, "name")
_describe_by_fields(expr.Constant, "data")
_describe_by_fields(expr.ShapeExpr, "values")
_describe_by_fields(expr.Tuple, "fields")
_describe_by_fields(expr.TupleGetItem, "index", "tuple_value")
_describe_by_fields(expr.Call, "op", "args", "attrs")
_describe_by_fields(expr.If, "cond", "true_branch", "false_branch")
_describe_by_fields(expr.BindingBlock, "bindings")
_describe_by_fields(expr.SeqExpr, "blocks", "body")
describe.register(expr.PrimFunc, lambda node, _: Form(ast.dump(ast.parse(node.source))))


@describe.register
def _size(size: Size, names: Names) -> Form:
    # SymPy orders terms by their variables' names, which must not matter.
    return Form(("Size", size.canonical(lambda variable: repr(names.of(variable)))))


@describe.register
def _var(var: expr.Var, names: Names) -> Form:
    return Form((type(var).__name__, names.of(var, var.name)), [("ty", var.ty)])


@describe.register
def _binding(binding: expr.Binding, names: Names) -> Form:
    names.bind(binding.var)
    is_cast = isinstance(binding, expr.MatchCast)
    return _form(binding, "value", "var", *["ty"] * is_cast)


@describe.register
def _function(function: expr.Function, names: Names) -> Form:
    for name in (*function.params, *size_variables(function)):
        names.bind(name)
    return _form(function, "params", "body", "ret_ty", "is_pure", "attrs")
