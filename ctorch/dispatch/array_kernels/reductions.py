"""Reductions and sorting."""

from __future__ import annotations

from typing import Any

from ctorch.dispatch.array_kernels.support import Array, c_order, widened
from ctorch.dispatch.contract import Kernel
from ctorch.dispatch.dtypes import ALL_DTYPES, FLOAT_DTYPES, int64
from ctorch.dispatch.spec import Shape

# NumPy adds row after row along a strided axis, so float32 error grows with the length.
_LONGEST_PLAIN_SUM = 1024


def kernels(xp: Any) -> list[Kernel]:
    def sum_(input: Array, dims: Shape, keepdim: bool) -> Array:
        if input.size > _LONGEST_PLAIN_SUM and input.dtype.kind == "f":
            return input.sum(dims, "float64", None, keepdim).astype(input.dtype, order="C")
        return c_order(input.sum(dims, None, None, keepdim))

    def amax(input: Array, dims: Shape, keepdim: bool) -> Array:
        return c_order(input.max(dims, keepdims=keepdim))

    def amin(input: Array, dims: Shape, keepdim: bool) -> Array:
        return c_order(input.min(dims, keepdims=keepdim))

    def argmax(input: Array, dim: int, keepdim: bool) -> Array:
        return c_order(input.argmax(dim, keepdims=keepdim).astype("int64", copy=False))

    def argsort(input: Array, dim: int) -> Array:
        return input.argsort(dim, kind="stable").astype("int64", order="C", copy=False)

    return [
        *widened("sum", sum_, (int64, *FLOAT_DTYPES)),
        *widened("amax", amax, ALL_DTYPES),
        *widened("amin", amin, ALL_DTYPES),
        *widened("argmax", argmax, ALL_DTYPES),
        *widened("argsort", argsort, ALL_DTYPES),
    ]
