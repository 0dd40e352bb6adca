"""Gets back the Python object that a value stands for, where all of it is known."""

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from relaylite.python.context import Context
from relaylite.python.errors import NeedsConstant, Raises
from relaylite.python.kinds import WEAK_DTYPES
from relaylite.python.values import Box, Fields, Static, Tensor, Value

_WEAK_CLASSES = {dtype: cls for cls, dtype in WEAK_DTYPES.items()}


def constant(cx: Context, value: Any, what: str = "this value") -> Any:
    found = cx.decided(value)
    if isinstance(found, Static):
        return found.value
    content = cx.read(found) if isinstance(found, Box) else found
    if isinstance(content, Tensor) and content.data is not None:
        data = content.data.view()
        data.flags.writeable = False
        return data if isinstance(found, Box) else data.item() if content.weak else data[()]
    if isinstance(content, Fields) and content.cls in (tuple, list, dict, slice, range):
        items = [constant(cx, item, what) for item in content.items]
        if content.cls is dict:
            return dict(zip(content.keys, items, strict=True))
        return content.cls(*items) if content.cls in (slice, range) else content.cls(items)
    raise NeedsConstant(
        f"{what} has to be known when the function is compiled",
        "give it as a literal, a global or a default argument",
    )


def is_constant(cx: Context, value: Value) -> bool:
    found = cx.resolved(value)
    content = cx.read(found) if isinstance(found, Box) else found
    if isinstance(content, Fields) and content.cls in (tuple, list, dict, slice, range):
        return all(is_constant(cx, item) for item in content.items)
    return isinstance(content, Static) or (isinstance(content, Tensor) and content.data is not None)


def computed(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Run a function that has no effects, as the program would."""
    try:
        with np.errstate(all="ignore"):
            return function(*args, **kwargs)
    except Exception as error:
        raise Raises(type(error), str(error)) from None


def class_of(value: Value) -> Any:
    """`type(value)`, for anything but a choice."""
    if isinstance(value, Static):
        return type(value.value)
    if isinstance(value, Tensor):
        return _WEAK_CLASSES[value.dtype] if value.weak else np.dtype(value.dtype).type
    return value.cls if isinstance(value, Box | Fields) else type(value)


def class_name(value: Value) -> str:
    return str(getattr(class_of(value), "__name__", "function"))


def special(value: Value, name: str) -> Any:
    """The special method that the user's class of `value` defines, if any."""
    if not isinstance(value, Box | Fields) or not isinstance(value.cls, type):
        return None
    method = getattr(value.cls, f"__{name}__", None)
    code = getattr(method and inspect.unwrap(method), "__code__", None)
    is_generated = code is None or code.co_qualname.startswith("__create_fn__")  # by `dataclass`
    return None if is_generated or value.cls.__module__ == "collections.abc" else method
