"""Device and pinned memory from CuPy's pools, and what must outlive queued work."""

from __future__ import annotations

import threading
from collections import defaultdict, deque
from collections.abc import Callable
from math import prod
from typing import Any

import cupy
import numpy as np
from cupy.cuda import Device, Event, get_allocator, runtime

from ctorch.dispatch import HostArray, MemoryUse, OutOfMemoryError, Shape

# A pool cuts up any free block, and cannot give one back while a piece of it is in use. So small
# arrays have a pool of their own, or a loss that is kept could hold on to gigabytes.
MOST_SMALL_BYTES = 1 << 20
_pool, _small_pool = cupy.get_default_memory_pool(), cupy.cuda.MemoryPool()
_default_allocator = _pool.malloc
# By device; a device that has never allocated is in neither.
_peak_allocated: defaultdict[int, int] = defaultdict(int)
_peak_reserved: defaultdict[int, int] = defaultdict(int)

_held: deque[tuple[Any, object]] = deque()
_releasing = threading.Lock()
# Held while a graph is captured, when waiting for the whole device is an error in every thread.
capture_lock = threading.RLock()


def allocate_with(allocator: Callable[[int], Any], nbytes: int) -> Any:
    """`allocator(nbytes)`, except that the small pool stands in for CuPy's default one."""
    is_small = nbytes <= MOST_SMALL_BYTES and allocator == _default_allocator
    return _small_pool.malloc(nbytes) if is_small else allocator(nbytes)


def allocate(nbytes: int, device: int) -> Any:
    """A `MemoryPointer` on `device`, which is the current one, for use on the current stream."""
    allocator = get_allocator()
    try:  # `allocate_with` and `_used_bytes` are written out, since nearly every op comes here
        if nbytes <= MOST_SMALL_BYTES and allocator == _default_allocator:
            block = _small_pool.malloc(nbytes)
        else:
            block = allocator(nbytes)
    except (MemoryError, OverflowError):
        block = _allocate_after_waiting(nbytes)
    if (used := _pool.used_bytes() + _small_pool.used_bytes()) > _peak_allocated[device]:
        _peak_allocated[device] = used
    return block


def _allocate_after_waiting(nbytes: int) -> Any:
    for event, _ in list(_held):
        event.synchronize()
    release_finished()
    free_unused_blocks()
    try:
        return allocate_with(get_allocator(), nbytes)
    except (MemoryError, OverflowError):
        now, gib = use(), 1 << 30
        raise OutOfMemoryError(
            f"CUDA out of memory: cannot allocate {nbytes / gib:.2f} GiB on "
            f"cuda:{runtime.getDevice()}, where tensors occupy {now.allocated / gib:.2f} of "
            f"{now.total / gib:.2f} GiB and {now.free / gib:.2f} are free. Use a smaller batch, "
            "autocast or checkpointing, or delete tensors and try again"
        ) from None


def _used_bytes() -> int:
    return _pool.used_bytes() + _small_pool.used_bytes()


def free_unused_blocks() -> None:
    use()  # the pools shrink here, so this is where their peak must be noted
    _pool.free_all_blocks()
    _small_pool.free_all_blocks()


def synchronize(device: int) -> None:
    """Wait for all the streams of `device`."""
    with capture_lock:
        Device(device).synchronize()


def empty_pinned(shape: Shape, dtype: np.dtype[Any]) -> HostArray:
    count = prod(shape)
    if not count:
        return np.empty(shape, dtype)
    release_finished()
    block = cupy.cuda.alloc_pinned_memory(count * dtype.itemsize)
    return np.frombuffer(block, dtype, count).reshape(shape)


def hold(anything: object, stream: Any) -> None:
    """Keep `anything` alive until the work now on `stream`, of the current device, has ended."""
    _held.append((stream.record(Event(disable_timing=True)), anything))
    release_finished()


def release_finished() -> None:
    # Letting go runs destructors, which may come back here.
    if _releasing.acquire(blocking=False):
        try:
            while _held and _held[0][0].done:
                _held.popleft()
        finally:
            _releasing.release()


def use() -> MemoryUse:
    """Of the current device."""
    device, allocated = runtime.getDevice(), _used_bytes()
    reserved = _pool.total_bytes() + _small_pool.total_bytes()
    _peak_allocated[device] = peak_allocated = max(_peak_allocated[device], allocated)
    _peak_reserved[device] = peak_reserved = max(_peak_reserved[device], reserved, peak_allocated)
    return MemoryUse(allocated, peak_allocated, reserved, peak_reserved, *runtime.memGetInfo())


def reset_peaks() -> None:
    _peak_allocated[runtime.getDevice()] = _peak_reserved[runtime.getDevice()] = 0
    use()


def devices_in_use() -> list[int]:
    """Touching any other would cost it a context, of hundreds of megabytes."""
    return list(_peak_allocated)


def empty_cache() -> None:
    release_finished()
    for index in devices_in_use():
        with Device(index):
            free_unused_blocks()
    cupy.get_default_pinned_memory_pool().free_all_blocks()
