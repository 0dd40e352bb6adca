"""Values and gradients where floats, sizes and bools are at their limits, on both executors."""

import numpy as np
import pytest
from helpers.derivatives import runner

import relaylite as relay
from relaylite import ops
from relaylite.ir.module import IRModule
from relaylite.ops import nn
from relaylite.passes.autodiff import gradient

INF, NAN = np.inf, np.nan


@pytest.fixture(params=["reference", "vm"])
def run(request):
    def call(build, *arrays, slopes=False):
        arrays = [np.asarray(x, "float32") if isinstance(x, list) else x for x in arrays]
        params = [relay.var(f"x{n}", shape=x.shape, dtype=x.dtype) for n, x in enumerate(arrays)]
        function = relay.Function(params, build(*params))
        return runner(IRModule(), gradient(function) if slopes else function, request.param)(
            *arrays
        )

    return call


def close(found, expected, tolerance=1e-6):
    np.testing.assert_allclose(np.asarray(found, "float64"), expected, tolerance)


@pytest.mark.parametrize(
    "build",
    [
        ops.max,
        ops.min,
        lambda x: ops.sum(ops.maximum(x, relay.const(9.0))),
        lambda x: ops.sum(ops.minimum(relay.const(0.0), x)),
        lambda x: ops.sum(ops.clip(x, 0, 1)),
        lambda x: ops.scatter_nd(ops.zeros([1]), relay.const([[0, 0, 0]]), x, "max"),
        lambda x: ops.topk(x, 1, ret_type="values"),
    ],
)
def test_a_nan_that_wins_takes_the_gradient(run, build):
    value, (slope,) = run(build, [4, NAN, 6], slopes=True)
    assert np.isnan(value)
    assert slope.tolist() == [0, 1, 0]


def test_an_impossible_state_adds_nothing_to_logsumexp(run):
    def total(t):
        impossible = ops.logsumexp(t + relay.const([-INF, -INF]), 0, keepdims=True)
        return ops.logsumexp(ops.concatenate([impossible, t]))

    def pairwise(t):
        return ops.logaddexp(ops.logaddexp(t - relay.const(INF), t - relay.const(INF)), t)

    for build in total, pairwise:
        value, (slope,) = run(build, [0.5], slopes=True)
        close([value.item(), *slope], [0.5, 1])


def test_an_infinite_term_takes_all_of_the_gradient_of_logsumexp(run):
    value, (slope,) = run(ops.logsumexp, [1, INF, -INF], slopes=True)
    assert (value, slope.tolist()) == (INF, [0, 1, 0])


@pytest.mark.parametrize(
    "loss",
    [
        lambda x, targets: nn.cross_entropy_with_logits(nn.log_softmax(x), targets),
        lambda x, targets: nn.cross_entropy(nn.softmax(x), targets),
    ],
)
def test_a_masked_class_adds_nothing_to_a_cross_entropy(run, loss):
    value, (slope, by_target) = run(loss, [[-INF, 0, np.log(3)]], [[0, 1, 0]], slopes=True)
    close([value, *slope[0]], [np.log(4), 0, -0.75, 0.75])
    assert np.isfinite(by_target).all()
    assert run(loss, [[-INF, 0, 0]], [[1, 0, 0]]) == INF


def test_an_ignored_or_weightless_class_adds_nothing_to_nll_loss(run):
    logs, targets = [[-INF, -2], [-INF, -3], [-INF, -4]], np.array([0, 1, -100])
    value, (slope, _, by_weight) = run(nn.nll_loss, logs, targets, [0, 2], slopes=True)
    assert (value, slope.tolist()) == (3, [[0, 0], [0, -1], [0, 0]])
    assert np.isfinite(by_weight).all()


@pytest.mark.parametrize(("dtype", "count"), [("float32", 300_000), ("float16", 20_000)])
@pytest.mark.parametrize(
    "look_up",
    [
        lambda table, ids: ops.take(table, ids, 0),
        lambda table, ids: ops.gather(table, 0, ops.stack([ids, ids], 1)),
        lambda table, ids: ops.gather_nd(table, ops.expand_dims(ids, 0)),
    ],
)
def test_the_gradient_of_many_lookups_of_one_row_keeps_its_digits(run, look_up, dtype, count):
    def build(table, ids):
        return look_up(table, ids) * relay.const(0.1, dtype)

    _, (slope, _) = run(build, np.zeros((3, 2), dtype), np.ones(count, "int32"), slopes=True)
    close(slope[1], count * float(np.array(0.1, dtype)), np.finfo(dtype).eps)


def test_many_additions_to_many_rows(run):
    rng = np.random.default_rng(0)
    ids, rows = rng.integers(3000, size=(1, 9000)), rng.normal(size=(9000, 19)).astype("float32")
    expected = np.ones((3000, 19))
    np.add.at(expected, ids[0], rows)
    found = run(
        lambda x, i, v: ops.scatter_nd(x, i, v, "add"), np.ones((3000, 19), "float32"), ids, rows
    )
    np.testing.assert_allclose(found, expected, atol=1e-5)


def test_float16_rules_count_and_square_in_float32(run):
    ones = np.ones(100_000, "float16")
    for reduce in ops.mean, ops.max:
        _, (slope,) = run(
            lambda x, f=reduce: f(x) * relay.const(1000, "float16"), ones, slopes=True
        )
        close(slope, 0.01, 1e-3)
    x, scale = np.array([300, -300, 900, 0], "float16"), np.array([1, 2, 3, 5], "float16")
    found, expected = (
        run(nn.layer_norm, *(v.astype(dtype) for v in (x, scale, scale)), slopes=True)
        for dtype in ("float16", "float64")
    )
    close(found[0], expected[0], 2e-3)
    close(found[1][0], expected[1][0], 5e-3)
    for mode in "mean", "max":

        def merged(x, updates, mode=mode):
            places = relay.const(np.zeros(len(ones), "int32"))
            return ops.scatter_elements(x, places, updates, 0, mode) * relay.const(1000, "float16")

        value, (_, slope) = run(merged, ones[:1], ones, slopes=True)
        close([*value, slope[0]], [1000, 0.01], 1e-3)
    assert run(ops.prod, np.array([300, 300, 1 / 1024], "float16")) == np.float16(90000 / 1024)


