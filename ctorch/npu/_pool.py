"""Running whole inferences from any number of threads, on requests that are used again."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from ctorch import Tensor
from ctorch.dispatch.inference import Executable
from ctorch.npu._request import Request
from ctorch.npu._signature import Signature

_thread = threading.local()


class Pool:
    """Worker threads, and the requests that they share with direct callers."""

    def __init__(self, executable: Executable) -> None:
        self._executable = executable
        self._idle: list[Request] = []
        self._process = os.getpid()
        # With twice the requests that it can run, the device never waits for Python.
        workers = 2 * executable.optimal_request_count
        self.capacity = 2 * workers
        self._room = threading.Semaphore(self.capacity)
        self._workers = ThreadPoolExecutor(workers, "ctorch-npu", _mark_as_worker)

    def run(self, values: Sequence[Any], *, copy: bool = True) -> list[Tensor]:
        """One inference, on the calling thread, from the model's initial state."""
        try:
            request = self._idle.pop()
        except IndexError:
            request = Request(self._executable, Signature())
        try:
            request.reset_state()
            return request._call(values, copy=copy)
        finally:
            if len(self._idle) < self.capacity:
                self._idle.append(request)

    def enqueue(self, job: Callable[[], Any]) -> Future[Any]:
        """Give a job to the workers, however many are waiting."""
        self._check_process()
        try:
            return self._workers.submit(job)
        except RuntimeError:  # the workers end with the main thread, which others may outlive
            done: Future[Any] = Future()
            try:
                done.set_result(job())
            except Exception as error:
                done.set_exception(error)
            return done

    def submit(self, job: Callable[[], Any]) -> Future[Any]:
        """Wait until fewer than `capacity` jobs are unfinished, then `enqueue` this one."""
        if hasattr(_thread, "is_worker"):  # in a future's callback, it would wait for itself
            return self.enqueue(job)
        self._check_process()
        room = self._room
        room.acquire()
        try:
            future = self.enqueue(job)
        except BaseException:
            room.release()
            raise
        future.add_done_callback(lambda _: room.release())
        return future

    def _check_process(self) -> None:
        if os.getpid() != self._process:
            raise RuntimeError(
                "a compiled model cannot be used after a fork; start the process with "
                "multiprocessing's 'spawn' method, and compile the model in it"
            )


def _mark_as_worker() -> None:
    _thread.is_worker = True
