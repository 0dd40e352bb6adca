"""Reads the program's call stack off a machine that has stopped at a fault."""

from collections.abc import Sequence
from functools import cache

from relaylite.runtime.faults import MAX_FRAMES, Frame
from relaylite.runtime.vm import layout as at
from relaylite.runtime.vm.compiler.assembler import Bytecode
from relaylite.runtime.vm.memory import load


def frames_of(codes: Sequence[Bytecode], pc: int, frame: int) -> list[Frame]:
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
