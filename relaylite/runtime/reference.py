"""The reference evaluator: the slow, obvious definition of what a program means.

It steps through A-normal form with an explicit stack, so recursion is bounded by `max_depth` and
not by Python, and a call in tail position takes no room. Each tensor is checked against the type
of the variable that receives it, which is where a wrong-sized `Any` is caught.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from relaylite.infer.diagnostics import describe
from relaylite.ir.anf import normalize_function
from relaylite.ir.errors import ArgumentError, ExecutionError, OperandError, Raised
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
from relaylite.ir.module import IRModule
from relaylite.ir.op import Op
from relaylite.ir.tensor import Array, NDArray
from relaylite.ir.traversal import Task, binders, children, collector_paused, run
from relaylite.ir.types import RefType, TensorType, Type
from relaylite.ops import evaluate
from relaylite.runtime.arguments import as_tensor, describe_value, shape_fits
from relaylite.runtime.calling import Callee, Convention
from relaylite.runtime.crossing import Crossing, Place
from relaylite.runtime.faults import MAX_FRAMES, Frame, fault
from relaylite.runtime.forms import ANY_FUNCTION, UNTYPED, Case, Form, ReferenceForm, TensorForm
from relaylite.runtime.values import ADT, Closure, ConstructorValue, RefValue, tuple_object

Environment = dict[Expr, Any]


class ReferenceProgram(Callee):
    """A closed, inferred function, ready to call. `mod` has the typed globals that it reaches."""

    #: How many calls may be unfinished at once. Assign to it, on the class or on one program.
    max_depth = 1_500_000

    def __init__(self, mod: IRModule, function: Function, *, name: str = "main") -> None:
        super().__init__(mod, function, name)
        self._sources = {var.name_hint: source for var, source in mod.functions_items()}
        self._globals: dict[str, _Function] = {}
        self._captures: dict[Expr, Sequence[Expr]] = {}
        self._entry = self._load(function, name)

    def run(self, convention: Convention, args: Sequence[Any], closure: Any = None) -> Any:
        entering, leaving = Copying(), Copying(self)
        values = convention.admit(entering, args)
        result = _Machine(self).apply(closure._callee if closure else self._entry, values)
        try:
            for cell, form in entering.cells.values():
                leaving.read_reference(cell, form)
            return leaving.outward([result], [convention.result])[0]
        except ArgumentError as error:
            raise ExecutionError(f"the result of {convention.title}: {error}") from None

    @collector_paused()
    def _load(self, source: Function, name: str) -> "_Function":
        code = normalize_function(source)
        run(self._note_captures(code))
        return _Function(code, {}, name, self)

    def _note_captures(self, function: Function) -> Task[Sequence[Expr]]:
        """A closure keeps only its free variables, so that a loop that makes one leaks nothing."""
        used: dict[Expr, None] = {}
        bound: set[Expr] = set(function.params)
        stack = [function.body]
        while stack:
            node = stack.pop()
            if isinstance(node, Var):
                used[node] = None
            elif isinstance(node, Function):
                used.update(dict.fromkeys((yield self._note_captures(node))))
            else:
                bound.update(binders(node))
                stack += children(node)
        self._captures[function] = [var for var in used if var not in bound]
        return self._captures[function]

    def global_function(self, name: str) -> "_Function":
        if name not in self._globals:
            self._globals[name] = self._load(self._sources[name], name)
        return self._globals[name]

    def close(self, let: Let, code: Function, env: Environment, name: str) -> "_Function":
        closure = env[let.var] = _Function(code, {}, name, self)  # It may capture itself.
        closure.captured.update((var, env[var]) for var in self._captures[code])
        return closure


@dataclass(eq=False, slots=True)
class _Function:
    """A function value inside the evaluator. `name` is the global that its code stands in."""

    code: Function
    captured: Environment
    name: str
    program: ReferenceProgram


class ReferenceClosure(Closure):
    """A function value outside the evaluator."""

    __slots__ = ("_callee",)

    def __init__(self, callee: Any, checked_type: Any, program: ReferenceProgram) -> None:
        self._callee, self.checked_type, self.program = callee, checked_type, program


class Copying(Crossing):
    """Values have the same classes inside as outside, and copying keeps the caller's arrays, the
    constants and the results apart. Both sides must see each other's writes to a reference, so
    only its contents are replaced. `leaving` is the program whose values are on their way out."""

    def __init__(self, leaving: ReferenceProgram | None = None) -> None:
        super().__init__()
        self._leaving = leaving
        self.cells: dict[int, tuple[RefValue, ReferenceForm]] = {}

    def make_tensor(self, value: Any, form: TensorForm) -> NDArray:
        return NDArray(form.take(value).copy())

    def make_record(self, case: Case, fields: Sequence[Any]) -> ADT:
        maker = case.constructor
        return ConstructorValue(case.tag, fields, maker) if maker else ADT(case.tag, fields)

    def make_reference(self, cell: RefValue, form: ReferenceForm) -> RefValue:
        if isinstance(form.type, RefType) and id(cell) + form.salt not in self.cells:
            self.cells[id(cell) + form.salt] = cell, form
            self.later.append(([cell.value], [form.content()], cell._fill))
        return cell

    def make_function(self, value: Any, form: Form) -> Any:
        """A closure is called as it is, so one from any executor can be passed."""
        if not isinstance(value, Closure | _Function | Constructor):
            raise form.refusal(value)
        if self._leaving and not isinstance(value, Closure):
            return ReferenceClosure(value, form.type, self._leaving)
        return value

    def form_of(self, value: Any) -> Form:
        is_code = isinstance(value, _Function | Constructor)
        return ANY_FUNCTION if is_code else UNTYPED.fitting(value)

    def read_tensor(self, value: NDArray, form: TensorForm) -> Array:
        return as_tensor(value, form.type).copy()

    def read_record(self, value: ADT) -> tuple[int, Sequence[Any]]:
        return value.tag, value.fields

    def read_reference(self, value: RefValue, form: ReferenceForm) -> Any:
        return self.inward(value, form, Place("a reference", ""))

    read_function = make_function


class _Frame(NamedTuple):
    """A let that waits for the value of its call, `if` or match."""

    let: Let
    env: Environment
    function: _Function
    claims: tuple[TensorType, ...]
    depth: int


class _Machine:
    """The state of one call from outside."""

    block: Expr
    env: Environment
    function: _Function

    def __init__(self, program: ReferenceProgram) -> None:
        self.max_depth = program.max_depth
        self.stack: list[_Frame] = []
        self.depth = 0
        #: The types that the current block's value must have: a tail call inherits its caller's.
        self.claims: tuple[TensorType, ...] = ()

    def apply(self, callee: Any, args: list[Any]) -> Any:
        if not isinstance(callee, _Function):
            return _apply_directly(callee, args)
        try:
            self.entry = GlobalVar(callee.name)
            self._enter(callee, args)
            return self._run()
        except MemoryError:
            raise self._fault(self.block, "out of memory") from None
        finally:
            self.stack.clear()  # A traceback must not keep 10^6 frames alive.

    def _run(self) -> Any:
        while True:
            block = self.block
            if isinstance(block, Let):
                self._step(block)
                continue
            value = self._atom(block)
            for claim in self.claims:
                self._check(value, claim, block)
            if not self.stack:
                return value
            let, self.env, self.function, self.claims, self.depth = self.stack.pop()
            self._finish(let, value)

    def _step(self, let: Let) -> None:
        step, atom = let.value, self._atom
        if isinstance(step, Call) and isinstance(step.op, Op):
            self._finish(let, self._operator(step, step.op))
        elif isinstance(step, Call):
            callee, args = atom(step.op), [atom(arg) for arg in step.args]
            if isinstance(callee, ReferenceClosure):
                callee = callee._callee
            if isinstance(callee, _Function):
                self.depth += self._suspend(let)
                if self.depth > self.max_depth:
                    raise self._fault(step, f"recursion is deeper than {self.max_depth} calls")
                self._enter(callee, args)
            else:
                self._finish(let, _apply_directly(callee, args))
        elif isinstance(step, If):
            self._suspend(let)
            self.block = step.true_branch if np.asarray(atom(step.cond)) else step.false_branch
        elif isinstance(step, Match):
            self._suspend(let)
            self.block = self._select(step)
        else:
            self._finish(let, self._simple(let, step))

    def _simple(self, let: Let, step: Expr) -> Any:
        atom = self._atom
        if isinstance(step, Tuple):
            return ADT(0, map(atom, step.fields))
        if isinstance(step, TupleGetItem):
            return atom(step.tuple_value).fields[step.index]
        if isinstance(step, Function):
            return self.function.program.close(let, step, self.env, self.function.name)
        if isinstance(step, RefCreate):
            return RefValue(atom(step.value))
        if isinstance(step, RefWrite):
            self._check(atom(step.value), _type_of(step.ref).parts[0], step)
            atom(step.ref).value = atom(step.value)
            return ADT(0, ())
        if isinstance(step, RefRead):
            contents = atom(step.ref).value
            if isinstance(contents, NDArray | ADT | RefValue | _Function):
                return contents
            # The caller may have assigned to a reference that a closure kept.
            try:
                form = self.function.program.spelling.form(_type_of(step))
                return Copying().inward(contents, form, Place("a reference's value", ""))
            except ArgumentError as error:
                raise self._fault(step, str(error)) from None
        return atom(step)

    def _atom(self, atom: Expr) -> Any:
        if isinstance(atom, Var):
            return self.env[atom]
        if isinstance(atom, Constant):
            return atom.data
        if isinstance(atom, GlobalVar):
            return self.function.program.global_function(atom.name_hint)
        assert isinstance(atom, Constructor)
        return atom

    # Control

    def _finish(self, let: Let, value: Any) -> None:
        self._bind(let.var, value, let.value)
        self.block = let.body

    def _bind(self, var: Var, value: Any, place: Expr) -> None:
        self._check(value, var.known_type, place)
        self.env[var] = value

    def _suspend(self, let: Let) -> bool:
        """Arrange for the next block's value to go to `let`. Say whether that took a frame."""
        result, rest = let.var, let.body
        while isinstance(rest, Let) and rest.value is result:
            if rest.var.known_type is not result.known_type:
                break
            result, rest = rest.var, rest.body
        if rest is result:
            self._claim(result.known_type)
            return False
        self.stack.append(_Frame(let, self.env, self.function, self.claims, self.depth))
        self.claims = ()
        return True

    def _claim(self, t: Type | None) -> None:
        if isinstance(t, TensorType) and t not in self.claims:
            self.claims += (t,)

    def _enter(self, callee: _Function, args: list[Any]) -> None:
        self.function, self.env, self.block = callee, dict(callee.captured), callee.code.body
        self._claim(callee.code.ret_type)
        for param, arg in zip(callee.code.params, args, strict=True):
            self._bind(param, arg, param)

    def _select(self, match: Match) -> Expr:
        value = self._atom(match.data)
        for clause in match.clauses:
            if (bindings := _match(clause.lhs, value)) is not None:
                for var, part in bindings:
                    self._bind(var, part, match)
                return clause.rhs
        raise self._fault(match, f"no clause of the match fits {describe_value(value)}")

    # Tensors

    def _operator(self, call: Call, op: Op) -> Any:
        operands = [_to_numpy(self._atom(arg)) for arg in call.args]
        try:
            return _from_numpy(evaluate(op, operands, call.attrs))
        except Raised as error:
            raise self._fault(call, error) from None
        except (OperandError, ExecutionError) as error:
            prefix = f"{op.name}: "
            raise self._fault(call, prefix + str(error).removeprefix(prefix)) from None

    def _check(self, value: Any, t: Type | None, place: Expr) -> None:
        if isinstance(t, TensorType) and (
            value.dtype != t.dtype
            or (value.shape != t.shape and not shape_fits(value.shape, t.shape))
        ):
            what = f"%{place.name_hint}: " if isinstance(place, Var) else ""
            if isinstance(place, Call) and isinstance(place.op, Op):
                what = f"the result of {place.op.name}: "
            raise self._fault(place, f"{what}expected {describe(t)}, got {describe_value(value)}")

    def _fault(self, node: Expr, problem: Exception | str) -> ExecutionError:
        frames, depth = [Frame(self.function.name, node)], self.depth
        for waiting in self.stack[: -MAX_FRAMES - 1 : -1]:
            if waiting.depth < depth:  # It waits for a call, not for a branch.
                frames.append(Frame(waiting.function.name, waiting.let.value))
            depth = waiting.depth
        return fault(problem, [*frames, Frame("", self.entry)], self.function.program.spelling.mod)


