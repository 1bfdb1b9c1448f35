"""CuPy's streams and events. Its current stream is ctorch's, so the two stay in order."""

from __future__ import annotations

import sys
from collections import defaultdict, deque
from typing import Any

import cupy
from cupy.cuda import Device, get_current_stream

from ctorch.dispatch import device, streams
from ctorch_cuda_cupy.runtime import faults, memory
from ctorch_cuda_cupy.runtime.arrays import Array

# Each stream has a memory pool and a cuBLAS workspace of its own, so there must not be many.
_MOST_STREAMS = 32


def _checked(is_done: bool) -> bool:
    """A program that polls in place of waiting goes on to read the results, too."""
    if is_done:
        faults.raise_pending()
    return is_done


class CudaEvent(streams.Event):
    def __init__(self, native: Any) -> None:
        self.native = native

    def is_done(self) -> bool:
        return _checked(self.native.done)

    def synchronize(self) -> None:
        self.native.synchronize()
        memory.release_finished()
        faults.raise_pending()

    def milliseconds_until(self, later: CudaEvent) -> float:
        return cupy.cuda.get_elapsed_time(self.native, later.native)


class CudaStream(streams.Stream):
    def __init__(self, native: Any, device: device) -> None:
        self.native = native
        self.device = device
        self.address = native.ptr

    def make_current(self) -> None:
        with Device(self.device.index):
            self.native.use()

    def is_done(self) -> bool:
        with Device(self.device.index):
            return _checked(self.native.done)

    def mark(self, *, timing: bool = False, blocking: bool = False) -> CudaEvent:
        with Device(self.device.index):
            event = cupy.cuda.Event(block=blocking, disable_timing=not timing)
            return CudaEvent(self.native.record(event))

    def wait_for(self, event: CudaEvent) -> None:
        with Device(self.device.index):
            self.native.wait_event(event.native)

    def keep(self, handle: Array) -> None:
        owner = handle.memory if type(handle.memory) is Array else handle
        if type(owner.memory) is not _Lent:
            owner.memory = _Lent(owner.memory)
        owner.memory.users[self.device.index, self.address] = self.native


class _Lent:
    """Memory that other streams use. The pool knows only of the stream it was allocated on."""

    def __init__(self, block: Any) -> None:
        self.block = block
        self.users: dict[tuple[int | None, int], Any] = {}

    def __del__(self, is_finalizing: Any = sys.is_finalizing) -> None:
        if not is_finalizing():
            for (index, _), stream in self.users.items():
                with Device(index):
                    memory.hold(self.block, stream)


def block_of(owner: Array) -> Any:
    """What keeps an array's own memory valid, whether or not other streams use it."""
    return owner.memory.block if type(owner.memory) is _Lent else owner.memory


class CudaStreams(streams.Streams):
    def __init__(self) -> None:
        self._made: defaultdict[tuple[device, int], deque[CudaStream]] = defaultdict(deque)

    def create(self, device: device, priority: int) -> CudaStream:
        made = self._made[device, priority]
        if len(made) < _MOST_STREAMS:
            with Device(device.index):
                native = cupy.cuda.Stream(non_blocking=True, priority=priority)
            made.appendleft(CudaStream(native, device))
        else:
            made.rotate()
        return made[0]

    def current(self, device: device) -> CudaStream:
        return CudaStream(get_current_stream(device.index), device)

    def default(self, device: device) -> CudaStream:
        return CudaStream(cupy.cuda.Stream.null, device)
