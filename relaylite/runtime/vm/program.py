"""`Program`: a function compiled to bytecode, callable from any number of threads."""

import time
from collections.abc import Sequence
from typing import Any

from relaylite.ir.errors import ArgumentError, ExecutionError
from relaylite.ir.expr import Function
from relaylite.ir.module import IRModule
from relaylite.ir.traversal import collector_paused
from relaylite.runtime.calling import Callee, Convention
from relaylite.runtime.crossing import Place
from relaylite.runtime.forms import ANY_FUNCTION
from relaylite.runtime.vm import layout as at
from relaylite.runtime.vm.boundary import Passage
from relaylite.runtime.vm.compiler.assembler import Bytecode
from relaylite.runtime.vm.compiler.fusion import fuse_chains
from relaylite.runtime.vm.compiler.lowering import Lowering
from relaylite.runtime.vm.machine import Machine
from relaylite.runtime.vm.profile import Profile, collect_times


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
        fuse_chains(lowered.routines)
        self.code = Bytecode(lowered.routines)
        self._constants = lowered.constants
        self._batching = batching

    def run(self, convention: Convention, args: Sequence[Any], closure: Any = None) -> Any:
        return self._call(convention, args, closure)[0]

    def profile(self, *args: Any, convention: Convention | None = None) -> Profile:
        """Time one call. Make another first, or this one includes planning and compiling."""
        started = time.perf_counter()
        _, peak = self._call(convention or self._convention, args, None, profiling=True)
        return Profile(time.perf_counter() - started, peak, collect_times(self.code.sites.values()))

    def disassemble(self) -> str:
        return self.code.disassemble()

    def _call(
        self, convention: Convention, args: Sequence[Any], closure: Any, *, profiling: bool = False
    ) -> tuple[Any, int]:
        passage = Passage(self)
        words = convention.admit(passage, args)
        if closure is None:
            words.append(self.code.entry)
        else:
            words.append(passage.inward(closure, ANY_FUNCTION, Place(convention.title, "")))
        arguments = passage.place(*words)
        codes = [program.code for program in passage.programs]
        with Machine.idle() as machine:
            value = machine.run(
                codes,
                arguments,
                len(words),
                batching=self._batching,
                profiling=profiling,
                cells=passage._cells,
            )
            try:
                result = passage.result(machine, value, convention.result)
            except ArgumentError as error:
                raise ExecutionError(f"the result of {convention.title}: {error}") from None
            return result, machine[at.PEAK_TENSOR_BYTES]
