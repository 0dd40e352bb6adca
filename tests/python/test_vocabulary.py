"""Every entry of the vocabulary against the real function, with known sizes and with `?`."""

import bisect
import collections
import copy
import functools
import heapq
import itertools
import math
import operator
import re
import runpy
from pathlib import Path

import numpy as np
import pytest
from helpers.python_checks import agree, from_source
from scipy import linalg, special, stats

from relaylite.python import vocabulary

MODULES = (bisect, collections, copy, functools, heapq, itertools, math, operator)
NAMES = {
    module.__name__.rpartition(".")[2]: module for module in (*MODULES, linalg, special, stats)
}
UNARY = "exp exp2 expm1 log log2 log10 log1p sqrt cbrt sin cos tan sinh cosh tanh"
EXACT = "rint fabs sign abs negative positive floor ceil trunc isnan isinf isfinite square"
BINARY = (
    "logaddexp hypot arctan2 copysign float_power add subtract multiply divide floor_divide mod"
    " power equal not_equal less less_equal greater greater_equal maximum minimum fmod fmax fmin"
    " logical_and logical_or logical_xor heaviside isclose"
)
REDUCTIONS = "sum mean prod max min all any argmax argmin cumsum cumprod var std"

#: A line is compiled as one function. `v`, `u` and `xs` have n items, `m` is (n, 3), `s` is (n, n),
#: `t` is (2, n, 3), `i` holds positions, `k` is an int and `x` a float.
LINES = [
    ", ".join(f"np.{name}(u), math.{name}(x)" for name in UNARY.split()),
    ", ".join(f"np.{name}(v * 3)" for name in EXACT.split()),
    ", ".join(f"np.{name}(u, m.T), np.{name}(i + 1, 2)" for name in BINARY.split()),
    ", ".join(f"np.{name}(m), t.{name}(axis=1), (i > 0).{name}()" for name in REDUCTIONS.split()),
    ", ".join(
        f"np.arc{name}(u), math.a{name}(x)" for name in ("sin", "cos", "tan", "sinh", "tanh")
    ),
    *"""
np.ascontiguousarray(m.T), i.astype(np.uint8) > -1, np.reciprocal(v), np.arccosh(u + 1)
math.acosh(x + 1), math.atan2(x, k), math.copysign(x, -k), math.erf(x)
math.fabs(-x), math.fmod(-k, x), math.isnan(x), math.isinf(x), math.isfinite(x), math.floor(-x)
math.ceil(x), math.trunc(-x), math.log(x, k), math.pow(x, k), math.hypot(x, k), math.dist(v, u)
math.factorial(k), math.comb(k + 3, k), math.gcd(k * 6, 4), math.isqrt(k * 9), math.fsum(xs)
math.prod(xs), math.isclose(x, x + 1e-12), math.radians(x), math.degrees(x), np.deg2rad(v)
np.radians(v), np.rad2deg(v), np.degrees(v), np.sinc(v), np.logical_not(i), np.invert(i), ~(v > 0)
math.lgamma(x - 3), math.gamma(-x), math.erfc(x + 4), special.gammaln(v * 9), special.gamma(v)
special.loggamma(u), special.betaln(u, 2), special.digamma(v * 4), special.erfc(v * 3), np.conj(v)
special.ndtr(v * 5), special.log_ndtr(v * 5), stats.norm.cdf(v, x, 2), stats.norm.logcdf(v)
stats.norm.pdf(v), stats.norm.logpdf(v, scale=u), special.expit(v), special.erf(v), special.logit(u)
special.log_expit(v), special.xlogy(i, i), special.logsumexp(t, (0, 2), keepdims=True)
special.logsumexp(m, 0, b=u[:, None]), special.softmax(m), special.log_softmax(t, axis=1)
np.bitwise_and(i, k), np.bitwise_or(i, k), np.bitwise_xor(i, k), np.left_shift(i, k), i % -2
np.right_shift(-i, 1), -k // 2, -x % 0.3, k**2, 2**-k, k / 2, True + (k > 0), k << 3, divmod(k, 2)
v.astype(np.float32) * x, v.astype("float32") + np.float64(k), i / 2, i.astype(np.int8) + 1, i * 0.5
np.clip(v, 0, x), v.clip(max=0), np.round(v * 9), np.around(v, 2), v.round(1), round(x * 9)
round(x, 2), abs(-k), int(-x * 9), float(k), bool(x), pow(x, 2), v[0].item(), np.float32(x)
np.nan_to_num(np.where(v > 0, np.nan, v)), np.nansum(np.where(v > 0, np.nan, v)), np.nanmean(m, 0)
np.allclose(v, v + 1e-9), np.array_equal(v, u), np.select([v > 1, v > 0], [v, u], x), np.isscalar(x)
np.polyval(xs, v), np.interp(v, np.sort(u), xs), np.where(v > 0), np.where(v > 0, 1, 0.5)
np.amax(m, 0), np.amin(m, (0, 1)), np.add.reduce(m), np.multiply.reduce(m), np.maximum.reduce(m)
np.minimum.reduce(m, 1), np.logaddexp.reduce(m), np.logical_and.reduce(m > 0), np.max(v, initial=9)
np.logical_or.reduce(m > 0), np.add.accumulate(m), np.multiply.accumulate(m), m.std(0, ddof=1)
np.maximum.accumulate(v), np.minimum.accumulate(m, 1), np.logaddexp.accumulate(v), np.ptp(m, 0)
np.add.outer(v, m), np.subtract.outer(v, u), np.multiply.outer(v, u), np.maximum.outer(v, u)
np.minimum.outer(v, u), np.logaddexp.outer(v, u), np.average(m, 0, u), np.count_nonzero(i)
np.median(m, 0), np.quantile(v, [0.1, 0.7]), np.percentile(v, 30), np.diff(m, 2, 0)
np.diff(v, prepend=0), np.bincount(i), np.bincount(i, v, 9), np.flatnonzero(v > 0)
np.isin(i, [0, 2]), np.argwhere(m > 0), np.unique(i, return_inverse=True, return_counts=True)
np.digitize(v, [-1, 0, 1]), (m > 0).nonzero(), np.sort(m, 0), np.argsort(v), v.argsort()
np.searchsorted(np.sort(u), x), np.sort(u).searchsorted(m)
np.apply_along_axis(lambda row: row * row.sum(), 0, m), np.convolve(v, u[:2]), np.cov(m.T)
np.convolve(v, u[:3], "same"), np.correlate(v, u[:2]), np.correlate(u[:2], v, "full")
np.corrcoef(v, u), v @ u, v @ m, m @ m[0], m.T @ s, t @ m[0], v @ t, t @ m.T, s @ t, i @ i
np.outer(i, i) @ np.outer(i, i), np.dot(x, v), v.dot(m), np.dot(s, t), np.matmul(s, m)
np.inner(m, m), np.vdot(m, m), np.kron(m, s), np.tensordot(t, m), np.tensordot(t, s, (1, 0))
np.einsum("bij,ik->bkj", t, s), np.einsum("ii", s), np.einsum("...j,j", t, m[0])
np.einsum("i,ij,j->", v, s, u), np.cross(m, m[0]), np.trace(s), s.trace(1), np.linalg.norm(v)
np.linalg.norm(m, axis=1, keepdims=True), np.linalg.norm(v, 1), linalg.norm(m, "fro")
np.linalg.norm(m, np.inf), np.linalg.norm(v, -np.inf), np.linalg.norm(m, 3, 0), np.linalg.norm(i)
np.linalg.solve(s, v), linalg.solve(s, m), np.linalg.inv(np.stack([s, s.T])), linalg.inv(s)
np.linalg.det(s), linalg.det(s), tuple(np.linalg.slogdet(s)), np.linalg.cholesky(s @ s.T)
linalg.cholesky(s @ s.T), linalg.solve_triangular(s, v, lower=True), linalg.expm(s)
linalg.cho_solve(linalg.cho_factor(s @ s.T), v), np.linalg.matrix_power(s, k)
np.linalg.multi_dot([s, s, m]), np.shape(xs), np.ndim(t), np.size(m, 0), m.size, t.shape, t.ndim
np.result_type(m, 1) == m.dtype, np.real(v), len(t[0]), np.array([[x, k], [1, 2]])
np.array(xs, ndmin=2), np.asarray([xs, xs]), np.copy(v), m.tolist(), np.array(range(k))
np.fromiter((a * 2 for a in xs), float), np.array([(a, 1) for a in xs]), np.zeros((k, 2), int)
np.ones(k), np.full(m.shape, x), np.zeros_like(m), np.ones_like(i), np.full_like(i, 2)
np.empty(k).shape, np.empty_like(m).shape, np.arange(k), np.arange(9, k, -2), np.arange(0, x, 0.1)
np.linspace(0, x, k + 2), np.linspace(v, u, 3, False), np.logspace(0, 1, k), np.eye(k, 4, 1)
np.identity(k), np.tri(k), np.tril(s, -1), np.triu(t), np.tril_indices(k), np.triu_indices(k, 1)
np.diag_indices(k), np.diag(v, -1), np.diag(m), np.diagonal(t, 0, 1, 2), m.diagonal(1)
np.vander(v, 3), np.meshgrid(v, m[0])[0], m.reshape(-1), np.reshape(t, (2, -1))
m.reshape(3, len(v)), np.ravel(t), m.flatten(), m.T.ravel(), np.expand_dims(v, (0, 2))
np.squeeze(v[None], 0), v[:, None].squeeze(-1), np.broadcast_to(v, (k, len(v)))
np.transpose(t, (1, 2, 0)), t.transpose(), np.swapaxes(t, 0, 1), np.moveaxis(t, 0, -1)
np.atleast_2d(v), np.concatenate([m, s], -1), np.concatenate([m[:n] for n in i])
np.concatenate((m, s), None), np.atleast_1d(x), np.stack([v, u], 1)
np.stack([a * v for a in xs], -1), np.hstack([x, v]), np.vstack([m, m[0]]), np.r_[x, v, 0:2]
np.column_stack([v, m]), np.dstack([m, m]), np.block([[s, m], [m.T, np.eye(3)]]), np.append(m, x)
np.c_[v, u], np.split(t, 2), np.split(v, [1, k]), np.array_split(v, 3), np.hsplit(m, 3)
np.vsplit(t, 2), np.take(m, i, 0), m.take(k), np.take_along_axis(m, m.argsort(1), 1), np.flip(t)
np.fliplr(m), np.flipud(m), np.roll(m, k), np.roll(m, (1, -1), (0, 1)), np.repeat(m, k, 1)
v.repeat(i + 1), np.tile(v, (2, k)), np.pad(m, ((1, 0), (0, k)), constant_values=x)
np.pad(v, 2, "reflect"), np.pad(v, (k, 1), "edge"), np.pad(v, 2, "wrap"), np.pad(v, 2, "symmetric")
np.delete(m, k, 0), np.insert(v, 1, x), s[np.ix_(i, i)]
np.lib.stride_tricks.sliding_window_view(m, (2, 2)), np.unravel_index(m.argmax(), m.shape), t[1]
t[-1, k], t[:, k], t[..., ::-1], t[None, 0, 1:k], t[:, -k:, None, -1], v[k::-k], t[0, :, i % 3]
v[9:], t[:, i], t[i % 2, :, i % 3], t[:, i, i % 3], t[[[0], [1]], i], m[v > 0], t[:, m > 0]
t[0, v > 0, 1:], t[0, None, i], sum(xs), sum(m, 1), min(xs), max(xs, key=abs), max(k, x, 0)
min([], default=k), any(a > 0 for a in xs), all(i), sorted(xs), sorted(zip(i, xs), reverse=True)
list(filter(lambda a: a > 0, xs)), list(map(max, xs, u)), next(iter(xs))
list(enumerate(reversed(xs), k)), list(reversed(range(1, 9, k))), len(range(k, 0, -2))
xs.index(xs[k]), xs.count(x), xs[::2], xs[k:], xs[-k::-1], xs[:-1] + xs[1:], xs * k, x in xs
xs == xs[:], xs < xs[1:], (k, x) >= (k, 0), xs.copy(), functools.reduce(operator.mul, xs)
functools.partial(operator.sub, k)(x), list(itertools.chain(xs, u)), list(itertools.pairwise(xs))
list(itertools.accumulate(xs)), list(itertools.product(i, xs)), copy.deepcopy([m, xs])
list(itertools.combinations(xs, 2)), list(itertools.islice(itertools.count(k), 1, 4))
list(itertools.repeat(x, k)), list(itertools.chain.from_iterable(m))
list(itertools.starmap(max, m)), operator.itemgetter(k)(xs), copy.copy(v), heapq.nlargest(2, xs)
heapq.nsmallest(k, xs), bisect.bisect_left(sorted(xs), x), bisect.bisect_right(sorted(xs), x)
collections.Counter(i).most_common(), list(collections.deque(xs, 2)), sorted(set(i) - {0})
len({n % 2 for n in i}), list(dict(zip(i, xs)).items()), {"a": x} | dict(b=k)
dict.fromkeys("ab", x), {1: x, 2: v[0]}.get(k), "abcde"[k] == "c"
""".strip().splitlines(),
]

