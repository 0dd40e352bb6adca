"""SGD, Adagrad, Adam and AdamW over any nest of NumPy weights.

An update happens in place, and never writes to a gradient. A step checks everything before it moves
anything. The step count and `state` are all that an optimizer remembers, so storing them is enough
to resume.

Note [Rows of a table]
In a *table*, which is a matrix of `table_rows` rows or more, a step skips each row whose gradient
is all zero, and so costs only the rows that the batch looked up. For plain SGD and for Adagrad that
changes nothing. Momentum, Adam's means and weight decay would move such a row, which no step can do
without crossing the table; here the row and its state wait until it is next used. The rule looks
at values and shapes only, so it does not matter what made the gradient, or on which system.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, TypedDict, Unpack

import numpy as np

from relaylite.ir.errors import ArgumentError
from relaylite.ir.tensor import Array
from relaylite.models.nests import leaves
from relaylite.models.schedules import Schedule
from relaylite.models.tables import TABLE_ROWS, distinct, is_table, used_rows


class _Options(TypedDict, total=False):
    """The keywords that every optimizer passes on to `Optimizer`."""

    weight_decay: float
    clip_norm: float | None
    table_rows: int | None


@dataclass(slots=True)
class _Move:
    """A weight and its gradient, which covers only `rows` if there are any."""

    place: str
    weight: Array
    gradient: Array
    rows: Array | None = None


class Optimizer:
    """The base of the optimizers. `state` holds an array named `PLACE/SLOT` for each slot.

    `learning_rate` is a number, or a function from the number of steps taken to one. Gradients
    whose joint norm exceeds `clip_norm` are scaled down to it. `weight_decay` shrinks each weight
    by that share of the learning rate, apart from its gradient. For `table_rows`, see Note [Rows of
    a table]; with None, no weight is a table.
    """

    slots: ClassVar[tuple[str, ...]] = ()
    # For pickles from before these options
    clip_norm: float | None = None
    weight_decay = 0.0
    table_rows: int | None = None

    def __init__(
        self,
        learning_rate: float | Schedule,
        *,
        weight_decay: float = 0.0,
        clip_norm: float | None = None,
        table_rows: int | None = TABLE_ROWS,
    ) -> None:
        if clip_norm is not None and not clip_norm > 0:
            raise ArgumentError(f"clip_norm: expected a number above 0 or None, got {clip_norm}")
        if not 0 <= weight_decay < math.inf:
            raise ArgumentError(f"weight_decay: expected a number, 0 or more, got {weight_decay}")
        self.learning_rate = learning_rate
        self.weight_decay, self.clip_norm, self.table_rows = weight_decay, clip_norm, table_rows
        self.steps = 0
        self.state: dict[str, Array] = {}

    def step(self, weights: Any, gradients: Any, rows: Mapping[str, Array] | None = None) -> None:
        """Move each weight that has a gradient.

        `gradients` has the form of `weights`, but may lack keys or hold None. For a weight whose
        place is in `rows`, the gradient covers only those rows, which must be distinct. The other
        rows and their state stay as they are.
        """
        from relaylite.runtime.vm.kernels.descent import Coefficients, update  # It loads LLVM.

        moves = _moves(weights, gradients, rows or {})
        for move in moves:
            self._check_state(move)
            self._drop_unused_rows(move)
        rate = (
            self.learning_rate(self.steps) if callable(self.learning_rate) else self.learning_rate
        )
        scale = self._clipping_scale(moves)
        rule, numbers = self._rule(rate, self.steps + 1)
        coefficients = Coefficients(keep=1 - rate * self.weight_decay, scale=scale, **numbers)
        targets = [[move.weight, *self._state_of(move)] for move in moves]
        self.steps += 1
        with np.errstate(all="ignore"):
            for move, arrays in zip(moves, targets, strict=True):
                update(rule, coefficients, move.gradient, move.rows, arrays)

    def _rule(self, rate: float, step: int) -> tuple[str, dict[str, float]]:
        """Which of the kernel's rules makes this step, counted from 1, and its coefficients."""
        raise NotImplementedError

    def _slots_in_use(self) -> tuple[str, ...]:
        return self.slots

    def _check_state(self, move: _Move) -> None:
        for slot in self._slots_in_use():
            kept = self.state.get(f"{move.place}/{slot}", move.weight)
            if kept.shape != move.weight.shape:
                raise ArgumentError(
                    f"weight {move.place!r}: expected shape {kept.shape}, as in earlier steps, "
                    f"got {move.weight.shape}; other weights need an optimizer of their own"
                )

    def _state_of(self, move: _Move) -> list[Array]:
        keys = [f"{move.place}/{slot}" for slot in self._slots_in_use()]
        for key in keys:
            if key not in self.state:
                self.state[key] = np.zeros_like(move.weight)
            elif not self.state[key].flags.writeable:  # as when loaded from a mapped file
                self.state[key] = self.state[key].copy()
        return [self.state[key] for key in keys]

    def _drop_unused_rows(self, move: _Move) -> None:
        if move.rows is None and is_table(move.weight, self.table_rows):
            rows = used_rows(move.gradient)
            if len(rows) < len(move.weight):
                move.rows, move.gradient = rows, move.gradient.take(rows, axis=0)

    def _clipping_scale(self, moves: list[_Move]) -> float:
        if self.clip_norm is None:
            return 1.0
        norms = [_norm(move.gradient) for move in moves]
        for move, norm in zip(moves, norms, strict=True):
            if not math.isfinite(norm):
                raise ArgumentError(f"gradient {move.place!r}: cannot clip a norm of {norm}")
        return self.clip_norm / max(self.clip_norm, math.hypot(*norms))


