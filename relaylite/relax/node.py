"""What every node of Relax can do: print itself as a script, and compare by identity."""

from typing import Any

from relaylite.ir import node
from relaylite.relax import hooks


class Node(node.Node):
    """The base of Relax's types, expressions, bindings and blocks."""

    span = None

    def script(self, *, show_meta: bool = False, **_: Any) -> str:
        """The node as script text. With `show_meta`, it includes the values of large constants."""
        return hooks.to_script(self, show_meta)

    def show(self, *_: Any, **options: Any) -> None:
        """Print `script()`."""
        print(self.script(**options))

    def astext(self, show_meta_data: bool = True, annotate: object = None) -> str:
        return self.script(show_meta=show_meta_data)

    def __str__(self) -> str:
        return self.script()

    def __reduce__(self) -> tuple[Any, ...]:
        raise TypeError(f"cannot pickle a {type(self).__name__}: pickle its function or module")
