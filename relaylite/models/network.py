"""`Network`, which lets layers be written as if their weights were in scope everywhere.

A function of the network mentions weights freely. `Network.module` then closes it: the weights
that it needs, itself or through its callees, become trailing parameters, and each call passes
them on. What comes out is an ordinary module with no hidden state.
"""

import inspect
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from relaylite.formats import parse
from relaylite.formats.spelling import CURRENT_VERSION
from relaylite.ir.dims import ShapeLike
from relaylite.ir.errors import RelayError
from relaylite.ir.expr import (
    Call,
    Clause,
    Expr,
    Function,
    GlobalVar,
    Let,
    Match,
    PatternConstructor,
    PatternVar,
    Tuple,
    Var,
)
from relaylite.ir.module import IRModule
from relaylite.ir.tensor import Array
from relaylite.ir.traversal import post_order, rewrite
from relaylite.ir.types import TensorType, Type
from relaylite.prelude import Prelude

#: A Python function that builds an expression, or a tuple of them, from the variables it is given.
Body = Callable[..., Expr | tuple[Any, ...]]


def lam(body: Body, *types: Type | None, returns: Type | None = None) -> Function:
    """The function that `body` builds. Without `types`, its parameters' types are inferred."""
    names = [
        name
        for name, param in inspect.signature(body).parameters.items()
        if param.default is param.empty and param.kind is not param.VAR_KEYWORD
    ]
    if types and len(types) != len(names):
        raise RelayError(f"expected a type for each of ({', '.join(names)}), got {len(types)}")
    annotations = types or (None,) * len(names)
    params = [Var(name, annotation) for name, annotation in zip(names, annotations, strict=True)]
    return Function(params, _expression(body(*params)), returns)


def _expression(built: Any) -> Any:
    return Tuple(map(_expression, built)) if isinstance(built, tuple) else built


def let(value: Expr, body: Body) -> Expr:
    """`body(value)`, with `value` computed once here even if only an inner function uses it."""
    scope = lam(body, None)
    return Let(scope.params[0], value, scope.body)


@dataclass(frozen=True)
class _Declaration:
    var: GlobalVar
    body: Body
    types: tuple[Type, ...]
    returns: Type | None


