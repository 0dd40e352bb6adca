"""Making, joining and rearranging arrays, in terms of indexing and a few operators."""

from typing import Any

import numpy as np

from relaylite.python.table import means


def array_of_list(xs: Any) -> Any:
    """`np.array` of a list of unknown length. Each row is written in place, so this is linear."""
    if not xs:
        return np.zeros(0, float if rank_of_items(xs) else dtype_of_items(xs))
    return stack_list(xs, 0)


def stack_list(xs: Any, axis: int) -> Any:
    if not xs:
        raise ValueError("need at least one array to stack")
    # A list that was built by appending is read from its end without being converted.
    shape, position = np.shape(xs[-1]), len(xs)
    result = np.zeros((len(xs), *shape), dtype_of_items(xs))
    for item in reversed(xs):
        if np.shape(item) != shape:
            raise ValueError("all input arrays must have the same shape")
        position -= 1
        result[position] = item
    return np.moveaxis(result, 0, axis).copy()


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
    rest, start = parts[-1].shape[1:], sum(len(part) for part in reversed(parts))
    result = np.zeros((start, *rest), dtype_of_items(xs))
    for part in reversed(parts):
        if part.shape[1:] != rest:
            raise ValueError("all the input array dimensions except one must match")
        start -= len(part)
        result[start + np.arange(len(part))] = part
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


def along_first_axis(parts: Any) -> Any:
    """`np.r_[parts]`."""
    ranges = [
        np.arange(x.start or 0, x.stop, x.step or 1) if isinstance(x, slice) else x for x in parts
    ]
    return np.concatenate([np.atleast_1d(part) for part in ranges])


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
        assert not isinstance(arrays[0][0], list), "only two levels of lists are supported"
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
    indices = np.multiply(indices, 1) if np.asarray(indices).dtype == bool else indices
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
            a = np.roll(a, shift[n] if np.ndim(shift) else shift, one)
        return a
    size, shift = a.shape[axis], np.sum(shift) if np.ndim(shift) else shift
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
    whole = x
    sizes = window_shape if isinstance(window_shape, tuple) else (window_shape,)
    axes = tuple(range(x.ndim)) if axis is None else axis if isinstance(axis, tuple) else (axis,)
    for size, n in zip(sizes, [n % x.ndim for n in axes], strict=True):
        x = np.moveaxis(
            along(x, n, np.arange(x.shape[n] - size + 1)[:, None] + np.arange(size)), n + 1, -1
        )
    return shares_memory_with(whole, x)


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
    dtype = np.result_type(start, stop, 1.0) if dtype is None else np.dtype(dtype)
    return (np.floor(found) if dtype.kind in "iu" else found).astype(dtype)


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
    return np.where(np.tri(m.shape[-2], m.shape[-1], k, bool), m, np.zeros((), m.dtype))


@means("np.triu")
def triu(m: Any, k: Any = 0) -> Any:
    m = np.asarray(m)
    return np.where(np.tri(m.shape[-2], m.shape[-1], k - 1, bool), np.zeros((), m.dtype), m)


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
