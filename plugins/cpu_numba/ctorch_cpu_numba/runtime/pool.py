"""The one thread pool. Its workers are native threads, started by the first job that needs them."""

import ctypes
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, partial
from importlib.metadata import version
from typing import Any

import numpy as np

from ctorch.dispatch.forking import at_fork

from ..codegen import compiler
from .layout import LINE, Pool

MAX_THREADS = 1024


def _permanent_record(words: int) -> np.ndarray:
    """Allocate zeroed words on a cache line. They are never freed, since workers outlive Python."""
    memory = np.zeros(words + LINE, np.int64)
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(memory))
    return memory[-memory.ctypes.data // 8 % LINE :][:words]


_record = _permanent_record(Pool.WORKER_SLOTS + LINE * MAX_THREADS)
_record[Pool.THREADS] = 1


def size() -> int:
    return int(_record[Pool.THREADS])


def resize(threads: int) -> None:
    """Set how many threads share a job, the caller included. Surplus workers stay asleep."""
    _record[Pool.THREADS] = min(threads, MAX_THREADS)


@cache
def entry() -> tuple[int, int]:
    """Return the addresses of the scheduler, `run(pool, job, operands)`, and of the pool."""
    run, work = (
        compiler.load(name, version("numba"), partial(_emit, name)) for name in ("run", "work")
    )
    _record[Pool.WORKER_CODE] = work
    return run, _record.ctypes.data


def _emit(name: str, symbol: str) -> str:
    with _interrupts_deferred():  # Numba stays broken after an import that was cut short
        from numba.core import config

        # NUMBA_DISABLE_JIT is for debugging the program's own functions.
        disabled, vars(config)["DISABLE_JIT"] = vars(config)["DISABLE_JIT"], 0
        try:
            from . import scheduler

            return scheduler.emit(name, symbol)
        finally:
            vars(config)["DISABLE_JIT"] = disabled


@contextmanager
def _interrupts_deferred() -> Iterator[None]:
    """Hold back Ctrl-C until the block ends. Only the main thread hears it."""
    handler = signal.getsignal(signal.SIGINT)
    if not callable(handler) or threading.current_thread() is not threading.main_thread():
        yield
        return
    held: list[tuple[Any, ...]] = []
    signal.signal(signal.SIGINT, lambda *arguments: held.append(arguments))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
        if held:
            handler(*held[0])


def _forget_workers() -> None:
    """Reset the pool in a forked child, which has no workers and may inherit a half-run job."""
    _record[[Pool.WORKERS, Pool.SCRATCH, Pool.SCRATCH_BYTES]] = 0
    _record[Pool.BUSY :] = 0


at_fork(after_in_child=_forget_workers)