@pytest.mark.parametrize(
    "build",
    [
        lambda x: ops.shape_of(x, "int8"),
        lambda x: ops.ndarray_size(x, "uint8"),
        lambda x: ops.argsort(x, dtype="int8"),
        lambda x: ops.topk(x, 1, ret_type="indices", dtype="uint8"),
        lambda x: ops.arange(ops.ndarray_size(x), dtype="int8"),
    ],
)
@pytest.mark.parametrize("kind", ["reference", "vm"])
def test_a_size_that_its_dtype_cannot_hold_is_refused(build, kind):
    x = relay.var("x", shape=(relay.Any(),))
    function = runner(IRModule(), relay.Function([x], build(x)), kind)
    function(np.zeros(100, "float32"))
    with pytest.raises(relay.RelayError, match="does not fit in u?int8"):
        function(np.zeros(300, "float32"))


@pytest.mark.parametrize(
    "build",
    [
        lambda x: ops.cast(x, "float32"),
        lambda x: ops.equal(x, ops.reverse(x, 0)),
        lambda x: ops.bitwise_xor(x, ops.reverse(x, 0)),
        lambda x: ops.cumsum(x, dtype="int32"),
        lambda x: ops.reinterpret(x, "uint8"),
        lambda x: nn.dense(x, ops.expand_dims(x, 0), out_dtype="int32"),
        lambda x: relay.If(
            ops.equal(ops.take(x, relay.const(1)), relay.const(True)), ops.argmax(x), ops.argmin(x)
        ),
        ops.bitwise_not,
        ops.argsort,
        ops.argmax,
        ops.all,
    ],
)
def test_any_byte_but_zero_is_true(run, build):
    odd = np.array([1, 2, 0, 128, 255], "uint8")
    np.testing.assert_array_equal(run(build, odd.view(bool)), run(build, odd != 0))


@pytest.mark.parametrize("dtype", ["bfloat16", "int4", "float32x4"])
def test_a_dtype_that_nothing_runs_is_refused_by_name(run, dtype):
    for build in (
        lambda x: ops.cast(x, dtype) + ops.cast(x, dtype),
        lambda x: ops.zeros([3], dtype),
        lambda x: ops.shape_of(x, dtype),
        lambda x: ops.cumsum(x, dtype=dtype),
        lambda x: ops.zeros(ops.shape_of(x), dtype),
        lambda x: ops.arange(ops.ndarray_size(x), ops.ndarray_size(x), ops.ndarray_size(x), dtype),
        lambda x: nn.dense(x, ops.expand_dims(x, 0), out_dtype=dtype),
    ):
        with pytest.raises(relay.RelayError, match=dtype):
            run(lambda x, f=build: ops.cast(f(x), "float32"), [1, 2, 3])


def test_an_empty_list_of_axes_means_all(run):
    assert run(lambda x: ops.sum(x, []), [[1, 6], [2, 3]]) == 12
    assert run(lambda x: ops.argmax(x, []), [[1, 6], [2, 3]]) == 1
    value, (slope,) = run(lambda x: ops.max(x, [0], exclude=True), [1, 6], slopes=True)
    assert (value.tolist(), slope.tolist()) == ([1, 6], [1, 1])


def test_floor_divide_rounds_the_quotient_first_and_its_exact_form_does_not(run):
    a, b = np.array([1.0]), np.array([0.1])
    assert (run(ops.floor_divide, a, b), run(ops.floor_mod, a, b)) == (10, 0)
    assert (run(ops.exact_floor_divide, a, b), run(ops.exact_floor_mod, a, b)) == divmod(1.0, 0.1)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("filler", [-(2**63), 2**40 + 1, 1e300, 0.1, np.float64(0.1)], ids=repr)
def test_padding_keeps_every_digit_of_its_filler(run, filler):
    x = np.ones(1, np.asarray(filler).dtype)
    assert np.asarray(run(lambda x: nn.pad(x, [(1, 0)], filler), x)).tolist() == [filler, 1]


def test_a_negative_bound_leaves_false_alone(run):
    x = np.array([False, True])
    assert np.asarray(run(lambda x: ops.clip(x, -1, 1), x)).tolist() == [False, True]


def test_a_slice_by_size_ignores_its_strides(run):
    close(run(lambda x: ops.strided_slice(x, [None], [2], [-1], None, "size"), [5, 6, 7]), [5, 6])


@pytest.mark.parametrize("kind", ["reference", "vm"])
@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_the_deviation_of_float16_outlasts_its_variance(kind, dtype):
    x = relay.var("x", shape=(2,), dtype=dtype)
    half = -(x if dtype == "float16" else x.astype("float16"))
    both = relay.Function([x], relay.Tuple([ops.std(half), ops.mean_std(half)[1]]))
    for found in relay.create_executor(kind).evaluate(both)(np.array([-1000, 1000], dtype)):
        assert float(found) == 1000 and found.dtype == "float16"


def test_other_deviations_are_the_root_of_a_variance():
    half = relay.var("half", shape=(2,), dtype="float16")
    for operand in (half.astype("float32"), relay.var("untyped") + half):
        assert ops.std(operand).op.name == "sqrt"
