"""The way from Python into compiled code: a built-in function bound to a job.

It reads each array's address straight from the object, several times faster than ctypes could.
"""

import ctypes
from collections.abc import Callable
from functools import cache
from typing import TypeAlias

import numpy as np
from llvmlite import ir

from ..codegen import compiler
from ..codegen.control import cases, function, give, loop, when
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
from . import recorder
from .layout import LINE_BYTES, Job, Recorder

# Takes the operands of the job's task: arrays, Python floats or None. Nothing is checked.
Launch: TypeAlias = Callable[..., None]

METH_FASTCALL = 0x80
# Every object's header ends with its type, and an array's address comes next.
DATA_WORD = object.__basicsize__ // 8
TYPE_WORD = DATA_WORD - 1

_new_builtin = ctypes.PYFUNCTYPE(
    ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p
)(("PyCFunction_NewEx", ctypes.pythonapi))


def bind(job: np.ndarray) -> Launch:
    """The result keeps the job, as its `__self__`."""
    # These objects move from run to run, so cached code cannot hold their addresses.
    job[Job.NONE], job[Job.FLOAT] = id(None), id(float)
    job[Job.RECORDER] = recorder.record.ctypes.data
    launch: Launch = _new_builtin(_definition(), job, None)
    return launch


@cache
def _definition() -> int:
    """The address of a PyMethodDef, which must outlive every function made from it."""
    name = ctypes.create_string_buffer(b"launch")
    code = compiler.load("launch", "", _emit)
    definition = (ctypes.c_int64 * 4)(ctypes.addressof(name), code, METH_FASTCALL, 0)
    ctypes.pythonapi.Py_IncRef(ctypes.py_object((name, definition)))
    return ctypes.addressof(definition)


def _emit(symbol: str) -> str:
    module = ir.Module()
    with function(module, symbol, 3) as (bound, arguments, count):
        job = Pointer.at(Pointer.at(bound, INT64)[DATA_WORD], INT64)
        _divert(Pointer.at(job[Job.RECORDER], INT64), bound, arguments, count)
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
            give(call("PyErr_NoMemory", INT64))
        call("Py_IncRef", VOID, job[Job.NONE].raw)
        give(job[Job.NONE])
    return str(module)


def _divert(record: Pointer, job: Value, arguments: Value, count: Value) -> None:
    """While this thread is recorded, return `callback(job)(*arguments)`."""
    thread = record[Recorder.THREAD]
    with when(~thread.equals(0)), when(thread.equals(call("PyThread_get_thread_ident", INT64))):
        note = call("PyObject_CallOneArg", INT64, record[Recorder.CALLBACK].raw, job.raw)
        with when(note.equals(0)):
            give(note)
        result = call("PyObject_Vectorcall", INT64, note.raw, arguments.raw, count.raw, INT64(0))
        call("Py_DecRef", VOID, note.raw)
        give(result)


def _unbox(job: Pointer, argument: Value) -> Value:
    word, fields = Variable(0), Pointer.at(argument, INT64)
    with when(~argument.equals(job[Job.NONE])):
        for is_float in cases(fields[TYPE_WORD].equals(job[Job.FLOAT])):
            if is_float:
                word.value = call("PyFloat_AsDouble", FLOAT64, argument.raw).reinterpret()
            else:
                word.value = fields[DATA_WORD]
    return word.value


def _run_alone(job: Pointer, operands: Pointer, done: Variable) -> None:
    memory = call("malloc", INT64, (job[Job.SCRATCH_BYTES] + LINE_BYTES).raw)
    with when(~memory.equals(0)):
        scratch = (memory + LINE_BYTES) & -LINE_BYTES
        for index in loop(job[Job.TASKS]):
            call_address(job[Job.TASK], INT64, job.address, operands.address, index, scratch)
        call("free", VOID, memory.raw)
        done.value = 1
