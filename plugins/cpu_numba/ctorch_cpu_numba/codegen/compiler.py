"""Compiling LLVM text into callable machine code, through the disk cache.

LLVM is a large library, so it is loaded only when the first kernel is needed.
"""

import ctypes
import hashlib
import os
import sys
import threading
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import llvmlite

from ctorch.dispatch import OutOfMemoryError
from ctorch.dispatch.forking import hold_across_fork
from ctorch.dispatch.kernel_cache import KernelCache

# The source is hashed on import, so that a later edit is not mistaken for the running code.
SOURCE_DIGEST = hashlib.sha256(
    b"".join(path.read_bytes() for path in sorted(Path(__file__).parents[1].rglob("*.py")))
).hexdigest()

# Compiled code calls these functions of the interpreter, which LLVM cannot always find by name.
INTERPRETER_FUNCTIONS = (
    "PyErr_SetObject",
    "PyEval_RestoreThread",
    "PyEval_SaveThread",
    "PyFloat_AsDouble",
    "PyObject_CallOneArg",
    "PyObject_Vectorcall",
    "PyThread_acquire_lock",
    "PyThread_allocate_lock",
    "PyThread_get_thread_ident",
    "PyThread_release_lock",
    "PyThread_start_new_thread",
    "Py_DecRef",
    "Py_IncRef",
)
# It also refers to these objects, by the addresses of symbols with their names.
OBJECTS = {
    "out_of_memory_type": OutOfMemoryError,
    "out_of_memory_text": "CPU out of memory for a kernel's scratch space. Use a smaller batch",
}

_disk_cache = KernelCache("cpu_numba", "CPU kernels")
_addresses: dict[str, int] = {}
_lock = threading.RLock()
# A child must not inherit LLVM in the middle of another thread's compile.
hold_across_fork(_lock)


class Target(NamedTuple):
    triple: str
    cpu: str
    features: str

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86")


@cache
def host() -> Target:
    """Return the processor to compile for, with its instructions capped by CTORCH_MAX_CPU_ISA."""
    cap = os.environ.get("CTORCH_MAX_CPU_ISA", "")
    if cap.upper() not in ("", "AVX2", "AVX512"):
        raise ValueError(f"CTORCH_MAX_CPU_ISA must be AVX2 or AVX512, or be unset, not {cap!r}")
    with _lock:
        llvm = _llvm()
        try:
            features = llvm.get_host_cpu_features().flatten()
        except RuntimeError:  # LLVM cannot list them on every system; the CPU's name implies them
            features = ""
        if cap.upper() == "AVX2" and "+avx512f" in features.split(","):
            return Target(llvm.get_process_triple(), "haswell", "+avx,+avx2,+f16c,+fma")
        return Target(llvm.get_process_triple(), llvm.get_host_cpu_name(), features)


def load(name: str, variant: str, emit: Callable[[str], str]) -> int:
    """Return the address of a function. `emit(symbol)` gives its LLVM text on a cache miss.

    The cache key covers this package's source and nothing of the core's. `variant` must spell out
    whatever else the text depends on, such as an expression that the core has derived.
    """
    identity = (variant, SOURCE_DIGEST, host(), llvmlite.__version__, sys.version)
    symbol = f"{name}_{hashlib.sha256(repr(identity).encode()).hexdigest()[:32]}"
    with _lock:
        if symbol not in _addresses:
            code = _disk_cache.fetch(symbol, lambda: compile_object(emit(symbol), host()))
            engine = _engine()
            engine.add_object_file(_llvm().ObjectFileRef.from_data(code))
            engine.finalize_object()
            _addresses[symbol] = engine.get_function_address(symbol)
        return _addresses[symbol]


def compile_object(text: str, target: Target) -> bytes:
    llvm, machine = _llvm(), _machine(target)
    module = llvm.parse_assembly(text)
    module.triple, module.data_layout = target.triple, str(machine.target_data)
    module.verify()
    # Kernels are vectorised and unrolled by hand: LLVM's attempts would only lengthen the wait.
    options = llvm.create_pipeline_tuning_options(speed_level=1)
    options.loop_vectorization = options.slp_vectorization = options.loop_unrolling = False
    passes = llvm.create_pass_builder(machine, options)
    passes.getModulePassManager().run(module, passes)
    return bytes(machine.emit_object(module))


@cache
def _llvm() -> Any:
    from llvmlite import binding

    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    return binding


def _machine(target: Target) -> Any:
    family = _llvm().Target.from_triple(target.triple)
    return family.create_target_machine(target.cpu, target.features, opt=2, jit=True)


@cache
def _engine() -> Any:
    llvm = _llvm()
    for name in INTERPRETER_FUNCTIONS:
        llvm.add_symbol(name, ctypes.cast(ctypes.pythonapi[name], ctypes.c_void_p).value)
    for name, value in OBJECTS.items():
        llvm.add_symbol(name, id(value))
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), _machine(host()))
    # The engine is never freed, since workers may still run its code while the interpreter exits.
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(engine))
    return engine
