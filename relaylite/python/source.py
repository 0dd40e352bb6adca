"""Finds the syntax tree of a function, in its file, its notebook cell or the command line.

The text is trusted only if it still compiles to the names and constants of the running code.
"""

import __future__

import ast
import dis
import linecache
import sys
import warnings
from collections.abc import Iterator
from functools import cached_property, lru_cache
from types import CodeType, FunctionType
from typing import Any

from relaylite.python.errors import Refusal
from relaylite.python.scopes import FunctionNode, Liveness, function_scope

_LIBRARY = "relaylite.python.library"


class Definition:
    """A `def` or a `lambda`, with the globals that it sees."""

    def __init__(self, node: FunctionNode, file: str, namespace: dict[str, Any]) -> None:
        self.node, self.file, self.namespace = node, file, namespace
        self.name = node.name if isinstance(node, ast.FunctionDef) else "<lambda>"
        self.scope = function_scope(node)
        #: Whether it is one of ours, whose lines mean nothing to a user.
        self.is_library = str(namespace.get("__name__")).startswith(_LIBRARY)
        self.is_recursive_library = namespace.get("__name__") == f"{_LIBRARY}.derivatives"
        self._inner: dict[FunctionNode, Definition] = {}

    @cached_property
    def body(self) -> list[ast.stmt]:
        if isinstance(self.node, ast.FunctionDef):
            return self.node.body
        return [ast.copy_location(ast.Return(self.node.body), self.node.body)]

    @cached_property
    def dying(self) -> dict[ast.AST, frozenset[str]]:
        return Liveness(self.body, self.scope).dying

    def inner(self, node: FunctionNode) -> "Definition":
        if node not in self._inner:
            self._inner[node] = Definition(node, self.file, self.namespace)
        return self._inner[node]


def definition_of(function: FunctionType) -> Definition:
    code = function.__code__
    # Equal code objects can come from different files, and run with different globals.
    return _definition(code, code.co_filename, Identity(function.__globals__))


class Identity:
    """Compares and hashes as the very object that it holds."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def __hash__(self) -> int:
        return id(self.value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Identity) and other.value is self.value


@lru_cache(maxsize=1024)
def _definition(code: CodeType, file: str, namespace: Identity) -> Definition:
    for is_retry in (False, True):
        if is_retry:
            linecache.checkcache(file)  # The module may have been edited and loaded again.
        text = text_of(file, namespace.value)
        if text and (node := _find(code, text)):
            return Definition(node, file, namespace.value)
    where = f"{code.co_name}, from {file}:{code.co_firstlineno},"
    if text:
        raise Refusal(f"the source of {where} is not what is running", "load its module again")
    raise Refusal(
        f"the source of {where} cannot be found",
        "define it in a file or a notebook, or put its text in linecache.cache under that name",
    )


def text_of(file: str, namespace: dict[str, Any]) -> str:
    text = "".join(linecache.getlines(file, namespace))
    if not text and file == "<string>" and "-c" in sys.orig_argv[:-1]:
        return sys.orig_argv[sys.orig_argv.index("-c") + 1]
    return text


def _find(code: CodeType, text: str) -> FunctionNode | None:
    nodes, twins = _parsed(text, code.co_flags & __future__.annotations.compiler_flag)
    key = code.co_name, code.co_firstlineno
    # pytest rewrites the asserts in a test, with names of its own.
    is_rewritten = any(name.startswith("@py") for name in _names(code))
    candidates = ((_names(twin), _steps(twin)) for twin in twins.get(key, ()))
    if not is_rewritten and (_names(code), _steps(code)) not in candidates:
        return None
    found = nodes.get(key, [])
    if len(found) > 1:  # Lambdas on one line: take the innermost that covers every instruction.
        spots = [
            ((line, start), (last, stop))
            for line, last, start, stop in code.co_positions()
            if line and last and start is not None and stop and (line, start) != (last, stop)
        ]
        found = [node for node in found if spots and _covers(node, spots)][-1:]
    return found[0] if found else None


def _covers(node: FunctionNode, spots: list[tuple[tuple[int, int], tuple[int, int]]]) -> bool:
    body = node.body if isinstance(node, ast.Lambda) else node
    end = body.end_lineno or 0, body.end_col_offset or 0
    whole = (node.lineno, node.col_offset), (node.end_lineno, node.end_col_offset)
    inside = [spot for spot in spots if spot != whole]
    return all((body.lineno, body.col_offset) <= first and last <= end for first, last in inside)


def _steps(code: CodeType) -> list[str]:
    """The arithmetic and the variables of some code, in order."""
    return [
        f"{step.opname} {step.argrepr}"
        for part in codes_within(code)
        for step in dis.get_instructions(part)
        if step.opname.endswith(("_OP", "_FAST", "_NEGATIVE", "_NOT"))
    ]


def _names(code: CodeType) -> set[str]:
    """What an edit is likely to change, and the way of compiling is not."""
    return {
        word
        for part in codes_within(code)
        for word in (
            *part.co_names,
            *part.co_varnames,
            *(repr(value) for value in part.co_consts if isinstance(value, int | float)),
        )
    }


def codes_within(root: CodeType) -> Iterator[CodeType]:
    stack = [root]
    while stack:
        yield (code := stack.pop())
        stack += [value for value in code.co_consts if isinstance(value, CodeType)]


def _mangle(owner: ast.ClassDef) -> None:
    """Inside `class C`, `x.__name` means `x._C__name`."""
    stem = owner.name.lstrip("_")
    for node in ast.walk(owner) if stem else ():
        if isinstance(node, ast.Attribute) and node.attr[:2] == "__" != node.attr[-2:]:
            node.attr = f"_{stem}{node.attr}"


_Start = tuple[str, int]


@lru_cache(maxsize=32)
def _parsed(
    text: str, flags: int
) -> tuple[dict[_Start, list[FunctionNode]], dict[_Start, list[CodeType]]]:
    """The functions of a text by name and first line, outer ones first, and their code."""
    nodes: dict[_Start, list[FunctionNode]] = {}
    twins: dict[_Start, list[CodeType]] = {}
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(text)
            whole = compile(
                tree, "", "exec", flags | ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, dont_inherit=True
            )
    except (SyntaxError, ValueError):
        return nodes, twins
    for node in ast.walk(tree):
        if isinstance(node, ast.Lambda):
            nodes.setdefault(("<lambda>", node.lineno), []).append(node)
        elif isinstance(node, ast.FunctionDef):
            first = min([node.lineno, *(decorator.lineno for decorator in node.decorator_list)])
            nodes.setdefault((node.name, first), []).append(node)
    for owner in reversed([node for node in ast.walk(tree) if isinstance(node, ast.ClassDef)]):
        _mangle(owner)  # Inner classes come first.
    for code in codes_within(whole):
        twins.setdefault((code.co_name, code.co_firstlineno), []).append(code)
    return nodes, twins
