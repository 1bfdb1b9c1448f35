"""The states of the CUDA devices' default generators."""

from __future__ import annotations

from collections.abc import Iterable

from ctorch.dispatch.devices import DeviceLike
from ctorch.frontend.core import hardware
from ctorch.frontend.ops.random.generator import Generator, generator_for
from ctorch.frontend.tensor import Tensor

__all__ = ["get_rng_state", "get_rng_state_all", "set_rng_state", "set_rng_state_all"]


def _generator(caller: str, device: DeviceLike) -> Generator:
    return generator_for(caller, hardware.resolve(caller, "cuda", device)[1], None)


def get_rng_state(device: DeviceLike = "cuda") -> Tensor:
    """The state of the default generator of `device`."""
    return _generator("get_rng_state", device).get_state()


def set_rng_state(new_state: Tensor, device: DeviceLike = "cuda") -> None:
    """Give the default generator of `device` a state from `get_rng_state`."""
    _generator("set_rng_state", device).set_state(new_state)


def get_rng_state_all() -> list[Tensor]:
    """The state of each device's default generator."""
    return [get_rng_state(index) for index in range(hardware.device_count("cuda"))]


def set_rng_state_all(new_states: Iterable[Tensor]) -> None:
    """Restore what `get_rng_state_all` returned."""
    for index, state in enumerate(new_states):
        set_rng_state(state, index)
