"""The ctorch device "c", whose kernels ctorch writes in C.

The system's compiler builds them, host memory plays the accelerator's, and one thread runs a
kernel's items in a loop. For real hardware, change the dialect and the methods of the backend.
"""

from __future__ import annotations

import ctypes
import platform
import subprocess
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ctorch.dispatch import Dialect, HostArray, Plugin, SourceBackend, hookimpl

DIALECT = Dialect(
    kernel="void $name($parameters) { for (Index item = 0; item < $count; item++) $body }",
    prelude="#include <tgmath.h>",
    run_length=4096,
)


class CBackend(SourceBackend):
    """A buffer is a NumPy vector of bytes, and a kernel is a function of a shared library."""

    is_accelerator = False
    command = ("cc", "-std=c99", "-O2", "-shared", "-fPIC")

    def __init__(self, name: str = "c", dialect: Dialect = DIALECT) -> None:
        version = subprocess.check_output([self.command[0], "--version"], text=True)
        super().__init__(name, dialect, f"{version} {self.command} {platform.machine()}")

    def allocate(self, nbytes: int) -> HostArray:
        return np.empty(nbytes, np.uint8)

    def upload(self, data: HostArray) -> HostArray:
        return data.copy()

    def download(self, buffer: HostArray, offset: int, data: HostArray) -> None:
        data[:] = buffer[offset : offset + len(data)]

    def compile(self, source: str) -> bytes:
        with tempfile.TemporaryDirectory() as folder:
            library = Path(folder, "kernels.so")
            command = [*self.command, "-x", "c", "-", "-o", str(library), "-lm"]
            done = subprocess.run(command, input=source, capture_output=True, text=True)
            if done.returncode:
                raise RuntimeError(done.stderr)
            return library.read_bytes()

    def load(self, code: bytes) -> Callable[[str], Any]:
        with tempfile.TemporaryDirectory() as folder:
            library = Path(folder, "kernels.so")
            library.write_bytes(code)
            return ctypes.CDLL(str(library)).__getitem__

    def launch(self, kernel: Any, count: int, buffers: Sequence[HostArray]) -> None:
        kernel(*(ctypes.c_void_p(buffer.ctypes.data) for buffer in buffers))


@hookimpl
def ctorch_plugin() -> Plugin:
    return CBackend().plugin(api_version=1)
