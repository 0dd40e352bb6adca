"""Builds lets, conditions and loops from Python statements."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from relaylite.ir.errors import RelayError
from relaylite.ir.expr import Expr, Function, If, Let, Tuple, Var, as_expr
from relaylite.ir.expr import var as make_var
from relaylite.ir.let_builder import LetBuilder
from relaylite.ir.types import IncompleteType, Type


@dataclass
class _Block:
    lets: LetBuilder = field(default_factory=LetBuilder)
    result: Expr | None = None
    #: The condition and the true branch of an `if_scope` that awaits its `else_scope`.
    open_if: tuple[Expr, Expr] | None = None

    def finish(self) -> Expr:
        if self.result is None:
            missing = "else_scope after its if_scope" if self.open_if else "result: call ret"
            raise RelayError(f"ScopeBuilder: a scope has no {missing}")
        return self.lets.finish(self.result)


class ScopeBuilder:
    """Builds an expression in the order in which it runs.

    A scope is some `let`s, then either `ret` or an `if_scope` followed by an `else_scope`.
    """

    def __init__(self) -> None:
        self._blocks = [_Block()]

    def let(self, var: Var | str | Sequence[Any], value: Expr) -> Var:
        """Bind `value` to a variable, a name or a `(name, type)` pair, and return the variable."""
        if not isinstance(var, Var):
            var = make_var(var) if isinstance(var, str) else make_var(*var)
        return self._blocks[-1].lets.let(var, as_expr(value))

    def ret(self, value: Expr) -> None:
        """Give the current scope its result."""
        self._unfinished("ret").result = as_expr(value)

    @contextmanager
    def if_scope(self, cond: Expr) -> Iterator[None]:
        """Build the branch that is taken when `cond` holds."""
        outer = self._unfinished("if_scope")
        with self._nested() as branch:
            yield
        outer.open_if = cond, branch.finish()

    @contextmanager
    def else_scope(self) -> Iterator[None]:
        """Build the other branch of the last `if_scope`."""
        outer = self._blocks[-1]
        if outer.open_if is None:
            raise RelayError("ScopeBuilder: else_scope must follow an if_scope")
        with self._nested() as branch:
            yield
        outer.result, outer.open_if = If(*outer.open_if, branch.finish()), None

    def type_of(self, expr: Expr) -> Type | None:
        """A variable's annotation, or a type that inference will make equal to that of `expr`."""
        if isinstance(expr, Var):
            return expr.type_annotation
        return self.let(Var("unify", IncompleteType()), expr).type_annotation

    def get(self) -> Expr:
        """The expression that was built."""
        if len(self._blocks) > 1:
            raise RelayError("ScopeBuilder: call get outside every if_scope and else_scope")
        return self._blocks[0].finish()

    def _unfinished(self, action: str) -> _Block:
        block = self._blocks[-1]
        if block.result is not None or block.open_if is not None:
            raise RelayError(f"ScopeBuilder: {action} in a scope that already has its result")
        return block

    @contextmanager
    def _nested(self) -> Iterator[_Block]:
        self._blocks.append(_Block())
        try:
            yield self._blocks[-1]
        finally:
            self._blocks.pop()


def while_loop(
    cond: Callable[..., Expr], loop_vars: Sequence[Expr], loop_bodies: Callable[..., Sequence[Expr]]
) -> Let:
    """A function that repeats `state = loop_bodies(*state)` while `cond(*state)` holds, and
    returns the last state as a tuple. `loop_vars` gives the names and types of the state."""
    builder, loop = ScopeBuilder(), Var("while_loop")
    state = [
        Var(old.name_hint if isinstance(old, Var) else f"arg{position}", builder.type_of(old))
        for position, old in enumerate(loop_vars)
    ]
    builder.ret(If(cond(*state), loop(*loop_bodies(*state)), Tuple(state)))
    return Let(loop, Function(state, builder.get()), loop)
