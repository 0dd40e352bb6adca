"""Converts between the caller's plain values and the boxed ones inside a derivative.

Each conversion is one walk over a form, given what to do at a tensor. Over a data type the walk
is a local recursive function, so it needs no module.

Note [Nested data types]
A walker is written for one choice of its data type's arguments. A type such as
`Nest[A] { Last(A), Deeper(Nest[(A, A)]) }` holds ever larger arguments and would need walkers
without end. It gets one polymorphic walker instead, which takes a function to convert each type
parameter and hands larger ones to its recursive calls.
"""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import cast

from relaylite.infer.diagnostics import describe
from relaylite.ir.errors import RelayError
from relaylite.ir.expr import (
    Call,
    Clause,
    Constructor,
    Expr,
    Function,
    Match,
    PatternConstructor,
    PatternVar,
    RefCreate,
    RefRead,
    RefWrite,
    Tuple,
    TupleGetItem,
    Var,
)
from relaylite.ir.traversal import Task, run
from relaylite.ir.types import UNIT, FuncType, RefType, TensorType, TupleType, Type, TypeVar
from relaylite.ops import zeros_like
from relaylite.passes.autodiff.flow_graph import DataType
from relaylite.passes.autodiff.forms import Form, Leaf, compose, fields_of_form, tuple_leaves
from relaylite.passes.autodiff.rules import unshared
from relaylite.passes.autodiff.sweep import Tensor
from relaylite.passes.autodiff.translation import Block, Held, Translation


class Side(Enum):
    PLAIN = auto()
    BOXED = auto()
    NOTHING = auto()


@dataclass(frozen=True, eq=False)
class Walk:
    """Goes over values of the same structure, one on each of `sources`, and builds a `target`.

    `at_active` gets an atom from each. A walk that `is_derivative` puts zeros for other tensors.
    """

    sources: tuple[Side, ...]
    target: Side
    at_active: Callable[[Leaf, Sequence[Expr]], Expr]
    is_derivative: bool = False


