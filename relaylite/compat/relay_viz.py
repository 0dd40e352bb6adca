"""`tvm.contrib.relay_viz`, as a face on `draw`. Its parsers and styles change nothing."""

from pathlib import Path
from typing import Any

from relaylite.formats import write_atomically
from relaylite.ir.module import IRModule
from relaylite.views.drawing import draw

__all__ = ["DotPlotter", "RelayVisualizer", "TermPlotter"]


class Options:
    """Stands for each class with which a script would style the picture."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        pass


class TermPlotter(Options):
    def plot(self, mod: IRModule, filename: str | None) -> None:
        """Print the program's text, or write it to a file."""
        if filename is None:
            print(mod)
        else:
            write_atomically(filename, str(mod).encode())


class DotPlotter(Options):
    def plot(self, mod: IRModule, filename: str | None) -> None:
        """Write Graphviz source to `filename`, and the picture beside it as a PDF."""
        drawing, stem = draw(mod), filename or "main"
        write_atomically(Path(stem), drawing.dot.encode(errors="backslashreplace"))
        drawing.save(f"{stem}.pdf")


class RelayVisualizer:
    def __init__(
        self,
        relay_mod: IRModule | None = None,
        relay_param: object = None,
        plotter: TermPlotter | DotPlotter | None = None,
        parser: object = None,
        *,
        mod: IRModule | None = None,
        params: object = None,
    ) -> None:
        shown = relay_mod or mod
        if not isinstance(shown, IRModule):
            raise TypeError(f"RelayVisualizer: expected an IRModule, got {type(shown).__name__}")
        self._mod, self._plotter = shown, plotter or TermPlotter()

    def render(self, filename: str | None = None) -> None:
        self._plotter.plot(self._mod, filename)
