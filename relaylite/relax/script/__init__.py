"""Relax written in Python's syntax: `from relaylite.relax.script import I, R, T`."""

import ast
from collections import ChainMap
from collections.abc import Mapping
from typing import Any

from relaylite.ir.module import IRModule
from relaylite.ir.traversal import collector_paused
from relaylite.relax.errors import ScriptError
from relaylite.relax.expr import BaseFunc
from relaylite.relax.script import ir, relax, tir
from relaylite.relax.script.evaluator import Scope, evaluate
from relaylite.relax.script.ir import ir_module
from relaylite.relax.script.parser import decorated, parse_function, parse_module
from relaylite.relax.script.source import Definition, Source

__all__ = ["I", "R", "T", "from_source", "ir_module"]

I, R, T = ir, relax, tir  # noqa: E741


@collector_paused()
def from_source(
    program: str, extra_vars: Mapping[str, Any] | None = None, **options: Any
) -> IRModule | BaseFunc:
    """The module or the function that `program` defines, as `script()` prints one.

    The text sees `I`, `R`, `T`, `float`, `len`, `range` and `extra_vars`. It may name values
    before its definition, and its imports are ignored.
    """
    if not isinstance(program, str):
        raise ScriptError(f"from_source: expected text, got {type(program).__name__}")
    source = Source("<script>", program.split("\n"))
    given = {"I": I, "R": R, "T": T, "float": float, "len": len, "range": range}
    scope: Scope = ChainMap({**given, **(extra_vars or {})})
    *preamble, last = source.parse() or [ast.Pass()]
    for node in preamble:
        match node:
            case ast.Assign(targets=[ast.Name(id=name)]):
                scope[name] = evaluate(node.value, source, scope)
            case _ if not isinstance(node, ast.Import | ast.ImportFrom):
                raise source.error(node, "only `name = value` can come before the definition")
    if isinstance(last, ast.ClassDef):
        return _module(last, source, scope)
    if not isinstance(last, ast.FunctionDef):
        raise ScriptError("from_source: expected the text to end with a class or a function")
    made = decorated(last, source, scope)
    return parse_function(made) if isinstance(made, Definition) else made


def _module(node: ast.ClassDef, source: Source, scope: Scope) -> IRModule:
    if [evaluate(decorator, source, scope) for decorator in node.decorator_list] != [ir_module]:
        raise source.error(node, "expected one decorator, @I.ir_module")
    members: dict[str, Definition | BaseFunc] = {}
    attrs: dict[str, Any] = {}
    for member in node.body:
        if isinstance(member, ast.FunctionDef):
            members[member.name] = decorated(member, source, scope)
        elif isinstance(member, ast.Expr):
            value = evaluate(member.value, source, scope)
            attrs |= value if isinstance(value, Mapping) else {}
        elif not isinstance(member, ast.Pass):
            raise source.error(member, "expected a function or I.module_attrs")
    return parse_module(node.name, members, attrs)
