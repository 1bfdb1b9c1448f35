"""Putting loaded values on their devices."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

from ctorch.dispatch import DeviceUnavailableError, device
from ctorch.dispatch.devices import DeviceLike
from ctorch.frontend.tensor import Tensor

MapLocation: TypeAlias = DeviceLike | Mapping[Any, DeviceLike] | Callable[[Any, str], Any] | None


def place(tensor: Tensor, saved_on: str, map_location: MapLocation) -> Tensor:
    """The host `tensor` where `map_location` wants it, by default on the device it came from."""
    destination: DeviceLike = saved_on
    if callable(map_location):
        moved = map_location(tensor, saved_on)
        if moved is not None:
            return moved
    elif isinstance(map_location, Mapping):
        destination = {str(old): new for old, new in map_location.items()}.get(saved_on, saved_on)
    elif map_location is not None:
        destination = map_location
    try:
        return tensor.to(device(destination))
    except DeviceUnavailableError as error:
        raise DeviceUnavailableError(
            f"load: a tensor belongs on {destination}, which is not available; pass "
            f"map_location='cpu' to load it here. {error}"
        ) from None
