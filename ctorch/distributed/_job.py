"""This process's part in the MPI job, which lasts from the first process group until exit."""

from __future__ import annotations

import atexit
import math
import os
import threading
import time
from collections.abc import Callable, Iterable
from typing import Any

from ctorch.dispatch import registry
from ctorch.dispatch.threads import default_thread_count
from ctorch.distributed._launcher import end_job, end_job_on_errors, flush_output
from ctorch.frontend.core.modes import capturing

_SPIN_SECONDS = 0.002
_SHORTEST_NAP_SECONDS = 0.0001
_LONGEST_NAP_SECONDS = 0.02


class Job:
    """Starts MPI. From then on, an uncaught exception on any rank ends them all."""

    def __init__(self) -> None:
        try:
            from mpi4py import MPI
        except (ImportError, RuntimeError) as error:  # the latter if mpi4py finds no library
            raise RuntimeError(
                f"init_process_group: needs mpi4py and an MPI library ({error}). "
                "`pip install mpi4py mpich` brings both, and mpiexec"
            ) from error
        self.mpi: Any = MPI
        # Communicators of our own leave the world's to the program.
        self.everyone = MPI.COMM_WORLD.Dup()
        self._farewells = MPI.COMM_WORLD.Dup()
        self.rank: int = self.everyone.rank
        self.size: int = self.everyone.size
        # Each tells one group that this rank has ended, and returns whether all its ranks have.
        self.on_leaving: list[Callable[[], bool]] = []
        self.abandoned: list[Any] = []  # requests that were given up, and whose buffers MPI holds
        self._helpers: list[threading.Thread] = []
        self._pid = os.getpid()

        machine = self.everyone.Split_type(MPI.COMM_TYPE_SHARED)
        self.local_rank: int = machine.rank
        self.local_size: int = machine.size
        _divide_cores(machine)
        machine.Free()
        if self.size > 1:
            end_job_on_errors()
        atexit.register(self.leave)

    def check_caller(self, caller: str) -> None:
        """Raise if this is no place to communicate from."""
        if os.getpid() != self._pid:
            raise RuntimeError(
                f"{caller}: a forked process, such as a DataLoader's worker, cannot communicate "
                "with other ranks; do that in the training loop"
            )
        refuse_capture(caller)

    @property
    def allows_threads(self) -> bool:
        """Whether several threads may be inside MPI at once, as mpi4py asks for by default."""
        return self.mpi.Query_thread() == self.mpi.THREAD_MULTIPLE

    @property
    def has_helpers(self) -> bool:
        """Whether any function of `start_thread` is still running."""
        return any(each.is_alive() for each in self._helpers)

    def start_thread(self, function: Callable[[], None]) -> None:
        """Run `function` in the background. MPI stays up until it has returned."""
        thread = threading.Thread(target=function, name="ctorch.distributed", daemon=True)
        thread.start()
        self._helpers = [*filter(threading.Thread.is_alive, self._helpers), thread]

    def have_ended(self, ranks: Iterable[int]) -> bool:
        """Whether the programs of all these ranks are over."""
        return all(self._farewells.Iprobe(rank) for rank in ranks)

    def leave(self) -> None:
        """Answer every further collective of the others with our absence, until they end too."""
        if os.getpid() != self._pid or self.mpi.Is_finalized():
            return
        self._end_if_abandoned()
        flush_output()
        ranks = range(self.size)
        farewells = [self._farewells.Isend(b"", rank) for rank in ranks]

        def is_over() -> bool:
            self._end_if_abandoned()
            self.on_leaving = [tell for tell in self.on_leaving if not tell()]
            return not (self.on_leaving or self.has_helpers)

        poll(is_over, math.inf)
        self._end_if_abandoned()
        farewells += [self._farewells.Irecv(bytearray(), rank) for rank in ranks]
        self.mpi.Request.Waitall(farewells)

    def _end_if_abandoned(self) -> None:
        if self.abandoned:
            end_job("left a collective unfinished")


def poll(is_done: Callable[[], bool], timeout: float) -> bool:
    """Whether `is_done()` within `timeout`. MPI's own wait keeps a core busy and ignores Ctrl-C."""
    # A background thread that spins takes its core from the computation.
    spin = 0 if threading.current_thread().daemon else _SPIN_SECONDS
    start = time.monotonic()
    while not is_done():
        waited = time.monotonic() - start
        if waited > timeout:
            return False
        if waited >= spin:
            time.sleep(min(max(waited / 100, _SHORTEST_NAP_SECONDS), _LONGEST_NAP_SECONDS))
    return True


def refuse_capture(caller: str) -> None:
    """A plan replays ops alone, so it would leave the ranks out of step without a sign."""
    if capturing.get() is not None:
        raise RuntimeError(
            f"{caller}: a plan cannot communicate with other ranks. Leave out static=True, or "
            "compile the model alone and leave the step and any collectives outside"
        )


def _divide_cores(machine: Any) -> None:
    """Split the default thread count among the ranks on the same cores, unless one was chosen."""
    cores = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else {0}
    sharers = sum(not cores.isdisjoint(theirs) for theirs in machine.allgather(cores))
    if not (registry._thread_count or os.environ.get("OMP_NUM_THREADS")):
        registry.set_num_threads(max(1, default_thread_count() // sharers))
