"""A compiled function gives CPython's very result and output, raises, or is refused."""

import copy
import functools
import itertools
import math
import operator
import subprocess
import sys

import numpy as np
import pytest
from helpers.python_checks import agree, from_source

import relaylite

LOWEST, HIGHEST = -(2**63), 2**63 - 1
INTEGERS = [LOWEST, LOWEST + 1, -(2**62), -2, -1, 0, 1, 3, 2**62, HIGHEST - 1, HIGHEST]


def outcome(function, *args):
    try:
        found = function(*args)
    except (OverflowError, ZeroDivisionError, ValueError) as error:
        return next(cls for cls in type(error).__mro__ if cls.__module__ == "builtins")
    return OverflowError if type(found) is int and not LOWEST <= found <= HIGHEST else found


@pytest.mark.parametrize(
    "formula",
    ["a + b", "a - b", "a // b", "a % b", "a + 1", "-2 + a", "a - 1", "0 - a", "-a", "abs(a)"]
    + ["a // -1", "a - -2**63", "a + (b > 0)", "a >> b % 99", "(a ^ ~b) + 1"]
    + ["a + 1 if a < b else a - 1", "a + 2 if b > a else 0", "0 if a <= b else a - 1"]
    + ["a + 1 if a <= b else b + 1", "a - 2 if a >= -1 else a - 1", "0 if 3 < a else a + 2**62"],
)
def test_an_integer_is_right_or_overflows(formula):
    function = from_source(f"def f(a, b): return {formula}")
    compiled = relaylite.compile(function)
    for pair in itertools.product(INTEGERS, repeat=2):
        assert outcome(compiled, *pair) == outcome(function, *pair), pair


