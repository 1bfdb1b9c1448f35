"""The pool's work-stealing scheduler. It is scalar code, so it is plain Python for Numba.

Each thread is given a contiguous range of a job's tasks, which keeps it on the same data from one
kernel to the next. It takes tasks from the front of its own range, and then steals from the back of
the others, so no thread waits for a worker that has not started.

This module, and Numba with it, is imported only when the scheduler is not in the disk cache.
"""

import sys
from collections.abc import Callable
from typing import Any

import numba
from llvmlite import binding, ir
from numba.core import cgutils
from numba.extending import intrinsic

from ..codegen.compiler import host
from ..codegen.values import INT32, INT64, VOID, Value, call, call_address, current_builder
from .layout import LINE, LINE_BYTES, Job, Pool, WorkerSlot

# A pause lasts 10 to 50 ns. Workers spin for longer than Python takes between two kernels.
WORKER_PAUSES = 16384
CALLER_PAUSES = 8192
PAUSES_PER_YIELD = 256
HALF = 32  # A range of tasks is one word, with its start in the high half and its end in the low.

# Numba reads constants from globals, but not from class attributes.
TASK, TASKS, NEEDED_BYTES = Job.TASK, Job.TASKS, Job.SCRATCH_BYTES
THREADS, TEAM, JOB, OPERANDS = Pool.THREADS, Pool.TEAM, Pool.JOB, Pool.OPERANDS
SCRATCH, SCRATCH_BYTES, WORKER_SLOTS = Pool.SCRATCH, Pool.SCRATCH_BYTES, Pool.WORKER_SLOTS
WORKERS, WORKER_CODE = Pool.WORKERS, Pool.WORKER_CODE
BUSY, UNFINISHED = Pool.BUSY, Pool.UNFINISHED
RUN, ASLEEP, WAKEUP, NUMBER = (
    WorkerSlot.TASKS,
    WorkerSlot.ASLEEP,
    WorkerSlot.WAKEUP,
    WorkerSlot.NUMBER,
)

WORD = numba.int64
OPTIONS = {"error_model": "numpy", "_nrt": False}
native: Callable[[Callable[..., Any]], Any] = numba.njit(
    no_cpython_wrapper=True, no_cfunc_wrapper=True, **OPTIONS
)


def _primitive(emit: Callable[..., ir.Value]) -> Any:
    """Make `emit(builder, *words)` callable from Numba, with words in and a word out."""

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> ir.Value:
        given = zip(cgutils.unpack_tuple(builder, arguments[0]), signature.args[0], strict=True)
        words = [context.cast(builder, value, kind, WORD) for value, kind in given]
        token = current_builder.set(builder)
        result = emit(builder, *words)
        current_builder.reset(token)
        return result

    def declare(context: Any, *words: Any) -> Any:
        return WORD(numba.types.StarArgTuple.from_types(words)), generate

    return intrinsic(declare)


def _word(builder: ir.IRBuilder, record: ir.Value, field: ir.Value) -> ir.Value:
    address = builder.add(record, builder.mul(field, INT64(8)))
    return builder.inttoptr(address, INT64.as_pointer())


@_primitive
def get(builder: ir.IRBuilder, record: ir.Value, field: ir.Value) -> ir.Value:
    return builder.load_atomic(_word(builder, record, field), "seq_cst", 8)


@_primitive
def exchange(builder: ir.IRBuilder, record: ir.Value, field: ir.Value, value: ir.Value) -> ir.Value:
    """Store `value` atomically, and return the field's previous value."""
    return builder.atomic_rmw("xchg", _word(builder, record, field), value, "seq_cst")


@_primitive
def add(builder: ir.IRBuilder, record: ir.Value, field: ir.Value, value: ir.Value) -> ir.Value:
    return builder.atomic_rmw("add", _word(builder, record, field), value, "seq_cst")


@_primitive
def compare_and_swap(
    builder: ir.IRBuilder, record: ir.Value, field: ir.Value, *old_new: Any
) -> ir.Value:
    """Store the new value if the field holds the old one, and return 1 if it did."""
    outcome = builder.cmpxchg(_word(builder, record, field), *old_new, "seq_cst")
    return builder.zext(builder.extract_value(outcome, 1), INT64)


@_primitive
def invoke(builder: ir.IRBuilder, *words: ir.Value) -> ir.Value:
    return call_address(Value(words[0]), INT64, *map(Value, words[1:])).raw


@_primitive
def pause(builder: ir.IRBuilder, spins: ir.Value) -> ir.Value:
    """Emit the processor's spin-wait hint, and return `spins + 1`."""
    if host().is_x86:
        call("llvm.x86.sse2.pause", VOID)
    elif host().triple.startswith(("aarch64", "arm64")):
        call("llvm.aarch64.isb", VOID, INT32(15))
    return builder.add(spins, INT64(1))


def _external(name: str, arity: int, result: Any = numba.int32) -> Any:
    return numba.types.ExternalFunction(name, result(*[WORD] * arity))


allocate, free = _external("malloc", 1, WORD), _external("free", 1, numba.void)
# The interpreter's plain threads and locks are portable, and need no GIL. The locks are semaphores.
start_thread = _external("PyThread_start_new_thread", 2)
new_semaphore = _external("PyThread_allocate_lock", 0, WORD)
acquire = _external("PyThread_acquire_lock", 2)
release = _external("PyThread_release_lock", 1, numba.void)

