"""`Program`: a function compiled to bytecode, callable from any number of threads."""

import time
from collections.abc import Sequence
from typing import Any

from relaylite.infer.diagnostics import counted
from relaylite.infer.solver import Solver
from relaylite.ir.errors import ArgumentError
from relaylite.ir.expr import Function
from relaylite.ir.module import IRModule
from relaylite.ir.traversal import collector_paused
from relaylite.ir.types import FuncType
from relaylite.runtime.argument_types import argument_types
from relaylite.runtime.vm import layout as at
from relaylite.runtime.vm.boundary.flattening import CapturedClosure, Flattener
from relaylite.runtime.vm.boundary.results import ResultReader, is_simple, read_simple
from relaylite.runtime.vm.compiler.assembler import Bytecode
from relaylite.runtime.vm.compiler.fusion import fuse_chains
from relaylite.runtime.vm.compiler.lowering import Lowering
from relaylite.runtime.vm.machine import Machine
from relaylite.runtime.vm.profile import Profile, collect_times


class Program:
    """A closed, inferred, monomorphic function, with the inferred globals that it reaches in `mod`.

    With `batching` off, every product runs by itself, in program order.
    """

    @collector_paused()
    def __init__(
        self, mod: IRModule, function: Function, *, name: str = "main", batching: bool = True
    ) -> None:
        lowered = Lowering(mod, function, name)
        assert isinstance(function.checked_type, FuncType)
        fuse_chains(lowered.routines)
        self.code = Bytecode(lowered.routines)
        self._constants = lowered.constants
        self._signature = function.checked_type
        self._places = [f"argument %{param.name_hint} of @{name}" for param in function.params]
        self._has_simple_result = is_simple(self._signature.ret_type)
        self._mod = mod
        self._name = name
        self._batching = batching

    def __call__(self, *args: Any) -> Any:
        return self._call(None, self._signature, args, self._places)[0]

    def profile(self, *args: Any) -> Profile:
        """Time one call. Make another first, or this one includes planning and compiling."""
        started = time.perf_counter()
        _, peak = self._call(None, self._signature, args, self._places, profiling=True)
        return Profile(time.perf_counter() - started, peak, collect_times(self.code.sites.values()))

    def disassemble(self) -> str:
        return self.code.disassemble()

    def call_closure(self, closure: CapturedClosure, args: Sequence[Any]) -> Any:
        places = [f"argument {n + 1} of a closure from @{self._name}" for n in range(len(args))]
        signature = closure.checked_type
        if not signature.is_ground and len(args) == len(signature.arg_types):
            solver = Solver()
            types = argument_types(signature, args, places, self._mod)
            result = solver.unknown()
            solver.unify(FuncType(types, result), signature)
            signature = FuncType(types, solver.resolve(result))
        return self._call(closure, signature, args, places)[0]

    def _call(
        self,
        closure: CapturedClosure | None,
        signature: FuncType,
        args: Sequence[Any],
        places: Sequence[str],
        *,
        profiling: bool = False,
    ) -> tuple[Any, int]:
        count = len(signature.arg_types)
        if len(args) != count:
            expected = counted(count, "argument")
            raise ArgumentError(f"@{self._name}: expected {expected}, got {len(args)}")
        flattener = Flattener(count + 1)
        for slot, declared in enumerate(signature.arg_types):
            flattener.add(slot, args[slot], declared, places[slot])
        if closure is None:
            flattener.words[count] = self.code.entry
        else:
            flattener.add(count, closure, None, "a reference that the closure holds")
        block = flattener.finish()
        programs = [self, *flattener.programs]
        given = [(cell, block.address + offset) for cell, offset in flattener.references]
        codes = [program.code for program in programs]
        with Machine.idle() as machine:
            value = machine.run(
                codes, block.address, count + 1, batching=self._batching, profiling=profiling
            )
            if self._has_simple_result and closure is None and not given:
                result = read_simple(machine, value, signature.ret_type, self._name)
            else:
                reader = ResultReader(machine, programs, self._name)
                result = reader.read(value, signature.ret_type, given)
            return result, machine[at.PEAK_TENSOR_BYTES]
