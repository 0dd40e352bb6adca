"""The native kernels against NumPy, at the sizes and alignments where their loops change course."""

import subprocess
import sys

import numpy as np
import pytest
from helpers.vm_checks import assert_matches_reference, load, normal, runs, tensor

import relaylite as relay

SIZES = [
    (1, 1, 1),
    (1, 70, 32),
    (2, 5, 17),
    (7, 64, 48),
    (13, 67, 161),
    (33, 17, 350),
    (70, 130, 33),
]


def misaligned(array, elements):
    room = np.empty(array.size + 32, array.dtype)
    start = -room.ctypes.data % 64 // array.itemsize + elements
    moved = room[start : start + array.size].reshape(array.shape)
    moved[...] = array
    return moved


def product(left, right, transpose_a, transpose_b):
    a, b = (relay.var("x", shape=x.shape, dtype=x.dtype.name) for x in (left, right))
    body = relay.nn.matmul(a, b, transpose_a=transpose_a, transpose_b=transpose_b)
    return load(relay.IRModule.from_expr(relay.Function([a, b], body)))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("transpose_a", [False, True])
@pytest.mark.parametrize("transpose_b", [False, True])
def test_products_of_every_layout(dtype, transpose_a, transpose_b):
    for m, n, k in [*SIZES, (600, 9, 20), (9, 20, 600), (520, 510, 515)]:
        a, b = normal(m, k, dtype=dtype), normal(k, n, dtype=dtype)
        left, right = a.T.copy() if transpose_a else a, b.T.copy() if transpose_b else b
        got = product(left, right, transpose_a, transpose_b)(left, right)
        np.testing.assert_allclose(got, a @ b, atol=np.finfo(dtype).eps * 40 * k)


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("rows", [1, 5])
def test_a_product_does_not_depend_on_its_weight_s_address(rows, transposed):
    x, weight = normal(rows, 64), normal(64, 64)
    function = product(x, weight, False, transposed)
    results = {function(x, misaligned(weight, n)).numpy().tobytes() for n in range(16)}
    assert len(results) == 1


@pytest.mark.parametrize(("m", "n", "k"), SIZES)
def test_a_product_is_added_to_what_it_is_summed_with(m, n, k):
    text = f"""def @main(%x: {tensor(m, k)}, %w: {tensor(n, k)}, %y: {tensor(m, n)}) {{
      (%y + nn.dense(%x, %w), nn.dense(transpose(%y), transpose(%x)) + exp(%w))
    }}"""
    assert_matches_reference(text, normal(m, k), normal(n, k), normal(m, n))


def test_a_transposed_weight_serves_a_batch_of_matrices():
    text = f"def @main(%x: {tensor(2, 3, 4)}, %w: {tensor(4, 5)}) {{ nn.dense(%x, transpose(%w)) }}"
    assert_matches_reference(text, normal(2, 3, 4), normal(4, 5))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    ("name", "exact"),
    [("exp", np.exp), ("tanh", np.tanh), ("sigmoid", lambda x: 1 / (1 + np.exp(-x)))],
)
def test_polynomial_functions_are_within_a_few_units_in_the_last_place(name, exact, dtype):
    magnitudes = np.concatenate([np.geomspace(1e-30, 1e4, 4001), [0, np.inf, np.nan]])
    x = np.concatenate([magnitudes, -magnitudes]).astype(dtype)
    got = load(f"def @main(%x: {tensor(len(x), dtype=dtype)}) {{ {name}(%x) }}")(x)
    with np.errstate(all="ignore"):
        wanted = exact(x.astype(np.longdouble)).astype(dtype)
    limits = np.finfo(dtype)
    np.testing.assert_allclose(got, wanted, rtol=4 * limits.eps, atol=limits.tiny)


@pytest.mark.parametrize("size", [17, 513, 5000, 50_001])
def test_a_chain_is_one_run_with_the_bits_of_its_parts(size):
    text = f"""def @main(%x: {tensor(size)}, %y: {tensor(size)}) {{
      let %t = %x * 2f;
      where(%t < %y, %t * %t - %y, abs(%y) / 3f + %x)
    }}"""
    x, y = normal(size), normal(size)[::-1].copy()
    assert_matches_reference(text, x, y, tolerance=0)
    assert list(runs(load(text), x, y).values()) == [1]


def test_a_chain_over_unknown_sizes_broadcasts_or_refuses():
    text = f"def @main(%x: {tensor('?')}, %y: {tensor('?')}) {{ exp(%x) * %y + %x }}"
    for sizes in [(4, 4), (1, 4), (4, 1), (0, 0)]:
        assert_matches_reference(text, *map(normal, sizes))
    with pytest.raises(relay.ExecutionError, match="@main: multiply"):
        load(text)(normal(3), normal(4))


@pytest.mark.parametrize("name", ["divide", "mod", "floor_divide", "floor_mod", "multiply"])
def test_integer_scalars_at_their_edges(name):
    text = f"def @main(%a: int32, %b: int32) {{ {name}(%a, %b) }}"
    native, reference = load(text), load(text, "reference")
    for a in (-(2**31), -7, 0, 7, 2**31 - 1):
        for b in (-(2**31), -2, -1, 3):
            assert int(native(a, b)) == int(reference(a, b)), (a, b)


def test_the_common_layers_and_their_gradients_stay_native():
    labels = tensor(2, dtype="int32")
    text = f"""def @main(%x: {tensor(2, 12)}, %g: {tensor(4)}, %label: {labels}) {{
      let %part = strided_slice(%x, begin=[0, 4], end=[2, 8], strides=[1, 1]);
      let %h = nn.layer_norm(clip(nn.leaky_relu(%part), a_min=-0.2f, a_max=1f), %g, %g);
      let %targets = one_hot(%label, 1f, 0f, depth=4, axis=-1, dtype="float32");
      nn.cross_entropy(nn.softmax(nn.dropout(%h).0), %targets)
    }}"""
    mod = relay.parse('#[version = "0.0.5"]' + text)
    mod["main"] = relay.transform.gradient(mod["main"])
    args = normal(2, 12), normal(4), np.array([3, 0], "int32")
    assert_matches_reference(mod, *args)
    assert min(runs(load(mod), *args).values()) > 0


NARROW = """
import sys, pytest
from relaylite.runtime.vm import code_cache, platform
from relaylite.runtime.vm.kernels import simd
features = platform.cpu_features().replace("+avx512", "-avx512").replace("+avx10", "-avx10")
simd.cpu_features = platform.cpu_features = lambda: features
code_cache._fingerprint = lambda part, own=code_cache._fingerprint.__wrapped__: (
    own(part) if part == "kernels" else sys.argv[2]
)
sys.exit(pytest.main(["-q", "-p", "no:cacheprovider", sys.argv[1], "-k", "product and not narrow"]))
"""


def test_products_with_narrow_vectors():
    from relaylite.runtime.vm import code_cache
    from relaylite.runtime.vm.kernels.simd import vector_bytes

    if vector_bytes() == 32:
        pytest.skip("the other tests already use narrow vectors here")
    command = [sys.executable, "-c", NARROW, __file__, code_cache._fingerprint("native")]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout


@pytest.mark.parametrize("body, expected", [("exp(%none)", [1, 1, 1]), ("%none + %x", [2, 2, 2])])
def test_short_zeros_whose_size_is_hidden(body, expected):
    hidden = "Tensor[(?), float64]"
    zeros = 'zeros(shape=[3], dtype="float64")'
    function = load(f"def @main(%x: {hidden}) {{ let %none: {hidden} = {zeros}; {body} }}")
    assert function(np.array([2.0])).numpy().tolist() == expected
