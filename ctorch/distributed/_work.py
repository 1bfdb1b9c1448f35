"""Communication that goes on in the background."""

from __future__ import annotations

import threading
from collections.abc import Callable
from datetime import timedelta
from typing import Any


class Work:
    """An operation in progress. Its tensors must be left alone until `wait()` has returned.

    `isend`, `irecv` and the collectives with `async_op` return one. The transfer runs on a
    background thread, which calls no ops. Whatever copies its results into tensors runs on the
    thread that waits, and so in order with that thread's stream and plans.
    """

    def __init__(
        self, transfer: Callable[[], Any] | None = None, finish: Callable[[], None] | None = None
    ) -> None:
        self._transfer, self._finish = transfer, finish
        self._result: Any = None
        self._error: BaseException | None = None
        self._is_collected = False  # whether the caller has had the results or the error
        self._transferred = threading.Event()
        self._finishing = threading.Lock()
        if transfer is None:
            self._transferred.set()

    def wait(self, timeout: timedelta | None = None) -> bool:
        """Return True once the results are in their tensors, or raise the operation's error.

        After a nonzero `timeout` it raises too, while the operation goes on.
        """
        seconds = timeout.total_seconds() if timeout else None
        if not self._transferred.wait(seconds):
            raise RuntimeError(f"wait: timed out after {seconds:g} seconds; wait again to go on")
        with self._finishing:
            finish, self._finish, self._is_collected = self._finish, None, True
            self._join()
            if finish is not None:
                finish()
        return True

    def is_completed(self) -> bool:
        """Whether the results are there. This never waits, and raises the operation's error."""
        return self._transferred.is_set() and self.wait()

    def _source_rank(self) -> int:
        """The rank whose message `irecv` got."""
        self.wait()
        return self._result

    def _run(self) -> None:
        transfer, self._transfer = self._transfer, None
        try:
            self._result = transfer and transfer()
        except BaseException as error:
            self._error = error
        self._transferred.set()

    def _join(self) -> None:
        """Wait for the transfer alone, and raise its error."""
        self._transferred.wait()
        if self._error is not None:
            raise self._error
