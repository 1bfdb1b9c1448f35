"""Random state: a key and a count of draws, both tensors on the device that draws."""

from __future__ import annotations

import os
import struct
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from ctorch.dispatch import device, int64, uint8
from ctorch.dispatch.devices import DeviceLike
from ctorch.dispatch.forking import at_fork, hold_across_fork
from ctorch.dispatch.registry import change_listeners, key_for, plugins_for
from ctorch.frontend.calling.calls import call
from ctorch.frontend.calling.promotion import number_as
from ctorch.frontend.calling.schema import Operation
from ctorch.frontend.core import handles
from ctorch.frontend.core.defaults import HOST
from ctorch.frontend.core.foreign import type_name
from ctorch.frontend.core.modes import capturing, uncaptured

if TYPE_CHECKING:
    from ctorch.frontend.tensor import Tensor

_STATE = struct.Struct("<3q")  # the key's two words, then the counter

draw_lock = threading.RLock()

# Each enclosing `vmap` sees the counter of every draw, outermost first, and may batch it.
counter_hooks: ContextVar[tuple[Callable[[Tensor], Tensor], ...]] = ContextVar(
    "ctorch_counter_hooks", default=()
)


class Generator:
    """A repeatable stream of random numbers. Draw number n depends only on the seed and n."""

    def __init__(self, device: DeviceLike = HOST) -> None:
        self._device = _as_device(device)
        self._words: tuple[int, ...] = (0, 0, 0)
        # Made by the first draw, so that seeding loads no plugin; from then on updated in place.
        self._tensors: tuple[Tensor, Tensor] | None = None
        if capturing.get():  # a plan makes this generator anew in every run
            self._tensors = self._upload()

    @property
    def device(self) -> device:
        """Where it draws."""
        return self._device

    def manual_seed(self, seed: int) -> Self:
        """Start the stream of `seed` from its beginning."""
        seed = int(seed)
        if not -(1 << 63) <= seed < 1 << 64:
            raise ValueError(f"manual_seed: {seed} does not fit in 64 bits")
        return self._assign((int(number_as(int64, seed)), 0, 0))

    def seed(self) -> int:
        """Seed from the operating system's entropy, and return that seed."""
        return self.manual_seed(_entropy()).initial_seed()

    def initial_seed(self) -> int:
        """The seed of this stream."""
        return self._read()[0] % (1 << 64)

    def get_state(self) -> Tensor:
        """The key and the position in the stream, as 24 bytes in a host tensor."""
        return handles.Tensor._from_data(np.frombuffer(_STATE.pack(*self._read()), np.uint8))

    def set_state(self, new_state: Tensor) -> Self:
        """Go back to what `get_state` returned."""
        if not isinstance(new_state, handles.Tensor) or new_state.dtype is not uint8:
            raise TypeError("set_state: expected the uint8 tensor that get_state() returned")
        if new_state.shape != (_STATE.size,):
            raise RuntimeError(
                f"set_state: a ctorch generator's state has {_STATE.size} bytes, and this has "
                f"{new_state.numel()}. PyTorch's states do not carry over; use manual_seed()"
            )
        return self._assign(_STATE.unpack(bytes(new_state.tolist())))

    @classmethod
    def _from_key(cls, key: Tensor) -> Self:
        """The stream of an explicit key from its beginning. No value is read from the device."""
        generator = cls(key.device)
        generator._tensors = key.clone(), key.new_zeros(())
        return generator

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._device,), _STATE.pack(*self._read())

    def __setstate__(self, state: bytes) -> None:
        self._assign(_STATE.unpack(state))  # files hold these, the bytes of `get_state`

    def _read(self) -> tuple[int, ...]:
        if self._tensors is None:
            return self._words
        key, counter = self._tensors
        return (*key.tolist(), int(counter))

    def _assign(self, words: tuple[int, ...]) -> Self:
        with draw_lock:
            state = self._state() if capturing.get() else self._tensors
            self._words = words
            if state is not None:
                for held, new in zip(state, self._upload(), strict=True):
                    held.copy_(new)
        return self

    def _state(self) -> tuple[Tensor, Tensor]:
        """The key and the counter, on the device."""
        if self._tensors is None:
            with uncaptured():
                self._tensors = self._upload()
        return self._tensors

    def _upload(self) -> tuple[Tensor, Tensor]:
        make = handles.Tensor._from_data
        return make(self._words[:2], int64, self._device), make(self._words[2], int64, self._device)

    def _draw(self, op: Operation, operands: tuple[Tensor, ...], *attributes: Any) -> Any:
        """Run a random op, whose last operands are `key, counter`, and move on to the next draw."""
        with draw_lock:
            key, counter = self._tensors or self._state()
            given = counter
            for hook in counter_hooks.get():
                given = hook(given)
            result = call(op, *operands, key, given, *attributes)
            counter.add_(1)
        return result


