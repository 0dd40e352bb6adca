"""Rules that call the Prelude, and those in which one piece of code meets several sizes."""

from fuzzer.sites import rule
from fuzzer.tensors import is_float_matrix, shaped, small_count
from fuzzer.world import BOOL, INT, PRELUDE, is_a, is_data, is_float
from relaylite import ops
from relaylite.ir.dims import ANY
from relaylite.ir.expr import Function, Let, TupleGetItem, Var
from relaylite.ir.types import FuncType, TupleType

List, Tree = PRELUDE.l, PRELUDE.tree


def _element(site, header):
    """The element type of a list or tree in scope, or any."""
    found = site.pick(is_data(header))
    return found.type.args[0] if found else site.world.type(site, 1)


def _call(site, function, *types):
    return function(*site.exprs(types))


@rule(3)
def folded(site, t):
    item = _element(site, List)
    if site.chance(0.5):
        return _call(site, PRELUDE.foldl, FuncType([t, item], t), t, List(item))
    return _call(site, PRELUDE.foldr, FuncType([item, t], t), t, List(item))


@rule(1)
def picked(site, t):
    form = site.randrange(3)
    if form == 0:
        return _call(site, PRELUDE.id, t)
    nonempty = _call(site, PRELUDE.cons, t, List(t))
    if form == 1:
        return PRELUDE.hd(nonempty)
    return PRELUDE.foldr1(site.expr(FuncType([t, t], t)), nonempty)


@rule(14, is_data(List))
def list_function(site, t):
    (item,), source = t.args, _element(site, List)
    form = site.randrange(7)
    if form < 2:
        return _call(site, PRELUDE.map, FuncType([source], item), List(source))
    if form == 2:
        return _call(site, PRELUDE.filter, FuncType([item], BOOL), t)
    if form == 3:
        return _call(site, PRELUDE.rev, t)
    if form == 4:
        return _call(site, PRELUDE.concat, t, t)
    if isinstance(item, TupleType) and len(item.fields) == 2:
        return _call(site, PRELUDE.zip, *map(List, item.fields))
    state = site.world.type(site, 0)
    step = FuncType([state, source], TupleType([state, item]))
    scan = site.choice([PRELUDE.map_accuml, PRELUDE.map_accumr])
    return TupleGetItem(_call(site, scan, step, state, List(source)), 1)


@rule(10, is_data(Tree))
def mapped_tree(site, t):
    source = _element(site, Tree)
    return _call(site, PRELUDE.tmap, FuncType([source], *t.args), Tree(source))


@rule(5, lambda t: t is INT)
def counted(site, t):
    if site.chance(0.1):
        return PRELUDE.length(PRELUDE.nil())  # The type of its elements stays unknown.
    header, count = site.choice([(List, PRELUDE.length), (Tree, PRELUDE.size)])
    return _call(site, count, header(_element(site, header)))


@rule(6, is_a(FuncType))
def combined(site, t):
    args, result = t.arg_types, t.ret_type
    if len(args) == 2:
        return _call(site, PRELUDE.flip, FuncType(args[::-1], result))
    if args == (result,):
        if site.chance(0.2):
            return PRELUDE.id  # A polymorphic function where a plain one is expected.
        return PRELUDE.iterate(site.expr(t, 0.8), small_count(site))
    middle = site.world.type(site, 0)
    steps = FuncType([middle], result), FuncType(args, middle)
    return _call(site, PRELUDE.compose, *steps) if args else None


@rule(1, lambda t: is_float(t) and len(t.shape) == 1)
def gathered_rows(site, t):
    """A matrix that grows by a row for each element of a list."""
    rows, row = Var("rows", shaped(t, ANY, *t.shape)), Var("row", t)
    grow = Function([rows, row], ops.concatenate([ops.tanh(rows), ops.expand_dims(row, 0)], 0))
    start, items = site.exprs([shaped(t, 1, *t.shape), List(t)])
    return ops.sum(PRELUDE.foldl(grow, start, items), axis=0)


@rule(1, is_float_matrix)
def at_two_sizes(site, t):
    """One function, called on matrices with different numbers of rows."""
    (rows, columns), f = t.shape, Var("f")
    x = Var("x", shaped(t, ANY, columns))
    body = ops.nn.dense(x, site.expr(shaped(t, columns, columns), 0.1)) + ops.sigmoid(x)
    same, taller = site.exprs([t, shaped(t, rows + 1, columns)])
    return Let(f, Function([x], body), f(same) * ops.mean(f(taller), axis=0))