def test_a_product_just_too_large_overflows():
    product = relaylite.compile(operator.mul)
    for b in range(3, 400):
        with pytest.raises(OverflowError):
            product(HIGHEST // b + 1, b)


def test_a_count_that_runs_hot_overflows():
    def climb(n):
        for _ in range(200_000):
            n += 1
        return n

    compiled = agree(climb, (0,), (5,))
    with pytest.raises(OverflowError):
        compiled(HIGHEST - 199_999)


def test_conversions_do_not_wrap():
    for function, argument in [(int, np.uint64(2**63)), (lambda x: x.item(), np.uint64(2**63))]:
        with pytest.raises(OverflowError):
            relaylite.compile(function)(argument)
    with pytest.raises(OverflowError):
        agree(np.int8, (127,))(128)
    with pytest.raises(OverflowError):
        relaylite.compile(lambda n: len(range(n)) * len(range(n)))(2**40)
    with pytest.raises(TypeError):
        agree(operator.index, (3,))(3.0)


def test_an_integer_is_compared_with_a_float_exactly():
    def compare(n, x):
        return n < x, n == x, n > x, x <= n, x != n, n >= 2.0**53, n > 0.5

    compiled = relaylite.compile(compare)
    integers = [*INTEGERS, 2**53 + 1, -(2**53) - 1, 2**53 - 1, 2049, -2047]
    floats = [math.nextafter(n, to) for n in integers for to in (-math.inf, n, math.inf)]
    for n, x in itertools.product(integers, [*floats, math.nan, math.inf, -math.inf]):
        assert compiled(n, x) == compare(n, x), (n, x)


@pytest.mark.parametrize(
    "formula",
    ["x**2", "x**-2.0", "2.0**x", "math.pow(x, 3)", "math.fmod(x, 2)", "math.fmod(2, x)"]
    + [f"math.{name}(x)" for name in ("exp", "exp2", "expm1", "sinh", "cosh", "sin", "cos", "tan")],
)
def test_pythons_floats_raise_where_numpys_would_not(formula):
    function = from_source(f"def f(x): return {formula}", math=math)
    compiled = relaylite.compile(function)
    for x in (0.0, 1.5, 709.0, 711.0, -711.0, 2000.0, 1e200, 1e-200, math.inf, -math.inf, math.nan):
        expected = outcome(function, x)
        if isinstance(expected, float):
            expected = pytest.approx(expected, nan_ok=True)
        assert outcome(compiled, x) == expected, x


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint16", "int32", "float32"])
def test_real_functions_of_integers_have_numpys_dtype(dtype):
    def f(x):
        return np.sqrt(x), np.hypot(x, 2), np.arctan2(x, 0.5), np.float_power(x, 2), np.exp(x[0])

    x = np.array([1, 4], dtype)
    assert [y.dtype for y in agree(f, (x,), rtol=2e-3)(x)] == [y.dtype for y in f(x)]


@pytest.mark.parametrize(
    "use",
    [
        "print(v, [v], f'{v:4}')",
        "print(type(v) is int, isinstance(v, float))",
        "print(v & 1 if n > 0 else v)",
        "print(~v if n > 0 else v)",
        "print([5, 6, 7, 8][v] if n > 0 else v)",
        "print(int(n if n > 0 else 0.5) % 10)",
        "print(int(2**60 + 1 if n > 0 else 0.5) % 10)",
    ],
)
def test_an_integer_that_shares_a_place_with_a_float_stays_one(use, capsys):
    function = from_source(f"def f(n):\n    v = 3 if n > 0 else 0.5\n    {use}")
    prints_alike(function, capsys, 2**60 + 1, -1)


def prints_alike(function, capsys, *arguments):
    compiled = relaylite.compile(function)
    for argument in arguments:
        expected = function(argument), capsys.readouterr().out
        assert (compiled(argument), capsys.readouterr().out) == expected


class Money:
    def __init__(self, cents):
        self.cents = cents

    def __repr__(self):
        return f"Money({self.cents})"

    def __str__(self):
        return f"{self.cents / 100:.2f}"


class Joined(Money):
    def __str__(self):
        return "-".join([f"{self.cents}"] * 2)


def test_values_print_as_in_python(capsys):
    def show(n):
        row = tuple(range(n))
        print(Money(n), [Money(n)], f"{Money(n)!r}", row, type(row) is tuple, {1})

    prints_alike(show, capsys, 0, 1, 3)


@pytest.mark.parametrize("value", ["Joined(n)", "{n: 1}", "{n}"])
def test_what_cannot_be_printed_is_refused_but_can_be_raised(value):
    with pytest.raises(relaylite.DiagnosticError, match="cannot be printed|join is not supported"):
        relaylite.compile(from_source(f"def f(n): print({value})", Joined=Joined))(np.int64(2))
    raising = from_source(f"def f(n): assert n, {value}", Joined=Joined)
    with pytest.raises(AssertionError):
        agree(raising, (1,))(0)


def talking(n):
    for i in range(n):
        print("making", i)
        yield i


def descending(n):
    if n:
        for item in descending(n - 1):
            print(item)
            yield item
    yield n


def refilled(n):
    row = [0]
    for i in range(n):
        row[0] = i
        yield row


def _changes_what_its_generator_reads(n):
    def rows():
        yield (row := [n])
        yield [row[0]]

    total = 0
    for row in rows():
        total += row[0]
        row[0] += 5
    return total


def test_a_generator_may_print_if_nothing_shows_that_it_is_early(capsys):
    def f(n):
        print("before")
        total = sum(talking(n)) + len(list(talking(2)))
        print("after")
        return total

    prints_alike(f, capsys, 3, 0)


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda n: [print(i) for i in talking(n)], "generator prints"),
        (lambda n: next(talking(n)), "generator prints"),
        (lambda n: list(descending(n)), "generator prints"),
        (lambda n: any(itertools.accumulate(print(i) or 1 for i in range(n))), "generator prints"),
        (lambda n: [row[0] for row in refilled(n)], "change an object"),
        (lambda n: [row[0] for row in refilled(3)], "change an object"),
        (_changes_what_its_generator_reads, "generator reads is changed"),
    ],
)
def test_a_generator_that_could_be_seen_to_be_early_is_refused(function, cause):
    with pytest.raises(relaylite.DiagnosticError, match=rf"test_fidelity.py:\d+: .*{cause}"):
        relaylite.compile(function)(3)


