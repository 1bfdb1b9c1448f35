"""The backend that ctorch sees in place of one without int64."""

from __future__ import annotations

from functools import cached_property
from typing import Any

import numpy as np

from ctorch.dispatch.contract import Allocation, Handle, HostArray
from ctorch.dispatch.devices import device
from ctorch.dispatch.dlpack import Capsule
from ctorch.dispatch.dtypes import dtype, int32, int64
from ctorch.dispatch.int64_emulation.words import Hardware, Int64Array
from ctorch.dispatch.spec import Shape, Spec, is_dense


def _unwrapped(handle: Handle) -> Handle:
    return handle.words if isinstance(handle, Int64Array) else handle


class EmulatingBackend:
    """It has the methods of `Backend` that int64 concerns, and passes on all the others."""

    def __init__(self, hardware: Hardware) -> None:
        self._hardware, self._own = hardware, hardware.backend

    def __getattr__(self, name: str) -> Any:
        return getattr(self._own, name)

    @cached_property
    def dtypes(self) -> tuple[dtype, ...]:
        # A kernel is not told which of several devices its operands are on, and these allocate.
        return (*self._own.dtypes, int64) if self.device_count() == 1 else tuple(self._own.dtypes)

    def from_host(self, array: HostArray, device: device) -> Handle:
        if array.dtype == np.int64:
            return self._hardware.upload_int64(array)
        return self._own.from_host(array, device)

    def start_from_host(self, array: HostArray, device: device) -> Handle:
        if array.dtype == np.int64:
            return self._hardware.upload_int64(array)
        return self._own.start_from_host(array, device)

    def to_host(self, handle: Handle) -> HostArray:
        values = self._own.to_host(_unwrapped(handle))
        if isinstance(handle, Int64Array):
            return np.ascontiguousarray(values).view(np.int64).reshape(handle.shape)
        return values

    def start_to_host(self, handle: Handle) -> HostArray:
        if isinstance(handle, Int64Array):
            return self.to_host(handle).copy()
        return self._own.start_to_host(handle)

    def strides(self, handle: Handle) -> Shape:
        strides = self._own.strides(_unwrapped(handle))
        if isinstance(handle, Int64Array):
            return tuple(stride // 2 for stride in strides[:-1])
        return strides

    def is_contiguous(self, handle: Handle) -> bool:
        return is_dense(handle.shape, self.strides(handle))

    def is_writable(self, handle: Handle) -> bool:
        return self._own.is_writable(_unwrapped(handle))

    def address(self, handle: Handle) -> int | None:
        return self._own.address(_unwrapped(handle))

    def allocation(self, handle: Handle) -> Allocation:
        return self._own.allocation(_unwrapped(handle))

    def alias(self, handle: Handle, spec: Spec, offset: int) -> Handle:
        if spec.dtype is not int64:
            return self._own.alias(_unwrapped(handle), spec, offset)
        words = Spec((*spec.shape, 2), int32, (*(2 * stride for stride in spec.strides), 1))
        return Int64Array(self._own.alias(_unwrapped(handle), words, offset))

    def to_dlpack(self, handle: Handle, *options: Any) -> Any:
        if isinstance(handle, Int64Array):
            raise BufferError("this device cannot export int64; convert it with int() first")
        return self._own.to_dlpack(handle, *options)

    def from_dlpack(self, capsule: Capsule) -> Handle:
        if capsule.dtype is int64:
            raise BufferError("this device cannot import int64; convert it to int32 first")
        return self._own.from_dlpack(capsule)
