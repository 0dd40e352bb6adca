"""Statements."""

import ast
import importlib
from collections.abc import Callable, Sequence
from typing import NoReturn

import numpy as np

from relaylite.python import operators
from relaylite.python.attributes import get_attribute, set_attribute
from relaylite.python.constants import computed
from relaylite.python.context import Context
from relaylite.python.errors import NeedsConstant, Refusal
from relaylite.python.expressions import (
    METHODS,
    assign,
    closure,
    condition,
    current,
    decide,
    evaluate,
    set_variable,
)
from relaylite.python.flow import Spent, branch, labelled, loop, split
from relaylite.python.iteration import MOST_COPIES, each
from relaylite.python.patterns import match_pattern
from relaylite.python.text import Thrown, shown, throw
from relaylite.python.values import NONE, NOTHING, UNBOUND, Box, Place, Static, Tensor, Value, now

_REMEDIES: dict[type, tuple[str, str]] = {
    ast.Try: ("`try` is", "test for the case with `if`"),
    ast.ClassDef: ("a class inside a function is", "define it outside"),
}
#: How many rounds of a `while` are unrolled, when nothing else works.
_MOST_ROUNDS = 256


def execute(cx: Context, body: Sequence[ast.stmt]) -> None:
    for statement in body:
        cx.node = statement
        _execute(cx, statement)
        forget(cx, statement)


def forget(cx: Context, statement: ast.stmt) -> None:
    frame, contents = current(cx), cx.path.contents
    for name in frame.definition.dying[statement]:
        if (box := frame.variables[name]) in contents:
            contents[box] = NOTHING


def _execute(cx: Context, node: ast.stmt) -> None:
    frame = current(cx)
    match node:
        case ast.Assign(targets, source):
            value = evaluate(cx, source)
            for target in targets:
                assign(cx, target, value)
        case ast.AnnAssign(target, _, source):
            if source is not None:
                assign(cx, target, evaluate(cx, source))
        case ast.AugAssign():
            _update(cx, node)
        case ast.Expr(source):
            evaluate(cx, source)
        case ast.Return(source):
            value = evaluate(cx, source) if source else NONE
            forget(cx, node)
            cx.leave(frame.label, frame.yielded or value)
        case ast.If(test, body, orelse):
            decide(cx, test, lambda: _arm(cx, node, body), lambda: _arm(cx, node, orelse))
        case ast.For() | ast.While():
            _loop(cx, node)
        case ast.Break() | ast.Continue():
            forget(cx, node)
            cx.leave(frame.loops[-1][isinstance(node, ast.Continue)])
        case ast.Match(subject):
            end, value = object(), evaluate(cx, subject)
            labelled(cx, end, lambda: split(cx, value, lambda case: _clauses(cx, node, case, end)))
        case ast.Assert(test, message):
            _assert(cx, test, message)
        case ast.Raise(source) if source is not None:
            _raise(cx, evaluate(cx, source))
        case ast.FunctionDef(name):
            decorators = [evaluate(cx, decorator) for decorator in node.decorator_list]
            value = closure(cx, node)
            for decorator in reversed(decorators):
                value = cx.call(decorator, value)
            set_variable(cx, name, value)
        case ast.Delete(targets):
            for target in targets:
                _delete(cx, target)
        case ast.Import() | ast.ImportFrom():
            _import(cx, node)
        case ast.With(items, body):
            for item in items:
                _require_harmless(cx, item)
            execute(cx, body)
        case ast.Pass() | ast.Global() | ast.Nonlocal():
            pass
        case _:
            what, remedy = _REMEDIES.get(type(node), ("this statement is", "move it outside"))
            raise Refusal(f"{what} not supported", remedy)


def _arm(cx: Context, whole: ast.stmt, body: Sequence[ast.stmt]) -> None:
    execute(cx, body)
    forget(cx, whole)


def _update(cx: Context, node: ast.AugAssign) -> None:
    def updated(old: Value) -> Value:
        return operators.in_place(cx, METHODS[type(node.op)], old, evaluate(cx, node.value))

    # An object that has changed in place need not be stored again.
    match node.target:
        case ast.Attribute(source, name):
            owner = evaluate(cx, source)
            new = updated(old := get_attribute(cx, owner, name))
            if new is not old or not isinstance(new, Box):
                set_attribute(cx, owner, name, new)
        case ast.Subscript(source, index):
            owner, key = evaluate(cx, source), evaluate(cx, index)
            new = updated(old := operators.get_item(cx, owner, key))
            is_array = isinstance(held := cx.resolved(owner), Box) and held.cls is np.ndarray
            if new is not old or not isinstance(new, Box) or (is_array and new.view is None):
                operators.set_item(cx, owner, key, new)
        case _:
            assign(cx, node.target, updated(evaluate(cx, node.target)))


