"""The plugin for device "cuda". Without a driver it fails quickly, before CuPy is imported."""

from __future__ import annotations

import ctypes
import sys

from ctorch.dispatch import DeviceUnavailableError, Plugin, hookimpl

_DRIVER = "nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1"
_INSTALL = (
    "install './plugins/cuda_cupy[cuda13]' or [cuda12] from a clone of ctorch, to match what "
    "nvidia-smi shows"
)


@hookimpl
def ctorch_plugin() -> Plugin:
    try:
        ctypes.CDLL(_DRIVER)
    except OSError:
        raise DeviceUnavailableError(
            f"no NVIDIA driver was found ({_DRIVER}); install one, or use the CPU"
        ) from None
    try:
        import cupy
    except ImportError as error:
        raise DeviceUnavailableError(f"CuPy cannot be imported ({error}); {_INSTALL}") from error
    if tuple(map(int, cupy.__version__.split(".")[:2])) < (14, 2):
        raise DeviceUnavailableError(f"CuPy {cupy.__version__} is older than 14.2; {_INSTALL}")

    from ctorch_cuda_cupy.plugin import assemble

    return assemble()
