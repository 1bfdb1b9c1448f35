"""The plugin for device "opencl". ctorch writes the kernels, and PyOpenCL builds and runs them."""

from __future__ import annotations

import os
import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import pyopencl as cl

from ctorch.dispatch import (
    DeviceUnavailableError,
    Dialect,
    HostArray,
    OutOfMemoryError,
    Plugin,
    SourceBackend,
    device,
    hookimpl,
)

_KERNEL = "kernel void $name($parameters) { const Index item = get_global_id(0); $body }"
_GPU_GROUP_SIZE = 64


def dialect_of(hardware: cl.Device) -> Dialect:
    """OpenCL C, with the types that this hardware has and the loops that suit it."""
    extensions = hardware.extensions.split()
    has_int64 = hardware.profile == "FULL_PROFILE" or "cles_khr_int64" in extensions
    has_float64 = has_int64 and "cl_khr_fp64" in extensions
    is_cpu = hardware.type & cl.device_type.CPU
    lanes = max(hardware.native_vector_width_float, 4) if is_cpu else 4
    return Dialect(
        kernel=_KERNEL,
        prelude="#pragma OPENCL EXTENSION cl_khr_fp64 : enable" if has_float64 else "",
        pointer_qualifier="global",
        int64="long" if has_int64 else None,
        has_float64=has_float64,
        compare_and_swap="atomic_cmpxchg",
        run_length=4096 if is_cpu else 1,
        tile=(6, 2 * lanes) if is_cpu else (4, 4),  # 12 vectors leave room in 16 registers
        float_vector=f"float{lanes}",
        vector_length=lanes,
    )


class OpenCLBackend(SourceBackend):
    """One OpenCL device, with one queue that runs its work in order."""

    def __init__(self, hardware: cl.Device) -> None:
        super().__init__("opencl", dialect_of(hardware), compiler="the driver's own")
        self.hardware = hardware
        is_cpu = hardware.type & cl.device_type.CPU
        self.is_accelerator = not is_cpu
        self.context = cl.Context([hardware])
        self.queue = cl.CommandQueue(self.context)
        # The size never varies, because some drivers compile a kernel again for each one.
        self._group_size = 1 if is_cpu else min(_GPU_GROUP_SIZE, hardware.max_work_group_size)
        self._options = ["-cl-std=CL1.2"]
        if hardware.single_fp_config & cl.device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT:
            self._options.append("-cl-fp32-correctly-rounded-divide-sqrt")

    def allocate(self, nbytes: int) -> cl.Buffer:
        return self._buffer(0, nbytes, None)

    def upload(self, data: HostArray) -> cl.Buffer:
        return self._buffer(cl.mem_flags.COPY_HOST_PTR, data.nbytes, data)

    def _buffer(self, flags: int, nbytes: int, data: HostArray | None) -> cl.Buffer:
        if nbytes > (largest := self.hardware.max_mem_alloc_size):
            raise MemoryError(f"the driver's largest buffer has {largest} bytes")
        try:
            return cl.Buffer(self.context, cl.mem_flags.READ_WRITE | flags, nbytes, data)
        except cl.MemoryError as error:
            raise MemoryError(error) from None

    def download(self, buffer: cl.Buffer, offset: int, data: HostArray) -> None:
        cl.enqueue_copy(self.queue, data, buffer, src_offset=offset)

    def compile(self, source: str) -> bytes:
        """The driver or PyOpenCL caches binaries. Asking PoCL for one would compile it twice."""
        return source.encode()

    def load(self, code: bytes) -> Callable[[str], cl.Kernel]:
        with warnings.catch_warnings(action="ignore", category=cl.CompilerWarning):
            program = cl.Program(self.context, code.decode()).build(self._options)
        return partial(cl.Kernel, program)

    def launch(self, kernel: cl.Kernel, count: int, buffers: Sequence[cl.Buffer]) -> None:
        for place, buffer in enumerate(buffers):
            kernel.set_arg(place, buffer)
        size = self._group_size
        try:
            cl.enqueue_nd_range_kernel(self.queue, kernel, (-(-count // size) * size,), (size,))
        except (
            cl.MemoryError
        ) as error:  # Many drivers find a buffer's memory only at its first use.
            raise OutOfMemoryError(f"{error}; use a smaller batch or model") from None

    def wait(self) -> None:
        self.queue.finish()

    def properties(self, device: device) -> dict[str, Any]:
        return {"name": self.hardware.name, "total_memory": self.hardware.global_mem_size}


def chosen_hardware() -> cl.Device:
    """The first GPU, or else the first device, whose name contains CTORCH_OPENCL_DEVICE."""
    found: list[cl.Device] = []
    with suppress(cl.Error):  # With no driver, listing the platforms is an error.
        for platform in cl.get_platforms():
            with suppress(cl.Error):
                found += platform.get_devices()
    if not found:
        raise DeviceUnavailableError(
            "no OpenCL driver offers a device. Install your GPU's driver (on Debian and Ubuntu, "
            "intel-opencl-icd for Intel or mesa-opencl-icd for AMD), or pocl-opencl-icd for the CPU"
        )
    wanted = os.environ.get("CTORCH_OPENCL_DEVICE", "")
    matching = [each for each in found if wanted.lower() in each.name.lower()]
    if not matching:
        names = ", ".join(repr(each.name) for each in found)
        raise DeviceUnavailableError(f"CTORCH_OPENCL_DEVICE={wanted} is part of none of {names}")
    return min(matching, key=lambda each: not each.type & cl.device_type.GPU)


@hookimpl
def ctorch_plugin() -> Plugin:
    return OpenCLBackend(chosen_hardware()).plugin(api_version=1)
