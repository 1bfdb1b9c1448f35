"""The device type "cuda". Without a plugin for it, `is_available()` is False.

A `device` argument is an index, a name such as "cuda:1" or a device, and None is the current one.
"""

from __future__ import annotations

from types import SimpleNamespace
from typing import TYPE_CHECKING

from ctorch import dispatch as _dispatch
from ctorch.cuda import amp, random
from ctorch.cuda._memory import (
    max_memory_allocated,
    max_memory_reserved,
    mem_get_info,
    memory_allocated,
    memory_reserved,
    memory_stats,
    reset_peak_memory_stats,
)
from ctorch.cuda._streams import TYPE as _TYPE
from ctorch.cuda._streams import (
    Event,
    Stream,
    current_stream,
    default_stream,
    device,
    set_stream,
    stream,
)
from ctorch.cuda.random import get_rng_state, get_rng_state_all, set_rng_state, set_rng_state_all
from ctorch.dispatch import OutOfMemoryError
from ctorch.dispatch.devices import DeviceLike
from ctorch.frontend.core import hardware as _hardware
from ctorch.frontend.ops.random import generator as _generator
from ctorch.frontend.tensor.typed_tensors import tensor_type as _tensor_type

__all__ = [
    "BFloat16Tensor",
    "BoolTensor",
    "ByteTensor",
    "CharTensor",
    "DoubleTensor",
    "Event",
    "FloatTensor",
    "HalfTensor",
    "IntTensor",
    "LongTensor",
    "OutOfMemoryError",
    "ShortTensor",
    "Stream",
    "amp",
    "current_device",
    "current_stream",
    "default_stream",
    "device",
    "device_count",
    "empty_cache",
    "get_device_capability",
    "get_device_name",
    "get_device_properties",
    "get_rng_state",
    "get_rng_state_all",
    "is_available",
    "is_bf16_supported",
    "manual_seed",
    "manual_seed_all",
    "max_memory_allocated",
    "max_memory_reserved",
    "mem_get_info",
    "memory_allocated",
    "memory_reserved",
    "memory_stats",
    "random",
    "reset_peak_memory_stats",
    "set_device",
    "set_rng_state",
    "set_rng_state_all",
    "set_stream",
    "stream",
    "synchronize",
]

if TYPE_CHECKING:
    from ctorch.frontend.tensor.typed_tensors import (
        BFloat16Tensor,
        BoolTensor,
        ByteTensor,
        CharTensor,
        DoubleTensor,
        FloatTensor,
        HalfTensor,
        IntTensor,
        LongTensor,
        ShortTensor,
    )
else:
    BoolTensor = _tensor_type(_dispatch.bool_, _TYPE)
    ByteTensor = _tensor_type(_dispatch.uint8, _TYPE)
    CharTensor = _tensor_type(_dispatch.int8, _TYPE)
    ShortTensor = _tensor_type(_dispatch.int16, _TYPE)
    IntTensor = _tensor_type(_dispatch.int32, _TYPE)
    LongTensor = _tensor_type(_dispatch.int64, _TYPE)
    HalfTensor = _tensor_type(_dispatch.float16, _TYPE)
    BFloat16Tensor = _tensor_type(_dispatch.bfloat16, _TYPE)
    FloatTensor = _tensor_type(_dispatch.float32, _TYPE)
    DoubleTensor = _tensor_type(_dispatch.float64, _TYPE)


def device_count() -> int:
    """How many CUDA devices there are."""
    return _hardware.device_count(_TYPE)


def is_available() -> bool:
    """Whether a plugin serves "cuda" and finds a device."""
    return device_count() > 0


def is_bf16_supported(including_emulation: bool = True) -> bool:
    """Whether CUDA tensors can be bfloat16.

    Without `including_emulation`, the current device must also have instructions for it.
    """
    if not is_available() or _dispatch.bfloat16 not in _dispatch.registry.backend_for(_TYPE).dtypes:
        return False
    return including_emulation or get_device_capability() >= (8, 0)


def current_device() -> int:
    """The index that "cuda" stands for."""
    return _hardware.resolve("current_device", _TYPE, None)[1].index or 0


def set_device(device: DeviceLike | int) -> None:
    """Make "cuda" stand for `device`."""
    backend, where = _hardware.resolve("set_device", _TYPE, device)
    backend.set_current(where)


def get_device_properties(device: DeviceLike | None = None) -> SimpleNamespace:
    """The device's `name`, `major` and `minor` version, `total_memory` and processor count."""
    backend, where = _hardware.resolve("get_device_properties", _TYPE, device)
    return SimpleNamespace(**backend.properties(where))


def get_device_name(device: DeviceLike | None = None) -> str:
    """The device's product name."""
    return get_device_properties(device).name


def get_device_capability(device: DeviceLike | None = None) -> tuple[int, int]:
    """The device's compute capability, such as (9, 0)."""
    properties = get_device_properties(device)
    return properties.major, properties.minor


def synchronize(device: DeviceLike | int | None = None) -> None:
    """Wait for the work queued on `device`, by default the current one."""
    backend, where = _hardware.resolve("synchronize", _TYPE, device)
    backend.synchronize(where)


def empty_cache() -> None:
    """Give the memory that the plugin keeps for reuse back to the driver."""
    if is_available():
        _dispatch.registry.backend_for(_TYPE).empty_cache()


def manual_seed(seed: int) -> None:
    """Seed the current device's default generator, if CUDA is available."""
    if is_available():
        _seed(current_device(), seed)


def manual_seed_all(seed: int) -> None:
    """Seed the default generator of every CUDA device."""
    for index in range(device_count()):
        _seed(index, seed)


def _seed(index: int, seed: int) -> None:
    _generator.generator_for("manual_seed", _dispatch.device(_TYPE, index), None).manual_seed(seed)
