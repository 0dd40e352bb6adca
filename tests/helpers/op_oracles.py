"""Element-by-element definitions of the operators that NumPy has no function for."""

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


def conv2d(x, w, strides=(1, 1), padding=(0, 0, 0, 0), dilation=(1, 1), groups=1):
    x = np.pad(x, [(0, 0), (0, 0), padding[::2], padding[1::2]])
    height, width = ((w.shape[2 + i] - 1) * dilation[i] + 1 for i in range(2))
    tops = range(0, x.shape[2] - height + 1, strides[0])
    lefts = range(0, x.shape[3] - width + 1, strides[1])
    y = np.zeros((len(x), len(w), len(tops), len(lefts)))
    for i, j in np.ndindex(y.shape[2:]):
        seen = x[..., tops[i] :, lefts[j] :][..., : height : dilation[0], : width : dilation[1]]
        seen = seen.reshape(len(x), groups, -1)
        filters = w.reshape(groups, len(w) // groups, -1)
        y[:, :, i, j] = np.einsum("ngk,gok->ngo", seen, filters).reshape(len(x), -1)
    return y


def adjoint(linear, shape, dy):
    """Apply the transpose of a linear function to `dy`."""
    basis = np.eye(math.prod(shape)).reshape(-1, *shape)
    return np.array([np.vdot(linear(element), dy) for element in basis]).reshape(shape)


def pool2d(
    x,
    kind,
    pool_size,
    strides=(1, 1),
    dilation=(1, 1),
    padding=(0, 0, 0, 0),
    ceil_mode=False,
    count_include_pad=False,
):
    def windows(axis):
        size, end = x.shape[2 + axis], x.shape[2 + axis] + padding[2 + axis]
        extent = (pool_size[axis] - 1) * dilation[axis] + 1
        steps = (padding[axis] + end - extent) / strides[axis]
        for step in range((math.ceil if ceil_mode else math.floor)(steps) + 1):
            start = step * strides[axis] - padding[axis]
            taps = range(start, min(start + extent, end), dilation[axis])
            yield [tap for tap in taps if 0 <= tap < size], len(taps)

    def pooled(rows, height, columns, width):
        seen = x[:, :, rows][:, :, :, columns]
        if kind == "max":
            return seen.max((2, 3))
        count = height * width if count_include_pad else len(rows) * len(columns)
        return seen.sum((2, 3)) / count

    grid = [[pooled(*rows, *columns) for columns in windows(1)] for rows in windows(0)]
    return np.array(grid).transpose(2, 3, 0, 1)


def pool2d_grad(dy, x, pool):
    """Pooling is linear near `x`, so a small step measures it exactly."""
    here = pool(x)
    return adjoint(lambda step: (pool(x + 1e-5 * step) - here) / 1e-5, x.shape, dy)
