"""Rules for references: reads and writes in every position, and several names for one cell.

An expression of type `()` is mostly a write. The other rules then put writes into branches, loops
and closures without knowing it.
"""

from fuzzer.sites import leaf, rule
from fuzzer.tensors import constant
from fuzzer.world import BOOL, is_a, is_float, is_integer, is_tensor, mentions
from relaylite.ir.expr import If, Let, RefRead, RefWrite, Var
from relaylite.ir.types import UNIT, FuncType, RefType


def write(site, target, t):
    """A function that goes into a reference must not be able to read it back and call itself."""
    scope = None
    if mentions(t, FuncType):
        scope = [b for b in site.scope if type(b.expr) is Var and not mentions(b.type, FuncType)]
    elif is_tensor(t) and site.chance(0.25):
        return RefWrite(target, constant(site, t))
    value = site.expr(t, 0.8, scope=scope)
    if (is_float(t) or is_integer(t)) and isinstance(target, Var) and site.chance(0.6):
        value = RefRead(target) + value
    return RefWrite(target, value)


@leaf(lambda t: t is UNIT)
@rule(8, lambda t: t is UNIT)
def written(site, t):
    found = site.pick(lambda ref: isinstance(ref, RefType) and (site.room or is_tensor(ref.value)))
    if found is None or site.is_cut:
        return None
    target = found.expr if site.chance(0.7) else site.expr(found.type, 0.5)
    return write(site, target, found.type.value)


@rule(3)
def read(site, t):
    found = site.pick(lambda other: other is RefType(t))
    return found and RefRead(found.use())


@rule(8, is_a(RefType | FuncType))
def either(site, t):
    """A reference or a closure that only the run identifies, and that may have another name."""
    return If(site.expr(BOOL, 0), site.expr(t, 0), site.expr(t, site.choice([0, 1])))


@rule(4)
def after_an_effect(site, t):
    return site.pick(is_a(RefType)) and Let(Var("_"), site.expr(UNIT, 0.6), site.expr(t, 0.6))


@rule(1.5)
def before_an_effect(site, t):
    if site.pick(is_a(RefType)) is None:
        return None
    value = Var("before")
    return Let(value, site.expr(t, 0.6), Let(Var("_"), site.expr(UNIT, 0.6), value))
