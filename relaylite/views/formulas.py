"""`to_sympy`: what a program computes, as a formula.

The program is run on symbols, so closures, references and recursion of a fixed depth leave no
trace in the result. A tensor is a NumPy array of SymPy expressions. Where an `if` depends on a
symbol, the program is run once for each way through it, and the results form a `Piecewise`.
"""

import math
from collections import ChainMap
from dataclasses import dataclass
from typing import Any

import numpy as np
import sympy

from relaylite.api.sources import Entry, Source, select
from relaylite.infer import infer_module
from relaylite.infer.diagnostics import describe
from relaylite.ir.anf import normalize_function
from relaylite.ir.dims import is_static
from relaylite.ir.errors import RelayError
from relaylite.ir.expr import (
    Call,
    Constant,
    Constructor,
    Expr,
    Function,
    GlobalVar,
    If,
    Match,
    Pattern,
    PatternConstructor,
    PatternTuple,
    PatternVar,
    RefCreate,
    RefRead,
    RefWrite,
    Tuple,
    TupleGetItem,
    Var,
)
from relaylite.ir.op import Op
from relaylite.ir.traversal import Task, children, let_chain, run
from relaylite.ir.types import TensorType, TupleType, Type
from relaylite.views.formula_rules import apply_operator, exact

__all__ = ["to_sympy"]

_MOST_STEPS = 200_000
_MOST_PATHS = 64
_MOST_SYMBOLS = 1000
_TOO_MANY_PATHS = f"to_sympy: the parameters choose among more than {_MOST_PATHS} paths"

_Scope = ChainMap[Expr, Any]


def to_sympy(func: Source, entry: Entry = "main") -> Any:
    """The result of a function as a SymPy expression, in real symbols named after its parameters.

    `func` may also be a module or text. A tuple gives a `sympy.Tuple`, so a gradient gives
    `(value, (derivative, ...))`. A small tensor `x` has the symbols `x_0`, `x_1`, ..., and a
    tensor result is a `sympy.Array`.
    """
    mod, name = select(func, entry)
    mod = infer_module(mod)
    functions = {var.name_hint: normalize_function(f) for var, f in mod.functions_items()}
    taken: set[str] = set()
    args = [_symbols(_unused(p.name_hint, taken), p.checked_type) for p in mod[name].params]
    paths, pending = [], [list[bool]()]
    try:
        while pending:
            path = _Path(functions, pending.pop())
            result = run(path.call(GlobalVar(name), args))
            paths.append((result, sympy.And(*path.conditions)))
            pending += path.alternatives
            if len(paths) + len(pending) > _MOST_PATHS:
                raise RelayError(_TOO_MANY_PATHS)
        return _joined([result for result, _ in paths], [condition for _, condition in paths])
    except RecursionError:  # SymPy's own
        raise RelayError("to_sympy: the formula is nested too deeply for SymPy") from None


def _unused(name: str, taken: set[str]) -> str:
    while name in taken:
        name += "'"
    taken.add(name)
    return name


def _symbols(name: str, declared: Type) -> Any:
    if isinstance(declared, TupleType):
        return tuple(_symbols(f"{name}_{n}", field) for n, field in enumerate(declared.fields))
    if not (
        isinstance(declared, TensorType)
        and is_static(declared.shape)
        and math.prod(declared.concrete_shape) <= _MOST_SYMBOLS
    ):
        raise RelayError(
            f"to_sympy: parameter %{name}: expected a scalar or a tensor of at most "
            f"{_MOST_SYMBOLS} elements, got {describe(declared)}"
        )
    kind = {"f": "real", "i": "integer", "u": "integer"}.get(np.dtype(declared.dtype).kind)
    symbols = np.empty(declared.concrete_shape, object)
    for index in np.ndindex(symbols.shape):
        label = "_".join([name, *map(str, index)])
        symbols[index] = sympy.Symbol(label, **({kind: True} if kind else {}))
    return symbols


