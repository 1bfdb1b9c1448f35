"""Recording, in which one thread's launches go to a listener and do not run."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Protocol

import numpy as np

from ctorch.dispatch.forking import hold_across_fork

from .layout import Recorder


class Listener(Protocol):
    """A listener is told of each allocation, data check, kept copy and launch of a kernel."""

    def allocated(self, array: np.ndarray) -> None: ...

    def checked(self, flag: np.ndarray) -> None: ...

    def expects_copy(self, weight: np.ndarray) -> bool: ...

    def copy_of(self, weight: np.ndarray, packer: Any, replaces: bool) -> np.ndarray | None: ...

    def launcher_for(self, job: np.ndarray) -> Callable[..., None]: ...


class UnrecordableError(Exception):
    """A kernel cannot be recorded, because part of its work is not a launch."""


listener: Listener | None = None
record = np.zeros(2, np.uint64)  # Every launch reads this to learn whether it is being recorded.
_lock = threading.Lock()
hold_across_fork(_lock)


def is_on() -> bool:
    """Return whether the calling thread is being recorded."""
    return listener is not None and int(record[Recorder.THREAD]) == threading.get_ident()


@contextmanager
def recording(to: Listener) -> Iterator[None]:
    """Send this thread's launches to the listener `to`. One thread records at a time."""
    global listener
    with _lock:
        callback, listener = to.launcher_for, to
        record[[Recorder.CALLBACK, Recorder.THREAD]] = id(callback), threading.get_ident()
        try:
            yield
        finally:
            record[Recorder.THREAD], listener = 0, None
