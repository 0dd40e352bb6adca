"""Learning rates that change. A schedule maps the number of steps taken so far to a rate."""

import math
from collections.abc import Callable
from functools import partial

from relaylite.ir.errors import ArgumentError

Schedule = Callable[[int], float]


def linear_schedule(peak: float, steps: int, *, warmup: int = 0) -> Schedule:
    """Rises to `peak` in `warmup` steps, then falls in a straight line to 0 at `steps`."""
    return _warmed_up(_straight, peak, steps, warmup)


def cosine_schedule(peak: float, steps: int, *, warmup: int = 0) -> Schedule:
    """Rises to `peak` in `warmup` steps, then falls along half a cosine to 0 at `steps`."""
    return _warmed_up(_half_cosine, peak, steps, warmup)


def _warmed_up(fall: Callable[[float], float], peak: float, steps: int, warmup: int) -> Schedule:
    if not 0 <= warmup < steps:
        raise ArgumentError(f"expected 0 <= warmup < steps, got warmup {warmup} and steps {steps}")
    return partial(_rate, fall, peak, steps, warmup)  # not a closure, so that it pickles


def _rate(fall: Callable[[float], float], peak: float, steps: int, warmup: int, step: int) -> float:
    if step < warmup:
        return peak * (step + 1) / warmup
    return peak * fall(min(1.0, (step - warmup) / (steps - warmup)))


def _straight(progress: float) -> float:
    return 1 - progress


def _half_cosine(progress: float) -> float:
    return (1 + math.cos(math.pi * progress)) / 2
