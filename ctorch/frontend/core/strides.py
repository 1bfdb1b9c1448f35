"""Arithmetic on layouts, for a copy that has to be viewed as its original is."""

from __future__ import annotations

from ctorch.dispatch import Shape, Spec
from ctorch.dispatch.spec import memory_order


def with_like_gaps(spec: Spec) -> Spec:
    """A compact layout that has gaps where `spec` does, and so allows the same views."""
    shape, element, strides = spec
    padded, step, reach = [1] * len(shape), 1, 1
    for dim in reversed(memory_order(shape, strides)):
        if shape[dim] > 1:
            step += strides[dim] != reach
            reach = strides[dim] * shape[dim]
        padded[dim] = step
        step *= shape[dim]
    return Spec(shape, element, tuple(padded))


def in_pairs(spec: Spec) -> Spec:
    """The layout of the real and imaginary parts of an array like the complex `spec`."""
    strides = (*(2 * step for step in spec.strides), 1)
    return Spec((*spec.shape, 2), spec.dtype.to_real(), strides)


def moved(part: Spec, start: int, old: Spec, new: Shape) -> tuple[Spec, int] | None:
    """Where `part`, from `start` in an array like `old`, lies once that has the strides `new`.

    It is None if no strides reach those elements.
    """
    if new == old.strides:
        return part, start
    old, new = _merged(old, new)
    first = _index_at(start, old)
    low, high, strides = list(first), list(first), []
    for size, stride in zip(part.shape, part.strides, strict=True):
        second = _index_at(start + stride, old) if size > 1 else first
        step = [b - a for a, b in zip(first, second, strict=True)]
        if size > 1 and _offset(step, old.strides) != stride:
            return None
        for dim, each in enumerate(step):
            (high if each > 0 else low)[dim] += each * (size - 1)
        strides.append(_offset(step, new))
    is_inside = all(a >= 0 and b < size for a, b, size in zip(low, high, old.shape, strict=True))
    if not is_inside or _offset(first, old.strides) != start or min(strides, default=0) < 0:
        return None
    return part._replace(strides=tuple(strides)), _offset(first, new)


def _merged(old: Spec, new: Shape) -> tuple[Spec, Shape]:
    """Both layouts, from the outermost dimension, with those joined that a view can flatten."""
    axes: list[tuple[int, int, int]] = []
    for dim in memory_order(old.shape, old.strides):
        size, before, after = old.shape[dim], old.strides[dim], new[dim]
        if size > 1 and axes and axes[-1][1:] == (size * before, size * after):
            axes.append((axes.pop()[0] * size, before, after))
        elif size > 1:
            axes.append((size, before, after))
    shape, strides, new = (tuple([axis[at] for axis in axes]) for at in range(3))
    return Spec(shape, old.dtype, strides), new


def _index_at(offset: int, spec: Spec) -> list[int]:
    index = [0] * len(spec.shape)
    for dim, stride in enumerate(spec.strides):
        if stride:
            index[dim], offset = divmod(offset, stride)
    return index


def _offset(index: list[int], strides: Shape) -> int:
    return sum(at * stride for at, stride in zip(index, strides, strict=True))
