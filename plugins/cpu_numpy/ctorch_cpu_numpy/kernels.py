"""The shared array kernels, made to keep the contract on NumPy."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from math import prod
from types import ModuleType
from typing import Any

import numpy as np

from ctorch.dispatch import (
    HostArray,
    Kernel,
    Shape,
    array_kernels,
    float32,
    float64,
    host_memory,
    int64,
)
from ctorch_cpu_numpy import linalg

_SHORT = 256  # elements


def kernels() -> list[Kernel]:
    computing = []
    library = ModuleType("numpy")
    vars(library).update(vars(np), empty=host_memory.empty)
    own = linalg.kernels()
    shared = array_kernels.compute_kernels(library)
    for kernel in own + [each for each in shared if each.op not in ("inverse", "svd")]:
        function = _quietly(kernel.function)
        if kernel.op == "sum" and float32 in kernel.dtypes:
            function = _with_short_sums(function)
        computing.append(replace(kernel, function=function))
    return [
        *array_kernels.view_kernels(np),
        *computing,
        Kernel("random_bits", _quietly(_random_bits), (int64,)),
        Kernel("batch_norm_update_", _quietly(_batch_norm_update_), (float32, float64)),
    ]


# NumPy keeps its error settings in a context variable. Entering a copy of a prepared context is
# twenty times cheaper than `with errstate`, and leaves the user's settings alone.
_new_context = host_memory.aligning_context


def _quietly(function: Callable[..., Any]) -> Callable[..., Any]:
    """Silence floating-point warnings, align results, and keep rank-0 results arrays."""

    def unary_ufunc(input: Any, out: Any = ...) -> HostArray:
        try:
            return _new_context().run(function, input, out=out)
        except MemoryError as error:
            raise host_memory.out_of_memory(error) from None

    def binary_ufunc(input: Any, other: Any, out: Any = ...) -> HostArray:
        try:
            return _new_context().run(function, input, other, out=out)
        except MemoryError as error:
            raise host_memory.out_of_memory(error) from None

    def kernel(*arguments: Any, **options: Any) -> Any:
        try:
            result = _new_context().run(function, *arguments, **options)
        except MemoryError as error:
            raise host_memory.out_of_memory(error) from None
        is_scalar = type(result) is not np.ndarray and isinstance(result, np.generic)
        return np.asarray(result) if is_scalar else result

    if isinstance(function, np.ufunc):  # spelling out the arguments saves a tenth of a small op
        return unary_ufunc if function.nin == 1 else binary_ufunc
    return kernel


def _with_short_sums(general: Callable[..., HostArray]) -> Callable[..., HostArray]:
    """A short sum needs neither float64 nor reordering, and one bare NumPy call halves its cost."""
    add_up = np.add.reduce

    def kernel(input: HostArray, dims: Shape, keepdim: bool) -> HostArray:
        if keepdim or input.size > _SHORT or input.ndim > len(dims) + 1:
            return general(input, dims, keepdim)
        return _new_context().run(add_up, input, dims, out=...)

    return kernel


def _random_bits(key: HostArray, counter: HostArray, shape: Shape) -> HostArray:
    block = np.array([0, counter, 0, 0], np.int64).view(np.uint64)
    generator = np.random.Philox(key=key.astype(np.uint64), counter=block)
    return generator.random_raw(prod(shape)).view(np.int64).reshape(shape)


def _batch_norm_update_(
    running_mean: HostArray,
    running_var: HostArray,
    mean: HostArray,
    variance: HostArray,
    momentum: float,
    count: int,
) -> None:
    """As seven ops, this took a twentieth of a small network's step."""
    running_mean += (mean - running_mean) * momentum
    running_var += (variance * (count / (count - 1)) - running_var) * momentum