@pytest.mark.parametrize("items", ["table", "table.keys()", "table.values()", "table.items()"])
@pytest.mark.parametrize("keys", [[1, 5], ("a",)])
def test_a_dict_that_shrinks_under_a_loop_raises(items, keys):
    function = from_source(
        f"""
        def f(keys, shrinks):
            table, count = dict.fromkeys(keys, 0), 0
            for _ in {items}:
                count += 1
                if shrinks is not None:
                    table.pop(keys[0])
            return count + len({items})
        """
    )
    for shrinking in (function, agree(function, (keys, None))):
        with pytest.raises(RuntimeError, match="during iteration"):
            shrinking(keys, True)


def test_a_set_that_grows_under_a_loop_raises():
    def grow(n):
        seen = {n}
        for item in seen:
            seen.add(2 * item)
        return len(seen)

    with pytest.raises(RuntimeError, match="during iteration"):
        agree(grow, (0,))(1)


@functools.cache
def cached_row(n):
    return [n]


def _changes_what_is_cached(n):
    cached_row(n).append(1)
    return len(cached_row(n))


def _counts_cached_calls(n):
    calls = 0

    @functools.lru_cache(maxsize=None)  # noqa: UP033
    def fib(k):
        nonlocal calls
        calls += 1
        return k if k < 2 else fib(k - 1) + fib(k - 2)

    return fib(n), calls


def _copies_an_alias(n):
    made = copy.deepcopy([[n]] * 2)
    made[0].append(1)
    return len(made[1])


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (_changes_what_is_cached, "held by a cache"),
        (_counts_cached_calls, "cached function"),
        (_copies_an_alias, "may also change"),
    ],
)
def test_what_would_show_a_missing_cache_or_a_second_copy_is_refused(function, cause):
    with pytest.raises(relaylite.DiagnosticError, match=cause):
        relaylite.compile(function)(5)


def test_ordinary_caches_copies_and_generators_work():
    def f(n):
        @functools.cache
        def paths(k):
            return [[0]] if k <= 0 else [[*path, k] for path in paths(k - 1) + paths(k - 2)]

        def rows():
            for i in range(n):
                row = np.zeros(2)
                row[0] = i
                yield row

        def batches():
            batch = []
            for i in range(100 * n):
                batch.append(i)
                if len(batch) == 2:
                    yield batch
                    batch = []

        tied = copy.deepcopy({"in": (table := np.ones(2)), "out": table, "bias": np.ones(2)})
        tied["bias"] += 1
        grid = [[0] * n for _ in range(n)]
        other = copy.deepcopy(grid)
        other[0][0] = 1
        return paths(n), cached_row(n), grid, other, list(rows()), list(batches()), tied

    assert agree(f, (3,), (4,)).compiles == 1


@pytest.mark.parametrize("order", ["C", "F"])
def test_reshaping_in_either_order(order):
    def f(x, n):
        flat = x.ravel(order), x.flatten(order=order), np.ravel(x, order=order)
        return x.reshape(n, -1, order=order), np.reshape(x, (2, n, -1), order), *flat

    agree(f, (np.arange(24.0).reshape(2, 3, 4), 3), (np.arange(8.0).reshape(4, 1, 2), 2))
    with pytest.raises(relaylite.DiagnosticError, match="layout in memory"):
        relaylite.compile(lambda x: x.T.ravel("K"))(np.eye(2))


def test_a_dataclass_on_the_command_line_keeps_its_own_methods():
    script = """
import dataclasses, relaylite
@dataclasses.dataclass
class Odd:
    n: int
    def __bool__(self): return self.n % 2 == 1
print(relaylite.compile(lambda n: bool(Odd(n)))(2))
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stdout == "False\n", done.stderr
