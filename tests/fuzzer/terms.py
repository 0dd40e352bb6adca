"""Rules for everything but tensor operators: blocks, functions, data and recursion.

Every program ends. A loop counts down from at most 3 or descends a value, and a function cannot
reach itself in any other way: see `effects.write`.
"""

from fuzzer import effects, tensors
from fuzzer.sites import leaf, rule
from fuzzer.world import BOOL, INT, PRELUDE, cases, is_a, is_tensor, mentions
from relaylite import ops
from relaylite.ir.expr import (
    Call,
    Clause,
    Function,
    GlobalVar,
    If,
    Let,
    Match,
    PatternConstructor,
    PatternTuple,
    PatternVar,
    PatternWildcard,
    RefCreate,
    RefRead,
    Tuple,
    TupleGetItem,
    Var,
    const,
)
from relaylite.ir.traversal import ATOMS
from relaylite.ir.type_traversal import substitute_type
from relaylite.ir.types import UNIT, FuncType, RefType, TupleType, TypeCall, TypeVar

# Leaves


@leaf()
@rule(2)
def in_scope(site, t):
    wanted = [RefType(t)] if site.world.is_stateful and site.chance(0.5) else [t, RefType(t)]
    found = site.pick(wanted.__contains__) or site.pick(lambda other: other is t)
    if found is None:
        return None
    return found.use() if found.type is t else RefRead(found.use())


@leaf(lambda t: t is BOOL)
def unknown_condition(site, t):
    found = site.pick(lambda other: other is INT) if site.chance(0.8) else None
    return found and ops.less(found.use(), const(site.randint(0, 4)))


@leaf(is_tensor)
def small_tensor(site, t):
    found = site.pick(lambda other: is_tensor(other) and other.dtype == t.dtype)
    if found and site.chance(0.7):
        return tensors.converted(site, found, t)
    return tensors.constant(site, t)


# Making values


@leaf(is_a(TupleType))
@rule(20, is_a(TupleType))
def tupled(site, t):
    return Tuple(site.exprs(t.fields))


@leaf(is_a(RefType))
@rule(20, is_a(RefType))
def reference(site, t):
    return RefCreate(site.expr(t.value, 1))


@leaf(is_a(FuncType))
@rule(30, is_a(FuncType))
def function(site, t):
    params = [site.variable(arg) for arg in t.arg_types]
    body = site.expr(t.ret_type, 1, params)
    result = site.world.blurred(site, t.ret_type) if site.chance(0.5) else None
    return Function([param.expr for param in params], body, result, t.type_params)


@leaf(is_a(TypeCall))
@rule(25, is_a(TypeCall))
def constructed(site, t):
    """With no room left, the chance of going on is small enough for the value to end."""
    options = cases(t)
    ending = [case for case in options if t not in case[1]]
    goes_on = site.chance(0.85 if site.room else 0.3 * (not site.is_cut))
    constructor, fields = site.choice(goes_on and [c for c in options if c not in ending] or ending)
    is_implied = all(arg in fields for arg in t.args) and site.chance(0.7)
    return Call(constructor, site.exprs(fields), None, None if is_implied else t.args)


# Using values


def _instance(signature, result):
    """The parameter types at which a function gives `result`, or None if it cannot."""
    if signature.ret_type in signature.type_params:
        return [substitute_type(arg, {signature.ret_type: result}) for arg in signature.arg_types]
    return signature.arg_types if signature.ret_type is result else None


@rule(12)
def call_in_scope(site, t):
    found = site.pick(lambda f: isinstance(f, FuncType) and _instance(f, t) is not None)
    return found and Call(found.use(), site.exprs(_instance(found.type, t)))


@rule(6)
def field_in_scope(site, t):
    found = site.pick(lambda other: isinstance(other, TupleType) and t in other.fields)
    positions = [i for i, field in enumerate(found.type.fields) if field is t] if found else ()
    return found and TupleGetItem(found.use(), site.choice(positions))


