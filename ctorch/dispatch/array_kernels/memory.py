"""Allocation, copies and views."""

from __future__ import annotations

import warnings
from typing import Any

import numpy as np

from ctorch.dispatch.array_kernels.support import Array
from ctorch.dispatch.contract import Kernel
from ctorch.dispatch.devices import device
from ctorch.dispatch.dtypes import (
    ALL_DTYPES,
    FLOAT8_DTYPES,
    KNOWN_DTYPES,
    NUMERIC_DTYPES,
    bool_,
    dtype,
    dtype_from_numpy,
    float8_e4m3fn,
    float8_e8m0fnu,
)
from ctorch.dispatch.spec import Shape, inverse_permutation, memory_order

_ALL = slice(None)
_NEWER_DTYPES = [each for each in KNOWN_DTYPES if each not in ALL_DTYPES]
_LARGEST_E4M3 = 448  # that dtype has no infinity, and saturates
_SMALLEST_E8M0 = 2.0**-127  # that dtype has neither a sign nor a zero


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
        carrier = input.view("uint8") if input.itemsize == 1 else input  # it refuses float8_e5m2
        return xp.lib.stride_tricks.as_strided(carrier, shape, tuple(strides)).view(input.dtype)

    return [
        Kernel("permute", xp.ndarray.transpose, KNOWN_DTYPES),
        Kernel("slice", slice_, KNOWN_DTYPES),
        Kernel("select", select, KNOWN_DTYPES),
        Kernel("expand", expand, KNOWN_DTYPES),
        Kernel("view", xp.ndarray.reshape, KNOWN_DTYPES),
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

    def castable(input: Array, target: dtype) -> Array:
        """`input` in a form that `astype` converts as PyTorch does, if either dtype is newer."""
        source = dtype_from_numpy(input.dtype)
        if source is target:
            return input
        if source.is_complex and not target.is_complex and target is not bool_:
            warnings.warn(
                "Casting complex values to real discards the imaginary part; take .real or abs()",
                stacklevel=2,
            )
            input = input.real
        if source in FLOAT8_DTYPES or target in FLOAT8_DTYPES:
            input = input.astype("float32")
        if target is float8_e4m3fn:
            input = input.clip(-_LARGEST_E4M3, _LARGEST_E4M3)
        elif target is float8_e8m0fnu:
            input = xp.maximum(abs(input), _SMALLEST_E8M0)
        return xp.asarray(input)

    def newer_cast(input: Array, dtype: dtype) -> Array:
        return copied(castable(input, dtype), dtype.numpy)

    def newer_copy_(target: Array, source: Array) -> None:
        copy_(target, castable(source, dtype_from_numpy(target.dtype)))

    def copied(input: Array, dtype: Any) -> Array:
        if 0 not in input.strides:
            return input.astype(dtype)
        # NumPy would make a broadcast dimension the innermost one.
        order = memory_order(input.shape, input.strides)
        return input.transpose(order).astype(dtype, order="C").transpose(inverse_permutation(order))

    def cat(tensors: list[Array], dim: int) -> Array:
        shape = list(tensors[0].shape)
        shape[dim] = sum([each.shape[dim] for each in tensors])
        return xp.concatenate(tensors, dim, out=xp.empty(shape, tensors[0].dtype))

    return [
        Kernel("empty", empty, KNOWN_DTYPES),
        Kernel("full", full, KNOWN_DTYPES),
        Kernel("arange", arange, NUMERIC_DTYPES),
        Kernel("copy_", copy_),
        Kernel("cast", lambda input, dtype: copied(input, dtype.numpy)),
        Kernel("copy_", newer_copy_, _NEWER_DTYPES),
        Kernel("cast", newer_cast, _NEWER_DTYPES),
        Kernel("clone", lambda input: copied(input, input.dtype), KNOWN_DTYPES),
        Kernel("contiguous", lambda input: input.copy(order="C"), KNOWN_DTYPES),
        Kernel("cat", cat, KNOWN_DTYPES),
        Kernel("flip", lambda input, dims: xp.flip(input, dims).copy(order="C"), KNOWN_DTYPES),
    ]
