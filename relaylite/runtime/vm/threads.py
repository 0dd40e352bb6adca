"""The process's one pool of threads, which take shares of large kernels. See kernels/pool.py.

Its threads are native, so they never hold the GIL. They start when work first calls for them, and
end before a fork and at exit. A kernel's parts are independent, so the number of threads never
changes a result.
"""

import atexit
import ctypes
import os
import threading
import time

import numpy as np

from relaylite.ir.errors import ExecutionError
from relaylite.runtime.vm import layout as at
from relaylite.runtime.vm import platform
from relaylite.runtime.vm.kernels import pool as code
from relaylite.runtime.vm.memory import Block, address_of, in_order, load, store

_MAX_THREADS = 256
_FUNCTIONS = {
    code.START_THREAD: "PyThread_start_new_thread",
    code.ACQUIRE: "PyThread_acquire_lock",
    code.ACQUIRE_TIMED: "PyThread_acquire_lock_timed",
    code.RELEASE: "PyThread_release_lock",
}


def thread_count() -> int:
    """How many threads may work on one kernel, the caller's included."""
    most = min(platform.usable_cores(), _MAX_THREADS)
    if chosen := os.environ.get("RELAYLITE_NUM_THREADS", "").strip():
        if not chosen.isdecimal() or not int(chosen):
            raise ExecutionError(
                f"RELAYLITE_NUM_THREADS: expected a positive number, got {chosen!r}"
            )
        return min(int(chosen), most)
    chosen = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    return min(int(chosen) or most, most) if chosen.isdecimal() else most


def _held_lock() -> int:
    allocate = ctypes.PYFUNCTYPE(ctypes.c_void_p)(("PyThread_allocate_lock", ctypes.pythonapi))
    acquire = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_int)
    lock: int = allocate()
    acquire(("PyThread_acquire_lock", ctypes.pythonapi))(lock, 0)
    return lock


class Pool:
    def __init__(self, helpers: int) -> None:
        self._scratch = [np.empty(at.SCRATCH_BYTES + 64, np.uint8) for _ in range(helpers)]
        self._seats = Block([0] * (helpers * code.SEAT.words))
        fields = {
            at.POOL_SPREAD: code.spread(),
            code.WORKER: code.worker(),
            code.SEAT_COUNT: helpers,
            code.SEATS: self._seats.address,
            code.HELD_LOCK: _held_lock(),
            code.POOL.words: 0,
        }
        for field, name in _FUNCTIONS.items():
            fields[field] = ctypes.cast(ctypes.pythonapi[name], ctypes.c_void_p).value or 0
        self._record = Block(in_order(fields))
        self.address = self._record.address
        for number, scratch in enumerate(self._scratch):
            seat = self._seats.address + number * code.SEAT.words * at.WORD
            store(seat, code.SEAT_POOL, self.address)
            store(seat, code.SEAT_LOCK, _held_lock())
            store(seat, code.SEAT_SCRATCH, (address_of(scratch) + 63) & -64)
        self._stop = ctypes.CFUNCTYPE(ctypes.c_int64, *[ctypes.c_int64] * 6)(code.stop())

    def stop(self) -> None:
        """End the threads. Until `resume`, every caller works alone."""
        had_threads = load(self.address, code.STARTED)
        self._stop(self.address, 0, 0, 0, 0, 0)
        if had_threads:
            time.sleep(0.001)  # for the system to forget them: Python warns of a fork with threads

    def resume(self) -> None:
        store(self.address, code.OWNED, 0)


_lock = threading.RLock()
_pools: list[Pool] = []  # none is ever freed, as a call may still point at it
#: The address of the pool, 0 to work alone, or None until a call has asked
_address: int | None = None


def pool_address() -> int:
    if _address is None:
        with _lock:
            if _address is None:
                use_threads(thread_count())
    return _address or 0


def use_threads(count: int) -> None:
    """Set the number of threads for later calls."""
    global _address
    with _lock:
        _stop()
        if count > 1:
            _pools.append(Pool(count - 1))
        _address = _pools[-1].address if count > 1 else 0


def _stop() -> None:
    if _address:
        _pools[-1].stop()


def _before_fork() -> None:
    _lock.acquire()
    _stop()


def _in_parent() -> None:
    if _address:
        _pools[-1].resume()
    _lock.release()


def _in_child() -> None:
    """It may be given other cores or another limit before its first call."""
    global _address, _lock
    _address, _lock = None, threading.RLock()


atexit.register(use_threads, 1)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_in_parent, after_in_child=_in_child)
