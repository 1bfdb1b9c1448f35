"""The pool's native side: branchy scalar code, so it is plain Python that Numba compiles.

A job's tasks are dealt to the slots in contiguous runs, which keeps a thread on the same data
from one kernel to the next. A thread works through its own run from the front, and then steals
from the back of the others. So nobody waits for a worker that has not started.

This module, and Numba with it, is imported only when the scheduler is not in the disk cache.
"""

from collections.abc import Callable
from typing import Any

import numba
from llvmlite import binding, ir
from numba.core import cgutils
from numba.extending import intrinsic

from ..codegen.compiler import host
from ..codegen.values import INT32, INT64, VOID, Value, call, call_address, current_builder
from .layout import LINE, LINE_BYTES, Job, Pool, WorkerSlot

# A pause lasts 10 to 50 ns. Workers outwait the Python between two kernels, and then sleep.
WORKER_PAUSES = 16384
CALLER_PAUSES = 8192
PAUSES_PER_YIELD = 256
HALF = 32  # a run of tasks is one word: its start in the high half, its end in the low

# Numba reads constants from globals, but not from class attributes.
TASK, TASKS, NEEDED_BYTES = Job.TASK, Job.TASKS, Job.SCRATCH_BYTES
THREADS, TEAM, JOB, OPERANDS = Pool.THREADS, Pool.TEAM, Pool.JOB, Pool.OPERANDS
SCRATCH, SCRATCH_BYTES, WORKER_SLOTS = Pool.SCRATCH, Pool.SCRATCH_BYTES, Pool.WORKER_SLOTS
WORKERS, WORKER_CODE = Pool.WORKERS, Pool.WORKER_CODE
TAKEN, UNFINISHED = Pool.TAKEN, Pool.UNFINISHED
RUN, ASLEEP, ALARM, NUMBER, THREAD = (
    WorkerSlot.TASKS,
    WorkerSlot.ASLEEP,
    WorkerSlot.ALARM,
    WorkerSlot.NUMBER,
    WorkerSlot.THREAD,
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
def put(builder: ir.IRBuilder, record: ir.Value, field: ir.Value, value: ir.Value) -> ir.Value:
    """Returns what was there."""
    return builder.atomic_rmw("xchg", _word(builder, record, field), value, "seq_cst")


@_primitive
def add(builder: ir.IRBuilder, record: ir.Value, field: ir.Value, value: ir.Value) -> ir.Value:
    return builder.atomic_rmw("add", _word(builder, record, field), value, "seq_cst")


@_primitive
def replace(builder: ir.IRBuilder, record: ir.Value, field: ir.Value, *old_new: Any) -> ir.Value:
    """Compare and swap; 1 if it succeeded."""
    outcome = builder.cmpxchg(_word(builder, record, field), *old_new, "seq_cst")
    return builder.zext(builder.extract_value(outcome, 1), INT64)


@_primitive
def invoke(builder: ir.IRBuilder, *words: ir.Value) -> ir.Value:
    return call_address(Value(words[0]), INT64, *map(Value, words[1:])).raw


@_primitive
def pause(builder: ir.IRBuilder, spins: ir.Value) -> ir.Value:
    """Rest the core for a moment; returns one more than `spins`."""
    if host().is_x86:
        call("llvm.x86.sse2.pause", VOID)
    elif host().triple.startswith(("aarch64", "arm64")):
        call("llvm.aarch64.isb", VOID, INT32(15))
    return builder.add(spins, INT64(1))


def _external(name: str, arity: int, result: Any = numba.int32) -> Any:
    return numba.types.ExternalFunction(name, result(*[WORD] * arity))


allocate, free = _external("aligned_alloc", 2, WORD), _external("free", 1, numba.void)
sched_yield, usleep = _external("sched_yield", 0), _external("usleep", 1)
pthread_create = _external("pthread_create", 4)
# The interpreter's plain locks are portable semaphores, and need no GIL.
new_alarm = _external("PyThread_allocate_lock", 0, WORD)
await_alarm = _external("PyThread_acquire_lock", 2)
ring_alarm = _external("PyThread_release_lock", 1, numba.void)


@native
def slot_of(pool: int, number: int) -> int:
    return pool + 8 * (WORKER_SLOTS + LINE * number)


@native
def has_tasks(run: int) -> bool:
    return run >> HALF < run & ((1 << HALF) - 1)


@native
def take_part(pool: int, number: int) -> None:
    """Run tasks until none is unclaimed. A claim keeps the job alive, so it is read only then."""
    team, finished = get(pool, TEAM), 0
    for distance in range(team):
        slot = slot_of(pool, (number + distance) % team)
        run = get(slot, RUN)
        while has_tasks(run):
            if distance == 0:
                index, rest = run >> HALF, run + (1 << HALF)
            else:
                index, rest = (run & ((1 << HALF) - 1)) - 1, run - 1
            if replace(slot, RUN, run, rest):
                job = get(pool, JOB)
                scratch = get(pool, SCRATCH) + number * get(pool, SCRATCH_BYTES)
                invoke(get(job, TASK), job, get(pool, OPERANDS), index, scratch)
                finished += 1
            run = get(slot, RUN)
    add(pool, UNFINISHED, -finished)


def work(slot: int) -> int:
    """A worker thread's whole life."""
    number = get(slot, NUMBER)
    pool = slot - slot_of(0, number)
    spins = 0
    while True:
        if has_tasks(get(slot, RUN)):
            take_part(pool, number)
            spins = 0
        elif spins < WORKER_PAUSES:
            spins = pause(spins)
            if spins % PAUSES_PER_YIELD == 0:
                sched_yield()
        else:
            put(slot, ASLEEP, 1)
            # Whoever clears the flag owes the alarm, unless that is the worker itself.
            if not (has_tasks(get(slot, RUN)) and put(slot, ASLEEP, 0)):
                await_alarm(get(slot, ALARM), 1)
            spins = 0


@native
def start_workers(pool: int, wanted: int) -> int:
    """Start any missing workers; returns the size of the team, which the system may limit."""
    for number in range(get(pool, WORKERS) + 1, wanted):
        slot = slot_of(pool, number)
        alarm = get(slot, ALARM) or new_alarm()
        if not alarm:
            return number
        await_alarm(alarm, 0)
        put(slot, ALARM, alarm)
        put(slot, NUMBER, number)
        if pthread_create(slot + 8 * THREAD, 0, get(pool, WORKER_CODE), slot):
            return number
        put(pool, WORKERS, number)
        put(pool, SCRATCH_BYTES, 0)
    return wanted


@native
def reserve(pool: int, size: int) -> bool:
    """Give every thread that was ever started `size` bytes of scratch: any of them may steal."""
    if size > get(pool, SCRATCH_BYTES):
        free(put(pool, SCRATCH, allocate(LINE_BYTES, size * (get(pool, WORKERS) + 1))))
        put(pool, SCRATCH_BYTES, size if get(pool, SCRATCH) else 0)
    return bool(size <= get(pool, SCRATCH_BYTES))


def run(pool: int, job: int, operands: int) -> int:
    """Run a job on the pool. Returns 0, having done nothing, if the caller must run it alone."""
    tasks = get(job, TASKS)
    wanted = min(get(pool, THREADS), tasks)
    if wanted < 2 or put(pool, TAKEN, 1):
        return 0
    team = start_workers(pool, wanted)
    ready = reserve(pool, get(job, NEEDED_BYTES))
    if ready:
        put(pool, TEAM, team)
        put(pool, JOB, job)
        put(pool, OPERANDS, operands)
        put(pool, UNFINISHED, tasks)
        for number in range(team):
            slot = slot_of(pool, number)
            put(slot, RUN, tasks * number // team << HALF | tasks * (number + 1) // team)
            if get(slot, ASLEEP) and put(slot, ASLEEP, 0):
                ring_alarm(get(slot, ALARM))
        take_part(pool, 0)
        spins = 0
        while get(pool, UNFINISHED):
            spins = pause(spins)
            if spins > CALLER_PAUSES:  # a worker lost its core in mid-task: let it have this one
                usleep(1)
    put(pool, TAKEN, 0)
    return 1 if ready else 0


def emit(name: str, symbol: str) -> str:
    """The LLVM text of `run` or `work`, as a C function called `symbol`."""
    entry, arity = {"run": (run, 3), "work": (work, 1)}[name]
    compiled = numba.cfunc(WORD(*[WORD] * arity), **OPTIONS)(entry)
    module = binding.parse_assembly(compiled.inspect_llvm())
    for value in (*module.functions, *module.global_variables):
        if value.name == compiled.native_name:
            value.name = symbol
        elif not value.is_declaration:
            value.linkage = "internal"
    return str(module)
