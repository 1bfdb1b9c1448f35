"""The library's state, devices and tensors. The header documents each function."""

from __future__ import annotations

import math

import numpy as np

import ctorch
from ctorch import npu
from ctorch._capi.boundary import (
    Out,
    Pointer,
    ShortBufferError,
    array_at,
    c,
    code_of,
    exported,
    fill,
    new_handle,
    not_null,
    owned,
    release,
)
from ctorch.dispatch import Backend, HostArray, bool_
from ctorch.dispatch import device as Device
from ctorch.dispatch import dtype as DType
from ctorch.frontend.core import hardware
from ctorch.frontend.tensor import Tensor
from ctorch.frontend.tensor.host import from_data, values_of


@exported
def initialize() -> None:
    ctorch.empty(0)  # loads the host's plugins, or says that there are none


@exported
def handle_count(count: Out) -> None:
    count[0] = len(owned)


@exported
def device_count(type: str, count: Out) -> None:
    kind = Device(type).type
    # An NPU holds no tensors, so it has no backend to ask.
    count[0] = npu.device_count() if kind == "npu" else hardware.device_count(kind)


@exported
def device_synchronize(device: str) -> None:
    backend, where = _resolved(device)
    backend.synchronize(where)


@exported
def device_stream(device: str, stream: Out) -> None:
    backend, where = _resolved(device)
    stream[0] = backend.dlpack_stream(where) or 0


@exported
def tensor_from_host(
    data: Pointer, bytes: int, dtype: DType, shape: Pointer, ndim: int, device: str, tensor: Out
) -> None:
    sizes = list(array_at(shape, ndim, "shape"))
    if min(sizes, default=0) < 0:
        raise ValueError(f"shape {sizes} has a negative size")
    needed = math.prod(sizes) * dtype.itemsize
    if bytes != needed:
        kind = ShortBufferError if bytes < needed else ValueError
        raise kind(f"{dtype.name} of shape {sizes} takes {needed} bytes, but `data` has {bytes}")
    raw = _bytes_at(data, bytes)
    values = raw != 0 if dtype is bool_ else raw.view(dtype.numpy)
    tensor[0] = new_handle(from_data(values.reshape(sizes), dtype, Device(device)))


@exported
def tensor_to_host(tensor: Tensor, dtype: DType, data: Pointer, bytes: int) -> None:
    if tensor.dtype is not dtype:
        raise TypeError(
            f'the tensor is {tensor.dtype.name}, not {dtype.name}; convert it with "Tensor.to"'
        )
    if bytes < tensor.nbytes:
        raise ShortBufferError(
            f"{dtype.name} of shape {list(tensor.shape)} takes {tensor.nbytes} bytes, but `data` "
            f"has {bytes}"
        )
    target = _bytes_at(data, tensor.nbytes).view(dtype.numpy).reshape(tensor.shape)
    np.copyto(target, values_of(tensor))


@exported
def tensor_to_device(tensor: Tensor, device: str, moved: Out) -> None:
    moved[0] = new_handle(tensor.to(Device(device)))


@exported
def tensor_dtype(tensor: Tensor, dtype: Out) -> None:
    dtype[0] = code_of(tensor.dtype)


@exported
def tensor_shape(tensor: Tensor, shape: Pointer, capacity: int, length: Pointer) -> None:
    fill(shape, capacity, length, tensor.shape)


@exported
def tensor_device(tensor: Tensor, device: Pointer, capacity: int, length: Pointer) -> None:
    fill(device, capacity, length, str(tensor.device))


@exported
def tensor_retain(tensor: Tensor, handle: Out) -> None:
    handle[0] = new_handle(tensor)


@exported
def tensor_release(tensor: Pointer) -> None:
    release(Tensor, tensor, "tensor")


def _resolved(device: str) -> tuple[Backend, Device]:
    return hardware.resolve("device", Device(device).type, device)


def _bytes_at(data: Pointer, count: int) -> HostArray:
    memory = c.ffi.buffer(not_null(data, "data"), count) if count else bytearray()
    return np.frombuffer(memory, np.uint8)
