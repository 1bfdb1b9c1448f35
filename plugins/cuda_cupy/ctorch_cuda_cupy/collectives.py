"""Collectives between GPUs, on NCCL. This has never run on a GPU."""

from __future__ import annotations

import socket
import warnings
from collections.abc import Callable, Mapping
from typing import Any

from cupy.cuda import Device, Stream, runtime

from ctorch.dispatch import device, dtype
from ctorch.dispatch.collectives import Communicator
from ctorch_cuda_cupy.runtime.arrays import Array
from ctorch_cuda_cupy.runtime.streams import CudaStream

with warnings.catch_warnings(action="ignore"):  # `connect` tells of a missing NCCL, on one rank
    from cupy.cuda import nccl

# By name, since CuPy has NCCL's constants only where it finds the library.
_OPS = {"SUM": "NCCL_SUM", "PRODUCT": "NCCL_PROD", "MIN": "NCCL_MIN", "MAX": "NCCL_MAX"}
_TYPES = {
    "int32": "NCCL_INT32",
    "int64": "NCCL_INT64",
    "float32": "NCCL_FLOAT32",
    "float64": "NCCL_FLOAT64",
    "complex64": "NCCL_FLOAT32",
    "complex128": "NCCL_FLOAT64",
}
_HIGH_PRIORITY = -1  # the other ranks wait for these kernels


def connect(
    device: device, rank: int, size: int, share: Callable[[Any], list[Any]]
) -> Communicator | None:
    """Join the ranks' GPUs. If any of them cannot, all go through the host, and rank 0 warns."""
    place = socket.gethostname(), runtime.deviceGetPCIBusId(device.index)
    with Device(device.index):
        key = nccl.get_unique_id() if nccl.available and rank == 0 else None
        places, loaded, keys = zip(*share((place, nccl.available, key)), strict=True)
        if all(loaded) and len(set(places)) == size:
            stream = CudaStream(Stream(non_blocking=True, priority=_HIGH_PRIORITY), device)
            return NcclCommunicator(nccl.NcclCommunicator(size, keys[0], rank), stream)
    if rank == 0:
        reason = (
            "two ranks share a GPU. Call cuda.set_device(LOCAL_RANK) to give each its own"
            if all(loaded)
            else "CuPy found no NCCL. The plugin's extras [nccl12] and [nccl13] install it"
        )
        warnings.warn(f"collectives copy CUDA tensors through the host: {reason}", stacklevel=2)
    return None


class NcclCommunicator(Communicator):
    """Whatever is only moved goes as bytes, which covers the dtypes that NCCL lacks."""

    stream: CudaStream

    def __init__(self, native: Any, stream: CudaStream) -> None:
        self._native, self.stream = native, stream

    def can_reduce(self, dtype: dtype, op: str) -> bool:
        return dtype.name in _TYPES and op in (("SUM",) if dtype.is_complex else _OPS)

    def all_reduce(self, values: Array, op: str) -> None:
        self._call("allReduce", [values, values], *_numbers(values), getattr(nccl, _OPS[op]))

    def reduce_scatter(self, output: Array, rows: Array, op: str) -> None:
        self._call("reduceScatter", [rows, output], *_numbers(output), getattr(nccl, _OPS[op]))

    def broadcast(self, values: Array, root: int) -> None:
        self._call("broadcast", [values, values], *_bytes(values), root)

    def all_gather(self, rows: Array, values: Array) -> None:
        self._call("allGather", [values, rows], *_bytes(values))

    def exchange(self, sent: Mapping[int, Array], received: Mapping[int, Array]) -> None:
        with Device(self.stream.device.index):
            nccl.groupStart()
            try:
                for name, arrays in (("send", sent), ("recv", received)):
                    for peer, array in arrays.items():
                        self._call(name, [array], *_bytes(array), peer)
            finally:
                nccl.groupEnd()

    def _call(self, name: str, arrays: list[Array], count: int, *options: int) -> None:
        """Each of NCCL's calls takes its buffers, input first, a count, options and the stream."""
        if count:
            pointers = [array.pointer for array in arrays]
            with Device(self.stream.device.index):
                getattr(self._native, name)(*pointers, count, *options, self.stream.address)


def _numbers(array: Array) -> tuple[int, int]:
    """The count and NCCL's type. A complex number is two real ones."""
    size, element = array.layout.size, array.layout.dtype
    return 2 * size if element.is_complex else size, getattr(nccl, _TYPES[element.name])


def _bytes(array: Array) -> tuple[int, int]:
    return array.layout.size * array.layout.dtype.itemsize, nccl.NCCL_UINT8
