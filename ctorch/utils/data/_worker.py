"""The code that runs in a loader's worker process."""

from __future__ import annotations

import contextlib
import itertools
import os
import pickle
import queue
import signal
import socket
import threading
import traceback
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from ctorch.dispatch.registry import set_num_threads
from ctorch.frontend.core.modes import Mode, set_mode
from ctorch.utils.data._channel import pack, receive
from ctorch.utils.data._source import Source
from ctorch.utils.data._streams import Streams, capture_streams, restore_streams, seed_streams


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

    Checkpoints hold these fields, so a new one needs a default.
    """

    delivered: int = 0
    finished: bool = False
    streams: Streams | None = None


class Reply(NamedTuple):
    """The answer to one task. `round` counts the positions received, which marks stale replies."""

    round: int
    batch: Any = None
    error: Exception | None = None
    finished: bool = False
    streams: Streams | None = None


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

    round = 0
    stream: Iterator[Any] | None = None
    with contextlib.suppress(EOFError, OSError):
        while True:
            message = receive(connection)
            if isinstance(message, Position):
                round, position, started = round + 1, message, False
                continue
            try:
                if not started:
                    if initialize is not None:
                        initialize(info.id)
                    initialize = None
                    stream, started = _start(source, position), True
                outbox.put(pack(_answer(round, source, stream, message)))
            except Exception as error:
                outbox.put(pack(Reply(round, error=_portable(error, info.id))))


def _start(source: Source, position: Position) -> Iterator[Any] | None:
    if position.streams is not None:
        restore_streams(position.streams)
    if not source.is_stream:
        return None
    batches = (source.load(task) for task in source.stream_tasks())
    return itertools.islice(batches, position.delivered, None)


def _answer(round: int, source: Source, stream: Iterator[Any] | None, task: Any) -> Reply:
    if stream is None:
        return Reply(round, source.load(task), streams=capture_streams())
    # A stream resumes by running again from its start, so only its end reports the random streams.
    for batch in stream:
        return Reply(round, batch)
    return Reply(round, finished=True, streams=capture_streams())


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
