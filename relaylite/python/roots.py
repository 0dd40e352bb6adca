"""The callable at the root of a program, which may be another object in every call.

`relaylite.grad(lambda w: loss(w, batch))` in a training loop makes a new closure each time round.
Callables with one `outline` share their compiled versions. What they hold besides code, such as
captured variables and a method's object, is read through the root like any global.
"""

from collections.abc import Hashable
from functools import partial
from types import FunctionType, MethodType
from typing import Any

from relaylite.python.context import Context
from relaylite.python.kinds import Cell
from relaylite.python.operators import entries
from relaylite.python.outside import Outside, Source
from relaylite.python.source import definition_of
from relaylite.python.table import is_foreign
from relaylite.python.values import UNBOUND, Fields, Static, Value, variable
from relaylite.python.wrappers import Derivative, unwrapped


def _is_closure(root: Any) -> bool:
    if not isinstance(root, FunctionType) or is_foreign(root):
        return False
    return bool(root.__closure__ or root.__defaults__) and not root.__kwdefaults__


def outline(given: Any) -> Hashable:
    root = unwrapped(given)
    if isinstance(root, Derivative):
        return root.mode, repr(root.wrt), outline(root.function)
    if isinstance(root, MethodType) and not is_foreign(root):
        return MethodType, outline(root.__func__)
    if type(root) is partial:
        return partial, outline(root.func), len(root.args), tuple(root.keywords)
    if isinstance(root, FunctionType) and not root.__kwdefaults__ and not is_foreign(root):
        # Equal code can come from two files. The versions keep the code and the globals alive.
        return id(root.__code__), id(root.__globals__), len(root.__defaults__ or ())
    return id(root)


def root_value(cx: Context, outside: Outside, source: Source) -> Value:
    """The value of any callable that has the outline of the one at `source`."""
    root = unwrapped(source.get())

    def part(*path: str | int) -> Value:
        return outside.get(source.within(*path), False)

    def inner(name: str) -> Value:
        return root_value(cx, outside, source.within(name))

    if isinstance(root, Derivative):
        return Fields(Derivative, [Static(root.mode), inner("function"), cx.imported(root.wrt)])
    if isinstance(root, MethodType) and not is_foreign(root):
        return Fields(MethodType, [inner("__func__"), part("__self__")])
    if type(root) is partial:
        items = inner("func"), part("args"), *entries(cx, part("keywords")).items
        return Fields(partial, items, ("=function", "=arguments", *root.keywords))
    if not _is_closure(root):
        return Static(root) if isinstance(root, FunctionType) else part()
    code, fields = root.__code__, {}
    for position, name in enumerate(code.co_freevars):
        try:
            fields[name] = variable(part("__closure__", position, "cell_contents"))
        except ValueError:  # It is empty.
            fields[name] = variable(UNBOUND)
        fields[name].own({Cell: "captured from outside the compiled function"})
    names = code.co_varnames[: code.co_argcount][::-1]
    count = len(root.__defaults__ or ())
    defaults = {f"={names[back]}": part("__defaults__", ~back) for back in range(count)}
    return Fields(definition_of(root), [*fields.values(), *defaults.values()], [*fields, *defaults])
