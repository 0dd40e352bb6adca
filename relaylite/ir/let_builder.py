"""`LetBuilder`, through which passes emit code: work is named once and never duplicated."""

from relaylite.ir.expr import Expr, Let, Var
from relaylite.ir.traversal import ATOMS


class LetBuilder:
    """One block under construction: bindings in evaluation order."""

    __slots__ = ("bindings",)

    def __init__(self) -> None:
        self.bindings: list[tuple[Var, Expr]] = []

    def let(self, var: Var, value: Expr) -> Var:
        self.bindings.append((var, value))
        return var

    def bind(self, value: Expr, name: str = "x") -> Var:
        """Name `value` by a fresh variable, which holds the value's type if that is known."""
        return self.let(Var(name).known_as(value.known_type), value)

    def atom(self, value: Expr, name: str = "x") -> Expr:
        """`value` itself if it is an atom, else a fresh variable bound to it."""
        return value if isinstance(value, ATOMS) else self.bind(value, name)

    def finish(self, result: Expr) -> Expr:
        """The block: the bindings, then `result`."""
        block = result
        for var, value in reversed(self.bindings):
            block = Let(var, value, block).known_as(result.known_type)
        return block
