"""Questions and commands for a device type, which `ctorch.cuda` and `ctorch.accelerator` share."""

from __future__ import annotations

from ctorch.dispatch import Backend, bool_, device, registry
from ctorch.dispatch.devices import DeviceLike
from ctorch.frontend.defaults import HOST


def device_count(device_type: str) -> int:
    """0 if there is no plugin or no driver. The `ctorch` command, or using the device, says why."""
    try:
        return registry.backend_for(device_type).device_count()
    except Exception:
        return 0


def accelerator_type() -> str | None:
    """The first device type, by name, that is available and computes away from the host."""
    for name in registry.device_types():
        if name != HOST.type and device_count(name) and registry.backend_for(name).holds_values:
            return name
    return None


def resolve(caller: str, device_type: str, given: DeviceLike | None) -> tuple[Backend, device]:
    """The device that an index, a name or None (the current one) stands for, and its backend."""
    where = device(device_type, given) if given is None or isinstance(given, int) else device(given)
    if where.type != device_type:
        raise ValueError(f"{caller}: expected a {device_type} device, got {where}")
    key = registry.key_for(where, bool_)
    return key.backend, key.device
