"""What the VM's tests share: compiling text, and holding a result to the reference evaluator."""

import numpy as np

import relaylite as relay
from relaylite.runtime import ADT

HEADER = '#[version = "0.0.5"]\n'
LIST = "type List[A] { Cons(A, List[A]), Nil }\n"


def tensor(*dims, dtype="float32"):
    return f"Tensor[({', '.join(map(str, dims))}), {dtype}]"


def normal(*dims, dtype="float32"):
    return np.random.default_rng([0, *dims]).normal(size=dims).astype(dtype)


def load(source, kind="vm", **options):
    mod = relay.parse(HEADER + source) if isinstance(source, str) else source
    return relay.create_executor(kind, mod, **options).evaluate()


def leaves(value):
    if isinstance(value, ADT):
        return [leaf for field in value.fields for leaf in leaves(field)]
    return [np.asarray(value)]


def assert_matches_reference(source, *args, tolerance=1e-4):
    """With batching on and off, twice, and without writing to an argument."""
    expected = leaves(load(source, "reference")(*args))
    before = [np.array(arg) for arg in args if isinstance(arg, np.ndarray)]
    for batching in (True, False):
        function = load(source, batching=batching)
        for _ in range(2):
            for got, wanted in zip(leaves(function(*args)), expected, strict=True):
                assert (got.shape, got.dtype) == (wanted.shape, wanted.dtype)
                scale = np.abs(wanted[np.isfinite(wanted)].astype(float)).max(initial=1)
                np.testing.assert_allclose(got, wanted, rtol=0, atol=tolerance * scale)
    after = [arg for arg in args if isinstance(arg, np.ndarray)]
    np.testing.assert_equal(after, before)


def runs(function, *args):
    """How often each operator's kernel runs in one call. One that NumPy computes is negative."""
    rows = function.profile(*args).operators
    return {row.operator: row.runs if row.native else -row.runs for row in rows}
