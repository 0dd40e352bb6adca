import numpy as np
import pytest
from helpers.pass_checks import (
    apply,
    assert_becomes,
    assert_same_results,
    count_nodes,
    program,
    run,
)

import relaylite as relay
from relaylite.ir.equality import assert_structural_equal
from relaylite.passes import DynamicToStatic, FoldConstant, FoldConstantExpr, InferType
from relaylite.testing import run_infer_type, run_opt_pass

X = np.arange(6, dtype="float32").reshape(2, 3)


def main(body):
    return f"def @main(%x: T, %q: ref(int32)) {{ {body} }}"


FOLDED = {
    "operators": ("%x + (1f + 2f) * 2f", "%x + 6f"),
    "lets of constants go": (
        "let %a = 2f; let %b = %a * %a; let %c = %x * %b; %c",
        "let %c = %x * 4f; %c",
    ),
    "an unused one too": ("let %a = 2f; %x", "%x"),
    "a tuple's let stays": ("let %p = (1 + 1, 3); %p.0", "let %p = (2, 3); %p.0"),
    "a literal tuple's field": ("%0 = (%x, 1f); %0.1 + 2f + %0.0", "3f + %x"),
    "a constant condition": ("if (1 < 2) { %x } else { sin(%x) }", "%x"),
    "an effect in the branch not taken": ("if (False) { ref_read(%q) } else { 1 }", "1"),
    "inside functions": ("fn () { 1 + 2 }", "fn () { 3 }"),
    "a size": ("ndarray_size(sin(%x))", "3"),
    "an operator that takes a tuple": ("sum(stack((1f, 2f), axis=0))", "3f"),
    "one that gives a tuple": (
        "sum(split(stack((1f, 2f), axis=0), indices_or_sections=2).1)",
        "2f",
    ),
}


@pytest.mark.parametrize("name", FOLDED)
def test_folds(name):
    before, after = FOLDED[name]
    assert_becomes(main(before), [FoldConstant()], main(after))


@pytest.mark.parametrize(
    "body",
    [
        'zeros(shape=[2], dtype="float32")',
        'full(1f, shape=[8, 9, 10], dtype="float32")',
        "nn.dropout(1f).0",
        "(fn (%n: int32) { %n + 1 })(2)",
        "fn (%n: int32, Primitive=1) { %n + (1 + 2) }",
        "(ref_write(%q, 1), 2).1",
        "ndarray_size(ref_read(%q))",
        "if (ref_read(%q) < 0) { 1 / 0 } else { 0 }",
    ],
)
def test_leaves(body):
    assert_becomes(main(body), [FoldConstant()], main(body))


@pytest.mark.parametrize("dtype", ["int32", "float32"])
def test_a_static_shape_folds_from_its_type(dtype):
    x = relay.var("x", shape=(8, 9))
    folded = run_opt_pass(relay.Function([x], relay.shape_of(x + x, dtype)), FoldConstant())
    expected = relay.Function([x], relay.const(np.array([8, 9], dtype)))
    assert_structural_equal(folded, run_infer_type(expected))


def test_an_open_shape_does_not():
    text = "def @main(%x: Tensor[(?), float32]) { shape_of(%x) }"
    assert_becomes(text, [FoldConstant()], text)


def test_a_computed_shape_folds_with_its_operator():
    ones = relay.ones(relay.const([1, 2]) + relay.const(1), "float32")
    folded = run_opt_pass(relay.Function([], ones), FoldConstant())
    np.testing.assert_array_equal(folded.body.data.numpy(), np.ones((2, 3)))


def test_an_expression_keeps_its_free_variables():
    for x in relay.var("x", "float32"), relay.var("x"):
        folded = FoldConstantExpr(x + relay.const(2.0) * relay.const(3.0), relay.IRModule())
        assert folded.args[0] is x
        assert_structural_equal(folded, x + relay.const(6.0))


