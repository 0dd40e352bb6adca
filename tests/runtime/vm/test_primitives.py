"""Each family of kernels against the reference, where its paths part: by length, axis and dtype."""

import itertools

import numpy as np
import pytest
from helpers.derivatives import runner

import relaylite as relay
from relaylite import ops
from relaylite.ir.module import IRModule

RNG = np.random.default_rng(0)


def both(build, *arrays):
    """The call, for operands of any size, on the VM and on the reference evaluator."""
    params = [
        relay.var(f"x{n}", shape=[relay.Any()] * x.ndim, dtype=x.dtype)
        for n, x in enumerate(arrays)
    ]
    body = build(*params)
    function = relay.Function(params, body.astuple() if hasattr(body, "astuple") else body)
    return relay.compile(function), runner(IRModule(), function, "reference")


def agree(build, cases, tolerance=0.0):
    """On each tuple of arrays, the VM gives the reference's result natively, or its error."""
    cases = [[np.asarray(x) for x in case] for case in cases]
    native, reference = both(build, *cases[0])
    for case in cases:
        try:
            expected = reference(*case)
        except relay.RelayError as error:
            with pytest.raises(relay.RelayError) as refusal:
                native(*case)
            assert str(error).splitlines()[0].rpartition(": ")[2] in str(refusal.value)
            continue
        before = [x.copy() for x in case]
        found = native(*case)
        np.testing.assert_equal(case, before)
        for got, wanted in zip(
            *(x if isinstance(x, tuple) else (x,) for x in (found, expected)), strict=True
        ):
            assert (got.shape, got.dtype) == (wanted.shape, wanted.dtype)
            if tolerance and got.dtype.kind == "f":
                np.testing.assert_allclose(got, wanted, tolerance, np.finfo(got.dtype).tiny)
            else:
                np.testing.assert_array_equal(got, wanted)
        assert all(row.native for row in native.profile(*case).operators)


def numbers(dtype, *shape, low=-9, high=9):
    return np.asarray(RNG.uniform(0 if "uint" in dtype else low, high, shape)).astype(dtype)


def hostile(dtype):
    if "int" in dtype:
        info = np.iinfo(dtype)
        return (
            np.array([info.min, info.max, info.max - 1, 0, 1, 2, 3, 7, 33, 64, -1, -2, -7], object)
            .astype(object)
            .__and__((1 << info.bits) - 1)
            .astype(f"uint{info.bits}")
            .view(dtype)
        )
    info = np.finfo(dtype)
    special = [
        0,
        1,
        2,
        0.1,
        0.5,
        1.5,
        2.5,
        1e-3,
        1e-7,
        30,
        300,
        info.max,
        info.tiny,
        info.tiny / 8,
        np.inf,
    ]
    return np.array([*special, *np.negative(special), np.nan], dtype)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    "name", ["log", "log1p", "expm1", "sin", "cos", "erf", "round", "rint", "sign"]
)
def test_functions_keep_their_digits_and_their_special_values(name, dtype):
    spread = np.exp(RNG.uniform(-80, 80, 3000)) * RNG.choice([-1, 1], 3000)
    near = np.concatenate([RNG.uniform(-1, 3, 3000), 1 + RNG.normal(size=300) * 1e-4])
    turns = np.concatenate([np.arange(-60000, 70000, 43) * np.pi / 2, RNG.normal(size=3000) * 4])
    x = np.concatenate([hostile(dtype), *(x.astype(dtype) for x in (spread, near, turns))])
    agree(getattr(ops, name), [[x], [x[:1]], [x[:3]]], 4 * np.finfo(dtype).eps)


def assert_rounds_from_float64(name, numpy_name, *operands):
    with np.errstate(all="ignore"):
        expected = getattr(np, numpy_name)(*(x.astype("float64") for x in operands))
        expected = expected.astype("float32")
    native, _ = both(getattr(ops, name), *operands)
    found, is_number = native(*operands), ~np.isnan(expected)
    np.testing.assert_array_equal(np.isnan(found), ~is_number)
    np.testing.assert_array_equal(np.signbit(found[is_number]), np.signbit(expected[is_number]))
    np.testing.assert_array_max_ulp(found[is_number], expected[is_number], 1)


def all_kinds_of_float32(count):
    any_bits = RNG.integers(1 << 32, size=count, dtype="uint32").view("float32")
    near_one = 1 + np.arange(-40, 40) * 2.0**-24
    ordinary = [RNG.normal(size=count), RNG.uniform(-160, 160, count), np.arange(-12, 13)]
    parts = [hostile("float32"), any_bits[~np.isnan(any_bits)], near_one, -near_one, *ordinary]
    return np.concatenate([[-0.0], *parts]).astype("float32")


INVERSES = ["asin", "acos", "atan", "asinh", "acosh", "atanh"]


@pytest.mark.parametrize(
    "name", ["exp2", "log2", "log10", "cbrt", "tan", "sinh", "cosh", *INVERSES]
)
def test_widened_functions_are_within_one_place(name):
    numpy_name = "arc" + name[1:] if name in INVERSES else name
    assert_rounds_from_float64(name, numpy_name, all_kinds_of_float32(20000))


