"""The allocator of tensors under glibc, which gives freed blocks to new tensors of the same sizes.

A training step asks for the same sizes each time, and glibc fails it in two ways. It returns a huge
block to the system at once, and faulting the pages in again takes longer than most kernels take to
fill them, so the last few are kept here. And its `memalign` is slow and asks for more than the
block that has just been freed, which makes the heap nearly twice as large. So a block is cut from a
slightly larger one of `malloc`.
"""

import ctypes
import mmap
from collections.abc import Callable
from functools import partial

import numpy as np
from llvmlite import ir

from ctorch.dispatch import host_memory
from ctorch.dispatch.host_memory import ALIGNMENT

from ..codegen import compiler
from ..codegen.control import function, loop, return_value, when
from ..codegen.values import INT64, VOID, Pointer, Value, call, minimum, staged

SMALLEST, BYTES_KEPT = 32 << 20, 768 << 20
# A block is freed once it has been of no use to this many requests that no other block served, so
# that sizes which never come again do not add much to the peak.
MOST_MISSES = 4
# The record begins with the number and bytes of the spare blocks, and the misses so far. An entry
# for each block follows, the oldest first.
COUNT, BYTES, MISSES, BLOCKS = range(4)
ADDRESS, SIZE, EXPIRY, ENTRY = range(4)
# The two words before a block hold the address that `malloc` gave, and the block's size.
START, LENGTH = -1, -2

_record = np.zeros(BLOCKS + ENTRY * (BYTES_KEPT // SMALLEST + 1), np.int64)


def install() -> None:
    """Allocate all later tensors from here."""
    stages = (take_block, 2), (take_zeros, 3), (resize_block, 3), (give_block, 3)
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(_record))  # Arrays may outlive this module.
    host_memory.set_allocator(_record.ctypes.data, *(_load(*each) for each in stages))


def release() -> None:
    """Free the spare blocks."""
    if _record[COUNT]:
        address = _load(free_blocks, 1)
        ctypes.PYFUNCTYPE(None, ctypes.c_void_p)(address)(_record.ctypes.data)  # keeps the GIL


def take_block(record: Pointer, size: Value) -> None:
    with when(size >= SMALLEST):
        for position in loop(record[COUNT]):
            with when(record[BLOCKS + ENTRY * position + SIZE].equals(size)):
                return_value(_remove(record, position))
        record[MISSES] += 1
        free_blocks(record, BYTES_KEPT)
    start = call("malloc", INT64, (size + ALIGNMENT).raw)
    with when(start.equals(0)):
        free_blocks(record)
        return_value(_cut(call("malloc", INT64, (size + ALIGNMENT).raw), size))
    return_value(_cut(start, size))


def take_zeros(record: Pointer, count: Value, itemsize: Value) -> None:
    size = count * itemsize  # NumPy has checked that it does not overflow
    return_value(_cut(call("calloc", INT64, (size + ALIGNMENT).raw, INT64(1)), size))


def resize_block(record: Pointer, block: Value, size: Value) -> None:
    resized = _cut(call("malloc", INT64, (size + ALIGNMENT).raw), size)
    with when(~block.equals(0)):
        kept = minimum(size, Pointer.at(block, INT64)[LENGTH])
        call("memmove", INT64, resized.raw, block.raw, kept.raw)
        _free(block)
    return_value(resized)


def give_block(record: Pointer, block: Value, _: Value) -> None:
    with when(block.equals(0)):
        return_value(block)
    size = Pointer.at(block, INT64)[LENGTH]
    with when((size < SMALLEST) | (size > BYTES_KEPT)):
        _free(block)
        return_value(block)
    free_blocks(record, BYTES_KEPT - size)
    place = record + BLOCKS + ENTRY * record[COUNT]
    place[ADDRESS], place[SIZE], place[EXPIRY] = block, size, record[MISSES] + MOST_MISSES
    record[COUNT] += 1
    record[BYTES] += size


def free_blocks(record: Pointer, bytes_left: Value | int = 0) -> None:
    """Free the blocks that have expired, and then the oldest until at most `bytes_left` remain."""
    for _ in loop(record[COUNT]):
        with when((record[BYTES] > bytes_left) | (record[MISSES] >= record[BLOCKS + EXPIRY])):
            _free(_remove(record, staged(0)))


def _cut(start: Value, size: Value) -> Value:
    """The aligned block in fresh memory. If there was no memory, the function returns NULL."""
    with when(start.equals(0)):
        return_value(start)
    block = (start + ALIGNMENT) & -ALIGNMENT  # `malloc` aligns to 16, which leaves the two words
    words = Pointer.at(block, INT64)
    words[START], words[LENGTH] = start, size
    with when(size >= host_memory.HUGE):
        page = (block + mmap.PAGESIZE - 1) & -mmap.PAGESIZE
        call("madvise", VOID, page.raw, (block + size - page).raw, INT64(mmap.MADV_HUGEPAGE))
    return block


def _free(block: Value) -> None:
    call("free", VOID, Pointer.at(block, INT64)[START].raw)


def _remove(record: Pointer, position: Value) -> Value:
    blocks = record + BLOCKS
    block = blocks[ENTRY * position + ADDRESS]
    record[COUNT] -= 1
    record[BYTES] -= blocks[ENTRY * position + SIZE]
    for word in loop(ENTRY * record[COUNT], ENTRY * position):
        blocks[word] = blocks[word + ENTRY]
    return block


def _load(stage: Callable[..., None], arity: int) -> int:
    return compiler.load(stage.__name__, "", partial(_emit, stage, arity))


def _emit(stage: Callable[..., None], arity: int, symbol: str) -> str:
    module = ir.Module()
    with function(module, symbol, arity) as (record, *arguments):
        stage(Pointer.at(record, INT64), *arguments)
    return str(module)
