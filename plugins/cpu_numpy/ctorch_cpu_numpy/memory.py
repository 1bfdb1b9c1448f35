"""The blocks of memory behind NumPy arrays, found by following each array's `base`."""

from __future__ import annotations

from typing import Any

import numpy as np

from ctorch.dispatch import Allocation, HostArray, Spec, span


class _Lender:
    """Offers an array's memory to NumPy. The chain of bases ends here, unless `base` is set."""

    base: HostArray | None = None

    def __init__(self, array: HostArray, **changes: Any) -> None:
        self._array = array
        self.__array_interface__ = {**array.__array_interface__, **changes}


def address(array: HostArray) -> int:
    return array.__array_interface__["data"][0]


def borrowed(array: HostArray, *, writable: bool) -> HostArray:
    """The same elements as a block of their own, whatever larger array they are a part of."""
    if array.dtype.isbuiltin == 1 and array.flags.writeable == writable:  # several times quicker
        return np.asarray(array.data)
    as_bytes = f"|V{array.itemsize}"  # the interface cannot name bfloat16 or the float8 types
    lender = _Lender(
        array, data=(address(array), not writable), typestr=as_bytes, descr=[("", as_bytes)]
    )
    return np.asarray(lender).view(array.dtype)


def allocation(array: HostArray) -> Allocation:
    owner = _owner(array)
    offset = 0 if owner is array else address(array) - address(owner)
    return Allocation(owner, _nbytes(owner), offset, not owner.flags.owndata)


def alias(array: HostArray, spec: Spec, offset: int) -> HostArray:
    block = owner = _owner(array)
    if not owner.flags.c_contiguous:  # NumPy takes no other array for a buffer
        as_bytes = {"shape": (_nbytes(owner),), "strides": None, "typestr": "|u1"}
        lender = _Lender(owner, **as_bytes)
        lender.base = owner
        block = np.asarray(lender)
    strides = [step * spec.dtype.itemsize for step in spec.strides]
    if 0 in spec.shape:  # it may start beyond the end
        offset = min(offset, block.nbytes)
    return np.ndarray(spec.shape, spec.dtype.numpy, block, offset, strides)


def _owner(array: HostArray) -> HostArray:
    while True:
        base = array.base
        if not isinstance(base, np.ndarray):  # a lender, such as that of `as_strided`
            base = getattr(base, "base", None)
        if not isinstance(base, np.ndarray):
            return array
        array = base


def _nbytes(array: HostArray) -> int:
    if array.flags.c_contiguous:
        return array.nbytes
    return span(array.shape, array.strides) - 1 + array.itemsize