@pytest.mark.parametrize("names", [("power", "power"), ("hypot", "hypot"), ("atan2", "arctan2")])
def test_widened_functions_of_two_operands_are_within_one_place(names):
    x = all_kinds_of_float32(100)
    assert_rounds_from_float64(*names, *(np.array(y) for y in np.meshgrid(x, x)))


def test_whole_powers_and_their_logarithms_are_exact():
    exponents = np.arange(-126, 128, dtype="float32")
    powers = np.ldexp(np.float32(1), exponents.astype("int32"))
    for build, given, expected in [
        (ops.exp2, exponents, powers),
        (lambda x: ops.power(relay.const(2.0), x), exponents, powers),
        (ops.log2, powers, exponents),
        (ops.log10, (10.0 ** np.arange(11)).astype("float32"), np.arange(11)),
        (ops.cbrt, exponents**3, exponents),
    ]:
        np.testing.assert_array_equal(both(build, given)[0](given), expected)


@pytest.mark.parametrize("dtype", ["int8", "int64", "uint32"])
@pytest.mark.parametrize(
    "name", ["divide", "mod", "floor_divide", "floor_mod", "power", "left_shift", "right_shift"]
)
def test_integer_arithmetic_at_its_limits(name, dtype):
    x = hostile(dtype)
    agree(getattr(ops, name), [[x[x != 0, None], x[x != 0]], [x[:, None], x], [x[:0, None], x]])


@pytest.mark.parametrize(
    "name", ["exact_floor_divide", "exact_floor_mod", "floor_mod", "power", "logaddexp", "hypot"]
)
def test_float_arithmetic_at_its_limits(name):
    x = hostile("float64")
    agree(getattr(ops, name), [[x[:, None], x]], 1e-15)


def test_every_float16_converts_both_ways():
    halves = np.arange(1 << 16, dtype="uint16").view("float16")
    agree(lambda x: ops.cast(x, "float32"), [[halves]])
    finite = np.sort(halves[np.isfinite(halves)]).astype("float64")
    ties = (finite[1:] + finite[:-1]) / 2
    x = np.concatenate([finite, ties, ties * (1 + 1e-12), [65520, 1e9, -np.inf, np.nan]])
    for wide in "float32", "float64":
        agree(lambda x: ops.cast(x, "float16"), [[x.astype(wide)]])


@pytest.mark.parametrize("dtype", ["uint8", "int32", "uint32", "int64", "uint64"])
def test_floats_become_integers_alike_in_and_out_of_range(dtype):
    x = np.concatenate(
        [hostile("float64"), [2.0**31, -(2.0**31) - 0.5, 3e9, 2.0**63, 1.5e19, 2.0**64]]
    )
    agree(lambda x: ops.cast(x, dtype), [[x]])


def test_maps_of_every_row_length_and_broadcast():
    shapes = [[(2, 3, n), (3, 1), (2, 1, n)] for n in (0, 1, 2, 7, 8, 9, 17, 40)]
    cases = [[numbers("float32", *shape) for shape in case] for case in shapes]
    agree(lambda a, b, c: ops.where(a < b, ops.negative(a) * b, c), cases)


@pytest.mark.parametrize("order", [(1, 0, 2), (2, 1, 0), (0, 2, 1)])
def test_transposes_across_tiles(order):
    agree(
        lambda x: ops.transpose(x, order),
        [[numbers("int16", *s)] for s in [(3, 70, 35), (1, 1, 1), (2, 0, 3)]],
    )


SHAPES = [(2, 3, 4, 5), (3, 1, 9, 1), (2, 2, 3, 70), (1, 3, 2, 600), (2, 0, 3, 2), (1, 1, 1, 1)]
SHAPES += [(4, 5, 1, 3), (3, 2, 3, 15), (17, 1, 1, 20), (2, 9, 2, 21)]  # many short rows


@pytest.mark.parametrize("name", ["sum", "max", "argmin", "logsumexp"])
@pytest.mark.parametrize("axes", [(3,), (1,), (0, 2), (1, 3), (2, 3), (0, 2, 3)])
def test_reductions_along_any_axes(name, axes):
    cases = [[numbers("float32", *shape, low=1).round()] for shape in SHAPES]
    agree(lambda x: getattr(ops, name)(x, axes), cases, 1e-6)


@pytest.mark.parametrize("axis", [0, 1])
def test_extremes_and_softmaxes_beside_nan_and_infinity(axis):
    rows = np.array(list(itertools.product([1, -np.inf, np.inf, np.nan], repeat=3)), "float32")
    weights = ops.get("logsumexp_weights")

    def build(x):
        found = [
            f(x, axis)
            for f in (ops.max, ops.argmax, ops.logsumexp, ops.nn.softmax, ops.nn.log_softmax)
        ]
        last = ops.argmax(x, axis, select_last_index=True)
        return relay.Tuple([*found, last, weights.call(x, axis=axis)])

    agree(build, [[rows if axis else rows.T]], 1e-6)


