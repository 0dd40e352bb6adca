"""Rewrites a program so that each active tensor carries its derivative.

An active tensor that is passed, stored or returned is a box: `(value, derivative)`, or
`(value, derivative, flag)`. Everything else keeps its shape. Tuples and boxes stay virtual until
something needs them whole. What a derivative is, and what an operator does, is up to the mode.
"""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterator, Sequence
from typing import Any

from relaylite.ir.expr import (
    Call,
    Clause,
    Constructor,
    Expr,
    Function,
    GlobalVar,
    If,
    Let,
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
from relaylite.ir.let_builder import LetBuilder
from relaylite.ir.op import Op
from relaylite.ir.traversal import Task, run
from relaylite.ir.type_traversal import substitute_type
from relaylite.ir.types import FuncType, TensorType, TupleType, Type
from relaylite.passes.autodiff.activity import Activity
from relaylite.passes.autodiff.flow_graph import Body, Operation
from relaylite.passes.autodiff.forms import Form, Leaf, Vast, fields_of_form, fold, tuple_leaves
from relaylite.passes.autodiff.rules import unshared
from relaylite.passes.autodiff.sweep import Step, Tensor
from relaylite.passes.autodiff.twins import Twins
from relaylite.passes.framework.typed_nodes import fresh_type_params


class Block(LetBuilder):
    """While a block `is_open`, code that is being emitted can see its variables."""

    __slots__ = ("is_open",)

    def __init__(self) -> None:
        super().__init__()
        self.is_open = True

    def finish(self, result: Expr) -> Expr:
        self.is_open = False
        return super().finish(result)


class Held:
    """An atom of the output, represented as `form` says."""

    __slots__ = ("atom", "form")

    def __init__(self, atom: Expr, form: Form) -> None:
        self.atom = atom
        self.form = form


class Fields:
    """A tuple that has not been built."""

    __slots__ = ("values",)

    def __init__(self, values: Sequence["Value"]) -> None:
        self.values = values


#: What a variable of the source stands for. A `Tensor` is a box that has not been built.
Value = Held | Fields | Tensor


class Translation(ABC):
    def __init__(self, activity: Activity, twins: Twins) -> None:
        self.activity = activity
        self.twins = twins
        self.block = Block()
        self.body = activity.entry
        self.values: dict[Expr, Value] = {}
        self._remembered: dict[Hashable, tuple[Any, Block]] = {}

    # What a mode provides

    @abstractmethod
    def box(self, tensor: Tensor, leaf: Leaf) -> Expr:
        """The box for an active `leaf`. `tensor` may lack a derivative or a flag."""

    @abstractmethod
    def differentiate(self, operation: Operation, step: Step) -> None:
        """Give `step.outputs` their derivatives."""

    def leave(self) -> None:  # noqa: B027
        """Control is about to leave straight-line code."""

    def context_params(self, body: Body) -> list[Var]:
        """What the twin of `body` takes ahead of its own parameters."""
        return []

    def context_args(self, body: Body) -> list[Expr]:
        return []

    # Values

    def recall(self, key: Hashable) -> Any:
        found, block = self._remembered.get(key, (None, self.block))
        return found if block.is_open else None

    def remember(self, key: Hashable, found: Any) -> None:
        self._remembered[key] = found, self.block

    def field(self, value: Value, index: int) -> Value:
        if isinstance(value, Fields):
            return value.values[index]
        assert isinstance(value, Held)
        found: Held | None = self.recall((value, index))
        if found is None:
            found = Held(self.block.bind(TupleGetItem(value.atom, index)), value.form.parts[index])
            self.remember((value, index), found)
        return found

    def fields(self, value: Value) -> Sequence[Value] | None:
        """The fields of `value`, or None if it is no tuple."""
        if isinstance(value, Fields):
            return value.values
        if isinstance(value, Held) and isinstance(value.form.type, TupleType):
            return [self.field(value, index) for index in range(len(value.form.parts))]
        return None

    def tensors(self, value: Value) -> list[Value]:
        """What `value`, a tensor or nested tuples of them, holds."""
        return tuple_leaves(value, self.fields)

    def unbox(self, value: Value) -> Tensor:
        if isinstance(value, Tensor):
            return value
        assert isinstance(value, Held)
        leaf = value.form
        if not (isinstance(leaf, Leaf) and leaf.active):
            return Tensor(value.atom)
        found: Tensor | None = self.recall(value)
        if found is None:
            names = ("x", "dx", "flag") if leaf.flagged else ("x", "dx")
            found = Tensor(
                *(self.block.bind(TupleGetItem(value.atom, n), x) for n, x in enumerate(names))
            )
            self.remember(value, found)
        return found

    def pack(self, root: Value, form: Form | None) -> Expr:
        """An atom for `root`, represented as `form` says, or without derivatives if it is None."""
        represent = self.twins.type_of

        def fits(value: Value, target: Form | None) -> bool:
            if not isinstance(value, Held):
                return False
            if not isinstance(value.form.type, TensorType | TupleType):
                return True
            return represent(value.form) is (represent(target) if target else value.form.type)

        def expand(pair: tuple[Value, Form | None]) -> list[tuple[Value, Form | None]]:
            value, target = pair
            fields = (not fits(*pair) and self.fields(value)) or ()
            parts = target.parts if target and target.parts else [None] * len(fields)
            return list(zip(fields, parts, strict=False))

        def combine(pair: tuple[Value, Form | None], fields: list[Expr]) -> Expr:
            value, target = pair
            if fields or isinstance(value, Fields):
                return self.block.bind(Tuple(fields))
            if isinstance(value, Held) and fits(*pair):
                return unshared(value.atom)
            if isinstance(target, Leaf) and target.active:
                return self.block.bind(self.box(self.unbox(value), target), "box")
            return unshared(self.unbox(value).value)

        if isinstance(root, Held) and fits(root, form):
            return unshared(root.atom)
        key = (root, form and represent(form))
        found: Expr | None = self.recall(key)
        if found is None:
            found = fold((root, form), expand, combine)
            self.remember(key, found)
        return unshared(found)

    def assemble(self, form: Form, tensors: Sequence[Value]) -> Value:
        """Nested tuples like `form` over `tensors`."""
        supply: Iterator[Value] = iter(tensors)

        def combine(part: Form, fields: list[Value]) -> Value:
            return Fields(fields) if isinstance(part.type, TupleType) else next(supply)

        return fold(form, lambda part: fields_of_form(part) or (), combine)

    # Definitions

    def translate_globals(self) -> None:
        """Write the twin of each global that has changed."""
        entry_values = self.values
        for name, body in self.activity.globals.items():
            if body.changed:
                self.body, self.values = body, {}
                context = self.context_params(body)
                self.twins.define(name, run(self._function(body.function, body.form, context)))
        self.body, self.values = self.activity.entry, entry_values

    def _function(self, source: Function, form: Form, context: Sequence[Var]) -> Task[Function]:
        params = list(context)
        for param, param_form in zip(source.params, form.parts, strict=False):
            params.append(Var(param.name_hint, self.twins.type_of(param_form)))
            self.values[param] = Held(params[-1], param_form)
        body = yield self._nested_block(source.body, form.parts[-1])
        return Function(params, body, self.twins.type_of(form.parts[-1]), source.type_params)

    def _global_value(self, var: GlobalVar) -> Held:
        body = self.activity.globals[var.name_hint]
        twin: Expr = self.twins.global_var(var)
        if context := self.context_args(body):
            signature = self.twins.type_of(body.form)
            assert isinstance(signature, FuncType)
            renamed = fresh_type_params(signature.type_params)
            params = [Var("a", substitute_type(t, renamed)) for t in signature.arg_types]
            call = Call(twin, [*context, *params], type_args=renamed.values())
            result = substitute_type(signature.ret_type, renamed)
            twin = self.block.bind(Function(params, call, result, renamed.values()), "f")
        return Held(twin, body.form)

    # Expressions

    def value_of(self, atom: Expr) -> Value:
        if isinstance(atom, Var):
            return self.values[atom]
        if isinstance(atom, GlobalVar):
            return self._global_value(atom)
        if isinstance(atom, Constructor):
            return Held(self.twins.constructor(atom), self.activity.constructor_form(atom))
        return Held(atom, Form(atom.checked_type))

    def steps(self, node: Expr) -> Task[Value]:
        """Emit a block's bindings into the current block, and give its result."""
        while isinstance(node, Let):
            var, step = node.var, node.value
            form = self.body.forms[var]
            if isinstance(step, Function):
                name = Var(var.name_hint)
                self.values[var] = value = Held(name, form)
                self.block.let(name, (yield self._function(step, form, ())))
                self._declare(var, value)
            elif isinstance(step, If | Match):
                self._declare(var, self._emit(var, step, (yield self._branches(step, form))))
            else:
                self._declare(var, self.step(var, step))
            node = node.body
        return self.value_of(node)

    def _nested_block(self, node: Expr, form: Form, bound: Sequence[Var] = ()) -> Task[Expr]:
        outer, self.block = self.block, Block()
        for var in bound:
            self._declare(var, self.values[var])
        result = self.pack((yield self.steps(node)), form)
        self.leave()
        block, self.block = self.block, outer
        return block.finish(result)

    def _declare(self, var: Var, value: Value) -> None:
        if (form := self.body.casts.get(var)) is not None:
            declared = Var(var.name_hint, self.twins.type_of(form))
            value = Held(self.block.let(declared, self.pack(value, form)), form)
        self.values[var] = value

    def _emit(self, var: Var, source: Expr, step: Expr) -> Held:
        step.span, step.origin = source.span, source.origin
        return Held(self.block.let(Var(var.name_hint), step), self.body.forms[var])

    def _branches(self, step: If | Match, form: Form) -> Task[Expr]:
        self.leave()
        if isinstance(step, If):
            cond = self.pack(self.value_of(step.cond), None)
            taken = yield self._nested_block(step.true_branch, form)
            return If(cond, taken, (yield self._nested_block(step.false_branch, form)))
        data = self.pack(self.value_of(step.data), self.body.subjects[step])
        clauses = []
        for clause in step.clauses:
            pattern, bound = self._pattern(clause.lhs)
            clauses.append(Clause(pattern, (yield self._nested_block(clause.rhs, form, bound))))
        return Match(data, clauses, step.complete)

    def _pattern(self, root: Pattern) -> tuple[Pattern, list[Var]]:
        bound: list[Var] = []

        def expand(pattern: Pattern) -> Sequence[Pattern]:
            compound = isinstance(pattern, PatternTuple | PatternConstructor)
            return pattern.patterns if compound else ()  # type: ignore[attr-defined]

        def combine(pattern: Pattern, fields: list[Pattern]) -> Pattern:
            if isinstance(pattern, PatternConstructor):
                return PatternConstructor(self.twins.constructor(pattern.constructor), fields)
            if isinstance(pattern, PatternVar):
                name = Var(pattern.var.name_hint)
                self.values[pattern.var] = Held(name, self.body.forms[pattern.var])
                bound.append(pattern.var)
                return PatternVar(name)
            return PatternTuple(fields) if isinstance(pattern, PatternTuple) else pattern

        return fold(root, expand, combine), bound

    def step(self, var: Var, step: Expr) -> Value:
        if isinstance(step, Call):
            return self._operator(var, step) if isinstance(step.op, Op) else self._call(var, step)
        if isinstance(step, Tuple):
            whole = Fields([self.value_of(field) for field in step.fields])
            form = self.body.forms[var]
            return Held(self.pack(whole, form), form) if isinstance(form, Vast) else whole
        if isinstance(step, TupleGetItem):
            return self.field(self.value_of(step.tuple_value), step.index)
        if isinstance(step, RefCreate):
            contents = self.pack(self.value_of(step.value), self.body.forms[var].parts[0])
            return self._emit(var, step, RefCreate(contents))
        if not isinstance(step, RefRead | RefWrite):
            return self.value_of(step)
        ref = self.value_of(step.ref)
        assert isinstance(ref, Held)
        if isinstance(step, RefRead):
            return self._emit(var, step, RefRead(ref.atom))
        contents = self.pack(self.value_of(step.value), ref.form.parts[0])
        return self._emit(var, step, RefWrite(ref.atom, contents))

    def _call(self, var: Var, call: Call) -> Value:
        args: list[Expr] = []
        if isinstance(call.op, GlobalVar):
            callee: Expr = self.twins.global_var(call.op)
            args += self.context_args(self.activity.globals[call.op.name_hint])
        elif isinstance(call.op, Constructor):
            callee = self.twins.constructor(call.op)
        else:
            callee = self.pack(self.value_of(call.op), None)
        for arg, form in zip(call.args, self.body.subjects[call].parts, strict=False):
            args.append(self.pack(self.value_of(arg), form))
        if not isinstance(call.op, Constructor):
            self.leave()
        type_args: list[Type] = [self.twins.type_of(t) for t in self.body.type_args.get(call, ())]
        return self._emit(var, call, Call(callee, args, call.attrs, type_args))

    def _operator(self, var: Var, call: Call) -> Value:
        values = [self.value_of(arg) for arg in call.args]
        operands = [self.pack(value, None) for value in values]
        result = self._emit(var, call, Call(call.op, operands, call.attrs))
        operation = self.body.operations[call]
        if not operation.active:
            return result
        assert operation.rule is not None
        given = self.tensors(Fields(values))
        inputs = {
            position: self.unbox(given[position])
            for position, leaf in enumerate(operation.inputs)
            if leaf is not None and leaf.active
        }
        outputs = [Tensor(part.atom) for part in self.tensors(result) if isinstance(part, Held)]
        self.differentiate(operation, Step(operation.rule, operands, result.atom, inputs, outputs))
        return self.assemble(result.form, outputs)
