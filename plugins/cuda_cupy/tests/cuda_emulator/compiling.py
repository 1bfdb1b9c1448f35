"""Compiling kernels with g++.

Starting g++ costs more than a kernel does. Since the emulator runs work as late as it can, a kernel
is compiled only when it must run, together with all the others that have been launched by then.
"""

import ctypes
import gc
import hashlib
import os
import re
import subprocess
import tempfile
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import numpy as np

HERE = Path(__file__).parent
# Name a directory in this variable to keep the compiled kernels, and their sources, between runs.
DIRECTORY_VARIABLE = "CTORCH_EMULATOR_DIR"
# A misaligned vector load ends the process, as it would end a GPU's context.
KERNEL_FLAGS = (
    *("-fsanitize=alignment", "-fsanitize-undefined-trap-on-error", "-fwrapv", "-nostdlib"),
    *("-fno-exceptions", "-fno-asynchronous-unwind-tables", "-fno-use-linker-plugin"),
    "-fvisibility=hidden",
)

codes = {}  # by source
_launched = []


class Code(ctypes.Structure):
    """A kernel as runtime.cpp sees it."""

    _fields_ = (("entry", ctypes.c_void_p), ("sizes", ctypes.POINTER(ctypes.c_uint)))

    def __init__(self, source):
        self.source, self.address = source, str(ctypes.addressof(self)).encode()
        head = re.search(r"^(ctorch_\w+)\((.*)\) \{$", source, re.MULTILINE)
        self.name, self.types = head[1], [each.rsplit(" ", 1)[0] for each in head[2].split(", ")]
        self.label = "k" + _digest(_prelude() + source)
        self.path = _directory() / f"{self.label}.so"

    def note_launch(self, sizes):
        if not self.sizes:
            self.sizes = (ctypes.c_uint * (len(sizes) + 1))(*sizes)
            _launched.append(self)
        assert self.sizes[: len(sizes)] == sizes, self.name

    def text(self, shared):
        """Its part of a file that starts with `shared`."""
        assert self.source.startswith(shared)
        arguments = ", ".join(f"*({kind}*)given[{at}]" for at, kind in enumerate(self.types))
        sizes = [f"sizeof({kind}) == {self.sizes[at]}" for at, kind in enumerate(self.types)]
        return f"""namespace {self.label}_scope {{
            {self.source.removeprefix(shared).replace('extern "C"', "")}
            static_assert({" && ".join(sizes)}, "a launch passed an argument of another size");
            extern "C" [[gnu::visibility("default")]] void {self.label}(void** given) {{
                {self.name}({arguments});
            }} }}\n"""


def code_for(source):
    if source not in codes:
        codes[source] = Code(source)
    return codes[source]


def checking(load):
    """CuPy passes whatever it is given, so hold each launch against the kernel's parameters."""

    def checked_load(source, name, device):
        function, code = load(source, name, device), code_for(source)

        def launch(grid, block, arguments):
            for kind, argument in zip(code.types, arguments, strict=True):
                if kind.endswith("*"):
                    assert argument is None or type(argument) is int, (name, kind, argument)
                else:
                    wanted = {"double": float, "long long": int}.get(kind, np.void)
                    assert type(argument) is wanted, (name, kind, argument)
            code.note_launch([each.nbytes if type(each) is np.void else 8 for each in arguments])
            function(grid, block, arguments)

        return launch

    return checked_load


@contextmanager
def no_collections():
    """For what the runtime calls back: a destructor must not call the runtime from inside it."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@ctypes.CFUNCTYPE(None)
@no_collections()
def compile_launched():
    """pytest reports an error in here as an unraisable exception of the running test."""
    from ctorch_cuda_cupy.generate.source import header

    launched, _launched[:] = _launched[:], []
    if new := [code for code in launched if not code.path.exists()]:
        shared = header("scalars")
        text = "".join([_prelude(), shared, *(code.text(shared) for code in new)])
        path = _built(text, *KERNEL_FLAGS, "-xc++", "-", stdin=text)
        for code in new:
            code.path.with_suffix(".cu").write_text(code.source)
            code.path.symlink_to(path.name)
    for code in launched:
        code.entry = ctypes.cast(ctypes.CDLL(code.path)[code.label], ctypes.c_void_p)


def driver():
    """The path of the library that stands in for the driver, the runtime and cuBLAS."""
    sources = sorted(HERE.glob("*.cpp"))
    text = "".join(path.read_text() for path in sources)
    return str(_built(text, "-O1", "-Wl,-soname,libcuda.so.1", *sources))


@cache
def _prelude():
    return (HERE / "device.h").read_text()


@cache
def _directory():
    if os.environ.get(DIRECTORY_VARIABLE):
        return Path(os.environ[DIRECTORY_VARIABLE])
    _directory.owner = tempfile.TemporaryDirectory()
    return Path(_directory.owner.name)


def _digest(text):
    return hashlib.sha256(text.encode()).hexdigest()[:24]


def _built(text, *arguments, stdin=None):
    path = _directory() / f"{_digest(text)}.so"
    if not path.exists():
        draft = path.with_suffix(f".{os.getpid()}")
        command = ["g++", "-std=c++17", "-shared", "-fPIC", "-pipe", "-w", "-o", draft, *arguments]
        done = subprocess.run(command, input=stdin, text=True, capture_output=True)
        assert done.returncode == 0, done.stderr[:3000]
        draft.replace(path)
    return path
