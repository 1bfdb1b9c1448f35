"""The shared array kernels, made to keep the contract on NumPy."""

from __future__ import annotations

from collections.abc import Callable
from contextvars import Context, copy_context
from dataclasses import replace
from math import prod
from typing import Any

import numpy as np

from ctorch.dispatch import HostArray, Kernel, Shape, array_kernels, float32, int64
from ctorch_cpu_numpy import linalg

_SHORT = 256  # elements


def kernels() -> list[Kernel]:
    computing = []
    for kernel in array_kernels.compute_kernels(np) + linalg.kernels():
        function = _quietly(kernel.function)
        if kernel.op == "sum" and float32 in kernel.dtypes:
            function = _with_short_sums(function)
        computing.append(replace(kernel, function=function))
    return [
        *array_kernels.view_kernels(np),
        *computing,
        Kernel("random_bits", _random_bits, (int64,)),
    ]


def _quiet_context() -> Context:
    with np.errstate(all="ignore"):
        return copy_context()


# NumPy keeps its error settings in a context variable. Entering a copy of a prepared context is
# twenty times cheaper than `with errstate`, and leaves the user's settings alone.
_new_quiet_context = Context().run(_quiet_context).copy


def _quietly(function: Callable[..., Any]) -> Callable[..., Any]:
    """Silence floating-point warnings, and keep rank-0 results arrays."""

    def unary_ufunc(input: Any, out: Any = ...) -> HostArray:
        return _new_quiet_context().run(function, input, out=out)

    def binary_ufunc(input: Any, other: Any, out: Any = ...) -> HostArray:
        return _new_quiet_context().run(function, input, other, out=out)

    def kernel(*arguments: Any, **options: Any) -> Any:
        result = _new_quiet_context().run(function, *arguments, **options)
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
        return _new_quiet_context().run(add_up, input, dims, out=...)

    return kernel


def _random_bits(key: HostArray, counter: HostArray, shape: Shape) -> HostArray:
    block = np.array([0, counter, 0, 0], np.int64).view(np.uint64)
    generator = np.random.Philox(key=key.astype(np.uint64), counter=block)
    return generator.random_raw(prod(shape)).view(np.int64).reshape(shape)
