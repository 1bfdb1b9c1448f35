"""A group of ranks, and the order of its collectives.

Before each collective the ranks exchange a line that describes it. So a mismatch, or a rank that
has gone, is an error on all of them; MPI alone would hang or mix up their data.
"""

from __future__ import annotations

import itertools
import threading
import zlib
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any

from ctorch.dispatch import device
from ctorch.dispatch.collectives import Communicator
from ctorch.distributed._job import Job, poll
from ctorch.distributed._work import Work

_LINE_BYTES = 192
_EXITING = "has ended"
_OFFERING = "offers "


class ProcessGroup:
    """Ranks that communicate among themselves. `init_process_group` and `new_group` make them."""

    def __init__(self, job: Job, comm: Any, members: Sequence[int], timeout: float) -> None:
        self.job, self.comm, self.timeout = job, comm, timeout
        self.members = list(members)  # each one's rank in the world
        self.is_destroyed = False
        self.headers = comm.Dup()  # where `send` announces its messages
        self.message_numbers = itertools.count()
        self.model_numbers = itertools.count()
        self.communicators: dict[device, Communicator | None] = {}
        # The same ranks with an order of their own, for gradients that leave during a backward
        # pass, and whatever is sending on it now.
        self.side: ProcessGroup | None = None
        self.side_user: object = None
        self._order = threading.RLock()
        self._uncollected: deque[Work] = deque()
        self._queue: deque[Work] = deque()  # the first is running; a thread serves it until empty
        self._queue_lock = threading.Lock()
        self._is_out_of_step = False
        self._farewell: tuple[Any, bytearray] | None = None
        job.on_leaving.append(self._tell_of_leaving)

    def rank(self) -> int:
        """The number of this process within the group."""
        return self.comm.rank

    def size(self) -> int:
        """The number of ranks in the group."""
        return len(self.members)

    def __deepcopy__(self, memo: dict[int, Any]) -> ProcessGroup:
        return self

    def __reduce__(self) -> Any:
        raise TypeError("a process group cannot be saved; save the model's state_dict() instead")

    def run(self, caller: str, details: str = "", transfer: Callable[[], Any] | None = None) -> Any:
        """`transfer()`, once every rank has arrived with the same `caller` and `details`."""
        self.job.check_caller(caller)
        with self._order:
            self.drain()
            return self._meet(caller, details, transfer)

    def offer(self, caller: str, details: str) -> bool:
        """Whether this is every rank's next collective. Those in another go on waiting in it."""
        self.job.check_caller(caller)
        with self._order:
            self.drain()
            return len(set(self._exchange(caller, f"{_OFFERING}{details}"))) == 1

    def start(
        self,
        caller: str,
        details: str = "",
        transfer: Callable[[], Any] | None = None,
        finish: Callable[[], None] | None = None,
        after: Work | None = None,
    ) -> Work:
        """`run` in the background, and then `finish`. If `after` fails, so does this, unsent."""
        self.job.check_caller(caller)

        def meet() -> None:
            if after is not None:
                after._join()
            self._meet(caller, details, transfer)

        work = Work(meet, finish)
        with self._order:
            while self._uncollected and self._is_settled(self._uncollected[0]):
                self._uncollected.popleft()
            self._uncollected.append(work)
            if not self.job.allows_threads:
                work._run()
                return work
            with self._queue_lock:
                self._queue.append(work)
                if len(self._queue) == 1:
                    self.job.start_thread(self._serve)
        return work

    def drain(self) -> None:
        """Finish the collectives that were started, and raise an error that nobody has seen."""
        with self._order:
            while self._uncollected:
                if not self._uncollected[0]._is_collected:
                    self._uncollected[0].wait()
                self._uncollected.popleft()

    def open_side(self) -> None:
        """Make `side`, on all the ranks together."""
        if self.side is None and self.size() > 1 and self.job.allows_threads:
            self.side = self.run(
                "DistributedDataParallel",
                transfer=lambda: ProcessGroup(
                    self.job, self.comm.Dup(), self.members, self.timeout
                ),
            )

    def release(self) -> bool:
        """Tell the others that this rank has left. Once all have, free MPI's communicators."""
        if self.side is not None and self.side.release():
            self.side = None
        if self.side is not None or self.job.has_helpers or not self._tell_of_leaving():
            return False
        self.job.on_leaving.remove(self._tell_of_leaving)
        self.headers.Free()
        self.comm.Free()
        return True

    @staticmethod
    def _is_settled(work: Work) -> bool:
        """An error stays for the caller's own `wait`, or for `drain`."""
        is_good = work._transferred.is_set() and work._error is None
        return work._is_collected or (is_good and work.wait())

    def _serve(self) -> None:
        while True:
            self._queue[0]._run()
            with self._queue_lock:
                self._queue.popleft()
                if not self._queue:
                    return

    def _meet(self, caller: str, details: str, transfer: Callable[[], Any] | None) -> Any:
        ours = f"is in {caller}{details and ': '}{details}"
        lines = self._exchange(caller, ours)
        while any(line.startswith(_OFFERING) for line in lines):
            lines = self._exchange(caller, ours)
        if len(set(lines)) > 1:
            raise RuntimeError(
                f"{caller}: the ranks disagree. They must all make the same collective calls "
                "and backward passes, in the same order, but"
                + "".join(
                    f"\n\trank {self.members[lines.index(line)]} {line}"
                    for line in dict.fromkeys(lines)
                )
            )
        return transfer and transfer()

    def _exchange(self, caller: str, line: str) -> list[str]:
        """Each rank's next line."""
        if self._is_out_of_step:
            raise RuntimeError(
                f"{caller}: an earlier collective timed out or was interrupted, so the ranks "
                "are out of step; start the job again"
            )
        request, received = self._announce(line)
        self._is_out_of_step = True
        try:
            self._is_out_of_step = not poll(request.Test, self.timeout)
        finally:
            if self._is_out_of_step:
                self.job.abandoned.append(request)
        if self._is_out_of_step:
            raise RuntimeError(
                f"{caller}: rank {self.job.rank} timed out after {self.timeout:g} seconds, waiting "
                "for the others. If they are only slow, raise the process group's timeout"
            )
        return _lines(received)

    def _announce(self, line: str) -> tuple[Any, bytearray]:
        """Start to exchange lines. Return the request, and the buffer that will hold them all."""
        ours = line.encode("ascii", "replace")
        if len(ours) > _LINE_BYTES:
            ours = ours[: _LINE_BYTES - 12] + b"... %08x" % zlib.crc32(ours)
        received = bytearray(_LINE_BYTES * self.size())
        return self.comm.Iallgather(ours.ljust(_LINE_BYTES), received), received

    def _tell_of_leaving(self) -> bool:
        if self._queue:
            return False
        request, received = self._farewell = self._farewell or self._announce(_EXITING)
        if not request.Test():
            return False
        self._farewell = None
        return set(_lines(received)) == {_EXITING}


def _lines(received: bytearray) -> list[str]:
    text = received.decode()
    return [text[at : at + _LINE_BYTES].rstrip() for at in range(0, len(text), _LINE_BYTES)]
