"""Dealings with `mpiexec`, which begin before MPI has started: who we are, and ending the job."""

from __future__ import annotations

import faulthandler
import os
import signal
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from types import TracebackType

# PyTorch's name for each fact, then MPICH's and Open MPI's.
_VARIABLES = {
    "RANK": ("PMI_RANK", "OMPI_COMM_WORLD_RANK"),
    "WORLD_SIZE": ("PMI_SIZE", "OMPI_COMM_WORLD_SIZE"),
    "LOCAL_RANK": ("MPI_LOCALRANKID", "OMPI_COMM_WORLD_LOCAL_RANK"),
    "LOCAL_WORLD_SIZE": ("MPI_LOCALNRANKS", "OMPI_COMM_WORLD_LOCAL_SIZE"),
}
_SHORTEST_START_SECONDS = 10  # ranks take unequal times to import
_OUTPUT_SECONDS = 0.2  # for the launcher to pass on what was printed, before an abort stops it


def notice_launcher() -> bool:
    """Set torchrun's variables, which scripts read to decide whether to form a group at all.

    Return whether this is one of several ranks, and not a process that a rank has started.
    """
    is_inherited = "RANK" in os.environ
    for name, sources in _VARIABLES.items():
        for value in filter(None, map(os.environ.get, sources)):
            os.environ.setdefault(name, value)
            if name == "WORLD_SIZE" and value != "1":
                end_job_on_errors()
    return not is_inherited and "RANK" in os.environ and os.environ.get("WORLD_SIZE", "1") != "1"


@contextmanager
def start_limit(seconds: float) -> Iterator[None]:
    """End this rank, and with it the job, if MPI waits longer than this for the others to start."""
    if os.environ.get("WORLD_SIZE", "1") == "1":
        yield
        return
    # No Python runs during that wait, and this watchdog needs none.
    faulthandler.dump_traceback_later(max(seconds, _SHORTEST_START_SECONDS), exit=True, file=2)
    try:
        yield
    finally:
        faulthandler.cancel_dump_traceback_later()


@cache
def end_job_on_errors() -> None:
    """Make an uncaught exception end every rank, which would otherwise wait for this one."""
    report, pid = sys.excepthook, os.getpid()

    def fail(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
        try:
            report(kind, error, trace)
        finally:
            if os.getpid() == pid:
                end_job(f"raised {kind.__name__}")

    sys.excepthook = fail


def end_job(reason: str) -> None:
    """Stop this process and have the launcher stop the others."""
    print(f"ctorch: rank {os.environ.get('RANK')} {reason}, which ends the job", file=sys.stderr)
    flush_output()
    time.sleep(_OUTPUT_SECONDS)
    mpi = sys.modules.get("mpi4py.MPI")
    if mpi is not None and mpi.Is_initialized() and not mpi.Is_finalized():
        mpi.COMM_WORLD.Abort(1)
    # Without MPI, only a death by signal makes MPICH's launcher act.
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    signal.raise_signal(signal.SIGTERM)


def flush_output() -> None:
    """Print what is buffered, which is lost if another rank ends the job."""
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError, ValueError):  # it may be closed
            stream.flush()
