"""Questions and commands for a device type, which `ctorch.cuda` and `ctorch.accelerator` share."""

from __future__ import annotations

import importlib
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType

from ctorch.dispatch import Backend, bool_, device, preferences, registry
from ctorch.dispatch.devices import DeviceLike
from ctorch.dispatch.streams import Stream, Streams
from ctorch.frontend.core.defaults import HOST
from ctorch.frontend.core.deferral import flush

_as_device = device


def device_count(device_type: str) -> int:
    """0 if there is no plugin or no driver. The `ctorch` command, or using the device, says why."""
    try:
        return registry.backend_for(device_type).device_count()
    except Exception:
        return 0


def accelerator_type() -> str | None:
    """The first device type, by name, that is available and computes away from the host."""
    for name in registry.device_types():
        if name != HOST.type and device_count(name):
            backend = registry.backend_for(name)
            if backend.holds_values and backend.is_accelerator:
                return name
    return None


def catch_up() -> None:
    """Queue the ops that a compiled function has deferred, before asking or telling a device."""
    flush("it addresses a device or a stream")


def resolve(caller: str, device_type: str, given: DeviceLike | None) -> tuple[Backend, device]:
    """The device that an index, a name or None (the current one) stands for, and its backend."""
    where = device(device_type, given) if given is None or isinstance(given, int) else device(given)
    if where.type != device_type:
        raise ValueError(f"{caller}: expected a {device_type} device, got {where}")
    catch_up()
    key = registry.key_for(where, bool_)
    return key.backend, key.device


def streams_of(caller: str, device_type: str, given: DeviceLike | None) -> tuple[Streams, device]:
    """As `resolve`, with the backend's streams."""
    backend, where = resolve(caller, device_type, given)
    if backend.streams is None:
        raise NotImplementedError(f"{caller}: the plugin for {device_type!r} has no streams")
    return backend.streams, where


@contextmanager
def joining(stream: Stream) -> Iterator[None]:
    """Have this thread's work on the stream's device join `stream`."""
    before = streams_of("stream", stream.device.type, stream.device)[0].current(stream.device)
    stream.make_current()
    try:
        yield
    finally:
        catch_up()
        before.make_current()


def get_float32_matmul_precision() -> str:
    """What `set_float32_matmul_precision` set; at first "highest"."""
    return preferences.current.float32_matmul_precision


def set_float32_matmul_precision(precision: str) -> None:
    """Choose whether float32 matrix products may round their operands, to gain speed.

    A `precision` of "high" or "medium" lets them, and "highest" does not.
    """
    if precision not in ("highest", "high", "medium"):
        raise ValueError(
            "set_float32_matmul_precision: expected 'highest', 'high' or 'medium', "
            f"got {precision!r}"
        )
    preferences.update(float32_matmul_precision=precision)


def use_deterministic_algorithms(mode: bool, *, warn_only: bool = False) -> None:
    """While `mode` is true, choose only algorithms whose results repeat.

    An op that has none raises, or with `warn_only` warns and runs.
    """
    preferences.update(determinism_level=(1 if warn_only else 2) if mode else 0)


def are_deterministic_algorithms_enabled() -> bool:
    """Whether `use_deterministic_algorithms` is on."""
    return preferences.current.determinism_level > 0


def is_deterministic_algorithms_warn_only_enabled() -> bool:
    """Whether `use_deterministic_algorithms` is on, with `warn_only`."""
    return preferences.current.determinism_level == 1


def get_device_module(device: DeviceLike | None = None) -> ModuleType:
    """The module for a device's type, such as `ctorch.cuda`; by default the accelerator's."""
    name = (accelerator_type() or HOST.type) if device is None else _as_device(device).type
    try:
        return importlib.import_module(f"ctorch.{name}")
    except ModuleNotFoundError:
        raise RuntimeError(
            f"get_device_module: there is no module ctorch.{name}; use ctorch.accelerator"
        ) from None
