"""The rules of `einsum`, of searches and of random draws that a sample call does not show."""

import numpy as np
import pytest
from helpers import op_oracles as oracle
from helpers.derivatives import runner
from scipy import stats

import relaylite as relay
from relaylite import random

both = pytest.mark.parametrize("executor", ["reference", "vm"])


def function_of(build, arrays):
    """Every size is left unknown."""
    params = [relay.var("x", shape=[relay.Any()] * x.ndim, dtype=x.dtype.name) for x in arrays]
    body = build(*params)
    return relay.Function(params, body.astuple() if isinstance(body, relay.TupleWrapper) else body)


def run(executor, build, *arrays):
    return runner(relay.IRModule(), function_of(build, arrays), executor)(*arrays)


@pytest.mark.parametrize("seed", range(40))
def test_random_einsums_and_their_gradients(seed):
    rng = np.random.default_rng(seed)
    sizes = dict(zip("abcde", rng.integers(seed > 1, 5, 5), strict=True))
    inputs = ["".join(rng.choice(list(sizes), rng.integers(4))) for _ in range(rng.integers(1, 5))]
    output = "".join(x for x in rng.permutation(sorted({*"".join(inputs)})) if rng.random() < 0.5)
    broadcast = [rng.choice(list(sizes) + ["none"] * 9) for _ in inputs]
    arrays = [
        rng.normal(size=[1 if label == one else sizes[label] for label in labels])
        for labels, one in zip(inputs, broadcast, strict=True)
    ]
    equation = f"{','.join(inputs)}->{output}"
    expected = np.einsum(equation, *arrays)
    function = relay.transform.vjp(function_of(lambda *xs: relay.einsum(xs, equation), arrays))
    dy = rng.normal(size=expected.shape)
    found, gradients = relay.compile(function)(*arrays, dy)
    np.testing.assert_allclose(found, expected, atol=1e-12)
    for at, (x, dx) in enumerate(zip(arrays, gradients, strict=True)):
        step = rng.normal(size=x.shape)
        change = np.einsum(equation, *arrays[:at], step, *arrays[at + 1 :])
        assert dx.shape == x.shape and np.vdot(dx, step) == pytest.approx(np.vdot(dy, change))


@pytest.mark.parametrize(
    ("equation", "message"),
    [
        ("ij,ik->jk", "the sizes of 'i' must agree, got 2 and 3"),
        ("ij->j", "has 1 operands, but got 2"),
        ("ijk,jk", "'ijk' do not fit an operand of rank 2"),
        ("ij,jk->ii", "repeats 'i'"),
        ("...j,jk->k", "needs '...'"),
        ("i1,jk", "expected letters"),
    ],
)
def test_einsum_refuses(equation, message):
    operands = [relay.var("a", shape=(2, 3)), relay.var("b", shape=(3, 4))]
    with pytest.raises(relay.RelayError, match=message):
        relay.testing.run_infer_type(relay.einsum(operands, equation))


def test_sizes_that_depend_on_values_are_open():
    x, ids = relay.var("x", shape=(5, 2)), relay.var("ids", shape=(5,), dtype="int32")
    assert relay.argwhere(x).checked_type == relay.TensorType((relay.Any(), 2), "int32")
    assert relay.segment_sum(x, ids).checked_type.shape == (relay.Any(), 2)
    assert relay.segment_sum(x, ids, 7).checked_type.shape == (7, 2)


@both
def test_one_function_gives_results_of_many_sizes(executor):
    function = runner(relay.IRModule(), function_of(relay.argwhere, [np.zeros((2, 2))]), executor)
    for x in np.eye(3), np.zeros((3, 3)), np.tri(3), np.ones((0, 2)), np.full((1, 1), np.nan):
        np.testing.assert_equal(function(x), np.argwhere(x))
    assert run(executor, relay.segment_sum, np.ones((0, 2)), np.ones(0, "int32")).shape == (0, 2)


@both
@pytest.mark.parametrize(
    "build",
    [
        lambda x, ids: relay.segment_sum(x, ids, 3),
        lambda x, ids: relay.segment_sum(x, -ids),
        lambda x, ids: relay.adv_index([x, ids]),
        lambda x, ids: relay.invert_permutation(ids),
    ],
)
def test_an_index_out_of_range_is_an_error(build, executor):
    with pytest.raises(relay.ExecutionError, match="out of range"):
        run(executor, build, np.ones(2), np.int32([0, 3]))


