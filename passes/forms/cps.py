"""Continuation-passing style: `to_cps` and its inverse, `un_cps`.

Each converted global has a type parameter, `answer`, and every function type inside it takes a
continuation that gives an `answer`. A data type that declares a field of function type gets a twin
with that parameter too. Operators and constructors are called directly.
"""

from collections.abc import Callable, Sequence
from functools import cache

from relaylite.infer.program import infer_reachable
from relaylite.ir.anf import normalize_function
from relaylite.ir.errors import RelayError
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
    Var,
)
from relaylite.ir.module import IRModule
from relaylite.ir.op import Op
from relaylite.ir.traversal import ATOMS, Task, children, collector_paused, let_chain, run
from relaylite.ir.type_traversal import type_rewriter
from relaylite.ir.types import FuncType, GlobalTypeVar, Type, TypeCall, TypeData, TypeVar
from relaylite.passes.autodiff.closure_free import without_grad
from relaylite.passes.framework.typed_nodes import (
    fresh_type_params,
    placed,
    retyped_copy,
    signature_of,
    substitution,
)
from relaylite.passes.functions.data_types import declares_function, translate_pattern


@collector_paused()
def to_cps(func: Function, mod: IRModule | None = None) -> Function:
    """`fn[T](P...) -> R` as `fn[T, answer](P..., fn(R) -> answer) -> answer`.

    Each global that `func` reaches is converted too, and added to `mod` as `name_cps`.
    """
    if not isinstance(func, Function):
        raise TypeError(f"to_cps: expected a function, got {type(func).__name__}")
    typed, reached = infer_reachable(without_grad(func, mod), mod)
    if reached and mod is None:
        raise RelayError(f"to_cps: the function uses @{next(iter(reached))}, so it needs mod")
    program = _Program(IRModule() if mod is None else mod, reached)
    converted = {name: program.convert(function) for name, function in reached.items()}
    entry = program.convert(typed)
    for name, function in converted.items():
        program.mod.define(program.globals[name], function.without_attr("global_symbol"))
    return entry


def ToCPS(expr: Function, mod: IRModule | None = None) -> Function:
    """Another name for `to_cps`."""
    return to_cps(expr, mod)


def un_cps(func: Function) -> Function:
    """A function that calls `func`, which `to_cps` made, with the identity as continuation."""
    if not isinstance(func, Function):
        raise TypeError(f"un_cps: expected a function, got {type(func).__name__}")
    last = func.params[-1].type_annotation if func.params and func.type_params else None
    if not (isinstance(last, FuncType) and last.parts[1:] == func.type_params[-1:]):
        raise RelayError("un_cps: expected a function whose last parameter is a continuation")
    *others, answer = func.type_params
    type_params = fresh_type_params(others)
    result = substitution(type_params)(last.arg_types[0])
    convert = substitution({**type_params, answer: result})
    if convert(result) != result:
        raise RelayError(f"un_cps: the result holds a function that takes a continuation: {result}")
    params = [
        Var(p.name_hint, p.type_annotation and convert(p.type_annotation)) for p in func.params
    ]
    value = Var("x", result)
    args = [*params[:-1], Function([value], value, result)]
    call = Call(func, args, None, [*type_params.values(), result])
    return Function(params[:-1], call, result, type_params.values(), func.attrs)


class _Program:
    """The converted globals and data types."""

    def __init__(self, mod: IRModule, reached: dict[str, Function]) -> None:
        self.mod = mod
        self.reached = reached
        self.globals = {name: GlobalVar(mod.unused_name(f"{name}_cps")) for name in reached}
        self.twins: dict[Type, GlobalTypeVar] = {}
        self.unfinished: list[GlobalTypeVar] = []
        self.constructors: dict[Constructor, Constructor] = {}
        self.declares_function = cache(declares_function)

    def convert(self, function: Function) -> Function:
        converter = _Converter(self, TypeVar("answer"))
        new = run(converter.function(normalize_function(function)))
        self.finish_twins()
        type_params = [*new.type_params, converter.answer]
        whole = Function(new.params, new.body, new.ret_type, type_params, function.attrs)
        return placed(whole, function)

    def type_converter(self, answer: TypeVar) -> Callable[[Type], Type]:
        def convert(t: Type) -> Type:
            if isinstance(t, FuncType):
                continuation = FuncType([t.ret_type], answer)
                return FuncType([*t.arg_types, continuation], answer, t.type_params)
            if isinstance(t, TypeCall) and (twin := self.twin(t.func)):
                return TypeCall(twin, [*t.args, answer])
            return t

        return type_rewriter(convert)

    def twin(self, header: Type) -> GlobalTypeVar | None:
        assert isinstance(header, GlobalTypeVar)
        if header not in self.twins and self.declares_function(header):
            self.twins[header] = GlobalTypeVar(self.mod.unused_name(f"{header.name_hint}_cps"))
            self.unfinished.append(header)
        return self.twins.get(header)

    def constructor(self, source: Constructor) -> Constructor:
        if self.twin(source.belong_to) is None:
            return source
        self.finish_twins()
        return self.constructors[source]

    def finish_twins(self) -> None:
        while self.unfinished:
            header = self.unfinished.pop()
            data, twin, answer = header.definition, self.twins[header], TypeVar("answer")
            assert data is not None
            suffix = twin.name_hint.removeprefix(header.name_hint)
            for old in data.constructors:
                fields = list(map(self.type_converter(answer), old.inputs))
                self.constructors[old] = Constructor(old.name_hint + suffix, fields, twin)
            cases = [self.constructors[old] for old in data.constructors]
            self.mod[twin] = TypeData(twin, [*data.type_vars, answer], cases)


