"""Turns the statements of a script into bindings, through a `BlockBuilder`.

Assigning an expression to a name binds a new variable. Assigning any other Python value, such as
a list of axes, only gives it a name.
"""

import ast
from collections import ChainMap
from collections.abc import Container, Mapping, Sequence
from dataclasses import replace
from types import SimpleNamespace
from typing import Any

from relaylite.ir.module import IRModule
from relaylite.ir.traversal import Task, collector_paused, run
from relaylite.relax.block_builder import BlockBuilder
from relaylite.relax.expr import (
    BaseFunc,
    DataflowVar,
    Expr,
    Function,
    GlobalVar,
    If,
    SeqExpr,
    Tuple,
    Var,
    VarBinding,
    as_expr,
)
from relaylite.relax.modules import with_functions
from relaylite.relax.script import statements
from relaylite.relax.script.evaluator import OutOfScope, Scope, evaluate, unpack
from relaylite.relax.script.source import Definition, Source
from relaylite.relax.sizes import Size, named_size
from relaylite.relax.traversal import LEAVES
from relaylite.relax.types import AnyType, FuncType, TupleType, Type, as_type, conflict


def decorated(node: ast.FunctionDef, source: Source, scope: Scope) -> Definition | BaseFunc:
    """What the decorator of a `def` inside a script makes of it."""
    if len(node.decorator_list) != 1:
        raise source.error(node, "expected one decorator, @R.function")
    with source.blaming(node.decorator_list[0]):
        made = evaluate(node.decorator_list[0], source, scope)(Definition(node, source, scope))
    if not isinstance(made, Definition | BaseFunc):
        raise source.error(node.decorator_list[0], "expected @R.function")
    return made


@collector_paused()
def parse_function(definition: Definition) -> Function:
    """A function outside any module. It may call itself by its name."""
    parser = _FunctionParser(definition, BlockBuilder())
    parser.scope.maps[1][definition.node.name] = GlobalVar(definition.node.name, parser.declared)
    return parser.parse()


@collector_paused()
def parse_module(
    name: str, members: Mapping[str, Definition | BaseFunc], attrs: Mapping[str, Any]
) -> IRModule:
    """The module of a class. Callees are parsed first, so they need no annotation on the result."""
    module = SimpleNamespace()
    functions: dict[str, BaseFunc] = {}
    parsers: dict[str, _FunctionParser] = {}

    def declare(key: str, ty: Type) -> None:
        setattr(module, key, GlobalVar(key, ty))

    for key, member in members.items():
        if isinstance(member, Definition):
            parsers[key] = _FunctionParser(member, BlockBuilder(), {name: module})
            declare(key, parsers[key].declared)
        else:
            functions[key] = member
            declare(key, member.ty)

    def parse(key: str) -> Task[None]:
        if parser := parsers.pop(key, None):
            for node in ast.walk(parser.node):
                if isinstance(node, ast.Attribute) and node.attr in parsers:
                    yield parse(node.attr)
            functions[key] = parser.parse()
            declare(key, functions[key].ty)

    for key in members:
        run(parse(key))
    return with_functions(IRModule(attrs=attrs), {key: functions[key] for key in members})