def _norm(gradient: Array) -> float:
    flat = gradient.reshape(-1)
    with np.errstate(all="ignore"):
        squares = float(flat @ flat)
        if math.isinf(squares):  # just when a gradient most needs clipping
            squares = np.einsum("i,i", flat, flat, dtype=np.float64, casting="same_kind")
    return math.sqrt(squares)


def _moves(weights: Any, gradients: Any, rows: Mapping[str, Array]) -> list[_Move]:
    """One for each array that has a gradient. An array in several places gets their sum."""
    moves: dict[int, _Move] = {}
    places: set[str] = set()
    for place, gradient, weight in leaves(gradients, weights):
        if gradient is None or _is_setting(weight, gradient):
            continue
        if place in places:
            raise ArgumentError(f"two weights have the place {place!r}: rename one")
        places.add(place)
        move = _checked_move(place, weight, gradient, rows.get(place))
        earlier = moves.setdefault(id(weight), move)
        if earlier is not move:
            earlier.gradient, earlier.rows = _whole(earlier) + _whole(move), None
    return list(moves.values())


def _is_setting(weight: Any, gradient: Any) -> bool:
    """Whether a leaf is a size, a mask, a name or the like, which no gradient asks to move."""
    if weight is None or np.asarray(weight).dtype.kind in "fc":
        return False
    values = np.asarray(gradient)
    return values.dtype.kind != "f" or not values.any()


def _checked_move(place: str, weight: Any, gradient: Any, rows: Any) -> _Move:
    if isinstance(weight, float | np.floating):
        raise ArgumentError(
            f"weight {place!r}: a number cannot move in place; write np.array({weight}) to train "
            "it, or give None as its gradient"
        )
    if not isinstance(weight, np.ndarray) or weight.dtype.kind != "f":
        raise ArgumentError(f"gradient {place!r}: expected a NumPy weight of floats by that name")
    if not weight.flags.writeable:
        raise ArgumentError(f"weight {place!r}: expected an array to write to, got a read-only one")
    rows = None if rows is None else _checked_rows(place, np.asarray(rows), len(weight))
    values = np.asarray(gradient, weight.dtype)
    shape = weight.shape if rows is None else (len(rows), *weight.shape[1:])
    if values.shape != shape:
        raise ArgumentError(f"gradient {place!r}: expected shape {shape}, got {values.shape}")
    return _Move(place, weight, values, rows)


