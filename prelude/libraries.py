"""The standard libraries. Each is parsed and inferred once, and modules share its nodes."""

import threading
from importlib import resources

from relaylite.formats import parse
from relaylite.ir.errors import RelayError
from relaylite.ir.module import IRModule

#: Each library, and the one that it needs.
_NEEDS = {"prelude.rly": None, "nat.rly": "prelude.rly", "gradient.rly": None, "core.rly": None}

_loaded: dict[str, IRModule] = {}
_loading = threading.RLock()


def library(name: str) -> IRModule:
    """The shared module that holds a library and what it needs. Do not change it."""
    if name not in _NEEDS:
        raise RelayError(f"unknown standard library {name!r}: expected {', '.join(_NEEDS)}")
    with _loading:
        if name not in _loaded:
            needed = _NEEDS[name]
            source = resources.files("relaylite.prelude").joinpath(name).read_text("utf-8")
            _loaded[name] = parse(source, name, library(needed) if needed else None)
        return _loaded[name]


def import_from_std(mod: IRModule, name: str) -> None:
    """Add the definitions of a standard library to `mod`, with their types.

    A name that `mod` already defines keeps its definition, so importing twice changes nothing.
    """
    source = library(name)
    for header, data in source.type_definitions.items():
        if header not in mod:
            mod[header] = data
    for var, function in source.functions_items():
        if var not in mod:
            mod.define(var, function)
