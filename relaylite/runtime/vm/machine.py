"""A machine: the heap, stack and deferred work of one running call, and Python's side of it.

The native loop runs without the GIL, and comes back here only to have a plan made, to have an
operator computed by its NumPy reference, to let Ctrl-C through, or to stop. Each call has a
machine to itself, so threads share nothing but immortal values.
"""

import ctypes
import time
import weakref
from collections.abc import Callable, Collection, Sequence
from functools import cache, partial
from operator import attrgetter
from typing import Any

import numpy as np

from relaylite.ir.errors import ExecutionError, OperandError, Raised
from relaylite.ir.tensor import Array
from relaylite.ir.types import TensorType
from relaylite.runtime.vm import layout as at
from relaylite.runtime.vm import memory, opcodes, threads
from relaylite.runtime.vm.code_cache import function_address, interpreter_source
from relaylite.runtime.vm.compiler.assembler import Bytecode
from relaylite.runtime.vm.limits import limits
from relaylite.runtime.vm.memory import Block, load, load_all, store
from relaylite.runtime.vm.plans.assembly import Assembled
from relaylite.runtime.vm.plans.builder import Refusal
from relaylite.runtime.vm.plans.sites import Site
from relaylite.runtime.vm.plans.tables import Borrower, Key
from relaylite.runtime.vm.stack import Stopped

_APPLY = opcodes.offsets(opcodes.APPLY)
_raise = ctypes.PYFUNCTYPE(None, *[ctypes.c_void_p] * 3)(("PyErr_Restore", ctypes.pythonapi))
_idle: list["Machine"] = []
_MAX_IDLE = 16
#: Blocks that results took away and have finished with. The next call reuses them.
_returned = (ctypes.c_int64 * at.RETURNED_SLOTS)()
_MIN_BORROWED = 1024
#: Arrays that are read side by side would otherwise compete for the same lines of the cache.
_STAGGER = 5 * 64


@cache
def _native_entry() -> Callable[[int, int, int, int, int], int]:
    address = function_address("native.serve", interpreter_source)
    return ctypes.CFUNCTYPE(ctypes.c_int64, *[ctypes.c_int64] * 5)(address)


@cache
def _type_string(dtype: str) -> str:
    return np.dtype(dtype).str


class _Freeing:
    """An object that calls `_free` when it goes. No Python code runs then, so Ctrl-C cannot come
    between, and nothing depends on a module's globals while the interpreter exits."""

    _free: Callable[[], object] = int
    __del__: Any = property(attrgetter("_free"))


class _TakenBlock(_Freeing):
    """A result's memory, taken out of the heap instead of being copied."""

    __array_interface__: dict[str, Any]

    def __init__(self) -> None:
        # Native code writes the block here as it lets go of it.
        self._words = ctypes.c_int64(), _returned
        self.place, returned = map(ctypes.addressof, self._words)
        self._free = partial(_native_entry(), 0, at.GIVE_BACK, returned, self.place, 0)


