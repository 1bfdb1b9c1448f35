"""Reductions and sorting."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ctorch.dispatch.array_kernels.support import Array, c_order, widened
from ctorch.dispatch.contract import Kernel
from ctorch.dispatch.dtypes import (
    ALL_DTYPES,
    INEXACT_DTYPES,
    INTEGER_DTYPES,
    bool_,
    float32,
    float64,
    int64,
)
from ctorch.dispatch.spec import Shape

# NumPy adds row after row along a strided axis, so float32 error grows with the length.
_LONGEST_PLAIN_SUM = 1024
# Selecting the top entries pays once they are at most this small a part: 1 in 8.
_LEAST_SAVING = 8
_WIDEST = {"f": "float64", "c": "complex128"}


def kernels(xp: Any) -> list[Kernel]:
    def sum_(input: Array, dims: Shape, keepdim: bool) -> Array:
        if input.size > _LONGEST_PLAIN_SUM and (wide := _WIDEST.get(input.dtype.kind)):
            return input.sum(dims, wide, None, keepdim).astype(input.dtype, order="C")
        return c_order(input.sum(dims, None, None, keepdim))

    def amax(input: Array, dims: Shape, keepdim: bool) -> Array:
        return c_order(input.max(dims, keepdims=keepdim))

    def amin(input: Array, dims: Shape, keepdim: bool) -> Array:
        return c_order(input.min(dims, keepdims=keepdim))

    def argmax(input: Array, dim: int, keepdim: bool) -> Array:
        return c_order(input.argmax(dim, keepdims=keepdim).astype("int64", copy=False))

    def argsort(input: Array, dim: int) -> Array:
        return input.argsort(dim, kind="stable").astype("int64", order="C", copy=False)

    def top_indices(input: Array, k: int, dim: int, largest: bool) -> Array:
        if not 0 < k <= input.shape[dim] // _LEAST_SAVING or not input.size:
            return NotImplemented
        keys = input if not largest else -input if input.dtype.kind == "f" else ~input
        chosen = xp.sort(keys.argpartition(k - 1, dim).take(xp.arange(k), dim), dim)
        best = xp.take_along_axis(keys, chosen, dim)
        # With NaN, or a tie for the last place, only the stable sort makes the right choice.
        if ((~(keys > best.max(dim, keepdims=True))).sum(dim) != k).any():
            return NotImplemented
        return c_order(xp.take_along_axis(chosen, argsort(best, dim), dim).astype("int64"))

    def accumulating(method: str) -> Callable[[Array, int], Array]:
        def kernel(input: Array, dim: int) -> Array:
            wide = _WIDEST.get(input.dtype.kind)
            return getattr(input, method)(dim, wide).astype(input.dtype, order="C", copy=False)

        return kernel

    return [
        *(
            each
            for op in ("cumsum", "cumprod", "prod")
            for each in widened(op, accumulating(op), (int64, *INEXACT_DTYPES))
        ),
        Kernel(
            "any", lambda input, dims, keepdim: c_order(input.any(dims, keepdims=keepdim)), (bool_,)
        ),
        Kernel("top_indices", top_indices, (*INTEGER_DTYPES, float32, float64)),
        *widened("sum", sum_, (int64, *INEXACT_DTYPES)),
        *widened("amax", amax, ALL_DTYPES),
        *widened("amin", amin, ALL_DTYPES),
        *widened("argmax", argmax, ALL_DTYPES),
        *widened("argsort", argsort, ALL_DTYPES),
    ]
