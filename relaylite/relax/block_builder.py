"""`BlockBuilder`: emits bindings in order, flattening nested expressions as it goes.

Note [Flattening]
Each operand that is not an atom is bound to a fresh variable, depth first and left to right.
Within a block, an expression *object* that was bound in this way is remembered, and every later
use of it means that variable. Nothing else is merged, folded or removed, since the order and the
number of bindings count in structural equality.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from relaylite.ir.errors import RelayError
from relaylite.ir.module import IRModule
from relaylite.ir.op import Op
from relaylite.ir.traversal import Task, run
from relaylite.relax.errors import TypeMismatch
from relaylite.relax.expr import (
    BaseFunc,
    Binding,
    BindingBlock,
    Call,
    DataflowBlock,
    DataflowVar,
    Expr,
    Function,
    GlobalVar,
    If,
    MatchCast,
    SeqExpr,
    Tuple,
    Var,
    VarBinding,
    as_expr,
)
from relaylite.relax.sizes import Size
from relaylite.relax.traversal import LEAVES, with_operands
from relaylite.relax.types import Type, as_type, conflict, each, forget_sizes

__all__ = ["BlockBuilder", "emit"]

_current: ContextVar["BlockBuilder | None"] = ContextVar("block_builder", default=None)


@dataclass
class _Body:
    """A function's body or a branch under construction. Its last block is the open one."""

    sizes: set[Size]
    is_pure: bool
    blocks: list[tuple[type[BindingBlock], list[Binding]]] = field(default_factory=list)
    kind: type[BindingBlock] = BindingBlock
    remembered: dict[Expr, Var] = field(default_factory=dict)

    def switch(self, kind: type[BindingBlock]) -> None:
        self.kind, self.remembered = kind, {}

    def append(self, binding: Binding) -> None:
        """Blocks start when first used, so none is empty and neighbours of a kind are one."""
        if not self.blocks or self.blocks[-1][0] is not self.kind:
            self.blocks.append((self.kind, []))
        self.blocks[-1][1].append(binding)


@dataclass
class _Header:
    """The arguments of `function`, kept until `emit_func_output`."""

    name: str
    params: list[Var] | None
    attrs: dict[str, Any]
    is_pure: bool
    defined: GlobalVar | None = None


