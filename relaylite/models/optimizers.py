"""SGD, Adagrad and Adam over named NumPy weights.

An update happens in place, through one reused buffer, and never writes to a gradient. The step
count and `state` are all that an optimizer remembers, so storing them is enough to resume.
"""

from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np

from relaylite.ir.errors import ArgumentError
from relaylite.ir.tensor import Array


class Optimizer:
    """The base of the optimizers. `state` holds an array named `WEIGHT/SLOT` for each slot."""

    slots: ClassVar[tuple[str, ...]] = ()

    def __init__(self, learning_rate: float) -> None:
        self.learning_rate = learning_rate
        self.steps = 0
        self.state: dict[str, Array] = {}
        self._buffer: Array = np.empty(0, np.uint8)

    def step(
        self,
        weights: Mapping[str, Array],
        gradients: Mapping[str, Any],
        rows: Mapping[str, Array] | None = None,
    ) -> None:
        """Move each weight that has a gradient.

        For a weight named in `rows`, the gradient covers only those rows, which must be
        distinct. The other rows and their state stay as they are.
        """
        rows = rows or {}
        checked = {
            name: _checked_gradient(name, gradient, weights, rows.get(name))
            for name, gradient in gradients.items()
        }
        self.steps += 1
        with np.errstate(all="ignore"):
            for name, gradient in checked.items():
                whole = [weights[name], *self._state_of(name, weights[name])]
                if name not in rows:
                    self._update(gradient, self._scratch(gradient), *whole)
                    continue
                parts = [array[rows[name]] for array in whole]
                self._update(gradient, self._scratch(gradient), *parts)
                for array, part in zip(whole, parts, strict=True):
                    array[rows[name]] = part

    def _update(self, gradient: Array, scratch: Array, weight: Array, *state: Array) -> None:
        raise NotImplementedError

    def _state_of(self, name: str, weight: Array) -> list[Array]:
        keys = [f"{name}/{slot}" for slot in self.slots]
        for key in keys:
            if key not in self.state:
                self.state[key] = np.zeros_like(weight)
        return [self.state[key] for key in keys]

    def _scratch(self, like: Array) -> Array:
        if self._buffer.size < like.nbytes:
            self._buffer = np.empty(like.nbytes, np.uint8)
        return self._buffer[: like.nbytes].view(like.dtype).reshape(like.shape)


def _checked_gradient(
    name: str, gradient: Any, weights: Mapping[str, Array], rows: Array | None
) -> Array:
    weight = weights.get(name)
    if not isinstance(weight, np.ndarray) or weight.dtype.kind != "f":
        raise ArgumentError(f"gradient {name!r}: expected a NumPy weight of floats by that name")
    if rows is not None and len(np.unique(rows)) != len(rows):
        raise ArgumentError(f"rows of {name!r}: expected distinct rows, got a repeated one")
    values = np.asarray(gradient, weight.dtype)
    shape = weight.shape if rows is None else (len(rows), *weight.shape[1:])
    if values.shape != shape:
        raise ArgumentError(f"gradient {name!r}: expected shape {shape}, got {values.shape}")
    return values


class SGD(Optimizer):
    """`weight -= learning_rate * gradient`."""

    def __init__(self, learning_rate: float = 0.01) -> None:
        super().__init__(learning_rate)

    def _update(self, gradient: Array, scratch: Array, weight: Array, *state: Array) -> None:
        weight -= np.multiply(gradient, self.learning_rate, out=scratch)


class Adagrad(Optimizer):
    """Divides each gradient by the root of the sum of its squares so far, plus `epsilon`."""

    slots = ("squares",)

    def __init__(self, learning_rate: float = 0.05, epsilon: float = 1e-8) -> None:
        super().__init__(learning_rate)
        self.epsilon = epsilon

    def _update(self, gradient: Array, scratch: Array, weight: Array, *state: Array) -> None:
        (squares,) = state
        squares += np.square(gradient, out=scratch)
        np.sqrt(squares, out=scratch)
        scratch += self.epsilon
        np.divide(gradient, scratch, out=scratch)
        scratch *= self.learning_rate
        weight -= scratch


class Adam(Optimizer):
    """Divides the gradient's running mean by its running root mean square, plus `epsilon`.

    Both are corrected for starting at zero, by the number of steps taken.
    """

    slots = ("mean", "squares")

    def __init__(
        self,
        learning_rate: float = 0.001,
        betas: tuple[float, float] = (0.9, 0.999),
        epsilon: float = 1e-8,
    ) -> None:
        super().__init__(learning_rate)
        self.betas = betas
        self.epsilon = epsilon

    def _update(self, gradient: Array, scratch: Array, weight: Array, *state: Array) -> None:
        mean, squares = state
        mean_decay, squares_decay = self.betas
        mean *= mean_decay
        mean += np.multiply(gradient, 1 - mean_decay, out=scratch)
        squares *= squares_decay
        np.square(gradient, out=scratch)
        scratch *= 1 - squares_decay
        squares += scratch
        # The corrections are folded into two scalars, which saves two trips through memory.
        root_correction = (1 - squares_decay**self.steps) ** 0.5
        np.sqrt(squares, out=scratch)
        scratch += self.epsilon * root_correction
        np.divide(mean, scratch, out=scratch)
        scratch *= self.learning_rate * root_correction / (1 - mean_decay**self.steps)
        weight -= scratch


OPTIMIZERS: dict[str, type[Optimizer]] = {"sgd": SGD, "adagrad": Adagrad, "adam": Adam}
