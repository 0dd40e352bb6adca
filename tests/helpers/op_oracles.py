"""Element-by-element definitions of the operators that NumPy has no function for."""

import itertools
import math
import operator

import numpy as np

_COMBINE = {
    "update": lambda old, new: new,
    "add": operator.add,
    "mean": operator.add,
    "mul": operator.mul,
    "min": np.minimum,
    "max": np.maximum,
}


def one_hot(indices, on, off, depth, axis):
    return np.stack([np.where(indices == i, on, off) for i in range(depth)], axis)


def softmax(x, axis):
    return np.exp(x) / np.exp(x).sum(axis, keepdims=True)


def scatter(x, indices, updates, axis, mode):
    result, counts = x.copy(), np.ones(x.shape)
    for place in np.ndindex(indices.shape):
        target = (*place[:axis], indices[place], *place[axis + 1 :])
        result[target] = _COMBINE[mode](result[target], updates[place])
        counts[target] += 1
    return result / counts if mode == "mean" else result


def scatter_nd(x, indices, updates, mode):
    result = x.copy()
    for target, update in zip(map(tuple, indices.T), updates, strict=True):
        result[target] = _COMBINE[mode](result[target], update)
    return result


def nll_loss(x, targets, weights, reduction):
    """Negative targets are ignored."""
    losses, used = np.zeros(targets.shape), 0
    for (row, column), target in np.ndenumerate(targets):
        if target >= 0:
            losses[row, column] = -x[row, target, column] * weights[target]
            used += weights[target]
    return {"none": losses, "sum": losses.sum(), "mean": losses.sum() / used}[reduction]


def conv(x, w, strides=None, padding=None, dilation=None, groups=1):
    rank = x.ndim - 2
    strides, dilation = strides or (1,) * rank, dilation or (1,) * rank
    padding = padding or (0, 0) * rank
    x = np.pad(x, [(0, 0), (0, 0), *zip(padding[:rank], padding[rank:], strict=True)])
    extents = [(w.shape[2 + i] - 1) * dilation[i] + 1 for i in range(rank)]
    starts = [range(0, x.shape[2 + i] - extents[i] + 1, strides[i]) for i in range(rank)]
    y = np.zeros((len(x), len(w), *map(len, starts)))
    for place in np.ndindex(y.shape[2:]):
        firsts = [starts[i][place[i]] for i in range(rank)]
        seen = x[..., *(slice(at, at + extents[i], dilation[i]) for i, at in enumerate(firsts))]
        seen = seen.reshape(len(x), groups, -1)
        filters = w.reshape(groups, len(w) // groups, -1)
        y[..., *place] = np.einsum("ngk,gok->ngo", seen, filters).reshape(len(x), -1)
    return y


def adjoint(linear, shape, dy):
    """Apply the transpose of a linear function to `dy`."""
    basis = np.eye(math.prod(shape)).reshape(-1, *shape)
    return np.array([np.vdot(linear(element), dy) for element in basis]).reshape(shape)


def _pooled(x, kind, windows):
    """`windows` lists, for each spatial axis, each place's indices and what a mean counts."""
    y = np.zeros((*x.shape[:2], *map(len, windows)), x.dtype)
    for place in np.ndindex(y.shape[2:]):
        indices, counts = zip(*(axis[at] for axis, at in zip(windows, place)), strict=True)  # noqa: B905
        seen = x[..., *np.ix_(*indices)].reshape(*x.shape[:2], -1)
        y[..., *place] = seen.max(2) if kind == "max" else seen.sum(2) / math.prod(counts)
    return y


def pool(
    x,
    kind,
    pool_size,
    strides=(1, 1, 1),
    dilation=(1, 1, 1),
    padding=(0,) * 6,
    ceil_mode=False,
    count_include_pad=False,
):
    rank = len(pool_size)

    def windows(axis):
        size, end = x.shape[2 + axis], x.shape[2 + axis] + padding[rank + axis]
        extent = (pool_size[axis] - 1) * dilation[axis] + 1
        steps = (padding[axis] + end - extent) / strides[axis]
        for step in range((math.ceil if ceil_mode else math.floor)(steps) + 1):
            start = step * strides[axis] - padding[axis]
            taps = range(start, min(start + extent, end), dilation[axis])
            inside = [tap for tap in taps if 0 <= tap < size]
            yield inside, len(taps if count_include_pad else inside)

    return _pooled(x, kind, [list(windows(axis)) for axis in range(rank)])


def adaptive_pool(x, kind, sizes):
    def windows(old, new):
        spans = [range(i * old // new, math.ceil((i + 1) * old / new)) for i in range(new)]
        return [(span, len(span)) for span in spans]

    return _pooled(x, kind, list(map(windows, x.shape[2:], sizes)))


def pool_grad(dy, x, pool):
    """Pooling is linear near `x`, so a small step measures it exactly."""
    here = pool(x)
    return adjoint(lambda step: (pool(x + 1e-5 * step) - here) / 1e-5, x.shape, dy)


def resize(x, size, method="linear", mode="half_pixel"):
    def interpolated(row, new):
        old, result = len(row), []
        for place in range(new):
            at = {
                "half_pixel": (place + 0.5) * old / new - 0.5,
                "align_corners": place * (old - 1) / max(new - 1, 1),
                "asymmetric": place * old / new,
            }[mode]
            a, b, c, d = (row[min(max(math.floor(at) + i, 0), old - 1)] for i in range(-1, 3))
            t = at % 1
            spline = (
                b + t * (c - a + t * (2 * a - 5 * b + 4 * c - d + t * (3 * (b - c) + d - a))) / 2
            )
            result.append(
                {"nearest_neighbor": b, "linear": b + t * (c - b), "cubic": spline}[method]
            )
        return result

    for axis, new in enumerate(size, 2):
        x = np.apply_along_axis(interpolated, axis, x, new)
    return x


def threefry(key, counter):
    """Threefry-2x64-20, on Python's integers."""
    words = [*key, key[0] ^ key[1] ^ 0x1BD11BDAA9FC1A22]
    turns, (a, b) = itertools.cycle((16, 42, 12, 31, 16, 32, 24, 21)), counter
    for injection in range(6):
        a = (a + words[injection % 3]) % 2**64
        b = (b + words[(injection + 1) % 3] + injection) % 2**64
        for turn in itertools.islice(turns, 4 if injection < 5 else 0):
            a = (a + b) % 2**64
            b = (b << turn | b >> 64 - turn) % 2**64 ^ a
    return a, b


def random_words(key, stream, count):
    pair, *rest = key.reshape(5, 2).tolist()
    for more in rest:
        pair = threefry(pair, more)
    return [threefry(pair, (number, stream)) for number in range(count)]


def new_key(key, stream):
    return np.array([word for word, _ in random_words(key, stream, 10)], "uint64")
