import numpy as np
import pytest
from helpers.pass_checks import assert_becomes, assert_same_results, count_nodes, program

import relaylite as relay
from relaylite.ir.equality import assert_structural_equal
from relaylite.passes import FoldConstant, SimplifyExpr, SimplifyInference
from relaylite.testing import run_infer_type, run_opt_pass


def main(body):
    return (
        "def @main(%x: Tensor[(2, 3, 4), float32], %v: Tensor[(4), float32], %n: int32,"
        f" %any: Tensor[(?, 4), float32], %q: ref(float32)) {{ {body} }}"
    )


SIMPLIFIED = {
    "reshape(reshape(%x, newshape=[6, -1]), newshape=[-1, 2])": "reshape(%x, newshape=[12, 2])",
    "contrib_reverse_reshape(reshape(%x, newshape=[-1, 2, 3]), newshape=[-1, 0])": (
        "reshape(%x, newshape=[8, 3])"
    ),
    "reshape_like(reshape(%x, newshape=[-1]), %x)": "reshape(%x, newshape=[2, 3, 4])",
    "transpose(transpose(%x, axes=[1, 2, 0]), axes=[0, -1, 1])": "transpose(%x, axes=[1, 0, 2])",
    "transpose(transpose(%x))": "%x",
    'cast(cast(%x, dtype="float64"), dtype="float32")': "%x",
    "cast_like(%n, %x)": 'cast(%n, dtype="float32")',
    "zeros_like(%v)": 'zeros(shape=[4], dtype="float32")',
    "full_like(%v, 2f)": 'full(2f, shape=[4], dtype="float32")',
    "broadcast_to_like(%v, %x)": "broadcast_to(%v, shape=[2, 3, 4])",
    "%x * ones_like(%v)": "%x",
    "%x / 1f - 0f + -0f": "%x",
    "%n + 0": "%n",
    "zeros_like(%x) - %x": "0f - %x",
    "%x * full_like(%v, sum(%v))": "%x * sum(%v)",
}


@pytest.mark.parametrize("before", SIMPLIFIED)
def test_simplifies(before):
    assert_becomes(main(before), [SimplifyExpr()], main(SIMPLIFIED[before]))


@pytest.mark.parametrize(
    "body",
    [
        "reshape(reshape(%any, newshape=[-1]), newshape=[-1, 2])",
        "(%x * 0f, %x - %x, %x + 0f, %x - -0f, 1f / %x)",
        '%v * ones(shape=[2, 4], dtype="float32")',
        'cast(cast(%x, dtype="float16"), dtype="float32")',
        'cast(cast(%x, dtype="int32"), dtype="float32")',
        "zeros_like(ref_read(%q))",
    ],
)
def test_leaves(body):
    assert_becomes(main(body), [SimplifyExpr()], main(body))


def test_an_empty_shape_is_written_out():
    mod = program(
        "def @main(%x: Tensor[(2, 0), float32]) {"
        " reshape(reshape(%x, newshape=[0, 0, 1]), newshape=[0, 5], allowzero=True) }"
    )
    result = assert_same_results(mod, [SimplifyExpr()], [np.zeros((2, 0), "float32")])
    assert count_nodes(result["main"])["reshape"] == 1


@pytest.mark.parametrize("dtype", ["float16", "float32"])
@pytest.mark.parametrize(("rank", "axis"), [(2, 1), (4, 1), (4, 0), (3, -1)])
def test_batch_norm_has_the_documented_shape(dtype, rank, axis):
    x = relay.var("x", shape=(5,) * rank, dtype=dtype)
    gamma, beta, mean, var = vectors = [relay.var("v", shape=(5,), dtype=dtype) for _ in range(4)]
    before = after = x
    for _ in range(2):
        before = relay.nn.dropout(relay.nn.batch_norm(before, *vectors, axis, 0.01)[0])
        s = relay.const(1, dtype) / relay.sqrt(var + relay.const(0.01, dtype)) * gamma
        t = relay.negative(mean) * s + beta
        if following := rank - 1 - axis % rank:
            s, t = (relay.expand_dims(v, axis=1, num_newaxis=following) for v in (s, t))
        after = after * s + t
    simplified = run_opt_pass(relay.Function([x, *vectors], before), SimplifyInference())
    assert_structural_equal(simplified, run_infer_type(relay.Function([x, *vectors], after)))


@pytest.mark.parametrize("flags", ["", ", center=False", ", scale=False"])
@pytest.mark.parametrize(
    "call",
    [
        "nn.batch_norm(%x, %v, sin(%v), cos(%v), exp(%v), axis=0{})",
        "nn.layer_norm(%x, %v, sin(%v), axis=0{})",
        "nn.layer_norm(transpose(%x), %v, sin(%v){})",
        "let %d = nn.dropout(%x); (%d.0, %d.1)",
        "let %r = ref(%v); let %next = fn () {{ ref_write(%r, ref_read(%r) + %v); ref_read(%r) }};"
        " (nn.batch_norm(%x, %next(), %next(), %next(), %next(), axis=0{}).0, %next())",
    ],
)
def test_inference_keeps_results(call, flags):
    params = "%x: Tensor[(3, 2), float64], %v: Tensor[(3), float64]"
    mod = program(f"def @main({params}) {{ {call.format(flags)} }}")
    x, v = np.float64([[9, 12], [23, 7], [15, 31]]), np.float64([0.5, 1, 1.5])
    counts = count_nodes(assert_same_results(mod, [SimplifyInference()], [x, v])["main"])
    assert not any(name.startswith("nn.") for name in counts)


def test_known_statistics_fold_to_one_product_and_one_sum():
    x, ones = relay.var("x", shape=(2, 3, 4)), relay.const(np.ones(3, "float32"))
    mod = relay.IRModule.from_expr(relay.nn.batch_norm(x, ones, ones, ones, ones)[0])
    assert count_nodes(FoldConstant()(SimplifyInference()(mod))["main"])["Call"] == 2


def test_a_layer_norm_of_float16_may_have_a_variance_that_float16_cannot_hold():
    x, v = relay.var("x", shape=(1, 2), dtype="float16"), relay.const(np.ones(2, "float16"))
    mod = SimplifyInference()(relay.IRModule.from_expr(relay.nn.layer_norm(x, v, v)))
    assert "nn.layer_norm" not in count_nodes(mod["main"])
    np.testing.assert_array_equal(relay.compile(mod)(np.float16([[-400, 400]])), [[0, 2]])
