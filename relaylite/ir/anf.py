"""A-normal form, which fixes the order of evaluation. Executors and most passes start from it.

    block := (let var = step;)* atom
    step  := atom | atom(atom, ...) | (atom, ...) | atom.N | fn (var, ...) { block }
           | if (atom) { block } else { block } | match (atom) { pattern => block, ... }
           | ref(atom) | ref_read(atom) | ref_write(atom, atom)

Every variable has one binding site, and only atoms are shared. The source's lets keep their
variables. Typed input gives typed output: every node and variable has its `known_type`.
"""

from relaylite.ir.expr import Expr, Function, Let, Var
from relaylite.ir.let_builder import LetBuilder
from relaylite.ir.renaming import unique_binders
from relaylite.ir.scopes import Scope, Scopes
from relaylite.ir.traversal import ATOMS, Task, children, collector_paused, run, with_children


@collector_paused()
def normalize(expr: Expr) -> Expr:
    """`expr` as a block."""
    root = unique_binders(expr)
    scopes = Scopes(root)
    return run(_Normalizer(scopes).block(root, scopes.top))


def normalize_function(function: Function) -> Function:
    """`function` with a block for its body."""
    block = normalize(function)
    assert isinstance(block, Let) and isinstance(block.value, Function)
    return block.value


class _Normalizer:
    def __init__(self, scopes: Scopes) -> None:
        self.scopes = scopes
        self.blocks: dict[Scope, LetBuilder] = {}
        self.atoms: dict[Expr, Expr] = {}

    def block(self, expr: Expr, scope: Scope) -> Task[Expr]:
        self.blocks[scope] = LetBuilder()
        result = expr if isinstance(expr, ATOMS) else (yield self.name(expr))
        return self.blocks.pop(scope).finish(result)

    def name(self, node: Expr, var: Var | None = None) -> Task[Expr]:
        """Emit a compound node in its home scope, as `var` if given, and return its atom."""
        if node in self.atoms:
            return self.atoms[node]
        if isinstance(node, Let):
            return (yield from self.flatten(node))
        old_parts = children(node)
        opened = self.scopes.opened.get(node, ())
        inline = len(old_parts) - len(opened)
        parts = []
        for part in old_parts[:inline]:
            parts.append(part if isinstance(part, ATOMS) else (yield self.name(part)))
        for part, scope in zip(old_parts[inline:], opened, strict=True):
            parts.append((yield self.block(part, scope)))
        step = node
        if tuple(parts) != old_parts:
            step = with_children(node, parts).known_as(node.known_type)
        block = self.blocks[self.scopes.home[node]]
        atom = self.atoms[node] = block.let(var, step) if var else block.bind(step)
        return atom

    def flatten(self, first: Let) -> Task[Expr]:
        home, chain = self.scopes.home, []
        node: Expr = first
        while isinstance(node, Let) and node not in self.atoms:
            chain.append(node)
            value = node.value
            if not isinstance(value, ATOMS):
                value = yield self.name(value, node.var if home[value] is home[node] else None)
            if value is not node.var:
                self.blocks[home[node]].let(node.var, value)
            node = node.body
        result = node if isinstance(node, ATOMS) else (yield self.name(node))
        self.atoms.update(dict.fromkeys(chain, result))
        return result
