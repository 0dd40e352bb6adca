"""Prints any node as text that parses back to a structurally equal node."""

from typing import Any

from relaylite.formats.expr_printer import Annotate, ExprPrinter
from relaylite.formats.json_writer import save_json
from relaylite.formats.spelling import CURRENT_VERSION, OLD_VERSION
from relaylite.formats.type_printer import TypePrinter
from relaylite.formats.upgrades import marked
from relaylite.ir.errors import RelayError
from relaylite.ir.expr import Clause, Expr, Pattern, TupleWrapper, as_expr
from relaylite.ir.module import IRModule
from relaylite.ir.traversal import collector_paused
from relaylite.ir.types import Type, TypeData

#: version -> (header, the line that opens the metadata)
_MARKERS = {
    CURRENT_VERSION: (f'#[version = "{CURRENT_VERSION}"]', "#[metadata]"),
    OLD_VERSION: (f"v{OLD_VERSION}", "METADATA:"),
}


@collector_paused()
def astext(
    node: Any,
    show_meta_data: bool = True,
    annotate: Annotate | None = None,
    *,
    version: str = CURRENT_VERSION,
) -> str:
    """The header, `node`, and the metadata that holds its tensors.

    `annotate(expr)` gives the string to put after an expression, in place of the comment with
    its type and span. `version="0.0.4"` selects the syntax of Relay 0.6.
    """
    body, table = _print(node, annotate, version, inferred_on_reading=isinstance(node, IRModule))
    header, metadata_marker = _MARKERS[version]
    body = marked(body, version)
    if not table:
        return f"{header}\n{body}"
    if not show_meta_data:
        return f"{header}\n{body}\n/* The metadata is left out: show_meta_data=True includes it. */"
    return f"{header}\n{body}\n{metadata_marker}\n{save_json(table)}"


@collector_paused()
def to_text(node: Any, *, version: str = CURRENT_VERSION) -> str:
    """`node` without metadata, as `str` shows it. Only version 0.0.4 gives a program a header."""
    body, _ = _print(node, None, version, inferred_on_reading=True)
    if version == OLD_VERSION and isinstance(node, Expr | IRModule):
        return f"{_MARKERS[version][0]}\n{marked(body, version)}"
    return body


def _print(
    node: Any, annotate: Annotate | None, version: str, *, inferred_on_reading: bool
) -> tuple[str, dict[str, list[Any]]]:
    if version not in _MARKERS:
        raise RelayError(f"unknown text version {version!r}: expected {' or '.join(_MARKERS)}")
    old_style = version == OLD_VERSION
    mod = node if isinstance(node, IRModule) else None
    definitions = [node] if isinstance(node, TypeData) else []
    if mod is not None:
        definitions = list(mod.type_definitions.values())
    types = TypePrinter(definitions, old_style=old_style)
    exprs = ExprPrinter(
        types, mod, annotate, old_style=old_style, inferred_on_reading=inferred_on_reading
    )
    match node:
        case IRModule():
            text = _module(node, exprs)
        case Expr() | TupleWrapper():
            text = exprs.expression(as_expr(node))
        case TypeData():
            text = types.definition(node)
        case Type():
            text = types.text(node)
        case Pattern():
            text = exprs.pattern(node)
        case Clause():
            text = exprs.clause(node)
        case _:
            text = exprs.attribute_value(node)
    return text, types.metadata.table


def _module(mod: IRModule, exprs: ExprPrinter) -> str:
    parts = [exprs.types.definition(data) for data in mod.type_definitions.values()]
    for name in sorted(var.name_hint for var in mod.get_global_vars()):
        parts.append(exprs.definition(name, mod[name]))
    if mod.attrs:
        lines = "".join(f"  {item},\n" for item in exprs.attributes(mod.attrs))
        parts.append(f"attributes {{\n{lines}}}")
    return "\n".join(f"{part}\n" for part in parts)
