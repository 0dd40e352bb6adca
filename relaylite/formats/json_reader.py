"""Loads the JSON that `save_json` writes, and that of TVM 0.6 to 0.19.

Only the nodes that the root reaches are read, and each is checked against its layout, so what
comes out is a well-built node or a `RelayError` that gives the index of the faulty one.
"""

import base64
import json
import re
from collections.abc import Callable
from functools import lru_cache
from typing import Any

from relaylite.formats.json_layouts import (
    DEFINITIONS_KEY,
    FORMAT_KEY,
    FORMAT_VERSION,
    LAYOUTS,
    RECORD_SLOTS,
    STRING,
    TVM_VERSION,
    Form,
    Layout,
    Slot,
    optional,
)
from relaylite.formats.limiting import check_size, limits
from relaylite.formats.records import make_record
from relaylite.formats.tensors import tensor_from_bytes
from relaylite.formats.upgrades import RETIRED_FIELDS, Dialect, upgraded
from relaylite.ir.attrs import SCHEMAS, Attrs
from relaylite.ir.dims import IntImm
from relaylite.ir.errors import RelayError
from relaylite.ir.expr import Call, Constructor, Expr, Function, GlobalVar, Tuple
from relaylite.ir.module import IRModule, ListingDict
from relaylite.ir.node import Items
from relaylite.ir.op import Op
from relaylite.ir.reflection import EnvFunc
from relaylite.ir.span import SourceName, Span
from relaylite.ir.tensor import NDArray
from relaylite.ir.traversal import Task, collector_paused, run
from relaylite.ir.types import Type, TypeData

#: Releases differ in which type keys have a prefix, so it is dropped.
_PREFIX = re.compile(r"^(relay|tir|runtime)\.")
_LAYOUTS = {_PREFIX.sub("", layout.type_key): layout for layout in LAYOUTS}
_OLD_KEYS = {"StrMap": "Map", "Module": "IRModule", "Variable": "SizeVar", "UIntImm": "IntImm"}
_OLD_SPAN_FIELDS = {"source": "source_name", "lineno": "line", "col_offset": "column"}
_NAMED: dict[str, Callable[[str], object]] = {
    "String": str,
    "Op": Op.get,
    "SourceName": SourceName,
    "EnvFunc": EnvFunc,
}
_BOOLEANS = {"0": False, "1": True, "false": False, "true": True}
#: Development builds of 0.20 still had Relay.
_NEWEST_TVM = (0, 20)

_TYPE, _SPAN, _MAP = optional(Type), optional(Span), optional(dict)
_UNREAD, _BEING_READ = object(), object()


@collector_paused()
def load_json(json_str: str) -> Any:
    """The root node of a JSON text."""
    if not isinstance(json_str, str):
        raise TypeError(f"load_json: expected a string, got {type(json_str).__name__}")
    check_size(len(json_str), "the JSON text")
    try:
        return load_document(json_str.removeprefix("\ufeff"))[0]
    except json.JSONDecodeError as error:
        place = f"line {error.lineno}, column {error.colno}"
        raise RelayError(f"bad JSON at {place}: {error.msg}") from None


def load_document(text: str) -> tuple[Any, Dialect]:
    """The root node and the dialect. A `JSONDecodeError` is left for the caller to place."""
    try:
        document = json.loads(text)
    except json.JSONDecodeError:
        raise
    except RecursionError:
        raise RelayError("expected a flat table of nodes, got deeply nested JSON") from None
    except ValueError:
        raise RelayError("the JSON has a number that is too long") from None
    if not isinstance(document, dict) or "root" not in document:
        raise RelayError('top level: expected a JSON object with "root" and "nodes"')
    reader = _Reader(document)
    return run(reader.root(document)), reader.dialect


class _FaultyNode(RelayError):
    """An error that already names its node."""


