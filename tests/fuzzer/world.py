"""What the sites of one program have in common: its module, its sizes and its types.

A program draws on few types, so that what one part computes another part can often use.
"""

import numpy as np

from relaylite.ir.dims import ANY
from relaylite.ir.expr import Constructor, GlobalVar
from relaylite.ir.module import IRModule
from relaylite.ir.type_traversal import substitute_type, type_post_order
from relaylite.ir.types import (
    UNIT,
    FuncType,
    GlobalTypeVar,
    RefType,
    TensorType,
    TupleType,
    TypeCall,
    TypeData,
    TypeVar,
    definition_of,
)
from relaylite.prelude import Prelude

PRELUDE = Prelude()
BOOL, INT = TensorType((), "bool"), TensorType((), "int32")


def is_tensor(t):
    return isinstance(t, TensorType)


def is_float(t):
    return is_tensor(t) and t.dtype.startswith("float")


def is_integer(t):
    return is_tensor(t) and "int" in t.dtype


def is_bool(t):
    return is_tensor(t) and t.dtype == "bool"


def is_a(kind):
    return lambda t: isinstance(t, kind)


def is_data(header):
    return lambda t: isinstance(t, TypeCall) and t.func is header


def mentions(t, kind):
    return not is_tensor(t) and any(isinstance(part, kind) for part in type_post_order(t))


def is_plain(t):
    """Whether values of type `t` consist of tensors, tuples and constructors alone."""
    return not mentions(t, FuncType | RefType | TypeVar)


def cases(t):
    """The constructors of a data type, each with the types of its fields."""
    data = definition_of(t)
    chosen = dict(zip(data.type_vars, t.args, strict=True))
    return [(c, [substitute_type(f, chosen) for f in c.inputs]) for c in data.constructors]


def random_array(random, t):
    """Floats are small, and the same at either width. Integers may be negative."""
    rng = np.random.default_rng(random.getrandbits(32))
    if is_float(t):
        scale = min(1.0, 2 / t.shape[-1] ** 0.5) if len(t.shape) > 1 else 1.0
        return np.asarray(rng.uniform(-scale, scale, t.shape), "float32").astype(t.dtype)
    return np.asarray(rng.integers(*((0, 2) if is_bool(t) else (-2, 6)), t.shape)).astype(t.dtype)


class World:
    """With `widened`, the same program comes out in float64, whatever its own width."""

    def __init__(self, tape, random, *, widened):
        self.tape = tape
        self.mod = IRModule()
        self.is_narrow = random.random() < 0.3
        self.float = "float32" if self.is_narrow and not widened else "float64"
        self.blur = random.choice([0, 0, 0.25])
        n = random.choice([2, 2, 3, 3, 3, 4, 4, 5, 9, 17, 33, 50])
        rows = random.choice([1, 2, 3, 4] * 4 + [7, 13, 35, 70])
        self.vector, self.weight = TensorType((n,), self.float), TensorType((n, n), self.float)
        shapes = [(), (n,), (n,), (rows, n), (rows, n), (1, n)]
        self.floats = [TensorType(shape, self.float) for shape in random.sample(shapes, 3)]
        other = random.choice(["int32", "int64", "int64", "uint8", "bool"])
        self.tensors = [*self.floats * 3, INT, TensorType(random.choice(shapes), other)]
        self.own_type = self._declare_type(random)
        #: A stateful program does little but read and write references of the type `cell`.
        self.is_stateful = random.random() < 0.45
        self.cell = RefType(random.choice([*self.floats[:2], INT]))
        self.has_half = random.random() < 0.25
        self.may_fail = random.random() < 0.1
        #: The VM takes a product with known zeros as zero, even beside NaN or infinity.
        self.has_zeros = random.random() < 0.75

    def emphasis(self, rule):
        """The factor by which this program prefers a rule."""
        preferences = {"fuzzer.failures": int(self.may_fail)}
        if self.is_stateful:
            preferences |= {"fuzzer.effects": 5, "fuzzer.tensors": 0.25, "fuzzer.indexing": 0.25}
        return preferences.get(rule.__module__, 1)

    def _declare_type(self, random):
        """Its first constructor is not recursive, so that it has small values."""
        header, params = GlobalTypeVar("Own"), [TypeVar("A")][: random.randrange(2)]
        fields = [*random.sample(self.tensors, 2), *params * 2]
        constructors = []
        for name in ("First", "Second", "Third")[: random.randint(1, 3)]:
            inputs = random.choices(fields, k=random.randrange(3))
            inputs += [header(*params)] * (random.randrange(3) if constructors else 0)
            constructors.append(Constructor(name, random.sample(inputs, len(inputs)), header))
        IRModule()[header] = TypeData(header, params, constructors)
        return header

    def new_global(self, site):
        return GlobalVar(f"g{site.getrandbits(24):06x}")

    def type(self, site, depth=2, *, plain=False):
        """A random type: with `plain`, one whose values can be given and compared from outside."""
        if self.is_stateful and not plain and site.chance(0.8):
            cell, held = self.cell, self.cell.value
            function = FuncType(site.choice([[], [], [held], [cell]]), site.choice([held, UNIT]))
            larger = [function] * 5 + [RefType(function), TupleType([cell, function])]
            return site.choice([held, held, UNIT, UNIT, cell, cell, *larger * (depth > 1)])
        forms = ["tensor"] * 5 + ["tuple", "data", "data"] + ["ref", "function"] * (not plain)
        form = site.choice(forms) if depth else "tensor"
        if form == "tensor":
            abstract = [b.type for b in site.scope if isinstance(b.type, TypeVar)]
            wanted = site.chance(0.3) and abstract and not plain
            return abstract[0] if wanted else site.choice(self.tensors)
        parts = [self.type(site, depth - 1, plain=plain) for _ in range(3)]
        if form == "tuple":
            return TupleType(parts[: site.choice([0, 1, 2, 2, 2, 3])])
        if form == "ref":
            return RefType(parts[0])
        if form == "function":
            return FuncType(parts[1 : site.randint(1, 3)], parts[0])
        headers = [PRELUDE.l, PRELUDE.l, PRELUDE.optional, PRELUDE.tree, *[self.own_type] * 2]
        header = site.choice(headers)
        return header(*parts[: len(definition_of(header).type_vars)])

    def blurred(self, site, t):
        """`t` as an annotation, in which some sizes may be left to run time."""
        if isinstance(t, TupleType):
            return TupleType([self.blurred(site, field) for field in t.fields])
        if not (self.blur and is_tensor(t)):
            return t
        return TensorType([ANY if site.chance(self.blur) else size for size in t.shape], t.dtype)
