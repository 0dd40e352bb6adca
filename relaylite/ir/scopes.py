"""Finds where each node of a DAG is computed: the innermost scope that covers its uses."""

from relaylite.ir.expr import Expr, Function, If, Let, Match
from relaylite.ir.traversal import children, post_order


class Scope:
    """The whole expression, a function's body, a branch or a match arm."""

    __slots__ = ("parent", "depth", "_skip")

    def __init__(self, parent: "Scope | None" = None) -> None:
        self.parent: Scope = parent or self
        self.depth: int = parent.depth + 1 if parent else 0
        # A skew-binary jump pointer makes finding a common ancestor logarithmic.
        self._skip: Scope = self.parent
        if parent is not None:
            above = parent._skip
            if parent.depth - above.depth == above.depth - above._skip.depth:
                self._skip = above._skip

    def ancestor(self, depth: int) -> "Scope":
        """The enclosing scope at `depth`."""
        scope = self
        while scope.depth > depth:
            scope = scope._skip if scope._skip.depth >= depth else scope.parent
        return scope

    def common_ancestor(self, other: "Scope") -> "Scope":
        deep, shallow = (self, other) if self.depth >= other.depth else (other, self)
        deep = deep.ancestor(shallow.depth)
        while deep is not shallow:
            if deep._skip is shallow._skip:
                deep, shallow = deep.parent, shallow.parent
            else:
                deep, shallow = deep._skip, shallow._skip
        return deep


class Scopes:
    """The scopes of an expression whose binders are unique.

    `home[node]` is the scope that computes a node. `opened[node]` lists the scopes that a
    function, `if` or match opens, one for each of its last children. With `let_opens_scope`, a
    let's body is a scope too.
    """

    def __init__(self, root: Expr, *, let_opens_scope: bool = False) -> None:
        self.top = Scope()
        self.home: dict[Expr, Scope] = {root: self.top}
        self.opened: dict[Expr, list[Scope]] = {}
        openers = (Function, If, Match, Let) if let_opens_scope else (Function, If, Match)
        home = self.home
        for node in reversed(post_order(root)):
            here, parts = home[node], children(node)
            scopes = [here] * len(parts)
            if isinstance(node, openers):
                first = 0 if isinstance(node, Function) else 1
                scopes[first:] = self.opened[node] = [Scope(here) for _ in parts[first:]]
            for part, scope in zip(parts, scopes, strict=True):
                earlier = home.setdefault(part, scope)
                if earlier is not scope:
                    home[part] = earlier.common_ancestor(scope)