_as_device = device


def _entropy() -> int:
    return int.from_bytes(os.urandom(8), "little")


default_generator = Generator()
"""The generator of draws on the CPU that name none. `manual_seed` seeds it."""
_process_seed = default_generator.seed()
_defaults = {HOST: default_generator}


def _forget_unplugged_devices() -> None:
    """A generator's state lives on its device, and goes when the plugin does."""
    for where in [where for where in _defaults if where is not HOST]:
        if not any(plugin.backend for plugin in plugins_for(where.type)):
            del _defaults[where]


def _forget_other_devices() -> None:
    """A forked child, such as a loader's worker, cannot reach its parent's devices to seed them."""
    for where in _defaults.keys() - {HOST}:
        del _defaults[where]


change_listeners.append(_forget_unplugged_devices)
at_fork(after_in_child=_forget_other_devices)


def default_generators() -> dict[device, Generator]:
    """The default generator of each device that has drawn so far, and the host's."""
    return dict(_defaults)


def generator_for(caller: str, where: device, generator: Generator | None) -> Generator:
    """`generator`, checked against the device; by default that device's own."""
    key = key_for(where, int64)
    where = key.device
    if generator is None:
        if not key.backend.holds_values:  # it has no state that could be saved or restored
            return Generator(where)
        if where not in _defaults:
            with uncaptured():
                _defaults.setdefault(where, Generator(where).manual_seed(_process_seed))
        return _defaults[where]
    if not isinstance(generator, Generator):
        raise TypeError(f"{caller}: expected a ctorch.Generator, got {type_name(generator)}")
    if key_for(generator.device, int64).device is not where:
        raise RuntimeError(
            f"{caller}: the generator is on {generator.device} but the tensor is on {where}; "
            f"make one with Generator(device='{where}')"
        )
    return generator


def manual_seed(seed: int) -> Generator:
    """Seed every device's default generator with the integer `seed`, and return the host's."""
    global _process_seed
    for generator in default_generators().values():
        generator.manual_seed(seed)
    _process_seed = int(seed)
    return default_generator


def seed() -> int:
    """Seed every default generator from the operating system's entropy, and return that seed."""
    return manual_seed(_entropy()).initial_seed()


def initial_seed() -> int:
    """The seed of the host's default generator."""
    return default_generator.initial_seed()


def get_rng_state() -> Tensor:
    """The state of the host's default generator."""
    return default_generator.get_state()


def set_rng_state(new_state: Tensor) -> None:
    """Give the host's default generator `new_state`, a tensor from `get_rng_state`."""
    default_generator.set_state(new_state)


@contextmanager
def fork_rng(
    devices: Iterable[DeviceLike | int] | None = None,
    enabled: bool = True,
    *,
    device_type: str | None = None,
) -> Iterator[None]:
    """Put the default generators back as they were when the block ends.

    The host's always is. Of the others, only those of `devices` and of `device_type` are, if these
    are given. With `enabled=False`, nothing is put back.
    """
    global _process_seed
    chosen = None if devices is None else [_named(each) for each in devices]

    def is_forked(where: device) -> bool:
        is_listed = chosen is None or where in chosen or where.index in chosen
        return where is HOST or (is_listed and device_type in (None, where.type))

    first_seed = _process_seed
    states = {where: each._read() for where, each in default_generators().items()}
    try:
        yield
    finally:
        if enabled:
            _process_seed = first_seed
            for where, generator in default_generators().items():
                if is_forked(where):
                    first = states.get(where) or Generator().manual_seed(first_seed)._read()
                    generator._assign(first)


def _named(where: DeviceLike | int) -> device | int:
    """An index as it is, and any other name of a device in full."""
    return where if isinstance(where, int) else key_for(device(where), int64).device


hold_across_fork(draw_lock)
