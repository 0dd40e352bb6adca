"""Decides what to compile, and when.

Every program starts on the interpreter, which reports one call in every few thousand. Each report
credits that routine with the time that machine code would have saved. A region is compiled once
its routines have earned a share of what compiling it will cost, so a short run never waits for
LLVM, and a long one loses only a fraction. A loop is a call, so it changes tier in mid-run.

Two regions compete for a hot routine: the whole program, which is best but may be large or
unsuitable, and the routine's own, for the layouts of the arguments that it was seen with.
"""

import logging
import os
import threading
import time
import weakref
from collections import Counter
from typing import Any

from relaylite.ir.errors import RelayError
from relaylite.ir.traversal import Task, collector_paused, run
from relaylite.runtime.vm import layout as at
from relaylite.runtime.vm import memory
from relaylite.runtime.vm import opcodes as op
from relaylite.runtime.vm.compiler.assembler import Bytecode
from relaylite.runtime.vm.compiler.fusion import works_on_few
from relaylite.runtime.vm.compiler.instructions import Arm, Instruction, Routine
from relaylite.runtime.vm.tier.entries import install
from relaylite.runtime.vm.tier.flattening import Region, recursive_routines
from relaylite.runtime.vm.tier.steps import Unsuitable
from relaylite.runtime.vm.tier.values import BOXED, DTYPES, Grouped, Layout, Layouts

_FORCED = ("compiled", "unoptimized")
_MODES = ("auto", "interpreted", *_FORCED)

# Estimates, in nanoseconds
_SAVED_BY_INSTRUCTION, _SAVED_BY_OPERATOR = 5, 60
_TO_FLATTEN_A_WORD = 10_000
_TO_START_LLVM, _TO_COMPILE_A_STEP = 40_000_000, 1_200_000
#: What has run for a while tends to go on, so it need earn only this share of its cost.
_PROGRAM_SHARE, _ROUTINE_SHARE = 0.05, 0.08
#: Patient code gains little, and takes longer to compile.
_PATIENT_SHARE = 1.0
#: Time that goes almost wholly on other things, such as kernels, earns nothing.
_LEAST_GAIN = 0.02
#: A routine that is seen with ever new layouts gets no more regions than this.
_MAX_REGIONS_OF_A_ROUTINE = 6

_logger = logging.getLogger("relaylite")


