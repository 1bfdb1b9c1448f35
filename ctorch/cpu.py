"""The host, with the functions of `ctorch.cuda` that device-neutral code calls."""

from ctorch.dispatch.devices import DeviceLike as _DeviceLike
from ctorch.frontend.core import hardware as _hardware
from ctorch.profiler import track_memory as _track_memory
from ctorch.profiler._blocks import Coverage as _Coverage
from ctorch.profiler._blocks import live_blocks as _live_blocks

__all__ = [
    "current_device",
    "device_count",
    "is_available",
    "max_memory_allocated",
    "memory_allocated",
    "reset_peak_memory_stats",
    "set_device",
    "synchronize",
]


def is_available() -> bool:
    """True, because there is always a host."""
    return True


def device_count() -> int:
    """1, however many cores the host has."""
    return 1


def current_device() -> str:
    """The host's name, "cpu"."""
    return "cpu"


def set_device(device: _DeviceLike) -> None:
    """Do nothing, because there is only one host."""


def synchronize(device: _DeviceLike | None = None) -> None:
    """Wait for the ops that have been called so far."""
    _hardware.catch_up()


def memory_allocated(device: _DeviceLike | None = None) -> int:
    """The bytes that tensors and graphs hold. Each call searches all of Python's objects."""
    _hardware.resolve("memory_allocated", "cpu", device or "cpu")
    return sum(map(_Coverage().add, (block for block in _live_blocks() if block.device == "cpu")))


def max_memory_allocated(device: _DeviceLike | None = None) -> int:
    """The most that `memory_allocated` has been in the latest `profiler.track_memory` block."""
    _hardware.resolve("max_memory_allocated", "cpu", device or "cpu")
    if _track_memory.latest is None:
        raise _untracked("max_memory_allocated")
    return _track_memory.latest.peak()


def reset_peak_memory_stats(device: _DeviceLike | None = None) -> None:
    """Start the peak of the running `profiler.track_memory` block again from the present use."""
    _hardware.resolve("reset_peak_memory_stats", "cpu", device or "cpu")
    if _track_memory.latest is None or not _track_memory.latest.is_running:
        raise _untracked("reset_peak_memory_stats")
    _track_memory.latest.reset_peak()


def _untracked(caller: str) -> RuntimeError:
    return RuntimeError(
        f"{caller}: following the host's peak slows each op, so it is off; run the code inside "
        "`with ctorch.profiler.track_memory():`"
    )
