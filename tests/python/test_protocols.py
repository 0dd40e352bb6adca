"""Equality, copies and special methods of every class, and NumPy's rarer arguments."""

import copy
import dataclasses
import enum
import functools
import itertools
import math
import operator
from collections import Counter, OrderedDict, defaultdict, deque, namedtuple
from fractions import Fraction
from types import SimpleNamespace

import numpy as np
import pytest
from helpers.python_checks import agree, from_source
from scipy import special

import relaylite
from relaylite.python.errors import CompileError


class Color(enum.IntEnum):
    RED = 2
    BLUE = 3


@dataclasses.dataclass(order=True)
class Point:
    x: int


class Pixel(Point):
    pass


class Layer:
    def __init__(self, weight):
        self.__weights = [weight]

    def __call__(self):
        return self.__weights[0]

    def __delitem__(self, position):
        self.__weights[position] = 0

    def __reversed__(self):
        return iter([7, self()])

    def __add__(self, other):
        return "base"

    @functools.cached_property
    def notes(self):
        return []


class Last(Layer):
    def __radd__(self, other):
        return "subclass"


class Backwards(namedtuple("Backwards", "x")):
    def __lt__(self, other):
        return self.x > other.x


@dataclasses.dataclass
class Clamped:
    x: int

    def __setattr__(self, name, value):
        object.__setattr__(self, name, min(value, 3))


class Constant:
    def __getattribute__(self, name):
        return 4


class Interning(type):
    def __call__(cls):
        return LAYER


class Interned(metaclass=Interning):
    pass


class Numbered:
    def __init__(self, number):
        self.number = number

    def __copy__(self):
        return Numbered(self.number + 1)

    def __deepcopy__(self, memo):
        return Numbered(self.number + 2)


class Doubled(namedtuple("Doubled", "x")):
    def __new__(cls, x):
        return super().__new__(cls, 2 * x)


LAYER, ORDERED, HALF = Layer(5), OrderedDict(a=3), Fraction(1, 2)
NAMES = {
    **{x.__name__: x for x in (copy, itertools, Counter, defaultdict, deque, SimpleNamespace)},
    **{
        x.__name__: x for x in (Color, Pixel, Layer, Numbered, Doubled, operator, math, OrderedDict)
    },
    **{x.__name__: x for x in (Last, Backwards, Clamped, Constant, Interned)},
    "LAYER": LAYER,
    "ORDERED": ORDERED,
    "HALF": HALF,
    "special": special,
}


def function_of(body):
    return from_source("def f(n):\n    " + body.replace("\n", "\n    "), **NAMES)


