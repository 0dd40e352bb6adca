"""Reads whole texts: the header, the definitions or one expression, and the metadata.

Types are read before functions, and their names before their bodies, so definitions may come in
any order.
"""

import json
from typing import Any

from relaylite.formats.expr_parser import ExprParser
from relaylite.formats.json_reader import load_document
from relaylite.formats.limiting import check_size
from relaylite.formats.printer import astext
from relaylite.formats.spelling import CURRENT_VERSION, OLD_VERSION
from relaylite.formats.tokens import Tokens
from relaylite.formats.type_parser import MetaTable, TypeParser
from relaylite.formats.upgrades import Dialect, dialect_of_text
from relaylite.infer import infer_module
from relaylite.ir.errors import RelayError
from relaylite.ir.expr import Expr, Function
from relaylite.ir.module import IRModule
from relaylite.ir.traversal import collector_paused, free_vars, run

_DEFINITION_STARTS = ("def", "type", "extern", "attributes", "")


@collector_paused()
def parse(
    source: str,
    source_name: str = "from_string",
    init_module: IRModule | None = None,
    init_meta_table: MetaTable | None = None,
) -> IRModule:
    """The module that `source` defines, with its types inferred.

    The text may use the definitions of `init_module`, which the result includes, and the entries
    of `init_meta_table`, which maps a type key to a list of nodes.
    """
    return infer_module(_Text(source, source_name, init_module, init_meta_table).module())


@collector_paused()
def fromtext(source: str, source_name: str = "from_string") -> Any:
    """As `parse`, except that a `v0.0.4` text without definitions gives its expression."""
    text = _Text(source, source_name, None, None)
    if text.version == OLD_VERSION and not text.has_definitions():
        return text.expression()
    return infer_module(text.module())


@collector_paused()
def parse_expr(
    source: str,
    source_name: str = "from_string",
    init_module: IRModule | None = None,
    init_meta_table: MetaTable | None = None,
) -> Expr:
    """One expression. The header is optional, and no types are inferred."""
    return _Text(source, source_name, init_module, init_meta_table).expression()


@collector_paused()
def annotate_spans(mod: IRModule) -> IRModule:
    """A copy of `mod` whose nodes have spans that point into `mod.astext()`.

    It keeps the data types of `mod`, so their constructors and values serve for both.
    """
    text = _Text(astext(mod), "GeneratedSource", IRModule(None, mod.type_definitions), None)
    text.skip_types(len(mod.type_definitions))
    return infer_module(text.module())


