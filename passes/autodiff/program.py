"""What every transform starts from: the entry and the globals that it reaches, typed and in
A-normal form, with the parameters to differentiate picked out."""

import operator
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, SupportsIndex

from relaylite.infer import infer_reachable
from relaylite.infer.diagnostics import describe
from relaylite.ir import span
from relaylite.ir.anf import normalize_function
from relaylite.ir.errors import RelayError
from relaylite.ir.expr import Expr, Function, GlobalVar, Var
from relaylite.ir.module import IRModule
from relaylite.ir.traversal import binders, post_order
from relaylite.ir.type_traversal import type_post_order
from relaylite.ir.types import (
    FuncType,
    RefType,
    TensorType,
    TupleType,
    Type,
    TypeVar,
    definition_of,
)
from relaylite.passes.autodiff.checkpoints import isolate_checkpoints
from relaylite.passes.autodiff.forms import header_of, part_types

#: Parameters, each given as a variable, a position or a name.
Selection = Iterable[Var | SupportsIndex | str] | Var | SupportsIndex | str


def place_of(node: Expr) -> str:
    """Where `node` was written, as the start of a message."""
    place = span.place_of(node)
    return f"{place}: " if place else ""


class Program:
    """`inputs` are the entry's parameters followed by its free variables, and `outer` the
    variables that stand for them in the output. `wrt` holds positions."""

    def __init__(self, transform: str, func: Expr, mod: IRModule | None, wrt: Selection | None):
        self.transform = transform
        self.mod = mod
        self.source = source = self._definition(func)
        typed, reached = infer_reachable(source, mod)
        nodes = post_order(typed)
        if mod is None:
            for node in nodes:
                if isinstance(node, GlobalVar):
                    raise self.refusal(f"the function uses @{node.name_hint}: pass its module")
        self.entry, self.globals = normalized(typed, nodes, reached)
        self.result_type = (
            self.entry.body.checked_type if typed.ret_type is None else typed.ret_type
        )
        self.params = [
            old if old.type_annotation is new.type_annotation else new
            for old, new in zip(source.params, typed.params, strict=True)
        ]
        free = _free_among(nodes)
        originals = {var.vid: var for var in _free_among(post_order(source))} if free else {}
        self.inputs = [*self.entry.params, *free]
        self.outer = [*self.params, *(originals[var.vid] for var in free)]
        self.wrt = self._positions(wrt)
        for param in (typed.params[position] for position in self.wrt):
            role = f"parameter %{param.name_hint}"
            self.require_data(param.checked_type, role, "leave it out of wrt", param)
        self.gradient_type = TupleType(self.inputs[position].checked_type for position in self.wrt)

    def refusal(self, message: str, node: Expr | None = None) -> RelayError:
        return RelayError(f"{place_of(node) if node else ''}{self.transform}: {message}")

    def is_entry(self, name: str) -> bool:
        """Whether the caller is likely to store the output under this global's name."""
        return name == "main" or (
            self.mod is not None and name in self.mod and self.mod[name] is self.source
        )

    def function(self, extra_params: Sequence[Var], body: Expr, result: Type) -> Function:
        """The output. It declares its result type only if the source did."""
        declared = None if self.source.ret_type is None else result
        return Function([*self.params, *extra_params], body, declared, self.entry.type_params)

    def _definition(self, func: Expr) -> Function:
        if isinstance(func, GlobalVar):
            if self.mod is None:
                raise self.refusal(f"@{func.name_hint} is a global: pass its module")
            return self.mod[func]
        if not isinstance(func, Function):
            raise self.refusal(f"expected a function or a global, got {type(func).__name__}")
        return func

    def _positions(self, wrt: Selection | None) -> list[int]:
        if wrt is None:
            return list(range(len(self.params)))
        chosen = wrt if isinstance(wrt, Iterable) and not isinstance(wrt, str) else [wrt]
        positions = [self._position(choice) for choice in chosen]
        if len(set(positions)) < len(positions):
            twice = next(position for position in positions if positions.count(position) > 1)
            raise self.refusal(f"wrt lists %{self.params[twice].name_hint} twice")
        return positions

    def _position(self, choice: Any) -> int:
        everywhere = range(len(self.params))
        if isinstance(choice, Var):
            shown = f"%{choice.name_hint}"
            found = [n for n in everywhere if self.source.params[n].vid is choice.vid]
        elif isinstance(choice, str):
            shown = repr(choice)
            found = [n for n in everywhere if self.params[n].name_hint == choice]
        elif isinstance(choice, SupportsIndex) and not isinstance(choice, bool):
            index = operator.index(choice)
            shown = f"position {index}"
            found = [everywhere[index]] if -len(everywhere) <= index < len(everywhere) else []
        else:
            raise self.refusal(f"wrt: expected parameters, positions or names, got {choice!r}")
        if len(found) > 1:
            raise self.refusal(f"wrt: {len(found)} parameters are called {shown}: use a position")
        if not found:
            listed = ", ".join(f"%{param.name_hint}" for param in self.params)
            raise self.refusal(f"wrt: expected one of the parameters ({listed}), got {shown}")
        return found[0]

    def require_data(self, of: Type, role: str, remedy: str, node: Expr | None = None) -> None:
        """Refuse a type that has a part for which no derivative can be written down."""
        held = list(_held_by(of))
        for kind, what, parts in (
            (FuncType, "a function", held),
            (RefType, "a reference", held),
            (TypeVar, "a value of any type", type_post_order(of)),
        ):
            if any(isinstance(part, kind) for part in parts):
                message = f"{role} of type {describe(of)} holds {what}, which has no derivative"
                raise self.refusal(f"{message}: {remedy}", node)

    def require_tensor(self, result: Type, role: str = "the result") -> None:
        if not any(isinstance(part, TensorType) for part in _held_by(result)):
            raise self.refusal(f"{role} has no tensor to seed: its type is {describe(result)}")


def _free_among(nodes: Sequence[Expr]) -> list[Var]:
    bound = {var for node in nodes for var in binders(node)}
    return [node for node in nodes if isinstance(node, Var) and node not in bound]


def normalized(
    entry: Function, nodes: Sequence[Expr], reached: dict[str, Function]
) -> tuple[Function, dict[str, Function]]:
    """Typed functions in A-normal form, with their checkpoints marked off."""
    entry, reached = isolate_checkpoints(entry, nodes, reached)
    return normalize_function(entry), {
        name: normalize_function(function) for name, function in reached.items()
    }


def _held_by(root: Type) -> Iterator[Type]:
    """The types inside `root` and its data types' definitions, but behind no function or cell."""
    stack, seen = [root], set()
    while stack:
        top = stack.pop()
        if top in seen:
            continue
        seen.add(top)
        yield top
        if not isinstance(top, FuncType | RefType):
            stack.extend(part_types(top))
        if (header := header_of(top)) is not None:
            for constructor in definition_of(header).constructors:
                stack.extend(constructor.inputs)
