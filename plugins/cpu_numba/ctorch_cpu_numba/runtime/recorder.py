"""Diverting one thread's launches to a listener, instead of running them."""

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Protocol

import numpy as np

from .layout import Recorder


class Listener(Protocol):
    def allocated(self, array: np.ndarray) -> None: ...

    def checked(self, flag: np.ndarray) -> None: ...

    def launcher_for(self, job: np.ndarray) -> Callable[..., None]: ...


class UnrecordableError(Exception):
    """A kernel has work to do that no launch can."""


listener: Listener | None = None
record = np.zeros(2, np.uint64)  # which every launch reads
_lock = threading.Lock()
os.register_at_fork(
    before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
)


def is_on() -> bool:
    return listener is not None and int(record[Recorder.THREAD]) == threading.get_ident()


@contextmanager
def recording(to: Listener) -> Iterator[None]:
    global listener
    with _lock:
        callback, listener = to.launcher_for, to
        record[[Recorder.CALLBACK, Recorder.THREAD]] = id(callback), threading.get_ident()
        try:
            yield
        finally:
            record[Recorder.THREAD], listener = 0, None
