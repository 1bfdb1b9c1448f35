"""The memory that kernels take for their results and temporaries.

A plan runs each kernel once, on arrays that hold nothing, and replays the launches that it saw. So
a kernel takes its memory from here, and reads and writes operands only through launches.
"""

from typing import Any

import numpy as np

from ctorch.dispatch import host_memory

from . import recorder


def empty(shape: Any, dtype: Any, strides: tuple[int, ...] | None = None) -> np.ndarray:
    """Allocate a dense, uninitialised array, in C order unless `strides` (in bytes) are given."""
    array = host_memory.empty(shape, dtype, strides)
    if recorder.listener and recorder.is_on():
        recorder.listener.allocated(array)
    return array


def temporaries(count: int, shape: tuple[int, ...], dtype: Any) -> list[np.ndarray]:
    """Allocate dense arrays of at least one axis in one block, which is quicker than in several."""
    block = empty((count, *shape), dtype)
    return [block[position] for position in range(count)]  # iterating would end with an exception


def is_negative(flag: np.ndarray) -> bool:
    """Return whether a launch has reported bad data, by writing a negative int64 to `flag`.

    While a plan is being recorded this is False, and the plan checks the flag on every run.
    """
    if recorder.listener and recorder.is_on():
        recorder.listener.checked(flag)
        return False
    return bool(flag.item(0) < 0)
