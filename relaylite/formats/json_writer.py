"""Saves any node as JSON: a flat table of nodes that refer to one another by index."""

import base64
import json
from collections.abc import Mapping
from functools import cache
from typing import Any

import numpy as np

from relaylite.formats.json_layouts import (
    DEFINITIONS_KEY,
    FORMAT_KEY,
    FORMAT_VERSION,
    LAYOUTS,
    NULL_FIELDS,
    RECORD_SLOTS,
    TVM_VERSION,
    Form,
    Layout,
)
from relaylite.formats.tensors import tensor_to_bytes
from relaylite.ir.attrs import SCHEMAS, Attrs
from relaylite.ir.dims import AnyDim
from relaylite.ir.errors import RelayError
from relaylite.ir.expr import Constructor, Expr, TupleWrapper
from relaylite.ir.module import IRModule
from relaylite.ir.op import Op
from relaylite.ir.reflection import EnvFunc
from relaylite.ir.span import SourceName
from relaylite.ir.tensor import NDArray
from relaylite.ir.traversal import collector_paused
from relaylite.ir.types import GlobalTypeVar


class _SourceMap:
    """A module's table of source texts, which is always empty."""


_OTHER_TYPE_KEYS = {
    IRModule: "IRModule",
    _SourceMap: "SourceMap",
    Op: "Op",
    SourceName: "SourceName",
    EnvFunc: "EnvFunc",
    str: "runtime.String",
    int: "IntImm",
    float: "FloatImm",
    list: "Array",
    tuple: "Array",
    Mapping: "Map",
}


@collector_paused()
def save_json(node: Any) -> str:
    """`node` as JSON, with its sharing, spans and inferred types."""
    writer = _Writer()
    root = writer.index(node)
    # Describing a node appends its parts to the list being walked.
    nodes = [json.dumps(writer.describe(item)) for item in writer.items]
    attrs = {"tvm_version": TVM_VERSION, FORMAT_KEY: str(FORMAT_VERSION)}
    if writer.definitions:
        attrs[DEFINITIONS_KEY] = " ".join(map(str, writer.definitions))
    document = {"b64ndarrays": writer.tensors, "attrs": attrs}
    table = ",\n    ".join(nodes)
    rest = ",\n".join(f'  "{key}": {json.dumps(value)}' for key, value in document.items())
    return f'{{\n  "root": {root},\n  "nodes": [\n    {table}\n  ],\n{rest}\n}}'


def type_key_of(item: Any) -> str:
    """The name that files give to the class of `item`."""
    if isinstance(item, Attrs):
        return item.type_key
    if layout := _layout_of(item.__class__):
        return layout.type_key
    keys = (key for kind, key in _OTHER_TYPE_KEYS.items() if isinstance(item, kind))
    return next(keys, type(item).__name__)


@cache
def _layout_of(kind: type) -> Layout | None:
    return next((layout for layout in LAYOUTS if issubclass(kind, layout.kind)), None)


@cache
def _unused_fields(kind: type) -> dict[str, str]:
    names = (
        name for base, names in NULL_FIELDS.items() if issubclass(kind, base) for name in names
    )
    return dict.fromkeys(names, "0") | ({"dtype": "int32"} if kind is AnyDim else {})


class _Writer:
    def __init__(self) -> None:
        self.items: list[Any] = [None]
        self.tensors: list[str] = []
        #: The definitions of the data types mentioned, which no node points to outside a module.
        self.definitions: list[int] = []
        self._indices: dict[int | str, int] = {id(None): 0}
        self._tensor_indices: dict[NDArray, int] = {}

    def index(self, item: Any) -> int:
        key = item if isinstance(item, str) else id(item)
        found = self._indices.get(key)
        if found is None:
            if isinstance(item, TupleWrapper):
                return self.index(item.tuple_value)
            found = self._indices[key] = len(self.items)
            self.items.append(item)  # which also keeps its id from being reused
        return found

    def describe(self, item: Any) -> dict[str, Any]:
        if item is None:
            return {"type_key": ""}
        if isinstance(item, np.ndarray | np.generic):
            item = NDArray(item) if isinstance(item, np.ndarray) else item.item()
        if layout := _layout_of(item.__class__):
            return {"type_key": layout.type_key, "attrs": self._fields(item, layout)}
        parts = self._parts(item)
        return {"type_key": type_key_of(item), **{key: part for key, part in parts.items() if part}}

    def _fields(self, item: Any, layout: Layout) -> dict[str, str]:
        fields = {
            name: self._field(getattr(item, name), slot.form) for name, slot in layout.slots.items()
        }
        fields |= _unused_fields(item.__class__)
        if isinstance(item, Expr):
            fields["_checked_type_"] = str(self.index(item.known_type))
            fields["span"] = str(self.index(item.span))
            if isinstance(item, Constructor):
                fields["tag"] = str(item.tag)
        elif isinstance(item, GlobalTypeVar) and item.definition is not None:
            self.definitions.append(self.index(item.definition))
        return fields

    def _field(self, value: Any, form: Form) -> str:
        if form is Form.INT or form is Form.BOOL:
            return str(int(value))
        if form is Form.FLOAT or form is Form.TEXT:
            return str(value)
        if form is Form.TENSOR:
            return str(self._tensor(value))
        return str(self.index(value))

    def _tensor(self, tensor: NDArray) -> int:
        if tensor not in self._tensor_indices:
            self._tensor_indices[tensor] = len(self.tensors)
            self.tensors.append(base64.b64encode(tensor_to_bytes(tensor)).decode())
        return self._tensor_indices[tensor]

    def _parts(self, item: Any) -> dict[str, Any]:
        match item:
            case list() | tuple():
                return {"data": [self.index(part) for part in item]}
            case str():
                return {"repr_str": item}
            case Op() | SourceName() | EnvFunc():
                return {"repr_str": item.name}
            case int():
                dtype = "int32" if -(2**31) <= item < 2**31 else "int64"
                dtype = "bool" if isinstance(item, bool) else dtype
                return {"attrs": {"dtype": dtype, "value": str(int(item)), "span": "0"}}
            case float():
                return {"attrs": {"dtype": "float64", "value": repr(item), "span": "0"}}
            case Attrs():
                return {"attrs": self._record(item)}
            case Mapping() if all(isinstance(key, str) for key in item):
                return {"keys": list(item), "data": [self.index(part) for part in item.values()]}
            case Mapping():
                return {"data": [self.index(part) for pair in item.items() for part in pair]}
            case IRModule():
                return {"attrs": self._module(item)}
            case _SourceMap():
                return {"attrs": {"source_map": str(self.index({}))}}
        raise RelayError(f"cannot save a {type(item).__name__}: expected a node or a plain value")

    def _module(self, mod: IRModule) -> dict[str, str]:
        parts = {
            "functions": mod.functions,
            "type_definitions": mod.type_definitions,
            "attrs": mod.attrs,
            "global_var_map_": {var.name_hint: var for var in mod.get_global_vars()},
            "global_type_var_map_": {var.name_hint: var for var in mod.get_global_type_vars()},
            "global_infos": {},
            "source_map": _SourceMap(),
        }
        return {name: str(self.index(part)) for name, part in parts.items()}

    def _record(self, attrs: Attrs) -> dict[str, str]:
        schema = SCHEMAS.get(attrs.type_key)
        if schema is None:
            return {"__dict__": str(self.index(dict(attrs.items())))}
        return {
            name: self._field(attrs[name], RECORD_SLOTS[field.kind].form)
            for name, field in schema.fields.items()
            if name in attrs
        }