class _Reader:
    def __init__(self, document: dict[str, Any]) -> None:
        self.nodes: list[Any] = _part(document, "nodes", list)
        self.encoded_tensors: list[Any] = _part(document, "b64ndarrays", list)
        self.attrs: dict[str, Any] = _part(document, "attrs", dict)
        self.inline_names = _checked_version(self.attrs) < (0, 7)
        self.dialect = _dialect(self.attrs)
        self.values: list[Any] = [None] + [_UNREAD] * (len(self.nodes) - 1)
        self.tensors: dict[int, NDArray] = {}
        self.constructors: dict[tuple[Type, str, int], Constructor] = {}
        #: By the id of a container: how deep it nests, and how many items it has written out.
        self.extents: dict[int, tuple[int, int]] = {}

    def root(self, document: dict[str, Any]) -> Task[Any]:
        definitions = IRModule()
        place = f"attrs: {DEFINITIONS_KEY}"
        listed = _expect(self.attrs.get(DEFINITIONS_KEY, ""), str, place).split()
        indices = [int(word) if word.isdecimal() and len(word) < 19 else word for word in listed]
        for index in _part(document, "type_definitions", list) + indices:  # Format 1 had a key.
            data = yield from self.node(index, "type_definitions: ")
            _expect(data, TypeData, "type_definitions")
            definitions[data.header] = data
        return (yield from self.node(document["root"], "root: "))

    def node(self, index: Any, role: str = "") -> Task[Any]:
        if type(index) is not int or not 0 <= index < len(self.values):
            expected = f"a node index below {len(self.values)}"
            raise RelayError(f"{role}expected {expected}, got {index!r:.40}")
        if self.values[index] is _BEING_READ:
            raise RelayError(f"node {index} contains itself")
        if self.values[index] is _UNREAD:
            yield self._read(index)
        return self.values[index]

    def _read(self, index: int) -> Task[None]:
        self.values[index] = _BEING_READ
        entry, place = self.nodes[index], f"node {index}"
        try:
            type_key = _expect(_expect(entry, dict, "a node").get("type_key"), str, "type_key")
            place += f" ({type_key:.60})"
            self.values[index] = yield from self._build(type_key, entry)
        except _FaultyNode:
            raise
        except (RelayError, TypeError, ValueError, OverflowError) as error:
            raise _FaultyNode(f"{place}: {error}") from None

    def _build(self, type_key: str, entry: dict[str, Any]) -> Task[Any]:
        key, fields = _plain_key(type_key), _part(entry, "attrs", dict)
        if key in _LAYOUTS:
            return (yield from self._by_layout(_LAYOUTS[key], fields))
        if key in ("Array", "Map"):
            return (yield from self._container(key, entry))
        if key in _NAMED:
            return _NAMED[key](_repr_of(entry))
        if key == "IRModule":
            return (yield from self._module(fields))
        if key == "StringImm":
            return (yield from self._field(fields, "value", STRING))
        if key in ("IntImm", "FloatImm", "BoxInt", "BoxFloat", "BoxBool"):
            text = _repr_of(entry) if "Box" in key else _expect(fields.get("value"), str, "value")
            if "Float" in key:
                return float.fromhex(text) if "0x" in text else float(text)
            is_bool = key == "BoxBool" or fields.get("dtype") in ("bool", "uint1")
            return _boolean(text) if is_bool else IntImm(text)
        is_null = not type_key and len(entry) == 1
        return None if is_null else (yield from self._record(type_key, fields))

    def _field(self, fields: dict[str, Any], name: str, slot: Slot) -> Task[Any]:
        text, form = fields.get(name, slot.default), slot.form
        if not isinstance(text, str):
            raise RelayError(f"{name} is missing" if text is None else f"{name} is not a string")
        if form is Form.TEXT:
            return text
        if form is Form.STRING:
            # Names became nodes in 0.7, but some attributes did only later.
            if self.inline_names or not text.isdigit():
                return text
            return _expect((yield from self.node(int(text))), str, name)
        try:
            number = float(text) if form is Form.FLOAT else int(text)
        except ValueError:
            raise RelayError(f"{name}: expected a number, got {text!r:.40}") from None
        if form is Form.INT or form is Form.FLOAT:
            return number
        if form is Form.BOOL:
            return _boolean(text)
        if form is Form.TENSOR:
            return self._tensor(int(number))
        value = yield from self.node(number)
        if form is Form.NODES:
            items = () if value is None else _expect(value, tuple, name)
            return [_expect(item, slot.holds, name) for item in items]
        return None if value is None and form is Form.OPTIONAL else _expect(value, slot.holds, name)

    def _by_layout(self, layout: Layout, fields: dict[str, Any]) -> Task[Any]:
        if layout.kind is Span:
            fields = {_OLD_SPAN_FIELDS.get(name, name): text for name, text in fields.items()}
        values = {}
        for name, slot in layout.slots.items():
            if name == "name_hint" and name not in fields and "var" in fields:  # as in 0.6
                variable = yield from self._field(fields, "var", optional(object))
                values[name] = _expect(getattr(variable, "name", None), str, "var")
            else:
                values[name] = yield from self._field(fields, name, slot)
        if layout.kind is Function and values["body"] is None and not values["params"]:
            values["body"] = Tuple(())  # every part of it is null
        node = layout.kind(*values.values())
        if isinstance(node, Call):
            given = dict(node.attrs.items()) if node.attrs else {}
            node = upgraded(self.dialect, node.op, node.args, given) or node
        if isinstance(node, Expr):
            node.known_as((yield from self._field(fields, "_checked_type_", _TYPE)))
            node.span = yield from self._field(fields, "span", _SPAN)
            if isinstance(node, Constructor):
                node.tag = yield from self._field(fields, "tag", Slot(Form.INT, default="-1"))
                # TVM may store several copies of one constructor, and a module retags only its own.
                key = node.belong_to, node.name_hint, len(node.inputs)
                return self.constructors.setdefault(key, node)
        return node

    def _container(self, key: str, entry: dict[str, Any]) -> Task[Any]:
        items = []
        for index in _part(entry, "data", list):
            items.append((yield from self.node(index)))
        container: Items[Any] | ListingDict
        if key == "Array":
            container = Items(items)
        elif names := [_expect(name, str, "keys") for name in _part(entry, "keys", list)]:
            if len(names) != len(items):
                raise RelayError(f"expected {len(names)} values, one for each key")
            container = ListingDict(zip(names, items, strict=True))
        elif len(items) % 2:
            raise RelayError("expected keys and values in pairs")
        else:
            container = ListingDict(zip(items[::2], items[1::2], strict=True))
        self._measure(container, items)
        return container

    def _measure(self, container: object, items: list[Any]) -> None:
        """Containers are walked as trees, so a file must not share them into a huge one."""
        inner = [self.extents[id(item)] for item in items if id(item) in self.extents]
        depth = 1 + max((depth for depth, _ in inner), default=0)
        size = len(items) + sum(size for _, size in inner)
        for name, amount in (("max_attribute_nesting", depth), ("max_attribute_items", size)):
            if amount > getattr(limits, name):
                raise RelayError(f"exceeds relaylite.formats.limits.{name}: raise it to read this")
        self.extents[id(container)] = depth, size

    def _record(self, type_key: str, fields: dict[str, Any]) -> Task[Attrs]:
        values: dict[str, Any] = {}
        if type_key in SCHEMAS:
            for name, field in SCHEMAS[type_key].fields.items():
                if name in fields:
                    values[name] = yield from self._field(fields, name, RECORD_SLOTS[field.kind])
        elif "__dict__" in fields or type_key == "DictAttrs":
            values = (yield from self._field(fields, "__dict__", _MAP)) or {}
            for name in values:
                _expect(name, str, "an attribute's name")
        else:
            raise RelayError("relaylite has no node of this kind")
        record = make_record(type_key, values)
        for name, kind in RETIRED_FIELDS.get(type_key, {}).items():
            if name in fields:
                retired = yield from self._field(fields, name, RECORD_SLOTS[kind])
                record = Attrs(type_key, dict(record.items()) | {name: retired})
        self._measure(record, list(values.values()))
        return record

    def _module(self, fields: dict[str, Any]) -> Task[IRModule]:
        mod = IRModule(attrs=(yield from self._field(fields, "attrs", optional(Attrs))))
        definitions = yield from self._field(fields, "type_definitions", _MAP)
        for data in (definitions or {}).values():
            mod[_expect(data, TypeData, "type_definitions").header] = data
        functions = yield from self._field(fields, "functions", _MAP)
        for var, function in (functions or {}).items():
            var = _expect(var, GlobalVar, "functions")
            mod.define(var, _expect(function, Function, f"@{var.name_hint}"))
        return mod

    def _tensor(self, index: int) -> NDArray:
        if not 0 <= index < len(self.encoded_tensors):
            raise RelayError(f"expected a tensor index below {len(self.encoded_tensors)}")
        if index not in self.tensors:
            encoded = _expect(self.encoded_tensors[index], str, "b64ndarrays")
            self.tensors[index] = tensor_from_bytes(base64.b64decode(encoded))
        return self.tensors[index]


