"""Allocation, fills and copies."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import groupby

from cupy.cuda import runtime

from ctorch.dispatch import NUMERIC_DTYPES, Kernel, Shape, device, dtype, int16, int32, int64, uint8
from ctorch.dispatch.spec import dense_strides
from ctorch_cuda_cupy.generate.loops import elementwise
from ctorch_cuda_cupy.generate.operands import C_TYPES, Counter, Number, Operand, Write
from ctorch_cuda_cupy.kernels.views import pieces_of
from ctorch_cuda_cupy.runtime.arrays import DTYPES, Array, Layout, dense, empty
from ctorch_cuda_cupy.runtime.planning import Routine, filling, planned

_BITS = {each.itemsize: each for each in (uint8, int16, int32, int64)}
_MOST_JOINED = 8  # pieces in one launch; a thread holds a pack of each in its registers


def as_pairs(layout: Layout) -> Layout:
    """A complex array's real and imaginary parts, in one more dimension."""
    strides = (*(2 * step for step in layout.strides), 1)
    return layout.viewed((*layout.shape, 2), strides, dtype=layout.dtype.to_real())


def as_bits(layout: Layout) -> Layout:
    """As integers, so that one compiled kernel moves every dtype of a size, NaNs unchanged."""
    layout = as_pairs(layout) if layout.dtype.is_complex else layout
    return layout.viewed(layout.shape, layout.strides, dtype=_BITS[layout.dtype.itemsize])


def copying(source: Layout, target: Layout) -> Routine:
    """The launch that broadcasts and converts `source` into `target`."""
    if source.dtype is target.dtype:
        source, target = as_bits(source), as_bits(target)
    body = f"target = rounded<{C_TYPES[target.dtype]}>(source);"
    return elementwise("copy", target.shape, body, source=source, target=Write(target))


def copy_as(source: Layout, target: Layout) -> Routine:
    """The routine that gives a new array of the layout `target`."""
    return filling(copying(source, target), 1, target)


def converting(source: Layout, target: Layout) -> Routine:
    """`copy_as`, but the array itself where it lies that way already."""
    return itself if source.lies_as(target) and not source.misalignment else copy_as(source, target)


def itself(array: Array) -> Array:
    return array


copied = planned(copy_as)
_clone = planned(lambda input: copy_as(input, dense(input.shape, input.dtype, input.order)))
_cast = planned(lambda input, dtype: copy_as(input, dense(input.shape, dtype, input.order)))
_packed = planned(lambda input: copy_as(input, dense(input.shape, input.dtype)))
_write = planned(copying)


def contiguous(array: Array) -> Array:
    return array if array.layout.is_contiguous else _packed(array)


def apart_from(target: Array, source: Array) -> Array:
    """`source`, or a copy of it if writing to `target` might change it before it is read."""
    return _clone(source) if target.overlaps(source) else source


def copy_(target: Array, source: Array) -> None:
    _write(apart_from(target, source), target)


@lru_cache(maxsize=2048)
def _new_layout(shape: Shape, dtype: dtype, current_device: int) -> Layout:
    return dense(shape, dtype)


def _empty(shape: Shape, dtype: dtype, device: device | None = None) -> Array:
    return empty(_new_layout(shape, dtype, runtime.getDevice()))


@lru_cache(maxsize=2048)
def filler(layout: Layout) -> Routine:
    """The launch that takes a number and an array to fill."""
    number = Number(layout.dtype)
    return elementwise("fill", layout.shape, "out = value;", value=number, out=Write(layout))


def as_number(value: float, element: dtype) -> float:
    """`value` in the type that a `Number` of this dtype is passed as."""
    return float(value) if element.is_floating_point else int(value)


def full(shape: Shape, value: float, dtype: dtype, device: device | None = None) -> Array:
    result = _empty(shape, dtype)
    filler(result.layout)(as_number(value if dtype.kind else bool(value), dtype), result)
    return result


@planned
def _count_into(result: Layout) -> Routine:
    body = f"result = rounded<{C_TYPES[result.dtype]}>(place);"
    return elementwise("arange", result.shape, body, result=Write(result), place=Counter((1,)))


def _arange(count: int, dtype: dtype, device: device) -> Array:
    result = _empty((count,), dtype)
    _count_into(result)
    return result


def _copying_each(sources: Sequence[Layout], targets: Sequence[Layout]) -> Routine:
    """One launch, on the sources and then the targets, which all have one shape and dtype."""
    if len(sources) == 1:
        return copying(sources[0], targets[0])
    operands: dict[str, Operand] = {f"source{at}": as_bits(x) for at, x in enumerate(sources)}
    operands |= {f"target{at}": Write(as_bits(x)) for at, x in enumerate(targets)}
    body = "".join(f"target{at} = source{at};" for at in range(len(sources)))
    return elementwise("copy", as_bits(targets[0]).shape, body, **operands)


def _runs_of_alike(pieces: Sequence[Layout]) -> Iterator[slice]:
    """The neighbours that can share a launch, because their shapes and orders agree."""
    start = 0
    for _, alike in groupby(pieces, lambda piece: (piece.shape, piece.order)):
        end = start + len(list(alike))
        for first in range(start, end, _MOST_JOINED):
            yield slice(first, min(first + _MOST_JOINED, end))
        start = end


@planned
def _join(dim: int, *pieces: Layout) -> Routine:
    lengths = [piece.shape[dim] for piece in pieces]
    shape = (*pieces[0].shape[:dim], sum(lengths), *pieces[0].shape[dim + 1 :])
    whole = dense(shape, pieces[0].dtype)
    parts, offsets = zip(*pieces_of(whole, dim, lengths), strict=True)
    copies = [(run, _copying_each(pieces[run], parts[run])) for run in _runs_of_alike(pieces)]

    def routine(dim: int, *pieces: Array) -> Array:
        result = empty(whole)
        targets = [result.pointer + offset for offset in offsets]
        for run, copy in copies:
            copy(*pieces[run], *targets[run])
        return result

    return routine


@planned
def _flip(input: Layout, dims: Shape) -> Routine:
    result = dense(input.shape, input.dtype)
    steps = dense_strides(input.shape)
    last = sum((input.shape[dim] - 1) * steps[dim] for dim in dims)
    backwards = tuple(-step if dim in dims else step for dim, step in enumerate(steps))
    copy = copying(input, result.viewed(input.shape, backwards, last))

    def launch(input: Array, result: Array) -> None:
        copy(input, result.pointer + last * result.layout.dtype.itemsize)

    return filling(launch, 1, result)


KERNELS = [
    Kernel("empty", _empty, DTYPES),
    Kernel("full", full),
    Kernel("arange", _arange, NUMERIC_DTYPES),
    Kernel("copy_", copy_),
    Kernel("cast", _cast),
    Kernel("clone", _clone, DTYPES),
    Kernel("contiguous", _packed, DTYPES),
    Kernel("cat", lambda tensors, dim: _join(dim, *tensors), DTYPES),
    Kernel("flip", _flip, DTYPES),
]
