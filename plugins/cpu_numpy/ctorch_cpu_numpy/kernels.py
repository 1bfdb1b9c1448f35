"""The shared array kernels, made to keep the contract on NumPy."""

from __future__ import annotations

from collections.abc import Callable
from contextvars import Context, copy_context
from dataclasses import replace
from math import prod
from typing import Any

import numpy as np

from ctorch.dispatch import HostArray, Kernel, Shape, array_kernels, int64


def kernels() -> list[Kernel]:
    computing = [
        replace(kernel, function=_quietly(kernel.function))
        for kernel in array_kernels.compute_kernels(np)
    ]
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

    def ufunc_kernel(*arguments: Any, out: Any = ...) -> HostArray:
        return _new_quiet_context().run(function, *arguments, out=out)

    def kernel(*arguments: Any, **options: Any) -> Any:
        result = _new_quiet_context().run(function, *arguments, **options)
        return np.asarray(result) if isinstance(result, np.generic) else result

    return ufunc_kernel if isinstance(function, np.ufunc) else kernel


def _random_bits(key: HostArray, counter: HostArray, shape: Shape) -> HostArray:
    block = np.array([0, counter, 0, 0], np.int64).view(np.uint64)
    generator = np.random.Philox(key=key.astype(np.uint64), counter=block)
    return generator.random_raw(prod(shape)).view(np.int64).reshape(shape)
