"""Defunctionalization: function values become data, and calls of them become matches.

A function is copied for each type at which it is used, so that every function value has one type
and so one `Family`. The value is a case of that family which holds what the function captures.

Note [Polymorphic locals]
A let-bound polymorphic function has no one family. Its variable holds the tuple of its captures
instead, and each use makes the case for the type that it wants.
"""

from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from typing import NamedTuple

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
    Match,
    RefCreate,
    RefWrite,
    Tuple,
    TupleGetItem,
    Var,
    typed_var,
)
from relaylite.ir.let_builder import LetBuilder
from relaylite.ir.module import IRModule
from relaylite.ir.op import Op
from relaylite.ir.traversal import (
    ATOMS,
    Task,
    binders,
    children,
    collector_paused,
    let_chain,
    post_order,
    run,
)
from relaylite.ir.types import UNIT, FuncType, TupleType, Type
from relaylite.passes.autodiff.closure_free import without_grad
from relaylite.passes.framework.typed_nodes import (
    grounded,
    has_open_size,
    is_polymorphic,
    match_types,
    placed,
    retyped_copy,
    signature_of,
    substitution,
)
from relaylite.passes.functions.data_types import declares_function, translate_pattern
from relaylite.passes.functions.function_cases import MAX_COPIES, Representation


def Defunctionalization(func: Function, mod: IRModule) -> Function:
    """Another name for `defunctionalize`."""
    return defunctionalize(func, mod)


@collector_paused()
def defunctionalize(func: Function, mod: IRModule) -> Function:
    """`func` without function values. Its signature must be monomorphic and hold no function.

    Adds to `mod` a data type and an apply function per function type, and copies of the globals
    that handle functions. An error leaves `mod` as it was.
    """
    if not (isinstance(func, Function) and isinstance(mod, IRModule)):
        given = f"{type(func).__name__} and {type(mod).__name__}"
        raise TypeError(f"Defunctionalization: expected a function and a module, got {given}")
    entry, reached = infer_reachable(without_grad(func, mod), mod)
    signature = signature_of(entry)
    if signature.type_params or declares_function(TupleType(signature.parts)):
        raise RelayError(
            "Defunctionalization: expected an entry that is monomorphic and neither takes nor "
            f"returns a function, got {signature}"
        )
    program = _Program(mod, entry, reached)
    result = run(_Translator(program, {}).function(program.prepared(entry)))
    while program.pending:
        run(program.pending.popleft())
    program.types.publish()
    return result.with_attrs(entry.attrs)


class _Local(NamedTuple):
    """What a variable of the source has become. See Note [Polymorphic locals]."""

    var: Var | None
    code: "_Lambda | GlobalVar | Constructor | None" = None


@dataclass(eq=False)
class _Lambda:
    """A local function `name`, in one copy of the code around it. `cases` has one per type."""

    name: Var
    source: Function
    types: dict[Type, Type]
    captured: dict[Expr, _Local]
    cases: dict[Type, Constructor] = field(default_factory=dict)


