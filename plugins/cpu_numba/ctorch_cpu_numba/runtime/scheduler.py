"""The pool's work-stealing scheduler, in the staged language, so that workers never need the GIL.

Each thread is given a contiguous range of a job's tasks, which keeps it on the same data from one
kernel to the next. It takes tasks from the front of its own range, and then steals from the back of
the others, so no thread waits for a worker that has not started.

Threads and semaphores are the interpreter's plain threads and locks, which are portable.
"""

import sys

from ..codegen.compiler import host
from ..codegen.control import cases, loop, loop_while, return_value, when
from ..codegen.values import (
    INT32,
    INT64,
    VOID,
    Index,
    Pointer,
    Value,
    Variable,
    builder,
    call,
    call_address,
    minimum,
    select,
    staged,
)
from .layout import LINE, LINE_BYTES, Job, Pool, WorkerSlot

# A pause lasts 10 to 50 ns. Workers spin for longer than Python takes between two kernels.
WORKER_PAUSES = 16384
CALLER_PAUSES = 8192
PAUSES_PER_YIELD = 256  # a power of two
HALF = 32  # A range of tasks is one word, with its start in the high half and its end in the low.


class Shared:
    """A record of words that several threads use. Every access is atomic, and in program order."""

    def __init__(self, address: Value) -> None:
        self.address, self._words = address, Pointer.at(address, INT64)

    def __getitem__(self, field: int) -> Value:
        return Value(builder().load_atomic((self._words + field).raw, "seq_cst", 8, typ=INT64))

    def __setitem__(self, field: int, value: Index) -> None:
        self.update("xchg", field, value)

    def update(self, operation: str, field: int, value: Index) -> Value:
        """Apply LLVM's `xchg` or `add` to a field, and return its previous value."""
        place = (self._words + field).raw
        return Value(builder().atomic_rmw(operation, place, staged(value).raw, "seq_cst"))

    def compare_and_swap(self, field: int, old: Index, new: Index) -> Value:
        """Store `new` if the field holds `old`, and return the condition that it did."""
        place = (self._words + field).raw
        outcome = builder().cmpxchg(place, staged(old).raw, staged(new).raw, "seq_cst")
        return Value(builder().extract_value(outcome, 1))


def run(pool_address: Value, job_address: Value, operands: Value) -> None:
    """Run a job on the pool. It returns 0, having done nothing, if the caller must run it alone."""
    pool, job = Shared(pool_address), Pointer.at(job_address, INT64)
    tasks, scratch_bytes = job[Job.TASKS], job[Job.SCRATCH_BYTES]
    wanted = minimum(pool[Pool.THREADS], tasks)
    with when(wanted < 2):
        return_value(staged(0))
    with when(~pool.compare_and_swap(Pool.BUSY, 0, 1)):
        return_value(staged(0))
    team = _start_workers(pool, wanted)
    _reserve(pool, scratch_bytes)
    is_ready = scratch_bytes <= pool[Pool.SCRATCH_BYTES]
    with when(is_ready):
        pool[Pool.TEAM], pool[Pool.JOB], pool[Pool.OPERANDS] = team, job_address, operands
        pool[Pool.UNFINISHED] = tasks
        for number in loop(team):
            slot = _slot_of(pool, number)
            slot[WorkerSlot.TASKS] = tasks * number // team << HALF | tasks * (number + 1) // team
            with when(slot[WorkerSlot.ASLEEP] > 0), when(_clear_asleep(slot)):
                call("PyThread_release_lock", VOID, slot[WorkerSlot.WAKEUP].raw)
        _run_tasks(pool, staged(0))
        spins = Variable(0)
        with loop_while(lambda: pool[Pool.UNFINISHED] > 0):
            _pause(spins)
            with when(spins.value > CALLER_PAUSES):
                _nap()  # A worker was preempted in mid-task, so offer it this core.
    pool[Pool.BUSY] = 0
    return_value(is_ready.unsigned(INT64))


def work(slot_address: Value) -> None:
    """Run a worker's main loop: run tasks, spin for a while, and then sleep until woken."""
    slot, spins = Shared(slot_address), Variable(0)
    number = slot[WorkerSlot.NUMBER]
    pool = Shared(slot_address - _slot_offset(number))
    with loop_while(lambda: number > 0):  # for ever, since only the calling thread has number 0
        for is_busy in cases(_has_tasks(slot[WorkerSlot.TASKS])):
            if is_busy:
                _run_tasks(pool, number)
                spins.value = 0
            else:
                _pause(spins)
                with when((spins.value & PAUSES_PER_YIELD - 1).equals(0)):
                    _yield_core()
                with when(spins.value > WORKER_PAUSES):
                    _sleep(slot)
                    spins.value = 0


