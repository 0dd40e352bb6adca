"""Attributes: fields, methods and properties, looked up in Python's order."""

import dataclasses
from collections.abc import Sequence
from functools import cached_property
from types import GetSetDescriptorType, MemberDescriptorType, MethodType
from typing import Any

import numpy as np

from relaylite.python.constants import class_name, class_of, special
from relaylite.python.context import Context
from relaylite.python.errors import Raises, Refusal
from relaylite.python.flow import deciding
from relaylite.python.library import draws, sequences
from relaylite.python.operators import entries
from relaylite.python.values import Box, Fields, KnownSet, Static, Tensor, Value, is_dict

_BOUNDS = ("start", "stop", "step")
#: Python writes these methods in a way that we cannot follow.
_OF_NAMED_TUPLES = {
    "_replace": sequences.replace_named,
    "_asdict": sequences.named_as_dict,
    "_make": sequences.make_named,
}


def bound(function: Any, receiver: Value) -> Value:
    return Fields(
        MethodType, [function if isinstance(function, Value) else Static(function), receiver]
    )


def get_attribute(cx: Context, value: Any, name: str) -> Value:
    def get() -> Value:
        found = find_attribute(cx, owner := cx.decided(value), name)
        if found is None:
            raise Raises(AttributeError, f"'{class_name(owner)}' object has no attribute {name!r}")
        return found

    return deciding(cx, get)


def find_attribute(cx: Context, value: Value, name: str) -> Value | None:
    cls = class_of(value)
    if cls is set and hasattr(set, name) and not hasattr(frozenset, name):
        if isinstance(value, KnownSet):
            cx.generalize(value.site)
        raise Refusal("this changes a set that may be seen elsewhere", "change `set(it)`")
    if isinstance(value, Static) and cls in (set, frozenset) and hasattr(cls, name):
        return Static(getattr(value.value, name))
    if isinstance(value, Static) and isinstance(value.value, str) and hasattr(str, name):
        return bound(getattr(str, name), value)
    if isinstance(value, Static) and not isinstance(value.value, np.generic):
        if name == "_make" and hasattr(value.value, "_fields"):
            return bound(sequences.make_named, value)
        if hasattr(value.value, name):
            return cx.outer(value.value, name)
        cx.rely_on_absence(value.value, name)
        return None
    if special(value, "getattribute"):
        raise Refusal(f"{class_name(value)} defines `__getattribute__`", "use `__getattr__`")
    if name == "__class__":
        return Static(cls)
    if isinstance(value, Fields) and cls in (slice, range) and name in _BOUNDS:
        return value.items[_BOUNDS.index(name)]
    if isinstance(value, Fields) and cls is super:
        start, receiver = value.items
        assert isinstance(start, Static)
        order = class_of(receiver).__mro__
        return _from_class(cx, receiver, order[order.index(start.value) + 1 :], name)
    if isinstance(value, Tensor | Static):
        is_own = not hasattr(np.ndarray, name) or name in ("real", "imag")
        return _from_class(cx, value, (cls if is_own else np.ndarray).__mro__, name)
    if not isinstance(cls, type) or not isinstance(value, Box | Fields):
        if name == "__name__" and hasattr(cls, "name"):
            return Static(cls.name)
        raise Refusal(f"the attribute {name!r} of this object is not supported", "do without it")
    if isinstance(value, Box) and isinstance(value.initial, Static):  # a generator, seeded here
        return bound(bound(draws.known_draw, Static(name)), value)
    has_fields = cls not in (np.ndarray, np.random.Generator, list) and not is_dict(value)
    if has_fields and not isinstance(getattr(cls, name, None), property):
        if (field := entries(cx, value).get(name)) is not None:
            return field
        if name in _OF_NAMED_TUPLES and hasattr(cls, "_fields"):
            return bound(_OF_NAMED_TUPLES[name], value)
        if name == "__dict__":
            return cx.call(vars, value)
    order = [base for base in cls.__mro__ if base.__module__ != "collections"]
    found = _from_class(cx, value, order if is_dict(value) else cls.__mro__, name)
    if found is None and (fallback := special(value, "getattr")):
        return cx.call(fallback, value, name)
    return found


def _from_class(cx: Context, value: Value, order: Sequence[type], name: str) -> Value | None:
    base = next((base for base in order if name in vars(base)), None)
    if base is None:
        return None
    found = vars(base)[name]
    if isinstance(found, MemberDescriptorType):
        return None  # a slot that has not been filled
    if isinstance(found, GetSetDescriptorType):
        return cx.call(found, value)
    if isinstance(found, property):
        return cx.call(found.fget, value)
    if isinstance(found, cached_property):
        return cx.call(sequences.call_cached, found.func, value)
    if isinstance(found, staticmethod):
        return cx.imported(found.__func__)
    if isinstance(found, classmethod):
        return bound(found.__func__, Static(class_of(value)))
    if base.__module__.partition(".")[0] in ("builtins", "numpy"):
        return bound(found, value) if hasattr(found, "__get__") else Static(found)
    return bound(cx.outer(base, name), value) if hasattr(found, "__get__") else cx.outer(base, name)


def set_attribute(cx: Context, value: Value, name: str, field: Value, *, raw: bool = False) -> None:
    """`value.name = field`; if `raw`, as `object.__setattr__` does it."""

    def store() -> None:
        owner = cx.decided(value)
        cls = class_of(owner)
        if isinstance(owner, Static) or cls is np.ndarray:
            raise Refusal(
                f"this changes the attribute {name!r} of a {class_name(owner)}", "use a variable"
            )
        is_frozen = dataclasses.is_dataclass(cls) and cls.__dataclass_params__.frozen  # type: ignore[union-attr]
        found = getattr(cls, name, None)
        if is_frozen and not raw:
            raise Raises(dataclasses.FrozenInstanceError, f"cannot assign to field {name!r}")
        if not raw and (custom := special(owner, "setattr")):
            cx.call(custom, owner, name, field)
        elif isinstance(found, property) and found.fset is not None:
            cx.call(found.fset, owner, field)
        elif isinstance(found, property) or not isinstance(owner, Box) or cls in (list, dict):
            raise Raises(AttributeError, f"cannot set {name!r} of a {class_name(owner)}")
        else:
            cx.write(owner, entries(cx, owner).with_entry(name, field))

    deciding(cx, store)
