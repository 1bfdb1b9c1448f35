"""The guide's C device in any dialect, which counts what it is asked to do."""

import runpy

import numpy as np
from support import ROOT

from ctorch.dispatch import Dialect

EXAMPLE = runpy.run_path(str(ROOT / "examples/c_device/ctorch_c_device.py"))
KERNEL = EXAMPLE["DIALECT"].kernel
# Any use of a 64-bit type is an error, and the loops are those of a GPU.
NARROW = Dialect(
    kernel=KERNEL,
    prelude="#include <tgmath.h>\n#pragma GCC poison long double",
    int64=None,
    has_float64=False,
    missing_functions=("erf", "erfc", "expm1"),
)


class CBackend(EXAMPLE["CBackend"]):
    command = ("gcc", "-std=c99", "-Werror=implicit", "-shared", "-fPIC", "-pipe")

    def __init__(self, name, dialect=NARROW):
        super().__init__(name, dialect)
        self.compiled, self.launches = [], 0

    def allocate(self, nbytes):
        return np.full(nbytes, 0xA5, np.uint8)  # so that reading unset memory shows

    def compile(self, source):
        self.compiled.append(source)
        return super().compile(source)

    def launch(self, kernel, count, buffers):
        self.launches += 1
        super().launch(kernel, count, buffers)
