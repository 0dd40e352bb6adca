"""Attributes: the compile-time arguments of a call, and the labels on functions and modules.

An `Attrs` is an immutable record that compares by content. Its sequences are tuples and its
integers `IntImm`s. A record made from a schema has every field, defaults included.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

import numpy as np

from relaylite.ir.dims import IntImm
from relaylite.ir.dtypes import canonical_dtype
from relaylite.ir.errors import OperandError


class Attrs:
    """A record whose fields read as `attrs.axis` or `attrs["axis"]`."""

    __slots__ = ("type_key", "_values")

    def __init__(self, type_key: str, values: Mapping[str, Any]) -> None:
        self.type_key = type_key
        self._values = {str(name): attr_value(value) for name, value in values.items()}

    def __getattr__(self, name: str) -> Any:
        if name != "_values" and name in self._values:
            return self._values[name]
        raise AttributeError(f"the attributes have no field {name!r}")

    def __getitem__(self, name: str) -> Any:
        return self._values[name]

    def __contains__(self, name: object) -> bool:
        return name in self._values

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    def keys(self) -> list[str]:
        return list(self._values)

    def items(self) -> list[tuple[str, Any]]:
        return list(self._values.items())

    def get(self, name: str, default: Any = None) -> Any:
        return self._values.get(name, default)

    def get_int(self, name: str) -> int:
        return int(self[name])

    def get_int_tuple(self, name: str) -> tuple[int, ...]:
        return tuple(map(int, self[name]))

    def get_str(self, name: str) -> str:
        return str(self[name])

    def same_as(self, other: object) -> bool:
        return self is other

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Attrs):
            return NotImplemented
        if self.type_key != other.type_key or self._values != other._values:
            return False
        return bool(_overlooked(self._values) == _overlooked(other._values))

    def __hash__(self) -> int:
        try:
            return hash((self.type_key, frozenset(self._values.items())))
        except TypeError:  # a value such as a dict
            return hash((self.type_key, frozenset(self._values)))

    def __repr__(self) -> str:
        fields = ", ".join(f"{name}={value!r}" for name, value in self._values.items())
        return f"{self.type_key}({fields})"


class DictAttrs(Attrs):
    """Attributes with any keys, as functions and modules have."""

    __slots__ = ()

    def __init__(self, values: Mapping[str, Any] | Attrs | None = None) -> None:
        super().__init__("DictAttrs", dict(values.items()) if values else {})

    def updated(self, changes: Mapping[str, Any] | Attrs) -> "DictAttrs":
        return DictAttrs({**self._values, **dict(changes.items())})

    def without(self, name: str) -> "DictAttrs":
        return DictAttrs({key: value for key, value in self._values.items() if key != name})


def attr_value(value: Any) -> Any:
    """`value` in the form that attributes store."""
    if isinstance(value, np.generic | np.ndarray):
        value = value.tolist()
    if type(value) is int:
        return IntImm(value)
    if isinstance(value, list | tuple | range):
        return tuple(attr_value(item) for item in value)
    if type(value) is dict:
        return {key: attr_value(item) for key, item in value.items()}
    return value


def _overlooked(value: Any) -> Any:
    """What `==` misses and an operator may not: 1, 1.0 and True differ, as do 0.0 and -0.0."""
    if isinstance(value, dict):
        return {key: _overlooked(item) for key, item in value.items()}
    if isinstance(value, tuple):
        return tuple(map(_overlooked, value))
    return repr(value) if isinstance(value, bool | float) else None


class FieldKind(Enum):
    """What a field holds. JSON writes the first four inline, and the others as nodes."""

    INT = auto()
    FLOAT = auto()
    BOOL = auto()
    DTYPE = auto()  # "" means unset
    STRING = auto()
    OBJECT = auto()  # None, a number, or nested tuples of those


REQUIRED: Any = object()


@dataclass(frozen=True)
class Field:
    kind: FieldKind
    default: Any = REQUIRED

    def convert(self, value: Any) -> Any:
        match self.kind:
            case FieldKind.INT if value != int(value):
                raise ValueError(value)
            case FieldKind.INT:
                return int(value)
            case FieldKind.FLOAT:
                return float(value)
            case FieldKind.BOOL:
                return bool(value)
            case FieldKind.DTYPE:
                unset = value is None or (isinstance(value, str) and value in ("", "void"))
                return "" if unset else canonical_dtype(value)
            case FieldKind.STRING if not isinstance(value, str):
                raise TypeError(value)
        return value


class Schema:
    """The fields of one kind of record, in the order in which they print."""

    def __init__(self, type_key: str, /, **fields: Field) -> None:
        self.type_key = type_key
        self.fields = fields
        SCHEMAS[type_key] = self

    def make(self, values: Mapping[str, Any]) -> Attrs:
        """A record from the given fields and the defaults of the others."""
        for name in values:
            if name not in self.fields:
                known = ", ".join(self.fields)
                raise OperandError(f"unknown attribute {name!r}: expected one of {known}")
        record = {}
        for name, field in self.fields.items():
            value = values.get(name, field.default)
            if value is REQUIRED:
                raise OperandError(f"attribute {name!r} is required")
            try:
                record[name] = field.convert(value)
            except (TypeError, ValueError, OverflowError):
                expected = field.kind.name.lower()
                raise OperandError(
                    f"attribute {name!r}: expected {expected}, got {value!r}"
                ) from None
        return Attrs(self.type_key, record)


#: Every schema, by its type key.
SCHEMAS: dict[str, Schema] = {}
NO_ATTRS = DictAttrs()
