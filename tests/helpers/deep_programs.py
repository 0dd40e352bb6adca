"""Programs of any depth, and the stages that must take them in linear time.

Each program has one float64 parameter `x` and gives `factor * x` for a factor that its builder
works out, so both its value and its derivative are known.
"""

import pickle
import re
from functools import cached_property, partial

from helpers.every_pass import PASSES
from relaylite import ops
from relaylite.api.callables import value_and_grad
from relaylite.formats import astext, load_json, parse, save_json
from relaylite.infer import infer_module
from relaylite.ir.equality import structural_equal, structural_hash
from relaylite.ir.expr import (
    Clause,
    Function,
    GlobalVar,
    If,
    Let,
    Match,
    PatternTuple,
    PatternVar,
    RefCreate,
    RefRead,
    RefWrite,
    Tuple,
    TupleGetItem,
    Var,
    const,
)
from relaylite.ir.module import IRModule
from relaylite.ir.types import TypeVar, scalar_type
from relaylite.passes.autodiff import gradient
from relaylite.passes.autodiff.closure_free import specialized
from relaylite.passes.autodiff.pipeline import gradient_module
from relaylite.prelude import Prelude
from relaylite.runtime import create_executor

REAL = scalar_type("float64")
POINT = 0.5


def _lets(bindings, body):
    for var, value in reversed(bindings):
        body = Let(var, value, body)
    return body


def _nested(wrap):
    """A builder that wraps `x` again and again, each time adding `x` once more."""

    def build(mod, x, size):
        body = x
        for _ in range(size):
            body = wrap(body, x)
        return body, size + 1

    return build


def plain_lets(mod, x, size):
    names = [x, *(Var("v") for _ in range(size))]
    return _lets(
        [(v, old + x) for old, v in zip(names, names[1:], strict=False)], names[-1]
    ), size + 1


