"""The available device type other than the host; if there are several, the first by name."""

from __future__ import annotations

from ctorch.dispatch import Backend, DeviceUnavailableError
from ctorch.dispatch import device as _Device
from ctorch.dispatch.devices import DeviceLike
from ctorch.frontend.core import hardware

__all__ = [
    "current_accelerator",
    "current_device_index",
    "device_count",
    "empty_cache",
    "is_available",
    "set_device_index",
    "synchronize",
]


def is_available() -> bool:
    """Whether there is an accelerator."""
    return hardware.accelerator_type() is not None


def current_accelerator(check_available: bool = False) -> _Device | None:
    """The accelerator, or None. Its availability is checked whatever `check_available` is."""
    name = hardware.accelerator_type()
    return None if name is None else _Device(name)


def device_count() -> int:
    """How many devices of the accelerator's type there are."""
    name = hardware.accelerator_type()
    return 0 if name is None else hardware.device_count(name)


def current_device_index() -> int:
    """The index that the accelerator's bare name stands for."""
    return _resolve("current_device_index", None)[1].index or 0


def set_device_index(device: DeviceLike | int, /) -> None:
    """Make the accelerator's bare name stand for `device`."""
    backend, where = _resolve("set_device_index", device)
    backend.set_current(where)


def synchronize(device: DeviceLike | int | None = None, /) -> None:
    """Wait for the work queued on `device`, by default the current one."""
    backend, where = _resolve("synchronize", device)
    backend.synchronize(where)


def empty_cache() -> None:
    """Give the memory that the accelerator's plugin keeps for reuse back to the driver."""
    if is_available():
        _resolve("empty_cache", None)[0].empty_cache()


def _resolve(caller: str, given: DeviceLike | int | None) -> tuple[Backend, _Device]:
    name = hardware.accelerator_type()
    if name is None:
        raise DeviceUnavailableError(
            f"{caller}: no accelerator is available; the `ctorch` command lists the devices"
        )
    return hardware.resolve(caller, name, given)
