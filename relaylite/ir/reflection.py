"""Builds the IR's records and containers from a name or from plain Python values."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from relaylite.ir.attrs import SCHEMAS, Attrs, DictAttrs, Field, FieldKind, Schema, attr_value
from relaylite.ir.errors import RelayError
from relaylite.ir.module import ListingDict
from relaylite.ir.node import Items
from relaylite.ir.op import NAMED_TYPE_RULES
from relaylite.ir.tensor import array

_RELATION_PREFIX = "tvm.relay.type_relation."

# A record that belongs to no operator, for trying out code that handles attributes.
Schema(
    "attrs.TestAttrs",
    axis=Field(FieldKind.INT, 10),
    name=Field(FieldKind.STRING),
    padding=Field(FieldKind.OBJECT, (0, 0)),
)


@dataclass(frozen=True)
class EnvFunc:
    """The name of a built-in type relation, as a `TypeRelation` holds it. It compares by name."""

    name: str

    @staticmethod
    def get(name: str) -> "EnvFunc":
        known = [_RELATION_PREFIX + rule for rule in NAMED_TYPE_RULES]
        if name not in known:
            raise RelayError(f"unknown function {name!r}: expected one of {', '.join(known)}")
        return EnvFunc(name)

    def same_as(self, other: object) -> bool:
        return self == other


def make_node(type_key: str, /, **fields: Any) -> Attrs:
    """A `DictAttrs`, or the attribute record called `type_key` with defaults filled in."""
    if type_key == "DictAttrs":
        return DictAttrs(fields)
    if type_key not in SCHEMAS:
        raise RelayError(f"make_node: expected DictAttrs or a kind of attributes, got {type_key!r}")
    return SCHEMAS[type_key].make(fields)


def convert(value: Any, span: object = None) -> Any:
    """`value` in the form in which nodes hold it: lists become tuples, and arrays NDArrays."""
    if isinstance(value, list | tuple):
        return Items(map(convert, value))
    if isinstance(value, Mapping):
        return ListingDict({key: convert(item) for key, item in value.items()})
    return array(value) if isinstance(value, np.ndarray) else attr_value(value)