class Tier:
    """Watches one program. `$RELAYLITE_TIER` can make it compile everything, or nothing."""

    def __init__(self, code: Bytecode) -> None:
        self._code: Bytecode = weakref.proxy(code)  # which holds this
        self._lock = threading.Lock()
        self._earned: Counter[Routine] = Counter()
        self._savings: dict[Routine, int] = {}
        self._regions: dict[Any, Region | None] = {}  # None once it is compiled or refused
        self._attempts: Counter[Routine] = Counter()
        self._eager: set[Routine] = set()
        self._recursive: set[Routine] | None = None
        self._total = 0
        self._last_sample: int | None = None
        mode = os.environ.get("RELAYLITE_TIER") or "auto"
        if mode not in _MODES:
            raise RelayError(f"RELAYLITE_TIER: expected one of {', '.join(_MODES)}, got {mode!r}")
        self._mode = mode
        if mode in _FORCED:
            self._compile_everything()

    def sampled(self, pc: int, frame: int, batching: bool) -> None:
        """Note a call of the routine at `pc`. `batching` says whether products are pending."""
        if self._mode == "interpreted" or not self._lock.acquire(blocking=False):
            return
        try:
            self._consider(self._code.routines[pc], frame, batching)
        except Exception:
            if self._mode in _FORCED:
                raise
            self._mode = "interpreted"  # which gives the same results
            _logger.debug("relaylite: could not compile a hot function", exc_info=True)
        finally:
            self._lock.release()

    def _consider(self, routine: Routine, frame: int, batching: bool) -> None:
        if routine not in self._savings:
            saving = _SAVED_BY_INSTRUCTION + run(_saving(routine.body))
            self._savings[routine] = saving * at.CALLS_PER_SAMPLE
        now, before = time.perf_counter_ns(), self._last_sample
        self._last_sample = now
        if before is not None and self._savings[routine] < _LEAST_GAIN * (now - before):
            return
        self._earned[routine] += self._savings[routine]
        self._total += self._savings[routine]
        least = _TO_START_LLVM * _PROGRAM_SHARE + _TO_FLATTEN_A_WORD * len(self._code.block.words)
        if self._total < least:
            return
        main = self._code.main
        whole = None if batching else self._region(main, self._declared(main, False), False)
        if whole and routine in whole.routines and self._compile_if_paid(whole, _PROGRAM_SHARE):
            return
        for patient in (True,) if batching else (False, True):
            share = _PATIENT_SHARE if patient else _ROUTINE_SHARE
            if self._earned[routine] < share * _TO_START_LLVM:
                return
            own = self._region(routine, self._observed(routine, frame, patient), patient)
            if own is not None:
                self._compile_if_paid(own, share)
                return

    def _compile_if_paid(self, region: Region, share: float) -> bool:
        earned = sum(self._earned[routine] for routine in region.routines)
        if earned < share * (_TO_START_LLVM + _TO_COMPILE_A_STEP * region.steps):
            return False
        self._compile(region)
        return True

    def _compile_everything(self) -> None:
        covered: set[Routine] = set()
        for routine in self._code.routines.values():
            for patient in (False, True):
                if routine not in covered:
                    region = self._region(routine, self._declared(routine, patient), patient)
                    if region is not None:
                        self._compile(region)
                        covered |= region.routines

    @collector_paused()
    def _compile(self, region: Region) -> None:
        self._regions = {key: None if x is region else x for key, x in self._regions.items()}
        # Patient code would be slower than what already runs those routines.
        if region.patient and region.routines & self._eager and self._mode == "auto":
            return
        install(self._code, region, keep=self._mode == "auto", optimize=self._mode != "unoptimized")
        if not region.patient:
            self._eager |= region.routines
        for routine in region.routines:
            del self._earned[routine]

    @collector_paused()
    def _region(
        self, routine: Routine, layouts: tuple[Layout, ...], patient: bool
    ) -> Region | None:
        key = routine, layouts, patient
        if key not in self._regions and self._attempts[routine] < _MAX_REGIONS_OF_A_ROUTINE:
            self._attempts[routine] += 1
            if self._recursive is None:
                self._recursive = recursive_routines(self._code)
            try:
                self._regions[key] = Region(self._code, self._recursive, *key)
            except Unsuitable as reason:
                self._regions[key] = None
                _logger.debug("relaylite: @%s is not compiled: %s", routine.name, reason)
        return self._regions.get(key)

    def _declared(self, routine: Routine, patient: bool) -> tuple[Layout, ...]:
        of_type = Layouts(patient).of_type
        closure = Grouped(routine, tuple(of_type(capture.type) for capture in routine.captures))
        return (*(of_type(param.type) for param in routine.params), closure)

    def _observed(self, routine: Routine, frame: int, patient: bool) -> tuple[Layout, ...]:
        values = memory.load_all(frame, 0, len(routine.params) + 1)
        declared = self._declared(routine, patient)
        return tuple(
            self._seen(value, layout, patient, 3)
            for value, layout in zip(values, declared, strict=True)
        )

    def _seen(self, value: int, declared: Layout, patient: bool, levels: int) -> Layout:
        """What a value adds to its declared layout: scalars, tuples and closures."""
        if isinstance(declared, str) and declared != BOXED:
            return declared
        tag = at.TENSOR_TAG if value & 1 else memory.load(value, at.TAG)
        if tag == at.TENSOR_TAG:
            shape = memory.shape_of(value)
            if isinstance(declared, Grouped):  # a short tensor
                return declared
            may_wait = patient and not value & 1
            return BOXED if shape.dims or shape.dtype not in DTYPES or may_wait else shape.dtype
        fields = memory.load_all(value, at.FIELDS, memory.load(value, at.FIELD_COUNT))
        if isinstance(declared, str):
            if not levels or len(fields) > 16:
                return BOXED
            if -tag in self._code.routines:
                declared = self._declared(self._code.routines[-tag], patient)[-1]
            elif tag == at.TUPLE_TAG:
                declared = Grouped(tag, (BOXED,) * len(fields))
        if isinstance(declared, str):
            return BOXED
        parts = zip(fields, declared.fields, strict=True)
        seen = [self._seen(field, part, patient, max(levels - 1, 0)) for field, part in parts]
        return Grouped(declared.tag, tuple(seen))


def _saving(arm: Arm) -> Task[int]:
    """What machine code saves on a block. Of a branch, the longest arm counts: the others tend to
    be a loop's end or a fault."""
    total = 0
    for instruction in arm.instructions:
        longest = 0
        for inner in instruction.arms:
            longest = max(longest, (yield _saving(inner)))
        total += longest + _saved_by(instruction)
    return total


def _saved_by(instruction: Instruction) -> int:
    if instruction.opcode != op.APPLY:
        return _SAVED_BY_INSTRUCTION
    return _SAVED_BY_OPERATOR if works_on_few(instruction.detail) else 0