BODIES = """
return n == Color.BLUE, n * Color.RED, np.arange(5)[Color.RED], hasattr(Color.RED, "name")
return np.array([Color.RED if i % 2 else Color.BLUE for i in range(n)])
return Pixel(n) == Pixel(3), Pixel(n) < Pixel(4), SimpleNamespace(a=n) == SimpleNamespace(a=3)
return deque([n]) == deque([3]), deque([n]) == [n], {n} == [n], {n} == {3}, Counter([n]) == None
return {"a": n}.keys() == {"a"}, {"a": n}.items() == {"a": 3}.items(), ORDERED == {"a": n}
return np.arange(n) == None, np.arange(n) != "auto"
return isinstance(deque([n]), deque), type(Counter([n])) is Counter, type(defaultdict()) is dict
a = defaultdict(int); a[n] = 1; b = copy.copy(a); b[n] = 5; return a[n], b[n], b[0]
a = defaultdict(list); a[n].append(1); b = copy.deepcopy(a); b[n].append(2); return a[n], b[0]
a = Counter([n]); b = a.copy(); b.update(z=2); return len(a), len(b), b["z"], b[0]
a, b = {n}, deque([n]); copy.copy(a).add(9); copy.copy(b).append(9); return len(a), len(b)
a = Layer(n); b = copy.deepcopy([a, Color.RED, len])[0]; del b[0]; return a(), b(), LAYER()
return copy.copy(Numbered(n)).number, copy.deepcopy(Numbered(n)).number, list(reversed(Layer(n)))
return Layer(n) + Last(n), Clamped(n).x, sorted([Backwards(1), Backwards(2)])[0].x
a = Counter([n]); del a[7]; return len(a), np.isscalar("a"), np.zeros(range(1, 3))
seen = []; sorted([1, 2], key=lambda x: seen.append(x) or x * n); return seen
a = np.ones(n); np.conj(a)[0] = 0; return a, np.copysign(1, np.full_like(a, -0.0))
a = np.zeros(2); np.subtract.at(a, [0, 0], np.array([n, 1], np.uint8)); return a
return np.median(np.array([1, n, np.inf])), np.median(np.arange(n)), np.nan_to_num(np.arange(n))
a = np.ones((n, 2), "float32"); return np.median(a, 0), np.percentile(a, 30, 0), np.nanmean(a, 0)
return np.linspace(-n, n, 5, dtype=int), np.take(np.arange(n), np.array([True, False]))
return np.roll(np.eye(2) * [1, n], [1, 0], (0, 1)), np.roll(np.array([1, n]), (1, 2))
return np.apply_along_axis(np.diag, 0, np.arange(6).reshape(2, 3) * n)
return special.xlogy(0 * n, np.array([-1, np.inf])), special.loggamma(-1 / n)
return special.gammaln(n * np.inf), special.gamma(n * np.inf)
return special.gamma(np.array([-n, 0, 0.5 - n, n])), special.gamma(-n)
it = itertools.permutations((1, 2, 3)); return next(it), next(it), list(it), next(it, n)
it = itertools.permutations(range(3)); return [next(it) for _ in range(n)], list(it)
return np.array(list(itertools.permutations(range(5))))[n]
return "".join(itertools.compress("ab", [0, 1]))
it = zip(*[(n, 1.5), (2, n)]); return next(it), [x for x in it], list(it)
it = zip(*[(i, i / 2) for i in range(n)]); return sum(next(it)), sum(next(it)), next(it, None)
it = zip(*[[i] * n for i in range(n)]); return sum(next(it)), len(list(it)), len(list(it))
it = zip(*[(n, 1)]) if n > 3 else zip(*[(2, n)]); a, b = it; return a, b, list(it)
it = zip(*[(i, 1) for i in range(n - 3)]); return [sum(x) for x in it], [sum(x) for x in it]
r = [(i, 1) for i in range(n)]; return [k * sum(x) for k, x in zip((j for j in (2, n)), zip(*r))]
a, b = zip(*[(i, i / 2) for i in range(n)]); return sum(a), sum(b)
r = [(i, 1) for i in range(n)]; return len([*zip(*r)]), sum(max(*zip(*r)))
xs = [i for i in range(n)]; return tuple(xs) == xs, xs != tuple(xs), tuple(xs) == tuple(xs)
return [type(x) is set for x in ({1, 2}, {1} | {2}, {1}.union([2]), frozenset([1]))]
a, b = OrderedDict(x=n, y=1), OrderedDict(y=1, x=n); return a == b, a == dict(b), a.copy() != b, a
a = OrderedDict(x=n, y=1); return copy.deepcopy(a), a | {"z": 2}, a == OrderedDict(x=3, y=1)
a, b = OrderedDict(), OrderedDict(); a[n] = a[1] = b[1] = b[n] = 0; return a == b, a == a.copy()
a, b = Counter([n]), Counter([3]); a[7] = 0; return a == b, b != a, a == {3: 1}
a = deque([1, 2], 3); a.extend(range(n)); return a
a = np.arange(24).reshape(2, 3, 4) * n; return a[:, [0, 1, 2], ..., [1, 2, 3]], a[:, 1, ..., [3]]
a = np.zeros((2, 3, 4)); a[:, [0, 1, 2], ..., [1, 2, 3]] = np.arange(6).reshape(3, 2) * n; return a
return np.arange(0, n, 0.5, dtype=int), np.arange(-n, n, 1.5, dtype="int8")
a = np.array([[1.0, n, 2]]); return np.cov(a), np.cov(a.T, rowvar=False), np.corrcoef(a)
a = np.arange(3.0 * n - 6).reshape(-1, 3) ** 2; return np.cov(a), np.corrcoef(a)
a = np.ones((n - 3, 2)); return np.max(a, initial=-1), a.min(0, initial=5), a.max(1, initial=0)
return np.max(np.zeros(0, int), initial=n), np.min(np.zeros((0, 0)), keepdims=True, initial=n)
""".strip().splitlines()
BODIES += [
    "match {n: 1, 9: 2}:\n    case {3: x, **rest}: return x + len(rest)\nreturn -1",
    "match deque([n]):\n    case [x]: return x\nreturn -1",
]