def _type_of(node: Expr) -> Type:
    assert node.known_type is not None
    return node.known_type


def _apply_directly(callee: Constructor | Closure, args: list[Any]) -> Any:
    if isinstance(callee, Constructor):
        return ConstructorValue(callee.tag, args, callee)
    return callee(*args)


def _match(root: Pattern, whole: Any) -> list[tuple[Var, Any]] | None:
    bindings, stack = [], [(root, whole)]
    while stack:
        pattern, value = stack.pop()
        if isinstance(pattern, PatternVar):
            bindings.append((pattern.var, value))
        elif isinstance(pattern, PatternConstructor) and pattern.constructor.tag != value.tag:
            return None
        elif isinstance(pattern, PatternConstructor | PatternTuple):
            stack += zip(pattern.patterns, value.fields, strict=True)
    return bindings


def _to_numpy(value: Any) -> Any:
    return np.asarray(value) if isinstance(value, NDArray) else run(_map(value, np.asarray, tuple))


def _from_numpy(value: Any) -> Any:
    return run(_map(value, NDArray, tuple_object)) if isinstance(value, tuple) else NDArray(value)


def _map(value: Any, on_tensor: Callable[[Any], Any], on_tuple: Callable[[Any], Any]) -> Task[Any]:
    if not isinstance(value, ADT | tuple):
        return on_tensor(value)
    fields = []
    for field in value:
        fields.append((yield _map(field, on_tensor, on_tuple)))
    return on_tuple(fields)
