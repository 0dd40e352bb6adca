"""Attribute records by type key, as the text and JSON readers need them."""

from collections.abc import Mapping
from typing import Any

import relaylite.ops  # noqa: F401  (registers the operators and their schemas)
from relaylite.ir.attrs import SCHEMAS, Attrs, DictAttrs


def make_record(type_key: str, values: Mapping[str, Any]) -> Attrs:
    """A record with its schema's defaults filled in. An unknown key takes any fields."""
    if type_key == "DictAttrs":
        return DictAttrs(values)
    return SCHEMAS[type_key].make(values) if type_key in SCHEMAS else Attrs(type_key, values)