#: These change `a`, a copy of `t`, or `ys`, a copy of `xs`.
STATEMENTS = [
    "a[0] = m; a[1, k] = x; a[:, 0] = m[:2]; a[..., -1] += v; a[0, 1:k, ::2] = 7; a[1][k][0] = 1",
    "a[:, i, 0] = 5; a[[0, 1], :, [2, 0]] = v; a[a > 1] = 0; a[0, v > 0] *= 2; a[:, None, k] = 3",
    "a[0, :, i[:1] % 3] = u; a[1, ::-k] = m[::k]; a.T[1] = 4; a[a < 0] = -a[a < 0]; a[0].fill(x)",
    "np.add.at(a, (0, i), m); np.subtract.at(a[1], i, 1); np.multiply.at(a, (1, i, 0), u)",
    "np.maximum.at(a[0], i, m); np.minimum.at(a, (slice(None), i), x); np.exp(a, out=a); a.sort(1)",
    "np.fill_diagonal(a[0], 9); np.put_along_axis(a[1], i[:, None] % 3, x, 1)",
    "b = np.split(a, 2)[1]; b += 1",
    "ys.append(x); ys.insert(k, 1.0); ys.pop(1); ys.extend(v); ys.reverse(); del ys[0]; ys[k:] = u",
    "ys.sort(); ys.remove(xs[0]); ys[::2] = ys[::2][::-1]; ys *= 2; del ys[:k]; ys[-1] += x",
    "heapq.heapify(ys); heapq.heappush(ys, x); heapq.heappop(ys); zs = ys[:]; zs.clear(); ys += zs",
]


