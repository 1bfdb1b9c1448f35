"""grid_sample and its gradients, on channels-last copies, in which a pixel is a few vectors."""

from collections.abc import Iterator, Sequence
from functools import reduce
from itertools import product
from math import prod
from operator import mul
from typing import Any, NamedTuple

import numpy as np

from ...codegen.control import loop, when
from ...codegen.simd import Mask, Simd, reduce_lanes
from ...codegen.tasks import Effort, Size, Staged, Task, ceil_div, planner
from ...codegen.values import (
    INT64,
    Pointer,
    Value,
    Variable,
    intrinsic,
    minimum,
    multiply_add,
    select,
)
from ...runtime import pool
from ...runtime.arrays import empty
from ...runtime.launcher import Launch
from ..elementwise.pointwise import dense
from ..loops.walks import Array, DType, Shape

BLOCK_POINTS = 128


class Sampling(NamedTuple):
    rank: int
    mode: str
    padding_mode: str


class Sizes(NamedTuple):
    channels: Size
    points: Size
    image: Size
    aligns_corners: Size


def grid_sample(input: Array, grid: Array, *settings: Any) -> Any:
    if not (input.size and grid.size):
        return NotImplemented
    out = empty((*grid.shape[:-1], input.shape[1]), input.dtype)
    launch = _plan(sample_block, input.dtype, input.shape, grid.shape, *settings)
    launch(dense(grid), _channels_last(input), out)
    return _channels_first(out)


def grid_sample_backward_input(grad: Array, grid: Array, input_shape: Shape, *settings: Any) -> Any:
    if not grad.size:
        return NotImplemented
    out = empty((input_shape[0], *input_shape[2:], input_shape[1]), grad.dtype)
    launch = _plan(spread_share, grad.dtype, input_shape, grid.shape, *settings)
    launch(dense(grid), _channels_last(grad), out)
    return _channels_first(out)


def grid_sample_backward_grid(grad: Array, input: Array, grid: Array, *settings: Any) -> Any:
    if not grad.size:
        return NotImplemented
    out = empty(grid.shape, grid.dtype)
    launch = _plan(differentiate_block, grad.dtype, input.shape, grid.shape, *settings)
    launch(dense(grid), _channels_last(input), _channels_last(grad), out)
    return out


KERNELS = {
    each.__name__: each
    for each in (grid_sample, grid_sample_backward_input, grid_sample_backward_grid)
}


def _channels_last(array: Array) -> Array:
    return dense(np.moveaxis(array, 1, -1))


def _channels_first(array: Array) -> Array:
    return dense(np.moveaxis(array, -1, 1))


@planner
def _plan(stage: Staged, dtype: DType, shape: Shape, grid_shape: Shape, *settings: Any) -> Launch:
    simd, (batch, channels, *image) = Simd.of(dtype), shape
    sizes = Sizes(channels, prod(grid_shape[1:-1]), tuple(image), settings[2])
    # Each thread goes through all the points, and adds to its own share of the image's rows.
    shares = min(ceil_div(pool.size(), batch), image[0])
    parts = shares if stage is spread_share else ceil_div(sizes.points, BLOCK_POINTS)
    effort = Effort(batch * parts, batch * sizes.points * (40 + 16 * channels / simd.lanes))
    return stage.bind(
        simd, Sampling(len(image), *settings[:2]), effort=effort, sizes=sizes, parts=parts
    )


class _Tap(NamedTuple):
    """This is one of the pixels that a place reads along one axis."""

    position: Value  # 0 if it is outside
    is_inside: Value
    weight: Value
    slope: Value  # the derivative of the weight by the place


def _padded(sampling: Sampling, pixel: Value, first: Value, last: Value) -> tuple[Value, Value]:
    """Return the place that stands for `pixel`, and its derivative by it.

    `first` is the place of the mirror before pixel 0, and `last` is the last pixel.
    """
    slope = pixel.like(1)
    if sampling.padding_mode == "zeros":
        return pixel, slope
    if sampling.padding_mode == "reflection":
        span, distance = last - 2 * first, abs(pixel - first)
        folded = distance - intrinsic("floor", distance / (2 * span)) * (2 * span)
        slope = select((pixel < first) ^ (folded >= span), -slope, slope)
        pixel = select(folded < span, folded, 2 * span - folded) + first
    held = select(pixel > 0, select(pixel < last, pixel, last), 0)
    return held, select((pixel > 0) & (pixel < last), slope, 0)


