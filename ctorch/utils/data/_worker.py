"""The code that runs in a loader's worker process."""

from __future__ import annotations

import contextlib
import os
import pickle
import queue
import signal
import socket
import threading
import traceback
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from ctorch.dispatch.registry import set_num_threads
from ctorch.frontend.core.modes import Mode, set_mode
from ctorch.utils.data._channel import pack, receive
from ctorch.utils.data._holdings import GLOBAL_GENERATORS, Holdings, Snapshot
from ctorch.utils.data._order import check_repeated, digest
from ctorch.utils.data._source import Source
from ctorch.utils.data._streams import seed_streams


@dataclass(frozen=True)
class WorkerInfo:
    """Which of `num_workers` this process is, its seed, and its own copy of the dataset."""

    id: int
    num_workers: int
    seed: int
    dataset: Any


@dataclass
class Position:
    """How far the loader has got with one worker's batches. Sending it starts the worker there.

    `state` is what a new worker starts from: that after the last batch or, since a stream is read
    again up to its `digest`, that before the pass. Checkpoints hold these fields.
    """

    delivered: int = 0
    finished: bool = False
    state: Snapshot | None = None
    digest: int | None = 0


class Report:
    """Asks a worker for its state, once it has done the tasks that it was sent."""


class Reply(NamedTuple):
    """The answer to one task. `round` counts the other messages, which marks stale replies."""

    round: int
    batch: Any = None
    error: Exception | None = None
    finished: bool = False
    state: Snapshot | None = None
    digest: int = 0


_info: WorkerInfo | None = None


def get_worker_info() -> WorkerInfo | None:
    """In a loader's worker: its `id`, `num_workers`, `seed` and `dataset`. Otherwise None."""
    return _info


def serve(
    connection: socket.socket,
    source: Source,
    info: WorkerInfo,
    initialize: Callable[[int], Any] | None,
) -> None:
    """Answer the loader's tasks, in order, until it hangs up or dies."""
    global _info
    _info = info
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the loader, which ends its workers
    set_mode(Mode())
    set_num_threads(1)
    seed_streams(info.seed)
    # Sending has its own thread, so that the next batch is made while this one waits to be read.
    outbox: queue.SimpleQueue[bytes] = queue.SimpleQueue()
    threading.Thread(target=_send_all, args=(connection, outbox), daemon=True).start()
    threading.Thread(target=_exit_with_parent, daemon=True).start()

    reader, round = _Reader(source, info.id, initialize), 0
    with contextlib.suppress(EOFError, OSError):
        while True:
            message = receive(connection)
            round += isinstance(message, Position | Report)
            if isinstance(message, Position):
                reader.position = message
                continue
            try:
                outbox.put(pack(reader.answer(round, message)))
            except Exception as error:
                outbox.put(pack(Reply(round, error=_portable(error, info.id))))


class _Reader:
    """Makes a worker's batches. It takes up `position` only when it can reply with an error."""

    def __init__(self, source: Source, id: int, initialize: Callable[[int], Any] | None) -> None:
        self.position: Position | None = None
        self._source, self._id, self._initialize = source, id, initialize
        self._initial: Mapping[str, Any] | None = None
        self._holdings: Holdings | None = None
        self._stream: Iterator[Any] = iter(())
        self._digest = 0

    def answer(self, round: int, task: Any) -> Reply:
        if self.position is not None:
            self._start(self.position)
            self.position = None
        if isinstance(task, Report):
            return Reply(round, state=self._find_holdings().capture())
        if self._source.is_stream:
            for batch in self._stream:
                return Reply(round, batch, digest=self._digest)
            return Reply(round, finished=True)
        batch = self._source.load(task)
        # The search comes after a batch, as datasets make their generators on first use.
        self._holdings = self._holdings or self._find_holdings()
        return Reply(round, batch, state=self._holdings.capture_generators())

    def _start(self, position: Position) -> None:
        if self._initial is None:
            if self._initialize is not None:
                self._initialize(self._id)
            self._initial = self._find_holdings().initial
        self._holdings = None
        if position.state is not None:
            self._find_holdings().restore(position.state)
        if self._source.is_stream:
            self._digest, self._stream = 0, self._read_stream()
            for _ in range(position.delivered):
                next(self._stream, None)
            check_repeated(position.digest, self._digest)

    def _read_stream(self) -> Iterator[Any]:
        for task in self._source.stream_tasks():
            self._digest = digest(task, self._digest)
            yield self._source.load(task)

    def _find_holdings(self) -> Holdings:
        source = self._source
        roots = {**GLOBAL_GENERATORS, "dataset": source.dataset, "collate_fn": source.collate}
        return Holdings(roots, source.stateful(), self._initial)


def _portable(error: Exception, worker: int) -> Exception:
    """Make `error` picklable, replacing it if need be, and attach this process's traceback."""
    trace = "".join(traceback.format_exception(error)).rstrip()
    try:
        copy = pickle.loads(pickle.dumps(error))
    except Exception:
        copy = None
    if copy is None or isinstance(copy, StopIteration):  # which would end the loop in silence
        copy = RuntimeError(f"{type(error).__name__}: {error}")
    copy.add_note(f"Raised in DataLoader worker process {worker}:\n{trace}")
    return copy


def _send_all(connection: socket.socket, outbox: queue.SimpleQueue[bytes]) -> None:
    with contextlib.suppress(OSError):
        while True:
            connection.sendall(outbox.get())


def _exit_with_parent() -> None:
    import multiprocessing  # late: a loader without workers need not pay for it

    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)
