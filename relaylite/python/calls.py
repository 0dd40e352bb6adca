"""Calls. A function is compiled in place, for the very values that it is given.

So a helper sees constants, closures and mutable objects just as its caller does. Only when it is
reached again from inside itself, with arguments that are no simpler, does it become a function of
the IR. A walk over a dict of weights thus unrolls, and one over a tree does not.
"""

import ast
import dataclasses
import inspect
from collections.abc import Hashable, Mapping, Sequence
from functools import partial
from types import FunctionType, MethodType, SimpleNamespace
from typing import Any

from relaylite.ir.deep_calls import on_new_stack, stack_is_nearly_full
from relaylite.python import vocabulary
from relaylite.python.attributes import get_attribute, set_attribute
from relaylite.python.constants import (
    class_name,
    class_of,
    computed,
    constant,
    is_constant,
    special,
)
from relaylite.python.context import Context, Frame
from relaylite.python.derivatives import call_derivative
from relaylite.python.errors import NeedsConstant, Raises, Refusal
from relaylite.python.flow import deciding, labelled, split
from relaylite.python.iteration import ahead_of_time, listed
from relaylite.python.kinds import Cell, size
from relaylite.python.library import sequences
from relaylite.python.packing import kind_of
from relaylite.python.recursion import Recursion
from relaylite.python.scopes import parameters_of
from relaylite.python.source import Definition, definition_of
from relaylite.python.statements import execute
from relaylite.python.text import Thrown, shown
from relaylite.python.values import (
    NONE,
    UNBOUND,
    Box,
    Choice,
    Fields,
    Static,
    Value,
    as_value,
    is_tuple_iterator,
    new_dict,
    new_list,
    variable,
)
from relaylite.python.wrappers import Derivative

Keywords = Mapping[str, Value]
_DEEPEST = 100
#: How many calls a recursion that constants control may be unrolled to.
_MOST_UNROLLED = 2000


class _Recursive(Exception):
    def __init__(self, arguments: Fields) -> None:
        self.arguments = arguments


def call(cx: Context, function: Value, args: Sequence[Value], kwargs: Keywords) -> Value:
    callee = cx.resolved(function)
    if isinstance(callee, Choice):
        return split(cx, callee, lambda case: call(cx, case, args, kwargs))
    if isinstance(callee, Static):
        return _call_known(cx, callee, args, kwargs)
    if isinstance(callee, Fields) and isinstance(callee.cls, Definition):
        return _enter(cx, callee.cls, callee, args, kwargs)
    if isinstance(callee, Fields) and callee.cls is MethodType:
        return call(cx, callee.items[0], [callee.items[1], *args], kwargs)
    if isinstance(callee, Fields) and callee.cls is partial:
        inner, given, *values = callee.items
        assert isinstance(given, Fields)
        named = dict(zip(callee.keys[2:], values, strict=True))
        return call(cx, inner, [*given.items, *args], {**named, **kwargs})
    if isinstance(callee, Fields) and callee.cls is Derivative:
        return deciding(cx, lambda: call_derivative(cx, callee, args, kwargs))
    if special(callee, "call"):
        return call(cx, get_attribute(cx, callee, "__call__"), args, kwargs)
    raise Raises(TypeError, f"'{class_name(callee)}' object is not callable")


def _call_known(cx: Context, callee: Static, args: Sequence[Value], kwargs: Keywords) -> Value:
    function = callee.value
    entry = vocabulary.entry_for(function)
    every = [*args, *kwargs.values()]
    if vocabulary.is_pure(function) and (entry is None or entry.folds):
        if entry is None:
            return deciding(cx, lambda: _fold(cx, function, args, kwargs))
        if all(isinstance(cx.resolved(value), Static) for value in every):
            return _fold(cx, function, args, kwargs)
    if entry is not None and entry.is_written_in_python:
        vocabulary.check_arguments(entry, args, kwargs)
        return _enter(cx, definition_of(entry.code), Static(entry.code), args, kwargs)
    if entry is not None:
        vocabulary.check_arguments(entry, [cx, *args], kwargs)
        return deciding(cx, lambda: entry.code(cx, *args, **kwargs))
    if isinstance(function, type):
        return _construct(cx, function, args, kwargs)
    if not callable(function):
        raise Raises(TypeError, f"'{type(function).__name__}' object is not callable")
    if type(function) in (partial, Derivative) or (
        isinstance(function, MethodType) and not vocabulary.is_foreign(function)
    ):
        return call(cx, cx.outer(SimpleNamespace(it=function), "it"), args, kwargs)  # an argument
    if hasattr(function, "cache_info"):
        return cx.call(sequences.call_cached, cx.imported(function.__wrapped__), *args, **kwargs)
    if not isinstance(function, FunctionType) or vocabulary.is_foreign(function):
        raise vocabulary.unsupported(function)
    return _enter(cx, definition_of(function), callee, args, kwargs)


