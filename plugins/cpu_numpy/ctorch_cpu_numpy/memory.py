"""The blocks of memory behind NumPy arrays, found by following each array's `base`."""

from __future__ import annotations

from typing import Any

import numpy as np

from ctorch.dispatch import Allocation, HostArray, Spec, span
from ctorch.dispatch.host_memory import owner_of


class _Lender:
    """Offers an array's memory to NumPy. The chain of bases ends here, unless `base` is set."""

    base: HostArray | None = None

    def __init__(self, array: HostArray, **changes: Any) -> None:
        self.keeper = array
        self.__array_interface__ = {**array.__array_interface__, **changes}


def address(array: HostArray) -> int:
    return array.__array_interface__["data"][0]


def borrowed(array: HostArray, *, writable: bool) -> HostArray:
    """The same elements as a block of their own, whatever larger array they are a part of."""
    keeper = _keeper(array)
    if keeper is array and array.dtype.isbuiltin == 1 and array.flags.writeable == writable:
        return np.asarray(array.data)  # several times quicker
    as_bytes = f"|V{array.itemsize}"  # the interface cannot name bfloat16 or the float8 types
    lender = _Lender(
        array, data=(address(array), not writable), typestr=as_bytes, descr=[("", as_bytes)]
    )
    lender.keeper = keeper
    return np.asarray(lender).view(array.dtype)


def _keeper(array: HostArray) -> HostArray:
    """What a borrower of `array` must keep alive. Of a chain of loans, that is only the first."""
    source = _borrowed_from(owner_of(array))
    return array if source is None or _borrowed_from(owner_of(source)) is None else source


def _borrowed_from(block: HostArray) -> HostArray | None:
    base: Any = block.base
    source = base.obj if type(base) is memoryview else getattr(base, "keeper", None)
    return source if isinstance(source, np.ndarray) else None


def allocation(array: HostArray) -> Allocation:
    owner = owner_of(array)
    offset = 0 if owner is array else address(array) - address(owner)
    return Allocation(owner, _nbytes(owner), offset, not owner.flags.owndata)


def alias(array: HostArray, spec: Spec, offset: int) -> HostArray:
    block = owner = owner_of(array)
    if not owner.flags.c_contiguous:  # NumPy takes no other array for a buffer
        as_bytes = {"shape": (_nbytes(owner),), "strides": None, "typestr": "|u1"}
        lender = _Lender(owner, **as_bytes)
        lender.base = owner
        block = np.asarray(lender)
    strides = [step * spec.dtype.itemsize for step in spec.strides]
    if 0 in spec.shape:  # it may start beyond the end
        offset = min(offset, block.nbytes)
    return np.ndarray(spec.shape, spec.dtype.numpy, block, offset, strides)


def _nbytes(array: HostArray) -> int:
    if array.flags.c_contiguous:
        return array.nbytes
    return span(array.shape, array.strides) - 1 + array.itemsize