if sys.platform == "win32":  # Its shortest sleep can last 16 ms.
    yield_core = nap = _external("SwitchToThread", 0)
else:
    yield_core, usleep = _external("sched_yield", 0), _external("usleep", 1)
    nap = native(lambda: usleep(1))


@native
def slot_of(pool: int, number: int) -> int:
    return pool + 8 * (WORKER_SLOTS + LINE * number)


@native
def has_tasks(run: int) -> bool:
    return run >> HALF < run & ((1 << HALF) - 1)


@native
def run_tasks(pool: int, number: int) -> None:
    """Claim and run tasks, as thread `number`, until none is left.

    The job is read only after a successful claim, because only a claim keeps it alive.
    """
    team, finished = get(pool, TEAM), 0
    for distance in range(team):
        slot = slot_of(pool, (number + distance) % team)
        run = get(slot, RUN)
        while has_tasks(run):
            if distance == 0:
                index, rest = run >> HALF, run + (1 << HALF)
            else:
                index, rest = (run & ((1 << HALF) - 1)) - 1, run - 1
            if compare_and_swap(slot, RUN, run, rest):
                job = get(pool, JOB)
                first_line = (get(pool, SCRATCH) + LINE_BYTES) & -LINE_BYTES
                scratch = first_line + number * get(pool, SCRATCH_BYTES)
                invoke(get(job, TASK), job, get(pool, OPERANDS), index, scratch)
                finished += 1
            run = get(slot, RUN)
    add(pool, UNFINISHED, -finished)


def work(slot: int) -> int:
    """Run a worker's main loop: run tasks, spin for a while, and then sleep until woken."""
    number = get(slot, NUMBER)
    pool = slot - slot_of(0, number)
    spins = 0
    while True:
        if has_tasks(get(slot, RUN)):
            run_tasks(pool, number)
            spins = 0
        elif spins < WORKER_PAUSES:
            spins = pause(spins)
            if spins % PAUSES_PER_YIELD == 0:
                yield_core()
        else:
            exchange(slot, ASLEEP, 1)
            # The thread that clears ASLEEP must wake the worker. If tasks have just arrived and
            # the worker clears the flag itself, no wake-up will come, so it must not wait.
            if not (has_tasks(get(slot, RUN)) and exchange(slot, ASLEEP, 0)):
                acquire(get(slot, WAKEUP), 1)
            spins = 0


@native
def start_workers(pool: int, wanted: int) -> int:
    """Start any missing workers, and return how many of the `wanted` threads there are."""
    for number in range(get(pool, WORKERS) + 1, wanted):
        slot = slot_of(pool, number)
        wakeup = get(slot, WAKEUP) or new_semaphore()
        if not wakeup:
            return number
        acquire(wakeup, 0)
        exchange(slot, WAKEUP, wakeup)
        exchange(slot, NUMBER, number)
        if start_thread(get(pool, WORKER_CODE), slot) == -1:
            return number
        exchange(pool, WORKERS, number)
        exchange(pool, SCRATCH_BYTES, 0)
    return wanted


@native
def reserve(pool: int, size: int) -> bool:
    """Reserve `size` bytes of scratch for each thread ever started, since any of them may steal."""
    if size > get(pool, SCRATCH_BYTES):
        free(exchange(pool, SCRATCH, allocate(LINE_BYTES + size * (get(pool, WORKERS) + 1))))
        exchange(pool, SCRATCH_BYTES, size if get(pool, SCRATCH) else 0)
    return bool(size <= get(pool, SCRATCH_BYTES))


def run(pool: int, job: int, operands: int) -> int:
    """Run a job on the pool. Returns 0, having done nothing, if the caller must run it alone."""
    tasks = get(job, TASKS)
    wanted = min(get(pool, THREADS), tasks)
    if wanted < 2 or exchange(pool, BUSY, 1):
        return 0
    team = start_workers(pool, wanted)
    ready = reserve(pool, get(job, NEEDED_BYTES))
    if ready:
        exchange(pool, TEAM, team)
        exchange(pool, JOB, job)
        exchange(pool, OPERANDS, operands)
        exchange(pool, UNFINISHED, tasks)
        for number in range(team):
            slot = slot_of(pool, number)
            exchange(slot, RUN, tasks * number // team << HALF | tasks * (number + 1) // team)
            if get(slot, ASLEEP) and exchange(slot, ASLEEP, 0):
                release(get(slot, WAKEUP))
        run_tasks(pool, 0)
        spins = 0
        while get(pool, UNFINISHED):
            spins = pause(spins)
            if spins > CALLER_PAUSES:  # A worker was preempted in mid-task, so offer it this core.
                nap()
    exchange(pool, BUSY, 0)
    return 1 if ready else 0


def emit(name: str, symbol: str) -> str:
    """Return the LLVM text of `run` or `work`, as a C function called `symbol`."""
    entry, arity = {"run": (run, 3), "work": (work, 1)}[name]
    compiled = numba.cfunc(WORD(*[WORD] * arity), **OPTIONS)(entry)
    module = binding.parse_assembly(compiled.inspect_llvm())
    for value in (*module.functions, *module.global_variables):
        if value.name == compiled.native_name:
            value.name = symbol
        elif not value.is_declaration:
            value.linkage = "internal"
    return str(module)
