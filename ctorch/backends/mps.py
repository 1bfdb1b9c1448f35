"""The device type "mps", which scripts ask about when they choose a device."""

from ctorch.frontend.core import hardware as _hardware

__all__ = ["is_available"]


def is_available() -> bool:
    """Whether a plugin serves "mps" and finds a device."""
    return _hardware.device_count("mps") > 0