class _Program:
    """The copies made so far, and the `pending` work of giving them bodies."""

    def __init__(self, mod: IRModule, entry: Function, reached: dict[str, Function]) -> None:
        self.reached = reached
        nodes = {name: post_order(function) for name, function in reached.items()}
        everything = [node for some in (post_order(entry), *nodes.values()) for node in some]
        self.types = Representation(mod, blurs=has_open_size(_types_of(everything)))
        self.higher_order = _higher_order_globals(nodes)
        self.pending: deque[Task[None]] = deque()
        self.captures: dict[Expr, list[Expr]] = {}
        self.prepared = cache(self._prepare)
        self._copies: dict[tuple[str, Type], GlobalVar] = {}
        self._cases: dict[tuple[Expr | str, Type], Constructor] = {}
        self._counts: Counter[Expr] = Counter()

    def _prepare(self, source: Function) -> Function:
        function = normalize_function(source)
        for node in post_order(function):
            if isinstance(node, Function):
                own = post_order(node.body, lambda n: () if type(n) is Function else children(n))
                used = [var for n in own for var in self.captures.get(n, [n]) if type(var) is Var]
                bound = {var for n in (node, *own) for var in binders(n)}
                self.captures[node] = [var for var in dict.fromkeys(used) if var not in bound]
        return function

    def signature(self, callee: Expr) -> FuncType:
        if isinstance(callee, GlobalVar):
            return signature_of(self.reached[callee.name_hint])
        return signature_of(callee)

    def direct_call(self, callee: Expr, wanted: FuncType, args: Sequence[Expr]) -> Call:
        """A call of a global or a constructor, at the type `wanted`."""
        signature = self.signature(callee)
        types = _instance(signature, wanted)
        if isinstance(callee, Constructor):
            if (twin := self.types.constructor(callee, wanted.ret_type)) is not callee:
                return Call(twin, args)
        elif isinstance(callee, GlobalVar) and callee.name_hint in self.higher_order:
            key = callee.name_hint, TupleType(types.values())
            if key not in self._copies:
                var = self._copies[key] = GlobalVar(self.types.name(f"{key[0]}_first_order"))
                self.count_copy(self.reached[key[0]], f"@{key[0]}")
                self.pending.append(self._copy_global(var, self.reached[key[0]], types))
            return Call(self._copies[key], args)
        return Call(callee, args, None, [self.types.lower(types[t]) for t in signature.type_params])

    def _copy_global(self, var: GlobalVar, source: Function, types: dict[Type, Type]) -> Task[None]:
        self.types.functions[var] = yield _Translator(self, types).function(self.prepared(source))

    def count_copy(self, source: Function, name: str) -> None:
        self._counts[source] += 1
        if self._counts[source] > MAX_COPIES:
            raise RelayError(f"Defunctionalization: {name} is used at over {MAX_COPIES} types")

    def new_case(self, name: str, wanted: Type, fields: Iterable[Type]) -> Constructor:
        family = self.types.family(wanted)
        stem = f"{family.header.name_hint}_{name if name.isidentifier() else 'f'}"
        family.cases.append(Constructor(self.types.name(stem), fields, family.header))
        return family.cases[-1]

    def named_value(self, callee: GlobalVar | Constructor, wanted: Type) -> Call:
        """A global or a constructor as a value of type `wanted`."""
        assert isinstance(wanted, FuncType)
        key = callee.name_hint if isinstance(callee, GlobalVar) else callee, wanted
        if key not in self._cases:
            case = self._cases[key] = self.new_case(callee.name_hint, wanted, ())
            family = self.types.family(wanted)
            family.add_clause(case, [], self.direct_call(callee, wanted, family.params))
        return Call(self._cases[key], ())

    def local_value(self, code: _Lambda, wanted: Type, captures: Sequence[Expr]) -> Call:
        """A local function as a value of type `wanted`."""
        if wanted not in code.cases:
            fields = [var.checked_type for var, _ in code.captured.values() if var is not None]
            code.cases[wanted] = self.new_case(code.name.name_hint, wanted, fields)
            types = _instance(signature_of(code.source), wanted)
            own = {param: types[param] for param in code.source.type_params}
            self.count_copy(code.source, f"%{code.name.name_hint}")
            self.pending.append(_Translator(self, code.types | own).clause(code, wanted))
        return Call(code.cases[wanted], captures)