@pytest.mark.parametrize("body", BODIES, ids=lambda body: body[:40])
def test_it_agrees_with_cpython(body):
    agree(function_of(body), (3,), (4,))


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("return n / 2 == HALF", "a Fraction is compared"),
        ("return Doubled(n)", "`__new__` of its own"),
        ("return next((1, n))", "not an iterator"),
        ("xs = [i for i in range(int(n))]; return tuple(xs) == xs", "may be a tuple"),
        ("return next(copy.copy(zip(*[(n, n)])))", "cannot be copied"),
        ("return np.block([[[n]], [[n]]])", "two levels"),
        ("print('%-5d|%d' % (n, n))", "format is not supported"),
        ("print(f'{str(n):>5}')", "only the run knows"),
        ("return vars(np)", "cannot be listed"),
        ("Layer(n).notes.append(n)", "held by a cache"),
        ("return Constant().x", "__getattribute__"),
        ("return Interned()()", "metaclass"),
        ("return next(copy.copy(iter([n])))", "cannot be copied"),
        ("return copy.copy(np.random.default_rng(0)).random()", "shares its stream"),
        ("xs = [1]; operator.iadd(xs, [2]); return xs", "iadd is not supported"),
    ],
)
def test_it_is_refused(body, cause):
    with pytest.raises(CompileError, match=cause):
        relaylite.compile(function_of(body))(3.0)


def test_a_string_is_quoted_in_a_list(capsys):
    relaylite.compile(lambda n: print([f"{n}"]))(3)
    assert capsys.readouterr().out == "['3']\n"


@pytest.mark.parametrize("items", ["reversed(range(n << 40))", "itertools.count(0, 1 << 40)"])
def test_a_large_counter_does_not_wrap(items):
    with pytest.raises(OverflowError):
        relaylite.compile(function_of(f"for i in {items}:\n    if i > n: return i * i"))(3)


def test_a_bound_must_fit_the_array():
    with pytest.raises(OverflowError, match="-1 out of bounds for uint8"):
        relaylite.compile(function_of("return np.maximum(np.ones(2, np.uint8), n)"))(-1)


def test_a_deque_from_outside_is_never_stale():
    queue = deque([1])
    scaled = relaylite.compile(lambda x: x * queue[-1])
    assert scaled(2) == 2
    queue.append(3)
    assert scaled(2) == 6


def test_a_deque_is_an_argument_like_a_list():
    def summary(given):
        return len(given), sum(given), given[-1], given.maxlen, given

    queue = deque([1.0], 2)
    compiled = agree(summary, (queue,), (deque([2, 3]),))
    for item in (2.0, 3.0):
        queue.append(item)
        assert compiled(queue) == summary(queue)
    assert relaylite.grad(lambda given: given[0] * given[1])(queue) == deque([3.0, 2.0])
    with pytest.raises(CompileError, match="the argument"):
        relaylite.compile(lambda given: given.popleft())(queue)


def test_a_constant_set_is_returned_as_a_new_set():
    compiled = relaylite.compile(lambda: ({1, 2}, frozenset([1])))
    compiled()[0].add(3)
    assert repr(compiled()) == "({1, 2}, frozenset({1}))"


def test_ordered_dicts_from_outside_compare_in_order():
    first, second = OrderedDict(a=1, b=2), OrderedDict(b=2, a=1)
    agree(lambda a, b: a == b, (first, second), (first, first), (first, dict(second)))


def test_fsum_rounds_once():
    rng, total = np.random.default_rng(0), relaylite.compile(lambda xs: math.fsum(xs))
    cases = [[0.1] * 10, [1e100, 1.0, -1e100], [1e16, 1.0, 1e-16], [1.0, math.inf], []]
    cases += (rng.normal(size=(50, 9)) * 10.0 ** rng.integers(-20, 20, (50, 9))).tolist()
    assert [total(xs) for xs in cases] == [math.fsum(xs) for xs in cases]
    assert relaylite.grad(lambda xs: math.fsum(xs))(cases[2]) == [1, 1, 1]
    with pytest.raises(ValueError, match="inf"):
        total([math.inf, -math.inf])
    with pytest.raises(OverflowError):
        total([1e308, 1e308])


@pytest.mark.skipif(not hasattr(np, "vecdot"), reason="needs NumPy 2")
def test_vecdot_takes_the_axis_of_each_operand():
    agree(lambda a, b: np.vecdot(a, b, axis=0), (np.arange(6.0).reshape(3, 2), np.arange(3.0)))


def test_a_constant_integer_has_no_slope():
    def slopes(x):
        pushed = relaylite.jvp(lambda y: (y, 5))(x, 1.0)[1]
        return relaylite.grad(lambda pair: pair[0] * pair[1])((x, 3)), pushed

    assert relaylite.compile(slopes)(2.0) == ((3, 0), (1, 0))
