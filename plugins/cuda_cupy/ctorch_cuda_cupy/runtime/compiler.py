"""From source to a loaded kernel. The source includes nothing, so NVRTC needs no headers."""

from __future__ import annotations

import hashlib
import os
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import cupy
from cupy.cuda import nvrtc

_DIGEST_BYTES = hashlib.sha256().digest_size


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
    """A missing, damaged or unwritable cache only costs a compile."""
    key = hashlib.sha256(f"{nvrtc.getVersion()} {architecture} {source}".encode()).digest()
    path = _directory() / key.hex()
    with suppress(OSError):
        stored = path.read_bytes()
        if stored[:_DIGEST_BYTES] == hashlib.sha256(key + stored[_DIGEST_BYTES:]).digest():
            return stored[_DIGEST_BYTES:]
    code = machine_code(source, architecture)
    with suppress(OSError):  # a reader that meets half a file finds its digest wrong
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        path.write_bytes(hashlib.sha256(key + code).digest() + code)
    return code


def _directory() -> Path:
    usual = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "ctorch")
    return Path(os.environ.get("CTORCH_CACHE_DIR") or usual, "cuda_cupy")
