"""Instruments: objects that a `PassContext` tells about each pass, and that may veto it."""

import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from relaylite.ir.module import IRModule


class PassInfo:
    """A pass's name, the lowest context level at which a `Sequential` runs it, and the names of
    the passes that a `Sequential` runs before it."""

    def __init__(
        self,
        opt_level: int,
        name: str,
        required: Iterable[str] | None = None,
        traceable: bool = False,
    ) -> None:
        self.opt_level = int(opt_level)
        self.name = str(name)
        self.required = pass_names(required, "required")
        self.traceable = traceable

    def __repr__(self) -> str:
        return f"PassInfo({self.opt_level}, {self.name!r}, required={self.required})"


def pass_names(names: Iterable[str] | None, role: str) -> list[str]:
    """`names` as a list. A lone string is refused: it would be read letter by letter."""
    if isinstance(names, str) or not isinstance(names, Iterable | None):
        raise TypeError(f"{role}: expected a list of pass names, got {names!r}")
    return [str(name) for name in names or ()]


class PassInstrument:
    """The base of instruments. Override any of the hooks."""

    def enter_pass_ctx(self) -> None:
        """The instrument becomes active."""

    def exit_pass_ctx(self) -> None:
        """The instrument stops being active."""

    def should_run(self, mod: IRModule, info: PassInfo) -> bool:
        """Whether the pass may run. Not asked about a pass that the context requires."""
        return True

    def run_before_pass(self, mod: IRModule, info: PassInfo) -> None:
        """The pass is about to run on `mod`."""

    def run_after_pass(self, mod: IRModule, info: PassInfo) -> None:
        """The pass has given `mod`."""


def pass_instrument(pi_cls: type | None = None) -> Any:
    """Make a class that defines some of the hooks into a `PassInstrument`."""
    if pi_cls is None:
        return pass_instrument
    if not isinstance(pi_cls, type):
        raise TypeError(f"pass_instrument: expected a class, got {type(pi_cls).__name__}")
    return mixed_with(pi_cls, PassInstrument)


def mixed_with(user_class: type, base: type, **attributes: Any) -> type:
    """A class that passes for `user_class` and takes what that lacks from `base`."""
    looks = {name: getattr(user_class, name) for name in ("__doc__", "__module__", "__qualname__")}
    bases = (user_class,) if issubclass(user_class, base) else (user_class, base)
    return type(user_class.__name__, bases, looks | attributes)


@dataclass
class _Timing:
    info: PassInfo
    depth: int
    start: float
    seconds: float | None = None


class PassTimingInstrument(PassInstrument):
    """Records how long each pass takes."""

    def __init__(self) -> None:
        self._timings: list[_Timing] = []
        self._running: list[_Timing] = []

    def exit_pass_ctx(self) -> None:
        self._timings, self._running = [], []

    def run_before_pass(self, mod: IRModule, info: PassInfo) -> None:
        timing = _Timing(info, len(self._running), time.perf_counter())
        self._timings.append(timing)
        self._running.append(timing)

    def run_after_pass(self, mod: IRModule, info: PassInfo) -> None:
        while self._running:  # a pass that raised never reported its end
            timing = self._running.pop()
            if timing.info is info:
                timing.seconds = time.perf_counter() - timing.start
                return

    def render(self) -> str:
        """A line per pass run since the instrument became active, nested passes indented."""
        return "".join(
            f"{'  ' * timing.depth}{timing.info.name}: "
            + ("unfinished\n" if timing.seconds is None else f"{timing.seconds * 1e3:.3f} ms\n")
            for timing in self._timings
        )


class PassPrintingInstrument(PassInstrument):
    """Prints the module before and after the passes of these names. None stands for all."""

    def __init__(
        self,
        print_before_pass_names: Iterable[str] | None = (),
        print_after_pass_names: Iterable[str] | None = (),
    ) -> None:
        given = {"Before": print_before_pass_names, "After": print_after_pass_names}
        self._names = {
            when: None if names is None else pass_names(names, f"print_{when.lower()}_pass_names")
            for when, names in given.items()
        }

    def run_before_pass(self, mod: IRModule, info: PassInfo) -> None:
        self._print("Before", mod, info)

    def run_after_pass(self, mod: IRModule, info: PassInfo) -> None:
        self._print("After", mod, info)

    def _print(self, when: str, mod: IRModule, info: PassInfo) -> None:
        if (names := self._names[when]) is None or info.name in names:
            print(f"{when} Running Pass: {info.name}\n{mod}")


class PrintBeforeAll(PassPrintingInstrument):
    """Prints the module before every pass."""

    def __init__(self) -> None:
        super().__init__(print_before_pass_names=None)


class PrintAfterAll(PassPrintingInstrument):
    """Prints the module after every pass."""

    def __init__(self) -> None:
        super().__init__(print_after_pass_names=None)


#: (module, the pass's info, whether the pass is about to run)
TraceCallback = Callable[[IRModule, PassInfo, bool], object]