class _FunctionParser:
    """Reads a signature when it is made, and the body in `parse`."""

    def __init__(
        self, definition: Definition, builder: BlockBuilder, extra: Mapping[str, Any] | None = None
    ) -> None:
        self.node, self.source, self.is_pure = definition.node, definition.source, definition.pure
        self.builder = builder
        self.scope: Scope = ChainMap({}, dict(extra or {}), definition.names)  # type: ignore[arg-type]
        self.attrs: dict[str, Any] = {} if definition.private else {"global_symbol": self.node.name}
        signature = self.node.args
        if signature.vararg or signature.kwarg or signature.kwonlyargs or signature.defaults:
            raise self.source.error(self.node, "parameters must be plain, without defaults")
        self.params = [self.param(arg) for arg in (*signature.posonlyargs, *signature.args)]
        self.result_type = self.node.returns and self.type_of(self.node.returns)
        param_types = [param.ty for param in self.params]
        self.declared = FuncType(param_types, self.result_type or AnyType(), self.is_pure)

    def value_of(self, node: ast.expr) -> Any:
        return evaluate(node, self.source, self.scope)

    def type_of(self, node: ast.expr) -> Type:
        with self.source.blaming(node):
            value = self.value_of(node)
            return TupleType(()) if value is None else as_type(value)

    def param(self, node: ast.arg) -> Var:
        if node.annotation is None:
            raise self.source.error(node, f"parameter {node.arg} needs a type annotation")
        var = self.scope[node.arg] = Var(node.arg, self.type_of(node.annotation))
        for size in var.ty.variables:
            if size == named_size(size.name) and size.name not in self.scope:
                self.scope[size.name] = size
        return var

    def parse(self) -> Function:
        *steps, last = self.node.body
        if not isinstance(last, ast.Return):
            raise self.source.error(last, "a function must end with `return`")
        with self.builder.body(self.params, self.is_pure):
            self.run_all(steps)
            with self.source.blaming(last):
                body = self.builder.finish(self.value_of(last.value) if last.value else ())
        with self.source.blaming(self.node.returns or last):
            return Function(self.params, body, self.result_type, self.is_pure, self.attrs)

    # Statements

    def run_all(self, nodes: Sequence[ast.stmt], outputs: Container[ast.AST] = ()) -> None:
        """`outputs` has the names, where they are assigned, that a dataflow block outputs."""
        for node in nodes:
            with self.source.blaming(node):
                self.statement(node, outputs)

    def statement(self, node: ast.stmt, outputs: Container[ast.AST]) -> None:
        match node:
            case ast.Assign(targets=[target]):
                self.assign(target, node.value, None, outputs)
            case ast.AnnAssign(value=ast.expr() as value):
                self.assign(node.target, value, self.type_of(node.annotation), outputs)
            case ast.AugAssign():
                value = ast.copy_location(ast.BinOp(node.target, node.op, node.value), node)
                self.assign(node.target, value, None, outputs)
            case ast.Expr():
                self.effect(node, self.value_of(node.value))
            case ast.With(items=[item]) if item.optional_vars is None:
                if not isinstance(self.value_of(item.context_expr), statements.dataflow):
                    raise self.source.error(item.context_expr, "expected R.dataflow()")
                self.dataflow(node.body)
            case ast.If():
                self.conditional(node)
            case ast.FunctionDef():
                self.local_function(node, is_output=node in outputs)
            case ast.Return():
                raise self.source.error(node, "`return` must be the function's last statement")
            case ast.Pass():
                pass
            case _:
                raise self.source.error(node, "this statement is not part of the script syntax")

    def assign(
        self, target: ast.expr, node: ast.expr, ty: Type | None, outputs: Container[ast.AST]
    ) -> None:
        written = node.elts if isinstance(node, ast.Tuple) else [node]
        declares = all(isinstance(part, ast.Call) and not part.args for part in written)
        for name, value in unpack(target, self.value_of(node), self.source):
            if declares and isinstance(value, Size) and value.is_variable:
                value = named_size(name.id)  # `n = T.int64()` means the "n" of the annotations.
            elif _is_code(value):
                value = self.bind(value, name.id, ty, is_output=name in outputs)
            elif ty is not None:
                as_expr(value)
            self.scope[name.id] = value

    def bind(self, value: Any, name: str, ty: Type | None, *, is_output: bool) -> Var:
        if not isinstance(value, statements.match_cast):
            return self.builder.bind(value, name, ty=ty, is_output=is_output)
        if ty is not None and conflict(ty, value.ty):
            raise TypeError(f"the annotation {ty} contradicts the cast to {value.ty}")
        return self.builder.bind(value.value, name, ty=value.ty, is_output=is_output, is_cast=True)

    def effect(self, node: ast.Expr, value: Any) -> None:
        if isinstance(value, statements.func_attr):
            if "global_symbol" in value.attrs and "global_symbol" not in self.attrs:
                raise self.source.error(node, "a private function cannot have a global_symbol")
            self.attrs.update(value.attrs)
        elif isinstance(value, statements.output):
            raise self.source.error(node, "R.output must be the last statement of a dataflow block")
        elif isinstance(value, statements.match_cast) or _is_unit(value):
            self.bind(value, "_", None, is_output=False)
        elif not isinstance(value, str | Var | None):
            raise self.source.error(node, "this value is not used: assign it to a name")

    def dataflow(self, nodes: Sequence[ast.stmt]) -> None:
        listed: list[ast.expr] = []
        match nodes[-1]:
            case ast.Expr(value=ast.Call(func=callee, args=args)) if (
                self.value_of(callee) is statements.output
            ):
                nodes, listed = nodes[:-1], args
        last_assigned = {name: place for node in nodes for name, place in _assigned(node)}
        for item in listed:
            if not isinstance(item, ast.Name) or item.id not in last_assigned:
                raise self.source.error(item, "expected the name of a variable of this block")
        names = {item.id for item in listed if isinstance(item, ast.Name)}
        before = {name: self.scope.get(name) for name in last_assigned}
        with self.builder.dataflow():
            self.run_all(nodes, {last_assigned[name] for name in names})
        gone = OutOfScope("it is local to a dataflow block, so list it in R.output")
        for name in last_assigned.keys() - names:
            if isinstance(self.scope[name], DataflowVar):
                self.scope[name] = before[name] if isinstance(before[name], Var) else gone

    def conditional(self, node: ast.If) -> None:
        condition = self.value_of(node.test)
        if not isinstance(condition, Expr):
            raise self.source.error(node.test, f"expected a bool tensor, got {condition!r}")
        if not node.orelse:
            raise self.source.error(node, "an `if` needs an `else`")
        (first, when_true), (second, when_false) = self.branch(node.body), self.branch(node.orelse)
        if first.name != second.name:
            raise self.source.error(
                node, f"both branches must end by assigning one name, not {first} and {second}"
            )
        value = If(condition, when_true, when_false)
        shared = first.ty if first.ty is second.ty and first.ty.is_base_of(value.ty) else None
        declared = None if shared is value.ty else shared
        self.scope[first.name] = self.builder.bind(value, first.name, ty=declared)

    def branch(self, nodes: Sequence[ast.stmt]) -> tuple[Var, SeqExpr]:
        """The variable that a branch assigns last, and the branch."""
        self.scope = self.scope.new_child()
        with self.builder.body():
            self.run_all(nodes)
            blocks = self.builder.finish(()).blocks
        self.scope = self.scope.parents
        if not isinstance(nodes[-1], ast.Assign | ast.AnnAssign | ast.If) or not blocks:
            raise self.source.error(nodes[-1], "a branch must end by assigning its result")
        *others, last = blocks[-1].bindings
        if not (isinstance(last, VarBinding) and isinstance(last.value, (*LEAVES, Tuple))):
            return last.var, SeqExpr(blocks, last.var)
        rest = [type(blocks[-1])(others)] if others else []
        return last.var, SeqExpr([*blocks[:-1], *rest], last.value)

    def local_function(self, node: ast.FunctionDef, *, is_output: bool) -> None:
        definition = decorated(node, self.source, self.scope)
        if not isinstance(definition, Definition):
            raise self.source.error(node, "a local function must be an @R.function")
        parser = _FunctionParser(replace(definition, private=True), self.builder)
        kind = DataflowVar if self.builder.current_block_is_dataflow() and not is_output else Var
        recurs = any(isinstance(n, ast.Name) and n.id == node.name for n in ast.walk(node))
        var = parser.scope.maps[1][node.name] = kind(node.name, parser.declared)
        function = parser.parse()
        self.scope[node.name] = var = var if recurs else kind(node.name, function.ty)
        self.builder.emit_normalized(VarBinding(var, function))


def _is_code(value: Any) -> bool:
    """Whether a value is to be bound: an expression, `()`, or a tuple with an expression in it."""
    pending = [value]
    while pending:
        part = pending.pop()
        if isinstance(part, Expr | statements.match_cast) or (isinstance(part, tuple) and not part):
            return True
        pending += part if isinstance(part, tuple | list) else ()
    return False


def _is_unit(value: Any) -> bool:
    return isinstance(value, Expr) and value.ty is TupleType(())


def _assigned(node: ast.stmt) -> list[tuple[str, ast.AST]]:
    """The names that a statement assigns, each with the place where it does."""
    if isinstance(node, ast.FunctionDef):
        return [(node.name, node)]
    targets = getattr(node, "targets", None) or [getattr(node, "target", None) or ast.Pass()]
    parts = [part for target in targets for part in ast.walk(target)]
    return [(part.id, part) for part in parts if isinstance(part, ast.Name)]
