"""Calls from Python into compiled code, through a built-in function that is bound to a job.

The function reads each array's address straight from its object, which is several times faster than
ctypes.
"""

import ctypes
import platform
from collections.abc import Callable
from functools import cache
from typing import TypeAlias

import numpy as np
from llvmlite import ir

from ..codegen import compiler
from ..codegen.control import cases, function, loop, return_value, when
from ..codegen.values import (
    FLOAT64,
    INT64,
    VOID,
    Pointer,
    Value,
    Variable,
    builder,
    call,
    call_address,
)
from . import memory, recorder
from .layout import LINE_BYTES, Job, Recorder

# A launch takes the kernel's operands (arrays, Python floats or None), and checks none of them.
Launch: TypeAlias = Callable[..., None]

METH_FASTCALL = 0x80
# Every object's header ends with its type, and an array's address comes next.
DATA_WORD = object.__basicsize__ // 8
TYPE_WORD = DATA_WORD - 1

_new_builtin = ctypes.PYFUNCTYPE(
    ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p
)(("PyCFunction_NewEx", ctypes.pythonapi))


def bind(job: np.ndarray) -> Launch:
    """Return the launch that runs `job`. It keeps the job alive, as its `__self__`."""
    # These objects move from run to run, so cached code cannot hold their addresses.
    job[Job.NONE], job[Job.FLOAT] = id(None), id(float)
    job[Job.RECORDER] = recorder.record.ctypes.data
    launch: Launch = _new_builtin(_definition(), job, None)
    return launch


@cache
def _definition() -> int:
    """Return the address of the launcher's PyMethodDef, which is never freed."""
    memory.reuse_freed_blocks()
    name = ctypes.create_string_buffer(b"launch")
    code = compiler.load("launch", "", _emit)
    definition = (ctypes.c_int64 * 4)(ctypes.addressof(name), code, METH_FASTCALL, 0)
    ctypes.pythonapi.Py_IncRef(ctypes.py_object((name, definition)))
    return ctypes.addressof(definition)


def check_object_layout() -> None:
    """Raise unless objects keep their type, and arrays their address, where launches read them."""
    probe = np.zeros(3)[1:]
    words = (ctypes.c_size_t * (DATA_WORD + 1)).from_address(id(probe))
    if (words[TYPE_WORD], words[DATA_WORD]) != (id(np.ndarray), probe.ctypes.data):
        raise RuntimeError(
            f"cpu_numba cannot read the arrays of NumPy {np.__version__} on Python "
            f"{platform.python_version()}, whose objects have an unknown layout; upgrade "
            "ctorch-cpu-numba, or set CTORCH_DISABLE_PLUGINS=cpu_numba"
        )


def _emit(symbol: str) -> str:
    module = ir.Module()
    with function(module, symbol, 3) as (bound, arguments, count):
        job = Pointer.at(Pointer.at(bound, INT64)[DATA_WORD], INT64)
        _forward_if_recording(Pointer.at(job[Job.RECORDER], INT64), bound, arguments, count)
        operands = Pointer(builder().alloca(INT64, count.raw), INT64)
        for position in loop(count):
            operands[position] = _unbox(job, Pointer.at(arguments, INT64)[position])
        done = Variable(0)
        # A job of one task is too short to be worth handing over the GIL.
        for shared in cases(job[Job.TASKS] > 1):
            if shared:
                thread = call("PyEval_SaveThread", INT64)
                words = job[Job.POOL], job.address, operands.address
                done.value = call_address(job[Job.SCHEDULER], INT64, *words)
            with when(done.value.equals(0)):
                _run_alone(job, operands, done)
            if shared:
                call("PyEval_RestoreThread", VOID, thread.raw)
        with when(done.value.equals(0)):
            error = [ir.GlobalVariable(module, INT64, name) for name in compiler.OBJECTS]
            call("PyErr_SetObject", VOID, *(builder().ptrtoint(each, INT64) for each in error))
            return_value(done.value)  # NULL
        call("Py_IncRef", VOID, job[Job.NONE].raw)
        return_value(job[Job.NONE])
    return str(module)


def _forward_if_recording(record: Pointer, job: Value, arguments: Value, count: Value) -> None:
    """Emit code that returns `callback(job)(*arguments)` if this thread is being recorded."""
    thread = record[Recorder.THREAD]
    with when(~thread.equals(0)), when(thread.equals(_this_thread())):
        note = call("PyObject_CallOneArg", INT64, record[Recorder.CALLBACK].raw, job.raw)
        with when(note.equals(0)):
            return_value(note)
        result = call("PyObject_Vectorcall", INT64, note.raw, arguments.raw, count.raw, INT64(0))
        call("Py_DecRef", VOID, note.raw)
        return_value(result)


def _this_thread() -> Value:
    """Emit `threading.get_ident()`. It is a C long, which on Windows has only 32 bits."""
    identifier = call("PyThread_get_thread_ident", ir.IntType(8 * ctypes.sizeof(ctypes.c_ulong)))
    return Value(builder().zext(identifier.raw, INT64))


def _unbox(job: Pointer, argument: Value) -> Value:
    """Emit code that gives an array's address, a float's bits, or 0 for None."""
    word, fields = Variable(0), Pointer.at(argument, INT64)
    with when(~argument.equals(job[Job.NONE])):
        for is_float in cases(fields[TYPE_WORD].equals(job[Job.FLOAT])):
            if is_float:
                word.value = call("PyFloat_AsDouble", FLOAT64, argument.raw).reinterpret()
            else:
                word.value = fields[DATA_WORD]
    return word.value


def _run_alone(job: Pointer, operands: Pointer, done: Variable) -> None:
    """Emit code that runs every task on this thread. `done` stays 0 if memory runs out."""
    block = call("malloc", INT64, (job[Job.SCRATCH_BYTES] + LINE_BYTES).raw)
    with when(~block.equals(0)):
        scratch = (block + LINE_BYTES) & -LINE_BYTES
        for index in loop(job[Job.TASKS]):
            call_address(job[Job.TASK], INT64, job.address, operands.address, index, scratch)
        call("free", VOID, block.raw)
        done.value = 1
