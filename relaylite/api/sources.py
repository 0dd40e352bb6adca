"""The forms in which a user may give a program: a module, a function, text, or a file.

Text may use the Prelude without importing it. It gets just the definitions that it mentions and
does not make itself, so it is free to have its own `@size` or `Tree`.
"""

import os
from itertools import pairwise

from relaylite.formats import load_module, parse, read_text
from relaylite.formats.files import suffix_of
from relaylite.formats.tokens import Tokens
from relaylite.ir.equality import alpha_equal
from relaylite.ir.errors import DiagnosticError, RelayError
from relaylite.ir.expr import Expr, Function, GlobalVar, TupleWrapper, as_expr
from relaylite.ir.module import IRModule
from relaylite.ir.traversal import free_vars, post_order
from relaylite.ir.type_traversal import type_post_order
from relaylite.ir.types import GlobalTypeVar, Type
from relaylite.passes.simplify.unused_functions import remove_unused_functions
from relaylite.prelude.libraries import library

Source = IRModule | Expr | TupleWrapper | str | os.PathLike[str]
Entry = str | GlobalVar | Function


def as_module(source: Source) -> IRModule:
    """`source` itself if it is a module. An expression becomes `@main`."""
    if isinstance(source, IRModule):
        return source
    if isinstance(source, os.PathLike):
        if suffix_of(source) == ".json":
            return load_module(source)
        return parse_program(read_text(source), os.fspath(source))
    if not isinstance(source, str):
        return select(source)[0]
    if source.endswith((".rly", ".json")) and "\n" not in source:
        raise RelayError(f"a string is the text of a program: for a file, pass Path({source!r})")
    return parse_program(source)


def select(source: Source, entry: Entry = "main") -> tuple[IRModule, str]:
    """A new module with an entry and the globals that it reaches, and the entry's name there.

    The module has `GlobalVar`s of its own, so redefining one leaves the caller's as they were.
    """
    if isinstance(source, Expr | TupleWrapper):
        known, root = IRModule(), as_expr(source)
    elif not isinstance(source, IRModule | str | os.PathLike):
        got = type(source).__name__
        raise TypeError(f"expected a module, a function, program text or a path, got {got}")
    elif isinstance(entry, str | GlobalVar | Function):
        known = as_module(source)
        root = known.get_global_var(entry) if isinstance(entry, str) else entry
    else:
        raise TypeError(f"entry: expected a name, a global or a function, got {entry!r}")

    mod = IRModule(None, known.type_definitions)
    pending = [root]
    while pending:
        for var in post_order(pending.pop()):
            if isinstance(var, GlobalVar) and var not in mod:
                function = _definition(var, known)
                mod.define(var.name_hint, function)
                pending.append(function)
    if isinstance(root, GlobalVar):
        return mod, root.name_hint
    name = mod.unused_name("main")
    mod[name] = root if isinstance(root, Function) else Function(free_vars(root), root)
    return mod, name


def _definition(var: GlobalVar, known: IRModule) -> Function:
    """What `var` names: in `known`, or else in the module that it came from."""
    prelude = library("prelude.rly")
    home = prelude if var in prelude.functions else var.home() if var.home else None
    for mod in (known, home):
        if mod is not None and var in mod:
            return mod[var]
    raise RelayError(f"@{var.name_hint} is not defined: pass its module")


def own_functions(mod: IRModule) -> list[str]:
    """The names of the functions of `mod` that are not the Prelude's."""
    prelude = library("prelude.rly")
    return [
        var.name_hint
        for var, function in mod.functions_items()
        if var not in prelude or not alpha_equal(function, prelude[var])
    ]


def parse_program(text: str, name: str = "from_string") -> IRModule:
    """As `parse`, with the parts of the Prelude that the text needs."""
    try:
        return parse(text, name)
    except DiagnosticError:
        needed = _prelude_parts(_undefined_names(Tokens(text.removeprefix("\ufeff"), name).texts))
        if not needed.get_global_vars() and not needed.get_global_type_vars():
            raise
    return parse(text, name, needed)


def _undefined_names(tokens: list[str]) -> set[str]:
    """The tokens of a text, less the names of its functions, types and constructors."""
    defined, in_type, depth = set(), False, 0
    for before, token in pairwise(tokens):
        in_type = before == "type" or (in_type and before not in ("}", "def"))
        depth = depth + (before in ("(", "[")) - (before in (")", "]")) if in_type else 0
        is_constructor = in_type and depth == 0 and before in ("{", ",")
        if is_constructor or before in ("def", "type"):
            defined.add(token)
    return set(tokens) - defined


def _prelude_parts(names: set[str]) -> IRModule:
    """The Prelude's definitions of `names`, and those that they rest on."""
    prelude = library("prelude.rly")
    entries = [var.name_hint for var in prelude.get_global_vars() if f"@{var.name_hint}" in names]
    functions = remove_unused_functions(prelude, entries).functions
    types: list[Type] = [
        header
        for header, data in prelude.type_definitions.items()
        if header.name_hint in names or any(case.name_hint in names for case in data.constructors)
    ]
    types += [function.checked_type for function in functions.values()]
    parts = IRModule()
    for root in types:  # grows as it is read
        for header in type_post_order(root):
            if isinstance(header, GlobalTypeVar) and header not in parts:
                parts[header] = prelude[header]
                types += [field for case in prelude[header].constructors for field in case.inputs]
    for var, function in functions.items():
        parts.define(var.name_hint, function)
    return parts
