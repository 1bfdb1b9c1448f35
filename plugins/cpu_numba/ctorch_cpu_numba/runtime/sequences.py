"""Running many launches in one call from Python."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from llvmlite import ir

from ..codegen import compiler
from ..codegen.control import cases, function, loop, return_value, when
from ..codegen.values import INT64, Pointer, Value, Variable, builder, call_address, staged
from . import launcher
from .launcher import Launch
from .layout import Job

# This slot holds None, whose address is 0, so an offset from it passes any 64-bit value.
NOWHERE = 0
# This slot holds the workspace, which begins with a status word and then the scratch memory.
WORKSPACE = 1
SCRATCH_OFFSET = 64


class Entry(NamedTuple):
    """An entry is a job, with the slot and the byte offset of each operand.

    An entry with no job is a check, which stops the sequence if its one operand is negative. An
    entry runs only while the slot `unless` holds None.
    """

    job: np.ndarray | None
    operands: Sequence[tuple[int, int]]
    unless: int = NOWHERE


def bind(entries: Sequence[Entry]) -> Launch:
    """Return a launch that runs the entries in order, and takes one array for each slot.

    The launch sets the workspace's first word to the position of the check that stopped it, or to
    -1. The caller must keep the jobs alive.
    """
    words = [len(entries), max((len(entry.operands) for entry in entries), default=0)]
    for job, operands, unless in entries:
        words += [0 if job is None else job.ctypes.data, len(operands), unless]
        words += [word for operand in operands for word in operand]
    job = np.array([0] * Job.SIZES + words, np.int64)
    # To the launcher this is a job of several tasks, with a scheduler of its own.
    job[Job.TASKS], job[Job.SCHEDULER] = 2, compiler.load("sequence", "", _emit)
    return launcher.bind(job)


def _emit(symbol: str) -> str:
    module = ir.Module()
    with function(module, symbol, 3) as (_, record, slot_addresses):
        table, slots = Pointer.at(record, INT64) + Job.SIZES, Pointer.at(slot_addresses, INT64)
        status, scratch = Pointer.at(slots[WORKSPACE], INT64), slots[WORKSPACE] + SCRATCH_OFFSET
        operands = Pointer(builder().alloca(INT64, table[1].raw), INT64)
        cursor, status[0] = Variable(2), -1
        for position in loop(table[0]):
            entry = table + cursor.value
            job, count = Pointer.at(entry[0], INT64), entry[1]
            cursor.value += 3 + 2 * count
            for operand in loop(count):
                operands[operand] = slots[entry[3 + 2 * operand]] + entry[4 + 2 * operand]
            for is_job in cases(job.present):
                if is_job:
                    with when(slots[entry[2]].equals(0)):
                        _run(job, operands, scratch)
                else:
                    with when(Pointer.at(operands[0], INT64)[0] < 0):
                        status[0] = position
                        return_value(staged(1))
        return_value(staged(1))
    return str(module)


def _run(job: Pointer, operands: Pointer, scratch: Value) -> None:
    done = Variable(0)
    with when(job[Job.TASKS] > 1):
        words = job[Job.POOL], job.address, operands.address
        done.value = call_address(job[Job.SCHEDULER], INT64, *words)
    with when(done.value.equals(0)):
        for index in loop(job[Job.TASKS]):
            call_address(job[Job.TASK], INT64, job.address, operands.address, index, scratch)