class BlockBuilder:
    """Builds the functions of a module, one binding at a time."""

    def __init__(self, mod: IRModule | None = None) -> None:
        self._module = IRModule() if mod is None else mod.clone()
        self._bodies: list[_Body] = []
        self._headers: list[_Header] = []
        self._values: dict[Var, Expr] = {}
        self._names: Counter[str] = Counter()

    @staticmethod
    def current() -> "BlockBuilder | None":
        """The builder of the innermost function under construction."""
        return _current.get()

    # Scopes

    @contextmanager
    def function(
        self,
        name: str,
        params: Var | Iterable[Var] | None = None,
        attrs: Mapping[str, Any] | None = None,
        pure: bool = True,
        private: bool = False,
    ) -> Iterator[None]:
        """Build a function of the module. `emit_func_output` ends it."""
        labels = {**dict((attrs or {}).items()), **({} if private else {"global_symbol": name})}
        header = _Header(name, _as_params(params), labels, pure)
        self._headers.append(header)
        try:
            with self.body(header.params or (), pure):
                yield
        finally:
            self._headers.pop()
        if header.defined is None:
            raise RelayError(f"function {name} has no result: end it with emit_func_output")

    @contextmanager
    def body(self, params: Iterable[Var] = (), pure: bool | None = None) -> Iterator[None]:
        """Build the body of a function or a branch, which `finish` then gives."""
        outer = self._bodies[-1] if self._bodies else _Body(set(), is_pure=False)
        sizes = outer.sizes.union(*(param.ty.variables for param in params))
        self._bodies.append(_Body(sizes, outer.is_pure if pure is None else pure))
        token = _current.set(self)
        try:
            yield
        finally:
            _current.reset(token)
            self._bodies.pop()

    @contextmanager
    def dataflow(self) -> Iterator[None]:
        """Build a dataflow block. Only what `emit_output` binds is visible after it."""
        body = self._body
        if self.current_block_is_dataflow():
            raise RelayError("dataflow blocks cannot be nested")
        body.switch(DataflowBlock)
        try:
            yield
        finally:
            body.switch(BindingBlock)

    def current_block_is_dataflow(self) -> bool:
        return self._body.kind is DataflowBlock

    @property
    def _body(self) -> _Body:
        if not self._bodies:
            raise RelayError("there is no block to emit into: use `with builder.function(...)`")
        return self._bodies[-1]

    # Bindings

    def emit(self, expr: Any, name_hint: str = "") -> Var:
        """Flatten `expr` and bind it. In a dataflow block the variable is a local."""
        return self.bind(expr, name_hint)

    def emit_output(self, output: Any, name_hint: str = "") -> Var:
        """Bind a variable that is visible after the current dataflow block."""
        if not self.current_block_is_dataflow():
            raise RelayError("emit_output must be called inside a dataflow block")
        return self.bind(output, name_hint, is_output=True)

    def match_cast(self, value: Any, ty: Any, name_hint: str = "") -> Var:
        """Bind `value` at type `ty`, which is checked at run time and may define new sizes."""
        return self.bind(value, name_hint, ty=as_type(ty), is_cast=True)

    def bind(
        self,
        expr: Any,
        name_hint: str = "",
        *,
        ty: Type | None = None,
        is_output: bool = False,
        is_cast: bool = False,
    ) -> Var:
        """The general form of `emit`. The variable has type `ty`, if that is given."""
        value = run(self._atom(as_expr(expr))) if is_cast else self.normalize(expr)
        if ty is not None and conflict(ty, value.ty):
            raise TypeMismatch(f"expected a value of type {ty}, got one of type {value.ty}")
        var = self._new_var(value, name_hint, ty, is_output)
        self.emit_normalized(MatchCast(var, value, ty) if is_cast else VarBinding(var, value))
        return var

    def emit_normalized(self, binding: Binding) -> None:
        """Append a binding as it is. Its operands must be atoms."""
        body, value = self._body, binding.value
        if body.kind is DataflowBlock and isinstance(value, If):
            raise RelayError("a dataflow block cannot hold an `if`")
        calls_function = isinstance(value, Call) and not isinstance(value.op, Op)
        must_be_pure = body.is_pure or body.kind is DataflowBlock
        if calls_function and must_be_pure and not getattr(value.operands[0].ty, "purity", True):
            raise RelayError("a pure function or a dataflow block cannot call an impure function")
        if isinstance(binding, MatchCast):
            body.sizes.update(binding.ty.variables)
        body.append(binding)
        self._values[binding.var] = value

    def lookup_binding(self, var: Var) -> Expr | None:
        """The value to which this builder bound `var`."""
        return self._values.get(var)

    def _new_var(
        self, value: Expr, name: str = "", ty: Type | None = None, is_output: bool = False
    ) -> Var:
        is_local = self.current_block_is_dataflow() and not is_output
        if not name:
            stem = "lv" if is_local else "gv"
            name = f"{stem}{self._names[stem] or ''}"
            self._names[stem] += 1
        if ty is None:  # The sizes that a branch defines end with it.
            ty = forget_sizes(value.ty, self._body.sizes) if isinstance(value, If) else value.ty
        return (DataflowVar if is_local else Var)(name, ty)

    # Flattening

    def normalize(self, expr: Any) -> Expr:
        """`expr` over atoms, with its type checked. See Note [Flattening]."""
        return run(self._flatten(as_expr(expr)))

    def _flatten(self, node: Expr) -> Task[Expr]:
        if isinstance(node, LEAVES):
            return node
        if self._bodies and node in self._body.remembered:
            return self._body.remembered[node]
        flat: Expr
        if isinstance(node, SeqExpr):
            flat = yield self._reemit(node)
        elif isinstance(node, Function):
            body = yield self._flatten_body(node.body, node.params, node.is_pure)
            flat = Function(node.params, body, node.ret_ty, node.is_pure, node.attrs)
        elif isinstance(node, If):
            condition = yield self._atom(node.cond)
            flat = If(condition, *(yield from each(self._flatten_body, node.operands[1:])))
        else:
            flat = with_operands(node, (yield from each(self._atom, node.operands)))
        _ = flat.ty
        return flat

    def _atom(self, node: Expr) -> Task[Expr]:
        flat: Expr = yield self._flatten(node)
        if isinstance(flat, (*LEAVES, Tuple)):
            return flat
        var = self._body.remembered[node] = self._new_var(flat)
        self.emit_normalized(VarBinding(var, flat))
        return var

    def _flatten_body(
        self, node: SeqExpr, params: Iterable[Var] = (), pure: bool | None = None
    ) -> Task[SeqExpr]:
        with self.body(params, pure):
            return self.finish((yield self._reemit(node)))

    def _reemit(self, node: SeqExpr) -> Task[Expr]:
        body, outer = self._body, self._body.kind
        for block in node.blocks:
            body.switch(DataflowBlock if outer is DataflowBlock else type(block))
            for binding in block.bindings:
                if isinstance(binding, MatchCast):
                    value = yield self._atom(binding.value)
                    self.emit_normalized(MatchCast(binding.var, value, binding.ty))
                else:
                    value = yield self._flatten(binding.value)
                    self.emit_normalized(VarBinding(binding.var, value))
        body.switch(outer)
        return (yield self._flatten(node.body))  # type: ignore[no-any-return]

    # Results

    def finish(self, result: Any) -> SeqExpr:
        """The blocks of the current body, with `result` as an atom."""
        if self.current_block_is_dataflow():
            raise RelayError("the result must come after the dataflow block, not inside it")
        atom = run(self._atom(as_expr(result)))
        return SeqExpr([kind(bindings) for kind, bindings in self._body.blocks], atom)

    def emit_func_output(self, output: Any, params: Iterable[Var] | None = None) -> GlobalVar:
        """End the current function. `params` is for a function that was begun without any."""
        if not self._headers or self._headers[-1].defined is not None:
            raise RelayError("emit_func_output must be called once, inside a function")
        header = self._headers[-1]
        if (header.params is None) == (params is None):
            raise RelayError(
                f"function {header.name}: give its parameters once, "
                "to `function` or to `emit_func_output`"
            )
        given = header.params or _as_params(params) or []
        function = Function(given, self.finish(output), None, header.is_pure, header.attrs)
        header.defined = self.update_func(header.name, function)
        return header.defined

    def add_func(self, func: BaseFunc, func_name: str) -> GlobalVar:
        """Add a function to the module, under `func_name` or, if that is taken, a numbered one."""
        return self.update_func(self._module.unused_name(func_name), func)

    def update_func(self, gv: str | GlobalVar, updated_func: BaseFunc) -> GlobalVar:
        return as_expr(self._module.define(gv, updated_func))  # type: ignore[return-value]

    def get(self) -> IRModule:
        """The module of the functions built so far."""
        return self._module.clone()

    finalize = get


def emit(expr: Any, name_hint: str = "") -> Var:
    """Bind `expr` in the function under construction."""
    builder = BlockBuilder.current()
    if builder is None:
        raise RelayError("there is no function under construction to emit into")
    return builder.emit(expr, name_hint)


def _as_params(params: Var | Iterable[Var] | None) -> list[Var] | None:
    if params is None:
        return None
    listed = [params] if isinstance(params, Var) else list(params)
    for param in listed:
        if not isinstance(param, Var):
            raise TypeMismatch(f"expected a Var as a parameter, got {type(param).__name__}")
    return listed