@pytest.mark.parametrize("axis", [0, 1, 3])
def test_softmaxes_and_scans_along_any_axis(axis):
    def build(x):
        return relay.Tuple([ops.nn.softmax(x, axis), ops.cumsum(x, axis, exclusive=True)])

    agree(build, [[numbers("float32", *shape, low=0)] for shape in SHAPES], 2e-6)


@pytest.mark.parametrize("dtype", ["float32", "float16", "int8", "uint64"])
@pytest.mark.parametrize("ascending", [False, True])
def test_sorting_is_stable_at_every_length(dtype, ascending):
    lengths = (0, 1, 2, 24, 25, 32, 33, 100, 9000)
    cases = [[RNG.choice(hostile(dtype), (2, n, inner))] for n in lengths for inner in (1, 3)]
    cases += [[numbers(dtype, 2, n, 1, high=120)] for n in lengths]
    agree(lambda x: ops.argsort(x, 1, ascending), cases)
    agree(lambda x: ops.topk(x, 3, 1, is_ascend=ascending), cases)
    agree(lambda x: ops.topk(x, 11, 1, is_ascend=ascending), cases)


@pytest.mark.parametrize("mode", ["clip", "wrap", "fast", "index"])
@pytest.mark.parametrize("dtype", ["int8", "int64", "uint64"])
def test_take_with_any_index(mode, dtype):
    table = numbers("float32", 2, 7, 3)
    cases = [[table, index[None]] for index in hostile(dtype)]
    cases += [[table[:, :0], np.zeros(n, dtype)] for n in (0, 1)] + [
        [table[:0], np.full(1, 9, dtype)]
    ]
    agree(lambda x, i: ops.take(x, i, 1, mode=mode), cases)


@pytest.mark.parametrize("mode", ["update", "add", "max"])
def test_scatters_with_repeated_negative_and_wrong_indices(mode):
    def case(count, row, low=-4):
        return (
            numbers("float64", 4, 5, row),
            numbers("int32", count, low=low, high=4),
            numbers("float64", count, row),
        )

    cases = [case(30, 1), case(30, 11), case(0, 2), case(1, 2), case(30, 2, low=-9), case(3, 0)]
    agree(lambda x, i, v: ops.scatter_nd(x, ops.stack([i, i]), v, mode), cases, 1e-12)


@pytest.mark.parametrize("mode", ["end", "size"])
def test_slices_with_computed_bounds(mode):
    ends = [-(2**63), -7, -5, -2, 0, 1, 4, 5, 9, 2**63 - 1]
    x, steps = numbers("float32", 3, 5, 2), [1, 1, 2, -1, -3, 2**63 - 1, -(2**63), 0]
    cases = [
        [x, RNG.choice(ends, 2), RNG.choice(ends, 2), RNG.choice(steps, 2)] for _ in range(150)
    ]
    agree(lambda x, *bounds: ops.strided_slice(x, *bounds, slice_mode=mode), cases)
    agree(lambda x, *bounds: ops.strided_slice(x, *bounds, [2, 0], mode), cases[:40])
    if mode == "end":
        parts = [x[tuple(map(slice, b, e, [step or 1 for step in s]))] for x, b, e, s in cases]
        cases = [
            [x, -part[: len(part) - (n % 9 == 0)], *bounds]
            for n, (part, (x, *bounds)) in enumerate(zip(parts, cases, strict=True))
        ]
        agree(ops.strided_set, cases)


def test_one_plan_serves_a_slice_and_a_range_wherever_they_lie():
    def build(x, i):
        return ops.strided_slice(x, i, i + relay.const(3)) + ops.arange(i, i + relay.const(3))

    x, i = relay.var("x", shape=(500,)), relay.var("i", shape=(1,), dtype="int32")
    function, values = relay.compile(relay.Function([x, i], build(x, i))), numbers("float32", 500)
    function(values, [0])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("relaylite.runtime.vm.plans.sites.Site.plan", None)
        for start in range(1, 497, 7):
            expected = values[start : start + 3] + np.arange(start, start + 3, dtype="float32")
            np.testing.assert_array_equal(function(values, [start]), expected)


@pytest.mark.parametrize(("bounds", "dtype"), [("int64", "int8"), ("float32", "float32")])
def test_ranges(bounds, dtype):
    cases = [(0, 5, 1), (5, 0, 1), (9, -4, -3), (0, 5, 0), (100, 128, 1), (100, 129, 1), (3, 3, 1)]
    agree(lambda *ends: ops.arange(*ends, dtype=dtype), [np.array(case, bounds) for case in cases])


@pytest.mark.parametrize("dtype", ["int8", "bool", "float16", "float32"])
def test_products_of_any_dtype_and_batch(dtype):
    shapes = [((2, 1, 3, 5), (3, 5, 11)), ((1, 1, 3, 0), (1, 0, 2)), ((1, 2, 0, 2), (2, 2, 2))]
    agree(ops.nn.matmul, [[numbers(dtype, *s, low=0) for s in pair] for pair in shapes], 2e-3)
