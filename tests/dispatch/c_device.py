"""A `SourceBackend` on the system's C compiler, for any dialect."""

import ctypes
import subprocess
import tempfile
from pathlib import Path

import numpy as np

from ctorch.dispatch import Dialect, SourceBackend

KERNEL = "void $name($parameters) { for (Index item = 0; item < $count; ++item) $body }"
# Any use of a 64-bit type is an error, and the loops are those of a GPU.
NARROW = Dialect(
    kernel=KERNEL,
    prelude="#include <tgmath.h>\n#pragma GCC poison long double",
    int64=None,
    has_float64=False,
    missing_functions=("erf", "erfc", "expm1"),
)


class CBackend(SourceBackend):
    def __init__(self, name, dialect=NARROW):
        super().__init__(name, dialect, "gcc for tests")
        self.compiled, self.launches = [], 0

    def allocate(self, nbytes):
        return np.full(nbytes, 0xA5, np.uint8)  # so that reading unset memory shows

    def upload(self, data):
        return data.copy()

    def download(self, buffer, offset, data):
        data[:] = buffer[offset : offset + len(data)]

    def compile(self, source):
        self.compiled.append(source)
        with tempfile.TemporaryDirectory() as folder:
            library = Path(folder, "kernels.so")
            options = ["-std=c99", "-Werror=implicit", "-shared", "-fPIC", "-pipe", "-xc"]
            command = ["gcc", *options, "-", "-o", library, "-lm"]
            done = subprocess.run(command, input=source, capture_output=True, text=True)
            if done.returncode:
                raise RuntimeError(done.stderr)
            return library.read_bytes()

    def load(self, code):
        with tempfile.TemporaryDirectory() as folder:
            library = Path(folder, "kernels.so")
            library.write_bytes(code)
            return ctypes.CDLL(str(library)).__getitem__

    def launch(self, kernel, count, buffers):
        self.launches += 1
        kernel(*[ctypes.c_void_p(each.ctypes.data) for each in buffers])
