"""From LLVM's text to a function's address, through the disk cache.

LLVM is a large library, so it is loaded only when the first kernel is needed.
"""

import ctypes
import hashlib
import os
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Any, NamedTuple

import llvmlite

from . import cache as disk

# What compiled code calls in the interpreter, whose symbols LLVM may be unable to find alone.
INTERPRETER_FUNCTIONS = (
    "PyErr_NoMemory",
    "PyEval_RestoreThread",
    "PyEval_SaveThread",
    "PyFloat_AsDouble",
    "PyObject_CallOneArg",
    "PyObject_Vectorcall",
    "PyThread_acquire_lock",
    "PyThread_allocate_lock",
    "PyThread_get_thread_ident",
    "PyThread_release_lock",
    "Py_DecRef",
    "Py_IncRef",
)

_addresses: dict[str, int] = {}
_lock = threading.RLock()
# A child must not inherit LLVM in the middle of another thread's compile.
os.register_at_fork(
    before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
)


class Target(NamedTuple):
    triple: str
    cpu: str
    features: str

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86")


@cache
def host() -> Target:
    with _lock:
        llvm = _llvm()
        try:
            features = llvm.get_host_cpu_features().flatten()
        except RuntimeError:  # LLVM cannot list them on every system; the CPU's name implies them
            features = ""
        return Target(llvm.get_process_triple(), llvm.get_host_cpu_name(), features)


def load(name: str, variant: str, emit: Callable[[str], str]) -> int:
    """The address of a function. `emit(symbol)` gives its LLVM text, if it must be compiled.

    `variant` must spell out everything, beyond this package's source, that the text depends on.
    """
    identity = (variant, disk.SOURCE_DIGEST, host(), llvmlite.__version__, sys.version)
    symbol = f"{name}_{hashlib.sha256(repr(identity).encode()).hexdigest()[:32]}"
    with _lock:
        if symbol not in _addresses:
            code = disk.read(symbol)
            if code is None:
                _announce()
                code = compile_object(emit(symbol), host())
                disk.write(symbol, code)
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
def _announce() -> None:
    message = f"ctorch: compiling CPU kernels on first use, to be kept in {disk.directory()}\n"
    with suppress(AttributeError, OSError, ValueError):  # stderr may be None, broken or closed
        sys.stderr.write(message)
        sys.stderr.flush()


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
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), _machine(host()))
    # Never freed: workers may still be spinning in its code while the interpreter exits.
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(engine))
    return engine
