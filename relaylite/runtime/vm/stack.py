"""Reads the program's call stack off a machine that has stopped at a fault."""

from collections.abc import Sequence
from functools import cache

from relaylite.ir.errors import ExecutionError
from relaylite.ir.expr import Call, GlobalVar
from relaylite.ir.module import IRModule
from relaylite.ir.span import place_of
from relaylite.runtime.faults import MAX_FRAMES, Frame, fault
from relaylite.runtime.vm import layout as at
from relaylite.runtime.vm.compiler.assembler import Bytecode
from relaylite.runtime.vm.memory import load
from relaylite.runtime.vm.plans.builder import Refusal
from relaylite.runtime.vm.plans.sites import MemberError

_Problem = Exception | str


class Stopped(Exception):
    """A machine cannot go on. `refused` is a guard that failed, perhaps long after its call."""

    def __init__(
        self, problem: _Problem, pc: int, frame: int, refused: tuple[Refusal, _Problem] | None
    ) -> None:
        self.refusal = refused[0] if refused else None
        self.problem = refused[1] if refused else problem
        self._pc, self._frame = pc, frame

    def explained(
        self, codes: Sequence[Bytecode], entry: str | None, mod: IRModule
    ) -> ExecutionError:
        """The error for the caller. The machine must not have been released yet."""
        if self._pc == codes[0].halt:  # the entry has returned, and only deferred work was left
            frames = [Frame(entry or "?", None)]
        else:
            frames = _frames(codes, self._pc, self._frame)
        if isinstance(self.problem, MemberError) and self.problem.step is not None:
            frames[0] = frames[0]._replace(step=self.problem.step)
        elif self.refusal is not None and (place := self.refusal.in_region):
            if frames[0].step is not place.region:
                return fault(self.problem, [Frame(self.refusal.function, place.step)], mod)
            frames[0] = frames[0]._replace(step=place.step)
        elif self.refusal is not None:
            function, operator = self.refusal.function, _operator_of(self.refusal)
            if (frames[0].function, getattr(frames[0].step, "op", None)) != (function, operator):
                return fault(self.problem, [_only_call(codes, function, operator)], mod)
        is_whole = self._frame and len(frames) < MAX_FRAMES
        frames.append(Frame("", GlobalVar(entry) if entry and is_whole else None))
        return fault(self.problem, frames, mod)


def _frames(codes: Sequence[Bytecode], pc: int, frame: int) -> list[Frame]:
    """From the innermost outwards. A `frame` of 0 says that the stack was lost as it grew."""
    frame_at = cache(lambda address: _frame_at(codes, address))
    frames = [frame_at(pc)]
    while frame and len(frames) < MAX_FRAMES:
        resume = load(frame, -1)
        if resume == codes[0].halt:
            break
        frames.append(frame_at(resume - at.WORD))
        frame -= load(resume, -2)  # the `top` of the CALL that ends there
    return frames


def _frame_at(codes: Sequence[Bytecode], address: int) -> Frame:
    code = next((code for code in codes if address in code), None)
    if code is None:
        return Frame("?", None)
    routine = code.routines[max(start for start in code.routines if start <= address)]
    position = (address - code.block.address) // at.WORD
    step, arms = None, [routine.body]
    while arms:
        before = [i for arm in arms for i in arm.instructions if i.position <= position]
        if not before:
            break
        instruction = max(before, key=lambda each: each.position)
        step, arms = instruction.step or step, list(instruction.arms)
    return Frame(routine.name, step)


def _operator_of(refusal: Refusal) -> object:
    site = getattr(refusal.evaluate, "__self__", None)
    return getattr(site, "op", None)


def _only_call(codes: Sequence[Bytecode], function: str, operator: object) -> Frame:
    """The program has moved on, so the step is known only if no other calls that operator."""
    routines = (routine for code in codes for routine in code.routines.values())
    arms, steps = [routine.body for routine in routines if routine.name == function], {}
    for arm in arms:  # grows as it is read
        for instruction in arm.instructions:
            arms += instruction.arms
            if isinstance(step := instruction.step, Call) and step.op is operator:
                steps[place_of(step)] = step
    return Frame(function, steps.popitem()[1] if len(steps) == 1 else None)
