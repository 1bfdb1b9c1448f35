"""Sharing memory with other frameworks, and between backends, through DLPack."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, TypeGuard

from ctorch.dispatch import DeviceUnavailableError, device, registry
from ctorch.dispatch.devices import DeviceLike
from ctorch.dispatch.dlpack import VERSION, Capsule, is_capsule
from ctorch.dispatch.registry import Key, key_for
from ctorch.frontend.core import handles, stand_ins
from ctorch.frontend.core.defaults import HOST
from ctorch.frontend.core.modes import before_reading
from ctorch.frontend.core.storage import allocation_of, mark_shared

if TYPE_CHECKING:
    from ctorch.frontend.tensor import Tensor

Location = tuple[int, int]  # DLPack's device type and the device's index

_as_device = device


def location_of(self: Tensor) -> Location:
    """DLPack's code for this tensor's kind of memory, and the index of its device."""
    types = self._key.backend.dlpack_device_types
    if not types:
        raise BufferError(f"__dlpack__: {self.device} does not share memory; use cpu() first")
    return types[0], self.device.index or 0


def export(
    self: Tensor,
    *,
    stream: int | None = None,
    max_version: tuple[int, int] | None = None,
    dl_device: Location | None = None,
    copy: bool | None = None,
) -> Any:
    """A DLPack capsule on this tensor's memory, ready for use on the consumer's `stream`.

    Autograd does not see what the consumer writes.
    """
    if self.requires_grad:
        raise BufferError("__dlpack__: the tensor requires grad; export tensor.detach()")
    before_reading(self)
    source = self
    if dl_device is not None and not _lies_at(self, dl_device):
        _check_may_copy("__dlpack__", copy, f"it is on {self.device}, not DLPack's {dl_device}")
        source = self.to(_device_at(dl_device))
    elif copy:
        source = self.clone()
    elif stand_ins.computed_by(self):
        raise BufferError(
            "__dlpack__: this view, such as a conjugate, has no memory to share with its base; "
            "export a clone(), or pass copy=True"
        )
    elif (self._key.backend.address(self._handle) or 0) % self.dtype.itemsize:
        # Consumers assume alignment, and some then crash.
        _check_may_copy("__dlpack__", copy, "its memory is not aligned")
        source = self.clone()
    location = location_of(source)
    backend = source._key.backend
    versioned = max_version is not None and max_version[0] >= VERSION[0]
    if not (versioned or backend.is_writable(source._handle)):
        raise BufferError(
            "__dlpack__: a legacy capsule cannot say that this memory is read-only; "
            f"pass max_version={VERSION} or copy=True"
        )
    mark_shared(source)
    stand_ins.expose(source)
    capsule = backend.to_dlpack(source._handle, stream, VERSION if versioned else None)
    header = Capsule(capsule)
    header.relabel(location)  # memory that was imported as pinned keeps that label otherwise
    if source is not self:
        header.mark_copied()
    return capsule


def from_dlpack(
    ext_tensor: Any, *, device: DeviceLike | None = None, copy: bool | None = None
) -> Tensor:
    """A tensor on the memory of `ext_tensor`, a DLPack producer or capsule, with no history.

    Read-only memory stays read-only. It is copied only if `copy`, or if it must be: for negative
    strides, or a `device` that cannot reach it. With `copy=False` those are errors.
    """
    producer = Capsule(ext_tensor) if is_capsule(ext_tensor) else ext_tensor
    if not hasattr(producer, "__dlpack__") or not hasattr(producer, "__dlpack_device__"):
        raise TypeError(
            f"from_dlpack: expected a capsule or an object with __dlpack__, got {type(producer)}"
        )
    if copy and isinstance(producer, handles.Tensor) and stand_ins.computed_by(producer):
        producer = producer.clone()
    code, index = producer.__dlpack_device__()
    location = (int(code), int(index))
    wanted = None if device is None else _as_device(device)
    if wanted is None and isinstance(producer, handles.Tensor):
        wanted = producer.device
    where = wanted or _device_at(location)
    if not copy and _is_imported_on(where, ext_tensor):
        return ext_tensor.detach()  # a capsule would hold it, and so each earlier step of a loop
    backend = registry.backend_for(where.type)
    if _reaches(where, location):
        # A copy is made here, since older producers and read-only memory may not allow one.
        requests = {"copy": False} if copy is False else {}
        capsule = Capsule(_capsule_from(producer, backend.dlpack_stream(where), requests))
    elif (moved := _capsule_on(where, producer, copy)) is not None:
        capsule = moved
    else:
        _check_may_copy("from_dlpack", copy, f"{where} cannot reach DLPack's device {location}")
        return from_dlpack(producer).to(where)
    if is_copied := capsule.is_copied:
        _check_may_copy("from_dlpack", copy, "the producer gives nothing else")
    key = key_for(where, capsule.dtype)
    is_reversed = any(stride < 0 for stride in capsule.strides or ())
    if is_reversed:
        _check_may_copy("from_dlpack", copy, "it has negative strides")
    handle = backend.from_dlpack(capsule)
    if is_reversed:  # no kernel may see these
        return handles.wrap(backend.from_host(backend.to_host(handle), key.device), key)
    tensor = handles.wrap(
        handle, key, producer._version_counter if isinstance(producer, handles.Tensor) else None
    )
    return tensor.clone() if copy and not is_copied else tensor


def can_hand_over(tensor: Tensor, destination: Key) -> bool:
    """Whether the device of `destination` can read the memory of `tensor` where it is."""
    shares = bool(tensor._key.backend.dlpack_device_types)
    return shares and _reaches(destination.device, location_of(tensor))


def _is_imported_on(where: device, producer: Any) -> TypeGuard[Tensor]:
    """Whether `producer` is a plain tensor of ours on `where`, whose memory is already borrowed."""
    return (
        type(producer) is handles.Tensor
        and producer.device is where
        and not producer.requires_grad
        and producer._key.backend.has_strided_views
        and allocation_of("from_dlpack", producer).is_foreign
    )


def _capsule_on(where: device, producer: Any, copy: bool | None) -> Capsule | None:
    """The producer's own copy or mapping of its data on `where`, if it can make one."""
    backend = registry.backend_for(where.type)
    if not backend.dlpack_device_types or isinstance(producer, Capsule | handles.Tensor):
        return None
    index = backend.current_index() if where.index is None else where.index
    requests = {"dl_device": (backend.dlpack_device_types[0], index or 0), "copy": copy}
    try:
        stream = backend.dlpack_stream(where)
        capsule = Capsule(producer.__dlpack__(stream=stream, max_version=VERSION, **requests))
    except (TypeError, BufferError, ValueError, RuntimeError):  # as the libraries word a refusal
        return None
    return capsule if _reaches(where, capsule.__dlpack_device__()) else None