def _fold(cx: Context, function: Any, args: Sequence[Value], kwargs: Keywords) -> Value:
    args = [listed(cx, x) if is_tuple_iterator(x) else x for x in map(cx.decided, args)]
    if not all(is_constant(cx, cx.decided(value)) for value in (*args, *kwargs.values())):
        raise vocabulary.unsupported(function)
    named = {name: constant(cx, value) for name, value in kwargs.items()}
    return cx.imported(computed(function, *(constant(cx, value) for value in args), **named))


# Classes


def _construct(cx: Context, cls: Any, args: Sequence[Value], kwargs: Keywords) -> Value:
    if issubclass(cls, BaseException):
        return Thrown(
            cls, shown(cx, args[0] if len(args) == 1 else as_value(tuple(args))) * bool(args)
        )
    if issubclass(cls, tuple) and hasattr(cls, "_fields"):
        if cls.__new__ is not next(b for b in cls.__mro__ if "_fields" in vars(b)).__new__:
            raise Refusal(f"{cls.__name__} has a `__new__` of its own", "make it in a function")
        return Fields(cls, _generated(cx, cls.__new__, args, kwargs).values(), cls._fields)
    if cls.__new__ is not object.__new__ or vocabulary.is_foreign(cls):
        raise vocabulary.unsupported(cls)
    if type(cls).__call__ is not type.__call__:
        raise Refusal(f"the metaclass of {cls.__name__} defines `__call__`", "make it outside")
    made = Box(cls, Fields(cls, []))
    if special(made, "init"):
        call(cx, Static(special(made, "init")), [made, *args], kwargs)
    elif dataclasses.is_dataclass(cls):
        given = _generated(cx, inspect.getattr_static(cls, "__init__"), args, kwargs)
        is_frozen = cls.__dataclass_params__.frozen  # type: ignore[union-attr]
        for field in dataclasses.fields(cls):
            value = given.pop(field.name, None)
            if field.default_factory is not dataclasses.MISSING and value is None:
                value = cx.call(field.default_factory)
            elif field.default is not dataclasses.MISSING and value is None:
                value = cx.imported(field.default)
            if value is not None:
                set_attribute(cx, made, field.name, value, raw=is_frozen)
        if special(made, "post_init"):
            cx.call(get_attribute(cx, made, "__post_init__"), *given.values())
    elif args or kwargs:
        raise Raises(TypeError, f"{cls.__name__}() takes no arguments")
    return made


def _generated(
    cx: Context, method: Any, args: Sequence[Value], kwargs: Keywords
) -> dict[str, Value]:
    """The arguments of a constructor that Python wrote, and so has no source."""
    found = computed(inspect.signature(method).bind, None, *args, **kwargs)
    found.apply_defaults()
    return {
        name: value if isinstance(value, Value) else cx.imported(value)
        for name, value in list(found.arguments.items())[1:]
        if repr(value) != "<factory>"
    }


# Functions


def _bound(
    cx: Context, definition: Definition, function: Value, args: Sequence[Value], kwargs: Keywords
) -> list[Value]:
    """The arguments in the order of the parameters."""
    spec, name = definition.node.args, definition.name
    positional = [arg.arg for arg in (*spec.posonlyargs, *spec.args)]
    given = dict(zip(positional, args, strict=False))
    if spec.vararg is not None:
        given[spec.vararg.arg] = Fields(tuple, args[len(positional) :])
    elif len(args) > len(positional):
        raise Raises(TypeError, f"{name}() takes {len(positional)} arguments, got {len(args)}")
    others, named = {}, {arg.arg for arg in (*spec.args, *spec.kwonlyargs)}
    for key, value in kwargs.items():
        if key in named and key not in given:
            given[key] = value
        elif key in named or spec.kwarg is None:
            raise Raises(TypeError, f"{name}() got an unexpected or repeated argument {key!r}")
        else:
            others[key] = value
    if spec.kwarg is not None:
        given[spec.kwarg.arg] = new_dict(others)
    values = []
    for key in parameters_of(definition.node):
        if (found := given.get(key) or _default(cx, function, key, positional)) is None:
            raise Raises(TypeError, f"{name}() is missing the argument {key!r}")
        values.append(found)
    return values


def _default(cx: Context, function: Value, name: str, positional: Sequence[str]) -> Value | None:
    if isinstance(function, Fields):
        return function.get(f"={name}")
    assert isinstance(function, Static)
    if name not in positional:
        defaults = function.value.__kwdefaults__ or {}
        return cx.outer(defaults, name) if name in defaults else None
    held, back = cx.outer(function.value, "__defaults__"), positional.index(name) - len(positional)
    return held.items[back] if isinstance(held, Fields) and -back <= len(held.items) else None


def _captured(cx: Context, function: Value) -> dict[str, Box]:
    if isinstance(function, Fields):
        pairs = zip(function.keys, function.items, strict=True)
        return {key: box for key, box in pairs if isinstance(box, Box) and key[0] != "="}
    assert isinstance(function, Static)
    found = {}
    for name, cell in zip(
        function.value.__code__.co_freevars, function.value.__closure__ or (), strict=True
    ):
        try:
            found[name] = variable(cx.outer(cell, "cell_contents"))
        except ValueError:  # It is empty.
            found[name] = variable(UNBOUND)
        found[name].own({Cell: "captured from outside the compiled function"})
    return found


