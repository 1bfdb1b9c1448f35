"""Runs the plugin, and the real CuPy under it, with no GPU: `pytest -p cuda_emulator -m gpu`.

The C++ beside this file stands in for the driver, the runtime and cuBLAS, and g++ compiles the
kernels' own source. It shows that the logic and the calls are right as far as this reading of CUDA
is. It cannot show races between threads, what NVIDIA's libraries accept, or speed.

It changes CuPy for the whole process, so it needs one of its own.
"""

import ctypes
import gc
import re
import struct
import subprocess
from contextlib import contextmanager
from functools import cache

import numpy as np

from cuda_emulator import compiling

library = None


def pytest_configure():
    install()


def pytest_collection_finish():
    """Spare each collection of garbage the imported modules, PyTorch's above all."""
    import torch  # noqa: F401 (the stand-in for cuDNN computes with it)

    gc.freeze()


def install(dry=False):
    """With `dry`, no kernel is compiled or run and the device's 80 GiB are only addresses."""
    global library
    path = compiling.driver()
    ctypes.CDLL("libm.so.6", ctypes.RTLD_GLOBAL)
    library = ctypes.CDLL(path, ctypes.RTLD_GLOBAL)
    _redirect_runtime()

    import ctorch_cuda_cupy
    from ctorch.dispatch import registry
    from ctorch_cuda_cupy.cudnn import graphs
    from ctorch_cuda_cupy.kernels import shared
    from ctorch_cuda_cupy.runtime import compiler, cublas, cublaslt
    from cuda_emulator import cudnn

    ctypes.c_long.in_dll(library, "emulator_is_dry").value = dry
    compile_launched = ctypes.cast(compiling.compile_launched, ctypes.c_void_p).value
    ctypes.c_void_p.in_dll(library, "emulator_compile").value = compile_launched
    compiler._cached = lambda source, architecture: compiling.code_for(source).address
    if not dry:
        compiler.load = cache(compiling.checking(compiler.load))
    cublas.library = cublaslt.library = lambda: library
    graphs.frontend = lambda: cudnn
    shared.run_by_cupy = _run_by_numpy
    if not registry.plugins_for("cuda"):  # it is not installed
        registry.register(ctorch_cuda_cupy.ctorch_plugin())


def count(name):
    """How many `waits`, `launches` or `graph_launches` there have been."""
    return ctypes.c_long.in_dll(library, f"emulator_{name}").value


@contextmanager
def cublaslt_refusing(stage, status):
    """Have cuBLASLt refuse every product: in its `heuristic`, or when it is to `multiply`."""
    flag = ctypes.c_long.in_dll(library, f"emulator_refuses_{stage}")
    flag.value = status
    try:
        yield
    finally:
        flag.value = 0


def host_view(address, shape, dtype, strides):
    """The device's memory as it is now. `strides` count elements."""
    dtype = np.dtype(dtype)
    span = 1 + sum((size - 1) * step for size, step in zip(shape, strides, strict=True))
    block = (ctypes.c_char * (span * dtype.itemsize)).from_address(address)
    return np.ndarray(shape, dtype, block, 0, [step * dtype.itemsize for step in strides])


def _redirect_runtime():
    """CuPy has the CUDA runtime linked in, so each function of ours is jumped to from its own."""
    from cupy_backends.cuda.api import runtime

    listing = subprocess.check_output(["nm", "--defined-only", runtime.__file__], text=True)
    offsets = {name: int(offset, 16) for offset, _, name in map(str.split, listing.splitlines())}
    known = ctypes.CDLL(runtime.__file__).PyInit_runtime
    base = ctypes.cast(known, ctypes.c_void_p).value - offsets["PyInit_runtime"]
    protect = ctypes.CDLL(None).mprotect
    for name, offset in offsets.items():
        if re.fullmatch(r"cuda\w+", name) and hasattr(library, name):
            ours = ctypes.cast(getattr(library, name), ctypes.c_void_p).value
            jump = b"\xff\x25\0\0\0\0" + struct.pack("<Q", ours)
            assert protect(ctypes.c_void_p((base + offset) & ~4095), ctypes.c_size_t(8192), 7) == 0
            ctypes.memmove(base + offset, jump, len(jump))


def _run_by_numpy(name, element, *arguments):
    """CuPy's own kernels are machine code for a GPU, so NumPy takes their place."""
    from ctorch.dispatch import device, registry
    from ctorch_cuda_cupy.kernels import shared
    from ctorch_cuda_cupy.runtime.arrays import Array

    def in_place(array):
        layout = array.layout
        if not layout.size:
            return np.empty(layout.shape, layout.dtype.numpy)
        return host_view(array.pointer, layout.shape, layout.dtype.numpy, layout.strides)

    backend = registry.backend_for("cuda")
    where = device("cuda", backend.current_index())
    backend.synchronize(where)
    with np.errstate(all="ignore"):
        results = shared.array_kernel(name, element, np)(
            *(in_place(each) if type(each) is Array else each for each in arguments)
        )
    results = results if type(results) is tuple else [results]
    return [backend.from_host(np.asarray(each), where) for each in results if each is not None]
