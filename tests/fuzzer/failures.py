"""Rules that may fail at run time. Only the few programs with `may_fail` use them."""

from fuzzer.indexing import has_numeric_axes
from fuzzer.sites import rule
from fuzzer.tensors import resized, shaped, with_axis
from fuzzer.world import BOOL, INT, PRELUDE, is_float, is_integer, is_tensor
from relaylite import ops
from relaylite.ir.dims import ANY
from relaylite.ir.expr import If, Let, Var


@rule(2, is_integer)
def divided_by_anything(site, t):
    divide = site.choice([ops.divide, ops.floor_divide, ops.mod, ops.floor_mod])
    return divide(site.expr(t), site.expr(shaped(t)))


@rule(2, lambda t: is_tensor(t) and len(t.shape) < 3)
def looked_up_anywhere(site, t):
    mode = site.choice(["fast", "index"])
    return ops.take(site.expr(with_axis(t, 0, 4)), site.expr(INT, 0.3), axis=0, mode=mode)


@rule(1, has_numeric_axes)
def updated_anywhere(site, t):
    old, at, row = site.exprs([t, INT, resized(t, 0, 1)])
    return ops.scatter_nd(old, ops.reshape(at, [1, 1]), row)


@rule(1)
def head_of_any_list(site, t):
    return PRELUDE.hd(site.expr(PRELUDE.l(t), 1))


@rule(1, lambda t: is_float(t) and len(t.shape) == 1)
def of_either_size(site, t):
    """A size that only the run knows, and that may not be the one declared."""
    loose = [Var("loose", shaped(t, ANY)) for _ in range(2)]
    values = site.exprs([t, resized(t, 0, t.shape[0] + 1)], 0.6)
    either = If(site.expr(BOOL, 0.2), *(Let(v, x, v) for v, x in zip(loose, values, strict=True)))
    return Let(exact := Var("exact", t), either, exact)


@rule(1)
def after_a_check(site, t):
    return Let(Var("_"), ops.check(site.expr(BOOL, 0.3)), site.expr(t, 0.7))
