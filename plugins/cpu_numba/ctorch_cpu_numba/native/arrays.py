"""The memory that kernels take for their results and temporaries.

A plan runs each kernel once, on arrays that hold nothing, and replays the launches that it saw. So
a kernel takes its memory from here, and reads and writes operands only through launches.
"""

from typing import Any

import numpy as np


def empty(shape: Any, dtype: Any, strides: tuple[int, ...] | None = None) -> np.ndarray:
    """Gapless memory with arbitrary contents, in C order unless `strides` (in bytes) differ."""
    return np.ndarray(shape, dtype, None, 0, strides)