def arguments(n):
    rng = np.random.default_rng(n)
    v, u, m, s = (
        rng.normal(size=n),
        rng.uniform(0.1, 0.9, n),
        *(rng.normal(size=(n, k)) for k in (3, n)),
    )
    return (
        v,
        u,
        m,
        s,
        rng.normal(size=(2, n, 3)),
        rng.integers(n, size=n),
        rng.normal(size=n).tolist(),
        n - 2,
        1 / n,
    )


def check(body):
    function = from_source(f"def f(v, u, m, s, t, i, xs, k, x):\n    {body}", **NAMES)
    compiled = agree(function, arguments(4), arguments(5), rtol=1e-6 if "float32" in body else 1e-9)
    assert all(row.native for row in compiled.profile(*arguments(6)).operators)
    assert compiled.compiles <= 2


@pytest.mark.parametrize("line", LINES, ids=lambda line: line[:30])
def test_functions(line):
    check(f"return {line}")


@pytest.mark.parametrize("line", STATEMENTS, ids=lambda line: line[:30])
def test_statements(line):
    check(f"a, ys = t.copy(), list(xs); {line}; return a, ys")


def test_each_function_of_numpy_and_scipy_is_tried():
    words = set(re.findall(r"\w+", " ".join([*LINES, *STATEMENTS])))
    entries = [
        entry for entry in vocabulary.entries() if not re.search("Generator|random", entry.name)
    ]
    tried = {entry.code for entry in entries if entry.name.rpartition(".")[2] in words}
    ours = [x for x in entries if x.name.split(".")[0] in ("np", "special", "linalg", "math")]
    untried = {entry.name for entry in ours if entry.code not in tried}
    only_in_newer_versions = {"np.vecdot", "special.softplus", "np.trapezoid", "np.trapz"}
    assert {name for name in untried if not re.search(r"\d|bool_", name)} <= only_in_newer_versions


def test_the_manual_lists_the_vocabulary():
    writer = runpy.run_path(str(Path(__file__).parents[2] / "docs" / "write_supported.py"))
    assert writer["PAGE"].read_text("utf-8") == writer["page"](), "run docs/write_supported.py"