@rule(2)
def made_and_used(site, t):
    other = site.world.type(site, 1)
    form = site.randrange(4)
    if form == 0:
        return TupleGetItem(site.expr(TupleType([other, t]), 1), 1)
    if form == 1:
        return RefRead(site.expr(RefType(t), 1))
    if form == 2:
        return Call(site.expr(FuncType([other], t), 0.7), [site.expr(other, 0.3)])
    param = site.variable(other, annotated=False)  # It takes its type from the argument.
    return Call(Function([param.expr], site.expr(t, 0.7, [param])), [site.expr(other, 0.3)])


@rule(4)
def branch(site, t):
    return If(site.expr(BOOL, 0.25), site.expr(t, 0.4), site.expr(t, 0.4))


def _pattern(site, t, bound, *, refutable):
    if isinstance(t, TupleType) and site.chance(0.7):
        return PatternTuple([_pattern(site, f, bound, refutable=refutable) for f in t.fields])
    if isinstance(t, TypeCall) and refutable and site.chance(0.7):
        constructor, fields = site.choice(cases(t))
        inner = [_pattern(site, f, bound, refutable=site.chance(0.5)) for f in fields]
        return PatternConstructor(constructor, inner)
    if site.chance(0.15):
        return PatternWildcard()
    bound.append(site.variable(t, annotated=site.chance(0.3)))
    return PatternVar(bound[-1].expr)


def _match(site, data, data_type, t):
    """A clause for each constructor, or else nested patterns and then one that fits anything."""
    arms = []
    if isinstance(data_type, TypeCall) and site.chance(0.6):
        for constructor, fields in cases(data_type):
            bound = []
            inner = [_pattern(site, field, bound, refutable=False) for field in fields]
            arms.append((PatternConstructor(constructor, inner), bound))
    else:
        for refutable in [True] * site.randint(mentions(data_type, TypeCall), 2) + [False]:
            bound = []
            arms.append((_pattern(site, data_type, bound, refutable=refutable), bound))
    clauses = [Clause(lhs, site.expr(t, 0.8 / len(arms), bound)) for lhs, bound in arms]
    return Match(data, clauses, complete=site.chance(0.8))


@rule(5)
def matched(site, t):
    found = site.pick(is_a(TypeCall | TupleType))
    return found and _match(site, found.use(), found.type, t)


# Blocks


def _next_value(site):
    """An expression and its type: as a rule, one that takes apart something in scope."""
    found = site.pick(is_a(FuncType)) if site.chance(0.3) else None
    found = found or site.pick(is_a(RefType | FuncType | TupleType | TypeCall))
    if found is None or site.chance(0.5 if found.uses or isinstance(found.type, RefType) else 0.2):
        t = site.world.type(site) if site.chance(0.85) else RefType(site.world.type(site, 1))
        return site.expr(t, 1), t
    t, result = found.type, site.world.type(site, 1)
    if isinstance(t, RefType):
        write = site.chance(0.6) and effects.write(site, found.expr, t.value)
        return (write, UNIT) if write else (RefRead(found.use()), t.value)
    if isinstance(t, FuncType):
        result = result if t.type_params else t.ret_type
        return Call(found.use(), site.exprs(_instance(t, result))), result
    if isinstance(t, TupleType) and t.fields and site.chance(0.6):
        index = site.randrange(len(t.fields))
        return TupleGetItem(found.use(), index), t.fields[index]
    if isinstance(t, TypeCall) and site.chance(0.5):
        return _descent(site, found, result), result
    return _match(site, found.use(), t, result), result


def globals_in(scope):
    return [binding for binding in scope if isinstance(binding.expr, GlobalVar)]


def _definition(site):
    """A function for later statements to call: local or global, and perhaps polymorphic."""
    is_global = site.chance(0.5)
    site = site.child(1, scope=globals_in(site.scope) if is_global else None)
    params = [site.world.type(site, 1) for _ in range(site.randint(1, 2))]
    t = FuncType(params, site.world.type(site, 1))
    if site.chance(0.4):
        a = TypeVar("A")
        extra = site.choice([FuncType([a], a), FuncType([a, params[0]], a), PRELUDE.l(a), BOOL])
        t = FuncType([a, extra, *params[1:]], a, [a])
    made = function(site, t)
    if not is_global:
        return made, t
    if site.chance(0.5):
        made = made.with_attr("Inline", 1)
    return site.world.mod.define(site.world.new_global(site), made), t


