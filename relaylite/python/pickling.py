"""Lets any compiled callable be pickled.

Pickle saves a function as its name, which is no use for a lambda, a nested function, or one from a
notebook. Those are saved whole here: code, source text, captured values and the globals they name.
"""

import hashlib
import importlib
import linecache
import marshal
import sys
from functools import partial, reduce
from types import CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from relaylite.python.source import codes_within, text_of
from relaylite.python.wrappers import Derivative


class _Made:
    """Unpickles as the result of a call."""

    def __init__(self, *recipe: Any) -> None:
        self.recipe = recipe

    def __reduce__(self) -> tuple[Any, ...]:
        return self.recipe


def has_a_name(thing: Any) -> bool:
    """Whether another process can import it."""
    module, name = getattr(thing, "__module__", None), getattr(thing, "__qualname__", "")
    home = sys.modules.get(module) if module != "__main__" and isinstance(module, str) else None
    return reduce(lambda owner, part: getattr(owner, part, None), name.split("."), home) is thing


def portable(value: Any, done: dict[int, Any] | None = None) -> Any:
    """What pickles, and unpickles as the like of `value`."""
    done = {} if done is None else done
    if id(value) in done:
        return done[id(value)]
    if isinstance(value, ModuleType):
        return _Made(importlib.import_module, (value.__name__,))
    if isinstance(value, Derivative):
        return Derivative(value.mode, portable(value.function, done), value.wrt)
    if type(value) is partial:
        parts = portable([value.func, value.args, value.keywords], done)
        return _Made(_partial, tuple(parts))
    if isinstance(value, MethodType) and isinstance(value.__func__, FunctionType):
        return _Made(_method, (portable(value.__func__, done), value.__self__))
    if type(value) in (tuple, list, dict):
        items = list(value.values() if isinstance(value, dict) else value)
        parts = [portable(item, done) for item in items]
        if all(part is item for part, item in zip(parts, items, strict=True)):
            return value
        return dict(zip(value, parts, strict=True)) if type(value) is dict else type(value)(parts)
    return (
        _whole(value, done) if isinstance(value, FunctionType) and not has_a_name(value) else value
    )


def _whole(function: FunctionType, done: dict[int, Any]) -> _Made:
    code, namespace = function.__code__, function.__globals__
    made = done[id(function)] = _Made()
    names = {name for part in codes_within(code) for name in part.co_names} | {"__name__"}
    state = (
        {name: namespace[name] for name in sorted(names & namespace.keys())},
        [cell.cell_contents for cell in function.__closure__ or ()],
        function.__defaults__,
        function.__kwdefaults__,
    )
    made.recipe = (
        _shell,
        (_Made(*reduced_code(code, namespace)),),
        portable(state, done),
        None,
        None,
        _fill,
    )
    return made


def reduced_code(code: CodeType, namespace: dict[str, Any]) -> tuple[Any, ...]:
    """How to pickle code with the text that it is compiled from."""
    return _code, (marshal.dumps(code), sys.version_info[:2], text_of(code.co_filename, namespace))


def _code(dumped: bytes, version: tuple[int, int], text: str) -> CodeType:
    def renamed(code: CodeType) -> CodeType:
        consts = (renamed(x) if isinstance(x, CodeType) else x for x in code.co_consts)
        return code.replace(co_filename=name, co_consts=tuple(consts))

    if version != sys.version_info[:2]:
        raise ValueError("a function that has no importable name loads only in the same Python")
    code = marshal.loads(dumped)
    # This process may know another text by the file's own name.
    suffix = f"#{hashlib.sha256(text.encode(errors='replace')).hexdigest()[:8]}"
    name = code.co_filename.removesuffix(suffix) + suffix
    linecache.cache[name] = len(text), None, text.splitlines(True), name
    return renamed(code)


def _shell(code: CodeType) -> FunctionType:
    return FunctionType(code, {}, closure=tuple(CellType() for _ in code.co_freevars))


def _fill(function: FunctionType, state: Any) -> None:
    names, captured, function.__defaults__, function.__kwdefaults__ = state
    function.__globals__.update(names)
    function.__module__ = names.get("__name__")
    for cell, value in zip(function.__closure__ or (), captured, strict=True):
        cell.cell_contents = value


def _partial(function: Any, args: Any, keywords: Any) -> Any:
    return partial(function, *args, **keywords)


def _method(function: Any, receiver: Any) -> Any:
    return MethodType(function, receiver)
