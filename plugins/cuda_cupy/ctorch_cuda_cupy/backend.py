"""The memory of device "cuda"."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import cupy
import numpy as np
from cupy.cuda import Device, get_current_stream, runtime

from ctorch.dispatch import (
    Allocation,
    Backend,
    HostArray,
    MemoryUse,
    Shape,
    Spec,
    device,
    dtype,
    dtype_from_numpy,
)
from ctorch.dispatch.collectives import Communicator
from ctorch.dispatch.dlpack import Capsule
from ctorch_cuda_cupy.kernels import attention
from ctorch_cuda_cupy.kernels.copies import contiguous
from ctorch_cuda_cupy.runtime import arrays, faults, memory
from ctorch_cuda_cupy.runtime.arrays import Array
from ctorch_cuda_cupy.runtime.streams import CudaStreams, block_of

# The driver takes this much ordinary memory with it at once. For more, it may wait for the stream.
_MOST_INLINE_BYTES = 1 << 16
# Beyond this, waiting costs less than pinning a copy, which the pool would then keep.
_MOST_STAGED_BYTES = 1 << 27
_LEGACY_STREAM = 1  # DLPack's number for the default stream


class CudaBackend(Backend):
    dtypes = arrays.DTYPES
    dlpack_device_types = (2, 13)  # device memory, and managed memory
    has_strided_views = True
    defers_errors = True
    mixes_precisions = True

    def __init__(self, count: int) -> None:
        self._count = count
        self.streams = CudaStreams()

    def from_host(self, array: HostArray, device: device) -> Array:
        with Device(device.index):
            if array.nbytes <= _MOST_INLINE_BYTES:
                return _upload(np.array(array, order="C"))  # a copy, since it may be pinned
            if array.nbytes > _MOST_STAGED_BYTES:
                result = _upload(np.asarray(array, order="C"))
                get_current_stream().synchronize()
                return result
            staged = memory.empty_pinned(array.shape, array.dtype)
            staged[...] = array
            return self.start_from_host(staged, device)

    def start_from_host(self, array: HostArray, device: device) -> Array:
        if not (array.flags.c_contiguous and self.is_pinned(array)):
            return self.from_host(array, device)
        with Device(device.index):
            result = _upload(array)
            memory.hold(array, get_current_stream())
        return result

    def to_host(self, handle: Array) -> HostArray:
        values = np.empty(handle.shape, handle.layout.dtype.numpy)
        with Device(handle.layout.device):
            _download(handle, values)
            get_current_stream().synchronize()
        faults.raise_pending()
        return values

    def start_to_host(self, handle: Array) -> HostArray:
        with Device(handle.layout.device):
            values = memory.empty_pinned(handle.shape, handle.layout.dtype.numpy)
            _download(handle, values)
            memory.hold(values, get_current_stream())
        return values

    def empty_pinned(self, shape: Shape, dtype: dtype) -> HostArray:
        return memory.empty_pinned(shape, dtype.numpy)

    def is_pinned(self, array: HostArray) -> bool:
        kind = array.size and runtime.pointerGetAttributes(array.ctypes.data).type
        return kind == runtime.memoryTypeHost

    def strides(self, handle: Array) -> Shape:
        return handle.layout.strides

    def address(self, handle: Array) -> int:
        return handle.pointer

    def allocation(self, handle: Array) -> Allocation:
        owner = handle.owner
        is_foreign = isinstance(block_of(owner), cupy.ndarray)
        return Allocation(owner, owner.layout.nbytes, handle.pointer - owner.pointer, is_foreign)

    def alias(self, handle: Array, spec: Spec, offset: int) -> Array:
        owner = handle.owner
        if (owner.pointer + offset) % spec.dtype.itemsize:  # lent bytes may start anywhere
            raise RuntimeError(f"the memory is not aligned for {spec.dtype.name}; clone() it first")
        return owner.viewed(owner.layout.reinterpreted(spec, offset), offset)

    def is_contiguous(self, handle: Array) -> bool:
        return handle.layout.is_contiguous

    def is_writable(self, handle: Array) -> bool:
        return handle.layout.is_writable

    def to_dlpack(
        self, handle: Array, stream: int | None, max_version: tuple[int, int] | None
    ) -> Any:
        if stream is not None and (stream == 0 or stream < -1):
            raise BufferError(f"__dlpack__: {stream} is no CUDA stream; the default one is 1")
        with Device(handle.layout.device):
            capsule = arrays.to_cupy(handle).__dlpack__(stream=stream, max_version=max_version)
        if not handle.layout.is_writable:
            Capsule(capsule).mark_read_only()
        return capsule

    def from_dlpack(self, capsule: Capsule) -> Array:
        is_writable = not capsule.is_read_only
        shared = cupy.from_dlpack(capsule)
        if shared.data.ptr % shared.itemsize:  # reading it would end the process's use of the GPU
            raise BufferError("from_dlpack: the memory is not aligned; export a copy of it")
        return arrays.from_cupy(shared, is_writable)

    def dlpack_stream(self, device: device) -> int:
        index = self.current_index() if device.index is None else device.index
        return get_current_stream(index).ptr or _LEGACY_STREAM

    def prefers(self, op: str, device: device, arguments: Sequence[Any]) -> bool:
        if op != "training_attention":
            return False
        with Device(device.index):
            layouts = [_layout(each) if type(each) is Spec else each for each in arguments]
            return attention.fuses_training(*layouts)

    def device_count(self) -> int:
        return self._count

    def current_index(self) -> int:
        return runtime.getDevice()

    def set_current(self, device: device) -> None:
        runtime.setDevice(device.index)

    def properties(self, device: device) -> dict[str, Any]:
        found = runtime.getDeviceProperties(device.index)
        return {
            "name": found["name"].decode(),
            "major": found["major"],
            "minor": found["minor"],
            "total_memory": found["totalGlobalMem"],
            "multi_processor_count": found["multiProcessorCount"],
        }

    def memory_use(self, device: device) -> MemoryUse:
        with Device(device.index):
            return memory.use()

    def reset_memory_peaks(self, device: device) -> None:
        with Device(device.index):
            memory.reset_peaks()

    def connect(
        self, device: device, rank: int, size: int, share: Callable[[Any], list[Any]]
    ) -> Communicator | None:
        from ctorch_cuda_cupy import collectives  # late: it loads NCCL

        return collectives.connect(device, rank, size, share)

    def empty_cache(self) -> None:
        memory.empty_cache()

    def synchronize(self, device: device) -> None:
        memory.synchronize(device.index or 0)
        memory.release_finished()
        faults.raise_pending()


def _layout(spec: Spec) -> arrays.Layout:
    return arrays.dense((), spec.dtype).reinterpreted(spec, 0)


def _upload(array: HostArray) -> Array:
    result = arrays.empty(arrays.dense(array.shape, dtype_from_numpy(array.dtype)))
    _copy(result.pointer, array.ctypes.data, array.nbytes, runtime.memcpyHostToDevice)
    return result


def _download(handle: Array, values: HostArray) -> None:
    packed = contiguous(handle)
    _copy(values.ctypes.data, packed.pointer, values.nbytes, runtime.memcpyDeviceToHost)


def _copy(target: int, source: int, nbytes: int, direction: int) -> None:
    stream = get_current_stream()
    if stream.ptr and stream.is_capturing():  # a replay would find the host's memory gone
        raise RuntimeError("a copy to or from the host cannot be captured in a CUDA graph")
    if nbytes:
        runtime.memcpyAsync(target, source, nbytes, direction, stream.ptr)
