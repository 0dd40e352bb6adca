"""The methods of `np.random.Generator`, from two kinds of draw."""

from typing import Any

import numpy as np

from relaylite.python.table import means


def fractions(rng: Any, shape: Any) -> Any:
    """Uniform values from 0 up to 1. The compiler answers this itself."""


def gaussians(rng: Any, shape: Any) -> Any:
    """Standard normal values. The compiler answers this itself."""


def known_draw(method: str, rng: Any, /, *args: Any, **kwargs: Any) -> Any:
    """A draw from a generator whose seed is known. The compiler answers this itself."""


def _shape(size: Any, *parameters: Any) -> Any:
    return np.shape(sum(np.zeros_like(x) for x in parameters)) if size is None else size


@means("Generator.random")
def random(rng: Any, size: Any = None, dtype: Any = float) -> Any:
    found = fractions(rng, _shape(size))
    return (
        found
        if np.dtype(dtype) == float
        else np.asarray(np.floor(found * 2**24) / 2**24, dtype)[()]
    )


@means("Generator.standard_normal")
def standard_normal(rng: Any, size: Any = None, dtype: Any = float) -> Any:
    found = gaussians(rng, _shape(size))
    return found if np.dtype(dtype) == float else np.asarray(found, dtype)[()]


@means("Generator.uniform")
def uniform(rng: Any, low: Any = 0.0, high: Any = 1.0, size: Any = None) -> Any:
    return low + np.subtract(high, low) * fractions(rng, _shape(size, low, high))


@means("Generator.normal")
def normal(rng: Any, loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Any:
    return loc + np.multiply(scale, gaussians(rng, _shape(size, loc, scale)))


@means("Generator.lognormal")
def lognormal(rng: Any, mean: Any = 0.0, sigma: Any = 1.0, size: Any = None) -> Any:
    return np.exp(rng.normal(mean, sigma, size))


@means("Generator.exponential Generator.standard_exponential")
def exponential(rng: Any, scale: Any = 1.0, size: Any = None) -> Any:
    return -np.log1p(-fractions(rng, _shape(size, scale))) * scale


@means("Generator.gumbel")
def gumbel(rng: Any, loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Any:
    return loc - scale * np.log(rng.exponential(size=_shape(size, loc, scale)))


@means("Generator.laplace")
def laplace(rng: Any, loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Any:
    shape = _shape(size, loc, scale)
    return loc + scale * (rng.exponential(size=shape) - rng.exponential(size=shape))


@means("Generator.multivariate_normal")
def multivariate_normal(rng: Any, mean: Any, cov: Any, size: Any = None) -> Any:
    shape = () if size is None else size if isinstance(size, tuple) else (size,)
    return mean + gaussians(rng, (*shape, len(mean))) @ np.linalg.cholesky(cov).T


@means("Generator.integers")
def integers(
    rng: Any, low: Any, high: Any = None, size: Any = None, dtype: Any = int, endpoint: Any = False
) -> Any:
    low, high = (0, low) if high is None else (low, high)
    width = np.subtract(high, low) + endpoint
    if np.any(width <= 0):
        raise ValueError("low >= high")
    return (low + np.floor(fractions(rng, _shape(size, width)) * width).astype(int)).astype(dtype)


@means("Generator.binomial")
def binomial(rng: Any, n: Any, p: Any, size: Any = None) -> Any:
    hits = np.zeros(_shape(size, p), int)
    for _ in range(n):
        hits += fractions(rng, hits.shape) < p
    return hits[()]


@means("Generator.permutation")
def permutation(rng: Any, x: Any) -> Any:
    order = np.argsort(fractions(rng, len(x) if np.ndim(x) else x))
    return np.asarray(x)[order] if np.ndim(x) else order


@means("Generator.shuffle")
def shuffle(rng: Any, x: Any) -> None:
    order = rng.permutation(len(x))
    x[:] = [x[n] for n in order] if isinstance(x, list) else x[order]


@means("Generator.choice")
def choice(rng: Any, a: Any, size: Any = None, replace: Any = True, p: Any = None) -> Any:
    count = len(a) if np.ndim(a) else a
    if p is not None and not (len(p) == count and abs(np.sum(p) - 1) < 1e-4 and np.min(p) >= 0):
        raise ValueError("p must have a probability for each item, and sum to 1")
    if not replace and size is not None:
        # The largest of the log-probabilities, each with Gumbel noise, are a sample in order.
        wanted = int(np.prod(size))
        if wanted > count:
            raise ValueError("cannot take a larger sample than the population without replacement")
        scores = rng.gumbel(size=count) + (0.0 if p is None else np.log(p))
        picks = np.argsort(-scores)[:wanted].reshape(size)
    elif p is None:
        picks = rng.integers(count, size=size)
    else:
        bounds = np.cumsum(p)
        picks = np.searchsorted(bounds / bounds[-1], rng.random(size), "right")
    return np.asarray(a)[picks] if np.ndim(a) else picks
