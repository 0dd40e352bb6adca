"""Corners in which a compiler could differ from CPython without a word."""

import math
import pickle
import sys

import numpy as np
import pytest
from helpers.python_checks import agree, from_source

import relaylite


def test_a_python_float_stays_weak_after_a_call_with_numpys():
    scaled = relaylite.compile(lambda x, options: x * options["rate"])
    x = np.ones(2, "float32")
    found = [scaled(x, {"rate": rate}).dtype for rate in (0.5, np.float64(0.5)) * 2]
    assert found == ["float32", "float64"] * 2
    assert scaled.compiles == 2


def test_a_name_that_appears_later_is_seen(monkeypatch):
    class Options:
        pass

    f = from_source("def f(x): return abs(x) * getattr(Options, 'scale', 1)", Options=Options)
    compiled = agree(f, (-2,))
    Options.scale = 3
    assert compiled(-2) == 6
    monkeypatch.setitem(f.__globals__, "abs", lambda x: x)
    assert compiled(-2) == -6


def _through_a_variable(n):
    def steps():
        for _ in range(n):
            yield total

    total = 1
    for step in steps():
        total += step
    return total


def _through_a_list(n):
    xs = [1]
    for i, x in enumerate(xs[-1] * 2 for _ in range(n)):
        xs.append(x + i)
    return xs


def _through_an_iterator(n):
    shared = iter(range(n))
    return [a * b for a, b in zip((x + 1 for x in shared), shared, strict=False)]


@pytest.mark.parametrize("function", [_through_a_variable, _through_a_list, _through_an_iterator])
def test_a_generator_that_would_see_a_change_is_refused(function):
    with pytest.raises(Exception, match="generator reads is changed|from the same iterator"):
        relaylite.compile(function)(3)


def test_extend_takes_a_generators_items_one_by_one():
    def doubling(n):
        xs = [1]
        xs.extend(xs[-1] * 2 for _ in range(n))
        xs.extend(xs)
        return xs

    agree(doubling, (3,), (0,))


def test_a_dict_that_grows_under_a_loop_raises():
    def grow(keys):
        table = dict.fromkeys(keys, 0)
        for key in table:
            table[key + key] = 1
        return len(table)

    for keys in ([1, 5], ("a", "b")):
        with pytest.raises(RuntimeError, match="during iteration"):
            relaylite.compile(grow)(keys)


def test_an_update_in_place_never_broadcasts_its_target():
    def added(x, y):
        x = x.copy()
        x += y
        return x

    compiled = agree(added, (np.ones(4), np.ones(4)), (np.ones(3), np.ones(1)))
    with pytest.raises(ValueError, match="size 3 does not fit one of 1"):
        compiled(np.ones(1), np.ones(3))


def test_a_python_integer_must_fit_the_array_that_it_meets():
    def stored(x, n):
        x = x.copy()
        x[0] = n
        return x

    x = np.array([200, 100], "uint8")
    for function in (stored, lambda x, n: x + n):
        compiled = agree(function, (x, 255))
        for n in (256, -1):
            with pytest.raises(OverflowError, match=f"{n} out of bounds for uint8"):
                compiled(x, n)


def test_rounding_goes_by_the_exact_value():
    floats = [n / 1000 for n in range(-2995, 3000, 10)] + [sys.float_info.max, 25.0, 35.0]
    agree(lambda xs: [round(x, 2) for x in xs], (floats,), rtol=0)
    agree(lambda x: round(x, -1), (25.0,), (-35.0,), (25.1,), rtol=0)
    whole = relaylite.compile(lambda n: (round(n, -1), round(n, 1), math.floor(n)))
    for n in (25, 35, -15, 2**60 + 55):
        assert repr(whole(n)) == repr((round(n, -1), n, n))
    agree(lambda x: (np.round(x, -1), np.round(x, 1)), (np.array([14, 25]),))


def test_zero_to_a_negative_power_raises():
    compiled = agree(lambda x, y: x**y, (2.0, -1.0), (0.0, 0.0))
    with pytest.raises(ZeroDivisionError):
        compiled(0.0, -1.0)


def test_a_negative_shift_raises():
    compiled = agree(lambda n: 8 >> n, (2,))
    with pytest.raises(ValueError, match="negative shift count"):
        compiled(-1)


def test_unique_counts_all_nans_as_one():
    x = np.array([np.nan, 1, np.nan])
    values, counts = relaylite.compile(lambda x: np.unique(x, return_counts=True))(x)
    np.testing.assert_array_equal(values, [1, np.nan])
    assert counts.tolist() == [1, 2]


def test_grad_takes_the_ir_too():
    source = '#[version = "0.0.5"] def @main(%x: float32, %y: float32) { %x * %x * %y }'
    assert pickle.loads(pickle.dumps(relaylite.grad(source)))(3, 2) == 12
    assert relaylite.grad(source, {"y": None})(3, 2) == {"y": 9}
    assert relaylite.grad(source, None)(3, 2) == (12, 9)
