"""Products, norms, and factorisations by elimination, which are differentiated step by step.

Each step of a factorisation is a few whole-matrix operators, so these suit the small matrices of
filters and Gaussian models. They take stacks of matrices, as NumPy's do.
"""

from typing import Any, NamedTuple

import numpy as np

from relaylite.python.table import means


@means("np.outer")
def outer(a: Any, b: Any) -> Any:
    return np.ravel(a)[:, None] * np.ravel(b)


@means("np.inner")
def inner(a: Any, b: Any, /) -> Any:
    if np.ndim(a) and np.ndim(b) > 1:
        return np.tensordot(a, b, (-1, -1))
    return np.dot(a, b)


@means("np.vdot")
def vdot(a: Any, b: Any, /) -> Any:
    return np.ravel(a) @ np.ravel(b)


@means("np.vecdot")
def vecdot(x1: Any, x2: Any, /, *, axis: int = -1) -> Any:
    return np.sum(np.moveaxis(x1, axis, -1) * np.moveaxis(x2, axis, -1), -1)


@means("np.kron")
def kron(a: Any, b: Any) -> Any:
    if np.ndim(a) == np.ndim(b) == 1:
        return np.outer(a, b).ravel()
    a, b = np.atleast_2d(a), np.atleast_2d(b)
    (rows, columns), (down, across) = a.shape, b.shape
    return (a[:, None, :, None] * b[:, None]).reshape(rows * down, columns * across)


@means("np.cross")
def cross(a: Any, b: Any) -> Any:
    a, b = np.asarray(a), np.asarray(b)
    if a.shape[-1] != 3 or b.shape[-1] != 3:
        raise ValueError("only vectors of three elements are supported")
    return a[..., [1, 2, 0]] * b[..., [2, 0, 1]] - a[..., [2, 0, 1]] * b[..., [1, 2, 0]]


@means("np.trace ndarray.trace")
def trace(a: Any, offset: Any = 0, axis1: int = 0, axis2: int = 1) -> Any:
    return np.diagonal(a, offset, axis1, axis2).sum(-1)


@means("np.linalg.multi_dot")
def multi_dot(arrays: Any) -> Any:
    found = arrays[0]
    for factor in arrays[1:]:
        found = found @ factor
    return found


@means("np.linalg.matrix_power")
def matrix_power(a: Any, n: Any) -> Any:
    found = np.zeros_like(a) + np.eye(a.shape[-1], dtype=a.dtype)
    a = np.linalg.inv(a) if n < 0 else a
    for _ in range(abs(n)):
        found = found @ a
    return found


@means("np.linalg.norm linalg.norm")
def norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    x = np.asarray(x) * 1.0 if np.asarray(x).dtype.kind != "f" else np.asarray(x)
    is_matrix = x.ndim == 2 if axis is None else isinstance(axis, tuple) and len(axis) == 2
    if ord is None or ord == ("fro" if is_matrix else 2):
        squares = np.sum(x * x, axis, keepdims=keepdims)
        # At zero the slope is taken as zero, so that a distance from a point to itself is harmless.
        return np.sqrt(np.where(squares == 0, 1, squares)) * (squares != 0)
    if is_matrix:
        rows, columns = (0, 1) if axis is None else axis
        sums = np.sum(abs(x), {1: rows, np.inf: columns}[ord], keepdims=True)
        return np.max(sums, (rows, columns), keepdims=keepdims)
    if ord in (np.inf, -np.inf):
        return (np.max if ord > 0 else np.min)(abs(x), axis, keepdims=keepdims)
    if ord == 0:
        return np.sum(x != 0, axis, keepdims=keepdims).astype(x.dtype)
    return np.sum(abs(x) ** ord, axis, keepdims=keepdims) ** (1 / ord)


@means("np.cov")
def cov(m: Any, y: Any = None, rowvar: bool = True, bias: bool = False, ddof: Any = None) -> Any:
    rows = np.asarray(m).T if not rowvar else np.asarray(m)
    rows = rows if y is None else np.vstack([rows, y if rowvar else np.transpose(y)])
    centred = rows - rows.mean(-1, keepdims=True)
    found = centred @ centred.T / (rows.shape[-1] - ((0 if bias else 1) if ddof is None else ddof))
    return found[0, 0] if rows.ndim == 2 and len(rows) == 1 else found


@means("np.corrcoef")
def corrcoef(x: Any, y: Any = None, rowvar: bool = True) -> Any:
    covariance = np.cov(x, y, rowvar)
    if np.ndim(covariance) == 0:
        return covariance / covariance
    spread = np.sqrt(np.diag(covariance))
    return covariance / spread[:, None] / spread


def _square(a: Any) -> Any:
    a = np.asarray(a, np.result_type(np.asarray(a), 1.0))
    if a.ndim < 2 or a.shape[-1] != a.shape[-2]:
        raise np.linalg.LinAlgError("Last 2 dimensions of the array must be square")
    return a