def _joined(results: list[Any], conditions: list[Any]) -> Any:
    """One formula for each element of the result, given the result of each path."""
    first = results[0]
    if isinstance(first, tuple):
        return sympy.Tuple(*(_joined(list(f), conditions) for f in zip(*results, strict=True)))
    if not isinstance(first, np.ndarray) or any(r.shape != first.shape for r in results):
        raise RelayError("to_sympy: expected a result made of tuples and tensors of fixed shapes")
    joined = np.empty(first.shape, object)
    for index in np.ndindex(first.shape):
        pieces = zip([result[index] for result in results], [*conditions[:-1], True], strict=True)
        joined[index] = sympy.Piecewise(*pieces)
    return sympy.Array(joined.tolist()) if joined.shape else joined[()]


@dataclass(eq=False)
class _Closure:
    function: Function
    scope: _Scope


@dataclass(eq=False)
class _Constructed:
    tag: int
    fields: list[Any]


@dataclass(eq=False)
class _Cell:
    value: Any


class _Path:
    """One run. It follows `choices` at its first symbolic conditions and then takes each `then`,
    noting the choices that lead to the `else` among `alternatives`."""

    def __init__(self, functions: dict[str, Function], choices: list[bool]) -> None:
        self._functions, self._choices = functions, choices
        self._steps = 0
        self.conditions: list[Any] = []
        self.alternatives: list[list[bool]] = []

    def call(self, callee: Any, args: list[Any], site: Call | None = None) -> Task[Any]:
        if isinstance(callee, Op):
            return apply_operator(callee, args, site)
        if isinstance(callee, Constructor):
            return _Constructed(callee.tag, args)
        if isinstance(callee, GlobalVar):
            callee = _Closure(self._functions[callee.name_hint], ChainMap())
        scope = callee.scope.new_child(dict(zip(callee.function.params, args, strict=True)))
        return (yield self._block(callee.function.body, scope))

    def _block(self, block: Expr, scope: _Scope) -> Task[Any]:
        bindings, result = let_chain(block)
        self._steps += 1 + len(bindings)
        if self._steps > _MOST_STEPS:
            raise RelayError(f"to_sympy: the program takes more than {_MOST_STEPS:,} steps")
        for var, step in bindings:
            scope[var] = yield from self._step(step, scope)
        return _atom(result, scope)

    def _step(self, step: Expr, scope: _Scope) -> Task[Any]:
        if isinstance(step, Function):
            return _Closure(step, scope)
        if isinstance(step, If):
            holds = self._decide(_atom(step.cond, scope)[()])
            return (yield self._block(step.true_branch if holds else step.false_branch, scope))
        if isinstance(step, Match):
            for clause in step.clauses:
                if _bind(clause.lhs, _atom(step.data, scope), scope):
                    return (yield self._block(clause.rhs, scope))
            raise RelayError("to_sympy: no clause of a match fits the value")
        parts = [_atom(part, scope) for part in children(step)]
        match step:
            case Call():
                return (yield self.call(parts[0], parts[1:], step))
            case Tuple():
                return tuple(parts)
            case TupleGetItem():
                return parts[0][step.index]
            case RefCreate():
                return _Cell(parts[0])
            case RefRead():
                return parts[0].value
            case RefWrite():
                parts[0].value = parts[1]
                return ()
        return _atom(step, scope)

    def _decide(self, condition: Any) -> bool:
        if not condition.free_symbols:
            return bool(condition)
        if condition in self.conditions or ~condition in self.conditions:
            return condition in self.conditions
        if len(self.conditions) == len(self._choices):
            self.alternatives.append([*self._choices, False])
            self._choices.append(True)
            if len(self.alternatives) > _MOST_PATHS:
                raise RelayError(_TOO_MANY_PATHS)
        holds = self._choices[len(self.conditions)]
        self.conditions.append(condition if holds else ~condition)
        return holds


def _atom(atom: Expr, scope: _Scope) -> Any:
    if isinstance(atom, Var):
        return scope[atom]
    return exact(np.asarray(atom.data)) if isinstance(atom, Constant) else atom


def _bind(pattern: Pattern, value: Any, scope: _Scope) -> bool:
    pending = [(pattern, value)]
    while pending:
        pattern, value = pending.pop()
        if isinstance(pattern, PatternVar):
            scope[pattern.var] = value
        elif isinstance(pattern, PatternTuple):
            pending += zip(pattern.patterns, value, strict=True)
        elif isinstance(pattern, PatternConstructor):
            if pattern.constructor.tag != value.tag:
                return False
            pending += zip(pattern.patterns, value.fields, strict=True)
    return True