def _capsule_from(producer: Any, stream: int | None, requests: dict[str, bool]) -> Any:
    try:
        return producer.__dlpack__(stream=stream, max_version=VERSION, **requests)
    except TypeError:  # a producer from before DLPack 1.0
        return producer.__dlpack__() if stream is None else producer.__dlpack__(stream=stream)


def _lies_at(tensor: Tensor, location: Location) -> bool:
    types = tensor._key.backend.dlpack_device_types
    return bool(types) and location_of(tensor) == tuple(location)


def _reaches(where: device, location: Location) -> bool:
    backend = registry.backend_for(where.type)
    index = backend.current_index() if where.index is None else where.index
    return location[0] in backend.dlpack_device_types and location[1] == (index or 0)


def _device_at(location: Location) -> device:
    """The device that serves a DLPack location. The host is asked first, so it loads no other."""
    problems = []
    for device_type in dict.fromkeys([HOST.type, *registry.device_types()]):
        try:
            if location[0] in registry.backend_for(device_type).dlpack_device_types:
                return device(device_type, location[1])
        except DeviceUnavailableError as error:
            problems.append(f" ({error})")
    raise BufferError(
        f"dlpack: no working plugin serves DLPack device type {int(location[0])}"
        f"{''.join(problems)}; install one, or move the array to the host"
    )


def _check_may_copy(caller: str, copy: bool | None, reason: str) -> None:
    if copy is False:
        raise BufferError(f"{caller}: copy=False, but the tensor needs a copy because {reason}")