class Boundary:
    """Emits conversions into the translation's current block."""

    def __init__(self, translation: Translation) -> None:
        self.translation = translation
        self.activity = translation.activity
        self.twins = translation.twins
        self.boxing = Walk((Side.PLAIN,), Side.BOXED, self._box)
        self.unboxing = Walk((Side.BOXED,), Side.PLAIN, lambda _, box: TupleGetItem(box[0], 0))
        #: For each type parameter of a polymorphic walker: its walk, and the function for it.
        self._converters: dict[Form, tuple[Walk, Var]] = {}
        self._borrowed: list[tuple[Expr, Expr, Form]] = []

    def _box(self, leaf: Leaf, atoms: Sequence[Expr]) -> Expr:
        return self.translation.box(Tensor(atoms[0]), leaf)

    def convert(self, walk: Walk, form: Form, *atoms: Expr) -> Expr:
        return run(self._convert(walk, form, atoms))

    def run_entry(self, boxed: dict[int, Expr]) -> tuple[list[Expr], Expr]:
        """Emit the entry's body, and give its boxed inputs and result. `boxed` holds, by
        position, the inputs that are converted already."""
        translation, activity = self.translation, self.activity
        program, inputs = activity.program, []
        for position, (var, form) in enumerate(zip(program.inputs, activity.inputs, strict=True)):
            outer = program.outer[position]
            inputs.append(boxed.get(position) or self.convert(self.boxing, form, outer))
            translation.values[var] = Held(inputs[-1], form)
        result = translation.pack(run(translation.steps(program.entry.body)), activity.output)
        for outer_ref, inner_ref, contents in self._borrowed:
            final = self.convert(self.unboxing, contents, self._bind(RefRead(inner_ref)))
            self._bind(RefWrite(outer_ref, final))
        return inputs, result

    def _bind(self, value: Expr) -> Expr:
        return self.translation.block.atom(value)

    def _type(self, side: Side, form: Form) -> Type:
        if side is Side.NOTHING:
            return UNIT
        return self.twins.type_of(form) if side is Side.BOXED else form.type

    def _constructor(self, side: Side, original: Constructor) -> Constructor:
        return self.twins.constructor(original) if side is Side.BOXED else original

    def _convert(self, walk: Walk, form: Form, atoms: Sequence[Expr]) -> Task[Expr]:
        atoms = [unshared(atom) for atom in atoms]
        if isinstance(form, Leaf) and form.active:
            return self._bind(walk.at_active(form, atoms))
        if form in self._converters:
            served, converter = self._converters[form]
            if served is not walk:
                raise self._refusal(form, "a function inside a nested data type takes it")
            return self._bind(Call(converter, atoms))
        is_code = isinstance(form.type, FuncType | RefType)
        has_changed = self.twins.type_of(form) is not form.type
        if walk.target is Side.NOTHING and (is_code or not has_changed):
            return self._bind(Tuple([]))
        if not has_changed and (is_code or not walk.is_derivative):
            return atoms[0]
        if isinstance(form.type, TensorType):
            return self._bind(zeros_like(atoms[0]))
        if isinstance(form.type, TupleType):
            fields = []
            for index, part in enumerate(form.parts):
                inner = [self._bind(TupleGetItem(atom, index)) for atom in atoms]
                fields.append((yield self._convert(walk, part, inner)))
            return self._bind(Tuple(() if walk.target is Side.NOTHING else fields))
        if is_code:
            inward = walk.target is Side.BOXED
            adapt = self._reference if isinstance(form.type, RefType) else self._wrapper
            return (yield from adapt(form, atoms[0], inward))
        data_type = self.activity.data_type(form.type)
        if data_type is None:
            return atoms[0]
        if self.activity.is_nested(data_type):
            return (yield from self._walk_nested(walk, form, data_type, atoms))
        key = (walk, form.type, self.twins.type_of(form))
        walker = self.translation.recall(key) or (yield self._walker(key, walk, form, data_type))
        return self._bind(Call(walker, atoms))

    def _wrapper(self, form: Form, function: Expr, inward: bool) -> Task[Expr]:
        assert isinstance(form.type, FuncType)
        same, opposite = (self.boxing, self.unboxing) if inward else (self.unboxing, self.boxing)
        translation = self.translation
        outer, translation.block = translation.block, Block()
        params, args = [], []
        for part in form.parts[:-1]:
            params.append(Var("a", self._type(same.target, part)))
            args.append((yield self._convert(opposite, part, params[-1:])))
        result = yield self._convert(same, form.parts[-1], [self._bind(Call(function, args))])
        body, translation.block = translation.block.finish(result), outer
        result_type = self._type(same.target, form.parts[-1])
        return self._bind(Function(params, body, result_type, form.type.type_params))

    def _reference(self, form: Form, ref: Expr, inward: bool) -> Task[Expr]:
        """A copy of the cell, which is sound if nothing else can reach the original."""
        edge = [*self.activity.inputs, self.activity.output]
        others = [part for part in self.activity.within(edge) if part is not form]
        direct = any(form in tuple_leaves(part, fields_of_form) for part in edge)
        if not direct or any(isinstance(x.type, FuncType) or x.type is form.type for x in others):
            raise self._refusal(form, "the caller may reach it in more than one way")
        walk = self.boxing if inward else self.unboxing
        contents = yield self._convert(walk, form.parts[0], [self._bind(RefRead(ref))])
        copy = self._bind(RefCreate(contents))
        if inward:
            self._borrowed.append((ref, copy, form.parts[0]))
        return copy

    def _walker(
        self, key: Hashable, walk: Walk, form: Form, data_type: DataType, *, generic: bool = False
    ) -> Task[Expr]:
        """Define the walker for `form`, whose parts are type parameters if it is `generic`."""
        walker = Var(f"walk_{data_type.data.header.name_hint}")
        self.translation.remember(key, walker)
        variables = form.parts if generic else ()
        converters = [Var("convert", self._signature(walk, part)) for part in variables]
        for part, converter in zip(variables, converters, strict=True):
            self._converters[part] = walk, converter
        params = self._params(walk, form)
        clauses = []
        for constructor in data_type.data.constructors:
            clauses.append((yield self._clause(walk, form, constructor, params)))
        function = Function(
            [*converters, *params],
            Match(params[0], clauses),
            self._type(walk.target, form),
            cast(list[TypeVar], self._both_types(variables)),
        )
        return self.translation.block.let(walker, function)

    def _walk_nested(
        self, walk: Walk, form: Form, data_type: DataType, atoms: Sequence[Expr]
    ) -> Task[Expr]:
        """See Note [Nested data types]."""
        translation, key = self.translation, (walk, data_type)
        walker = translation.recall(key)
        if walker is None:
            generic = compose(form.type, list(map(self.twins.variable, data_type.data.type_vars)))
            walker = yield self._walker(key, walk, generic, data_type, generic=True)
        converters = []
        for part in form.parts:
            outer, translation.block = translation.block, Block()
            params = self._params(walk, part)
            result = yield self._convert(walk, part, params)
            body, translation.block = translation.block.finish(result), outer
            converters.append(self._bind(Function(params, body, self._type(walk.target, part))))
        type_args = self._both_types(form.parts)
        return self._bind(Call(walker, [*converters, *atoms], type_args=type_args))

    def _params(self, walk: Walk, form: Form) -> list[Var]:
        return [Var("a", self._type(side, form)) for side in walk.sources]

    def _signature(self, walk: Walk, form: Form) -> FuncType:
        *sources, target = (self._type(side, form) for side in (*walk.sources, walk.target))
        return FuncType(sources, target)

    def _both_types(self, forms: Sequence[Form]) -> list[Type]:
        return [self._type(side, form) for side in (Side.PLAIN, Side.BOXED) for form in forms]

    def _clause(
        self, walk: Walk, form: Form, constructor: Constructor, params: Sequence[Var]
    ) -> Task[Clause]:
        translation = self.translation
        outer, translation.block = translation.block, Block()
        parts = self.activity.fields(constructor, form)
        names = [[Var("x") for _ in parts] for _ in params]
        fields = []
        for part, *atoms in zip(parts, *names, strict=True):
            fields.append((yield self._convert(walk, part, atoms)))
        result: Expr = Tuple([])
        if walk.target is not Side.NOTHING:
            result = Call(self._constructor(walk.target, constructor), fields)
        body, translation.block = translation.block.finish(result), outer
        first, *others = (
            PatternConstructor(self._constructor(side, constructor), map(PatternVar, bound))
            for side, bound in zip(walk.sources, names, strict=True)
        )
        # A tangent or cotangent of another structure fails this match.
        for param, pattern in zip(params[1:], others, strict=True):
            body = Match(param, [Clause(pattern, body)], complete=False)
        return Clause(first, body)

    def _refusal(self, form: Form, reason: str) -> RelayError:
        return self.activity.program.refusal(
            f"a derivative passes through a parameter or result of type {describe(form.type)}, "
            f"and {reason}: pass the contents instead"
        )