class _Text:
    def __init__(
        self, source: str, name: str, known: IRModule | None, meta: MetaTable | None
    ) -> None:
        if not isinstance(source, str):
            raise TypeError(f"expected the text of a program, got {type(source).__name__}")
        check_size(len(source), name)
        self.tokens = Tokens(source.removeprefix("\ufeff"), str(name))
        self.version = self._header()
        if self.tokens.fault:
            raise self.tokens.fault
        self.stored, of_metadata = self._metadata()
        self.mod = IRModule() if known is None else known.clone()
        entries, is_old = {**(meta or {}), **self.stored}, self.version == OLD_VERSION
        self.types = TypeParser(self.tokens, entries, parentheses_group=is_old)
        dialect = dialect_of_text(source, self.version, of_metadata)
        self.exprs = ExprParser(self.types, dialect, numbered_in_order=is_old)
        self.exprs.globals.update((var.name_hint, var) for var in self.mod.get_global_vars())
        for header, data in self.mod.type_definitions.items():
            for item in (header, *data.constructors):
                self.types.adopt(item)

    def _header(self) -> str | None:
        tokens = self.tokens
        if tokens.kind() == "symbol" and tokens.peek().startswith("v"):
            version = tokens.take("symbol", "a version")[1:]
        elif tokens.accept("#"):
            for text in ("[", "version", "="):
                tokens.expect(text)
            version = tokens.string()
            tokens.expect("]")
        else:
            return None
        if version not in (OLD_VERSION, CURRENT_VERSION):
            known = f"this release reads {OLD_VERSION} and {CURRENT_VERSION}"
            raise tokens.error(f"unknown text version {version!r}: {known}", 0)
        return version

    def _metadata(self) -> tuple[MetaTable, Dialect | None]:
        tokens, start = self.tokens, self.tokens.metadata_offset
        if start is None:
            return {}, None
        try:
            table, dialect = load_document(tokens.source[start:])
        except json.JSONDecodeError as error:
            raise tokens.error_at_offset(f"metadata: {error.msg}", start + error.pos) from None
        except RelayError as error:
            raise tokens.error_at_offset(f"metadata: {error}", start) from None
        if not isinstance(table, dict) or not all(isinstance(x, tuple) for x in table.values()):
            raise tokens.error_at_offset("metadata: expected a map from type keys to lists", start)
        return table, dialect

    def _adopt_stored(self, *keys: str) -> None:
        """The metadata lists the types and constructors that the text uses but does not define."""
        for key in keys:
            for item in self.stored.get(key, ()):
                self.types.adopt(item)

    def skip_types(self, count: int) -> None:
        """Pass over the type definitions with which the printer opens a module."""
        for _ in range(count):
            self.tokens.at = self.tokens.texts.index("}", self.tokens.at) + 1

    def has_definitions(self) -> bool:
        return self.tokens.peek() in _DEFINITION_STARTS

    def expression(self) -> Expr:
        self._adopt_stored("GlobalTypeVar", "TypeVar", "relay.Constructor")
        expr = run(self.exprs.block())
        if self.tokens.kind() != "end":
            raise self.tokens.expected("the end of the expression")
        return expr

    def module(self) -> IRModule:
        tokens = self.tokens
        if self.version is None:
            raise tokens.expected(f'the header #[version = "{CURRENT_VERSION}"]')
        if self.has_definitions():
            self._definitions()
        else:
            expr = self.expression()
            main = expr if isinstance(expr, Function) else Function(free_vars(expr), expr)
            self.mod.define(self.exprs.globals.get("main", "main"), main)
        for name, position in self.exprs.first_mention.items():
            if name not in self.mod:
                raise tokens.error(f"@{name} is not defined", position)
        return self.mod

    def _definitions(self) -> None:
        tokens = self.tokens
        already_read = self._type_definitions()
        while tokens.kind() != "end":
            first = tokens.at
            if first in already_read:
                tokens.at = already_read[first]
            elif tokens.accept("def"):
                var = self.exprs.global_var()
                if var in self.mod:
                    raise tokens.error(f"@{var.name_hint} is defined twice", first + 1)
                self.mod.define(var, run(self.exprs.function(first)))
                self.exprs.end_definition()
            elif tokens.accept("attributes"):
                values: dict[str, Any] = {}
                tokens.expect("{")
                for _ in tokens.items("}"):
                    run(self.exprs.attribute(values))
                self.mod.attrs = self.mod.attrs.updated(values)
            else:
                raise tokens.expected("'def' or 'type'")

    def _type_definitions(self) -> dict[int, int]:
        """Define every type. The result maps each definition's first token to the one after it."""
        tokens, resume = self.tokens, self.tokens.at
        declared = []
        for position, text in enumerate(tokens.texts[resume:], resume):
            if text == "type" and tokens.texts[position + 1] not in ("=", "]"):
                tokens.at = position + 1
                declared.append((position, self.types.declare(), tokens.at))
        self._adopt_stored("GlobalTypeVar", "TypeVar")
        extents = {}
        for position, header, after_name in declared:
            tokens.at = after_name
            extern = tokens.texts[position - 1] == "extern"
            self.mod[header] = self.types.definition(header, extern=extern)
            extents[position - extern] = tokens.at
        self._adopt_stored("relay.Constructor")
        tokens.at = resume
        return extents
