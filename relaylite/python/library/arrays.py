"""NumPy and SciPy functions that are compositions of others."""

import math
from typing import Any

import numpy as np

from relaylite.python.table import means


def array_of_list(xs: Any) -> Any:
    """`np.array` of a list of unknown length. Each row is written in place, so this is linear."""
    first = np.asarray(xs[0]) if xs else _no_rows(xs)
    result = np.zeros((len(xs), *first.shape), dtype_of_items(xs))
    for position, item in enumerate(xs):
        if np.shape(item) != first.shape:
            raise ValueError("all input arrays must have the same shape")
        result[position] = item
    return result


def _no_rows(xs: Any) -> Any:
    if rank_of_items(xs):
        raise ValueError("need at least one array to stack")
    return np.zeros(())


def dtype_of_items(xs: Any) -> Any:
    """The dtype that takes every number in a list. The compiler answers this itself."""


def rank_of_items(xs: Any) -> Any:
    """The rank of the items of a list, as arrays. The compiler answers this itself."""


def nested_lists(a: Any) -> Any:
    return [row.tolist() for row in a]


def join_list(xs: Any, axis: int) -> Any:
    """`np.concatenate` of a list of unknown length."""
    if not xs:
        raise ValueError("need at least one array to concatenate")
    parts = [np.moveaxis(np.asarray(item), axis, 0) for item in xs]
    rest = parts[0].shape[1:]
    result = np.zeros((sum(len(part) for part in parts), *rest), dtype_of_items(xs))
    start = 0
    for part in parts:
        if part.shape[1:] != rest:
            raise ValueError("all the input array dimensions except one must match")
        result[start + np.arange(len(part))] = part
        start += len(part)
    return np.moveaxis(result, 0, axis).copy()


# Joining and splitting


@means("np.atleast_1d")
def at_least_vector(a: Any, /) -> Any:
    return np.asarray(a) if np.ndim(a) else np.reshape(a, 1)


@means("np.atleast_2d")
def at_least_matrix(a: Any, /) -> Any:
    return np.asarray(a) if np.ndim(a) > 1 else np.reshape(a, (1, np.size(a)))


@means("np.hstack")
def hstack(tup: Any) -> Any:
    parts = [np.atleast_1d(part) for part in tup]
    return np.concatenate(parts, 0 if parts[0].ndim == 1 else 1)


@means("np.vstack")
def vstack(tup: Any) -> Any:
    return np.concatenate([np.atleast_2d(part) for part in tup])


@means("np.column_stack")
def column_stack(tup: Any) -> Any:
    return np.concatenate([x if np.ndim(x) > 1 else np.reshape(x, (-1, 1)) for x in tup], 1)


@means("np.dstack")
def dstack(tup: Any) -> Any:
    return np.concatenate([x if x.ndim > 2 else np.atleast_2d(x)[:, :, None] for x in tup], 2)


@means("np.block")
def block(arrays: Any) -> Any:
    if isinstance(arrays[0], list):
        return np.concatenate(
            [np.concatenate([np.atleast_2d(x) for x in row], -1) for row in arrays], -2
        )
    return np.concatenate([np.atleast_1d(x) for x in arrays], -1)


@means("np.append")
def appended(arr: Any, values: Any, axis: Any = None) -> Any:
    if axis is None:
        return np.concatenate([np.ravel(arr), np.ravel(values)])
    return np.concatenate([arr, values], axis)


def along(a: Any, axis: int, index: Any) -> Any:
    return a[(slice(None),) * (axis % a.ndim) + (index,)]


@means("np.array_split")
def array_split(ary: Any, indices_or_sections: Any, axis: int = 0) -> Any:
    if np.ndim(indices_or_sections):
        edges = [0, *indices_or_sections, ary.shape[axis]]
    else:
        size, extra = divmod(ary.shape[axis], indices_or_sections)
        edges = [n * size + min(n, extra) for n in range(indices_or_sections + 1)]
    return [along(ary, axis, slice(a, b)) for a, b in zip(edges, edges[1:], strict=False)]


