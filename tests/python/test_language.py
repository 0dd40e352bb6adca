"""The language, against CPython."""

import dataclasses
import enum
import functools
from typing import NamedTuple

import numpy as np
import pytest
from helpers.python_checks import agree, check_model

import relaylite

V = np.array([0.5, -1.0, 2.0])


def test_a_sum_that_starts_at_zero_is_zero_if_nothing_is_added():
    def f(rows):
        total = 0
        for row in rows:
            total += row
        return total + 1

    agree(f, ([V, V],), ([],), ([V],))


def test_an_empty_list_is_an_empty_vector():
    agree(lambda rows: np.sum([row * 2 for row in rows], axis=0) + 1, ([V, V],), ([],))


def test_a_generator_that_is_seeded_inside_has_numpys_stream():
    def f(x):
        rng = np.random.default_rng(3)
        for _ in range(3):
            x = x + rng.normal(size=x.shape) * np.random.RandomState(1).rand()
        return x

    agree(f, (V,), (V[:2],))


def test_a_tuple_of_unknown_length_is_no_list():
    def f(xs):
        first = second = tuple(xs)
        second += (1,)
        return len(first), second[1:] == (2, 1), isinstance(second, tuple)

    agree(f, ([0, 2],), ([],))
    agree(lambda xs: np.arange(9).reshape(3, 3)[tuple(xs)], ([0, 2],), ([1],))


def test_branches_can_differ_in_their_sizes():
    def f(w, n):
        a = w[:2] if n else np.tanh(w)
        rows = [w[:1] * k for k in range(n)] if n > 1 else [w * k for k in range(n + 1)]
        rows.append(a)
        return sum((row * row).sum() for row in rows) + a.prod()

    agree(f, (V, 0), (V, 2))
    check_model(f, V, [0, 1, 3])


def test_jumps_and_else_clauses():
    def f(xs, limit):
        seen = 0
        for i, x in enumerate(xs):
            while x > 1:
                x /= 2
                if x == limit:
                    break
            else:
                if x < 0:
                    continue
                if x == 0:
                    return "zero", i
                seen += 1
                continue
            break
        else:
            return "all", seen
        return "limit", i

    agree(f, ([4.0, -1.0], 3.0), ([1.0, 6.0, 0.0], 3.0), ([5.0, 0.0], 3.0), ([], 1.0))


def test_short_circuits_give_their_operands_and_skip_the_rest():
    def f(xs, i, scale):
        return 0 <= i < len(xs) and xs[i], scale or 1.5, not xs or xs[0] > 0, i and 1 / i

    agree(f, ([2.0], 0, None), ([], 3, 0.0), ([-1.0, 4.0], 1, 2.0))


def test_parameters_of_every_kind():
    def g(a, /, b=2, *rest, c, d=V, **others):
        return a + b + sum(rest) + c * d + sum(others.values())

    def f(x, scale=2.0):
        return g(x, c=scale), g(*(x, 1, 2, x), **dict.fromkeys("ce", x), d=0)

    compiled = agree(f, (1.0,), (1.0, 3.0))
    assert compiled(scale=3.0, x=2.0)[1] == f(2.0, 3.0)[1]


def test_closures_see_later_assignments_and_can_be_chosen_and_stored():
    def adder(k):
        return lambda x: x + k

    def f(x, n):
        def late():
            return x

        x = x * 2
        chosen = adder(x) if n > 1 else np.sin
        steps = [adder(i) for i in range(n)]
        same = [lambda: i for i in (1, 2)]  # noqa: B023
        return late(), chosen(1.0), [step(x) for step in steps], [g() for g in same]

    agree(f, (1.5, 3), (0.5, 0))


def is_even(n):
    return n == 0 or is_odd(n - 1)


def is_odd(n):
    return n != 0 and is_even(n - 1)


@functools.cache
def fibonacci(n):
    return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)


def test_recursion_is_bounded_by_memory_alone():
    assert relaylite.compile(is_even)(200_001) is False
    assert agree(lambda n: fibonacci(n) + fibonacci(9), (0,), (15,)).compiles == 1


def test_a_recursion_can_change_what_it_captures_and_is_given():
    def f(n):
        calls, out = 0, []

        def walk(k, visited):
            nonlocal calls
            calls += 1
            for j in range(k):
                walk(j, visited)
            visited.append(k * 0.5)

        walk(n, out)
        return calls, out

    agree(f, (3,), (0,))


class Colour(enum.Enum):
    RED, BLUE = 1, 2


class Point(NamedTuple):
    x: float
    y: float = 0.0

    @property
    def norm(self):
        return abs(self.x) + abs(self.y)


@dataclasses.dataclass(order=True)
class Shape:
    corner: Point
    colour: Colour = Colour.RED
    sides: list = dataclasses.field(default_factory=list)

    def __post_init__(self):
        self.size = self.corner.norm

    @classmethod
    def unit(cls):
        return cls(Point(1.0))

    @staticmethod
    def double(x):
        return 2 * x


