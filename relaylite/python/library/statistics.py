"""Reductions, scans and searches that are compositions of others."""

from typing import Any

import numpy as np

from relaylite.python.table import means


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
    total = np.nansum(a, axis, keepdims=keepdims)
    found = total / np.sum(~np.isnan(a), axis, keepdims=keepdims)
    return found.astype(np.result_type(total, 1.0))


def _in_order(a: Any, axis: Any) -> Any:
    return np.sort(np.ravel(a) if axis is None else np.moveaxis(a, axis, 0), 0)


@means("np.quantile")
def quantile(a: Any, q: Any, axis: Any = None) -> Any:
    rows = _in_order(a, axis)
    at = np.multiply(q, len(rows) - 1)
    low = np.floor(at).astype(int)
    share = np.reshape(at - low, np.shape(q) + (1,) * (rows.ndim - 1))
    found = rows[low] + share * (rows[np.minimum(low + 1, len(rows) - 1)] - rows[low])
    if rows.dtype.kind == "f" and isinstance(q, int | float):
        found = found.astype(rows.dtype)
    return np.where(np.isnan(rows[-1]), np.nan, found)[()]


@means("np.percentile")
def percentile(a: Any, q: Any, axis: Any = None) -> Any:
    return np.quantile(a, np.divide(q, 100), axis)


@means("np.median")
def median(a: Any, axis: Any = None) -> Any:
    rows = _in_order(a, axis)
    middle = np.mean(np.stack([rows[(len(rows) - 1) // 2], rows[len(rows) // 2]]), 0)
    return np.where(np.isnan(rows[-1]), np.nan, middle)[()]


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
    is_new = (ordered[1:] != ordered[:-1]) & ~np.isnan(ordered[:-1])  # All NaNs count as one.
    values = ordered[np.append(np.ones(min(len(ordered), 1), bool), is_new)]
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
    rows = np.stack([func1d(row, *args) for row in moved.reshape(-1, moved.shape[-1])])
    rows = rows.reshape(moved.shape[:-1] + rows.shape[1:])
    for _ in (0,) * (rows.ndim - moved.ndim + 1):
        rows = np.moveaxis(rows, -1, axis % moved.ndim)
    return rows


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
def correlate(a: Any, v: Any, mode: Any = "valid") -> Any:
    if len(a) < len(v):
        return np.convolve(v, a[::-1], mode)[::-1]
    return np.convolve(a, v[::-1], mode)
