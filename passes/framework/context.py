"""`PassContext`: which passes run, with what options, and who watches. Each thread has its own."""

from collections.abc import Iterable, Mapping
from contextvars import ContextVar
from typing import Any, ClassVar, Self

from relaylite.ir.errors import RelayError
from relaylite.ir.tensor import Device
from relaylite.passes.framework.instruments import (
    PassInfo,
    PassInstrument,
    TraceCallback,
    pass_names,
)


class PassContext:
    """The settings for the passes run inside a `with` block.

    A `Sequential` skips the passes in `disabled_pass`, then runs those in `required_pass`, then
    those whose level is at most `opt_level`. `config` holds options that passes read; a key that
    none reads does no harm. A callable `trace` is called before and after each pass that was asked
    for by name. The remaining parameters are kept for tuning passes to use.
    """

    _configs: ClassVar[dict[str, dict[str, str]]] = {}

    def __init__(
        self,
        opt_level: int = 2,
        required_pass: Any = None,
        disabled_pass: Any = None,
        instruments: Any = None,
        config: Mapping[str, Any] | None = None,
        trace: Any = None,
        trace_stack: Iterable[Any] | None = None,
        make_traceable: Iterable[str] | None = None,
        num_evals: int = 0,
        tuning_api_database: Any = None,
        *,
        fallback_device: Any = None,
    ) -> None:
        # Older signatures had a device in second place, or the trace callback in fourth.
        if isinstance(required_pass, Device) or required_pass in ("cpu", "llvm"):
            fallback_device, required_pass = required_pass, disabled_pass
            disabled_pass, instruments = instruments, None
        if callable(instruments):
            trace, instruments = instruments, None
        self.opt_level = int(opt_level)
        self.required_pass = pass_names(required_pass, "required_pass")
        self.disabled_pass = pass_names(disabled_pass, "disabled_pass")
        self.instruments = _as_instruments(instruments)
        self.config = dict(config or {})
        self.fallback_device = fallback_device
        self.trace: TraceCallback | None = trace if callable(trace) else None
        self.trace_stack = list(trace_stack or ([] if trace is None or self.trace else [trace]))
        self.make_traceable = pass_names(make_traceable, "make_traceable")
        self.num_evals = num_evals
        self.tuning_api_database = tuning_api_database

    @staticmethod
    def current() -> "PassContext":
        """This thread's innermost context, or its default one."""
        return _entered()[-1]

    def __enter__(self) -> Self:
        self._enter_instruments()
        _contexts.set((*_entered(), self))
        return self

    def __exit__(self, *exception: object) -> None:
        *outer, innermost = _entered()
        if not outer or innermost is not self:
            raise RelayError("PassContext: only this thread's innermost context can be left")
        _contexts.set(tuple(outer))
        self._exit_instruments()

    def enables(self, info: PassInfo) -> bool:
        """Whether a `Sequential` runs the pass."""
        if info.name in self.disabled_pass:
            return False
        return info.name in self.required_pass or info.opt_level <= self.opt_level

    # Instruments

    def override_instruments(self, instruments: Iterable[PassInstrument] | None) -> None:
        """Exit the present instruments, and enter these instead."""
        replacements = _as_instruments(instruments)
        self._exit_instruments()
        self.instruments = replacements
        self._enter_instruments()

    def _enter_instruments(self) -> None:
        entered: list[PassInstrument] = []
        try:
            for instrument in self.instruments:
                instrument.enter_pass_ctx()
                entered.append(instrument)
        except BaseException:
            self.instruments = []
            for instrument in entered:
                instrument.exit_pass_ctx()
            raise

    def _exit_instruments(self) -> None:
        try:
            for instrument in self.instruments:
                instrument.exit_pass_ctx()
        except BaseException:
            self.instruments = []
            raise

    # Options

    @classmethod
    def register_config(cls, name: str, type_name: str) -> None:
        """Add an option to those that `list_configs` gives."""
        cls._configs[name] = {"type": type_name}

    @classmethod
    def list_configs(cls) -> dict[str, dict[str, str]]:
        """The known keys of `config`, each with the `"type"` of its value."""
        return {name: dict(description) for name, description in cls._configs.items()}

    # State for tuning passes

    def push_trace(self, trace: Any) -> None:
        self.trace_stack.append(trace)

    def pop_trace(self, return_current: bool = True) -> Any:
        if not self.trace_stack:
            raise RelayError("pop_trace: the trace stack is empty")
        trace = self.trace_stack.pop()
        return trace if return_current else None

    def set_num_evals(self, num: int) -> None:
        self.num_evals = num

    def inc_num_evals(self, num: int) -> None:
        self.num_evals += num

    def __repr__(self) -> str:
        return (
            f"PassContext(opt_level={self.opt_level}, required_pass={self.required_pass}, "
            f"disabled_pass={self.disabled_pass}, config={self.config})"
        )


def _as_instruments(instruments: Iterable[PassInstrument] | None) -> list[PassInstrument]:
    if not isinstance(instruments, Iterable | None):
        raise TypeError(f"instruments: expected a list, got {type(instruments).__name__}")
    listed = list(instruments or ())
    for instrument in listed:
        if not isinstance(instrument, PassInstrument):
            raise TypeError(
                "instruments: expected an instance of a PassInstrument subclass or of a "
                f"@pass_instrument class, got {instrument!r}"
            )
    return listed


_contexts: ContextVar[tuple[PassContext, ...]] = ContextVar("pass_contexts", default=())


def _entered() -> tuple[PassContext, ...]:
    """The contexts of this thread or task, from its default one inward."""
    if not _contexts.get():
        _contexts.set((PassContext(),))
    return _contexts.get()
