"""Rules for the loops and recursions of numerical code: running sums, and calls that branch."""

from fuzzer.sites import rule
from fuzzer.tensors import small_count
from fuzzer.world import BOOL, INT, PRELUDE, is_float
from relaylite import ops
from relaylite.ir.expr import (
    Clause,
    Function,
    If,
    Let,
    Match,
    PatternConstructor,
    PatternVar,
    PatternWildcard,
    Tuple,
    TupleGetItem,
    Var,
    const,
)


def _updated(site, state, known):
    """The next value of one variable of a loop: mostly the old one plus a term."""
    old, form = state.use(), site.randrange(8)
    if form == 0:
        return old
    if form == 1:
        return ops.tanh(site.expr(state.type, 0.3, [*known, state]))
    term = site.expr(state.type, 0.3, known)
    if form == 2:
        return If(site.expr(BOOL, 0.1, known), old + term, site.choice([old, term]))
    return site.choice([old + term, old + term, term + old, old - term, ops.sin(old) * term])


@rule(5, is_float)
def ranged(site, t):
    """A loop over a range, which carries two variables."""
    loop, i = Var("loop"), site.variable(INT)
    first, second = site.variable(t), site.variable(t)
    following = [
        _updated(site, first, [i, *[second] * site.chance(0.3)]),
        _updated(site, second, [i]),
    ]
    turn = loop(i.expr + const(site.randint(1, 2)), *following)
    done = Tuple([first.expr, second.expr])
    if site.chance(0.3):
        turn = If(site.expr(BOOL, 0.1, [i]), turn, Tuple([first.expr + second.expr, second.expr]))
    end = Var("end")
    function = Function([i.expr, first.expr, second.expr], If(i.expr < end, turn, done))
    both = Let(
        end, small_count(site), Let(loop, function, loop(const(0), *site.exprs([t, t], 0.3)))
    )
    kept = TupleGetItem(both, 0)
    return kept if site.chance(0.5) else kept + TupleGetItem(both, 1)


@rule(2, is_float)
def halved(site, t):
    """A recursion that calls itself twice."""
    f, depth, x = Var("f"), Var("depth", INT), site.variable(t)
    left, right = (f(depth - const(1), ops.tanh(site.expr(t, 0.2, [x]))) for _ in range(2))
    joined = site.choice([left + right, ops.cos(x.expr) * left - right, ops.tanh(left * right)])
    body = If(depth <= const(0), site.expr(t, 0.3, [x]), joined)
    return Let(f, Function([depth, x.expr], body), f(const(2), site.expr(t, 0.2)))


@rule(1, is_float)
def expanded(site, t):
    """A loop over a list that recurs on the rest of it, as a determinant does on its minors."""
    f, items, rest, x = Var("f"), Var("items"), Var("rest"), site.variable(t, annotated=False)
    total, start = Var("total"), site.expr(t, 0.1)
    inner = f(rest, ops.cos(x.expr))
    term = site.choice([ops.tanh(site.expr(t, 0.3, [x])) * inner, ops.sin(inner)])
    cons = PatternConstructor(PRELUDE.cons, [PatternVar(x.expr), PatternVar(rest)])
    body = Match(items, [Clause(cons, f(rest, total + term)), Clause(PatternWildcard(), total)])
    listed = PRELUDE.nil()
    for item in site.exprs([t] * 3, 0.4):
        listed = PRELUDE.cons(item, listed)
    return Let(f, Function([items, total], body), f(listed, start))
