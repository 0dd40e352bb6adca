"""The code of the threads that share out a kernel's parts. threads.py sets them up.

A caller that owns the pool cuts its task into chunks, and publishes their number. Whoever counts
that number down has claimed one. So the caller never waits for a thread to wake, only for chunks
that have been begun. Each thread's first chunk is large, since a kernel has costs for each call,
and the small ones that follow even out the finish.
"""

from llvmlite import ir

from relaylite.runtime.vm import layout as at
from relaylite.runtime.vm.kernels.simd import Kernel, Operand, Value, Variable, compiled
from relaylite.runtime.vm.platform import cpu_features

_LINE_WORDS = 8

POOL = at.Record(at.POOL_SPREAD + 1)
SEAT_COUNT = POOL.field()  # one for each thread but the caller
SEATS = POOL.field()
WORKER = POOL.field()  # the address of `worker`
START_THREAD = POOL.field()  # these four are functions of Python's C interface that need no GIL
ACQUIRE = POOL.field()
ACQUIRE_TIMED = POOL.field()
RELEASE = POOL.field()
HELD_LOCK = POOL.field()  # to sleep on
OWNED = POOL.field(_LINE_WORDS)
STARTED = POOL.field()
ALIVE = POOL.field(_LINE_WORDS)
STOPPING = POOL.field()
UNCLAIMED = POOL.field()
TASK = POOL.field()
THREADS = POOL.field(_LINE_WORDS)  # that the task was cut for
UNFINISHED = POOL.field(_LINE_WORDS)

SEAT = at.Record()
SEAT_POOL = SEAT.field()
SEAT_LOCK = SEAT.field()  # held, except to wake its thread
SEAT_SCRATCH = SEAT.field()
ASLEEP = SEAT.field(_LINE_WORDS)

#: For each thread: the small chunks, and how many of those its large one is worth
_SMALL_CHUNKS, _LARGE_CHUNK = 2, 8
_NAP_MICROSECONDS = 50


class _Shared:
    """A record that several threads use."""

    def __init__(self, kernel: Kernel, address: Value) -> None:
        self.kernel, self.address = kernel, address

    def _pointer(self, field: int) -> object:
        place = (self.address + field * at.WORD).llvm
        return self.kernel.builder.inttoptr(place, place.type.as_pointer())

    def __getitem__(self, field: int) -> Value:
        word = self.kernel.builder.load_atomic(self._pointer(field), "seq_cst", at.WORD)
        return Value(self.kernel, word, "int64")

    def __setitem__(self, field: int, value: Operand) -> None:
        word = self.address.like(value).llvm
        self.kernel.builder.store_atomic(word, self._pointer(field), "release", at.WORD)

    def update(self, how: str, field: int, value: Operand) -> Value:
        """Apply "add" or "xchg" in one step. Gives the old word."""
        word = self.address.like(value).llvm
        old = self.kernel.builder.atomic_rmw(how, self._pointer(field), word, "seq_cst")
        return Value(self.kernel, old, "int64")


class _Pool(_Shared):
    def seat(self, number: Value) -> _Shared:
        return _Shared(self.kernel, self[SEATS] + number * (SEAT.words * at.WORD))

    def call(self, function: int, *arguments: Operand) -> Value:
        builder, words = self.kernel.builder, [self.address.like(x).llvm for x in arguments]
        signature = ir.FunctionType(ir.IntType(64), [word.type for word in words])
        callee = builder.inttoptr(self[function].llvm, signature.as_pointer())
        return Value(self.kernel, builder.call(callee, words), "int64")

    def wake(self, count: Value) -> None:
        with self.kernel.loop(count) as number:
            seat = self.seat(number)
            with (
                self.kernel.when(seat[ASLEEP] > 0),
                self.kernel.when(seat.update("xchg", ASLEEP, 0) > 0),
            ):
                self.call(RELEASE, seat[SEAT_LOCK])

    def spin(self, spins: Variable) -> Value:
        """Wait a moment. Gives whether that makes about a fifth of a millisecond."""
        spins.set(spins.get() + 1)
        if "+sse2" in cpu_features():
            self.kernel.call("llvm.x86.sse2.pause", ir.VoidType(), [])
        is_long: Value = spins.get() > (8_000 if "+sse2" in cpu_features() else 400_000)
        return is_long

    def wait(self, spins: Variable) -> None:
        """For another thread, which may need this core to get on."""
        with self.kernel.when(self.spin(spins)):
            self.call(ACQUIRE_TIMED, self[HELD_LOCK], _NAP_MICROSECONDS, 0)

    def run_chunk(self, chunk: Value, scratch: Value) -> None:
        task, threads = _Shared(self.kernel, self[TASK]), self[THREADS]
        whole = threads * (_LARGE_CHUNK + _SMALL_CHUNKS)
        first, stop = (
            ((x + x.at_most(threads) * (_LARGE_CHUNK - 1)) * task[at.TASK_PARTS] + (whole >> 1))
            // whole
            for x in (chunk, chunk + 1)
        )
        with self.kernel.when(first < stop):
            _run(task, first, stop, scratch)

    def claim_and_run(self, scratch: Value, spins: Variable) -> None:
        """As long as there are chunks."""
        left = Variable(self.kernel.constant(0))

        def claims() -> Value:
            left.set(self.update("add", UNCLAIMED, -1))
            has_one: Value = left.get() > 0
            return has_one

        with self.kernel.while_(claims):
            self.run_chunk(self[THREADS] * (1 + _SMALL_CHUNKS) - left.get(), scratch)
            self.update("add", UNFINISHED, -1)
            spins.set(self.kernel.constant(0))


