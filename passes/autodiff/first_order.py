"""Reverse mode as straight-line code without references.

The program is run on symbols. Calls, closures, references, constructors and conditions that
depend on constants alone are all resolved, and only operator calls are emitted. The trace of
those is then swept backward.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from relaylite.ir.errors import RelayError
from relaylite.ir.expr import (
    Call,
    Constant,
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
from relaylite.ir.types import TensorType, TupleType, Type, is_float_tensor
from relaylite.ops import evaluate, ones_like
from relaylite.passes.autodiff.checkpoints import is_recomputed
from relaylite.passes.autodiff.forms import fields_of_type, fold, tuple_leaves
from relaylite.passes.autodiff.program import Program
from relaylite.passes.autodiff.rules import Rules, unflatten, unshared
from relaylite.passes.autodiff.sweep import Step, Sweep, Tensor

#: Calls may nest this deep. Recursion that goes on longer is taken to be endless.
_DEPTH_LIMIT = 250_000


class _Frame:
    """The variables of one call."""

    __slots__ = ("values", "parent")

    def __init__(self, parent: "_Frame | None") -> None:
        self.values: dict[Expr, _Value] = {}
        self.parent = parent


@dataclass(eq=False)
class _Closure:
    function: Function
    frame: _Frame | None


@dataclass(eq=False)
class _Cell:
    contents: "_Value"


@dataclass(eq=False)
class _Compound:
    """A tuple, or with a constructor a value of a data type."""

    fields: Sequence["_Value"]
    constructor: Constructor | None = None


#: An `Expr` is a global, a constructor, or an input that is no tensor and so cannot be opened.
_Value = Tensor | _Compound | _Closure | _Cell | Expr


class _Checkpoint(NamedTuple):
    closure: _Closure
    outputs: Sequence[Tensor]


def first_order(program: Program) -> Function:
    """The value and the gradients, with every tensor of the result seeded with ones."""
    program.require_tensor(program.result_type)
    tracer = Tracer(program)
    result = tracer.run_entry()
    value = tracer.reify(result)
    for tensor in tensors_in(result):
        tracer.seed(tensor, ones_like(unshared(tensor.value)))
    gradients = tracer.gradients()
    body = tracer.block.finish(Tuple([value, Tuple(gradients)]))
    return program.function([], body, TupleType([program.result_type, program.gradient_type]))


def _fields(value: _Value) -> Sequence[_Value] | None:
    return value.fields if isinstance(value, _Compound) else None


def tensors_in(value: _Value) -> list[Tensor]:
    return [part for part in tuple_leaves(value, _fields) if isinstance(part, Tensor)]


class Tracer:
    """`varied` holds the tensors that depend on a differentiated parameter."""

    def __init__(self, program: Program) -> None:
        self.program = program
        self.block = LetBuilder()
        self.varied: set[Tensor] = set()
        self._sweep = Sweep(self.block)
        self._rules = Rules()
        self._trace: list[tuple[Call, Step] | _Checkpoint] = []
        self._inputs: list[_Value] = []
        self._depth = 0
        #: The calls behind tensors that depend on constants alone, and the values asked for.
        self._foldable: dict[Tensor, tuple[Call, Sequence[_Value], Sequence[Tensor]]] = {}
        self._folded: dict[Tensor, Any] = {}

    def run_entry(self) -> _Value:
        program, frame = self.program, _Frame(None)
        for var, outer in zip(program.inputs, program.outer, strict=True):
            self._inputs.append(self._open(outer, var.checked_type))
            frame.values[var] = self._inputs[-1]
        for position in program.wrt:
            param = program.inputs[position]
            types = tuple_leaves(param.checked_type, fields_of_type)
            if not all(isinstance(part, TensorType) for part in types):
                raise self._run_time(param, f"the structure of %{param.name_hint}")
            self._vary(tensors_in(self._inputs[position]), param.checked_type)
        return run(self._block(program.entry.body, frame))

    def _vary(self, tensors: Sequence[Tensor], of: Type) -> None:
        types = tuple_leaves(of, fields_of_type)
        self.varied.update(x for x, t in zip(tensors, types, strict=True) if is_float_tensor(t))

    def _run_time(self, node: Expr, what: str) -> RelayError:
        return self.program.refusal(
            f"{what} is known only at run time, and first_order mode allows no such control "
            'flow: use mode="higher_order"',
            node,
        )

    # Backward

    def seed(self, tensor: Tensor, adjoint: Expr) -> None:
        if tensor in self._sweep.adjoints:
            self._sweep.accumulate(tensor, adjoint)
        elif tensor in self.varied:
            self._sweep.assign(tensor, adjoint)

    def gradients(self) -> list[Expr]:
        adjoints = self._sweep.adjoints
        while self._trace:
            entry = self._trace.pop()
            if isinstance(entry, _Checkpoint):
                self._recompute(entry)
            elif any(output in adjoints for output in entry[1].outputs):
                call, step = entry
                if step.rule.failure is not None:
                    raise self.program.refusal(str(step.rule.failure), call)
                self._sweep.back(step)
        return [
            unflatten(
                [self._sweep.adjoint(tensor) for tensor in tensors_in(self._inputs[position])],
                self.program.inputs[position].checked_type,
            )
            for position in self.program.wrt
        ]

    def _recompute(self, checkpoint: _Checkpoint) -> None:
        adjoints = self._sweep.adjoints
        if any(output in adjoints for output in checkpoint.outputs):
            again = tensors_in(run(self._enter(checkpoint.closure, [])))
            for output, tensor in zip(checkpoint.outputs, again, strict=True):
                if output in adjoints:
                    self.seed(tensor, adjoints[output])

    # Values

    def _open(self, atom: Expr, of: Type) -> _Value:
        def expand(part: tuple[Expr, Type]) -> list[tuple[Expr, Type]]:
            fields = enumerate(fields_of_type(part[1]) or ())
            return [(self.block.bind(TupleGetItem(part[0], n)), t) for n, t in fields]

        def combine(part: tuple[Expr, Type], fields: list[_Value]) -> _Value:
            if isinstance(part[1], TupleType):
                return _Compound(fields)
            return Tensor(part[0]) if isinstance(part[1], TensorType) else part[0]

        return fold((atom, of), expand, combine)

    def reify(self, root: _Value) -> Expr:
        """An atom for `root`."""

        def combine(value: _Value, fields: list[Expr]) -> Expr:
            if isinstance(value, Tensor):
                return unshared(value.value)
            if isinstance(value, _Compound):
                maker = value.constructor
                return self.block.bind(Call(maker, fields) if maker else Tuple(fields))
            if isinstance(value, Expr):
                return value
            raise self._run_time(self.program.entry, "the use of a returned closure or reference")

        return fold(root, lambda value: _fields(value) or (), combine)

    def _is_constant(self, tensor: Tensor) -> bool:
        return isinstance(tensor.value, Constant) or tensor in self._foldable

    def _constant(self, value: _Value) -> Task[Any]:
        if isinstance(value, _Compound):
            fields = []
            for field in value.fields:
                fields.append((yield self._constant(field)))
            return tuple(fields)
        assert isinstance(value, Tensor)
        if isinstance(value.value, Constant):
            return value.value.data.numpy()
        if value not in self._folded:
            call, operands, outputs = self._foldable[value]
            assert isinstance(call.op, Op)
            result = evaluate(call.op, (yield self._constant(_Compound(operands))), call.attrs)
            arrays = tuple_leaves(result, lambda x: x if isinstance(x, tuple) else None)
            self._folded.update(zip(outputs, arrays, strict=True))
        return self._folded[value]

    # Forward

    def _atom(self, atom: Expr, frame: _Frame) -> _Value:
        if not isinstance(atom, Var):
            return Tensor(atom) if isinstance(atom, Constant) else atom
        passed = []
        while atom not in frame.values:
            passed.append(frame)
            assert frame.parent is not None
            frame = frame.parent
        for inner in passed:
            inner.values[atom] = frame.values[atom]
        return frame.values[atom]

    def _block(self, node: Expr, frame: _Frame) -> Task[_Value]:
        while isinstance(node, Let):
            step = node.value
            if isinstance(step, If | Match):
                value = yield self._block(self._branch(step, frame), frame)
            elif not isinstance(step, Call):
                value = self._step(step, frame)
            else:
                args = [self._atom(arg, frame) for arg in step.args]
                if isinstance(step.op, Op):
                    value = self._operator(node.var, step, args)
                else:
                    value = yield self._call(step, self._atom(step.op, frame), args)
            frame.values[node.var] = value
            node = node.body
        return self._atom(node, frame)

    def _step(self, step: Expr, frame: _Frame) -> _Value:
        if isinstance(step, Function):
            return _Closure(step, frame)
        if isinstance(step, Tuple):
            return _Compound([self._atom(field, frame) for field in step.fields])
        if isinstance(step, TupleGetItem):
            whole = self._atom(step.tuple_value, frame)
            assert isinstance(whole, _Compound)
            return whole.fields[step.index]
        if isinstance(step, RefCreate):
            return _Cell(self._atom(step.value, frame))
        if not isinstance(step, RefRead | RefWrite):
            return self._atom(step, frame)
        cell = self._atom(step.ref, frame)
        if not isinstance(cell, _Cell):
            raise self._run_time(step, "this reference")
        if isinstance(step, RefRead):
            return cell.contents
        cell.contents = self._atom(step.value, frame)
        return _Compound([])

    def _branch(self, step: If | Match, frame: _Frame) -> Expr:
        if isinstance(step, If):
            cond = self._atom(step.cond, frame)
            if not (isinstance(cond, Tensor) and self._is_constant(cond)):
                raise self._run_time(step, "the condition of this if")
            return step.true_branch if run(self._constant(cond)) else step.false_branch
        data = self._atom(step.data, frame)
        for clause in step.clauses:
            if self._matches(step, clause.lhs, data, frame):
                return clause.rhs
        raise self.program.refusal("no clause of this match fits its data", step)

    def _matches(self, match: Match, root: Pattern, data: _Value, frame: _Frame) -> bool:
        stack = [(root, data)]
        while stack:
            pattern, value = stack.pop()
            if isinstance(pattern, PatternVar):
                frame.values[pattern.var] = value
            elif isinstance(pattern, PatternTuple | PatternConstructor):
                if not isinstance(value, _Compound):
                    raise self._run_time(match, "the data of this match")
                if isinstance(pattern, PatternConstructor):
                    assert value.constructor is not None
                    if pattern.constructor.name_hint != value.constructor.name_hint:
                        return False
                stack += zip(pattern.patterns, value.fields, strict=True)
        return True

    def _call(self, call: Call, callee: _Value, args: Sequence[_Value]) -> Task[_Value]:
        if isinstance(callee, Constructor):
            return _Compound(args, callee)
        if isinstance(callee, GlobalVar):
            callee = _Closure(self.program.globals[callee.name_hint], None)
        if not isinstance(callee, _Closure):
            raise self._run_time(call, "the function called here")
        if self._depth >= _DEPTH_LIMIT:
            raise self._run_time(call, f"the end of this recursion, over {_DEPTH_LIMIT} deep,")
        start = len(self._trace)
        result: _Value = yield self._enter(callee, args)
        if not is_recomputed(callee.function):
            return result
        del self._trace[start:]
        tensors = tensors_in(result)
        kept = [Tensor(x.value) if x in self.varied else x for x in tensors]
        self.varied.update(new for new, old in zip(kept, tensors, strict=True) if new is not old)
        self._trace.append(_Checkpoint(callee, kept))
        supply = iter(kept)

        def combine(part: _Value, fields: list[_Value]) -> _Value:
            return _Compound(fields) if isinstance(part, _Compound) else next(supply)

        return fold(result, lambda part: _fields(part) or (), combine)

    def _enter(self, closure: _Closure, args: Sequence[_Value]) -> Task[_Value]:
        frame = _Frame(closure.frame)
        frame.values.update(zip(closure.function.params, args, strict=True))
        self._depth += 1
        result: _Value = yield self._block(closure.function.body, frame)
        self._depth -= 1
        return result

    def _operator(self, var: Var, call: Call, args: Sequence[_Value]) -> _Value:
        assert isinstance(call.op, Op)
        operands = [self.reify(arg) for arg in args]
        emitted = Call(call.op, operands, call.attrs, span=call.span)
        emitted.origin = call.origin
        atom = self.block.bind(emitted.known_as(call.known_type), var.name_hint)
        result = self._open(atom, call.checked_type)
        given, outputs = tensors_in(_Compound(args)), tensors_in(result)
        if not self.varied.isdisjoint(given):
            rule = self._rules.of(call)
            inputs = {
                position: tensor
                for position, tensor in enumerate(given)
                if tensor in self.varied and rule.contributions[position] is not None
            }
            if inputs:
                self._vary(outputs, call.checked_type)
                self._trace.append((call, Step(rule, operands, atom, inputs, outputs)))
        elif all(map(self._is_constant, given)) and not call.op.is_stateful:
            self._foldable.update(dict.fromkeys(outputs, (call, args, outputs)))
        return result
