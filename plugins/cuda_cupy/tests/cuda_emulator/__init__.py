"""Runs the plugin, and the real CuPy under it, with no GPU: `pytest -p cuda_emulator -m gpu`.

The C++ beside this file stands in for the driver, the runtime and cuBLAS, and g++ compiles the
kernels' own source. It shows that the logic and the calls are right as far as this reading of CUDA
is. It cannot show races between threads, what NVIDIA's libraries accept, or speed.

It changes CuPy for the whole process, so it needs one of its own.
"""

import ctypes
import hashlib
import os
import re
import struct
import subprocess
import tempfile
from functools import cache
from pathlib import Path

import numpy as np

HERE = Path(__file__).parent
# Name a directory in this variable to keep the compiled kernels, and their sources, between runs.
DIRECTORY_VARIABLE = "CTORCH_EMULATOR_DIR"
# A misaligned vector load ends the process, as it would end a GPU's context.
KERNEL_FLAGS = (
    "-fsanitize=alignment",
    "-fsanitize-undefined-trap-on-error",
    "-fwrapv",
    "-nostdlib",
)

library = None
sources_seen = []  # in a dry run


def pytest_configure():
    install()


def install(dry=False):
    """With `dry`, no kernel is compiled or run and the device's 80 GiB are only addresses."""
    global library
    sources = sorted(HERE.glob("*.cpp"))
    text = "".join(path.read_text() for path in sources)
    path = _built(text, "-O1", "-Wl,-soname,libcuda.so.1", *sources)
    ctypes.CDLL("libm.so.6", ctypes.RTLD_GLOBAL)
    library = ctypes.CDLL(path, ctypes.RTLD_GLOBAL)
    _redirect_runtime()

    import ctorch_cuda_cupy
    from ctorch.dispatch import registry
    from ctorch_cuda_cupy.cudnn import graphs
    from ctorch_cuda_cupy.kernels import shared
    from ctorch_cuda_cupy.runtime import compiler, cublas
    from cuda_emulator import cudnn

    if dry:
        ctypes.c_long.in_dll(library, "emulator_is_dry").value = 1
        compiler._cached = lambda source, architecture: sources_seen.append(source) or path.encode()
    else:
        compiler._cached = lambda source, architecture: _kernel_library(source).encode()
        compiler.load = cache(_checking(compiler.load))
    cublas.library = lambda: library
    graphs.frontend = lambda: cudnn
    shared.run_by_cupy = _run_by_numpy
    if not registry.plugins_for("cuda"):  # it is not installed
        registry.register(ctorch_cuda_cupy.ctorch_plugin())


def count(name):
    """How many `waits`, `launches` or `graph_launches` there have been."""
    return ctypes.c_long.in_dll(library, f"emulator_{name}").value


def host_view(address, shape, dtype, strides):
    """The device's memory as it is now. `strides` count elements."""
    dtype = np.dtype(dtype)
    span = 1 + sum((size - 1) * step for size, step in zip(shape, strides, strict=True))
    block = (ctypes.c_char * (span * dtype.itemsize)).from_address(address)
    return np.ndarray(shape, dtype, block, 0, [step * dtype.itemsize for step in strides])


@cache
def _directory():
    if os.environ.get(DIRECTORY_VARIABLE):
        return Path(os.environ[DIRECTORY_VARIABLE])
    _directory.owner = tempfile.TemporaryDirectory()
    return Path(_directory.owner.name)


def _built(text, *arguments, stdin=None):
    path = _directory() / f"{hashlib.sha256(text.encode()).hexdigest()[:24]}.so"
    if not path.exists():
        draft = path.with_suffix(f".{os.getpid()}")
        command = ["g++", "-std=c++17", "-shared", "-fPIC", "-pipe", "-w", "-o", draft, *arguments]
        done = subprocess.run(command, input=stdin, text=True, capture_output=True)
        assert done.returncode == 0, done.stderr[:3000]
        draft.replace(path)
    return str(path)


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


def _parameter_types(source):
    name, parameters = re.search(r"^(ctorch_\w+)\((.*)\) \{$", source, re.MULTILINE).groups()
    return name, [each.rsplit(" ", 1)[0] for each in parameters.split(", ")]


@cache
def _kernel_library(source):
    name, types = _parameter_types(source)
    arguments = ", ".join(f"*({kind}*)given[{at}]" for at, kind in enumerate(types))
    sizes = ", ".join(f"sizeof({kind})" for kind in types)
    text = f"""{(HERE / "device.h").read_text()}{source}
        extern "C" void entry(void** given) {{ {name}({arguments}); }}
        extern "C" const unsigned sizes[] = {{{sizes}, 0}};"""
    path = _built(text, *KERNEL_FLAGS, "-fvisibility-inlines-hidden", "-xc++", "-", stdin=text)
    Path(path).with_suffix(".cu").write_text(source)
    return path


def _checking(load):
    """CuPy passes whatever it is given, so hold each launch against the kernel's parameters."""

    def checked_load(source, name, device):
        function, (_, types) = load(source, name, device), _parameter_types(source)
        sizes = (ctypes.c_uint * len(types)).in_dll(ctypes.CDLL(_kernel_library(source)), "sizes")

        def launch(grid, block, arguments):
            for kind, size, argument in zip(types, sizes, arguments, strict=True):
                if kind.endswith("*"):
                    assert argument is None or type(argument) is int, (name, kind, argument)
                elif kind in ("double", "long long"):
                    assert type(argument) is (float if kind == "double" else int), (name, argument)
                else:
                    assert type(argument) is np.void and argument.nbytes == size, (name, kind)
            function(grid, block, arguments)

        return launch

    return checked_load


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
