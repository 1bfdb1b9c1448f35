"""How much device memory is in use. Without a GPU it is none, since scripts log it regardless."""

from __future__ import annotations

from ctorch.cuda._streams import TYPE
from ctorch.dispatch.contract import MemoryUse
from ctorch.dispatch.devices import DeviceLike
from ctorch.frontend.core import hardware


def memory_allocated(device: DeviceLike | None = None) -> int:
    """The bytes that tensors and workspaces occupy."""
    return _use("memory_allocated", device).allocated if hardware.device_count(TYPE) else 0


def max_memory_allocated(device: DeviceLike | None = None) -> int:
    """The most that `memory_allocated` has been since `reset_peak_memory_stats`."""
    return _use("max_memory_allocated", device).peak_allocated if hardware.device_count(TYPE) else 0


def memory_reserved(device: DeviceLike | None = None) -> int:
    """The bytes taken from the driver, in use or kept for reuse."""
    return _use("memory_reserved", device).reserved if hardware.device_count(TYPE) else 0


def max_memory_reserved(device: DeviceLike | None = None) -> int:
    """The most that `memory_reserved` has been since `reset_peak_memory_stats`."""
    return _use("max_memory_reserved", device).peak_reserved if hardware.device_count(TYPE) else 0


def mem_get_info(device: DeviceLike | None = None) -> tuple[int, int]:
    """The device's free and total bytes, counting every process."""
    use = _use("mem_get_info", device)
    return use.free, use.total


def memory_stats(device: DeviceLike | None = None) -> dict[str, int]:
    """The allocated and reserved bytes, now and at their peak, under PyTorch's keys."""
    use = _use("memory_stats", device)
    return {
        "allocated_bytes.all.current": use.allocated,
        "allocated_bytes.all.peak": use.peak_allocated,
        "reserved_bytes.all.current": use.reserved,
        "reserved_bytes.all.peak": use.peak_reserved,
    }


def reset_peak_memory_stats(device: DeviceLike | None = None) -> None:
    """Start the peaks again from the present use."""
    backend, where = hardware.resolve("reset_peak_memory_stats", TYPE, device)
    backend.reset_memory_peaks(where)


def _use(caller: str, device: DeviceLike | None) -> MemoryUse:
    backend, where = hardware.resolve(caller, TYPE, device)
    return backend.memory_use(where)
