"""Makes the modules of `tvm` from the tables in `names` and `left_out`.

A module starts empty and looks each name up when it is first asked for, so a program pays only
for what it uses. A submodule is an attribute of its parent without being imported.
"""

import importlib
import sys
from collections.abc import Iterator, Sequence
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from relaylite.compat import eras, left_out, names, relax_names
from relaylite.ir.errors import RelayError

_ROOTS = ("tvm", "topi")


class Face(ModuleType):
    """A legacy module. What it has looked up stays in its dictionary until the era changes."""

    def __getattr__(self, name: str) -> Any:
        if name == "__all__":
            key = _table_key(self.__name__)
            wanted = left_out.wanted_by_star_import(sys._getframe(1))
            absent = [name for name in wanted if left_out.reason(f"{key}.{name}")]
            return [name for name in exports(self.__name__) if not name.startswith("_")] + absent
        value = _look_up(self.__name__, name)
        setattr(self, name, value)
        _looked_up.append((self, name))
        return value

    def __dir__(self) -> list[str]:
        return sorted({*vars(self), *exports(self.__name__), *_submodules(self.__name__)})


_looked_up: list[tuple[Face, str]] = []


def exports(module: str) -> list[str]:
    """The names that a legacy module provides, submodules aside."""
    found: list[str] = []
    for source, chosen in _sources(module):
        found += chosen or importlib.import_module(source).__all__
    return list(dict.fromkeys(found))


def _look_up(module: str, name: str) -> Any:
    path = f"{module}.{name}"
    if _table_key(path) in names.MODULES:
        return importlib.import_module(path)
    for source, chosen in _sources(module):
        if name in chosen:
            return getattr(importlib.import_module(source), chosen[name])
        if not chosen and name in importlib.import_module(source).__all__:
            return getattr(sys.modules[source], name)
    if left_out.reason(_table_key(path)):
        return left_out.Placeholder(_table_key(path))
    raise AttributeError(f"module {module!r} has no attribute {name!r}")


def _sources(module: str) -> Iterator[tuple[str, dict[str, str]]]:
    """Each module to look in, with the legacy names to take from it; none stands for all."""
    key = _table_key(module)
    for line in (*names.BY_ERA.get(eras.release(), {}).get(key, ()), *names.MODULES[key]):
        source, _, listed = line.partition(":")
        if source in names.MODULES and not listed:
            yield from _sources(source)
        else:
            pairs = (entry.partition("=") for entry in listed.split())
            yield source, {alias: original or alias for alias, _, original in pairs}


def _submodules(module: str) -> list[str]:
    parts = (key.rpartition(".") for key in names.MODULES)
    return [name for parent, _, name in parts if parent == _table_key(module)]


def _table_key(path: str) -> str:
    """`topi` was a package of its own before it moved into `tvm`."""
    return f"tvm.{path}" if path.partition(".")[0] == "topi" else path


class _Importer(MetaPathFinder, Loader):
    def find_spec(
        self, fullname: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        key = _table_key(fullname)
        if key in names.MODULES or left_out.reason(key):
            return ModuleSpec(fullname, self, origin="relaylite", is_package=True)
        return None

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        key = _table_key(spec.name)
        return Face(spec.name) if key in names.MODULES else left_out.Placeholder(key)

    def exec_module(self, module: ModuleType) -> None:
        if relax_names.needs_relax(module.__name__):
            importlib.import_module("relaylite.compat.relax")


_importer = _Importer()


def refuse_real_tvm() -> None:
    for root in _ROOTS:
        module = sys.modules.get(root)
        if module is not None and not isinstance(module, Face):
            place = getattr(module, "__file__", None) or "an unknown place"
            raise RelayError(
                f"the real TVM is already imported (`{root}`, from {place}): "
                "call relaylite.compat.install() before anything imports it"
            )


def activate() -> None:
    """Start answering imports, and forget the names that were found under another era."""
    if _importer not in sys.meta_path:
        sys.meta_path.insert(0, _importer)
    while _looked_up:
        face, name = _looked_up.pop()
        vars(face).pop(name, None)
