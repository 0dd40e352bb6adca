"""`time_evaluator`, with which benchmark scripts time the functions of a runner."""

import statistics
import time
import timeit
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from relaylite.ir.errors import ArgumentError
from relaylite.ir.tensor import require_cpu

_OPTIONS = ("number", "repeat", "min_repeat_ms", "cooldown_interval_ms")
#: These concern copies to a device, its caches and its clock.
_IDLE_OPTIONS = ("end_to_end", "f_preproc", "limit_zero_time_iterations", "repeats_to_cooldown")


class Timings:
    """The seconds that one call took, on average, in each round of calls."""

    def __init__(self, results: Sequence[float]) -> None:
        self.results = tuple(results)
        self.mean = statistics.fmean(results)
        self.median = statistics.median(results)
        self.std = statistics.pstdev(results)
        self.min = min(results)
        self.max = max(results)

    def __repr__(self) -> str:
        figures = ("mean", "median", "max", "min", "std")
        return ", ".join(f"{name} {getattr(self, name) * 1000:.4f} ms" for name in figures)


def time_evaluator(
    runner: Any,
    func_name: str,
    dev: object = None,
    number: int = 10,
    repeat: int = 1,
    min_repeat_ms: float | None = 0,
    *,
    cooldown_interval_ms: float = 0,
    ctx: object = None,
    **idle: object,
) -> Callable[..., Timings]:
    """A function that times `repeat` rounds of `number` calls on the arguments given to it.

    One call goes first, untimed, to compile. Rounds grow until they last `min_repeat_ms`.
    """
    require_cpu(dev, ctx)
    if unknown := sorted(idle.keys() - _IDLE_OPTIONS):
        raise ArgumentError(f"time_evaluator: unknown option {unknown[0]!r}")
    if min(number, repeat) < 1:
        raise ArgumentError("time_evaluator: expected number and repeat to be at least 1")
    function = runner[func_name]

    def measure(*args: Any) -> Timings:
        function(*args)
        timer, calls, results = timeit.Timer(partial(function, *args)), number, []
        for _ in range(repeat):
            while (seconds := timer.timeit(calls)) * 1000 < (min_repeat_ms or 0):
                calls *= 2
            results.append(seconds / calls)
            time.sleep(cooldown_interval_ms / 1000)
        return Timings(results)

    return measure


def split_options(keywords: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """The options among the keywords of a `benchmark`, with its defaults, and the other ones."""
    options = {key: item for key, item in keywords.items() if key in _OPTIONS + _IDLE_OPTIONS}
    others = {key: item for key, item in keywords.items() if key not in options}
    return {"number": 5, "repeat": 5, **options}, others
