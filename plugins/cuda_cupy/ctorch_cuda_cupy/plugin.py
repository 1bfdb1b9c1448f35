"""The plugin's parts, put together."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from cupy.cuda import Device, nvrtc, runtime

from ctorch.dispatch import DeviceUnavailableError, Kernel, Plugin, device
from ctorch_cuda_cupy import kernels
from ctorch_cuda_cupy.backend import CudaBackend
from ctorch_cuda_cupy.kernels import pointwise, views
from ctorch_cuda_cupy.runtime.arrays import Array


def assemble() -> Plugin:
    try:
        count = runtime.getDeviceCount()
    except runtime.CUDARuntimeError as error:
        raise DeviceUnavailableError(
            f"the NVIDIA driver offers no GPU to this CuPy ({error}); check nvidia-smi and "
            "CUDA_VISIBLE_DEVICES"
        ) from error
    try:
        nvrtc.getVersion()
    except RuntimeError as error:
        raise DeviceUnavailableError(
            "CUDA's run-time compiler, NVRTC, was not found; the plugin's extras [cuda12] and "
            "[cuda13] install it"
        ) from error

    def placed(kernel: Kernel) -> Kernel:
        return replace(kernel, function=_on_its_device(kernel.function)) if count > 1 else kernel

    return Plugin(
        name="cuda_cupy",
        api_version=1,
        device_type="cuda",
        backend=CudaBackend(count),
        kernels=[*views.KERNELS, *map(placed, kernels.compute_kernels())],
        derive_kernel=lambda op: placed(pointwise.derive_kernel(op)),
        compile_plan=_compile_plan,
    )


def _compile_plan(plan: Any) -> Any:
    from ctorch_cuda_cupy.plans import compile_plan  # late: eager programs need no ctorch.plan

    return compile_plan(plan)


def _on_its_device(function: Callable[..., Any]) -> Callable[..., Any]:
    """Kernels allocate and launch on the current device, so make that their operands'."""

    def kernel(*arguments: Any, **options: Any) -> Any:
        first = arguments[0]
        index = first.layout.device if type(first) is Array else _device_of(arguments)
        if index is None or index == runtime.getDevice():
            return function(*arguments, **options)
        with Device(index):
            return function(*arguments, **options)

    return kernel


def _device_of(arguments: tuple[Any, ...]) -> int | None:
    for argument in arguments:
        first = argument[0] if type(argument) is list and argument else argument
        if type(first) is Array:
            return first.layout.device
        if type(first) is device:
            return first.index
    return None
