"""`Program`: a function compiled to bytecode, callable from any number of threads."""

import time
from collections.abc import Callable, Sequence
from typing import Any

from relaylite.ir.errors import ArgumentError, ExecutionError
from relaylite.ir.expr import Function
from relaylite.ir.module import IRModule
from relaylite.ir.traversal import collector_paused
from relaylite.runtime.calling import Callee, Convention
from relaylite.runtime.crossing import Place
from relaylite.runtime.forms import ANY_FUNCTION
from relaylite.runtime.vm import layout as at
from relaylite.runtime.vm.boundary import HeldClosure, Passage
from relaylite.runtime.vm.compiler.assembler import Bytecode
from relaylite.runtime.vm.compiler.fusion import form_regions
from relaylite.runtime.vm.compiler.lowering import Lowering
from relaylite.runtime.vm.machine import Machine
from relaylite.runtime.vm.profile import Profile, collect_times
from relaylite.runtime.vm.stack import Stopped
from relaylite.runtime.vm.tier.policy import Tier


class Program(Callee):
    """A closed, inferred, monomorphic function, with the inferred globals that it reaches in `mod`.

    With `batching` off, every product runs by itself, in program order.
    """

    @collector_paused()
    def __init__(
        self, mod: IRModule, function: Function, *, name: str = "main", batching: bool = True
    ) -> None:
        super().__init__(mod, function, name)
        lowered = Lowering(mod, function, name)
        form_regions(lowered.routines)
        self.code = Bytecode(lowered.routines)
        self._constants = lowered.constants
        self._batching = batching
        self.code.on_sample = Tier(self.code).sampled

    def run(
        self,
        convention: Convention,
        args: Sequence[Any],
        closure: Any = None,
        measure: Callable[[Machine], None] | None = None,
    ) -> Any:
        """With `measure` the call is profiled. It is shown the machine before and after."""
        passage = Passage(self)
        words = convention.admit(passage, args)
        if closure is None:
            words.append(self.code.entry)
            machine = Machine.idle()
        elif isinstance(closure, HeldClosure):
            words.append(closure.handed_over(passage))
            machine = closure.machine
        else:
            words.append(passage.inward(closure, ANY_FUNCTION, Place(convention.title, "")))
            machine = Machine.idle()
        try:
            if measure:
                measure(machine)
            value = machine.run(
                passage.codes,
                passage.place(*words),
                len(words),
                batching=self._batching,
                profiling=measure is not None,
                cells=passage.cells,
            )
            result = passage.result(machine, value, convention.result)
            if measure:
                measure(machine)
            return result
        except Stopped as stopped:
            entry = self._name if closure is None else None
            error = stopped.explained(passage.codes, entry, self.spelling.mod)
            raise error from getattr(stopped.problem, "__cause__", None)
        except ArgumentError as error:
            raise ExecutionError(f"the result of {convention.title}: {error}") from None
        finally:
            if not passage.is_held:
                machine.release()

    def profile(self, *args: Any, convention: Convention | None = None) -> Profile:
        """Time one call, less what it spends on planning and on compiling kernels."""
        readings = []

        def measure(machine: Machine) -> None:
            readings.append((machine.planning_nanoseconds, machine[at.PEAK_TENSOR_BYTES]))

        started = time.perf_counter()
        self.run(convention or self._convention, args, None, measure)
        (before, _), (after, peak) = readings
        seconds = time.perf_counter() - started - (after - before) / 1e9
        return Profile(seconds, peak, collect_times(self.code.sites.values()))

    def disassemble(self) -> str:
        return self.code.disassemble()