def _run_tasks(pool: Shared, number: Value) -> None:
    """Claim and run tasks, as thread `number`, until none is left.

    The job is read only after a successful claim, because only a claim keeps it alive.
    """
    team, finished, seen = pool[Pool.TEAM], Variable(0), Variable(0)
    for distance in loop(team):
        slot, is_own = _slot_of(pool, divmod(number + distance, team)[1]), distance.equals(0)
        seen.value = slot[WorkerSlot.TASKS]
        with loop_while(lambda: _has_tasks(seen.value)):
            tasks = seen.value
            index = select(is_own, tasks >> HALF, _end(tasks) - 1)
            rest = select(is_own, tasks + (1 << HALF), tasks - 1)
            with when(slot.compare_and_swap(WorkerSlot.TASKS, tasks, rest)):
                job = Pointer.at(pool[Pool.JOB], INT64)
                first_line = (pool[Pool.SCRATCH] + LINE_BYTES) & -LINE_BYTES
                scratch = first_line + number * pool[Pool.SCRATCH_BYTES]
                call_address(job[Job.TASK], INT64, job.address, pool[Pool.OPERANDS], index, scratch)
                finished.value += 1
            seen.value = slot[WorkerSlot.TASKS]
    pool.update("add", Pool.UNFINISHED, -finished.value)


def _start_workers(pool: Shared, wanted: Value) -> Value:
    """Start any missing workers, and return how many of the `wanted` threads there are."""
    team = Variable(wanted)
    with loop_while(lambda: pool[Pool.WORKERS] + 1 < team.value):
        number = pool[Pool.WORKERS] + 1
        slot = _slot_of(pool, number)
        with when(slot[WorkerSlot.WAKEUP].equals(0)):
            slot[WorkerSlot.WAKEUP] = call("PyThread_allocate_lock", INT64)
        with when(~slot[WorkerSlot.WAKEUP].equals(0)):
            _acquire(slot, waits=False)
            slot[WorkerSlot.NUMBER] = number
            words = pool[Pool.WORKER_CODE].raw, slot.address.raw
            with when(~call("PyThread_start_new_thread", INT32, *words).equals(-1)):
                pool[Pool.WORKERS], pool[Pool.SCRATCH_BYTES] = number, 0
        with when(pool[Pool.WORKERS] < number):
            team.value = number
    return team.value


def _reserve(pool: Shared, size: Value) -> None:
    """Reserve `size` bytes of scratch for each thread ever started, since any of them may steal."""
    with when(size > pool[Pool.SCRATCH_BYTES]):
        block = call("malloc", INT64, (size * (pool[Pool.WORKERS] + 1) + LINE_BYTES).raw)
        call("free", VOID, pool.update("xchg", Pool.SCRATCH, block).raw)
        pool[Pool.SCRATCH_BYTES] = select(block.equals(0), 0, size)


def _sleep(slot: Shared) -> None:
    """Wait to be woken, which the thread that clears ASLEEP must do.

    If tasks have just arrived and the worker clears the flag itself, no wake-up will come.
    """
    slot[WorkerSlot.ASLEEP] = 1
    waits = Variable(1)
    with when(_has_tasks(slot[WorkerSlot.TASKS])), when(_clear_asleep(slot)):
        waits.value = 0
    with when(waits.value > 0):
        _acquire(slot, waits=True)


def _clear_asleep(slot: Shared) -> Value:
    return slot.compare_and_swap(WorkerSlot.ASLEEP, 1, 0)


def _acquire(slot: Shared, *, waits: bool) -> None:
    call("PyThread_acquire_lock", INT32, slot[WorkerSlot.WAKEUP].raw, INT32(int(waits)))


def _slot_offset(number: Value) -> Value:
    return 8 * (Pool.WORKER_SLOTS + LINE * number)


def _slot_of(pool: Shared, number: Value) -> Shared:
    return Shared(pool.address + _slot_offset(number))


def _end(tasks: Value) -> Value:
    return tasks & (1 << HALF) - 1


def _has_tasks(tasks: Value) -> Value:
    return tasks >> HALF < _end(tasks)


def _pause(spins: Variable) -> None:
    """Give the processor its spin-wait hint, and count it."""
    if host().is_x86:
        call("llvm.x86.sse2.pause", VOID)
    elif host().triple.startswith(("aarch64", "arm64")):
        call("llvm.aarch64.isb", VOID, INT32(15))
    spins.value += 1


def _yield_core() -> None:
    call("SwitchToThread" if sys.platform == "win32" else "sched_yield", INT32)


def _nap() -> None:
    if sys.platform == "win32":  # Its shortest sleep can last 16 ms.
        _yield_core()
    else:
        call("usleep", INT32, INT32(1))
