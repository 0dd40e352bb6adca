"""`CallGraph`: which functions of a module mention which."""

from collections import Counter

from relaylite.ir.expr import GlobalVar
from relaylite.ir.module import IRModule
from relaylite.ir.traversal import post_order


class CallGraph:
    """An edge from each function to each distinct global that it mentions, called or not.

    The methods take a function's name or its `GlobalVar`.
    """

    def __init__(self, module: IRModule) -> None:
        self.module = module
        self._edges: dict[str, list[str]] = {}
        for var, function in module.functions_items():
            names = (node.name_hint for node in post_order(function) if isinstance(node, GlobalVar))
            self._edges[var.name_hint] = list(dict.fromkeys(names))
        self._references = Counter(name for names in self._edges.values() for name in names)

    def ref_count(self, var: str | GlobalVar) -> int:
        """How many functions mention this one, itself included."""
        return self._references[self._name(var)]

    def global_call_count(self, var: str | GlobalVar) -> int:
        """How many globals this function mentions."""
        return len(self._edges[self._name(var)])

    def is_recursive(self, var: str | GlobalVar) -> bool:
        """Whether the function mentions itself."""
        name = self._name(var)
        return name in self._edges[name]

    def print_var(self, var: str | GlobalVar) -> str:
        """The function's entry, as text."""
        name = self._name(var)
        mentions = "".join(f"  mentions @{callee}\n" for callee in self._edges[name])
        return f"@{name}, #refs = {self._references[name]}\n{mentions}"

    def __str__(self) -> str:
        return "".join(map(self.print_var, self._edges))

    def _name(self, var: str | GlobalVar) -> str:
        name = var.name_hint if isinstance(var, GlobalVar) else var
        return self.module.get_global_var(name).name_hint