def split_evenly(ary: Any, sections: Any, axis: int) -> Any:
    if not np.ndim(sections) and ary.shape[axis] % sections:
        raise ValueError("array split does not result in an equal division")
    return np.array_split(ary, sections, axis)


@means("np.hsplit")
def hsplit(ary: Any, indices_or_sections: Any) -> Any:
    return np.split(ary, indices_or_sections, 1 if ary.ndim > 1 else 0)


@means("np.vsplit")
def vsplit(ary: Any, indices_or_sections: Any) -> Any:
    return np.split(ary, indices_or_sections)


# Moving elements


@means("np.take ndarray.take")
def take(a: Any, indices: Any, axis: Any = None) -> Any:
    found = np.ravel(a)[indices] if axis is None else along(np.asarray(a), axis, indices)
    return found.copy()


def _grid(a: Any, indices: Any, axis: int) -> Any:
    index = []
    for n, size in enumerate(a.shape):
        index.append(
            indices
            if n == axis % a.ndim
            else np.arange(size).reshape((-1,) + (1,) * (a.ndim - 1 - n))
        )
    return tuple(index)


@means("np.take_along_axis")
def take_along_axis(arr: Any, indices: Any, axis: Any = -1) -> Any:
    return arr.ravel()[indices] if axis is None else arr[_grid(arr, indices, axis)]


@means("np.put_along_axis")
def put_along_axis(arr: Any, indices: Any, values: Any, axis: int) -> None:
    arr[_grid(arr, indices, axis)] = values


@means("np.flip")
def flip(m: Any, axis: Any = None) -> Any:
    m = np.asarray(m)
    for n in tuple(range(m.ndim)) if axis is None else axis if isinstance(axis, tuple) else (axis,):
        m = along(m, n, slice(None, None, -1))
    return m


@means("np.fliplr")
def flip_columns(m: Any) -> Any:
    return m[:, ::-1]


@means("np.flipud")
def flip_rows(m: Any) -> Any:
    return m[::-1]


@means("np.roll")
def roll(a: Any, shift: Any, axis: Any = None) -> Any:
    a = np.asarray(a)
    if axis is None:
        return np.roll(a.ravel(), shift, 0).reshape(a.shape)
    if isinstance(axis, tuple):
        for n, one in enumerate(axis):
            a = np.roll(a, shift[n] if isinstance(shift, tuple) else shift, one)
        return a
    size = a.shape[axis]
    return along(a, axis, (np.arange(size) - shift) % max(size, 1))


