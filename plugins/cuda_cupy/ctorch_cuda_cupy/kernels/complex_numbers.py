"""Complex tensors. CuPy computes with them, and cuFFT transforms them. None of it has met a GPU.

Indexing goes through the plugin's own kernels, on pairs of reals, because CuPy checks no bounds.
"""

from __future__ import annotations

from functools import partial
from typing import Any

import cupy

from ctorch.dispatch import COMPLEX_DTYPES, Kernel, array_kernels, dtype
from ctorch_cuda_cupy.kernels import copies, indexing, shared
from ctorch_cuda_cupy.runtime.arrays import Array, dense

# The ops that take reals and give complex numbers.
_FROM_REALS = ("complex", "rfft")
# The ops that the plugin serves in other ways. Those not below come down to `index` and `copy_`.
_NOT_BY_CUPY = (
    *shared.NAMES,
    *("empty", "full", "clone", "contiguous", "cat", "flip"),
    *("index", "index_put_", "index_select", "gather"),
)


def _by_cupy(name: str, element: dtype, *arguments: Any) -> Any:
    results = shared.run_by_cupy(name, element, *arguments)
    return tuple(results) if len(results) > 1 else next(iter(results), None)


def _pairs(array: Array) -> Array:
    return array.viewed(copies.as_pairs(array.layout))


def _index(input: Array, indices: list[Array]) -> Array:
    pairs = copies.contiguous(indexing.index(_pairs(input), indices))
    return pairs.viewed(dense(pairs.shape[:-1], input.layout.dtype))


def _index_put_(target: Array, values: Array, indices: list[Array], accumulate: bool) -> None:
    indexing.index_put_(_pairs(target), _pairs(values), indices, accumulate)


KERNELS = [
    Kernel("index", _index, COMPLEX_DTYPES),
    Kernel("index_put_", _index_put_, COMPLEX_DTYPES),
    *(
        Kernel(kernel.op, partial(_by_cupy, kernel.op, element), [element])
        for kernel in array_kernels.compute_kernels(cupy)
        for element in kernel.dtypes
        if (element.is_complex or kernel.op in _FROM_REALS) and kernel.op not in _NOT_BY_CUPY
    ),
]
