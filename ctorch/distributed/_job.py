"""This process's part in the MPI job, which lasts from the first process group until exit.

Before each collective the ranks exchange a line that describes it. So a mismatch, or a rank that
has gone, is an error on all of them; MPI alone would hang or mix up their data.
"""

from __future__ import annotations

import atexit
import math
import os
import threading
import time
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from ctorch.dispatch import registry
from ctorch.dispatch.threads import default_thread_count
from ctorch.distributed._launcher import end_job, end_job_on_errors, flush_output
from ctorch.frontend.core.modes import capturing

_LINE_BYTES = 192
_EXITING = "has ended"
_SPIN_SECONDS = 0.002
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
        # A communicator of our own leaves the world's to the program.
        self._ranks = MPI.COMM_WORLD.Dup()
        self.rank: int = self._ranks.rank
        self.size: int = self._ranks.size
        self.timeout = math.inf
        self._pid = os.getpid()
        self._lock = threading.Lock()
        self._unanswered: Any = None  # an exchange that was given up, and whose buffers MPI holds

        machine = self._ranks.Split_type(MPI.COMM_TYPE_SHARED)
        self.local_rank: int = machine.rank
        self.local_size: int = machine.size
        _divide_cores(machine)
        machine.Free()
        if self.size > 1:
            end_job_on_errors()
            atexit.register(self.leave)

    @contextmanager
    def collective(self, caller: str, details: str = "") -> Iterator[Any]:
        """The communicator, once every rank has arrived with the same `caller` and `details`."""
        if os.getpid() != self._pid:
            raise RuntimeError(
                f"{caller}: a forked process, such as a DataLoader's worker, cannot communicate "
                "with other ranks; do that in the training loop"
            )
        refuse_capture(caller)
        with self._lock:
            if self._unanswered is not None:
                raise RuntimeError(
                    f"{caller}: an earlier collective timed out or was interrupted, so the ranks "
                    "are out of step; start the job again"
                )
            lines = self._exchange(f"is in {caller}{details and ': '}{details}", self.timeout)
            if lines is None:
                raise RuntimeError(
                    f"{caller}: rank {self.rank} timed out after {self.timeout:g} seconds, waiting "
                    "for the others. If they are only slow, raise init_process_group's timeout"
                )
            if len(set(lines)) > 1:
                states = (f"rank {lines.index(line)} {line}" for line in dict.fromkeys(lines))
                raise RuntimeError(
                    f"{caller}: the ranks disagree. They must all make the same collective calls "
                    "and backward passes, in the same order, but"
                    + "".join(map("\n\t".__add__, states))
                )
            yield self._ranks

    def _exchange(self, line: str, timeout: float) -> list[str] | None:
        """Every rank's line, or None if they have not all come within `timeout`."""
        ours = line.encode("ascii", "replace")
        if len(ours) > _LINE_BYTES:
            ours = ours[: _LINE_BYTES - 12] + b"... %08x" % zlib.crc32(ours)
        theirs = bytearray(_LINE_BYTES * self.size)
        self._unanswered = self._ranks.Iallgather(ours.ljust(_LINE_BYTES), theirs)
        start = time.monotonic()
        while not self._unanswered.Test():
            waited = time.monotonic() - start
            if waited > timeout:
                return None
            # MPI's own wait would keep a core busy, and would not hear Ctrl-C.
            if waited > _SPIN_SECONDS:
                time.sleep(min(waited / 100, _LONGEST_NAP_SECONDS))
        self._unanswered = None
        text = theirs.decode()
        return [text[at : at + _LINE_BYTES].rstrip() for at in range(0, len(text), _LINE_BYTES)]

    def leave(self) -> None:
        """Answer every further collective of the others with our absence, until they end too."""
        if os.getpid() != self._pid or self.mpi.Is_finalized():
            return
        if self._unanswered is not None:
            end_job("left a collective unfinished")
        flush_output()
        while self._exchange(_EXITING, math.inf) != [_EXITING] * self.size:
            pass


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
