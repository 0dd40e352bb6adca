"""PartialEvaluate: runs what can be run now, and emits the rest as lets in evaluation order.

It is an interpreter over partly known values (`values`), which unfolds the calls that `unfolding`
admits. In

    let %r = ref(%x);
    let %step = fn () { ref_write(%r, tanh(ref_read(%r))) };
    let %a = %step(); let %b = %step();
    (ref_read(%r), 1 + 2)

`%x` is *unknown*, but `%r` is a known reference and `%step` a known closure. So each call is
*unfolded*: its body is evaluated in place. Reads and writes go to the *store*, the evaluator's own
table of what each reference holds. Only `tanh` needs the value of `%x`, so only it is *emitted*:

    let %x1 = tanh(%x); let %x2 = tanh(%x1); (%x2, 3)

There is no algebra, so no result changes. Unused operator calls are left for DeadCodeElimination.

Note [The store]
Unknown code cannot reach a reference that has not escaped, so its contents stay known across any
call or branch, and its writes are not emitted. It escapes when it is passed to such code, when an
emitted closure uses it, or when a branch that may not run writes it and code follows that branch.
(In continuation-passing style none does.) From then on it may be the same as any other unknown
reference, so only the very last write is remembered, until the next access, call or branch. That
suffices to merge a run of pushes onto a backpropagator into one closure. A write of an unknown
tensor is emitted at once, so that an executor still sees each `ref_write(r, add(ref_read(r), c))`
and can add in place.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import TypeVar as TypeParameter

import numpy as np

from relaylite.infer import infer_module
from relaylite.ir.errors import RelayError
from relaylite.ir.expr import (
    Call,
    Clause,
    Constant,
    Constructor,
    Expr,
    Function,
    GlobalVar,
    If,
    Let,
    Match,
    RefCreate,
    RefRead,
    RefWrite,
    Tuple,
    TupleGetItem,
    Var,
    as_expr,
)
from relaylite.ir.module import IRModule
from relaylite.ir.op import Op
from relaylite.ir.tensor import NDArray
from relaylite.ir.traversal import ATOMS, Task, children, collector_paused, rename_pattern, run
from relaylite.ir.types import Type
from relaylite.passes.framework.context import PassContext
from relaylite.passes.framework.manager import (
    ModulePass,
    is_optimizable,
    module_pass,
    register_pass,
)
from relaylite.passes.framework.typed_nodes import (
    fresh_type_params,
    has_open_size,
    is_polymorphic,
    placed,
)
from relaylite.passes.partial.source import Source, type_arguments
from relaylite.passes.partial.unfolding import DEFAULT_BUDGET, OverBudget, Unfolder
from relaylite.passes.partial.values import (
    Block,
    Closure,
    Frame,
    Record,
    Reference,
    Tensor,
    Value,
    match_pattern,
)
from relaylite.passes.simplify.precomputing import Folded, element_count, fold_call

_V = TypeParameter("_V", bound=Value)

_BUDGET_OPTION = "PartialEvaluate.budget"
PassContext.register_config(_BUDGET_OPTION, "IntImm")
#: Folding this many elements costs as much of the budget as evaluating one node.
_ELEMENTS_PER_NODE = 256


@register_pass
def PartialEvaluate() -> ModulePass:
    """`partial_evaluate` on every function. The option `PartialEvaluate.budget` bounds the work."""

    @collector_paused()
    def specialise(mod: IRModule, context: PassContext) -> IRModule:
        mod = infer_module(mod)
        sources = _sources(mod)
        evaluator = _Evaluator(sources, int(context.config.get(_BUDGET_OPTION, DEFAULT_BUDGET)))
        residuals = {}
        # The entry point has the first claim on the budget.
        for var in sorted(mod.get_global_vars(), key=lambda var: var.name_hint != "main"):
            if is_optimizable(mod[var]):
                residual = evaluator.residual(sources[var.name_hint])
                assert isinstance(residual, Function)
                residuals[var] = residual
        return mod.with_functions(residuals)

    return module_pass(specialise, 1, "PartialEval")


@collector_paused()
def partial_evaluate(
    expr: Expr, mod: IRModule | None = None, *, budget: int = DEFAULT_BUDGET
) -> Expr:
    """Resolve known operands, tuples, constructors, conditions, closures and references.

    Globals are unfolded if `mod` defines them. Needs a well-typed expression but not its types,
    and adds no annotations. Gives A-normal form with unique binders; a function stays a function
    and keeps its parameters.
    """
    source = Source(as_expr(expr))
    sources = _sources(mod) if mod is not None else {}
    return _Evaluator({**sources, None: source}, budget).residual(source)


def _sources(mod: IRModule) -> dict[str | None, Source]:
    return {var.name_hint: Source(function) for var, function in mod.functions_items()}


class _Evaluator:
    def __init__(self, sources: dict[str | None, Source], budget: int) -> None:
        self.sources = sources
        sizes = {f: size for source in sources.values() for f, size in source.sizes.items()}
        self.unfolder = Unfolder(sizes, budget)
        self.tracks_types = any(source.has_open_sizes() for source in sources.values())
        self.tails = {node for source in sources.values() for node in source.tails}
        self.has_open_size = lru_cache(maxsize=None)(has_open_size)
        self.block = Block()

    def residual(self, source: Source) -> Expr:
        self.unfolder.start_function()
        root, frame = source.root, source.frame
        while True:
            try:
                if isinstance(root, Function):
                    return run(self.emit_function(_timeless(Closure(root, frame)), is_root=True))
                return run(self.emit_block(root, frame, Block()))
            except OverBudget:
                frame.values.clear()

    # Evaluation

    def known(self, node: Expr, frame: Frame, name: str = "x") -> Value | None:
        """The value of an atom. Anything else needs `evaluate`."""
        if isinstance(node, Var):
            return frame.values.get(node) or frame.captured(node)
        if not isinstance(node, ATOMS):
            return None
        value: Value
        if isinstance(node, Constant):
            value = self.reserve(Tensor(node, name))
        elif isinstance(node, GlobalVar) and node.name_hint in self.sources:
            source = self.sources[node.name_hint]
            assert isinstance(source.root, Function)
            value = _timeless(Closure(source.root, source.frame))
            value.atom = node
        else:
            value = _timeless(Value(node))
        value.type = node.known_type
        return value

    def evaluate(self, node: Expr, frame: Frame, name: str = "x") -> Task[Value]:
        if isinstance(node, Let):
            task = self.evaluate_let(node, frame, name)
        elif isinstance(node, If):
            task = self.evaluate_if(node, frame, name)
        elif isinstance(node, Match):
            task = self.evaluate_match(node, frame, name)
        else:
            task = self.evaluate_strict(node, frame, name)
        return self.fitted(task, node, frame) if self.tracks_types else task

    def evaluate_let(self, node: Expr, frame: Frame, name: str) -> Task[Value]:
        while isinstance(node, Let):
            var, hint = node.var, node.var.name_hint
            value = self.known(node.value, frame, hint) or (
                yield self.evaluate(node.value, frame, hint)
            )
            frame.values[var] = value
            if self.tracks_types:
                yield self.bind([(var, value)], frame)
            node = node.body
        return self.known(node, frame) or (yield self.evaluate(node, frame, name))

    def evaluate_strict(self, node: Expr, frame: Frame, name: str) -> Task[Value]:
        """A node that binds no variable of this frame and evaluates all its parts."""
        if isinstance(node, Function):
            return self.reserve(Closure(node, frame, name))
        parts: list[Value] = []
        for part in children(node):
            parts.append(self.known(part, frame) or (yield self.evaluate(part, frame)))
        if isinstance(node, Call):
            return (yield from self.call(node, frame, parts[0], parts[1:], name))
        if isinstance(node, Tuple):
            return self.reserve(Record(parts, name))
        if isinstance(node, TupleGetItem):
            if isinstance(parts[0], Record):
                return parts[0].fields[node.index]
            whole = parts[0].atom or (yield self.escape(parts[0]))
            return self.emit(placed(TupleGetItem(whole, node.index), node), name)
        if isinstance(node, RefCreate):
            return self.reserve(Reference(parts[0], self.block, name))
        if isinstance(node, RefRead):
            return (yield from self.read(parts[0], name))
        if isinstance(node, RefWrite):
            yield from self.write(parts[0], parts[1])
            return self.reserve(Record((), name))
        raise RelayError(f"PartialEvaluate: expected an expression, got {type(node).__name__}")

    def evaluate_if(self, node: If, frame: Frame, name: str) -> Task[Value]:
        condition = self.known(node.cond, frame) or (yield self.evaluate(node.cond, frame))
        if isinstance(condition, Tensor):
            taken = node.true_branch if int(condition.constant.data) else node.false_branch
            return self.known(taken, frame) or (yield self.evaluate(taken, frame, name))
        atom = condition.atom or (yield self.escape(condition))
        yield from self.release_write()
        first = yield self.emit_block(node.true_branch, frame, self.arm(node, frame))
        second = yield self.emit_block(node.false_branch, frame, self.arm(node, frame))
        return self.emit(placed(If(atom, first, second), node), name)

    def evaluate_match(self, node: Match, frame: Frame, name: str) -> Task[Value]:
        data = self.known(node.data, frame) or (yield self.evaluate(node.data, frame))
        for clause in node.clauses:
            outcome = match_pattern(clause.lhs, data)
            if isinstance(outcome, list):
                yield from self.bind(outcome, frame)
                arm = clause.rhs
                return self.known(arm, frame) or (yield self.evaluate(arm, frame, name))
            if outcome:
                break
        atom = data.atom or (yield self.escape(data))
        yield from self.release_write()

        def rebind(var: Var) -> Var:
            twin = _specialised(var, frame)
            value = frame.values[var] = Value(twin)
            value.type = twin.type_annotation
            return twin

        clauses = []
        for clause in node.clauses:
            pattern = rename_pattern(clause.lhs, rebind)
            arm = yield self.emit_block(clause.rhs, frame, self.arm(node, frame))
            clauses.append(Clause(pattern, arm))
        return self.emit(placed(Match(atom, clauses, node.complete), node), name)

    def arm(self, branch: Expr, frame: Frame) -> Block:
        return Block(self.block, is_last=frame.is_last and branch in self.tails)

    # Calls

    def call(
        self, node: Call, frame: Frame, callee: Value, args: list[Value], name: str
    ) -> Task[Value]:
        head = callee.atom
        if isinstance(head, Constructor):
            return self.reserve(Record(args, name, head, frame.specialise_all(node.type_args)))
        if isinstance(head, Op):
            if (folded := self.fold(head, args, node, name)) is not None:
                return folded
        elif isinstance(callee, Closure) and self.unfolder.admits(node, callee, args):
            function = callee.function
            inner = self.unfolder.enter(callee, args, node, self.block.branches)
            inner.is_last = frame.is_last and node in self.tails
            if function.type_params:
                inner.types = inner.types | type_arguments(function, node, frame)
            yield from self.bind(list(zip(function.params, args, strict=True)), inner)
            body = function.body
            result = self.known(body, inner) or (yield self.evaluate(body, inner, name))
            self.unfolder.leave()
            return result
        atoms = []
        for value in (callee, *args):
            atoms.append(value.atom or (yield self.escape(value)))
        type_args = []
        if not isinstance(head, Op):
            yield from self.release_write()
            type_args = frame.specialise_all(node.type_args)
        return self.emit(placed(Call(atoms[0], atoms[1:], node.attrs, type_args), node), name)

    def fold(self, op: Op, args: Sequence[Value], node: Call, name: str) -> Value | None:
        operands: list[Folded] = []
        for arg in args:
            fields = arg.fields if isinstance(arg, Record) else (arg,)
            arrays = [np.asarray(f.constant.data) for f in fields if isinstance(f, Tensor)]
            if len(arrays) < len(fields):
                return None
            operands.append(tuple(arrays) if isinstance(arg, Record) else arrays[0])
        result = fold_call(op, operands, node.attrs)
        if result is None:
            return None
        self.unfolder.charge(element_count(result) // _ELEMENTS_PER_NODE)
        tensors = []
        for array in result if isinstance(result, tuple) else (result,):
            tensor = self.reserve(Tensor(Constant(NDArray(array)), name))
            tensor.type = tensor.constant.checked_type if self.tracks_types else None
            tensors.append(tensor)
        return self.reserve(Record(tensors, name)) if isinstance(result, tuple) else tensors[0]

    # The store: see Note [The store].

    def read(self, ref: Value, name: str) -> Task[Value]:
        block = self.block
        if isinstance(ref, Reference) and ref.atom is None and ref.block.body is block.body:
            return ref.contents
        if block.held_write is not None and block.held_write[0] is ref:
            return block.held_write[1]
        atom = ref.atom or (yield self.escape(ref))
        yield from self.release_write()
        return self.emit(RefRead(atom), name)

    def write(self, ref: Value, value: Value) -> Task[None]:
        block = self.block
        if isinstance(ref, Reference) and ref.atom is None and ref.block.owner is block.owner:
            block.write(ref, value)
            return
        if ref.atom is None:
            yield self.escape(ref)
        if block.held_write is not None and block.held_write[0] is not ref:
            yield from self.release_write()
        block.held_write = ref, value
        if not isinstance(value, Closure | Tensor):
            yield from self.release_write()

    def release_write(self) -> Task[None]:
        if self.block.held_write is not None:
            (ref, value), self.block.held_write = self.block.held_write, None
            assert ref.atom is not None
            self.emit(RefWrite(ref.atom, value.atom or (yield self.escape(value))))

    # Emission: see Note [Virtual values].

    def reserve(self, value: _V) -> _V:
        self.block.places.append(value)
        return value

    def emit(self, step: Expr, name: str = "x", annotation: Type | None = None) -> Value:
        value = self.reserve(Value(Var(name, annotation)))
        value.step = step
        return value

    def escape(self, value: Value) -> Task[Expr]:
        """Emit a virtual value, and with it all that it holds."""
        atom = value.atom = Var(value.name)  # first, because it may hold itself
        if isinstance(value, Tensor):
            value.step = value.constant
        elif isinstance(value, Closure):
            value.step = yield self.emit_function(value)
        elif isinstance(value, Record):
            fields = []
            for field in value.fields:
                fields.append(field.atom or (yield self.escape(field)))
            maker = value.constructor
            value.step = Call(maker, fields, None, value.type_args) if maker else Tuple(fields)
        else:
            assert isinstance(value, Reference)
            value.step = RefCreate(value.initial.atom or (yield self.escape(value.initial)))
            for contents, place, _ in value.writes:
                written = contents.atom or (yield self.escape(contents))
                place.atom, place.step = Var("x"), RefWrite(atom, written)
        return atom

    def emit_block(self, node: Expr, frame: Frame, block: Block) -> Task[Expr]:
        outer, self.block = self.block, block
        result = self.known(node, frame) or (yield self.evaluate(node, frame))
        atom = result.atom or (yield self.escape(result))
        yield from self.release_write()
        self.block = outer
        return block.finish(atom)

    def emit_function(self, closure: Closure, *, is_root: bool = False) -> Task[Function]:
        function = closure.function
        args = [Value() for _ in function.params]
        resumed = self.unfolder.resume(closure.frame)
        frame = self.unfolder.enter(closure, args)
        params, result, type_params = function.params, function.ret_type, function.type_params
        if not is_root:
            if type_params:
                fresh = fresh_type_params(type_params)
                type_params, frame.types = tuple(fresh.values()), frame.types | fresh
            params = tuple(_specialised(param, frame) for param in params)
            result = frame.specialise(result)
        for old, new, arg in zip(function.params, params, args, strict=True):
            arg.atom, arg.type = new, new.type_annotation
            frame.values[old] = arg
        body = yield self.emit_block(function.body, frame, Block())
        self.unfolder.leave(resumed + 1)
        return placed(Function(params, body, result, type_params, function.attrs), function)

    # Sizes known only at run time

    def bind(self, bindings: Sequence[tuple[Var, Value]], frame: Frame) -> Task[None]:
        for var, value in bindings:
            frame.values[var] = (yield self.fit(value, var, frame)) if self.tracks_types else value

    def fitted(self, task: Task[Value], node: Expr, frame: Frame) -> Task[Value]:
        value: Value = yield self.fit((yield task), node, frame)
        return value

    def fit(self, value: Value, node: Expr, frame: Frame) -> Task[Value]:
        """`value` at the type that `node` has in the source.

        A call or an annotation can turn a size into `Any` or back. When it is unfolded an annotated
        let must do so instead, or sizes that used to meet only at run time would not type-check.
        """
        expected = frame.specialise(node.known_type)
        actual = value.type = value.type or expected
        if actual is None or expected is None or actual == expected:
            return value
        if is_polymorphic(actual) or is_polymorphic(expected):
            return value
        if not (self.has_open_size(actual) or self.has_open_size(expected)):
            return value
        converted = self.emit(value.atom or (yield self.escape(value)), value.name, expected)
        converted.type = expected
        return converted


def _timeless(value: _V) -> _V:
    """Globals, operators and constructors are older than anything that a program makes."""
    value.age = 0
    return value


def _specialised(var: Var, frame: Frame) -> Var:
    return Var(var.name_hint, frame.specialise(var.type_annotation), var.span)
