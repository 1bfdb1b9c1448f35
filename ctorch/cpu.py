"""The host, with the functions of `ctorch.cuda` that device-neutral code calls."""

from ctorch.dispatch.devices import DeviceLike as _DeviceLike
from ctorch.frontend.core import hardware as _hardware

__all__ = ["current_device", "device_count", "is_available", "set_device", "synchronize"]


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