def _checked_rows(place: str, rows: Array, count: int) -> Array:
    is_numbers = rows.ndim == 1 and (rows.dtype.kind in "iu" or not rows.size)
    if not is_numbers or ((rows < -count) | (rows >= count)).any():
        raise ArgumentError(f"rows of {place!r}: expected a list of row numbers below {count}")
    rows = rows.astype(np.intp) % max(1, count)
    if len(distinct(rows)) != len(rows):
        raise ArgumentError(f"rows of {place!r}: expected distinct rows, got a repeated one")
    return rows


def _whole(move: _Move) -> Array:
    if move.rows is None:
        return move.gradient
    whole = np.zeros_like(move.weight)
    whole[move.rows] = move.gradient
    return whole


class SGD(Optimizer):
    """`weight -= learning_rate * velocity`, where `velocity = momentum * velocity + gradient`.

    With `nesterov`, the step is along `gradient + momentum * velocity`.
    """

    momentum = 0.0

    def __init__(
        self,
        learning_rate: float | Schedule = 0.01,
        *,
        momentum: float = 0.0,
        nesterov: bool = False,
        **options: Unpack[_Options],
    ) -> None:
        if not 0 <= momentum < 1:
            raise ArgumentError(f"momentum: expected a number from 0 to below 1, got {momentum}")
        super().__init__(learning_rate, **options)
        self.momentum, self.nesterov = momentum, nesterov

    def _slots_in_use(self) -> tuple[str, ...]:
        return ("velocity",) if self.momentum else ()

    def _rule(self, rate: float, step: int) -> tuple[str, dict[str, float]]:
        if not self.momentum:
            return "plain", {"rate": rate}
        rule = "nesterov" if self.nesterov else "momentum"
        return rule, {"rate": rate, "mean_decay": self.momentum}


class Adagrad(Optimizer):
    """Divides each gradient by the root of the sum of its squares so far, plus `epsilon`."""

    slots = ("squares",)

    def __init__(
        self,
        learning_rate: float | Schedule = 0.05,
        epsilon: float = 1e-8,
        **options: Unpack[_Options],
    ) -> None:
        super().__init__(learning_rate, **options)
        self.epsilon = epsilon

    def _rule(self, rate: float, step: int) -> tuple[str, dict[str, float]]:
        return "adagrad", {"rate": rate, "epsilon": self.epsilon}


class Adam(Optimizer):
    """Divides the gradient's running mean by its running root mean square, plus `epsilon`.

    Both are corrected for starting at zero, by the number of steps taken.
    """

    slots = ("mean", "squares")

    def __init__(
        self,
        learning_rate: float | Schedule = 0.001,
        betas: tuple[float, float] = (0.9, 0.999),
        epsilon: float = 1e-8,
        **options: Unpack[_Options],
    ) -> None:
        if not all(0 <= beta < 1 for beta in betas):
            raise ArgumentError(f"betas: expected numbers from 0 to below 1, got {betas}")
        super().__init__(learning_rate, **options)
        self.betas = betas
        self.epsilon = epsilon

    def _rule(self, rate: float, step: int) -> tuple[str, dict[str, float]]:
        mean_decay, squares_decay = self.betas
        # The corrections are folded into the rate and epsilon.
        root_correction = (1 - squares_decay**step) ** 0.5
        return "adam", {
            "rate": rate * root_correction / (1 - mean_decay**step),
            "epsilon": self.epsilon * root_correction,
            "mean_decay": mean_decay,
            "mean_gain": 1 - mean_decay,
            "squares_decay": squares_decay,
            "squares_gain": 1 - squares_decay,
        }


class AdamW(Adam):
    """Adam with a `weight_decay` of 0.01 by default, after Loshchilov and Hutter (2019)."""

    def __init__(
        self,
        learning_rate: float | Schedule = 0.001,
        betas: tuple[float, float] = (0.9, 0.999),
        epsilon: float = 1e-8,
        **options: Unpack[_Options],
    ) -> None:
        options.setdefault("weight_decay", 0.01)
        super().__init__(learning_rate, betas, epsilon, **options)


OPTIMIZERS: dict[str, type[Optimizer]] = {
    "sgd": SGD,
    "adagrad": Adagrad,
    "adam": Adam,
    "adamw": AdamW,
}
