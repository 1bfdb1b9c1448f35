"""What is known of a tensor without its data, and the arithmetic of shapes and strides."""

from __future__ import annotations

from collections.abc import Iterable
from functools import lru_cache
from math import prod
from typing import NamedTuple, TypeAlias

from ctorch.dispatch.dtypes import dtype as DType

Shape: TypeAlias = tuple[int, ...]
"""The size of each dimension, outermost first."""


class Spec(NamedTuple):
    """Shape, dtype and element strides. Shape rules take and return these."""

    shape: Shape
    dtype: DType
    strides: Shape

    @staticmethod
    def dense(shape: Shape, dtype: DType, order: Shape | None = None) -> Spec:
        """Gapless memory, with its dimensions in `order` from the outermost (default: C order)."""
        return Spec(tuple(shape), dtype, dense_strides(shape, order))

    @property
    def ndim(self) -> int:
        """The number of dimensions."""
        return len(self.shape)

    @property
    def span_bytes(self) -> int:
        """The bytes from the start of the first element to the end of the last."""
        return span(self.shape, self.strides) * self.dtype.itemsize


def span(shape: Shape, strides: Shape) -> int:
    """How many elements lie from an array's first to its last, with both ends and any gaps."""
    if 0 in shape:
        return 0
    return 1 + sum((size - 1) * abs(step) for size, step in zip(shape, strides, strict=True))


def may_overlap_itself(shape: Shape, strides: Shape) -> bool:
    """Whether two indices may lead to one element. Only interleaved dimensions are in doubt."""
    reach = 0
    for stride, size in sorted(zip(strides, shape, strict=True)):
        if size > 1 and stride <= reach:
            return 0 not in shape
        reach += (size - 1) * stride
    return False


def dense_strides(shape: Shape, order: Shape | None = None) -> Shape:
    strides, step = [0] * len(shape), 1
    for dim in reversed(range(len(shape)) if order is None else order):
        strides[dim] = step
        step *= max(shape[dim], 1)
    return tuple(strides)


@lru_cache(maxsize=1024)
def is_dense(shape: Shape, strides: Shape, order: Shape | None = None) -> bool:
    """Whether the strides are those of `dense_strides`, wherever they matter."""
    expected = dense_strides(shape, order)
    return 0 in shape or all(
        size == 1 or stride == wanted
        for size, stride, wanted in zip(shape, strides, expected, strict=True)
    )


@lru_cache(maxsize=1024)
def memory_order(shape: Shape, strides: Shape) -> Shape:
    """The dimensions from the outermost in memory. Broadcast and length-1 ones stay in place."""
    movable = [dim for dim, size in enumerate(shape) if size > 1 and strides[dim]]
    ranked = iter(sorted(movable, key=lambda dim: -strides[dim]))
    return tuple(next(ranked) if dim in movable else dim for dim in range(len(shape)))


def inverse_permutation(dims: Shape) -> Shape:
    return tuple(sorted(range(len(dims)), key=dims.__getitem__))


@lru_cache(maxsize=1024)
def broadcast_shapes(*shapes: Shape) -> Shape:
    """The shape that all of `shapes` expand to, aligned at their last dimension."""
    result = [1] * max(map(len, shapes), default=0)
    for shape in shapes:
        for dim, size in enumerate(shape, len(result) - len(shape)):
            if result[dim] == 1:
                result[dim] = size
            elif size not in (1, result[dim]):
                raise RuntimeError(
                    f"shapes {' and '.join(str(list(each)) for each in shapes)} do not broadcast: "
                    f"sizes {result[dim]} and {size} meet at dimension {dim}, and must be equal "
                    "unless one is 1"
                )
    return tuple(result)


class Axis(NamedTuple):
    """One loop over several arrays: its length, and each array's stride along it."""

    size: int
    strides: Shape


def merge_axes(axes: Iterable[Axis]) -> list[Axis]:
    """Return the fewest nested loops that visit the same elements in the same order as `axes`.

    Axes run from the outermost. Those of length 1 are dropped, and two neighbours become one where
    every array steps evenly across both.
    """
    merged: list[Axis] = []
    for size, strides in axes:
        if size == 1:
            continue
        if merged and merged[-1].strides == tuple(size * stride for stride in strides):
            size *= merged.pop().size
        merged.append(Axis(size, strides))
    return merged


@lru_cache(maxsize=1024)
def view_strides(shape: Shape, strides: Shape, new_shape: Shape) -> Shape | None:
    """Strides that show the same elements as `new_shape`, or None if that takes a copy."""
    if prod(shape) <= 1:
        return dense_strides(new_shape)
    runs = merge_axes(Axis(size, (stride,)) for size, stride in zip(shape, strides, strict=True))
    result = []
    left, (step,) = runs.pop()
    for size in reversed(new_shape):
        if left == 1 and size > 1:
            left, (step,) = runs.pop()
        if left % size:
            return None
        result.append(step)
        left, step = left // size, step * size
    return tuple(reversed(result))
