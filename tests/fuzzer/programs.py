"""Whole programs, with arguments to run them on. `programs()` is the Hypothesis strategy."""

from dataclasses import dataclass
from functools import reduce
from random import Random

import numpy as np
from hypothesis import strategies

from fuzzer import effects, failures, indexing, library, loops, terms  # noqa: F401  (rules)
from fuzzer.sites import SEED_BYTES, TAPE_BYTES, Site
from fuzzer.world import INT, PRELUDE, World, cases, is_float, is_plain, is_tensor, random_array
from relaylite import ops
from relaylite.ir.expr import Function, GlobalVar, Let, RefRead, Tuple, const
from relaylite.ir.module import IRModule
from relaylite.ir.traversal import post_order
from relaylite.ir.types import UNIT, RefType, TupleType
from relaylite.runtime import ADT, ConstructorValue


@dataclass(repr=False)
class Program:
    """`main` gives a tuple: a float scalar to differentiate, then whatever else it computed."""

    tape: bytes
    mod: IRModule
    #: The arguments of each of a few calls.
    calls: list
    is_narrow: bool
    has_zeros: bool
    may_fail: bool

    def random(self, purpose):
        """Random numbers that stay the same while the program shrinks."""
        return Random(self.tape[:SEED_BYTES] + purpose.encode())

    @property
    def name(self):
        """What `named` makes this program from."""
        kept = sum(bool(byte) << place for place, byte in enumerate(self.tape[SEED_BYTES:]))
        return f"{self.tape[:SEED_BYTES].hex()}-{kept:x}"

    def __repr__(self):
        return f"program {self.name}\n{self.mod}"


def programs():
    """See Note [One draw for a program]."""
    return strategies.binary(min_size=TAPE_BYTES, max_size=TAPE_BYTES).map(generate)


def named(name):
    seed, kept = name.split("-")
    flags = (int(kept, 16) >> place & 1 for place in range(TAPE_BYTES - SEED_BYTES))
    return generate(bytes.fromhex(seed) + bytes(flags))


def generate(tape, *, widened=False):
    """The program for a tape. With `widened`, its floats are float64 whatever the tape says."""
    random = Random(tape[:SEED_BYTES])
    world = World(tape, random, widened=widened)
    site = Site(world, random.getrandbits(60), (), random.choice([8, 14, 14, 22, 36]))
    types = [world.weight, *world.floats[:2], INT, world.type(site, plain=True)]
    params = [site.variable(t) for t in types]
    site.scope = tuple(params)
    cells = {}
    for _ in range(site.randint(1, 3) * world.is_stateful):
        make = effects.either if cells and site.chance(0.5) else terms.reference
        value, cell = make(site.child(0), world.cell), site.variable(world.cell)
        cells[cell] = value
        site.scope += (cell,)
    bound, around = terms.statements(site, site.randint(2, 5) + 2 * world.is_stateful, 0.85)
    last = site.bind(site.expr(world.floats[0], 0.15, bound), world.floats[0])
    body = around(_results([*cells, *bound, last], world))
    for cell, value in reversed(cells.items()):
        body = Let(cell.expr, value, body)
    world.mod.define("main", Function([param.expr for param in params], body))
    calls = [[_value(random, t, 3) for t in types] for _ in range(2)]
    return Program(
        tape, _with_what_it_needs(world), calls, world.is_narrow, world.has_zeros, world.may_fail
    )


def _results(bindings, world):
    """Everything that nothing else has used, and what most references hold at the end."""
    floats, others = [], []
    for binding in bindings:
        expr, t = binding.expr, binding.type
        if isinstance(t, RefType) and binding.key % 4:
            expr, t = RefRead(expr), t.value
        elif binding.uses and binding.key % 4:
            continue
        if is_float(t):
            floats.append(ops.sum(ops.sin(expr)))  # Each element gets its own derivative.
        elif is_plain(t) and t is not UNIT:
            others.append(expr)
    return Tuple([reduce(ops.add, floats or [const(0, world.float)]), *others])


def _with_what_it_needs(world):
    """The whole Prelude would be most of the work of each check."""
    mod, names = world.mod, [var.name_hint for var in world.mod.get_global_vars()]
    for header in (PRELUDE.l, PRELUDE.optional, PRELUDE.tree, world.own_type):
        mod[header] = header.definition
    for name in names:
        for node in post_order(mod[name]):
            if isinstance(node, GlobalVar) and node not in mod:
                mod.define(node.name_hint, PRELUDE.mod[node])
                names.append(node.name_hint)
    return mod


def _value(random, t, depth):
    if is_tensor(t):
        return _laid_out(random, random_array(random, t))
    if isinstance(t, TupleType):
        return ADT(0, [_value(random, field, depth) for field in t.fields])
    options = [case for case in cases(t) if (t in case[1]) == (depth > 0 and random.random() < 0.8)]
    constructor, fields = random.choice(options or [c for c in cases(t) if t not in c[1]])
    values = [_value(random, field, depth - 1) for field in fields]
    return ConstructorValue(constructor.tag, values, constructor)


def _laid_out(random, array):
    """The same values, sometimes in Fortran order or with gaps between them."""
    layout = random.randrange(8) if array.ndim else None
    if layout == 0:
        return np.asfortranarray(array)
    return np.repeat(array, 2, axis=-1)[..., ::2] if layout == 1 else array