class _Translator:
    """Translates one function, in A-normal form, with `types` for its type variables."""

    def __init__(self, program: _Program, types: dict[Type, Type]) -> None:
        self.program = program
        self.types = types
        self.locals: dict[Expr, _Local] = {}
        self.ground = cache(partial(grounded, bindings=types))

    def lower(self, source: Type) -> Type:
        return self.program.types.lower(self.ground(source))

    def bind(self, old: Var) -> Var:
        var = typed_var(old.name_hint, self.lower(old.checked_type))
        self.locals[old] = _Local(var)
        return var

    def function(self, source: Function) -> Task[Function]:
        params, result = (
            [self.bind(param) for param in source.params],
            signature_of(source).ret_type,
        )
        body = yield self.block(source.body, result)
        return placed(Function(params, body, self.lower(result)), source)

    def clause(self, code: _Lambda, wanted: Type) -> Task[None]:
        family, lets = self.program.types.family(wanted), LetBuilder()
        for old, (var, inner) in code.captured.items():
            self.locals[old] = _Local(var and var.fresh(), inner)
        fields = self.held(code)
        if code.name in self.program.captures[code.source]:
            self.define(code, fields, lets)
        for old, given in zip(code.source.params, family.params, strict=True):
            if self.lower(old.checked_type) is given.type_annotation:
                self.locals[old] = _Local(given)
            else:
                lets.let(self.bind(old), given)
        result = signature_of(code.source).ret_type
        body = yield self.block(code.source.body, result)
        if self.lower(result) is not family.result:
            body = lets.let(Var("x", self.lower(result)), body)
        family.add_clause(code.cases[wanted], fields, lets.finish(body))

    def held(self, code: _Lambda) -> list[Var]:
        """The variables that hold here what `code` captures."""
        return [var for old in code.captured if (var := self.locals[old].var) is not None]

    def define(self, code: _Lambda, captures: Sequence[Var], lets: LetBuilder) -> None:
        name = code.name
        if is_polymorphic(name.known_type):
            holder = typed_var(name.name_hint, TupleType(var.checked_type for var in captures))
            self.locals[name] = _Local(lets.let(holder, Tuple(captures)), code)
        else:
            value = self.program.local_value(code, self.ground(name.checked_type), captures)
            lets.let(self.bind(name), value)

    def block(self, source: Expr, wanted: Type) -> Task[Expr]:
        bindings, result = let_chain(source)
        lets = LetBuilder()
        for var, step in bindings:
            if isinstance(step, Function):
                used = [old for old in self.program.captures[step] if old is not var]
                code = _Lambda(var, step, self.types, {old: self.locals[old] for old in used})
                self.define(code, self.held(code), lets)
            elif isinstance(step, GlobalVar | Constructor) and is_polymorphic(var.known_type):
                self.locals[var] = _Local(None, step)
            elif isinstance(step, Var) and is_polymorphic(var.known_type):
                self.locals[var] = self.locals[step]
            else:
                value = yield self.step(step, var.checked_type)
                lets.let(self.bind(var), value)
        return lets.finish(self.value(result, wanted))

    def step(self, step: Expr, wanted: Type) -> Task[Expr]:
        if isinstance(step, ATOMS):
            return self.value(step, wanted)
        if isinstance(step, Call) and not isinstance(step.op, Op):
            return placed(self.call(step), step)
        if isinstance(step, If):
            first = yield self.block(step.true_branch, wanted)
            second = yield self.block(step.false_branch, wanted)
            return placed(If(self.value(step.cond), first, second), step)
        if isinstance(step, Match):
            return (yield from self.match(step, wanted))
        if isinstance(step, Tuple | RefCreate):
            parts = list(map(self.value, children(step), wanted.parts))
        elif isinstance(step, RefWrite):
            parts = [self.value(step.ref), self.value(step.value, step.ref.checked_type.parts[0])]
        else:
            parts = list(map(self.value, children(step)))
        return retyped_copy(step, parts, (), self.lower)

    def match(self, step: Match, wanted: Type) -> Task[Expr]:
        def constructor(source: Constructor, adt: Type) -> Constructor:
            return self.program.types.constructor(source, self.ground(adt))

        clauses = []
        for clause in step.clauses:
            pattern = translate_pattern(clause.lhs, step.data.checked_type, self.bind, constructor)
            clauses.append(Clause(pattern, (yield self.block(clause.rhs, wanted))))
        return placed(Match(self.value(step.data), clauses, step.complete), step)

    def call(self, call: Call) -> Expr:
        signature = self.program.signature(call.op)
        plain = FuncType(signature.arg_types, signature.ret_type)
        actual = [node.known_type for node in (*call.args, call)]
        chosen = match_types(zip(plain.parts, actual, strict=True))
        chosen.update(zip(signature.type_params, call.type_args, strict=False))
        at_call = substitution(chosen)(plain)
        args, wanted = list(map(self.value, call.args, at_call.parts)), self.ground(at_call)
        assert isinstance(wanted, FuncType)
        if isinstance(call.op, GlobalVar | Constructor):
            return self.program.direct_call(call.op, wanted, args)
        return Call(self.program.types.family(wanted).apply, [self.value(call.op, at_call), *args])

    def value(self, atom: Expr, wanted: Type | None = None) -> Expr:
        """An atom of the source, where a `wanted` is expected if it may be a function."""
        var, code = self.locals.get(atom) or (None, atom)
        if not isinstance(code, _Lambda | GlobalVar | Constructor):
            return var or atom
        ground = self.ground(wanted or atom.checked_type)
        if not isinstance(code, _Lambda):
            return self.program.named_value(code, ground)
        assert var is not None
        count = len(var.checked_type.parts)
        return self.program.local_value(code, ground, [TupleGetItem(var, i) for i in range(count)])


def _instance(signature: FuncType, wanted: Type) -> dict[Type, Type]:
    """The choice of type parameters and unknowns that makes `signature` a `wanted`."""
    found = match_types([(FuncType(signature.arg_types, signature.ret_type), wanted)])
    return {**dict.fromkeys(signature.type_params, UNIT), **found}


def _types_of(nodes: Iterable[Expr]) -> Type:
    return TupleType({id(t): t for node in nodes if (t := node.known_type)}.values())


def _higher_order_globals(nodes: dict[str, list[Expr]]) -> set[str]:
    """The globals in which some value holds a function, and those that mention them."""
    users, pending = defaultdict(list), []
    for name, own in nodes.items():
        values: list[Expr] = []
        for node in own:
            if isinstance(node, GlobalVar):
                users[node.name_hint].append(name)
            is_direct = isinstance(node, Call) and isinstance(node.op, Op | GlobalVar | Constructor)
            values += (*binders(node), *(children(node)[1:] if is_direct else children(node)))
        if declares_function(_types_of(values)):
            pending.append(name)
    found = set(pending)
    while pending:
        added = set(users[pending.pop()]) - found
        found |= added
        pending += added
    return found
