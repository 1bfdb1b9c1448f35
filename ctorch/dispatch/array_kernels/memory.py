"""Allocation, copies and views."""

from __future__ import annotations

from typing import Any

import numpy as np

from ctorch.dispatch.array_kernels.support import Array
from ctorch.dispatch.contract import Kernel
from ctorch.dispatch.devices import device
from ctorch.dispatch.dtypes import NUMERIC_DTYPES, dtype
from ctorch.dispatch.spec import Shape, inverse_permutation, memory_order

_ALL = slice(None)


def view_kernels(xp: Any) -> list[Kernel]:
    def slice_(input: Array, dim: int, start: int, stop: int, step: int) -> Array:
        if dim == 0:
            return input[start:stop:step]
        return input[(_ALL,) * dim + (slice(start, stop, step),)]

    def select(input: Array, dim: int, index: int) -> Array:
        # The ellipsis keeps a single element an array, where NumPy would copy out a scalar.
        return input[index, ...] if dim == 0 else input[(_ALL,) * dim + (index, ...)]

    def expand(input: Array, shape: Shape) -> Array:
        added = len(shape) - input.ndim
        strides = [0] * added + list(input.strides)
        for dim, size in enumerate(input.shape, added):
            if size != shape[dim]:
                strides[dim] = 0
        # Unlike `broadcast_to`, both of these leave each single element writable.
        if xp is np and input.flags.c_contiguous:  # ten times quicker
            return np.ndarray(shape, input.dtype, input, 0, strides)
        return xp.lib.stride_tricks.as_strided(input, shape, tuple(strides))

    return [
        Kernel("permute", xp.ndarray.transpose),
        Kernel("slice", slice_),
        Kernel("select", select),
        Kernel("expand", expand),
        Kernel("view", xp.ndarray.reshape),
    ]


def kernels(xp: Any) -> list[Kernel]:
    def empty(shape: Shape, dtype: dtype, device: device) -> Array:
        return xp.empty(shape, dtype.numpy)

    def full(shape: Shape, value: float, dtype: dtype, device: device) -> Array:
        result = xp.empty(shape, dtype.numpy)
        result.fill(value)
        return result

    def arange(count: int, dtype: dtype, device: device) -> Array:
        return xp.arange(count).astype(dtype.numpy, copy=False)

    def copy_(target: Array, source: Array) -> None:
        xp.copyto(target, source, casting="unsafe")

    def copied(input: Array, dtype: Any) -> Array:
        if 0 not in input.strides:
            return input.astype(dtype)
        # NumPy would make a broadcast dimension the innermost one.
        order = memory_order(input.shape, input.strides)
        return input.transpose(order).astype(dtype, order="C").transpose(inverse_permutation(order))

    def cat(tensors: list[Array], dim: int) -> Array:
        shape = list(tensors[0].shape)
        shape[dim] = sum(each.shape[dim] for each in tensors)
        return xp.concatenate(tensors, dim, out=xp.empty(shape, tensors[0].dtype))

    return [
        Kernel("empty", empty),
        Kernel("full", full),
        Kernel("arange", arange, NUMERIC_DTYPES),
        Kernel("copy_", copy_),
        Kernel("cast", lambda input, dtype: copied(input, dtype.numpy)),
        Kernel("clone", lambda input: copied(input, input.dtype)),
        Kernel("contiguous", lambda input: input.copy(order="C")),
        Kernel("cat", cat),
        Kernel("flip", lambda input, dims: xp.flip(input, dims).copy(order="C")),
    ]