@both
def test_nan_is_sought_as_the_largest_value(executor):
    rows, values = np.array([-np.inf, 1, 1, np.inf, np.nan]), np.array([np.nan, 1, np.inf, -np.inf])
    for right in False, True:
        found = run(executor, lambda *xs, r=right: relay.searchsorted(*xs, r), rows, values)
        np.testing.assert_equal(found, np.searchsorted(rows, values, "right" if right else "left"))
    distinct, _, inverse, count = run(executor, relay.unique, np.array([np.nan, 2, np.nan, 2]))
    np.testing.assert_equal((distinct, inverse, count), ([2, np.nan, 0, 0], [1, 0, 1, 0], [2]))
    assert run(executor, relay.unique, np.ones(0))[3].tolist() == [0]


def test_means_come_with_their_spread():
    x = np.random.default_rng(0).normal(size=(3, 4, 2))
    found = run("vm", lambda x: relay.mean_variance(x, 1, exclude=True, unbiased=True), x)
    np.testing.assert_allclose(found, (x.mean((0, 2)), x.var((0, 2), ddof=1)))
    found = run("vm", lambda x: relay.mean_std(x, keepdims=True), x)
    np.testing.assert_allclose(found, (x.mean(keepdims=True), x.std(keepdims=True)))


def test_float_counts_and_an_integer_condition():
    x, count = np.arange(4.0), relay.var("count", shape=(1,))
    data = relay.const(x, "float64")
    body = relay.Tuple([relay.tile(data, count), relay.topk(data, count, ret_type="values")])
    tiled, largest = relay.compile(relay.Function([count], body))(np.float32([2]))
    np.testing.assert_equal((tiled, largest), (np.tile(x, 2), [3, 2]))
    flag = relay.var("flag", shape=(), dtype="int32")
    choice = relay.compile(relay.Function([flag], relay.If(flag, relay.const(5), relay.const(6))))
    assert (choice(2), choice(0)) == (5, 6)


def test_a_computed_slice_keeps_the_sizes_of_the_other_axes():
    x, bound = relay.var("x", shape=(3, 4, 5)), relay.var("bound", shape=(1,), dtype="int64")
    assert relay.strided_slice(x, bound, bound).checked_type.shape == (relay.Any(), 4, 5)


def test_the_generator_is_threefry():
    """The known answer that comes with the algorithm. The samples hold the operators to this."""
    assert oracle.threefry((0, 0), (0, 0)) == (0xC2B6E3A8C2C69865, 0x6F81ED42F350084D)


def test_a_key_is_a_constant_of_ten_words():
    key = random.threefry_key(2**70 + 5)
    assert key.data.numpy().tolist() == [5, 64, *[0] * 8] and key.data.dtype == "uint64"
    with pytest.raises(relay.ArgumentError, match="seed"):
        random.threefry_key(-1)
    with pytest.raises(relay.RelayError, match="key: expected shape"):
        relay.testing.run_infer_type(random.threefry_split(relay.zeros((8,), "uint64")))


KEY = random.threefry_key(7).data.numpy()


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
@pytest.mark.parametrize(
    ("draw", "law"), [(random.uniform, stats.uniform(-1, 4)), (random.normal, stats.norm(-1, 3))]
)
def test_draws_have_their_distribution_and_the_same_bits_everywhere(draw, law, dtype):
    found, expected = (
        run(executor, lambda key: draw(key, (20_001,), dtype, -1, 3), KEY)
        for executor in ("vm", "reference")
    )
    assert [x.tobytes() for x in found] == [x.tobytes() for x in expected]
    assert stats.kstest(found[1].astype(float), law.cdf).pvalue > 1e-3


@both
def test_new_keys_differ(executor):
    left, right = run(executor, random.threefry_split, KEY)
    following, values = run(executor, lambda key: random.threefry_generate(key, (10,)), KEY)
    assert len({*left, *right, *following, *values}) == 40


@both
def test_multinomial_follows_its_weights(executor):
    weights = np.float32([0, 3, -2, 1, np.nan])
    _, drawn = run(executor, lambda key, p: random.multinomial(key, p, 8000), KEY, weights)
    counts = np.bincount(drawn, minlength=5)
    assert counts[[0, 2, 4]].sum() == 0 and abs(counts[1] - 6000) < 200
