"""Whether cuDNN's attention drops the share of weights that it is asked to.

Some of its kernels round the probability to a multiple of 1/16 (PyTorch, pull request 174245), and
cuDNN does not say which. So the share is counted, once for each kind of call.
"""

from __future__ import annotations

from functools import lru_cache

import numpy as np

from ctorch.dispatch import dtype, int64
from ctorch_cuda_cupy.cudnn import attention
from ctorch_cuda_cupy.generate.loops import elementwise
from ctorch_cuda_cupy.generate.operands import Counter, Write
from ctorch_cuda_cupy.kernels.copies import as_bits, full
from ctorch_cuda_cupy.runtime.arrays import Array, dense, empty, to_cupy

_COARSEST_STEP = 1 / 16
_HEADS = (4, 8)  # samples, and heads of each
_DRAWS = 1 << 15  # of each head; the share is then known to about 0.0005
_MOST_ERROR = 1 / 256  # that of drawing a byte for each weight, as fused kernels commonly do
_MOST_RELATIVE_ERROR = 0.05


@lru_cache(maxsize=256)
def is_faithful(
    p: float, element: dtype, widths: tuple[int, int], is_masked: bool, is_causal: bool, device: int
) -> bool:
    """`widths` are those of the keys and the values, and `device` is the current one."""
    if p % _COARSEST_STEP == 0:
        return True
    keys = widths[1]
    query = full((*_HEADS, keys + _DRAWS // keys, widths[0]), 0, element)
    key = full((*_HEADS, keys, widths[0]), 0, element)
    mask = full((1, 1, 1, keys), 0, element) if is_masked else None
    operands = query, key, _identity(keys, element), mask, full((2,), 1, int64)
    results = attention.forward(*operands, p, is_causal, 1.0)
    if results is NotImplemented:
        return False
    weights = to_cupy(results[0].viewed(as_bits(results[0].layout))).get().view(element.numpy)
    share = float(np.mean(weights[:, :, keys:] == 0))  # these queries see every key
    return abs(share - p) <= min(_MOST_ERROR, _MOST_RELATIVE_ERROR * p)


def _identity(size: int, element: dtype) -> Array:
    """The values that make attention's result its weights."""
    layout = dense((*_HEADS, size, size), element)
    places = {"row": Counter.along(2, 4), "column": Counter.along(3, 4)}
    launch = elementwise("eye", layout.shape, "out = row == column;", **places, out=Write(layout))
    launch(values := empty(layout))
    return values
