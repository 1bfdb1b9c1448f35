"""Running many launches in one call from Python."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from llvmlite import ir

from ..codegen import compiler
from ..codegen.control import cases, function, give, loop, when
from ..codegen.values import INT64, Pointer, Value, Variable, builder, call_address, staged
from . import launcher
from .launcher import Launch
from .layout import Job

# The slot that holds None, so that an offset from it is any word at all.
NOWHERE = 0
# The slot of the workspace. It begins with the word for a failed check, and then the scratch.
WORKSPACE = 1
SCRATCH_OFFSET = 64


class Entry(NamedTuple):
    """A job, and a slot and an offset for each operand. With no job, a check of its one operand."""

    job: np.ndarray | None
    operands: Sequence[tuple[int, int]]


def bind(entries: Sequence[Entry]) -> Launch:
    """A launch of the slots' arrays. The caller keeps the jobs alive.

    It sets the workspace's first word to the position of the check that stopped it, or to -1.
    """
    words = [len(entries), max((len(entry.operands) for entry in entries), default=0)]
    for job, operands in entries:
        words += [0 if job is None else job.ctypes.data, len(operands)]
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
            cursor.value += 2 + 2 * count
            for operand in loop(count):
                operands[operand] = slots[entry[2 + 2 * operand]] + entry[3 + 2 * operand]
            for is_job in cases(job.present):
                if is_job:
                    _run(job, operands, scratch)
                else:
                    with when(Pointer.at(operands[0], INT64)[0] < 0):
                        status[0] = position
                        give(staged(1))
        give(staged(1))
    return str(module)


def _run(job: Pointer, operands: Pointer, scratch: Value) -> None:
    done = Variable(0)
    with when(job[Job.TASKS] > 1):
        words = job[Job.POOL], job.address, operands.address
        done.value = call_address(job[Job.SCHEDULER], INT64, *words)
    with when(done.value.equals(0)):
        for index in loop(job[Job.TASKS]):
            call_address(job[Job.TASK], INT64, job.address, operands.address, index, scratch)