def mixed_lets(mod, x, size):
    """In every ten bindings there are operators, a tuple, a reference, a closure and a branch."""
    bindings, total = [], x

    def let(value):
        bindings.append((Var("v"), value))
        return bindings[-1][0]

    for _ in range(size // 10):
        pair = let(Tuple([let(total + x), x]))
        cell, y = let(RefCreate(x)), Var("y", REAL)
        let(RefWrite(cell, let(TupleGetItem(pair, 0))))
        call = let(let(Function([y], y + x))(let(RefRead(cell))))
        total = let(If(let(ops.greater(call, x)), call, x))
    return _lets(bindings, total), 2 * (size // 10) + 1


def global_chain(mod, x, size):
    callee = mod.define("g0", Function([y := Var("y", REAL)], y))
    for number in range(1, size + 1):
        y = Var("y", REAL)
        callee = mod.define(GlobalVar(f"g{number}"), Function([y], callee(y) + y))
    return callee(x), size + 1


def nested_function_calls(mod, x, size):
    a, b = Var("a", REAL), Var("b", REAL)
    return _nested(mod.define("plus", Function([a, b], a + b)))(mod, x, size)


def closure_chain(mod, x, size):
    """Each closure calls the one before it, as the steps of a backward pass do."""
    bindings = [(Var("f"), Function([], x))]
    for _ in range(size):
        bindings.append((Var("f"), Function([], bindings[-1][0]() + x)))
    return _lets(bindings, bindings[-1][0]()), size + 1


def nested_tuples(mod, x, size):
    body = x
    for _ in range(size):
        body = Tuple([body, x])
    for _ in range(size):
        body = TupleGetItem(body, 0)
    return body, 1


def curried_lambdas(mod, x, size):
    body = x
    for _ in range(size):
        body = Function([], body)
    for _ in range(size):
        body = body()
    return body, 1


def list_literal(mod, x, size):
    prelude, a, b = Prelude(mod), Var("a"), Var("b")
    items = prelude.nil()
    for _ in range(size):
        items = prelude.cons(x, items)
    return prelude.foldr(Function([a, b], a + b), x, items), size + 1


def _parsed(mod, text):
    """Add the Prelude and `text`, in which `R` is float64, to `mod`. Gives its `@f`."""
    mod.import_from_std("prelude.rly")
    mod.update(parse('#[version = "0.0.5"]\n' + re.sub(r"\bR\b", "float64", text), "deep", mod))
    return mod.get_global_var("f")


def many_constructors(mod, x, size):
    """A data type with `size` recursive cases, which are built, evaluated and so given adjoints."""
    cases = ", ".join(f"Node{n}(R, Term, Term)" for n in range(size))
    arms = ", ".join(f"Node{n}(%k, %a, %b) => %k + @value(%a) + @value(%b)" for n in range(size))
    lets = "".join(f"let %t = Node{n}(%x, %u, Leaf(%x)); let %u = %t; " for n in range(size))
    text = f"""type Term {{ Leaf(R), {cases} }}
    def @value(%t: Term) -> R {{ match (%t) {{ Leaf(%k) => %k, {arms} }} }}
    def @f(%x: R) {{ let %u = Leaf(%x); {lets} @value(%u) }}"""
    return _parsed(mod, text)(x), 2 * size + 1


def nested_lists(mod, x, size):
    """`x` is wrapped in `size` lists, which as many folds take apart."""
    prelude, total = Prelude(mod), mod.define("total0", Function([y := Var("y", REAL)], y))
    items, of = x, REAL
    for number in range(1, size + 1):
        so_far, item, of = Var("so_far", REAL), Var("item", of), prelude.l(of)
        add, whole = Function([so_far, item], so_far + total(item)), Var("whole", of)
        body = prelude.foldl(add, const(0.0, "float64"), whole)
        total = mod.define(f"total{number}", Function([whole], body, REAL))
        items = prelude.cons(items, prelude.nil())
    return total(items), 1


def known_loop(mod, x, size):
    text = f"""def @loop(%n: int32, %total: R, %step: fn (R) -> R) -> R {{
      if (%n == 0) {{ %total }} else {{ @loop(%n - 1, %step(%total), %step) }}
    }}
    def @f(%x: R) {{ @loop({size}, %x, fn (%total: R) {{ %total + %x }}) }}"""
    return _parsed(mod, text)(x), size + 1


def _match(inner, x):
    y = Var("y")
    return Match(Tuple([x]), [Clause(PatternTuple([PatternVar(y)]), inner + y)])


#: By name: `build(mod, x, size)`, which gives the body of `main` and its factor.
CHAINS = {
    "plain lets": plain_lets,
    "mixed lets": mixed_lets,
    "let values": _nested(lambda inner, x: Let(v := Var("v"), inner, v + x)),
    "operator calls": _nested(ops.add),
    "function calls": nested_function_calls,
    "globals": global_chain,
    "closures": closure_chain,
    "ifs": _nested(lambda inner, x: If(ops.greater(x, const(0.0, "float64")), inner + x, x)),
    "matches": _nested(_match),
    "applied lambdas": _nested(lambda inner, x: Function([y := Var("y")], inner + y)(x)),
    "curried lambdas": curried_lambdas,
    "tuples": nested_tuples,
    "constructors": list_literal,
}


#: Shapes on which a careless gradient is quadratic, or unrolls, and sizes at which that shows.
GRADIENT_SHAPES = {
    "globals": (global_chain, 200),
    "recursive constructors": (many_constructors, 24),
    "nested lists": (nested_lists, 10),
    "known loop": (known_loop, 100),
}


def operator_diamond(mod, x, size):
    for _ in range(size):
        x = x + x
    return x, 2**size


def branch_diamond(mod, x, size):
    """Both branches use the level below, so it is computed once, before the `if`."""
    body = x
    for _ in range(size):
        body = If(ops.greater(x, const(0.0, "float64")), body + body, body)
    return body, 2**size


def type_diamond(mod, x, size, twice=lambda x: Tuple([x, x])):
    """Written out, the type of the outermost tuple would have 2^size leaves."""
    for _ in range(size):
        x = twice(x)
    x = Function([whole := Var("whole")], whole)(x)
    for level in range(size):
        x = TupleGetItem(x, level % 2)
    return x, 1


def instance_diamond(mod, x, size):
    y = Var("y", a := TypeVar("A"))
    return type_diamond(mod, x, size, mod.define("twice", Function([y], Tuple([y, y]), None, [a])))


def global_diamond(mod, x, size):
    """Each global mentions the one below twice, but a run calls it once."""
    callee = mod.define("g0", Function([y := Var("y", REAL)], y))
    for number in range(1, size + 1):
        y = Var("y", REAL)
        body = If(ops.greater(y, const(0.0, "float64")), callee(y + y), callee(-y))
        callee = mod.define(f"g{number}", Function([y], body))
    return callee(x), 2**size


DIAMONDS = {
    "operators": operator_diamond,
    "branches": branch_diamond,
    "types": type_diamond,
    "instances": instance_diamond,
    "globals": global_diamond,
}


class Subject:
    """One program at one size, and the forms of it that the stages start from."""

    def __init__(self, build, size):
        self.size, self.build = size, build
        self.untyped, self.factor = self.fresh()

    def fresh(self):
        mod, x = IRModule(), Var("x", REAL)
        body, factor = self.build(mod, x, self.size)
        mod.define("main", Function([x], body))
        return mod, factor

    @cached_property
    def typed(self):
        return infer_module(self.untyped)

    @cached_property
    def twin(self):
        return infer_module(self.fresh()[0])


def evaluate(mod, kind="reference"):
    return create_executor(kind, mod=mod).evaluate()(POINT)


def differentiated(mod):
    mod = mod.clone()
    mod.define("main", gradient(mod.get_global_var("main"), mod))
    return mod


#: By name: a function that prepares the input from a `Subject`, and gives the work to time.
STAGES = {
    "infer": lambda s: partial(infer_module, s.untyped),
    "print": lambda s: partial(astext, s.typed),
    "parse": lambda s: partial(parse, astext(s.typed)),
    "equality": lambda s: partial(structural_equal, s.typed, s.twin),
    "hash": lambda s: partial(structural_hash, s.typed),
    "save JSON": lambda s: partial(save_json, s.typed),
    "load JSON": lambda s: partial(load_json, save_json(s.typed)),
    "pickle": lambda s: lambda mod=s.typed: pickle.loads(pickle.dumps(mod)),
    "free": lambda s: [infer_module(s.untyped)].clear,
    "gradient": lambda s: partial(differentiated, s.typed),
    "specialising": lambda s: partial(specialized, s.typed, "main"),
    "closure-free gradient": lambda s: partial(gradient_module, s.typed, "main"),
    "value_and_grad": lambda s: partial(value_and_grad, s.untyped),
    **{name: lambda s, step=step: partial(step, s.typed) for name, step in PASSES.items()},
    "reference evaluator": lambda s: partial(evaluate, s.typed),
    "VM": lambda s: partial(evaluate, s.typed, "vm"),
}