def _taps(sampling: Sampling, aligns: Value, place: Value, length: Value) -> Iterator[_Tap]:
    def tap(pixel: Value, weight: Value, slope: Value) -> _Tap:
        is_inside = (pixel >= 0) & (pixel <= last)
        position = select(is_inside, pixel, 0).converted("fptosi", INT64)
        return _Tap(minimum(position, length - 1), is_inside, weight, slope)

    first, last = place.like(aligns - 1) * 0.5, place.like(length - 1)
    scale = last * 0.5 - first
    pixel = (place + 1) * scale + first
    if sampling.mode == "bicubic":
        below = intrinsic("floor", pixel)
        for offset in range(-1, 3):
            neighbour, side = below + offset, 1 if offset < 1 else -1
            d = (pixel - below - offset) * side
            if offset in (0, 1):
                weight, slope = (1.25 * d - 2.25) * d * d + 1, (3.75 * d - 4.5) * d
            else:
                weight, slope = -0.75 * (d - 1) * (d - 2) * (d - 2), -0.75 * (d - 2) * (3 * d - 4)
            yield tap(_padded(sampling, neighbour, first, last)[0], weight, slope * scale * side)
        return
    pixel, slope = _padded(sampling, pixel, first, last)
    if sampling.mode == "nearest":
        yield tap(intrinsic("rint", pixel), pixel.like(1), pixel.like(0))
        return
    below = intrinsic("floor", pixel)
    yield tap(below, below + 1 - pixel, -slope * scale)
    yield tap(below + 1, pixel - below, slope * scale)


class _Corner(NamedTuple):
    """This is one of the pixels that a place reads."""

    offset: Value  # in elements
    is_inside: Value
    taps: Sequence[_Tap]

    def weight(self, differentiated: int | None = None) -> Value:
        taps = enumerate(self.taps)
        return reduce(
            mul, [tap.slope if axis == differentiated else tap.weight for axis, tap in taps]
        )

    def read(self, simd: Simd, image: Pointer, mask: Mask) -> Value:
        return select(self.is_inside, simd.load(image + self.offset, mask), 0)


def _corners(sampling: Sampling, sizes: Sizes, grid: Pointer, point: Value) -> list[_Corner]:
    places = [grid[point * sampling.rank + axis] for axis in reversed(range(sampling.rank))]
    axes = [
        list(_taps(sampling, sizes.aligns_corners, *pair))
        for pair in zip(places, sizes.image, strict=True)
    ]
    corners = []
    for taps in product(*axes):
        pixel = taps[0].position
        for tap, length in zip(taps[1:], sizes.image[1:], strict=True):
            pixel = pixel * length + tap.position
        is_inside = reduce(Value.__and__, [tap.is_inside for tap in taps])
        corners.append(_Corner(pixel * sizes.channels, is_inside, taps))
    return corners


def _points(task: Task, sizes: Sizes, parts: Value) -> Iterator[tuple[Value, Value]]:
    """Loop over the unit's points, counted through the whole batch, and their image's offset."""
    example, block = task.coordinates(parts)
    first, image = example * sizes.points, example * prod(sizes.image) * sizes.channels
    for point in loop(minimum((block + 1) * BLOCK_POINTS, sizes.points), block * BLOCK_POINTS):
        yield first + point, image


@Staged
def sample_block(task: Task, simd: Simd, sampling: Sampling, *, sizes: Sizes, parts: Value) -> None:
    grid, input, out = task.pointers(simd.element, 3)
    for point, image in _points(task, sizes, parts):
        corners = _corners(sampling, sizes, grid, point)
        weights = [corner.weight() for corner in corners]
        for at, mask in simd.spans(sizes.channels):
            total = simd.splat(0)
            for corner, weight in zip(corners, weights, strict=True):
                total = multiply_add(corner.read(simd, input + image + at, mask), weight, total)
            simd.store(out + point * sizes.channels + at, total, mask)


@Staged
def differentiate_block(
    task: Task, simd: Simd, sampling: Sampling, *, sizes: Sizes, parts: Value
) -> None:
    grid, input, grad, out = task.pointers(simd.element, 4)
    axes = range(sampling.rank)
    for point, image in _points(task, sizes, parts):
        corners = _corners(sampling, sizes, grid, point)
        slopes = [[corner.weight(axis) for axis in axes] for corner in corners]
        totals = [Variable(simd.splat(0)) for _ in axes]
        for at, mask in simd.spans(sizes.channels):
            given = simd.load(grad + point * sizes.channels + at, mask)
            for corner, own in zip(corners, slopes, strict=True):
                term = select(
                    corner.is_inside, simd.load(input + image + corner.offset + at, mask) * given, 0
                )
                for total, slope in zip(totals, own, strict=True):
                    total.value = multiply_add(term, slope, total.value)
        for axis, total in enumerate(reversed(totals)):
            out[point * sampling.rank + axis] = reduce_lanes(total.value, Value.__add__)


@Staged
def spread_share(task: Task, simd: Simd, sampling: Sampling, *, sizes: Sizes, parts: Value) -> None:
    grid, grad, out = task.pointers(simd.element, 3)
    (example, share), (rows, *rest) = task.coordinates(parts), sizes.image
    pitch = prod(rest) * sizes.channels
    first, stop = ((share + end) * rows // parts for end in (0, 1))
    out += example * rows * pitch
    simd.clear(out + first * pitch, (stop - first) * pitch)
    for point in loop((example + 1) * sizes.points, example * sizes.points):
        for corner in _corners(sampling, sizes, grid, point):
            with when(corner.is_inside & (corner.taps[0].position - first).indexes(stop - first)):
                weight = corner.weight()
                for at, mask in simd.spans(sizes.channels):
                    given = simd.load(grad + point * sizes.channels + at, mask)
                    total = out + corner.offset + at
                    simd.store(total, multiply_add(given, weight, simd.load(total, mask)), mask)
