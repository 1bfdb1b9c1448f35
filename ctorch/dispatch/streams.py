"""Queues of work, for the backends of devices that run behind the host."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import Any

from ctorch.dispatch.devices import device


class Event(ABC):
    """A point in a stream's work."""

    @abstractmethod
    def is_done(self) -> bool:
        """Whether the work before this point has ended. This never waits."""

    @abstractmethod
    def synchronize(self) -> None:
        """Wait until `is_done`, and raise any error that the work has deferred."""

    @abstractmethod
    def milliseconds_until(self, later: Any) -> float:
        """The time between two finished events that were marked with `timing`."""


class Stream(ABC):
    """Work on one device that runs in order. Kernels join their thread's current stream."""

    device: device
    address: int  # the vendor's own name for it, which is equal for equal streams

    @abstractmethod
    def make_current(self) -> None:
        """Have this thread's later work on the stream's device join this stream."""

    @abstractmethod
    def is_done(self) -> bool:
        """Whether all its work has ended. This never waits."""

    @abstractmethod
    def mark(self, *, timing: bool = False, blocking: bool = False) -> Event:
        """The point after the work queued so far. Waiting for a `blocking` one does not spin."""

    @abstractmethod
    def wait_for(self, event: Any) -> None:
        """Hold this stream's later work back until the `Event` is done. The host goes on."""

    @abstractmethod
    def keep(self, handle: Any) -> None:
        """Once the handle's memory is freed, reuse it only after this stream's work until then."""


class Streams(ABC):
    """The streams of a device type."""

    @abstractmethod
    def create(self, device: device, priority: int) -> Stream:
        """A stream that runs beside the default one. A lower `priority` goes first."""

    @abstractmethod
    def current(self, device: device) -> Stream:
        """The stream that this thread's work on `device` joins."""

    @abstractmethod
    def default(self, device: device) -> Stream:
        """The stream that is current until another is made so."""
