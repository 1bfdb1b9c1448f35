"""Errors that kernels find in their values, raised when the host next waits for a device.

A kernel notes its fault straight in pinned host memory, so looking for one costs no transfer.
"""

from __future__ import annotations

import atexit
from functools import cache

import numpy as np
from cupy.cuda import PinnedMemory, PinnedMemoryPointer, runtime

from ctorch.dispatch import HostArray
from ctorch_cuda_cupy.runtime import memory

_kinds: dict[int, Fault] = {}


class Fault:
    """An error that kernels can report. `message` may name `{value}` and `{size}`."""

    def __init__(self, kind: type[Exception], message: str) -> None:
        self.kind = kind
        self.message = message
        self.number = len(_kinds) + 1
        _kinds[self.number] = self


@cache
def record() -> HostArray:
    """The first fault's number (0 for none), value and size. Every device can write to it."""
    block = PinnedMemory(3 * 8, runtime.hostAllocPortable | runtime.hostAllocMapped)
    words = np.frombuffer(PinnedMemoryPointer(block, 0), np.int64)
    words[:] = 0
    atexit.register(raise_pending)  # another library may have read the results, with no wait here
    return words


def raise_pending() -> None:
    words = record()
    if not words[0]:
        return
    for index in memory.devices_in_use():  # so that no running kernel reports it again
        memory.synchronize(index)
    number, value, size = words.tolist()
    words[0] = 0
    fault = _kinds[number]
    raise fault.kind(
        fault.message.format(value=value, size=size)
        + ". The GPU met this in an earlier call. The built-in optimizers have changed nothing "
        "since then, but other results, gradients included, are unreliable. Run on the CPU to "
        "find the line"
    )