@lru_cache(maxsize=256)
def _plain_key(type_key: str) -> str:
    """The one name for what different releases call a kind of node."""
    key = "SizeVar" if type_key == "tir.Var" else _PREFIX.sub("", type_key)
    return _OLD_KEYS.get(key, key)


def _checked_version(attrs: dict[str, Any]) -> tuple[int, int]:
    """The TVM release whose conventions a file follows."""
    text = _expect(attrs.get("tvm_version", TVM_VERSION), str, "tvm_version")
    found = re.match(r"([0-9]{1,9})\.([0-9]{1,9})", text)
    if found is None or (version := (int(found[1]), int(found[2]))) > _NEWEST_TVM:
        raise RelayError(f"unknown tvm_version {text!r:.40}: expected {TVM_VERSION} or earlier")
    return version


def _dialect(attrs: dict[str, Any]) -> Dialect:
    match attrs.get(FORMAT_KEY):
        case None:
            return Dialect.OLD_RELAY if _checked_version(attrs) < (0, 8) else Dialect.CURRENT
        case "1":
            return Dialect.FORMAT_1
        case ours if ours == str(FORMAT_VERSION):
            return Dialect.CURRENT
        case ours:
            reads = f"this release reads 1 to {FORMAT_VERSION}"
            raise RelayError(f"unknown format version {ours!r:.40}: {reads}")


def _expect(value: Any, kind: Any, role: str) -> Any:
    if not isinstance(value, kind):
        found = "null" if value is None else type(value).__name__
        raise RelayError(
            f"{role}: expected {getattr(kind, '__name__', 'a dimension')}, got {found}"
        )
    return value


def _part(entry: dict[str, Any], name: str, kind: type) -> Any:
    """A list or an object that the file leaves out when it is empty."""
    value = entry.get(name)
    return kind() if value is None else _expect(value, kind, name)


def _repr_of(entry: dict[str, Any]) -> str:
    if "repr_b64" in entry:  # a length, then the bytes
        encoded = _expect(entry["repr_b64"], str, "repr_b64")
        return base64.b64decode(encoded)[8:].decode(errors="replace")
    return str(_expect(entry.get("repr_str", entry.get("global_key", "")), str, "repr_str"))


def _boolean(text: str) -> bool:
    if text not in _BOOLEANS:
        raise RelayError(f"expected 0 or 1, got {text!r:.40}")
    return _BOOLEANS[text]
