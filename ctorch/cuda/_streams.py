"""Streams and events, with PyTorch's names, over those of the backend."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Self

from ctorch.dispatch import device as Device
from ctorch.dispatch import streams
from ctorch.dispatch.devices import DeviceLike
from ctorch.frontend.autograd.streams import note_leaving
from ctorch.frontend.core import hardware

TYPE = "cuda"


@contextmanager
def device(device: DeviceLike | None) -> Iterator[None]:
    """Make "cuda" stand for `device` in a `with` block, unless it is None or negative."""
    if device is None or (isinstance(device, int) and device < 0):
        yield
        return
    backend, where = hardware.resolve("device", TYPE, device)
    before = Device(TYPE, backend.current_index())
    backend.set_current(where)
    try:
        yield
    finally:
        backend.set_current(before)


class Stream:
    """A queue of work that runs beside the others. In a `with` block, it is the current one.

    It belongs to `device`, by default the current one. Work of a lower `priority` goes first.
    """

    def __init__(self, device: DeviceLike | None = None, priority: int = 0) -> None:
        available, where = hardware.streams_of("Stream", TYPE, device)
        self._own = available.create(where, priority)
        self._entered: list[AbstractContextManager[None]] = []

    @classmethod
    def _over(cls, queue: streams.Stream) -> Self:
        made = cls.__new__(cls)
        made._own, made._entered = queue, []
        return made

    @property
    def _queue(self) -> streams.Stream:
        hardware.catch_up()
        return self._own

    @property
    def device(self) -> Device:
        """The device that its work runs on."""
        return self._own.device

    @property
    def cuda_stream(self) -> int:
        """The `cudaStream_t`, for other libraries."""
        return self._queue.address

    def query(self) -> bool:
        """Whether all its work has ended. This never waits."""
        return self._queue.is_done()

    def synchronize(self) -> None:
        """Wait for all its work."""
        self._queue.mark().synchronize()

    def record_event(self, event: Event | None = None) -> Event:
        """Record `event`, or a new one, after the work queued so far."""
        event = Event() if event is None else event
        event.record(self)
        return event

    def wait_event(self, event: Event) -> None:
        """Hold later work back until `event` is done. The host goes on."""
        event.wait(self)

    def wait_stream(self, stream: Stream) -> None:
        """Hold later work back until the work now queued on `stream` has ended."""
        self.wait_event(stream.record_event())

    def __enter__(self) -> Self:
        self._entered.append(stream(self))
        self._entered[-1].__enter__()
        return self

    def __exit__(self, *exception: object) -> None:
        self._entered.pop().__exit__(None, None, None)

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, self.cuda_stream

    def __eq__(self, other: object) -> bool:
        same_device = isinstance(other, Stream) and other.device is self.device
        return same_device and other.cuda_stream == self.cuda_stream  # type: ignore[attr-defined]

    def __hash__(self) -> int:
        return hash((self.device, self.cuda_stream))

    def __repr__(self) -> str:
        return f"<ctorch.cuda.Stream device={self.device} cuda_stream={self.cuda_stream:#x}>"


class Event:
    """A point in a stream's work, to wait for or to time. Until it is recorded, it is done.

    `elapsed_time` needs `enable_timing` on both events. With `blocking`, a thread that waits for it
    sleeps instead of spinning. `interprocess` is refused.
    """

    def __init__(
        self, enable_timing: bool = False, blocking: bool = False, interprocess: bool = False
    ) -> None:
        if interprocess:
            raise NotImplementedError("Event: events cannot be shared between processes")
        self._options = {"timing": enable_timing, "blocking": blocking}
        self._mark: streams.Event | None = None

    def record(self, stream: Stream | None = None) -> None:
        """Stand for the work queued so far on `stream`, by default the current one."""
        self._mark = (stream or current_stream())._queue.mark(**self._options)

    def wait(self, stream: Stream | None = None) -> None:
        """Hold the later work of `stream`, by default the current one, back until this is done."""
        if self._mark is not None:
            (stream or current_stream())._queue.wait_for(self._mark)

    def query(self) -> bool:
        """Whether its work has ended. This never waits."""
        return self._mark is None or self._mark.is_done()

    def synchronize(self) -> None:
        """Wait for its work."""
        if self._mark is not None:
            self._mark.synchronize()

    def elapsed_time(self, end_event: Event) -> float:
        """The milliseconds from this event to `end_event`."""
        if not (self._options["timing"] and end_event._options["timing"]):
            raise ValueError("elapsed_time: make both events with enable_timing=True")
        if self._mark is None or end_event._mark is None:
            raise ValueError("elapsed_time: record both events first")
        if not (self.query() and end_event.query()):
            raise RuntimeError("elapsed_time: both events must be done; synchronize() first")
        return self._mark.milliseconds_until(end_event._mark)


def current_stream(device: DeviceLike | None = None) -> Stream:
    """The stream that this thread's work on `device` joins."""
    available, where = hardware.streams_of("current_stream", TYPE, device)
    return Stream._over(available.current(where))


def default_stream(device: DeviceLike | None = None) -> Stream:
    """The stream that is current until another is made so."""
    available, where = hardware.streams_of("default_stream", TYPE, device)
    return Stream._over(available.default(where))


def set_stream(stream: Stream) -> None:
    """Make `stream` this thread's current one on its device."""
    note_leaving(current_stream(stream.device)._queue)
    stream._queue.make_current()


@contextmanager
def stream(stream: Stream | None) -> Iterator[None]:
    """Make `stream` and its device current in a `with` block. None changes nothing."""
    if stream is None:
        yield
        return
    before = current_stream(stream.device)
    with device(stream.device):
        set_stream(stream)
        try:
            yield
        finally:
            set_stream(before)