def _enter(
    cx: Context, definition: Definition, function: Value, args: Sequence[Value], kwargs: Keywords
) -> Value:
    arguments = Fields(tuple, [function, *_bound(cx, definition, function, args, kwargs)])
    if definition.scope.yields:
        if not _can_end(definition.body):
            raise Refusal(f"the generator {definition.name} never ends", "give it a count")
        return ahead_of_time(cx, lambda: _call_once(cx, definition, arguments))
    return _call_once(cx, definition, arguments)


def _can_end(body: Sequence[ast.stmt]) -> bool:
    last = body[-1]
    is_endless = isinstance(last, ast.While) and isinstance(last.test, ast.Constant)
    return not is_endless or any(isinstance(x, ast.Break | ast.Return) for x in ast.walk(last))


def _call_once(cx: Context, definition: Definition, arguments: Fields) -> Value:
    if definition.is_library and not definition.is_recursive_library:
        return _inline(cx, definition, arguments)
    frame, callees = cx.frame, _functions_among(cx, arguments)
    while frame and not (frame.definition is definition and frame.callees == callees):
        frame = frame.caller
    if frame is not None and not _is_simpler(cx, arguments, frame):
        if frame.recur is not None:
            return frame.recur(arguments)
        assert frame.arguments is not None
        raise _Recursive(frame.arguments)
    restore = cx.checkpoint()
    try:
        return _inline(cx, definition, arguments)
    except _Recursive as found:
        if found.arguments is not arguments:
            raise
    restore()
    try:
        recursion = Recursion(cx, definition.name.strip("<>"))
        return recursion.compile(arguments, lambda inner: _run(cx, definition, inner, recursion))
    except NeedsConstant:
        if cx.unrolls:
            raise
    restore()
    cx.unrolls = True
    try:
        return _call_once(cx, definition, arguments)
    finally:
        cx.unrolls = False


def _functions_among(cx: Context, arguments: Fields) -> tuple[Hashable, ...]:
    """Which functions are passed. A helper that is reached again with others has not recursed."""
    return tuple(
        value.value if isinstance(value, Static) else class_of(value)
        for value in map(cx.resolved, arguments.items)
        if (isinstance(value, Static) and isinstance(value.value, FunctionType))
        or isinstance(class_of(value), Definition)
    )


def _is_simpler(cx: Context, arguments: Fields, frame: Frame) -> bool:
    assert frame.arguments is not None
    if cx.unrolls and cx.unrolled < _MOST_UNROLLED and frame.depth < _DEEPEST - 10:
        for new, old in zip(arguments.items, frame.arguments.items, strict=True):
            if isinstance(new, Static) and isinstance(old, Static) and new.value != old.value:
                cx.unrolled += 1
                return True
    return _size(cx, arguments) < frame.size()


def _size(cx: Context, arguments: Fields) -> int:
    return sum(size(kind_of(cx, argument)) for argument in arguments.items)


def _inline(cx: Context, definition: Definition, arguments: Fields) -> Value:
    label, node = object(), cx.node
    frame = _frame(cx, definition, arguments, label)
    result = labelled(cx, label, lambda: _body(cx, frame))
    for name in definition.scope.own - definition.scope.captured:
        cx.path.contents.pop(frame.variables[name], None)
    cx.node = node
    return result


def _run(cx: Context, definition: Definition, arguments: Fields, recursion: Recursion) -> None:
    frame = _frame(cx, definition, arguments, recursion.label)
    frame.recur = recursion.recur
    cx.leave(recursion.label, _body(cx, frame))


def _frame(cx: Context, definition: Definition, arguments: Fields, label: object) -> Frame:
    function, *values = map(cx.resolved, arguments.items)
    given = dict(zip(parameters_of(definition.node), values, strict=True))
    own = {name: variable(given.get(name, UNBOUND)) for name in sorted(definition.scope.own)}
    depth = cx.frame.depth + 1 if cx.frame else 0
    if depth > _DEEPEST:
        raise NeedsConstant(
            f"{definition.name} calls itself with arguments of ever new kinds",
            "keep the classes and the ranks of its arguments the same",
        )
    frame = Frame(definition, _captured(cx, function) | own, cx.frame, depth, cx.span, label)
    frame.arguments, frame.callees = arguments, _functions_among(cx, arguments)
    frame.yielded = new_list() if definition.scope.yields else None
    start = cx.path.continued_in(cx.path.block)

    def measure() -> int:
        path, cx.path = cx.path, start
        found = _size(cx, arguments)
        cx.path = path
        return found

    frame.size = measure
    return frame


def _body(cx: Context, frame: Frame) -> Value:
    cx.frame = frame
    if stack_is_nearly_full():
        on_new_stack(lambda body: execute(cx, body), frame.definition.body)
    else:
        execute(cx, frame.definition.body)
    return frame.yielded or NONE
