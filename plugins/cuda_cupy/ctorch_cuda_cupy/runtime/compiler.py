"""From source to a loaded kernel. The source includes nothing, so NVRTC needs no headers."""

from __future__ import annotations

from functools import cache
from typing import Any

import cupy
from cupy.cuda import nvrtc

from ctorch.dispatch.kernel_cache import KernelCache

_disk_cache = KernelCache("cuda_cupy", "CUDA kernels")


@cache
def load(source: str, name: str, device: int) -> Any:
    """The `cupy.cuda.Function` called `name`, on `device`, which is the current one."""
    module = cupy.cuda.Module()
    module.load(_cached(source, int(cupy.cuda.Device(device).compute_capability)))
    return module.get_function(name)


def machine_code(source: str, architecture: int) -> bytes:
    """A cubin for an architecture such as 90, or PTX for one that is newer than NVRTC.

    CuPy's own route would flush denormal numbers to zero, which the CPU does not.
    """
    known = [each for each in nvrtc.getSupportedArchs() if each <= architecture]
    if not known:
        raise RuntimeError(f"this CUDA is too new for a GPU of sm_{architecture}; use [cuda12]")
    is_exact = max(known) == architecture
    target = f"--gpu-architecture={'sm' if is_exact else 'compute'}_{max(known)}"
    program = nvrtc.createProgram(source, "ctorch.cu", (), ())
    try:
        nvrtc.compileProgram(program, (target, "--std=c++17"))
        return nvrtc.getCUBIN(program) if is_exact else nvrtc.getPTX(program)
    except nvrtc.NVRTCError as error:
        raise RuntimeError(
            f"a CUDA kernel did not compile:\n{nvrtc.getProgramLog(program)}"
        ) from error
    finally:
        nvrtc.destroyProgram(program)


def _cached(source: str, architecture: int) -> bytes:
    key = f"{nvrtc.getVersion()} {architecture} {source}"
    return _disk_cache.fetch(key, lambda: machine_code(source, architecture))