def _run(task: _Shared, first: Operand, stop: Value, scratch: Value) -> None:
    fields = at.TASK_KERNEL, at.TASK_OUT, at.TASK_OPERANDS, at.TASK_PARAMETERS
    function, *given = (task[field] for field in fields)
    task.kernel.call_kernel(function, *given, first, stop, scratch)


@compiled
def spread(kernel: Kernel) -> None:
    """(pool, task, _, _, _, scratch): compute all of a task's parts."""
    pool, task = _Pool(kernel, kernel.arguments[0]), _Shared(kernel, kernel.arguments[1])
    with kernel.when(pool.update("xchg", OWNED, 1) > 0):  # another call has the threads
        _run(task, 0, task[at.TASK_PARTS], kernel.scratch)
        kernel.builder.ret(kernel.constant(0).llvm)
    helpers = (task[at.TASK_WORK] // at.SHARED_WORK).at_most(pool[SEAT_COUNT])
    helpers = helpers.at_most(task[at.TASK_PARTS] - 1)
    others = (helpers + 1) * (1 + _SMALL_CHUNKS) - 1  # the first chunk is the caller's
    pool[TASK], pool[THREADS], pool[UNFINISHED] = task.address, helpers + 1, others
    pool.update("xchg", UNCLAIMED, others)
    pool.wake(helpers)
    with kernel.while_(lambda: pool[STARTED] < helpers):
        seat = pool.seat(pool.update("add", STARTED, 1))
        pool.update("add", ALIVE, 1)
        thread = pool.call(START_THREAD, pool[WORKER], seat.address)
        with kernel.when(thread.astype("int32").compare("==", -1)):
            pool.update("add", ALIVE, -1)
    spins = Variable(kernel.constant(0))
    pool.run_chunk(kernel.constant(0), kernel.scratch)
    pool.claim_and_run(kernel.scratch, spins)
    with kernel.while_(lambda: pool[UNFINISHED] > 0):
        pool.wait(spins)
    pool[OWNED] = 0


@compiled
def worker(kernel: Kernel) -> None:
    """(seat): a thread's whole life."""
    seat = _Shared(kernel, kernel.arguments[0])
    pool, spins = _Pool(kernel, seat[SEAT_POOL]), Variable(kernel.constant(0))
    with kernel.while_(lambda: pool[STOPPING] < 1):
        with kernel.when(pool[UNCLAIMED] > 0):
            pool.claim_and_run(seat[SEAT_SCRATCH], spins)
        with kernel.when(pool.spin(spins)):
            seat.update("xchg", ASLEEP, 1)
            with kernel.when(pool[STOPPING] > 0):
                pool.wake(pool[SEAT_COUNT])  # itself too, if `stop` has already passed it by
            pool.call(ACQUIRE, seat[SEAT_LOCK], 1)
            spins.set(kernel.constant(0))
    pool.update("add", ALIVE, -1)


@compiled
def stop(kernel: Kernel) -> None:
    """(pool): end its threads, and leave it owned."""
    pool, spins = _Pool(kernel, kernel.arguments[0]), Variable(kernel.constant(0))
    with kernel.while_(lambda: pool.update("xchg", OWNED, 1) > 0):
        pool.wait(spins)
    pool.update("xchg", STOPPING, 1)
    pool.wake(pool[SEAT_COUNT])
    with kernel.while_(lambda: pool[ALIVE] > 0):
        pool.wait(spins)
    pool[STOPPING], pool[STARTED] = 0, 0