def test_patterns():
    def f(value):
        match value:
            case None | False:
                return 0
            case Shape(Point(0, y), colour=Colour.BLUE):
                return y
            case Shape(corner, sides=[first, *rest]) if first > corner.x:
                return first + len(rest)
            case {"x": float(x), **others}:
                return x + len(others)
            case (1 | 2 as n, "twice"):
                return 2 * n
            case [*_, last]:
                return last
            case str():
                return -1
        return -2

    shapes = [Shape(Point(x, 3.0), c, [1.0, 2.0]) for x in (0.0, 5.0) for c in Colour]
    values = [None, *shapes, {"x": 1.5, "y": 1}, (2, "twice"), [3.0, 4.0], [], "a", 7]
    agree(lambda values: [f(value) for value in values], (values,), (values[::-1],))


def test_results_have_the_users_own_classes():
    def f(shape, x):
        moved = dataclasses.replace(shape, corner=shape.corner._replace(y=shape.double(x)))
        return {
            "moved": moved,
            "unit": Shape.unit(),
            "same": moved == shape,
            "d": moved.corner._asdict(),
        }

    agree(f, (Shape(Point(1.0, 2.0), Colour.BLUE), 1.0), (Shape(Point(1.0)), 4.0))


def test_unpacking():
    def f(xs, pair):
        first, *middle, last = xs
        (a, b), [c, *_] = pair, V
        a, b = b, a + b
        return first, middle, last, a, b, c

    agree(f, ([1, 2], (1, 2.0)), ([1, 2, 3, 4], (0, 1.0)))


def test_iterators_are_used_up_as_in_python():
    def f(xs):
        rest = iter(xs)
        first = next(rest)
        pairs = list(zip(rest, rest))  # noqa: B905
        queue = [3]
        for n in queue:
            if n:
                queue.append(n - 1)
        return first, pairs, next(rest, None), queue

    agree(f, ([1, 2, 3, 4, 5, 6],), ([1],))


def test_python_numbers_are_weak():
    def f(x, k, rate):
        return x * rate + k, x[0] * 2.0, np.int32(k) + 1, rate / 3

    found = agree(f, (V.astype(np.float32), 2, 0.1), rtol=1e-6)(V.astype(np.float32), 2, 0.1)
    assert [type(x) for x in found[1:]] == [np.float32, np.int32, float]


def test_an_integer_argument_is_a_constant_where_it_has_to_be():
    def f(w, x, axis, depth):
        for i in range(depth):
            x = x * w[f"scale{i}"]
        return x.sum(axis)

    w = {"scale0": 2.0, "scale1": V}
    agree(f, (w, np.eye(3), 0, 1), (w, np.ones((2, 3)), 1, 2))


def test_print_runs_once_and_in_order_under_a_gradient(capsys):
    def f(x, xs, template="{}/{n:>3}"):
        for i, k in enumerate(xs):
            print(f"step {i}: {x * k:.2f}", [i, k], V * k, "%d%%" % i, sep=" | ")  # noqa: UP031
        print(xs, None if x > 0 else x, Point(x), template.format(x, n=len(xs)), {"a": 1})
        return x * x

    f(1.5, [1.0, 2.0])
    expected = capsys.readouterr().out
    assert relaylite.grad(f)(1.5, [1.0, 2.0]) == 3
    assert capsys.readouterr().out == expected


class Diverged(ValueError):
    pass


def checked(x):
    if x > 5:
        raise Diverged(f"x is {x:.1f}")
    assert x != 4, "not four"
    return x


def maybe_unbound(n):
    for i in range(n):
        last = i
    return last


@pytest.mark.parametrize(
    ("function", "fine", "faulty", "error"),
    [
        (lambda i: V[i], -3, 3, IndexError),
        (lambda i: V[[0, i]], -3, -4, IndexError),
        (lambda i: np.eye(2)[1, i], -2, 2, IndexError),
        (lambda i: list(V)[i], -3, -4, IndexError),
        (lambda n: list(range(n)).pop(), 1, 0, IndexError),
        (lambda n: {1: 2.0}[n], 1, 0, KeyError),
        (lambda n: max(range(n)), 1, 0, ValueError),
        (lambda n: V[:n].max(), 1, 0, ValueError),
        (lambda n: 1.0 / n, 1, 0, ZeroDivisionError),
        (lambda x: x**0.5, 4.0, -4.0, ValueError),
        (lambda n: 3**n, 39, 40, OverflowError),
        (lambda n: (None if n else V).sum(), 0, 1, AttributeError),
        (maybe_unbound, 2, 0, UnboundLocalError),
        (checked, 1.0, 4.0, AssertionError),
        (checked, 1.0, 6.0, Diverged),
    ],
)
def test_a_fault_has_pythons_class_and_its_line(function, fine, faulty, error):
    compiled = agree(function, (fine,))
    with pytest.raises(relaylite.ExecutionError, match=r"test_language.py:\d+") as raised:
        compiled(faulty)
    assert isinstance(raised.value, error)


def test_a_fault_shows_its_values_and_the_calls_that_led_to_it():
    def outer(xs):
        return sum(checked(x) for x in xs)

    with pytest.raises(Diverged, match=r"(?s)checked.*x is 7.0.*outer"):
        relaylite.compile(outer)([1.0, 7.0])
