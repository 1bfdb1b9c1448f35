"""`nonzero` and the factorizations: the CPU's array kernels, run by CuPy.

They get only contiguous arrays of full precision. Most of them wait for the device, so a plan
that has one is not captured as a graph.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import Any

import cupy
import cupyx

from ctorch.dispatch import OPS, Kernel, OutOfMemoryError, array_kernels, dtype
from ctorch.dispatch.dtypes import accumulation_dtype
from ctorch_cuda_cupy.kernels.copies import contiguous, copied
from ctorch_cuda_cupy.runtime.arrays import Array, dense, from_cupy, to_cupy

NAMES = ("nonzero", "inverse", "svd", "matrix_exp")


@cache
def array_kernel(name: str, element: dtype, xp: Any) -> Callable[..., Any]:
    offered = array_kernels.compute_kernels(xp)
    return next(each.function for each in offered if each.op == name and element in each.dtypes)


def run_by_cupy(name: str, element: dtype, *arguments: Any) -> list[Array]:
    """The results of the array kernel that serves the op `name` for `element`."""
    function = array_kernel(name, element, cupy)
    arrays = [to_cupy(each) if type(each) is Array else each for each in arguments]
    try:
        with cupyx.errstate(linalg="raise"):  # or a singular matrix would go unnoticed
            results = function(*arrays)
    except MemoryError as error:
        raise OutOfMemoryError(f"CUDA out of memory in {name}: {error}") from None
    results = results if type(results) is tuple else [results]
    return [from_cupy(each) for each in results if each is not None]


def _kernel(name: str) -> Kernel:
    def kernel(input: Array, *attributes: Any) -> Any:
        element, wide = input.layout.dtype, accumulation_dtype(input.layout.dtype)
        if wide is element:
            results = run_by_cupy(name, element, contiguous(input), *attributes)
            return results[0] if len(results) == 1 else tuple(results)
        result = kernel(copied(input, dense(input.shape, wide)), *attributes)
        return (
            copied(result, dense(result.shape, element)) if result.layout.dtype is wide else result
        )

    return Kernel(name, kernel, OPS[name].dtypes)


KERNELS = [_kernel(name) for name in NAMES]
