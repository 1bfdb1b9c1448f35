"""The one thread pool. Its workers are native threads, started by the first job that needs them."""

import ctypes
from functools import cache

import numpy as np

from ctorch.dispatch.forking import at_fork

from ..codegen.routines import routine
from . import scheduler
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
    _record[Pool.WORKER_CODE] = routine(scheduler.work)
    return routine(scheduler.run), _record.ctypes.data


def _forget_workers() -> None:
    """Reset the pool in a forked child, which has no workers and may inherit a half-run job."""
    _record[[Pool.WORKERS, Pool.SCRATCH, Pool.SCRATCH_BYTES]] = 0
    _record[Pool.BUSY :] = 0


at_fork(after_in_child=_forget_workers)