@means("np.repeat ndarray.repeat")
def repeat(a: Any, repeats: Any, axis: Any = None) -> Any:
    a, axis = (np.ravel(a), 0) if axis is None else (np.asarray(a), axis)
    if not np.ndim(repeats):
        return along(a, axis, np.arange(a.shape[axis] * repeats) // max(repeats, 1))
    ends = np.cumsum(np.broadcast_to(repeats, a.shape[axis]))
    return along(a, axis, np.searchsorted(ends, np.arange(ends[-1]), "right"))


@means("np.tile")
def tile(A: Any, reps: Any) -> Any:
    reps = tuple(reps) if np.ndim(reps) else (reps,)
    a = np.array(A).reshape((1,) * (len(reps) - np.ndim(A)) + np.shape(A))
    for n, times in enumerate(reps):
        size = a.shape[n - len(reps)]
        a = along(a, n - len(reps), np.arange(size * times) % max(size, 1))
    return a


def _pair(given: Any, axis: int) -> Any:
    if np.ndim(given) == 2:
        given = given[axis if len(given) > 1 else 0]
    return (given[0], given[-1]) if np.ndim(given) else (given, given)


@means("np.pad")
def pad(array: Any, pad_width: Any, mode: str = "constant", *, constant_values: Any = 0) -> Any:
    a = np.asarray(array)
    for axis, size in enumerate(a.shape):
        before, after = _pair(pad_width, axis)
        at = np.arange(-before, size + after)
        if mode == "constant":
            low, high = _pair(constant_values, axis)
            outer, inner = a.shape[:axis], a.shape[axis + 1 :]
            start = np.full((*outer, before, *inner), low, a.dtype)
            a = np.concatenate([start, a, np.full((*outer, after, *inner), high, a.dtype)], axis)
        elif mode == "reflect":
            a = along(a, axis, size - 1 - abs(at % max(2 * size - 2, 1) - (size - 1)))
        elif mode == "symmetric":
            a = along(a, axis, np.minimum(at % (2 * size), 2 * size - 1 - at % (2 * size)))
        else:
            a = along(
                a,
                axis,
                at % size if {"wrap": True, "edge": False}[mode] else np.clip(at, 0, size - 1),
            )
    return a


@means("np.delete")
def delete(arr: Any, obj: Any, axis: Any = None) -> Any:
    arr, axis = (np.ravel(arr), 0) if axis is None else (np.asarray(arr), axis)
    keep = np.ones(arr.shape[axis], bool)
    keep[obj] = False
    return along(arr, axis, keep)


@means("np.insert")
def insert(arr: Any, obj: Any, values: Any, axis: Any = None) -> Any:
    arr, axis = (np.ravel(arr), 0) if axis is None else (np.asarray(arr), axis)
    a, new = np.moveaxis(arr, axis, 0), np.asarray(values, arr.dtype)
    assert -len(a) <= obj <= len(a), "the index is out of bounds"
    new = np.broadcast_to(new, (len(new) if new.ndim == a.ndim else 1, *a.shape[1:]))
    return np.moveaxis(np.concatenate([a[:obj], new, a[obj:]]), 0, axis)


@means("np.meshgrid")
def meshgrid(*xi: Any, indexing: str = "xy") -> Any:
    rank = len(xi)
    parts = [np.reshape(x, (1,) * n + (-1,) + (1,) * (rank - 1 - n)) for n, x in enumerate(xi)]
    full = [np.broadcast_to(x, tuple([np.size(y) for y in xi])) for x in parts]
    return tuple([(x.swapaxes(0, 1) if indexing == "xy" and rank > 1 else x).copy() for x in full])


@means("np.ix_")
def open_grid(*args: Any) -> Any:
    vectors = [np.flatnonzero(x) if np.asarray(x).dtype == bool else x for x in args]
    return tuple([np.reshape(x, (-1,) + (1,) * (len(args) - 1 - n)) for n, x in enumerate(vectors)])


@means("np.lib.stride_tricks.sliding_window_view")
def windows(x: Any, window_shape: Any, axis: Any = None) -> Any:
    sizes = window_shape if isinstance(window_shape, tuple) else (window_shape,)
    axes = tuple(range(x.ndim)) if axis is None else axis if isinstance(axis, tuple) else (axis,)
    for size, n in zip(sizes, [n % x.ndim for n in axes], strict=True):
        x = np.moveaxis(
            along(x, n, np.arange(x.shape[n] - size + 1)[:, None] + np.arange(size)), n + 1, -1
        )
    return x


@means("np.unravel_index")
def unravel_index(indices: Any, shape: Any) -> Any:
    found: Any = ()
    for size in shape[::-1]:
        indices, found = indices // size, (indices % size, *found)
    assert not np.any(indices), "the index is out of bounds"
    return found


# Making arrays


@means("np.linspace")
def linspace(
    start: Any, stop: Any, num: Any = 50, endpoint: Any = True, *, dtype: Any = None
) -> Any:
    steps = np.arange(num).reshape((-1,) + (1,) * np.ndim(stop - start))
    last = max(num - 1, 1) if endpoint else max(num, 1)
    found = np.where(steps == last, stop, steps * ((stop - start) / last) + start)
    return found.astype(np.result_type(start, stop, 1.0) if dtype is None else dtype)


@means("np.logspace")
def logspace(start: Any, stop: Any, num: Any = 50, endpoint: Any = True, base: Any = 10.0) -> Any:
    return base ** np.linspace(start, stop, num, endpoint)


@means("np.eye")
def eye(N: Any, M: Any = None, k: Any = 0, dtype: Any = float) -> Any:
    return (np.arange(N)[:, None] + k == np.arange(N if M is None else M)).astype(dtype)


@means("np.identity")
def identity(n: Any, dtype: Any = float) -> Any:
    return np.eye(n, dtype=dtype)


@means("np.tri")
def tri(N: Any, M: Any = None, k: Any = 0, dtype: Any = float) -> Any:
    return (np.arange(N)[:, None] + k >= np.arange(N if M is None else M)).astype(dtype)


@means("np.tril")
def tril(m: Any, k: Any = 0) -> Any:
    m = np.asarray(m)
    return np.where(np.tri(*m.shape[-2:], k=k, dtype=bool), m, np.zeros((), m.dtype))


@means("np.triu")
def triu(m: Any, k: Any = 0) -> Any:
    m = np.asarray(m)
    return np.where(np.tri(*m.shape[-2:], k=k - 1, dtype=bool), np.zeros((), m.dtype), m)


@means("np.tril_indices")
def tril_indices(n: Any, k: Any = 0, m: Any = None) -> Any:
    return np.nonzero(np.tri(n, m, k, bool))


@means("np.triu_indices")
def triu_indices(n: Any, k: Any = 0, m: Any = None) -> Any:
    return np.nonzero(~np.tri(n, m, k - 1, bool))


@means("np.diag_indices")
def diag_indices(n: Any) -> Any:
    return np.arange(n), np.arange(n)


@means("np.diagonal ndarray.diagonal")
def diagonal(a: Any, offset: Any = 0, axis1: int = 0, axis2: int = 1) -> Any:
    a, down, right = np.moveaxis(a, (axis1, axis2), (-2, -1)), max(-offset, 0), max(offset, 0)
    at = np.arange(min(a.shape[-2] - down, a.shape[-1] - right))
    return shares_memory_with(a, a[..., at + down, at + right])


def shares_memory_with(base: Any, part: Any) -> Any:
    """`part`, which NumPy would give as a view of `base`. The compiler answers this itself."""


@means("np.diag")
def diag(v: Any, k: Any = 0) -> Any:
    v = np.asarray(v)
    if v.ndim == 2:
        return np.diagonal(v, k)
    result, at = np.zeros((len(v) + abs(k),) * 2, v.dtype), np.arange(len(v))
    result[at + max(-k, 0), at + max(k, 0)] = v
    return result


@means("np.fill_diagonal")
def fill_diagonal(a: Any, val: Any) -> None:
    a[(np.arange(min(a.shape)),) * a.ndim] = val


@means("ndarray.fill")
def fill(a: Any, value: Any, /) -> None:
    a[...] = value


@means("np.vander")
def vander(x: Any, N: Any = None, increasing: Any = False) -> Any:
    powers = np.arange(len(x) if N is None else N)
    return np.asarray(x)[:, None] ** (powers if increasing else powers[::-1]).astype(x.dtype)


# Elementwise


@means("np.square")
def square(x: Any, /) -> Any:
    return np.multiply(x, x)


@means("np.reciprocal")
def reciprocal(x: Any, /) -> Any:
    return np.divide(1, x).astype(np.result_type(x))


@means("np.clip ndarray.clip")
def clip(a: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Any:
    low, high = min if a_min is None else a_min, max if a_max is None else a_max
    a = np.positive(a) if low is None else np.maximum(a, low)
    return a if high is None else np.minimum(a, high)


@means("np.round np.around ndarray.round")
def rounded(a: Any, decimals: Any = 0) -> Any:
    if decimals == 0:
        return np.rint(a).astype(np.result_type(a))
    scale = 10.0 ** abs(decimals)
    return np.rint(a * scale) / scale if decimals > 0 else np.rint(a / scale) * scale


@means("np.deg2rad np.radians math.radians")
def radians(x: Any, /) -> Any:
    return x * (math.pi / 180)


@means("np.rad2deg np.degrees math.degrees")
def degrees(x: Any, /) -> Any:
    return x * (180 / math.pi)


@means("np.sinc")
def sinc(x: Any) -> Any:
    angle = math.pi * np.where(x == 0, 1e-20, x)
    return np.sin(angle) / angle


@means("np.heaviside")
def heaviside(x1: Any, x2: Any, /) -> Any:
    return np.where(x1 == 0, x2, np.maximum(np.sign(x1), 0.0))


@means("np.fmax")
def fmax(x1: Any, x2: Any, /) -> Any:
    return np.where(np.isnan(x2) | (x1 >= x2), x1, x2)[()]


@means("np.fmin")
def fmin(x1: Any, x2: Any, /) -> Any:
    return np.where(np.isnan(x2) | (x1 <= x2), x1, x2)[()]


@means("np.nan_to_num")
def nan_to_num(x: Any, *, nan: Any = 0.0, posinf: Any = None, neginf: Any = None) -> Any:
    most = np.finfo(np.result_type(x, 1.0)).max
    x = np.where(x == np.inf, most if posinf is None else posinf, x)
    return np.where(
        np.isnan(x), nan, np.where(x == -np.inf, -most if neginf is None else neginf, x)
    )


@means("np.isclose")
def is_close(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8) -> Any:
    return (np.abs(np.subtract(a, b)) <= atol + rtol * np.abs(b)) & np.isfinite(b) | np.equal(a, b)


@means("np.allclose")
def all_close(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8) -> bool:
    return bool(np.all(np.isclose(a, b, rtol, atol)))


@means("math.isclose", folds=True)
def is_near(a: Any, b: Any, *, rel_tol: Any = 1e-9, abs_tol: Any = 0.0) -> Any:
    return a == b or (
        math.isfinite(a - b) and abs(a - b) <= max(rel_tol * max(abs(a), abs(b)), abs_tol)
    )


@means("np.array_equal")
def array_equal(a1: Any, a2: Any) -> bool:
    return np.shape(a1) == np.shape(a2) and bool(np.all(np.equal(a1, a2)))


@means("np.select")
def select(condlist: Any, choicelist: Any, default: Any = 0) -> Any:
    for condition, choice in zip(condlist[::-1], choicelist[::-1], strict=True):
        default = np.where(condition, choice, default)
    return default


@means("np.polyval")
def polyval(p: Any, x: Any) -> Any:
    y = np.zeros_like(x) * p[0]
    for coefficient in p:
        y = y * x + coefficient
    return y


@means("np.interp")
def interp(x: Any, xp: Any, fp: Any) -> Any:
    xp, fp = np.asarray(xp, float), np.asarray(fp, float)
    at = np.clip(np.searchsorted(xp, x, "right") - 1, 0, len(xp) - 2)
    inside = (fp[at + 1] - fp[at]) / (xp[at + 1] - xp[at]) * (x - xp[at]) + fp[at]
    return np.where(x < xp[0], fp[0], np.where(x >= xp[-1], fp[-1], inside))[()]


@means("math.hypot", folds=True)
def length(*coordinates: Any) -> Any:
    found = 0.0
    for coordinate in coordinates:
        found = float(np.hypot(found, coordinate))
    return found


@means("math.dist")
def distance(p: Any, q: Any, /) -> Any:
    return math.sqrt(sum((a - b) ** 2 for a, b in zip(p, q, strict=True)))


@means("math.factorial", folds=True)
def factorial(n: Any, /) -> Any:
    if n < 0:
        raise ValueError("factorial() not defined for negative values")
    return math.prod(range(2, n + 1))


@means("math.comb", folds=True)
def comb(n: Any, k: Any, /) -> Any:
    found = 1 if 0 <= k <= n else 0
    for i in range(min(k, n - k)):
        found = found * (n - i) // (i + 1)
    return found


@means("math.gcd", folds=True)
def gcd(a: Any, b: Any, /) -> Any:
    while b:
        a, b = b, a % b
    return abs(a)


@means("math.isqrt", folds=True)
def isqrt(n: Any, /) -> Any:
    root = int(math.sqrt(n))
    return root - (root * root > n)


@means("special.logit")
def logit(x: Any, /) -> Any:
    return np.log(x / (1 - x))


@means("special.log_expit")
def log_expit(x: Any, /) -> Any:
    return -np.logaddexp(0, -x)


@means("special.softplus")
def softplus(x: Any, /) -> Any:
    return np.logaddexp(0, x)


@means("special.xlogy")
def xlogy(x: Any, y: Any, /) -> Any:
    return x * np.log(np.where((x == 0) & (y == 0), 1, y))


# Reductions


@means("np.var ndarray.var")
def var(a: Any, axis: Any = None, *, ddof: Any = 0, keepdims: bool = False) -> Any:
    mean = np.mean(a, axis, keepdims=True)
    centred = np.subtract(a, mean)
    return np.sum(centred * centred, axis, keepdims=keepdims) / (centred.size // mean.size - ddof)


@means("np.std ndarray.std")
def std(a: Any, axis: Any = None, *, ddof: Any = 0, keepdims: bool = False) -> Any:
    return np.sqrt(np.var(a, axis, ddof=ddof, keepdims=keepdims))


@means("np.average")
def average(a: Any, axis: Any = None, weights: Any = None, *, keepdims: bool = False) -> Any:
    if weights is None:
        return np.mean(a, axis, keepdims=keepdims)
    a, weights = np.asarray(a), np.asarray(weights)
    if weights.ndim != a.ndim:
        weights = weights.reshape((-1,) + (1,) * (a.ndim - 1 - axis % a.ndim))
    return np.sum(a * weights, axis, keepdims=keepdims) / np.sum(weights, axis, keepdims=keepdims)


@means("np.ptp")
def spread(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    return np.max(a, axis, keepdims=keepdims) - np.min(a, axis, keepdims=keepdims)


@means("np.count_nonzero")
def count_nonzero(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    return np.sum(np.not_equal(a, 0), axis, keepdims=keepdims)


@means("np.nansum")
def nansum(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    return np.sum(np.where(np.isnan(a), 0, a), axis, keepdims=keepdims)


@means("np.nanmean")
def nanmean(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    return np.nansum(a, axis, keepdims=keepdims) / np.sum(~np.isnan(a), axis, keepdims=keepdims)


@means("np.quantile")
def quantile(a: Any, q: Any, axis: Any = None) -> Any:
    rows = np.sort(np.ravel(a) if axis is None else np.moveaxis(a, axis, 0), 0)
    at = np.multiply(q, len(rows) - 1)
    low = np.floor(at).astype(int)
    share = np.reshape(at - low, np.shape(q) + (1,) * (rows.ndim - 1))
    found = rows[low] + share * (rows[np.minimum(low + 1, len(rows) - 1)] - rows[low])
    return np.where(np.isnan(rows[-1]), np.nan, found)[()]


@means("np.percentile")
def percentile(a: Any, q: Any, axis: Any = None) -> Any:
    return np.quantile(a, np.divide(q, 100), axis)


@means("np.median")
def median(a: Any, axis: Any = None) -> Any:
    return np.quantile(a, 0.5, axis)


@means("np.diff")
def diff(a: Any, n: int = 1, axis: int = -1, prepend: Any = None, append: Any = None) -> Any:
    a = np.moveaxis(np.asarray(a), axis, -1)
    if prepend is not None:
        a = np.concatenate([_edge(prepend, a, axis), a], -1)
    if append is not None:
        a = np.concatenate([a, _edge(append, a, axis)], -1)
    for _ in (0,) * n:
        a = a[..., 1:] != a[..., :-1] if a.dtype == bool else a[..., 1:] - a[..., :-1]
    return np.moveaxis(a, -1, axis)


def _edge(given: Any, a: Any, axis: int) -> Any:
    return np.moveaxis(given, axis, -1) if np.ndim(given) else np.full((*a.shape[:-1], 1), given)


@means("np.trapezoid np.trapz")
def trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: int = -1) -> Any:
    y = np.moveaxis(np.asarray(y), axis, -1)
    widths = dx if x is None else np.diff(x if np.ndim(x) == 1 else np.moveaxis(x, axis, -1))
    return np.sum(widths * (y[..., 1:] + y[..., :-1]) / 2, -1)


@means("np.bincount")
def bincount(x: Any, /, weights: Any = None, minlength: Any = 0) -> Any:
    assert np.all(np.greater_equal(x, 0)), "bincount takes no negative numbers"
    size = max(int(np.max(x)) + 1 if len(x) else 0, minlength)
    counts = np.zeros(size, int if weights is None else float)
    np.add.at(counts, x, 1 if weights is None else weights)
    return counts


@means("np.flatnonzero")
def flatnonzero(a: Any) -> Any:
    return np.nonzero(np.ravel(a))[0]


@means("np.isin")
def is_in(element: Any, test_elements: Any) -> Any:
    return np.any(np.asarray(element)[..., None] == np.ravel(test_elements), -1)


@means("np.unique")
def unique(ar: Any, *, return_inverse: bool = False, return_counts: bool = False) -> Any:
    ordered = np.sort(np.ravel(ar))
    values = ordered[np.append(np.ones(min(len(ordered), 1), bool), ordered[1:] != ordered[:-1])]
    found: Any = (values, np.searchsorted(values, ar)) if return_inverse else (values,)
    if return_counts:
        found += (np.searchsorted(ordered, values, "right") - np.searchsorted(ordered, values),)
    return found if len(found) > 1 else values


@means("np.digitize")
def digitize(x: Any, bins: Any, right: bool = False) -> Any:
    assert bins[0] <= bins[-1], "only ascending bins are supported"
    return np.searchsorted(bins, x, "left" if right else "right")


@means("ndarray.sort")
def sort(a: Any, axis: int = -1) -> None:
    a[...] = np.sort(a, axis)


@means("np.apply_along_axis")
def apply_along_axis(func1d: Any, axis: int, arr: Any, *args: Any) -> Any:
    moved = np.moveaxis(arr, axis, -1)
    rows = np.array([func1d(row, *args) for row in moved.reshape(-1, moved.shape[-1])])
    rows = rows.reshape(moved.shape[:-1] + rows.shape[1:])
    return np.moveaxis(rows, -1, axis) if rows.ndim == arr.ndim else rows


def accumulate(combine: Any, a: Any, axis: int) -> Any:
    rows = np.moveaxis(np.asarray(a), axis, 0).copy()
    for n in range(1, len(rows)):
        rows[n] = combine(rows[n - 1], rows[n])
    return np.moveaxis(rows, 0, axis)


def outer_of(combine: Any, a: Any, b: Any) -> Any:
    return combine(np.reshape(a, np.shape(a) + (1,) * np.ndim(b)), b)


def weighted_logsumexp(a: Any, axis: Any, b: Any, keepdims: bool) -> Any:
    peak = np.max(a, axis, keepdims=True)
    peak = np.where(np.isfinite(peak), peak, 0)
    found = np.log(np.sum(b * np.exp(a - peak), axis, keepdims=True)) + peak
    return np.sum(found, axis, keepdims=keepdims)


@means("np.convolve")
def convolve(a: Any, v: Any, mode: str = "full") -> Any:
    a, v = np.asarray(a), np.asarray(v)
    short, long = min(len(a), len(v)), max(len(a), len(v))
    start, size = {
        "full": (0, long + short - 1),
        "same": ((short - 1) // 2, long),
        "valid": (short - 1, long - short + 1),
    }[mode]
    at = np.arange(start, start + size)[:, None] + np.arange(len(v))
    return np.pad(a, len(v) - 1)[at] @ v[::-1]


@means("np.correlate")
def correlate(a: Any, v: Any, mode: str = "valid") -> Any:
    if len(a) < len(v):
        return np.convolve(v, a[::-1], mode)[::-1]
    return np.convolve(a, v[::-1], mode)
