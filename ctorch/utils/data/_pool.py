"""The loader's side of its worker processes."""

from __future__ import annotations

import contextlib
import itertools
import multiprocessing
import os
import signal
import socket
import time
import weakref
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

from ctorch.utils.data._channel import receive, send
from ctorch.utils.data._holdings import Snapshot
from ctorch.utils.data._source import Source
from ctorch.utils.data._worker import Position, Reply, Report, WorkerInfo, serve

_POLL_SECONDS = 0.1
_GRACE_SECONDS = 0.5


class Pool:
    """Worker processes, which end on `close()`, when the pool is dropped, or with this process."""

    def __init__(
        self,
        source: Source,
        count: int,
        seed: int,
        initialize: Callable[[int], Any] | None,
        context: Any,
        timeout: float,
    ) -> None:
        if context is None or isinstance(context, str):
            context = multiprocessing.get_context(context)
        self._is_stream = source.is_stream
        self._timeout = timeout
        self._round = 0
        self._connections: list[socket.socket] = []
        self._processes: list[Any] = []
        self.close = weakref.finalize(self, _stop, os.getpid(), self._connections, self._processes)
        for worker in range(count):
            ours, theirs = socket.socketpair()
            self._connections.append(ours)
            ours.settimeout(_POLL_SECONDS)
            with theirs:
                theirs.settimeout(None)
                info = WorkerInfo(worker, count, seed + worker, source.dataset)
                arguments = theirs, source, info, initialize
                process = context.Process(target=serve, args=arguments, daemon=True)
                process.start()
            self._processes.append(process)

    def start(self, tasks: Iterator[Any], positions: list[Position], ahead: int) -> Iterator[Any]:
        """Deal `tasks` to the workers in turn, `ahead` each at a time, and give their batches.

        `positions` says where each worker starts, and is kept up to date.
        """
        for worker, position in enumerate(positions):
            # Workers that have served an earlier pass are in that state already.
            self._send(worker, replace(position, state=None) if self._round else position)
        self._round += 1
        turns = sorted(
            (worker for worker, position in enumerate(positions) if not position.finished),
            key=lambda worker: positions[worker].delivered,
        )
        waiting: deque[int] = deque()

        def assign(worker: int) -> None:
            for task in itertools.islice(tasks, 1):
                self._send(worker, task)
                waiting.append(worker)

        for worker in turns * ahead:
            assign(worker)
        return self._batches(waiting, positions, assign)

    def states(self) -> list[Snapshot | None]:
        """Each worker's state after the tasks that it was sent, or None if it has failed."""
        self._round += 1
        workers = range(len(self._processes))
        for worker in workers:
            self._send(worker, Report())
        return [self._reply(worker).state for worker in workers]

    def _batches(
        self, waiting: deque[int], positions: list[Position], assign: Callable[[int], None]
    ) -> Iterator[Any]:
        while waiting:
            worker = waiting.popleft()
            position = positions[worker]
            if position.finished:
                continue
            reply = self._reply(worker)
            if reply.error is not None:
                position.delivered += 1
                position.finished = self._is_stream  # run again, it would fail at the same place
                raise reply.error
            position.finished = reply.finished
            if not reply.finished:
                position.delivered += 1
                position.state, position.digest = reply.state or position.state, reply.digest
                assign(worker)
                yield reply.batch

    def _send(self, worker: int, message: Any) -> None:
        # A dead worker is reported in its turn, after the batches that come before its own.
        with contextlib.suppress(ConnectionError, EOFError):
            send(self._connections[worker], message, self._watch(worker))

    def _reply(self, worker: int) -> Reply:
        try:
            while True:
                reply = receive(self._connections[worker], self._watch(worker))
                if reply.round == self._round:
                    return reply
        except (ConnectionError, EOFError):
            return Reply(
                self._round, error=RuntimeError(_obituary(worker, self._processes[worker]))
            )
        except RuntimeError as error:
            return Reply(self._round, error=error)

    def _watch(self, worker: int) -> Callable[[], None]:
        """A check to run while the worker is silent."""
        start = time.monotonic()

        def check() -> None:
            if not self._processes[worker].is_alive():  # its own children may hold the socket open
                raise EOFError
            if 0 < self._timeout <= time.monotonic() - start:
                raise RuntimeError(
                    f"DataLoader timed out after {self._timeout} seconds, waiting for worker "
                    f"{worker}; raise timeout, or look for a hang with num_workers=0"
                )

        return check


def _obituary(worker: int, process: Any) -> str:
    process.join(_GRACE_SECONDS)
    code = process.exitcode
    cause = f"exit code {code}"
    if code is not None and code < 0:
        cause = f"signal {-code} ({signal.strsignal(-code)})"
    return (
        f"DataLoader worker {worker} (pid {process.pid}) exited unexpectedly with {cause}. It may "
        "have run out of memory; num_workers=0 runs the dataset here and shows any error"
    )


def _stop(owner: int, connections: list[socket.socket], processes: list[Any]) -> None:
    if os.getpid() != owner:  # a forked child inherits the finalizer, but not the workers
        return
    for connection in connections:
        with connection, contextlib.suppress(OSError):
            connection.shutdown(socket.SHUT_RDWR)  # closing is not enough: siblings hold copies
    deadline = time.monotonic() + _GRACE_SECONDS
    for process in processes:
        process.join(max(0, deadline - time.monotonic()))
        process.kill()
        process.join()