class Machine(Borrower, _Freeing):
    def __init__(self) -> None:
        super().__init__()
        self._serve = _native_entry()
        self._workspace = [
            np.empty(size + 8 + _STAGGER // at.WORD * n, np.int64)
            for n, size in enumerate(at.WORKSPACE.values())
        ]
        self._state = Block([0] * at.MACHINE.words)
        self._address = self._state.address
        self._free = partial(self._serve, self._address, at.DISMANTLE, 0, 0, 0)
        self[at.RETURNED] = ctypes.addressof(_returned)
        for n, (field, array) in enumerate(zip(at.WORKSPACE, self._workspace, strict=True)):
            self[field] = (memory.address_of(array) + 63 + n * _STAGGER) & -64
        for low_bits, shape in memory.SCALAR_SHAPES.items():
            self[at.SCALAR_SHAPES + low_bits] = shape.address
        for field, name in at.PYTHON_FUNCTIONS.items():
            self[field] = ctypes.cast(ctypes.pythonapi[name], ctypes.c_void_p).value or 0
        self._callback = partial(Machine._answer, weakref.proxy(self))
        self[at.CALLBACK] = id(self._callback)
        self._codes: Sequence[Bytecode] = ()
        self._most_borrowed = _MIN_BORROWED
        #: All the time that it has spent on new plans and their kernels, which a profile omits
        self.planning_nanoseconds = 0

    def __getitem__(self, field: int) -> int:
        return load(self._address, field)

    def __setitem__(self, field: int, word: int) -> None:
        store(self._address, field, word)

    def _ask(self, request: int, a: int = 0, b: int = 0, c: int = 0) -> int:
        return self._serve(self._address, request, a, b, c)

    @staticmethod
    def idle() -> "Machine":
        """A machine for one call, to be released after it."""
        try:
            return _idle.pop()
        except IndexError:
            pass
        return Machine()

    def release(self) -> None:
        """Free whatever the call left on the heap."""
        self._serve(self._address, at.RESET, 0, 0, 0)
        self._codes, self.borrowed, self._most_borrowed = (), None, _MIN_BORROWED
        if len(_idle) < _MAX_IDLE:
            _idle.append(self)

    def run(
        self,
        codes: Sequence[Bytecode],
        arguments: int,
        count: int,
        *,
        batching: bool,
        profiling: bool,
        cells: Collection[int] = (),
    ) -> int:
        """Call a closure and return its value. `arguments` is the address of `count` values, the
        closure last. `codes` has all the bytecode that the call can reach, and `cells` the
        references among its arguments."""
        words, first = memory.WORDS, self._address // at.WORD
        words[first + at.BATCHING], words[first + at.PROFILING] = batching, profiling
        words[first + at.STACK_LIMIT] = limits.stack_bytes
        words[first + at.MEMORY_LIMIT] = limits.heap_bytes
        words[first + at.POOL] = threads.pool_address()
        words[first + at.PC], self._codes = codes[0].halt, codes
        if self.borrowed is None:
            self.borrowed = []
        status = self._serve(self._address, at.START, arguments, count, 0)
        while status != at.FINISHED:
            if status != at.PAUSED:
                code = next(code for code in codes if self[at.PC] in code)
                if fault := self._attend(code, status):
                    raise Stopped(fault, self[at.PC], self[at.FRAME], self._refusal())
            if len(self.borrowed) > self._most_borrowed and (
                status := self._return_borrowed(cells)
            ):
                continue
            status = self._ask(at.RESUME)
        value: int = words[first + at.VALUE]
        return value

    def _return_borrowed(self, cells: Collection[int]) -> int:
        """Let go of the evicted plans, and of the shapes that no word of the call points at.
        Returns the status, since deferred work has to run first."""
        self._ask(at.FLUSH)
        if self[at.STATUS]:
            return self[at.STATUS]
        assert self.borrowed is not None
        held, count = {}, len(self.borrowed)  # other threads may add to it
        for item in self.borrowed[:count]:
            held.update(
                {x.address: x for x in item.values}
                if isinstance(item, Assembled)
                else {item.address: item}
            )
        spans = [(self[at.STACK], self[at.STACK_END] - self[at.STACK])]
        spans += [(cell + at.FIELDS * at.WORD, at.WORD) for cell in cells]
        block = self[at.BLOCKS]
        while block:
            spans.append((block, load(block, at.BLOCK_BYTES)))
            block = load(block, at.BLOCK_NEXT)
        kept = [held[address] for address in memory.mentioned(held, spans)]
        self.borrowed[:count] = kept
        # The search then costs a small part of what making those plans did.
        self._most_borrowed = _MIN_BORROWED + 2 * len(kept) + (self[at.HEAP_BYTES] >> 15)
        return at.RUNNING

    def _refusal(self) -> tuple[Refusal, Exception | str] | None:
        """A guard that fails, and its fault. It came before any other fault."""
        if self[at.PENDING_GUARDS] and self[at.STATUS] not in (at.REFUSED, at.OUT_OF_MEMORY):
            self._ask(at.FLUSH)
        if self[at.STATUS] != at.REFUSED:
            return None
        node, sites = self[at.FAILED], [s for code in self._codes for s in code.sites.values()]
        plans = [plan for site in sites for plan in list(site.table.plans.values())]
        plans += [item for item in self.borrowed or () if isinstance(item, Assembled)]
        guard = load(node, at.PLAN)
        refusal = next(p.refusals[guard] for p in plans if p.refusals and guard in p.refusals)
        values = load_all(node, at.OPERANDS, load(guard, at.READ_COUNT))
        return refusal, refusal.explain(values)

    def _attend(self, code: Bytecode, status: int) -> Exception | str | None:
        """Do what the loop stopped for. Returns what went wrong, if it cannot go on."""
        try:
            if status == at.NEEDS_PYTHON:
                self._finish_instruction(code)
                status = self[at.STATUS]
            elif status == at.RAISED:
                _raise(*load_all(self._address, at.EXCEPTION, 3))
        except (ExecutionError, OperandError, Raised) as error:
            return error
        if status == at.SAMPLED:
            code.on_sample(self[at.PC], self[at.FRAME], self[at.PENDING_PRODUCTS] > 0)
        if status == at.BAD_INDEX:
            name = code.sites[load(self[at.PC], _APPLY.site)].name
            index, size = self[at.VALUE], self[at.EXPECTED]
            return f"{name}: index {index} is out of range for an axis of size {size}"
        if status == at.BAD_SHAPE:
            shapes = (memory.shape_of(self[field]) for field in (at.EXPECTED, at.VALUE))
            return "expected {}, got {}".format(*(TensorType(x.dims, x.dtype) for x in shapes))
        if status == at.REFUSED:
            return "an operator refused its operands"
        if status == at.NO_MATCH:
            return "no clause of a match fits the value"
        if status == at.OUT_OF_STACK:
            limit = f"{limits.stack_bytes:,} bytes (relaylite.runtime.vm.limits.stack_bytes)"
            return f"recursion too deep: the stack would exceed {limit}"
        if status == at.OUT_OF_MEMORY:
            limit = f"{limits.heap_bytes:,} bytes (relaylite.runtime.vm.limits.heap_bytes)"
            return f"out of memory: a call may use {limit}, if the system has them"
        return None

    def _finish_instruction(self, code: Bytecode) -> None:
        """Finish the APPLY at PC, whose operands wait above the frame."""
        pc, frame = self[at.PC], self[at.FRAME]
        if result := self._apply(code, frame + load(pc, _APPLY.top)):
            store(frame + load(pc, _APPLY.dst), 0, result)
            self[at.PC] = pc + (_APPLY.size + load(pc, _APPLY.count)) * at.WORD

    def _answer(self) -> None:
        """See Note [Calling back] in native/services.py. For a pause, being called is enough."""
        if self[at.STATUS] == at.NEEDS_PYTHON:
            code = next(code for code in self._codes if self[at.PC] in code)
            self[at.VALUE] = self._apply(code, self[at.VALUE])

    def _apply(self, code: Bytecode, operands: int) -> int:
        """The result of the APPLY at PC, on the operands at an address; 0 if there is no room."""
        site, count = code.sites[load(self[at.PC], _APPLY.site)], load(self[at.PC], _APPLY.count)
        if (length := self[at.KEY_LENGTH]) >= 0:
            key = Key(tuple(load_all(self[at.KEY], 0, length)), self[at.KEY_CODE])
            started = time.perf_counter_ns()
            plan = site.plan(key, load_all(operands, 0, count), limits.heap_bytes)
            self.planning_nanoseconds += time.perf_counter_ns() - started
            result = self._ask(at.ISSUE, plan.block.address, operands, count)
            if self[at.STATUS] != at.NEEDS_PYTHON:
                return result
        return self._apply_reference(site, operands, count)

    def _apply_reference(self, site: Site, operands: int, count: int) -> int:
        values = load_all(operands, 0, count)
        self[at.STATUS] = at.RUNNING
        if self[at.PENDING_GUARDS] or any(not x & 1 and load(x, at.PLAN) for x in values):
            self._ask(at.FLUSH)
        if self[at.STATUS]:
            return 0
        started = time.perf_counter_ns()
        # Python code may keep an array, if only in a traceback, so it never sees the heap itself.
        arrays = [memory.view_of(value, memory.shape_of(value)) for value in values]
        for position, value in enumerate(values):
            if _on_heap(value) or not site.built_in:
                arrays[position] = arrays[position].copy()
        self._ask(at.RELEASE, operands, count)
        result = self._stored(site.evaluate(arrays))
        if self[at.PROFILING]:
            site.python_calls += 1
            site.python_nanoseconds += time.perf_counter_ns() - started
        return result

    def _stored(self, result: Any) -> int:
        """An array, or a tuple of results, as a value on the heap; 0 if there is no room."""
        if isinstance(result, tuple):
            fields = []
            for field in result:
                fields.append(self._stored(field))
                if not fields[-1]:
                    return 0
            if record := self._ask(at.NEW_RECORD, at.TUPLE_TAG, len(fields)):
                memory.store_all(record, at.FIELDS, fields)
            return record
        dtype = result.dtype.name
        if immediate := memory.as_immediate(result, dtype):
            return immediate
        shape = memory.intern_shape(result.shape, dtype)
        assert self.borrowed is not None
        if shape not in self.borrowed[-8:]:
            self.borrowed.append(shape)
        if tensor := self._ask(at.NEW_TENSOR, shape.address):
            ctypes.memmove(load(tensor, at.DATA), memory.address_of(result), result.nbytes)
        return tensor

    def take_tensor(self, value: int, shape: memory.Shape) -> Array:
        """A finished, large tensor as one that the caller owns, and that nothing else shares."""
        if value == shape.address:
            return np.zeros(shape.dims, shape.dtype)
        taken = _TakenBlock()
        if data := self._serve(self._address, at.DETACH, value, taken.place, 0):
            taken.__array_interface__ = {
                "version": 3,
                "shape": shape.dims,
                "typestr": _type_string(shape.dtype),
                "data": (data, False),
            }
            return np.asarray(taken)
        return memory.view_of(value, shape).copy()


def _on_heap(value: int) -> bool:
    return not value & 1 and load(value, at.REFERENCES) != at.IMMORTAL