DYNAMIC = {
    "reshape": lambda x, k: relay.reshape(x, k([3, -1])),
    "zeros": lambda x, k: relay.zeros(k([2, 2]), "int32"),
    "ones": lambda x, k: relay.ones(relay.shape_of(x), "float32"),
    "full": lambda x, k: relay.full(relay.sum(x), k([4]), "float32"),
    "broadcast_to": lambda x, k: relay.broadcast_to(x, k([2, 2, 3])),
    "collapse_sum_to": lambda x, k: relay.collapse_sum_to(x, k([1, 3])),
    "tile": lambda x, k: relay.tile(x, k([2, 1])),
    "expand_dims": lambda x, k: relay.expand_dims(x, k(1), 2),
    "squeeze": lambda x, k: relay.squeeze(relay.expand_dims(x, 0), k([0])),
    "topk": lambda x, k: relay.topk(x, k(2), ret_type="values"),
    "strided_slice": lambda x, k: relay.strided_slice(x, k([0, 2]), k([1, 0]), k([1, -1])),
    "nn.pad": lambda x, k: relay.nn.pad(x, k([[1, 0], [0, 2]]), 7.0),
    "arange": lambda x, k: relay.arange(k(1), k(7), k(2), "int32"),
    "one_hot": lambda x, k: relay.one_hot(
        x.astype("int32"), relay.const(1.0), relay.const(0.0), k(6), -1, "float32"
    ),
}


def computed(value):
    return relay.const(value) + relay.const(0)


@pytest.mark.parametrize("name", DYNAMIC)
def test_each_dynamic_operator_becomes_static(name):
    x = relay.var("x", shape=X.shape)
    mod = relay.IRModule.from_expr(relay.Function([x], DYNAMIC[name](x, computed)))
    (expected,) = run(mod, X)
    for source in (mod, InferType()(mod)):
        static = DynamicToStatic()(source)
        assert static["main"].body.op.name == name
        assert static["main"].ret_type.concrete_shape == expected.shape
        np.testing.assert_array_equal(run(static, X)[0], expected, strict=True)


def test_a_result_type_stays_open_if_it_was_chosen_or_is_relied_on():
    mod = program("""
        def @chosen(%x: T) -> Tensor[(?), float32] { %x }
        def @called(%x: T) { dyn.reshape(%x, shape_of(%x)) }
        def @main(%x: T) { @called(%x) }""")
    assert "dyn.reshape" not in count_nodes(apply(mod, DynamicToStatic())["called"])


@pytest.mark.parametrize("choice", ["if (%c) { E } else { E }", "match ((E,)) { (%y,) => E }"])
def test_branches_that_agree_on_a_static_size_pass_it_on(choice):
    body = choice.replace("E", "dyn.reshape(%x, shape_of(%x))")
    static = DynamicToStatic()(program(f"def @main(%x: T, %c: bool) {{ {body} }}"))
    assert static["main"].ret_type.concrete_shape == (3,)
    np.testing.assert_array_equal(run(static, X[0], True), [X[0]])


def test_static_sizes_pass_through_lets_in_one_run():
    mod = program("""def @main(%x: Tensor[(2, 3), float32]) {
        let %s = shape_of(transpose(%x)); let %y = dyn.reshape(%x, %s);
        let %z = dyn.reshape(%x, shape_of(%y)); %z + (1f + 1f) }""")
    static = DynamicToStatic()(mod)
    assert static["main"].ret_type.concrete_shape == (3, 2)
    np.testing.assert_array_equal(run(static, X), run(mod, X))
    counts = count_nodes(static["main"])
    assert (counts["dyn.reshape"], counts["reshape"], counts["add"]) == (0, 2, 2)


@pytest.mark.parametrize("step", [FoldConstant, DynamicToStatic])
@pytest.mark.parametrize(
    "body",
    [
        'let %r = ref(dyn.ones(shape_of(%x), dtype="float32")); ref_write(%r, %y); ref_read(%r)',
        'if (%c) { dyn.ones(shape_of(%x), dtype="float32") }'
        " else { let %z: Tensor[(?), float32] = %y; %z }",
        'if (%c) { %y } else { dyn.ones(shape_of(%x), dtype="float32") + %y }',
        "if (%c) { %y } else { dyn.reshape(%y, shape_of(%x)) }",
    ],
)
def test_a_size_that_was_open_stays_so_where_it_matters(step, body):
    mod = program(f"def @main(%x: T, %y: Tensor[(2), float32], %c: bool) {{ {body} }}")
    assert_same_results(mod, [step()], [X[0], X[:, 0], True])