class Network:
    """A model under construction: a module with the Prelude, some functions, and their weights.

    `weights` maps each weight's name to its array, in the order that `module` gives them.
    """

    def __init__(self, seed: int = 0, dtype: str = "float32") -> None:
        self.mod = IRModule()
        self.prelude = Prelude(self.mod)
        self.List, self.Cons, self.Nil = self.mod.get_type("List")
        self.Tree, self.Rose = self.mod.get_type("Tree")
        self.dtype = dtype
        self.rng = np.random.default_rng(seed)
        self.weights: dict[str, Array] = {}
        self._input_vars: list[Var] = []
        self._weight_vars: list[Var] = []
        self._declarations: list[_Declaration] = []
        self._functions: dict[GlobalVar, Function] = {}

    def row(self, size: int) -> TensorType:
        """The type that layers take and give: one row of `size` features."""
        return TensorType((1, size), self.dtype)

    def data_type(self, definition: str) -> Any:
        """Add `type Name { Case(T, ...), ... }` and give the type. Call it if it has parameters.

        Several definitions, which may mention one another, give a tuple of types.
        """
        parsed = parse(f'#[version = "{CURRENT_VERSION}"] {definition}', "data_type", self.mod)
        new = [data for header, data in parsed.type_definitions.items() if header not in self.mod]
        if not new or len(parsed.functions) > len(self.mod.functions):
            raise RelayError("data_type: expected only definitions such as `type T { A, B(T) }`")
        for data in new:
            self.mod[data.header] = data
        types = tuple(data.header if data.type_vars else data.header() for data in new)
        return types if len(types) > 1 else types[0]

    def match(self, value: Expr, /, **cases: Body) -> Expr:
        """A match with a clause for each constructor named, whose body takes its fields."""
        known = [
            {constructor.name_hint: constructor for constructor in data.constructors}
            for data in self.mod.type_definitions.values()
        ]
        fitting = [constructors for constructors in known if cases.keys() <= constructors.keys()]
        if len(fitting) != 1:
            count = "several types have" if fitting else "no type has"
            raise RelayError(f"match: {count} the constructors {', '.join(cases)}")
        clauses = []
        for name, body in cases.items():
            arm = lam(body)
            fields = [PatternVar(field) for field in arm.params]
            clauses.append(Clause(PatternConstructor(fitting[0][name], fields), arm.body))
        return Match(value, clauses)

    def weight(self, name: str, initial: Array, shape: ShapeLike | None = None) -> Var:
        """A new weight. `shape` may loosen its type with `Any`. A name in use is numbered."""
        name = _unused(name, self.weights)
        value = self.weights[name] = np.array(initial, self.dtype, order="C")
        var = Var(name, TensorType(value.shape if shape is None else shape, self.dtype))
        self._weight_vars.append(var)
        return var

    def input(self, name: str, input_type: Type) -> Var:
        """A value that is in scope everywhere, as a weight is, but is given anew with each call."""
        self._input_vars.append(Var(name, input_type))
        return self._input_vars[-1]

    def function(
        self, *types: Type, returns: Type | None = None, name: str | None = None
    ) -> Callable[[Body], GlobalVar]:
        """A decorator that makes a global function of a Python one, given its parameters' types.

        The body is built by `module`, so it may call itself and functions declared after it.
        """

        def declare(body: Body) -> GlobalVar:
            taken = [*self.mod.get_global_vars(), *(known.var for known in self._declarations)]
            stem = name or body.__name__.strip("<>")
            var = GlobalVar(_unused(stem, {known.name_hint for known in taken}))
            self._declarations.append(_Declaration(var, body, types, returns))
            return var

        return declare

    def module(self, *entries: GlobalVar) -> IRModule:
        """The finished program.

        Each of `entries` takes its own parameters, then every `input`, then every weight.
        """
        for declared in self._declarations:  # building a body may declare more
            if declared.var not in self._functions:
                function = lam(declared.body, *declared.types, returns=declared.returns)
                self._functions[declared.var] = function
        needs = self._weights_needed(entries)
        mod = self.mod.clone()
        for var in self._functions:
            mod[var] = self._closed(var, needs)
        return mod

    def _weights_needed(self, entries: Iterable[GlobalVar]) -> dict[GlobalVar, list[Var]]:
        mentions = {var: set(post_order(function)) for var, function in self._functions.items()}
        shared = [*self._input_vars, *self._weight_vars]
        for entry in entries:
            if entry not in mentions:
                raise RelayError(f"module: expected a function of this network, got {entry}")
            mentions[entry].update(shared)
        needs = {}
        for var in mentions:
            reached: set[Expr] = set()
            pending = [var]
            while pending:
                new = mentions[pending.pop()] - reached
                reached |= new
                pending += [callee for callee in mentions if callee in new]
            needs[var] = [value for value in shared if value in reached]
        return needs

    def _closed(self, var: GlobalVar, needs: Mapping[GlobalVar, list[Var]]) -> Function:
        function = self._functions[var]
        own: dict[Expr, Var] = {weight: weight.fresh() for weight in needs[var]}

        def call(callee: GlobalVar, args: Iterable[Expr]) -> Call:
            return Call(callee, [*args, *(own[weight] for weight in needs[callee])])

        def pass_weights(old: Expr, new: Any) -> Any:
            if isinstance(old, GlobalVar) and needs.get(old):
                params = [param.fresh() for param in self._functions[old].params]
                return Function(params, call(old, params))
            if isinstance(old, Call) and isinstance(old.op, GlobalVar) and needs.get(old.op):
                direct = call(old.op, new.args)
                direct.origin = old.origin
                return direct
            return own.get(old, new)

        body = rewrite(function.body, pass_weights)
        return Function([*function.params, *own.values()], body, function.ret_type)


def _unused(stem: str, taken: Iterable[str]) -> str:
    names, name, number = set(taken), stem, 0
    while name in names:
        number += 1
        name = f"{stem}{number}"
    return name
