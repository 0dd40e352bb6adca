"""Operators' gradient rules as templates: asked for once per kind of call, and copied per use.

Operands and results may be nested tuples. Here they are flattened, and a position counts tensors.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from relaylite.infer import infer_local
from relaylite.ir.anf import normalize
from relaylite.ir.errors import RelayError
from relaylite.ir.expr import (
    Call,
    Constant,
    Expr,
    Function,
    If,
    Let,
    Match,
    Tuple,
    TupleGetItem,
    typed_var,
)
from relaylite.ir.let_builder import LetBuilder
from relaylite.ir.op import Op
from relaylite.ir.traversal import ATOMS, binders, children, post_order, rewrite, with_children
from relaylite.ir.types import TensorType, TupleType, Type, is_float_tensor
from relaylite.ops.registry import differentiate, has_users_rule
from relaylite.ops.shapes import broadcasts_to
from relaylite.passes.autodiff.forms import fields_of_type, fold, tuple_leaves


def unshared(atom: Expr) -> Expr:
    """`atom` for one more use. Constants are nodes, and the output shares no node."""
    if not isinstance(atom, Constant):
        return atom
    return Constant(atom.data, atom.span).known_as(atom.known_type)


def flatten(whole: Expr | None, of: Type) -> list[tuple[Expr | None, Type]]:
    """An expression for each tensor in `whole`, with its type."""

    def fields(part: tuple[Expr | None, Type]) -> list[tuple[Expr | None, Type]] | None:
        expr, part_type = part
        if not isinstance(part_type, TupleType):
            return None
        if isinstance(expr, Tuple):
            return list(zip(expr.fields, part_type.fields, strict=True))
        return [(expr and TupleGetItem(expr, n), t) for n, t in enumerate(part_type.fields)]

    return tuple_leaves((whole, of), fields)


def unflatten(tensors: Sequence[Expr], of: Type) -> Expr:
    """The opposite of `flatten`."""
    supply: Iterator[Expr] = iter(tensors)

    def combine(part: Type, fields: list[Expr]) -> Expr:
        return Tuple(fields) if isinstance(part, TupleType) else next(supply)

    return fold(of, lambda part: fields_of_type(part) or (), combine)


class Template:
    """Expressions over placeholder variables."""

    def __init__(self, roots: Sequence[Expr]) -> None:
        self._roots = roots
        whole = Tuple(roots)
        nodes = post_order(whole)
        uses = Counter(child for node in nodes for child in children(node))
        self._binders = [var for node in nodes for var in binders(node)]
        self._steps = [
            (node, children(node), uses[node] > 1)
            for node in nodes[:-1]
            if not isinstance(node, ATOMS)
        ]

    def emit(self, block: LetBuilder, atoms: Mapping[Expr, Expr]) -> list[Expr]:
        """A copy over `atoms`. What it uses twice is bound in `block`."""
        done = dict(atoms)
        renamed = {var: var.fresh() for var in self._binders}
        done.update(renamed.items())
        for node, parts, is_shared in self._steps:
            new_parts = [unshared(done.get(part, part)) for part in parts]
            new_binders = [renamed[var] for var in binders(node)] if renamed else None
            copy = with_children(node, new_parts, new_binders)
            done[node] = block.bind(copy, "t") if is_shared else copy
        return [unshared(done.get(root, root)) for root in self._roots]


class Rule:
    """The gradient of calls like `call`.

    `contributions` has an expression over `operands`, `result` and `dy` for each operand tensor
    that gets one. If the operator has no rule, `failure` says so and the expressions are unusable.
    """

    def __init__(self, call: Call) -> None:
        assert isinstance(call.op, Op)
        self.operands = [
            arg if isinstance(arg, Constant) else typed_var("x", arg.checked_type)
            for arg in call.args
        ]
        self.result_type = call.checked_type
        self.result = typed_var("y", self.result_type)
        self.dy = typed_var("dy", self.result_type)
        self.failure: RelayError | None = None
        generic = Call(call.op, self.operands, call.attrs, call.type_args).known_as(
            self.result_type
        )
        given: Sequence[Expr | None]
        try:
            given = self._over_result(differentiate(generic, self.dy), generic)
            if has_users_rule(call.op):
                self._check(call.op, given)
        except RelayError as error:
            self.failure, given = error, self.operands
        tensors = [
            tensor
            for whole, operand in zip(given, self.operands, strict=True)
            for tensor in flatten(whole, operand.checked_type)
        ]
        self.operand_types = [of for _, of in tensors]
        self.contributions = [expr if is_float_tensor(of) else None for expr, of in tensors]
        self._templates: dict[tuple[int, ...], Template] = {}

    def _over_result(self, given: Sequence[Expr | None], call: Call) -> list[Expr | None]:
        present = Tuple([expr for expr in given if expr is not None])
        whole = rewrite(present, lambda old, new: self.result if old is call else new)
        if any(isinstance(node, Let | Function | If | Match) for node in post_order(whole)):
            whole = normalize(whole)  # A template could not name a node shared under a binder.
        fields = (
            whole[n] if isinstance(whole, Tuple) else TupleGetItem(whole, n)
            for n in range(len(present))
        )
        return [None if expr is None else next(fields) for expr in given]

    def _check(self, op: Op, given: Sequence[Expr | None]) -> None:
        """A contribution of the wrong type would give a gradient of the wrong type."""
        for position, (whole, operand) in enumerate(zip(given, self.operands, strict=True)):
            if whole is None:
                continue
            place = f"the gradient of {op.name} for operand {position}"
            try:
                found = infer_local(whole)
            except RelayError as error:
                raise RelayError(f"{place} is ill-typed: {error}") from None
            if not _can_be_added(found, operand.checked_type):
                raise RelayError(f"{place}: expected {operand.checked_type}, got {found}")

    def placeholders(self, operands: Sequence[Expr], result: Expr) -> dict[Expr, Expr]:
        atoms: dict[Expr, Expr] = dict(zip(self.operands, operands, strict=True))
        atoms[self.result] = result
        return atoms

    def at(self, positions: tuple[int, ...]) -> list[Expr]:
        return [expr for n in positions if (expr := self.contributions[n]) is not None]

    def template(self, positions: tuple[int, ...]) -> Template:
        """The contributions to the operand tensors at `positions`."""
        if positions not in self._templates:
            self._templates[positions] = Template(self.at(positions))
        return self._templates[positions]


def _can_be_added(contribution: Type, adjoint: Type) -> bool:
    found, expected = (tuple_leaves(of, fields_of_type) for of in (contribution, adjoint))
    return len(found) == len(expected) and all(
        isinstance(dx, TensorType) and dx.dtype == x.dtype and broadcasts_to(dx.shape, x.shape)
        for dx, x in zip(found, expected, strict=True)
        if isinstance(x, TensorType) and is_float_tensor(x)
    )


class Rules:
    """The rules met in one run of a transform."""

    def __init__(self) -> None:
        self._known: dict[tuple[Any, ...], Rule] = {}

    def of(self, call: Call) -> Rule:
        # A rule may read a constant operand's value. Like calls may have `?` in one result only.
        operands = [arg if isinstance(arg, Constant) else arg.checked_type for arg in call.args]
        key = (call.op, call.attrs, call.checked_type, *operands)
        if key not in self._known:
            self._known[key] = Rule(call)
        return self._known[key]
