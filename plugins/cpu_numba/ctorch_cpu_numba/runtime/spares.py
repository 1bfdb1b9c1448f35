"""Gives the blocks that tensors have freed to the next tensors of the same sizes.

A training step asks for the same sizes each time, and glibc fails it in two ways. It returns a huge
block to the system at once, and faulting the pages in again takes longer than most kernels take to
fill them, so the last few are kept here. And its `memalign` asks for more than the block that has
just been freed, which makes the heap nearly twice as large, so `malloc` is tried first.
"""

import ctypes
from collections.abc import Callable
from functools import partial
from typing import cast

import numpy as np
from llvmlite import ir

from ctorch.dispatch import host_memory

from ..codegen import compiler
from ..codegen.control import function, loop, return_value, when
from ..codegen.values import INT64, Pointer, Value, call_address, staged

SMALLEST_REUSED = 4096  # bytes; smaller blocks waste little
SMALLEST, BYTES_KEPT = 32 << 20, 768 << 20
# A block is freed once it has been of no use to this many requests that no other block served, so
# that sizes which never come again do not add much to the peak.
MOST_MISSES = 4
# The record begins with the allocator that lies behind this one, glibc's `malloc`, the number and
# bytes of the spare blocks, and the misses so far. An entry for each follows, the oldest first.
CONTEXT, MALLOC, FREE, PLAIN_MALLOC, COUNT, BYTES, MISSES, BLOCKS = range(8)
ADDRESS, SIZE, EXPIRY, ENTRY = range(4)

_record = np.zeros(BLOCKS + ENTRY * (BYTES_KEPT // SMALLEST + 1), np.int64)


def install() -> None:
    """Start keeping blocks."""
    take, give = (
        compiler.load(stage.__name__, "", partial(_emit, stage, arity))
        for stage, arity in ((take_block, 2), (give_block, 3))
    )
    malloc = cast(int, ctypes.cast(ctypes.CDLL(None).malloc, ctypes.c_void_p).value)

    def wrap(*behind: int) -> tuple[int, int, int]:
        if behind[CONTEXT] != _record.ctypes.data:  # Another thread may have come first.
            _record[:COUNT] = *behind, malloc
        return _record.ctypes.data, take, give

    ctypes.pythonapi.Py_IncRef(ctypes.py_object(_record))  # Arrays may outlive this module.
    host_memory.wrap_allocator(wrap)


def release() -> None:
    """Free the spare blocks."""
    if _record[COUNT]:
        address = compiler.load("free_blocks", "", partial(_emit, free_blocks, 1))
        ctypes.PYFUNCTYPE(None, ctypes.c_void_p)(address)(_record.ctypes.data)  # keeps the GIL


def take_block(record: Pointer, size: Value) -> None:
    with when(size >= SMALLEST):
        for position in loop(record[COUNT]):
            with when(record[BLOCKS + ENTRY * position + SIZE].equals(size)):
                return_value(_remove(record, position))
        record[MISSES] += 1
        free_blocks(record, BYTES_KEPT)
    with when((size >= SMALLEST_REUSED) & (size < SMALLEST)):
        found = call_address(record[PLAIN_MALLOC], INT64, size)
        with when((found > 0) & (found & host_memory.ALIGNMENT - 1).equals(0)):
            return_value(found)
        call_address(record[FREE], INT64, record[CONTEXT], found, size)
    block = call_address(record[MALLOC], INT64, record[CONTEXT], size)
    with when(block.equals(0)):
        free_blocks(record)
        return_value(call_address(record[MALLOC], INT64, record[CONTEXT], size))
    return_value(block)


def give_block(record: Pointer, block: Value, size: Value) -> None:
    with when((size < SMALLEST) | (size > BYTES_KEPT) | block.equals(0)):
        return_value(call_address(record[FREE], INT64, record[CONTEXT], block, size))
    free_blocks(record, BYTES_KEPT - size)
    place = record + BLOCKS + ENTRY * record[COUNT]
    place[ADDRESS], place[SIZE], place[EXPIRY] = block, size, record[MISSES] + MOST_MISSES
    record[COUNT] += 1
    record[BYTES] += size


def free_blocks(record: Pointer, bytes_left: Value | int = 0) -> None:
    """Free the blocks that have expired, and then the oldest until at most `bytes_left` remain."""
    for _ in loop(record[COUNT]):
        with when((record[BYTES] > bytes_left) | (record[MISSES] >= record[BLOCKS + EXPIRY])):
            size = record[BLOCKS + SIZE]
            call_address(record[FREE], INT64, record[CONTEXT], _remove(record, staged(0)), size)


def _remove(record: Pointer, position: Value) -> Value:
    blocks = record + BLOCKS
    block = blocks[ENTRY * position + ADDRESS]
    record[COUNT] -= 1
    record[BYTES] -= blocks[ENTRY * position + SIZE]
    for word in loop(ENTRY * record[COUNT], ENTRY * position):
        blocks[word] = blocks[word + ENTRY]
    return block


def _emit(stage: Callable[..., None], arity: int, symbol: str) -> str:
    module = ir.Module()
    with function(module, symbol, arity) as (record, *arguments):
        stage(Pointer.at(record, INT64), *arguments)
    return str(module)