def _loop(cx: Context, node: ast.For | ast.While) -> None:
    frame, since = current(cx), now()
    end, again = object(), object()
    done = object() if node.orelse else end
    dying = {frame.variables[name] for name in frame.definition.dying[node] if not node.orelse}

    def spent(box: Box) -> bool:
        return box in dying or (isinstance(box, Place) and box.born > since)

    def body(item: Value = NONE) -> None:
        if isinstance(node, ast.For):
            assign(cx, node.target, item)
        outer, frame.loops = frame.loops, [*frame.loops, (end, again)]
        try:
            labelled(cx, again, lambda: execute(cx, node.body))
        finally:
            frame.loops = outer

    def rounds() -> NoReturn:
        if isinstance(node, ast.While):
            _while(cx, node.test, body, done, spent)
        source = evaluate(cx, node.iter)
        cx.node = node.iter
        each(cx, source, body, done, spent)

    def with_else() -> None:
        labelled(cx, done, rounds)
        execute(cx, node.orelse)

    labelled(cx, end, with_else if node.orelse else rounds)


def _while(
    cx: Context, test: ast.expr, body: Callable[[], None], done: object, spent: Spent
) -> NoReturn:
    def as_loop() -> NoReturn:
        loop(cx, lambda: decide(cx, test, body, lambda: cx.leave(done)), spent)

    def unroll() -> None:
        """Ends the path, if constants settle every round."""
        waiting = len(cx.exits)
        for _ in range(min(_MOST_ROUNDS, MOST_COPIES // cx.copies)):
            if isinstance(goes_on := condition(cx, test), Tensor) or len(cx.exits) > waiting + 16:
                return
            branch(cx, goes_on, body, lambda: cx.leave(done))

    restore = cx.checkpoint()
    if cx.unrolls:
        unroll()
        restore()
        as_loop()
    try:
        as_loop()
    except NeedsConstant as refusal:
        refusal.span = refusal.span or cx.span
        restore()
        unroll()
        raise


def _clauses(cx: Context, node: ast.Match, subject: Value, end: object) -> None:
    def attempt(case: ast.match_case, other: object) -> None:
        def fail() -> NoReturn:
            cx.leave(other)

        match_pattern(cx, case.pattern, subject, fail)
        if case.guard is not None:
            branch(cx, condition(cx, case.guard), lambda: None, fail)
        _arm(cx, node, case.body)
        cx.leave(end)

    for case in node.cases:
        other = object()
        labelled(cx, other, lambda: attempt(case, other))  # noqa: B023
    forget(cx, node)
    cx.leave(end)


def _assert(cx: Context, test: ast.expr, message: ast.expr | None) -> None:
    def fail() -> NoReturn:
        throw(cx, AssertionError, shown(cx, evaluate(cx, message)) if message else [])

    if __debug__:
        decide(cx, test, lambda: None, fail)


def _raise(cx: Context, value: Value) -> NoReturn:
    made = cx.call(value) if isinstance(value, Static) and isinstance(value.value, type) else value
    if isinstance(made, Static) and isinstance(made.value, BaseException):
        throw(cx, type(made.value), [str(made.value)])
    if not isinstance(made, Thrown):
        raise Refusal("what this raises is not known", "construct the exception here")
    throw(cx, made.error, made.pieces)


def _delete(cx: Context, target: ast.expr) -> None:
    if isinstance(target, ast.Subscript):
        operators.delete_item(cx, evaluate(cx, target.value), evaluate(cx, target.slice))
    elif isinstance(target, ast.Name):
        set_variable(cx, target.id, UNBOUND)
    else:
        raise Refusal("only a variable or an item can be deleted", "assign None instead")


def _import(cx: Context, node: ast.Import | ast.ImportFrom) -> None:
    package = current(cx).definition.namespace.get("__package__")
    for alias in node.names:
        if isinstance(node, ast.Import):
            computed(importlib.import_module, alias.name)
            name = alias.name if alias.asname else alias.name.partition(".")[0]
            set_variable(cx, alias.asname or name, Static(importlib.import_module(name)))
        else:
            module = computed(
                importlib.import_module, "." * node.level + (node.module or ""), package
            )
            set_variable(cx, alias.asname or alias.name, get_attribute(cx, module, alias.name))


def _require_harmless(cx: Context, item: ast.withitem) -> None:
    match item.context_expr:
        case ast.Call(named, [], keywords) if item.optional_vars is None:
            function = evaluate(cx, named)
            modes = {getattr(keyword.value, "value", None) for keyword in keywords}
            is_errstate = isinstance(function, Static) and function.value is np.errstate
            if is_errstate and modes <= {"ignore", "warn"}:
                return
    raise Refusal("`with` is supported only for `np.errstate`", "put it around the call instead")
