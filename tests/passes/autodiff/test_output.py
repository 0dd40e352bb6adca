"""The form of the output: what it leaves out, what it recomputes, and how it scales."""

from collections import Counter

import numpy as np
import pytest
from helpers.derivatives import assert_close, module, runner

from relaylite import ops
from relaylite.infer import infer_module
from relaylite.ir.equality import assert_structural_equal
from relaylite.ir.expr import (
    Call,
    Constant,
    Function,
    GlobalVar,
    If,
    Let,
    Match,
    RefCreate,
    Tuple,
    TupleGetItem,
    Var,
    const,
    var,
)
from relaylite.ir.module import IRModule
from relaylite.ir.op import Op
from relaylite.ir.traversal import ATOMS, children, post_order
from relaylite.ir.variables import well_formed
from relaylite.passes.autodiff import gradient, jvp
from relaylite.passes.partial.evaluator import PartialEvaluate
from relaylite.passes.simplify.dead_code import DeadCodeElimination

MODES = ["higher_order", "first_order"]


def census(*functions):
    """How many nodes there are of each class, and calls of each operator."""
    nodes = [node for function in functions for node in post_order(function)]
    calls = [n.op.name for n in nodes if isinstance(n, Call) and isinstance(n.op, Op)]
    return Counter([*map(type, nodes), *calls])


def simplified(mod):
    return infer_module(DeadCodeElimination(inline_once=True)(PartialEvaluate()(mod)))


def test_simplified_gradient_of_arithmetic():
    mod = module("def @main(%a: V, %b: R) { %a * %b - %a }")
    mod["main"] = gradient(mod["main"])
    expected = module(
        """def @main(%a: V, %b: R) {
          let %product = %a * %b;
          let %y = %product - %a;
          let %dy = ones_like(%y);
          let %d = zeros_like(%product) + collapse_sum_like(%dy, %product);
          (%y, (
            zeros_like(%a) + collapse_sum_like(negative(%dy), %a) + collapse_sum_like(%d * %b, %a),
            zeros_like(%b) + collapse_sum_like(%d * %a, %b),
          ))
        }"""
    )
    assert_structural_equal(simplified(mod)["main"], expected["main"])


def test_straight_line_code_has_no_flags_closures_or_inner_references():
    derivative = gradient(module("def @main(%x: V) { %0 = sin(%x); exp(%0) * %0 + %x }")["main"])
    found = census(derivative)
    assert (found[If], found[Constant], found[Function], found[RefCreate]) == (0, 0, 1, 2)


@pytest.mark.parametrize("mode", MODES)
def test_no_node_is_shared_and_no_variable_rebound(mode):
    mod = module("def @main(%x: V) { %0 = 2f64; tanh(%x * %0) / (sqrt(%x) + %0) }")
    derivative = gradient(mod["main"], mode=mode)
    uses = Counter(child for node in post_order(derivative) for child in children(node))
    assert well_formed(derivative)
    assert all(
        n == 1 for x, n in uses.items() if isinstance(x, Constant) or not isinstance(x, ATOMS)
    )


def test_first_order_is_straight_line():
    mod = module(
        """def @f(%r: ref(R), %x: R) { ref_write(%r, exp(ref_read(%r)) * %x) }
        def @main(%x: R) { let %r = ref(%x); @f(%r, %x); @f(%r, %x); ref_read(%r) }"""
    )
    found = census(gradient(mod["main"], mod, "first_order"))
    assert (found[RefCreate], found[GlobalVar], found[Function], found["exp"]) == (0, 0, 1, 2)