def _eliminate(rows: Any) -> Any:
    """Gauss and Jordan's method with partial pivoting, on square matrices that may have more
    columns beside them. Gives the rows, the pivots, and the sign of the permutation."""
    size = rows.shape[-2]
    at = np.arange(size)[:, None]
    pivots, sign = np.ones_like(rows[..., :1]), np.ones_like(rows[..., :1, :1])
    for k in range(size):
        candidates = np.where(at >= k, abs(rows[..., k, None]), -1)
        best = np.argmax(candidates, -2, keepdims=True)
        row = np.sum(np.where(at == best, rows, 0), -2, keepdims=True)
        rows = np.where(at == best, rows[..., k, None, :], rows)
        pivot = row[..., k, None]
        row = row / np.where(pivot == 0, 1, pivot)
        rows = np.where(at == k, row, rows - rows[..., k, None] * row)
        pivots, sign = np.where(at == k, pivot, pivots), np.where(best == k, sign, -sign)
    return rows, pivots[..., 0], sign[..., 0, 0]


@means("np.linalg.solve")
def solve(a: Any, b: Any) -> Any:
    a, b = _square(a), np.asarray(b)
    right = b[:, None] if b.ndim == 1 else b
    if a.ndim > 2 or right.ndim > 2:
        nothing = np.zeros_like(a[..., :1] + right[..., :1])
        a, right = a + nothing, right + nothing
    rows, pivots, _ = _eliminate(np.concatenate([a, right], -1))
    if np.any(pivots == 0):
        raise np.linalg.LinAlgError("Singular matrix")
    return rows[..., -1].copy() if b.ndim == 1 else rows[..., a.shape[-1] :].copy()


@means("linalg.solve")
def solve_any(a: Any, b: Any, *, assume_a: Any = None, check_finite: Any = True) -> Any:
    return np.linalg.solve(a, b)


@means("np.linalg.inv linalg.inv")
def inv(a: Any) -> Any:
    a = _square(a)
    return np.linalg.solve(a, np.eye(a.shape[-1], dtype=a.dtype))


@means("np.linalg.det linalg.det")
def det(a: Any) -> Any:
    _, pivots, sign = _eliminate(_square(a))
    return sign * np.prod(pivots, -1)


class SlogdetResult(NamedTuple):
    sign: Any
    logabsdet: Any


@means("np.linalg.slogdet")
def slogdet(a: Any) -> Any:
    _, pivots, sign = _eliminate(_square(a))
    return SlogdetResult(sign * np.prod(np.sign(pivots), -1), np.sum(np.log(abs(pivots)), -1))


@means("np.linalg.cholesky")
def cholesky(a: Any, /, *, upper: bool = False) -> Any:
    rest = _square(a).swapaxes(-1, -2) if upper else _square(a)
    at, lower = np.arange(rest.shape[-1]), np.zeros_like(rest)
    for k in range(rest.shape[-1]):
        pivot = rest[..., k, k, None]
        if not np.all(pivot > 0):
            raise np.linalg.LinAlgError("Matrix is not positive definite")
        column = np.where(at >= k, rest[..., k], 0) / np.sqrt(pivot)
        rest = rest - column[..., None] * column[..., None, :]
        lower = np.where(at == k, column[..., None], lower)
    return lower.swapaxes(-1, -2) if upper else lower


@means("linalg.cholesky")
def cholesky_either(a: Any, lower: bool = False) -> Any:
    return np.linalg.cholesky(a, upper=not lower)


@means("linalg.solve_triangular")
def solve_triangular(a: Any, b: Any, trans: Any = 0, lower: bool = False) -> Any:
    triangle = np.tril(a) if lower else np.triu(a)
    return np.linalg.solve(triangle if trans in (0, "N") else triangle.T, b)


@means("linalg.cho_factor")
def cho_factor(a: Any, lower: bool = False) -> Any:
    return cholesky_either(a, lower), lower


@means("linalg.cho_solve")
def cho_solve(c_and_lower: Any, b: Any) -> Any:
    factor, lower = c_and_lower
    triangle = np.tril(factor) if lower else np.triu(factor).T
    return np.linalg.solve(triangle.T, np.linalg.solve(triangle, b))


@means("linalg.expm")
def expm(A: Any) -> Any:
    """Taylor's series, by scaling and squaring."""
    size = np.max(np.sum(abs(A), -1))
    halvings = max(int(np.ceil(np.log2(size + 1e-300))) + 1, 0)
    found = identity = np.zeros_like(A) + np.eye(A.shape[-1], dtype=A.dtype)
    for k in range(16, 0, -1):
        found = identity + A @ found / (k * 2.0**halvings)
    for _ in range(halvings):
        found = found @ found
    return found
