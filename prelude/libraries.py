"""The standard libraries. Each is parsed and inferred once, and modules share its nodes."""

import threading
from importlib import resources

from relaylite.formats import astext, parse
from relaylite.ir.errors import DiagnosticError, RelayError
from relaylite.ir.expr import GlobalVar
from relaylite.ir.module import IRModule
from relaylite.ir.types import GlobalTypeVar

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
    missing = IRModule()
    _add_missing(source, missing, present=mod)
    ours: list[GlobalTypeVar | GlobalVar]
    ours = [*source.get_global_type_vars(), *source.get_global_vars()]
    held = {*mod.get_global_type_vars(), *mod.get_global_vars()}
    if missing.get_global_vars() and any(item in mod and item not in held for item in ours):
        # Some names mean the module's own definitions, as they do after loading it from a file.
        # Reading the rest as text makes it use those.
        try:
            missing = parse(astext(missing), name, mod)
        except DiagnosticError as error:
            raise RelayError(f"{name} does not fit the module's definitions: {error}") from error
    _add_missing(missing, mod, present=mod)


def _add_missing(source: IRModule, target: IRModule, *, present: IRModule) -> None:
    for header, data in source.type_definitions.items():
        if header not in present:
            target[header] = data
    for var, function in source.functions_items():
        if var not in present:
            target.define(var, function)
