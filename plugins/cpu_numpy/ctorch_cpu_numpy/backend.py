"""Host memory, held as NumPy arrays."""

from __future__ import annotations

from typing import Any

from ctorch.dispatch import Allocation, Backend, HostArray, Shape, Spec, device, host_memory
from ctorch.dispatch.dlpack import Capsule
from ctorch.dispatch.dtypes import KNOWN_DTYPES
from ctorch_cpu_numpy import memory
from ctorch_cpu_numpy.dlpack import export_array, import_array


class NumpyBackend(Backend):
    dtypes = KNOWN_DTYPES
    dlpack_device_types = (1, 3)  # host memory, and host memory pinned by CUDA
    has_strided_views = True

    def from_host(self, array: HostArray, device: device) -> HostArray:
        copy = host_memory.empty(array.shape, array.dtype)
        copy[...] = array
        return copy

    # Each side gets an array object of its own, so that setting `shape` on one spares the other.
    def to_host(self, handle: HostArray) -> HostArray:
        return handle.view()

    def borrow_host(self, array: HostArray) -> HostArray:
        return memory.borrowed(array, writable=array.flags.writeable)

    def to_dlpack(
        self, handle: HostArray, stream: int | None, max_version: tuple[int, int] | None
    ) -> Any:
        if stream not in (None, -1):
            raise BufferError(f"__dlpack__: host memory has no streams; pass None, not {stream}")
        return export_array(handle, max_version)

    def from_dlpack(self, capsule: Capsule) -> HostArray:
        return import_array(capsule)

    def strides(self, handle: HostArray) -> Shape:
        itemsize = handle.itemsize
        return tuple([stride // itemsize for stride in handle.strides])

    def address(self, handle: HostArray) -> int:
        return memory.address(handle)

    def allocation(self, handle: HostArray) -> Allocation:
        return memory.allocation(handle)

    def alias(self, handle: HostArray, spec: Spec, offset: int) -> HostArray:
        return memory.alias(handle, spec, offset)

    def is_contiguous(self, handle: HostArray) -> bool:
        return handle.flags.c_contiguous

    def is_writable(self, handle: HostArray) -> bool:
        return handle.flags.writeable

    def current_index(self) -> None:
        return None
