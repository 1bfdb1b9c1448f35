"""The handle: a pointer and an interned layout.

All that a kernel decides follows from its operands' layouts, so it decides once and finds the
result again by their identity. A `cupy.ndarray` would rebuild its shape and strides at each look.
"""

from __future__ import annotations

from functools import lru_cache
from math import prod
from typing import Any

import cupy
from cupy.cuda import runtime

from ctorch.dispatch import ALL_DTYPES, COMPLEX_DTYPES, Shape, Spec, dtype, dtype_from_numpy, span
from ctorch.dispatch.spec import dense_strides, is_dense, memory_order
from ctorch_cuda_cupy.runtime.memory import allocate

DTYPES = ALL_DTYPES + COMPLEX_DTYPES
ALIGNMENT = 16  # bytes; what vector loads and cuDNN need
CHANNELS_LAST = (0, 2, 3, 1)


class Layout:
    """All about an array but its address. Make one with `dense` or `viewed`."""

    def __init__(
        self,
        shape: Shape,
        dtype: dtype,
        strides: Shape,
        device: int,
        misalignment: int,
        is_writable: bool,
    ) -> None:
        self.shape = shape
        self.dtype = dtype
        self.strides = strides  # in elements
        self.device = device
        self.misalignment = misalignment  # the address modulo ALIGNMENT
        self.is_writable = is_writable
        self.size = prod(shape)
        self.span = span(shape, strides)
        self.nbytes = self.span * dtype.itemsize
        self.is_contiguous = is_dense(shape, strides)

    @property
    def order(self) -> Shape:
        """The dimensions from the outermost in memory."""
        return memory_order(self.shape, self.strides)

    @property
    def is_dense(self) -> bool:
        """Whether it is contiguous in some order of its dimensions."""
        return is_dense(self.shape, self.strides, self.order)

    @property
    def image_order(self) -> Shape | None:
        """The order of an image op's result: channels-last if this is, else None for C order."""
        is_image = len(self.shape) == 4 and not self.is_contiguous
        is_last = is_image and is_dense(self.shape, self.strides, CHANNELS_LAST)
        return CHANNELS_LAST if is_last else None

    def lies_as(self, other: Layout) -> bool:
        """Whether the dtypes agree, and the strides wherever they matter. The shapes are equal."""
        steps = zip(self.shape, self.strides, other.strides, strict=True)
        return self.dtype is other.dtype and all(size == 1 or a == b for size, a, b in steps)

    def viewed(
        self, shape: Shape, strides: Shape, offset: int = 0, dtype: dtype | None = None
    ) -> Layout:
        """Another look at the same memory, from `offset` elements further on."""
        misalignment = (self.misalignment + offset * self.dtype.itemsize) % ALIGNMENT
        element = dtype or self.dtype
        return _interned(shape, element, strides, self.device, misalignment, self.is_writable)

    def reinterpreted(self, spec: Spec, offset: int) -> Layout:
        """The same memory as `spec`, from `offset` bytes further on."""
        misalignment = (self.misalignment + offset) % ALIGNMENT
        return _interned(*spec, self.device, misalignment, self.is_writable)

    def reallocated(self) -> Layout:
        """The same shape and strides in new memory."""
        return _interned(self.shape, self.dtype, self.strides, self.device, 0, True)

    def unsqueezed(self, *dims: int) -> Layout:
        """With a size of 1 at each of `dims`, which count in the result."""
        shape, strides = list(self.shape), list(self.strides)
        for dim in sorted(dims):
            shape.insert(dim, 1)
            strides.insert(dim, 0)
        return self.viewed(tuple(shape), tuple(strides))

    def transposed(self) -> Layout:
        """With the last two dimensions swapped."""
        shape, strides = ((*each[:-2], each[-1], each[-2]) for each in (self.shape, self.strides))
        return self.viewed(shape, strides)


_interned = lru_cache(maxsize=1 << 15)(Layout)


def dense(shape: Shape, dtype: dtype, order: Shape | None = None) -> Layout:
    """Gapless new memory on the current device, with its dimensions in `order`."""
    strides = dense_strides(shape, order)
    return _interned(tuple(shape), dtype, strides, runtime.getDevice(), 0, True)


class Array:
    """`memory` keeps `pointer` valid. For a view, it is the array that the memory was made for."""

    __slots__ = ("shape", "layout", "pointer", "memory", "__weakref__")

    def __init__(self, layout: Layout, pointer: int, memory: Any) -> None:
        self.shape = layout.shape
        self.layout = layout
        self.pointer = pointer
        self.memory = memory

    @property
    def owner(self) -> Array:
        """The array that the memory was made for."""
        return self.memory if type(self.memory) is Array else self

    def viewed(self, layout: Layout, offset: int = 0) -> Array:
        """The same memory as `layout`, from `offset` bytes further on."""
        return Array(layout, self.pointer + offset, self.owner)

    def overlaps(self, other: Array) -> bool:
        """Whether writing this array, element by element, might change what is read of `other`."""
        start, other_start = self.pointer, other.pointer
        if start == other_start and self.layout is other.layout:
            return False
        return (
            start < other_start + other.layout.nbytes and other_start < start + self.layout.nbytes
        )


def empty(layout: Layout) -> Array:
    block = allocate(layout.nbytes, layout.device)
    return Array(layout, block.ptr, block)


def to_cupy(array: Array) -> Any:
    """A `cupy.ndarray` that shares the memory, and keeps it alive."""
    layout = array.layout
    owned = cupy.cuda.UnownedMemory(array.pointer, layout.nbytes, array, layout.device)
    strides = tuple(step * layout.dtype.itemsize for step in layout.strides)
    start = cupy.cuda.MemoryPointer(owned, 0)
    return cupy.ndarray(layout.shape, layout.dtype.numpy, start, strides)


def from_cupy(array: Any, is_writable: bool = True) -> Array:
    pointer, element = array.data.ptr, dtype_from_numpy(array.dtype)
    strides = tuple(step // element.itemsize for step in array.strides)
    if not array.size:
        strides = dense_strides(array.shape)
    where = array.data.device_id, pointer % ALIGNMENT
    return Array(_interned(array.shape, element, strides, *where, is_writable), pointer, array)
