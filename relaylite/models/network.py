"""`Network`, which lets layers be written as if their weights were in scope everywhere.

A function of the network mentions weights freely. `Network.module` then closes it: the weights
that it needs, itself or through its callees, become trailing parameters, and each call passes
them on. What comes out is an ordinary module with no hidden state.

Note [Running a cell again]
Each weight, input and function has a *maker*: the statement that was running, or the function
whose body was being built. When a statement repeats (see `cells`), what it made before is
*retired*, which frees the names. A function that mentioned any of it is built again, and so sees
what Python's variables hold now. Should it still mention something retired, that was in use after
all, and comes back under a free name. So a wrong guess costs a name, and never ties two layers.
"""

import inspect
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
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
from relaylite.ir.type_traversal import type_post_order
from relaylite.ir.types import GlobalTypeVar, TensorType, Type
from relaylite.models.cells import Statement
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


@dataclass(eq=False)
class _Member:
    """A weight, an input or a function. `name` is the one that it has in a module."""

    name: str
    maker: "Statement | _Declaration | None"
    is_retired: bool = field(default=False, kw_only=True)


@dataclass(eq=False)
class _Weight(_Member):
    retired_value: Array | None = None


@dataclass(eq=False)
class _Declaration(_Member):
    body: Body
    types: tuple[Type, ...]
    returns: Type | None
    function: Function | None = None
    mentions: set[Expr] = field(default_factory=set)
    has_failed: bool = False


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
        self._members: dict[Expr, _Member] = {}
        self._building: _Declaration | None = None
        self._weight_order: dict[str, int] = {}
        self._own_types: dict[str, str] = {}  # the text that defined each, by name

    def row(self, size: int) -> TensorType:
        """The type that layers take and give: one row of `size` features."""
        return TensorType((1, size), self.dtype)

    def data_type(self, definition: str) -> Any:
        """Add `type Name { Case(T, ...), ... }` and give the type. Call it if it has parameters.

        Several definitions, which may mention one another, give a tuple of types. A name that was
        added before is defined anew, unless the text is the same.
        """
        names = re.findall(r"(?:^|\})\s*type\s+(\w+)", definition, re.MULTILINE)
        if not names or any(self._own_types.get(name) != definition for name in names):
            names = self._define_types(definition, self._own_types.keys() & names)
        defined = [self.mod[self.mod.get_global_type_var(name)] for name in names]
        types = tuple(data.header if data.type_vars else data.header() for data in defined)
        return types if len(types) > 1 else types[0]

    def _define_types(self, definition: str, replaced: set[str]) -> list[str]:
        kept = {
            h: data for h, data in self.mod.type_definitions.items() if h.name_hint not in replaced
        }
        text = f'#[version = "{CURRENT_VERSION}"] {definition}'
        parsed = parse(text, "data_type", IRModule(None, kept))
        new = [data for header, data in parsed.type_definitions.items() if header not in kept]
        if not new or parsed.functions:
            raise RelayError("data_type: expected only definitions such as `type T { A, B(T) }`")
        if replaced:
            self._own_types = dict.fromkeys(self._own_types, "")  # they may mention the old ones
            for declared in self._declarations().values():
                self._unbuild(declared)
                declared.has_failed = True  # if it no longer builds, it may be a leftover
        for data in new:
            self.mod[data.header] = data
            self._own_types[data.header.name_hint] = definition
        return [data.header.name_hint for data in new]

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
        maker = self._maker()
        name, value = _unused(name, self.weights), np.array(initial, self.dtype, order="C")
        if maker is self._building:  # a body that is built again keeps what its weights learned
            for old in self._members.values():
                if isinstance(old, _Weight) and (old.maker, old.name) == (maker, name):
                    kept = old.retired_value
                    value = kept if kept is not None and kept.shape == value.shape else value
        var = Var(name, TensorType(value.shape if shape is None else shape, self.dtype))
        self._members[var] = _Weight(name, maker)
        self._store_weight(name, value)
        return var

    def _store_weight(self, name: str, value: Array) -> None:
        """A name keeps its position, as callers pass `*weights.values()`."""
        self.weights[name] = value
        position = self._weight_order.setdefault(name, len(self._weight_order))
        for later in list(self._weight_order)[position + 1 :]:
            if later in self.weights:
                self.weights[later] = self.weights.pop(later)

    def input(self, name: str, input_type: Type) -> Var:
        """A value that is in scope everywhere, as a weight is, but is given anew with each call."""
        var, maker = Var(name, input_type), self._maker()
        self._members[var] = _Member(name, maker)
        return var

    def function(
        self, *types: Type, returns: Type | None = None, name: str | None = None
    ) -> Callable[[Body], GlobalVar]:
        """A decorator that makes a global function of a Python one, given its parameters' types.

        The body is built by `module`, so it may call itself and functions declared after it.
        """

        def declare(body: Body) -> GlobalVar:
            maker = self._maker()
            var = GlobalVar(self._function_name(name or body.__name__.strip("<>")))
            self._members[var] = _Declaration(var.name_hint, maker, body, types, returns)
            return var

        return declare

    def _function_name(self, stem: str) -> str:
        taken = [var.name_hint for var in self.mod.get_global_vars()]
        return _unused(stem, [*taken, *(known.name for known in self._declarations().values())])

    def _declarations(self) -> dict[Expr, _Declaration]:
        return {
            var: member
            for var, member in self._members.items()
            if isinstance(member, _Declaration) and not member.is_retired
        }

    # See Note [Running a cell again].

    def _maker(self) -> Statement | _Declaration:
        """Who is making something now. What the same statement made before is retired."""
        if self._building is not None:
            return self._building
        statement = Statement.running()
        for var, member in list(self._members.items()):
            if isinstance(member.maker, Statement) and statement.repeats(member.maker):
                member.maker = None
                self._retire([var])
        return statement

    def _retire(self, pending: list[Expr]) -> None:
        for var in pending:  # grows as it is read
            member = self._members[var]
            if member.is_retired:
                continue
            outdated = [
                d for d in self._declarations().values() if d is member or var in d.mentions
            ]
            member.is_retired = True
            if isinstance(member, _Weight):
                member.retired_value = self.weights.pop(member.name, None)
            for declared in outdated:
                declared.function, declared.mentions = None, set()
                pending += self._made_by(declared)

    def _made_by(self, declared: _Declaration) -> list[Expr]:
        return [var for var, member in self._members.items() if member.maker is declared]

    def _unbuild(self, declared: _Declaration) -> None:
        declared.function, declared.mentions = None, set()
        self._retire(self._made_by(declared))

    def _bring_back(self, member: _Member) -> None:
        if isinstance(member, _Declaration):
            member.name = self._function_name(member.name)
        elif isinstance(member, _Weight) and member.retired_value is not None:
            member.name = _unused(member.name, self.weights)
            self._store_weight(member.name, member.retired_value)
        member.is_retired, member.maker = False, None

    # Building a module

    def module(self, *entries: GlobalVar) -> IRModule:
        """The finished program.

        Each of `entries` takes its own parameters, then every `input`, then every weight. A
        function whose body has raised before is left out, unless an entry needs it.
        """
        for entry in entries:
            if entry not in self._declarations() or self._global(entry) is not entry:
                what = "an earlier definition of " * (entry in self._members) + str(entry)
                raise RelayError(f"module: expected a function of this network, got {what}")
        errors = self._build_all()
        declarations = self._declarations()
        reach = {var: _reached(var, declarations) for var in declarations}
        for var, error in errors.items():
            if not entries or any(var in reach[entry] for entry in entries):
                raise error
        shared = self._shared()
        needs = {}
        for var, reached in reach.items():
            if reached.isdisjoint(errors):
                needs_all = not reached.isdisjoint(entries)
                needs[var] = [value for value in shared if needs_all or value in reached]
        mod = self.mod.clone()
        for var in needs:
            mod[self._global(var)] = self._closed(var, needs)
        return mod

    def _build_all(self) -> dict[Expr, Exception]:
        """Gives the errors of the bodies that had raised before, and raises any other."""
        errors: dict[Expr, Exception] = {}
        while waiting := [  # building a body may declare more
            (var, declared)
            for var, declared in self._declarations().items()
            if declared.function is None and var not in errors
        ]:
            for var, declared in waiting:
                try:
                    self._build(declared)
                except Exception as error:
                    if not declared.has_failed:
                        declared.has_failed = True
                        raise
                    errors[var] = error
        return errors

    def _build(self, declared: _Declaration) -> None:
        current = self.mod.type_definitions
        for part in (part for root in declared.types for part in type_post_order(root)):
            name = part.name_hint if isinstance(part, GlobalTypeVar) else None
            if name in self._own_types and part not in current:
                raise RelayError(
                    f"@{declared.name} takes an earlier definition of the type {name}: "
                    "declare the function again"
                )
        self._building = declared
        try:
            declared.function = lam(declared.body, *declared.types, returns=declared.returns)
        finally:
            self._building = None
            if declared.function is None:
                self._unbuild(declared)
        declared.mentions = self._members.keys() & post_order(declared.function)
        for var, member in self._members.items():
            if member.is_retired and var in declared.mentions:
                self._bring_back(member)

    def _shared(self) -> list[Expr]:
        """The inputs, then the weights."""
        members = [pair for pair in self._members.items() if not pair[1].is_retired]
        inputs = [var for var, member in members if type(member) is _Member]
        weights = {member.name: var for var, member in members if isinstance(member, _Weight)}
        return [*inputs, *(weights[name] for name in self._weight_order if name in weights)]

    def _global(self, var: Any) -> GlobalVar:
        name = self._members[var].name
        return var if var.name_hint == name else GlobalVar(name)

    def _closed(self, var: Expr, needs: Mapping[Any, list[Any]]) -> Function:
        functions: dict[Any, Any] = {key: d.function for key, d in self._declarations().items()}
        function = functions[var]
        own = {value: Var(self._members[value].name, value.type_annotation) for value in needs[var]}

        def call(callee: Expr, args: Iterable[Expr]) -> Call:
            return Call(self._global(callee), [*args, *(own[value] for value in needs[callee])])

        def pass_weights(old: Expr, new: Any) -> Any:
            if isinstance(old, GlobalVar) and old in needs:
                if not needs[old]:
                    return self._global(old)
                params = [param.fresh() for param in functions[old].params]
                return Function(params, call(old, params))
            if isinstance(old, Call) and isinstance(old.op, GlobalVar) and needs.get(old.op):
                direct = call(old.op, new.args)
                direct.origin = old.origin
                return direct
            return own.get(old, new)

        body = rewrite(function.body, pass_weights)
        return Function([*function.params, *own.values()], body, function.ret_type)


def _reached(start: Expr, declarations: Mapping[Expr, _Declaration]) -> set[Expr]:
    """`start`, and the members that it mentions, itself or through its callees."""
    reached, pending = {start}, [start]
    while pending:
        new = declarations[pending.pop()].mentions - reached
        reached |= new
        pending += new & declarations.keys()
    return reached


def _unused(stem: str, taken: Iterable[str]) -> str:
    names, name, number = set(taken), stem, 0
    while name in names:
        number += 1
        name = f"{stem}{number}"
    return name