class _Converter:
    """Converts one typed function in A-normal form."""

    def __init__(self, program: _Program, answer: TypeVar) -> None:
        self.program = program
        self.answer = answer
        self.variables: dict[Expr, Var] = {}
        self.type = program.type_converter(answer)

    def bind(self, var: Var) -> Var:
        new = self.variables[var] = Var(var.name_hint, self.type(var.checked_type), var.span)
        return new

    def continuation(self, result: Type) -> Var:
        return Var("k", FuncType([self.type(result)], self.answer))

    def function(self, source: Function) -> Task[Function]:
        params = [self.bind(param) for param in source.params]
        k = self.continuation(signature_of(source).ret_type)
        body = yield self.block(source.body, k)
        return placed(Function([*params, k], body, self.answer, source.type_params), source)

    def block(self, source: Expr, k: Var) -> Task[Expr]:
        """Code that hands the block's value to `k`. It is built from the end."""
        bindings, result = let_chain(source)
        for var, _ in bindings:
            self.bind(var)
        rest: Expr = k(self.atom(result))
        for position, (old, step) in enumerate(reversed(bindings)):
            var = self.variables[old]
            if _is_direct(step):
                rest = Let(var, (yield self.direct(step)), rest)
                continue
            is_tail = position == 0 and result is old and old.known_type is step.known_type
            after = k if is_tail else Function([var], rest, self.answer)
            if isinstance(step, Call):
                rest = self.call(step.op, [*map(self.atom, step.args), after], step.type_args)
                rest = placed(rest, step)
            elif is_tail:
                rest = yield self.branch(step, k)
            else:
                join = self.continuation(old.checked_type)
                rest = Let(join, after, (yield self.branch(step, join)))
        return rest

    def branch(self, step: Expr, k: Var) -> Task[Expr]:
        if isinstance(step, If):
            first = yield self.block(step.true_branch, k)
            second = yield self.block(step.false_branch, k)
            return placed(If(self.atom(step.cond), first, second), step)
        assert isinstance(step, Match)
        clauses = []
        for clause in step.clauses:
            pattern = translate_pattern(
                clause.lhs,
                step.data.checked_type,
                self.bind,
                lambda old, _: self.program.constructor(old),
            )
            clauses.append(Clause(pattern, (yield self.block(clause.rhs, k))))
        return placed(Match(self.atom(step.data), clauses, step.complete), step)

    def direct(self, step: Expr) -> Task[Expr]:
        if isinstance(step, ATOMS):
            return self.atom(step)
        if isinstance(step, Function):
            function: Function = yield self.function(step)
            return function
        if isinstance(step, Call) and isinstance(step.op, Constructor):
            return self.call(step.op, [self.atom(arg) for arg in step.args], step.type_args)
        return retyped_copy(step, [self.atom(part) for part in children(step)], (), self.type)

    def call(self, callee: Expr, args: Sequence[Expr], type_args: Sequence[Type]) -> Call:
        chosen = [self.type(t) for t in type_args]
        converted: Expr
        if isinstance(callee, GlobalVar):
            converted = self.program.globals[callee.name_hint]
        elif isinstance(callee, Constructor):
            converted = self.program.constructor(callee)
        else:
            return Call(self.atom(callee), args, None, chosen)
        return Call(
            converted, args, None, chosen if converted is callee else [*chosen, self.answer]
        )

    def atom(self, source: Expr) -> Expr:
        """A global or a constructor that is used as a value is wrapped, to fix its `answer`."""
        if not isinstance(source, GlobalVar | Constructor):
            return self.variables.get(source, source)
        typed = self.program.reached[source.name_hint] if isinstance(source, GlobalVar) else source
        signature = signature_of(typed)
        type_params = fresh_type_params(signature.type_params)
        convert, own = substitution(type_params), list(type_params.values())
        params = [Var("x", self.type(convert(t))) for t in signature.arg_types]
        k = self.continuation(convert(signature.ret_type))
        if isinstance(source, GlobalVar):
            return Function([*params, k], self.call(source, [*params, k], own), self.answer, own)
        return Function([*params, k], k(self.call(source, params, own)), self.answer, own)


def _is_direct(step: Expr) -> bool:
    if isinstance(step, Call):
        return isinstance(step.op, Op | Constructor)
    return not isinstance(step, If | Match)