def statements(site, count, share):
    """Bindings that each see the earlier ones, and a function that puts them round a body."""
    bound, lets = [], []
    for _ in range(count):
        step = site.child(share / count, bound)
        if step.is_cut:
            continue
        value, t = _definition(step) if step.chance(0.15) else _next_value(step)
        is_shared = step.chance(0.15) and not isinstance(value, (*ATOMS, Function))
        if isinstance(value, GlobalVar) or (is_shared and t is not UNIT):
            bound.append(step.bind(value, t))
        else:
            bound.append(step.variable(t, annotated=step.chance(0.3)))
            lets.append((bound[-1].expr, value))

    def around(body):
        for var, value in reversed(lets):
            body = Let(var, value, body)
        return body

    return bound, around


@rule(6)
def block(site, t):
    bound, around = statements(site, site.randint(1, 3), 0.7)
    return around(site.expr(t, 0.3, bound))


@rule(4)
def sharing(site, t):
    """One node with two users, which may lie in different scopes. It may have effects."""
    own = site.choice([t, site.world.type(site, 1)])
    node = site.expr(own, 0.6)
    if isinstance(node, (*ATOMS, Function)):
        return None

    def user():
        variable = site.variable(own, annotated=False)
        return Let(variable.expr, node, site.expr(t, 0.3, [variable]))

    if site.chance(0.3):
        return If(site.expr(BOOL, 0), user(), user())
    first = user()
    first = site.choice(
        [first, Function([], first), If(site.expr(BOOL, 0), first, site.expr(t, 0))]
    )
    return Let(Var("first"), first, Let(Var("_"), site.expr(UNIT, 0), user()))


# Recursion


def _recursive(site, param_types, t, make_body, arguments):
    """Call a new local or global function, or one of two globals that call each other.

    `make_body(site, callee, params)` makes a body in which `callee` is the way to recur.
    """
    count = site.choice([0, 0, 1, 2])
    if any(mentions(part, TypeVar) for part in (*param_types, t)):
        count = 0
    names = [site.world.new_global(site) for _ in range(count)] or [Var("loop")]
    for name, callee in zip(names, reversed(names), strict=True):
        inner = site.child(0.8 / len(names), scope=globals_in(site.scope) if count else None)
        params = [inner.variable(param) for param in param_types]
        inner.scope += tuple(params)
        body = make_body(inner, callee, [param.expr for param in params])
        made = Function([param.expr for param in params], body, site.world.blurred(inner, t))
        if count:
            site.world.mod.define(name, made)
    call = Call(names[0], arguments)
    return call if count else Let(names[0], made, call)


@rule(3)
def countdown(site, t):
    def body(site, callee, params):
        rest = params[0] - const(1)
        if site.chance(0.5):
            step = callee(rest, site.expr(t, 0.8))
        else:
            result = site.variable(t, annotated=False)
            step = Let(result.expr, callee(rest, site.expr(t, 0.3)), site.expr(t, 0.5, [result]))
        return If(ops.less_equal(params[0], const(0)), site.expr(t, 0.2), step)

    return _recursive(site, [INT, t], t, body, [tensors.small_count(site), site.expr(t, 0.2)])


def _descent(site, data, t):
    """Structural recursion over the fields of `data` that have its own type."""

    def body(site, callee, params):
        clauses = []
        for constructor, fields in cases(data.type):
            bound = [site.variable(field, annotated=False) for field in fields]
            below = {
                b.expr: site.variable(t, annotated=False) for b in bound if b.type is data.type
            }
            arm = site.expr(t, 0.5, [*bound, *below.values()])
            for field, result in below.items():
                arm = Let(result.expr, callee(field, params[1]), arm)
            patterns = [PatternVar(binding.expr) for binding in bound]
            clauses.append(Clause(PatternConstructor(constructor, patterns), arm))
        return Match(params[0], clauses)

    return _recursive(site, [data.type, t], t, body, [data.use(), site.expr(t, 0.1)])


@rule(3)
def descent(site, t):
    found = site.pick(is_a(TypeCall))
    return found and _descent(site, found, t)