def test_only_active_code_gets_a_twin():
    mod = module(
        """def @prepare(%x: Tensor[(1, 3), float64]) { cos(%x) }
        def @encode(%t: Tree[Tensor[(1, 3), float64]], %w: Tensor[(2, 3), float64]) -> R {
          match (%t) {
            Rose(%x, %kids) => {
              let %below = @foldl(add, 0f64, @map(fn (%kid) { @encode(%kid, %w) }, %kids));
              %below + sum(nn.dense(@prepare(%x), %w))
            },
          }
        }
        def @main(%t, %w) { let %y = @encode(%t, %w); (%y, log(%y)) }"""
    )
    before = {x.name_hint for x in (*mod.get_global_vars(), *mod.get_global_type_vars())}
    derivative = gradient(mod["main"], mod, wrt=["w"])
    after = {x.name_hint for x in (*mod.get_global_vars(), *mod.get_global_type_vars())}
    assert after - before == {"encode_grad"}
    assert census(derivative)[Match] == 0  # The tree is not converted.
    found = census(derivative, mod["encode_grad"])
    assert (found["nn.dense"], found["sin"], found["divide"]) == (2, 0, 0)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(
    "body",
    [
        "annotation.checkpoint(sin(exp(%kept)))",
        "annotation.checkpoint((sin(exp(%kept)), %x)).0",
        "@recomputing(fn (%a: V) { sin(exp(%a)) }, %kept)",
        "let %f = fn () { sin(exp(%kept)) }; ref_read(ref(annotation.checkpoint(%f())))",
    ],
)
def test_a_checkpoint_is_recomputed_even_after_simplifying(mode, body):
    mod = module(
        f"""def @recomputing(%f: fn (V) -> V, %a: V) {{ annotation.checkpoint(%f(%a)) }}
        def @main(%x: V) {{ let %kept = tanh(%x); {body} }}"""
    )
    mod["main"] = gradient(mod["main"], mod, mode)
    mod = simplified(mod)
    found = census(mod["main"])
    assert (found["exp"], found["tanh"]) == (2, 1)
    x = np.array([0.1, 0.2, 0.3])
    inner = np.exp(np.tanh(x))
    assert_close(runner(mod)(x)[1], (np.cos(inner) * inner / np.cosh(x) ** 2,))


@pytest.mark.parametrize("mode", MODES)
def test_a_chain_of_checkpoints_recomputes_each_link_once(mode):
    y = x = var("x", "float64")
    for _ in range(6):
        y = ops.annotation.checkpoint(ops.sin(ops.tanh(y)))
    mod = simplified(IRModule.from_expr(gradient(Function([x], y), mode=mode)))
    assert census(mod["main"])["tanh"] == 12


DEPTH = 1200  # Beyond Python's recursion limit.


def let_chain(x):
    names = [x, *(Var("v") for _ in range(DEPTH))]
    body = names[-1]
    for n in range(DEPTH, 0, -1):
        body = Let(names[n], names[n - 1] + x, body)
    return body, DEPTH + 1


def nested_ifs(x):
    body = x + x
    for _ in range(DEPTH):
        body = If(const(True), body, x)
    return body, 2


def curried(x):
    body = x + x
    for _ in range(DEPTH):
        body = Function([], body)
    for _ in range(DEPTH):
        body = body()
    return body, 2


def nested_tuples(x):
    body = x + x
    for _ in range(DEPTH):
        body = Tuple([body])
    body = Function([], body)()
    for _ in range(DEPTH):
        body = TupleGetItem(body, 0)
    return body, 2


def diamonds(x):
    body = x
    for _ in range(60):
        pair = Tuple([body, body])
        body = TupleGetItem(pair, 0) + TupleGetItem(pair, 1)
    return body, 2.0**60


def diamond_of_types(x):
    body = Tuple([x + x, const(1.0, "float64"), ops.sqrt(x - x)])
    for _ in range(60):
        body = Tuple([body, body])
    whole = Var("whole")
    body = Function([whole], If(const(True), whole, whole))(body)
    for level in range(60):
        body = TupleGetItem(body, level % 2)
    return TupleGetItem(body, 0) * TupleGetItem(body, 1), 2


@pytest.mark.parametrize(
    "build", [let_chain, nested_ifs, curried, nested_tuples, diamonds, diamond_of_types]
)
def test_depth_and_sharing(build):
    x = var("x", "float64")
    body, slope = build(x)
    function = Function([x], body)
    for mode in MODES:
        assert_close(runner(IRModule(), gradient(function, mode=mode))(1.0), (slope, (slope,)))
    assert_close(runner(IRModule(), jvp(function))(1.0, 1.0), (slope, slope))
